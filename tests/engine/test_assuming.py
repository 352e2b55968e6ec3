"""From the decision to the watch's confirmation, and what can go wrong on the way."""

import pytest

from scheduler.plugins.image_locality import ImageLocality
from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import reasons

FULL = "0/1 nodes are available: 1 Insufficient cpu."


@pytest.fixture
def rig():
    """`first` is assumed on the only node, and `second` waits for its room."""
    rig = Rig(m.node("n"), m.pod("first", cpu="4"), m.pod("second", cpu="4"))
    assert rig.step() == [("first", "n"), ("second", FULL)]
    return rig


def test_an_assumption_never_expires(rig):
    assert rig.step(after=3600) == [("second", FULL)]


def test_a_stale_watch_event_does_not_schedule_an_assumed_pod_again(rig):
    rig.update(m.pod("first", cpu="4", labels={"edited": "yes"}))
    assert rig.step() == []


def test_a_refused_bind_frees_the_room_and_is_reported(rig):
    rig.engine.bind_failed("default/first", "denied")
    assert rig.step() == [("first", "denied"), ("second", "n")]


@pytest.mark.parametrize("how", ["deleted", "held by a finalizer"])
def test_deleting_an_assumed_pod_frees_the_room(rig, how):
    if how == "deleted":
        rig.delete(m.pod("first"))
    else:
        rig.update(m.pod("first", cpu="4", metadata={"deletionTimestamp": "2026-01-01"}))
    rig.engine.bind_failed("default/first", "late")
    assert rig.step() == [("second", "n")]


def test_a_pod_bound_elsewhere_by_someone_else_frees_the_room(rig):
    rig.engine.bound("default/first", "other")
    assert rig.step() == [("second", "n")]


def test_a_pod_created_again_under_its_name_is_another_pod(rig):
    rig.update(m.pod("first", cpu="4", metadata={"uid": "reborn"}))
    assert rig.step() == [("first", FULL)]


def test_a_node_that_returns_still_has_its_pods(rig):
    rig.delete(m.node("n"))
    rig.update(m.node("n"), m.pod("third", cpu="1"))
    assert rig.step() == [("third", FULL)]


def test_refused_binds_back_off_doubling_up_to_the_limit():
    config = {"podInitialBackoffSeconds": 2, "podMaxBackoffSeconds": 7}
    rig = Rig(m.node("n"), m.pod("p"), config=config)
    rig.step()
    for wait in (2, 4, 7, 7):
        rig.engine.bind_failed("default/p", "denied")
        rig.update(m.node(f"cordoned-{rig.now}", unschedulable=True))
        assert rig.step(after=wait - 0.5) == [("p", "denied")]
        assert rig.step(after=0.5) == [("p", "n")]


def test_a_fault_in_a_plugin_stops_only_the_pod_that_met_it(monkeypatch):
    score = ImageLocality.score
    monkeypatch.setattr(
        ImageLocality,
        "score",
        lambda self, p, rows: 1 / 0 if p.name == "bad" else score(self, p, rows),
    )
    rig = Rig(m.node("a"), m.node("b"), m.pod("bad"), m.pod("good"))
    (_, message), (_, node) = rig.step()
    assert message == "plugin ImageLocality failed in score: ZeroDivisionError; see Berth's log"
    assert node in ("a", "b")


def test_ties_fall_on_every_node():
    nodes = [m.node(name) for name in "abc"]
    assert {Rig(*nodes, m.pod("p"), seed=s).step()[0][1] for s in range(30)} == set("abc")


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"workloadRef": {"name": "gang"}}, "spec.workloadRef"),
        ({"schedulingGroup": {"otherKindOfGroup": "gang"}}, "spec.schedulingGroup"),
        ({"tolerations": "all"}, "spec.tolerations"),
        ({"cpu": "lots"}, "'lots' is not a quantity"),
    ],
)
def test_a_pod_that_berth_cannot_evaluate_waits_and_is_told_why(spec, field):
    rig = Rig(m.node("n"), m.pod("odd", **spec), m.pod("plain"))
    (_, message), plain = rig.step()
    assert message.startswith("0/1 nodes are available: Berth does not evaluate ")
    assert field in message
    assert plain == ("plain", "n")


@pytest.mark.parametrize(
    "odd", [{"workloadRef": {"name": "gang"}}, {"tolerations": [m.toleration("x")] * 501}]
)
def test_autoscalers_add_no_node_for_a_pod_that_berth_would_never_place(odd):
    def with_an_odd_member(name, least):
        labels = m.member_of(name, least)
        big = [m.pod(f"{name}-{index}", labels=labels, cpu="64") for index in range(2)]
        return *big, m.pod(f"{name}-odd", labels=labels, **odd)

    gangs = *with_an_odd_member("needed", 3), *with_an_odd_member("spare", 2)
    told = reasons(Rig(m.node("n"), m.pod("alone", **odd), *gangs))
    assert len(told) == 7
    assert {name for name in told if told[name] == "Unschedulable"} == {"spare-0", "spare-1"}


def test_volumes_that_do_not_constrain_placement_are_no_obstacle():
    sources = "configMap", "secret", "emptyDir", "projected", "hostPath", "nfs", "csi", "image"
    rig = Rig(m.node("n"), m.pod("p", volumes=[{"name": s.lower(), s: {}} for s in sources]))
    assert rig.step() == [("p", "n")]
