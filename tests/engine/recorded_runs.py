"""Seeded runs of the engine, as text. They pin decisions through a change that should keep them.

`python -m tests.engine.recorded_runs` records them anew, after a change that is meant to decide
otherwise. With a run's name, such as `gpus-3`, it prints that run, to compare with `diff`.
"""

import hashlib
import json
import math
import sys
from itertools import count
from pathlib import Path
from random import Random

from msgspec.structs import replace

from scheduler.engine.instructions import Bind, Evict, EvictGang, PreBind
from scheduler.model.pod import Pod
from scheduler.plugins.kubelet_rejections.table import KubeletRejection
from scheduler.plugins.volumes.records import Claim, Volume
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.generate import World, profiles, stateful
from testkit.manifests import record

DIGESTS = Path(__file__).with_suffix(".json")
RACK = "topology.kubernetes.io/rack"
EVENTS = 250


class Run:
    """An API server, controllers and kubelets that answer late, and sometimes refuse."""

    def __init__(self, seed, config):
        self.dice, self.serial = Random(seed), count(1)
        self.rig = Rig(seed=seed, config=config)
        self.engine, self.rig.now = self.rig.engine, 1_700_000_000.0
        self.names = [profile.scheduler_name for profile in self.rig.configuration.profiles]
        self.lines, self.unanswered, self.stored, self.arrived = [], [], {}, {}

    def store(self, each):
        if isinstance(each, Claim | Volume):
            each = replace(each, resource_version=str(next(self.serial)))
        self.stored[type(each), each.key] = each
        self.engine.update(each)

    def remove(self, each):
        self.arrived.pop(each.key, None)
        if stored := self.stored.pop((type(each), each.key), None):
            self.engine.delete(stored)

    def create(self, each):
        if isinstance(each, Pod):
            each = replace(each, created=self.rig.now)
            self.arrived[each.uid] = None
        self.store(each)

    def some_pod(self):
        return self.stored[Pod, self.dice.choice(list(self.arrived))] if self.arrived else None

    def play(self):
        events = {
            self.the_cluster_changes: 3,
            self.pods_arrive: 4,
            self.the_engine_steps: 6,
            self.writes_are_answered: 5,
            self.a_pod_ends: 2,
            self.another_scheduler_binds: 0.5,
            self.the_controllers_work: 2,
            self.time_passes: 2,
            self.the_lease_is_lost: 0.1,
        }
        for event in self.dice.choices(list(events), list(events.values()), k=EVENTS):
            event()
        return self.lines

    def the_engine_steps(self):
        # A step of no length ends wherever a gang's decision can pause.
        for seconds in [math.inf] if self.dice.random() < 0.7 else [0] * self.dice.randint(1, 9):
            self.rig.now += self.dice.choice([0, 0, 0.1])
            for each in self.engine.step(seconds):
                self.lines.append(_describe(each))
                self.unanswered.append(each)
        self.lines.append(f"{self.engine.queue.lengths()} {self.engine.seconds_until_due()}")

    def writes_are_answered(self):
        some = self.dice.randint(0, 2 * len(self.unanswered))
        due, self.unanswered = self.unanswered[:some], self.unanswered[some:]
        for each in due:
            match each:
                case Bind(pod, node_name):
                    self.bind(pod.uid, node_name)
                case PreBind(_, patches):
                    for patch in patches:
                        self.patch(patch)
                case Evict(_, victims) | EvictGang(victims):
                    for victim in victims:
                        self.evict(victim.uid)

    def bind(self, uid, node_name):
        if (pod := self.stored.get((Pod, uid))) is None:
            return
        if self.engine.binding_delay(uid) == math.inf or self.dice.random() < 0.06:
            self.engine.bind_failed(uid, "refused")
            return
        self.engine.bound(uid, pod.node_name or node_name)
        self.store(pod := replace(pod, node_name=pod.node_name or node_name))
        if pod.node_name.endswith("1"):
            self.engine.update(KubeletRejection(uid, pod.node_name))
            self.remove(pod)
        else:
            self.store(replace(pod, started=self.rig.now))

    def patch(self, patch):
        edited = patch.edited
        stored = self.stored.get((type(edited), edited.key))
        if self.dice.random() < 0.1:
            self.engine.patch_refused(patch, "refused")
        elif stored and stored.resource_version == edited.resource_version:
            self.store(edited)

    def evict(self, uid):
        if self.dice.random() < 0.1:
            self.engine.eviction_failed(uid, "refused")
        elif pod := self.stored.get((Pod, uid)):
            due = self.rig.now + 30
            self.store(replace(pod, terminating=True, preempted=True, deletion_due=due))

    def a_pod_ends(self):
        if pod := self.some_pod():
            self.remove(pod)

    def another_scheduler_binds(self):
        pods = (self.stored[Pod, uid] for uid in self.arrived)
        theirs = [p for p in pods if p.spec.scheduler_name == "other" and not p.node_name]
        if theirs and (nodes := sorted(self.engine.cluster.nodes.rows)):
            self.store(replace(theirs[0], node_name=self.dice.choice(nodes)))

    def the_controllers_work(self):
        records = list(self.stored.values())
        volumes = [each for each in records if isinstance(each, Volume)]
        for each in records:
            if isinstance(each, Pod) and each.preempted:
                self.remove(each)
            elif isinstance(each, Claim) and not each.bound:
                self.provide(each, next((x for x in volumes if x.claim_ref == each.ref), None))

    def provide(self, claim, volume):
        if volume is None and claim.selected_node:
            if self.dice.random() < 0.2:
                self.store(replace(claim, selected_node=None))
                return
            made = v.volume(f"made-{next(self.serial)}", "csi", node=claim.selected_node)
            self.store(volume := replace(record(made), claim_ref=claim.ref))
        if volume:
            self.store(replace(claim, volume_name=volume.name, bound=True))

    def time_passes(self):
        self.rig.now += self.dice.choice([1, 2, 11, 11, 70, 200])

    def the_lease_is_lost(self):
        self.unanswered.clear()
        self.engine.forget_assumptions()


