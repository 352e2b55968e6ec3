"""Finding pods to evict for one that does not fit."""

from collections.abc import Collection, Iterator, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from scheduler.engine.framework import Framework
from scheduler.engine.victims import VictimTable
from scheduler.model.pod import Pod
from scheduler.plugins.plugin import Relief
from scheduler.state.trial import Trial
from scheduler.state.vectors import Indexes, Mask

#: Sums are wrong only where pods share volumes, so the first trial nearly always confirms them.
_MOST_TRIALS = 32


class Plan(NamedTuple):
    node_name: str
    #: Those that must go, some of which may be going already.
    victims: tuple[Pod, ...]


class NoPlan(NamedTuple):
    #: To follow the failure sentence.
    why: str


_USELESS = NoPlan("no eviction of lower-priority pods would let this pod fit")


class Preemption:
    """The search for one pod. `rivals` are as in `Framework.rivals_of`."""

    def __init__(
        self, framework: Framework, pod: Pod, rivals: Sequence[Pod], random: Random
    ) -> None:
        self._framework, self._cluster = framework, framework.cluster
        self._pod, self._rivals, self._random = pod, rivals, random
        self._strict = framework.profile.strict_budgets

    def plan(self, nominated_node: str, spared: Collection[str]) -> Plan | NoPlan:
        """`spared` holds the UIDs of pods that are not to be victims."""
        pods = self._cluster.pods
        evictable = pods.columns.priority < self._pod.spec.priority
        slots = pods.slots_of(spared)
        evictable[slots] &= pods.columns.preempted[slots]  # Unless it is going after all.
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
        columns = cluster.pods.columns
        return self._confirm(VictimTable(columns, slots[hopeful[rows]], binding, coverage, size))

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

    def _confirm(self, table: VictimTable) -> Plan | NoPlan:
        """Put the best node's victims to the real filters, until the sums and they agree."""
        luck = np.random.default_rng(self._random.getrandbits(32)).random(self._cluster.nodes.size)
        confirmed: dict[int, Plan] = {}
        for _ in range(_MOST_TRIALS):
            ranking = table.ranking(luck, strict=self._strict)
            if not len(ranking):
                break
            row = int(ranking[0])
            if row in confirmed:
                return confirmed[row]
            span = table.on_node(row)
            pods = [self._cluster.pods.at(slot) for slot in table.slots[span].tolist()]
            evicted = self._try_node(row, pods)
            victims = tuple(pod for pod, goes in zip(pods, evicted, strict=True) if goes)
            confirmed[row] = Plan(self._cluster.nodes.by_row[row].name, victims)
            if np.array_equal(table.evicted[span], evicted):
                return confirmed[row]
            table.evicted[span] = evicted
        if self._strict and table.evicted.any():
            return NoPlan("every way to make room would violate a PodDisruptionBudget")
        return _USELESS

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
