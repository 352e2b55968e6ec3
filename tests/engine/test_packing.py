"""Where AcceleratorPacking puts pods, and how it ranks against the other scores."""

import pytest

from scheduler.model.errors import UserError
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.plugins.accelerator_packing.stranding import Usage
from scheduler.plugins.kubelet_rejections.table import KubeletRejection
from testkit import manifests as m
from testkit.engine import Rig
from testkit.manifests import GPU, record

PACKING = "AcceleratorPacking"
OFF = {"profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": PACKING}]}}}]}
APP = {"app": "train"}
MIG = "nvidia.com/mig-1g.10gb"


def packing(*resources):
    return {"profiles": [{"pluginConfig": [{"name": PACKING, "args": {"resources": resources}}]}]}


def gpu_node(name, gpu=8, cpu=64, model="a100", **fields):
    return m.node(name, cpu=cpu, gpu=gpu, labels={"model": model}, **fields)


def scores(rig, manifest):
    pod = record(manifest)
    return rig.engine.framework_for(pod).evaluate(pod).scores_by_node()


def best(rig, manifest):
    """The nodes with the highest total."""
    totals = {node: sum(each.values()) for node, each in scores(rig, manifest).items()}
    return {node for node, total in totals.items() if total == max(totals.values())}


def usage(rig):
    return list(next(iter(rig.engine.frameworks)).plugin(AcceleratorPacking).stranding.usage())


def preferring(*weights_and_nodes):
    preferred = [
        (weight, m.expression(m.HOSTNAME, "In", node)) for weight, node in weights_and_nodes
    ]
    return m.node_affinity(preferred=preferred)


def started():
    """Packing prefers `used`, and kube-scheduler `whole`."""
    return gpu_node("used"), gpu_node("whole"), m.pod("old", node="used", cpu=8, gpu=1, labels=APP)


@pytest.mark.parametrize(("config", "fits"), [(None, True), (OFF, False)])
def test_small_pods_leave_a_node_whole_for_a_job_bigger_than_any_seen(config, fits):
    small = [m.pod(f"small-{i}", cpu=4, gpu=1) for i in range(8)]
    rig = Rig(gpu_node("a"), gpu_node("b"), *small, config=config)
    rig.step()
    rig.update(m.pod("big", cpu=32, gpu=8))
    assert (dict(rig.step())["big"] in ("a", "b")) == fits


@pytest.mark.parametrize("gpu", [None, 1])
def test_a_pod_does_not_take_the_cpu_that_free_gpus_need(gpu):
    rig = Rig(
        gpu_node("tight", gpu=4, cpu=32),
        gpu_node("roomy", gpu=8, cpu=128),
        m.pod("typical", node="roomy", cpu=8, gpu=1),
    )
    assert best(rig, m.pod("hungry", cpu=30, gpu=gpu)) == {"roomy"}


def test_a_pod_takes_a_gpu_that_is_stranded_for_others():
    rig = Rig(
        gpu_node("fuller", gpu=2),
        gpu_node("odd", gpu=5),
        m.pod("pair", node="odd", gpu=2),
    )
    assert best(rig, m.pod("single", gpu=1)) == {"odd"}


PICKY = {
    "selector": {"nodeSelector": {"model": "t4"}},
    "affinity": {"affinity": m.node_affinity(m.expression("model", "In", "t4"))},
}


@pytest.mark.parametrize("rule", PICKY)
def test_a_scarce_model_is_kept_even_at_the_price_of_a_whole_node(rule):
    rig = Rig(
        gpu_node("t4", gpu=4, model="t4"),
        *(gpu_node(f"common-{i}") for i in range(20)),
        *(m.pod(f"picky-{i}", node="t4", gpu=1, **PICKY[rule]) for i in range(3)),
        m.pod("big", node="common-0", gpu=8),
    )
    assert best(rig, m.pod("any", gpu=1)) == {f"common-{i}" for i in range(1, 20)}


def test_a_pod_that_tolerates_a_taint_spares_the_nodes_of_those_that_do_not():
    rig = Rig(
        gpu_node("open"),
        gpu_node("tainted", taints=[m.taint("spot")]),
        m.pod("intolerant", node="open", gpu=1),
    )
    assert best(rig, m.pod("p", gpu=1, tolerations=[m.toleration("spot")])) == {"tainted"}


