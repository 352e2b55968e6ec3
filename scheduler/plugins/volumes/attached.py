"""How many volumes of each CSI driver are on each node, and how many may be."""

from dataclasses import dataclass, field

import numpy as np

from scheduler.model.migration import Attachable
from scheduler.plugins.volumes.records import CSINode
from scheduler.state.column import Column
from scheduler.state.vectors import Mask, Vector, padded


@dataclass(slots=True)
class _Holders:
    """What keeps one volume on one node."""

    #: By slot, through how many of its claims a pod has the volume.
    pods: dict[int, int] = field(default_factory=dict)
    attachments: int = 0


@dataclass(slots=True)
class _Usage:
    """How many of one driver's volumes are attached."""

    per_node: Vector
    #: By slot, the pod's volumes that no VolumeAttachment would keep on the node without it.
    per_pod: Vector
    total: int = 0


class AttachedVolumes:
    """The attached volumes and the limits on them, by driver and node."""

    def __init__(self) -> None:
        self._size = 0
        self._limits: Column[tuple[tuple[str, int], ...]] = Column(0)
        self._migrated: Column[frozenset[str]] = Column(0)
        self._drivers: Column[frozenset[str]] = Column(0)
        self._holders: dict[Attachable, dict[int, _Holders]] = {}
        self._usage: dict[str, _Usage] = {}

    def grow(self, size: int) -> None:
        """Lengthen the per-node arrays."""
        self._size = size
        self._limits.grow(size)
        self._migrated.grow(size)
        self._drivers.grow(size)
        for usage in self._usage.values():
            usage.per_node = padded(usage.per_node, size)

    def describe(self, row: int, node: CSINode | None) -> None:
        """Store a node's drivers, limits and migrated plugins from its CSINode, or forget them."""
        self._limits.set(row, node.limits if node else None)
        self._migrated.set(row, node.migrated_plugins if node else None)
        self._drivers.set(row, node.drivers if node else None)

    def lacking(self, driver: str) -> Mask:
        """Return a mask of the nodes that have no CSINode, or one without the driver."""
        return self._drivers.map(lambda drivers: driver not in (drivers or ())) > 0

    def migrated(self, plugin: str) -> Mask:
        """Return a mask of the nodes on which an in-tree plugin is migrated to CSI."""
        return self._migrated.map(lambda plugins: plugin in (plugins or ())) > 0

    def room(self, driver: str) -> Vector:
        """Return how many more volumes each node can attach: infinite, or negative if over."""
        limit = self._limits.map(lambda limits: dict(limits or ()).get(driver, np.inf))
        usage = self._usage.get(driver)
        return limit - usage.per_node if usage else limit

    def rows_using(self, volume: Attachable) -> list[int]:
        """Return the rows of the nodes where some pod has the volume."""
        return [row for row, holders in self._holders.get(volume, {}).items() if holders.pods]

    def freed_by_pods(self, driver: str, slots: int) -> Vector:
        """Return by slot the most volumes that each pod's going frees, as pods may share one."""
        usage = self._usage.get(driver)
        return padded(usage.per_pod[:slots], slots) if usage else np.zeros(slots)

    def count(self, volume: Attachable | None, row: int, slot: int | None, sign: int) -> None:
        """Add or take away one pod's hold on a volume, or without a slot a VolumeAttachment's."""
        if volume is None:
            return
        usage = self._usage.get(volume.driver)
        if usage is None:
            usage = self._usage[volume.driver] = _Usage(np.zeros(self._size), np.zeros(0))
        if slot is not None and slot >= len(usage.per_pod):
            usage.per_pod = padded(usage.per_pod, slot + max(64, slot // 4))
        rows = self._holders.setdefault(volume, {})
        holders = rows.setdefault(row, _Holders())

        held = bool(holders.pods or holders.attachments)
        if slot is None:
            _count_attachment(usage, holders, sign)
        else:
            _count_pod(usage, holders, slot, sign)
        if held != bool(holders.pods or holders.attachments):
            usage.per_node[row] += sign
            usage.total += sign

        if not (holders.pods or holders.attachments):
            del rows[row]
        if not rows:
            del self._holders[volume]
        if not usage.total:
            del self._usage[volume.driver]


def _count_attachment(usage: _Usage, holders: _Holders, sign: int) -> None:
    if not (holders.attachments and holders.attachments + sign):  # The first, or the last.
        usage.per_pod[list(holders.pods)] -= sign
    holders.attachments += sign


def _count_pod(usage: _Usage, holders: _Holders, slot: int, sign: int) -> None:
    before = holders.pods.pop(slot, 0)
    if after := before + sign:
        holders.pods[slot] = after
    if not (holders.attachments or (before and after)):
        usage.per_pod[slot] += sign
