"""Those of a pod's volumes that bear on where it can run."""

from collections.abc import Iterable, Iterator

from msgspec.structs import astuple

from scheduler.model import migration, wire
from scheduler.model.migration import Attachable
from scheduler.model.record import HashedRecord

#: A namespace and a name.
ClaimKey = tuple[str, str]


class ClaimUse(HashedRecord, frozen=True):
    """A pod's reference to a PersistentVolumeClaim."""

    key: ClaimKey
    #: For a generic ephemeral volume, the UID of the pod, which must own the claim.
    owner: str | None = None

    @property
    def ephemeral(self) -> bool:
        """Whether the claim is that of a generic ephemeral volume."""
        return self.owner is not None


class Disk(HashedRecord, frozen=True):
    """A disk named in the pod itself. Pods on one node may share it only if none writes."""

    identity: tuple[str, ...]
    writes: bool


class Mounts(HashedRecord, frozen=True):
    """The claims and disks of a pod."""

    claims: tuple[ClaimUse, ...] = ()
    disks: tuple[Disk, ...] = ()
    #: Cloud disks named in the pod itself. Inline CSI volumes count against no limit.
    attachables: tuple[Attachable, ...] = ()

    @property
    def count(self) -> int:
        """The number of claims and disks. A disk that is attachable too counts once."""
        return len(self.claims) + max(len(self.disks), len(self.attachables))

    @classmethod
    def of(cls, pod: wire.Pod) -> "Mounts":
        """Collect them from a pod's `volumes`."""
        volumes = placement_volumes(pod.spec.volumes)
        if not volumes:
            return NO_MOUNTS
        translated = (migration.translate(volume, {}) for volume in volumes)
        return cls(
            claims=tuple(dict.fromkeys(_claims(pod))),
            disks=tuple(disk for volume in volumes for disk in _disks(volume)),
            attachables=tuple(dict.fromkeys(found[1] for found in translated if found)),
        )


NO_MOUNTS = Mounts()
#: Every field of a volume but its name is a source, and None unless it is set.
_SOURCES = astuple(wire.Volume()).count(None)


def placement_volumes(volumes: Iterable[wire.Volume]) -> list[wire.Volume]:
    """Return the volumes that bear on where a pod runs: claims, disks and images."""
    # Nearly every pod has a volume for its token, and most have no other kind.
    return [volume for volume in volumes if astuple(volume).count(None) < _SOURCES]


def _claims(pod: wire.Pod) -> Iterator[ClaimUse]:
    metadata = pod.metadata
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim:
            yield ClaimUse((metadata.namespace, volume.persistent_volume_claim.claim_name))
        elif volume.ephemeral:
            yield ClaimUse((metadata.namespace, f"{metadata.name}-{volume.name}"), metadata.uid)


def _disks(volume: wire.Volume) -> Iterator[Disk]:
    if gce := volume.gce_persistent_disk:
        yield Disk(("gcePersistentDisk", gce.pd_name), not gce.read_only)
    elif ebs := volume.aws_elastic_block_store:
        yield Disk(("awsElasticBlockStore", ebs.volume_id), writes=True)  # Never shared.
    elif iscsi := volume.iscsi:
        yield Disk(("iscsi", iscsi.iqn), not iscsi.read_only)
    elif rbd := volume.rbd:
        # One monitor in common makes it the same Ceph cluster.
        for monitor in rbd.monitors:
            yield Disk(("rbd", monitor, rbd.pool, rbd.image), not rbd.read_only)