def test_it_learns_from_a_waiting_pod_until_that_is_deleted():
    waiting = m.pod("picky", gpu=2, nodeSelector={"model": "t4"})
    rig = Rig(gpu_node("t4", gpu=2, model="t4"), gpu_node("common"), waiting)
    assert best(rig, m.pod("any", gpu=1)) == {"common"}
    rig.delete(waiting)
    assert best(rig, m.pod("any", gpu=1)) == {"t4"}


def test_room_that_is_kept_for_a_nominated_pod_counts_as_taken():
    rig = Rig(gpu_node("a"), gpu_node("b"), gpu_node("c"), m.pod("big", node="c", gpu=8))
    rig.engine.cluster.nominate(record(m.pod("nominee", gpu=4)), "b")
    assert best(rig, m.pod("p", gpu=1)) == {"b"}


def test_and_so_breaks_a_tie():
    rig = Rig(gpu_node("a"), gpu_node("b"))
    rig.engine.cluster.nominate(record(m.pod("nominee", gpu=1)), "b")
    assert best(rig, m.pod("p", gpu=1)) == {"b"}
    assert best(rig, m.pod("important", gpu=1, priority=1)) == {"a", "b"}


PREFERENCES = {
    "node affinity": {"affinity": preferring((1, "whole"))},
    "a small difference in weight": {"affinity": preferring((100, "whole"), (99, "used"))},
    "pod anti-affinity": {"affinity": m.pod_anti_affinity(APP, weight=1)},
    "own spread": {"topologySpreadConstraints": [m.spread(APP, m.HOSTNAME, hard=False)]},
}


@pytest.mark.parametrize("case", PREFERENCES)
def test_a_stated_preference_ranks_before_packing(case):
    rig = Rig(*started())
    assert best(rig, m.pod("p", gpu=1, labels=APP)) == {"used"}
    assert best(rig, m.pod("p", gpu=1, labels=APP, **PREFERENCES[case])) == {"whole"}


def test_so_does_prefer_no_schedule():
    rig = Rig(*started(), gpu_node("used", taints=[m.taint("old", effect="PreferNoSchedule")]))
    assert best(rig, m.pod("p", gpu=1)) == {"whole"}


def test_so_does_a_kubelet_that_rejects_pods():
    rig = Rig(*started())
    for number in range(3):
        rig.update(doomed := m.pod(f"doomed-{number}", gpu=1))
        assert rig.step() == [(f"doomed-{number}", "used")]
        rig.delete(doomed)
        rig.engine.update(KubeletRejection(record(doomed).uid, "used"))
    assert best(rig, m.pod("p", gpu=1)) == {"whole"}


def test_packing_decides_among_the_nodes_that_are_preferred_alike():
    rig = Rig(*started(), gpu_node("other", gpu=1))
    pod = m.pod("p", gpu=1, affinity=preferring((5, "used"), (5, "whole")))
    assert best(rig, pod) == {"used"}


def test_habits_neither_undo_packing_nor_break_its_ties():
    images = {"images": [{"names": [m.IMAGE], "sizeBytes": 2 << 30}]}
    cluster = (
        *started(),
        gpu_node("whole", status=images),
        gpu_node("used-too", cpu=128, status=images),
        m.pod("old-too", node="used-too", cpu=8, gpu=1),
        m.service("train"),
    )
    pod = m.pod("p", cpu=8, gpu=1, labels=APP, restartPolicy="Never")
    assert best(Rig(*cluster), pod) == {"used", "used-too"}
    assert best(Rig(*cluster, config=OFF), pod) == {"whole", "used-too"}


def test_a_cpu_pod_stays_on_ordinary_nodes_which_keep_their_scores():
    cluster = (*started(), m.node("small"), m.node("large", cpu=8))
    pod = m.pod("web", cpu=3)
    packed, plain = scores(Rig(*cluster), pod), scores(Rig(*cluster, config=OFF), pod)
    for name in ("small", "large"):
        assert packed[name] == plain[name] | {PACKING: 100}
    assert best(Rig(*cluster), pod) == {"large"}
    assert best(Rig(*cluster, config=OFF), pod) == {"whole"}


