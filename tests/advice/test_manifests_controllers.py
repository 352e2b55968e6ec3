"""Expansion and budgets, held to Kubernetes' real controllers."""

import json
import re

import pytest

from scheduler.manifests.admission import Admission
from scheduler.manifests.budgets import add_budgets
from scheduler.manifests.controllers import MAX_REPLICAS, expand, first_pod
from scheduler.model.errors import UserError
from scheduler.snapshot.objects import Manifest, Snapshot
from testkit import manifests as m
from testkit.cluster import condition, eventually
from tests.advice.server import essence, read_one, snapshot_of

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
RANDOM_LABELS = ("pod-template-hash", "controller-revision-hash", "controller-uid")


def with_spec(workload, **fields):
    return workload | {"spec": workload["spec"] | fields}


def daemon_set(name, **template):
    workload = m.deployment(name, **template) | {"kind": "DaemonSet"}
    del workload["spec"]["replicas"]
    return workload


def cron_job(name, **fields):
    job = m.job(name)
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job["spec"]}, **fields}
    return job | {"kind": "CronJob", "spec": spec}


def workloads():
    by_revision = m.spread({"app": "web"}, matchLabelKeys=["pod-template-hash"])
    scratch = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}}
    slow = m.toleration("node.kubernetes.io/not-ready", effect="NoExecute", seconds=9)
    controller = m.replication_controller("old", 2)
    del controller["spec"]["selector"]
    return [
        m.deployment("web", 3, cpu="1", topologySpreadConstraints=[by_revision]),
        m.replica_set("set", 2, volumes=[scratch]),
        controller,
        with_spec(
            m.stateful_set("db", 2, volumes=[{"name": "data", "emptyDir": {}}]),
            ordinals={"start": 3},
            podManagementPolicy="Parallel",
            volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": CLAIM}],
        ),
        daemon_set("agent", hostNetwork=True, tolerations=[slow]),
        daemon_set("driver", tolerations=[m.toleration("gpu")], nodeSelector={"pool": "gpu"}),
        daemon_set("picky", affinity=m.node_affinity(m.expression("pool", "DoesNotExist"))),
        with_spec(m.job("few"), completions=2, parallelism=5),
        with_spec(m.job("indexed"), completions=9, parallelism=3, completionMode="Indexed"),
        with_spec(m.job("held"), suspend=True),
        with_spec(m.deployment("paused", 2), paused=True),
    ]


def comparable(pods, claims):
    """With whatever is random spelt the same."""

    def one(pod):
        metadata, owner = pod["metadata"], pod["metadata"]["ownerReferences"][0]
        text = json.dumps([pod, [claims[key[1]] for key in claim_keys(pod)]])
        if owner["kind"] != "StatefulSet":
            text = text.replace(metadata["name"], re.sub(r"\w{5}$", "name", metadata["name"]))
        for key in RANDOM_LABELS:
            text = text.replace(metadata["labels"].get(key, "\0"), "random")
        pod, own_claims = json.loads(text)
        found = essence(pod)
        found["labels"] = sorted(found["labels"].items())
        found["spread"] = [sorted(map(repr, c.selector.requirements)) for c in found["spread"]]
        details = [(c["metadata"].get("labels"), c["spec"]["resources"]) for c in own_claims]
        return repr((pod["metadata"]["name"], owner["kind"], found, details))

    return sorted(map(one, pods))


def claim_keys(pod):
    return [use.key for use in essence(pod)["mounts"].claims]


def test_workloads_give_the_pods_and_claims_that_the_real_controllers_make(live_cluster, tmp_path):
    live_cluster.add(
        m.node("plain"),
        m.node("cordoned", unschedulable=True),
        m.node("gpu", labels={"pool": "gpu"}, taints=[m.taint("gpu")]),
        m.node("shy", taints=[m.taint("shy", effect="PreferNoSchedule")]),
    )
    snapshot = snapshot_of(live_cluster, "Node")
    expansions = [expand(read_one(tmp_path, workload), snapshot) for workload in workloads()]
    pods = [Admission(snapshot).admit(pod) for e in expansions for pod in e.pods]
    related = [other for e in expansions for other in e.related]
    claims = {c.name: c.load() for c in related if c.kind == "PersistentVolumeClaim"}
    assert (len(pods), len(claims)) == (21, 4)
    live_cluster.add(*workloads())

    def agree():
        real = {c["metadata"]["name"]: c for c in live_cluster.list("PersistentVolumeClaim")}
        assert len(real) == len(claims)
        assert comparable(live_cluster.list("Pod"), real) == comparable(pods, claims)
        return True

    eventually(agree, timeout=30, interval=0.3)


