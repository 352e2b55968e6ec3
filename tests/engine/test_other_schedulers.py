"""Sharing nodes with a scheduler that cannot see what Berth is about to do."""

import math
from itertools import count
from random import Random

import pytest

from scheduler.engine.engine import Engine
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.gangs import gang, nodes, placed, victims

PORT = [m.container(ports=[{"containerPort": 80, "hostPort": 80}])]
TRIED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


def theirs(name="theirs", **spec):
    return m.pod(name, scheduler="default-scheduler", **spec)


def freed_while_both_wait(*ours, **spec):
    """Nodes come free long after the pods of both schedulers have come."""
    old = [m.pod(f"old-{n}", node=f"n{n}", gpu=8) for n in range(len(ours))]
    rig = Rig(*nodes(len(ours), gpu=8), *old, theirs(**{"gpu": 8} | spec), *ours)
    assert not placed(rig, after=60)
    rig.delete(*old)
    return rig


def test_freed_room_goes_to_one_pod_only():
    rig = freed_while_both_wait(m.pod("ours", gpu=8))
    assert rig.step() == []
    rig.update(theirs(gpu=8, node="n0"))
    [(name, message)] = rig.step(after=1)
    assert (name, "Insufficient nvidia.com/gpu" in message) == ("ours", True)


def test_a_pod_that_its_scheduler_never_places_delays_berth_only_for_a_moment():
    rig = freed_while_both_wait(m.pod("ours", gpu=8))
    assert rig.step() == []
    assert rig.engine.seconds_until_due() == 1.5
    assert rig.step(after=1.5) == [("ours", "n0")]


def test_a_binding_that_was_held_names_the_pods_latest_version():
    rig = freed_while_both_wait(m.pod("ours", gpu=8))
    assert rig.step() == []
    rig.update(m.pod("ours", gpu=8, metadata={"resourceVersion": "7"}))
    rig.now += 1.5
    assert [bind.pod.resource_version for bind in rig.engine.step(1)] == ["7"]


def test_a_stream_of_such_pods_delays_berth_by_two_seconds():
    rig = freed_while_both_wait(m.pod("ours", gpu=8))
    for index in range(4):
        rig.update(theirs(f"more-{index}", gpu=8))
        assert rig.step() == []
        rig.now += 0.5
    assert rig.step() == [("ours", "n0")]


def test_a_gang_gives_way_whole():
    rig = freed_while_both_wait(*gang("g", 2, 2, gpu=8))
    assert rig.step() == []
    rig.update(theirs(gpu=8, node="n1"))
    assert not placed(rig, after=2)
    assert len(rig.engine.cluster.pods) == 1


def test_a_pod_that_still_fits_beside_theirs_keeps_its_place():
    rig = freed_while_both_wait(m.pod("ours", gpu=4))
    rig.update(theirs("small", gpu=4))
    assert rig.step() == []
    rig.update(theirs("small", gpu=4, node="n0"))
    assert rig.step(after=1.5) == [("ours", "n0")]


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param({"gpu": 4}, id="both fit"),
        pytest.param({"gpu": 16}, id="too large for the node"),
        pytest.param({"nodeSelector": {"pool": "other"}}, id="another pool"),
        pytest.param({"schedulingGates": [{"name": "example.com/wait"}]}, id="gated"),
    ],
)
def test_a_pod_that_could_not_take_the_same_room_delays_nothing(spec):
    assert freed_while_both_wait(m.pod("ours", gpu=4), **spec).step() == [("ours", "n0")]


def test_a_pod_that_has_long_had_its_chance_delays_nothing():
    rig = Rig(*nodes(1, gpu=8), theirs(gpu=8))
    rig.update(m.pod("ours", gpu=8))
    assert rig.step(after=5) == [("ours", "n0")]


def test_nor_does_it_on_a_clock_that_runs():
    ticks, rig = count(), Rig()
    rig.engine = Engine(rig.configuration, lambda: next(ticks) / 1e6, Random(0))
    rig.update(*nodes(1, gpu=8), theirs(gpu=16), m.pod("ours", gpu=8))
    assert [bind.node_name for bind in rig.engine.step(0)] == ["n0"]


