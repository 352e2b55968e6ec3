"""The queue of writes: which goes next, how many at once, and when one is tried again.

Admission webhooks can make one namespace's writes slow. So namespaces take turns, and each is
sure of a share of every limit, whatever the others have in flight.
"""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from http import HTTPStatus
from typing import Any, Generic, TypeVar

from scheduler.kube.client.api import JSON, ApiClient
from scheduler.kube.client.errors import ApiError, NotSentError, RejectedError

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
_W = TypeVar("_W", bound="Write")


class WriteKind(StrEnum):
    """What a write is for, in order of precedence."""

    BINDING = "binding"
    FENCE = "fence"
    VOLUME = "volume"
    RESOURCE_CLAIM = "resourceclaim"
    EVICTION = "eviction"
    CONDITION = "condition"
    POD_GROUP = "podgroup"
    QUEUE = "queue"
    EVENT = "event"


class WriteResult(StrEnum):
    """How a request ended, as the metrics count it."""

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
#: bindings holds back the rest, and the rest always leave room for a binding. A namespace that has
#: less than an equal share of them may go beyond, up to `_SLOT_OVERRUN` times as many.
SLOTS = {
    WriteKind.BINDING: 32,
    WriteKind.FENCE: 24,
    WriteKind.VOLUME: 24,
    WriteKind.RESOURCE_CLAIM: 24,
    WriteKind.EVICTION: 24,
    WriteKind.CONDITION: 16,
    WriteKind.POD_GROUP: 8,
    WriteKind.QUEUE: 8,
    WriteKind.EVENT: 8,
}
_SLOT_OVERRUN = 4
#: Seconds after which an attempt gives up its slot, so that stuck writes do not starve others.
STUCK_AFTER = 1.0
#: Attempts of one kind in flight for each of its slots, past which a namespace with stuck writes
#: gets only its share. Each takes one of the seats that the API server has for all of Berth.
IN_FLIGHT_PER_SLOT = 2
#: Seconds that a namespace's conditions or events pause after a failure, so that an outage is not
#: met with a whole queue of attempts.
PAUSE_AFTER_FAILURE = 0.1

_REJECTIONS: dict[int, WriteResult] = {
    HTTPStatus.CONFLICT: WriteResult.CONFLICT,
    HTTPStatus.NOT_FOUND: WriteResult.NOT_FOUND,
    HTTPStatus.TOO_MANY_REQUESTS: WriteResult.THROTTLED,
}


class Write(ABC):
    """A change to send to the API server, which the `Dispatcher` attempts until it is done."""

    kind: WriteKind

    def __init__(self, namespace: str, lane: Hashable) -> None:
        #: Empty for an object that has none.
        self.namespace = namespace
        #: Writes that share a lane go one at a time, in the order of submission.
        self.lane = lane
        self.withdrawn = False

    @abstractmethod
    async def attempt(self) -> float | None:
        """Try once. Return the seconds until the next try, or None when there is to be none."""


class _AwaitedWrite(Write, Generic[_T]):
    """A write of one attempt, whose result a task awaits."""

    def __init__(
        self, kind: WriteKind, namespace: str, lane: Hashable, request: Callable[[], Awaitable[_T]]
    ) -> None:
        super().__init__(namespace, lane)
        self.kind, self._request = kind, request
        self.result: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        self.started = False

    async def attempt(self) -> None:
        self.started = True
        try:
            value = await self._request()
        except Exception as error:
            if not self.result.done():
                self.result.set_exception(error)
        else:
            if not self.result.done():
                self.result.set_result(value)


@dataclass(slots=True)
class _NamespaceLoad:
    """The counts of one namespace's writes in the dispatcher."""

    unfinished: Counter[WriteKind] = field(default_factory=Counter)
    in_flight: Counter[WriteKind] = field(default_factory=Counter)
    slots: int = 0
    #: Attempts in flight that have given up their slot.
    stuck: int = 0


