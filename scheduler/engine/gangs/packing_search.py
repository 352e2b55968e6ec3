"""Bin packing over vectors of resources, within a fixed number of steps.

Nodes are filled one after another, each with a *load*: so many members of each role, and no room
for one more. A few passes take the load that is worth most, and each pass raises the worth of the
roles that the last one left over. Then a depth-first search tries the other loads, which for a
small gang is all of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scheduler.engine.gangs.layout import Work
from scheduler.state.vectors import Indexes, Mask, Vector

# Arbitrary. A step takes some tens of microseconds, so a search that fails costs about as much
# as placing each member a few times.
_STEPS, _STEPS_PER_MEMBER = 4000, 16
_PASSES = 24
_LOADS_PER_NODE = 256
_KEPT_LOADS = 64


class Problem(NamedTuple):
    """A bin packing problem: the members to place, and the nodes' room."""

    #: How many members each role has.
    counts: Vector
    #: By role and resource, what one member asks for.
    needs: Vector
    #: By node and resource.
    room: Vector
    #: By node and role.
    allowed: Mask


def solve(problem: Problem, needed: int) -> Work[Vector]:
    """Return counts by node and role that add up to at least `needed`, or else zeros."""
    fits = np.zeros(problem.allowed.shape)
    for role, need in enumerate(problem.needs):
        yield
        fits[:, role] = _times(need, problem.room, problem.counts[role]) * problem.allowed[:, role]
    # The nodes that can take least go first, while there is still a choice of members for them.
    order = np.lexsort([*problem.room.T, fits.sum(axis=1), (fits > 0).sum(axis=1)])
    search = _LoadSearch(problem.needs, problem.room[order], fits[order])
    loads = np.zeros_like(fits)
    tries = [problem.counts]
    if needed < problem.counts.sum():
        tries.insert(0, search.smallest(problem.counts, needed))
    for counts in tries:
        if found := (yield from search.run(counts, needed)):
            loads[order[: len(found)]] = found
            break
    return loads


def _times(need: Vector, room: Vector, most: float | Vector) -> Vector:
    """Return how many members with this `need` each row of `room` holds, up to `most`."""
    asked = need > 0
    times: Vector = np.floor(room[:, asked] / need[asked]).min(axis=1, initial=np.inf)
    return np.minimum(times, most)


