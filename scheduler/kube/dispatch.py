"""The queue of writes: which goes next, how many at once, and when one is tried again."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from enum import StrEnum
from http import HTTPStatus
from typing import ClassVar, Generic, TypeVar

from scheduler.kube.client import JSON, ApiClient
from scheduler.kube.errors import ApiError, NotSentError, RejectedError

logger = logging.getLogger(__name__)

_W = TypeVar("_W", bound="Write")


class WriteKind(StrEnum):
    """In order of precedence."""

    BINDING = "binding"
    VOLUME = "volume"
    EVICTION = "eviction"
    CONDITION = "condition"
    POD_GROUP = "podgroup"
    EVENT = "event"


class WriteResult(StrEnum):
    OK = "ok"
    CONFLICT = "conflict"
    NOT_FOUND = "not_found"
    THROTTLED = "throttled"
    REFUSED = "refused"
    UNREACHABLE = "unreachable"
    UNCLEAR = "unclear"
    #: Given up on, with or without an attempt.
    DROPPED = "dropped"


#: A write starts only while fewer slots than this are taken, by writes of any kind. So a burst of
#: bindings holds back the rest, and the rest always leave room for a binding.
SLOTS = {
    WriteKind.BINDING: 32,
    WriteKind.VOLUME: 24,
    WriteKind.EVICTION: 24,
    WriteKind.CONDITION: 16,
    WriteKind.POD_GROUP: 8,
    WriteKind.EVENT: 8,
}
#: Seconds after which an attempt gives up its slot, so that stuck writes do not starve others.
STUCK_AFTER = 1.0
#: Attempts of one kind in flight, stuck ones included, for each of its slots.
IN_FLIGHT_PER_SLOT = 8
#: Seconds that conditions or events rest after a failure, so that an outage is not met with a
#: whole queue of attempts.
REST = 0.1

_REJECTIONS: dict[int, WriteResult] = {
    HTTPStatus.CONFLICT: WriteResult.CONFLICT,
    HTTPStatus.NOT_FOUND: WriteResult.NOT_FOUND,
    HTTPStatus.TOO_MANY_REQUESTS: WriteResult.THROTTLED,
}


class Write(ABC):
    kind: ClassVar[WriteKind]

    def __init__(self, lane: Hashable) -> None:
        #: Writes that share a lane go one at a time, in the order of submission.
        self.lane = lane
        self.withdrawn = False

    @abstractmethod
    async def attempt(self) -> float | None:
        """Try once. Return the seconds until the next try, or None when there is to be none."""


class Dispatcher:
    def __init__(
        self, client: ApiClient, on_write: Callable[[WriteKind, WriteResult], None]
    ) -> None:
        self.client = client
        self.count = on_write
        #: Writes submitted and not finished.
        self.unfinished: Counter[WriteKind] = Counter()

        self._loop = asyncio.get_running_loop()
        # The first write of each lane is ready, in flight or sleeping. The others just wait.
        self._lanes: dict[Hashable, list[Write]] = {}
        self._ready: dict[WriteKind, OrderedDict[Write, None]] = {
            kind: OrderedDict() for kind in WriteKind
        }
        self._in_flight: dict[WriteKind, dict[Write, asyncio.Task[None]]] = {
            kind: {} for kind in WriteKind
        }
        self._sleeping: dict[Write, asyncio.TimerHandle] = {}
        self._slots: dict[Write, asyncio.TimerHandle] = {}
        self._resting: set[WriteKind] = set()
        #: Those whose task has not run yet, and so has not drawn on the rate limit.
        self._starting: set[Write] = set()
        self._rate_limited = False
        self._idle = asyncio.Event()

    def submit(self, write: Write) -> None:
        self.unfinished[write.kind] += 1
        lane = self._lanes.setdefault(write.lane, [])
        lane.append(write)
        if len(lane) == 1:
            self._make_ready(write)

    def withdraw(self, write: Write) -> None:
        """Try an unfinished write no more. An attempt in flight runs to its end."""
        write.withdrawn = True
        if write not in self._in_flight[write.kind]:
            self._ready[write.kind].pop(write, None)
            if timer := self._sleeping.pop(write, None):
                timer.cancel()
            self._finish(write)

    async def send(
        self,
        kind: WriteKind,
        method: str,
        path: str,
        body: object,
        *,
        content_type: str = JSON,
        deadline: float | None = None,
    ) -> None:
        """Make a write's request, and count its result. Every write leaves through here."""
        try:
            await self.client.send(method, path, body, content_type=content_type, deadline=deadline)
        except ApiError as error:
            self.count(kind, _result(error))
            raise
        self.count(kind, WriteResult.OK)

    async def until_idle(self) -> None:
        while self._lanes:
            self._idle.clear()
            await self._idle.wait()

    def drop_all(self) -> None:
        """Drop every write, and cut off the attempts in flight."""
        for timer in (*self._sleeping.values(), *self._slots.values()):
            timer.cancel()
        for kind in WriteKind:
            for task in self._in_flight[kind].values():
                task.cancel()
            self._in_flight[kind].clear()
            self._ready[kind].clear()
        for lane in self._lanes.values():
            for write in lane:
                write.withdrawn = True
                self.count(write.kind, WriteResult.DROPPED)
        self._lanes.clear()
        self._starting.clear()
        self._sleeping.clear()
        self._slots.clear()
        self.unfinished.clear()
        self._idle.set()

    def _make_ready(self, write: Write) -> None:
        self._sleeping.pop(write, None)
        self._ready[write.kind][write] = None
        self._start_writes()

    def _start_writes(self) -> None:
        for kind, ready in self._ready.items():
            while ready and self._may_start(kind):
                write, _ = ready.popitem(last=False)
                self._slots[write] = self._loop.call_later(STUCK_AFTER, self._free_slot, write)
                self._starting.add(write)
                self._in_flight[kind][write] = self._loop.create_task(self._attempt(write))

    def _may_start(self, kind: WriteKind) -> bool:
        return (
            len(self._slots) < SLOTS[kind]
            and len(self._in_flight[kind]) < SLOTS[kind] * IN_FLIGHT_PER_SLOT
            and kind not in self._resting
            and self._within_rate_limit()
        )

    def _within_rate_limit(self) -> bool:
        """Writes wait here, where bindings go first, and not in the client's own line."""
        if not self._rate_limited and (delay := self.client.rate_limit_delay(len(self._starting))):
            self._rate_limited = True
            self._loop.call_later(delay, self._end_rate_limit)
        return not self._rate_limited

    def _end_rate_limit(self) -> None:
        self._rate_limited = False
        self._start_writes()

    def _end_rest(self, kind: WriteKind) -> None:
        self._resting.discard(kind)
        self._start_writes()

    def _free_slot(self, write: Write) -> None:
        if timer := self._slots.pop(write, None):
            timer.cancel()
        self._start_writes()

    async def _attempt(self, write: Write) -> None:
        self._starting.discard(write)
        try:
            delay = None if write.withdrawn else await write.attempt()
        except Exception:
            logger.exception("A write of the kind %s failed", write.kind)
            delay = 10.0
        if self._in_flight[write.kind].pop(write, None) is None:
            return  # Dropped, at the very moment that its request timed out.

        if delay is None or write.withdrawn:
            self._finish(write)
        else:
            self._sleeping[write] = self._loop.call_later(delay, self._make_ready, write)
            if delay and write.kind is not WriteKind.BINDING and write.kind not in self._resting:
                self._resting.add(write.kind)
                self._loop.call_later(REST, self._end_rest, write.kind)
        self._free_slot(write)

    def _finish(self, write: Write) -> None:
        self.unfinished[write.kind] -= 1
        lane = self._lanes[write.lane]
        was_first = lane[0] is write
        lane.remove(write)
        if not lane:
            del self._lanes[write.lane]
            if not self._lanes:
                self._idle.set()
        elif was_first:
            self._make_ready(lane[0])


class LatestWrites(Generic[_W]):
    """At most one unfinished write an object."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        #: By the object's key.
        self.unfinished: dict[Hashable, _W] = {}

    def withdraw(self, key: Hashable) -> None:
        if patch := self.unfinished.pop(key, None):
            self.dispatcher.withdraw(patch)

    def withdraw_all(self) -> None:
        for key in list(self.unfinished):
            self.withdraw(key)


def _result(error: ApiError) -> WriteResult:
    if isinstance(error, RejectedError):
        return _REJECTIONS.get(error.status, WriteResult.REFUSED)
    return WriteResult.UNREACHABLE if isinstance(error, NotSentError) else WriteResult.UNCLEAR
