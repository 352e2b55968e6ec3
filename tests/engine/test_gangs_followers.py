"""Exclusive topology, in which a pod set's other pods are created once its leader is bound."""

from collections import Counter

import pytest

from testkit import conventions as c
from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import holder, job, placed, reasons, victims
from testkit.generate.changes import merged
from testkit.leftovers import leftovers
from testkit.racks import rack_of, racks, racks_used

ALL_MARKS = ["none", "labels", "Volcano"]


def exclusive_affinity(name):
    """With its own set, and away from every other."""
    others = [
        {"key": "set", "operator": "Exists"},
        {"key": "set", "operator": "NotIn", "values": [name]},
    ]
    term = {"topologyKey": c.RACK, "labelSelector": {"matchExpressions": others}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return m.pod_affinity({"set": name}, c.RACK) | apart


class PodSet:
    """What JobSet or LeaderWorkerSet makes for one Job or group, whose gang needs `minimum`."""

    def __init__(self, operator, name="x", size=3, mark="labels", minimum=None, **spec):
        self.operator, self.name, self.size, self.mark = operator, name, size, mark
        self.minimum, self.spec = minimum or size, {"cpu": "4"} | spec
        self.job = merged(m.job(name, size), {"metadata": {"uid": name}})
        self.objects = [self.job] if operator == "JobSet" else []
        if mark == "Volcano":
            self.objects.append(c.volcano_group("g", self.minimum))
        self.leader = self._pod(0, affinity=exclusive_affinity(name))

    def followers(self, leaders_node, **spec):
        selector = {c.RACK: rack_of(leaders_node)}
        return [self._pod(i, nodeSelector=selector, **spec) for i in range(1, self.size)]

    def _pod(self, index, **spec):
        labels = {"set": self.name} | (
            m.member_of("g", self.minimum) if self.mark == "labels" else {}
        )
        if self.operator == "JobSet":
            labels["batch.kubernetes.io/job-completion-index"] = str(index)
            notes, spec["metadata"] = (
                {f"alpha.{c.JOB_SET}/exclusive-topology": c.RACK},
                m.owned_by(self.job),
            )
        else:
            labels |= {f"{c.LWS}/name": "llm", f"{c.LWS}/group-index": self.name}
            labels[f"{c.LWS}/worker-index"] = str(index)
            notes = {f"{c.LWS}/exclusive-topology": c.RACK, f"{c.LWS}/size": str(self.size)}
        pod = c.annotated(m.pod(f"{self.name}-{index}", labels=labels, **self.spec | spec), notes)
        return c.in_volcano_group(pod, "g") if self.mark == "Volcano" else pod


def on(pod, node_name):
    return pod | {"spec": pod["spec"] | {"nodeName": node_name}}


def intruder(rack, name="intruder"):
    return m.pod(name, cpu="4", nodeSelector={c.RACK: rack})


OPERATORS = pytest.mark.parametrize("operator", ["JobSet", "LeaderWorkerSet"])


@OPERATORS
@pytest.mark.parametrize("mark", ALL_MARKS)
def test_a_leader_goes_where_its_followers_fit_and_their_room_is_kept(operator, mark):
    pods = PodSet(operator, mark=mark)
    rig = Rig(*racks(a=2, b=3, c=1), *pods.objects, pods.leader)
    [node] = placed(rig).values()
    assert rack_of(node) == "b"
    rig.update(on(pods.leader, node), intruder("b"))
    [(_, message)] = rig.step(1)
    assert "room that this pod could use is kept for the gang" in message
    nodes = {}
    for follower in pods.followers(node):
        rig.update(follower)
        nodes |= placed(rig, after=1)
    assert racks_used(nodes) == {"b": 2}
    assert "intruder" not in nodes
    assert not rig.engine.cluster.nominations


@OPERATORS
@pytest.mark.parametrize("mark", ["labels", "Volcano"])
def test_a_leader_waits_while_no_domain_holds_its_gang(operator, mark):
    pods, blocker = PodSet(operator, mark=mark), job("blocker", node="b0", cpu="4")
    rig = Rig(*racks(a=2, b=3), blocker, *pods.objects, pods.leader)
    [(_, message)] = rig.step()
    assert "the best rack holds 2 of 3, so none is placed" in message
    rig.delete(blocker)
    assert racks_used(placed(rig, after=11)) == {"b": 1}


@OPERATORS
def test_a_leader_with_no_minimum_takes_the_roomiest_domain_if_none_is_enough(operator):
    pods = PodSet(operator, size=4, mark="none")
    assert racks_used(placed(Rig(*racks(a=2, b=3, c=1), *pods.objects, pods.leader))) == {"b": 1}


def test_all_jobs_of_a_gang_get_a_domain_each_or_none_does():
    sets = [PodSet("JobSet", name, minimum=6) for name in "xy"]
    rig = Rig(*racks(a=6, b=2), *sets[0].objects, *sets[1].objects, sets[0].leader)
    assert reasons(rig) == {"x-0": "WaitingForGang"}
    rig.update(sets[1].leader)
    assert set(reasons(rig, after=1).values()) == {"Unschedulable"}
    rig.update(*racks(b=3))
    leaders = placed(rig, after=11)
    assert racks_used(leaders) == {"a": 1, "b": 1}
    rig.update(*sets[0].followers(leaders["x-0"]))
    assert not placed(rig, after=1)
    rig.update(*sets[1].followers(leaders["y-0"]))
    assert racks_used(placed(rig, after=1)) == {"a": 2, "b": 2}


def test_a_leader_waits_for_its_job_to_come_on_the_watch():
    pods = PodSet("JobSet", mark="none")
    rig = Rig(*racks(a=1, b=3, c=9), pods.leader)
    assert not rig.step()
    rig.update(pods.job)
    assert racks_used(placed(rig, after=0.2)) == {"b": 1}


def test_workers_that_differ_from_their_leader_are_sized_by_min_resources():
    pods = PodSet("LeaderWorkerSet", mark="Volcano", cpu="1")
    group = c.volcano_group("g", 3, minResources={"cpu": "3", m.GPU: "16"})
    pool = {"labels": {c.RACK: "b"}, "gpu": 8, "taints": [m.taint("gpu")]}
    gpus = [m.node(f"b{index}", **pool) for index in (1, 2)]
    rig = Rig(*racks(a=9, b=1), *gpus, group, pods.leader)
    assert placed(rig) == {"x-0": "b0"}
    assert {pod.node_name for pod in rig.engine.cluster.nominations} == {"b1", "b2"}


@OPERATORS
def test_room_for_followers_that_never_come_is_given_up(operator):
    pods = PodSet(operator)
    rig = Rig(*racks(a=3), *pods.objects, pods.leader)
    rig.step()
    rig.update(intruder("a"))
    assert not placed(rig, after=119)
    assert list(placed(rig, after=2) | placed(rig, after=11)) == ["intruder"]


@OPERATORS
def test_the_room_goes_with_its_leader(operator):
    pods = PodSet(operator)
    rig = Rig(*(nodes := racks(a=3)), *pods.objects, pods.leader)
    rig.step()
    rig.delete(pods.leader)
    assert not rig.engine.cluster.nominations
    rig.delete(*pods.objects, *nodes)
    assert not leftovers(rig)


@OPERATORS
def test_the_next_leader_of_the_lease_keeps_the_room_too(operator):
    pods = PodSet(operator)
    rig = Rig(*racks(a=3), *pods.objects, on(pods.leader, "a0"), intruder("a"))
    assert not placed(rig)
    rig.update(*pods.followers("a0"))
    assert set(placed(rig, after=1)) == {"x-1", "x-2"}


def test_a_leader_starts_where_its_followers_can_preempt_and_they_do_so_once_they_exist():
    pods = PodSet("JobSet", priority=9)
    running = [job(f"on-{name}", node=name, cpu="4") for name in ("a0", "b1", "b2")]
    rig = Rig(*racks(a=2, b=3), *running, *pods.objects, pods.leader)
    assert rig.step() == [("x-0", "b0")]
    assert {pod.node_name for pod in rig.engine.cluster.nominations} == {"b1", "b2"}
    rig.update(on(pods.leader, "b0"), *pods.followers("b0"))
    assert victims(rig) == {"on-b1", "on-b2"}
    rig.delete(*running[1:])
    assert set(placed(rig, after=11)) == {"x-1", "x-2"}


def test_a_leader_evicts_only_for_itself():
    pods, nodes = PodSet("JobSet", priority=9), racks(a=2, b=3)
    running = {f"on-{n}": job(f"on-{n}", node=n, cpu="4") for n in ("a0", "a1", "b0", "b1", "b2")}
    rig = Rig(*nodes, *running.values(), *pods.objects, pods.leader)
    [victim] = victims(rig)
    rig.delete(running[victim])
    assert rig.step(11) == [("x-0", victim.removeprefix("on-"))]
    assert victim.startswith("on-b")


def test_a_namespace_whose_followers_did_not_come_gets_no_room_for_a_time():
    def kept_for_a_new_leader(name, after):
        rig.now += after
        rig.update(leader := PodSet("LeaderWorkerSet", name).leader)
        assert list(placed(rig)) == [f"{name}-0"]
        kept = len(rig.engine.cluster.nominations)
        rig.delete(leader)
        return kept

    rig = Rig(*racks(a=3))
    assert kept_for_a_new_leader("x", after=0) == 2
    assert kept_for_a_new_leader("y", after=121) == 0
    assert kept_for_a_new_leader("z", after=900) == 2


def test_followers_that_come_cost_their_namespace_nothing():
    first, rig = PodSet("LeaderWorkerSet"), Rig(*racks(a=3, b=3))
    rig.update(first.leader)
    [node] = placed(rig).values()
    rig.update(on(first.leader, node), *first.followers(node))
    assert len(placed(rig)) == 2
    rig.update(PodSet("LeaderWorkerSet", "y").leader)
    assert list(placed(rig, after=121)) == ["y-0"]
    assert len(rig.engine.cluster.nominations) == 2


def test_a_takeover_keeps_room_for_a_bounded_number_of_followers():
    small, huge = (
        PodSet("LeaderWorkerSet", n, size, cpu="1m") for n, size in (("x", 3), ("y", 300))
    )
    rig = Rig(*racks(a=3, b=3), on(small.leader, "a0"), on(huge.leader, "b0"))
    rig.step()
    assert Counter(rack_of(pod.node_name) for pod in rig.engine.cluster.nominations) == {"a": 2}


def gpu_rack(name, size):
    return [m.node(f"{name}{index}", gpu=8, labels={c.RACK: name}) for index in range(size)]


def test_a_leader_without_accelerators_takes_its_unknown_followers_to_have_some():
    pods = PodSet("LeaderWorkerSet", cpu="1")
    assert racks_used(placed(Rig(*racks(a=9), *gpu_rack("b", 2), pods.leader))) == {"b": 1}


def test_a_leader_that_is_to_be_ready_first_waits_for_a_domain_with_its_min_resources():
    pods = PodSet("LeaderWorkerSet", mark="Volcano", cpu="1", gpu=8)
    group = c.volcano_group("g", 1, minResources={"cpu": "3", m.GPU: "24"})
    rig = Rig(*gpu_rack("a", 2), *gpu_rack("b", 2), group, pods.leader)
    [(_, message)] = rig.step()
    assert "the best rack holds 2 of 3, so none is placed" in message
    rig.update(*gpu_rack("b", 3))
    assert racks_used(placed(rig, after=11)) == {"b": 1}


def test_a_leader_reserves_for_its_followers_too():
    pods, blocker = PodSet("JobSet"), job("blocker", node="a0", cpu="4")
    rig = Rig(*racks(a=3), blocker, *pods.objects, pods.leader)
    rig.step()
    assert holder(rig, after=301) == "g"
    assert len(rig.engine.cluster.nominations) == 3
    rig.delete(pods.leader)
    assert not rig.engine.cluster.nominations


@OPERATORS
def test_a_leaders_replacement_joins_its_followers(operator):
    pods = PodSet(operator)
    followers = [on(pod, f"a{i}") for i, pod in enumerate(pods.followers("a0"), 1)]
    rig = Rig(*racks(a=3, b=9), *pods.objects, *followers, pods.leader)
    assert placed(rig) == {"x-0": "a0"}
    assert not rig.engine.cluster.nominations
