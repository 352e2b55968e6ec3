"""What the engine does around a third-party plugin, and that its faults cost one pod."""

import json
import math
import sys
from asyncio import CancelledError
from random import Random

import numpy as np
import pytest
from msgspec import Struct

from berth_scheduler import Filter, Kind, Rejection, Scorer
from scheduler.config.load import parse_configuration
from scheduler.config.registry import Registry
from scheduler.engine.engine import Engine
from scheduler.engine.instructions import Bind, MarkUnschedulable
from scheduler.framework.third_party import ThirdParty
from scheduler.plugins.inter_pod_affinity import InterPodAffinity
from scheduler.service.webhook.emptiness import why_never
from testkit import gangs
from testkit import manifests as m
from testkit.engine import Rig
from testkit.plugins import enabling


def rig_with(plugin, *manifests):
    rig, adapter = Rig(), ThirdParty.of(plugin.__name__, plugin)
    rig.configuration = parse_configuration(enabling(adapter.name), registry=Registry(adapter))
    rig.engine = Engine(rig.configuration, lambda: rig.now, Random(0))
    rig.update(*manifests)
    return rig


class Switch(Struct):
    on: bool = False


SWITCHES = Kind("example.com/v1", "Switch", "switches", spec=Switch)


def switch(name, on):
    return SWITCHES.decode(json.dumps({"metadata": {"name": name}, "spec": {"on": on}}).encode())


class Switched(Filter):
    watches = (SWITCHES,)

    def filter(self, pod):
        if "switched" in pod.labels:
            switches = self.cluster.objects(SWITCHES)
            on = self.cluster.nodes.map(lambda node: switches.get(node.name, Switch()).on)
            yield Rejection("node(s) were off", ~on)


class OneANode(Filter):
    def filter(self, pod):
        if "alone" in pod.labels:
            yield Rejection("node(s) had one", self.cluster.count_pods({"alone": "yes"}) > 0)


SWITCHED, ALONE = {"switched": "yes"}, {"alone": "yes"}


def test_a_change_to_a_watched_object_wakes_the_pods_that_were_rejected():
    rig = rig_with(Switched, m.node("a"), m.node("b"), m.pod("p", labels=SWITCHED))
    assert rig.step() == [("p", "0/2 nodes are available: 2 node(s) were off.")]
    rig.engine.update(switch("b", True))
    assert rig.step(1) == [("p", "b")]


def test_an_object_that_does_not_match_its_type_stops_the_pods_that_read_it():
    rig = rig_with(Switched, m.node("a"), m.pod("p", labels=SWITCHED), m.pod("q"))
    rig.engine.update(switch("a", "maybe"))
    [(_, message), other] = rig.step()
    assert message.endswith("one of the switches does not match the plugin's type")
    assert other == ("q", "a")


def test_a_loop_passes_over_a_tenants_object_that_does_not_match():
    kind = Kind("example.com/v1", "Switch", "switches", spec=Switch, namespaced=True)
    rig = rig_with(type("Loops", (Switched,), {"watches": (kind,)}))
    for namespace, on in (("good", True), ("bad", "maybe")):
        written = {"metadata": {"name": "s", "namespace": namespace}, "spec": {"on": on}}
        rig.engine.update(kind.decode(json.dumps(written).encode()))
    assert dict(rig.engine.cluster.objects(kind)) == {"good/s": Switch(True)}


def test_a_spec_may_hold_what_cannot_be_compared_or_may_exit():
    class Odd(Struct):
        values: list[int]

        def __post_init__(self):
            self.values = np.array(self.values or sys.exit())

    kind = Kind("example.com/v1", "Odd", "odds", spec=Odd)
    rig = rig_with(type("Reads", (Switched,), {"watches": (kind,)}))
    for values in ([1, 2], [], [1, 3], [1, 4]):
        written = {"metadata": {"name": "x"}, "spec": {"values": values}}
        rig.engine.update(kind.decode(json.dumps(written).encode()))
    assert rig.engine.cluster.objects(kind)["x"].values.tolist() == [1, 4]


