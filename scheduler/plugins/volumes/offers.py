"""The storage that an unbound claim could get: free volumes, and room to provision new ones."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from scheduler.model.selectors import Topology
from scheduler.plugins.volumes.reach import Reach
from scheduler.plugins.volumes.records import Claim, Flavor, Volume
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


class Offers(Generic[_Key, _Kind]):
    """So many bytes of some kind in some place. Each offer has a slot in the columns."""

    def __init__(self, nodes: NodeTable) -> None:
        self.reach = Reach(nodes)
        self.slots: Numbering[_Key] = Numbering()
        self.sizes: Vector = np.zeros(0)
        self.places: Indexes = np.zeros(0, np.intp)
        self._kinds: Column[_Kind] = Column(0)

    def put(self, key: _Key, kind: _Kind, size: int, topology: Topology) -> int:
        # Taken before the old one is let go, so that a change of size moves no edges.
        place = self.reach.acquire(topology)
        self.discard(key)
        slot = self.slots.acquire(key)
        if slot == len(self.sizes):
            length = slot + max(64, slot // 4)
            self.sizes, self.places = padded(self.sizes, length), padded(self.places, length)
            self._kinds.grow(length)
        self.sizes[slot], self.places[slot] = size, place
        self._kinds.set(slot, kind)
        return slot

    def discard(self, key: _Key) -> None:
        if (slot := self.slots.numbers.get(key)) is not None:
            self.slots.release(slot)
            self.reach.release(int(self.places[slot]))
            self._kinds.set(slot, None)

    def matching(self, accepts: Callable[[_Kind], bool], size: int) -> Mask:
        """One element a slot."""
        accepted = self._kinds.map(lambda kind: kind is not None and accepts(kind))
        return (accepted > 0) & (self.sizes >= size)

    def nodes_with(self, accepts: Callable[[_Kind], bool], size: int) -> Mask:
        return self.reach.nodes_in(self.places[self.matching(accepts, size)])


class FreeVolumes:
    def __init__(self, nodes: NodeTable) -> None:
        self.offers: Offers[str, Flavor] = Offers(nodes)
        self._nodes = nodes
        self._volumes: dict[int, Volume] = {}
        #: By label key and then by slot.
        self._labelled: dict[str, dict[int, str]] = {}
        self._label_columns: Lru[str, Column[str]] = Lru(_KEPT_LABEL_COLUMNS)
        self._last_deal: tuple[object, list[Indexes]] | None = None

    def at(self, slot: int) -> Volume:
        return self._volumes[slot]

    def set(self, name: str, volume: Volume | None) -> None:
        self._last_deal = None
        if (slot := self.offers.slots.numbers.get(name)) is not None:
            for key in self._volumes.pop(slot).labels:
                del self._labelled[key][slot]
                if not self._labelled[key]:
                    del self._labelled[key]
        if volume is None or not volume.free:
            self.offers.discard(name)
            return
        slot = self.offers.put(name, volume.flavor, volume.size, volume.topology)
        self._volumes[slot] = volume
        for key, value in volume.labels.items():
            self._labelled.setdefault(key, {})[slot] = value
        for key, column in self._label_columns.entries.items():
            if slot >= len(column.domains):
                column.grow(len(self.offers.sizes))
            column.set(slot, volume.labels.get(key))

    def deal(
        self, claims: Sequence[Claim], kept: frozenset[str] = frozenset()
    ) -> Iterator[Indexes]:
        """On every node, give each claim in turn the smallest volume that no earlier one got.

        Yields for each claim the slot of its volume on each node, and leaves out the volumes named
        in `kept`. The last answer is remembered, since one decision asks several times.
        """
        question = self._nodes.version, kept, [(c.flavor, c.size, c.selector) for c in claims]
        if self._last_deal is None or self._last_deal[0] != question:
            self._last_deal = question, list(self._deal(claims, kept))
        return iter(self._last_deal[1])

    def _deal(self, claims: Sequence[Claim], kept: frozenset[str]) -> Iterator[Indexes]:
        reach, size, numbers = self.offers.reach, len(self.offers.sizes), self.offers.slots.numbers
        untouched = np.ones(size, np.bool_)
        untouched[[numbers[name] for name in kept if name in numbers]] = False
        # Where places overlap, a volume may be dealt on some of its nodes alone. These pairs of
        # a slot and a row are the nodes that can still give it.
        left_slots, left_rows = np.zeros(0, np.intp), np.zeros(0, np.intp)
        for claim in claims:
            slots = self._suiting(claim)
            # Volumes are now known by their rank in `slots`. One past the last is no volume.
            none = len(slots)
            ranks = np.full(size, none)
            ranks[slots] = np.arange(none)
            # Each place offers the smallest that none of its nodes has dealt.
            fresh, first = slots[untouched[slots]], np.full(reach.width, none)
            np.minimum.at(first, self.offers.places[fresh], ranks[fresh])
            offered, left_ranks = first[reach.places], ranks[left_slots]
            best = np.full(self._nodes.size, none)
            np.minimum.at(best, reach.rows, offered)
            np.minimum.at(best, left_rows, left_ranks)
            yield np.append(slots, NO_VOLUME)[best]

            given = np.zeros(none + 1, np.bool_)
            given[best], given[none] = True, False
            untouched[slots[given[:none]]] = False
            passed_over = given[offered] & (offered != best[reach.rows])
            stays = (left_ranks == none) | (left_ranks != best[left_rows])
            left_slots = np.append(left_slots[stays], slots[offered[passed_over]])
            left_rows = np.append(left_rows[stays], reach.rows[passed_over])

    def _suiting(self, claim: Claim) -> Indexes:
        """Slots, smallest volume first."""
        suits = self.offers.matching(claim.flavor.is_met_by, claim.size)
        for requirement in claim.selector.requirements:
            # Keys that no volume has are without number, and get no column.
            if requirement.key in self._labelled:
                suits &= meeting(self._label(requirement.key), requirement)
            elif not requirement.accepts(None):
                return np.zeros(0, np.intp)
        slots = np.flatnonzero(suits)
        return slots[np.argsort(self.offers.sizes[slots], kind="stable")]

    def _label(self, key: str) -> Column[str]:
        def build() -> Column[str]:
            column: Column[str] = Column(len(self.offers.sizes))
            for slot, value in self._labelled[key].items():
                column.set(slot, value)
            return column

        return self._label_columns.get(key, build)
