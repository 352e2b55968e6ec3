"""Who may reserve room, and for how long. One does at a time, so two cannot each hold half."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.reservation_queue import Requester, ReservationQueue
from scheduler.engine.gangs.room_reservation import NominationRequest, RoomReservation
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, PodChange, event_name
from scheduler.state.trial import Trial

#: The most seconds that the next reservation waits for the pods that the last one held back.
_LONGEST_GAP = 60.0
#: Seconds for which reservations prefer other nodes to one where the pods did not end.
_REMEMBERED = 6 * 3600.0
_ENDED = "ReservationEnd"


class GangNominations:
    """The one `RoomReservation` that may exist at a time, and the queue for the next."""

    def __init__(self, cache: SchedulerCache, wake: Callable[[Requester], None]) -> None:
        self._cache, self._cluster, self._wake = cache, cache.cluster, wake
        self.current: RoomReservation | None = None
        #: When a reservation last expired in vain on each node.
        self.expired_on: dict[str, float] = {}
        self._queue = ReservationQueue(cache.cluster.clock, wake)
        #: The pods that the last reservation held back, each with its attempts until then.
        self._go_first: list[tuple[QueuedPodInfo, int]] = []
        self._go_first_until = 0.0

    @property
    def holder(self) -> Requester | None:
        """The gang or pod that has the reservation, if any does."""
        return self.current.request.requester if self.current else None

    @property
    def due(self) -> float:
        """When `review` next has work."""
        if self.current:
            return self.current.ends
        if not self._go_first:
            return math.inf
        return self._go_first_until if self._is_untried(*self._go_first[-1]) else -math.inf

    def review(self, now: float) -> None:
        """End the reservation if its time is up, or else wake the next requester."""
        if self.current:
            self.current.note_progress()
            if self.current.ends <= now:
                kept = {name: at for name, at in self.expired_on.items() if at > now - _REMEMBERED}
                self.expired_on = kept | dict.fromkeys(self.current.nodes_still_short(), now)
                self._end(failed=True)
            return
        if now >= self._go_first_until:
            self._go_first.clear()
        while self._go_first and not self._is_untried(*self._go_first[-1]):
            self._go_first.pop()
        self._wake_next()

    def may_reserve(self, request: NominationRequest) -> bool:
        """Return whether it is the requester's turn. If not, and it is old enough, queue it."""
        if request.requester == self.holder:
            return True
        if request.due_in:
            return False
        standing = request.standing
        excess = request.framework.teams.excess(standing.team) if standing.team else 0.0
        self._queue.join(request.requester, request.namespace, standing, request.since, excess)
        if self.current:
            cooling = self._queue.cooldown_left(request.namespace)
            return not (self.current.request.standing.holds_against(request.standing) or cooling)
        return not self._go_first and self._queue.wake_first(request.requester) == request.requester

    def yielded_to(self, request: NominationRequest, *, finishing: bool) -> Collection[str]:
        """Return the UIDs of the pods whose reserved room this requester may take.

        The holder may be waiting for the very nodes on which a gang that is `finishing` idles.
        """
        if self.current is None or request.requester == self.holder:
            return ()
        own, holder = request.standing, self.current.request.standing
        yields = finishing and own.holds_against(holder)
        yields = yields or (not holder.holds_against(own) and self.may_reserve(request))
        return self.current.uids if yields else ()

    def grant(
        self, request: NominationRequest, members: Sequence[Pod], nodes: Mapping[str, str]
    ) -> bool:
        """Start or move a reservation. Return False if pods that the last held back go first."""
        if self.current and request.requester != self.holder:
            self._end(failed=False, wake_next=False)
            if self._go_first:
                return False
        if self.current is None:
            now = self._cluster.clock()
            self._queue.leave(request.requester)
            self.current = RoomReservation(request, self._cluster, began=now, progressed=now)
        self.current.request = self.current.request._replace(standing=request.standing)
        self.current.move(members, nodes)
        return True

    def skip(self, request: NominationRequest, *, had_its_turn: bool) -> float:
        """Record that a requester reserves nothing. Return the seconds until it asks again."""
        if had_its_turn:
            self._queue.move_to_back(request.requester)
            self.withdraw(request.requester)
            return math.inf
        return request.due_in or self._queue.cooldown_left(request.namespace) or math.inf

    def withdraw(self, requester: Requester, *, served: bool = False) -> None:
        """End a requester's reservation or wait. It is `served` if it got room, or will."""
        if requester == self.holder:
            self._end(failed=not served)
        elif self._queue.leave(requester):
            self._wake_next()

    def forget(self, requester: Requester, *, served: bool = False) -> None:
        """Drop all that is known of a requester that has started or is gone."""
        if self.current or self._queue.has_requesters:
            self.withdraw(requester, served=served)
            self._queue.forget(requester)

    def notice_for(self, pod: Pod) -> str:
        """Return a sentence for the message of a pod that would fit on a reserved node, or ""."""
        reservation = self.current
        if reservation is None or not reservation.is_against(pod):
            return ""
        feasible = self._cache.framework_for(pod).feasible_but_for_nominations(pod)
        if not self._cluster.nodes.named(reservation.node_names)[feasible].any():
            return ""
        reservation.held_back[pod.uid] = pod.namespace
        return reservation.message_for(pod)

    def wake_held_back(self, change: Change) -> None:
        """Wake the pods that freed room would help if not reserved, so their message says so."""
        gone = change.departed if isinstance(change, PodChange) else None
        if gone and (reservation := self.current) and gone.node_name in reservation.node_names:
            queue = self._cache.queue
            with Trial(self._cluster) as trial:
                trial.withdraw_all_nominations()
                helped = queue.unschedulable.helped_by(change)
            against = {uid: p.namespace for uid, p in helped.items() if reservation.is_against(p)}
            reservation.held_back |= against
            queue.wake(against, event_name(change), self._cluster.clock())

    def _end(self, *, failed: bool, wake_next: bool = True) -> None:
        reservation, queue, now = self.current, self._cache.queue, self._cluster.clock()
        assert reservation
        request, self.current = reservation.request, None
        for nominee in filter(None, map(self._cluster.nominations.get, sorted(reservation.uids))):
            self._cache.nominate(nominee, "")
        if failed:
            self._queue.move_to_back(request.requester)
        if failed or set(reservation.held_back.values()) - {request.namespace}:
            lasted = min(now, reservation.ends) - reservation.began
            self._queue.cool_down(request.namespace, lasted, failed=failed)
        held_back = filter(None, map(queue.get, reservation.held_back))
        self._go_first = [(info, info.attempts) for info in held_back]
        self._go_first_until = now + _LONGEST_GAP
        queue.wake(reservation.held_back, _ENDED, now)
        self._wake(request.requester)
        if wake_next:
            self._wake_next()

    def _is_untried(self, info: QueuedPodInfo, attempts: int) -> bool:
        return info.attempts <= attempts and self._cache.queue.get(info.pod.uid) is info

    def _wake_next(self) -> None:
        if len(self._queue) and not (self.current or self._go_first):
            self._queue.wake_first()


