"""Changes to the nodes: uncordon, repair, label, or add one."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import partial

from msgspec.structs import replace

from scheduler.diagnosis.devices.supply import offered, served_on
from scheduler.diagnosis.gangs.more_nodes import pinned_pods
from scheduler.diagnosis.spelling import nodes_meeting
from scheduler.diagnosis.taints import blocking, spell_taint
from scheduler.explain.fixes.change import Change, Cost
from scheduler.explain.fixes.context import Candidate
from scheduler.manifests.node_copies import slices_like, slices_of
from scheduler.model.amounts import spell_amount
from scheduler.model.node import HOSTNAME, Node
from scheduler.model.pod import PodSpec
from scheduler.model.record import ClusterObject, Labels
from scheduler.model.resources import PODS, is_extended
from scheduler.model.selectors import Requirement, all_of, int64
from scheduler.model.taints import CORDON, marks_a_condition, reserves_a_pool
from scheduler.model.words import some_of, spell_requirement
from scheduler.plugins.node_unschedulable import Cordoned
from scheduler.plugins.taint_toleration import UntoleratedTaint
from scheduler.snapshot.objects import Json
from scheduler.snapshot.view import record_of
from scheduler.state.vectors import Mask

#: No node can have this name.
_NEW = "(new)"
_MOST_NODES = 3
_MOST_COMPARED = 200


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield changes that restore, label or add a node."""
    # A fix makes at most one change to the cluster.
    if any(change.alters_cluster for change in candidate.changes):
        return
    yield from _restore(candidate)
    if candidate.keeps_intent:
        yield from _label(candidate)
        yield from () if candidate.context.past_limit else _add(candidate)


def _restore(candidate: Candidate) -> Iterator[Change]:
    nodes = candidate.cluster.nodes
    unhealthy = nodes.taints.map(lambda taints: any(map(marks_a_condition, taints or ()))) > 0
    out = (unhealthy | nodes.cordoned) & candidate.rejected_for(Cordoned, UntoleratedTaint)
    selected = out & nodes.selected_by(candidate.pod.spec)
    for node in candidate.nodes(candidate.nearest(selected if selected.any() else out))[
        :_MOST_NODES
    ]:
        conditions = [t for t in blocking(node.taints, ()) if marks_a_condition(t)]
        taints = tuple(taint for taint in node.taints if taint not in conditions)
        restored = [replace(node, unschedulable=False, taints=taints)]
        if troubles := [spell_taint(taint) for taint in conditions if taint != CORDON]:
            summary = f"bring the node {node.name} back into service: it has {', '.join(troubles)}"
            yield Change(summary, Cost.REPAIR, updates=restored)
        else:
            summary = f"uncordon the node {node.name}, if whoever cordoned it is done"
            yield Change(
                summary, Cost.UNCORDON, updates=restored, node_patch=(node.name, _uncordon)
            )


def _uncordon(node: Json) -> None:
    node["spec"]["unschedulable"] = False


def _label(candidate: Candidate) -> Iterator[Change]:
    """Yield a change that labels a node on which a replica runs, so that it once had the label.

    On any other node it would be a claim that nobody has checked, such as `compliance=pci`.
    """
    nodes, spec = candidate.cluster.nodes, candidate.pod.spec
    if nodes.selected_by(spec).any():
        return
    wanted = _wanted_by(spec)
    hosts = {pod.node_name for pod in candidate.context.replicas if _wanted_by(pod.spec) == wanted}
    for node in candidate.nodes(nodes.named(hosts)):
        missing = [r for r in wanted if not r.accepts(node.labels.get(r.key))]
        labels = {
            r.key: min(r.values) for r in missing if r.operator == "In" and len(r.values) == 1
        }
        if missing and len(labels) == len(missing) and labels.keys().isdisjoint(node.labels):
            pairs = " ".join(sorted(f"{key}={value}" for key, value in labels.items()))
            yield Change(
                f"give the node {node.name}, where a replica runs, its label {pairs} back",
                Cost.REPAIR,
                updates=[replace(node, labels={**node.labels, **labels})],
                node_patch=(node.name, partial(_add_labels, labels)),
            )
            return


def _add_labels(labels: Labels, node: Json) -> None:
    node["metadata"].setdefault("labels", {}).update(labels)


def _add(candidate: Candidate) -> Iterator[Change]:
    nodes, spec = candidate.cluster.nodes, candidate.pod.spec
    usable = nodes.taints.map(
        lambda taints: all(map(marks_a_condition, blocking(taints or (), spec.tolerations)))
    )
    models = (usable > 0) & nodes.selected_by(spec)
    large = models.copy()
    for name, amount in spec.requests.actual:
        large &= offered(candidate.cluster, name) >= amount
    for model in candidate.nodes(candidate.nearest(large & candidate.with_devices))[:_MOST_NODES]:
        like = f"add a node like {model.name}"
        yield Change(like, Cost.ADD_NODE, updates=_copy_of(candidate, model, {}))
        keys = {term.topology_key for term in spec.pod_affinity.forbidden}
        keys |= {constraint.topology_key for constraint in spec.spread if constraint.hard}
        for key in sorted(keys - {HOSTNAME}):
            copy = _copy_of(candidate, model, {key: _NEW})
            lack = "" if key in candidate.context.node_labels else f"No node has the label {key}."
            yield Change(f"{like} with a new {key}", Cost.ADD_DOMAIN, updates=copy, missing=lack)
    if not large.any():
        yield _add_new_kind(candidate, models)


