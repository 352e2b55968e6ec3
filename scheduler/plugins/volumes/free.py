"""The storage that an unbound claim could get: free volumes, and room to provision new ones."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from scheduler.model.selectors import Topology
from scheduler.plugins.volumes.records import Claim, Volume, VolumeAttributes
from scheduler.plugins.volumes.topologies import TopologyIndex
from scheduler.state.column import Column
from scheduler.state.lru import Lru
from scheduler.state.nodes import NodeTable, meeting
from scheduler.state.numbering import Numbering
from scheduler.state.vectors import Indexes, Mask, Vector, padded

_Key = TypeVar("_Key", bound=Hashable)
_Kind = TypeVar("_Kind", bound=Hashable)

#: In place of a slot, for a node that has no volume to give.
NO_VOLUME = -1
_KEPT_LABEL_COLUMNS = 32


class StorageIndex(Generic[_Key, _Kind]):
    """Free volumes or capacity reports as columns: each has a slot, kind, size and topology."""

    def __init__(self, nodes: NodeTable) -> None:
        self.topologies = TopologyIndex(nodes)
        self.slots: Numbering[_Key] = Numbering()
        self.sizes: Vector = np.zeros(0)
        #: Each entry's topology, by its number in `topologies`.
        self.numbers: Indexes = np.zeros(0, np.intp)
        self._kinds: Column[_Kind] = Column(0)

    def put(self, key: _Key, kind: _Kind, size: int, topology: Topology) -> int:
        """Add or replace an entry, and return its slot."""
        # Taken before the old one is let go, so that a change of size moves no edges.
        number = self.topologies.acquire(topology)
        self.discard(key)
        slot = self.slots.acquire(key)
        if slot == len(self.sizes):
            length = slot + max(64, slot // 4)
            self.sizes, self.numbers = padded(self.sizes, length), padded(self.numbers, length)
            self._kinds.grow(length)
        self.sizes[slot], self.numbers[slot] = size, number
        self._kinds.set(slot, kind)
        return slot

    def discard(self, key: _Key) -> None:
        """Remove an entry, if it is there."""
        if (slot := self.slots.numbers.get(key)) is not None:
            self.slots.release(slot)
            self.topologies.release(int(self.numbers[slot]))
            self._kinds.set(slot, None)

    def matching(self, accepts: Callable[[_Kind], bool], size: int) -> Mask:
        """Return a mask over slots, true for entries of an accepted kind and at least this size."""
        accepted = self._kinds.map(lambda kind: kind is not None and accepts(kind))
        return (accepted > 0) & (self.sizes >= size)

    def nodes_with(self, accepts: Callable[[_Kind], bool], size: int) -> Mask:
        """Return a mask of the nodes that can reach some `matching` entry."""
        return self.topologies.nodes_in(self.numbers[self.matching(accepts, size)])


class FreeVolumes:
    """The volumes that no claim has, indexed for matching claims to them on all nodes at once."""

    def __init__(self, nodes: NodeTable) -> None:
        self.index: StorageIndex[str, VolumeAttributes] = StorageIndex(nodes)
        self._nodes = nodes
        self._volumes: dict[int, Volume] = {}
        #: By label key and then by slot.
        self._labelled: dict[str, dict[int, str]] = {}
        self._label_columns: Lru[str, Column[str]] = Lru(_KEPT_LABEL_COLUMNS)
        self._last_answer: tuple[object, list[Indexes]] | None = None

    def at(self, slot: int) -> Volume:
        """Return the volume in a slot."""
        return self._volumes[slot]

    def set(self, name: str, volume: Volume | None) -> None:
        """Add or replace a volume, or remove one that is gone or no longer free."""
        self._last_answer = None
        if (slot := self.index.slots.numbers.get(name)) is not None:
            for key in self._volumes.pop(slot).labels:
                del self._labelled[key][slot]
                if not self._labelled[key]:
                    del self._labelled[key]
        if volume is None or not volume.free:
            self.index.discard(name)
            return
        slot = self.index.put(name, volume.attributes, volume.size, volume.topology)
        self._volumes[slot] = volume
        for key, value in volume.labels.items():
            self._labelled.setdefault(key, {})[slot] = value
        for key, column in self._label_columns.entries.items():
            if slot >= len(column.domains):
                column.grow(len(self.index.sizes))
            column.set(slot, volume.labels.get(key))

    def assign(
        self, claims: Sequence[Claim], kept: frozenset[str] = frozenset()
    ) -> Iterator[Indexes]:
        """Yield for each claim the slot of the volume that it would get on each node.

        Each claim in turn gets the smallest that no earlier one got, and none that is named
        in `kept`. The last answer is remembered, since one decision asks several times.
        """
        question = self._nodes.version, kept, [(c.attributes, c.size, c.selector) for c in claims]
        if self._last_answer is None or self._last_answer[0] != question:
            self._last_answer = question, list(self._assign(claims, kept))
        return iter(self._last_answer[1])

    def _assign(self, claims: Sequence[Claim], kept: frozenset[str]) -> Iterator[Indexes]:
        topologies, size = self.index.topologies, len(self.index.sizes)
        slot_of = self.index.slots.numbers
        untouched = np.ones(size, np.bool_)
        untouched[[slot_of[name] for name in kept if name in slot_of]] = False
        # Where topologies overlap, a volume may be given on only some of its nodes. These pairs of
        # a slot and a row are the nodes that can still give it.
        left_slots, left_rows = np.zeros(0, np.intp), np.zeros(0, np.intp)
        for claim in claims:
            slots = self._suiting(claim)
            # Volumes are now known by their rank in `slots`. One past the last is no volume.
            none = len(slots)
            ranks = np.full(size, none)
            ranks[slots] = np.arange(none)
            # Each topology offers the smallest that none of its nodes has given.
            fresh, first = slots[untouched[slots]], np.full(topologies.width, none)
            np.minimum.at(first, self.index.numbers[fresh], ranks[fresh])
            offered, left_ranks = first[topologies.numbers], ranks[left_slots]
            best = np.full(self._nodes.size, none)
            np.minimum.at(best, topologies.rows, offered)
            np.minimum.at(best, left_rows, left_ranks)
            yield np.append(slots, NO_VOLUME)[best]

            given = np.zeros(none + 1, np.bool_)
            given[best], given[none] = True, False
            untouched[slots[given[:none]]] = False
            passed_over = given[offered] & (offered != best[topologies.rows])
            stays = (left_ranks == none) | (left_ranks != best[left_rows])
            left_slots = np.append(left_slots[stays], slots[offered[passed_over]])
            left_rows = np.append(left_rows[stays], topologies.rows[passed_over])

    def _suiting(self, claim: Claim) -> Indexes:
        """Return the slots of the volumes that suit a claim, the smallest first."""
        suits = self.index.matching(claim.attributes.is_met_by, claim.size)
        for requirement in claim.selector.requirements:
            # Keys that no volume has are without number, and get no column.
            if requirement.key in self._labelled:
                suits &= meeting(self._label(requirement.key), requirement)
            elif not requirement.accepts(None):
                return np.zeros(0, np.intp)
        slots = np.flatnonzero(suits)
        return slots[np.argsort(self.index.sizes[slots], kind="stable")]

    def _label(self, key: str) -> Column[str]:
        def build() -> Column[str]:
            column: Column[str] = Column(len(self.index.sizes))
            for slot, value in self._labelled[key].items():
                column.set(slot, value)
            return column

        return self._label_columns.get(key, build)
