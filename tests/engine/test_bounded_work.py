"""No object holds the engine for long, however large. Work is counted in lines of Python.

A million lines take about a tenth of a second. `GROWTH_SEED` gives the items another look.
"""

import math
import os
from random import Random

import pytest
from msgspec.structs import replace

from scheduler.diagnosis.hints import hint
from scheduler.engine.instructions import Bind, MarkUnschedulable
from scheduler.model import limits
from scheduler.model.pod import decode_pod
from scheduler.plugins.registry import KINDS, kind_key
from testkit import conventions as c
from testkit import devices as d
from testkit import growth
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.queues import queue
from testkit.work import lines_run

SEED = os.environ.get("GROWTH_SEED", "0")
#: Decoding one object, any one call of the engine, or one hint.
BOUND = 3_000_000
#: Likewise where the object is an administrator's, of which Berth may leave nothing out.
CLUSTER_SCOPED_BOUND = 6_000_000
#: An ordinary pod of another namespace: its arrival, decision and deletion. Alone it takes 4,000.
ORDINARY_BOUND = 30_000
JUST_WITHIN = sorted(
    {each.most - 10 for each in vars(limits).values() if isinstance(each, limits.Limit)},
    reverse=True,
)

WEB = {"app": "web"}
HOME = {"namespace": "tenant"}
COLLECTIONS = [each for kind in KINDS for each in growth.collections(kind)]
OF_PODS = [each for each in COLLECTIONS if each.kind == "Pod"]
OF_OTHERS = [each for each in COLLECTIONS if each.kind != "Pod"]

REPLICAS = m.replica_set("web", **HOME)
POD = m.pod("grown", cpu="1", gpu=1, labels=WEB, **HOME)
#: One of each other kind, all of which bear on `USER`.
OTHERS = {
    kind_key(manifest["apiVersion"], manifest["kind"]): manifest
    for manifest in (
        m.node("n0", gpu=8, zone="z0"),
        m.namespace("tenant"),
        m.service("web", **HOME),
        m.replication_controller("web", **HOME),
        REPLICAS,
        m.stateful_set("web", **HOME),
        m.budget("web", WEB, 1, **HOME),
        m.pod_group("gang", 1, **HOME),
        c.volcano_group("gang", 1, **HOME),
        c.native_group("gang", 1, **HOME),
        m.job("web", **HOME),
        v.claim("data", **HOME),
        v.volume("disk"),
        v.storage_class(provisioner=v.DRIVER),
        v.csi_node("n0", 10),
        v.csi_driver(),
        v.capacity("room", "local", "10Gi", {}),
        v.attachment("disk", "n0"),
        d.claim("gpu", **HOME),
        d.gpu_slice("n1"),
        d.device_class(),
        d.taint_rule("rule", m.taint("broken"), device="gpu-0"),
        queue("tenant", 4, 8),
    )
}
USER = v.pod("user", "data", cpu="1", labels=WEB, metadata=m.owned_by(REPLICAS), **HOME)
URGENT = m.record(m.pod("urgent", cpu="2", priority=5, nodeSelector={m.HOSTNAME: "n1"}))
MEMBER = m.record(m.pod("member", labels=m.member_of("gang"), **HOME))
LESSER = {"cpu": "1", "labels": WEB, "priority": -1, **HOME}
LESSER_PODS = [m.record(m.pod(f"lesser-{i}", node=f"n{i % 2}", **LESSER)) for i in range(8)]
CLUSTER = [
    m.record(manifest)
    for manifest in (
        *OTHERS.values(),
        *(m.node(f"n{index}", gpu=8, zone=f"z{index}") for index in (1, 2)),
        m.pod("stuck", cpu="99", labels=WEB, affinity=m.pod_anti_affinity(WEB)),
    )
]
#: No grown pod runs there, so not even one that rightly forbids all others keeps these out.
SPARE_NODE = m.record(m.node("spare", gpu=8, taints=[m.taint("spare")]))
ORDINARY = {"cpu": "100m", "gpu": 1, "priority": 1000, "tolerations": [m.toleration("spare")]}
ORDINARY_PODS = [m.record(m.pod(name, labels=WEB | {"id": name}, **ORDINARY)) for name in "ab"]


