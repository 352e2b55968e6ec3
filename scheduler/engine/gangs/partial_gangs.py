"""Evicting the running members of a gang that cannot become whole."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.gang import timeout_of
from scheduler.engine.gangs.group_state import SAMPLE_SIZE, PodGroupState
from scheduler.engine.instructions import EvictGang
from scheduler.engine.queue.heap import Timers
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.state.cleanup import remove_nested
from scheduler.state.nominations import Purpose

#: Seconds until the first look at a gang that has a marked member, and between later ones.
_FIRST, _AGAIN = 2.0, 10.0
_PREEMPTED = "the rest of its gang was preempted"
_STRANDED = "the rest of its gang could not be bound in time"


class PartialGangs:
    """The gangs that a preemption has left in part, and those whose start does not finish.

    A gang's eviction is written on its members first, so any leader can finish it.
    """

    def __init__(
        self, cache: SchedulerCache, state_of: Callable[[GroupKey], PodGroupState | None]
    ) -> None:
        self._cache, self._cluster, self._state_of = cache, cache.cluster, state_of
        #: The running pods that have the condition `GANG_EVICTED`, by gang, and each one's gang.
        self._marked: dict[GroupKey, set[str]] = {}
        self._gang_of: dict[str, GroupKey] = {}
        self._broken: Timers[GroupKey] = Timers()
        self._starting: Timers[GroupKey] = Timers()

    @property
    def due(self) -> float:
        """When `review` next has work."""
        return min(self._broken.due, self._starting.due)

    def observe(self, pod: Pod, *, exists: bool) -> None:
        """Take in that the watch brought or deleted a pod that has a node."""
        if (key := self._gang_of.pop(pod.uid, None)) is not None:
            remove_nested(self._marked, key, pod.uid)
            if key not in self._marked:
                self._broken.discard(key)
        if exists and pod.gang_evicted and not pod.terminating and pod.spec.group:
            self._gang_of[pod.uid] = key = pod.spec.group.key
            self._marked.setdefault(key, set()).add(pod.uid)
            if key not in self._broken:
                self._broken.set(key, self._cluster.clock() + _FIRST)

    def watch_start(self, state: PodGroupState) -> None:
        """Start a gang's timeout, if its last decision or error left it partly bound."""
        key, cluster = state.key, self._cluster
        if key in self._starting or key not in cluster.groups.placed:
            return
        gang = state.sample(SAMPLE_SIZE) if state.first_ungated_member() else None
        if gang and gang.short and gang.waiting:
            self._starting.set(key, cluster.clock() + timeout_of(gang.pod_group, state.args(gang)))

    def forget_start(self, key: GroupKey) -> None:
        """Stop the timeout of a gang that is whole, or has no member waiting."""
        self._starting.discard(key)

    def review(self, now: float) -> None:
        """Evict the gangs that are due and still partial."""
        for key in self._broken.expired(now):
            self._broken.set(key, now + _AGAIN)
            if key in self._cluster.groups.placed and self._is_broken(key):
                self._evict(key, _PREEMPTED)
        for key in self._starting.expired(now):
            if (state := self._state_of(key)) is None:
                continue
            if not state.first_ungated_member():  # A Binding is on its way, and may yet be refused.
                self._starting.set(key, now + _FIRST)
            elif self._awaits_victims(state):
                self._starting.set(key, now + _AGAIN)
            elif self._is_stranded(state):
                self._evict(key, _STRANDED)

    def _awaits_victims(self, state: PodGroupState) -> bool:
        """Return whether the rest of it has room, once the pods that it has evicted are gone."""
        nominated = self._cluster.nominations.of_purpose(Purpose.PREEMPTION)
        return any(pod.uid in state.members for pod in nominated)

    def _is_stranded(self, state: PodGroupState) -> bool:
        """Return whether it was never whole, or was preempted in part, and would be started anew.

        Any other gang that has run may hold work in memory, and only awaits a node.
        """
        groups = self._cluster.groups
        gang, members = state.gang(), groups.members(state.key)
        if not members or gang.placed_or_done > len(members) or not gang.short:
            return False
        first = min(math.inf if pod.started is None else pod.started for pod in members)
        never_whole = sum(pod.created <= first for pod in gang.waiting) >= gang.short
        # A gang whose members may go one by one runs on without those that were preempted.
        preempted = state.lost_members.was_preempted(state.key) and groups.kept[state.key] > 0
        restart = (never_whole or preempted) and not gang.why_not_ready()
        return restart and self._would_be_replaced(members)

    def _would_be_replaced(self, members: Sequence[Pod]) -> bool:
        """Return whether all have a controller, and no Job would pass its `backoffLimit`."""
        jobs = self._cluster.groups.progress.jobs
        groups = [pod.spec.group for pod in members if pod.spec.group]
        counts = Counter((group.owner, bool(group.job)) for group in groups)
        return all(
            (owner in jobs and count <= jobs[owner].disruptions_left) if is_job else owner
            for (owner, is_job), count in counts.items()
        )

    def _evict(self, key: GroupKey, why: str) -> None:
        """Evict the gang's members that are staying, if some profile may preempt."""
        cache, members = self._cache, self._cluster.groups.members(key)
        members = [pod for pod in members if pod.uid not in cache.unsent]
        profiles = [each.profile for each in cache.frameworks.values() if each.profile.preemption]
        # While pods change gangs, a gang may only seem to be short of members.
        if not (members and profiles) or key.pod_group in self._cluster.groups.keys.moving:
            return
        name = members[0].spec.scheduler_name
        profile = next((each for each in profiles if each.scheduler_name == name), profiles[0])
        violated = self._cluster.budgets.violated_by(members, self._cluster.clock())
        grace, strict = profile.max_grace_period, profile.strict_budgets
        for pod in members:
            cache.evictions.start(pod, "", grace)
        cache.outbox.append(EvictGang(tuple(members), why, strict, grace, violated))

    def _is_broken(self, key: GroupKey) -> bool:
        """Return whether it has lost a needed member, and no eviction of it awaits an answer."""
        groups = self._cluster.groups
        pods = [*map(self._cluster.pods.at, groups.placed[key])]
        if any(pod.preempted and not pod.terminating for pod in pods):
            return False
        pod_group = groups.pod_group_of(pods[0].spec.group) if pods[0].spec.group else None
        if pod_group is None or pod_group.problem:
            return True  # Nothing says that it is whole.
        return groups.is_broken_without(key)
