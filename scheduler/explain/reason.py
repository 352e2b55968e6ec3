"""A blocker in the words of `berth explain`, and the phrases that several kinds share."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from scheduler.diagnosis.typos import keys_for
from scheduler.model.pod import Pod
from scheduler.model.selectors import NOTHING, Requirement, Selector
from scheduler.model.words import distinct, spell_requirement
from scheduler.state.cluster import Cluster
from scheduler.state.index_keys import IndexKey
from scheduler.state.nodes import NodeTable
from scheduler.state.vectors import Mask

#: Nodes, by row.
Rows = Sequence[int]
#: Says what some nodes have, which is worked out only for those that are shown.
Finding = Callable[[Rows], str]


class Reason(NamedTuple):
    """One line of an explanation: why the pod cannot run on some nodes."""

    #: What the pod asks for or runs into, in words that hold for each of the nodes.
    rule: str
    #: None for every node, where the fault is with the pod itself.
    mask: Mask | None
    #: A few words, the same for all pods that are stuck for a like reason, if not the rule's.
    cause: str = ""
    #: What the nodes have instead.
    found: Finding | None = None
    #: A sentence about the whole cluster that makes sense of the rule, or "".
    context: Callable[[], str] | None = None

    def on(self, rows: Rows) -> str:
        """Return the whole line for some of its nodes."""
        return f"{self.rule}: {self.found(rows)}" if self.found else self.rule


def has(rows: Rows) -> str:
    """Return "it has" or "they have"."""
    return "it has" if len(rows) == 1 else "they have"


def name_of(pod: Pod) -> str:
    """Return a pod's name, marked if it is only coming or going."""
    state = " (nominated)" if pod.nominated_node else " (terminating)" if pod.terminating else ""
    return f"{pod}{state}"


def pods_with(cluster: Cluster, keys: Iterable[IndexKey]) -> list[Pod]:
    """Return the placed pods that are indexed under any of these, such as host ports."""
    marks = cluster.pods.mark_weighed((key, 1) for key in keys)
    return [cluster.pods.at(slot) for slot in marks.nonzero()[0].tolist()]


def pods_found(cluster: Cluster, lead: str, pods: list[Pod], topology_key: str = "") -> Finding:
    """Return a finding that names those of the pods that are on the nodes, or in their domains."""

    def domain(node_name: str) -> str | None:
        node = cluster.nodes.get(node_name)
        return node.labels.get(topology_key) if node and topology_key else node_name

    @cache
    def by_domain() -> dict[str | None, list[Pod]]:
        grouped: dict[str | None, list[Pod]] = {}
        for pod in pods:
            grouped.setdefault(domain(pod.node_name), []).append(pod)
        return grouped

    def found(rows: Rows) -> str:
        domains = {domain(cluster.nodes.by_row[row].name) for row in rows} - {None}
        names = (name_of(pod) for each in domains for pod in by_domain().get(each, ()))
        return f"{lead} {distinct(names, 2)}"

    return found


def label_found(nodes: NodeTable, key: str) -> Finding:
    """Return a finding that says what the nodes have for a label, or under a similar key."""
    guesses = cache(lambda: keys_for(key, nodes.label_keys))

    def found(rows: Rows) -> str:
        labels = [nodes.by_row[row].labels for row in rows]
        if values := {each[key] or '""' for each in labels if key in each}:
            none = "" if all(key in each for each in labels) else ", or no such label"
            return f"{has(rows)} {distinct(values)}{none}"
        for other in filter(labels[0].__contains__, guesses()):
            value = labels[0][other]
            same = all(each.get(other) == value for each in labels)
            return f"{has(rows)} no such label, but {other}{f'={value}' if same else ''}"
        return f"{has(rows)} no such label"

    return found


def spell_wanted(requirement: Requirement) -> str:
    """Return a requirement in words to follow "wants" or "with"."""
    words = {"Exists": "a label", "DoesNotExist": "no label"}.get(requirement.operator)
    return f"{words} {requirement.key}" if words else spell_requirement(requirement)


def spell_selector(selector: Selector) -> str:
    """Return a selector in words to follow "wants" or "with"."""
    if selector.requirements >= NOTHING.requirements:
        return "a null labelSelector"
    return " and ".join(sorted(map(spell_wanted, selector.requirements))) or "any labels"
