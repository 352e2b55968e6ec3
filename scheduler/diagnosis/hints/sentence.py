"""A hint's sentence: which of the nearest nodes' blockers it names, and what it calls the nodes."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis.blockers import Blocker, Distance, FailedTerm, Ranking, rank_nodes
from scheduler.diagnosis.devices.unmet import Unmet
from scheduler.diagnosis.hints.clauses import ASK_ABOUT_PLUGIN, clause_for
from scheduler.diagnosis.hints.context import Clause, HintContext, NodeSet
from scheduler.diagnosis.hints.devices import error_clause
from scheduler.diagnosis.hints.message import cut
from scheduler.diagnosis.hints.selection import why_unselected
from scheduler.engine.gangs.gang import Gang
from scheduler.framework.faults import PluginFaultError, PodError
from scheduler.framework.runner import Framework
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.model.resources import is_extended
from scheduler.model.text import printable
from scheduler.plugins.node_name import NotNodeName
from scheduler.plugins.quota.facts import PastLimit
from scheduler.state.trial import Trial
from scheduler.state.vectors import Mask

#: A further clause is added only within the first limit. The second cuts even a lone one.
_SHORT = 280
_MOST_BYTES = 400
#: Arbitrary: how many of the pod's anti-affinity terms are looked into.
_MOST_TERMS = 16
#: Arbitrary: how many kinds of node have their devices looked into.
_DEVICE_EFFORT = 8


def hint(framework: Framework, pod: Pod, *, redact: bool) -> str:
    """Return a printable hint, or "" if the pod fits or there is nothing to add to the reasons.

    It never describes a pod of another namespace. Redacted, it names only what is in the pod, in
    its namespace's pods and claims, or in `well_known`, and ends with what to do. It then asks of
    a node only what a filter asks: whether it has exactly what the pod names. To say that a name
    nearly matches a hidden one would let a tenant spell that out, a letter at a time.

    The cluster is left as it was.
    """
    cluster = framework.cluster
    rank = partial(rank_nodes, redact=redact, most_terms=_MOST_TERMS, device_effort=_DEVICE_EFFORT)
    try:
        with Trial(cluster) as trial:
            pod = _apart_from_its_gang(framework, pod, trial)
            for ranking in rank(framework, pod, trial):
                if cluster.nodes and not len(ranking.evaluation.rows):
                    context = HintContext(framework, cluster, pod, redact)
                    return _text(filter(None, _clauses(context, ranking)), advise=redact)
    except PluginError as error:
        if isinstance(error, PodError) and not isinstance(error, PluginFaultError):
            clause = error_clause(HintContext(framework, cluster, pod, redact))
            return _text(filter(None, [clause]), advise=redact)
        return _text([Clause(str(error), ASK_ABOUT_PLUGIN)], advise=redact)
    return ""


def _apart_from_its_gang(framework: Framework, pod: Pod, trial: Trial) -> Pod:
    """Return a waiting gang's member so that it is not blamed for what its peers bring or hold."""
    cluster, group = framework.cluster, pod.spec.group
    if not (group and framework.profile.gangs) or Gang.of(lambda _: framework, [pod]).whole:
        return pod
    for peer in [p for p in cluster.nominations if p.spec.group and p.spec.group.key == group.key]:
        trial.withdraw_nomination(peer.uid)
    affinity = pod.spec.pod_affinity
    # A pod that matches its own term needs nobody before it.
    own = tuple(term for term in affinity.required if term.selector.matches(pod.labels))
    return replace(pod, spec=replace(pod.spec, pod_affinity=replace(affinity, required=own)))


def _text(clauses: Iterable[Clause], *, advise: bool) -> str:
    """Return one sentence of facts and, to `advise`, as many of their remedies as have room."""
    text, advice = "", []
    for fact, remedy in clauses:
        longer = f"{text}; {fact}" if text else fact
        if text and len(longer) > _SHORT:
            break
        text = longer
        if advise and remedy not in advice:
            advice.append(remedy)
    if not text:
        return ""
    # "Check it, or wait." covers "Wait."
    advice = [a for a in advice if not any(b.endswith(f", or {a.lower()}") for b in advice)]
    # A long fact gives way to the first remedy.
    first = f" {advice[0]}" if advice else ""
    text = cut(printable(f"{text}."), _MOST_BYTES - len(first)) + first
    for remedy in advice[1:]:
        if len(f"{text} {remedy}".encode()) <= _MOST_BYTES:
            text += f" {remedy}"
    return text


