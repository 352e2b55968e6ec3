"""The pods that wait for a node.

    arrives ──► gated ──► active ──► (attempt) ──► assumed
                            ▲           │  └─ error or refused bind ─► backoff
                            │           ▼                                 │
                            │     unschedulable ─ a change helps ─────────┤
                            └─────────────────────────────────────────────┘

Backoff keeps a pod that is woken over and over from crowding out the rest. So a woken pod may
leave it early when that delays nobody more important. A pod that met an error may not: its
backoff also spares the API server.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from scheduler.engine.instructions import Attempt
from scheduler.engine.queue.fairness import FairHeap, TimeShares
from scheduler.engine.queue.heap import Rank, Timers
from scheduler.engine.queue.preemption_history import PreemptionHistory
from scheduler.engine.queue.relays import Relays
from scheduler.engine.queue.teams import TeamHeap
from scheduler.engine.queue.unschedulable import TIMER_ONLY, UnschedulablePods
from scheduler.framework.configuration import Configuration
from scheduler.framework.faults import NotYetError
from scheduler.framework.queueing import EnqueueExtensions, QueueSort
from scheduler.framework.teams import TeamPolicy
from scheduler.model.pod import Pod

#: How long a pod stays unschedulable if nothing wakes it. No pod should need this.
SAFETY_NET_SECONDS = 300.0


@dataclass(slots=True, eq=False)
class QueuedPodInfo:
    """A pod with its attempts and timers, from its arrival until the watch shows it on a node."""

    pod: Pod
    arrived: float
    #: Creation times are whole seconds, so the order of arrival breaks many ties.
    serial: int
    attempts: int = 0
    first_attempt: float = 0.0
    backoff_ends: float = 0.0
    #: When it last got a node.
    assumed_at: float = 0.0
    preemptions: PreemptionHistory = field(default_factory=PreemptionHistory)
    #: Whether it goes before the other pods of its priority.
    urgent: bool = False
    #: Since when each of its attempts has ended in a `NotYetError`.
    quiet_since: float | None = None

    def attempt(self, started: float, filtered: float, scored: float | None = None) -> Attempt:
        """Return the record of its latest attempt, given that one's times."""
        return Attempt(self.attempts, self.arrived, self.first_attempt, started, filtered, scored)


