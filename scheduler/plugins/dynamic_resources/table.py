"""The cluster's classes, claims and devices, and which devices are in use."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from scheduler.model.device_use import DEVICE_CLASS_PREFIX
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject, ObjectKey
from scheduler.plugins.dynamic_resources.claims import (
    FINALIZER,
    Allocation,
    AssumedClaim,
    ClaimKey,
    ClaimSpec,
    ResourceClaim,
    Result,
)
from scheduler.plugins.dynamic_resources.devices import (
    DeviceClass,
    PoolId,
    ResourceSlice,
    TaintRule,
)
from scheduler.plugins.dynamic_resources.inventory import Inventory
from scheduler.plugins.dynamic_resources.matching import Matcher
from scheduler.plugins.dynamic_resources.pools import Offer
from scheduler.state.changes import Change
from scheduler.state.cleanup import remove_nested
from scheduler.state.table import Table
from scheduler.state.vectors import Mask, Vector, padded

#: Seconds for which the claim controller is expected to free the claims of a pod that has gone.
_LINGERING = 240.0

_Uids = set[str]
_K = TypeVar("_K")
_V = TypeVar("_V")
_Record = DeviceClass | ResourceSlice | TaintRule | ResourceClaim | AssumedClaim


@dataclass(frozen=True, slots=True)
class DeviceChange:
    """A class, a slice, a taint rule or a claim was added, changed or deleted."""

    old: ClusterObject | None
    new: ClusterObject | None
    #: The name of its kind.
    kind: str
    #: For a claim, the results that have ceased to hold their devices.
    freed: tuple[Result, ...] = ()


def claim_names(pod: Pod) -> Iterator[tuple[str, str | None, bool]]:
    """Yield for each of a pod's claims its entry's name, its own, and whether it is generated.

    Its own name is None until the claim controller has made it. An entry that the controller has
    found to need no claim is left out.
    """
    generated = {each.name: each.resource_claim_name for each in pod.generated_claims}
    for entry in pod.spec.resource_claims:
        if entry.resource_claim_name:
            yield entry.name, entry.resource_claim_name, False
        elif generated.get(entry.name) != "":
            yield entry.name, generated.get(entry.name), True


def claim_keys(pod: Pod) -> list[ClaimKey]:
    """Return the keys of those of a pod's claims that have a name yet."""
    return [(pod.namespace, name) for _, name, _ in claim_names(pod) if name]


