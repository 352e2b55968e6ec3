"""ResourceQuotas in `simulate`. tests/live/test_quotas.py holds the rules to a real API server."""

from functools import partial

import pytest

from scheduler.config.load import parse_configuration
from scheduler.manifests.files import read_cluster, read_manifests
from scheduler.simulate.report import report
from scheduler.simulate.simulation import simulate
from scheduler.snapshot import export
from scheduler.snapshot.view import Policy
from testkit import manifests as m
from testkit import simulation
from testkit import volumes as v
from testkit.simulation import (
    cron_job,
    messages_of,
    nodes_of,
    quota,
    rows_of,
    running,
    with_spec,
    write,
)

NODES = [m.node(name, cpu="16", gpu=4, zone=name) for name in "ab"]
GPUS = f"requests.{m.GPU}"


@pytest.fixture
def run(tmp_path):
    return partial(simulation.run, tmp_path)


def used(quota, amounts):
    return quota | {"status": {"used": amounts}}


@pytest.mark.parametrize("given", [False, True])
def test_a_refused_pod_is_never_created(run, given):
    one = quota("gpus", {GPUS: 1})
    outcome = run(NODES + [one] * (not given), [m.deployment("infer", 4, gpu=1)] + [one] * given)
    assert not outcome.fine
    assert outcome.after[m.GPU].requested == 1
    refusal = f"exceeded quota: gpus, requested: {GPUS}=1, used: {GPUS}=1, limited: {GPUS}=1"
    assert outcome.workloads[0][1:6] == (4, 1, False, True, f"Not created: {refusal}.")
    lines = list(report(outcome))
    assert lines[0] == "1 of 4 pods placed, 3 over quota."
    assert "Over quota:" in lines


def test_another_namespace_is_not_limited(run):
    files = [m.pod("free", namespace="other"), m.pod("held")]
    assert nodes_of(run([NODES[0], quota("q", {"pods": 0})], files)) == {"free": "a", "held": None}


@pytest.mark.parametrize(
    ("cluster", "given", "placed"),
    [
        ([used(quota("q", {"pods": 4}), {"pods": "3"})], [], 1),
        ([used(quota("q", {"pods": 4}), {"pods": "0"})], [], 3),  # The status lags.
        ([used(quota("q", {"pods": 4}), {"pods": "3"})], [quota("q", {"pods": 5})], 2),
        ([], [used(quota("q", {"pods": 4}), {"pods": "4"})], 3),  # It is another cluster's.
    ],
)
def test_use_is_the_greater_of_the_clusters_status_and_its_pods(run, cluster, given, placed):
    outcome = run([*NODES, m.pod("old", node="a"), *cluster], [*given, m.deployment("web", 9)])
    assert sum(map(bool, nodes_of(outcome).values())) == placed


