"""How gangs get room, by preemption and by reservation, and how they lose it."""

import pytest

from scheduler.engine.instructions import Evict, MarkUnschedulable
from testkit import manifests as m
from testkit.engine import STRICT, Rig
from testkit.gangs import gang, holder, job, nodes, placed, victims

HIGH = {"priority": 100}


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def test_one_plan_uses_the_empty_node_and_evicts_on_the_other():
    low = [m.pod(f"low-{index}", node="n1", cpu="2") for index in range(2)]
    rig = Rig(*nodes(2), *low, *gang("g", 2, 2, cpu="4", **HIGH))
    orders = rig.engine.step(1)
    assert {o.nominated_node for o in orders if isinstance(o, MarkUnschedulable)} == {"n0", "n1"}
    assert {v.name for o in orders if isinstance(o, Evict) for v in o.victims} == names(low)
    rig.update(m.pod("thief", cpu="1", **HIGH))
    rig.delete(low[0])
    assert not [o for o in rig.engine.step(1) if not isinstance(o, MarkUnschedulable)]
    rig.delete(low[1])
    assert set(placed(rig)) == {"g-0", "g-1"}


def test_nobody_is_evicted_unless_the_whole_gang_then_fits():
    rig = Rig(*nodes(2), m.pod("low", node="n0", cpu="4"), *gang("g", 3, 3, cpu="4", **HIGH))
    outcome = dict(rig.step())
    assert outcome["g-0"].endswith("would let the whole gang fit.")
    assert not len(rig.engine.cluster.nominations)


def test_a_gang_evicts_only_for_its_minimum():
    low = [m.pod(f"low-{index}", node="n0", cpu="1") for index in range(4)]
    assert len(victims(Rig(*nodes(1), *low, *gang("g", 4, 2, cpu="1", **HIGH)))) == 2


def test_a_gang_that_may_not_preempt_does_not():
    members = gang("g", 2, 2, cpu="2", preemptionPolicy="Never", **HIGH)
    assert not victims(Rig(*nodes(1), m.pod("low", node="n0", cpu="4"), *members))


def test_a_gang_with_members_to_spare_loses_one():
    low = gang("low", 11, 1, cpu="1", node="n0")
    assert len(victims(Rig(*nodes(1, cpu="11"), *low, m.pod("p", cpu="1", **HIGH)))) == 1


def test_a_gang_that_must_break_goes_whole():
    low = gang("low", 3, 3, cpu="1", node="n0")
    rig = Rig(*nodes(1, cpu="5"), *low, *gang("high", 3, 3, cpu="1", **HIGH))
    assert victims(rig) == names(low)


def across(name, node_names, minimum, **spec):
    labels = m.member_of(name, minimum)
    return [m.pod(f"{name}-{n}", node=n, labels=labels, **{"cpu": "4"} | spec) for n in node_names]


def test_a_gang_goes_before_a_more_important_single_pod():
    rig = Rig(
        *nodes(3), *across("g", ["n0", "n1"], 2), m.pod("one", node="n2", cpu="4", priority=5)
    )
    rig.update(m.pod("p", cpu="4", **HIGH))
    assert victims(rig) == {"g-n0", "g-n1"}


@pytest.mark.parametrize("seed", range(4))
def test_the_smaller_gang_breaks_on_all_its_nodes(seed):
    small, large = across("small", ["n0", "n1"], 2), across("large", ["n2", "n3", "n4"], 3)
    rig = Rig(*nodes(5), *small, *large, m.pod("p", cpu="4", **HIGH), seed=seed)
    assert victims(rig) == names(small)


def test_what_a_broken_gang_frees_spares_other_pods():
    low = gang("low", 2, 2, cpu="1", node="n0", priority=5)
    others = [m.pod("tiny", node="n0", cpu="500m"), m.pod("top", node="n0", cpu="1500m", **HIGH)]
    assert victims(Rig(*nodes(1), *low, *others, m.pod("p", cpu="1500m", **HIGH))) == names(low)


