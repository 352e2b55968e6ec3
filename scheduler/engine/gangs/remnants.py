"""Running members that have lost their gang, and must go too."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.gang import timeout_of
from scheduler.engine.gangs.group_state import FEW, Roster
from scheduler.engine.instructions import EvictGang
from scheduler.engine.queue.heap import Timers
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod

#: Seconds until the first look at a gang that has a marked member, and between later ones.
_FIRST, _AGAIN = 2.0, 10.0
_PREEMPTED = "the rest of its gang was preempted"
_STRANDED = "the rest of its gang could not be bound in time"


class Remnants:
    """What a preemption has left of a gang, and the members of one whose start never ends.

    A gang's eviction is written on its members first, so any leader can finish it.
    """

    def __init__(
        self, cache: SchedulerCache, roster_of: Callable[[GroupKey], Roster | None]
    ) -> None:
        self._cache, self._cluster, self._roster_of = cache, cache.cluster, roster_of
        #: The running pods that have the condition `GANG_EVICTED`, by gang, and each one's gang.
        self._marked: dict[GroupKey, set[str]] = {}
        self._gang_of: dict[str, GroupKey] = {}
        self._broken: Timers[GroupKey] = Timers()
        self._starting: Timers[GroupKey] = Timers()

    @property
    def due(self) -> float:
        return min(self._broken.due, self._starting.due)

    def notice(self, pod: Pod, *, exists: bool) -> None:
        """The watch brought or deleted a pod that has a node."""
        if (key := self._gang_of.pop(pod.uid, None)) is not None:
            self._marked[key].remove(pod.uid)
            if not self._marked[key]:
                del self._marked[key]
                self._broken.discard(key)
        if exists and pod.gang_evicted and not pod.terminating and pod.spec.group:
            self._gang_of[pod.uid] = key = pod.spec.group.key
            self._marked.setdefault(key, set()).add(pod.uid)
            if key not in self._broken:
                self._broken.set(key, self._cluster.clock() + _FIRST)

    def watch_start(self, roster: Roster) -> None:
        """The gang was decided or met an error. If that left it partly bound, its time runs."""
        key = roster.key
        if (
            key in self._starting
            or key not in self._cluster.groups.placed
            or not roster.spokesman()
        ):
            return
        if (gang := roster.glance(FEW)).missing and gang.waiting:
            self._starting.set(
                key, self._cluster.clock() + timeout_of(gang.pod_group, roster.args(gang))
            )

    def forget_start(self, key: GroupKey) -> None:
        """The gang is whole, or has no member waiting."""
        self._starting.discard(key)

    def review(self, now: float) -> None:
        for key in self._broken.expired(now):
            self._broken.set(key, now + _AGAIN)
            if key in self._cluster.groups.placed and self._is_broken(key):
                self._evict(key, _PREEMPTED)
        for key in self._starting.expired(now):
            if (roster := self._roster_of(key)) is None:
                continue
            if not roster.spokesman():  # A Binding is on its way, and may yet be refused.
                self._starting.set(key, now + _FIRST)
            elif self._is_stranded(roster):
                self._evict(key, _STRANDED)

    def _is_stranded(self, roster: Roster) -> bool:
        """Whether it was never whole, or was preempted in part, and would be started anew.

        Any other gang that has run may hold work in memory, and only awaits a node.
        """
        gang, members = roster.gang(), self._cluster.groups.members(roster.key)
        if (
            not members
            or gang.placed_or_done > len(members)
            or not gang.missing
            or gang.why_not_ready()
        ):
            return False
        first = min(math.inf if pod.started is None else pod.started for pod in members)
        never_whole = sum(pod.created <= first for pod in gang.waiting) >= gang.missing
        preempted = roster.vacancies.was_preempted(roster.key)
        return (never_whole or preempted) and self._would_be_replaced(members)

    def _would_be_replaced(self, members: Sequence[Pod]) -> bool:
        """A pod with no controller would be lost, and so would a Job past its `backoffLimit`."""
        jobs = self._cluster.groups.progress.jobs
        groups = [pod.spec.group for pod in members if pod.spec.group]
        counts = Counter((group.owner, bool(group.job)) for group in groups)
        return all(
            (owner in jobs and count <= jobs[owner].disruptions_left) if is_job else owner
            for (owner, is_job), count in counts.items()
        )

    def _evict(self, key: GroupKey, why: str) -> None:
        """Order out the gang's members that are staying. That needs the right to preempt."""
        cache, members = self._cache, self._cluster.groups.members(key)
        members = [pod for pod in members if pod.uid not in cache.unsent]
        profiles = [each.profile for each in cache.frameworks.values() if each.profile.preemption]
        # While pods change gangs, a gang may only seem to be short of members.
        if not (members and profiles) or key[:2] in self._cluster.groups.keys.moving:
            return
        name = members[0].spec.scheduler_name
        profile = next((each for each in profiles if each.scheduler_name == name), profiles[0])
        violated = self._cluster.budgets.violated_by(members, self._cluster.clock())
        for pod in members:
            cache.evictions.start(pod, "", profile.max_grace_period)
        cache.outbox.append(
            EvictGang(
                tuple(members), why, profile.strict_budgets, profile.max_grace_period, violated
            )
        )

    def _is_broken(self, key: GroupKey) -> bool:
        """Whether it has lost a member that it needs, and no eviction of it awaits an answer."""
        groups, pods = (
            self._cluster.groups,
            [*map(self._cluster.pods.at, self._cluster.groups.placed[key])],
        )
        if any(pod.preempted and not pod.terminating for pod in pods):
            return False
        # Where its terms are unknown, nothing says that it is whole.
        known = (
            pods[0].spec.group
            and (pod_group := groups.pod_group_of(pods[0].spec.group))
            and not pod_group.problem
        )
        return not known or len(groups.staying(key)) < groups.minimums[key]
