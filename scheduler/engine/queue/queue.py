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

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from scheduler.engine.instructions import Attempt
from scheduler.engine.preemption.history import PreemptionHistory
from scheduler.engine.queue.fairness import FairHeap, Shares
from scheduler.engine.queue.heap import Heap, Rank
from scheduler.engine.queue.unschedulable import NOTHING_BUT_TIME, ParkedPods
from scheduler.framework.configuration import Configuration
from scheduler.framework.queueing import EnqueueExtensions, QueueSort
from scheduler.model.pod import Pod

#: How long a pod stays parked if nothing wakes it. No pod should need this.
SAFETY_NET_SECONDS = 300.0


@dataclass(slots=True, eq=False)
class QueuedPodInfo:
    """A pod's history, from its arrival until the API server shows it on a node."""

    pod: Pod
    arrived: float
    #: Creation times are whole seconds, so the order of arrival breaks many ties.
    serial: int
    attempts: int = 0
    first_attempt: float = 0.0
    backoff_ends: float = 0.0
    #: When it last got a node.
    assumed: float = 0.0
    #: When the clock alone next moves it.
    due: float = 0.0
    preemptions: PreemptionHistory = field(default_factory=PreemptionHistory)
    #: Whether it goes before the other pods of its priority.
    urgent: bool = False

    def attempt(self, started: float, filtered: float, scored: float | None = None) -> Attempt:
        return Attempt(self.attempts, self.arrived, self.first_attempt, started, filtered, scored)


