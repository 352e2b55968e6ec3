"""Finding pods to evict for one that does not fit."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from scheduler.engine.evictions import History
from scheduler.engine.framework import Framework
from scheduler.engine.victims import VictimTable
from scheduler.model.pod import Pod
from scheduler.plugins.plugin import Relief
from scheduler.state.budgets import CHARGE_SECONDS, Coverage
from scheduler.state.trial import Trial
from scheduler.state.vectors import Indexes, Mask

#: Sums are wrong only where pods share volumes, so the first trial nearly always confirms them.
_MOST_TRIALS = 256
#: A preempted pod is counted on to free its room if it is due to be gone within this many seconds,
#: and given up on once it is this late.
_SOON = 300.0


class Plan(NamedTuple):
    node_name: str
    #: Those that must go, some of which may be going already.
    victims: tuple[Pod, ...]


class NoPlan(NamedTuple):
    #: To follow the failure sentence.
    why: str
    #: Seconds after which time alone may have changed that.
    retry_in: float = math.inf


_USELESS = NoPlan("no eviction of lower-priority pods would let this pod fit")
_OVER_BUDGET = NoPlan(
    "found no way to make room that would not violate a PodDisruptionBudget", CHARGE_SECONDS
)


class Preemption:
    """The search for one pod. `rivals` are as in `Framework.rivals_of`."""

    def __init__(
        self, framework: Framework, pod: Pod, rivals: Sequence[Pod], random: Random
    ) -> None:
        self._framework, self._cluster = framework, framework.cluster
        self._pod, self._rivals, self._random = pod, rivals, random
        self._strict = framework.profile.strict_budgets

    def plan(self, nominated_node: str, history: History) -> Plan | NoPlan:
        pods, now = self._cluster.pods, self._cluster.clock()
        if (pause := history.paused_until - now) > 0:
            return NoPlan(
                "paused, since this pod could not be bound after it last evicted others", pause
            )
        evictable = pods.columns.priority < self._pod.spec.priority
        evictable &= ~(pods.columns.preempted & (pods.columns.due < now - _SOON))
        spared = pods.slots_of(history.spared)
        evictable[spared] &= pods.columns.preempted[spared]  # Unless it is going after all.
        if (row := self._cluster.nodes.rows.get(nominated_node)) is not None:
            # A plan that only needs its victims to finish going still stands.
            leaving = evictable & pods.columns.preempted & (pods.columns.rows == row)
            if isinstance(plan := self._search(leaving), Plan):
                return plan
        return self._search(evictable)

    def _search(self, evictable: Mask) -> Plan | NoPlan:
        cluster, size = self._cluster, self._cluster.nodes.size
        slots = np.flatnonzero(evictable)
        rows = cluster.pods.columns.rows[slots]
        hopeful = cluster.nodes.present & (np.bincount(rows, minlength=size) > 0)
        reliefs: list[Relief] = []
        # Nominated pods may never arrive, so the victims must be enough with them and without.
        for landed in ((), self._rivals) if self._rivals else ((),):
            with Trial(cluster) as trial:
                trial.land(landed)
                reliefs += self._narrow(hopeful, slots, rows)
        if not hopeful.any():
            return _USELESS
        binding = [relief for relief in reliefs if (relief.excess[hopeful] > 0).any()]
        coverage = cluster.budgets.coverage(cluster.clock(), strict=self._strict)
        slots = slots[hopeful[rows]]
        if not self._strict:
            return self._confirm(self._tabulate(slots, binding, coverage)) or _USELESS
        slots = self._within_budgets(slots, binding, coverage)
        # kube-scheduler's order may spend a budget on two small pods where one large would do.
        for by_size in (False, True) if len(slots) else ():
            if plan := self._confirm(self._tabulate(slots, binding, coverage, by_size=by_size)):
                return plan
        return _OVER_BUDGET if len(coverage.slots) else _USELESS

    def _tabulate(
        self, slots: Indexes, reliefs: Sequence[Relief], coverage: Coverage, by_size: bool = False
    ) -> VictimTable:
        columns, soon = self._cluster.pods.columns, self._cluster.clock() + _SOON
        # One that Berth has only just ordered out has no deadline yet.
        free = columns.preempted & ((columns.due <= soon) | np.isinf(columns.due))
        size = self._cluster.nodes.size
        return VictimTable(columns, slots, free, reliefs, coverage, size, by_size=by_size)

    def _within_budgets(
        self, slots: Indexes, reliefs: Sequence[Relief], coverage: Coverage
    ) -> Indexes:
        """Leave out the pods that the Eviction API would refuse, and nodes that need them."""
        columns, size = self._cluster.pods.columns, self._cluster.nodes.size
        refused = np.bincount(coverage.slots, minlength=len(columns.rows)) > 1
        refused[coverage.slots[coverage.allowed[coverage.budgets] <= 0]] = True
        slots = slots[~refused[slots] | columns.preempted[slots]]
        for relief in reliefs:
            rows = columns.rows[slots]
            slots = slots[(np.bincount(rows, relief.per_pod[slots], size) >= relief.excess)[rows]]
        return slots

    def _narrow(self, hopeful: Mask, slots: Indexes, rows: Indexes) -> Iterator[Relief]:
        """Strike from `hopeful` the nodes where evicting all of `slots` would not do."""
        rejections = [rejection for _, rejection in self._framework.filter(self._pod).rejections]
        for rejection in rejections:
            if rejection.relief is None:
                hopeful &= False if rejection.nodes is None else ~rejection.nodes
        for rejection in rejections:
            if rejection.relief and hopeful.any():
                relief = rejection.relief()
                hopeful &= np.bincount(rows, relief.per_pod[slots], len(hopeful)) >= relief.excess
                yield relief

    def _confirm(self, table: VictimTable) -> Plan | None:
        """Put the best node's victims to the real filters, until the sums and they agree."""
        luck = np.random.default_rng(self._random.getrandbits(32)).random(self._cluster.nodes.size)
        tried: dict[int, Plan] = {}
        while len(ranking := table.ranking(luck, strict=self._strict)):
            if len(tried) >= _MOST_TRIALS:
                return next((tried[row] for row in ranking.tolist() if row in tried), None)
            for row in map(int, ranking):
                if row in tried:
                    return tried[row]
                span = table.on_node(row)
                pods = [self._cluster.pods.at(slot) for slot in table.slots[span].tolist()]
                evicted = self._try_node(row, pods)
                victims = tuple(pod for pod, goes in zip(pods, evicted, strict=True) if goes)
                tried[row] = Plan(self._cluster.nodes.by_row[row].name, victims)
                if np.array_equal(table.evicted[span], evicted):
                    return tried[row]
                table.evicted[span] = evicted
                if victims or len(tried) >= _MOST_TRIALS:
                    break  # Other victims give the node another rank.
        return None

    def _try_node(self, row: int, pods: Sequence[Pod]) -> list[bool]:
        """Which of these pods must go. None does if even all of them are not enough."""
        with Trial(self._cluster) as trial:
            for pod in pods:
                trial.delete(pod)
            if not self._fits(row):
                return [False] * len(pods)
            evicted = []
            for pod in pods:
                trial.update(pod)
                evicted.append(not self._fits(row))
                if evicted[-1]:
                    trial.delete(pod)
            return evicted

    def _fits(self, row: int) -> bool:
        return row in self._framework.filter(self._pod, self._rivals).rows