def test_a_pod_that_the_plugin_did_not_reject_is_not_woken_for_it():
    low = m.pod("low", node="a", cpu="1", priority=-1)
    rig = rig_with(Switched, m.node("a"), low, m.pod("huge", cpu="99"))
    rig.step()
    rig.engine.update(switch("a", True))
    assert rig.step(20) == []


def test_no_pod_is_evicted_to_satisfy_the_filter():
    low = m.pod("low", node="a", labels=ALONE, priority=-1)
    [(_, message)] = rig_with(OneANode, m.node("a"), low, m.pod("p", labels=ALONE)).step()
    assert message.endswith("let this pod fit. No pod is evicted to satisfy OneANode.")


def test_a_preemptor_evicts_once_the_filter_relents_on_a_node_that_is_also_full():
    low = m.pod("low", node="a", cpu="4", priority=-1)
    rig = rig_with(Switched, m.node("a"), low, m.pod("p", cpu="4", labels=SWITCHED))
    assert len(rig.step()) == 1
    rig.engine.update(switch("a", True))
    assert rig.step(1)[-1] == ("p", {"low"})


def test_a_nominated_pod_counts():
    low = m.pod("low", node="a", cpu="3", priority=-1)
    rig = rig_with(OneANode, m.node("a"), low, m.pod("first", cpu="2", labels=ALONE))
    assert rig.step()[-1] == ("first", {"low"})
    rig.update(m.pod("second", labels=ALONE))
    assert "1 node(s) had one" in rig.step()[0][1]


def test_a_gangs_earlier_members_count():
    members = [m.pod(f"g-{n}", labels=m.member_of("g", 3) | ALONE) for n in range(3)]
    rig = rig_with(OneANode, *gangs.nodes(2), *members)
    assert gangs.placed(rig) == {}
    rig.update(m.node("third"))
    assert len(set(gangs.placed(rig, 20).values())) == 3


def test_the_score_counts_on_gpu_nodes_and_comes_before_packing():
    class Emptiest(Scorer):
        def score(self, pod, rows):
            return self.cluster.free(m.GPU)[rows]

    cluster = m.node("used", gpu=8), m.node("whole", gpu=8), m.pod("x", node="used", gpu=4)
    assert Rig(*cluster, m.pod("p", gpu=1)).step() == [("p", "used")]
    assert rig_with(Emptiest, *cluster, m.pod("p", gpu=1)).step() == [("p", "whole")]


def test_the_webhook_skips_the_filter():
    rig, pod = rig_with(Switched, m.node("a")), m.record(m.pod("p", labels=SWITCHED))
    assert why_never(rig.configuration.profiles[0], rig.engine.cluster, pod) is None


def test_only_listed_annotations_are_decoded_and_a_change_to_one_wakes_the_pod():
    class Approved(Filter):
        annotations = ("example.com/approved",)

        def filter(self, pod):
            if dict(pod.annotations) != {"example.com/approved": "yes"}:
                yield Rejection("the pod is not approved", None)

    def pod(**annotations):
        written = {f"example.com/{key}": value for key, value in annotations.items()}
        return m.pod("p", metadata={"annotations": written})

    rig = rig_with(Approved, m.node("a"), pod(other="x"))
    assert rig.step() == [("p", "0/1 nodes are available: the pod is not approved.")]
    rig.update(pod(other="x", approved="yes"))
    assert rig.step(1) == [("p", "a")]


def test_a_label_that_no_node_has_any_more_is_not_asked_about():
    class Numbered(Filter):
        def filter(self, pod):
            yield Rejection("small", self.cluster.nodes.label("n").map(lambda n: int(n or 0) < 2))

    nodes = m.node("a", labels={"n": "two"}), m.node("b", labels={"n": "1"})
    rig = rig_with(Numbered, *nodes, m.node("c", labels={"n": "3"}), m.pod("p"))
    assert "plugin Numbered failed in filter: ValueError" in rig.step()[0][1]
    rig.update(m.node("a", labels={"n": "1"}))
    assert rig.step(1) == [("p", "c")]


