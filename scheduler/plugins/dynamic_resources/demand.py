"""What a pod wants of devices: its claims as they stand, and one for its extended resources."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler.framework.faults import NotYetError, PodError
from scheduler.model import limits
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.allocator import Allocator
from scheduler.plugins.dynamic_resources.claims import (
    FINALIZER,
    MOST_DEVICES,
    Allocation,
    ClaimSpec,
    ResourceClaim,
)
from scheduler.plugins.dynamic_resources.extended import (
    ExtendedClaim,
    extended_claim,
    extended_claim_name,
)
from scheduler.plugins.dynamic_resources.facts import MissingClass
from scheduler.plugins.dynamic_resources.kinds import DEVICE_KINDS
from scheduler.plugins.dynamic_resources.matching import Failure
from scheduler.plugins.dynamic_resources.table import DeviceTable, claim_keys, claim_names
from scheduler.state.cluster import Cluster
from scheduler.state.lru import Lru, RuleLru
from scheduler.state.nominations import Purpose
from scheduler.state.vectors import Mask

#: Seconds for which a pod waits for a claim in silence. One from a template comes within that.
PATIENCE = 5.0
#: Seconds between looks at whether the kinds can be read again.
_UNTIL_LISTED = 0.25
# Arbitrary. At 5,000 nodes an entry takes 200 KB, and up to 1 MB more if all nodes differ.
_KEPT_ALLOCATORS = 64

Allocated = tuple[ResourceClaim, Allocation]


class OpenClaims(NamedTuple):
    """The claims that a pod must still be given devices for, if it runs on one of some nodes."""

    #: None is every node. They differ only in the extended resources that they offer themselves.
    nodes: Mask | None
    namespace: str
    claims: Sequence[ResourceClaim]
    extended: ExtendedClaim | None
    #: The extended claim as an earlier leader left it, where that is complete.
    adopted: Allocated | None
    allocator: Allocator

    @property
    def specs(self) -> Sequence[ClaimSpec]:
        """Those of `claims`, and then that of `extended` unless it is `adopted`."""
        return self.allocator.claims

    @property
    def named(self) -> tuple[tuple[str, ClaimSpec], ...]:
        """The `specs`, each after its claim's name. The extended claim's is empty."""
        return tuple(zip([*(each.name for each in self.claims), ""], self.specs, strict=False))

    def describe(self, failure: tuple[int, str, Failure]) -> str:
        """Return kube-scheduler's message for a selector that cannot be evaluated."""
        claim, device_class, (of_class, position, why) = failure
        name = self.named[claim][0]
        whose = f"class {device_class}" if of_class else f"claim {self.namespace}/{name}"
        return f"{whose}: selector #{position}: {why}"


class Demand(NamedTuple):
    """A pod's claims. If one names a class that does not exist, the rest is empty."""

    allocated: Sequence[Allocated] = ()
    #: They cover every node between them.
    open: Sequence[OpenClaims] = ()
    missing_class: MissingClass | None = None

    def on(self, row: int) -> OpenClaims | None:
        """Return the open claims for one node."""
        return next((each for each in self.open if each.nodes is None or each.nodes[row]), None)