class Bench:
    """A small cluster on which every call of the engine is held to the bound."""

    def __init__(self, *records, bound=BOUND):
        self.bound = bound
        self.rig = Rig()
        self.engine = self.rig.engine
        for record in (*CLUSTER, *LESSER_PODS, *records):
            self.engine.update(record)
        self.engine.step(math.inf)
        self.lines = 0

    def call(self, action, *arguments):
        lines, result = lines_run(action, *arguments, most=self.bound)
        self.lines += lines
        return result

    def settle(self):
        """Step from pause to pause until nothing is ready."""
        while self.engine.seconds_until_due() == 0:
            for order in self.call(self.engine.step, 0):
                if isinstance(order, MarkUnschedulable):
                    assert order.crash is None
                    for redact in (False, True):
                        self.call(self.hint, order.pod, redact)

    def hint(self, pod, redact):
        return hint(self.engine.framework_for(pod), pod, redact=redact)

    def carry_on(self):
        """A node comes, which empties caches. Ordinary pods come and go, and the node goes."""
        self.call(self.engine.update, SPARE_NODE)
        self.settle()
        for pod in ORDINARY_PODS:
            self.lines = 0
            self.call(self.engine.update, pod)
            orders = self.call(self.engine.step, 0)
            if not orders:  # Another scheduler's pod gets its moment first.
                self.rig.now += 2
                orders = self.call(self.engine.step, 0)
            assert [order.pod for order in orders if isinstance(order, Bind)] == [pod]
            self.call(self.engine.delete, pod)
        assert self.lines < ORDINARY_BOUND
        self.call(self.engine.delete, SPARE_NODE)
        self.settle()

    def live_through(self, *scenes):
        """Each scene's records come, are decided, and go."""
        for records in scenes:
            for record in records:
                self.call(self.engine.update, record)
            self.settle()
            self.carry_on()
            for record in records:
                self.call(self.engine.delete, record)
            self.settle()
            for record in LESSER_PODS:  # Some may be marked as victims.
                self.engine.delete(record)
                self.engine.update(record)


def decoded(kind, data, most=BOUND):
    return lines_run(KINDS[kind].decode, data, most=most)[1]


def roles(pod):
    """The same pod as Berth's and as another scheduler's, each with the pods that come with it."""

    def having(**fields):
        return replace(pod, spec=replace(pod.spec, **fields))

    return {
        "waiting": [pod],
        "running": [replace(pod, node_name="n2")],
        "preempting": [having(priority=5, node_selector=URGENT.spec.node_selector)],
        "member": [having(group=MEMBER.spec.group), MEMBER],
        "another's": [having(scheduler_name="default-scheduler")],
        "victim": [replace(having(scheduler_name="other", priority=-1), node_name="n1"), URGENT],
    }


def test_every_kind_is_grown():
    assert set(growth.STRUCTS) == set(KINDS) == {"Pod", *OTHERS}


@pytest.mark.parametrize("collection", OF_PODS, ids=str)
def test_the_largest_pod_costs_bounded_work_in_every_role(collection):
    grower = growth.Grower(collection, Random(f"{SEED}{collection}"))
    pod = decoded("Pod", grower.grown(POD))
    assert not pod.spec.unreadable
    Bench().live_through(*roles(pod).values())


@pytest.mark.parametrize("collection", OF_PODS, ids=str)
def test_pods_just_within_the_limits_cost_bounded_work(collection):
    random = Random(f"{SEED}{collection}")
    grower = growth.Grower(collection, random)
    for count in JUST_WITHIN:
        if not (pod := decode_pod(grower.grown(POD, count))).spec.refusal:
            break
    assert not pod.spec.refusal
    others = (decode_pod(grower.grown(POD, count, tag)) for tag in "ab")
    bench = Bench(*(replace(other, node_name="n2") for other in others))
    bench.live_through(random.choice(list(roles(pod).values())))


@pytest.mark.parametrize("collection", OF_OTHERS, ids=str)
def test_any_other_object_costs_bounded_work(collection):
    grower = growth.Grower(collection, Random(f"{SEED}{collection}"))
    manifest = OTHERS[collection.kind]
    bound = BOUND if "namespace" in manifest["metadata"] else CLUSTER_SCOPED_BOUND
    record = decoded(collection.kind, grower.grown(manifest), bound)
    Bench(bound=bound).live_through([record, m.record(USER), MEMBER, URGENT])