@pytest.mark.parametrize(("cpu", "held"), [("30", False), ("32", True)])
def test_a_small_pod_waits_only_where_one_of_theirs_fewer_would_fit(cpu, held):
    crowd = [theirs(f"t{n}", cpu=cpu) for n in range(9)]
    assert bool(placed(Rig(*nodes(1, cpu="64"), *crowd, m.pod("ours", cpu="10m")))) != held


@pytest.mark.parametrize(("cpu", "sent"), [("40", {"small": "n0"}), ("64", {})])
def test_a_small_pod_does_not_wait_with_a_large_one_on_its_node(cpu, sent):
    rig = Rig(*nodes(1, cpu="64"), theirs(cpu=cpu), m.pod("large", cpu="40"))
    assert not placed(rig)
    rig.update(m.pod("small", cpu="10m"))
    assert placed(rig) == sent


def test_a_host_port_is_room_too():
    rig = Rig(*nodes(1), theirs(containers=PORT), m.pod("ours", containers=PORT))
    assert rig.step() == []
    rig.update(theirs(containers=PORT, node="n0"))
    assert not placed(rig, after=2)


def test_a_node_that_comes_free_piece_by_piece_is_not_taken_between_two_pieces():
    halves = [m.pod(f"half-{n}", node="n0", gpu=4) for n in range(2)]
    rig = Rig(*nodes(1, gpu=8), *halves, theirs(gpu=8), m.pod("ours", gpu=4))
    rig.step(after=60)
    for half in halves:
        rig.delete(half)
        assert rig.step(after=0.01) == []
    rig.update(theirs(gpu=8, node="n0"))
    assert not placed(rig, after=2)


def test_a_pod_that_waits_for_its_volume_gives_up_room_that_is_taken_meanwhile():
    storage = v.storage_class(), v.volume("c"), v.claim("c")
    rig = Rig(*nodes(1), *storage, v.pod("slow", "c", cpu="4"))
    rig.step()
    rig.update(theirs(cpu="4", node="n0"), *v.bound_pair("c"))
    assert not placed(rig, after=1)


@pytest.mark.parametrize("closed", [None, {"unschedulable": True}, {"taints": [m.taint("x")]}])
def test_a_binding_that_is_held_is_not_sent_to_a_node_that_has_closed(closed):
    rig = freed_while_both_wait(m.pod("ours", gpu=8))
    assert rig.step() == []
    (rig.update if closed else rig.delete)(m.node("n0", gpu=8, **closed or {}))
    assert not placed(rig, after=2)


def their_replicas(replicas, exist):
    limited = [{"name": "main", "resources": {"limits": {m.GPU: "8"}}}]
    owner = m.replica_set("theirs", replicas, scheduler="default-scheduler", containers=limited)
    return owner | {"status": {"replicas": exist}}


@pytest.mark.parametrize(("exist", "held"), [(0, True), (1, False)])
def test_a_pod_that_their_controller_is_about_to_create_goes_first_too(exist, held):
    rig = Rig(*nodes(1, gpu=8), their_replicas(1, exist), m.pod("ours", gpu=8))
    assert bool(placed(rig)) != held
    assert bool(placed(rig, after=2)) == held


def test_a_binding_goes_as_soon_as_their_new_pods_have_been_decided():
    owner = their_replicas(2, 0)
    rig = Rig(*nodes(1, gpu=8))
    rig.step(after=60)
    rig.update(owner, m.pod("ours", gpu=8))
    for name, fate in (("bound", {"node": "elsewhere"}), ("refused", {"status": TRIED})):
        assert not placed(rig, after=0.1)
        rig.update(theirs(name, gpu=8, metadata=m.owned_by(owner)))
        assert not placed(rig, after=0.1)
        rig.update(theirs(name, gpu=8, metadata=m.owned_by(owner), **fate))
    assert placed(rig, after=0.1) == {"ours": "n0"}


def test_a_scheduler_that_keeps_binding_such_pods_delays_berth_by_half_a_minute():
    rig = Rig(*nodes(1, gpu=8), *(theirs(f"t{n}", gpu=8) for n in range(40)), m.pod("ours", gpu=8))
    for index in range(30):
        assert not placed(rig)
        rig.update(theirs(f"t{index}", gpu=8, node="elsewhere"))
        rig.now += 1
    assert placed(rig) == {"ours": "n0"}


