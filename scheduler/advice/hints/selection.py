"""Why a pod's `nodeSelector` and node affinity leave it no node."""

from typing import NamedTuple

from msgspec.structs import replace

from scheduler.advice.hints.scene import Scene, listed
from scheduler.advice.hints.spelling import correction, key_correction
from scheduler.advice.words import spell_requirement as spell
from scheduler.model.selectors import EVERYTHING, NOTHING, NodeTerm, Requirement, Selector
from scheduler.state.vectors import Mask

# Arbitrary. They bound the time that a pod with huge rules can take.
_MOST_TERMS = 8
_MOST_MISSING = 2
_MOST_VALUES = 4
#: Of a label's values, few enough to be worth listing.
_FEW = 12
_EMPTY = '""'


class Miss(NamedTuple):
    clauses: list[str]
    #: The nodes that it would select with its typos corrected. None if that is not enough.
    meant: Mask | None = None


def why_unselected(scene: Scene) -> Miss:
    """The nearest of the pod's alternatives: one that has only typos, or else the first."""
    nodes, spec = scene.cluster.nodes, scene.pod.spec
    if nodes.selected_by(spec).any():
        name = spec.scheduler_name
        return Miss([f"the addedAffinity of scheduler {name} rules out every node the pod selects"])
    terms = spec.node_affinity.required
    if terms is None:
        terms = (NodeTerm(EVERYTHING),)
    if not terms:
        return Miss(["the pod's required node affinity has no terms, so it matches no node"])
    misses = [_miss(scene, term) for term in terms[:_MOST_TERMS]]
    return min(misses, key=lambda miss: (miss.meant is None, len(miss.clauses)))


def _miss(scene: Scene, term: NodeTerm) -> Miss:
    nodes = scene.cluster.nodes
    if term.labels == NOTHING:
        return Miss([f"a term of the pod's node affinity matches no node: {_flaw(term)}"])
    named = nodes.matching_any((replace(term, labels=EVERYTHING),))
    if not named.any():
        return Miss([_no_such_name(scene, term)])
    wanted = sorted((scene.pod.spec.node_selector & term.labels).requirements, key=spell)
    missing = [each for each in wanted if not _matching(scene, each).any()]
    if not missing:
        return Miss([_conflict(scene, term, named, wanted)])
    corrected = {each: _corrected(scene, each) for each in missing[:_MOST_MISSING]}
    clauses = [_no_such_label(scene, each, better) for each, better in corrected.items()]
    meant = named & nodes.matching(Selector(frozenset(corrected.get(r) or r for r in wanted)))
    return Miss(clauses, meant if meant.any() else None)


def _flaw(term: NodeTerm) -> str:
    return term.problem or "it is empty"


def _no_such_name(scene: Scene, term: NodeTerm) -> str:
    names = (term.only_names or frozenset()) - term.except_names
    if not names:
        return "the matchFields of the pod's node affinity rule out every node"
    better = None if scene.redact else correction(min(names), scene.cluster.nodes.rows)
    return f"no node is named {listed(names)}" + (f" (did you mean {better}?)" if better else "")


def _no_such_label(scene: Scene, wanted: Requirement, better: Requirement | None) -> str:
    positive = wanted.operator in ("In", "Exists")
    clause = f"no node {'has the label' if positive else 'matches'} {spell(wanted)}"
    if scene.redact:
        return clause
    if better:
        return f"{clause} (did you mean {spell(better)}?)"
    values = scene.cluster.nodes.label(wanted.key).values
    if not values and wanted.operator != "Exists":
        return f"{clause} (none has that key)"
    if 0 < len(values) <= _FEW:
        return f"{clause} (nodes have {listed((v or _EMPTY for v in values), _MOST_VALUES)})"
    return clause


def _corrected(scene: Scene, wanted: Requirement) -> Requirement | None:
    """The requirement with a slip in its key or value put right, if some node then meets it."""
    nodes = scene.cluster.nodes
    known = nodes.label_keys
    key = wanted.key if wanted.key in known else key_correction(wanted.key, known)
    if key is None:
        return None
    better = replace(wanted, key=key)
    if wanted.operator == "In" and not _matching(scene, better).any():
        values = nodes.label(key).values
        found = (correction(value, values) for value in sorted(wanted.values)[:_MOST_VALUES])
        better = replace(better, values=frozenset(filter(None, found)))
    return better if _matching(scene, better).any() else None


def _conflict(scene: Scene, term: NodeTerm, named: Mask, wanted: list[Requirement]) -> str:
    """Each requirement is met somewhere. Find the first that cannot be met with those before."""
    left = named
    for index, last in enumerate(wanted):
        meeting = _matching(scene, last)
        left = left & meeting
        if left.any():
            continue
        if term.only_names is not None and not (named & meeting).any():
            return f"node {listed(term.only_names)} does not match {spell(last)}"
        for first in wanted[:index]:
            if not (_matching(scene, first) & meeting).any():
                return f"no node matches both {spell(first)} and {spell(last)}"
        return f"no node that meets the pod's other requirements matches {spell(last)}"
    return ""


def _matching(scene: Scene, requirement: Requirement) -> Mask:
    return scene.cluster.nodes.matching(Selector(frozenset([requirement])))


def spell_selector(selector: Selector) -> str:
    return listed(map(spell, selector.requirements))
