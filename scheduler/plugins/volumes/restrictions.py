"""Keeps two pods from one `ReadWriteOncePod` claim, and from one inline disk on one node."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from scheduler.framework.filter import Rejection, Relief, taken_by
from scheduler.framework.queueing import QueueingHint
from scheduler.model.mounts import ClaimUse, Disk
from scheduler.model.pod import Pod
from scheduler.plugins.volumes.base import VolumeFilter, has_claims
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
                return Rejection(f'persistentvolumeclaim "{use.key[1]}" not found', None)
        return None

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        pods, mounts = self.cluster.pods, pod.spec.mounts
        if mounts.disks:
            conflicts = (conflict for disk in mounts.disks for conflict in _conflicts(disk))
            yield taken_by(pods, conflicts, "node(s) had no available disk")
        for use in mounts.claims:
            claim = None if use.ephemeral else self.volumes.claims.get(use.key)
            if claim and "ReadWriteOncePod" in claim.flavor.access_modes and self._users(use):
                yield Rejection(_IN_USE, self.cluster.nodes.present, partial(self._claim, use))

    def _users(self, use: ClaimUse) -> float:
        """A pod whose node has been deleted holds nothing."""
        pods = self.cluster.pods
        return pods.count_with(use)[self.cluster.nodes.present].sum() if pods.any_with(use) else 0

    def _claim(self, use: ClaimUse) -> Relief:
        """Every user must go, so only a node that has them all can be had."""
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
    """Whatever the pod may be keeping from others."""
    mounts = pod.spec.mounts
    return {use.key for use in mounts.claims} | {disk.identity for disk in mounts.disks}
