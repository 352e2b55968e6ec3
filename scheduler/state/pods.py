"""Placed pods, counted per node by label and by trait."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, KeysView

import numpy as np
from msgspec.structs import replace

from scheduler.model.affinity import AntiAffinityOutline
from scheduler.model.pod import Pod
from scheduler.state.index_keys import UNREADABLE, IndexKey, PlacedTerm, TermKind, Traits, traits_of
from scheduler.state.label_index import LabelIndex, PodQuery
from scheduler.state.lru import Lru, RuleLru
from scheduler.state.pod_columns import PodColumns
from scheduler.state.selector_index import SelectorIndex
from scheduler.state.term_index import TermIndex
from scheduler.state.term_sums import TermSums, Weighted
from scheduler.state.vectors import Indexes, Vector, padded

_Slots = set[int]

# Arbitrary. At 5,000 nodes a count takes 40 KB, and one that was dropped is quick to rebuild.
_KEPT_COUNTS = 512
# A count that is adjusted this often without being read has cost as much as a rebuild would.
_UNREAD_ADJUSTMENTS = 256
# Where finding the counts to adjust would try more selectors and expressions, they are dropped.
_MOST_TO_TRY = 2048
# Up to this many pods, adding each to its node is quicker than adding a count of all nodes.
_FEW_HOLDERS = 16


class PodTable:
    """A pod has a slot, which stands for it in every index and column."""

    def __init__(self, is_offered: Callable[[str], bool] = lambda resource: True) -> None:
        self._size = 0
        self._pods: dict[int, Pod] = {}
        self._slots: dict[str, int] = {}
        self._free_slots: list[int] = []
        self.columns = PodColumns(self._pods, is_offered)
        self._labels = LabelIndex(self._pods)
        self._sums = TermSums(self._pods, self._labels)
        self._by_trait: dict[IndexKey, _Slots] = {}
        self._unindexed: dict[int, frozenset[IndexKey]] = {}
        #: Placed pods' required anti-affinity, the outlines of it, and all their other terms.
        self.anti_affinity_terms = TermIndex()
        self.outlines: dict[AntiAffinityOutline, None] = {}
        self.scored_terms = TermIndex()
        self._kept_queries: SelectorIndex[PodQuery] = SelectorIndex()
        self._unread: Counter[PodQuery] = Counter()
        self._query_counts: Lru[PodQuery, Vector] = RuleLru(_KEPT_COUNTS, self._stop_keeping)
        self._trait_counts: Lru[IndexKey, Vector] = Lru(_KEPT_COUNTS)

    def __len__(self) -> int:
        return len(self._pods)

    def __iter__(self) -> Iterator[Pod]:
        return iter(self._pods.values())

    def namespaces(self) -> KeysView[str]:
        """Those that have a placed pod."""
        return self._labels.namespaces()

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
        self._labels.add(slot, pod)
        traits = traits_of(pod.spec)
        for trait in traits.indexed:
            if holders := self._by_trait.get(trait):
                holders.add(slot)
                continue
            self._by_trait[trait] = {slot}
            if isinstance(trait, PlacedTerm):
                self._index_of(trait).add(trait)
            elif isinstance(trait, AntiAffinityOutline):
                self.outlines[trait] = None
        if traits.unindexed:
            self._unindexed[slot] = traits.unindexed
        if self._sums.kept.entries:
            self._sums.note(slot, None)
        self._recount(pod, traits, row, +1)
        return slot

    def _index_of(self, held: PlacedTerm) -> TermIndex:
        return self.anti_affinity_terms if held.kind is TermKind.FORBIDS else self.scored_terms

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
        self._labels.remove(slot, pod)
        traits = traits_of(pod.spec)
        for trait in traits.indexed:
            holders = self._by_trait[trait]
            holders.remove(slot)
            if not holders:
                del self._by_trait[trait]
                self._trait_counts.entries.pop(trait, None)
                if isinstance(trait, PlacedTerm):
                    self._index_of(trait).remove(trait)
                elif isinstance(trait, AntiAffinityOutline):
                    del self.outlines[trait]
        if traits.unindexed:
            del self._unindexed[slot]
        if self._sums.kept.entries:
            self._sums.note(slot, pod)
        self._recount(pod, traits, row, -1)
        return slot

    def _recount(self, pod: Pod, traits: Traits, row: int, change: int) -> None:
        if self._query_counts.entries:
            self._recount_queries(pod, row, change)
        if kept := self._trait_counts.entries:
            for trait in traits.indexed:
                if (counts := kept.get(trait)) is not None:
                    counts[row] += change
            for trait in traits.unindexed and traits.unindexed.intersection(kept):
                kept[trait][row] += change

    def _recount_queries(self, pod: Pod, row: int, change: int) -> None:
        if self._kept_queries.cost(pod.namespace, pod.labels) > _MOST_TO_TRY:
            for query in self._kept_queries.candidates(pod.namespace, pod.labels):
                self._query_counts.drop(query)
        for query in self._kept_queries.matching(pod.namespace, pod.labels):
            if query.admits(pod):
                self._query_counts.entries[query][row] += change
            self._unread[query] += 1
            if self._unread[query] > _UNREAD_ADJUSTMENTS:
                self._query_counts.drop(query)

    def count(self, query: PodQuery) -> Vector:
        """Matching pods per node. The array may be the table's own: read it, and do not keep it."""
        broad, exceptions = query.selector.in_parts()
        if not exceptions:
            return self._kept_count(query)
        counts = self._kept_count(replace(query, selector=broad))
        for exception in exceptions:
            counts = counts - self._kept_count(replace(query, selector=exception))
        return counts

    def count_all(self, weighted: Weighted) -> Vector:
        """The weighted sum of many `count`s, at much less than their cost."""
        return np.bincount(self.columns.rows, self.mark_all(weighted), self._size).astype(float)

    def mark_all(self, weighted: Weighted) -> Vector:
        """Like `count_all`, by slot."""
        slots = len(self.columns.rows)
        return padded(self._sums.by_slot(weighted)[:slots], slots)

    def _kept_count(self, query: PodQuery) -> Vector:
        def build() -> Vector:
            self._kept_queries.add(query, query.selector, query.namespaces)
            return self._per_node(self._labels.find(query))

        self._unread[query] = 0
        return self._query_counts.get(query, build)

    def _stop_keeping(self, query: PodQuery) -> None:
        self._kept_queries.remove(query)
        del self._unread[query]

    def count_with(self, trait: IndexKey) -> Vector:
        """Pods with the trait per node, on the same terms as `count`."""
        if not self.any_with(trait):
            return np.zeros(self._size)  # A count goes with its last holder, and this has none.
        return self._trait_counts.get(trait, lambda: self._per_node(self._holders(trait)))

    def weigh(self, weighted: Iterable[tuple[IndexKey, int]]) -> Vector:
        """For each node, the sum of these traits' weights over the pods there that hold them."""
        total = np.zeros(self._size)
        slots: list[int] = []
        weights: list[int] = []
        for rule, weight in weighted:
            holders = self._slots_with(rule) if self._unindexed else self._by_trait[rule]
            if len(holders) > _FEW_HOLDERS:
                total += weight * self.count_with(rule)
            else:
                slots += holders
                weights += [weight] * len(holders)
        if slots:
            np.add.at(total, self.columns.rows[slots], np.array(weights, np.float64))
        return total

    def mark_weighed(self, weighted: Iterable[tuple[IndexKey, int]]) -> Vector:
        """Like `weigh`, by slot."""
        marks = np.zeros(len(self.columns.rows))
        for rule, weight in weighted:
            marks[self._holders(rule)] += weight
        return marks

    def any_with(self, trait: IndexKey) -> bool:
        return trait in self._by_trait or bool(self._unindexed and self._slots_with(trait))

    @property
    def any_unreadable(self) -> bool:
        return UNREADABLE in self._by_trait

    def find(self, query: PodQuery) -> Indexes:
        """The slots of the matching pods."""
        return self._labels.find(query)

    def select(self, query: PodQuery) -> _Slots:
        """The slots of the matching pods, as a set that the caller may keep."""
        return set(self._labels.find(query).tolist())

    def select_with(self, trait: IndexKey, namespace: str) -> _Slots:
        """The slots of a namespace's pods that have the trait."""
        return self._slots_with(trait) & self._labels.in_namespace(namespace)

    def mark(self, query: PodQuery) -> Vector:
        """1 in the slot of each matching pod."""
        return self._per_slot(self._labels.find(query))

    def mark_with(self, trait: IndexKey) -> Vector:
        return self._per_slot(self._holders(trait))

    def _slots_with(self, trait: IndexKey) -> _Slots:
        slots = self._by_trait.get(trait, set())
        if isinstance(trait, PlacedTerm):  # Terms are always indexed, and are many.
            return slots
        others = [slot for slot, traits in self._unindexed.items() if trait in traits]
        return slots.union(others) if others else slots

    def _holders(self, trait: IndexKey) -> Indexes:
        return np.fromiter(self._slots_with(trait), np.intp)

    def _per_node(self, slots: Indexes) -> Vector:
        return np.bincount(self.columns.rows[slots], minlength=self._size).astype(np.float64)

    def _per_slot(self, slots: Indexes) -> Vector:
        marks = np.zeros(len(self.columns.rows))
        marks[slots] = 1
        return marks
