"""Gangs among random events, with every decision held against the oracle."""

import math
from collections import Counter
from dataclasses import replace
from itertools import count, permutations
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from scheduler.engine.instructions import Bind, Evict, MarkUnschedulable
from testkit import manifests as m
from testkit.decisions import Assumed, Forgotten
from testkit.gangs import key_of
from testkit.generate.changes import merged
from testkit.leftovers import leftovers
from testkit.stage import Stage, gang_of, is_terminating, name_of, node_of, on, priority_of

RACK = "topology.kubernetes.io/rack"
RESERVE_AFTER, RESERVE_FOR, TIMEOUT = 60, 120, 40
#: Longer than any backoff, cooldown or retry, and far shorter than the queue's safety net.
LULL = 31
#: Each gang's `berth/min-member`. The first two need a PodGroup, and any may have one.
GANGS = {"a": None, "b": None, "c": 2, "d": 3, "e": 4}


def configuration(reserve_for=RESERVE_FOR):
    args = {
        "reserveAfterSeconds": RESERVE_AFTER,
        "reserveForSeconds": reserve_for,
        "scheduleTimeoutSeconds": TIMEOUT,
    }
    return {"profiles": [{"pluginConfig": [{"name": "GangScheduling", "args": args}]}]}


def fit_in_some_order(oracle, pods):
    def fit(order):
        placed = dict(oracle.pods)
        for pod in order:
            if any(replace(oracle, pods=placed).broken_rules(pod, node_of(pod))):
                return False
            placed[name_of(pod)] = pod
        return True

    return any(map(fit, permutations(pods)))


