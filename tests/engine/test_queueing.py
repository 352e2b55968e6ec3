"""Which pod is tried when."""

from collections import Counter

import pytest

from scheduler.engine.preemption.queueing_hints import ChanceToPreempt
from scheduler.engine.queue.queue import SAFETY_NET_SECONDS
from testkit import manifests as m
from testkit.engine import Rig

FULL = "0/1 nodes are available: 1 Insufficient cpu."


def created(second):
    return {"creationTimestamp": f"2026-01-01T00:00:{second:02}Z"}


def tried(decisions):
    return [name for name, _ in decisions]


def test_pods_go_by_priority_then_age_then_arrival():
    rig = Rig(
        m.node("n"),
        m.pod("young", metadata=created(9)),
        m.pod("old-z", metadata=created(1)),
        m.pod("old-a", metadata=created(1)),
        m.pod("urgent", metadata=created(30), priority=10),
    )
    assert tried(rig.step()) == ["urgent", "old-z", "old-a", "young"]


def test_other_schedulers_pods_hold_room_but_are_not_scheduled():
    rig = Rig(
        m.node("n"),
        m.pod("theirs", scheduler="default-scheduler"),
        m.pod("running", scheduler="default-scheduler", node="n", cpu="4"),
        m.pod("ours", cpu="1"),
    )
    assert rig.step() == [("ours", FULL)]


def test_a_gated_pod_is_not_tried_until_its_last_gate_goes():
    rig = Rig(m.node("n"), m.pod("p", schedulingGates=[{"name": "a"}, {"name": "b"}]))
    assert rig.step() == []
    rig.update(m.pod("p", schedulingGates=[{"name": "b"}]))
    assert rig.step(after=1000) == []
    assert rig.engine.seconds_until_due() is None
    rig.update(m.pod("p"))
    assert rig.step() == [("p", "n")]


def test_a_pod_waits_for_the_first_node():
    rig = Rig(m.pod("p"))
    assert rig.step() == [("p", "no nodes available to schedule pods")]
    rig.update(m.node("n"))
    assert rig.step() == [("p", "n")]


def test_changes_that_cannot_help_wake_nobody():
    small, big = m.pod("small", node="n", cpu="1"), m.pod("big", node="n", cpu="3")
    rig = Rig(m.node("n"), small, big, m.pod("p", cpu="2"))
    assert rig.step() == [("p", FULL)]

    rig.update(
        m.node("n", labels={"new": "label"}),
        m.node("tiny", cpu="1"),
        m.pod("bystander", node="n"),
        m.pod("p", cpu="2", metadata={"resourceVersion": "2"}),
        m.service("web"),
        m.namespace("other"),
    )
    rig.delete(small)
    assert rig.step(after=60) == []

    rig.delete(big)
    assert rig.step() == [("p", "n")]


DB = {"app": "db"}
PORT = [m.container(ports=[{"containerPort": 80, "hostPort": 80}])]
REPELLED = {"affinity": m.pod_anti_affinity(DB)}
TEAM = {"namespaceSelector": {"matchLabels": {"team": "x"}}}
SPREAD = {"labels": DB, "topologySpreadConstraints": [m.spread(DB)], "nodeSelector": {"ok": "y"}}
SPREAD["topologySpreadConstraints"][0]["nodeAffinityPolicy"] = "Ignore"
TWO_ZONES = [m.node("n", zone="a", labels={"ok": "y"}), m.node("far", zone="b")]
NODE, DB_POD = m.node("n"), m.pod("db", node="n", labels=DB)