class Demands:
    """Reads pods' demands, and keeps an `Allocator` for each list of claims that was met lately."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.table = cluster, cluster.table(DeviceTable)
        self._allocators: Lru[tuple[ClaimSpec, ...], Allocator] = RuleLru(_KEPT_ALLOCATORS)
        self._classes_version = self.table.classes_version

    def of(self, pod: Pod) -> Demand:
        """Return a pod's demand. Raise `PodError` if its claims cannot be used, or not yet."""
        for kind in (each for each in DEVICE_KINDS if each in self.cluster.unlisted):
            why = f"{kind.plural} are not listed ({self.cluster.unlisted[kind]})"
            raise NotYetError(pod, why, patience=PATIENCE, retry_in=_UNTIL_LISTED)
        table, allocated, unallocated = self.table, list[Allocated](), list[ResourceClaim]()
        for claim in self._claims_of(pod):
            if allocation := table.allocation_of(claim.key):
                allocated.append((claim, allocation))
                continue
            unallocated.append(claim)
            for request in (each for options in claim.spec.requests for each in options):
                if request.device_class not in table.classes:
                    fact = MissingClass(claim.name, request.name, request.device_class)
                    return Demand(missing_class=fact)
        variants = self._by_extended_resources(pod)
        return Demand(allocated, [self._open(pod, unallocated, *each) for each in variants])

    def allocator_on(self, pod: Pod, row: int) -> Allocator | None:
        """Return the allocator of a pod's open claims on one node, or None if it has none."""
        claims = self.of(pod).on(row) if self.table.concerns(pod) else None
        return claims.allocator if claims and claims.specs else None

    def allocator_of_nominee(self, pod: Pod, row: int) -> Allocator | None:
        """Return `allocator_on`, or for a gang's lost member that of the claims which it had."""
        held = self.cluster.nominations.objects.get(pod.uid, ())
        if not (specs := [spec for _, spec in held if isinstance(spec, ClaimSpec)]):
            return self.allocator_on(pod, row)
        requests = (each for spec in specs for options in spec.requests for each in options)
        if any(each.device_class not in self.table.classes for each in requests):
            return None
        return self._allocator_for(pod, specs, [""] * len(specs))

    def _claims_of(self, pod: Pod) -> list[ResourceClaim]:
        claims: dict[str, ResourceClaim] = {}
        for entry, name, generated in claim_names(pod):
            claim = self.table.claims.get((pod.namespace, name or ""))
            if name is None:
                why = f'the resourceclaim for "{entry}" has not been created from its template'
            elif claim is None:
                why = f'resourceclaim "{name}" not found'
            elif claim.terminating:
                why = f"{claim} is being deleted"
            elif generated and claim.controller_uid != pod.uid:
                why = f"{claim} was not created for this pod"
            elif claim.deallocating:
                why = f"{claim} is being deallocated"
            elif self._is_being_preempted(claim, pod):
                # Its eviction may be called off, with no change to the claim.
                why = f"{claim} is giving up its devices to a more important pod"
                raise NotYetError(pod, why, patience=PATIENCE, retry_in=PATIENCE)
            else:
                claims[name] = claim
                continue
            raise NotYetError(pod, why, patience=PATIENCE)
        return list(claims.values())

    def _is_being_preempted(self, claim: ResourceClaim, pod: Pod) -> bool:
        """Return whether the pod would keep alive a claim whose pods go for another's sake."""
        if not (self.cluster.nominations and claim.allocation) or claim.key in self.table.vacated:
            return False
        nominees = self.cluster.nominations.on_node(self.table.victims_node(claim))
        users = self.table.pending_users(claim.key)
        standing, held = self.cluster.standing(pod), self.cluster.nominations.by_uid
        return any(
            not standing.holds_against(held[each.uid].standing)
            and each.uid not in users
            and self.table.concerns(each)
            for each in nominees
        )

    def awaited_claim(self, pod: Pod) -> str:
        """Return an unallocated claim of the pod's that another of its rank preempts for."""
        nominations = self.cluster.nominations.by_uid
        for key in claim_keys(pod):
            users = () if self.table.allocation_of(key) else self.table.pending_users(key)
            for held in (
                nominations[uid] for uid in users if uid != pod.uid and uid in nominations
            ):
                if held.purpose is Purpose.PREEMPTION and held.pod.priority >= pod.priority:
                    return key[1]
        return ""

    def _by_extended_resources(self, pod: Pod) -> Iterator[tuple[Mask | None, list[str]]]:
        """Yield sets of nodes, each with the resources that classes must serve on them."""
        names = self.table.served_resources(pod)
        lacked = [self.cluster.resources[name].allocatable <= 0 for name in names]
        if not names:
            yield None, names
            return
        left = self.cluster.nodes.present.copy()
        while left.any():
            row = left.argmax()
            alike = np.logical_and.reduce([left, *(each == each[row] for each in lacked)])
            yield alike, [name for name, each in zip(names, lacked, strict=True) if each[row]]
            left &= ~alike

    def _open(
        self, pod: Pod, claims: list[ResourceClaim], nodes: Mask | None, resources: list[str]
    ) -> OpenClaims:
        table, specs, extended, adopted = self.table, [c.spec for c in claims], None, None
        labels = [f"claim {pod.namespace}/{each.name}" for each in claims]
        if resources:
            classes = tuple((name, table.serving[name]) for name in resources)
            extended = extended_claim(
                pod.spec.extended_requests, classes, self.cluster.features.minor
            )
            if (adopted := self._adopted(pod, extended)) is None:
                specs.append(extended.spec)
                labels.append("extended resources")
        allocator = self._allocator_for(pod, specs, labels)
        return OpenClaims(nodes, pod.namespace, claims, extended, adopted, allocator)

    def _allocator_for(self, pod: Pod, specs: list[ClaimSpec], labels: list[str]) -> Allocator:
        if self._classes_version != self.table.classes_version:
            self._classes_version = self.table.classes_version
            self._allocators.clear()
        return self._allocators.get(tuple(specs), partial(self._allocator, pod, specs, labels))

    def _adopted(self, pod: Pod, extended: ExtendedClaim) -> Allocated | None:
        for claim in self.table.extended_claims(pod.uid):
            whole = FINALIZER in claim.finalizers and not (claim.terminating or claim.deallocating)
            same = claim.spec == extended.spec and claim.name == extended_claim_name(pod)[1]
            if whole and same and claim.allocation:
                return claim, claim.allocation
        return None

    def _allocator(self, pod: Pod, specs: list[ClaimSpec], labels: list[str]) -> Allocator:
        """Return a new allocator. Raise `PodError` for claims that no cluster could meet."""
        for label, spec in zip(labels, specs, strict=True):
            if spec.problem:
                raise PodError(pod, f"{label}: Berth does not evaluate this spec ({spec.problem})")
            if (count := spec.fewest_devices) > MOST_DEVICES:
                limit = f"exceeds the claim limit of {MOST_DEVICES}"
                raise PodError(pod, f"{label}: number of requested devices {count} {limit}")
        requests = [each for spec in specs for options in spec.requests for each in options]
        if refusal := limits.DEVICE_REQUESTS.refusal(len(requests)):
            raise PodError(pod, refusal)
        for each in (self.table.classes[request.device_class] for request in requests):
            if each.problem:
                why = f"Berth does not evaluate this spec ({each.problem})"
                raise PodError(pod, f"class {each.name}: {why}")
        return Allocator(specs, self.table.classes, self.table.matcher)
