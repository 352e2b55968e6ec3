"""Queues as manifests, and a prompt control plane on a virtual clock in which teams compete."""

import math
from collections import Counter
from datetime import UTC, datetime
from itertools import count

from scheduler.engine.instructions import Bind, Evict, EvictGang, MarkUnschedulable
from testkit import manifests as m
from testkit.engine import Rig
from testkit.generate.changes import merged
from testkit.stage import PREEMPTED, name_of, node_of

#: A time in 2027, since a pod that was created at zero counts as not created yet.
EPOCH = 1_800_000_000


def quota(guaranteed=None, limit=None, *, nodes=None):
    """A number stands for so many GPUs."""
    figures = {"guaranteed": guaranteed, "limit": limit}
    figures = {key: {m.GPU: n} if isinstance(n, int) else n for key, n in figures.items()}
    return m.without_nones({"nodeSelector": nodes, **figures})


def queue(name, guaranteed=None, limit=None, *, namespaces=None, quotas=None, created=None, **spec):
    """A Queue for the namespace of its name. Without `quotas` its figures are for all nodes."""
    if quotas is None and (guaranteed, limit) != (None, None):
        quotas = [quota(guaranteed, limit)]
    spec = m.without_nones({"namespaces": namespaces or [name], "quotas": quotas, **spec})
    manifest = m.build_manifest("scheduler.berth/v1alpha1", "Queue", name, None, spec=spec)
    if created is not None:
        manifest["metadata"]["creationTimestamp"] = timestamp(EPOCH + created)
    return manifest


def gpu_nodes(number=2, prefix="n", **fields):
    return [m.node(f"{prefix}{index}", cpu="64", gpu=8, **fields) for index in range(number)]


def timestamp(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).isoformat()


class Shared:
    """An engine whose Bindings land at once. Victims go, and are replaced, when time passes."""

    def __init__(self, *manifests, config=None, seed=0):
        self._options = {"config": config, "seed": seed}
        self.rig = Rig(**self._options)
        self.rig.now = float(EPOCH)
        #: The pods that exist, and the other objects, by name.
        self.pods, self._others = {}, {}
        #: The last `MarkUnschedulable` of each pod that waits, and every `Evict` so far.
        self.marks, self.orders = {}, []
        #: The names of all victims, in order.
        self.victims = []
        self._going, self._serials = [], count()
        self.apply(*manifests)

    @property
    def engine(self):
        return self.rig.engine

    def apply(self, *manifests):
        for manifest in manifests:
            if manifest["kind"] == "Pod":
                made = {"metadata": {"creationTimestamp": timestamp(self.rig.now)}}
                self.pods[name_of(manifest)] = manifest = merged(made, manifest)
            else:
                self._others[manifest["kind"], name_of(manifest)] = manifest
            self.rig.update(manifest)

    def delete(self, *manifests):
        for manifest in manifests:
            self._others.pop((manifest["kind"], name_of(manifest)), None)
            self.rig.delete(manifest)

    def create(self, team, number=1, *, gang=None, gpu=1, labels=None, **spec):
        """Create a team's pods, and return their names. `gang` is their `minMember`."""
        stem = f"{team}-{next(self._serials):03}"
        labels = (labels or {}) | (m.member_of(stem, gang) if gang else {})
        names = [f"{stem}-{index:02}" for index in range(number)]
        self.apply(*(m.pod(n, namespace=team, labels=labels, gpu=gpu, **spec) for n in names))
        return names

    def submit(self, team, number=1, **pod):
        """Create pods, a second apart unless they are a gang, and decide. Return their names."""
        names = []
        for each in [number] if pod.get("gang") else [1] * number:
            self.rig.now += 1
            names += self.create(team, each, **pod)
            self.decide()
        return names

    def finish(self, *names):
        for name in names:
            self.rig.delete(self.pods.pop(name))
            self.marks.pop(name, None)

    def decide(self):
        """Carry out all that the engine does now."""
        for _ in range(1000):
            for instruction in self.engine.step(math.inf):
                self.carry_out(instruction)
            if self.engine.seconds_until_due() != 0:
                return self
        raise AssertionError("the engine never rests")

    def carry_out(self, instruction):
        match instruction:
            case Bind(pod, node_name):
                started = {"startTime": timestamp(self.rig.now), "nominatedNodeName": None}
                self._patch(pod.name, {"spec": {"nodeName": node_name}, "status": started})
                self.marks.pop(pod.name, None)
            case MarkUnschedulable(pod):
                self.marks[pod.name] = instruction
                self._patch(pod.name, {"status": {"nominatedNodeName": instruction.nominated_node}})
            case Evict(_, victims) | EvictGang(victims):
                self.orders.append(instruction)
                for victim in victims:
                    self.victims.append(victim.name)
                    self._going.append(victim.name)
                    going = {"deletionTimestamp": timestamp(self.rig.now + 30)}
                    self._patch(victim.name, {"metadata": going, "status": PREEMPTED})

    def settle(self, seconds=0, *, replace=True):
        """Decide, and let victims go until there is none. Then let time pass, with its timers."""
        until = self.rig.now + seconds
        for _ in range(1000):
            self.decide()
            if self._going:
                self.rig.now += 1
                going, self._going = self._going, []
                for name in (name for name in going if name in self.pods):
                    gone = self.pods[name]
                    self.finish(name)
                    if replace:
                        self.apply(_replacement(gone))
            elif (due := self.engine.seconds_until_due()) and self.rig.now + due <= until:
                self.rig.now += due
            else:
                self.rig.now = max(self.rig.now, until)
                return self
        raise AssertionError("evictions never stop")

    def restart(self):
        """Start a new leader, which lists the pods first."""
        now, self.rig = self.rig.now, Rig(**self._options)
        self.rig.now = now
        self.rig.update(*self.pods.values(), *self._others.values())

    def running(self):
        """Return how many pods each namespace has on nodes, less those that are terminating."""
        placed = (pod["metadata"] for pod in self.pods.values() if node_of(pod))
        return Counter(each["namespace"] for each in placed if "deletionTimestamp" not in each)

    def nodes_of(self, names):
        """Return the nodes of these pods, with None for one that has none."""
        return {node_of(self.pods[name]) for name in names}

    def reasons(self):
        return Counter(mark.reason for mark in self.marks.values())

    def _patch(self, name, patch):
        if name in self.pods and (pod := merged(self.pods[name], patch)) != self.pods[name]:
            self.apply(pod)


def _replacement(pod):
    dropped = dict.fromkeys(["creationTimestamp", "deletionTimestamp"])
    metadata = {"name": f"{name_of(pod)}r", **dropped}
    return merged(pod, {"metadata": metadata, "spec": {"nodeName": None}, "status": None})
