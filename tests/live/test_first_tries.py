"""What people first try, with the real controllers."""

from collections import Counter

import pytest

from testkit import manifests as m
from testkit.berth import Berth, bound, events, pending
from testkit.cluster import eventually

GPU_TAINT = m.taint("dedicated", "gpu")
GPU_TOLERATION = m.toleration("dedicated", "gpu", "NoSchedule")
GPU_AFFINITY = m.node_affinity(m.expression("pool", "In", "gpu"))
SMALL = {"cpu": "100m", "memory": "64Mi"}


@pytest.fixture
def cluster(live_cluster):
    Berth(live_cluster).ready()
    return live_cluster


def add_nodes(cluster, *nodes):
    """Nodes and pods come by separate watches, so wait until Berth has seen the last node."""
    cluster.add(*nodes)
    seen_by_berth(cluster, len(nodes))


def seen_by_berth(cluster, node_count):
    def counted():
        cluster.add(m.pod("probe", cpu="1000"))
        message = pending(cluster, "probe")
        cluster.delete("Pod", "probe")
        return message.startswith(f"0/{node_count} nodes")

    eventually(counted)


def add_pool(cluster, gpus=1):
    gpu = m.node("gpu", gpu=gpus, labels={"pool": "gpu"}, taints=[GPU_TAINT])
    add_nodes(cluster, m.node("a"), m.node("b"), gpu)


def add_zones(cluster, per_zone=1):
    add_nodes(cluster, *(m.node(f"{z}{n}", zone=z) for z in "abc" for n in range(per_zone)))


def settled(cluster, app, *, running, waiting=0):
    """Wait for that many of the app's pods on nodes and off them. Return the count per node."""

    def counts():
        placements = cluster.placements(f"app={app}")
        unplaced = [name for name, node in placements.items() if node is None]
        assert (len(placements) - len(unplaced), len(unplaced)) == (running, waiting)
        for name in unplaced:
            pending(cluster, name)
        return Counter(filter(None, placements.values()))

    return eventually(counts)


def test_replicas_share_the_untainted_nodes_evenly(cluster):
    add_pool(cluster)
    cluster.add(m.deployment("web", 6, **SMALL))
    assert settled(cluster, "web", running=6) == {"a": 3, "b": 3}


def test_a_toleration_with_a_selector_or_affinity_reaches_the_gpu_node(cluster):
    add_pool(cluster)
    cluster.add(
        m.pod("by-selector", tolerations=[GPU_TOLERATION], nodeSelector={"pool": "gpu"}),
        m.pod("by-affinity", tolerations=[GPU_TOLERATION], affinity=GPU_AFFINITY),
    )
    assert bound(cluster, "by-selector") == bound(cluster, "by-affinity") == "gpu"


def test_a_toleration_alone_may_land_anywhere(cluster):
    add_pool(cluster, gpus=None)
    cluster.add(m.deployment("web", 3, tolerations=[GPU_TOLERATION], **SMALL))
    assert settled(cluster, "web", running=3) == {"a": 1, "b": 1, "gpu": 1}


def test_but_it_lands_beside_gpus_only_once_the_other_nodes_are_full(cluster):
    add_pool(cluster)
    cluster.add(m.deployment("web", 9, tolerations=[GPU_TOLERATION], cpu="1"))
    assert settled(cluster, "web", running=9) == {"a": 4, "b": 4, "gpu": 1}


def test_affinity_without_the_right_toleration_stays_pending(cluster):
    add_pool(cluster)
    attempts = {
        "none": [],
        "value": [m.toleration("dedicated", "tpu", "NoSchedule")],
        "key": [m.toleration("reserved", "gpu", "NoSchedule")],
        "effect": [m.toleration("dedicated", "gpu", "NoExecute")],
    }
    cluster.add(*(m.pod(n, tolerations=t, affinity=GPU_AFFINITY) for n, t in attempts.items()))
    for name in attempts:
        [event] = eventually(lambda name=name: events(cluster, name, "FailedScheduling"))
        assert event["type"] == "Warning"
        assert event["note"].startswith(
            "0/3 nodes are available: 1 node(s) had untolerated taint(s), "
            "2 node(s) didn't match Pod's node affinity/selector. "
            "Hint: the pod does not tolerate a taint found on every node that it selects"
        )
        told = f"its toleration for dedicated has another {name}" in event["note"]
        assert told == (name in ("value", "effect"))
        assert cluster.node_of(name) is None


