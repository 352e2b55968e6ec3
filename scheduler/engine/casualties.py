"""What evictions would do to running gangs."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from scheduler.engine.victims import position_in_run
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask


class RunningGangs:
    """For a plan on one node. A gang can spare its members past `minMember`; one more breaks it."""

    def __init__(self, cluster: Cluster, preemptor: Pod, evictable: Mask) -> None:
        self._cluster = cluster
        placed, columns = cluster.groups.placed, cluster.pods.columns
        counts = np.fromiter(map(len, placed.values()), np.intp, len(placed))
        slots = np.fromiter(chain.from_iterable(placed.values()), np.intp, counts.sum())
        gangs = np.repeat(np.arange(len(placed)), counts)
        staying = np.isinf(columns.due[slots]) & ~columns.preempted[slots]
        slots, gangs = slots[staying], gangs[staying]
        sizes = np.bincount(gangs, minlength=len(placed))
        spare = (sizes - np.fromiter(cluster.groups.minimums.values(), np.intp)).clip(0)
        own_key = preemptor.spec.group.key if preemptor.spec.group else None
        own = np.fromiter((key == own_key for key in placed), np.bool_)
        spare[own] = 0
        breakable = ~own & (np.bincount(gangs, ~evictable[slots], len(placed)) == 0)

        # On each node, as many of a gang's least important members as it can spare.
        shares = gangs * cluster.nodes.size + columns.rows[slots]
        order = np.lexsort([-columns.started[slots], columns.priority[slots], shares])
        slots, gangs, shares = slots[order], gangs[order], shares[order]
        vital = position_in_run(shares) >= spare[gangs]
        #: Evicting any of these on one node breaks no gang.
        self.harmless = evictable.copy()
        self.harmless[slots[vital]] = False
        #: Those, and any member of a gang that can spare some. Too many of them would break it.
        self.risky = evictable.copy()
        self.risky[slots[spare[gangs] == 0]] = False
        #: The harmless, and the members of gangs that may be broken.
        self.permitted = self.harmless.copy()
        self.permitted[slots[breakable[gangs]]] = True
        #: By slot, how many pods go for each: the whole gang, split over its members on that node.
        self.toll = np.ones(len(evictable))
        _, share, neighbours = np.unique(shares[vital], return_inverse=True, return_counts=True)
        self.toll[slots[vital]] = sizes[gangs[vital]] / neighbours[share]

    def broken_by(self, victims: Sequence[Pod]) -> list[GroupKey]:
        staying = (pod for pod in victims if not (pod.terminating or pod.preempted))
        lost = Counter(pod.spec.group.key for pod in staying if pod.spec.group)
        groups = self._cluster.groups
        return [key for key in lost if len(groups.staying(key)) - lost[key] < groups.minimums[key]]

    def rule_out(self, keys: Sequence[GroupKey]) -> None:
        for slots in map(self._cluster.groups.staying, keys):
            self.permitted[slots] = self.harmless[slots]