def test_unless_it_prefers_a_node_with_accelerators():
    rig = Rig(*started(), m.node("ordinary", cpu=64), m.service("train"))
    preferred = preferring((100, "used"), (99, "ordinary"))
    assert best(rig, m.pod("loader", cpu=1, labels=APP, affinity=preferred)) == {"used"}


@pytest.mark.parametrize(
    "third",
    [
        m.node("c", allocatable={"example.com/fpga": 2}),
        m.node("c", gpu=0),
        m.node("c", allocatable={"gpu.intel.com/millicores": 1000, "gpu.intel.com/memory.max": 9}),
        gpu_node("c", taints=[m.taint(GPU)]),
    ],
)
def test_with_no_accelerators_in_reach_the_scores_are_kube_schedulers(third):
    cluster, pod = (m.node("a"), m.node("b", cpu=8), third), m.pod("p", cpu=1)
    assert scores(Rig(*cluster), pod) == scores(Rig(*cluster, config=OFF), pod) != {}


@pytest.mark.parametrize(
    ("resource", "config", "packed"),
    [
        (MIG, None, True),
        ("amd.com/gpu", None, True),
        ("amd.com/cpx_nps4", None, True),
        ("gpu.intel.com/xe", None, True),
        ("google.com/tpu", None, True),
        ("example.com/npu", None, False),
        ("example.com/npu", packing("example.com/*"), True),
        (GPU, packing("example.com/*"), False),
    ],
)
def test_which_resources_are_packed(resource, config, packed):
    nodes = [m.node(name, allocatable={resource: 4}) for name in ("used", "whole")]
    asks = {"cpu": 1, "requests": {resource: 1}}
    rig = Rig(*nodes, m.pod("old", node="used", **asks), config=config)
    assert best(rig, m.pod("p", **asks)) == {"used" if packed else "whole"}


@pytest.mark.parametrize(
    ("resources", "problem"),
    [
        ((), "resources: needs at least one name"),
        (("cpu",), r"resources\[0\].*not the name of an extended resource"),
        ((GPU, "*"), r"resources\[1\].*not the name"),
        (("nvidia.com/mig-[12]g",), "not the name"),
        ((GPU, GPU), r"resources\[1\]"),
    ],
)
def test_bad_resource_names_are_refused(resources, problem):
    with pytest.raises(UserError, match=problem):
        Rig(config=packing(*resources))


@pytest.mark.parametrize("point", ["score", "multiPoint"])
def test_a_negative_weight_is_refused_since_it_would_overturn_preferences(point):
    plugins = {point: {"enabled": [{"name": PACKING, "weight": -1}]}}
    with pytest.raises(UserError, match=r"enabled\[0\].weight: must not be negative"):
        Rig(config={"profiles": [{"plugins": plugins}]})


def test_a_gpu_pod_spares_the_cpu_that_a_rarer_kind_needs():
    rig = Rig(
        gpu_node("mixed", gpu=1, cpu=14, allocatable={MIG: 7}),
        gpu_node("plain", gpu=4),
        m.pod("slice", node="mixed", cpu=2, requests={MIG: 1}),
    )
    assert best(rig, m.pod("p", cpu=8, gpu=1)) == {"plain"}


def test_usage_counts_what_each_shape_would_leave_over():
    rig = Rig(
        gpu_node("whole"),
        gpu_node("odd"),
        gpu_node("starved", cpu=5),
        gpu_node("cordoned", unschedulable=True),
        m.node("sliced", allocatable={MIG: 7}),
        m.pod("one", node="odd", cpu=4, gpu=1),
        m.pod("three", node="starved", cpu=4, gpu=3),
    )
    # For one GPU, starved's 5 are lost. For three, so are 2 on whole and 1 on odd.
    expected = [Usage(GPU, 24, 20, (1 * 5 + 3 * 8) / 4, 1), Usage(MIG, 7, 7, 0, 1)]
    assert usage(rig) == expected
    for number, asks in enumerate([{"gpu": 10**9}, {"gpu": 1, "nodeSelector": {"no": "such"}}]):
        pod = record(m.pod(f"hopeless-{number}", **asks))
        rig.engine.cluster.set_pending(pod.uid, pod)
    assert usage(rig) == expected
