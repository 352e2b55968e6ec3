"""The soak's referee finds what it is there to find, and no more."""

from types import SimpleNamespace

import pytest

from benchmarks.soak.churn import OTHER
from benchmarks.soak.gangs import Gangs
from benchmarks.soak.referee import Referee
from testkit import manifests as m


def pod(name, phase="Running", conditions=(), labels=None, **spec):
    status = {"phase": phase, "conditions": conditions}
    fields = {"labels": labels or {"app": name}, "metadata": {"uid": name}, "status": status}
    return m.pod(name, node="n", priority=0, **fields, **spec)


@pytest.mark.parametrize(
    ("meanwhile", "twice"),
    [
        ([], 1),
        ([("DELETED", pod("first", gpu=8))], 0),
        ([("MODIFIED", pod("first", "Succeeded", gpu=8))], 0),
    ],
)
def test_a_node_is_booked_twice_only_while_the_first_pod_holds_its_room(meanwhile, twice):
    nodes = {"n": m.node("n", gpu=8, zone="a")}
    referee = Referee(SimpleNamespace(known_nodes=nodes, closed={}, replicas={"first": 2}))
    second = pod("second", gpu=8, scheduler=OTHER)
    for event in [("MODIFIED", pod("first", gpu=8)), *meanwhile, *2 * [("MODIFIED", second)]]:
        referee.see(*event)
    assert (len(referee.booked_twice), referee.faults) == (twice, [])


def member(name, *arguments, **fields):
    return pod(name, *arguments, labels=m.member_of("g", 2), **fields)


def evicted_by(scheduler):
    mark = {"type": "DisruptionTarget", "message": f"{scheduler}: preempting"}
    return "DELETED", member("b", conditions=[mark])


A, B = ("MODIFIED", member("a")), ("MODIFIED", member("b"))


@pytest.mark.parametrize(
    ("events", "in_part"),
    [
        ([A], True),
        ([A, B], False),
        ([A, B, evicted_by("berth")], True),
        ([A, B, evicted_by("berth"), ("DELETED", member("a"))], False),
        ([A, B, evicted_by(OTHER)], False),
        ([A, B, ("MODIFIED", member("b", "Succeeded"))], False),
        ([("ADDED", member("a"))], False),
    ],
)
def test_a_gang_is_left_in_part_only_by_berths_doing(events, in_part):
    now = 0
    gangs = Gangs(lambda _: False, lambda: now)
    for event in events:
        gangs.see(*event)
    gangs.check()
    assert not gangs.in_part
    now = 60
    gangs.check()
    assert bool(gangs.in_part) == in_part