class SchedulingQueue:
    def __init__(
        self, configuration: Configuration, order: QueueSort, is_gated: Callable[[Pod], bool]
    ) -> None:
        self._order, self._is_gated = order, is_gated
        #: How often pods entered each queue, by the event that sent them there.
        self.incoming: Counter[tuple[str, str]] = Counter()
        self.unschedulable = ParkedPods()
        self.shares = Shares()
        self._initial_backoff = configuration.pod_initial_backoff
        self._max_backoff = configuration.pod_max_backoff
        self._serials = count()
        self._waiting: dict[str, QueuedPodInfo] = {}
        self._gated: set[QueuedPodInfo] = set()
        self._active: FairHeap[QueuedPodInfo] = FairHeap(self.shares)
        #: Pods in backoff, and parked ones, by when they are due.
        self._timers: Heap[QueuedPodInfo] = Heap()
        #: Those in backoff that may leave it early.
        self._woken: FairHeap[QueuedPodInfo] = FairHeap(self.shares)
        self._last_pop_was_early = False

    def __iter__(self) -> Iterator[Pod]:
        return (waiting.pod for waiting in self._waiting.values())

    def lengths(self) -> dict[str, int]:
        return {
            "active": len(self._active),
            "backoff": len(self._timers) - len(self.unschedulable),
            "unschedulable": len(self.unschedulable),
            "gated": len(self._gated),
        }

    def get(self, uid: str) -> QueuedPodInfo | None:
        return self._waiting.get(uid)

    def update(self, pod: Pod, now: float) -> QueuedPodInfo:
        """Add a pod, or take in a newer record of one that is already here."""
        waiting = self._waiting.get(pod.uid)
        if waiting is None:
            waiting = self._waiting[pod.uid] = QueuedPodInfo(pod, now, next(self._serials))
            self._admit(waiting, "UnschedulablePodAdd", now)
            return waiting
        old, waiting.pod = waiting.pod, pod
        changed = not old.same_for_scheduling(pod)
        if changed and (waiting in self._gated or pod.uid in self.unschedulable):
            self._admit(waiting, "UnschedulablePodUpdate", now)
        return waiting

    def remove(self, uid: str) -> None:
        if waiting := self._waiting.pop(uid, None):
            self._detach(waiting)

    def pop(self, now: float) -> QueuedPodInfo | None:
        """Take out the next pod to try. The caller binds it, or hands it back."""
        waiting = self.peek(now)
        self._last_pop_was_early = waiting is not None and waiting not in self._active
        return self.take(waiting.pod.uid, now) if waiting else None

    def peek(self, now: float) -> QueuedPodInfo | None:
        while (due := self._timers.first()) and due.due <= now:
            parked = due.pod.uid in self.unschedulable
            self._admit(due, "UnschedulableTimeout" if parked else "BackoffComplete", now)
        waiting, woken = self._active.first(now), self._woken.first(now) if self._woken else None
        if waiting is None or woken is None:
            return waiting or woken
        # A more important pod must get freed room first, but never twice running ahead of
        # active pods, or a crowd that is woken in vain would starve them.
        early = not self._last_pop_was_early and self._outranks(woken, waiting, now)
        return woken if early else waiting

    def _rank(self, waiting: QueuedPodInfo) -> Rank:
        return *self._order.sort_key(waiting.pod, urgent=waiting.urgent), waiting.serial

    def _outranks(self, woken: QueuedPodInfo, active: QueuedPodInfo, now: float) -> bool:
        ahead, behind = (
            (self.shares.wasteful(each.pod.namespace, now), *self._rank(each)[:2])
            for each in (woken, active)
        )
        return ahead < behind

    def take(self, uid: str, now: float) -> QueuedPodInfo:
        """Like `pop`, for a pod that is tried out of turn with its gang."""
        waiting = self._waiting.pop(uid)
        self._detach(waiting)
        waiting.attempts += 1
        if waiting.attempts == 1:
            waiting.first_attempt = now
        return waiting

    def put_back(self, waiting: QueuedPodInfo) -> None:
        """Undo `pop`, or a decision that was no fault of the pod's."""
        waiting.attempts -= 1
        self._waiting[waiting.pod.uid] = waiting
        self._active.push(waiting, waiting.pod.namespace, self._rank(waiting))

    def set_aside(self, waiting: QueuedPodInfo, until: float) -> None:
        """Park a pod that is in the queue, with no attempt."""
        self._detach(waiting)
        self.unschedulable.add(waiting.pod, NOTHING_BUT_TIME)
        self._set_timer(waiting, until)

    def set_urgent(self, waiting: QueuedPodInfo, *, urgent: bool) -> None:
        if waiting.urgent != urgent:
            waiting.urgent = urgent
            for heap in (self._active, self._woken):
                if waiting in heap:
                    heap.push(waiting, waiting.pod.namespace, self._rank(waiting))

    def made_progress(self) -> None:
        """The last pod taken was placed, so it wasted nobody's turn."""
        self._last_pop_was_early = False

    def park(
        self,
        waiting: QueuedPodInfo,
        causes: frozenset[EnqueueExtensions],
        now: float,
        retry_in: float,
    ) -> None:
        """Keep a pod that did not fit until a change could help it, or `retry_in` is over."""
        self._requeue(waiting, now)
        retry_in = min(retry_in, self.unschedulable.add(waiting.pod, causes))
        self._set_timer(waiting, now + min(retry_in, SAFETY_NET_SECONDS))
        self.incoming["unschedulable", "ScheduleAttemptFailure"] += 1

    def back_off(self, waiting: QueuedPodInfo, now: float) -> None:
        """Try a pod that met an error again later, whatever happens meanwhile."""
        self._requeue(waiting, now)
        self._set_timer(waiting, waiting.backoff_ends)
        self.incoming["backoff", "ScheduleAttemptFailure"] += 1

    def wake(self, uids: Iterable[str], event: str, now: float) -> None:
        for uid in uids:
            if uid in self.unschedulable:
                self._admit(self._waiting[uid], event, now)

    def start_afresh(self, now: float) -> None:
        """Forget every attempt: what was to be said about the pods may never have been written."""
        for waiting in self._waiting.values():
            waiting.attempts, waiting.backoff_ends = 0, 0.0
            self._admit(waiting, "ForceActivate", now)

    def seconds_until_due(self, now: float) -> float | None:
        """How long until `pop` has something, if nothing else happens. None is never."""
        if self._active.ready or self._woken.ready:
            return 0.0
        first = self._timers.first()
        return None if first is None else max(0.0, first.due - now)

    def _requeue(self, waiting: QueuedPodInfo, now: float) -> None:
        self._detach(waiting)
        self._waiting[waiting.pod.uid] = waiting
        doublings = min(waiting.attempts - 1, 64)
        waiting.backoff_ends = now + min(self._max_backoff, self._initial_backoff * 2**doublings)

    def _admit(self, waiting: QueuedPodInfo, event: str, now: float) -> None:
        self._detach(waiting)
        if self._is_gated(waiting.pod):
            self._gated.add(waiting)
            self.incoming["gated", event] += 1
        elif now < waiting.backoff_ends:
            self._set_timer(waiting, waiting.backoff_ends)
            self._woken.push(waiting, waiting.pod.namespace, self._rank(waiting))
            self.incoming["backoff", event] += 1
        else:
            self._active.push(waiting, waiting.pod.namespace, self._rank(waiting))
            self.incoming["active", event] += 1

    def _set_timer(self, waiting: QueuedPodInfo, due: float) -> None:
        waiting.due = due
        self._timers.push(waiting, (due,))

    def _detach(self, waiting: QueuedPodInfo) -> None:
        self._gated.discard(waiting)
        self.unschedulable.discard(waiting.pod.uid)
        for heap in (self._active, self._timers, self._woken):
            heap.discard(waiting)
