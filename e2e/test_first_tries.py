"""What people first try, scaled to two nodes, with pods that really run."""

import re

import pytest

from e2e.cluster import GPU_NODE, GPU_TAINT, ORDINARY
from e2e.workloads import ANYWHERE, ON_GPU_NODE, TOLERATION, deployment, pod, running, settled
from testkit import manifests as m
from testkit.berth import events, pending
from testkit.cluster import eventually

GPU_AFFINITY = m.node_affinity(m.expression("pool", "In", "gpu"))


def test_replicas_keep_off_the_tainted_node(cluster):
    cluster.add(deployment("web", 4))
    assert settled(cluster, "web", running=4) == {ORDINARY: 4}


def test_a_toleration_with_a_selector_or_affinity_reaches_the_gpu_node(cluster):
    cluster.add(
        pod("by-selector", **ON_GPU_NODE),
        pod("by-affinity", tolerations=[TOLERATION], affinity=GPU_AFFINITY),
    )
    assert running(cluster, "by-selector") == running(cluster, "by-affinity") == GPU_NODE
    [event] = eventually(lambda: events(cluster, "by-selector", "Scheduled"))
    assert event["reportingController"] == "berth"


def remove_gpus(cluster):
    """Packing keeps pods that need no GPU off a node that has some."""
    cluster.set_gpus(GPU_NODE, None)
    cluster.await_berth()


def test_a_toleration_alone_drifts_to_the_ordinary_node(cluster):
    remove_gpus(cluster)
    cluster.add(deployment("web", 4, tolerations=[TOLERATION]))
    assert settled(cluster, "web", running=4).keys() == {GPU_NODE, ORDINARY}


def test_affinity_without_the_right_toleration_stays_pending(cluster):
    attempts = {
        "none": [],
        "value": [m.toleration("dedicated", "tpu", "NoSchedule")],
        "key": [m.toleration("reserved", "gpu", "NoSchedule")],
        "effect": [m.toleration("dedicated", "gpu", "NoExecute")],
    }
    cluster.add(*(pod(n, tolerations=t, affinity=GPU_AFFINITY) for n, t in attempts.items()))
    for name in attempts:
        event, *_ = eventually(lambda name=name: events(cluster, name, "FailedScheduling"))
        assert event["note"].startswith(
            "0/2 nodes are available: 1 node(s) didn't match Pod's node affinity/selector, "
            "1 node(s) had untolerated taint(s)."
        )
    assert cluster.placements() == dict.fromkeys(attempts)


def test_kubectl_describe_shows_why_a_pod_waits(cluster):
    cluster.add(pod("p", affinity=GPU_AFFINITY))
    eventually(lambda: events(cluster, "p", "FailedScheduling"))
    line = r"Warning +FailedScheduling .* berth +0/2 nodes are available: .* untolerated taint"
    assert re.search(line, cluster.kubectl("describe", "pod", "p"))


def test_a_waiting_pod_runs_once_the_taint_is_removed(cluster):
    cluster.add(pod("p", affinity=GPU_AFFINITY))
    pending(cluster, "p")
    cluster.kubectl("taint", "node", GPU_NODE, "dedicated-")
    assert running(cluster, "p") == GPU_NODE


def test_a_waiting_pod_runs_once_the_node_is_uncordoned(cluster):
    cluster.kubectl("cordon", GPU_NODE)
    cluster.await_berth()
    cluster.add(pod("p", **ON_GPU_NODE))
    assert "1 node(s) were unschedulable" in pending(cluster, "p")
    cluster.kubectl("uncordon", GPU_NODE)
    assert running(cluster, "p") == GPU_NODE


def test_a_waiting_pod_runs_once_a_matching_node_joins(cluster):
    # kind cannot add a node, so the Node object leaves and returns while its kubelet runs on.
    node = cluster.get("Node", GPU_NODE)
    del node["metadata"]["resourceVersion"]
    node["metadata"]["labels"]["pool"] = "new"
    cluster.delete("Node", GPU_NODE)
    try:
        cluster.add(pod("p", nodeSelector={"pool": "new"}, **ANYWHERE))
        pending(cluster, "p")
    finally:
        cluster.add(node)
    assert running(cluster, "p") == GPU_NODE