@pytest.mark.parametrize("replaced", [True, False])
def test_so_does_the_replacement_of_their_pod_that_has_gone(replaced):
    owner = their_replicas(1, 1)
    old = theirs(gpu=8, node="n0", metadata=m.owned_by(owner))
    rig = Rig(*nodes(1, gpu=8), owner, old, m.pod("ours", gpu=8))
    rig.step(after=60)
    rig.delete(*([] if replaced else [owner]), old)
    assert bool(placed(rig)) != replaced


def test_their_victims_replacement_is_expected_before_the_watch_shows_it_going():
    owner = their_replicas(1, 1)
    rig = Rig(*nodes(2, gpu=8), owner, theirs(gpu=8, node="n0", metadata=m.owned_by(owner)))
    rig.step(after=60)
    rig.update(m.pod("urgent", gpu=8, priority=9, nodeSelector={m.HOSTNAME: "n0"}))
    rig.update(m.pod("ours", gpu=8))
    assert not placed(rig)


@pytest.mark.parametrize(
    ("node", "scheduler", "collected", "held"),
    [
        pytest.param("deleted", "default-scheduler", True, True, id="theirs"),
        pytest.param("deleted", "default-scheduler", False, False, id="before the collector comes"),
        pytest.param("deleted", "berth", True, False, id="Berth's own"),
        pytest.param("full", "default-scheduler", True, False, id="its node exists"),
    ],
)
def test_replacements_are_expected_once_the_pods_of_deleted_nodes_are_collected(
    node, scheduler, collected, held
):
    owner, first = their_replicas(1, 1), m.pod("first", node="also-deleted")
    replica = m.pod("replica", gpu=8, node=node, scheduler=scheduler, metadata=m.owned_by(owner))
    rig = Rig(*nodes(1, gpu=8), m.node("full"), owner, first, replica)
    rig.step(after=60)
    if collected:
        rig.delete(first)
    rig.update(m.pod("ours", gpu=8))
    assert bool(placed(rig)) != held
    assert bool(placed(rig, after=3)) == held


def nominated(**spec):
    return theirs(gpu=8, priority=100, status={"nominatedNodeName": "n0"}, **spec)


def test_their_preemptor_keeps_the_room_that_it_made():
    victim = m.pod("victim", node="n0", gpu=8)
    rig = Rig(*nodes(1, gpu=8), victim, nominated(), m.pod("replacement", gpu=8))
    rig.step(after=10)
    rig.delete(victim)
    assert not placed(rig) | placed(rig, after=30)
    rig.delete(nominated())
    assert placed(rig) == {"replacement": "n0"}


def test_a_nomination_that_shows_after_its_victim_has_gone_counts_too():
    rig = freed_while_both_wait(m.pod("ours", gpu=8), priority=100)
    assert rig.step() == []
    rig.update(nominated())
    assert not placed(rig, after=5)


def test_their_nomination_holds_no_room_for_ever_or_against_a_higher_priority():
    rig = Rig(*nodes(1, gpu=8), nominated(), m.pod("low", gpu=4), m.pod("top", gpu=4, priority=200))
    assert list(placed(rig, after=5)) == ["top"]
    rig.update(nominated(labels={"touched": "yes"}))
    assert list(placed(rig, after=595)) == ["low"]


def refill(rig, seconds):
    """Each of their victims is replaced on its node as soon as it has gone. Count the evictions."""
    evicted, going = 0, []
    for _ in range(seconds):
        going += sorted(victims(rig, after=1))
        if going:
            rig.delete(theirs(going.pop(0)))
            rig.update(theirs(f"again-{rig.now}", gpu=1, node="n0"))
            evicted += 1
    return evicted


@pytest.mark.parametrize(
    "ours", [m.pod("g-0", gpu=8, priority=9), *gang("g", 1, 1, gpu=8, priority=9)]
)
def test_a_preemptor_whose_room_keeps_being_taken_stops_and_says_what_would_help(ours):
    replicas = [theirs(f"replica-{n}", gpu=1, node="n0") for n in range(8)]
    rig = Rig(*nodes(1, gpu=8), *replicas, ours)
    assert refill(rig, 120) == 9
    assert "Give that scheduler's pods to Berth too" in dict(rig.step(after=300))["g-0"]


