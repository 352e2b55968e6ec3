"""Whose turn it is to reserve, and whom a reservation must not hold up."""

from itertools import groupby

import pytest

from scheduler.engine.gangs.reservation_queue import ReservationQueue
from scheduler.model.standing import Standing
from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import gang, holder, job, nodes, placed, victims

AGE, IDLE, TURN = 300, 600, 1800


def born(second):
    return {"metadata": {"creationTimestamp": f"1970-01-01T00:00:{second:02}Z"}}


def test_two_older_gangs_do_not_keep_the_turn_between_them():
    rig = Rig(*nodes(1), job("long", node="n0", cpu="1"))
    for second, name in enumerate("abc", 1):
        rig.update(*gang(name, 2, 2, cpu="2", **born(second)))
    holders = [holder(rig, 50) for _ in range(160)]
    assert [name for name, _ in groupby(holders) if name] == list("abca")


def test_a_more_important_gang_takes_the_turn_and_an_older_one_does_not():
    rig = Rig(*nodes(1), job("long", node="n0", cpu="1", priority=9))
    rig.update(*gang("low", 2, 2, cpu="2", **born(5)))
    assert holder(rig, 310) == "low"
    rig.update(*gang("older", 2, 2, cpu="2", **born(1)))
    assert holder(rig) == "low"
    rig.update(*gang("high", 2, 2, cpu="2", priority=5, **born(9)))
    assert holder(rig) == "high"


def beside_a_running_gang():
    """An old gang has reserved both nodes, on which another runs."""
    running = [job(f"run-{n}", node=n, cpu="4", labels=m.member_of("run", 2)) for n in ("n0", "n1")]
    rig = Rig(*nodes(2), *running, *gang("old", 2, 2, cpu="4"))
    assert holder(rig, 300) == "old"
    return rig, running


def test_a_reservation_does_not_keep_a_partly_placed_gang_from_finishing():
    rig, running = beside_a_running_gang()
    rig.delete(running[1])
    rig.update(job("again", cpu="4", labels=m.member_of("run", 2)))
    assert placed(rig) == {"again": "n1"}
    assert holder(rig, 0) == "old"


def test_members_past_the_minimum_do_not_take_reserved_room():
    rig, running = beside_a_running_gang()
    rig.delete(running[1])
    rig.update(*gang("run", 3, 2, cpu="1", restartPolicy="Never"))
    assert len(placed(rig)) == 1


def test_an_older_gang_does_not_take_the_turn_of_one_that_is_partly_placed():
    rig = Rig(*nodes(2), job("x", node="n1", cpu="1"), *gang("old", 2, 2, cpu="4", namespace="b"))
    rig.step(after=200)
    first, lost = (
        job(n, node="n0", cpu="4", labels=m.member_of("g", 2)) for n in ("first", "lost")
    )
    rig.update(first, lost)
    rig.delete(lost)
    rig.update(*gang("g", 1, 2, cpu="4"))
    assert [holder(rig, after) for after in (0, 100, 200)] == ["g", "g", "old"]


def test_a_preemptor_on_a_reserved_node_does_not_release_the_others():
    small = [job(f"small-{n}", node=n, cpu="4") for n in ("n0", "n1")]
    rig = Rig(*nodes(2), *small, *gang("g", 2, 2, cpu="4"))
    rig.step(after=300)
    rig.update(job("urgent", cpu="4", priority=9, nodeSelector={m.HOSTNAME: "n0"}))
    rig.step()
    rig.delete(small[1])
    rig.update(m.pod("next", cpu="1"))
    assert not placed(rig)
    assert holder(rig, 0) == "g"


def test_a_gang_reserves_once_a_preemptor_in_its_way_has_landed():
    low = job("low", node="n0", cpu="4")
    rig = Rig(*nodes(1), low, *gang("g", 2, 2, cpu="2", priority=5, preemptionPolicy="Never"))
    rig.update(job("first", cpu="1", priority=5))
    rig.step()
    assert holder(rig, 300) is None
    rig.delete(low)
    assert list(placed(rig)) == ["first"]
    assert holder(rig, 30) == "g"


def test_a_pod_held_back_by_one_important_member_says_so():
    rig = Rig(*nodes(2), job("x", node="n1", cpu="4", priority=9))
    labels = m.member_of("g", 2)
    rig.update(*(m.pod(f"g-{p}", labels=labels, cpu="4", priority=p) for p in (0, 9)))
    assert holder(rig, 300) == "g"
    rig.update(m.pod("between", cpu="1", priority=5))
    assert "is kept for the gang g" in dict(rig.step())["between"]


