"""What wakes a parked pod because evictions may now make room, though it still does not fit."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache

import numpy as np

from scheduler.engine.framework import Framework
from scheduler.model.pod import Pod
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.plugin import Hint, any_pod
from scheduler.state.changes import BudgetChange, Change, NodeChange, PodChange


@dataclass(frozen=True, slots=True)
class ChanceToPreempt:
    framework: Framework
    priority: int

    def concerns(self, pod: Pod) -> Hashable:
        return tuple(plugin.concerns(pod) for plugin in self.framework.filters)

    def hint(self, change: Change) -> Hint | None:
        if self.framework.cluster.pods.columns.lowest_priority >= self.priority:
            return None
        if isinstance(change, BudgetChange):
            return any_pod if self.framework.profile.strict_budgets else None
        # Evictions may lift the first rejection of a node, so the later ones matter too.
        hints = [hint for plugin in self.framework.filters if (hint := plugin.hint(change))]
        match change:
            case NodeChange() if hints:
                return any_pod
            case PodChange(old, _) if old and (hint := self._room_beside(old)):
                hints.append(hint)
        return (lambda pod: any(hint(pod) for hint in hints)) if hints else None

    def _room_beside(self, changed: Pod) -> Hint | None:
        """The pods for which that pod's node has the resources, less its possible victims."""
        # Where a possible victim goes by itself, as much can be freed as before.
        if changed.spec.priority < self.priority and not self.framework.profile.strict_budgets:
            return None
        cluster = self.framework.cluster
        row, columns = cluster.nodes.rows.get(changed.node_name), cluster.pods.columns
        slots = np.flatnonzero(columns.rows == row)
        victims = slots[columns.priority[slots] < self.priority]
        if row is None or not len(victims):
            return None
        freed = cache(lambda name: float(columns.requests(name)[victims].sum()))
        fits = [p for p in self.framework.filters if isinstance(p, NodeResourcesFit)]
        return lambda pod: all(fit.has_room(pod, row, freed) for fit in fits)
