"""What the parts of a hint share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.model.selectors import EVERYTHING, Selector
from scheduler.state.cluster import Cluster
from scheduler.state.label_index import PodQuery
from scheduler.state.vectors import Mask

#: Arbitrary: how many of a namespace's pods are looked at for one that got it right.
_MOST_EXAMPLES = 64
IF_RIGHT = "if it is right, ask an administrator for"


class Clause(NamedTuple):
    """What a hint says of one blocker."""

    fact: str
    #: What to do about it, which a redacted hint ends with, as its reader cannot run `explain`.
    #: It names a field, and never advises asking for less: the pod may be just what was meant.
    remedy: str


class NodeSet(NamedTuple):
    """Some nodes, and how to refer to them."""

    mask: Mask
    #: To follow "on", as in "on every node" and, after a negation, "on any node".
    every: str
    any: str


class HintContext(NamedTuple):
    """The pod that a hint is for, and what the hint may read."""

    framework: Framework
    cluster: Cluster
    pod: Pod
    #: Whether to use only what the pod's author can read; see `hint`.
    redact: bool

    def in_namespace(self, selector: Selector) -> PodQuery:
        """Return the query for the matching pods of the pod's own namespace."""
        return PodQuery(selector, frozenset([self.pod.namespace]))

    def oldest_pod(self, slots: Iterable[int], among: Mask, topology_key: str = "") -> str:
        """Return the name of one of these pods in the namespace, on these nodes or their domains.

        It is the one that has run longest, which is the least likely to change, or else "".
        """
        pods = self.cluster.pods
        if topology_key:
            among = self.cluster.nodes.label(topology_key).pooled(among.astype(float)) > 0
        found = np.fromiter(slots, np.intp)
        found = found[among[pods.columns.rows[found]]]
        started = pods.columns.started[found]
        oldest = map(pods.at, found[started == started.min(initial=np.inf)].tolist())
        return min((p.name for p in oldest if p.namespace == self.pod.namespace), default="")

    def examples(self, among: Mask) -> list[Pod]:
        """Return some of the pods of the pod's namespace that are on these nodes, oldest first."""
        pods = self.cluster.pods
        slots = pods.find(self.in_namespace(EVERYTHING))
        slots = slots[among[pods.columns.rows[slots]]]
        oldest = slots[np.argsort(pods.columns.started[slots])[:_MOST_EXAMPLES]].tolist()
        oldest.sort(key=lambda slot: (pods.columns.started[slot], pods.at(slot).name))
        return [pods.at(slot) for slot in oldest]


def check(field: str) -> str:
    """Return the remedy for a field that no node can satisfy."""
    return f"Check {field}; {IF_RIGHT} such a node."


def suggesting(fact: str, better: str | None) -> str:
    """Return the fact, followed by the name that was probably meant, if there is one."""
    return f"{fact} (did you mean {better}?)" if better else fact


def listed(words: Iterable[str], most: int = 3) -> str:
    """Return the first few words in order. It gives no count, which would change too often."""
    ordered = sorted(words)
    return ", ".join(ordered[:most]) + (", ..." if len(ordered) > most else "")
