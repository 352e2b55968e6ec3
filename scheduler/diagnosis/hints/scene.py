"""What the parts of a hint share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scheduler.framework.evaluation import Evaluation
from scheduler.framework.filter import Filter
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.model.selectors import EVERYTHING
from scheduler.state.cluster import Cluster
from scheduler.state.label_index import PodQuery
from scheduler.state.vectors import Mask, Vector

#: Arbitrary: how many of a namespace's pods are looked at for one that got it right.
_MOST_EXAMPLES = 64


class Clause(NamedTuple):
    #: What keeps the pod from some nodes, or "" if there is nothing to add.
    fact: str
    #: A sentence on what to do about it, which only a redacted hint ends with.
    remedy: str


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
    #: As in `Clause`.
    remedy: str
    #: How strongly it suggests that the pod was not meant for such a node.
    distance: float | Vector = 0.0
    #: Narrows nodes to those of which one and the same thing can be said.
    focus: Callable[[Mask], Mask] = lambda nodes: nodes

    def on(self, place: Place) -> Clause:
        return Clause(self.say(place), self.remedy)


@dataclass
class Scene:
    framework: Framework
    pod: Pod
    evaluation: Evaluation
    #: Whether to use only what the pod's author can read; see `hint`.
    redact: bool

    @property
    def cluster(self) -> Cluster:
        return self.framework.cluster

    def rejections(self, plugin: type[Filter]) -> list[tuple[str, Mask]]:
        """The plugin's reasons with their nodes, in its own order. Empty if it is disabled."""
        return [
            (found.reason, found.mask)
            for source, found in self.evaluation.rejections
            if isinstance(source, plugin) and found.mask is not None
        ]

    def rejected_by(self, plugin: type[Filter]) -> Mask:
        nodes = np.zeros(self.cluster.nodes.size, np.bool_)
        for _, rejected in self.rejections(plugin):
            nodes |= rejected
        return nodes & self.cluster.nodes.present

    def neighbour(self, slots: Iterable[int], among: Mask) -> str:
        """The name of one of these pods that is on these nodes and in the pod's namespace, or "".

        It is the one that has run longest, which is the least likely to change.
        """
        pods = self.cluster.pods
        found = np.fromiter(slots, np.intp)
        found = found[among[pods.columns.rows[found]]]
        started = pods.columns.started[found]
        oldest = map(pods.at, found[started == started.min(initial=np.inf)].tolist())
        return min((p.name for p in oldest if p.namespace == self.pod.namespace), default="")

    def examples(self, among: Mask) -> list[Pod]:
        """Return some of the pods of the pod's namespace that are on these nodes, oldest first."""
        pods = self.cluster.pods
        slots = pods.find(PodQuery(EVERYTHING, frozenset([self.pod.namespace])))
        slots = slots[among[pods.columns.rows[slots]]]
        oldest = slots[np.argsort(pods.columns.started[slots])[:_MOST_EXAMPLES]].tolist()
        oldest.sort(key=lambda slot: (pods.columns.started[slot], pods.at(slot).name))
        return [pods.at(slot) for slot in oldest]


def listed(words: Iterable[str], most: int = 3) -> str:
    ordered = sorted(words)
    return ", ".join(ordered[:most]) + (", ..." if len(ordered) > most else "")
