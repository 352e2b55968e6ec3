"""Random events in random order, with every decision held against the oracle."""

import math
from contextlib import ExitStack
from dataclasses import replace
from random import Random
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from scheduler.engine.instructions import UNSCHEDULABLE, Bind, Evict
from scheduler.framework.runner import Framework
from scheduler.model.errors import PluginError
from testkit.decisions import Assumed, Forgotten, forgotten, show_decisions
from testkit.engine import Rig, empty_cluster
from testkit.generate import World
from testkit.generate.changes import merged
from testkit.leftovers import leftovers
from testkit.manifests import record
from testkit.oracle import Oracle

LIMITS = (
    "scheduler.state.pods.KEPT_COUNTS",
    "scheduler.state.pods.UNREAD_ADJUSTMENTS",
    "scheduler.state.pods.FEW_HOLDERS",
    "scheduler.state.term_sums.MOST_NEW",
    "scheduler.state.pods.MOST_TO_TRY",
    "scheduler.state.label_index.FEW_PODS",
    "scheduler.state.label_index.FEW_NAMESPACES",
    "scheduler.state.label_index.KEPT_MASKS",
    "scheduler.state.nodes.KEPT_RESULTS",
    "scheduler.state.nodes.KEPT_LABEL_COLUMNS",
    "scheduler.state.resources.KEPT_SCORES",
    "scheduler.state.images.KEPT_IMAGES",
    "scheduler.state.workloads.KEPT_NAMESPACE_SETS",
)
#: Reservations are held against the oracle together with gangs.
NO_RESERVING = {"name": "GangScheduling", "args": {"reserveForSeconds": 0}}


def priority_of(pod):
    return pod["spec"].get("priority", 0)


