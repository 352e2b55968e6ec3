"""Gangs start whole, near each other, or not at all."""

from collections import Counter

import pytest

from scheduler.engine.instructions import Bind, MarkUnschedulable
from scheduler.model.groups import FinishedMember
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.gangs import gang, nodes, placed, reasons

RACK = "topology.kubernetes.io/rack"


def test_a_gang_that_fits_is_bound_in_one_step():
    rig = Rig(*nodes(2), m.pod_group("g", 4), *gang("g", 4, cpu="2"))
    assert Counter(placed(rig).values()) == {"n0": 2, "n1": 2}


def test_a_gang_that_does_not_fit_holds_nothing_and_all_are_unschedulable():
    rig = Rig(*nodes(2), m.pod_group("g", 5), *gang("g", 5, cpu="2"))
    marks = rig.engine.step(1)
    assert {(mark.reason, mark.nominated_node) for mark in marks} == {("Unschedulable", "")}
    assert [mark.message for mark in marks] == 5 * [
        "0/2 nodes are available: 2 Insufficient cpu. "
        "gang g: 4 of 5 members fit, so none is placed."
    ]
    rig.update(m.pod("other", cpu="4"))
    assert list(placed(rig)) == ["other"]


def test_it_starts_when_a_node_joins():
    rig = Rig(*nodes(2), *gang("g", 5, 5, cpu="2"))
    assert not placed(rig)
    rig.update(m.node("new"))
    assert len(placed(rig)) == 5


def test_members_wait_for_their_group_and_for_each_other():
    first, second = gang("g", 2)
    rig = Rig(*nodes(1), first)
    [mark] = rig.engine.step(1)
    assert (mark.reason, "waiting for its PodGroup" in mark.message) == ("WaitingForGang", True)
    rig.update(m.pod_group("g", 2))
    assert rig.step() == [("g-0", "gang g: waiting until 2 members exist and have no gate.")]
    rig.update(second | {"spec": second["spec"] | {"schedulingGates": [{"name": "quota"}]}})
    assert rig.step() == []
    rig.update(second)
    assert len(placed(rig)) == 2


def test_each_new_member_is_marked_once():
    rig = Rig(*nodes(1))
    for member in gang("g", 3, 4):
        rig.update(member)
        assert reasons(rig) == {member["metadata"]["name"]: "WaitingForGang"}


def test_a_gang_that_loses_a_member_stops_asking_for_nodes():
    members = gang("g", 3, 3, cpu="4")
    rig = Rig(*nodes(1), *members)
    assert set(reasons(rig).values()) == {"Unschedulable"}
    rig.delete(members[0])
    assert reasons(rig) == {"g-1": "WaitingForGang", "g-2": "WaitingForGang"}


def test_a_label_that_is_no_number_is_named():
    [(_, message)] = Rig(*nodes(1), *gang("g", 1, "four")).step()
    assert message == 'gang g: the label berth/min-member is "four", not a number.'


def test_groups_of_one_name_in_two_namespaces_are_two_gangs():
    rig = Rig(*nodes(1), *gang("g", 1, 2), *gang("g", 1, 2, namespace="other"))
    assert not placed(rig)


def test_members_past_the_minimum_go_as_room_allows():
    rig = Rig(*nodes(1), *gang("g", 6, 3, cpu="1"))
    outcome = rig.engine.step(1)
    assert Counter(map(type, outcome)) == {Bind: 4, MarkUnschedulable: 2}
    rig.update(m.node("small", cpu="1"))
    assert list(placed(rig).values()) == ["small"]


@pytest.mark.parametrize(
    ("sizes", "asks", "minimum"),
    [((6, 6), (3, 3, 2, 2, 2), 5), ((4, 6), (3, 3, 4), 3), ((4,), (4, 1, 1, 1), 3)],
)
def test_members_of_different_sizes_are_packed(sizes, asks, minimum):
    members = [
        m.pod(f"g-{index}", labels=m.member_of("g", minimum), cpu=cpu)
        for index, cpu in enumerate(asks)
    ]
    rig = Rig(*(m.node(f"n{i}", cpu=cpu) for i, cpu in enumerate(sizes)), *members)
    assert len(placed(rig)) == minimum


