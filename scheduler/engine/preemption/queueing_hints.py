"""Queueing hints that wake a pod although the filter that rejected it still would."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from scheduler.framework.filter import Filter
from scheduler.framework.queueing import EnqueueExtensions, PodEvent, QueueingHint, any_of, any_pod
from scheduler.framework.runner import Framework
from scheduler.model.groups import GroupKey, PodGroup
from scheduler.model.pod import Pod
from scheduler.model.standing import Standing
from scheduler.state.changes import (
    BudgetChange,
    Change,
    GroupChange,
    NodeChange,
    PodChange,
    WorkloadChange,
)


@dataclass(frozen=True)
class AnyFilter(EnqueueExtensions):
    """The hints of all filters, for a gang's member: moving it may free room for another."""

    framework: Framework

    @property
    def _filters(self) -> Iterable[Filter]:
        return self.framework.filters

    def signature(self, pod: Pod) -> Hashable:
        return tuple([plugin.signature(pod) for plugin in self._filters])

    def pod_events(self, pod: Pod) -> Iterator[PodEvent]:
        for plugin in self.framework.following_pods:
            yield from plugin.pod_events(pod)

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        return any_of(plugin.queueing_hint(change) for plugin in self._filters)


@dataclass(frozen=True)
class ChanceToPreempt(AnyFilter):
    """The hints for a pod that might preempt, where every rejection of a node matters."""

    standing: Standing

    @property
    def _filters(self) -> Iterable[Filter]:
        return self.framework.hinted_filters

    @property
    def dormant(self) -> bool:
        return not self.framework.victim_policy.has_candidates(self.standing)

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        # A workload decides which pods a default spread constraint follows.
        if self.dormant and not isinstance(change, WorkloadChange):
            return None
        if isinstance(change, BudgetChange):
            return any_pod if self.framework.profile.strict_budgets else None
        if isinstance(change, PodChange | GroupChange) and self._may_have_lowered_a_gang(change):
            return any_pod
        hint = super().queueing_hint(change)
        match change:
            case NodeChange() if hint:
                return any_pod
            case PodChange(old, _) if old:
                return any_of([hint, self._room_beside(old)])
        return hint

    def _may_have_lowered_a_gang(self, change: PodChange | GroupChange) -> bool:
        if isinstance(change.old, PodGroup) and change.old.priority is not None:
            return True
        groups = self.framework.cluster.groups
        return any(self._straddles(key) for each in change for key in groups.gangs_of(each))

    def _straddles(self, key: GroupKey) -> bool:
        """Return whether only some of a gang's members are victims, which could take the rest."""
        staying = self.framework.cluster.groups.staying(key)
        lower = self.framework.victim_policy.may_be_candidates(self.standing, staying)
        return bool(lower.any() and not lower.all())

    def _room_beside(self, changed: Pod) -> QueueingHint | None:
        """Return the hint for the pods that would fit on that pod's node after evictions."""
        # Where a possible victim goes by itself, as much can be freed as before.
        by_priority = not (self.framework.profile.strict_budgets or self.framework.teams.version)
        if by_priority and changed.spec.priority < self.standing.priority:
            return None
        cluster = self.framework.cluster
        row, columns = cluster.nodes.rows.get(changed.node_name), cluster.pods.columns
        slots = np.flatnonzero(columns.rows == row)
        lower = self.framework.victim_policy.may_be_candidates(self.standing, slots)
        victims = slots[lower]
        if cluster.groups.placed:
            above = slots[~lower & np.isfinite(columns.priority[slots])]
            groups = {pod.spec.group for pod in map(cluster.pods.at, above.tolist())}
            if any(self._straddles(key) for key in {each.key for each in groups if each}):
                return any_pod
        if row is None or not len(victims):
            return None
        freed = cache(lambda name: float(columns.requests(name)[victims].sum()))
        fit = self.framework.resource_filter
        return fit.fits_on(row, freed) if fit else any_pod
