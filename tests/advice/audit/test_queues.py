"""The audit of Queues: each mistake gives its one finding, and its healthy neighbour none."""

from itertools import combinations
from random import Random

import pytest

from scheduler.audit.findings import Id
from testkit import manifests as m
from testkit import queues as q
from testkit.engine import HEADER
from tests.advice.audit.clusters import found, ids, report
from tests.advice.command import berth, saved

X, Y, FAST = {"pool": "x"}, {"pool": "other"}, {"net": "fast"}
NODES = [m.node("x1", cpu="64", gpu=8, labels=X | FAST), m.node("y1", cpu="64", gpu=8, labels=Y)]
IN_GROUPS = [m.node("x1", gpu=8, labels={"cloud.google.com/gke-nodepool": "gpus"})]
OTHER = {"scheduler": "default-scheduler"}
KUEUE = {"labels": {"kueue.x-k8s.io/managed": "true"}}


def on(name, *pools):
    """A Queue from pairs of a guarantee and a selector."""
    return q.queue(name, quotas=[q.quota(number, nodes=nodes) for number, nodes in pools])


def holding(namespace, gpu, node="x1", **spec):
    return m.pod(f"holds-{gpu}", namespace=namespace, gpu=gpu, cpu="1", node=node, **spec)


def gang(size, minimum):
    labels = m.member_of("g", minimum)
    return m.replica_set("g", size, namespace="a", gpu=4, labels=labels)


def limited(*pools):
    return q.queue("a", quotas=[q.quota(None, number, nodes=nodes) for number, nodes in pools])


# fmt: off
MISTAKES = {
    "two Queues name a namespace": (
        Id.NAMESPACE_DISPUTED, "Queue.scheduler.berth a loses a dispute",
        [q.queue("old", namespaces=["a"]), q.queue("a")]),
    "a quota after one for all nodes": (
        Id.QUEUE_MISTAKE, "never applies", [on("a", (1, None), (1, X))]),
    "a pool that does not exist": (
        Id.QUEUE_MISTAKE, "selects no node", [on("a", (1, {"pool": "z"}))]),
    "one guarantee above its nodes": (
        Id.QUEUE_MISTAKE, "its nodes have 8", [on("a", (9, X)), on("b", (1, None))]),
    "equal selectors": (
        Id.GUARANTEES_EXCEED_NODES, "guaranteed 9 nvidia.com/gpu on node x1, where there is 8",
        [on("a", (5, X)), on("b", (4, X)), on("c", (1, None))]),
    "other selectors for the same nodes": (
        Id.GUARANTEES_EXCEED_NODES, "(a, b)", [on("a", (5, X)), on("b", (4, FAST))]),
    "nested selectors": (
        Id.GUARANTEES_EXCEED_NODES, "17 nvidia.com/gpu", [on("a", (8, X)), on("b", (9, None))]),
    "what an earlier quota leaves": (
        Id.GUARANTEES_EXCEED_NODES, "node y1", [on("a", (0, X), (5, None)), on("b", (4, Y))]),
    "cpu covers accelerators": (
        Id.ACCELERATORS_NOT_GUARANTEED, "hold 2, which b",
        [q.queue("a", {"cpu": "8"}), q.queue("b", 8), holding("a", 2)]),
    "another scheduler's borrower": (
        Id.BORROWERS_OF_OTHER_SCHEDULERS, "hold 2 nvidia.com/gpu beyond",
        [q.queue("a", 4), q.queue("b", 12), holding("a", 6, **OTHER)]),
    "pods in no Queue": (
        Id.OUTSIDE_QUEUES, "leave 5 for the 6", [on("a", (6, X)), holding("default", 3)]),
    "Kueue's namespace": (
        Id.QUEUE_UNDER_KUEUE, "Namespace a is in Queue all",
        [q.queue("all", namespaces=["*"]), holding("a", 1, **KUEUE)]),
    "a pod above the limit": (
        Id.LARGER_THAN_LIMIT, "needs 5 nvidia.com/gpu",
        [limited((4, None)), m.pod("p", namespace="a", gpu=5)]),
    "a pod above each pool's limit": (
        Id.LARGER_THAN_LIMIT, "pool=x is 4",
        [limited((4, X), (4, None)), m.pod("p", namespace="a", gpu=5)]),
    "a gang above the limit": (
        Id.LARGER_THAN_LIMIT, "needs 12 nvidia.com/gpu", [limited((8, None)), gang(3, 3)]),
}
HEALTHY = {
    "guarantees that just fit": [on("a", (8, X)), on("b", (8, None))],
    "pools that are apart": [on("a", (8, X)), on("b", (8, Y))],
    "a named namespace beside all others": [q.queue("all", namespaces=["*"]), q.queue("a")],
    "cpu covers accelerators that nobody is promised": [
        q.queue("a", {"cpu": "8"}), on("b", (8, Y)), holding("a", 2)],
    "a guarantee of no accelerators": [
        q.queue("a", {"cpu": "8", m.GPU: 0}), q.queue("b", 8), holding("a", 2)],
    "another scheduler's pod within the guarantee": [
        q.queue("a", 4), q.queue("b", 12), holding("a", 4, **OTHER)],
    "pods in no Queue on spare accelerators": [on("a", (6, X)), holding("default", 2)],
    "Kueue's namespace in no Queue": [q.queue("b"), holding("a", 1, **KUEUE)],
    "a pod that another pool takes": [limited((4, X)), m.pod("p", namespace="a", gpu=5)],
    "a gang whose minimum fits": [limited((8, None)), gang(3, 2)],
    "a gang that fits two pools' limits": [limited((8, X), (4, None)), gang(3, 3)],
    "another scheduler's large pod": [
        limited((4, None)), m.pod("p", namespace="a", gpu=5, **OTHER)],
}
# fmt: on


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gives_its_one_finding(name):
    expected, words, objects = MISTAKES[name]
    (line,) = found(NODES, objects)
    assert line.startswith(f"{expected}: ")
    assert words in line


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_cluster_gives_none(name):
    assert found(NODES, HEALTHY[name]) == []


