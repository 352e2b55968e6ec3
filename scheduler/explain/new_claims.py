"""Claims that come with a pod which has not been created yet."""

from collections.abc import Container, Iterator

from scheduler.manifests.volume_controller import bound, given_at_once
from scheduler.model.mounts import ClaimKey
from scheduler.model.pod import Pod
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.trial import Trial


def bind_new_claims(
    volumes: VolumeTable, trial: Trial, pod: Pod, existing: Container[ClaimKey]
) -> Iterator[str]:
    """Do what the volume controller would within moments, and say what was assumed."""
    for claim in volumes.claims_of(pod):
        if claim.key in existing or volumes.waits_for_a_node(claim):
            continue
        if volume := given_at_once(volumes, claim):
            which = f"volume {volume.name}" if volume.name in volumes.volumes else "a new volume"
            for record in bound(claim, volume):
                trial.update(record)
            yield f"Claim {claim.name} is taken to be bound at once, to {which}."