def _clauses(context: HintContext, ranking: Ranking) -> Iterator[Clause | None]:
    """Yield the clauses for what lasts on the nearest nodes, or else for what other pods take."""
    nearest = ranking.nearest
    if of_the_pod := next((each for each in ranking.blockers if each.everywhere), None):
        yield clause_for(context, of_the_pod, NodeSet(nearest, "every node", "any node"))
        return
    blockers = [each for each in ranking.blockers if (nearest & each.mask).any()]
    if unselected := [each for each in blockers if isinstance(each.fact, FailedTerm | NotNodeName)]:
        yield from why_unselected(context, [each.fact for each in unselected], nearest)
        # Only with its typos put right is it known which nodes the pod was meant for.
        if any(each.distance != Distance.MISTYPED_LABEL for each in unselected):
            return
    # Where a limit is in the way, free room would not help.
    limits = [each for each in blockers if isinstance(each.fact, PastLimit)]
    barred = limits and np.logical_or.reduce([each.mask for each in limits])[nearest].all()
    first = [each for each in limits if barred and not each.lasting]
    if lasting := [*first, *(each for each in blockers if each.lasting)]:
        best = "the nodes that suit it best"
        nodes = _described(context, nearest) or NodeSet(nearest, best, best)
        again = "that node" if nodes.every.startswith("node ") else "those nodes"
        yield from _in_turn(context, lasting, nodes, again)
    elif on_all := next((each for each in blockers if each.mask[nearest].all()), None):
        usable = NodeSet(nearest, "every node that it can use", "any node that it can use")
        yield clause_for(context, on_all, _described(context, nearest) or usable)
    elif on_all := _short_of_devices(blockers, nearest):
        usable = NodeSet(nearest & on_all.mask, "every node that it can use", "")
        yield clause_for(context, on_all, usable)
    else:
        some = NodeSet(nearest, "some nodes", "some nodes")
        yield from _in_turn(context, blockers, some, "other nodes")


def _short_of_devices(blockers: list[Blocker], nearest: Mask) -> Blocker | None:
    """Return the blocker of those that lack least, if all the nodes lack free devices."""
    unmet = [each for each in blockers if isinstance(each.fact, Unmet)]
    if unmet and np.logical_or.reduce([each.mask for each in unmet])[nearest].all():
        return unmet[0]
    return None


def _in_turn(
    context: HintContext, blockers: list[Blocker], nodes: NodeSet, again: str
) -> Iterator[Clause]:
    """Yield each distinct clause. Once one has named the nodes, the rest call them `again`."""
    said = set()
    for blocker in blockers:
        here = nodes._replace(mask=nodes.mask & blocker.mask)
        if not (here.mask.any() and (clause := clause_for(context, blocker, here))):
            continue
        if (gist := clause.fact.replace(nodes.every, "").replace(nodes.any, "")) not in said:
            said.add(gist)
            yield clause
        if gist != clause.fact:
            nodes = NodeSet(nodes.mask, again, again)
        if not blocker.lasting:
            nodes = nodes._replace(mask=nodes.mask & ~blocker.mask)


def _described(context: HintContext, mask: Mask) -> NodeSet | None:
    """Return a plain description of exactly these nodes, if there is one."""
    nodes, spec = context.cluster.nodes, context.pod.spec
    if np.count_nonzero(mask) == 1 and not context.redact:
        name = f"node {nodes.by_row[int(np.argmax(mask))].name}"
        return NodeSet(mask, name, name)
    groups = {"node": nodes.present, "node that it selects": nodes.selected_by(spec)}
    for resource, _ in spec.requests.actual:
        if is_extended(resource):
            groups[f"node with {resource}"] = context.cluster.resources[resource].allocatable > 0
    for words, group in groups.items():
        if np.array_equal(group, mask):
            return NodeSet(mask, f"every {words}", f"any {words}")
    return None
