"""Nothing but its PriorityClass raises a pod's standing, and no victim keeps a preemptor long."""

from datetime import UTC, datetime
from unittest.mock import patch

import pytest

from scheduler.engine.instructions import Evict
from scheduler.framework.runner import Framework
from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import gang, key_of, nodes, placed, victims

YEAR = 365 * 86400


def running(name, node, gpu=None, *, day=1, member_of=None, **fields):
    status = {"startTime": f"2026-01-{day:02}T00:00:00Z"}
    labels = member_of and m.member_of(*member_of)
    return m.pod(name, node=node, gpu=gpu, status=status, labels=labels, **fields)


def urgent(gpu, **fields):
    return m.pod("urgent", gpu=gpu, priority=5000, **fields)


def terminating(pod, due):
    pod["metadata"]["deletionTimestamp"] = datetime.fromtimestamp(due, UTC).isoformat()
    return pod


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("preemptor", [[urgent(4)], gang("g", 1, 1, gpu=4, priority=5000)])
def test_a_gang_label_buys_no_protection(size, preemptor):
    scratch = gang("scratch", size, size, node="n1", gpu=4 // size, priority=10)
    rig = Rig(*nodes(2, gpu=4), running("serving", "n0", 4, priority=1000), *scratch, *preemptor)
    assert victims(rig) == {f"scratch-{index}" for index in range(size)}


def shielded():
    workers = [running(f"w{n}", f"n{n}", 4, member_of=("g", 3), priority=10) for n in range(2)]
    return [*workers, running("launcher", "n0", member_of=("g", 3), priority=9000)]


@pytest.mark.parametrize("preemptor", [[urgent(4)], gang("u", 2, 2, gpu=4, priority=5000)])
def test_one_important_launcher_shields_no_gang(preemptor):
    rig = Rig(*nodes(2, gpu=4), *shielded(), *preemptor)
    [order] = [each for each in rig.engine.step(1) if isinstance(each, Evict)]
    assert {victim.name for victim in order.victims} == {"w0", "w1", "launcher"}
    assert order.whole == {key_of("g")}
    assert not victims(rig, after=60)
    rig.delete(*shielded()[:2])
    assert len(placed(rig)) == len(preemptor)


def test_an_important_member_goes_only_with_its_whole_gang():
    labels = ("g", 2)
    workers = [running(f"w{n}", "n1", member_of=labels, priority=10) for n in range(2)]
    head = running("head", "n0", 4, member_of=labels, priority=9000)
    rig = Rig(m.node("n0", gpu=4), m.node("n1"), head, *workers, urgent(4))
    assert victims(rig) == {"head", "w0", "w1"}


def test_a_preemptor_is_woken_when_a_gang_comes_to_need_a_lesser_member():
    head = running("head", "n0", 4, member_of=("g",), priority=9000)
    worker = running("worker", "n1", member_of=("g",), priority=10)
    rig = Rig(m.node("n0", gpu=4), m.node("n1"), m.pod_group("g", 1), head, worker, urgent(4))
    assert not victims(rig)
    rig.update(m.pod_group("g", 2))
    assert victims(rig) == {"head", "worker"}


def test_a_waiting_launcher_preempts_no_higher_than_its_placed_workers_rank():
    worker = running("worker", "n0", 4, member_of=("g", 2), priority=10)
    others = running("mid", "n1", 4, priority=100), running("low", "n2", 2, priority=1)
    launcher = m.pod("launcher", labels=m.member_of("g", 2), gpu=4, priority=9000)
    assert victims(Rig(*nodes(2, gpu=4), worker, others[0], launcher)) == set()
    assert victims(Rig(*nodes(3, gpu=4), worker, *others, launcher)) == {"low"}


@pytest.mark.parametrize(
    ("sizes", "pods", "wanted", "expected"),
    [
        pytest.param([1, 8], {"one": (0, 1), "eight": (1, 8)}, 1, {"one"}, id="two nodes"),
        pytest.param([9], {"one": (0, 1), "eight": (0, 8)}, 1, {"one"}, id="one node"),
        pytest.param(
            [2, 8], {"a": (0, 1), "b": (0, 1), "c": (1, 8)}, 2, {"a", "b"}, id="more pods"
        ),
        pytest.param([8], {"c": (0, 3), "a": (0, 2), "b": (0, 2)}, 4, {"c"}, id="3, not 2 and 2"),
    ],
)
def test_among_equal_priorities_the_fewest_accelerators_go(sizes, pods, wanted, expected):
    cluster = [m.node(f"n{index}", gpu=size) for index, size in enumerate(sizes)]
    cluster += [
        running(n, f"n{at}", gpu, day=d) for d, (n, (at, gpu)) in enumerate(pods.items(), 1)
    ]
    assert victims(Rig(*cluster, urgent(wanted))) == expected


def test_a_gang_counts_with_all_its_accelerators():
    wide = gang("wide", 8, 8, node="n0", gpu=1)
    rig = Rig(m.node("n0", gpu=8), m.node("n1", gpu=2), *wide, running("two", "n1", 2), urgent(1))
    assert victims(rig) == {"two"}


def test_a_gang_evicts_one_gang_that_frees_two_nodes_before_two_larger_pods():
    lone = [running(f"six-{n}", f"n{n}", 6) for n in (0, 1)]
    wide = [running(f"four-{n}", f"n{n}", 4, member_of=("wide", 2)) for n in (2, 3)]
    rig = Rig(*nodes(4, gpu=8), *lone, *wide, *gang("g", 2, 2, gpu=8, priority=9))
    assert victims(rig) == {"four-2", "four-3"}


def test_replicas_that_preempt_do_not_all_go_to_one_node():
    low = [running(f"low-{n}", f"n{n // 4}", 2, day=n + 1) for n in range(12)]
    owner = m.replica_set("web", 3)
    mine = {"labels": {"app": "web"}, "metadata": m.owned_by(owner), "gpu": 2, "priority": 9}
    rig = Rig(*nodes(3, gpu=8), *low, owner, *(m.pod(f"web-{n}", **mine) for n in range(3)))
    assert len(victims(rig)) == 3
    assert len({nominee.node_name for nominee in rig.engine.cluster.nominations}) == 2


def test_priority_counts_before_accelerators():
    small, large = running("small", "n0", 1, priority=2), running("large", "n1", 8, priority=1)
    assert victims(Rig(m.node("n0", gpu=1), m.node("n1", gpu=8), small, large, urgent(1))) == {
        "large"
    }


@pytest.mark.parametrize(("priority", "victim"), [(0, "prompt"), (-1, "slow")])
def test_a_year_of_grace_is_avoided_among_equals_and_cut_otherwise(priority, victim):
    slow = running("slow", "n0", 8, day=9, priority=priority, terminationGracePeriodSeconds=YEAR)
    rig = Rig(*nodes(2, gpu=8), slow, running("prompt", "n1", 8), urgent(8))
    [order] = [each for each in rig.engine.step(1) if isinstance(each, Evict)]
    assert ([pod.name for pod in order.victims], order.max_grace_period) == ([victim], 600)


def test_a_pod_that_is_terminating_for_a_year_has_its_grace_cut_once():
    rig = Rig(*nodes(1, gpu=8), terminating(running("slow", "n0", 8), YEAR), urgent(8))
    assert victims(rig) == {"slow"}
    assert not victims(rig, after=300)
    assert rig.engine.cluster.nominations.node_of("default/urgent") == "n0"


@pytest.mark.parametrize("preemptor", [[urgent(8)], gang("g", 1, 1, gpu=8, priority=5000)])
def test_a_victim_that_a_finalizer_keeps_is_given_up_soon_after_its_grace(preemptor):
    stuck = running("stuck", "n0", 8, day=9)
    rig = Rig(*nodes(2, gpu=8), stuck, running("other", "n1", 8), *preemptor)
    assert victims(rig) == {"stuck"}
    rig.update(terminating(stuck, 30))
    assert not victims(rig)
    assert rig.engine.seconds_until_due() == 60
    assert victims(rig, after=60) == {"other"}


def test_a_preemptor_with_hundreds_of_terms_is_not_filtered_once_for_each_pod_on_the_node():
    def term(index):
        absent = [m.expression(f"no-{index}-{n}", "DoesNotExist") for n in range(8)]
        selector = {"matchExpressions": [m.expression("app", "In", f"x{index}"), *absent]}
        return {"topologyKey": m.HOSTNAME, "labelSelector": selector}

    rules = {"requiredDuringSchedulingIgnoredDuringExecution": list(map(term, range(440)))}
    pods = [m.pod(f"p{n}", node="n0", labels={"app": f"x{n}"}) for n in range(100)]
    rig = Rig(*nodes(1), *pods, urgent(None, affinity={"podAntiAffinity": rules}))
    with patch.object(Framework, "filter", autospec=True, side_effect=Framework.filter) as filters:
        assert len(victims(rig)) == 100
    assert filters.call_count < 5
