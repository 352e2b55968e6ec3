"""`minResources`: a gang whose first member makes the others starts only with room for all."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.engine.gangs.gang import Gang, timeout_of
from scheduler.engine.gangs.roles import free_without
from scheduler.framework.domain_rules import rules_of
from scheduler.framework.runner import Framework
from scheduler.model import wire
from scheduler.model.pod import Pod, PodSpec, total_requests
from scheduler.model.resources import PODS, Requests
from scheduler.model.taints import Taints, repels, reserves_a_pool
from scheduler.model.topology import domain_word
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask, Vector

#: The seconds for which promises to other namespaces, however many, hold a gang back.
PROMISE_WAIT = 60.0
_ANY_TAINT = (wire.Toleration(operator="Exists"),)


class MinResourcesShortage(NamedTuple):
    """The resources of which the cluster has less available than a gang's `minResources`."""

    resources: list[str]
    #: Seconds until room that is promised to another gang no longer is. Infinite if none is.
    retry_in: float = math.inf
    #: Whether that gang is another namespace's.
    elsewhere: bool = False
    #: The word for the domain that it requires, if the cluster has enough but no one domain has.
    within: str = ""

    def __str__(self) -> str:
        lacking = " and ".join(self.resources)
        if self.within:
            return f"the best {self.within} has less {lacking} free than its minResources"
        if self.retry_in == math.inf:
            return f"the cluster has less {lacking} free than its minResources"
        bound = (
            f", which holds this one back for at most {PROMISE_WAIT:g} s" if self.elsewhere else ""
        )
        return (
            f"the cluster has the {lacking} for its minResources, but some is promised to a gang "
            f"that has just started{bound}"
        )


def shortage(
    framework: Framework, gang: Gang, max_wait: float = PROMISE_WAIT
) -> MinResourcesShortage | None:
    """Return what the cluster lacks for a gang's `minResources`, or None.

    It sums over nodes, since the sizes of the missing members are not known. Promises to other
    namespaces hold for `max_wait` more seconds.
    """
    if not (wanted := _wanted(gang)):
        return None
    free = {name: _free(framework, gang, name).sum() for name in wanted}
    # In a full cluster, this spares each waiting gang a look at every running one.
    if short := [name for name in wanted if free[name] < wanted[name]]:
        return MinResourcesShortage(short)
    cluster = framework.cluster
    for rule in rules_of(cluster, framework.profile.gang_args, gang.waiting[0].spec.group):
        if rule.binds_all and rule.label in cluster.nodes.label_keys:
            shares = shares_by_domain(framework, gang, rule.label)
            best = np.min(list(shares.values()), axis=0).argmax()
            if short := [name for name in wanted if shares[name][best] < 1]:
                return MinResourcesShortage(short, within=domain_word(rule.label))
    for elsewhere in (False, True) if max_wait > 0 else (False,):
        promised, retry_in = _promised(framework, gang, anywhere=elsewhere)
        if short := [name for name in wanted if free[name] - promised[name] < wanted[name]]:
            retry_in = min(retry_in, max_wait) if elsewhere else retry_in
            return MinResourcesShortage(short, retry_in, elsewhere)
    return None


def shares_by_domain(framework: Framework, gang: Gang, label: str) -> dict[str, Vector]:
    """Return by resource what part of `minResources` each domain of a label has, up to 1.

    It is empty unless the gang has yet to start, and its waiting members ask for less.
    """
    column, shares = framework.cluster.nodes.label(label), {}
    for name, amount in _wanted(gang).items():
        free = column.totals(_free(framework, gang, name), column.filled)
        shares[name] = np.minimum(free / amount, 1)
    return shares


def _wanted(gang: Gang) -> dict[str, int]:
    if gang.placed_or_done or gang.pod_group is None or not gang.pod_group.min_resources:
        return {}
    present = total_requests(gang.waiting)
    # What the waiting members ask for themselves is judged node by node, which is better.
    return {name: n for name, n in gang.pod_group.min_resources if n > present[name]}


def _free(framework: Framework, gang: Gang, name: str) -> Vector:
    cluster, first = framework.cluster, gang.waiting[0]
    if cluster.team_of(first):
        first = first.as_entitled(with_members_to_come(framework, gang)[0].entitled_to)
    victims = None
    if framework.profile.preemption and first.spec.may_preempt:
        victims = np.flatnonzero(framework.victim_policy.candidates(first, gang.priority))
    free = free_without(framework, name, cluster.standing(first, gang.priority), victims)
    return np.where(_in_bounds(cluster, first), free.clip(0), 0.0)


def with_members_to_come(framework: Framework, gang: Gang) -> list[Pod]:
    """Return the members that a team's gang needs, and one for the rest of its `minResources`.

    They are entitled if the team's guarantee holds them all.
    """
    first, present = gang.waiting[0], total_requests(gang.needed)
    if not (framework.cluster.team_of(first) and (wanted := _wanted(gang))):
        return gang.needed
    rest = tuple((name, n - present[name]) for name, n in wanted.items() if name != PODS)
    spec = PodSpec(first.spec.scheduler_name, gang.priority, requests=Requests(rest))
    spec = replace(spec, tolerations=_ANY_TAINT, group=first.spec.group)
    job = [*gang.needed, replace(first, uid=f"{first.uid} and the rest", spec=spec)]
    return framework.teams.entitled(job) or [pod.as_entitled(()) for pod in job]


def _in_bounds(cluster: Cluster, pod: Pod) -> Mask:
    """Return the nodes whose room counts: not cordoned, ailing, leaving or the control plane's.

    Members that do not exist yet may tolerate any pool's taint, but hardly another that `pod` does
    not.
    """

    def closed(taints: Taints | None) -> bool:
        system = tuple(taint for taint in taints or () if not reserves_a_pool(taint))
        return repels(system, pod.spec.tolerations)

    nodes = cluster.nodes
    return nodes.present & ~nodes.cordoned & ~(nodes.taints.map(closed) > 0)


def _promised(framework: Framework, gang: Gang, *, anywhere: bool) -> tuple[Counter[str], float]:
    """Return what new gangs will still ask for, which no other may count on, and for how long."""
    groups, now = framework.cluster.groups, framework.cluster.clock()
    promised: Counter[str] = Counter()
    retry_in, standing = math.inf, framework.cluster.standing(gang.waiting[0], gang.priority)
    for key in (key for key in groups.placed if anywhere or key.namespace == gang.key.namespace):
        if not ((pod_group := groups.declared.get(key.pod_group)) and pod_group.min_resources):
            continue
        members = groups.members(key)
        started = min((now if p.started is None else p.started for p in members), default=-math.inf)
        left = started + timeout_of(pod_group, framework.profile.gang_args) - now
        if left > 0 and framework.cluster.standing(members[0]).holds_against(standing):
            promised += Counter(dict(pod_group.min_resources)) - total_requests(members)
            retry_in = min(retry_in, left)
    return promised, retry_in
