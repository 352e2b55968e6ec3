"""Cures that lie with the nodes: uncordon, repair, label, or add one."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from scheduler.advice.fixes.case import Case
from scheduler.advice.fixes.change import Change, Cost
from scheduler.advice.quantities import spell_amount
from scheduler.advice.taints import blocking, marks_a_condition, reserves_a_pool, spell_taint
from scheduler.model.node import HOSTNAME, Node
from scheduler.model.pod import Pod, PodSpec
from scheduler.model.record import Labels
from scheduler.model.resources import PODS, is_extended
from scheduler.model.selectors import Requirement, all_of
from scheduler.model.taints import CORDON
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_unschedulable import NodeUnschedulable
from scheduler.plugins.taint_toleration import TaintToleration
from scheduler.state.trial import Trial

#: No node can have this name.
_NEW = "(new)"
_MOST_NODES = 3


def propose(case: Case) -> Iterator[Change]:
    # Two changes to the cluster are a project, not a fix.
    if any(change.alter for change in case.changes):
        return
    yield from _restore(case)
    if case.as_meant:
        yield from _label(case)
        yield from _add(case)


def _restore(case: Case) -> Iterator[Change]:
    nodes = case.cluster.nodes
    ailing = nodes.taints.map(lambda taints: any(map(marks_a_condition, taints or ()))) > 0
    out = (ailing | nodes.cordoned) & case.rejected_by(NodeUnschedulable.name, TaintToleration.name)
    selected = out & nodes.selected_by(case.pod.spec)
    for node in case.nodes(case.nearest(selected if selected.any() else out))[:_MOST_NODES]:
        conditions = [t for t in blocking(node.taints, ()) if marks_a_condition(t)]
        taints = tuple(taint for taint in node.taints if taint not in conditions)
        alter = partial(_update, replace(node, unschedulable=False, taints=taints))
        if troubles := [spell_taint(taint) for taint in conditions if taint != CORDON]:
            summary = f"bring the node {node.name} back into service: it has {', '.join(troubles)}"
            yield Change(summary, Cost.REPAIR, alter=alter)
        else:
            summary = f"uncordon the node {node.name}"
            yield Change(summary, Cost.UNCORDON, alter=alter, arguments=("uncordon", node.name))


def _label(case: Case) -> Iterator[Change]:
    """Only with keys that the node lacks: to change a value would take it out of its own pool."""
    nodes, spec = case.cluster.nodes, case.pod.spec
    if nodes.selected_by(spec).any():
        return
    wanted = _wanted(spec)
    hosts = {replica.node_name for replica in case.setting.replicas}
    targets = case.nodes(case.nearest(case.rejected_by(NodeAffinity.name)))
    for node in sorted(targets, key=lambda node: node.name not in hosts):
        missing = [r for r in wanted if not r.accepts(node.labels.get(r.key))]
        if missing and all(r.key not in node.labels and _is_for_people(r) for r in missing):
            labels = {r.key: min(r.values, default="true") for r in missing}
            pairs = _spell_labels(labels)
            # Where a replica runs, the node must have had the label once.
            yield Change(
                f"add the missing label {pairs} to a node where it is true, such as {node.name}",
                Cost.REPAIR if node.name in hosts else Cost.LABEL,
                alter=partial(_update, replace(node, labels={**node.labels, **labels})),
                arguments=("label", "node", node.name, *pairs.split()),
            )
            return


def _is_for_people(requirement: Requirement) -> bool:
    return requirement.operator in ("In", "Exists") and requirement.key != HOSTNAME


def _add(case: Case) -> Iterator[Change]:
    nodes, spec = case.cluster.nodes, case.pod.spec
    usable = nodes.taints.map(
        lambda taints: all(map(marks_a_condition, blocking(taints or (), spec.tolerations)))
    )
    models = (usable > 0) & nodes.selected_by(spec)
    large = models.copy()
    for name, amount in spec.requests.actual:
        large &= case.cluster.resources[name].allocatable >= amount
    for model in case.nodes(case.nearest(large))[:_MOST_NODES]:
        like = f"add a node like {model.name}"
        yield Change(like, Cost.ADD_NODE, alter=_adding(case, model, {}))
        keys = {term.topology_key for term in spec.pod_affinity.forbidden}
        keys |= {constraint.topology_key for constraint in spec.spread if constraint.hard}
        for key in sorted(keys - {HOSTNAME}):
            alter = _adding(case, model, {key: _NEW})
            yield Change(f"{like} with a new {key}", Cost.ADD_DOMAIN, alter=alter)
    if not large.any():
        yield _add_made_to_measure(case, case.nodes(models))


def _add_made_to_measure(case: Case, models: list[Node]) -> Change:
    spec, others = case.pod.spec, models or case.nodes(case.cluster.nodes.present)
    labels = {r.key: min(r.values, default="") for r in _wanted(spec) if _is_for_people(r)}
    needs = [_spell_labels(labels)] if labels and not models else []
    note = ""
    for name, amount in spec.requests.actual:
        if not any(dict(node.allocatable).get(name, 0) >= amount for node in others):
            needs.append(f"{spell_amount(name, amount)} {name}")
        if is_extended(name) and not case.cluster.resources[name].nodes:
            note = f"; if one has the hardware, its device plugin is not offering {name}"
    node = Node(
        name=_NEW,
        labels={**(others[0].labels if others else {}), **labels, HOSTNAME: _NEW},
        taints=(),
        unschedulable=False,
        allocatable=((PODS, 1), *spec.requests.actual),
        images={},
    )
    what = f"with {' and '.join(needs)}" if needs else "that has room and admits the pod"
    if (number := case.setting.together) > 1:
        summary = f"add room for {number:,} members, each on a node {what}{note}"
        return Change(summary, Cost.INVENT_NODE, alter=partial(_multiply, node, number))
    return Change(f"add a node {what}{note}", Cost.INVENT_NODE, alter=partial(_update, node))


def _multiply(node: Node, number: int, trial: Trial) -> None:
    for name in (f"{_NEW}{serial}" for serial in range(number)):
        trial.update(replace(node, name=name, labels={**node.labels, HOSTNAME: name}))


def _wanted(spec: PodSpec) -> frozenset[Requirement]:
    """Of several terms, the first will do."""
    terms = spec.node_affinity.required or ()
    return all_of([spec.node_selector, *(term.labels for term in terms[:1])]).requirements


def _spell_labels(labels: Labels) -> str:
    return " ".join(sorted(f"{key}={value}" for key, value in labels.items()))


def _adding(case: Case, model: Node, labels: Labels) -> partial[None]:
    pods = case.cluster.pods
    columns, row = pods.columns, case.cluster.nodes.rows[model.name]
    slots = np.flatnonzero((columns.rows == row) & columns.pinned & np.isfinite(columns.priority))
    # The new node gets its DaemonSets' pods too.
    daemons = [pods.at(slot) for slot in slots.tolist()]
    node = replace(
        model,
        name=_NEW,
        labels={**model.labels, **labels, HOSTNAME: _NEW},
        taints=tuple(filter(reserves_a_pool, model.taints)),
        unschedulable=False,
    )
    return partial(_join, node, [replace(d, uid=_NEW + d.uid, node_name=_NEW) for d in daemons])


def _update(node: Node, trial: Trial) -> None:
    trial.update(node)


def _join(node: Node, daemons: list[Pod], trial: Trial) -> None:
    trial.update(node)
    for pod in daemons:
        trial.update(pod)