class Gangs(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 2**32), size=st.integers(1, 5))
    def start(self, seed, size):
        self.random, self.serials = Random(seed), count()
        self.stage = Stage(configuration(), seed, self.judge)
        self.stage.rig.now = 1000.0
        self.view = self.stage.view
        #: What each pod was last told, and the pods whose eviction was ever refused.
        self.told, self.refused = {}, set()
        #: Since when each gang or pod that reserves has done so.
        self.reserving_since = {}
        self.orders = 0
        for _ in range(size):
            self.a_node_joins()
        self.stage.catch_up()

    def pick(self, table):
        return table[self.random.choice(sorted(table))]

    def create(self, pod):
        name = f"p{next(self.serials)}"
        identity = {"name": name, "uid": name, "creationTimestamp": self.stage.timestamp()}
        blank = {"metadata": identity | {"deletionTimestamp": None}, "spec": {"nodeName": None}}
        self.stage.write(merged(pod, blank | {"status": None}))

    def template(self, labels, priority):
        choice = self.random.choice
        app, key = {"app": choice("xy")}, choice([m.HOSTNAME, m.ZONE])
        peers = choice([app, labels or app])
        rules = [
            {"affinity": m.pod_affinity(peers, key)},
            {"affinity": m.pod_anti_affinity(peers, key)},
            {"topologySpreadConstraints": [m.spread(peers, key)]},
            {"nodeSelector": {m.ZONE: "z0"}},
            {"preemptionPolicy": "Never"},
            *8 * [{}],
        ]
        size = {"cpu": choice([1, 1, 2, 2, 3, 4]), "gpu": choice([None, None, None, 1])}
        size["restartPolicy"] = choice(["Never", "Never", "Never", "Always"])
        return m.pod("", labels=labels | app, priority=priority, **size, **choice(rules))

    @rule()
    def a_node_joins(self):
        choice = self.random.choice
        zone = choice(["z0", "z1"])
        place = {"zone": zone, "labels": {RACK: zone + choice("ab")}}
        size = {"cpu": choice([4, 4, 6]), "gpu": choice([None, 2])}
        self.stage.write(m.node(f"n{self.random.randrange(6)}", **size, **place))

    @precondition(lambda self: self.stage.stored["Node"])
    @rule(gone=st.booleans())
    def a_node_goes_or_its_cordon_changes(self, gone):
        node = self.pick(self.stage.stored["Node"])
        cordon = {"spec": {"unschedulable": not node["spec"].get("unschedulable")}}
        self.stage.write(merged(node, cordon), gone=gone)

    @rule(replicas=st.integers(1, 4), priority=st.integers(0, 2))
    def ordinary_pods_arrive(self, replicas, priority):
        pod = self.template({}, priority)
        for _ in range(replicas):
            self.create(pod)

    @rule(gang=st.sampled_from(sorted(GANGS)), size=st.integers(1, 5), priority=st.integers(0, 2))
    def members_arrive(self, gang, size, priority):
        labels, chance = m.member_of(gang, GANGS[gang]), self.random.random
        pod = self.template(labels, priority)
        for _ in range(size):
            if chance() < 0.25:
                pod = self.template(labels, priority if chance() < 0.7 else (priority + 1) % 3)
            gates = [{"name": "example.com/wait"}] if chance() < 0.08 else None
            self.create(merged(pod, {"spec": {"schedulingGates": gates}}))

    @rule(gang=st.sampled_from("ab"), minimum=st.integers(1, 4), priority=st.integers(0, 2))
    def a_gang_arrives_and_is_decided(self, gang, minimum, priority):
        self.stage.write(m.pod_group(gang, minimum))
        self.members_arrive(gang, minimum + self.random.choice([0, 0, 1]), priority)
        self.stage.catch_up()
        self.decide_all()

    @rule(gang=st.sampled_from("abc"), minimum=st.integers(0, 4))
    def a_pod_group_comes_changes_or_goes(self, gang, minimum):
        if minimum:
            self.stage.write(m.pod_group(gang, minimum))
        elif group := self.stage.stored["PodGroup"].get(gang):
            self.stage.write(group, gone=True)

    @rule()
    def gates_are_lifted(self):
        for pod in list(self.stage.pods.values()):
            if pod["spec"].get("schedulingGates"):
                self.stage.write(merged(pod, {"spec": {"schedulingGates": None}}))

    @precondition(lambda self: self.stage.pods)
    @rule(gang=st.sampled_from([None, *GANGS]))
    def a_pod_changes_its_gang(self, gang):
        labels = {m.GROUP: gang, "berth/min-member": GANGS.get(gang) and str(GANGS[gang])}
        self.stage.write(merged(self.pick(self.stage.pods), {"metadata": {"labels": labels}}))

    @precondition(lambda self: self.stage.pods)
    @rule(how=st.sampled_from(["at once", "gracefully", "succeeds", "is replaced"]))
    def a_pod_ends(self, how):
        pod = self.pick(self.stage.pods)
        if how == "gracefully":
            self.stage.terminate(pod)
        else:
            self.stage.write(pod, gone=True)
        if how == "is replaced":
            self.create(pod)
        if how == "succeeds" and gang_of(pod) and node_of(pod):
            self.stage.write(pod, kind="Succeeded")

    @rule()
    def the_watches_move_on(self):
        for kind, events in self.stage.watches.items():
            for _ in range(self.random.randint(0, len(events))):
                self.stage.deliver(kind)

    @rule(steps=st.integers(1, 12), up_to_date=st.booleans(), pace=st.sampled_from([0, 0.1, 0.3]))
    def the_engine_steps(self, steps, up_to_date, pace=0):
        """It may well stop in the middle of a decision, which the next rules then fall into.

        One that takes a while is suspended, and goes on with what they have changed.
        """
        if up_to_date:
            self.stage.catch_up()
        for _ in range(steps):
            self.stage.rig.now += pace
            self.stage.step()

    @precondition(lambda self: self.stage.bindings or self.stage.evictions)
    @rule(refusals=st.sampled_from([0, 0.3, 1]))
    def some_writes_are_answered(self, refusals):
        stage, random = self.stage, self.random
        for _ in range(random.randint(0, len(stage.evictions))):
            index, refuse = random.randrange(len(stage.evictions)), random.random() < refusals
            self.refused |= {stage.evictions[index]} if refuse else set()
            stage.answer_eviction(index, refuse=refuse)
        for _ in range(random.randint(bool(stage.bindings), len(stage.bindings))):
            index = random.randrange(len(stage.bindings))
            stage.answer_binding(index, refuse=random.random() < refusals)

    @precondition(lambda self: self.stage.bindings or self.stage.engine.deciding)
    @rule(restart=st.booleans())
    def the_leader_dies(self, restart):
        for _ in range(self.random.randint(0, len(self.stage.bindings))):
            self.stage.answer_binding()
        self.stage.fail_over(restart=restart)
        self.reserving_since = {}

    @rule(seconds=st.sampled_from([1, 11, RESERVE_AFTER, RESERVE_FOR]))
    def time_passes(self, seconds):
        self.stage.rig.now += seconds
        self.decide_all()

    def decide_all(self):
        for _ in range(5000):
            if self.stage.engine.seconds_until_due() != 0:
                for since in self.reserving_since.values():
                    assert self.stage.rig.now - since <= RESERVE_FOR + LULL
                return
            self.stage.step()
        pytest.fail("pods keep waking each other")

    def settle(self):
        """Every write succeeds, and controllers replace victims, until a lull brings nothing."""
        stage = self.stage
        for _ in range(40):
            before = self.orders
            while stage.bindings:
                stage.answer_binding()
            while stage.evictions:
                if victim := stage.answer_eviction():
                    self.create(victim)
            if leaving := list(filter(is_terminating, stage.pods.values())):
                stage.rig.now += LULL
            for pod in leaving:
                stage.write(pod, gone=True)
            stage.catch_up()
            self.decide_all()
            # A preemptor tries the victims that refused it only after a second backoff.
            for _ in range(2):
                if self.orders == before:
                    self.time_passes(LULL)
                    stage.catch_up()
                    self.decide_all()
            if self.orders == before:
                return
        pytest.fail("evictions or Bindings never end")

    @rule()
    def things_come_to_rest(self):
        self.settle()
        self.every_waiting_pod_has_the_right_reason()
        self.only_the_old_or_partly_placed_hold_room()
        self.nothing_waits_that_a_fresh_engine_would_place()

    def judge(self, instructions):
        view = self.view
        marks = [each for each in instructions if isinstance(each, MarkUnschedulable)]
        for mark in marks:
            assert mark.crash is None
            self.told[mark.pod.uid] = mark
            if mark.nominated_node and mark.pod.spec.group:
                assert mark.pod.spec.group.key not in self.holders()
        if binds := [each for each in instructions if isinstance(each, Assumed)]:
            self.judge_bindings(binds)
        evictions = [each for each in instructions if isinstance(each, Evict)]
        victims = {victim.uid for order in evictions for victim in order.victims}
        # A victim that has no Binding yet only loses its place.
        unsent = {each.uid for each in instructions if isinstance(each, Forgotten)}
        if victims:
            self.judge_victims(evictions, victims, unsent)
        # Pods that have refused before are asked alone, ahead of the rest of their plan.
        if not (victims and victims <= self.refused):
            self.judge_plan([mark for mark in marks if mark.nominated_node], victims | unsent)
        view.victims |= victims
        self.orders += sum(isinstance(each, Bind | Assumed) for each in instructions) + len(victims)
        self.reserving_since = {
            each: self.reserving_since.get(each, self.stage.rig.now) for each in self.holders()
        }

    def holders(self):
        return [each.request.requester for each in self.stage.engine.gangs.reservations.current]

    def nominees(self):
        """Less those that only keep the room of a member that has gone."""
        cluster, lost_members = self.stage.engine.cluster, self.stage.engine.gangs.lost_members
        placeholders = {uid for gang in GANGS for uid in lost_members.room.of(key_of(gang))}
        for nominee in filter(lambda each: each.uid in placeholders, cluster.nominations):
            gang = nominee.spec.group.key.name
            placed = [p for p in self.view.oracle().pods.values() if gang_of(p) == gang]
            assert not all(map(is_terminating, placed)), "room is kept for a gang that has gone"
        return [each for each in cluster.nominations if each.uid not in placeholders]

    def judge_bindings(self, binds):
        view = self.view
        for bind in binds:
            pod = view.pending()[bind.pod.uid]
            assert not pod["spec"].get("schedulingGates")
            assert list(view.oracle().broken_rules(pod, bind.node_name)) == []
            view.assumed[bind.pod.uid] = bind.node_name
        # A victim whose Binding was refused is placed again, though its eviction may yet land.
        doomed = sum(bind.pod.uid in view.victims for bind in binds)
        if gang := gang_of(pod):
            assert view.placed_or_done(gang) + doomed >= (view.min_member(gang) or math.inf)

    def judge_victims(self, evictions, victims, unsent):
        view = self.view
        assert victims.isdisjoint(view.victims), "evicted twice"
        for order in evictions:
            preemptor = view.pods[order.preemptor.uid]
            for victim in (view.pods[each.uid] for each in order.victims):
                assert self.rank_of(victim, victims | unsent) < priority_of(preemptor)
                assert gang_of(victim) is None or gang_of(victim) != gang_of(preemptor)
        for gang in {gang_of(view.pods[uid]) for uid in victims} - {None}:
            left = len(view.staying(gang) - victims - unsent)
            assert not left or left >= (view.min_member(gang) or 0) or victims <= self.refused

    def rank_of(self, victim, victims):
        """A gang that goes whole ranks as the least important member that it needs."""
        view, gang = self.view, gang_of(victim)
        if not gang or not (staying := view.staying(gang)) or staying - victims:
            return priority_of(victim)
        priorities = sorted((priority_of(view.pods[uid]) for uid in staying), reverse=True)
        return min(priority_of(victim), priorities[: view.min_member(gang)][-1])

    def judge_plan(self, marks, victims):
        """All that are nominated fit once the victims are gone, and they complete their gang."""
        if not marks:
            return
        view, oracle = self.view, self.view.oracle()
        nominees = [on(view.pods[mark.pod.uid], mark.nominated_node) for mark in marks]
        if gang := gang_of(nominees[0]):
            assert view.placed_or_done(gang) + len(nominees) >= view.min_member(gang)
        top = max(map(priority_of, nominees))
        leaving = [
            uid
            for uid, pod in oracle.pods.items()
            if uid in view.victims
            or (is_terminating(pod) and (priority_of(pod) < top or "status" in pod))
        ]
        assert victims or leaving, "a nomination that waits for nobody"
        # A plan need not count on every pod that is leaving.
        counted_on = (
            {uid for bit, uid in enumerate(leaving) if not spared >> bit & 1}
            for spared in range(2 ** len(leaving))
        )
        assert any(fit_in_some_order(oracle.without(victims | c), nominees) for c in counted_on)

    def every_waiting_pod_has_the_right_reason(self):
        view = self.view
        for gang in (None, *GANGS):
            minimum, ready = view.min_member(gang) or math.inf, view.ready(gang)
            short = gang and view.placed_or_done(gang) + len(ready) < minimum
            for pod in ready:
                reason = self.told[name_of(pod)].reason
                assert reason == ("WaitingForGang" if short else "Unschedulable")

    def only_the_old_or_partly_placed_hold_room(self):
        for nominee in self.nominees():
            assert not self.told[nominee.uid].nominated_node
            assert "reservation: holding" in self.told[nominee.uid].message
            if nominee.uid in self.holders():
                assert self.stage.rig.now - nominee.created >= RESERVE_AFTER
                continue
            assert nominee.spec.group.key in self.holders()
            gang, now = nominee.spec.group.key.name, self.stage.rig.now
            old = [p for p in self.view.ready(gang) if now - m.record(p).created >= RESERVE_AFTER]
            assert self.view.placed_or_done(gang) or len(old) >= self.view.min_member(gang)

    def nothing_waits_that_a_fresh_engine_would_place(self):
        """Unless it is held back by a reservation."""
        engine = self.stage.engine
        reserved = max((n.spec.priority for n in engine.cluster.nominations), default=-1)
        fresh = self.stage.fresh_rig(configuration(reserve_for=0)).engine
        orders = []
        while not orders and fresh.seconds_until_due() == 0:
            orders = [each for each in fresh.step(0) if isinstance(each, Bind | Evict)]
        pods = [order.pod if isinstance(order, Bind) else order.preemptor for order in orders]
        if pods and min(pod.spec.priority for pod in pods) > reserved:
            assert isinstance(orders[0], Evict), orders
            assert engine.queue.get(pods[0].uid).preemptions.paused_until, orders

    @invariant()
    def the_state_equals_a_rebuild(self):
        engine = self.stage.engine
        if engine.deciding:
            return
        pending = sorted(pod.uid for pod in engine.pending_pods())
        assert pending == sorted(self.view.pending() | self.view.assumed)
        assert sum(engine.queue.lengths().values()) == len(self.view.pending())
        assert {n.uid for n in self.nominees()} <= self.view.pending().keys()
        placed = self.view.oracle().pods
        assert {p.uid: p.node_name for p in engine.cluster.pods} == {
            uid: node_of(pod) for uid, pod in placed.items()
        }
        for gang in GANGS:
            members = engine.cluster.groups.members(key_of(gang))
            assert {pod.uid for pod in members} == self.view.staying(gang)
            if members:
                minimum = engine.cluster.groups.minimums[key_of(gang)]
                everyone = len(engine.cluster.groups.placed[key_of(gang)])
                assert minimum == (self.view.min_member(gang) or everyone)
        for name, node in self.view.objects["Node"].items():
            here = (pod["spec"]["containers"][0] for pod in placed.values() if node_of(pod) == name)
            used = sum(int(container["resources"]["requests"]["cpu"]) for container in here)
            free = engine.cluster.resources["cpu"].free[engine.cluster.nodes.rows[name]]
            assert free == 1000 * (int(node["status"]["allocatable"]["cpu"]) - used)

    def teardown(self):
        """Once everything is deleted, nothing may remember any of it."""
        if not hasattr(self, "stage"):
            return
        stage, engine = self.stage, self.stage.engine
        for kind, table in stage.stored.items():
            for manifest in list(table.values()):
                stage.write(manifest, kind=kind, gone=True)
        stage.catch_up()
        engine.interrupt()
        assert not any(engine.queue.lengths().values())
        assert not any([self.holders(), engine.gangs.reservations.current])
        assert not leftovers(stage.rig)


