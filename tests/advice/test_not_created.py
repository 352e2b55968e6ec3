"""`explain` and `simulate` pass no workload whose pods the API server would not create."""

import pytest

from scheduler.manifests.namespace_rules import NamespaceRules
from scheduler.snapshot.objects import Manifest, Snapshot
from testkit import manifests as m
from testkit import simulation as s
from testkit import volumes as v
from tests.advice.command import NODES, advise, berth, saved

both_commands = pytest.mark.parametrize("command", ["explain", "simulate"])
SECRET = "hunter2"


def made(version, kind, name, namespace="default", **fields):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def account(name, namespace="default", **fields):
    return made("v1", "ServiceAccount", name, namespace, **fields)


def autoscaler(least, version="v2", namespace="default"):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"minReplicas": least, "maxReplicas": 9, "scaleTargetRef": target}
    return made(f"autoscaling/{version}", "HorizontalPodAutoscaler", "web", namespace, spec=spec)


def snapshot_of(folder, cluster):
    done = berth("snapshot", "--cluster", saved(folder / "whole.yaml", cluster))
    assert done.status == 0, done
    return done.out


@both_commands
@pytest.mark.parametrize(("gpu", "status"), [(4, 1), (2, 0)])
def test_against_a_snapshot_a_workload_needs_room_to_roll(command, gpu, status, tmp_path):
    def web(checksum):
        workload = m.deployment("web", 2, gpu=gpu)
        workload["spec"]["template"]["metadata"]["annotations"] = {"checksum/secret": checksum}
        return workload

    snapshot = snapshot_of(tmp_path, [*NODES, *s.running(web(SECRET), "a", "b")])
    outcome = advise(command, tmp_path, [web("other")], cluster=snapshot)

    assert SECRET not in snapshot
    assert outcome.status == status
    assert "is taken to have a new template" in outcome.prose


@pytest.mark.parametrize(
    ("present", "given", "wanted"),
    [
        (autoscaler(3), [], 3),
        (autoscaler(3, "v1"), [], 3),
        (autoscaler(3, namespace="other"), [], 1),
        (autoscaler(3), [autoscaler(2, "v1")], 2),
    ],
)
def test_an_autoscaler_in_the_cluster_counts_unless_replaced(present, given, wanted, tmp_path):
    snapshot, files = snapshot_of(tmp_path, [*NODES, present]), [m.deployment("web", gpu=4), *given]
    outcome = advise("simulate", tmp_path, files, "-o", "json", cluster=snapshot)

    assert "maxReplicas" not in snapshot
    assert (outcome.json["workloads"][0]["wanted"], outcome.status) == (wanted, int(wanted > 2))


@both_commands
@pytest.mark.parametrize("make", [m.pod, m.deployment, m.stateful_set, m.job, s.daemon_set])
def test_a_pod_needs_its_service_account(command, make, tmp_path):
    files = [make("web", serviceAccountName="app")]
    outcome = advise(command, tmp_path, files, cluster=[*NODES, account("app", "other")])

    assert outcome.status == 1
    assert 'serviceaccount "app" not found' in outcome.prose


@pytest.mark.parametrize(
    ("name", "present", "given"),
    [
        ("app", [], []),
        ("app", [], [account("other")]),
        ("app", [account("app")], []),
        ("app", [account("default")], [account("app")]),
        ("default", [account("app")], []),
    ],
)
def test_an_account_that_exists_or_may_exist_passes(explain, name, present, given):
    file = [m.deployment("web", serviceAccountName=name), *given]

    assert explain([*NODES, *present], file=file).status == 0


def test_accounts_are_checked_only_where_they_could_be_listed():
    gaps = {"ServiceAccount": "forbidden outside namespace default"}
    rules = NamespaceRules(Snapshot([Manifest.of(account("default"))], gaps))

    assert rules.refusal(m.pod("p", serviceAccountName="app"))
    assert not rules.refusal(m.pod("p", namespace="other", serviceAccountName="app"))