@pytest.mark.parametrize("obstacle", [{"taints": [GPU_TAINT]}, {"unschedulable": True}])
def test_a_waiting_pod_binds_once_the_taint_or_cordon_is_lifted(cluster, obstacle):
    add_nodes(cluster, m.node("a", **obstacle))
    cluster.add(m.pod("p"))
    pending(cluster, "p")
    cluster.patch("Node", "a", {"spec": dict.fromkeys(obstacle)})
    assert bound(cluster, "p") == "a"


def test_a_waiting_pod_binds_once_a_matching_node_joins(cluster):
    add_nodes(cluster, m.node("a"))
    cluster.add(m.pod("p", nodeSelector={"pool": "gpu"}))
    pending(cluster, "p")
    cluster.add(m.node("gpu", labels={"pool": "gpu"}))
    assert bound(cluster, "p") == "gpu"


def test_a_soft_taint_is_avoided(cluster):
    add_nodes(
        cluster, m.node("shy", taints=[m.taint("spot", effect="PreferNoSchedule")]), m.node("a")
    )
    cluster.add(m.deployment("web", 4, **SMALL))
    assert settled(cluster, "web", running=4) == {"a": 4}


def test_pods_evicted_by_a_no_execute_taint_are_replaced_elsewhere(cluster):
    add_nodes(cluster, m.node("a"), m.node("b"))
    # The toleration would let a replacement back on, so only the pod that is to linger has one.
    patient = [m.toleration("repair", effect="NoExecute", seconds=3)]
    cluster.add(
        m.deployment("web", 4, **SMALL),
        m.pod("patient", tolerations=patient, nodeSelector={m.HOSTNAME: "a"}),
    )
    assert settled(cluster, "web", running=4).keys() == {"a", "b"}
    assert bound(cluster, "patient") == "a"

    cluster.patch("Node", "a", {"spec": {"taints": [m.taint("repair", effect="NoExecute")]}})

    eventually(lambda: settled(cluster, "web", running=4) == {"b": 4})
    cluster.add(m.pod("newcomer", nodeSelector={m.HOSTNAME: "a"}))
    assert "1 node(s) had untolerated taint(s)" in pending(cluster, "newcomer")
    eventually(lambda: cluster.find("Pod", "patient") is None)


def test_a_running_pod_stays_when_its_required_label_goes(cluster):
    add_nodes(cluster, m.node("gpu", labels={"pool": "gpu"}))
    cluster.add(m.pod("old", affinity=GPU_AFFINITY))
    bound(cluster, "old")
    cluster.patch("Node", "gpu", {"metadata": {"labels": {"pool": None}}})
    cluster.add(m.node("a"))
    seen_by_berth(cluster, 2)

    cluster.add(m.pod("new", affinity=GPU_AFFINITY))

    pending(cluster, "new")
    assert cluster.placements() == {"old": "gpu", "new": None}


def test_a_preferred_zone_is_used_while_it_has_gpus(cluster):
    kind = "node.kubernetes.io/instance-type"
    add_nodes(
        cluster,
        m.node("near", gpu=2, zone="a", labels={kind: "p4"}),
        m.node("far", gpu=2, zone="b", labels={kind: "p4"}),
        m.node("wrong-type", gpu=2, zone="a", labels={kind: "g5"}),
    )
    affinity = m.node_affinity(
        m.expression(kind, "In", "p4"), preferred=[(50, m.expression(m.ZONE, "In", "a"))]
    )
    cluster.add(*(m.pod(f"job-{n}", gpu=1, affinity=affinity, **SMALL) for n in range(4)))
    assert [bound(cluster, f"job-{n}") for n in range(4)] == ["near", "near", "far", "far"]


