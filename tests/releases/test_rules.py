"""The placement rules of Kubernetes 1.35 to 1.37, by worked examples."""

import pytest

from scheduler.model.features import Features
from scheduler.model.taints import tolerates
from scheduler.model.wire import Taint, Toleration
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.subjects import view_of

MIB = 1 << 20
UNDECLARED = "0/1 nodes are available: 1 node(s) didn't match Pod's required features."
RESTART_ALL = {"restartPolicyRules": [{"action": "RestartAllContainers"}]}
NO_EXEC = {"volumeMounts": [{"name": "a"}, {"name": "b", "bindMountOptions": ["noexec"]}]}


def declaring(*features, name="n0"):
    return m.node(name, status={"declaredFeatures": list(features)})


def scores(rig, pod, plugin):
    """By node. Empty if the plugin has no opinion."""
    pod = m.record(pod)
    evaluation = rig.engine.framework_for(pod).evaluate(pod)
    names = (rig.engine.cluster.nodes.by_row[row].name for row in evaluation.rows)
    return dict(zip(names, evaluation.scores.get(plugin, ()), strict=False))


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("RestartAllContainersOnContainerExits", {"containers": [m.container(**RESTART_ALL)]}),
        ("RestartAllContainersOnContainerExits", {"initContainers": [m.sidecar(**RESTART_ALL)]}),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": [m.container(**NO_EXEC)]}),
        ("VolumeBindMountOptions", {"ephemeralContainers": [NO_EXEC]}),
    ],
)
def test_a_pod_waits_until_a_node_declares_its_feature(feature, spec):
    rig = Rig(m.node("n0"), m.pod("p", **spec), minor=36)
    ((_, message),) = rig.step()
    assert message.startswith(UNDECLARED)
    rig.update(declaring("Other"))
    assert rig.step(after=20) == []
    rig.update(declaring("Other", feature))
    assert rig.step() == [("p", "n0")]


def test_no_pod_is_preempted_on_a_node_that_lacks_the_feature():
    pod = m.pod("p", priority=9, containers=[m.container(cpu="4", **RESTART_ALL)])
    ((_, message),) = Rig(m.node("n0"), m.pod("low", node="n0", cpu="4"), pod, minor=36).step()
    assert "no eviction of lower-priority pods would let this pod fit" in message


def test_a_new_node_with_every_feature_wakes_the_pod():
    rig = Rig(declaring("VolumeBindMountOptions"), minor=37)
    rig.update(m.pod("p", containers=[m.container(**RESTART_ALL, **NO_EXEC)]))
    assert rig.step()[0][1].startswith(UNDECLARED)
    rig.update(
        declaring("RestartAllContainersOnContainerExits", "VolumeBindMountOptions", name="b")
    )
    assert rig.step() == [("p", "b")]


@pytest.mark.parametrize(
    ("minor", "spec"),
    [
        (35, {"hostNetwork": True, "hostUsers": False}),
        (37, {"hostUsers": False}),
        (37, {"hostNetwork": True}),
        (37, {"containers": [m.container(restartPolicyRules=[{"action": "Restart"}])]}),
        (37, {"containers": [m.container(volumeMounts=[{"bindMountOptions": []}])]}),
    ],
)
def test_other_pods_need_no_declared_feature(minor, spec):
    assert Rig(m.node("n0"), m.pod("p", **spec), minor=minor).step() == [("p", "n0")]


def cpu(amount):
    return {"requests": {"cpu": str(amount)}}


def sized(name, allocated=None, applied=None):
    """A container's status, or with no name the same fields of the pod's."""
    fields = {"allocatedResources": allocated and cpu(allocated)["requests"]}
    return m.without_nones({"name": name, "resources": applied and cpu(applied), **fields})