def test_a_snapshot_has_only_the_name_of_an_account(tmp_path):
    private = account("app", secrets=[{"name": SECRET}], imagePullSecrets=[{"name": SECRET}])
    private["metadata"] |= {"annotations": {"berth/note": SECRET}, "labels": {"a": SECRET}}
    snapshot = snapshot_of(tmp_path, [private, m.deployment("web", serviceAccountName="gone")])
    path = saved(tmp_path / "snapshot.json", snapshot)

    assert SECRET not in snapshot
    assert berth("explain", "deploy/web", "--cluster", path, "-ojson").json["verdict"] == "Refused"


def test_a_terminating_namespace_takes_no_pod_even_if_it_is_applied_again(explain):
    going = m.namespace("default")
    going["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    file = [m.namespace("default"), m.deployment("web")]
    outcome = explain([*NODES, going], "-o json", file=file)

    assert (outcome.status, outcome.json["verdict"]) == (1, "Refused")
    assert "because it is being terminated" in outcome.json["cause"]


@both_commands
@pytest.mark.parametrize("level", ["privileged", "baseline", "restricted"])
def test_pod_security_is_said_to_be_unchecked(command, level, tmp_path):
    namespace = m.namespace("default", {"pod-security.kubernetes.io/enforce": level})
    outcome = advise(command, tmp_path, [m.deployment("web")], cluster=[*NODES, namespace])

    assert (outcome.status, "Pod Security" in outcome.prose) == (0, level != "privileged")


@both_commands
@pytest.mark.parametrize(
    ("size", "problem"), [("11Gi", "at most 10Gi"), ("1Gi", "at least 2Gi"), ("10Gi", "")]
)
def test_a_limit_range_bounds_new_claims(command, size, problem, tmp_path):
    item = {"type": "PersistentVolumeClaim", "min": {"storage": "2Gi"}, "max": {"storage": "10Gi"}}
    limits = made("v1", "LimitRange", "disks", spec={"limits": [item]})
    cluster = [*NODES, limits, v.storage_class("disk", v.DRIVER)]
    claim = s.with_spec(v.claim("data", "disk"), resources={"requests": {"storage": size}})
    template = {"metadata": {"name": "data"}, "spec": claim["spec"]}
    database = s.with_spec(m.stateful_set("db"), volumeClaimTemplates=[template])

    for files in ([database], [claim, v.pod("p", "data")]):
        outcome = advise(command, tmp_path, files, cluster=cluster)
        assert (outcome.status, problem in outcome.err) == (2 if problem else 0, True), outcome
    assert advise(command, tmp_path, [claim, m.pod("p")], cluster=[*cluster, claim]).status == 0


def test_a_replica_failure_is_no_pass_and_its_message_stays_out_of_snapshots(explain, tmp_path):
    web, replica_set = s.running(m.deployment("web", 2))
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
    replica_set["status"] = {"conditions": [failure | {"message": f"webhook denied {SECRET}"}]}
    cluster = [*NODES, web, s.with_spec(replica_set, replicas=2)]
    outcome, snapshot = explain(cluster, "deploy/web -o json"), snapshot_of(tmp_path, cluster)
    later = berth("explain", "deploy/web", "--cluster", saved(tmp_path / "kept.json", snapshot))

    assert (outcome.status, outcome.json["verdict"]) == (1, "Refused")
    assert f"webhook denied {SECRET}" in outcome.json["cause"]
    assert (SECRET in snapshot, later.status, "FailedCreate" in later.prose) == (False, 1, True)
    assert explain([*NODES, web, replica_set], "deploy/web").status == 0, "it wants no pod"


@both_commands
def test_an_autoscaler_in_the_files_scales_a_workload_of_the_cluster(command, tmp_path):
    cluster = [*NODES, *s.running(m.deployment("web", 1, gpu=4), "a")]

    assert [advise(command, tmp_path, [autoscaler(n)], cluster=cluster).status for n in (2, 3)] == [
        0,
        1,
    ]


@both_commands
@pytest.mark.parametrize(("image", "status"), [(m.IMAGE, 1), ("signed", 0)])
def test_a_reported_failure_lasts_until_the_template_changes(command, image, status, tmp_path):
    said = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
    failing = m.deployment("web") | {"status": {"conditions": [said | {"message": "unsigned"}]}}
    outcome = advise(
        command, tmp_path, [m.deployment("web", image=image)], cluster=[*NODES, failing]
    )

    assert (outcome.status, "cannot create pods: unsigned" in outcome.prose) == (
        status,
        bool(status),
    )
