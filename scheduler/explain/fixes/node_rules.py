"""Changes to `nodeSelector` and required node affinity."""

from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import partial
from itertools import combinations
from typing import NamedTuple

from scheduler.diagnosis.spelling import nodes_meeting
from scheduler.diagnosis.typos import typos_for
from scheduler.explain.fixes.change import (
    Change,
    Cost,
    Edit,
    appending,
    in_turn,
    items,
    put,
    replacing,
)
from scheduler.explain.fixes.context import Candidate
from scheduler.explain.fixes.spelling import corrections, requirement_of, spell
from scheduler.model.node import Node
from scheduler.plugins.node_affinity import Unselected
from scheduler.snapshot.objects import Json

_AFFINITY = ("affinity", "nodeAffinity")
_TERMS = (*_AFFINITY, "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
_PREFERRED = (*_AFFINITY, "preferredDuringSchedulingIgnoredDuringExecution")
_MOST_RULES = 24


class _LabelRule(NamedTuple):
    """One thing that a pod requires of a node's labels."""

    field: str
    expression: Json
    rewrite: Callable[[Json], Edit]
    #: How to stop requiring it, in words and as an edit.
    drop_summary: str
    drop: Edit


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield changes that correct or drop the pod's requirements of a node's labels and name."""
    targets = candidate.nodes(candidate.nearest(candidate.rejected_for(Unselected)))
    if not targets:
        return
    for rule in [*_selector_rules(candidate.spec), *_affinity_rules(candidate.spec)][:_MOST_RULES]:
        yield from _change_rule(candidate, rule, targets)
    for term in items(candidate.spec, _TERMS):
        yield from _either_value(term)
        yield from _node_names(candidate, term)


def _change_rule(candidate: Candidate, rule: _LabelRule, targets: list[Node]) -> Iterator[Change]:
    expression, nodes = rule.expression, candidate.cluster.nodes
    key, values = expression["key"], expression.get("values") or []
    requirement = requirement_of(expression)
    if all(requirement.accepts(node.labels.get(key)) for node in targets):
        return
    if (key, values) == ("kubernetes.io/os", ["windows"]):
        return  # Its image runs nowhere else.

    def rewritten(new: Json, verb: str, cost: float) -> Change:
        summary = f"{verb} {rule.field} {spell(expression)} to {spell(new)}"
        return Change(summary, cost, rule.rewrite(new))

    guesses = list(corrections(expression, candidate.context.node_labels))
    for new, cost in guesses:
        yield rewritten(new, "correct" if cost < Cost.COMPROMISE else "change", cost)
    possible = nodes_meeting(nodes, requirement).any()
    if not (possible or guesses) and requirement.operator == "In":
        present = {node.labels[key] for node in targets[:200] if key in node.labels}
        for value in get_close_matches(values[0], sorted(present), n=2):
            yield rewritten(expression | {"values": [value]}, "change", Cost.SUBSTITUTE)
    yield Change(rule.drop_summary, Cost.DROP if possible else Cost.DROP_IMPOSSIBLE, rule.drop)


def _selector_rules(spec: Json) -> Iterator[_LabelRule]:
    for key, value in (spec.get("nodeSelector") or {}).items():
        expression = {"key": key, "operator": "In", "values": [value]}
        rewrite = partial(_reselecting, key, value)
        drop_summary = f"remove {spell(expression)} from nodeSelector"
        yield _LabelRule("nodeSelector", expression, rewrite, drop_summary, rewrite(None))


def _reselecting(key: str, value: str, new: Json | None) -> Edit:
    def edit(spec: Json) -> None:
        selector = dict(spec.get("nodeSelector") or {})
        if selector.get(key) == value:
            del selector[key]
            put(spec, ["nodeSelector"], ({new["key"]: new["values"][0]} if new else {}) | selector)

    return edit


def _affinity_rules(spec: Json) -> Iterator[_LabelRule]:
    for term in items(spec, _TERMS):
        for expression in term.get("matchExpressions") or ():
            rewrite = partial(_rewriting, term, "matchExpressions", expression)
            wish = {"weight": 100, "preference": {"matchExpressions": [expression]}}
            drop_summary = f"prefer nodes with {spell(expression)} instead of requiring them"
            drop = in_turn(rewrite(None), appending(_PREFERRED, wish))
            yield _LabelRule("node affinity", expression, rewrite, drop_summary, drop)


def _rewriting(term: Json, part: str, old: Json, new: Json | None) -> Edit:
    changed = dict(term)
    replacing([part], old, new)(changed)
    if changed:
        return replacing(_TERMS, term, changed)
    # An empty term matches no node, where the point is that it should match them all.
    return in_turn(replacing(_TERMS, term, None), lambda spec: put(spec, _TERMS, None))


def _either_value(term: Json) -> Iterator[Change]:
    """Yield a change that joins two expressions on one key, which were meant as alternatives."""
    choices = [e for e in term.get("matchExpressions") or () if e["operator"] == "In"]
    for one, other in combinations(choices[:_MOST_RULES], 2):
        if one["key"] == other["key"] and set(one["values"]).isdisjoint(other["values"]):
            either = one | {"values": [*one["values"], *other["values"]]}
            merged = dict(term)
            replacing(["matchExpressions"], other, None)(merged)
            replacing(["matchExpressions"], one, either)(merged)
            summary = f"join {spell(one)} and {spell(other)} into {spell(either)}"
            yield Change(summary, Cost.TYPO, replacing(_TERMS, term, merged))


def _node_names(candidate: Candidate, term: Json) -> Iterator[Change]:
    for field in term.get("matchFields") or ():
        if field["operator"] == "In":
            for name in typos_for(written := field["values"][0], set(candidate.cluster.nodes.rows)):
                edit = _rewriting(term, "matchFields", field, field | {"values": [name]})
                yield Change(f"correct the node name {written} to {name}", Cost.TYPO, edit)
            if written not in candidate.cluster.nodes.rows:
                edit = _rewriting(term, "matchFields", field, None)
                summary = f"stop requiring the node {written}, which does not exist"
                yield Change(summary, Cost.DROP_IMPOSSIBLE, edit)
