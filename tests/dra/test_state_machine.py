"""Pods with claims under random writes, lags, refusals and restarts, held against the oracle."""

from contextlib import suppress
from random import Random

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from scheduler.engine.instructions import Bind, PreBind
from scheduler.framework.reserve import Patch
from scheduler.model.errors import PluginError
from scheduler.plugins.dynamic_resources.table import DeviceTable
from testkit import manifests as m
from testkit.device_oracle import (
    DeviceOracle,
    UndecidableError,
    allocation_faults,
    leaks,
    overuse,
    pod_faults,
)
from testkit.device_rig import DeviceRig
from testkit.generate.changes import merged
from testkit.generate.device_world import DeviceWorld
from testkit.leftovers import leftovers
from testkit.manifests import record

NO_RESERVING = {"name": "GangScheduling", "args": {"reserveForSeconds": 0}}
CONFIG = {"profiles": [{"pluginConfig": [NO_RESERVING]}]}


class CheckedRig(DeviceRig):
    """A rig that holds each allocation and each Binding against the oracle as it lands."""

    def __init__(self, seed):
        self.oracle, self._nodes = DeviceOracle(minor=37), {}
        super().__init__(config=CONFIG, seed=seed, minor=37)

    def announce(self, manifest, *, exists):
        super().announce(manifest, exists=exists)
        (self.oracle.update if exists else self.oracle.delete)(manifest)

    def step(self):
        orders = super().step()
        for order in (each for each in orders if isinstance(each, PreBind)):
            self._nodes |= {id(patch): order.then.node_name for patch in order.patches}
        return orders

    def land(self, index=0):
        write = self.writes[index]
        if isinstance(write, Bind) and (
            pod := self.get("Pod", write.pod.name, write.pod.namespace)
        ):
            assert not pod_faults(self.oracle, pod, write.node_name)
        before = isinstance(write, Patch) and self.get(write.kind.name, write.name, write.namespace)
        super().land(index)
        if before and write.body.get("status", {}).get("allocation"):
            claim = self.get("ResourceClaim", write.name, write.namespace)
            if claim is not before:
                assert not allocation_faults(self.oracle, claim, self._nodes[id(write)])
        assert not overuse(self.oracle)