def test_a_budget_gets_the_status_that_the_real_controller_gives_it(live_cluster, tmp_path):
    live_cluster.add(m.node("a"), m.deployment("web", 5), m.job("batch"))
    live_cluster.add(*(m.pod(f"bare-{n}", labels={"app": "bare"}, node="a") for n in range(3)))
    web = eventually(lambda: len(found := live_cluster.placements("app=web")) == 5 and found)
    batch = eventually(lambda: live_cluster.placements("app=batch"))
    for name in (*list(web)[:4], *batch):
        live_cluster.bind(name, "a")
    eventually(
        lambda: (
            sum(condition(p, "Ready").get("status") == "True" for p in live_cluster.list("Pod"))
            == 8
        )
    )
    snapshot = snapshot_of(live_cluster, "Pod", "Deployment", "ReplicaSet", "Job")
    rules = [{"minAvailable": n} for n in (0, 2, 9, "50%")] + [
        {"maxUnavailable": n} for n in (1, 3, "30%")
    ]
    budgets = [
        m.budget(f"{app}-{n}", {"app": app}, **rule)
        for app in ("web", "bare", "batch", "none")
        for n, rule in enumerate([*rules, {}])
    ]
    add_budgets([read_one(tmp_path, budget) for budget in budgets], snapshot)
    own = {
        manifest.name: manifest.load()["status"]["disruptionsAllowed"]
        for manifest in snapshot.of_kind("PodDisruptionBudget")
    }
    assert set(own.values()) == {0, 1, 2, 3, 4}
    live_cluster.add(*budgets)

    def agree():
        real = live_cluster.list("PodDisruptionBudget")
        assert all(budget["status"].get("conditions") for budget in real)
        assert {b["metadata"]["name"]: b["status"]["disruptionsAllowed"] for b in real} == own
        return True

    eventually(agree, timeout=30, interval=0.3)


def test_a_cron_job_gives_one_run_unless_it_is_suspended(tmp_path):
    pods, (job,) = expand(read_one(tmp_path, cron_job("nightly")), Snapshot())
    assert [pod["metadata"]["labels"]["job-name"] for pod in pods] == [job.name]
    assert job.controller.kind == "CronJob"
    assert not expand(read_one(tmp_path, cron_job("nightly", suspend=True)), Snapshot()).pods


@pytest.mark.parametrize(
    "workload",
    [*workloads(), m.deployment("idle", 0), cron_job("nightly", suspend=True), m.pod("alone")],
    ids=lambda workload: workload["metadata"]["name"],
)
def test_every_workload_has_a_first_pod(workload, tmp_path):
    (pod,) = first_pod(read_one(tmp_path, workload), Snapshot()).pods
    assert Admission(Snapshot()).admit(pod)["metadata"]["namespace"] == "default"


def test_replicas_have_distinct_names_however_many_there_are(tmp_path):
    pods = expand(read_one(tmp_path, m.deployment("w" * 63, 12_000)), Snapshot()).pods
    names = {pod["metadata"]["name"] for pod in pods}
    assert (len(names), max(map(len, names))) == (12_000, 63)


def test_a_stateful_set_takes_up_a_claim_that_exists(tmp_path):
    templates = [{"metadata": {"name": "data"}, "spec": CLAIM}]
    workload = read_one(
        tmp_path, with_spec(m.stateful_set("db", 2), volumeClaimTemplates=templates)
    )
    claim = {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data-db-0", "namespace": "default"},
    }
    related = expand(workload, Snapshot([Manifest.of(claim)])).related
    assert [other.name for other in related] == ["db", "data-db-1"]


def test_too_many_replicas_are_refused_before_any_is_made():
    workload = Manifest.of(m.deployment("web", MAX_REPLICAS + 1))
    with pytest.raises(UserError, match="Deployment default/web: 200,001 pods; the limit is"):
        expand(workload, Snapshot())
    assert len(first_pod(workload, Snapshot()).pods) == 1
