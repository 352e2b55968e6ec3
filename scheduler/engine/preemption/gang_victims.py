"""What evictions would do to running gangs."""

from collections.abc import Iterable, Sequence
from itertools import chain, compress

import numpy as np

from scheduler.engine.preemption.victims import EvictionCosts, position_in_run
from scheduler.framework.runner import Framework
from scheduler.framework.victims import BORROWER, BORROWING_GANG
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.state.vectors import Mask


class RunningGangs:
    """Which members of running gangs a plan on one node may evict, and at what cost.

    A gang can spare its members past `minMember`, or all or none of them if its disruption mode
    says so. A gang that breaks goes whole, and ranks as the least important member that it needs.
    """

    def __init__(
        self, framework: Framework, preemptor: Pod, unprotected: Mask, below: float
    ) -> None:
        """`unprotected` marks, by slot, the pods that could be evicted if they ranked `below`."""
        self._cluster = cluster = framework.cluster
        self._below = below
        self._priority = priority = framework.victim_policy.ranks(preemptor)
        placed, columns = cluster.groups.placed, cluster.pods.columns
        counts = np.fromiter(map(len, placed.values()), np.intp, len(placed))
        slots = np.fromiter(chain.from_iterable(placed.values()), np.intp, counts.sum())
        gangs = np.repeat(np.arange(len(placed)), counts)
        staying = np.isinf(columns.due[slots]) & ~columns.preempted[slots]
        slots, gangs = slots[staying], gangs[staying]
        order = np.lexsort([-columns.started[slots], priority[slots], gangs])
        slots, gangs = slots[order], gangs[order]
        self._sizes = sizes = np.bincount(gangs, minlength=len(placed))
        spare = (sizes - np.fromiter(cluster.groups.kept.values(), np.intp)).clip(0)
        own_key = preemptor.spec.group.key if preemptor.spec.group else None
        own = np.fromiter((key == own_key for key in placed), np.bool_)
        spare[own] = 0
        self._ranks = np.full(len(placed), np.inf)
        least_needed = position_in_run(gangs) == spare[gangs]
        self._ranks[gangs[least_needed]] = priority[slots[least_needed]]
        refusing = np.bincount(gangs, ~unprotected[slots], len(placed)) > 0
        breakable = ~own & ~refusing & (self._ranks < below)

        # On each node, a gang can spare so many of the members that it ranks no lower than.
        shares = gangs * cluster.nodes.size + columns.rows[slots]
        order = np.argsort(shares, kind="stable")
        self._slots, self._gangs = slots, gangs = slots[order], gangs[order]
        self._needed = needed = position_in_run(shares[order]) >= spare[gangs]
        needed |= priority[slots] > self._ranks[gangs]
        needed |= np.isin(
            slots, [*chain(*map(cluster.groups.needed_by_tasks, compress(placed, spare)))]
        )
        evictable = unprotected & (priority < below)
        #: Evicting any of these on one node breaks no gang.
        self._harmless = evictable.copy()
        self._harmless[slots[needed]] = False
        #: The harmless pods, and any member of a gang that can spare some. Too many would break it.
        self.risky = evictable.copy()
        self.risky[slots[spare[gangs] == 0]] = False
        #: The harmless, and the members of gangs that may be broken.
        self.permitted = self._harmless.copy()
        self.permitted[slots[breakable[gangs]]] = True

    def costs(self, alone: EvictionCosts, *, by_node: bool) -> EvictionCosts:
        """Return what each eviction costs, given that a needed member takes its gang with it.

        `by_node` counts only what the gang has on the member's node.
        """
        slots, gangs = self._slots[self._needed], self._gangs[self._needed]
        priority, pods = alone.priority.copy(), np.ones(len(alone.priority))
        ranks = np.where(self._ranks == BORROWER, BORROWING_GANG, self._ranks)
        priority[slots], pods[slots] = ranks[gangs], self._sizes[gangs]
        if by_node:
            return alone._replace(priority=priority)
        units = np.arange(len(pods))
        units[slots] = len(pods) + gangs
        if (scarce := alone.scarce) is not None:
            totals = np.bincount(self._gangs, scarce[self._slots], len(self._sizes))
            scarce = scarce.copy()
            scarce[slots] = totals[gangs]
        return alone._replace(priority=priority, scarce=scarce, gangs=(units, pods))

    def broken_by(self, victims: Sequence[Pod]) -> list[GroupKey]:
        """Return the gangs that must go whole if these pods do."""
        cluster, lost = self._cluster, by_gang(victims)
        priority = self._priority
        return [
            key
            for key, pods in lost.items()
            # A member that outranks the preemptor can be evicted only for its gang's low rank.
            if priority[cluster.pods.slots_of(pod.uid for pod in pods)].max() >= self._below
            or cluster.groups.is_broken_without(key, pods)
        ]

    def rule_out(self, keys: Sequence[GroupKey]) -> None:
        """Stop permitting the evictions that would break these gangs."""
        for slots in map(self._cluster.groups.staying, keys):
            self.permitted[slots] = self._harmless[slots]


def by_gang(victims: Iterable[Pod]) -> dict[GroupKey, list[Pod]]:
    """Return the victims that are in a gang and not going already, by its key."""
    members: dict[GroupKey, list[Pod]] = {}
    for pod in victims:
        if pod.spec.group and not (pod.terminating or pod.preempted):
            members.setdefault(pod.spec.group.key, []).append(pod)
    return members