class Allocating(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 2**32), size=st.integers(1, 4))
    def start(self, seed, size):
        self.random = Random(seed)
        self.world, self.rig = DeviceWorld(self.random, size), CheckedRig(seed)
        self.gangs = 0
        for change in self.world.populate():
            # Its other pods would only make the oracle slow.
            if change.kind not in ("Pod", "ResourceClaim"):
                (self.rig.delete if change.gone else self.rig.put)(change.manifest)
        self.rig.deliver()

    def pods(self, *, bound):
        return [p for p in self.rig.all("Pod") if bool(p["spec"].get("nodeName")) == bound]

    def arrive(self, priority, labels=None):
        changes = self.world.arrival("berth")
        pod = next(each.manifest for each in reversed(changes) if each.kind == "Pod")
        entries = pod["spec"].get("resourceClaims", [])
        # The world's own claims are not in this cluster. In their place, share another pod's.
        own = {each.manifest["metadata"]["name"] for each in changes}
        shared = [
            c for c in self.rig.all("ResourceClaim") if "ownerReferences" not in c["metadata"]
        ]
        for entry in list(entries):
            if entry.get("resourceClaimName", pod["metadata"]["name"]) not in own:
                entries.remove(entry)
                for claim in self.random.sample(shared, min(1, len(shared))):
                    entries.append(entry | {"resourceClaimName": claim["metadata"]["name"]})
        spec = {key: pod["spec"].get(key) for key in ("containers", "initContainers")}
        spec |= {"resourceClaims": entries, "priority": priority, "tolerations": [m.toleration()]}
        plain = m.pod("", **spec)["spec"]
        pod = merged(pod, {"metadata": {"labels": None}}) | {"spec": plain}
        claims = (each.manifest for each in changes if each.kind == "ResourceClaim")
        self.rig.put(merged(pod, {"metadata": {"labels": labels}}), *claims)

    @rule(count=st.integers(1, 6), priority=st.integers(0, 2))
    def pods_arrive(self, count, priority):
        for _ in range(count):
            self.arrive(priority)

    @rule(count=st.integers(2, 3), priority=st.integers(0, 2))
    def a_gang_arrives(self, count, priority):
        self.gangs += 1
        for _ in range(count):
            self.arrive(priority, m.member_of(f"gang-{self.gangs}", count))

    @precondition(lambda self: self.rig.all("Pod"))
    @rule()
    def a_pod_goes(self):
        self.rig.delete(self.random.choice(self.rig.all("Pod")))

    @rule(turns=st.integers(1, 40), faults=st.booleans())
    def things_happen_in_any_order(self, turns, faults):
        rig, random = self.rig, self.random
        for _ in range(turns):
            rig.deliver(random.choice(["Pod", "ResourceClaim"]), random.randint(0, 8))
            rig.step()
            if rig.writes:
                refused = faults and random.random() < 0.2
                (rig.refuse if refused else rig.land)(random.randrange(len(rig.writes)))
            if random.random() < 0.2:
                rig.run_controller()

    @rule(seconds=st.sampled_from([1, 11, 601]))
    def time_passes(self, seconds):
        self.rig.now += seconds

    @rule()
    def the_scheduler_is_killed(self):
        self.rig.restart()

    @rule()
    def a_driver_changes_its_slice(self):
        self.all_comes_to_rest()
        for old in self.random.sample(slices := self.rig.all("ResourceSlice"), min(1, len(slices))):
            if self.random.random() < 0.5:
                self.rig.delete(old)
                self.rig.settle()
                self.rig.put(old)
            else:
                first, *rest = old["spec"]["devices"] or [None]
                taints = None if first is None or first.get("taints") else [m.taint("new")]
                devices = [merged(first, {"taints": taints}), *rest] if first else []
                self.rig.put(merged(old, {"spec": {"devices": devices}}))
            self.rig.deliver()

    @rule()
    def all_comes_to_rest(self):
        """Nothing leaks, no pod that fits waits, and the state is that of a rebuild."""
        rig = self.rig
        for _ in range(4):
            self.drivers_attach()
            rig.settle(11)
        while self.drivers_attach():
            rig.settle()
        assert not leaks(rig.oracle)
        bound = {pod["metadata"]["uid"] for pod in self.pods(bound=True)}
        for claim in rig.all("ResourceClaim"):
            assert {each["uid"] for each in claim.get("status", {}).get("reservedFor", ())} <= bound
        rebuilt = DeviceRig(*rig.objects.values(), config=CONFIG, minor=37)
        rebuilt.deliver()
        for pod in () if rig.engine.cluster.nominations else self.pods(bound=False):
            assert feasible(rig, pod) == feasible(rebuilt, pod)
            if feasible(rig, pod) is not None:
                with suppress(UndecidableError):
                    assert feasible(rig, pod) == rig.oracle.feasible(pod)
                if not pod["metadata"].get("labels"):
                    assert (
                        not feasible(rig, pod)
                        or pod["metadata"]["uid"] not in rig.engine.queue.unschedulable
                    )

    def drivers_attach(self):
        """Make every binding condition true, and return whether any was not."""
        attached = False
        for claim in self.rig.all("ResourceClaim"):
            status = claim.get("status", {})
            results = status.get("allocation", {}).get("devices", {}).get("results", ())
            devices = [
                r | {"conditions": [{"type": c, "status": "True"} for c in r["bindingConditions"]]}
                for r in results
                if "bindingConditions" in r
            ]
            if devices and not status.get("devices"):
                self.rig.put(merged(claim, {"status": {"devices": devices}}))
                attached = True
        return attached

    @invariant()
    def no_plugin_has_failed(self):
        assert not [each.crash for each in self.rig.failures.values() if each.crash]

    def teardown(self):
        if rig := getattr(self, "rig", None):
            rig.delete(*rig.all("Pod"))
            assert not leaks(rig.settle().oracle)
            rig.delete(*rig.objects.values())
            rig.settle(601)
            rig.engine.cluster.table(DeviceTable).inventory.topology()
            assert not leftovers(rig)


def feasible(rig, manifest):
    pod = record(manifest)
    with suppress(PluginError):
        return sorted(rig.engine.framework_for(pod).filter(pod).feasible_nodes())


TestAllocating = Allocating.TestCase
TestAllocating.settings = settings(
    max_examples=40,
    stateful_step_count=25,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