class RoomReservations:
    """One `GangNominations` for pods that ask for scarce resources, and one for the rest.

    They seldom want the same nodes, so neither waits for the other. A reservation has a node for
    every member, and none that another has, so two cannot each hold half of what they need.
    """

    def __init__(self, cache: SchedulerCache, wake: Callable[[Requester], None]) -> None:
        self._cache = cache
        self._scarce, self._other = GangNominations(cache, wake), GangNominations(cache, wake)
        self._both = self._scarce, self._other

    @property
    def current(self) -> list[RoomReservation]:
        """The reservations that exist now."""
        return [nominations.current for nominations in self._both if nominations.current]

    @property
    def due(self) -> float:
        """When `review` next has work."""
        return min(self._scarce.due, self._other.due)

    def nominations_for(self, requester: Requester, pods: Iterable[Pod]) -> GangNominations:
        """Return the one that a requester belongs to, going by what its pods ask for now."""
        asks = any(self._cache.framework_for(pod).scarce.is_asked_for(pod) for pod in pods)
        (self._other if asks else self._scarce).forget(requester)
        return self._scarce if asks else self._other

    def review(self, now: float) -> None:
        """End the reservations whose time is up, and wake the next requesters."""
        for nominations in self._both:
            nominations.review(now)

    def withdraw(self, requester: Requester, *, served: bool = False) -> None:
        """End a requester's reservation or wait. It is `served` if it got room, or will."""
        for nominations in self._both:
            nominations.withdraw(requester, served=served)

    def forget(self, requester: Requester, *, served: bool = False) -> None:
        """Drop all that is known of a requester that has started or is gone."""
        self._scarce.forget(requester, served=served)
        self._other.forget(requester, served=served)

    def notice_for(self, pod: Pod) -> str:
        """Return a sentence for the message of a pod that would fit on a reserved node, or ""."""
        return self._scarce.notice_for(pod) or self._other.notice_for(pod)

    def wake_held_back(self, change: Change) -> None:
        """Wake the pods that freed room would help if it were not reserved."""
        for nominations in self._both:
            if nominations.current:
                nominations.wake_held_back(change)
