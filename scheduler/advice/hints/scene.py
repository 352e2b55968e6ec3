"""What the parts of a hint share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scheduler.engine.evaluation import Evaluation
from scheduler.engine.framework import Framework
from scheduler.model.pod import Pod
from scheduler.plugins.plugin import Filter
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask, Vector


class Place(NamedTuple):
    """Some nodes, and how to refer to them."""

    nodes: Mask
    #: To follow "on", as in "on every node" and, after a negation, "on any node".
    every: str
    any: str


class Obstacle(NamedTuple):
    #: The nodes that it keeps the pod from.
    nodes: Mask
    #: A clause that is true of the given ones among them, or "" if it would add nothing.
    say: Callable[[Place], str]
    #: How strongly it suggests that the pod was not meant for such a node.
    distance: float | Vector = 0.0
    #: Narrows nodes to those of which one and the same thing can be said.
    focus: Callable[[Mask], Mask] = lambda nodes: nodes


@dataclass
class Scene:
    framework: Framework
    pod: Pod
    evaluation: Evaluation
    #: Whether to say only what the pod itself names.
    redact: bool

    @property
    def cluster(self) -> Cluster:
        return self.framework.cluster

    def rejections(self, plugin: type[Filter]) -> list[tuple[str, Mask]]:
        """The plugin's reasons with their nodes, in its own order. Empty if it is disabled."""
        return [
            (found.reason, found.nodes)
            for source, found in self.evaluation.rejections
            if isinstance(source, plugin) and found.nodes is not None
        ]

    def rejected_by(self, plugin: type[Filter]) -> Mask:
        nodes = np.zeros(self.cluster.nodes.size, np.bool_)
        for _, rejected in self.rejections(plugin):
            nodes |= rejected
        return nodes & self.cluster.nodes.present

    def neighbour(self, slots: Iterable[int], among: Mask) -> str:
        """The name of one of these pods on these nodes, if it may be told, or else "".

        It is the one that has run longest, which is the least likely to change.
        """
        if self.redact:
            return ""
        pods = self.cluster.pods
        found = np.fromiter(slots, np.intp)
        found = found[among[pods.columns.rows[found]]]
        started = pods.columns.started[found]
        oldest = map(pods.at, found[started == started.min(initial=np.inf)].tolist())
        return min((p.name for p in oldest if p.namespace == self.pod.namespace), default="")


def listed(words: Iterable[str], most: int = 3) -> str:
    ordered = sorted(words)
    return ", ".join(ordered[:most]) + (", ..." if len(ordered) > most else "")
