"""Random storage events, late watches and late writes, with invariants checked after each."""

import math
from collections import Counter, defaultdict, deque
from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from scheduler.engine.instructions import Bind, MarkUnschedulable, PreBind
from scheduler.framework.runner import Framework
from scheduler.plugins.volumes.records import Claim, Volume
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.trial import Trial
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig, empty_cluster
from testkit.leftovers import leftovers
from testkit.manifests import record

NODES, ZONES = "abcd", "xy"
CLAIMS = [f"claim-{n}" for n in range(7)]
VOLUMES = [f"volume-{n}" for n in range(9)]
DISK = {"awsElasticBlockStore": {"volumeID": "vol-1"}}


def random_node(dice):
    return m.node(dice.choice(NODES), zone=dice.choice([*ZONES, None]), cpu="99")


def random_claim(dice, name, classes=("local", "csi")):
    return v.claim(
        name,
        dice.choice(classes),
        size=f"{dice.randint(1, 4)}Gi",
        modes=[dice.choice(["ReadWriteOnce"] * 4 + ["ReadWriteOncePod"])],
        selector=dice.choice([None] * 3 + [{"matchLabels": {"fast": "yes"}}]),
    )


def random_volume(dice, name, classes=("local", "local", "csi"), **fields):
    place = dice.choice([{}, {"node": dice.choice(NODES)}, {"zone": dice.choice(ZONES)}])
    return v.volume(
        name,
        dice.choice(classes),
        # No two are of one size, since kube-scheduler leaves ties open.
        size=f"{dice.randint(1, 6) * 1024 + VOLUMES.index(name)}Mi",
        modes=["ReadWriteOnce", "ReadWriteOncePod"][: dice.choice([1, 2, 2])],
        labels=dice.choice([None, {"fast": "yes"}, {"fast": "yes", m.ZONE: "x"}]),
        **place,
        **fields,
    )


def random_object(dice):
    node, aside = dice.choice(NODES), dice.choice([None] * 25 + CLAIMS)
    place = dice.choice([{m.HOSTNAME: node}, {m.ZONE: dice.choice(ZONES)}])
    return dice.choice(
        [
            *[random_node(dice)] * 2,
            *[random_claim(dice, dice.choice(CLAIMS))] * 3,
            *[random_volume(dice, dice.choice(VOLUMES), claim=aside)] * 4,
            v.storage_class("local"),
            v.storage_class("csi", v.DRIVER, zones=dice.choice([None, "x"])),
            v.csi_node(node, dice.choice([None, 1, 2])),
            v.csi_driver(reports_capacity=dice.random() < 0.5),
            v.capacity(node, "csi", f"{dice.randint(1, 5)}Gi", place),
            v.attachment(dice.choice(VOLUMES), node),
        ]
    )


def identity(each):
    return type(each), each.key


