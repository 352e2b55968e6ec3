"""The writes to a ResourceClaim, each with the record that it is to leave."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from scheduler.framework.reserve import Patch
from scheduler.model.kinds import POD
from scheduler.model.pod import Pod
from scheduler.model.wire import ExtendedClaimStatus
from scheduler.plugins.dynamic_resources.allocation import Json, allocation_record, spec_json
from scheduler.plugins.dynamic_resources.claims import FINALIZER, ResourceClaim
from scheduler.plugins.dynamic_resources.extended import ExtendedClaim, extended_claim_name
from scheduler.plugins.dynamic_resources.kinds import CLAIMS
from scheduler.plugins.dynamic_resources.wire_devices import EXTENDED_CLAIM, Consumer

_FENCED = "berth/fenced"


def set_finalizer(claim: ResourceClaim, *, present: bool) -> Patch:
    """Return the patch that adds or removes the finalizer."""
    finalizers = (*(each for each in claim.finalizers if each != FINALIZER), *[FINALIZER] * present)
    body = {"metadata": {"finalizers": list(finalizers)}}
    return _patch(claim, body, f"{'a' if present else 'no'} finalizer on", finalizers=finalizers)


def fence(claim: ResourceClaim) -> Patch:
    """Return a patch that only changes a claim's version, so that no earlier write can land."""
    body = {"metadata": {"annotations": {_FENCED: claim.resource_version}}}
    return _patch(claim, body, "a new version of")


def allocate(claim: ResourceClaim, allocation: Json, pod: Pod) -> Patch:
    """Return the patch that gives a claim its devices, and reserves it for a pod."""
    consumers = (_consumer(pod),)
    body = {"status": {"allocation": allocation, "reservedFor": _json(consumers)}}
    record = allocation_record(allocation)
    names = ", ".join(str(each.device) for each in record.results) or "no device"
    patch = _patch(claim, body, f"{names} for", allocation=record, reserved_for=consumers)
    # A merge patch would drop the nulls in opaque parameters, and spell the rest anew.
    return patch._replace(verb="update")


def set_reservation(claim: ResourceClaim, pod: Pod, *, present: bool) -> Patch:
    """Return the patch that reserves an allocated claim for a pod, or ceases to."""
    consumers = tuple(each for each in claim.reserved_for if each.uid != pod.uid)
    consumers += (_consumer(pod),) * present
    summary = f"{'a' if present else 'no'} reservation of"
    return _patch(
        claim, {"status": {"reservedFor": _json(consumers)}}, summary, reserved_for=consumers
    )


def deallocate(claim: ResourceClaim) -> Patch:
    """Return the patch that takes a claim's devices away."""
    body = {"status": {"allocation": None, "reservedFor": None, "devices": None}}
    return _patch(claim, body, "the deallocation of", deallocating=True)


def delete(claim: ResourceClaim) -> Patch:
    """Return the next write that it takes to delete a claim with no help from a controller."""
    if FINALIZER in claim.finalizers:
        patch = set_finalizer(claim, present=False)
        return patch._replace(edited=replace(claim, unconfirmed=True, deallocating=True))
    return _patch(claim, {}, "the deletion of", deallocating=True)._replace(verb="delete")


def create(pod: Pod, extended: ExtendedClaim) -> Patch:
    """Return the write that creates the claim for a pod's extended resources."""
    prefix, name = extended_claim_name(pod)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    metadata = {
        "name": name,
        "generateName": prefix[-253:].lstrip(".-"),
        "annotations": {EXTENDED_CLAIM: "true"},
        "finalizers": [FINALIZER],
        "ownerReferences": [owner | {"controller": True}],
    }
    header = {"apiVersion": CLAIMS.api_version, "kind": CLAIMS.name}
    body = header | {"metadata": metadata, "spec": spec_json(extended.spec)}
    claim = ResourceClaim(pod.namespace, name, "", extended.spec, "", (FINALIZER,))
    claim = replace(claim, controller_uid=pod.uid, extended=True, unconfirmed=True)
    return Patch(CLAIMS, pod.namespace, name, "", body, None, claim, str(claim), verb="create")


def set_status(pod: Pod, status: ExtendedClaimStatus | None) -> Patch:
    """Return the patch that tells a pod's kubelet which claim serves its extended resources."""
    body = {
        "status": {"extendedResourceClaimStatus": msgspec.json.decode(msgspec.json.encode(status))}
    }
    summary = f'resourceclaim "{status.resource_claim_name}"' if status else "no resourceclaim"
    where = POD, pod.namespace, pod.name, pod.resource_version
    return Patch(*where, body, pod, None, f"{summary} in the pod's status", "status")


def _patch(claim: ResourceClaim, body: Json, summary: str, **changes: Any) -> Patch:
    where = CLAIMS, claim.namespace, claim.name, claim.resource_version
    edited, subresource = replace(claim, unconfirmed=True, **changes), "status" * ("status" in body)
    return Patch(*where, body, claim, edited, f"{summary} {claim}", subresource)


def _consumer(pod: Pod) -> Consumer:
    return Consumer("pods", pod.name, pod.uid)


def _json(consumers: Sequence[Consumer]) -> object:
    return msgspec.to_builtins(list(consumers))
