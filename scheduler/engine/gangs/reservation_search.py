"""Where a gang that does not fit would fit soonest, if nothing new came there."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from scheduler.engine.gangs.layout import Placer, Work
from scheduler.engine.gangs.roles import Role, most_that_fit
from scheduler.engine.preemption.evictions import overdue
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.plugin import Profile
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Indexes, Mask, Vector

#: Seconds after which to ask again for a reservation that nominated pods may have prevented.
#: Nothing else would wake the gang, since a pod that takes its nominated room frees none.
_NOMINEES_LAND = 30.0


class ReservationContext(NamedTuple):
    """What a reservation can count on, besides the pods that can end."""

    #: When a reservation last waited in vain on each node.
    lapsed: Mapping[str, float]
    #: The pods below this priority could be evicted, once the others have ended.
    preempts_below: float = -math.inf

    @classmethod
    def of(
        cls, lapsed: Mapping[str, float], profile: Profile, pods: Sequence[Pod], priority: int
    ) -> Self:
        """Under strict budgets any pod may turn out to be one that cannot be evicted."""
        able = profile.preemption and not profile.strict_budgets
        return cls(
            lapsed, priority if able and all(p.spec.may_preempt for p in pods) else -math.inf
        )


def reservation_for(
    placer: Placer,
    roles: Sequence[Role],
    needed: int,
    held: Mapping[str, str],
    outlook: ReservationContext,
) -> Work[dict[str, str]]:
    """Each member's node, by UID. Empty if they would not fit even once all pods end that can.

    `held` is where they have had room until now.
    """
    cluster, members = placer.cluster, [pod for role in roles for pod in role.members]
    ending = placer.fresh(
        lambda: _ending(placer.framework_for(members[0]), members[0], outlook.preempts_below)
    )
    top = max(pod.spec.priority for pod in members)
    with placer.trial() as trial:
        # More important nominees come whatever is reserved, and may end like any other pod.
        for nominee in [n for n in cluster.nominations if n.spec.priority > top and n.spec.can_end]:
            trial.withdraw_nomination(nominee.uid)
        if (yield from most_that_fit(placer, roles, ending)) < needed:
            return {}
        for order in (members, members[::-1]) if len(roles) > 1 else (members,):
            access = _Access(cluster, members, held, outlook.lapsed)
            if nodes := (yield from _in_order(placer, order, needed, access, ending)):
                return nodes
    return {}


def retry_without_reservation(cluster: Cluster) -> float:
    """The seconds after which to look again, where there was nothing to reserve."""
    return _NOMINEES_LAND if cluster.nominations else math.inf


def _ending(framework: Framework, member: Pod, below: float) -> Indexes:
    """The slots of the pods that can finish, are going or could be victims, but not of its gang."""
    cluster, columns = framework.cluster, framework.cluster.pods.columns
    mortal = columns.can_end | columns.preempted | np.isfinite(columns.due)
    mortal |= framework.victim_policy.candidates(below)
    mortal &= np.isfinite(columns.priority) & ~overdue(cluster)
    if member.spec.group:
        mortal[cluster.groups.staying(member.spec.group.key)] = False
    return np.flatnonzero(mortal)


class _Access:
    """Where a member may wait for room.

    Beside a nominee the gang may keep what it had and no more. Otherwise the nominee would have
    to evict more, or move, only because the gang is waiting.
    """

    def __init__(
        self,
        cluster: Cluster,
        members: Sequence[Pod],
        held: Mapping[str, str],
        lapsed: Mapping[str, float],
    ) -> None:
        self._nodes = nodes = cluster.nodes
        #: By node. The lower, the more promising.
        self.lapsed: Vector = np.full(nodes.size, -np.inf)
        for name in lapsed.keys() & nodes.rows.keys():
            self.lapsed[nodes.rows[name]] = lapsed[name]
        closed = {nominee.node_name for nominee in cluster.nominations}
        self._open = cluster.nodes.present & ~cluster.nodes.named(closed)
        self._had: dict[Hashable, list[str]] = defaultdict(list)
        for pod in members:
            if held.get(pod.uid) in closed:
                self._had[pod.spec.requests, pod.spec.priority].append(held[pod.uid])

    def nodes_for(self, pod: Pod) -> Mask:
        return self._open | self._nodes.named(self._had[pod.spec.requests, pod.spec.priority])

    def take(self, pod: Pod, node_name: str) -> None:
        if node_name in (had := self._had[pod.spec.requests, pod.spec.priority]):
            had.remove(node_name)


def _in_order(
    placer: Placer,
    members: Sequence[Pod],
    needed: int,
    access: _Access,
    ending: Callable[[], Indexes],
) -> Work[dict[str, str]]:
    nodes: dict[str, str] = {}
    with placer.trial() as trial:
        for pod in members:
            yield
            evaluation = placer.filter(pod)
            if not len(rows := evaluation.rows):
                rows = _soonest(placer, evaluation, access.nodes_for(pod), ending(), access.lapsed)
            if len(rows):
                nodes[pod.uid] = placer.tightest_of(pod, rows)
                access.take(pod, nodes[pod.uid])
                placer.put(trial, pod, nodes[pod.uid])
                if len(nodes) == needed:
                    return nodes
    return {}


def _soonest(
    placer: Placer, evaluation: Evaluation, nodes: Mask, ending: Indexes, lapsed: Vector
) -> Indexes:
    """The nodes that are short of the least, among those that the pods in `ending` keep short.

    One where a reservation has waited in vain comes last, since its pods do not end soon.
    """
    rows, nodes = placer.cluster.pods.columns.rows[ending], nodes.copy()
    short = np.zeros(len(nodes))
    for _, (_, rejected, relief, _) in evaluation.rejections:
        if rejected is None or relief is None:
            nodes &= False if rejected is None else ~rejected
        elif (rejected & nodes).any():
            excess, per_pod = relief()
            nodes &= ~rejected | (np.bincount(rows, per_pod[ending], len(nodes)) >= excess)
            excess = np.where(rejected & nodes, excess, 0).clip(0)
            short += excess / max(1, excess.max())
    nodes &= lapsed == lapsed.min(where=nodes, initial=np.inf)
    return np.flatnonzero(nodes & (short == short.min(where=nodes, initial=np.inf)))