def test_a_later_members_victims_spare_an_earlier_members():
    large = across("large", ["n1", "n2"], 2)
    rig = Rig(*nodes(3), m.pod("one", node="n0", cpu="4"), *large)
    rig.update(*gang("g", 2, 2, cpu="4", **HIGH))
    assert victims(rig) == names(large)


def test_a_gang_that_needs_only_important_members_is_never_broken():
    members = [*across("g", ["n0", "n1"], 2, **HIGH), *across("g", ["n2"], 2, cpu="1")]
    rig = Rig(*nodes(2), m.node("n2", cpu="1"), *members, m.pod("p", cpu="4", **HIGH))
    assert not victims(rig)


def test_a_gang_never_evicts_its_own():
    late = m.pod("late", labels=m.member_of("g", 1), cpu="4", **HIGH)
    assert not victims(Rig(*nodes(2), *across("g", ["n0", "n1"], 1), late))


def test_a_strict_budget_holds_against_a_whole_gang_of_victims():
    budget = m.budget("b", m.member_of("g"), allowed=1)
    running = across("g", ["n0", "n1"], 2)
    assert not victims(Rig(*nodes(2), budget, *running, m.pod("p", cpu="4", **HIGH), config=STRICT))


def test_a_strict_budget_holds_against_a_whole_gang_of_preemptors():
    web = [m.pod(f"web-{n}", node=n, cpu="4", labels={"app": "web"}) for n in ("n0", "n1")]
    rig = Rig(*nodes(2), m.budget("b", {"app": "web"}, allowed=1), *web, config=STRICT)
    rig.update(*gang("g", 2, 2, cpu="4", **HIGH))
    assert not victims(rig)


def test_a_victim_that_stays_is_replaced_by_another():
    low = [m.pod(f"low-{n}", node=n, cpu="4") for n in ("n0", "n1", "n2")]
    rig = Rig(*nodes(3), *low, *gang("g", 2, 2, cpu="4", **HIGH))
    first = victims(rig)
    rig.engine.eviction_failed(f"default/{min(first)}", "denied")
    assert victims(rig) == set()
    assert victims(rig, after=1) == names(low) - first


def starved():
    """Small pods fill two nodes, and a gang that needs both has waited long enough."""
    small = [job(f"small-{i}", node=f"n{i % 2}", cpu="2") for i in range(4)]
    rig = Rig(*nodes(2), *small, *gang("g", 2, 2, cpu="4"))
    rig.step()
    return rig, small


def test_a_young_gang_reserves_nothing():
    rig, small = starved()
    rig.delete(small[0])
    rig.update(m.pod("next", cpu="2"))
    assert placed(rig, after=299) == {"next": "n0"}


def test_an_old_gang_reserves_room_and_gets_it():
    rig, small = starved()
    rig.update(m.pod("next", cpu="2"))
    assert {mark.nominated_node for mark in rig.engine.step(1)} == {""}
    rig.step(after=300)
    assert holder(rig) == "g"
    rig.delete(small[0])
    assert dict(rig.step())["next"].endswith(
        "the gang g, until 1970-01-01T00:35:00Z at the latest."
    )
    rig.delete(*small[1:])
    assert set(placed(rig)) == {"g-0", "g-1"}
    assert not rig.engine.gangs.reservations.current


def test_a_reservation_yields_to_higher_priority_and_hides_its_name_from_other_namespaces():
    rig, small = starved()
    rig.step(after=300)
    rig.delete(small[0])
    rig.update(m.pod("theirs", namespace="other", cpu="2"))
    assert "another namespace's gang" in dict(rig.step())["theirs"]
    rig.update(m.pod("urgent", cpu="2", **HIGH))
    assert placed(rig) == {"urgent": "n0"}


def test_a_gang_that_could_never_fit_leaves_the_turn_to_the_next():
    rig = Rig(*nodes(2), job("x", node="n0", cpu="1"), *gang("huge", 3, 3, cpu="4"))
    rig.step(after=10)
    rig.update(*gang("g", 2, 2, cpu="4"))
    rig.step(after=300)
    assert holder(rig) == "g"