class DeviceTable(Table):
    """The objects of Dynamic Resource Allocation.

    A device is in use while a claim's status lists it, or an assumed pod holds it. The exception is
    a *vacated* claim, all of whose pods were evicted, in earnest or in a trial. Its devices can be
    chosen for other pods, whose allocations are written once the claim controller has cleared it.
    """

    records = (DeviceClass, ResourceSlice, TaintRule, ResourceClaim, AssumedClaim)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.classes: dict[str, DeviceClass] = {}
        #: By the name of an extended resource, the class that serves it.
        self.serving: dict[str, str] = {}
        self.claims: dict[ClaimKey, ResourceClaim] = {}
        self.inventory = Inventory(self.nodes, self.classes)
        #: It grows whenever a class changes.
        self.classes_version = 0
        self.matcher = Matcher()
        self.vacated: dict[ClaimKey, Allocation] = {}
        self._vacated_in: dict[PoolId, dict[ClaimKey, Allocation]] = {}
        self._assumed: dict[ClaimKey, dict[str, AssumedClaim]] = {}
        #: What is counted in the inventory for each claim. Two differ only in a race.
        self._counted: dict[ClaimKey, list[Allocation]] = {}
        #: A claim's consumers, stored or assumed, and the other way round.
        self._consumers: dict[ClaimKey, set[str]] = {}
        self._consumed: dict[str, set[ClaimKey]] = {}
        self._evicted: set[str] = set()
        #: The consumers that no longer exist, each with the time at which it went.
        self._gone: dict[str, tuple[Pod, float]] = {}
        #: By a pod's UID, the claims that were made for its extended resources.
        self._extended: dict[str, set[ClaimKey]] = {}
        #: The claims that each of Berth's pending pods names, and the other way round.
        self._awaited: dict[str, tuple[ClaimKey, ...]] = {}
        self._awaiting: dict[ClaimKey, set[str]] = {}
        self._held: dict[str, Vector] = {}

    def concerns(self, pod: Pod) -> bool:
        """Return whether a pod has claims, or asks for a resource that some class serves."""
        if pod.spec.resource_claims or pod.extended_claim or pod.uid in self._extended:
            return True
        return bool(self.serving and self.served_resources(pod))

    def claims_of(self, pod: Pod) -> list[ResourceClaim]:
        """Return those of the claims that a pod names which exist."""
        return [self.claims[key] for key in claim_keys(pod) if key in self.claims]

    def served_resources(self, pod: Pod) -> list[str]:
        """Return the names of a pod's extended resources that some class serves."""
        requests = pod.spec.extended_requests
        return sorted({each.resource for each in requests if each.resource in self.serving})

    def nodes_of(self, allocation: Allocation) -> Mask:
        """Return a mask of the nodes that reach an allocation's devices."""
        if (terms := allocation.nodes) is None:
            return self.nodes.present
        return self.nodes.matching_any(terms)

    def unwritten(self, key: ClaimKey) -> dict[str, Any] | None:
        """Return the JSON of `allocation_of`, if an assumed pod has it."""
        allocation = self.allocation_of(key)
        holds = (h for h in self._assumed.get(key, {}).values() if h.unwritten)
        return next((h.unwritten for h in holds if h.allocation.has_devices_of(allocation)), None)

    def reserved_allocations(self, uid: str) -> list[Allocation]:
        """Return the stored allocations of the claims that a pod alone uses."""
        keys = (key for key in sorted(self._consumed.get(uid, ())) if self._consumers[key] == {uid})
        claims = filter(None, map(self.claims.get, keys))
        return [claim.allocation for claim in claims if claim.allocation]

    def vacated_beside(self, results: Iterable[Result]) -> list[ClaimKey]:
        """Return the vacated claims that still list these devices, or may share their counters."""
        found: dict[ClaimKey, None] = {}
        for device in (each.device for each in results if not each.admin_access):
            for key, allocation in self._vacated_in.get(device[:2], {}).items():
                offer = self.inventory.offer(device)
                if (offer and offer.consumes) or any(
                    r.device == device for r in allocation.results
                ):
                    found[key] = None
        return list(found)

    def allocation_of(self, key: ClaimKey) -> Allocation | None:
        """Return the devices that a claim has, or that an assumed pod is about to give it."""
        claim, counted = self.claims.get(key), self._counted.get(key)
        if not counted or (claim and counted[0] is claim.allocation):
            return counted[0] if counted else None
        # A claim that was created anew under its name has nothing of the last one's.
        uids = "", claim.uid if claim else ""
        holds = self._assumed[key].values()
        return next((each.allocation for each in holds if each.claim_uid in uids), None)

    def consumers_of(self, key: ClaimKey) -> _Uids:
        """Return the UIDs that a claim is reserved for, or is about to be."""
        return self._consumers.get(key, set())

    def is_reserved_for_pending(self, claim: ResourceClaim) -> bool:
        """Return whether a claim is reserved for one of Berth's pods that is not bound."""
        return any(each.uid in self._awaited for each in claim.reserved_for)

    def victims_node(self, claim: ResourceClaim) -> str:
        """Return a node of a claim's pods if they are all being preempted or gone, or else ""."""
        nodes = []
        for uid in self.consumers_of(claim.key):
            pod = self.pods.get(uid) or (self._gone[uid][0] if uid in self._gone else None)
            if pod is None or not (pod.preempted or uid in self._gone):
                return ""
            nodes.append(pod.node_name)
        return max(nodes, default="")

    def pending_users(self, key: ClaimKey) -> Iterable[str]:
        """Return the UIDs of Berth's pending pods that name a claim."""
        return self._awaiting.get(key, ())

    def is_shared(self, key: ClaimKey) -> bool:
        """Return whether several pending pods name a claim."""
        return len(self._awaiting.get(key, ())) > 1

    def assumed_consumers(self, key: ClaimKey) -> Iterable[str]:
        """Return the UIDs of the assumed pods that use a claim."""
        return self._assumed.get(key, ())

    def extended_claims(self, uid: str) -> list[ResourceClaim]:
        """Return the claims that were made for a pod's extended resources."""
        return [self.claims[key] for key in sorted(self._extended.get(uid, ()))]

    def held(self, driver: str) -> Vector:
        """Return how many devices of a driver each placed pod's claims hold, by slot."""
        column, size = self._held.get(driver, np.zeros(0)), len(self.pods.columns.rows)
        if len(column) < size:
            column = self._held[driver] = padded(column, size)
        return column

    def crowding(self, attributes: Sequence[str], pod: Pod) -> float:
        """Return how many results hold the hardware that a placed pod has some of.

        That is the devices which agree with its own in some attributes, or else the partitions and
        shares of one device.
        """

        def unit(offer: Offer) -> Hashable:
            values = tuple(offer.device.attributes.get(name) for name in attributes)
            return values or (offer if offer.parent is None else offer.parent)

        allocations = (
            a for key in self._consumed.get(pod.uid, ()) for a in self._counted.get(key, ())
        )
        offers = (self.inventory.offer(each.device) for a in allocations for each in a.results)
        units = {(offer.part, unit(offer)) for offer in offers if offer}
        return sum(
            len(self.inventory.holders(other.id))
            for part, own in units
            for other in (*part.usage.taken, *part.usage.shares)
            if unit(other) == own
        )

    def abandoned_extended_claims(self) -> list[ResourceClaim]:
        """Return the allocated extended claims whose pod is neither placed nor waits for Berth."""
        owners = (uid for uid in self._extended if not (self.pods.get(uid) or uid in self._awaited))
        claims = (claim for uid in owners for claim in self.extended_claims(uid))
        return [claim for claim in claims if claim.reserved_for and not claim.terminating]

    def set(self, record: _Record, *, exists: bool) -> Change | None:
        match record:
            case ResourceClaim():
                return self._set_claim(record.key, record if exists else None)
            case AssumedClaim():
                return self._set_assumed(record, exists=exists)
            case ResourceSlice():
                new = record if exists else None
                return DeviceChange(self.inventory.set_slice(record.key, new), new, "ResourceSlice")
            case TaintRule():
                rule = record if exists else None
                old = self.inventory.set_rule(record.key, rule)
                return DeviceChange(old, rule, "DeviceTaintRule")
        return self._set_class(record.key, record if exists else None)

    def count_pod(self, pod: Pod, slot: int, row: int, sign: int) -> None:
        if pod.uid in self._consumed:
            self._weigh(pod.uid if sign > 0 else "", slot)

    def set_evicted(self, pod: Pod, *, evicted: bool) -> Change | None:
        if pod.uid not in self._consumed or evicted == (pod.uid in self._evicted):
            return None
        self._evicted ^= {pod.uid}
        freed = [result for key in list(self._consumed[pod.uid]) for result in self._recount(key)]
        return DeviceChange(pod, None, "ResourceClaim", tuple(freed))

    def seen_gone(self, pod: Pod) -> None:
        if pod.uid in self._consumed:
            self._gone[pod.uid] = pod, self.clock()

    def lingering(self) -> list[Pod]:
        since = self.clock() - _LINGERING
        return [
            pod for pod, at in self._gone.values() if at > since and pod.uid not in self._evicted
        ]

    def set_pending(self, uid: str, pod: Pod | None) -> None:
        for key in self._awaited.pop(uid, ()):
            remove_nested(self._awaiting, key, uid)
        if pod and (pod.spec.resource_claims or pod.spec.extended_requests):
            self._awaited[uid] = tuple({*claim_keys(pod)}) if pod.spec.resource_claims else ()
            for key in self._awaited[uid]:
                self._awaiting.setdefault(key, set()).add(uid)

    def held_for(self, pod: Pod, row: int, taken: frozenset[ObjectKey]) -> Iterator[ObjectKey]:
        """Yield the specs of claims that are about to go, for a gang member's stand-in."""
        for _, name, generated in claim_names(pod):
            claim = self.claims.get((pod.namespace, name or ""))
            if claim and generated and claim.controller_uid in self._gone:
                yield ClaimSpec, claim.spec

    def waiting_for(self, change: Change) -> Iterable[str]:
        if isinstance(change, DeviceChange):
            match change.new or change.old:
                case ResourceClaim() as claim:
                    owner = [claim.controller_uid] if claim.extended else []
                    return [*sorted(self._awaiting.get(claim.key, ())), *owner]
                case AssumedClaim(key):
                    return sorted(self._awaiting.get(key, ()))
        return ()

    def _set_class(self, name: str, new: DeviceClass | None) -> DeviceChange:
        if (old := _replace(self.classes, name, new)) != new:
            self.classes_version += 1
            self.serving.clear()
            # Of rival classes the newest wins, and then the first by name.
            for each in sorted(self.classes.values(), key=lambda each: (-each.created, each.name)):
                self.serving[DEVICE_CLASS_PREFIX + each.name] = each.name
                if each.extended_resource:
                    self.serving.setdefault(each.extended_resource, each.name)
            rules = self.inventory.rules.values()
            self.inventory.retaint(
                rule for rule in rules if rule.selector and rule.selector.device_class_name == name
            )
        return DeviceChange(old, new, "DeviceClass")

    def _set_claim(self, key: ClaimKey, new: ResourceClaim | None) -> DeviceChange:
        old = _replace(self.claims, key, new)
        if old and old.extended:
            remove_nested(self._extended, old.controller_uid, key)
        if new and new.extended:
            self._extended.setdefault(new.controller_uid, set()).add(key)
        return DeviceChange(old, new, "ResourceClaim", self._recount(key))

    def _set_assumed(self, record: AssumedClaim, *, exists: bool) -> DeviceChange:
        new = record if exists else None
        old = _replace(self._assumed.setdefault(record.claim, {}), record.pod_uid, new)
        if not self._assumed[record.claim]:
            del self._assumed[record.claim]
        return DeviceChange(old, new, "ResourceClaim", self._recount(record.claim))

    def _recount(self, key: ClaimKey) -> tuple[Result, ...]:
        """Bring all that is derived from a claim up to date, and return the results freed."""
        claim, assumed = self.claims.get(key), self._assumed.get(key, {})
        stored = {each.uid for each in claim.reserved_for} if claim else set()
        counted: list[Allocation] = []
        for pool in _pools_of(self.vacated.pop(key, None)):
            remove_nested(self._vacated_in, pool, key)
        if claim and claim.allocation:
            if stored and stored <= self._evicted and FINALIZER in claim.finalizers:
                self.vacated[key] = claim.allocation
                for pool in _pools_of(claim.allocation):
                    self._vacated_in.setdefault(pool, {})[key] = claim.allocation
            else:
                counted.append(claim.allocation)
        for uid, each in assumed.items():
            if uid not in self._evicted and not any(map(each.allocation.has_devices_of, counted)):
                counted.append(each.allocation)
        old = _replace(self._counted, key, counted or None) or []
        before = Counter(result for each in old for result in each.results)
        after = Counter(result for each in counted for result in each.results)
        freed = tuple((before - after).elements())
        self.inventory.count(freed, -1)
        self.inventory.count((after - before).elements(), +1)
        self._set_consumers(key, stored | assumed.keys(), reweigh=before != after)
        if not self._counted:
            self._held.clear()
        return freed

    def _set_consumers(self, key: ClaimKey, uids: _Uids, *, reweigh: bool) -> None:
        old = _replace(self._consumers, key, uids or None) or set()
        for uid in old - uids:
            remove_nested(self._consumed, uid, key)
            if uid not in self._consumed:
                self._evicted.discard(uid)
                self._gone.pop(uid, None)
        for uid in uids - old:
            self._consumed.setdefault(uid, set()).add(key)
        for uid in old | uids if reweigh else old ^ uids:
            for slot in self.pods.slots_of([uid]):
                self._weigh(uid, slot)

    def _weigh(self, uid: str, slot: int) -> None:
        """Enter in `held` what the pod with this UID has."""
        for column in (each for each in self._held.values() if slot < len(each)):
            column[slot] = 0
        for key in self._consumed.get(uid, ()):
            for allocation in self._counted.get(key, ())[:1]:
                for result in (each for each in allocation.results if not each.admin_access):
                    self.held(result.device.driver)[slot] += 1


def _pools_of(allocation: Allocation | None) -> Iterable[PoolId]:
    return {each.device[:2] for each in allocation.results} if allocation else ()


def _replace(records: dict[_K, _V], key: _K, new: _V | None) -> _V | None:
    """Store a value, or with None remove it, and return the old one."""
    old = records.pop(key, None)
    if new is not None:
        records[key] = new
    return old
