"""Hints that the volume plugins share.

They never run a filter. Pods with claims are all unlike, so each would have to be judged alone,
for every event of a storage system that is busy with other pods' volumes.
"""

from collections.abc import Callable

from scheduler.framework.plugin import Hint
from scheduler.model.pod import Pod
from scheduler.plugins.volumes.records import Claim, StorageClass, Volume
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.changes import StorageChange


def has_claims(pod: Pod) -> bool:
    return bool(pod.spec.mounts.claims)


def with_a_claim(volumes: VolumeTable, concerned: Callable[[Claim], bool]) -> Hint:
    return lambda pod: any(map(concerned, volumes.claims_of(pod)))


def own_storage(volumes: VolumeTable, change: StorageChange) -> Hint | None:
    """The pods whose claim changed, or its volume or its class."""
    match change.subject:
        case Claim(key=key):
            return lambda pod: any(use.key == key for use in pod.spec.mounts.claims)
        case Volume(name=name):
            return with_a_claim(volumes, lambda claim: claim.volume_name == name)
        case StorageClass(name=name):
            return with_a_claim(volumes, lambda claim: claim.flavor.storage_class == name)
    return None
