"""The fewest copies of one node with which a gang would start, and evict nobody."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis.devices.supply import most_by_devices, offered, served_on
from scheduler.diagnosis.gangs.domains import required_of
from scheduler.diagnosis.taints import blocking
from scheduler.diagnosis.teams import team_status_of_gang
from scheduler.manifests.node_copies import MOST_NEW_NODES, nodes_like
from scheduler.model.node import ZONE, Node
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.model.resources import PODS, is_extended
from scheduler.model.taints import marks_a_condition
from scheduler.snapshot.gang_decisions import GangDecider, GangDecision, role_of
from scheduler.snapshot.objects import Ref, Snapshot
from scheduler.snapshot.view import record_of
from scheduler.state.cluster import Cluster
from scheduler.state.trial import Trial
from scheduler.state.vectors import Vector

# Both arbitrary. Once one kind of node does, others are tried only for a small gang.
_MOST_MODELS, _SMALL = 3, 64


class MoreNodes(NamedTuple):
    """A number of new nodes, and the name of the node that they are copies of."""

    number: int
    like: str


def fewest_nodes(
    decider: GangDecider, snapshot: Snapshot, decision: GangDecision
) -> MoreNodes | None:
    """Return the fewest new nodes that let a gang start, or None if no one kind of node does."""
    # A copy is in the domain of its model.
    if decision.state != "DoesNotFit" or decision.too_few_domains:
        return None
    if (team := team_status_of_gang(decider, decision)) and team.past_limit:
        return None

    def with_more(like: str, number: int) -> GangDecision:
        with Trial(decider.cluster) as trial:
            for record in new_records(decider.cluster, snapshot, MoreNodes(number, like)):
                trial.update(record)
            return decider.decide(decision.gang.waiting)

    found = []
    for model, holds in _nodes_to_copy(decider, decision):
        guess = math.ceil(decision.shortfall / holds) if decision.stuck else 1
        if number := _fewest(partial(with_more, model.name), decision, guess):
            found.append(MoreNodes(number, model.name))
            if number == 1 or len(decision.gang.waiting) > _SMALL:
                break
    return min(found, key=lambda more: more.number, default=None)


def new_records(cluster: Cluster, snapshot: Snapshot, more: MoreNodes) -> Iterator[ClusterObject]:
    """Yield the nodes that `simulate --add-nodes` makes, and their DaemonSet and static pods."""
    daemons = [pod for pod in pinned_pods(cluster, more.like) if _is_a_daemon(pod, snapshot)]
    for manifest in nodes_like(more.like, more.number, snapshot):
        yield record_of(manifest)
        for pod in daemons if manifest.kind == "Node" else ():
            yield replace(pod, uid=f"{manifest.name}/{pod.uid}", node_name=manifest.name)


def pinned_pods(cluster: Cluster, node_name: str) -> list[Pod]:
    """Return the pods on a node that could run on no other."""
    columns, row = cluster.pods.columns, cluster.nodes.rows[node_name]
    slots = np.flatnonzero((columns.rows == row) & columns.pinned & np.isfinite(columns.priority))
    return [cluster.pods.at(slot) for slot in slots.tolist()]


def _is_a_daemon(pinned: Pod, snapshot: Snapshot) -> bool:
    """Whether it is a DaemonSet's or a static pod, and does not merely select its node by name."""
    if (manifest := snapshot.get(Ref("Pod", pinned.namespace, pinned.name))) is None:
        return not pinned.spec.group  # A simulation made it.
    return bool((owner := manifest.controller) and owner.kind in ("DaemonSet", "Node"))


def _fewest(
    with_more: Callable[[int], GangDecision], before: GangDecision, guess: int
) -> int | None:
    """Search for the number. Each try is a whole decision, so it extrapolates from the last."""
    most = min(MOST_NEW_NODES, before.gang.missing) if before.stuck else MOST_NEW_NODES
    too_few, enough = 0, min(guess, most)
    while (after := with_more(enough)).state != "Fits":
        if enough == most:
            return None
        too_few, gain = enough, before.shortfall - after.shortfall
        if after.short_of or after.starts:
            enough *= 2
        elif gain > 0 and before.stuck:
            enough = math.ceil(enough * before.shortfall / gain)
        else:
            enough += after.gang.missing
            most = min(most, enough)
        enough = min(most, enough)
    middle = enough - 1
    while middle > too_few:
        if with_more(middle).state == "Fits":
            enough = middle
        else:
            too_few = middle
        middle = (too_few + enough) // 2
    return enough


def _nodes_to_copy(decider: GangDecider, decision: GangDecision) -> list[tuple[Node, int]]:
    """Return a node of each kind that suits the stuck members: no idle devices, roomiest first.

    Each comes with at most how many pods like the first stuck member it takes when empty.
    """
    cluster, nodes = decider.cluster, decider.cluster.nodes
    samples = list({role_of(pod): pod for pod in decision.stuck}.values())
    suitable = nodes.present.copy()
    for name in decision.short_of:
        suitable &= offered(cluster, name) > 0
    for pod in samples:
        suitable &= nodes.selected_by(pod.spec)
        suitable &= _capacity(decider, pod) >= 1
    holds = _capacity(decider, decision.stuck[0]) if decision.stuck else np.ones(nodes.size)
    wanted = {*decision.short_of, *(name for p in samples for name, _ in p.spec.requests.actual)}
    placed = cluster.groups.members(decision.gang.key)
    hosts = [*decision.nodes.values(), *(pod.node_name for pod in placed)]
    required = {rule.label for rule in required_of(decider.framework_for, decision.gang.waiting)}
    for label in required:
        suitable &= nodes.label(label).filled
    labels = ZONE, *sorted(required)

    def domain(node: Node) -> tuple[str | None, ...]:
        return tuple(map(node.labels.get, labels))

    near = Counter(domain(node) for node in map(nodes.get, hosts) if node)
    kinds: dict[object, Node] = {}
    candidates = (nodes.by_row[row] for row in np.flatnonzero(suitable).tolist())
    tolerations = [pod.spec.tolerations for pod in samples or decision.gang.waiting[:1]]
    for node in sorted(candidates, key=lambda node: node.name):
        # A copy is healthy, whatever the condition of the node.
        if all(marks_a_condition(t) for each in tolerations for t in blocking(node.taints, each)):
            kind = node.allocatable, domain(node), holds[nodes.rows[node.name]]
            kinds.setdefault(kind, node)

    def idle(node: Node) -> bool:
        return any(is_extended(n) and has and n not in wanted for n, has in node.allocatable)

    plain = [node for node in kinds.values() if not idle(node)] or list(kinds.values())
    plain.sort(key=lambda node: (-holds[nodes.rows[node.name]], -near[domain(node)]))
    if required:  # A copy is in the domain of its model, and the best domain lacks least.
        plain.sort(key=lambda node: -near[domain(node)])
    return [(node, int(holds[nodes.rows[node.name]])) for node in plain[:_MOST_MODELS]]


def _capacity(decider: GangDecider, pod: Pod) -> Vector:
    """Return at most how many such pods each node takes when empty."""
    most = most_by_devices(decider.framework_for(pod), pod)
    most = np.minimum(most, np.maximum(1, offered(decider.cluster, PODS)))
    for name, amount in pod.spec.requests.actual:
        if amount:
            counted = decider.cluster.resources[name].allocatable // amount
            most = np.where(served_on(decider.cluster, name), most, np.minimum(most, counted))
    return most
