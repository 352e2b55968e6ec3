"""The API server, the claim controller and the drivers, as far as ResourceClaims go."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import msgspec
from msgspec.structs import replace

from scheduler.engine.engine import Engine
from scheduler.framework.reserve import Patch
from scheduler.model.pod import Pod
from scheduler.model.taints import tolerates
from scheduler.model.wire import ExtendedClaimStatus
from scheduler.plugins.accelerator_packing.supply import Supply
from scheduler.plugins.dynamic_resources.claims import FINALIZER, ClaimKey, ResourceClaim, Result
from scheduler.plugins.dynamic_resources.pools import UNUSED
from scheduler.plugins.dynamic_resources.table import DeviceTable, claim_names
from scheduler.plugins.dynamic_resources.wire_devices import Consumer, Toleration
from scheduler.simulate.outcome import ResourceUsage
from scheduler.snapshot.claim_controller import CLAIM, ClaimMaker, after_pod, deallocated
from scheduler.snapshot.completeness import unlisted_kinds
from scheduler.snapshot.objects import Ref, Snapshot
from scheduler.snapshot.values import dig


class ClaimController:
    """Keeps the claims in the engine's state. Every binding condition is met at once."""

    def __init__(self, engine: Engine, snapshot: Snapshot) -> None:
        self._engine, self._table = engine, engine.cluster.table(DeviceTable)
        self._snapshot = snapshot
        self._supply = Supply(engine.cluster, lambda _: False, lambda _: True)
        #: As they are stored. The engine's own may show a write, or a gang's trial.
        self._claims: dict[ClaimKey, ResourceClaim] = {}
        #: By a pod's UID, the claims that it has owned or reserved.
        self._of_pod: defaultdict[str, set[ClaimKey]] = defaultdict(set)
        self._versions = (f"simulated-{number}" for number in count())
        #: Returns a pod with the claims of its templates, which it stores.
        self.with_claims = ClaimMaker(snapshot, self.store).with_claims
        engine.set_unlisted(unlisted_kinds(snapshot))

    def store(self, claim: ResourceClaim) -> None:
        """Create or replace a claim."""
        results = claim.allocation.results if claim.allocation else ()
        met = [(r.device, r.share_id, name) for r in results for name in r.binding_conditions]
        claim = self._claims[claim.key] = replace(
            claim,
            uid=claim.uid or "/".join(claim.key),
            resource_version=next(self._versions),
            true_conditions=tuple(dict.fromkeys((*claim.true_conditions, *met))),
            unconfirmed=False,
        )
        for uid in (claim.controller_uid, *(each.uid for each in claim.reserved_for)):
            self._of_pod[uid].add(claim.key)
        self._engine.update(claim)

    def apply(self, patches: Iterable[Patch], pod: Pod) -> Pod:
        """Carry out the writes to a pod's claims and status, and return the pod afterwards."""
        for patch in patches:
            if isinstance(patch.stored, Pod):
                written = patch.body["status"]["extendedResourceClaimStatus"]
                status = msgspec.convert(written, ExtendedClaimStatus) if written else None
                pod = replace(pod, extended_claim=status, resource_version=next(self._versions))
                self._engine.update(pod)
            elif not isinstance(claim := patch.edited, ResourceClaim):
                continue
            elif patch.verb == "delete":
                self._delete(claim.key)
            elif not claim.deallocating:
                self.store(claim)
            elif patch.subresource:
                self.store(deallocated(claim))
            else:  # The first step of a deletion.
                others = tuple(each for each in claim.finalizers if each != FINALIZER)
                self.store(replace(claim, finalizers=others, deallocating=False))
        return pod

    def release(self, pod: Pod) -> None:
        """Free the devices of a pod that has gone, and delete the claims that it owned."""
        for claim in filter(None, map(self._claims.get, sorted(self._of_pod.pop(pod.uid, ())))):
            if claim.controller_uid == pod.uid or claim.is_reserved_for(pod.uid):
                if left := after_pod(claim, pod.uid):
                    self.store(left)
                else:
                    self._delete(claim.key)

    def seconds_tolerated(self, pod: Pod) -> int | None:
        """Return how long a pod may stay under its devices' `NoExecute` taints, or None."""
        limits = []
        for claim in filter(None, map(self._claims.get, self._of_pod.get(pod.uid, ()))):
            held = claim.allocation if claim.is_reserved_for(pod.uid) else None
            for result in held.results if held else ():
                offer = self._table.inventory.offer(result.device)
                for taint in (
                    t for t in (offer.taints if offer else ()) if t.effect == "NoExecute"
                ):
                    own = (t for t in self._tolerations(claim, result) if tolerates(t, taint))
                    # Unlike the allocator, the evicting controller ignores one with no effect.
                    seconds = [each.toleration_seconds for each in own if each.effect]
                    if None not in seconds:
                        limits.append(min((max(0, each or 0) for each in seconds), default=0))
        return min(limits, default=None)

    def _tolerations(self, claim: ResourceClaim, result: Result) -> Sequence[Toleration]:
        """Return a result's own, as stored. One that was made here has those of its request."""
        stored = self._snapshot.get(Ref(CLAIM, *claim.key))
        path = "status", "allocation", "devices", "results"
        for each in (dig(stored.load(), *path) if stored else None) or ():
            if tuple(map(each.get, ("driver", "pool", "device", "request"))) == (
                *result.device,
                result.request,
            ):
                return msgspec.convert(each.get("tolerations") or (), tuple[Toleration, ...])
        requests = (each for options in claim.spec.requests for each in options)
        return next((each.tolerations for each in requests if each.name == result.request), ())

    def why_not_started(self, pod: Pod, row: int) -> str:
        """Reserve the claims of a pod that was given its node, or return why it cannot start."""
        table, cluster = self._table, self._engine.cluster
        for name in table.served_resources(pod):
            if cluster.resources[name].allocatable[row] <= 0:
                return f"only a scheduler can allocate devices for {name}"
        claims = []
        for entry, name_or_none, _ in claim_names(pod):
            claim = self._claims.get((pod.namespace, name_or_none or ""))
            if not (claim and claim.allocation):
                return f"only a scheduler can allocate devices for its claim {entry}"
            if not table.nodes_of(claim.allocation)[row]:
                return f"the devices of {claim} are elsewhere"
            claims.append(claim)
        for claim in claims:
            consumer = Consumer("pods", pod.name, pod.uid)
            self.store(replace(claim, reserved_for=(*claim.reserved_for, consumer)))
        return ""

    def usage(self, rows: Sequence[int]) -> Iterator[tuple[str, ResourceUsage]]:
        """Yield each driver's whole devices on some nodes, under the name of their resource.

        A node that counts the resource too keeps its count. One that several reach counts once.
        """
        topology, resources = self._table.inventory.topology(), self._engine.cluster.resources
        for kind, driver in self._supply.drivers.items():
            counted = [row for row in rows if resources[kind].allocatable[row] > 0]
            reached = (p for row in set(rows).difference(counted) for p in topology.parts_on(row))
            parts = {part for part in reached if part.pool.id[0] == driver}
            total = sum(part.whole_devices(UNUSED) for part in parts)
            free = sum(part.whole_devices(part.usage) for part in parts)
            total += int(resources[kind].allocatable[counted].sum())
            free += int(resources[kind].free[counted].sum())
            yield kind, ResourceUsage(total - free, total)

    def _delete(self, key: ClaimKey) -> None:
        if claim := self._claims.pop(key, None):
            self._engine.delete(claim)
