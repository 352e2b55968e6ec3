"""An engine on a virtual clock, whose instructions are carried out on stored JSON.

The store has versions and finalizers, a claim controller, and a watch for each kind. Every write
and every event waits in a queue, so a test chooses their order. `settle` runs all of them.
"""

import copy
import itertools
import math
from collections import defaultdict, deque
from random import Random

from scheduler.config.load import parse_configuration
from scheduler.engine.engine import Engine
from scheduler.engine.instructions import (
    Bind,
    Evict,
    EvictGang,
    MarkUnschedulable,
    PreBind,
    Unreserve,
)
from scheduler.framework.reserve import Patch
from scheduler.model.features import Features
from scheduler.plugins.registry import KINDS, kind_key
from testkit import devices as d
from testkit import manifests as m
from testkit.engine import HEADER
from testkit.gangs import gang
from testkit.generate.changes import merged
from testkit.manifests import record


def _key(manifest):
    metadata = manifest["metadata"]
    return manifest["kind"], metadata.get("namespace", ""), metadata["name"]


class DeviceRig:
    def __init__(self, *manifests, config=None, seed=0, minor=34):
        self.now, self._seed, self._minor = 1000.0, seed, minor
        self.configuration = parse_configuration(config and HEADER | config)
        self.objects = {}
        #: Patches and Bindings that are sent and have not landed.
        self.writes = deque()
        #: By kind, the events that the engine has yet to get.
        self.events = defaultdict(deque)
        #: By a pod's name, its last MarkUnschedulable and its notices.
        self.failures, self.notices = {}, defaultdict(list)
        self.victims = []
        self.controller_runs = True
        self._versions = itertools.count(1)
        self._start()
        self.put(*manifests)

    def put(self, *manifests):
        """Create or replace objects."""
        for manifest in copy.deepcopy(manifests):
            metadata = manifest["metadata"]
            metadata |= {"uid": d.uid_of(manifest), "resourceVersion": str(next(self._versions))}
            if metadata.get("deletionTimestamp") and not self._lingers(manifest):
                self._drop(manifest)
            else:
                self.objects[_key(manifest)] = manifest
                self.announce(manifest, exists=True)

    def delete(self, *manifests):
        """Delete objects. A claim with a finalizer only begins to go."""
        for stored in filter(None, (self.objects.get(_key(each)) for each in manifests)):
            if stored["metadata"].get("finalizers"):
                self.put(
                    merged(stored, {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
                )
            else:
                self._drop(stored)

    def get(self, kind, name, namespace="default"):
        return self.objects.get((kind, namespace, name)) or self.objects.get((kind, "", name))

    def all(self, kind):
        return [each for key, each in self.objects.items() if key[0] == kind]

    def node_of(self, name):
        return self.get("Pod", name)["spec"].get("nodeName")

    def why(self, name):
        """A pod's last failure: its reason and its message."""
        return self.failures[name].reason, self.failures[name].message

    def allocation(self, claim):
        return self.get("ResourceClaim", claim).get("status", {}).get("allocation")

    def devices(self, claim):
        """The names of a claim's devices, or None if it has no allocation."""
        allocation = self.allocation(claim)
        return allocation and [each["device"] for each in allocation["devices"].get("results", ())]

    def consumers(self, claim):
        status = self.get("ResourceClaim", claim).get("status", {})
        return [each["name"] for each in status.get("reservedFor", ())]

    def settle(self, after=0.0, *, writing=True):
        """Let time pass, and then run everything until nothing is left to do."""
        self.now += after
        for _ in range(10_000):
            while writing and self.writes:
                self.land()
            self.run_controller()
            if not (self.deliver() + len(self.step())):
                return self
        raise AssertionError("it does not settle")

    def deliver(self, kind=None, count=math.inf):
        """Hand the engine events, of one kind or of all. Return how many."""
        delivered = 0
        for events in [self.events[kind]] if kind else list(self.events.values()):
            while events and delivered < count:
                manifest, exists = events.popleft()
                (self.engine.update if exists else self.engine.delete)(record(manifest))
                delivered += 1
        return delivered

    def step(self):
        """Let the engine decide, queue its writes, and return its instructions."""
        instructions = self.engine.step(math.inf)
        for each in instructions:
            match each:
                case Bind():
                    self.writes.append(each)
                case PreBind(then, patches, notice):
                    self.writes += patches
                    self.notices[then.pod.name] += [notice] * (notice is not None)
                case Unreserve(_, patches):
                    self.writes += patches
                case MarkUnschedulable(pod):
                    self.failures[pod.name] = each
                case Evict(_, victims) | EvictGang(victims):
                    self.victims += (victim.name for victim in victims)
                    self.writes += victims
        return instructions

    def land(self, index=0):
        """Apply one write, unless its object has changed since."""
        write = self._take(index)
        if isinstance(write, Patch):
            self._patch(write)
            return
        pod = write.pod if isinstance(write, Bind) else write
        stored = self.objects.get(("Pod", pod.namespace, pod.name))
        if stored is None or d.uid_of(stored) != pod.uid:
            return
        if not isinstance(write, Bind):
            self._drop(stored)
        elif not stored["spec"].get("nodeName"):
            self.put(merged(stored, {"spec": {"nodeName": write.node_name}}))
            self.engine.bound(pod.uid, write.node_name)

    def refuse(self, index=0):
        """Refuse one write, as a webhook might."""
        write = self._take(index)
        if isinstance(write, Patch):
            self.engine.patch_refused(write, "denied")
        elif isinstance(write, Bind):
            self.engine.bind_failed(write.pod.uid, "Binding rejected: denied")
        else:
            self.engine.eviction_failed(write.uid, "denied")

    def restart(self):
        """Kill the scheduler and start another, which takes over as a new leader does.

        The old one's patches stay in flight. Its Bindings are void, as fencing makes them.
        """
        self.writes = deque(each for each in self.writes if isinstance(each, Patch))
        self._start()
        self.events.clear()
        for manifest in self.objects.values():
            self.announce(manifest, exists=True)
        self.deliver()
        for patch in self.engine.void_earlier_patches():
            self._patch(patch)
        self.deliver()

    def run_controller(self):
        """Do what the claim controller and the garbage collector would for pods that are gone."""
        pods = {d.uid_of(each) for each in self.all("Pod")}
        for claim in self.all("ResourceClaim") if self.controller_runs else ():
            metadata, consumers = claim["metadata"], claim.get("status", {}).get("reservedFor", [])
            staying = [each for each in consumers if each["uid"] in pods]
            change = {"status": {"reservedFor": staying or None}} if staying != consumers else {}
            ending = change or metadata.get("deletionTimestamp")
            if ending and not staying and d.FINALIZER in metadata.get("finalizers", ()):
                change = {"status": None, "metadata": {"finalizers": None}}
            if change:
                self.put(merged(claim, change))
            owners = [each["uid"] for each in metadata.get("ownerReferences", ())]
            if owners and pods.isdisjoint(owners) and not metadata.get("deletionTimestamp"):
                self.delete(claim)

    def _start(self):
        self.engine = Engine(self.configuration, lambda: self.now, Random(self._seed))
        self.engine.cluster.features = Features(self._minor)

    def _take(self, index):
        write = self.writes[index]
        del self.writes[index]
        return write

    def _patch(self, patch):
        stored = self.objects.get((patch.kind.name, patch.namespace, patch.name))
        if patch.verb == "create":
            if stored is None:
                identity = {"namespace": patch.namespace, "uid": f"made-{next(self._versions)}"}
                self.put(merged(patch.body, {"metadata": identity}))
        elif stored and stored["metadata"]["resourceVersion"] == patch.resource_version:
            if patch.verb == "delete":
                self.delete(stored)
            else:
                self.put(merged(stored, patch.body))

    def _lingers(self, manifest):
        return manifest["kind"] == "Pod" or manifest["metadata"].get("finalizers")

    def _drop(self, manifest):
        del self.objects[_key(manifest)]
        self.announce(manifest, exists=False)

    def announce(self, manifest, *, exists):
        """Queue the event of a change, if Berth watches the kind."""
        if kind_key(manifest["apiVersion"], manifest["kind"]) in KINDS:
            self.events[manifest["kind"]].append((manifest, exists))


def asking(name, *requests, constraints=None, config=None, **pod):
    """A claim and a pod that uses it, both of that name. Other keywords are the pod's."""
    namespace = pod.get("namespace", "default")
    claim = d.claim(name, *requests, constraints=constraints, config=config, namespace=namespace)
    return claim, d.pod(name, name, **pod)


def running(name, node, *devices, **fields):
    """A bound pod, and a claim of its name that holds these devices of its node."""
    pod = d.pod(name, name, node=node, **fields)
    claim = d.claim(name, d.request(count=len(devices)))
    return d.allocated(claim, node, *devices, pods=[pod]), pod


def gpu_nodes(count, gpus=8, **fields):
    """NVIDIA's classes, and nodes n0, n1 and so on with their GPUs."""
    names = [f"n{index}" for index in range(count)]
    nodes = (m.node(name, cpu=64, **fields) for name in names)
    return *d.nvidia_classes(), *nodes, *(d.gpu_slice(name, gpus) for name in names)


def members(name, count, *requests, **fields):
    """A gang, each of whose members has a claim of its own name."""
    for pod in gang(name, count, count, **fields):
        claim, user = asking(pod["metadata"]["name"], *requests)
        yield from (
            claim,
            merged(pod, {"spec": {"resourceClaims": user["spec"]["resourceClaims"]}}),
        )
