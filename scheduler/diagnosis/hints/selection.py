"""Why a pod's `nodeSelector` and node affinity leave it no node."""

from typing import NamedTuple

from msgspec.structs import replace

from scheduler.diagnosis.hints import remedies, well_known
from scheduler.diagnosis.hints.scene import Clause, Scene, listed
from scheduler.diagnosis.hints.spelling import correction, key_correction
from scheduler.model.selectors import EVERYTHING, NOTHING, NodeTerm, Requirement, Selector
from scheduler.model.words import spell_requirement as spell
from scheduler.state.vectors import Mask

# Arbitrary. They bound the time that a pod with huge rules can take.
_MOST_TERMS = 8
_MOST_MISSING = 2
_MOST_VALUES = 4
_MOST_KEYS = 8
#: Of a label's values, few enough to be worth listing.
_FEW = 12
_EMPTY = '""'


class Miss(NamedTuple):
    clauses: list[Clause]
    #: The nodes that it would select with its typos corrected. None if that is not enough.
    meant: Mask | None = None


def why_unselected(scene: Scene) -> Miss:
    """The nearest of the pod's alternatives: one that has only typos, or else the first."""
    nodes, spec = scene.cluster.nodes, scene.pod.spec
    if nodes.selected_by(spec).any():
        name = spec.scheduler_name
        fact = f"the addedAffinity of scheduler {name} rules out every node the pod selects"
        return Miss([Clause(fact, remedies.PROFILE)])
    terms = spec.node_affinity.required
    if terms is None:
        terms = (NodeTerm(EVERYTHING),)
    if not terms:
        return _faulty("the pod's required node affinity has no terms, so it matches no node")
    misses = [_miss(scene, term) for term in terms[:_MOST_TERMS]]
    return min(misses, key=lambda miss: (miss.meant is None, len(miss.clauses)))


def _miss(scene: Scene, term: NodeTerm) -> Miss:
    nodes = scene.cluster.nodes
    if term.labels == NOTHING:
        return _faulty(f"a term of the pod's node affinity matches no node: {_flaw(term)}")
    named = nodes.matching_any((replace(term, labels=EVERYTHING),))
    if not named.any():
        return _faulty(_no_such_name(scene, term))
    wanted = sorted((scene.pod.spec.node_selector & term.labels).requirements, key=spell)
    missing = [each for each in wanted if not _matching(scene, each).any()]
    if not missing:
        return Miss([Clause(_conflict(scene, term, named, wanted), _remedy(scene, term))])
    corrected = {each: _corrected(scene, each) for each in missing[:_MOST_MISSING]}
    clauses = [
        Clause(_no_such_label(scene, each, better), _remedy(scene, term, each))
        for each, better in corrected.items()
    ]
    meant = named & nodes.matching(Selector(frozenset(corrected.get(r) or r for r in wanted)))
    return Miss(clauses, meant if meant.any() else None)


def _faulty(fact: str) -> Miss:
    return Miss([Clause(fact, f"Check {remedies.NODE_AFFINITY}.")])


def _remedy(scene: Scene, term: NodeTerm, wanted: Requirement | None = None) -> str:
    """Return the remedy for the field that has this requirement, or else for all that select."""
    selector = scene.pod.spec.node_selector.requirements
    if not selector or (wanted and wanted not in selector):
        return remedies.check(remedies.NODE_AFFINITY)
    if wanted or term == NodeTerm(EVERYTHING):
        return remedies.check(remedies.NODE_SELECTOR)
    return remedies.check(f"{remedies.NODE_SELECTOR} with {remedies.NODE_AFFINITY}")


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
    if better:
        return f"{clause} (did you mean {spell(better)}?)"
    if scene.redact and (example := _example(scene, wanted)):
        return f"{clause} (pod {example} has a node, and spells it differently)"
    values = scene.cluster.nodes.label(wanted.key).values
    if not values:
        return clause if wanted.operator == "Exists" else f"{clause} (none has that key)"
    if scene.redact:
        return f"{clause} (some have that key)" if wanted.operator == "In" else clause
    if len(values) <= _FEW:
        return f"{clause} (nodes have {listed((v or _EMPTY for v in values), _MOST_VALUES)})"
    return clause


def _corrected(scene: Scene, wanted: Requirement) -> Requirement | None:
    """Return the requirement with a slip in its key or value put right.

    For a full hint some node must then meet it. A redacted one goes by well-known names alone.
    """
    nodes = scene.cluster.nodes
    key = wanted.key if wanted.key in nodes.label_keys else key_correction(scene, wanted.key)
    better = replace(wanted, key=key or wanted.key)
    if wanted.operator == "In" and (scene.redact or not _matching(scene, better).any()):
        key = better.key
        known = well_known.VALUES.get(key, ()) if scene.redact else nodes.label(key).values
        found = (
            well_known.ALIASES.get((key, value)) or correction(value, known)
            for value in sorted(wanted.values)[:_MOST_VALUES]
        )
        better = replace(better, values=frozenset(filter(None, found)) or wanted.values)
    return better if better != wanted and (scene.redact or _matching(scene, better).any()) else None


def _example(scene: Scene, wanted: Requirement) -> str:
    """Return the name of a placed pod of the namespace whose nodeSelector this is a typo for."""
    if wanted.operator != "In":
        return ""
    users: dict[tuple[str, str], str] = {}
    for pod in scene.examples(scene.cluster.nodes.present):
        selector = pod.spec.node_selector.requirements
        for each in selector if len(selector) <= _MOST_KEYS else ():
            users.setdefault((each.key, min(each.values)), pod.name)
    keys = {key for key, _ in users}
    key = wanted.key if wanted.key in keys else correction(wanted.key, keys) or ""
    values = {value for other, value in users if other == key}
    for written in sorted(wanted.values)[:_MOST_VALUES]:
        value = written if key != wanted.key and written in values else correction(written, values)
        if value is not None:
            return users[key, value]
    return ""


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
