"""Cures that lie with the nodes: uncordon, repair, label, or add one."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis.taints import blocking, spell_taint
from scheduler.explain.fixes.case import Case
from scheduler.explain.fixes.change import Change, Cost
from scheduler.explain.fixes.lacks import wanted_by, what_is_lacking
from scheduler.model.node import HOSTNAME, Node
from scheduler.model.pod import Pod
from scheduler.model.record import Labels
from scheduler.model.resources import PODS
from scheduler.model.selectors import Requirement
from scheduler.model.taints import CORDON, marks_a_condition, reserves_a_pool
from scheduler.plugins.node_unschedulable import NodeUnschedulable
from scheduler.plugins.taint_toleration import TaintToleration
from scheduler.snapshot.objects import Json
from scheduler.state.trial import Trial
from scheduler.state.vectors import Mask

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
            summary = f"uncordon the node {node.name}, if whoever cordoned it is done"
            yield Change(summary, Cost.UNCORDON, alter=alter, node_patch=(node.name, _uncordon))


def _uncordon(node: Json) -> None:
    node["spec"]["unschedulable"] = False


def _label(case: Case) -> Iterator[Change]:
    """Only where a replica with the same rule runs, which proves that the node had the label.

    On any other node it would be a claim that nobody has checked, such as `compliance=pci`.
    """
    nodes, spec = case.cluster.nodes, case.pod.spec
    if nodes.selected_by(spec).any():
        return
    wanted = wanted_by(spec)
    hosts = {pod.node_name for pod in case.setting.replicas if wanted_by(pod.spec) == wanted}
    for node in case.nodes(nodes.named(hosts)):
        missing = [r for r in wanted if not r.accepts(node.labels.get(r.key))]
        labels = {
            r.key: min(r.values) for r in missing if r.operator == "In" and len(r.values) == 1
        }
        if missing and len(labels) == len(missing) and labels.keys().isdisjoint(node.labels):
            pairs = " ".join(sorted(f"{key}={value}" for key, value in labels.items()))
            yield Change(
                f"give the node {node.name}, where a replica runs, its label {pairs} back",
                Cost.REPAIR,
                alter=partial(_update, replace(node, labels={**node.labels, **labels})),
                node_patch=(node.name, partial(_add_labels, labels)),
            )
            return


def _add_labels(labels: Labels, node: Json) -> None:
    node["metadata"].setdefault("labels", {}).update(labels)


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
            lack = "" if key in case.setting.node_labels else f"No node has the label {key}."
            yield Change(f"{like} with a new {key}", Cost.ADD_DOMAIN, alter=alter, lack=lack)
    if not large.any():
        yield _add_made_to_measure(case, models)


def _add_made_to_measure(case: Case, models: Mask) -> Change:
    """`models` are the nodes that would do if they were larger."""
    spec, nodes = case.pod.spec, case.cluster.nodes
    nearest = case.nodes(case.nearest(models if models.any() else nodes.present))
    node = Node(
        name=_NEW,
        labels=_satisfying(wanted_by(spec), nearest[0].labels if nearest else {}),
        taints=(),
        unschedulable=False,
        allocatable=((PODS, 1), *spec.requests.actual),
        images={},
    )
    lack, needs = what_is_lacking(case, models)
    what = f"with {needs}" if needs else "that has room and admits the pod"
    if (number := case.setting.together) > 1:
        summary = f"add room for {number:,} members, each on a node {what}"
        return Change(summary, Cost.INVENT_NODE, alter=partial(_multiply, node, number), lack=lack)
    return Change(f"add a node {what}", Cost.INVENT_NODE, alter=partial(_update, node), lack=lack)


def _satisfying(wanted: Iterable[Requirement], labels: Labels) -> Labels:
    """Return the labels, changed so that they meet each requirement."""
    changed = {**labels, HOSTNAME: _NEW}
    for each in (each for each in wanted if not each.accepts(changed.get(each.key))):
        value = min(each.values, default="")
        if each.operator in ("NotIn", "DoesNotExist"):
            changed.pop(each.key, None)
        elif each.operator in ("Gt", "Lt") and value.removeprefix("-").isdecimal():
            changed[each.key] = str(int(value) + (1 if each.operator == "Gt" else -1))
        else:
            changed[each.key] = value
    return changed


def _multiply(node: Node, number: int, trial: Trial) -> None:
    for name in (f"{_NEW}{serial}" for serial in range(number)):
        trial.update(replace(node, name=name, labels={**node.labels, HOSTNAME: name}))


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