def test_a_reservation_goes_with_its_gang():
    rig, small = starved()
    rig.step(after=300)
    rig.delete(small[0])
    rig.update(m.pod("next", cpu="2"))
    rig.step()
    rig.delete(gang("g", 1)[0])
    assert placed(rig) == {"next": "n0"}


def test_two_gangs_that_each_need_most_of_the_cluster_take_turns():
    a, b, hog = gang("a", 3, 3, cpu="4"), gang("b", 3, 3, cpu="4"), across("x", ["n0", "n1"], 1)
    rig = Rig(*nodes(4), *hog, *(pod for pair in zip(a, b, strict=True) for pod in pair))
    assert not placed(rig, after=400)
    rig.delete(*hog)
    assert set(placed(rig)) == names(a)
    rig.delete(*a)
    assert set(placed(rig)) == names(b)


def test_no_victim_is_more_important_than_a_member_that_the_gang_needs():
    labels = m.member_of("g", 2)
    rig = Rig(m.node("n0"), m.node("n1", cpu="2"), m.pod("mid", node="n0", cpu="2", priority=5))
    rig.update(m.pod("head", labels=labels, cpu="4", **HIGH), m.pod("w", labels=labels, cpu="2"))
    assert not victims(rig)


def test_lesser_members_preempt_where_the_important_one_can_never_fit():
    rig = Rig(*nodes(1), m.pod("low", node="n0", cpu="4"), *gang("g", 1, 1, cpu="4", priority=5))
    rig.update(m.pod("huge", labels=m.member_of("g", 1), cpu="8", **HIGH))
    assert victims(rig) == {"low"}


def test_a_gang_does_not_evict_a_pod_that_a_members_affinity_needs():
    labels, cache = m.member_of("g", 2), m.pod("cache", node="n0", cpu="2", labels={"app": "cache"})
    near = m.pod("near", labels=labels, priority=2, affinity=m.pod_affinity({"app": "cache"}))
    assert not victims(
        Rig(*nodes(1), cache, near, m.pod("big", labels=labels, cpu="4", priority=1))
    )


def test_a_gang_that_must_stay_spares_the_member_that_has_what_is_lacking():
    def member(name, **spec):
        return m.pod(name, node="n0", labels=m.member_of("g", 2), **spec)

    members = member("head", **HIGH), member("worker", gpu=1, priority=5), member("logger")
    assert victims(Rig(*nodes(1, gpu=1), *members, m.pod("p", gpu=1, **HIGH))) == {"worker"}


def test_an_absurd_minimum_on_one_pod_does_not_stop_all_preemption():
    absurd = across("g", ["n0"], 10**30)
    low = m.pod("low", node="n1", cpu="4", priority=-1)
    assert victims(Rig(*nodes(2), *absurd, low, m.pod("p", cpu="4", **HIGH))) == {"low"}


@pytest.mark.parametrize(("minimum", "bound"), [(1, {"head", "mid"}), (2, {"mid"})])
def test_lesser_members_do_not_jump_the_queue_only_to_be_evicted(minimum, bound):
    labels = m.member_of("g", minimum)
    members = m.pod("head", labels=labels, **HIGH), m.pod("worker", labels=labels, cpu="4")
    assert set(placed(Rig(*nodes(1), *members, m.pod("mid", cpu="4", priority=5)))) == bound


def test_like_members_take_the_least_important_victims_and_mind_budgets():
    ranks = [3, 1, 1, 2, 1, 1, 1]
    low = [
        m.pod(f"low-{i}", node=f"n{i}", cpu="4", priority=rank, labels={"kept": str(i >= 5)})
        for i, rank in enumerate(ranks)
    ]
    rig = Rig(*nodes(7), m.budget("b", {"kept": "True"}, allowed=1), *low)
    rig.update(*gang("g", 5, 5, cpu="4", **HIGH))
    gone = victims(rig)
    assert gone - {"low-5", "low-6"} == {"low-1", "low-2", "low-4", "low-3"}
    assert len(gone) == 5
