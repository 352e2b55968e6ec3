"""Who is evicted, and what becomes of the room."""

from datetime import UTC, datetime

import pytest

from testkit import manifests as m
from testkit.engine import STRICT, Rig

FULL = "0/1 nodes are available: 1 Insufficient cpu."
WEB, DB = {"app": "web"}, {"app": "db"}
DAEMON = m.owned_by({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}})
SIZES = {"p": "1", "b": "2", "q": "1"}
PORT = [m.container(ports=[{"containerPort": 80, "hostPort": 80}])]


def running(name, node="a", cpu="4", priority=0, day=1, **fields):
    status = {"startTime": f"2026-01-{day:02}T00:00:00Z"}
    return m.pod(name, node=node, cpu=cpu, priority=priority, status=status, **fields)


def leaving(name, due=30, cpu="4", **fields):
    """A victim of an earlier preemption, whose grace period ends at `due` on the rig's clock."""
    why = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    deleted = {"deletionTimestamp": datetime.fromtimestamp(due, UTC).isoformat()}
    return m.pod(name, node="a", cpu=cpu, metadata=deleted, status={"conditions": [why]}, **fields)


def urgent(name="urgent", cpu="4", priority=100, **fields):
    return m.pod(name, cpu=cpu, priority=priority, **fields)


def evicted(decisions):
    return set().union(*(what for _, what in decisions if isinstance(what, set)))


def nominated(rig, name="urgent"):
    return rig.engine.cluster.nominations.node_of(f"default/{name}")


@pytest.mark.parametrize(
    ("cluster", "spec", "victims"),
    [
        pytest.param(
            [running("x", priority=5), running("y", "b", priority=1)], {}, "y", id="lowest priority"
        ),
        pytest.param(
            [running("x", cpu="2"), running("y", cpu="2"), running("z", "b")], {}, "z", id="fewest"
        ),
        pytest.param([running("x", day=2), running("y", "b")], {}, "x", id="latest start"),
        pytest.param(
            [running("x", day=9), m.pod("y", node="b", cpu="4")], {}, "y", id="not started yet"
        ),
        pytest.param(
            [
                running("x", cpu="2", priority=1),
                running("y", cpu="2"),
                running("z", "b", priority=9),
            ],
            {"cpu": "2"},
            "y",
            id="only as many as needed",
        ),
        pytest.param(
            [running("x", labels=WEB), running("y", "b", priority=9), m.budget("web", WEB, 0)],
            {},
            "y",
            id="budget before priority",
        ),
        pytest.param(
            [running("x", labels=WEB), running("y", "b", priority=100), m.budget("web", WEB, 0)],
            {},
            "x",
            id="a budget is no veto",
        ),
        pytest.param(
            [running("x", priority=100), running("y", "b", scheduler="other")],
            {},
            "y",
            id="any scheduler's pod",
        ),
        pytest.param(
            [
                running("x", cpu="0", containers=PORT),
                running("y", cpu="1"),
                running("z", "b", priority=100),
            ],
            {"containers": [m.container(cpu="1", ports=PORT[0]["ports"])]},
            "x",
            id="host port",
        ),
        pytest.param(
            [
                running("x", cpu="0", labels=DB),
                running("y", cpu="1"),
                running("z", "b", priority=100),
            ],
            {"cpu": "1", "affinity": m.pod_anti_affinity(DB)},
            "x",
            id="anti-affinity",
        ),
        pytest.param(
            [running("x", priority=100), running("y", "b", priority=101)], {}, "", id="no equals"
        ),
        pytest.param([running("x"), running("y", "b")], {"cpu": "5"}, "", id="never in vain"),
        pytest.param(
            [running("x"), running("y", "b")], {"preemptionPolicy": "Never"}, "", id="policy"
        ),
    ],
)
def test_the_choice_of_victims(cluster, spec, victims):
    rig = Rig(m.node("a"), m.node("b"), *cluster, urgent(**spec))
    assert evicted(rig.step()) == set(victims)


