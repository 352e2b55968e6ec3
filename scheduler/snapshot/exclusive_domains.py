"""Whether there are too few domains for pod sets that each need one to themselves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.engine.gangs.followers import exclusive_set
from scheduler.engine.gangs.gang import Gang
from scheduler.model.pod import Pod
from scheduler.model.topology import Topology, domain_word
from scheduler.model.words import counted
from scheduler.state.cluster import Cluster
from scheduler.state.column import MISSING


class DomainShortage(NamedTuple):
    """How many domains of a label a gang needs to itself, and how many there are."""

    label: str
    #: What a pod set is: a Job or a group.
    unit: str
    needed: int
    existing: int
    #: How many of them other pod sets have to themselves.
    taken: int
    #: The pods of the smallest pod set.
    size: int

    def __str__(self) -> str:
        word = domain_word(self.label)
        needs = f"{self.needed:,} {self.unit}s need a {word} each"
        if self.needed == 1:
            needs = f"a {self.unit} needs a {word} to itself"
        if self.taken:
            return f"{needs}, but other {self.unit}s have {self.taken:,} of the {self.existing:,}"
        return f"{needs}, but its nodes are in {counted(self.existing, word)}"

    @property
    def remedy(self) -> str:
        """A sentence on what to change."""
        lacking = self.needed + self.taken - self.existing
        more = counted(lacking, f"more {domain_word(self.label)}")
        return (
            f"Add {more}{', each' * (lacking > 1)} with room for {counted(self.size, 'pod')}: "
            f"nodes with a new value of {self.label}. Or run fewer {self.unit}s, or remove the "
            "exclusive topology."
        )


def domain_shortage(cluster: Cluster, gang: Gang) -> DomainShortage | None:
    """Return the shortage, if no room in the present domains would let the gang start.

    Its waiting members must include the placeholders for followers.
    """
    sets: dict[Topology, list[Pod]] = {}
    for pod in gang.waiting if gang.exclusive else ():
        if (rule := exclusive_set(pod)) and not len(cluster.groups.staying(gang.key, rule)):
            sets.setdefault(rule, []).append(pod)
    for label in sorted({rule.key for rule in sets}):
        own = sorted((pods for rule, pods in sets.items() if rule.key == label), key=len)
        # The fewest pod sets that make up its minimum are the largest.
        lacking = gang.missing - len(gang.waiting) + sum(map(len, own))
        needed = int(np.searchsorted(np.cumsum([0, *map(len, reversed(own))]), lacking))
        selected = np.logical_or.reduce([cluster.nodes.selected_by(pods[0].spec) for pods in own])
        rows = selected & cluster.nodes.present
        domains = set(np.unique(cluster.nodes.label(label).domains[rows]).tolist()) - {MISSING}
        taken = domains.intersection(_closed_to(cluster, own[0], label))
        if domains and needed > len(domains) - len(taken):
            unit = "Job" if own[0][0].spec.group and own[0][0].spec.group.job else "group"
            return DomainShortage(label, unit, needed, len(domains), len(taken), len(own[0]))
    return None


def _closed_to(cluster: Cluster, members: Sequence[Pod], label: str) -> Iterator[int]:
    """Yield the domains of the placed exclusive pod sets that some members may not be beside."""
    terms = [t for t in members[0].spec.pod_affinity.forbidden if t.topology_key == label]
    for key, rule in cluster.groups.pod_sets:
        for slot in cluster.groups.staying(key, rule)[:1].tolist() if rule.exclusive else ():
            other = cluster.pods.at(slot)
            labels = cluster.namespaces.labels(other.namespace)
            if any(
                t.selector.matches(other.labels) and t.covers(key.namespace, labels) for t in terms
            ):
                yield int(cluster.nodes.label(label).domains[cluster.pods.columns.rows[slot]])
