"""Claims that come with a pod which has not been created yet."""

from collections.abc import Container, Iterator

from msgspec.structs import replace

from scheduler.model.migration import DRIVERS, Attachable
from scheduler.model.mounts import ClaimKey
from scheduler.model.pod import Pod
from scheduler.model.volumes import Claim, Volume
from scheduler.state.trial import Trial
from scheduler.state.volumes import VolumeTable


def bind_new_claims(
    volumes: VolumeTable, trial: Trial, pod: Pod, existing: Container[ClaimKey]
) -> Iterator[str]:
    """Do what the volume controller would within moments, and say what was assumed."""
    for claim in volumes.claims_of(pod):
        if claim.key in existing or claim.bound or volumes.waits_for_a_node(claim):
            continue
        if volume := _existing_volume(volumes, claim) or _provisioned_volume(volumes, claim):
            which = f"volume {volume.name}" if volume.name in volumes.volumes else "a new volume"
            trial.update(replace(volume, claim_ref=claim.ref, available=False))
            trial.update(replace(claim, volume_name=volume.name, bound=True))
            yield f"Claim {claim.name} is taken to be bound at once, to {which}."


def _existing_volume(volumes: VolumeTable, claim: Claim) -> Volume | None:
    if claim.volume_name:
        volume = volumes.volumes.get(claim.volume_name)
        return volume if volume and volume.claim_key in (None, claim.key) else None
    suiting = (volume for volume in volumes.volumes.values() if volume.suits(claim))
    return volumes.set_aside_for(claim) or min(suiting, key=lambda v: v.size, default=None)


def _provisioned_volume(volumes: VolumeTable, claim: Claim) -> Volume | None:
    storage_class = volumes.classes.get(claim.flavor.storage_class)
    if claim.volume_name or not (storage_class and storage_class.topology):
        return None
    name, provisioner = f"new-for-{claim.name}", storage_class.provisioner
    return Volume(
        name=name,
        uid=name,
        resource_version="",
        labels={},
        flavor=claim.flavor,
        size=claim.size,
        topology=storage_class.topology,
        claim_ref=None,
        bound_by_controller=True,
        available=True,
        terminating=False,
        attachable=Attachable(DRIVERS.get(provisioner, provisioner), name),
        migrated=None,
    )
