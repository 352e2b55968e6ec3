"""Other pods are decided while a large gang is, and its result holds all the same."""

from unittest.mock import patch

import pytest

from scheduler.engine.instructions import Bind, Evict, MarkUnschedulable
from scheduler.framework.runner import Framework
from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import gang, nodes, placed


def steps(rig, seconds=0.01):
    """Each instruction, on a clock where the work between two pauses takes so long."""
    while rig.engine.seconds_until_due() == 0:
        rig.now += seconds
        yield from rig.engine.step(0)


def begun(rig, pauses):
    for _ in range(pauses):
        assert rig.engine.step(0) == []
    assert rig.engine.deciding
    return rig


def chain(length):
    def link(n):
        rule = m.pod_affinity({"n": str(n + 1)}, m.ZONE) if n + 1 < length else {}
        return m.pod(f"g-{n}", labels=m.member_of("g", length) | {"n": str(n)}, affinity=rule)

    return [*nodes(12, zone="z"), *map(link, range(length))]


def test_a_chain_of_members_costs_a_few_filters_each():
    rig = Rig(*chain(150))
    with patch.object(Framework, "filter", autospec=True, side_effect=Framework.filter) as filters:
        assert len(placed(rig)) == 150
    assert filters.call_count < 150 * 6


def preempting():
    low = [m.pod(f"low-{n}", node=f"n{n}", cpu="4", labels={"app": "low"}) for n in range(300)]
    members = gang("g", 300, 300, cpu="4", priority=5)
    return [*nodes(300), *low, m.budget("b", {"app": "low"}, 0), *members]


@pytest.mark.parametrize("cluster", [lambda: chain(200), preempting])
@pytest.mark.parametrize(
    ("newcomer", "seconds"),
    [
        pytest.param({"priority": 9}, 0.3, id="more important"),
        pytest.param({"priority": -9, "namespace": "other"}, 2.6, id="another namespace's"),
    ],
)
def test_a_pod_is_decided_while_a_large_gang_is(cluster, newcomer, seconds):
    rig = begun(Rig(*cluster()), 5)
    rig.update(m.pod("newcomer", **newcomer))
    first = next(steps(rig))
    assert (type(first), first.pod.name) == (Bind, "newcomer")
    assert rig.now <= seconds
    rest = list(steps(rig))
    assert sum(isinstance(each, Bind | Evict) for each in rest) >= 200


def test_room_that_was_taken_meanwhile_is_not_given_to_the_gang():
    rig = begun(Rig(*nodes(40), *gang("g", 40, 40, cpu="4")), 35)
    rig.update(m.pod("urgent", cpu="4", priority=9))
    assert [each.pod.name for each in steps(rig, 0.1) if isinstance(each, Bind)] == ["urgent"]


def test_a_member_whose_node_was_taken_meanwhile_gets_another():
    rig = begun(Rig(*nodes(41), *gang("g", 40, 40, cpu="4")), 35)
    rig.update(m.pod("urgent", cpu="4", priority=9))
    homes = [each.node_name for each in steps(rig, 0.1) if isinstance(each, Bind)]
    assert len(homes) == len(set(homes)) == 41


def test_room_that_came_free_meanwhile_is_not_missed():
    last = m.pod("last", node="n0", cpu="4")
    rig = begun(Rig(*nodes(40), last, *gang("g", 40, 40, cpu="4")), 41)
    rig.delete(last)
    binds = [each for each in steps(rig, 0.3) if isinstance(each, Bind)]
    assert len(binds) + len(placed(rig, after=30)) == 40


def test_a_plan_is_mended_for_victims_that_came_and_went_meanwhile():
    low = [m.pod(f"low-{n}", node=f"n{n}", cpu="4") for n in range(40)]
    rig = begun(Rig(*nodes(40), *low, *gang("g", 40, 40, cpu="4", priority=5)), 80)
    rig.delete(*low[:20])
    rig.update(*(m.pod(f"new-{n}", node=f"n{n}", cpu="4") for n in range(10)))
    orders = [each for each in steps(rig, 0.3) if isinstance(each, Evict)]
    expected = {f"new-{n}" for n in range(10)} | {f"low-{n}" for n in range(20, 40)}
    assert sorted(pod.name for order in orders for pod in order.victims) == sorted(expected)


def heavy_members(count, minimum):
    tolerations = [m.toleration(f"key-{n}") for n in range(499)]
    return gang("g", count, minimum, tolerations=tolerations)


def test_a_gang_past_the_limit_is_refused_with_a_message_that_names_it():
    marks = Rig(*nodes(9), *heavy_members(420, 420)).engine.step(1)
    assert {type(mark) for mark in marks} == {MarkUnschedulable}
    assert "more than 200,000 rules, requests and volumes" in marks[0].message


def test_members_that_it_does_not_need_do_not_count_against_the_limit():
    assert len(placed(Rig(*nodes(9), *heavy_members(420, 2)))) == 420
