"""Which PodDisruptionBudgets an order to evict says that it violates."""

import math

import pytest

from scheduler.engine.instructions import Evict
from testkit import manifests as m
from testkit.engine import STRICT, Rig
from testkit.gangs import gang, nodes

WEB = {"app": "web"}


def web(count, **fields):
    return [m.pod(f"web-{i}", node=f"n{i}", cpu="4", labels=WEB, **fields) for i in range(count)]


def urgent(count):
    return [m.pod(f"urgent-{i}", cpu="4", priority=100) for i in range(count)]


def violations(*manifests, config=None):
    """For each victim, in the order of eviction, the names of the budgets violated."""
    orders = Rig(*manifests, config=config).engine.step(math.inf)
    return [
        order.violated.get(victim.uid, ())
        for order in orders
        if isinstance(order, Evict)
        for victim in order.victims
    ]


@pytest.mark.parametrize(
    ("budgets", "names"),
    [
        ([m.budget("keep", WEB, 0)], ("keep",)),
        ([m.budget("keep", WEB, 1)], ()),
        ([m.budget("keep", {"app": "db"}, 0)], ()),
        ([m.budget("keep", WEB, 0, namespace="other")], ()),
        ([m.budget("all", {}, 0)], ("all",)),
        ([m.budget("b", WEB, 0), m.budget("a", WEB, 0), m.budget("c", WEB, 1)], ("a", "b")),
        ([m.budget("keep", WEB, 0, unhealthyPodEvictionPolicy="AlwaysAllow")], ()),
    ],
    ids=["spent", "one to spare", "other pods", "other namespace", "empty", "three", "unready"],
)
def test_a_victim_comes_with_the_budgets_that_cannot_spare_it(budgets, names):
    assert violations(*nodes(1), *web(1), *budgets, *urgent(1)) == [names]


def test_a_pending_victim_needs_no_budget():
    pods = web(1, status={"phase": "Pending"})
    assert violations(*nodes(1), *pods, m.budget("keep", WEB, 0), *urgent(1)) == [()]


@pytest.mark.parametrize(
    "preemptors", [urgent(3), gang("g", 3, 3, cpu="4", priority=100)], ids=["pods", "a gang"]
)
def test_only_the_victims_beyond_what_a_budget_allows_violate_it(preemptors):
    found = violations(*nodes(3), *web(3), m.budget("keep", WEB, 1), *preemptors)
    assert found == [(), ("keep",), ("keep",)]


def test_strict_preemption_violates_none():
    cluster = *nodes(3), *web(3), m.budget("keep", WEB, 2), *urgent(3)
    assert violations(*cluster, config=STRICT) == [(), ()]