class SchedulingQueue:
    """Berth's pods that have no node: active, in backoff, unschedulable or gated."""

    def __init__(
        self,
        configuration: Configuration,
        order: QueueSort,
        teams: TeamPolicy,
        is_gated: Callable[[Pod], bool],
    ) -> None:
        self._order, self._teams, self._is_gated = order, teams, is_gated
        #: How often pods entered each queue, by the event that sent them there.
        self.incoming: Counter[tuple[str, str]] = Counter()
        self.unschedulable = UnschedulablePods()
        self._relays = Relays()
        self.shares = TimeShares()
        self._initial_backoff = configuration.pod_initial_backoff
        self._max_backoff = configuration.pod_max_backoff
        self._serials = count()
        self._infos: dict[str, QueuedPodInfo] = {}
        self._gated: set[QueuedPodInfo] = set()
        self._active: FairHeap[QueuedPodInfo] | TeamHeap[QueuedPodInfo] = FairHeap(self.shares)
        #: The version of the teams by which it is divided.
        self._teams_version = 0
        #: Pods in backoff, and unschedulable ones, by when they are due.
        self._timers: Timers[QueuedPodInfo] = Timers()
        #: The pods in backoff that may leave it early.
        self._woken: FairHeap[QueuedPodInfo] = FairHeap(self.shares)
        self._last_pop_was_early = False

    def __iter__(self) -> Iterator[Pod]:
        return (info.pod for info in self._infos.values())

    def lengths(self) -> dict[str, int]:
        """Return how many pods each of the four queues has, by its name in metrics."""
        return {
            "active": len(self._active),
            "backoff": len(self._timers) - len(self.unschedulable),
            "unschedulable": len(self.unschedulable),
            "gated": len(self._gated),
        }

    def get(self, uid: str) -> QueuedPodInfo | None:
        """Return the entry of a queued pod, or None."""
        return self._infos.get(uid)

    def update(self, pod: Pod, now: float) -> QueuedPodInfo:
        """Add a pod, or take in a newer record of one that is already here."""
        info = self._infos.get(pod.uid)
        if info is None:
            info = self._infos[pod.uid] = QueuedPodInfo(pod, now, next(self._serials))
            self._admit(info, "UnschedulablePodAdd", now)
            return info
        old, info.pod = info.pod, pod
        changed = not old.same_for_scheduling(pod)
        if changed and (info in self._gated or pod.uid in self.unschedulable):
            self._admit(info, "UnschedulablePodUpdate", now)
        return info

    def remove(self, uid: str, now: float) -> None:
        """Remove a pod, if it is here."""
        if info := self._infos.pop(uid, None):
            self._detach(info)
            self.pass_on(uid, now)

    def pop(self, now: float) -> QueuedPodInfo | None:
        """Take out the next pod to try. The caller binds it, or hands it back."""
        info = self.peek(now)
        self._last_pop_was_early = info is not None and info not in self._active
        return self.take(info.pod.uid, now) if info else None

    def peek(self, now: float) -> QueuedPodInfo | None:
        """Return the pod that `pop` would, after moving on those whose timer has expired."""
        if self._teams_version != self._teams.version:
            self._follow_teams()
        for due in self._timers.expired(now) if self._timers.due <= now else ():
            timed_out = due.pod.uid in self.unschedulable
            self._admit(due, "UnschedulableTimeout" if timed_out else "BackoffComplete", now)
        info, woken = self._active.first(now), self._woken.first(now) if self._woken else None
        if info is None or woken is None:
            return info or woken
        # A more important pod must get freed room first, but never twice running ahead of
        # active pods, or a crowd that is woken in vain would starve them.
        early = not self._last_pop_was_early and self._outranks(woken, info, now)
        return woken if early else info

    def _follow_teams(self) -> None:
        active = [info for info in self._infos.values() if info in self._active]
        self._teams_version, shares = self._teams.version, self.shares
        self._active = TeamHeap(shares, self._teams) if self._teams_version else FairHeap(shares)
        for info in active:
            self._active.push(info, info.pod.namespace, self._rank(info))

    def has_rival_teams(self, pod: Pod) -> bool:
        """Return whether a pod is in a team, and another team has a pod in the active queue."""
        return isinstance(self._active, TeamHeap) and self._active.has_rivals(pod)

    def _rank(self, info: QueuedPodInfo) -> Rank:
        return *self._order.sort_key(info.pod, urgent=info.urgent), info.serial

    def _outranks(self, woken: QueuedPodInfo, active: QueuedPodInfo, now: float) -> bool:
        ahead, behind = (
            (self.shares.wasteful(each.pod.namespace, now), *self._rank(each)[:2])
            for each in (woken, active)
        )
        return ahead < behind

    def take(self, uid: str, now: float) -> QueuedPodInfo:
        """Take out a given pod and count an attempt, as for one that is tried with its gang."""
        info = self._infos.pop(uid)
        self._detach(info)
        info.attempts += 1
        if info.attempts == 1:
            info.first_attempt = now
        return info

    def put_back(self, info: QueuedPodInfo) -> None:
        """Undo `pop`, or a decision that was no fault of the pod's."""
        info.attempts -= 1
        self._infos[info.pod.uid] = info
        self._active.push(info, info.pod.namespace, self._rank(info))

    def postpone(self, info: QueuedPodInfo, until: float) -> None:
        """Make a queued pod unschedulable until a time, with no attempt."""
        self._detach(info)
        self.unschedulable.add(info.pod, TIMER_ONLY)
        self._timers.set(info, until)

    def wait_quietly(self, info: QueuedPodInfo, error: NotYetError, now: float) -> bool:
        """Undo `pop` and postpone the pod, unless the error has lasted past its patience."""
        if info.quiet_since is None:
            info.quiet_since = now
        if (until := info.quiet_since + error.patience) <= now:
            return False
        self.put_back(info)
        self.postpone(info, min(until, now + error.retry_in))
        return True

    def set_urgent(self, info: QueuedPodInfo, *, urgent: bool) -> None:
        """Set whether a pod goes before the others of its priority."""
        if info.urgent != urgent:
            info.urgent = urgent
            for heap in (self._active, self._woken):
                if info in heap:
                    heap.push(info, info.pod.namespace, self._rank(info))

    def made_progress(self) -> None:
        """Record that the last pod was placed, so that another may leave its backoff early."""
        self._last_pop_was_early = False

    def add_unschedulable(
        self,
        info: QueuedPodInfo,
        rejectors: frozenset[EnqueueExtensions],
        now: float,
        retry_in: float,
        tried: Pod | None = None,
    ) -> None:
        """Keep a pod that did not fit until a change could help it, or `retry_in` is over.

        Hints are asked about `tried`, if it was tried as another record than its own.
        """
        self._requeue(info, now)
        retry_in = min(retry_in, self.unschedulable.add(tried or info.pod, rejectors))
        self._timers.set(info, now + min(retry_in, SAFETY_NET_SECONDS))
        self.incoming["unschedulable", "ScheduleAttemptFailure"] += 1

    def back_off(self, info: QueuedPodInfo, now: float) -> None:
        """Try a pod that met an error again later, whatever happens meanwhile."""
        self._requeue(info, now)
        self._timers.set(info, info.backoff_ends)
        self.incoming["backoff", "ScheduleAttemptFailure"] += 1

    def wake(self, uids: Iterable[str], event: str, now: float) -> None:
        """Move those of these pods that are unschedulable to the active or backoff queue."""
        for uid in uids:
            if uid in self.unschedulable:
                self._admit(self._infos[uid], event, now)

    def wake_in_turn(self, uids: Iterable[str], event: str, now: float) -> None:
        """Do as `wake`, but of pods that are filed as alike wake only the first for now."""
        if keys := self._relays.keys:
            alike = dict.fromkeys(map(keys.get, uids := list(uids)))
            uids = [uid for uid in uids if uid not in keys]
            uids += filter(None, map(self._relays.start, alike))
        self.wake(uids, event, now)

    def file_as_alike(self, info: QueuedPodInfo, key: Hashable) -> None:
        """Record that an unschedulable pod would fare as any other with this key."""
        self._relays.add(info.pod.uid, key, self._rank(info))

    def pass_on(self, uid: str, now: float) -> None:
        """After a pod's attempt, wake the next like it, if it went first and fared otherwise."""
        if following := self._relays.pass_on(uid):
            self.wake([following], "UnschedulablePodUpdate", now)

    def reset(self, now: float) -> None:
        """Forget every attempt, since the pods' conditions may never have been written."""
        for info in self._infos.values():
            info.attempts, info.backoff_ends = 0, 0.0
            self._admit(info, "ForceActivate", now)

    @property
    def due(self) -> float:
        """When `pop` next has a pod, if nothing else happens."""
        return -math.inf if self._active.ready or self._woken.ready else self._timers.due

    def _requeue(self, info: QueuedPodInfo, now: float) -> None:
        self._detach(info)
        self._infos[info.pod.uid] = info
        info.quiet_since = None
        doublings = min(info.attempts - 1, 64)
        info.backoff_ends = now + min(self._max_backoff, self._initial_backoff * 2**doublings)

    def _admit(self, info: QueuedPodInfo, event: str, now: float) -> None:
        self._detach(info)
        if self._is_gated(info.pod):
            self._gated.add(info)
            self.incoming["gated", event] += 1
        elif now < info.backoff_ends and not self._keeps_its_place(info.pod, now):
            self._timers.set(info, info.backoff_ends)
            self._woken.push(info, info.pod.namespace, self._rank(info))
            self.incoming["backoff", event] += 1
        else:
            self._active.push(info, info.pod.namespace, self._rank(info))
            self.incoming["active", event] += 1

    def _keeps_its_place(self, pod: Pod, now: float) -> bool:
        """Return whether a woken pod has no backoff, which would reorder teams and their jobs."""
        return bool(self._teams.version) and not self.shares.wasteful(pod.namespace, now)

    def _detach(self, info: QueuedPodInfo) -> None:
        self._gated.discard(info)
        self.unschedulable.discard(info.pod.uid)
        self._relays.discard(info.pod.uid)
        for heap in (self._active, self._timers, self._woken):
            heap.discard(info)
