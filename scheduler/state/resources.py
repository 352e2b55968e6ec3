"""What each node offers, and how much of it pods have asked for."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from scheduler.model.resources import CPU, MEMORY, PODS, Amounts, Requests
from scheduler.state.lru import Lru
from scheduler.state.vectors import Indexes, Vector, padded

# Replicas mostly come together, and every pod that comes or goes touches each of these.
_KEPT_SCORES = 8
# Picking out more than this share of the nodes costs more than scoring them all.
_WORTH_PICKING = 0.25

#: Some nodes, or a slice that stands for all.
Rows = Indexes | slice


@dataclass(slots=True)
class Resource:
    allocatable: Vector
    #: Allocatable less requested. Negative on an overcommitted node.
    free: Vector
    #: Allocatable, but 1 where that is 0.
    divisor: Vector
    #: How many nodes offer it.
    nodes: int = 0


class ResourceTable:
    """Sums are kept as integers and copied into the columns, so rounding never accumulates."""

    def __init__(self) -> None:
        #: Requested cpu and memory, with stand-ins for containers that name none.
        self.nonzero: dict[str, Vector] = {CPU: np.zeros(0), MEMORY: np.zeros(0)}
        self._offered: dict[str, Resource] = {}
        self._unoffered = Resource(np.zeros(0), np.zeros(0), np.ones(0))
        self._allocatable: defaultdict[int, dict[str, int]] = defaultdict(dict)
        self._requested: defaultdict[int, dict[str, int]] = defaultdict(dict)
        self._nonzero: defaultdict[int, dict[str, int]] = defaultdict(dict)
        #: NaN where a node's score is yet to be worked out.
        self._scores: Lru[Hashable, Vector] = Lru(_KEPT_SCORES)

    def __getitem__(self, name: str) -> Resource:
        """A resource that no node offers has no column of its own, and reads as zeros."""
        return self._offered.get(name, self._unoffered)

    @property
    def names(self) -> list[str]:
        """The resources that some node offers."""
        return list(self._offered)

    def remember(
        self, question: Hashable, rows: Indexes, score: Callable[[Rows], Vector]
    ) -> Vector:
        """`score(rows)`, where each node's depends on its own resources alone.

        From one replica to the next, only the node that took the last one is scored again.
        """
        size = len(self._unoffered.free)
        if question not in self._scores.entries and len(rows) > _WORTH_PICKING * size:
            return self._scores.get(question, lambda: score(slice(None))).take(rows)
        kept = self._scores.get(question, lambda: np.full(size, np.nan))
        scores = kept.take(rows)
        if len(unknown := np.isnan(scores).nonzero()[0]):
            changed = rows[unknown]
            kept[changed] = scores[unknown] = score(changed)
        return scores

    def _forget_scores(self, row: int) -> None:
        for kept in self._scores.entries.values():
            kept[row] = np.nan

    def grow(self, size: int) -> None:
        self._scores.clear()
        for resource in (self._unoffered, *self._offered.values()):
            resource.allocatable = padded(resource.allocatable, size)
            resource.free = padded(resource.free, size)
            resource.divisor = np.maximum(resource.allocatable, 1.0)
        self.nonzero = {name: padded(column, size) for name, column in self.nonzero.items()}

    def set_allocatable(self, row: int, allocatable: Amounts) -> None:
        old, new = self._allocatable[row], dict(allocatable)
        if old == new:
            return
        self._allocatable[row] = new
        self._forget_scores(row)
        for name in old.keys() | new.keys():
            resource = self._offered.get(name) or self._offer(name)
            resource.allocatable[row] = new.get(name, 0)
            resource.divisor[row] = max(new.get(name, 0), 1)
            resource.free[row] = new.get(name, 0) - self._requested[row].get(name, 0)
            resource.nodes += (name in new) - (name in old)
            if not resource.nodes:
                del self._offered[name]

    def _offer(self, name: str) -> Resource:
        zeros = self._unoffered.allocatable
        resource = self._offered[name] = Resource(zeros.copy(), zeros.copy(), zeros + 1)
        for row, requested in self._requested.items():
            resource.free[row] = -requested.get(name, 0)
        return resource

    def count(self, row: int, requests: Requests, sign: int) -> None:
        """Add one pod's requests to a node, or with a sign of -1 take them away."""
        self._forget_scores(row)
        allocatable, requested = self._allocatable[row], self._requested[row]
        for name, amount in ((PODS, 1), *requests.actual):
            total = _add(requested, name, sign * amount)
            if resource := self._offered.get(name):
                resource.free[row] = allocatable.get(name, 0) - total
        for name, amount in requests.nonzero:
            self.nonzero[name][row] = _add(self._nonzero[row], name, sign * amount)


def _add(totals: dict[str, int], name: str, amount: int) -> int:
    total = totals[name] = totals.get(name, 0) + amount
    if not total:
        del totals[name]
    return total
