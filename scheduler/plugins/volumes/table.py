"""The storage objects, and what follows from them for the pods that are placed."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from scheduler.framework.queueing import QueueingHint
from scheduler.model import limits, migration
from scheduler.model.migration import Attachable
from scheduler.model.mounts import NO_MOUNTS, ClaimKey
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.record import ObjectKey, key_of
from scheduler.plugins.volumes.attached import AttachedVolumes
from scheduler.plugins.volumes.free import NO_VOLUME, FreeVolumes, StorageIndex
from scheduler.plugins.volumes.records import (
    STORAGE_KINDS,
    Attachment,
    Capacity,
    Claim,
    CSIDriver,
    CSINode,
    StorageClass,
    StorageObject,
    Volume,
)
from scheduler.state.changes import Change
from scheduler.state.table import Table
from scheduler.state.vectors import Indexes, Mask, Vector, padded

_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V")


class StorageChange(NamedTuple):
    """A change to a claim, a volume or another storage object."""

    old: StorageObject | None
    new: StorageObject | None
    #: Whether a volume that is on some node now counts differently against its limits.
    recounted: bool = False

    @property
    def subject(self) -> StorageObject | None:
        """The object as it is, or as it last was."""
        return self.new or self.old

    @property
    def kind(self) -> str:
        """The name of the object's kind."""
        return STORAGE_KINDS[type(self.subject)].name