def scribble(plugin, pod, rows=None):
    for array in (plugin.cluster.free("cpu"), plugin.cluster.allocatable("cpu"), rows):
        if array is not None:
            array[:] = 0
    pod.labels["scribbled"] = "yes"


def everywhere(plugin):
    return np.ones_like(plugin.cluster.free("cpu"), bool)


FILTERS = {
    "KeyError; see": lambda self, pod: {}["a secret"],
    "PluginExitError; see": lambda self, pod: sys.exit(1),
    "PluginExitError; see Berth": lambda self, pod: (_ for _ in ()).throw(CancelledError),
    "lacks that Kind in its watches": lambda self, pod: self.cluster.objects(SWITCHES),
    "lacks that in its annotations": lambda self, pod: pod.annotations.get("example.com/price"),
    "returned an array of bool": lambda self, pod: everywhere(self),
    "TypeError; see": scribble,
    "returned a value of type bool": lambda self, pod: False,
    "yielded a value of type tuple": lambda self, pod: [("why", everywhere(self))],
    "reason must be some text": lambda self, pod: [Rejection(everywhere(self), "why")],
    "is an array of float64": lambda self, pod: [Rejection("why", self.cluster.free("cpu"))],
    "with the shape (1,)": lambda self, pod: [Rejection("why", [True])],
    "more than 100": lambda self, pod: iter(lambda: Rejection("why", None), None),
}
SCORES = {
    "ZeroDivisionError; see": lambda self, pod, rows: 1 / 0,
    "TypeError; see": scribble,
    "the score 101, outside": lambda self, pod, rows: 101,
    "the score -1, outside": lambda self, pod, rows: [0, -1],
    "the score nan, outside": lambda self, pod, rows: np.full(2, np.nan),
    "2 numbers, one for each of rows": lambda self, pod, rows: self.cluster.free("cpu") * 0,
    "an array of str": lambda self, pod, rows: "high",
}


def faulty(method, fault):
    def call(self, pod, *rest):
        return fault(self, pod, *rest) if pod.name.startswith("cursed") else None

    def fine(self, *_):
        return None

    return type("Faulty", (Filter, Scorer), {"filter": fine, "score": fine, method: call})


@pytest.mark.parametrize(
    ("method", "words", "fault"),
    [*(("filter", *each) for each in FILTERS.items()), *(("score", *e) for e in SCORES.items())],
)
def test_a_fault_costs_only_that_pod_and_names_the_plugin(method, words, fault):
    pods = (m.pod(name, cpu="1") for name in ("before", "cursed", "after"))
    rig = rig_with(faulty(method, fault), *gangs.nodes(2), *pods)
    before, cursed, after = rig.engine.step(math.inf)
    assert (type(before), type(after), cursed.reason) == (Bind, Bind, "SchedulerError")
    assert cursed.message.startswith(f"plugin Faulty failed in {method}: ")
    assert words in cursed.message
    assert "secret" not in cursed.message


def test_a_constructor_that_raises_costs_the_pods_until_it_works():
    class Late(Filter):
        ready = False

        def __init__(self, *arguments):
            super().__init__(*arguments)
            assert self.ready

        def filter(self, pod):
            return ()

    rig = rig_with(Late, m.node("a"), m.pod("p"))
    assert rig.step()[0][1].startswith("plugin Late failed in filter: AssertionError")
    Late.ready = True
    assert rig.step(1) == [("p", "a")]


@pytest.mark.parametrize(("method", "faults"), [("filter", FILTERS), ("score", SCORES)])
@pytest.mark.parametrize("minimum", [2, 3])
def test_a_gang_starts_without_a_faulty_member_if_it_can_spare_one(method, faults, minimum):
    members = (m.pod(name, labels=m.member_of("g", minimum)) for name in ("cursed", "b", "c"))
    rig = rig_with(faulty(method, next(iter(faults.values()))), *gangs.nodes(2), *members)
    rig.update(m.pod("other"))
    orders = rig.engine.step(math.inf)
    bound = {each.pod.name for each in orders if isinstance(each, Bind)}
    assert bound == ({"b", "c", "other"} if minimum == 2 else {"other"})
    failed = [each for each in orders if isinstance(each, MarkUnschedulable)]
    assert {each.pod.name for each in failed} == {"cursed", "b", "c", "other"} - bound
    assert all("plugin Faulty" in each.message for each in failed)


