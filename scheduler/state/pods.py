"""Placed pods, indexed by label and counted per node."""

from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from scheduler.model.pod import Pod
from scheduler.model.record import Rule
from scheduler.model.selectors import NOTHING, Requirement, Selector
from scheduler.state.lru import Lru
from scheduler.state.pod_columns import PodColumns
from scheduler.state.selector_index import SelectorIndex
from scheduler.state.traits import HeldTerm, Trait, traits_of
from scheduler.state.vectors import Indexes, Vector

_K = TypeVar("_K", bound=Hashable)
_Slots = set[int]

# Arbitrary. At 5,000 nodes a count takes 40 KB, and one that was dropped is quick to rebuild.
_KEPT_COUNTS = 512


class PodQuery(Rule, frozen=True):
    selector: Selector
    #: None is every namespace.
    namespaces: frozenset[str] | None
    terminating_too: bool = True

    def admits(self, pod: Pod) -> bool:
        """Everything but the selector."""
        return (self.namespaces is None or pod.namespace in self.namespaces) and (
            self.terminating_too or not pod.terminating
        )

    def matches(self, pod: Pod) -> bool:
        return self.admits(pod) and self.selector.matches(pod.labels)


class PodTable:
    """A pod has a slot. The indexes hold sets of slots, so a query is set algebra, not a loop."""

    def __init__(self) -> None:
        self._size = 0
        self._pods: dict[int, Pod] = {}
        self._slots: dict[str, int] = {}
        self._free_slots: list[int] = []
        self.columns = PodColumns(self._pods)
        self._by_namespace: dict[str, _Slots] = {}
        self._by_label: dict[str, dict[str, _Slots]] = {}
        self._by_trait: dict[Trait, _Slots] = {}
        self._terminating: _Slots = set()
        self._unlabelled: _Slots = set()
        self._terms: SelectorIndex[HeldTerm] = SelectorIndex()
        self._kept_queries: SelectorIndex[PodQuery] = SelectorIndex()
        self._query_counts: Lru[PodQuery, Vector] = Lru(_KEPT_COUNTS, self._kept_queries.remove)
        self._trait_counts: Lru[Trait, Vector] = Lru(_KEPT_COUNTS)

    def __len__(self) -> int:
        return len(self._pods)

    def __iter__(self) -> Iterator[Pod]:
        return iter(self._pods.values())

    def get(self, uid: str) -> Pod | None:
        slot = self._slots.get(uid)
        return None if slot is None else self._pods[slot]

    def at(self, slot: int) -> Pod:
        return self._pods[slot]

    def slots_of(self, uids: Iterable[str]) -> list[int]:
        return [self._slots[uid] for uid in uids if uid in self._slots]

    def grow(self, size: int) -> None:
        self._size = size
        self._query_counts.clear()
        self._trait_counts.clear()

    def add(self, pod: Pod, row: int) -> int:
        """Return the slot. The last one freed is the first used, so an undo restores each pod's."""
        slot = self._free_slots.pop() if self._free_slots else len(self._slots)
        self._slots[pod.uid] = slot
        self._pods[slot] = pod
        self.columns.add(slot, pod, row)
        _file(self._by_namespace, pod.namespace, slot)
        for key, value in pod.labels.items():
            _file(self._by_label.setdefault(key, {}), value, slot)
        if not pod.labels:
            self._unlabelled.add(slot)
        if pod.terminating:
            self._terminating.add(slot)
        for trait in traits_of(pod.spec):
            if _file(self._by_trait, trait, slot) and isinstance(trait, HeldTerm):
                term = trait.term
                only = term.namespaces if term.namespace_selector == NOTHING else None
                self._terms.add(trait, term.selector, only)
        self._recount(pod, row, +1)
        return slot

    def refresh(self, pod: Pod) -> None:
        """Store a newer record of a pod whose node, labels and spec are as they were."""
        slot = self._slots[pod.uid]
        self._pods[slot] = pod
        self.columns.refresh(slot, pod)

    def remove(self, uid: str, row: int) -> int:
        """Return the slot that the pod had."""
        slot = self._slots.pop(uid)
        pod = self._pods.pop(slot)
        self._free_slots.append(slot)
        self.columns.remove(slot, pod)
        _unfile(self._by_namespace, pod.namespace, slot)
        for key, value in pod.labels.items():
            if _unfile(self._by_label[key], value, slot) and not self._by_label[key]:
                del self._by_label[key]
        self._terminating.discard(slot)
        self._unlabelled.discard(slot)
        for trait in traits_of(pod.spec):
            if _unfile(self._by_trait, trait, slot) and isinstance(trait, HeldTerm):
                self._terms.remove(trait)
        self._recount(pod, row, -1)
        return slot

    def _recount(self, pod: Pod, row: int, change: int) -> None:
        for query in self._kept_queries.matching(pod.namespace, pod.labels):
            if query.admits(pod):
                self._query_counts.entries[query][row] += change
        for trait in traits_of(pod.spec):
            if (counts := self._trait_counts.entries.get(trait)) is not None:
                counts[row] += change

    def count(self, query: PodQuery) -> Vector:
        """Matching pods per node. The array is the table's own: read it, and do not keep it."""

        def build() -> Vector:
            self._kept_queries.add(query, query.selector, query.namespaces)
            return self._per_node(self.select(query))

        return self._query_counts.get(query, build)

    def count_with(self, trait: Trait) -> Vector:
        """Pods with the trait per node, on the same terms as `count`."""
        return self._trait_counts.get(
            trait, lambda: self._per_node(self._by_trait.get(trait, set()))
        )

    def any_with(self, trait: Trait) -> bool:
        return trait in self._by_trait

    def terms_selecting(self, pod: Pod) -> Iterator[HeldTerm]:
        """Placed pods' terms whose selector matches `pod`. Their namespaces are not checked."""
        return self._terms.matching(pod.namespace, pod.labels)

    def mark(self, query: PodQuery) -> Vector:
        """1 in the slot of each matching pod."""
        return self._per_slot(self.select(query))

    def mark_with(self, trait: Trait) -> Vector:
        return self._per_slot(self._by_trait.get(trait, set()))

    def labelled_among(self, slots: _Slots) -> _Slots:
        return slots if slots.isdisjoint(self._unlabelled) else slots - self._unlabelled

    def _per_node(self, slots: _Slots) -> Vector:
        rows = self.columns.rows[_as_array(slots)]
        return np.bincount(rows, minlength=self._size).astype(np.float64)

    def _per_slot(self, slots: _Slots) -> Vector:
        marks = np.zeros(len(self.columns.rows))
        marks[_as_array(slots)] = 1
        return marks

    def select(self, query: PodQuery) -> _Slots:
        """The slots of the matching pods, as a set that the caller may keep."""
        wanted: list[_Slots] = []
        unwanted = [] if query.terminating_too else [self._terminating]
        if query.namespaces is not None:
            wanted.append(_union([self._by_namespace.get(name) for name in query.namespaces]))
        for requirement in query.selector.requirements:
            side = wanted if requirement.operator in ("In", "Exists") else unwanted
            side.append(self._labelled(requirement))
        smallest, *others = sorted(wanted, key=len) or [set(self._pods)]
        return smallest.intersection(*others).difference(*unwanted)

    def select_with(self, trait: Trait, namespace: str) -> _Slots:
        """The slots of a namespace's pods that have the trait."""
        return self._by_trait.get(trait, set()) & self._by_namespace.get(namespace, set())

    def _labelled(self, requirement: Requirement) -> _Slots:
        """The pods that have the requirement's key and, if it lists any, one of its values."""
        by_value = self._by_label.get(requirement.key, {})
        if requirement.operator in ("In", "NotIn"):
            return _union([by_value.get(value) for value in requirement.values])
        return _union(list(by_value.values()))


def _as_array(slots: _Slots) -> Indexes:
    return np.fromiter(slots, np.intp, len(slots))


def _union(sets: list[_Slots | None]) -> _Slots:
    """May return one of the sets themselves, which saves copying a namespace's worth."""
    found = [slots for slots in sets if slots]
    return found[0] if len(found) == 1 else set().union(*found)


def _file(index: dict[_K, _Slots], key: _K, slot: int) -> bool:
    """Return whether the key is new."""
    if slots := index.get(key):
        slots.add(slot)
        return False
    index[key] = {slot}
    return True


def _unfile(index: dict[_K, _Slots], key: _K, slot: int) -> bool:
    """Return whether the key is gone."""
    slots = index[key]
    slots.remove(slot)
    if not slots:
        del index[key]
    return not slots
