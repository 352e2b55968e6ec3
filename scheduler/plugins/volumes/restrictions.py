"""Keeps two pods from one `ReadWriteOncePod` claim, and from one inline disk on one node."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from scheduler.framework.filter import Facts, Rejection, Relief, taken_by
from scheduler.framework.queueing import QueueingHint
from scheduler.model.mounts import ClaimUse, Disk
from scheduler.model.pod import Pod
from scheduler.plugins.volumes.base import VolumeFilter, has_claims
from scheduler.plugins.volumes.facts import ClaimInUse, DiskInUse, MissingClaim
from scheduler.plugins.volumes.records import Claim
from scheduler.plugins.volumes.table import StorageChange
from scheduler.state.changes import Change, NodeChange, PodChange

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


class VolumeRestrictions(VolumeFilter):
    """A filter for disks and claims in use. Like kube-scheduler's, it skips ephemeral volumes."""

    judges_empty_nodes = False

    def pre_filter(self, pod: Pod) -> Rejection | None:
        for use in pod.spec.mounts.claims:
            if not use.ephemeral and use.key not in self.volumes.claims:
                reason = f'persistentvolumeclaim "{use.key[1]}" not found'
                return Rejection(reason, None, None, partial(MissingClaim, use))
        return None

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        pods, mounts = self.cluster.pods, pod.spec.mounts
        if mounts.disks:
            conflicts = (conflict for disk in mounts.disks for conflict in _conflicts(disk))
            detail = partial(self._disks_in_use, mounts.disks)
            yield taken_by(pods, conflicts, "node(s) had no available disk", detail)
        for use in mounts.claims:
            claim = None if use.ephemeral else self.volumes.claims.get(use.key)
            if claim and "ReadWriteOncePod" in claim.attributes.access_modes and self._users(use):
                nodes, relief = self.cluster.nodes.present, partial(self._relief, use)
                yield Rejection(_IN_USE, nodes, relief, partial(ClaimInUse, use))

    def _disks_in_use(self, disks: Iterable[Disk]) -> Facts:
        pods = self.cluster.pods
        for disk in disks:
            if held := tuple(filter(pods.any_with, _conflicts(disk))):
                yield DiskInUse(held), pods.weigh((key, 1) for key in held) > 0

    def _users(self, use: ClaimUse) -> float:
        """Return how many pods use a claim. One whose node has been deleted does not."""
        pods = self.cluster.pods
        return pods.count_with(use)[self.cluster.nodes.present].sum() if pods.any_with(use) else 0

    def _relief(self, use: ClaimUse) -> Relief:
        """Return a relief in which every user must go, so that one node must have them all."""
        users = self.cluster.pods.mark_with(use)
        return Relief(np.full(self.cluster.nodes.size, self._users(use)), users)

    def affected_by_nominated(self, pod: Pod) -> QueueingHint | None:
        own = _exclusive(pod)
        return (lambda other: not own.isdisjoint(_exclusive(other))) if own else None

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case NodeChange(None, _):
                return lambda pod: bool(pod.spec.mounts.disks)
            case NodeChange(_, None):
                return has_claims
            case PodChange(departed=gone) if gone and (freed := _exclusive(gone)):
                return lambda pod: not freed.isdisjoint(_exclusive(pod))
            case StorageChange(subject=Claim()):
                return self.volumes.users_of(change)
        return None


def _conflicts(disk: Disk) -> tuple[Disk, ...]:
    writer, reader = Disk(disk.identity, writes=True), Disk(disk.identity, writes=False)
    return (writer, reader) if disk.writes else (writer,)


def _exclusive(pod: Pod) -> set[tuple[str, ...]]:
    """Return the claims and disks that the pod may be keeping from others."""
    mounts = pod.spec.mounts
    return {use.key for use in mounts.claims} | {disk.identity for disk in mounts.disks}
