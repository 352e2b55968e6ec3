"""What a hint says of taints."""

from itertools import chain

from scheduler.diagnosis import well_known
from scheduler.diagnosis.blockers import MOST_PAIRS
from scheduler.diagnosis.hints.context import Clause, HintContext, NodeSet, listed
from scheduler.diagnosis.spelling import correction
from scheduler.diagnosis.taints import (
    NearMiss,
    blocking,
    is_mistyped,
    meant_for,
    spell_miss,
    spell_taint,
)
from scheduler.model.taints import CORDON, Tolerations
from scheduler.model.wire import Taint

#: Arbitrary: the taints, tolerations or other pods that a redacted hint looks into.
_MOST_TRIED = 8
_REMEDY = "Check spec.tolerations, or ask an administrator whether the pod may run there."


def taint_clause(context: HintContext, nodes: NodeSet) -> Clause | None:
    """Return the clause for the taints that forbid the pod, or None if they repeat a cordon."""
    table = context.cluster.nodes
    found = set(chain(*table.taints.values_on(nodes.mask)))
    if table.cordoned[nodes.mask].all():
        found.discard(CORDON)
    taints = sorted(blocking(found, context.pod.spec.tolerations), key=spell_taint)
    if not taints:
        return None
    tolerations = context.pod.spec.tolerations[: MOST_PAIRS // 2]
    if context.redact:
        what, aside = "a taint", _redacted_aside(context, taints, tolerations, nodes)
    else:
        what = f"the taint{'s' * (len(taints) > 1)} {listed(map(spell_taint, taints), 2)}"
        aside = _aside(taints, tolerations)
    fact = f"the pod does not tolerate {what} found on {nodes.every}"
    return Clause(f"{fact} ({aside})" if aside else fact, _REMEDY)


def _aside(taints: list[Taint], tolerations: Tolerations) -> str:
    for taint in taints[:2]:
        if miss := meant_for(taint, tolerations, redact=False):
            mistyped = is_mistyped(miss, taint, redact=False)
            return f"its toleration has {spell_miss(miss, taint)}" if mistyped else _differs(miss)
    return ""


def _redacted_aside(
    context: HintContext, taints: list[Taint], tolerations: Tolerations, nodes: NodeSet
) -> str:
    keys = {each.key for each in tolerations}
    tried = [taint for taint in taints if "" in keys or taint.key in keys][:_MOST_TRIED]
    if misses := [miss for each in tried if (miss := meant_for(each, tolerations, redact=True))]:
        return min(map(_differs, misses))
    for toleration in tolerations[:_MOST_TRIED]:
        # A bare `gpu` is no vendor's.
        if "/" in toleration.key and (better := correction(toleration.key, well_known.RESOURCES)):
            return f"it tolerates {toleration.key}: did you mean {better}?"
    table, own = context.cluster.nodes, context.pod.spec.tolerations
    for other in context.examples(nodes.mask)[:_MOST_TRIED]:
        forbidding = blocking(table.by_row[table.rows[other.node_name]].taints, own)
        if not blocking(forbidding, other.spec.tolerations[:MOST_PAIRS]):
            return f"pod {other.name} does"
    return ""


def _differs(miss: NearMiss) -> str:
    """Say how a toleration differs from a taint, without the taint's side of it."""
    which = f" for {miss.toleration.key}" if miss.toleration.key else ""
    if miss.out_of_range and len(miss.fields) == 1:
        return f"its toleration{which} is only for {miss.range}"
    return f"its toleration{which} has another {' and '.join(miss.fields)}"