INFEASIBLE = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}
TWO = [m.container("a", cpu="1"), m.container("b", cpu="3")]
SWAP = {"containers": TWO, "status": {"containerStatuses": [sized("a", 3, 3), sized("b", 1, 1)]}}
#: A pod, and the CPUs that it holds until 1.36 and from 1.37.
RESIZES = {
    "at rest": ({"cpu": "2", "status": {"containerStatuses": [sized("main", 2, 2)]}}, 2, 2),
    "the pod shrinks": ({"resources": cpu(1), "status": sized(None, 1, 3)}, 3, 3),
    "the pod grows": ({"resources": cpu(5), "status": sized(None, 3, 3)}, 5, 5),
    "the pod cannot grow": ({"resources": cpu(5), "status": sized(None, 3, 2) | INFEASIBLE}, 3, 3),
    "overhead comes last": (
        {"resources": cpu(1), "overhead": {"cpu": "1"}, "status": sized(None, 3, 3)}, 4, 4,
    ),
    "nothing is applied yet": ({"resources": cpu(1), "status": sized(None, 3)}, 1, 1),
    "containers swap sizes": (SWAP, 6, 4),
    "the pod's status replaces its containers'": (
        {"containers": TWO, "status": SWAP["status"] | sized(None, 5, 4)}, 6, 5,
    ),
    "allocated, and not applied": (
        {"cpu": "1", "status": {"containerStatuses": [sized("main", 3)]}}, 1, 3,
    ),
    "infeasible, with one status missing": (
        {"containers": TWO, "status": {"containerStatuses": [sized("a", 2, 2)]} | INFEASIBLE}, 5, 2,
    ),
    "an init container's status": (
        {
            "cpu": "1",
            "initContainers": [m.container("i", cpu="2")],
            "status": {"initContainerStatuses": [sized("i", 4, 4)]},
        }, 2, 4,
    ),
    "a sidecar adds to each total": (
        {
            "cpu": "1",
            "initContainers": [m.sidecar(cpu="3")],
            "status": {
                "containerStatuses": [sized("main", 1, 4)],
                "initContainerStatuses": [sized("sidecar", 3, 1)],
            },
        }, 7, 5,
    ),
    "a resource that only the pod's status names": (
        {"resources": {"requests": {"memory": "1Gi"}}, "status": sized(None, None, 2)}, 0, 2,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("spec", "older", "newer"), RESIZES.values(), ids=RESIZES)
def test_what_a_pod_holds_during_a_resize(spec, older, newer):
    for minor, held in ((36, older), (37, newer)):
        rig = Rig(m.node("n0", cpu="10"), m.pod("p", node="n0", **spec), minor=minor)
        assert rig.engine.cluster.free("cpu")[0] == (10 - held) * 1000


def test_requests_are_counted_anew_when_the_release_changes():
    rig = Rig(
        m.node("n0", cpu="8"), m.pod("swap", node="n0", **SWAP), m.pod("p", cpu="3"), minor=36
    )
    cluster = rig.engine.cluster

    def upgrade(minor):
        for pod in cluster.set_features(Features(minor)):
            rig.engine.update(pod)

    assert "Insufficient cpu" in rig.step()[0][1]
    upgrade(37)
    assert rig.step() == [("p", "n0")]
    upgrade(36)
    assert cluster.free("cpu")[0] == -1000
    rig.delete(m.pod("swap", node="n0", **SWAP))
    assert cluster.free("cpu")[0] == 5000


def required_driver():
    driver = v.csi_driver(reports_capacity=False)
    driver["spec"]["preventPodSchedulingIfMissing"] = True
    return driver


UNBOUND = v.storage_class("csi", v.DRIVER), v.claim("data", "csi")


@pytest.mark.parametrize("storage", [v.bound_pair("data"), UNBOUND], ids=["bound", "unbound"])
@pytest.mark.parametrize("remedy", [v.csi_node("b"), v.csi_driver(reports_capacity=False)])
def test_a_pod_waits_for_a_csi_driver_that_must_be_installed(storage, remedy):
    rig = Rig(m.node("a"), m.node("b"), v.csi_node("b", driver="other"), required_driver())
    rig.update(*storage, v.pod("p", "data"))
    ((_, message),) = rig.step()
    assert f"2 {v.DRIVER} CSI driver is not installed on the node." in message
    rig.update(remedy)
    ((_, placed),) = rig.step()
    assert placed[0] in ("b" if remedy["kind"] == "CSINode" else "ab")


@pytest.mark.parametrize(
    ("operator", "own", "taint", "matches"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "900", False),
        ("Gt", "900", "1000", True),
        ("Lt", "900", "950", False),
        ("Lt", "0", "-1", True),
        ("Gt", "0", str(2**63 - 1), True),
        *(("Gt", "-1", bad, False) for bad in ("", "01", "+1", "-0", "1.5", "1\n", str(2**63))),
        ("Lt", "high", "1", False),
    ],
)
def test_gt_and_lt_compare_whole_numbers(operator, own, taint, matches):
    assert tolerates(Toleration("sla", operator, own), Taint("sla", "NoSchedule", taint)) == matches