def test_a_soft_taint_is_avoided(cluster):
    cluster.set_taints(GPU_NODE, m.taint("spot", effect="PreferNoSchedule"))
    cluster.await_berth()
    cluster.add(deployment("web", 3))
    assert settled(cluster, "web", running=3) == {ORDINARY: 3}


def test_pods_evicted_by_a_no_execute_taint_are_replaced_elsewhere(cluster):
    remove_gpus(cluster)
    # The toleration would let a replacement back on, so only the pod that is to linger has one.
    patient = [TOLERATION, m.toleration("repair", effect="NoExecute", seconds=3)]
    cluster.add(
        deployment("web", 2, **ANYWHERE),
        pod("patient", tolerations=patient, affinity=GPU_AFFINITY),
    )
    assert GPU_NODE in settled(cluster, "web", running=2)
    assert running(cluster, "patient") == GPU_NODE

    cluster.set_taints(GPU_NODE, GPU_TAINT, m.taint("repair", effect="NoExecute"))

    eventually(lambda: settled(cluster, "web", running=2) == {ORDINARY: 2})
    cluster.await_berth()
    cluster.add(pod("newcomer", **ON_GPU_NODE))
    assert "1 node(s) had untolerated taint(s)" in pending(cluster, "newcomer")
    eventually(lambda: cluster.find("Pod", "patient") is None)


def test_a_running_pod_stays_when_its_required_label_goes(cluster):
    cluster.add(pod("old", **ANYWHERE, affinity=GPU_AFFINITY))
    running(cluster, "old")
    cluster.set_labels(GPU_NODE, {"pool": None})
    cluster.await_berth()

    cluster.add(pod("new", **ANYWHERE, affinity=GPU_AFFINITY))

    pending(cluster, "new")
    assert cluster.placements() == {"old": GPU_NODE, "new": None}
    assert running(cluster, "old") == GPU_NODE


def test_a_preferred_zone_is_used_while_it_has_gpus(cluster):
    # Zone a is the busier one, so only the preference can draw the first pods there.
    cluster.set_gpus(ORDINARY, 2)
    for node in (ORDINARY, GPU_NODE):
        cluster.set_labels(node, {"instance-type": "p4"})
    cluster.await_berth()
    affinity = m.node_affinity(
        m.expression("instance-type", "In", "p4"), preferred=[(50, m.expression(m.ZONE, "In", "a"))]
    )
    jobs = [f"job-{n}" for n in range(4)]
    cluster.add(*(pod(job, gpu=1, cpu="10m", affinity=affinity, **ANYWHERE) for job in jobs))
    assert [running(cluster, job) for job in jobs] == [ORDINARY, ORDINARY, GPU_NODE, GPU_NODE]


@pytest.mark.parametrize(
    ("weight", "per_zone", "waiting"), [(None, [1, 1], 1), (100, [1, 2], 0)], ids=["hard", "soft"]
)
def test_zone_anti_affinity_holds_back_a_third_replica_only_if_hard(
    cluster, weight, per_zone, waiting
):
    apart = m.pod_anti_affinity({"app": "db"}, m.ZONE, weight=weight)
    cluster.add(deployment("db", 3, affinity=apart, **ANYWHERE))
    assert sorted(settled(cluster, "db", running=3 - waiting, waiting=waiting).values()) == per_zone


def test_required_affinity_follows_the_cache(cluster):
    cluster.add(pod("web", affinity=m.pod_affinity({"app": "cache"}), **ANYWHERE))
    assert "2 node(s) didn't match pod affinity rules" in pending(cluster, "web")
    cluster.add(pod("cache", labels={"app": "cache"}))
    assert running(cluster, "web") == running(cluster, "cache") == ORDINARY


def test_five_replicas_spread_three_and_two(cluster):
    rules = [m.spread({"app": "web"}), m.spread({"app": "web"}, m.HOSTNAME, hard=False)]
    cluster.add(deployment("web", 5, topologySpreadConstraints=rules, **ANYWHERE))
    assert sorted(settled(cluster, "web", running=5).values()) == [2, 3]