class VolumeTable(Table):
    """The storage objects. Watches are not ordered, so any reference may dangle for a while."""

    records = tuple(STORAGE_KINDS)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.claims: dict[ClaimKey, Claim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.on_nodes: dict[tuple[type, str], CSINode | Attachment] = {}
        self.free = FreeVolumes(self.nodes)
        self.attached = AttachedVolumes()
        self._drivers: dict[str, CSIDriver] = {}
        self._capacities: dict[tuple[str, str], Capacity] = {}
        self.reports: StorageIndex[tuple[str, str], str] = StorageIndex(self.nodes)
        #: Each report's `total`, by its slot in `reports`.
        self._totals: Vector = np.zeros(0)
        #: The slots of the placed pods that use each claim, and whether it outlasts each.
        self._users: dict[ClaimKey, dict[int, bool]] = {}
        #: By slot, how many of a pod's claims tie it to its node.
        self._ties: dict[int, int] = {}
        self._volumes_naming: dict[ClaimKey, set[str]] = {}
        self._claims_naming: dict[str, set[ClaimKey]] = {}
        #: By volume: each attachment, with its node's row.
        self._attachments_of: dict[str, set[tuple[Attachment, int]]] = {}

    def claims_of(self, pod: Pod) -> list[Claim]:
        """Return those of the pod's claims that exist, each once."""
        keys = dict.fromkeys(use.key for use in pod.spec.mounts.claims)
        return [self.claims[key] for key in keys if key in self.claims]

    def waits_for_a_node(self, claim: Claim) -> bool:
        """Return whether it is the scheduler's job to get the claim a volume."""
        storage_class = self.classes.get(claim.attributes.storage_class)
        return not claim.volume_name and storage_class is not None and storage_class.waits

    def set_aside_for(self, claim: Claim) -> Volume | None:
        """Return the volume whose `claimRef` names an unbound claim, if one does."""
        naming = (self.volumes[name] for name in sorted(self._volumes_naming.get(claim.key, ())))
        return next((volume for volume in naming if volume.is_set_aside_for(claim)), None)

    def assign(self, pod: Pod, kept: frozenset[ObjectKey]) -> dict[ClaimKey, Indexes]:
        """Return for each claim that needs a free volume the slot of its volume on each node.

        The smallest claim chooses first, and none gets a volume that is in `kept`.
        """
        claims = [
            claim
            for claim in sorted(self.claims_of(pod), key=lambda claim: claim.size)
            if self.waits_for_a_node(claim)
            and claim.selected_node is None
            and not self.set_aside_for(claim)
        ]
        names = frozenset(str(name) for kind, name in kept if kind is Volume)
        return dict(zip((c.key for c in claims), self.free.assign(claims, names), strict=True))

    def reaching(self, volume: Volume) -> Mask:
        """Return a mask of the nodes that can mount a bound volume."""
        nodes = self.nodes.within(volume.topology)
        if volume.migrated is None:
            return nodes
        plugin, topology = volume.migrated
        return np.where(self.attached.migrated(plugin), self.nodes.within(topology), nodes)

    def reports_capacity(self, storage_class: StorageClass) -> bool:
        """Return whether the class's driver publishes CSIStorageCapacity objects."""
        driver = self._drivers.get(storage_class.provisioner)
        return driver is not None and driver.reports_capacity

    def must_be_installed(self, name: str) -> bool:
        """Return whether a driver's volumes keep a pod off the nodes that do not list it."""
        driver = self._drivers.get(name)
        return driver is not None and driver.must_be_installed

    def with_room_for(self, claim: Claim, storage_class: StorageClass) -> Mask:
        """Return a mask of the nodes for which the class has the capacity to provision a claim."""
        if not self.reports_capacity(storage_class):
            return self.nodes.present
        return self.reports.nodes_with(storage_class.name.__eq__, claim.size)

    def capacity_of(self, storage_class: str, size: int = 0) -> Vector:
        """Return for each node the most bytes of a class that one report says it can get.

        Only those reports count that allow a volume of `size`.
        """
        reports = self.reports
        slots = np.flatnonzero(reports.matching(storage_class.__eq__, size))
        return reports.topologies.most(reports.numbers[slots], self._totals[slots])

    def attachable(self, key: ClaimKey) -> Attachable | None:
        """Return what a claim takes of a driver's limit. One with no volume will get a new one."""
        claim = self.claims.get(key)
        if claim is None:
            return None
        if volume := self.volumes.get(claim.volume_name):
            return volume.attachable
        if storage_class := self.classes.get(claim.attributes.storage_class):
            driver = migration.DRIVERS.get(storage_class.provisioner, storage_class.provisioner)
            return Attachable(driver, f"for the claim {claim.namespace}/{claim.name}")
        return None

    def grow(self, size: int) -> None:
        self.attached.grow(size)

    def set_node(self, row: int, old: Node | None, new: Node | None) -> None:
        if not (old and new) or old.labels != new.labels:
            self.free.index.topologies.relabel(row, new)
            self.reports.topologies.relabel(row, new)

    def held_for(self, pod: Pod, row: int, taken: frozenset[ObjectKey]) -> list[ObjectKey]:
        assigned = self.assign(pod, taken).values() if pod.spec.mounts.claims else ()
        return [
            key_of(self.free.at(int(slots[row]))) for slots in assigned if slots[row] != NO_VOLUME
        ]

    def released(self, key: ObjectKey) -> StorageChange | None:
        volume = self.volumes.get(str(key[1])) if key[0] is Volume else None
        return StorageChange(volume, volume) if volume else None

    def users_of(self, change: Change) -> QueueingHint | None:
        match change:
            case StorageChange(subject=Claim(key=key)):
                return lambda pod: any(use.key == key for use in pod.spec.mounts.claims)
            case StorageChange(subject=Volume(name=name)):
                return self.with_a_claim(lambda claim: claim.volume_name == name)
            case StorageChange(subject=StorageClass(name=name)):
                return self.with_a_claim(lambda claim: claim.attributes.storage_class == name)
        return None

    def with_a_claim(self, test: Callable[[Claim], bool]) -> QueueingHint:
        """Return the hint for the pods of which some claim passes a test."""
        return lambda pod: any(map(test, self.claims_of(pod)))

    def references(self, record: StorageObject) -> list[ObjectKey]:
        # A provisioned volume is known only by the claim that it names.
        return [(Claim, record.claim_key)] if isinstance(record, Volume) else []

    def count_pod(self, pod: Pod, slot: int, row: int, sign: int) -> None:
        if pod.spec.mounts is NO_MOUNTS:
            return
        # Past the limit, the rest count through their VolumeAttachments, once they are attached.
        mounts, most = pod.spec.mounts, limits.VOLUMES.most
        claims = mounts.claims[:most]
        for attachable in mounts.attachables[:most]:
            self.attached.count(attachable, row, slot, sign)
        # An ephemeral volume goes with its pod, and the replacement gets another anywhere.
        lasting = {use.key for use in claims if not use.ephemeral}
        for key in {use.key for use in claims}:
            users = self._users.setdefault(key, {})
            _store(users, slot, key in lasting if sign > 0 else None)
            if not users:
                del self._users[key]
            self.attached.count(self.attachable(key), row, slot, sign)
        if sign < 0:
            self._ties.pop(slot, None)
        elif lasting:
            self._tie(slot, sum(map(self._is_local, lasting)))

    def _set_on_node(self, record: CSINode | Attachment, *, exists: bool) -> StorageChange:
        """Store or remove an object that holds its node's row, as a pod does."""
        if old := self.on_nodes.get((type(record), record.key)):
            row = self.rows.numbers[old.node_name]
            self._count_on_node(old, row, -1)
            self.rows.release(row)
        if exists:
            self._count_on_node(record, self.rows.acquire(record.node_name), +1)
        if exists and isinstance(old, CSINode) and isinstance(record, CSINode):
            required = any(map(self.must_be_installed, old.drivers ^ record.drivers))
            if not required and replace(old, drivers=record.drivers) == record:
                return StorageChange(record, record)  # No filter can tell the two apart.
        return StorageChange(old, record if exists else None)

    def _count_on_node(self, record: CSINode | Attachment, row: int, sign: int) -> None:
        _store(self.on_nodes, (type(record), record.key), record if sign > 0 else None)
        if isinstance(record, CSINode):
            self.attached.describe(row, record if sign > 0 else None)
        else:
            _index(self._attachments_of, record.volume_name, (record, row), sign)
            self.attached.count(self._attached_by(record), row, None, sign)

    def set(self, record: StorageObject, *, exists: bool) -> StorageChange:
        if isinstance(record, CSINode | Attachment):
            return self._set_on_node(record, exists=exists)
        # The counts that rest on the object move with it.
        claims = {k: (self.attachable(k), self._is_local(k)) for k in self._resting_on(record)}
        held = self._attachments_of.get(record.name, ()) if isinstance(record, Volume) else ()
        attachments = [(each, row, self._attached_by(each)) for each, row in held]
        old = self._replace(record, exists=exists)

        moves: list[tuple[Attachable | None, Attachable | None, int, int | None]] = [
            (was, self._attached_by(attachment), row, None) for attachment, row, was in attachments
        ]
        for key, (was, was_local) in claims.items():
            now, ties = self.attachable(key), self._is_local(key) - was_local
            for slot, lasts in self._users[key].items() if ties or now != was else ():
                moves.append((was, now, int(self.pods.columns.rows[slot]), slot))
                if ties and lasts:
                    self._tie(slot, ties)
        moves = [move for move in moves if move[0] != move[1]]
        for was, now, row, holder in moves:
            self.attached.count(was, row, holder, -1)
            self.attached.count(now, row, holder, +1)
        return StorageChange(old, record if exists else None, recounted=bool(moves))

    def _resting_on(self, record: StorageObject) -> Iterable[ClaimKey]:
        """Return the claims in use whose `attachable` may change with this object."""
        match record:
            case Claim():
                return [record.key] if record.key in self._users else []
            case Volume():
                return filter(self._users.__contains__, self._claims_naming.get(record.name, ()))
            case StorageClass():
                return self._users
        return ()

    def _replace(
        self, record: Claim | Volume | StorageClass | CSIDriver | Capacity, *, exists: bool
    ) -> StorageObject | None:
        match record:
            case Claim():
                return self._set_claim(record.key, record if exists else None)
            case Volume():
                return self._set_volume(record.key, record if exists else None)
            case StorageClass():
                return _store(self.classes, record.key, record if exists else None)
            case CSIDriver():
                return _store(self._drivers, record.key, record if exists else None)
            case Capacity():
                if exists:
                    self._report(record)
                else:
                    self.reports.discard(record.key)
                return _store(self._capacities, record.key, record if exists else None)

    def _report(self, record: Capacity) -> None:
        slot = self.reports.put(record.key, record.storage_class, record.size, record.topology)
        if slot >= len(self._totals):
            self._totals = padded(self._totals, len(self.reports.sizes))
        self._totals[slot] = record.total

    def _set_claim(self, key: ClaimKey, new: Claim | None) -> Claim | None:
        old = _store(self.claims, key, new)
        for claim, sign in ((old, -1), (new, +1)):
            if claim and claim.volume_name:
                _index(self._claims_naming, claim.volume_name, key, sign)
        return old

    def _set_volume(self, name: str, new: Volume | None) -> Volume | None:
        old = _store(self.volumes, name, new)
        for volume, sign in ((old, -1), (new, +1)):
            if volume and volume.claim_key:
                _index(self._volumes_naming, volume.claim_key, name, sign)
        self.free.set(name, new)
        return old

    def _attached_by(self, attachment: Attachment) -> Attachable | None:
        volume = self.volumes.get(attachment.volume_name)
        if volume is None or volume.attachable is None or volume.migrated:
            return None
        return Attachable(attachment.driver, volume.attachable.handle)

    def _is_local(self, key: ClaimKey) -> bool:
        claim = self.claims.get(key)
        volume = self.volumes.get(claim.volume_name) if claim else None
        return volume is not None and volume.node_local

    def _tie(self, slot: int, change: int) -> None:
        ties = self._ties.get(slot, 0) + change
        _store(self._ties, slot, ties or None)
        self.pods.columns.pinned[slot] = ties > 0 or self.pods.at(slot).spec.pinned


def _store(table: dict[_K, _V], key: _K, new: _V | None) -> _V | None:
    """Store a value, or with None remove one, and return what was there."""
    old = table.pop(key, None)
    if new is not None:
        table[key] = new
    return old


def _index(index: dict[_K, set[_V]], key: _K, member: _V, sign: int) -> None:
    if sign > 0:
        index.setdefault(key, set()).add(member)
        return
    index[key].remove(member)
    if not index[key]:
        del index[key]