def test_a_gang_takes_the_room_that_was_made_for_it_though_its_score_fails():
    low = [m.pod(f"low{n}", node=f"n{n}", cpu="4", priority=-1) for n in range(2)]
    plugin = faulty("score", next(iter(SCORES.values())))
    rig = rig_with(plugin, *gangs.nodes(2), *low, *gangs.gang("cursed", 2, 2, cpu="3"))
    assert gangs.victims(rig) == {"low0", "low1"}
    rig.delete(*low)
    assert gangs.placed(rig, 1).keys() == {"cursed-0", "cursed-1"}


@pytest.mark.parametrize("seconds", [1, 40])
def test_a_preemptor_keeps_its_room_through_a_fault_but_not_for_long(seconds):
    class Flaky(Filter):
        failing = False

        def filter(self, pod):
            assert not (self.failing and pod.name == "p")

    low = m.pod("low", node="a", cpu="4", priority=-1)
    rig = rig_with(Flaky, m.node("a"), low, m.pod("p", cpu="4"))
    assert gangs.victims(rig) == {"low"}
    Flaky.failing = True
    rig.delete(low)
    rig.update(m.pod("replacement", cpu="4", priority=-1))
    assert gangs.placed(rig, 1) == {}
    assert gangs.placed(rig, seconds) == ({} if seconds == 1 else {"replacement": "a"})


def test_a_third_party_plugins_other_methods_are_its_own():
    def fail(*_):
        raise AssertionError

    internal = [name for name in (*vars(Filter), *vars(Scorer)) if not name.startswith("_")]
    odd = type("Odd", (OneANode,), {name: fail for name in internal if name != "filter"})
    rig = rig_with(odd, m.node("a"), *(m.pod(name, labels=ALONE) for name in "pq"))
    assert rig.step() == [("p", "a"), ("q", "0/1 nodes are available: 1 node(s) had one.")]


BUILT_IN_METHODS = [
    *("pre_filter", "filter", "score", "signature", "pod_events", "queueing_hint"),
    *("affected_by_nominated", "required_pods", "role", "relax", "is_preference", "passes_on"),
]


@pytest.mark.parametrize("method", BUILT_IN_METHODS)
def test_an_exception_in_any_method_of_a_built_in_plugin_affects_no_other_pod(method, monkeypatch):
    sound, calls = getattr(InterPodAffinity, method), []

    def broken(self, subject, *rest):
        if getattr(subject, "name", "").startswith("fine"):
            return sound(self, subject, *rest)
        calls.append(subject)
        raise RuntimeError

    monkeypatch.setattr(InterPodAffinity, method, broken)
    apart, near = m.pod_anti_affinity({"app": "x"}), m.pod_affinity({"app": "near"})
    rig = Rig(*gangs.nodes(2, gpu=8), m.pod("theirs", scheduler="other", gpu=8))
    rig.update(*(m.pod(f"x{n}", node=f"n{n}", labels={"app": "x"}) for n in range(2)))
    rig.update(m.pod("fine-nominee", status={"nominatedNodeName": "n0"}, scheduler="other"))
    rig.update(m.pod("fine-waits", affinity=apart), m.pod("waits", affinity=apart))
    rig.update(m.pod("fine-first", labels={"app": "near"}), m.pod("beside", affinity=near))
    rig.update(m.pod("gpu", gpu=1), *gangs.gang("g", 2, 2))
    placed = gangs.placed(rig)
    rig.update(*(m.pod(f"late{n}", scheduler="other", node=f"n{n}") for n in range(2)))
    rig.delete(m.pod("x0"))
    for _ in range(6):
        placed |= gangs.placed(rig, 11)
    assert calls
    assert {"fine-first", "fine-waits"} <= placed.keys()