@pytest.mark.parametrize("daemon_day", [1, 9])
@pytest.mark.parametrize("same_node", [True, False])
@pytest.mark.parametrize("pin", [{"metadata": DAEMON}, {"nodeSelector": {m.HOSTNAME: "a"}}])
def test_a_movable_pod_goes_before_a_pinned_one_whichever_is_older(daemon_day, same_node, pin):
    nodes = [m.node("a", cpu="8")] if same_node else [m.node("a"), m.node("b")]
    movable = running("movable", "a" if same_node else "b", day=5)
    rig = Rig(*nodes, running("pinned", day=daemon_day, **pin), movable, urgent())
    assert evicted(rig.step()) == {"movable"}


def test_the_best_of_hundreds_of_nodes_is_found_every_time():
    nodes = [m.node(f"n{n}") for n in range(400)]
    pods = [running(f"p{n}", f"n{n}", priority=1 if n == 321 else 2) for n in range(400)]
    for seed in range(3):
        assert evicted(Rig(*nodes, *pods, urgent(), seed=seed).step()) == {"p321"}


def test_preemption_can_be_turned_off():
    config = {"profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}]}
    assert Rig(m.node("a"), running("x"), urgent(), config=config).step() == [("urgent", FULL)]


@pytest.fixture
def rig():
    """`urgent` is nominated, and of its two victims `x` has gone."""
    rig = Rig(m.node("a"), running("x", cpu="2"), running("y", cpu="2"), urgent())
    assert rig.step() == [("urgent", FULL), ("urgent", {"x", "y"})]
    rig.delete(running("x"))
    return rig


def test_the_room_is_held_against_lower_and_equal_priorities(rig):
    rig.update(m.pod("low", cpu="1"), urgent("equal", cpu="1"))
    decisions = rig.step()
    assert (dict(decisions)["low"], evicted(decisions)) == (FULL, set())
    rig.delete(running("y"))
    assert dict(rig.step())["urgent"] == "a"


def test_a_more_important_pod_takes_the_room_and_the_nomination_is_cleared(rig):
    rig.update(urgent("more", cpu="2", priority=200))
    assert dict(rig.step())["more"] == "a"
    assert nominated(rig) == ""


def test_a_preemptor_evicts_no_more_while_its_victims_go(rig):
    rig.update(m.node("b"), running("tempting", "b", priority=-5))
    assert evicted(rig.step(after=3600)) == set()
    assert nominated(rig) == "a"


@pytest.mark.parametrize("end", ["cordon", "node deleted", "another scheduler's pod"])
def test_a_nomination_is_cleared_when_its_plan_dies(rig, end):
    rig.step()
    if end == "cordon":
        rig.update(m.node("a", unschedulable=True))
    elif end == "node deleted":
        rig.delete(m.node("a"))
    else:
        rig.update(running("theirs", cpu="1", priority=100, scheduler="other"))
    rig.step()
    assert nominated(rig) == ""


def test_deleting_a_preemptor_frees_its_room(rig):
    rig.update(m.pod("low", cpu="1"))
    rig.step()
    rig.delete(urgent())
    assert rig.step() == [("low", "a")]


def test_a_preemptor_takes_room_that_appears_elsewhere_first(rig):
    rig.update(m.node("b"))
    assert rig.step() == [("urgent", "b")]
    assert nominated(rig) == ""


def test_two_small_preemptors_share_one_big_victim():
    rig = Rig(m.node("a"), m.node("b"), running("x"), running("y", "b"))
    rig.update(urgent("one", cpu="2"), urgent("two", cpu="2"))
    assert len(evicted(rig.step())) == 1
    assert nominated(rig, "one") == nominated(rig, "two") != ""


def test_a_new_leader_keeps_a_stored_nomination():
    rig = Rig(
        m.node("a"),
        leaving("y", cpu="2"),
        urgent("equal", cpu="1"),
        urgent(status={"nominatedNodeName": "a"}),
    )
    decisions = rig.step()
    assert evicted(decisions) == set()
    assert dict(decisions)["equal"].startswith(FULL)
    assert nominated(rig) == "a"


def test_a_victim_that_cannot_be_evicted_is_passed_over():
    rig = Rig(m.node("a"), m.node("b"), running("x"), running("y", "b", priority=1), urgent())
    assert evicted(rig.step()) == {"x"}
    rig.engine.eviction_failed("default/x", "denied")
    assert rig.step() == [("urgent", "denied")]
    assert evicted(rig.step(after=1)) == {"y"}

    rig.engine.eviction_failed("default/y", "denied")
    assert evicted(rig.step(after=10)) == set()
    assert evicted(rig.step(after=10)) == {"x"}


def test_a_victim_that_stayed_for_anothers_sake_is_not_passed_over():
    pods = [running(name, cpu="2", day=day) for day, name in enumerate("zxy", 1)]
    rig = Rig(m.node("a", cpu="6"), *pods, urgent())
    assert evicted(rig.step()) == {"x", "y"}
    rig.engine.eviction_failed("default/y", None)
    rig.engine.eviction_failed("default/x", "denied")
    assert evicted(rig.step(after=1)) == {"y", "z"}


def test_a_pod_is_woken_when_an_eviction_would_now_be_enough():
    peer = running("peer", cpu="2", priority=100)
    rig = Rig(m.node("a"), peer, running("x", cpu="2"), urgent())
    assert evicted(rig.step()) == set()
    rig.delete(peer)
    assert evicted(rig.step()) == {"x"}


def web_cluster(allowed):
    nodes = [m.node(name) for name in "abc"]
    return [*nodes, *(running(n, n, labels=WEB) for n in "abc"), m.budget("web", WEB, allowed)]


def test_strict_budgets_hold_against_several_preemptions_at_once():
    rig = Rig(*web_cluster(1), urgent("one"), urgent("two"), config=STRICT)
    decisions = rig.step()
    [victim] = evicted(decisions)
    assert dict(decisions)["two"].endswith("would not violate a PodDisruptionBudget.")

    # A status from before the eviction still shows one to spare.
    stale = m.budget("web", WEB, 1)
    stale["metadata"]["resourceVersion"] = "2"
    rig.update(stale)
    assert evicted(rig.step()) == set()

    rig.delete(running(victim))
    rig.update(m.budget("web", WEB, 0))
    assert evicted(rig.step()) == set()
    rig.update(m.budget("web", WEB, 1))
    assert len(evicted(rig.step())) == 1


@pytest.mark.parametrize(
    "budgets",
    [[m.budget("all", {}, 0)], [m.budget("one", WEB, 9), m.budget("other", WEB, 9)]],
    ids=["empty selector", "two budgets"],
)
def test_strict_budgets_are_read_as_the_eviction_api_reads_them(budgets):
    cluster = m.node("a"), running("x", labels=WEB), *budgets, urgent()
    assert evicted(Rig(*cluster).step()) == {"x"}
    assert evicted(Rig(*cluster, config=STRICT).step()) == set()


def test_a_strict_budget_of_one_allows_whichever_pod_is_needed():
    pods = running("small", cpu="1", labels=WEB), running("big", cpu="3", labels=WEB, day=2)
    rig = Rig(m.node("a"), *pods, m.budget("web", WEB, 1), urgent(cpu="3"), config=STRICT)
    assert evicted(rig.step()) == {"big"}


def test_in_a_wave_of_preemptions_a_victims_end_wakes_its_own_preemptor_alone():
    nodes = [m.node(f"n{n}") for n in range(20)]
    victims = [running(f"v{n}", f"n{n}") for n in range(20)]
    rig = Rig(*nodes, *victims, *(urgent(f"u{n}") for n in range(20)))
    assert len(evicted(rig.step())) == 20
    for victim in victims:
        rig.delete(victim)
        assert [node for _, node in rig.step()] == [victim["spec"]["nodeName"]]


def test_a_nominated_pod_already_repels_what_its_anti_affinity_forbids():
    rig = Rig(m.node("a"), running("x", cpu="3"), urgent(cpu="2", affinity=m.pod_anti_affinity(DB)))
    rig.step()
    rig.update(m.pod("db", labels=DB))
    assert "existing pods anti-affinity" in dict(rig.step())["db"]
    rig.delete(urgent())
    assert rig.step() == [("db", "a")]


def test_a_victim_that_has_refused_goes_first_so_that_no_other_goes_for_nothing():
    rig = Rig(m.node("a"), running("x", cpu="2"), running("y", cpu="2"), urgent())
    assert evicted(rig.step()) == {"x", "y"}
    rig.engine.eviction_failed("default/x", "denied")
    rig.delete(running("y"))
    rig.update(running("y2", cpu="2"))
    for _ in range(3):
        assert evicted(rig.step(after=10) + rig.step(after=10)) == {"x"}
        rig.engine.eviction_failed("default/x", "denied")

    assert evicted(rig.step(after=10) + rig.step(after=10)) == {"x"}
    rig.delete(running("x"))
    assert evicted(rig.step()) == {"y2"}


def test_a_preemptor_that_cannot_be_bound_evicts_ever_more_rarely():
    rig, times = Rig(m.node("a"), running("x"), urgent()), []
    while rig.now < 900:
        if evicted(rig.step(after=10)):
            times.append(rig.now)
            rig.delete(running("x"))
            assert rig.step() == [("urgent", "a")]
            rig.engine.bind_failed("default/urgent", "denied")
            rig.update(running("x"))
    assert times == [10, 20, 50, 140, 350, 800]


@pytest.mark.parametrize(("due", "victims"), [(30, ""), (86400, "y"), (-301, "y")])
def test_a_pod_that_is_already_going_is_counted_on_only_if_it_is_due_soon(due, victims):
    rig = Rig(m.node("a"), m.node("b"), leaving("x", due), running("y", "b", priority=-5), urgent())
    assert evicted(rig.step()) == set(victims)


def test_a_preemptor_gives_up_on_a_victim_that_never_goes():
    rig = Rig(m.node("a"), m.node("b"), leaving("x"), running("y", "b"), urgent())
    assert evicted(rig.step() + rig.step(after=59)) == set()
    assert rig.engine.seconds_until_due() == 1
    assert evicted(rig.step(after=1)) == {"y"}


@pytest.mark.parametrize(
    ("pods", "budgets", "victim"),
    [
        pytest.param(
            [running(n, cpu=c, day=d, labels=WEB) for d, (n, c) in enumerate(SIZES.items(), 1)],
            [m.budget("web", WEB, 1)],
            "b",
            id="one large pod, not two small",
        ),
        pytest.param(
            [running("x", cpu="2"), running("y", cpu="2", day=2, labels=WEB)],
            [m.budget("one", WEB, 9), m.budget("other", WEB, 9)],
            "x",
            id="the neighbour of a pod with two budgets",
        ),
        pytest.param(
            [m.pod("x", node="a", cpu="4", labels=WEB, status={"phase": "Pending"})],
            [m.budget("web", WEB, 0)],
            "x",
            id="a pod that has not started",
        ),
    ],
)
def test_strict_budgets_allow(pods, budgets, victim):
    rig = Rig(m.node("a"), *pods, *budgets, urgent(cpu="2"), config=STRICT)
    assert evicted(rig.step()) == {victim}


def test_a_strict_budget_whose_status_never_moves_is_believed_again():
    rig = Rig(*web_cluster(1), urgent("one"), urgent("two"), config=STRICT)
    assert len(evicted(rig.step())) == 1
    assert len(evicted(rig.step(after=121))) == 1


def test_a_pod_whose_victims_keep_coming_back_to_its_zone_pauses():
    zones = {"a": "one", "b": "one", "c": "two"}
    nodes = [m.node(name, zone=zone, unschedulable=name == "c") for name, zone in zones.items()]
    replica = running("web-0", cpu="1", labels=WEB)
    rig = Rig(*nodes, replica, urgent(labels=WEB, topologySpreadConstraints=[m.spread(WEB)]))
    for turn, node in enumerate("ba"):
        assert evicted(rig.step(after=10)) == {f"web-{turn}"}
        rig.delete(replica)
        rig.update(replica := running(f"web-{turn + 1}", node, cpu="1", labels=WEB))
    rig.step(after=10)
    rig.delete(replica)
    rig.update(running("web-3", "b", cpu="1", labels=WEB))
    [(_, message)] = rig.step(after=10)
    assert "preemption: paused" in message
