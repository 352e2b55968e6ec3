"""Lists, counts and rules as they stand in a sentence."""

import json
from collections.abc import Iterable, Sequence

from scheduler.model.pod import PodSpec
from scheduler.model.selectors import NOTHING, NodeTerm, Selector
from scheduler.model.taints import COMPARISONS
from scheduler.model.wire import Taint, Toleration
from scheduler.model.words import spell_requirement


def some(names: Sequence[str], most: int = 3) -> str:
    """Return the first few names, and how many more there are if that is over one."""
    rest = len(names) - most
    return ", ".join(names) if rest <= 1 else f"{', '.join(names[:most])} and {rest:,} more"


def spell_toleration(toleration: Toleration) -> str:
    """Return it in YAML's flow style, with the value quoted so that `true` stays a string."""
    fields = [f"key: {toleration.key}"] if toleration.key else []
    exists = toleration.operator == "Exists"
    fields += [f"operator: {toleration.operator}"] if toleration.operator in COMPARISONS else []
    fields.append("operator: Exists" if exists else f"value: {json.dumps(toleration.value)}")
    fields += [f"effect: {toleration.effect}"] if toleration.effect else []
    return f"{{{', '.join(fields)}}}"


def toleration_for(taint: Taint) -> str:
    """Return the toleration that matches just this taint, as YAML."""
    operator = "Equal" if taint.value else "Exists"
    return spell_toleration(Toleration(taint.key, operator, taint.value, taint.effect))


def spell_selector(selector: Selector) -> str:
    """Return a selector as `kubectl get -l` takes it."""
    return "nothing" if selector == NOTHING else _all(map(spell_requirement, selector.requirements))


def spell_terms(terms: Iterable[NodeTerm]) -> str:
    """Return the terms of a node affinity as alternatives."""
    return " or ".join(map(_term, terms))


def spell_selection(spec: PodSpec) -> str:
    """Return the `nodeSelector` and required node affinity, or "" if there is neither."""
    parts = [spell_selector(spec.node_selector), spell_terms(spec.node_affinity.required or ())]
    return " and ".join(filter(None, parts))


def _term(term: NodeTerm) -> str:
    only = [f"node {name}" for name in term.only_names or ()]
    return _all([spell_selector(term.labels), *only, *(f"not node {n}" for n in term.except_names)])


def _all(parts: Iterable[str]) -> str:
    return ", ".join(sorted(filter(None, parts)))