class Scheduling(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 2**32), size=st.integers(1, 9), tiny_caches=st.booleans())
    def start(self, seed, size, tiny_caches):
        self.patches = ExitStack()
        for limit in LIMITS if tiny_caches else ():
            self.patches.enter_context(patch(limit, 2))
        if tiny_caches:
            self.patches.enter_context(patch("scheduler.plugins.inter_pod_affinity.FEW_TERMS", 0))
        self.rig = Rig(seed=seed, config={"profiles": [{"pluginConfig": [NO_RESERVING]}]})
        self.engine = self.rig.engine
        show_decisions(self.engine)
        self.random = Random(seed)
        self.world = World(self.random, size)
        self.oracle = Oracle()
        self.others = {}
        #: Berth's pods by UID: those with no node yet, those assumed, those the watch confirmed.
        self.waiting, self.assumed, self.running = {}, {}, {}
        #: Those that were ordered evicted, and the node of each pod that waits for some.
        self.victims, self.nominated = set(), {}
        #: Those that have refused to go, and the assumed pods whose Binding was sent.
        self.refused, self.sent = set(), set()
        self.probes = [record(self.world.pod("berth")) for _ in range(3)]
        self.apply(self.world.populate())

    def apply(self, changes):
        for change in changes:
            if change.record() is None:
                continue
            table = {
                "Node": self.oracle.nodes,
                "Pod": self.oracle.pods,
                "Namespace": self.oracle.namespaces,
            }.get(change.kind, self.others)
            if change.gone:
                self.rig.delete(change.manifest)
                del table[change.record().key]
            else:
                self.rig.update(change.manifest)
                table[change.record().key] = change.manifest
            self.catch_up()
            self.no_pod_that_fits_is_unschedulable()

    def forget(self, uid):
        self.waiting[uid] = self.assumed.pop(uid)
        del self.oracle.pods[uid]
        self.sent.discard(uid)

    def catch_up(self):
        for uid in forgotten(self.engine):
            self.forget(uid)

    def in_flight(self):
        return self.sent & self.assumed.keys()

    def place(self, uid, manifest, node_name):
        self.oracle.pods[uid] = merged(manifest, {"spec": {"nodeName": node_name}})

    def pick(self, pods):
        return self.random.choice(sorted(pods))

    @rule(times=st.integers(1, 6))
    def the_cluster_changes(self, times):
        for _ in range(times):
            self.apply(self.world.churn())

    @rule(replicas=st.integers(1, 4), priority=st.integers(0, 2), gated=st.integers(0, 5))
    def pods_arrive(self, replicas, priority, gated):
        gates = [{"name": "example.com/wait"}] if gated == 5 else None
        template = merged(
            self.world.pod("berth"), {"spec": {"priority": priority, "schedulingGates": gates}}
        )
        for replica in range(replicas):
            name = f"{template['metadata']['name']}-{replica}"
            self.waiting[name] = merged(template, {"metadata": {"name": name, "uid": name}})
            self.rig.update(self.waiting[name])

    @rule()
    def pods_arrive_and_are_decided(self):
        for _ in range(3):
            self.pods_arrive(self.random.randint(1, 3), self.random.randint(0, 2), 0)
        self.the_engine_steps(everything=True)

    @precondition(lambda self: self.waiting or self.assumed)
    @rule(edit=st.sampled_from(["labels", "tolerations", "gates"]))
    def an_unbound_pod_is_edited(self, edit):
        uid = self.pick(self.waiting | self.assumed)
        table = self.waiting if uid in self.waiting else self.assumed
        edits = {
            "labels": {"metadata": {"labels": self.world.pod("berth")["metadata"]["labels"]}},
            "tolerations": {"spec": {"tolerations": [{"operator": "Exists"}]}},
            "gates": {"spec": {"schedulingGates": None}},
        }
        table[uid] = merged(table[uid], edits[edit])
        self.rig.update(table[uid])
        if table is self.assumed:
            self.place(uid, table[uid], self.oracle.pods[uid]["spec"]["nodeName"])

    @rule(everything=st.booleans())
    def the_engine_steps(self, everything):
        for instruction in self.engine.step(math.inf if everything else 0):
            if isinstance(instruction, Evict):
                self.check_eviction(instruction)
                continue
            if isinstance(instruction, Forgotten):
                self.forget(instruction.uid)
                continue
            uid = instruction.pod.uid
            if isinstance(instruction, Bind):
                if uid in self.assumed:  # It may have been deleted since.
                    assert self.oracle.pods[uid]["spec"]["nodeName"] == instruction.node_name
                    self.sent.add(uid)
                continue
            if isinstance(instruction, Assumed):
                manifest = self.assumed[uid] = self.waiting.pop(uid)
                assert not manifest["spec"].get("schedulingGates")
                for oracle in (self.oracle, self.with_rivals(manifest)):
                    assert list(oracle.broken_rules(manifest, instruction.node_name)) == []
                self.place(uid, manifest, instruction.node_name)
                self.nominated.pop(uid, None)
                continue
            assert instruction.crash is None
            if instruction.reason == UNSCHEDULABLE:
                assert self.open_to(self.waiting[uid]) == set()
            self.nominated[uid] = instruction.nominated_node

    def with_rivals(self, pod):
        """The cluster as it would be with the nominated pods that `pod` must leave room for."""
        nominated = {
            uid: merged(self.waiting[uid], {"spec": {"nodeName": node_name}})
            for uid, node_name in self.nominated.items()
            if uid in self.waiting
            and uid != pod["metadata"]["uid"]
            and node_name in self.oracle.nodes
            and priority_of(self.waiting[uid]) >= priority_of(pod)
        }
        return replace(self.oracle, pods=self.oracle.pods | nominated)

    def open_to(self, pod):
        feasible = set(self.oracle.feasible(pod))
        return feasible and feasible & set(self.with_rivals(pod).feasible(pod))

    def would_fit(self, pod, node_name, going):
        oracles = self.oracle.without(going), self.with_rivals(pod).without(going)
        return not any(any(oracle.broken_rules(pod, node_name)) for oracle in oracles)

    def evictable(self, pod, node_name):
        return {
            uid
            for uid, other in self.oracle.pods.items()
            if other["spec"]["nodeName"] == node_name and priority_of(other) < priority_of(pod)
        }

    def check_eviction(self, order):
        pod, node_name = self.waiting[order.preemptor.uid], self.nominated[order.preemptor.uid]
        victims, evictable = (
            {victim.uid for victim in order.victims},
            self.evictable(pod, node_name),
        )
        assert victims <= evictable
        terminating = {
            u for u in evictable if "deletionTimestamp" in self.oracle.pods[u]["metadata"]
        }
        # Their grace periods are years long, so they are named once more to have that cut.
        assert (victims - terminating).isdisjoint(self.victims), "evicted twice"
        # Pods that have refused before are asked alone, ahead of the rest of their plan.
        going = evictable if victims <= self.refused else victims | (evictable & self.victims)
        assert self.would_fit(pod, node_name, going | terminating)
        if not victims <= self.victims:
            assert not self.would_fit(pod, node_name, evictable & self.victims), "needless"
        self.victims |= victims

    def own_victims(self):
        """The world's pods are left for it to end, so that its changes stay valid."""
        return self.victims & (self.running | self.assumed).keys()

    @precondition(lambda self: self.own_victims())
    @rule(gone=st.booleans())
    def a_victim_goes(self, gone):
        uid = self.pick(self.own_victims())
        if gone or uid in self.assumed:
            self.running.pop(uid, None)
            self.assumed.pop(uid, None)
            self.rig.delete(self.oracle.pods.pop(uid))
            self.catch_up()
        else:
            going = merged(self.running[uid], {"metadata": {"deletionTimestamp": "2030-01-01"}})
            self.running[uid] = self.oracle.pods[uid] = going
            self.rig.update(going)

    @precondition(lambda self: self.victims & self.oracle.pods.keys())
    @rule()
    def an_eviction_fails(self):
        uid = self.pick(self.victims & self.oracle.pods.keys())
        self.engine.eviction_failed(uid, "denied")
        self.refused.add(uid)
        if "deletionTimestamp" not in self.oracle.pods[uid]["metadata"]:
            self.victims.remove(uid)
        self.nominated = {uid: self.engine.cluster.nominations.node_of(uid) for uid in self.waiting}

    @precondition(lambda self: self.in_flight())
    @rule()
    def a_bind_fails(self):
        self.engine.bind_failed(uid := self.pick(self.in_flight()), "refused")
        self.catch_up()
        assert uid in self.waiting

    @precondition(lambda self: self.in_flight() and self.oracle.nodes)
    @rule(elsewhere=st.booleans(), reply_first=st.booleans())
    def a_bind_takes_effect(self, elsewhere, reply_first):
        uid = self.pick(self.in_flight())
        node_name = self.oracle.pods[uid]["spec"]["nodeName"]
        node_name = self.pick(self.oracle.nodes) if elsewhere else node_name
        self.place(uid, self.assumed.pop(uid), node_name)
        self.running[uid] = self.oracle.pods[uid]
        if reply_first:
            self.engine.bound(uid, node_name)
            self.catch_up()
            self.the_state_equals_a_rebuild()
        self.rig.update(self.running[uid])
        if not reply_first:
            # The watch is the last word, whatever a late reply says.
            self.engine.bind_failed(uid, "late")
        self.catch_up()

    @precondition(lambda self: self.waiting or self.assumed or self.running)
    @rule(finalizer=st.booleans())
    def a_pod_is_deleted(self, finalizer):
        uid = self.pick(self.waiting | self.assumed | self.running)
        unbound = self.waiting.pop(uid, None) or self.assumed.pop(uid, None)
        self.oracle.pods.pop(uid, None)
        if unbound and finalizer:
            self.rig.update(merged(unbound, {"metadata": {"deletionTimestamp": "2030-01-01"}}))
        else:
            self.rig.delete(unbound or self.running.pop(uid))
        self.catch_up()

    @precondition(lambda self: self.assumed)
    @rule()
    def the_lease_is_lost(self):
        for uid in self.assumed:
            del self.oracle.pods[uid]
        self.waiting |= self.assumed
        self.assumed, self.sent = {}, set()
        self.engine.forget_assumptions()
        self.victims, self.nominated = set(), {}

    @rule(seconds=st.sampled_from([0.5, 3, 11]))
    def time_passes(self, seconds):
        self.rig.now += seconds

    @invariant()
    def no_pod_that_fits_is_unschedulable(self):
        for uid, manifest in self.waiting.items():
            if uid in self.engine.queue.unschedulable:
                assert self.open_to(manifest) == set()

    @invariant()
    def every_unschedulable_pod_that_could_preempt_has_a_living_plan(self):
        for uid, pod in self.waiting.items():
            if uid in self.engine.queue.unschedulable and priority_of(pod) > 0:
                nominated = self.engine.cluster.nominations.node_of(uid)
                assert nominated == self.nominated.get(uid, "")
                if nominated:
                    # What happens on other nodes is noticed when a victim has gone.
                    alone = merged(pod, {"spec": {"topologySpreadConstraints": None}})
                    alone = merged(alone, {"spec": {"affinity": {"podAffinity": None}}})
                    # Another preemptor's victims are going anyway, whatever their priority.
                    going = self.evictable(pod, nominated) | self.victims
                    left = self.with_rivals(pod).without(going)
                    here = {
                        u: p for u, p in left.pods.items() if p["spec"]["nodeName"] == nominated
                    }
                    assert list(replace(left, pods=here).broken_rules(alone, nominated)) == []
                history = self.engine.queue.get(uid).preemptions
                # It leaves alone the pods of a scheduler that keeps filling the room that it makes.
                # If another preemptor evicts them, their going wakes it.
                spared = {
                    each.uid
                    for each in self.engine.cluster.pods
                    if history.avoid_competitors_until
                    if each.spec.scheduler_name in history.competitors
                }
                for name in () if nominated or history.paused_until else self.oracle.nodes:
                    assert not self.would_fit(pod, name, self.evictable(pod, name) - spared)

    @invariant()
    def no_pod_is_lost(self):
        pending = sorted(pod.uid for pod in self.engine.pending_pods())
        assert pending == sorted(self.waiting | self.assumed)
        assert sum(self.engine.queue.lengths().values()) == len(self.waiting)

    @invariant()
    def the_state_equals_a_rebuild(self):
        rebuilt = empty_cluster()
        for manifest in self.everything():
            rebuilt.update(record(manifest))
        for uid, manifest in self.waiting.items():
            rebuilt.set_pending(uid, record(manifest))
        for uid, node_name in self.nominated.items():
            if uid in self.waiting:
                rebuilt.nominate(record(self.waiting[uid]), node_name)
        probes = self.probes + [record(pod) for pod in list(self.waiting.values())[-3:]]
        assert self.observe(self.engine.cluster, probes) == self.observe(rebuilt, probes)

    def everything(self):
        tables = self.oracle.pods, self.oracle.nodes, self.oracle.namespaces, self.others
        return [manifest for table in tables for manifest in table.values()]

    def observe(self, cluster, probes):
        framework = Framework(self.rig.configuration.profiles[0], cluster)
        seen = [{pod.uid: (pod.node_name, pod.labels, pod.spec) for pod in cluster.pods}]
        for name, row in sorted(cluster.nodes.rows.items()):
            for resource, _ in cluster.nodes.get(name).allocatable:
                seen.append((name, resource, cluster.resources[resource].free[row]))
        for pod in probes:
            try:
                evaluation = framework.evaluate(pod)
            except PluginError as error:
                seen.append(str(error))
                continue
            seen += sorted(evaluation.feasible_nodes()), evaluation.scores_by_node()
            seen.append(evaluation.failure_message())
        return seen

    def teardown(self):
        """Once everything is deleted, no index may remember any of it."""
        if not hasattr(self, "rig"):
            return
        self.patches.close()
        self.rig.delete(*self.waiting.values(), *self.everything())
        assert not any(self.engine.queue.lengths().values())
        assert not leftovers(self.rig)


TestScheduling = Scheduling.TestCase
TestScheduling.settings = settings(
    max_examples=60,
    stateful_step_count=40,
    derandomize=True,
    # One step more or less changes all that the seeded world does, so shrinking only takes time.
    phases=[Phase.generate],
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
