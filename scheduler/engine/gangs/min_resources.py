"""`minResources`: a gang whose first member makes the others starts only with room for all."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scheduler.engine.framework import Framework
from scheduler.engine.gangs.gang import Gang, timeout_of
from scheduler.model.pod import Pod
from scheduler.model.resources import PODS
from scheduler.model.taints import Taints, repels
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask

#: Pods that do not exist yet may tolerate any pool's taint, but hardly these.
_OUT_OF_BOUNDS = ("node.kubernetes.io/", "node-role.kubernetes.io/control-plane")


class Shortage(NamedTuple):
    resources: list[str]
    #: Seconds until room that is promised to another gang no longer is.
    retry_in: float


def shortage(framework: Framework, gang: Gang) -> Shortage | None:
    """A sum over nodes, since the sizes of the missing members are not known."""
    if gang.settled or gang.terms is None or not gang.terms.min_resources:
        return None
    present = _requests(gang.waiting)
    # What the waiting members ask for themselves is judged node by node, which is better.
    wanted = {name: amount for name, amount in gang.terms.min_resources if amount > present[name]}
    if not wanted:
        return None
    free = {name: _free(framework, gang, name) for name in wanted}
    # In a full cluster, this spares each waiting gang a look at every running one.
    if short := [name for name in wanted if free[name] < wanted[name]]:
        return Shortage(short, math.inf)
    promised, retry_in = _promised(framework, gang.priority)
    short = [name for name in wanted if free[name] - promised[name] < wanted[name]]
    return Shortage(short, retry_in) if short else None


def _free(framework: Framework, gang: Gang, name: str) -> float:
    cluster, first = framework.cluster, gang.waiting[0]
    free = cluster.resources[name].free
    for held in cluster.nominations.held_against(gang.priority, name):
        free = free - held
    if framework.profile.preemption and first.spec.may_preempt:
        columns = cluster.pods.columns
        lower = np.flatnonzero(columns.priority < gang.priority)
        free = free + np.bincount(columns.rows[lower], columns.requests(name)[lower], len(free))
    return float(free.clip(0)[_in_bounds(cluster, first)].sum())


def _in_bounds(cluster: Cluster, pod: Pod) -> Mask:
    def closed(taints: Taints | None) -> bool:
        system = tuple(taint for taint in taints or () if taint.key.startswith(_OUT_OF_BOUNDS))
        return repels(system, pod.spec.tolerations)

    nodes = cluster.nodes
    return nodes.present & ~nodes.cordoned & ~(nodes.taints.map(closed) > 0)


def _promised(framework: Framework, priority: int) -> tuple[Counter[str], float]:
    """What gangs that have just started will still ask for. Two must not count on the same room."""
    groups, now = framework.cluster.groups, framework.cluster.clock()
    promised: Counter[str] = Counter()
    retry_in = math.inf
    for key in groups.placed:
        if not ((terms := groups.declared.get(key[:2])) and terms.min_resources):
            continue
        members = groups.members(key)
        started = min((now if p.started is None else p.started for p in members), default=-math.inf)
        left = started + timeout_of(terms, framework.profile.gang_args) - now
        if left > 0 and members[0].spec.priority >= priority:
            promised += Counter(dict(terms.min_resources)) - _requests(members)
            retry_in = min(retry_in, left)
    return promised, retry_in


def _requests(pods: Iterable[Pod]) -> Counter[str]:
    total: Counter[str] = Counter()
    for pod in pods:
        total.update(dict(pod.spec.requests.actual) | {PODS: 1})
    return total