def test_such_a_preemptor_turns_to_berths_own_pods():
    replicas = [theirs(f"replica-{n}", gpu=1, node="n0") for n in range(8)]
    own = m.pod("own", node="n1", gpu=8, priority=5)
    rig = Rig(*nodes(2, gpu=8), *replicas, own, m.pod("ours", gpu=8, priority=9))
    for index in range(2):
        assert "own" not in victims(rig, after=1)
        rig.delete(replicas[index])
        rig.update(theirs(f"again-{index}", gpu=1, node="n0"))
    assert victims(rig, after=1) == {"own"}


@pytest.mark.parametrize(
    "ours", [[m.pod("g-0", gpu=8, priority=9)], gang("g", 2, 2, gpu=8, priority=9)]
)
@pytest.mark.parametrize(
    ("number", "spec", "evicts"),
    [
        pytest.param(3, {"status": TRIED}, False, id="a backlog"),
        pytest.param(2, {"status": TRIED}, True, id="one node's worth"),
        pytest.param(3, {}, True, id="no scheduler has tried them"),
        pytest.param(3, {"status": TRIED, "nodeSelector": {"a": "b"}}, True, id="another pool"),
        pytest.param(
            3, {"status": TRIED, "affinity": m.pod_affinity({"a": "b"})}, True, id="lonely"
        ),
    ],
)
def test_nobody_is_evicted_for_room_that_their_backlog_would_take(ours, number, spec, evicts):
    low = [m.pod(f"low-{n}", node=f"n{n}", gpu=8) for n in range(2)]
    backlog = [theirs(f"theirs-{n}", gpu=4, **spec) for n in range(number)]
    decisions = Rig(*nodes(2, gpu=8), *low, *backlog, *ours).step()
    assert any(isinstance(what, set) for _, what in decisions) == evicts
    assert ("has pods waiting that would fill the room" in decisions[0][1]) != evicts


@pytest.mark.parametrize("event", ["their pod lands", "the node goes", "their pod fits beside"])
def test_a_binding_that_has_yet_to_leave_is_called_off_if_its_room_has_gone(event):
    rig = Rig(*nodes(1, gpu=8), m.pod("ours", gpu=4))
    assert placed(rig) == {"ours": "n0"}
    if event == "the node goes":
        rig.delete(m.node("n0"))
    else:
        rig.update(theirs(gpu=8 if event == "their pod lands" else 4, node="n0"))
    assert rig.engine.binding_delay("default/ours") == (
        0 if event == "their pod fits beside" else math.inf
    )


def test_such_a_binding_waits_for_a_pod_of_theirs_that_has_come_since():
    rig = Rig(*nodes(1), m.pod("ours", containers=PORT))
    assert placed(rig) == {"ours": "n0"}
    rig.update(theirs(containers=PORT))
    assert rig.engine.binding_delay("default/ours") == 0.05
    rig.update(theirs(containers=PORT, node="n0"))
    assert rig.engine.binding_delay("default/ours") == math.inf


WEB = {"app": "web"}
APART = {"affinity": m.pod_anti_affinity(WEB, m.ZONE)}
SPREAD = {"topologySpreadConstraints": [m.spread(WEB)]}


def two_zones():
    """Berth can only choose `a1`, which shares its zone with `a2`."""
    closed = {"taints": [m.taint("theirs")]}
    return m.node("a1", zone="a"), m.node("a2", zone="a", **closed), m.node("b", zone="b", **closed)


@pytest.mark.parametrize(("our_rule", "their_rule"), [(APART, {}), ({}, APART), (SPREAD, SPREAD)])
@pytest.mark.parametrize(("their_node", "result"), [("a2", {}), ("b", {"ours": "a1"})])
def test_a_pod_that_must_keep_its_distance_goes_first(our_rule, their_rule, their_node, result):
    waiting = theirs(labels=WEB, status=TRIED, **their_rule)
    rig = Rig(*two_zones(), waiting)
    rig.now += 60
    rig.update(m.pod("ours", labels=WEB, **our_rule))
    assert rig.step() == []
    rig.update(theirs(labels=WEB, node=their_node, **their_rule))
    assert placed(rig, after=1.5) == result


