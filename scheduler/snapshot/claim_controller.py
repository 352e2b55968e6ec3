"""What Kubernetes' claim controller does: it makes claims from templates, and frees devices."""

from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from scheduler.model.pod import Pod, decode_pod
from scheduler.model.wire import PodResourceClaim
from scheduler.plugins.dynamic_resources.claims import (
    FINALIZER,
    ClaimSpec,
    ResourceClaim,
    decode_spec,
)
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig, generated_name

CLAIM, TEMPLATE = "ResourceClaim", "ResourceClaimTemplate"


def claim_spec_of(manifest: Manifest) -> ClaimSpec:
    """Return what a ResourceClaim, or each claim of a ResourceClaimTemplate, asks for."""
    path = ("spec", "spec") if manifest.kind == TEMPLATE else ("spec",)
    return decode_spec(msgspec.json.encode(dig(manifest.load(), *path) or {}))


def claim_name(pod: Pod, entry: PodResourceClaim) -> str:
    """Return the name of the claim that is made for one entry of a pod's `resourceClaims`."""
    seed = pod.uid, entry.name, entry.resource_claim_template_name
    return generated_name(f"{pod.name}-{entry.name}-", seed)


def ungenerated(pod: Pod) -> list[PodResourceClaim]:
    """Return the entries of a pod's `resourceClaims` whose claims have yet to be made."""
    made = {each.name for each in pod.generated_claims}
    entries = pod.spec.resource_claims
    return [e for e in entries if e.resource_claim_template_name and e.name not in made]


def claims_to_create(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[str, Json]]:
    """Yield each claim that the cluster has yet to make for a pod, after its template's name."""
    made = {each.name: each.resource_claim_name for each in pod.generated_claims}
    for entry in pod.spec.resource_claims:
        template = snapshot.get(Ref(TEMPLATE, pod.namespace, entry.resource_claim_template_name))
        if not template or made.get(entry.name) not in (None, name := claim_name(pod, entry)):
            continue
        if not snapshot.get(Ref(CLAIM, pod.namespace, name)):
            metadata = {"namespace": pod.namespace, "name": name}
            spec = dig(template.load(), "spec", "spec") or {}
            yield template.name, {"kind": CLAIM, "metadata": metadata, "spec": spec}


def is_abandoned(snapshot: Snapshot, claim: ResourceClaim) -> bool:
    """Return whether a claim is reserved only for pods that have finished or do not exist."""
    for each in claim.reserved_for:
        pod = snapshot.get(Ref("Pod", claim.namespace, each.name))
        if each.api_group or each.resource != "pods":
            return False
        if pod and decode_pod(pod.data).uid == each.uid:
            return False
    return bool(claim.allocation and claim.reserved_for) and "Pod" not in snapshot.unreadable


class ClaimMaker:
    """Makes pods' claims from a snapshot's templates, and hands each to `store`."""

    def __init__(self, snapshot: Snapshot, store: Callable[[ResourceClaim], object]) -> None:
        self._snapshot, self._store = snapshot, store
        self._specs: dict[Ref, ClaimSpec | None] = {}
        self._made: set[tuple[str, str]] = set()

    def with_claims(self, pod: Pod) -> Pod:
        """Return the pod with a claim for each of its templates that exists."""
        for entry in ungenerated(pod) if pod.spec.resource_claims else ():
            ref = Ref(TEMPLATE, pod.namespace, entry.resource_claim_template_name)
            if ref not in self._specs:
                template = self._snapshot.get(ref)
                self._specs[ref] = claim_spec_of(template) if template else None
            if spec := self._specs[ref]:
                name = claim_name(pod, entry)
                if (pod.uid, name) not in self._made:
                    self._made.add((pod.uid, name))
                    self._store(owned_claim(pod, name, spec))
                pod = naming(pod, entry, name)
        return pod


def owned_claim(pod: Pod, name: str, spec: ClaimSpec) -> ResourceClaim:
    """Return a new claim that belongs to a pod."""
    return ResourceClaim(pod.namespace, name, f"{pod.uid}/{name}", spec, controller_uid=pod.uid)


def naming(pod: Pod, entry: PodResourceClaim, name: str) -> Pod:
    """Return the pod with a claim's name in its `status.resourceClaimStatuses`."""
    return replace(
        pod, generated_claims=(*pod.generated_claims, PodResourceClaim(entry.name, name))
    )


def deallocated(claim: ResourceClaim) -> ResourceClaim:
    """Return the claim with no devices and no consumers."""
    return replace(claim, allocation=None, reserved_for=(), true_conditions=(), deallocating=False)


def after_pod(claim: ResourceClaim, uid: str) -> ResourceClaim | None:
    """Return the claim as it is once a pod has gone, or None if it goes too."""
    staying = tuple(each for each in claim.reserved_for if each.uid != uid)
    if not staying and (claim.controller_uid == uid or claim.terminating):
        return None
    if staying or FINALIZER not in claim.finalizers:
        return replace(claim, reserved_for=staying)
    others = tuple(each for each in claim.finalizers if each != FINALIZER)
    return replace(deallocated(claim), finalizers=others)