def _add_new_kind(candidate: Candidate, models: Mask) -> Change:
    """Return a change that adds a node made to suit the pod. `models` would do if larger."""
    spec, nodes = candidate.pod.spec, candidate.cluster.nodes
    nearest = candidate.nodes(candidate.nearest(models if models.any() else nodes.present))
    lack, needs = _what_is_missing(candidate, models)
    if (labels := _satisfying(_wanted_by(spec), nearest[0].labels if nearest else {})) is None:
        # No node could have such labels. The change does nothing, and only says what is missing.
        return Change("", Cost.ADD_NODE_KIND, missing=lack)
    node = Node(
        name=_NEW,
        labels=labels,
        taints=(),
        unschedulable=False,
        allocatable=((PODS, 1), *spec.requests.actual),
        images={},
    )
    what = f"with {needs}" if needs else "that has room and admits the pod"
    if (number := candidate.context.pods_at_once) <= 1:
        return Change(f"add a node {what}", Cost.ADD_NODE_KIND, updates=[node], missing=lack)
    names = (f"{_NEW}{serial}" for serial in range(number))
    copies = [replace(node, name=name, labels={**node.labels, HOSTNAME: name}) for name in names]
    summary = f"add room for {number:,} members, each on a node {what}"
    return Change(summary, Cost.ADD_NODE_KIND, updates=copies, missing=lack)


def _satisfying(wanted: Collection[Requirement], labels: Labels) -> Labels | None:
    """Return the labels, changed so that they meet every requirement. None if none could."""
    changed = {**labels, HOSTNAME: _NEW}
    for key in {each.key for each in wanted}:
        rules = [each for each in wanted if each.key == key]
        named = sorted(value for each in rules for value in each.values)
        near = [str(int(n) + step) for n in named if int64(n) is not None for step in (1, -1)]
        for value in (changed.pop(key, None), None, *named, *near, ""):
            if all(each.accepts(value) for each in rules):
                changed |= {} if value is None else {key: value}
                break
        else:
            return None
    return changed


def _copy_of(candidate: Candidate, model: Node, labels: Labels) -> list[ClusterObject]:
    """Return a healthy copy of a node with these labels added, its slices and its daemons."""
    node = replace(
        model,
        name=_NEW,
        labels={**model.labels, **labels, HOSTNAME: _NEW},
        taints=tuple(filter(reserves_a_pool, model.taints)),
        unschedulable=False,
    )
    daemons = pinned_pods(candidate.cluster, model.name)
    slices = slices_like(slices_of(model.name, candidate.context.view.snapshot), _NEW)
    pods = (replace(pod, uid=_NEW + pod.uid, node_name=_NEW) for pod in daemons)
    return [node, *map(record_of, slices), *pods]


def _wanted_by(spec: PodSpec) -> frozenset[Requirement]:
    """Return what a pod requires of a node's labels. Of several terms, the first will do."""
    terms = spec.node_affinity.required or ()
    return all_of([spec.node_selector, *(term.labels for term in terms[:1])]).requirements


def _what_is_missing(candidate: Candidate, usable: Mask) -> tuple[str, str]:
    """Return sentences that say what no node has, and what a new node would need.

    `usable` are the nodes that the pod selects and tolerates, none of which is large enough.
    """
    nodes, spec = candidate.cluster.nodes, candidate.pod.spec
    if not len(nodes):
        return "The cluster has no nodes.", ""
    wanted = sorted(_wanted_by(spec), key=spell_requirement)
    labels = [] if usable.any() else list(map(spell_requirement, wanted))
    sentences = []
    if not nodes.selected_by(spec).any():
        sentences = [_no_label(candidate, r) for r in wanted if not nodes_meeting(nodes, r).any()]
        if not sentences:
            together = f"has {' and '.join(labels)} together" if len(labels) > 1 else ""
            sentences = [f"No node {together or 'meets its node affinity'}."]
    elif not usable.any():
        sentences = ["The pod tolerates no node that it selects."]
    among = usable if usable.any() else nodes.present
    amounts = []
    for name, amount in spec.requests.actual:
        column = offered(candidate.cluster, name)
        if (most := column[among].max()) < amount:
            amounts.append(asked := f"{spell_amount(name, amount)} {name}")
            which = "No node that the pod can use"
            if (largest := column[nodes.present].max()) < amount:
                which, most = "No node", largest
            if is_extended(name) and not column.any():
                source = "driver" if served_on(candidate.cluster, name).any() else "device plugin"
                why = f"if one has the hardware, its {source} is not offering it"
                sentences.append(f"No node has {name}; {why}.")
            elif most:
                sentences.append(f"{which} has {asked}; the most is {spell_amount(name, most)}.")
            else:
                sentences.append(f"{which} has {name}.")
    if not sentences:
        amounts = [f"{spell_amount(name, n)} {name}" for name, n in spec.requests.actual]
        sentences = [f"No node that the pod can use has {' and '.join(amounts)} together."]
    return " ".join(sentences), " and ".join([*labels, *amounts])


def _no_label(candidate: Candidate, requirement: Requirement) -> str:
    """Return a sentence that no node meets it, with the values they have, the nearest first."""
    values = sorted(each or '""' for each in candidate.context.node_labels.get(requirement.key, ()))
    alike = get_close_matches(min(requirement.values, default=""), values[:_MOST_COMPARED])
    others = f"; nodes have {some_of(dict.fromkeys([*alike, *values]))}" if values else ""
    return f"No node has {spell_requirement(requirement)}{others}."