class _LoadSearch:
    """The search over one ordering of the nodes, with its bounds and its budget of steps."""

    def __init__(self, needs: Vector, room: Vector, fits: Vector) -> None:
        """`fits` has, by node and role, how many members the node holds if it has no others."""
        self._needs, self._room, self._fits = needs, room, fits
        # What is left from each node on, for the bounds.
        self._room_from = np.cumsum(room[::-1], axis=0)[::-1]
        self._fits_from = np.cumsum(fits[::-1], axis=0)[::-1]
        self._cheapest = np.argsort(needs, axis=0, kind="stable")
        self._sorted_needs = np.take_along_axis(needs, self._cheapest, axis=0)
        #: By role, a member's share of the room on the nodes that it may use.
        self._sizes: Vector = (needs / np.maximum((fits > 0).T @ room, 1)).max(axis=1, initial=0)
        self._sizes += 1e-12
        self._known: dict[bytes, Vector] = {}
        self._steps = 0

    def smallest(self, counts: Vector, needed: int) -> Vector:
        """Return by role how many of its members are among the `needed` smallest."""
        order = np.argsort(self._sizes, kind="stable")
        taken = np.zeros_like(counts)
        taken[order] = _first(np.minimum(counts, self._fits_from[0])[order], needed)
        return taken

    def run(self, counts: Vector, needed: int) -> Work[list[Vector]]:
        """Return the loads of the first so many nodes, or none."""
        if not self._may_fit(0, counts, needed):
            return []
        self._steps = _STEPS + _STEPS_PER_MEMBER * int(counts.sum())
        for_backtracking = self._steps // 2
        worth = best_worth = self._sizes
        most = -1.0
        for _ in range(_PASSES):
            loads = yield from self._greedy(counts, worth)
            placed = np.sum(loads, axis=0)
            if placed.sum() >= needed:
                return loads
            if placed.sum() > most:
                most, best_worth = placed.sum(), worth
            if self._steps < for_backtracking:
                break
            left = (counts - placed) / np.maximum(counts, 1)
            worth = worth * (1 + 0.1 * (left > 0) + left)
        return (yield from self._backtrack(counts, needed, best_worth))

    def _greedy(self, counts: Vector, worth: Vector) -> Work[list[Vector]]:
        taken, left = [], counts
        for node in range(len(self._room)):
            loads = yield from self._loads(node, left)
            taken.append(loads[_values(loads, worth, left, counts).argmax()])
            left = left - taken[-1]
            if self._steps <= 0 or not left.any():
                break
        return taken

    def _backtrack(self, counts: Vector, needed: int, worth: Vector) -> Work[list[Vector]]:
        spare = counts.sum() - needed
        seen: set[tuple[int, bytes]] = set()
        #: For each node so far: the members that were left for it, and its untried loads.
        path: list[tuple[Vector, Iterator[Vector]]] = []
        taken: list[Vector] = []
        left = counts
        while left.sum() > spare:
            node = len(path)
            state = node, left.tobytes()
            if state not in seen and self._may_fit(node, left, left.sum() - spare):
                seen.add(state)
                loads = yield from self._loads(node, left)
                ranks = np.argsort(-_values(loads, worth, left, counts), kind="stable")
                path.append((left, map(loads.__getitem__, ranks)))
            else:
                yield
                self._steps -= 1
            while path and (load := next(path[-1][1], None)) is None:
                path.pop()
            if not path or self._steps <= 0:
                return []
            assert load is not None
            taken[len(path) - 1 :] = [load]
            left = path[-1][0] - load
        return taken

    def _may_fit(self, node: int, left: Vector, needed: float) -> bool:
        """False if the nodes from this one on cannot hold `needed` of the members `left`."""
        if node == len(self._room):
            return False
        left = np.minimum(left, self._fits_from[node])
        if left.sum() < needed:
            return False
        least = (_first(left[self._cheapest], needed) * self._sorted_needs).sum(axis=0)
        return bool((least <= self._room_from[node]).all())

    def _loads(self, node: int, left: Vector) -> Work[Vector]:
        """Return a row for each load of the node, or for an even sample where there are many."""
        yield
        self._steps -= 1
        most = np.minimum(left, self._fits[node])
        key = most.tobytes() + self._room[node].tobytes()
        if key in self._known:
            return self._known[key]
        loads, room = np.zeros((1, len(most))), self._room[node : node + 1]
        roles = sorted(np.flatnonzero(most), key=lambda role: -self._sizes[role])
        for role in roles:
            yield
            self._steps -= 1
            times = _times(self._needs[role], room, most[role])
            if role != roles[-1]:
                parents, times = _every_count(times)
                loads, room = loads[parents], room[parents]
            loads[:, role] = times
            room = room - times[:, None] * self._needs[role]
        could_add = (room[:, None] >= self._needs[roles]).all(axis=2) & (loads < most)[:, roles]
        if len(self._known) >= _KEPT_LOADS:
            self._known.clear()
        return self._known.setdefault(key, loads[~could_add.any(axis=1)])


def _values(loads: Vector, worth: Vector, left: Vector, counts: Vector) -> Vector:
    """Return each load's worth. A lagging role counts more, or only awkward members are left."""
    values: Vector = loads @ (worth * (1 + 0.2 * left / np.maximum(counts, 1)))
    return values


def _every_count(times: Vector) -> tuple[Indexes, Vector]:
    """Pair each index with every count from `times[index]` down to 0, or with an even sample."""
    ends = np.cumsum(times + 1)
    picks = np.arange(min(ends[-1], _LOADS_PER_NODE))
    if ends[-1] > _LOADS_PER_NODE:
        picks = np.floor(picks * (ends[-1] / _LOADS_PER_NODE))
    parents = np.searchsorted(ends, picks, side="right")
    return parents, ends[parents] - 1 - picks


def _first(counts: Vector, wanted: float) -> Vector:
    """Return how many of each count, going down the first axis, it takes to make up `wanted`."""
    return np.clip(wanted - (np.cumsum(counts, axis=0) - counts), 0, counts)
