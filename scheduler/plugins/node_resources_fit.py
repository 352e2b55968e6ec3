"""Whether a node has room for a pod, and how full the pod would leave it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, partial, reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from scheduler.framework.plugin import MAX_SCORE, Filter, Hint, Rejection, Relief, Scorer
from scheduler.model.pod import Pod
from scheduler.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.resources import Rows
from scheduler.state.vectors import Indexes, Vector


class NodeResourcesFit(Filter, Scorer):
    name = "NodeResourcesFit"
    reports_every_reason = True

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        for name, amount in self.needs(pod):
            reason = "Too many pods" if name == PODS else f"Insufficient {name}"
            free = self.cluster.resources[name].free
            for held in self.cluster.nominations.held_against(pod.spec.priority, name):
                free = free - held
            yield Rejection(reason, free < amount, partial(self._relief, name, amount, free))

    def _relief(self, name: str, amount: int, free: Vector) -> Relief:
        excess = np.where(self.cluster.resources[name].allocatable < amount, np.inf, amount - free)
        return Relief(excess, self.cluster.pods.columns.requests(name))

    def room_on(self, row: int, freed: Callable[[str], float] = lambda _: 0) -> Hint:
        """The filter for one node, with more of each resource `freed` there."""

        rooms: dict[tuple[str, int], float] = {}

        def room(name: str, priority: int) -> float:
            held = sum(each[row] for each in self.cluster.nominations.held_against(priority, name))
            free = float(self.cluster.resources[name].free[row] + freed(name) - held)
            ignored = name != PODS and self.profile.fit.ignores(name)
            return rooms.setdefault((name, priority), np.inf if ignored else free)

        def fits(pod: Pod) -> bool:
            # Each deletion asks this about every different request that waits.
            priority = pod.spec.priority
            for name, amount in pod.spec.requests.actual:
                left = rooms.get((name, priority))
                if amount > (room(name, priority) if left is None else left):
                    return False
            return room(PODS, priority) >= 1

        return fits

    def passes_on(self, node_name: str) -> Hint | None:
        row = self.cluster.nodes.rows.get(node_name)
        return None if row is None else self.room_on(row)

    def needs(self, pod: Pod) -> Iterable[tuple[str, int]]:
        yield PODS, 1
        for name, amount in pod.spec.requests.actual:
            if not self.profile.fit.ignores(name):
                yield name, amount

    def concerns(self, pod: Pod) -> Hashable:
        return pod.spec.requests.actual, pod.spec.priority

    def hint(self, change: Change) -> Hint | None:
        match change:
            case NodeChange(old, new) if new and not (old and old.allocatable == new.allocatable):
                return self.passes_on(new.name)
            case PodChange(departed=pod) if pod:
                return self.passes_on(pod.node_name)
            case PodChange(was, now) if was and now and was.spec.requests != now.spec.requests:
                return self.passes_on(was.node_name)
        return None

    def score(self, pod: Pod, rows: Indexes) -> Vector:
        asked = pod.spec.requests.incoming
        score = partial(self._scores, dict(asked))
        return self.cluster.resources.remember((self, asked), rows, score)

    def _scores(self, requests: dict[str, int], rows: Rows) -> Vector:
        """The weighted mean over the resources that each node offers."""
        args, resources = self.profile.fit, self.cluster.resources
        by_ratio = args.strategy == "RequestedToCapacityRatio"
        parts: list[Vector] = []
        weights: Vector | int = 0
        for name, weight in args.resources:
            if not is_scored(name, requests):
                continue
            score = self._score_resource(name, requests.get(name, 0), rows)
            # Nearly always every node offers it, and these passes over the nodes can be spared.
            if by_ratio or resources[name].nodes != len(self.cluster.nodes):
                offered = resources[name].allocatable[rows] > 0
                share = np.where(offered & (score > 0) if by_ratio else offered, weight, 0.0)
                parts.append(score * share)
                weights = weights + share
            else:
                parts.append(score if weight == 1 else score * weight)
                weights = weights + weight
        if not parts:
            return np.zeros_like(resources[PODS].free[rows])
        total: Vector = reduce(iadd, parts)
        total /= np.maximum(weights, 1.0)
        return np.floor(total + 0.5 if by_ratio else total, out=total)

    def _score_resource(self, name: str, amount: int, rows: Rows) -> Vector:
        args, resources = self.profile.fit, self.cluster.resources
        resource = resources[name]
        allocatable = resource.allocatable[rows]
        if name in resources.nonzero:
            percent = resources.nonzero[name][rows] + amount
        else:
            percent = allocatable - resource.free[rows] + amount
        np.minimum(percent, allocatable, out=percent)
        if args.strategy == "LeastAllocated":
            np.subtract(allocatable, percent, out=percent)
        percent *= MAX_SCORE
        percent /= resource.divisor[rows]
        np.floor(percent, out=percent)
        if args.strategy == "RequestedToCapacityRatio":
            return _curve(args.shape)[percent.astype(np.intp)]
        return percent


def is_scored(name: str, requests: dict[str, int]) -> bool:
    """GPUs, huge pages and the like count only for a pod that asks for them."""
    return name in (CPU, MEMORY, EPHEMERAL_STORAGE) or name in requests


@lru_cache(maxsize=64)
def _curve(shape: tuple[tuple[int, int], ...]) -> Vector:
    """The score at each whole percentage of utilization."""
    points = [(utilization, 10 * score) for utilization, score in shape]
    curve = np.full(MAX_SCORE + 1, float(points[0][1]))
    for (x0, y0), (x1, y1) in pairwise(points):
        curve[x0:x1] = y0 + np.trunc((y1 - y0) * np.arange(x1 - x0) / (x1 - x0))
        curve[x1:] = y1
    return curve