class Simulation:
    def __init__(self, seed):
        self.dice, self.rig = Random(seed), Rig(seed=seed)
        self.engine, self.serial = self.rig.engine, count(1)
        #: What the API server has, what the engine has been told, and the events in between.
        self.stored, self.seen, self.watches = {}, {}, defaultdict(deque)
        #: Writes not yet at the API server, and those that the engine must still count on.
        self.unsent, self.reserved = [], {}
        self.pods, self.placed = {}, {}
        self.tally = Counter()
        for _ in range(60):
            self.store(record(random_object(self.dice)))
        self.the_watches_catch_up()

    def store(self, each):
        if isinstance(each, Claim | Volume):
            each = replace(each, resource_version=str(next(self.serial)))
        self.stored[identity(each)] = each
        self.watches[type(each)].append((each, True))

    def deliver(self, watch):
        each, exists = watch.popleft()
        self.reserved.pop(identity(each), None)
        if exists:
            self.seen[identity(each)] = each
            self.engine.update(each)
        else:
            self.engine.delete(self.seen.pop(identity(each)))

    def an_object_changes(self):
        self.store(record(random_object(self.dice)))

    def an_object_goes(self):
        each = self.stored.pop(self.dice.choice(list(self.stored)))
        self.watches[type(each)].append((each, False))

    def an_event_arrives(self):
        if watches := [watch for watch in self.watches.values() if watch]:
            self.deliver(self.dice.choice(watches))

    def the_watches_catch_up(self):
        while any(self.watches.values()):
            self.an_event_arrives()

    def a_pod_arrives(self):
        sources = self.dice.sample([*CLAIMS, DISK], self.dice.choice([1, 1, 2, 3]))
        pod = record(v.pod(f"pod-{next(self.serial)}", *sources))
        self.pods[pod.uid] = pod
        self.engine.update(pod)

    def a_pod_goes(self):
        if self.pods:
            pod = self.pods.pop(self.dice.choice(list(self.pods)))
            self.placed.pop(pod.uid, None)
            self.engine.delete(pod)

    def a_write_ends(self):
        if not self.unsent:
            return
        patch = self.unsent.pop(self.dice.randrange(len(self.unsent)))
        edited = patch.edited
        stored = self.stored.get(identity(edited))
        if self.dice.random() < 0.15:
            if self.reserved.get(identity(edited)) is edited:
                del self.reserved[identity(edited)]
                self.engine.patch_refused(patch, "forbidden")
        elif stored and stored.resource_version == edited.resource_version:
            self.store(edited)

    def the_controllers_work(self):
        for claim in [c for c in self.stored.values() if isinstance(c, Claim) and not c.bound]:
            volumes = [each for each in self.stored.values() if isinstance(each, Volume)]
            volume = next((each for each in volumes if each.claim_ref == claim.ref), None)
            if volume is None and claim.selected_node:
                if self.dice.random() < 0.3:
                    self.store(replace(claim, selected_node=None))
                    continue
                made = v.volume(f"made-{next(self.serial)}", "csi", node=claim.selected_node)
                self.store(volume := replace(record(made), claim_ref=claim.ref))
            if volume:
                self.store(replace(claim, volume_name=volume.name, bound=True))

    def the_lease_is_lost(self):
        self.engine.forget_assumptions()
        self.reserved.clear()
        self.placed = {uid: pod for uid, pod in self.placed.items() if self.pods[uid].node_name}

    def the_engine_steps(self):
        self.rig.now += self.dice.choice([0, 0, 1, 20, 400])
        bound = []
        for order in self.engine.step(math.inf):
            self.tally[type(order)] += 1
            match order:
                case PreBind(then, patches):
                    self.placed[then.pod.uid] = replace(then.pod, node_name=then.node_name)
                    for patch in patches:
                        self.reserve(patch.edited)
                        self.unsent.append(patch)
                case Bind(pod, node_name):
                    self.check_claims_are_bound(pod, node_name)
                    bound.append(replace(pod, node_name=node_name))
                case MarkUnschedulable(pod):
                    assert order.crash is None
                    self.placed.pop(pod.uid, None)
        for pod in bound:
            self.pods[pod.uid] = self.placed[pod.uid] = pod
            self.engine.update(pod)

    def reserve(self, edited):
        """Nothing is given twice: not while a write is open, and not once the watch shows it."""
        assert identity(edited) not in self.reserved
        seen = self.seen[identity(edited)]
        assert seen.resource_version == edited.resource_version
        if isinstance(edited, Volume):
            assert seen.claim_key in (None, edited.claim_key)
        else:
            assert seen.selected_node is None
        self.reserved[identity(edited)] = edited

    def check_claims_are_bound(self, pod, node_name):
        labels = self.engine.cluster.nodes.get(node_name).labels
        for use in pod.spec.mounts.claims:
            claim = self.seen[Claim, use.key]
            assert claim.bound
            assert any(
                term.matches(labels) for term in self.seen[Volume, claim.volume_name].topology
            )

    def check(self):
        rebuilt = empty_cluster()
        records = [*(self.seen | self.reserved).values(), *self.placed.values()]
        for each in self.dice.sample(records, len(records)):
            rebuilt.update(each)
        with Trial(self.engine.cluster) as trial:
            for pod in list(self.placed.values())[:2]:
                trial.delete(pod)
        expected = self.observe(rebuilt)
        assert self.observe(self.engine.cluster) == expected
        for uid in self.pods:
            assert not (uid in self.engine.queue.unschedulable and expected[uid][0])

    def observe(self, cluster):
        framework, seen = Framework(self.rig.configuration.profiles[0], cluster), {}
        freed = cluster.table(VolumeTable).attached.freed_by_pods(
            v.DRIVER, len(cluster.pods.columns.rows)
        )
        for uid, pod in self.pods.items():
            if slots := cluster.pods.slots_of([uid]):
                seen[uid] = freed[slots[0]], cluster.pods.columns.pinned[slots[0]]
            else:
                evaluation = framework.filter(pod)
                seen[uid] = sorted(evaluation.feasible_nodes()), evaluation.failure_message()
        return seen

    def check_nothing_is_left(self):
        for each in (*self.pods.values(), *self.seen.values()):
            self.engine.delete(each)
        assert not leftovers(self.rig)
        volumes = self.engine.cluster.table(VolumeTable)
        for index in (volumes.free.index, volumes.reports):
            assert not index.slots.numbers
            assert not len(index.topologies.rows)
            assert not index.topologies.terms


EVENTS = {
    Simulation.an_object_changes: 12,
    Simulation.an_object_goes: 2,
    Simulation.an_event_arrives: 16,
    Simulation.the_watches_catch_up: 4,
    Simulation.a_pod_arrives: 7,
    Simulation.a_pod_goes: 4,
    Simulation.a_write_ends: 8,
    Simulation.the_controllers_work: 3,
    Simulation.the_lease_is_lost: 0.5,
    Simulation.the_engine_steps: 14,
}


def test_the_invariants_hold_whatever_the_order_of_events():
    tally = Counter()
    for seed in range(15):
        simulation = Simulation(seed)
        for event in simulation.dice.choices(list(EVENTS), list(EVENTS.values()), k=150):
            event(simulation)
            simulation.check()
        simulation.check_nothing_is_left()
        tally += simulation.tally
    assert min(tally[kind] for kind in (Bind, PreBind, MarkUnschedulable)) >= 20


@pytest.mark.parametrize("seed", range(30))
def test_dealing_volumes_on_all_nodes_at_once_equals_dealing_on_each(seed):
    dice = Random(seed)
    nodes = [record(m.node(name, zone=dice.choice(ZONES))) for name in NODES]
    volumes = [record(random_volume(dice, name, ["local"])) for name in VOLUMES]
    claims = [record(random_claim(dice, name, ["local"])) for name in CLAIMS[:4]]
    cluster = empty_cluster()
    for each in dice.sample(nodes + volumes, len(nodes + volumes)):
        cluster.update(each)
    free = cluster.table(VolumeTable).free
    dealt = list(free.assign(claims))

    for node in nodes:
        near = [each for each in volumes if any(t.matches(node.labels) for t in each.topology)]
        left = sorted(near, key=lambda volume: volume.size)
        for claim, slots in zip(claims, dealt, strict=True):
            expected = next((volume for volume in left if volume.suits(claim)), None)
            left = [volume for volume in left if volume is not expected]
            slot = slots[cluster.nodes.rows[node.name]]
            assert (free.at(slot) if slot >= 0 else None) is expected
