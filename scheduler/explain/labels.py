"""The particulars of `nodeName`, `nodeSelector` and node affinity."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import cast

import numpy as np

from scheduler.diagnosis.typos import is_typo, keys_for
from scheduler.explain.blocker import Blocker, Distance, Rows, distances, has
from scheduler.explain.words import spell_wish
from scheduler.framework.filter import Filter
from scheduler.model.pod import Pod
from scheduler.model.selectors import NOTHING, NodeTerm, Requirement, Selector
from scheduler.model.words import distinct
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.state.nodes import NodeTable
from scheduler.state.vectors import Mask

#: Among more values than this, as with hostnames, a near one is a coincidence.
_MOST_VALUES_TO_COMPARE = 200

_is_a_slip = lru_cache(maxsize=4096)(is_typo)


def node_name(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    if pod.node_name:
        yield _only(plugin.cluster.nodes, "nodeName", frozenset([pod.node_name]))


def node_affinity(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    nodes = plugin.cluster.nodes
    yield from _unmet(nodes, "nodeSelector", pod.spec.node_selector)
    yield from _unmet_terms(nodes, "node affinity", pod.spec.node_affinity.required)
    yield from _unmet_terms(nodes, "addedAffinity", cast("NodeAffinity", plugin).added.required)


def label_found(nodes: NodeTable, key: str) -> Callable[[Rows], str]:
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


def _unmet_terms(
    nodes: NodeTable, source: str, terms: tuple[NodeTerm, ...] | None
) -> Iterator[Blocker]:
    """Terms are alternatives, so each node is held to the one that it comes nearest to."""
    if terms is None:
        return
    failing = nodes.present & ~nodes.matching_any(terms)
    if not terms:
        yield Blocker(f"{source} has no terms", f"{source} has no terms", None, Distance.SLIP)
    usable: list[list[Blocker]] = []
    for number, term in enumerate(terms, start=1):
        name = source if len(terms) == 1 else f"{source} term {number} of {len(terms)}"
        if term.labels == NOTHING:
            rule = f"{name} matches no node: {term.problem or 'it is empty'}"
            yield Blocker(f"{source} is not valid", rule, failing, Distance.SLIP)
        else:
            usable.append([*_unmet(nodes, name, term.labels), *_unmet_names(nodes, name, term)])
    if usable:
        nearest = np.argmin([distances(nodes.size, blockers) for blockers in usable], axis=0)
        for index, blockers in enumerate(usable):
            held = failing & (nearest == index)
            yield from (b._replace(nodes=held & b.nodes) for b in blockers if b.nodes is not None)


def _unmet_names(nodes: NodeTable, source: str, term: NodeTerm) -> Iterator[Blocker]:
    if term.only_names is not None:
        yield _only(nodes, source, term.only_names)
    if term.except_names:
        rule = f"{source} excludes the node by name"
        yield Blocker(rule, rule, nodes.named(term.except_names), Distance.FORBIDDEN)


def _only(nodes: NodeTable, source: str, names: frozenset[str]) -> Blocker:
    named = nodes.named(names)
    rule = f"{source} allows only node {distinct(names)}"
    if not named.any():
        rule = f"{rule}, which does not exist" if names else f"{source} names two different nodes"
    # Whatever is wrong with the named node, it is the one to hear about.
    return Blocker(f"{source} names a missing node", rule, ~named, 10 * Distance.FORBIDDEN)


def _unmet(nodes: NodeTable, source: str, selector: Selector) -> Iterator[Blocker]:
    for requirement in sorted(selector.requirements, key=spell_wish):
        meeting = nodes.matching(Selector(frozenset([requirement])))
        rule = f"{source} wants {spell_wish(requirement)}"
        blocker = partial(Blocker, rule, rule, found=label_found(nodes, requirement.key))
        if meeting.any():
            yield blocker(~meeting, Distance.UNSUITED)
        else:
            meant = _probably_meant(nodes, requirement)
            yield blocker(meant, Distance.SLIP)
            yield blocker(~meant, Distance.UNSUITED)


def _probably_meant(nodes: NodeTable, requirement: Requirement) -> Mask:
    """The nodes that would meet a requirement but for a slip in its value or its key."""
    key, column = requirement.key, nodes.label(requirement.key)
    meant = np.zeros(nodes.size, np.bool_)

    def misspelt(value: str | None) -> bool:
        return value is not None and any(_is_a_slip(each, value) for each in requirement.values)

    if not column.filled.any():
        for other in keys_for(key, nodes.label_keys):
            respelt = Requirement(other, requirement.operator, requirement.values)
            meant |= nodes.matching(Selector(frozenset([respelt])))
    elif requirement.operator == "In" and column.width <= _MOST_VALUES_TO_COMPARE:
        meant = column.map(misspelt) > 0
    return meant
