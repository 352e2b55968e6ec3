"""Gangs that change while they wait, and what large ones cost."""

from unittest.mock import patch

import pytest

from scheduler.engine.gangs.gang import Gang
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.gangs import gang, holder, job, key_of, nodes, placed, reasons


def test_a_running_pod_that_is_labelled_completes_the_gang():
    rig = Rig(*nodes(1), m.pod("first", node="n0"), *gang("g", 1, 2))
    assert not placed(rig)
    rig.update(m.pod("first", node="n0", labels=m.member_of("g", 2)))
    assert list(placed(rig)) == ["g-0"]


def test_the_rest_stop_asking_for_nodes_when_a_placed_member_goes():
    first = m.pod("first", node="n0", cpu="1", labels=m.member_of("g", 2))
    rig = Rig(*nodes(1), first, *gang("g", 1, 2, cpu="8"))
    assert reasons(rig) == {"g-0": "Unschedulable"}
    rig.delete(first)
    assert reasons(rig) == {"g-0": "WaitingForGang"}


def test_all_go_on_when_the_member_with_the_strictest_label_is_deleted():
    odd = m.pod("odd", labels=m.member_of("g", 9))
    rig = Rig(*nodes(1), m.pod("first", node="n0", labels=m.member_of("g", 1)), odd)
    rig.update(*gang("g", 3, 1))
    assert not placed(rig)
    rig.delete(odd)
    assert len(placed(rig)) == 3


def test_a_member_that_leaves_while_volumes_are_bound_takes_the_others_back():
    labels = m.member_of("g", 2)
    storage = v.storage_class(), v.volume("c"), v.claim("c")
    rig = Rig(*nodes(1), *storage, v.pod("slow", "c", labels=labels), m.pod("plain", labels=labels))
    rig.step()
    rig.update(m.pod("plain"), *v.bound_pair("c"))
    assert list(placed(rig, after=1)) == ["plain"]


def test_the_host_can_have_every_member_told_again():
    rig = Rig(*nodes(1), *gang("g", 3))
    rig.step()
    rig.engine.gangs.reconsider(key_of("g"))
    assert len(rig.step()) == 3


def decided_in(rig, seconds):
    """The instructions of one decision, during which the clock moves on."""
    assert rig.engine.step(0) == []
    rig.now += seconds
    while not (instructions := rig.engine.step(0)):
        pass
    return instructions


def test_a_long_pause_in_a_decision_brings_no_long_rest():
    rig = Rig(*nodes(1), *gang("g", 2, 2, cpu="4"))
    decided_in(rig, 600)
    rig.update(m.node("new"))
    assert len(placed(rig, after=30)) == 2


def test_a_long_pause_in_a_decision_does_not_lengthen_a_reservation():
    rig = Rig(*nodes(1), job("x", node="n0", cpu="1"), *gang("g", 2, 2, cpu="2"))
    assert holder(rig, 300) == "g"
    rig.now += 400
    decided_in(rig, 150)
    rig.step(after=50)
    assert not rig.engine.gangs.reservations.current


@pytest.mark.parametrize("cpu", ["1", "4"])
def test_the_members_attempts_add_up_to_the_decision(cpu):
    attempts = [each.attempt for each in decided_in(Rig(*nodes(1), *gang("g", 4, 4, cpu=cpu)), 2)]
    assert [attempt.filtered - attempt.started for attempt in attempts] == 4 * [0.5]


def test_a_large_gangs_message_is_put_off_but_not_lost():
    rig = Rig(*nodes(1), *gang("g", 40, 40, cpu="4"))
    rig.step()
    rig.update(m.node("new"))
    assert len(rig.step()) < 40
    assert ["2 of 40 members fit" in message for _, message in rig.step(after=2)] == 40 * [True]


@pytest.mark.parametrize("minimum", [1, 1000], ids=["whole", "waiting for peers"])
def test_a_member_that_arrives_does_not_cost_a_look_at_all_the_others(minimum):
    rig = Rig(*nodes(1), m.pod("first", node="n0", labels=m.member_of("g", minimum)))
    with patch.object(Gang, "of", wraps=Gang.of) as looks:
        for member in gang("g", 100, minimum, cpu="8"):
            rig.update(member)
            rig.step()
    assert sum(len(call.args[1]) for call in looks.call_args_list) < 300
