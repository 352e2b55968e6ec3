"""Two queues for reservations: one for pods that ask for scarce resources, and one for the rest."""

from collections.abc import Callable, Iterable

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.line import Claimant
from scheduler.engine.gangs.nominations import Turns
from scheduler.engine.gangs.reservation import RoomReservation
from scheduler.model.pod import Pod
from scheduler.state.changes import Change


class Reservations:
    """They seldom want the same nodes, so neither kind is to wait for the other.

    A reservation has a node for every member, and none that another has, so the two cannot each
    hold half of what they need.
    """

    def __init__(self, cache: SchedulerCache, wake: Callable[[Claimant], None]) -> None:
        self._cache = cache
        self._with, self._without = self._both = Turns(cache, wake), Turns(cache, wake)

    @property
    def current(self) -> list[RoomReservation]:
        return [turns.current for turns in self._both if turns.current]

    @property
    def due(self) -> float:
        return min(self._with.due, self._without.due)

    def turns_of(self, claimant: Claimant, pods: Iterable[Pod]) -> Turns:
        """Those that it takes part in, going by what its pods ask for now."""
        asks = any(
            self._cache.framework_for(pod).scarce.is_scarce(name)
            for pod in pods
            for name, _ in pod.spec.requests.actual
        )
        (self._without if asks else self._with).forget(claimant)
        return self._with if asks else self._without

    def review(self, now: float) -> None:
        for turns in self._both:
            turns.review(now)

    def withdraw(self, claimant: Claimant, *, served: bool = False) -> None:
        for turns in self._both:
            turns.withdraw(claimant, served=served)

    def forget(self, claimant: Claimant, *, served: bool = False) -> None:
        self._with.forget(claimant, served=served)
        self._without.forget(claimant, served=served)

    def notice_for(self, pod: Pod) -> str:
        return self._with.notice_for(pod) or self._without.notice_for(pod)

    def wake_those_held_back(self, change: Change) -> None:
        for turns in self._both:
            if turns.current:
                turns.wake_those_held_back(change)
