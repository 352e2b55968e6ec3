"""Who may reserve room, and for how long. One does at a time, so two cannot each hold half."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.line import Claimant, Line
from scheduler.engine.gangs.reservation import NominationRequest, RoomReservation
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, PodChange, event_name
from scheduler.state.trial import Trial

#: The most seconds that the next reservation waits for the pods that the last one held back.
_CHANCE = 60.0
#: Seconds for which reservations prefer other nodes to one where the pods did not end.
_REMEMBERED = 6 * 3600.0
_ENDED = "ReservationEnd"


class Turns:
    def __init__(self, cache: SchedulerCache, wake: Callable[[Claimant], None]) -> None:
        self._cache, self._cluster, self._wake = cache, cache.cluster, wake
        self.current: RoomReservation | None = None
        #: When a reservation last waited in vain on each node.
        self.lapsed: dict[str, float] = {}
        self._line = Line(cache.cluster.clock, wake)
        #: The pods that the last reservation held back, each with its attempts until then.
        self._owed: list[tuple[QueuedPodInfo, int]] = []
        self._owed_until = 0.0

    @property
    def holder(self) -> Claimant | None:
        return self.current.request.claimant if self.current else None

    @property
    def due(self) -> float:
        """When `review` next has work."""
        if self.current:
            return self.current.ends
        if not self._owed:
            return math.inf
        return self._owed_until if self._is_owed(*self._owed[-1]) else -math.inf

    def review(self, now: float) -> None:
        if self.current:
            self.current.note_progress()
            if self.current.ends <= now:
                kept = {name: at for name, at in self.lapsed.items() if at > now - _REMEMBERED}
                self.lapsed = kept | dict.fromkeys(self.current.nodes_still_short(), now)
                self._end(failed=True)
            return
        while self._owed and not (now < self._owed_until and self._is_owed(*self._owed[-1])):
            self._owed.pop()
        self._call_the_next()

    def may_reserve(self, request: NominationRequest) -> bool:
        """Whether it is the claimant's turn. If not, and it is old enough, it waits in line."""
        if request.claimant == self.holder:
            return True
        if request.due_in:
            return False
        self._line.join(request.claimant, request.namespace, request.priority, request.born)
        if self.current:
            resting = self._line.rest_left(request.namespace)
            return request.priority > self.current.request.priority and not resting
        return not self._owed and self._line.call(request.claimant) == request.claimant

    def yielded_to(self, request: NominationRequest, *, finishing: bool) -> Collection[str]:
        """The UIDs of the pods whose reserved room is not held against this claimant.

        The holder may be waiting for the very nodes on which a gang that is `finishing` idles.
        """
        if self.current is None or request.claimant == self.holder:
            return ()
        ahead = request.priority - self.current.request.priority
        yields = (finishing and ahead >= 0) or (ahead > 0 and self.may_reserve(request))
        return self.current.uids if yields else ()

    def grant(
        self, request: NominationRequest, members: Sequence[Pod], nodes: Mapping[str, str]
    ) -> bool:
        """Start a reservation, or move it. False if the pods that the last held back go first."""
        if self.current and request.claimant != self.holder:
            self._end(failed=False, call=False)
            if self._owed:
                return False
        if self.current is None:
            now = self._cluster.clock()
            self._line.leave(request.claimant)
            self.current = RoomReservation(request, self._cluster, began=now, progressed=now)
        self.current.move(members, nodes)
        return True

    def go_without(self, request: NominationRequest, *, had_its_turn: bool) -> float:
        """It reserves nothing. Return the seconds after which it should ask again, unless woken."""
        if had_its_turn:
            self._line.send_to_the_back(request.claimant)
            self.withdraw(request.claimant)
            return math.inf
        return request.due_in or self._line.rest_left(request.namespace) or math.inf

    def withdraw(self, claimant: Claimant, *, served: bool = False) -> None:
        """It has no use for a reservation for now. It is `served` if it got room, or will."""
        if claimant == self.holder:
            self._end(failed=not served)
        elif self._line.leave(claimant):
            self._call_the_next()

    def forget(self, claimant: Claimant, *, served: bool = False) -> None:
        """It has started, or is gone."""
        if self.current or self._line.knows_anyone:
            self.withdraw(claimant, served=served)
            self._line.forget(claimant)

    def notice_for(self, pod: Pod) -> str:
        """A sentence for a pod that would fit on a reserved node. Otherwise empty."""
        reservation = self.current
        if reservation is None or not reservation.is_against(pod):
            return ""
        feasible = self._cache.framework_for(pod).feasible_but_for_nominations(pod)
        if not self._cluster.nodes.named(reservation.node_names)[feasible].any():
            return ""
        reservation.held_back[pod.uid] = pod.namespace
        return reservation.sentence_for(pod)

    def wake_those_held_back(self, change: Change) -> None:
        """Freed room would help them but for its reservation, and their message is to say so."""
        gone = change.departed if isinstance(change, PodChange) else None
        if gone and (reservation := self.current) and gone.node_name in reservation.node_names:
            queue = self._cache.queue
            with Trial(self._cluster) as trial:
                trial.withdraw_all_nominations()
                helped = queue.unschedulable.helped_by(change)
            against = {uid: p.namespace for uid, p in helped.items() if reservation.is_against(p)}
            reservation.held_back |= against
            queue.wake(against, event_name(change), self._cluster.clock())

    def _end(self, *, failed: bool, call: bool = True) -> None:
        reservation, queue, now = self.current, self._cache.queue, self._cluster.clock()
        assert reservation
        request, self.current = reservation.request, None
        for nominee in filter(None, map(self._cluster.nominations.get, sorted(reservation.uids))):
            self._cache.nominate(nominee, "")
        if failed:
            self._line.send_to_the_back(request.claimant)
        if failed or set(reservation.held_back.values()) - {request.namespace}:
            lasted = min(now, reservation.ends) - reservation.began
            self._line.rest(request.namespace, lasted, failed=failed)
        held_back = filter(None, map(queue.get, reservation.held_back))
        self._owed = [(waiting, waiting.attempts) for waiting in held_back]
        self._owed_until = now + _CHANCE
        queue.wake(reservation.held_back, _ENDED, now)
        self._wake(request.claimant)
        if call:
            self._call_the_next()

    def _is_owed(self, waiting: QueuedPodInfo, attempts: int) -> bool:
        return waiting.attempts <= attempts and self._cache.queue.get(waiting.pod.uid) is waiting

    def _call_the_next(self) -> None:
        if len(self._line) and not (self.current or self._owed):
            self._line.call()