def test_pods_that_have_no_bearing_on_a_reservation_do_not_wake_its_gang():
    trainer, web = job("trainer", node="n0", gpu=1), m.pod("web", cpu="1")
    rig = Rig(*nodes(1, cpu="8", gpu=2), trainer, *gang("g", 2, 2, cpu="1", gpu=1))
    assert holder(rig, 300) == "g"
    rig.update(web)
    assert rig.step() == [("web", "n0")]
    rig.delete(web)
    assert rig.step() == []
    rig.delete(trainer)
    assert len(placed(rig)) == 2


def test_a_reservation_moves_to_the_node_that_is_emptying():
    small = [job(f"{n}-{i}", node=n, cpu="2") for n in ("n0", "n1") for i in range(2)]
    rig = Rig(*nodes(2), *small, *gang("g", 1, 1, cpu="4"))
    assert holder(rig, 300) == "g"
    assert rig.engine.cluster.nominations.node_of("default/g-0") == "n0"
    rig.delete(small[2])
    rig.step()
    rig.update(m.pod("next", cpu="2"))
    assert not placed(rig)


def test_a_reservation_does_not_grow_at_a_preemptors_cost():
    low = [job(f"low-{cpu}", node="n0", cpu=cpu) for cpu in (2, 4)]
    other = m.node("n1", cpu="2"), job("top", node="n1", cpu="2", priority=9)
    rig = Rig(m.node("n0", cpu="6"), *low, *other)
    rig.update(*gang("g", 2, 2, cpu="2", priority=5, preemptionPolicy="Never"))
    rig.step()
    assert holder(rig, 300) == "g"
    rig.update(m.pod("p", cpu="2", priority=5))
    assert victims(rig) == {"low-4"}
    rig.delete(*other)
    rig.step()
    rig.update(m.node("n0", cpu="6", labels={"wakes": "its-nominees"}))
    assert not victims(rig)


def gpu_nodes(count):
    return nodes(count, cpu="64", gpu=8)


@pytest.mark.parametrize("policy", ["Always", "Never", "OnFailure"])
def test_a_reservation_waits_only_on_pods_that_can_end(policy):
    notebook = m.pod("notebook", node="n0", gpu=1, restartPolicy=policy)
    rig = Rig(*gpu_nodes(2), notebook, *gang("wide", 2, 2, gpu=8))
    rig.step()
    assert holder(rig, AGE) == (None if policy == "Always" else "wide")
    rig.update(m.pod("small", gpu=1))
    assert bool(placed(rig)) == (policy == "Always")


def test_one_small_placed_member_lets_no_gang_reserve_early():
    bait = m.pod("bait", node="n1", cpu="1", labels=m.member_of("all", 11))
    rig = Rig(*gpu_nodes(10), job("x", node="n0", gpu=1), bait, *gang("all", 10, 11, gpu=8))
    rig.step()
    rig.update(m.pod("small", gpu=1))
    assert list(placed(rig, after=AGE - 1)) == ["small"]


def half_empty():
    """A gang reserves a node on which one job has ended, and holds back a small pod."""
    jobs = [job(f"job-{index}", node="n0", gpu=1) for index in range(7)]
    rig = Rig(*gpu_nodes(1), *jobs, *gang("g", 1, 1, gpu=8))
    rig.step()
    assert holder(rig, AGE) == "g"
    rig.update(m.pod("small", namespace="other", gpu=1))
    assert not placed(rig)
    return rig, jobs


def test_a_reservation_ends_early_when_nothing_comes_free():
    rig, _ = half_empty()
    assert not placed(rig, after=IDLE - 1)
    assert placed(rig, after=1) == {"small": "n0"}


def test_room_that_comes_free_keeps_a_reservation_up_to_its_full_time():
    rig, jobs = half_empty()
    for ended in jobs[:3]:
        assert not placed(rig, after=500)
        rig.delete(ended)
        assert not placed(rig)
    assert not placed(rig, after=TURN - 1501)
    assert placed(rig, after=1) == {"small": "n0"}


def test_a_namespace_whose_reservations_come_to_nothing_goes_without_for_ever_longer():
    rig = Rig(*gpu_nodes(1), job("long", node="n0", gpu=1), *gang("g", 1, 1, gpu=8))
    rig.step()
    holders = [holder(rig, 100) for _ in range(100)]
    spans = [100 * len(list(run)) for _, run in groupby(holders)]
    assert spans[1:7] == [IDLE, IDLE, IDLE, 2 * IDLE, IDLE, 4 * IDLE]


def test_deleting_a_gang_before_its_time_is_up_wins_its_namespace_nothing():
    rig, _ = half_empty()
    rig.update(*gang("next", 1, 1, gpu=8, **born(1)))
    rig.step(after=IDLE - 10)
    rig.delete(*gang("g", 1, 1))
    assert placed(rig) == {"small": "n0"}
    assert holder(rig, IDLE - 20) is None


