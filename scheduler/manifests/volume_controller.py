"""The volume that Kubernetes' volume controller, or a provisioner, would give a claim."""

from msgspec.structs import replace

from scheduler.model.migration import DRIVERS, Attachable
from scheduler.model.selectors import Topology
from scheduler.plugins.volumes.records import Claim, Volume
from scheduler.plugins.volumes.table import VolumeTable


def promised_to(volumes: VolumeTable, claim: Claim) -> Volume | None:
    """Return the volume that the claim names, or whose `claimRef` names the claim."""
    if not claim.volume_name:
        return volumes.set_aside_for(claim)
    volume = volumes.volumes.get(claim.volume_name)
    return volume if volume and volume.claim_key in (None, claim.key) else None


def given_at_once(volumes: VolumeTable, claim: Claim) -> Volume | None:
    """Return the volume that a claim gets without waiting for a pod, if any is to be had."""
    if claim.bound or claim.lost or claim.terminating:
        return None
    volume = promised_to(volumes, claim)
    if volume or claim.volume_name or volumes.waits_for_a_node(claim):
        return volume
    suiting = (each for each in volumes.volumes.values() if each.suits(claim))
    return min(suiting, key=lambda each: each.size, default=None) or provisioned(volumes, claim)


def provisioned(volumes: VolumeTable, claim: Claim, reach: Topology | None = None) -> Volume | None:
    """Return the volume that a provisioner would make, by default for all its class's nodes."""
    storage_class = volumes.classes.get(claim.attributes.storage_class)
    if storage_class is None or not storage_class.topology:
        return None
    name, provisioner = f"pvc-{claim.uid}", storage_class.provisioner
    return Volume(
        name=name,
        uid=name,
        resource_version="",
        labels={},
        attributes=claim.attributes,
        size=claim.size,
        topology=reach or storage_class.topology,
        claim_ref=claim.ref,
        bound_by_controller=True,
        available=False,
        terminating=False,
        attachable=Attachable(DRIVERS.get(provisioner, provisioner), name),
        migrated=None,
    )


def bound(claim: Claim, volume: Volume) -> tuple[Volume, Claim]:
    """Return the volume and the claim as they are once bound to each other."""
    taken = replace(volume, claim_ref=claim.ref, available=False)
    return taken, replace(claim, volume_name=volume.name, bound=True)
