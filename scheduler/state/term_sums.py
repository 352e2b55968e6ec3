"""How much each placed pod counts for, under the many terms of one pod that is being placed."""

from collections.abc import Mapping
from typing import NamedTuple

from scheduler.model.pod import Pod
from scheduler.state.label_index import LabelIndex, PodQuery
from scheduler.state.lru import Lru
from scheduler.state.vectors import Vector

#: Queries, each with a weight.
Weighted = tuple[tuple[PodQuery, int], ...]

# One for each topology key of a pod, which filters again and again while it preempts.
_KEPT_SUMS = 8
# Past this many changed slots a sum is dropped, and past this many new pods it is made anew.
_MOST_CHANGED = 512
MOST_NEW = 32


class _Sum(NamedTuple):
    """One cached sum."""

    by_slot: Vector
    #: The slots that have changed since, each with the pod that `by_slot` is about.
    changed: dict[int, Pod | None]


class TermSums:
    """A cache of weighted sums of queries by slot, which spares a pass over all pods per query.

    A pod that comes or goes is only noted. One that a trial puts back is not matched again.
    """

    def __init__(self, pods: Mapping[int, Pod], labels: LabelIndex) -> None:
        self._pods, self._labels = pods, labels
        self.kept: Lru[Weighted, _Sum] = Lru(_KEPT_SUMS)

    def note(self, slot: int, was: Pod | None) -> None:
        """Record that a pod has come to an empty slot, or that `was` has left it."""
        for weighted, kept in list(self.kept.entries.items()):
            kept.changed.setdefault(slot, was)
            if len(kept.changed) > _MOST_CHANGED or slot >= len(kept.by_slot):
                self.kept.drop(weighted)

    def by_slot(self, weighted: Weighted) -> Vector:
        """Return for each slot the sum of the weights of the queries that match its pod."""

        def build() -> _Sum:
            return _Sum(self._labels.weigh(weighted), {})

        sums, changed = self.kept.get(weighted, build)
        new = {
            slot: pod
            for slot, was in changed.items()
            if (pod := self._pods.get(slot)) and not (was and _look_alike(pod, was))
        }
        if len(new) > MOST_NEW:
            self.kept.drop(weighted)
            return self.by_slot(weighted)
        for slot, pod in new.items():
            sums[slot] = sum(weight for query, weight in weighted if query.matches(pod))
            changed[slot] = pod
        present = sums.copy()
        present[[slot for slot in changed if slot not in self._pods]] = 0
        return present


def _look_alike(a: Pod, b: Pod) -> bool:
    return (a.namespace, a.terminating, a.labels) == (b.namespace, b.terminating, b.labels)