def test_a_member_that_needs_a_later_one_is_placed_after_it():
    labels = m.member_of("g", 2)
    follower = m.pod("a", labels=labels, priority=1, affinity=m.pod_affinity({"role": "lead"}))
    rig = Rig(*nodes(3), follower, m.pod("b", labels=labels | {"role": "lead"}))
    assert len(set(where := placed(rig).values())) == 1 < len(where)


def test_a_dead_members_replacement_binds_alone():
    running = gang("g", 3, node="n0", cpu="1")
    rig = Rig(*nodes(1), m.pod_group("g", 3), *running)
    rig.delete(running[0])
    rig.update(m.pod("again", labels=m.member_of("g"), cpu="1"))
    assert placed(rig) == {"again": "n0"}


@pytest.mark.parametrize(("owner", "binds"), [("this-run", True), ("last-run", False)])
def test_members_that_succeeded_count_for_their_own_run(owner, binds):
    def member(name, run):
        return m.pod(name, labels=m.member_of("g", 2), metadata=m.owned_by(m.job(run)))

    rig = Rig(*nodes(1), member("last", "this-run"))
    assert not placed(rig)
    rig.engine.update(FinishedMember("done", m.record(member("done", owner)).spec.group, True))
    assert bool(placed(rig)) == binds


def test_with_gangs_off_the_label_means_nothing():
    off = {"profiles": [{"pluginConfig": [{"name": "GangScheduling", "args": {"enabled": False}}]}]}
    assert placed(Rig(*nodes(1), *gang("g", 1, 2), config=off)) == {"g-0": "n0"}


def racks(*sizes):
    return [
        m.node(f"r{rack}-{index}", zone=f"z{rack // 2}", labels={RACK: f"r{rack}"})
        for rack, size in enumerate(sizes)
        for index in range(size)
    ]


@pytest.mark.parametrize(
    ("size", "used"),
    [(2, {"r1"}), (3, {"r2"}), (5, {"r0"}), (7, {"r0", "r1"}), (11, {"r0", "r1", "r2", "r3"})],
)
def test_a_gang_takes_the_tightest_domain_that_holds_it(size, used):
    rig = Rig(*racks(5, 2, 3, 1), *gang("g", size, size, cpu="4"))
    assert {node[:2] for node in placed(rig).values()} == used


def test_a_stated_preference_outranks_the_tightest_domain():
    liking = m.node_affinity(preferred=[(1, m.expression(RACK, "In", "r0"))])
    rig = Rig(*racks(5, 2), *gang("g", 2, 2, cpu="4", affinity=liking))
    assert {node[:2] for node in placed(rig).values()} == {"r0"}


def test_a_gang_that_asks_to_be_spread_is():
    apart = [m.spread(m.member_of("g"), hard=False)]
    rig = Rig(*racks(2, 2, 2, 2), *gang("g", 2, 2, cpu="1", topologySpreadConstraints=apart))
    assert {node[:2] in ("r0", "r1") for node in placed(rig).values()} == {True, False}


def test_members_that_must_share_a_node_find_one_that_holds_them_all():
    together = m.pod_affinity(m.member_of("g"))
    rig = Rig(*nodes(5), m.node("big", cpu="8"), m.pod("x", node="big", cpu="2"))
    rig.update(*gang("g", 3, 3, cpu="2", affinity=together))
    assert set(placed(rig).values()) == {"big"}


@pytest.mark.parametrize("minimum", [1, 2])
def test_later_members_join_their_peers(minimum):
    first, second = gang("g", 2, minimum, cpu="4")
    rig = Rig(*racks(9, 2, 9), first | {"spec": first["spec"] | {"nodeName": "r1-0"}}, second)
    assert placed(rig) == {"g-1": "r1-1"}


def spark(name):
    return m.pod_group(name, 1, resources={"cpu": "6"}, timeout=60), *gang(name, 1, cpu="1")


def test_min_resources_gate_a_driver():
    hog = m.pod("hog", node="n0", cpu="3")
    rig = Rig(*nodes(2), hog, *spark("etl"))
    assert rig.step() == [
        ("etl-0", "gang etl: the cluster has less cpu free than its minResources.")
    ]
    rig.delete(hog)
    assert list(placed(rig)) == ["etl-0"]
    rig.update(m.pod("late", cpu="4"), m.pod("executor", labels=m.member_of("etl"), cpu="1"))
    assert set(placed(rig)) == {"late", "executor"}