@pytest.mark.parametrize(
    ("before", "pod", "verb", "change"),
    [
        pytest.param([m.node("n", cpu="1")], {"cpu": "2"}, "update", NODE, id="node grows"),
        pytest.param(
            [NODE, m.pod("x", node="n", cpu="4")],
            {"cpu": "2"},
            "update",
            m.pod("x", node="n", cpu="2"),
            id="pod shrinks",
        ),
        pytest.param(
            [NODE],
            {"nodeSelector": {"a": "b"}},
            "update",
            m.node("n", labels={"a": "b"}),
            id="node is labelled",
        ),
        pytest.param(
            [m.node("n", taints=[m.taint("t")])],
            {},
            "update",
            m.pod("p", tolerations=[m.toleration("t")]),
            id="pod gains a toleration",
        ),
        pytest.param(
            [NODE, m.pod("x", node="n", containers=PORT)],
            {"containers": PORT},
            "delete",
            m.pod("x"),
            id="port is freed",
        ),
        pytest.param(
            [NODE, DB_POD], REPELLED, "update", m.pod("db", node="n"), id="repelling pod relabelled"
        ),
        pytest.param(
            [NODE, m.pod("x", node="n", **REPELLED)],
            {"labels": DB},
            "delete",
            m.pod("x"),
            id="objector leaves",
        ),
        pytest.param(
            [m.node("n"), m.node("far", unschedulable=True), m.pod("db", node="far", labels=DB)],
            {"labels": DB, "affinity": m.pod_affinity(DB)},
            "delete",
            m.pod("db"),
            id="pod becomes the first of its group",
        ),
        pytest.param(
            [NODE, m.pod("db", namespace="other", node="n", labels=DB)],
            {"affinity": m.pod_affinity(DB, **TEAM)},
            "update",
            m.namespace("other", {"team": "x"}),
            id="namespace is labelled",
        ),
        pytest.param([*TWO_ZONES, DB_POD], SPREAD, "delete", TWO_ZONES[1], id="empty zone goes"),
        pytest.param(
            [*TWO_ZONES, DB_POD],
            SPREAD,
            "update",
            m.pod("db2", node="far", labels=DB),
            id="empty zone fills",
        ),
        pytest.param(
            [*TWO_ZONES, DB_POD],
            SPREAD,
            "update",
            m.pod("db", node="n", labels=DB, metadata={"deletionTimestamp": "2026-01-01"}),
            id="replica starts to terminate",
        ),
    ],
)
def test_a_change_that_helps_wakes_the_pod_at_once(before, pod, verb, change):
    rig = Rig(*before, m.pod("p", **pod))
    [(_, message)] = rig.step()
    assert "nodes are available" in message
    getattr(rig, verb)(change)
    assert rig.step() == [("p", "n")]


def test_a_deleted_service_lifts_a_default_constraint():
    rule = {"maxSkew": 1, "topologyKey": m.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    args = {"defaultingType": "List", "defaultConstraints": [rule]}
    config = {"profiles": [{"pluginConfig": [{"name": "PodTopologySpread", "args": args}]}]}
    rig = Rig(NODE, m.service("db"), m.pod("p", labels=DB), config=config)
    assert "missing required label" in rig.step()[0][1]
    rig.delete(m.service("db"))
    assert rig.step() == [("p", "n")]


def test_the_safety_net_retries_a_pod_that_nothing_woke():
    rig = Rig(m.node("n"), m.pod("p", cpu="9"))
    rig.step()
    assert rig.engine.seconds_until_due() == SAFETY_NET_SECONDS
    assert rig.step(after=SAFETY_NET_SECONDS - 1) == []
    assert rig.step(after=1) == [("p", FULL)]


def test_a_woken_pod_in_backoff_lets_its_equals_go_first():
    hog = m.pod("hog", node="n", cpu="4")
    rig = Rig(m.node("n"), hog, m.pod("woken", cpu="1"))
    rig.step()
    rig.delete(hog)
    rig.update(m.pod("fresh"))
    assert tried(rig.step()) == ["fresh", "woken"]


def test_more_important_pods_in_backoff_get_freed_room_first():
    hog = m.pod("hog", node="n", cpu="4", priority=9)
    rig = Rig(m.node("n"), hog, *(m.pod(f"high-{n}", cpu="2", priority=9) for n in (1, 2)))
    rig.step()
    rig.delete(hog)
    rig.update(m.pod("low", cpu="2"))
    assert rig.step() == [("high-1", "n"), ("high-2", "n"), ("low", FULL)]


def test_important_pods_woken_in_vain_do_not_starve_the_rest():
    hog = m.pod("hog", node="n", cpu="4", priority=9)
    rig = Rig(m.node("n"), hog, *(m.pod(f"high-{n}", cpu="4", priority=9) for n in range(50)))
    rig.step()
    rig.delete(hog)
    rig.update(m.pod("low"))
    assert tried(rig.step()).index("low") == 2


def test_a_step_ends_when_its_time_is_up():
    rig = Rig(m.node("n"), m.pod("a"), m.pod("b"))
    assert len(rig.engine.step(0)) == 1
    assert rig.engine.seconds_until_due() == 0


def test_pods_that_differ_only_in_an_index_label_are_judged_together(monkeypatch):
    rules = {"topologySpreadConstraints": [m.spread(DB)], "affinity": m.pod_affinity({"no": "pe"})}
    pods = [m.pod(f"p{n}", labels=DB | {"index": str(n)}, cpu="2", **rules) for n in range(20)]
    rig = Rig(m.node("small", cpu="1"), m.node("no-zone"), m.node("lonely", zone="a"), *pods)
    rig.step()
    asked = Counter()

    def counting_hint(rejector, change):
        return lambda pod: asked.update([rejector])

    (framework,) = rig.engine.frameworks
    for rejector in (ChanceToPreempt, *map(type, framework.filters)):
        monkeypatch.setattr(rejector, "queueing_hint", counting_hint)
    rig.update(m.namespace("new"))
    assert list(asked.values()) == [1] * 4