def test_required_zone_anti_affinity_leaves_the_fourth_replica_pending(cluster):
    add_zones(cluster, per_zone=2)
    cluster.add(m.deployment("db", 4, affinity=m.pod_anti_affinity({"app": "db"}, m.ZONE)))
    assert sorted(node[0] for node in settled(cluster, "db", running=3, waiting=1)) == list("abc")


def test_preferred_zone_anti_affinity_runs_all_four(cluster):
    add_zones(cluster)
    apart = m.pod_anti_affinity({"app": "db"}, m.ZONE, weight=100)
    cluster.add(m.deployment("db", 4, affinity=apart))
    assert sorted(settled(cluster, "db", running=4).values()) == [1, 1, 2]


def test_required_affinity_follows_the_cache(cluster):
    add_zones(cluster)
    cluster.add(m.pod("web", affinity=m.pod_affinity({"app": "cache"})))
    assert "3 node(s) didn't match pod affinity rules" in pending(cluster, "web")
    cluster.add(m.pod("cache", labels={"app": "cache"}))
    assert bound(cluster, "web") == bound(cluster, "cache")


def test_ten_replicas_spread_four_three_three(cluster):
    add_zones(cluster, per_zone=2)
    rules = [m.spread({"app": "web"}), m.spread({"app": "web"}, m.HOSTNAME, hard=False)]
    cluster.add(m.deployment("web", 10, topologySpreadConstraints=rules, **SMALL))
    per_node = settled(cluster, "web", running=10)
    assert sorted(Counter(node[0] for node in per_node.elements()).values()) == [3, 3, 4]
    assert sorted(per_node.values()) == [1, 1, 2, 2, 2, 2]


def test_a_finished_init_container_still_holds_its_cpus(cluster):
    add_nodes(cluster, m.node("a", cpu="8"))
    cluster.add(m.pod("old", cpu="1", initContainers=[m.container("init", cpu="6")]))
    eventually(lambda: cluster.get("Pod", "old")["status"]["phase"] == "Running")
    cluster.add(m.pod("new", cpu="4"))
    assert pending(cluster, "new").startswith("0/1 nodes are available: 1 Insufficient cpu.")


def test_a_sidecar_adds_to_the_containers(cluster):
    add_nodes(cluster, m.node("a", cpu="4100m"))
    cluster.add(m.pod("meshed", cpu="4", initContainers=[m.sidecar(cpu="250m")]))
    assert pending(cluster, "meshed").startswith("0/1 nodes are available: 1 Insufficient cpu.")


def test_a_rolling_update_spreads_the_new_revision_on_its_own(cluster):
    add_zones(cluster)
    rule = m.spread({"app": "web"}, m.HOSTNAME, matchLabelKeys=["pod-template-hash"])
    cluster.add(m.deployment("web", 5, topologySpreadConstraints=[rule], **SMALL))
    settled(cluster, "web", running=5)
    old = cluster.placements().keys()

    cluster.kubectl("rollout", "restart", "deployment/web")
    cluster.kubectl("rollout", "status", "deployment/web")

    assert sorted(settled(cluster, "web", running=5).values()) == [1, 2, 2]
    assert old.isdisjoint(cluster.placements())


@pytest.mark.parametrize(("policy", "each"), [("Ignore", 1), ("Honor", 3)])
def test_a_tainted_node_is_an_empty_domain_unless_taints_are_honored(cluster, policy, each):
    add_pool(cluster)
    rule = m.spread({"app": "web"}, m.HOSTNAME, nodeTaintsPolicy=policy)
    cluster.add(m.deployment("web", 6, topologySpreadConstraints=[rule]))
    per_node = settled(cluster, "web", running=2 * each, waiting=6 - 2 * each)
    assert per_node == {"a": each, "b": each}