def test_a_gang_keeps_its_distance_whole():
    rig = Rig(*two_zones(), theirs(labels=WEB), *gang("g", 2, 2, **APART))
    assert rig.step() == []
    rig.update(theirs(labels=WEB, node="a2"))
    assert not placed(rig, after=2)
    assert len(rig.engine.cluster.pods) == 1


def test_a_pod_that_must_keep_its_distance_and_is_never_placed_costs_a_moment():
    rig = Rig(*two_zones(), theirs(labels=WEB, status=TRIED), m.pod("ours", **APART))
    assert rig.step() == []
    assert rig.step(after=1.5) == [("ours", "a1")]


def test_no_pod_waits_for_one_that_no_rule_is_about_or_for_another_namespace():
    everywhere = m.pod_anti_affinity(WEB, namespaceSelector={})
    tenant = theirs("tenant", namespace="tenant", affinity=everywhere, status=TRIED)
    rig = Rig(*two_zones(), m.namespace("default"), tenant, theirs(status=TRIED))
    rig.now += 60
    rig.update(m.pod("ours", labels=WEB, **APART))
    assert rig.step() == [("ours", "a1")]


def sent_while_a_gang_is_decided():
    """The Binding of `ours` has yet to leave, and the cluster shows the gang's trial."""
    rig = Rig(m.node("gpus", gpu=8), *nodes(40), m.pod("ours", gpu=8))
    assert placed(rig) == {"ours": "gpus"}
    rig.update(*(m.pod(f"g-{n}", labels=m.member_of("g", 8), cpu=f"{n}00m") for n in range(1, 9)))
    assert rig.engine.step(0) == []
    assert rig.engine.deciding
    return rig


@pytest.mark.parametrize(
    ("news", "wait"),
    [
        (theirs(gpu=8, node="gpus"), math.inf),
        (m.pod("with-a-node-name", gpu=8, node="gpus"), math.inf),
        (theirs(gpu=8), 0.05),
        (their_replicas(1, 0), 0.05),
        (theirs(node="n0"), 0),
    ],
)
def test_a_binding_heeds_the_news_that_came_during_a_gangs_decision(news, wait):
    rig = sent_while_a_gang_is_decided()
    rig.update(news)
    assert rig.engine.binding_delay("default/ours") == wait
    assert len(placed(rig, after=5)) == 8


def test_a_binding_leaves_a_gangs_decision_alone_if_nothing_threatens_it():
    rig = sent_while_a_gang_is_decided()
    rig.update(m.pod("another"), m.node("new"))
    assert rig.engine.binding_delay("default/ours") == 0
    assert rig.engine.deciding


def test_a_controllers_word_that_its_pods_exist_may_come_before_they_do():
    rig = Rig(*nodes(1, gpu=8))
    rig.step(after=60)
    rig.update(their_replicas(1, 0), m.pod("ours", gpu=8), their_replicas(1, 1))
    assert not placed(rig)
    assert placed(rig, after=1.5) == {"ours": "n0"}


def test_a_scheduler_that_finds_no_room_for_its_first_pods_is_still_at_work():
    rig = Rig(*nodes(1, gpu=8), *(theirs(f"t{n}", gpu=8) for n in range(5)), m.pod("ours", gpu=8))
    for index in range(5):
        assert not placed(rig)
        rig.update(theirs(f"t{index}", gpu=8, status=TRIED))
        rig.now += 1
    assert placed(rig) == {"ours": "n0"}


def with_their_scheduler_at_work(rig):
    rig.update(theirs("small"), theirs("small", node="elsewhere"))
    return rig


def test_a_scheduler_that_is_at_work_gets_its_longest_backoff_for_room_that_has_come_free():
    rig = with_their_scheduler_at_work(freed_while_both_wait(m.pod("ours", gpu=8)))
    assert not placed(rig) | placed(rig, after=9.9)
    assert placed(rig, after=0.2) == {"ours": "n0"}


def test_that_wait_ends_once_their_pod_is_bound_elsewhere():
    rig = with_their_scheduler_at_work(freed_while_both_wait(m.pod("ours", gpu=8)))
    assert not placed(rig)
    rig.update(theirs("other", gpu=16), theirs(gpu=8, node="elsewhere"))
    assert placed(rig, after=1.5) == {"ours": "n0"}


