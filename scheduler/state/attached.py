"""How many volumes of each CSI driver are on each node, and how many may be."""

from dataclasses import dataclass, field

import numpy as np

from scheduler.model.migration import Attachable
from scheduler.model.volumes import CSINode
from scheduler.state.column import Column
from scheduler.state.vectors import Mask, Vector, padded


@dataclass(slots=True)
class _Holders:
    """What keeps one volume on one node."""

    #: By slot. A pod that has the volume through two claims is here twice.
    pods: list[int] = field(default_factory=list)
    attachments: int = 0


@dataclass(slots=True)
class _Usage:
    per_node: Vector
    #: By slot, the pod's volumes that no VolumeAttachment would keep on the node without it.
    per_pod: Vector
    total: int = 0


class AttachedVolumes:
    def __init__(self) -> None:
        self._size = 0
        self._limits: Column[tuple[tuple[str, int], ...]] = Column(0)
        self._migrated: Column[frozenset[str]] = Column(0)
        self._holders: dict[Attachable, dict[int, _Holders]] = {}
        self._usage: dict[str, _Usage] = {}

    def grow(self, size: int) -> None:
        self._size = size
        self._limits.grow(size)
        self._migrated.grow(size)
        for usage in self._usage.values():
            usage.per_node = padded(usage.per_node, size)

    def describe(self, row: int, node: CSINode | None) -> None:
        self._limits.set(row, node.limits if node else None)
        self._migrated.set(row, node.migrated_plugins if node else None)

    def migrated(self, plugin: str) -> Mask:
        return self._migrated.map(lambda plugins: plugin in (plugins or ())) > 0

    def room(self, driver: str) -> Vector:
        """Infinite where there is no limit, and negative on a node that is over it."""
        limit = self._limits.map(lambda limits: dict(limits or ()).get(driver, np.inf))
        usage = self._usage.get(driver)
        return limit - usage.per_node if usage else limit

    def rows_using(self, volume: Attachable) -> list[int]:
        """The nodes where some pod has it."""
        return [row for row, holders in self._holders.get(volume, {}).items() if holders.pods]

    def freed_by_pods(self, driver: str, slots: int) -> Vector:
        """At most: a volume that pods share goes only with the last of them."""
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

        _tally(usage, row, holders, -1)
        if slot is None:
            holders.attachments += sign
        elif sign > 0:
            holders.pods.append(slot)
        else:
            holders.pods.remove(slot)
        _tally(usage, row, holders, +1)

        if not (holders.pods or holders.attachments):
            del rows[row]
        if not rows:
            del self._holders[volume]
        if not usage.total:
            del self._usage[volume.driver]


def _tally(usage: _Usage, row: int, holders: _Holders, sign: int) -> None:
    if holders.pods or holders.attachments:
        usage.per_node[row] += sign
        usage.total += sign
    if not holders.attachments:
        for slot in set(holders.pods):
            usage.per_pod[slot] += sign