class Dispatcher:
    """Runs writes by precedence of kind, fairly among namespaces, and within the limits."""

    def __init__(
        self, client: ApiClient, on_write: Callable[[WriteKind, WriteResult], None]
    ) -> None:
        self.client = client
        self.count = on_write
        #: Writes submitted and tasks spawned, and not finished.
        self.unfinished: Counter[WriteKind] = Counter()

        self._loop = asyncio.get_running_loop()
        # The first write of each lane is ready, in flight or sleeping. The others just wait.
        self._lanes: dict[Hashable, list[Write]] = {}
        #: By kind, then by namespace in the order of their turns.
        self._ready: dict[WriteKind, OrderedDict[str, OrderedDict[Write, None]]] = {
            kind: OrderedDict() for kind in WriteKind
        }
        self._in_flight: dict[WriteKind, dict[Write, asyncio.Task[None]]] = {
            kind: {} for kind in WriteKind
        }
        self._loads: dict[str, _NamespaceLoad] = {}
        self._tasks: dict[asyncio.Task[None], WriteKind] = {}
        self._sleeping: dict[Write, asyncio.TimerHandle] = {}
        self._slots: dict[Write, asyncio.TimerHandle] = {}
        self._paused: set[tuple[WriteKind, str]] = set()
        #: Those whose task has not run yet, and so has not drawn on the rate limit.
        self._starting: set[Write] = set()
        self._rate_limited = False
        self._idle = asyncio.Event()

    def submit(self, write: Write) -> None:
        """Queue a write behind the others of its lane."""
        self.unfinished[write.kind] += 1
        if (load := self._loads.get(write.namespace)) is None:
            load = self._loads[write.namespace] = _NamespaceLoad()
        load.unfinished[write.kind] += 1
        lane = self._lanes.setdefault(write.lane, [])
        lane.append(write)
        if len(lane) == 1:
            self._make_ready(write)

    def withdraw(self, write: Write) -> None:
        """Try a write no more. An attempt in flight runs to its end."""
        write.withdrawn = True
        queued = write in self._lanes.get(write.lane, ())
        if queued and write not in self._in_flight[write.kind]:
            turns = self._ready[write.kind]
            if ready := turns.get(write.namespace):
                ready.pop(write, None)
                if not ready:
                    del turns[write.namespace]
            if timer := self._sleeping.pop(write, None):
                timer.cancel()
            self._finish(write)

    def spawn(self, kind: WriteKind, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work of several requests, each made `in_turn`. It counts as an unfinished write."""
        task = self._loop.create_task(work)
        self._tasks[task] = kind
        self.unfinished[kind] += 1
        task.add_done_callback(self._task_ended)
        return task

    async def in_turn(
        self, kind: WriteKind, namespace: str, lane: Hashable, request: Callable[[], Awaitable[_T]]
    ) -> _T:
        """Return `await request()`, called when a write of that kind and namespace may start."""
        turn = _AwaitedWrite(kind, namespace, lane, request)
        self.submit(turn)
        try:
            return await turn.result
        finally:
            if not turn.started:
                self.withdraw(turn)

    async def send(
        self,
        kind: WriteKind,
        method: str,
        path: str,
        body: object,
        *,
        content_type: str = JSON,
        deadline: float | None = None,
    ) -> bytes:
        """Make a write's request, and count its result. Every write leaves through here."""
        try:
            reply = await self.client.send(
                method, path, body, content_type=content_type, deadline=deadline
            )
        except ApiError as error:
            self.count(kind, _result(error))
            raise
        self.count(kind, WriteResult.OK)
        return reply

    def is_full(self, kind: WriteKind, namespace: str, limit: int) -> bool:
        """Whether `limit` such writes are unfinished, and the namespace has its share of them."""
        load = self._loads.get(namespace)
        own = load.unfinished[kind] if load else 0
        return self.unfinished[kind] >= limit and own >= self._share(limit)

    def is_sending(self, kind: WriteKind) -> bool:
        """Whether such a write is in flight and not stuck."""
        return any(write.kind is kind for write in self._slots)

    async def until_idle(self) -> None:
        """Wait until no write is unfinished."""
        while self._lanes or self._tasks:
            self._idle.clear()
            await self._idle.wait()

    def drop_all(self) -> None:
        """Drop every write, and cut off the attempts in flight."""
        for timer in (*self._sleeping.values(), *self._slots.values()):
            timer.cancel()
        for task in self._tasks:
            task.cancel()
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
        self._loads.clear()
        self._tasks.clear()
        self._starting.clear()
        self._sleeping.clear()
        self._slots.clear()
        self.unfinished.clear()
        self._idle.set()

    def _share(self, limit: int) -> int:
        return max(1, limit // max(1, len(self._loads)))

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if kind := self._tasks.pop(task, None):
            self.unfinished[kind] -= 1
            self._idle.set()
        if not task.cancelled() and (error := task.exception()):
            logger.error("A write of the kind %s failed", kind, exc_info=error)

    def _make_ready(self, write: Write) -> None:
        self._sleeping.pop(write, None)
        turns = self._ready[write.kind]
        if write.namespace in turns:
            turns[write.namespace][write] = None  # Behind others, which cannot start either.
        else:
            turns[write.namespace] = OrderedDict({write: None})
            self._start_writes()

    def _start_writes(self) -> None:
        for kind, turns in self._ready.items():
            while turns and (namespace := self._next_namespace(kind)) is not None:
                if not self._within_rate_limit():
                    return
                write, _ = turns[namespace].popitem(last=False)
                if turns[namespace]:
                    turns.move_to_end(namespace)
                else:
                    del turns[namespace]
                load = self._loads[namespace]
                load.slots += 1
                load.in_flight[kind] += 1
                self._slots[write] = self._loop.call_later(STUCK_AFTER, self._got_stuck, write)
                self._starting.add(write)
                self._in_flight[kind][write] = self._loop.create_task(self._attempt(write))

    def _next_namespace(self, kind: WriteKind) -> str | None:
        """Return the first namespace in line that may start such a write."""
        slots, taken = SLOTS[kind], len(self._slots)
        if taken >= _SLOT_OVERRUN * slots:
            return None
        most = slots * IN_FLIGHT_PER_SLOT
        own_slots = self._share(slots) if taken >= slots else math.inf
        own_most = self._share(most) if len(self._in_flight[kind]) >= most else math.inf
        for namespace in self._ready[kind]:
            load = self._loads[namespace]
            if (
                load.slots < own_slots
                and not (load.stuck and load.in_flight[kind] >= own_most)
                and (kind, namespace) not in self._paused
            ):
                return namespace
        return None

    def _within_rate_limit(self) -> bool:
        """Whether a write may start now. It waits here, where bindings go first, if not."""
        if not self._rate_limited and (delay := self.client.rate_limit_delay(len(self._starting))):
            self._rate_limited = True
            self._loop.call_later(delay, self._end_rate_limit)
        return not self._rate_limited

    def _end_rate_limit(self) -> None:
        self._rate_limited = False
        self._start_writes()

    def _end_pause(self, paused: tuple[WriteKind, str]) -> None:
        self._paused.discard(paused)
        self._start_writes()

    def _got_stuck(self, write: Write) -> None:
        del self._slots[write]
        load = self._loads[write.namespace]
        load.slots -= 1
        load.stuck += 1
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

        load = self._loads[write.namespace]
        load.in_flight[write.kind] -= 1
        if timer := self._slots.pop(write, None):
            timer.cancel()
            load.slots -= 1
        else:
            load.stuck -= 1
        if delay is None or write.withdrawn:
            self._finish(write)
        else:
            self._sleeping[write] = self._loop.call_later(delay, self._make_ready, write)
            paused = write.kind, write.namespace
            if delay and write.kind is not WriteKind.BINDING and paused not in self._paused:
                self._paused.add(paused)
                self._loop.call_later(PAUSE_AFTER_FAILURE, self._end_pause, paused)
        self._start_writes()

    def _finish(self, write: Write) -> None:
        self.unfinished[write.kind] -= 1
        unfinished = self._loads[write.namespace].unfinished
        unfinished[write.kind] -= 1
        if not any(unfinished.values()):
            del self._loads[write.namespace]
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
    """The unfinished writes of one kind, at most one for each object."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        #: By the object's key.
        self.unfinished: dict[Hashable, _W] = {}

    def withdraw(self, key: Hashable) -> None:
        """Stop the object's unfinished write, if it has one."""
        if patch := self.unfinished.pop(key, None):
            self.dispatcher.withdraw(patch)

    def withdraw_all(self) -> None:
        """Stop every unfinished write."""
        for key in list(self.unfinished):
            self.withdraw(key)


def crowded(counts: Counter[str], limit: int, least: int) -> frozenset[str]:
    """Return the namespaces that have their share of `limit` writes, of `least` or more."""
    share = max(least, limit // len(counts))
    return frozenset(name for name, count in counts.items() if count >= share)


def _result(error: ApiError) -> WriteResult:
    if isinstance(error, RejectedError):
        return _REJECTIONS.get(error.status, WriteResult.REFUSED)
    return WriteResult.UNREACHABLE if isinstance(error, NotSentError) else WriteResult.UNCLEAR