def test_a_small_pod_does_not_wait_out_their_backoff():
    old = m.pod("old", node="n0", cpu="64")
    rig = Rig(*nodes(1, cpu="64"), old, theirs(cpu="64"), m.pod("ours", cpu="10m"))
    assert not placed(rig, after=60)
    with_their_scheduler_at_work(rig).delete(old)
    assert not placed(rig) | placed(rig, after=2.4)
    assert placed(rig, after=0.2) == {"ours": "n0"}


def beside_a_pod_that_is_in_their_way():
    rig = Rig(*nodes(1, gpu=8), m.pod("old", node="n0", gpu=4), theirs(gpu=8, status=TRIED))
    rig.now += 60
    return with_their_scheduler_at_work(rig)


def terminating(name, **spec):
    return m.pod(name, metadata={"deletionTimestamp": "2100-01-01T00:00:00Z"}, **spec)


def test_a_terminating_pods_room_counts_as_about_to_come_free():
    rig = beside_a_pod_that_is_in_their_way()
    rig.update(terminating("old", node="n0", gpu=4), m.pod("ours", gpu=4))
    assert not placed(rig, after=1) | placed(rig, after=8.9)
    assert placed(rig, after=0.2) == {"ours": "n0"}


def test_so_it_does_for_a_binding_that_has_yet_to_leave():
    rig = beside_a_pod_that_is_in_their_way()
    rig.update(m.pod("ours", gpu=4))
    assert placed(rig) == {"ours": "n0"}
    rig.update(terminating("old", node="n0", gpu=4))
    rig.now += 1
    assert rig.engine.binding_delay("default/ours") == 0.05


def test_once_it_has_gone_only_the_room_that_is_free_counts():
    rig = beside_a_pod_that_is_in_their_way()
    rig.update(m.pod("brief", node="n0", gpu=1), terminating("brief", node="n0", gpu=1))
    rig.delete(m.pod("brief", node="n0"))
    rig.update(m.pod("ours", gpu=4))
    assert placed(rig, after=1) == {"ours": "n0"}


@pytest.mark.parametrize(("gpus", "contended"), [(8, True), (16, False)])
def test_room_is_contended_if_their_pod_would_fit_the_empty_node(gpus, contended):
    rig = Rig(*nodes(1, gpu=8), m.pod("old", node="n0", gpu=4), theirs(gpu=gpus, status=TRIED))
    rig.update(m.pod("ours", gpu=4))
    assert placed(rig, after=60) == {"ours": "n0"}
    assert rig.engine.is_contended("default/ours") == contended


def test_a_binding_that_has_yet_to_leave_waits_if_their_pod_has_come_to_fit():
    rig = beside_a_pod_that_is_in_their_way()
    rig.update(m.pod("ours", gpu=4))
    assert placed(rig) == {"ours": "n0"}
    rig.now += 5
    rig.delete(m.pod("old", node="n0"))
    for seconds in (0, 9.5):
        rig.now += seconds
        assert rig.engine.binding_delay("default/ours") == 0.05
    rig.now += 0.5
    assert rig.engine.binding_delay("default/ours") == 0


def test_their_new_preemptor_may_take_other_room_than_its_own():
    rig = Rig(*nodes(2, gpu=8), m.pod("victim", node="n0", gpu=8))
    rig.now += 60
    rig.update(theirs(gpu=8, priority=9, status=TRIED | {"nominatedNodeName": "n0"}))
    rig.update(m.pod("ours", gpu=8))
    assert not placed(rig)
    assert placed(rig, after=2) == {"ours": "n1"}


@pytest.mark.parametrize(
    ("at_work", "cpu", "after", "contended"),
    [(True, "8", 0, True), (False, "8", 0, False), (True, "10m", 0, False), (True, "8", 10, False)],
)
def test_new_room_is_contended_while_their_scheduler_is_at_work(at_work, cpu, after, contended):
    rig = Rig(*nodes(1, cpu="64"), m.pod("ours", cpu=cpu))
    if at_work:
        with_their_scheduler_at_work(rig)
    assert placed(rig, after=after) == {"ours": "n0"}
    assert rig.engine.is_contended("default/ours") == contended
