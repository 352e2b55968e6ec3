"""What the volume plugins share."""

from functools import cached_property

from msgspec.structs import replace

from scheduler.framework.filter import Filter
from scheduler.framework.plugin import Plugin
from scheduler.model.mounts import NO_MOUNTS
from scheduler.model.pod import Pod, PodSpec
from scheduler.plugins.volumes.records import STORAGE_KINDS
from scheduler.plugins.volumes.table import VolumeTable


class VolumePlugin(Plugin):
    """A plugin that reads the storage objects."""

    watches = tuple(STORAGE_KINDS.values())
    tables = (VolumeTable,)

    @cached_property
    def volumes(self) -> VolumeTable:
        """The cluster's storage objects."""
        return self.cluster.table(VolumeTable)


class VolumeFilter(VolumePlugin, Filter):
    """A filter for a pod's volumes.

    Its hints never run it. Pods with claims are all unlike, so each would have to be judged alone,
    for every event of a storage system that is busy with other pods' volumes.
    """

    fields = ("mounts",)

    def role(self, pod: Pod) -> None:
        return None  # Each member of a gang has claims of its own.

    def relax(self, spec: PodSpec) -> PodSpec:
        return replace(spec, mounts=NO_MOUNTS)


def has_claims(pod: Pod) -> bool:
    """Return whether the pod mounts any claim."""
    return bool(pod.spec.mounts.claims)
