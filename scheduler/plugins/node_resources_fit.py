"""Whether a node has room for a pod, and how full the pod would leave it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from scheduler.model.pod import Pod
from scheduler.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from scheduler.plugins.plugin import MAX_SCORE, Filter, Hint, Rejection, Relief, Scorer
from scheduler.state.changes import Change, NodeChange, PodChange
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

    def has_room(self, pod: Pod, row: int, freed: Callable[[str], float] = lambda _: 0) -> bool:
        """The filter for one node, with more of each resource `freed` there."""
        resources, nominations = self.cluster.resources, self.cluster.nominations
        return all(
            amount + sum(held[row] for held in nominations.held_against(pod.spec.priority, name))
            <= resources[name].free[row] + freed(name)
            for name, amount in self.needs(pod)
        )

    def passes_on(self, node_name: str) -> Hint | None:
        row = self.cluster.nodes.rows.get(node_name)
        return None if row is None else partial(self.has_room, row=row)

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
        args, resources = self.profile.fit, self.cluster.resources
        by_ratio = args.strategy == "RequestedToCapacityRatio"
        requests = dict(pod.spec.requests.incoming)
        total, weights = np.zeros(len(rows)), np.zeros(len(rows))
        for name, weight in args.resources:
            if not is_scored(name, requests):
                continue
            allocatable = resources[name].allocatable[rows]
            if name in resources.nonzero:
                used = resources.nonzero[name][rows]
            else:
                used = allocatable - resources[name].free[rows]
            score = self._score_resource(used + requests.get(name, 0), allocatable)
            counted = (allocatable > 0) & (score > 0) if by_ratio else allocatable > 0
            share = counted * float(weight)
            total += score * share
            weights += share
        mean = total / np.maximum(weights, 1)
        return np.floor(mean + 0.5 if by_ratio else mean)

    def _score_resource(self, used: Vector, allocatable: Vector) -> Vector:
        args = self.profile.fit
        used = np.minimum(used, allocatable)
        part = allocatable - used if args.strategy == "LeastAllocated" else used
        percent: Vector = np.floor(part * MAX_SCORE / np.maximum(allocatable, 1))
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
