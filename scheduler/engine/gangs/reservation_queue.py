"""Who is next to reserve room, and which namespaces must wait out a cooldown first."""

import math
from collections.abc import Callable
from typing import NamedTuple

from scheduler.engine.queue.fairness import FairHeap, TimeShares
from scheduler.model.groups import GroupKey
from scheduler.model.standing import Standing

#: A gang's key, or a lone pod's UID.
Requester = GroupKey | str

#: Seconds after which the first requester, woken and not yet tried, loses its place.
_WAKE_TIMEOUT = 60.0
#: A namespace's cooldown doubles so often at most, and its failures are forgotten after a day.
_DOUBLINGS, _FORGOTTEN = 3, 86_400.0


class _Cooldown(NamedTuple):
    """A time during which a namespace may not reserve."""

    until: float
    #: How many of its reservations in a row came to nothing.
    failures: int


class ReservationQueue:
    """The gangs and pods that wait to reserve, in order. Only the first is woken."""

    def __init__(self, clock: Callable[[], float], wake: Callable[[Requester], None]) -> None:
        self._clock, self._wake = clock, wake
        self._cooling = TimeShares()
        self._waiting: FairHeap[Requester] = FairHeap(self._cooling)
        #: When each requester last had its turn, or found nothing to reserve.
        self._tried: dict[Requester, float] = {}
        self._cooldowns: dict[str, _Cooldown] = {}
        self._woken: tuple[Requester, float] | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def has_requesters(self) -> bool:
        """Whether any requester waits, or has had a turn that is still remembered."""
        return bool(self._tried or self._waiting)

    def join(
        self,
        requester: Requester,
        namespace: str,
        standing: Standing,
        since: float,
        excess: float = 0.0,
    ) -> None:
        """Add a requester that has waited for a node `since` then. `excess` is its team's."""
        # A team's priorities are no business of another's.
        level = standing.priority if not standing.team else math.inf if standing.entitled else 0
        self._waiting.push(
            requester, namespace, (-level, excess, self._tried.get(requester, since))
        )

    def leave(self, requester: Requester) -> bool:
        """Remove a requester, and return whether it was waiting."""
        if self._woken and self._woken[0] == requester:
            self._woken = None
        present = requester in self._waiting
        self._waiting.discard(requester)
        return present

    def move_to_back(self, requester: Requester) -> None:
        """Rank a requester as the newest when it next joins."""
        self._tried[requester] = self._clock()

    def forget(self, requester: Requester) -> None:
        """Undo `move_to_back`."""
        self._tried.pop(requester, None)

    def wake_first(self, awake: Requester | None = None) -> Requester | None:
        """Return the first requester, and wake it unless it is the one that is `awake`."""
        now = self._clock()
        if self._woken and self._woken[0] != awake and now > self._woken[1] + _WAKE_TIMEOUT:
            self.leave(self._woken[0])
        self._cooling.hold_back(frozenset(n for n, c in self._cooldowns.items() if c.until > now))
        first = self._waiting.first(now)
        if first is None or first == awake:
            self._woken = None
        elif not (self._woken and self._woken[0] == first):
            self._woken = first, now
            self._wake(first)
        return first

    def cooldown_left(self, namespace: str) -> float:
        """Return the seconds for which a namespace may not reserve."""
        cooldown = self._cooldowns.get(namespace)
        return max(0.0, cooldown.until - self._clock()) if cooldown else 0.0

    def cool_down(self, namespace: str, seconds: float, *, failed: bool) -> None:
        """Keep a namespace from reserving for that long, doubled for each failure in a row."""
        now = self._clock()
        self._cooldowns = {n: c for n, c in self._cooldowns.items() if c.until > now - _FORGOTTEN}
        until, failures = self._cooldowns.get(namespace, _Cooldown(now, 0))
        if failed:
            seconds *= 2 ** min(failures, _DOUBLINGS)
        failures = failures + 1 if failed else 0
        self._cooldowns[namespace] = _Cooldown(max(until, now) + seconds, failures)