TestGangs = Gangs.TestCase
TestGangs.settings = settings(
    max_examples=80,
    stateful_step_count=50,
    derandomize=True,
    # One step more or less changes all that the seeded world does, so shrinking only takes time.
    phases=[Phase.generate],
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize("seed", range(20))
def test_two_gangs_that_each_need_most_of_the_cluster_never_deadlock(seed):
    """Their members arrive mixed, among small pods, refused Bindings and failovers."""
    machine = Gangs()
    machine.start(seed, size=0)
    stage, random = machine.stage, machine.random
    for index in range(5):
        stage.write(m.node(f"n{index}"))
    arrivals = [m.pod("", cpu=4, labels=m.member_of(gang, 4)) for gang in 4 * "ab"]
    arrivals += [m.pod("", cpu=1) for _ in range(4)]
    random.shuffle(arrivals)
    for pod in arrivals:
        machine.create(pod)
        machine.the_watches_move_on()
        machine.the_engine_steps(random.randint(1, 12), up_to_date=False)
        machine.some_writes_are_answered(refusals=0.3)
        if random.random() < 0.3:
            machine.the_leader_dies(restart=random.random() < 0.5)
    finished = []
    for _ in range(4):
        machine.things_come_to_rest()
        running = [pod for pod in stage.pods.values() if node_of(pod)]
        sizes = Counter(map(gang_of, running))
        finished += [gang for gang in "ab" if sizes[gang] == 4]
        for pod in running:
            if gang_of(pod) in (None, *finished):
                stage.write(pod, gone=True)
    assert sorted(finished) == ["a", "b"]
    machine.teardown()
