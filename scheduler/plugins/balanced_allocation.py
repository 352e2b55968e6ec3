"""Prefers the node whose resources would be used in the most even proportions."""

import numpy as np

from scheduler.model.pod import Pod
from scheduler.plugins.node_resources_fit import is_scored
from scheduler.plugins.plugin import MAX_SCORE, Scorer
from scheduler.state.vectors import Indexes, Mask, Vector


class NodeResourcesBalancedAllocation(Scorer):
    name = "NodeResourcesBalancedAllocation"

    def score(self, pod: Pod, rows: Indexes) -> Vector | None:
        requests = dict(pod.spec.requests.actual)
        names = [name for name in self.profile.balanced_resources if is_scored(name, requests)]
        if requests.keys().isdisjoint(names):
            return None
        fractions: list[Vector] = []
        offered: list[Mask] = []
        for name in names:
            resource = self.cluster.resources[name]
            allocatable = resource.allocatable[rows]
            used = np.minimum(
                allocatable - resource.free[rows] + requests.get(name, 0), allocatable
            )
            fractions.append(used / np.maximum(allocatable, 1))
            offered.append(allocatable > 0)
        scores: Vector = np.floor((1 - _deviation(fractions, offered)) * MAX_SCORE)
        return scores


def _deviation(fractions: list[Vector], offered: list[Mask]) -> Vector:
    """The standard deviation of each node's fractions, over the resources that it offers.

    The arithmetic follows kube-scheduler's step for step: the score truncates, so the last bit
    of a float can decide a point.
    """
    if len(fractions) == 2:
        return np.where(offered[0] & offered[1], np.abs(fractions[0] - fractions[1]) / 2, 0.0)
    values, counted = np.array(fractions), np.array(offered)
    count = np.maximum(counted.sum(axis=0), 1)
    squares = (values - values.sum(axis=0) / count) ** 2 * counted
    half_gap = (values.max(axis=0) - values.min(axis=0, where=counted, initial=1)) / 2
    deviation: Vector = np.where(count == 2, half_gap, np.sqrt(squares.sum(axis=0) / count))
    return deviation