def test_a_terminating_pod_is_taken_to_be_gone(run):
    leaving = m.pod("old", node="a", metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"})
    outcome = run([*NODES, leaving, used(quota("q", {"pods": 1}), {"pods": "1"})], [m.job("j", 2)])
    assert rows_of(outcome) == {"j": (1, 2, False)}


@pytest.mark.parametrize(
    ("most", "strategy", "finishes"),
    [
        (2, {}, False),
        (3, {}, True),
        (2, {"rollingUpdate": {"maxUnavailable": 1}}, True),
        (2, {"type": "Recreate"}, True),
    ],
)
def test_a_rollouts_surge_counts(run, most, strategy, finishes):
    cluster = [*NODES, quota("q", {"pods": most}), *running(m.deployment("web", 2), "a", "b")]
    outcome = run(cluster, [with_spec(m.deployment("web", 2, image="web:2"), strategy=strategy)])
    assert outcome.fine == finishes
    assert outcome.workloads[0][1:5] == (2, 2 * finishes, finishes, not finishes)


def test_a_change_of_limits_alone_is_an_update(run):
    def web(limit):
        resources = {"requests": {"cpu": "1"}, "limits": {"cpu": limit}}
        return m.deployment("web", containers=[m.container() | {"resources": resources}])

    cluster = [*NODES, quota("q", {"limits.cpu": 4}), *running(web("1"), "a")]
    assert [run(cluster, [web(limit)]).fine for limit in "34"] == [True, False]


@pytest.mark.parametrize(
    ("resource", "node", "words"),
    [("pods", "b", "minutes late"), ("count/pods", None, "exceeded quota")],
)
def test_a_pod_on_a_lost_node_holds_up_its_replacement(run, resource, node, words):
    cluster = [*NODES, quota("q", {resource: 1}), *running(m.deployment("web"), "a")]
    outcome = run(cluster, lose=[f"{m.ZONE}=a"])
    assert (nodes_of(outcome), outcome.fine) == ({"web-0": node}, bool(node))
    assert words in messages_of(outcome)["web-0"]
    assert messages_of(run(cluster, drain=["a"])) == {"web-0": ""}


def test_claims_count_whether_given_or_made_from_a_template(run):
    claim = v.claim("data", "csi")
    cluster = [*NODES, v.storage_class("csi", v.DRIVER), quota("q", {"persistentvolumeclaims": 2})]
    template = {"metadata": {"name": "data"}, "spec": claim["spec"]}
    outcome = run(
        cluster, [claim, with_spec(m.stateful_set("db", 3), volumeClaimTemplates=[template])]
    )
    assert not outcome.fine
    assert 'persistentvolumeclaims "data-db-1" is forbidden' in messages_of(outcome)["db-1"]
    assert "waits until db-1" in messages_of(outcome)["db-2"]

    outcome = run(cluster, [v.claim(name, "csi") for name in "xyz"])
    assert [each["name"] for each in outcome.as_json()["overQuota"]] == ["z"]
    assert "  PersistentVolumeClaim default/z" in report(outcome)
    assert not outcome.fine


def test_an_ephemeral_claim_goes_with_its_pod(run):
    cluster = [*NODES, v.storage_class("csi", v.DRIVER), quota("q", {"persistentvolumeclaims": 2})]
    scratch = m.deployment("web", 3, volumes=v.mounts(v.ephemeral("csi")))
    assert rows_of(run(cluster, [scratch], drain=["a"])) == {"web": (2, 3, False)}


@pytest.mark.parametrize(
    ("workload", "resource"),
    [
        (m.deployment("w", 2), "deployments.apps"),
        (m.deployment("w", 2), "replicasets.apps"),
        (m.deployment("w", 0), "deployments.apps"),
        (cron_job("w"), "jobs.batch"),
        (with_spec(cron_job("w"), suspend=True), "cronjobs.batch"),
    ],
)
def test_workloads_count_as_objects(run, workload, resource):
    assert run([*NODES, quota("q", {f"count/{resource}": 1})], [workload]).fine
    outcome = run([*NODES, quota("q", {f"count/{resource}": 0})], [workload])
    assert not outcome.fine
    assert outcome.workloads[0].placed == 0
    assert f"limited: count/{resource}=0" in " ".join(" ".join(report(outcome)).split())


def test_a_workload_that_exists_is_not_counted_again(run):
    full = quota("q", {"count/deployments.apps": 1, "count/replicasets.apps": 1})
    cluster = [*NODES, full, *running(m.deployment("web"), "a")]
    assert run(cluster, [m.deployment("web", 2)]).fine
    assert not run(cluster, [m.deployment("web", image="web:2")]).fine


def test_a_snapshot_keeps_what_quotas_read(tmp_path):
    timed = {"activeDeadlineSeconds": 60}
    cluster = [*NODES, quota("q", {"pods": 2}, scopes=["Terminating"]), m.pod("old", **timed)]
    before = read_cluster([write(tmp_path / "cluster.json", cluster)])
    (path := tmp_path / "snapshot.json").write_text(
        "\n".join(export.as_json(export.items_of(before)))
    )
    files = read_manifests([write(tmp_path / "f.json", [m.job("j", 2, **timed), m.pod("p")])])
    outcome = simulate(read_cluster([path]), Policy(parse_configuration(), "a test"), files)
    assert not outcome.fine
    assert rows_of(outcome) == {"j": (1, 2, False), "p": (1, 1, True)}
