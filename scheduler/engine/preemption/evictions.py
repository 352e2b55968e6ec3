"""Evictions under way, and how long a victim may take to go."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from scheduler.model.pod import Pod
from scheduler.state.changes import Change, PodChange
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask

#: A pod that outlasts its grace period by this many seconds is no longer expected to go.
_LATE = 30.0


def overdue(cluster: Cluster) -> Mask:
    """Return a mask over slots of the pods kept past their time, as by a finalizer."""
    return cluster.pods.columns.due <= cluster.clock() - _LATE


def going_soon(cluster: Cluster, max_grace_period: float) -> Mask:
    """Return a mask over slots of the victims that are going within a victim's grace period."""
    columns, latest = cluster.pods.columns, cluster.clock() + max_grace_period + _LATE
    return columns.preempted & ((columns.due <= latest) | np.isinf(columns.due))


def exceeds_grace_period(pod: Pod, max_grace_period: float, now: float) -> bool:
    """Return whether a pod is terminating with a longer grace period than a victim gets."""
    return (pod.deletion_due or now) > now + max_grace_period + _LATE


def seconds_until_overdue(
    cluster: Cluster, node_names: Iterable[str], victims: Sequence[Pod], max_grace_period: float
) -> float:
    """Return the seconds until a victim that a plan awaits could be overdue."""
    columns = cluster.pods.columns
    awaited = columns.preempted & np.isfinite(columns.priority)
    awaited &= cluster.nodes.named(set(node_names))[columns.rows]
    awaited[cluster.pods.slots_of(victim.uid for victim in victims)] = True
    slots = np.flatnonzero(awaited & ~overdue(cluster))
    left = columns.due[slots] - cluster.clock()
    left = np.where(np.isinf(left), columns.grace_period[slots], left).clip(max=max_grace_period)
    return float(left.min(initial=math.inf)) + _LATE


class PendingEvictions:
    """The victims, which count as preempted from the decision until they go or it is cancelled."""

    def __init__(self, cluster: Cluster, on_change: Callable[[Change | None], None]) -> None:
        self._cluster, self._on_change = cluster, on_change
        #: The UID of each victim's preemptor, by the victim's.
        self.preemptors: dict[str, str] = {}

    @property
    def all_seen(self) -> bool:
        """Whether the watch has shown every victim going."""
        return all(v.terminating for v in map(self._cluster.pods.get, self.preemptors) if v)

    def start(self, victim: Pod, preemptor_uid: str, max_grace_period: float) -> None:
        """Mark a victim as preempted, and charge its budgets."""
        now, due = self._cluster.clock(), victim.deletion_due
        self.preemptors[victim.uid] = preemptor_uid
        if exceeds_grace_period(victim, max_grace_period, now):
            due = now + max_grace_period
        self._cluster.update(replace(victim, preempted=True, deletion_due=due))
        if not victim.terminating:
            self._cluster.budgets.charge(victim, now)

    def cancel(self, uid: str) -> None:
        """Undo `start`."""
        del self.preemptors[uid]
        victim = self._cluster.pods.get(uid)
        if victim is None or victim.terminating:
            return
        self._cluster.budgets.refund(victim)
        stays = replace(victim, preempted=False)
        self._cluster.update(stays)
        # Other plans may have counted on its going, and its budget has more to give.
        self._on_change(PodChange(victim, stays))
