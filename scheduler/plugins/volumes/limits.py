"""Keeps the volumes on a node within what each CSI driver can attach there."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from scheduler.framework.filter import Rejection, Relief
from scheduler.framework.queueing import QueueingHint
from scheduler.model.migration import Attachable
from scheduler.model.pod import Pod
from scheduler.plugins.volumes.base import VolumeFilter
from scheduler.plugins.volumes.facts import AttachLimit, MissingDriver
from scheduler.plugins.volumes.records import Attachment, CSIDriver, CSINode
from scheduler.plugins.volumes.table import StorageChange
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.vectors import Vector


class NodeVolumeLimits(VolumeFilter):
    """A filter for a node's CSI drivers, and the number of volumes that each can attach."""

    judges_empty_nodes = False

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if not _may_attach(pod):
            return
        attached, wanted = self.volumes.attached, self._volumes(pod)
        counts = Counter(volume.driver for volume in wanted)
        for driver in filter(self.volumes.must_be_installed, counts):
            reason = f"{driver} CSI driver is not installed on the node"
            yield Rejection(reason, attached.lacking(driver), None, partial(MissingDriver, driver))
        for driver, count in counts.items():
            new = np.full(self.cluster.nodes.size, float(count))
            for volume in wanted:
                if volume.driver == driver:
                    new[attached.rows_using(volume)] -= 1
            # A node that is over its limit still takes a pod that adds nothing to it.
            excess = np.where(new > 0, new - attached.room(driver), 0.0)
            relief = partial(self._relief, driver, excess)
            detail = partial(AttachLimit, driver, count)
            yield Rejection("node(s) exceed max volume count", excess > 0, relief, detail)

    def _relief(self, driver: str, excess: Vector) -> Relief:
        slots = len(self.cluster.pods.columns.rows)
        return Relief(excess, self.volumes.attached.freed_by_pods(driver, slots))

    def affected_by_nominated(self, pod: Pod) -> QueueingHint | None:
        return _may_attach if _may_attach(pod) else None

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case NodeChange(None, _):
                return _may_attach
            case PodChange(departed=gone) if gone and _may_attach(gone):
                return _may_attach
            case PodChange(_, placed) if placed and (brought := self._volumes(placed)):
                # A volume that another pod has brought to a node takes no more room there.
                return lambda pod: not brought.keys().isdisjoint(self._volumes(pod))
            case StorageChange(subject=CSINode()) | StorageChange(Attachment()):
                return _may_attach
            case StorageChange(CSIDriver(must_be_installed=True)):
                return _may_attach
            case StorageChange(recounted=True):
                return _may_attach
            case StorageChange():
                return self.volumes.users_of(change)
        return None

    def _volumes(self, pod: Pod) -> dict[Attachable, None]:
        """Return the volumes that the pod needs attached, as an ordered set."""
        volumes, mounts = self.volumes, pod.spec.mounts
        claimed = filter(None, (volumes.attachable(use.key) for use in mounts.claims))
        return dict.fromkeys((*claimed, *mounts.attachables))


def _may_attach(pod: Pod) -> bool:
    return bool(pod.spec.mounts.claims or pod.spec.mounts.attachables)
