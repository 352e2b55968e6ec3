"""Who is next to reserve room, and which namespaces must first go without for a while."""

from collections.abc import Callable
from typing import NamedTuple

from scheduler.engine.queue.fairness import FairHeap, Shares
from scheduler.model.groups import GroupKey

#: A gang's key, or a lone pod's UID.
Claimant = GroupKey | str

#: Seconds after which the first in line, woken and not yet tried, loses its place.
_NO_SHOW = 60.0
#: A namespace's rest doubles so often at most, and its failures are forgotten after a day.
_DOUBLINGS, _FORGOTTEN = 3, 86_400.0


class _Rest(NamedTuple):
    until: float
    #: How many of its reservations in a row came to nothing.
    failures: int


class Line:
    """By priority and then by age. Only the first is woken, however many wait."""

    def __init__(self, clock: Callable[[], float], wake: Callable[[Claimant], None]) -> None:
        self._clock, self._wake = clock, wake
        self._resting = Shares()
        self._waiting: FairHeap[Claimant] = FairHeap(self._resting)
        #: When each claimant last had its turn, or found nothing to reserve.
        self._tried: dict[Claimant, float] = {}
        self._rests: dict[str, _Rest] = {}
        self._called: tuple[Claimant, float] | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def knows_anyone(self) -> bool:
        return bool(self._tried or self._waiting)

    def join(self, claimant: Claimant, namespace: str, priority: int, born: float) -> None:
        self._waiting.push(claimant, namespace, (-priority, self._tried.get(claimant, born)))

    def leave(self, claimant: Claimant) -> bool:
        """Return whether it was in line."""
        if self._called and self._called[0] == claimant:
            self._called = None
        present = claimant in self._waiting
        self._waiting.discard(claimant)
        return present

    def send_to_the_back(self, claimant: Claimant) -> None:
        self._tried[claimant] = self._clock()

    def forget(self, claimant: Claimant) -> None:
        self._tried.pop(claimant, None)

    def call(self, awake: Claimant | None = None) -> Claimant | None:
        """Return the first in line, and wake it unless it is the one that is `awake`."""
        now = self._clock()
        if self._called and self._called[0] != awake and now > self._called[1] + _NO_SHOW:
            self.leave(self._called[0])
        self._resting.hold_back(frozenset(n for n, rest in self._rests.items() if rest.until > now))
        first = self._waiting.first(now)
        if first is None or first == awake:
            self._called = None
        elif not (self._called and self._called[0] == first):
            self._called = first, now
            self._wake(first)
        return first

    def rest_left(self, namespace: str) -> float:
        rest = self._rests.get(namespace)
        return max(0.0, rest.until - self._clock()) if rest else 0.0

    def rest(self, namespace: str, seconds: float, *, failed: bool) -> None:
        """The namespace goes without for that long, and for longer each time that it fails."""
        now = self._clock()
        self._rests = {n: each for n, each in self._rests.items() if each.until > now - _FORGOTTEN}
        until, failures = self._rests.get(namespace, _Rest(now, 0))
        if failed:
            seconds *= 2 ** min(failures, _DOUBLINGS)
        self._rests[namespace] = _Rest(max(until, now) + seconds, failures + 1 if failed else 0)
