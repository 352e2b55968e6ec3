"""The fewest copies of one node with which a gang would start, and evict nobody."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis.taints import blocking
from scheduler.manifests.node_copies import MOST_NEW_NODES, nodes_like
from scheduler.model.node import ZONE, Node
from scheduler.model.pod import Pod
from scheduler.model.resources import PODS, is_extended
from scheduler.model.taints import marks_a_condition
from scheduler.snapshot.gang_decisions import GangDecider, GangDecision, role_of
from scheduler.snapshot.objects import Ref, Snapshot
from scheduler.snapshot.view import record_of
from scheduler.state.cluster import Cluster
from scheduler.state.trial import Trial

# Both arbitrary. Once one kind of node does, others are tried only for a small gang.
_MOST_MODELS, _SMALL = 3, 64


class MoreNodes(NamedTuple):
    number: int
    like: str


def fewest_nodes(
    decider: GangDecider, snapshot: Snapshot, decision: GangDecision
) -> MoreNodes | None:
    """None where the gang lacks something else, or no one kind of node gives all that it lacks."""
    if decision.state != "DoesNotFit":
        return None

    def with_more(like: str, number: int) -> GangDecision:
        with Trial(decider.cluster) as trial:
            add_nodes(decider.cluster, snapshot, MoreNodes(number, like), trial)
            return decider.decide(decision.gang.waiting)

    found = []
    for model in _models(decider.cluster, decision):
        guess = math.ceil(decision.lacking / _holds(model, decision)) if decision.stuck else 1
        if number := _fewest(partial(with_more, model.name), decision, guess):
            found.append(MoreNodes(number, model.name))
            if number == 1 or len(decision.gang.waiting) > _SMALL:
                break
    return min(found, key=lambda more: more.number, default=None)


def add_nodes(cluster: Cluster, snapshot: Snapshot, more: MoreNodes, trial: Trial) -> None:
    """As `simulate --add-nodes` makes them, each with its DaemonSet and static pods."""
    columns, row = cluster.pods.columns, cluster.nodes.rows[more.like]
    slots = np.flatnonzero((columns.rows == row) & columns.pinned & np.isfinite(columns.priority))
    daemons = [pod for pod in map(cluster.pods.at, slots.tolist()) if _is_a_daemon(pod, snapshot)]
    for manifest in nodes_like(more.like, more.number, snapshot):
        trial.update(record_of(manifest))
        for pod in daemons if manifest.kind == "Node" else ():
            trial.update(replace(pod, uid=f"{manifest.name}/{pod.uid}", node_name=manifest.name))


def _is_a_daemon(pinned: Pod, snapshot: Snapshot) -> bool:
    """Or a static pod, as against one that merely selects its node by name."""
    if (manifest := snapshot.get(Ref("Pod", pinned.namespace, pinned.name))) is None:
        return not pinned.spec.group  # A simulation made it.
    return bool((owner := manifest.controller) and owner.kind in ("DaemonSet", "Node"))


def _fewest(
    with_more: Callable[[int], GangDecision], before: GangDecision, guess: int
) -> int | None:
    """Each try is a whole decision, so it goes by what the last one gained. Two usually do."""
    most = min(MOST_NEW_NODES, before.gang.missing) if before.stuck else MOST_NEW_NODES
    too_few, enough = 0, min(guess, most)
    while (after := with_more(enough)).state != "Fits":
        if enough == most:
            return None
        too_few, gain = enough, before.lacking - after.lacking
        if after.short_of or after.starts:
            enough *= 2
        elif gain > 0 and before.stuck:
            enough = math.ceil(enough * before.lacking / gain)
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


def _models(cluster: Cluster, decision: GangDecision) -> Iterator[Node]:
    """One of each kind that could take the stuck members: no idle devices, then the roomiest."""
    nodes = cluster.nodes
    samples = list({role_of(pod): pod for pod in decision.stuck}.values())
    suitable = nodes.present.copy()
    for name in decision.short_of:
        suitable &= cluster.resources[name].allocatable > 0
    for pod in samples:
        suitable &= nodes.selected_by(pod.spec)
        for name, amount in pod.spec.requests.actual:
            suitable &= cluster.resources[name].allocatable >= amount
    wanted = {*decision.short_of, *(name for p in samples for name, _ in p.spec.requests.actual)}
    hosts = [*decision.nodes.values(), *(p.node_name for p in _placed(cluster, decision))]
    zones = Counter(node.labels.get(ZONE) for node in map(nodes.get, hosts) if node)
    kinds: dict[object, Node] = {}
    for node in sorted(map(nodes.by_row.__getitem__, np.flatnonzero(suitable).tolist()), key=_name):
        if _admits(node, samples or decision.gang.waiting[:1]):
            kinds.setdefault((node.allocatable, node.labels.get(ZONE)), node)

    def idle(node: Node) -> bool:
        return any(is_extended(n) and has and n not in wanted for n, has in node.allocatable)

    plain = [node for node in kinds.values() if not idle(node)] or list(kinds.values())
    plain.sort(key=lambda node: (-_holds(node, decision), -zones[node.labels.get(ZONE)]))
    return iter(plain[:_MOST_MODELS])


def _placed(cluster: Cluster, decision: GangDecision) -> list[Pod]:
    return cluster.groups.members(decision.gang.key)


def _name(node: Node) -> str:
    return node.name


def _admits(node: Node, pods: Sequence[Pod]) -> bool:
    """A copy is healthy, whatever ails the node."""
    return all(
        marks_a_condition(t) for p in pods for t in blocking(node.taints, p.spec.tolerations)
    )


def _holds(node: Node, decision: GangDecision) -> int:
    """At most how many like the first stuck member it takes when empty."""
    if not decision.stuck:
        return 1
    room, needs = dict(node.allocatable), ((PODS, 1), *decision.stuck[0].spec.requests.actual)
    return max(1, min(room.get(name, 0) // amount for name, amount in needs if amount))
