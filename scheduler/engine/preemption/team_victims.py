"""The pods of its own team, on any node, that a job evicts to get within a quota."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from scheduler.engine.preemption.evictions import going_soon
from scheduler.engine.preemption.gang_victims import RunningGangs
from scheduler.engine.preemption.search import budgets_allow, evictable_pods, why_paused
from scheduler.engine.queue.preemption_history import PreemptionHistory
from scheduler.framework.runner import Framework
from scheduler.framework.teams import Overdraft
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster
from scheduler.state.trial import Trial
from scheduler.state.vectors import Indexes, Vector

#: Pods that are evicted all or none: one pod, or a whole gang.
Unit = list[Pod]
#: Arbitrary. Each way costs a search for room.
_MOST_WAYS = 4
#: Arbitrary: so many pods are put through the filters, in all, to find victims that can stay.
_MOST_FILTERED = 2000


def team_victims(
    framework: Framework, job: Sequence[Pod], below: int, history: PreemptionHistory
) -> list[list[Unit]]:
    """Return the choices of victims that meet a job's overdrafts, the most deserving first in each.

    It must still find room once they have gone.
    """
    if why_paused(history, framework.cluster.clock()) or not framework.cluster.team_of(job[0]):
        return []
    ways = framework.teams.overdrafts(job)
    found = (_Choice(framework, pod, below, history, each).units() for pod, each in ways)
    return [units for units in found if units][:_MOST_WAYS]


def still_needed(
    cluster: Cluster,
    units: Sequence[Unit],
    others: Sequence[Pod],
    fits: Callable[[], bool],
    size: int,
) -> list[Pod]:
    """Return the pods in `units` without whose going a job of `size` pods would not fit.

    `others` are the victims that make room for it, and these may free enough of the quota too.
    """
    broken = {pod.spec.group.key for pod in others if pod.spec.group}
    needed: list[Pod] = []
    with Trial(cluster) as trial:
        for pod in (*others, *(pod for unit in units for pod in unit)):
            trial.delete(pod)
        for number, unit in enumerate(units, 1):
            group = unit[0].spec.group
            if (group and group.key in broken) or number * size > _MOST_FILTERED:
                needed += unit
                continue
            for pod in unit:
                trial.update(pod)
            if not fits():
                needed += unit
                for pod in unit:
                    trial.delete(pod)
    return needed


class _Choice:
    """The search for victims that meet one way's overdrafts."""

    def __init__(
        self,
        framework: Framework,
        preemptor: Pod,
        below: int,
        history: PreemptionHistory,
        overdrafts: Sequence[Overdraft],
    ) -> None:
        self._cluster = cluster = framework.cluster
        self._strict = framework.profile.strict_budgets
        self._per_pod = np.array([each.per_pod for each in overdrafts])
        self._lacking: Vector = np.array([each.amount for each in overdrafts], np.float64)
        unprotected = evictable_pods(cluster, history)
        self._going = unprotected & going_soon(cluster, framework.profile.max_grace_period)
        self._evictable = unprotected & framework.victim_policy.candidates(preemptor, below)
        self._gangs = None
        if framework.profile.gangs and cluster.groups.placed:
            self._gangs = RunningGangs(framework, preemptor, unprotected, below)

    def units(self) -> list[Unit]:
        """Return the victims, the most deserving first, or none if all would not be enough."""
        chosen: dict[Hashable, Unit] = {}
        taken: dict[str, Pod] = {}
        lacking = self._lacking
        for slot in self._least_deserving_first().tolist():
            if (lacking <= 0).all():
                break
            pod = self._cluster.pods.at(slot)
            if pod.uid in taken or not self._per_pod[lacking > 0, slot].any():
                continue
            key, unit = self._unit_of(pod, slot, taken)
            new = [each for each in unit if each.uid not in taken]
            if not new or (
                self._strict and not budgets_allow(self._cluster, [*taken.values(), *new])
            ):
                continue
            for each in unit:
                chosen.pop(each.uid, None)
            chosen[key], lacking = unit, lacking - self._freed(new)
            taken |= {each.uid: each for each in new}
        return [] if (lacking > 0).any() else list(self._without_spare(chosen, lacking))

    def _without_spare(self, chosen: dict[Hashable, Unit], lacking: Vector) -> Iterator[Unit]:
        for unit in reversed(chosen.values()):
            if ((without := lacking + self._freed(unit)) <= 0).all():
                lacking = without
            else:
                yield unit

    def _freed(self, pods: Sequence[Pod]) -> Vector:
        freed: Vector = self._per_pod[:, self._cluster.pods.slots_of(p.uid for p in pods)].sum(
            axis=1
        )
        return freed

    def _least_deserving_first(self) -> Indexes:
        """Return the slots to consider: those going, and then by budget, priority, gang and age."""
        cluster, columns, gangs = self._cluster, self._cluster.pods.columns, self._gangs
        possible = self._going | (gangs.permitted | gangs.risky if gangs else self._evictable)
        slots = np.flatnonzero(possible & self._per_pod.any(axis=0))
        covered, budgets, allowed = cluster.budgets.coverage(cluster.clock(), strict=self._strict)
        guarded = np.isin(slots, covered[allowed[budgets] <= 0])
        breaks = ~gangs.risky[slots] if gangs else np.zeros(len(slots))
        keys = (
            -columns.started[slots],
            breaks,
            columns.priority[slots],
            guarded,
            ~self._going[slots],
        )
        return slots[np.lexsort(keys)]

    def _unit_of(self, pod: Pod, slot: int, taken: dict[str, Pod]) -> tuple[Hashable, Unit]:
        """Return what must go with a pod, under a key. It is nothing if that may not go."""
        gangs, group, groups = self._gangs, pod.spec.group, self._cluster.groups
        if gangs is None or group is None or self._going[slot]:
            return pod.uid, [pod]
        members = groups.members(group.key)
        if not gangs.broken_by([pod, *(each for each in members if each.uid in taken)]):
            return pod.uid, [pod]
        return group.key, members if gangs.permitted[groups.staying(group.key)].all() else []