class Generated(Run):
    """The clusters of the conformance suite."""

    def __init__(self, seed, config, world):
        super().__init__(seed, config)
        self.world = world(self.dice, 7)
        self.apply(self.world.populate(), self.store)

    def apply(self, changes, put):
        for change in changes:
            if each := change.record():
                (self.remove if change.gone else put)(each)

    def the_cluster_changes(self):
        self.apply(self.world.churn(), self.store)

    def pods_arrive(self):
        name = "other" if self.dice.random() < 0.05 else self.dice.choice(["berth", *self.names])
        self.apply(self.world.arrival(name), self.create)


class Gpus(Run):
    """Gangs and services that compete for a few GPU nodes."""

    def __init__(self, seed):
        args = {"reserveAfterSeconds": 20, "reserveForSeconds": 300, "scheduleTimeoutSeconds": 60}
        budgets = {"podDisruptionBudgets": "Strict" if seed % 4 == 0 else "BestEffort"}
        config = [{"name": "GangScheduling", "args": args}]
        config += [{"name": "DefaultPreemption", "args": budgets}]
        super().__init__(seed, {"profiles": [{"pluginConfig": config}]})
        labels = {"app": "web"}
        for each in (v.storage_class("local"), v.storage_class("csi", v.DRIVER)):
            self.store(record(each))
        for each in (m.budget("web", labels, 1), m.service("web", labels)):
            self.store(record(each))
        for _ in range(12):
            self.the_cluster_changes()

    def the_cluster_changes(self):
        dice = self.dice
        name, labels = f"n{(number := dice.randrange(8))}", {RACK: f"r{number % 3}"}
        gpus, cordoned = [8, 8, 4, None][number % 4], dice.random() < 0.1
        node = record(m.node(name, cpu="32", gpu=gpus, labels=labels, unschedulable=cordoned))
        (self.remove if dice.random() < 0.1 else self.store)(node)
        serial = next(self.serial)
        self.store(record(v.volume(f"disk-{serial}", node=name, size=f"{2000 + serial}Mi")))

    def pods_arrive(self):
        dice, name = self.dice, f"w{next(self.serial)}"
        size, kind = dice.randint(1, 4), dice.choice(["gang", "gang", "job", "web"])
        spec = {"priority": dice.randint(0, 2), "namespace": dice.choice(["default", "b"])}
        spec |= {"labels": {"app": "web"}} if kind == "web" else {"restartPolicy": "Never"}
        if kind == "gang":
            spec["labels"] = m.member_of(name, dice.randint(max(1, size - 1), size))
        if dice.random() < 0.2:
            rule = dice.choice([m.pod_affinity, m.pod_anti_affinity])
            spec["affinity"] = rule(spec.get("labels", {"app": "web"}), RACK)
        spec["scheduler"] = "other" if dice.random() < 0.05 else "berth"
        gpu, stateful = dice.choice([None, 1, 2, 4, 8]), dice.random() < 0.3
        for index in range(size):
            pod = f"{name}-{index}"
            if stateful:
                claim = v.claim(pod, dice.choice(["local", "csi"]), namespace=spec["namespace"])
                self.store(record(claim))
                spec["volumes"] = v.mounts(pod)
            self.create(record(m.pod(pod, cpu=str(dice.choice([2, 2, 9])), gpu=gpu, **spec)))


def _describe(instruction):
    match instruction:
        case Bind(pod, node_name, attempt, together):
            return f"bind {pod} to {node_name} at attempt {attempt.number} with {together}"
        case PreBind(then, patches):
            writes = (patch.edited for patch in patches)
            return f"prepare {then.pod} on {then.node_name}: {', '.join(map(str, writes))}"
        case Evict(preemptor, victims):
            return f"evict {', '.join(map(str, victims))} for {preemptor}: {instruction.violated}"
        case EvictGang(members, why):
            return f"evict {', '.join(map(str, members))} since {why}: {instruction.violated}"
    each = instruction
    return f"mark {each.pod} {each.reason} for {each.nominated_node!r}: {each.message}"


_KINDS = {
    "rules": lambda seed: Generated(seed, profiles.configuration(Random(seed)), World),
    "storage": lambda seed: Generated(seed, stateful.configuration(), stateful.StatefulWorld),
    "gpus": Gpus,
}
NAMES = [f"{kind}-{seed}" for kind in _KINDS for seed in range(10)]


def play(name):
    kind, _, seed = name.partition("-")
    return "\n".join(_KINDS[kind](int(seed)).play())


def digest(name):
    return hashlib.sha256(play(name).encode()).hexdigest()[:16]


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*map(play, sys.argv[1:]), sep="\n")
    else:
        DIGESTS.write_text(json.dumps({name: digest(name) for name in NAMES}, indent=1) + "\n")