def test_an_alarm_is_never_false_and_is_exact_for_nested_pools():
    """By Hall's theorem, guarantees can be met unless some of them exceed all their nodes."""
    rng, outcomes = Random(1), set()
    labels = [{"zone": z, "rack": f"{z}{r}", "row": str(r)} for z in "ab" for r in (1, 2)]
    nodes = [m.node(each["rack"], gpu=4, labels=each) for each in labels]
    for _ in range(150):
        keys = rng.choice([("zone", "rack"), ("zone", "rack", "row")])
        selectors = [{}, *({key: each[key]} for each in labels for key in keys)]
        pools = [(rng.randint(1, 4), rng.choice(selectors)) for _ in range(rng.randint(2, 6))]
        impossible = any(
            sum(number for number, _ in some)
            > 4 * sum(any(s.items() <= each.items() for _, s in some) for each in labels)
            for size in range(1, len(pools) + 1)
            for some in combinations(pools, size)
        )
        alarm = bool(ids(nodes, [on(f"q{n}", pool) for n, pool in enumerate(pools)]))
        assert alarm == impossible or ("row" in keys and impossible), pools
        outcomes.add(alarm)
    assert outcomes == {False, True}


def test_where_nodes_may_be_added_a_shortage_is_only_a_warning():
    result = report(IN_GROUPS, q.queue("a", 8), q.queue("b", 8))
    assert result.findings == []
    assert "guaranteed 16 nvidia.com/gpu" in result.warnings[0]


def test_a_file_is_told_of_the_harm_that_it_does_to_another_queue(tmp_path):
    cluster = saved(tmp_path / "cluster.yaml", [*NODES, q.queue("z"), q.queue("a"), q.queue("c")])

    def findings(queue):
        file = saved(tmp_path / "queue.yaml", [queue])
        answer = berth("audit", "--cluster", cluster, "-f", file, "-o", "json").json
        return [(each["id"], each["name"]) for each in answer["findings"]]

    assert findings(q.queue("z", namespaces=["z", "a"])) == [(Id.NAMESPACE_DISPUTED, "a")]
    assert findings(q.queue("c", 4)) == []


def test_guarantees_need_a_profile_that_preempts(tmp_path):
    plugins = {"multiPoint": {"disabled": [{"name": "DefaultPreemption"}]}}
    config = HEADER | {"profiles": [{"schedulerName": "berth", "plugins": plugins}]}
    flags = "--config", saved(tmp_path / "config.yaml", [config]), "-o", "json"

    for queue, expected in ((q.queue("a", 4), [Id.RECLAIM_DISABLED]), (q.queue("a", None, 4), [])):
        cluster = saved(tmp_path / "cluster.yaml", [*NODES, queue])
        answer = berth("audit", "--cluster", cluster, *flags).json
        assert [each["id"] for each in answer["findings"]] == expected


def test_a_queue_none_of_whose_namespaces_exists_gets_a_warning():
    def warnings(*names, **options):
        return report(NODES, m.namespace("a"), q.queue("a", namespaces=names), **options).warnings

    assert "names no namespace that exists (aa)" in warnings("aa")[0]
    assert not any([*warnings("a", "aa"), *warnings("*")])
    assert not warnings("aa", files=[m.namespace("aa")])