@pytest.mark.parametrize("priority", [0, 5])
def test_pods_that_were_held_back_go_before_the_next_reservation(priority):
    rig = Rig(*gpu_nodes(1), job("long", node="n0", gpu=1, priority=9))
    rig.update(*gang("first", 1, 1, gpu=8, namespace="a", **born(1)))
    rig.update(*gang("second", 1, 1, gpu=8, namespace="b", priority=priority, **born(59)))
    assert holder(rig, 301) == "first"
    rig.update(job("small", gpu=1))
    assert not placed(rig)
    assert placed(rig, after=IDLE) == {"small": "n0"}
    assert holder(rig) == "second"


def test_a_lone_pod_that_has_waited_reserves_and_gets_its_node():
    stream = [job(f"job-{index}", node="n0", gpu=1) for index in range(8)]
    rig = Rig(*gpu_nodes(1), *stream, m.pod("whole", gpu=8))
    rig.step()
    assert rig.engine.seconds_until_due() == AGE
    assert holder(rig, AGE) == "whole"
    for index, ended in enumerate(stream):
        rig.delete(ended)
        rig.update(job(f"later-{index}", gpu=1))
        assert placed(rig, after=10) == ({"whole": "n0"} if index == 7 else {})
    assert holder(rig) is None


def test_the_end_of_a_reservation_wakes_only_the_next_in_line():
    first = job("first", node="n0", gpu=8)
    rig = Rig(*gpu_nodes(1), first, *(job(f"p{i}", gpu=8, **born(i)) for i in range(1, 40)))
    assert holder(rig, 400) == "p1"
    rig.delete(job("p1"))
    assert [name for name, _ in rig.step()] == ["p2"]


def test_the_holder_is_told_its_nodes_their_idle_accelerators_and_its_end():
    rig, jobs = half_empty()
    rig.delete(jobs[0])
    assert dict(rig.step(after=60))["g-0"].endswith(
        "reservation: holding n0, where 2 accelerators idle for it, until 1970-01-01T00:35:00Z, "
        "or until 1970-01-01T00:16:00Z if nothing more comes free."
    )
    assert rig.engine.gangs.reservations.current[0].idle_units() == {"n0": 2}


def test_a_promise_to_another_namespace_holds_a_gang_back_for_a_minute_and_says_so():
    idle = m.pod_group("idle", 1, resources={m.GPU: 8}, timeout=86400)
    theirs = m.pod_group("b", 1, resources={m.GPU: 2}, namespace="team-b")
    rig = Rig(*gpu_nodes(1), idle, theirs, m.pod("driver", node="n0", labels=m.member_of("idle")))
    rig.update(*gang("b", 1, namespace="team-b"))
    assert "promised to a gang that has just started" in dict(rig.step())["b-0"]
    assert not placed(rig, after=59)
    assert placed(rig, after=1) == {"b-0": "n0"}


def test_a_reservation_counts_on_evicting_what_it_may_once_the_rest_has_ended():
    stream = [job(f"job-{index}", node="n0", gpu=1, priority=5) for index in range(7)]
    rig = Rig(*gpu_nodes(1), m.pod("notebook", node="n0", gpu=1), *stream)
    rig.update(m.pod("whole", gpu=8, priority=5))
    rig.step()
    assert holder(rig, AGE) == "whole"
    rig.delete(*stream[1:])
    assert not victims(rig)
    rig.delete(stream[0])
    assert victims(rig) == {"notebook"}


def test_the_next_reservation_shuns_a_node_whose_pods_did_not_end():
    short = [job(f"short-{index}", node="n1", gpu=1) for index in range(4)]
    rig = Rig(*gpu_nodes(2), job("long", node="n0", gpu=1), *short, m.pod("whole", gpu=8))
    rig.step()
    held = []
    for after in (AGE, IDLE, IDLE):
        rig.step(after)
        held.append(rig.engine.cluster.nominations.node_of("default/whole"))
    assert held == ["n0", "", "n1"]


def test_a_pod_without_accelerators_keeps_no_gang_from_reserving_some():
    cluster = m.node("cpu"), m.node("gpu", cpu="1", gpu=8)
    running = job("a", node="cpu", cpu="1"), job("b", node="gpu", gpu=1)
    rig = Rig(*cluster, *running, m.pod("older", cpu="4", **born(1)))
    rig.update(*gang("g", 1, 1, gpu=8, **born(9)))
    rig.step(after=AGE + 10)
    assert [each.request.name for each in rig.engine.gangs.reservations.current] == ["g", "older"]


def test_two_of_one_age_do_not_hand_the_turn_to_and_fro_behind_a_namespace_that_cools_down():
    woken = []
    queue = ReservationQueue(lambda: 0.0, woken.append)
    queue.cool_down("cooling", 100, failed=True)
    for name, since in (("cooling", 1), ("a", 5), ("b", 5)):
        queue.join(name, name, Standing(0), since)
    assert [queue.wake_first(awake) for awake in "bab"] == list("aaa")
    assert set(woken) == {"a"}
