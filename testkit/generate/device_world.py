"""A cluster with devices, some of them allocated, and pods that claim them."""

import itertools

from testkit import devices as d
from testkit import manifests as m
from testkit.device_oracle import DeviceOracle
from testkit.device_oracle.inventory import name_of, reaches, requests_of, results_of
from testkit.generate import claims, hardware
from testkit.generate.changes import Change, merged, patched
from testkit.generate.world import World

#: It allows admin access.
NAMESPACE = "devices"
_NETWORK_POOLS = ("fabric-0", "fabric-1", "fabric-2")
#: kube-scheduler tries permutations, and would run out of time on many more.
_MOST_DEVICES_A_POD = 7
_DRAWS = 6


class DeviceWorld(World):
    """Its allocations are valid when made, and none of its pods crashes kube-scheduler 1.34.3."""

    def __init__(self, rng, size=8):
        super().__init__(rng, size)
        self._oracle = DeviceOracle()

    def populate(self):
        dice, changes = self._dice, super().populate()
        namespace = m.namespace(NAMESPACE, {"resource.kubernetes.io/admin-access": "true"})
        changes += self._make(_creations(namespace, *hardware.classes(dice)))
        for name in _NETWORK_POOLS[:2]:
            changes += self._make(self._replace_network_pool(name))
        for _ in range(self._size):
            changes += self._make(self._allocate())
        return changes

    def churn(self):
        # An invalid pool does not last, since kube-scheduler can judge few pods while it does.
        invalid = [name for (_, name), pool in self._oracle.pools().items() if not pool.valid]
        if invalid and self._dice.chance(0.5):
            return self._make(self._equip(invalid[0]))
        if self._dice.chance(0.25):
            return super().churn()
        crowded = len(self.objects("ResourceClaim")) > self._size
        events = {
            (self._add_node, None): 4 if len(self.objects("Node")) < self._size else 0,
            (self._allocate, None): 3 if crowded else 10,
            (self._delete, "ResourceClaim"): 6 if crowded else 2,
            (self._deallocate, "ResourceClaim"): 2,
            (self._reequip, "Node"): 8,
            (self._replace_network_pool, None): 4,
            (self._retaint_device, "ResourceSlice"): 2,
            (self._add_taint_rule, None): 2,
            (self._delete, "DeviceTaintRule"): 5,
            (self._toggle_rival_class, None): 2,
        }
        return self._one_of(events)

    def arrival(self, scheduler_name):
        """Create a waiting pod and its own claims. The last change leaves it ready.

        Those claims are not among `objects`: delete them with the pod.
        """
        for _ in range(_DRAWS):
            pod, own, templates = self._claimant(scheduler_name)
            ready, *generated = d.generated(pod, *templates)
            if self._is_safe(pod, [*own, *generated]):
                break
        else:
            return [Change("create", self._plain_pod(scheduler_name))]
        if not templates:
            return list(_creations(*own, pod))
        release = patched(pod, {"status": ready["status"]}, "status")
        return [*_creations(*own, pod, *generated), release]

    def _make(self, changes):
        changes = super()._make(changes)
        for change in changes:
            (self._oracle.delete if change.gone else self._oracle.update)(change.manifest)
        return changes

    def _relabel_namespace(self, namespace):
        return () if name_of(namespace) == NAMESPACE else super()._relabel_namespace(namespace)

    def _add_node(self):
        for change in super()._add_node():
            yield change
            yield from self._equip(name_of(change.manifest))

    def _name(self, prefix):
        return f"{prefix}-{next(self._serial)}"

    def _plain_pod(self, scheduler_name):
        name = self._name("pod")
        return m.pod(
            name,
            namespace=NAMESPACE,
            metadata={"uid": f"uid-{name}"},
            scheduler=scheduler_name,
            tolerations=[m.toleration()] if self._dice.chance(0.7) else None,
        )

    def _claimant(self, scheduler_name):
        """Return a pod, the new claims that it names, and its templates."""
        dice, pod = self._dice, self._plain_pod(scheduler_name)
        own, templates, named = [], [], []
        if dice.chance(0.03) and self._has_a_free_gpu(pod):
            own.append(claims.faulty_claim(dice, self._name("claim"), NAMESPACE))
        else:
            if dice.chance(0.2):
                pod = merged(self.pod(scheduler_name), {"metadata": {"namespace": NAMESPACE}})
            elif dice.chance(0.2):
                pod["spec"] |= claims.extended_containers(dice)
            extended = pod["spec"]["containers"][0]["name"] == "main-0"
            for most in dice.weighted({(): 30 if extended else 0.5, (3,): 12, (1, 2): 3}):
                own.append(claims.claim(dice, self._name("claim"), NAMESPACE, most=most))
            if own and dice.chance(0.25):
                spec = {"spec": {"spec": own.pop()["spec"]}}
                templates.append(d.claim_template("template", namespace=NAMESPACE) | spec)
            if dice.chance(0.15):
                named = dice.some(self.objects("ResourceClaim"), 1, dice.pick((1, 1, 1, 2)))
        names = [*map(name_of, named + own)]
        entries = d.pod("", *names, templates=map(name_of, templates))["spec"]["resourceClaims"]
        if names and dice.chance(0.02):
            entries.append({"name": "again", "resourceClaimName": names[-1]})
        return merged(pod, {"spec": {"resourceClaims": entries}}), own, templates

    def _has_a_free_gpu(self, pod):
        """Only then does kube-scheduler come to evaluate a request's selector."""
        claim = d.claim("trial", namespace=NAMESPACE)
        return any(self._try(claim, node) for node in self._oracle.candidates(pod))

    def _try(self, claim, node_name):
        """Return an allocation for the claim on that node, or None."""
        self._oracle.update(claim)
        found = self._oracle.allocate(d.pod("", name_of(claim), namespace=NAMESPACE), node_name)
        self._oracle.delete(claim)
        return found and found[name_of(claim)]

    def _is_safe(self, pod, new_claims):
        names = {entry.get("resourceClaimName") for entry in pod["spec"]["resourceClaims"]}
        old_claims = [claim for claim in self.objects("ResourceClaim") if name_of(claim) in names]
        wanted = [each for claim in (*new_claims, *old_claims) for each in requests_of(claim)]
        extended = [
            int(amount)
            for container in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
            for part in container.get("resources", {}).values()
            for resource, amount in part.items()
            if self._oracle.class_for(resource)
        ]
        counts = [max(request.count or 1 for request in each) for each in wanted]
        return counts == [33] or (
            sum(counts) + sum(extended) // 2 <= _MOST_DEVICES_A_POD  # A request and its limit.
            and max(extended, default=0) <= hardware.SHORTEST_SLICE
            and all(r.count or self._all_fit_their_slices(r) for r in itertools.chain(*wanted))
        )

    def _all_fit_their_slices(self, request):
        pools = self._oracle.pools().values()
        selected = [v for pool in pools for v in pool.devices if self._oracle.selects(request, v)]
        by_node = ([v for v in selected if reaches(v.place, n)] for n in self.objects("Node"))
        return all(len(v.slice["devices"]) >= len(each) for each in by_node for v in each)

    def _allocate(self):
        dice, claim = self._dice, claims.claim(self._dice, self._name("held"), NAMESPACE, most=2)
        nodes = dice.some(self._live_node_names(), 3, 3)
        allocation = next(filter(None, (self._try(claim, node) for node in nodes)), None)
        if not allocation:
            return
        results = allocation["devices"]["results"]
        for result in results:
            if "shareID" in result:
                result["shareID"] = f"00000000-0000-4000-8000-{next(self._serial):012}"
        user = m.pod("user", metadata={"uid": self._name("uid")})
        held = d.allocated(claim, None, pods=[user])
        status = held.pop("status") | {"allocation": allocation}
        outcome = dice.weighted({"Attached": 4, "Failed": 1})
        reports = (d.device_status(r, outcome) for r in results if "bindingConditions" in r)
        status["devices"] = list({repr(each): each for each in reports}.values())
        yield Change("create", held)
        yield patched(held, {"status": status}, "status")

    def _deallocate(self, claim):
        cleared = dict.fromkeys(("allocation", "reservedFor", "devices"))
        yield patched(claim, {"status": cleared}, "status")

    def _reequip(self, node):
        return self._equip(name_of(node))

    def _equip(self, node_name):
        generation, slices = 2 + next(self._serial), []
        if self._dice.chance(0.92):
            slices += hardware.node_pool(self._dice, node_name, generation)
        if self._dice.chance(0.5):
            slices += hardware.nic_pool(self._dice, node_name, generation)
        return self._replace_pools(node_name, slices)

    def _replace_network_pool(self, name=None):
        dice = self._dice
        name, nodes = name or dice.pick(_NETWORK_POOLS), self._live_node_names() or ["nowhere"]
        slices = hardware.network_pool(dice, name, nodes, 2 + next(self._serial))
        return self._replace_pools(name, slices if dice.chance(0.8) else [])

    def _replace_pools(self, name, slices):
        """The claims that hold their devices go first, as the new devices may be smaller."""
        for claim in self.objects("ResourceClaim"):
            if any(r["pool"] == name for r in results_of(claim["status"].get("allocation"))):
                yield Change("delete", claim)
        for old in self.objects("ResourceSlice"):
            if old["spec"]["pool"]["name"] == name:
                yield Change("delete", old)
        yield from _creations(*(hardware.padded(self._dice, each) for each in slices))

    def _retaint_device(self, manifest):
        devices = list(manifest["spec"]["devices"])
        index = self._dice.between(0, len(devices) - 1)
        taints = None if "taints" in devices[index] else [hardware.taint(self._dice)]
        devices[index] = merged(devices[index], {"taints": taints})
        yield patched(manifest, {"spec": {"devices": devices}})

    def _add_taint_rule(self):
        pools = [*self._live_node_names(), *_NETWORK_POOLS]
        return _creations(hardware.taint_rule(self._dice, self._name("rule"), pools))

    def _toggle_rival_class(self):
        if rival := self._objects["DeviceClass"].get((None, hardware.RIVAL)):
            yield Change("delete", rival)
        elif self._dice.chance(0.25):
            yield Change("create", hardware.rival_class())


def _creations(*manifests):
    return (Change("create", manifest) for manifest in manifests)