def test_two_drivers_do_not_count_on_the_same_room_until_the_timeout():
    rig = Rig(*nodes(2), *spark("a"), *spark("b"))
    [(name, node)] = placed(rig).items()
    started = {"startTime": "1970-01-01T00:00:00Z"}
    rig.update(m.pod(name, labels=m.member_of("a"), cpu="1", node=node, status=started))
    assert not placed(rig, after=59)
    assert list(placed(rig, after=2)) == ["b-0"]


def test_a_refused_binding_keeps_its_room_and_is_repeated():
    rig = Rig(*nodes(2), *gang("g", 2, 2, cpu="4"))
    node = placed(rig)["g-1"]
    rig.update(m.pod("thief", cpu="4"))
    rig.engine.bind_failed("default/g-1", "denied")
    assert reasons(rig) == {"g-1": "SchedulerError", "thief": "Unschedulable"}
    assert placed(rig, after=1) == {"g-1": node}


def test_room_for_a_member_that_cannot_be_bound_is_kept_only_until_the_timeout():
    rig = Rig(*nodes(2), m.pod_group("g", 2, timeout=30), *gang("g", 2, cpu="4"))
    placed(rig)
    rig.update(m.pod("next", cpu="4"))
    rig.now = 31
    rig.engine.bind_failed("default/g-1", "denied")
    assert list(placed(rig)) == ["next"]
    assert "1 of 2 members are placed, and 0 of the other 1 fit" in dict(rig.step(after=1))["g-1"]


def test_a_new_leader_finishes_a_partly_bound_gang_first():
    bound = gang("g", 1, 2, cpu="4", node="n0")
    rig = Rig(*nodes(2), m.pod("older", cpu="4"), gang("g", 2, 2, cpu="4")[1], *bound)
    assert placed(rig) == {"g-1": "n1"}


def with_claims(count):
    members = [v.pod(f"g-{i}", f"c{i}", labels=m.member_of("g", count + 1)) for i in range(count)]
    claims = [v.claim(f"c{index}") for index in range(count)]
    return v.storage_class(), *claims, *members, m.pod("plain", labels=m.member_of("g", count + 1))


def test_two_members_do_not_count_on_one_volume():
    rig = Rig(*nodes(1), v.volume("only"), *with_claims(2))
    assert set(reasons(rig).values()) == {"Unschedulable"}


def test_no_member_is_bound_until_all_have_their_volumes():
    rig = Rig(*nodes(1), v.volume("c0"), *with_claims(1))
    assert rig.step() == [("g-0", ["n0", "c0"])]
    assert not rig.engine.has_unconfirmed_writes
    rig.update(*v.bound_pair("c0"))
    assert set(placed(rig)) == {"g-0", "plain"}


def test_a_volume_that_never_comes_frees_the_whole_gang():
    rig = Rig(*nodes(1), v.volume("c0"), *with_claims(1))
    rig.step()
    assert reasons(rig, after=601) == {"g-0": "SchedulerError", "plain": "SchedulerError"}
    assert (len(rig.engine.cluster.pods), len(rig.engine.cluster.nominations)) == (0, 0)


def paused(*manifests):
    rig = Rig(*manifests)
    while not len(rig.engine.cluster.pods):
        assert rig.engine.step(0) == []
    assert rig.engine.deciding
    return rig


def test_facts_wait_for_a_paused_decision():
    rig = paused(*nodes(1), *gang("g", 3, 3, cpu="1"))
    rig.update(m.node("late"), m.pod("next", cpu="4"))
    assert placed(rig) == {"g-0": "n0", "g-1": "n0", "g-2": "n0", "next": "late"}


def test_a_member_that_goes_during_the_decision_leaves_none_bound():
    members = gang("g", 3, 3)
    rig = paused(*nodes(1), *members)
    rig.delete(members[0])
    assert reasons(rig) == {"g-1": "WaitingForGang", "g-2": "WaitingForGang"}
    assert not len(rig.engine.cluster.pods)


def test_an_interrupted_decision_leaves_no_trace_and_starts_anew():
    rig = paused(*nodes(1), *gang("g", 3, 3))
    rig.engine.forget_assumptions()
    assert not len(rig.engine.cluster.pods)
    assert len(placed(rig)) == 3
