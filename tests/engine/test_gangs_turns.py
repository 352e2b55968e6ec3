"""Whose turn it is to reserve, and whom a reservation must not hold up."""

from tests.support import manifests as m
from tests.support.engine import Rig
from tests.support.gangs import gang, nodes, placed, victims

TURN = 1800


def holder(rig, after):
    rig.step(after)
    return rig.engine.gangs.reserving and rig.engine.gangs.reserving[1]


def born(second):
    return {"metadata": {"creationTimestamp": f"1970-01-01T00:00:{second:02}Z"}}


def test_two_older_gangs_do_not_keep_the_turn_between_them():
    rig = Rig(*nodes(1), m.pod("forever", node="n0", cpu="1"))
    for second, name in enumerate("abc", 1):
        rig.update(*gang(name, 2, 2, cpu="2", **born(second)))
    assert [holder(rig, after) for after in (310, TURN, TURN, TURN)] == list("abca")


def test_a_turn_does_not_run_out_while_another_gang_has_it():
    rig = Rig(*nodes(1), m.pod("forever", node="n0", cpu="1", priority=9))
    rig.update(*gang("low", 2, 2, cpu="2"))
    rig.step()
    assert holder(rig, 300) == "low"
    rig.update(*gang("high", 2, 2, cpu="2", priority=5, **born(1)))
    assert holder(rig, 100) == "high"
    assert [holder(rig, after) for after in (TURN, TURN - 101, 1)] == ["low", "low", None]


def beside_a_running_gang():
    """An old gang has reserved both nodes, on which another runs."""
    running = [
        m.pod(f"run-{n}", node=n, cpu="4", labels=m.member_of("run", 2)) for n in ("n0", "n1")
    ]
    rig = Rig(*nodes(2), *running, *gang("old", 2, 2, cpu="4"))
    assert holder(rig, 300) == "old"
    return rig, running


def test_a_reservation_does_not_keep_a_partly_placed_gang_from_finishing():
    rig, running = beside_a_running_gang()
    rig.delete(running[1])
    rig.update(m.pod("again", cpu="4", labels=m.member_of("run", 2)))
    assert placed(rig) == {"again": "n1"}
    assert holder(rig, 0) == "old"


def test_members_past_the_minimum_do_not_take_reserved_room():
    rig, running = beside_a_running_gang()
    rig.delete(running[1])
    rig.update(*gang("run", 3, 2, cpu="1"))
    assert len(placed(rig)) == 1


def test_an_older_gang_does_not_take_the_turn_of_one_that_is_partly_placed():
    rig = Rig(*nodes(2), m.pod("x", node="n1", cpu="1"), *gang("old", 2, 2, cpu="4"))
    rig.step(after=200)
    rig.update(m.pod("first", node="n0", cpu="4", labels=m.member_of("g", 2)))
    rig.update(*gang("g", 1, 2, cpu="4"))
    assert [holder(rig, after) for after in (0, 100, 200)] == ["g", "g", "old"]


def test_a_preemptor_on_a_reserved_node_does_not_release_the_others():
    small = [m.pod(f"small-{n}", node=n, cpu="4") for n in ("n0", "n1")]
    rig = Rig(*nodes(2), *small, *gang("g", 2, 2, cpu="4"))
    rig.step(after=300)
    rig.update(m.pod("urgent", cpu="4", priority=9, nodeSelector={m.HOSTNAME: "n0"}))
    rig.step()
    rig.delete(small[1])
    rig.update(m.pod("next", cpu="1"))
    assert not placed(rig)
    assert holder(rig, 0) == "g"


def test_a_gang_reserves_once_a_preemptor_in_its_way_has_landed():
    low = m.pod("low", node="n0", cpu="4")
    rig = Rig(*nodes(1), low, *gang("g", 2, 2, cpu="2", priority=5, preemptionPolicy="Never"))
    rig.update(m.pod("first", cpu="1", priority=5))
    rig.step()
    assert holder(rig, 300) is None
    rig.delete(low)
    assert list(placed(rig)) == ["first"]
    assert holder(rig, 30) == "g"


def test_a_pod_held_back_by_one_important_member_says_so():
    rig = Rig(*nodes(2), m.pod("x", node="n1", cpu="4", priority=9))
    labels = m.member_of("g", 2)
    rig.update(*(m.pod(f"g-{p}", labels=labels, cpu="4", priority=p) for p in (0, 9)))
    assert holder(rig, 300) == "g"
    rig.update(m.pod("between", cpu="1", priority=5))
    assert "is kept for the gang g" in dict(rig.step())["between"]


def test_pods_that_have_no_bearing_on_a_reservation_do_not_wake_its_gang():
    trainer, web = m.pod("trainer", node="n0", gpu=1), m.pod("web", cpu="1")
    rig = Rig(*nodes(1, cpu="8", gpu=2), trainer, *gang("g", 2, 2, cpu="1", gpu=1))
    assert holder(rig, 300) == "g"
    rig.update(web)
    assert rig.step() == [("web", "n0")]
    rig.delete(web)
    assert rig.step() == []
    rig.delete(trainer)
    assert len(placed(rig)) == 2


def test_a_reservation_moves_to_the_node_that_is_emptying():
    small = [m.pod(f"{n}-{i}", node=n, cpu="2") for n in ("n0", "n1") for i in range(2)]
    rig = Rig(*nodes(2), *small, *gang("g", 1, 1, cpu="4"))
    assert holder(rig, 300) == "g"
    assert rig.engine.cluster.nominations.node_of("default/g-0") == "n0"
    rig.delete(small[2])
    rig.step()
    rig.update(m.pod("next", cpu="2"))
    assert not placed(rig)


def test_a_reservation_does_not_grow_at_a_preemptors_cost():
    low = [m.pod(f"low-{cpu}", node="n0", cpu=cpu) for cpu in (2, 4)]
    other = m.node("n1", cpu="2"), m.pod("top", node="n1", cpu="2", priority=9)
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
