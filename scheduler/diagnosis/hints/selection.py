"""What a hint says when `nodeName`, `nodeSelector` and node affinity leave a pod no node."""

from collections.abc import Iterator

from msgspec.structs import replace

from scheduler.diagnosis.blockers import FailedTerm
from scheduler.diagnosis.hints.context import Clause, HintContext, check, listed, suggesting
from scheduler.diagnosis.spelling import MOST_VALUES, correction, nodes_meeting
from scheduler.model.selectors import EVERYTHING, NOTHING, NodeTerm, Requirement
from scheduler.model.words import spell_requirement as spell
from scheduler.plugins.node_name import NotNodeName
from scheduler.state.vectors import Mask

#: Arbitrary: another pod's nodeSelector is looked into only up to this size.
_MOST_KEYS = 8
#: Of a label's values, few enough to be worth listing.
_FEW = 12
_SELECTOR, _AFFINITY = "spec.nodeSelector", "spec.affinity.nodeAffinity"


def why_unselected(context: HintContext, facts: list[object], nearest: Mask) -> Iterator[Clause]:
    """Yield the clauses for the nearest nodes' `FailedTerm` and `NotNodeName` facts."""
    nodes, pod = context.cluster.nodes, context.pod
    # A profile's terms are not for a tenant to read.
    own = [f for f in facts if isinstance(f, FailedTerm) and f.field != "addedAffinity"]
    if NotNodeName() in facts:
        yield Clause(f"no node is named {pod.node_name}", "Check spec.nodeName.")
    elif not own or (not pod.node_name and nodes.selected_by(pod.spec).any()):
        name = pod.spec.scheduler_name
        fact = f"the addedAffinity of scheduler {name} rules out every node the pod selects"
        yield Clause(fact, "Ask an administrator which nodes spec.schedulerName allows.")
    elif nodes.selected_by(pod.spec).any():
        fact = f"the pod's node affinity or selector rules out its nodeName, {pod.node_name}"
        yield Clause(fact, "Check spec.nodeName.")
    else:
        clauses = filter(None, (_met_nowhere(context, each) for each in own))
        yield next(clauses, None) or _conflict(context, own[-1], nearest)
        yield from clauses


def _met_nowhere(context: HintContext, failed: FailedTerm) -> Clause | None:
    """Return the clause for what no node has at all, or None if some node has it."""
    nodes, term = context.cluster.nodes, failed.term
    if wanted := failed.requirement:
        if nodes_meeting(nodes, wanted).any():
            return None
        field = _SELECTOR if failed.field == "nodeSelector" else _AFFINITY
        return Clause(_no_such_label(context, wanted, failed.corrected), check(field))
    if term is None:
        fact = "the pod's required node affinity has no terms, so it matches no node"
    elif term.labels == NOTHING:
        fact = f"a term of the pod's node affinity matches no node: {term.problem or 'it is empty'}"
    elif nodes.matching_any((replace(term, labels=EVERYTHING),)).any():
        return None
    elif names := (term.only_names or frozenset()) - term.except_names:
        better = None if context.redact else correction(min(names), nodes.rows)
        fact = suggesting(f"no node is named {listed(names)}", better)
    else:
        fact = "the matchFields of the pod's node affinity rule out every node"
    return Clause(fact, f"Check {_AFFINITY}.")


def _no_such_label(context: HintContext, wanted: Requirement, better: Requirement | None) -> str:
    positive = wanted.operator in ("In", "Exists")
    fact = f"no node {'has the label' if positive else 'matches'} {spell(wanted)}"
    if better:
        return suggesting(fact, spell(better))
    if context.redact and wanted.operator == "In" and (example := _example(context, wanted)):
        return f"{fact} (pod {example} has a node, and spells it differently)"
    values = [value or '""' for value in context.cluster.nodes.label(wanted.key).values[: _FEW + 1]]
    if not values:
        return fact if wanted.operator == "Exists" else f"{fact} (none has that key)"
    if context.redact:
        return f"{fact} (some have that key)" if wanted.operator == "In" else fact
    return f"{fact} (nodes have {listed(values, MOST_VALUES)})" if len(values) <= _FEW else fact


def _example(context: HintContext, wanted: Requirement) -> str:
    """Return the name of a placed pod of the namespace whose nodeSelector this is a typo for."""
    users: dict[tuple[str, str], str] = {}
    for pod in context.examples(context.cluster.nodes.present):
        selector = pod.spec.node_selector.requirements
        for each in selector if len(selector) <= _MOST_KEYS else ():
            users.setdefault((each.key, min(each.values)), pod.name)
    keys = {key for key, _ in users}
    key = wanted.key if wanted.key in keys else correction(wanted.key, keys) or ""
    values = {value for other, value in users if other == key}
    for written in sorted(wanted.values)[:MOST_VALUES]:
        value = written if key != wanted.key and written in values else correction(written, values)
        if value is not None:
            return users[key, value]
    return ""


def _conflict(context: HintContext, failed: FailedTerm, nearest: Mask) -> Clause:
    """Return the clause for requirements of which each is met somewhere, but never all."""
    nodes, spec, term = context.cluster.nodes, context.pod.spec, failed.term
    terms, selector = spec.node_affinity.required, spec.node_selector
    if term is None or failed.field == "nodeSelector":
        met = (each for each in terms or () if (nodes.matching_any((each,)) & nearest).any())
        term = next(met, NodeTerm(EVERYTHING))
    fields = [_SELECTOR] * bool(selector.requirements) + [_AFFINITY] * bool(terms)
    left = named = nodes.matching_any((replace(term, labels=EVERYTHING),))
    wanted = sorted((selector & term.labels).requirements, key=spell)
    for last in wanted:
        meeting = nodes_meeting(nodes, last)
        if not (left := left & meeting).any():
            break
    earlier = wanted[: wanted.index(last)]
    if term.only_names is not None and not (named & meeting).any():
        fact = f"node {listed(term.only_names)} does not match {spell(last)}"
    elif first := next((r for r in earlier if not (nodes_meeting(nodes, r) & meeting).any()), None):
        fact = f"no node matches both {spell(first)} and {spell(last)}"
    else:
        fact = f"no node that meets the pod's other requirements matches {spell(last)}"
    return Clause(fact, check(" with ".join(fields)))
