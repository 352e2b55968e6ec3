"""An engine among slow surroundings: watches that lag, and writes that wait for their answer."""

from collections import defaultdict, deque
from datetime import UTC, datetime

from scheduler.engine.instructions import Bind, Evict
from scheduler.model.groups import FinishedMember
from testkit import manifests as m
from testkit.decisions import Assumed, Forgotten, forgotten, show_decisions
from testkit.engine import Rig
from testkit.generate.changes import merged
from testkit.oracle import Oracle, labels

PREEMPTED = {"conditions": [{"type": "DisruptionTarget", "reason": "PreemptionByScheduler"}]}


def name_of(manifest):
    return manifest["metadata"]["name"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def gang_of(pod):
    return labels(pod).get(m.GROUP)


def priority_of(pod):
    return pod["spec"].get("priority", 0)


def is_terminating(pod):
    return "deletionTimestamp" in pod["metadata"]


def on(pod, node_name):
    return merged(pod, {"spec": {"nodeName": node_name}})


def decoded(kind, manifest):
    record = m.record(manifest)
    return FinishedMember(record.uid, record.spec.group, True) if kind == "Succeeded" else record


class View:
    """What the engine has taken in and decided, in plain manifests. A pod's UID is its name."""

    def __init__(self):
        self.objects = defaultdict(dict)
        self.pods = self.objects["Pod"]
        #: Each assumed pod's node, and the pods that were ordered evicted.
        self.assumed, self.victims = {}, set()

    def see(self, kind, manifest, gone):
        name = name_of(manifest)
        self.objects[kind][name] = manifest
        if gone:
            del self.objects[kind][name]
        if kind == "Pod" and (gone or node_of(manifest)):
            self.assumed.pop(name, None)

    def oracle(self):
        placed = {uid: pod for uid, pod in self.pods.items() if node_of(pod)}
        placed |= {uid: on(self.pods[uid], node) for uid, node in self.assumed.items()}
        return Oracle(self.objects["Node"], placed)

    def pending(self):
        return {u: p for u, p in self.pods.items() if not node_of(p) and u not in self.assumed}

    def ready(self, gang):
        members = (pod for pod in self.pending().values() if gang_of(pod) == gang)
        return [pod for pod in members if not pod["spec"].get("schedulingGates")]

    def staying(self, gang):
        placed = self.oracle().pods.items()
        members = {uid for uid, pod in placed if gang_of(pod) == gang and not is_terminating(pod)}
        return members - self.victims

    def placed_or_done(self, gang):
        succeeded = self.objects["Succeeded"].values()
        return len(self.staying(gang)) + sum(gang_of(pod) == gang for pod in succeeded)

    def min_member(self, gang):
        """None while nothing gives it. All the pods of a gang have the same labels for it."""
        if group := self.objects["PodGroup"].get(gang):
            return group["spec"]["minMember"]
        members = (pod for pod in self.pods.values() if gang_of(pod) == gang)
        written = labels(next(members, {})).get("berth/min-member")
        return written and int(written)


class Stage:
    """`judge` is shown the instructions of each decision, and has them enter the view."""

    def __init__(self, config, seed, judge):
        self.rig, self.view = Rig(config=config, seed=seed), View()
        show_decisions(self.engine)
        #: What the API server holds, by kind and name. A watch is ordered within its kind only.
        self.stored = defaultdict(dict)
        self.pods = self.stored["Pod"]
        self.watches = defaultdict(deque)
        #: Bindings and victims' UIDs that have had no answer.
        self.bindings, self.evictions = [], []
        self._config, self._seed, self._judge = config, seed, judge
        self._deferred = []

    @property
    def engine(self):
        return self.rig.engine

    def timestamp(self, ahead=0):
        return datetime.fromtimestamp(int(self.rig.now + ahead), UTC).isoformat()

    def write(self, manifest, *, kind=None, gone=False):
        kind = kind or manifest["kind"]
        self.stored[kind][name_of(manifest)] = manifest
        if gone:
            del self.stored[kind][name_of(manifest)]
        self.watches[kind].append((manifest, gone))

    def terminate(self, pod, status=None):
        if not node_of(pod):
            self.write(pod, gone=True)
        elif not is_terminating(pod):
            going = {"metadata": {"deletionTimestamp": self.timestamp(30)}, "status": status}
            self.write(merged(pod, going))

    def deliver(self, kind):
        manifest, gone = self.watches[kind].popleft()
        (self.engine.delete if gone else self.engine.update)(decoded(kind, manifest))
        self._took_in(lambda: self.view.see(kind, manifest, gone))

    def catch_up(self):
        for kind, events in self.watches.items():
            while events:
                self.deliver(kind)

    def step(self):
        """One pod's decision, or a gang's up to its next pause."""
        instructions = self.engine.step(0)
        self._judge(instructions)
        for each in instructions:
            if isinstance(each, Forgotten):
                self.view.assumed.pop(each.uid, None)
            elif isinstance(each, Assumed):
                continue
            elif isinstance(each, Bind):
                self.bindings.append(each)
            elif isinstance(each, Evict):
                self.evictions += [victim.uid for victim in each.victims]
            elif (pod := self.pods.get(each.pod.uid)) and not node_of(pod):
                status = {"nominatedNodeName": each.nominated_node}
                if pod.get("status", {"nominatedNodeName": ""}) != status:
                    self.write(pod | {"status": status})
        self._took_in(lambda: None)

    def answer_binding(self, index=0, *, refuse=False):
        bind = self.bindings.pop(index)
        uid, assumed = bind.pod.uid, self.view.assumed
        if refuse or uid not in self.pods:
            self.engine.bind_failed(uid, "refused")
            self._took_in(lambda: assumed.pop(uid, None))
            return
        if not node_of(self.pods[uid]):
            self.write(on(self.pods[uid], bind.node_name))
        node_name = node_of(self.pods[uid])
        self.engine.bound(uid, node_name)
        self._took_in(lambda: uid in assumed and assumed.update({uid: node_name}))

    def answer_eviction(self, index=0, *, refuse=False):
        """Return the pod, if this evicted it."""
        uid = self.evictions.pop(index)
        if (pod := self.pods.get(uid)) is None:
            return None
        if refuse:
            self.engine.eviction_failed(uid, "refused")
            self._took_in(lambda: self.view.victims.discard(uid))
            return None
        self.terminate(pod, PREEMPTED)
        return pod

    def fail_over(self, *, restart):
        """Unanswered writes are lost. The next leader has caught up before it decides."""
        self.bindings, self.evictions = [], []
        self.engine.forget_assumptions()
        self._took_in(lambda: None)
        self.view.assumed.clear()
        self.view.victims.clear()
        self.catch_up()
        if restart:
            self.rig = self.fresh_rig(self._config)
            show_decisions(self.engine)

    def fresh_rig(self, config):
        rig = Rig(config=config, seed=self._seed)
        rig.now = self.rig.now
        for kind, table in self.view.objects.items():
            for manifest in table.values():
                rig.engine.update(decoded(kind, manifest))
        return rig

    def _took_in(self, fact):
        """While a decision is paused, the engine puts facts off, and so must the view."""
        self._deferred.append(fact)
        while self._deferred and not self.engine.deciding:
            self._deferred.pop(0)()
        for uid in forgotten(self.engine):
            self.view.assumed.pop(uid, None)