ABOVE_900 = [{"key": "sla", "operator": "Gt", "value": "900"}]


def test_a_comparison_counts_in_the_filter_the_score_and_the_spread():
    def tainted(effect):
        return [m.node(n, zone=n, taints=[m.taint("sla", n, effect)]) for n in ("850", "950")]

    pod = m.pod("p", tolerations=ABOVE_900)
    assert Rig(*tainted("NoSchedule"), pod).step() == [("p", "950")]
    rig = Rig(*tainted("PreferNoSchedule"))
    assert scores(rig, pod, "TaintToleration") == {"850": 0, "950": 300}

    labels, rule = {"a": "b"}, m.spread({"a": "b"}, nodeTaintsPolicy="Honor")
    spreading = m.pod("p", labels=labels, tolerations=ABOVE_900, topologySpreadConstraints=[rule])
    rig = Rig(*tainted("NoSchedule"), m.pod("first", labels=labels, node="950"), spreading)
    assert rig.step() == [("p", "950")]


def test_balance_is_scored_by_its_change_from_1_36():
    rig = Rig(m.node("a"), m.node("b"), m.pod("held", node="a", cpu="2", memory="2Gi"), minor=35)
    pod, plugin = m.pod("p", cpu="1", memory="8Gi"), "NodeResourcesBalancedAllocation"
    assert scores(rig, pod, plugin) == {"a": 93, "b": 87}
    rig.engine.cluster.set_features(Features(36))
    assert scores(rig, pod, plugin) == {"a": 81, "b": 68}
    assert scores(rig, m.pod("asks-nothing"), plugin) == {}


@pytest.mark.parametrize(("minor", "expected"), [(35, 23), (36, 74), (37, 24)])
def test_image_volumes_count_from_1_36_and_raise_the_ceiling_from_1_37(minor, expected):
    held = {m.IMAGE: 500 * MIB, "model:latest": 1000 * MIB}
    images = [{"names": [name], "sizeBytes": size} for name, size in held.items()]
    rig = Rig(m.node("a", status={"images": images}), m.node("b"), minor=minor)
    pod = v.pod("p", {"image": {"reference": "model"}}, {"image": {"reference": "absent"}})
    assert scores(rig, pod, "ImageLocality") == {"a": expected, "b": 0}


def storage_scores(minor=37, config=None):
    rig = Rig(m.node("a"), m.node("b"), v.csi_driver(), minor=minor, config=config)
    rig.update(v.storage_class("csi", v.DRIVER), v.claim("data", "csi", size="10Gi"))
    for node, size in (("a", "20Gi"), ("b", "100Gi")):
        rig.update(v.capacity(node, "csi", size, {m.HOSTNAME: node}))
    return scores(rig, v.pod("p", "data"), "VolumeBinding")


def test_storage_is_scored_from_1_37_unless_the_gate_says_otherwise():
    on, off = ({"featureGates": {"StorageCapacityScoring": each}} for each in (True, False))
    assert storage_scores(37) == storage_scores(34, on) == {"a": 50, "b": 90}
    assert storage_scores(36) == storage_scores(37, off) == {}


def test_a_shape_can_prefer_the_fullest_storage():
    shape = [{"utilization": 0, "score": 0}, {"utilization": 50, "score": 10}]
    profile = {"pluginConfig": [{"name": "VolumeBinding", "args": {"shape": shape}}]}
    assert storage_scores(config={"profiles": [profile]}) == {"a": 100, "b": 20}


@pytest.mark.parametrize(
    ("theirs", "fits"),
    [
        ({"priority": 9}, False),
        ({"priority": 5}, False),
        ({"priority": 1}, True),
        ({"priority": 9, "schedulingGates": [{"name": "a"}]}, True),
        ({"priority": 9, "metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}, True),
    ],
)
def test_the_engine_and_explain_agree_on_another_schedulers_nomination(theirs, fits):
    nominee = m.pod("nominee", scheduler="other", cpu="3", **theirs)
    nominee["status"] = {"nominatedNodeName": "n0"}
    pod = m.pod("p", cpu="3", priority=5)
    rig = Rig(m.node("n0"), nominee, pod)
    assert (("p", "n0") in rig.step() + rig.step(after=5)) == fits
    assert bool(len(view_of(m.node("n0"), nominee, pod).filter(m.record(pod)).rows)) == fits
