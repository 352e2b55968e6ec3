"""Events about pods and PodGroups. Nothing depends on them, so under load they are dropped."""

import asyncio
import logging
import socket
import time
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, NamedTuple

from scheduler.kube.client.api import MERGE_PATCH
from scheduler.kube.client.errors import ApiError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.writes.dispatch import Dispatcher, Write, WriteKind, WriteResult
from scheduler.model.group_status.stored import StoredGroup
from scheduler.model.pod import Pod
from scheduler.model.text import printable

logger = logging.getLogger(__name__)

#: Events that may wait to be written, and pods whose latest event is remembered for a series.
#: A namespace that has less than its share of the queue still gets its events in.
QUEUE_LIMIT = 50_000
SERIES_LIMIT = 50_000
#: With more waiting, a pod's new failure takes the place of one that is still unsent. In a busy
#: cluster the counts in a message change at each attempt, which would soon fill the queue.
REPLACE_UNSENT_AFTER = 1000
#: Seconds between updates of a series. Its start, at the second occurrence, is written at once.
SERIES_PERIOD = 60.0
ATTEMPTS = 12

# The API server's limits.
_NOTE_BYTES = 1024
_NAME_LENGTH = 253
_INSTANCE_LENGTH = 128


class _Topic(NamedTuple):
    """An event's type, reason and action."""

    type: str
    reason: str
    action: str


_SCHEDULED = _Topic("Normal", "Scheduled", "Binding")
_FAILED_SCHEDULING = _Topic("Warning", "FailedScheduling", "Scheduling")
_PREEMPTED = _Topic("Normal", "Preempted", "Preempting")
_BINDING_UNCONFIRMED = _Topic("Warning", "BindingUnconfirmed", "Binding")
_PARTLY_BOUND = _Topic("Warning", "PartlyBound", "Binding")
_GROUP_EVENTS = {each.reason: each for each in (_SCHEDULED, _FAILED_SCHEDULING, _PARTLY_BOUND)}


class _Regarding(NamedTuple):
    """The object that an event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    resource_version: str
    #: The scheduler name that the event comes from.
    reporter: str

    @classmethod
    def of(cls, pod: Pod) -> "_Regarding":
        """Return the reference to a pod."""
        identity = pod.namespace, pod.name, pod.uid, pod.resource_version
        return cls("v1", "Pod", *identity, pod.spec.scheduler_name)

    @classmethod
    def of_group(cls, group: StoredGroup[Any], reporter: str) -> "_Regarding":
        """Return the reference to a PodGroup."""
        key = group.terms.key
        identity = key.namespace, key.name, group.uid, group.resource_version
        return cls(group.api_version, "PodGroup", *identity, reporter)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(slots=True, eq=False)
class _EventSeries:
    """An event and its repeats, which are stored as one object."""

    regarding: _Regarding
    topic: _Topic
    note: str
    #: Nanoseconds since the epoch. The first is unique, and makes the name so.
    first_seen: int
    last_seen: int
    count: int = 1
    #: The count that the API server has; 0 while it has no such event.
    stored: int = 0
    queued: bool = False
    flush_timer: asyncio.TimerHandle | None = None
    #: If set, it makes the name unique in place of `first_seen`.
    serial: int = 0

    @property
    def name(self) -> str:
        """The object's name. It never changes, so a repeat after a lost reply makes no second."""
        suffix = f".{self.serial or self.first_seen:x}"
        return self.regarding.name[: _NAME_LENGTH - len(suffix)].rstrip(".-") + suffix


class Recorder:
    """Records events, and folds the repeats of each into a series."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.host = socket.gethostname()
        #: By the object's UID, least recently seen first.
        self._latest: OrderedDict[str, _EventSeries] = OrderedDict()
        self._last_time = 0

    def scheduled(self, pod: Pod, node_name: str) -> None:
        """Record `Scheduled` on a pod."""
        self._record(_Regarding.of(pod), _SCHEDULED, f"Successfully assigned {pod} to {node_name}")
        self.forget(pod)

    def failed_scheduling(self, pod: Pod, note: str) -> None:
        """Record `FailedScheduling` on a pod."""
        self._record(_Regarding.of(pod), _FAILED_SCHEDULING, note)

    def preempted(
        self, victim: Pod, note: str, reporter: str, violated: Sequence[str] = ()
    ) -> None:
        """Record `Preempted` on a victim, with the budgets that its eviction `violated`.

        `reporter` is the scheduler that evicted.
        """
        regarding = _Regarding.of(victim)._replace(reporter=reporter)
        self._record(regarding, _PREEMPTED, with_violations(note, violated))
        self.forget(victim)

    def binding_unconfirmed(self, pod: Pod, note: str) -> None:
        """Record `BindingUnconfirmed` on a pod."""
        self._record(_Regarding.of(pod), _BINDING_UNCONFIRMED, note)

    def waiting(self, pod: Pod, reason: str, note: str) -> None:
        """Record on a pod what its Binding waits for."""
        self._record(_Regarding.of(pod), _Topic("Normal", reason, "Scheduling"), note)

    def warning(self, pod: Pod, reporter: str, reason: str, note: str) -> None:
        """Record a warning on a pod, once. `reporter` is the scheduler that found the cause."""
        regarding = _Regarding.of(pod)._replace(reporter=reporter)
        self._record(regarding, _Topic("Warning", reason, "Scheduling"), note)
        self.forget(pod)

    def about_group(self, group: StoredGroup[Any], reporter: str, reason: str, note: str) -> None:
        """Record `Scheduled`, `FailedScheduling` or `PartlyBound` on a PodGroup."""
        regarding = _Regarding.of_group(group, reporter)
        self._record(regarding, _GROUP_EVENTS[reason], note)
        if reason == _SCHEDULED.reason:
            self.forget(regarding)

    def about_spec(self, group: StoredGroup[Any], reporter: str, reason: str, note: str) -> None:
        """Record a warning about a PodGroup's spec, unless any leader's is stored already."""
        regarding, topic = (
            _Regarding.of_group(group, reporter),
            _Topic("Warning", reason, "Reading"),
        )
        note, now = _truncated(printable(note)), time.time_ns()
        serial = zlib.crc32(f"{group.uid} {note}".encode())
        self._enqueue(_EventSeries(regarding, topic, note, now, now, serial=serial))

    def forget(self, regarding: Pod | _Regarding) -> None:
        """End the object's series of events. What has happened is still written."""
        if event := self._latest.pop(regarding.uid, None):
            self._flush(event)

    def flush(self) -> None:
        """Write the repeats that are being held back."""
        for event in self._latest.values():
            if event.flush_timer:
                self._flush(event)

    def clear(self) -> None:
        """End every series, and drop the repeats that are being held back."""
        for event in self._latest.values():
            if event.flush_timer:
                event.flush_timer.cancel()
        self._latest.clear()

    def _record(self, regarding: _Regarding, topic: _Topic, note: str) -> None:
        note = _truncated(printable(note))
        now = self._last_time = max(time.time_ns(), self._last_time + 1000)
        event = self._latest.get(regarding.uid)
        if event and (event.topic, event.note) == (topic, note):
            self._latest.move_to_end(regarding.uid)
            event.count += 1
            event.last_seen = now
        elif event and event.topic == topic == _FAILED_SCHEDULING and self._can_replace(event):
            event.regarding, event.note = regarding, note
            event.first_seen = event.last_seen = now
            self.dispatcher.count(WriteKind.EVENT, WriteResult.DROPPED)
        else:
            self.forget(regarding)
            event = self._latest[regarding.uid] = _EventSeries(regarding, topic, note, now, now)
            if len(self._latest) > SERIES_LIMIT:
                self._flush(self._latest.popitem(last=False)[1])

        if event.count <= 2:
            self._enqueue(event)
        elif event.flush_timer is None:
            loop = asyncio.get_running_loop()
            event.flush_timer = loop.call_later(SERIES_PERIOD, self._flush, event)

    def _can_replace(self, event: _EventSeries) -> bool:
        unsent = event.queued and event.count == 1
        return unsent and self.dispatcher.is_full(
            WriteKind.EVENT, event.regarding.namespace, REPLACE_UNSENT_AFTER + 1
        )

    def _flush(self, event: _EventSeries) -> None:
        if event.flush_timer:
            event.flush_timer.cancel()
            event.flush_timer = None
            self._enqueue(event)

    def _enqueue(self, event: _EventSeries) -> None:
        if event.queued or event.stored == event.count:
            return
        if self.dispatcher.is_full(WriteKind.EVENT, event.regarding.namespace, QUEUE_LIMIT):
            self.dispatcher.count(WriteKind.EVENT, WriteResult.DROPPED)
        else:
            event.queued = True
            self.dispatcher.submit(_EventWrite(self, event))


class _EventWrite(Write):
    """The write that brings a stored event up to its count at the time of sending."""

    kind = WriteKind.EVENT

    def __init__(self, recorder: Recorder, event: _EventSeries) -> None:
        # Not the pod's own lane: a binding must never wait for an event.
        super().__init__(event.regarding.namespace, lane=(self.kind, event.regarding.uid))
        self._recorder, self._event = recorder, event
        self._backoff = Backoff(0.5, 30.0)

    async def attempt(self) -> float | None:
        event = self._event
        # A repeat from here on needs a write of its own.
        event.queued = False
        try:
            await self._write(event)
        except ApiError as error:
            if error.transient and self._backoff.failures + 1 < ATTEMPTS:
                event.queued = True
                return self._backoff.next(error.retry_after)
            self._recorder.dispatcher.count(self.kind, WriteResult.DROPPED)
            # A namespace that is being deleted takes no events, which is nobody's fault.
            routine = error.status == HTTPStatus.NOT_FOUND or "being terminated" in str(error)
            level = logging.DEBUG if routine else logging.WARNING
            reason = event.topic.reason
            logger.log(level, "Dropped a %s event of %s: %s", reason, event.regarding, error)
        event.queued = False
        return None

    async def _write(self, event: _EventSeries) -> None:
        if not event.stored:
            await self._create(event)
        elif event.stored < event.count:
            await self._update(event)

    async def _create(self, event: _EventSeries) -> None:
        regarding, count = event.regarding, event.count
        controller = regarding.reporter
        body = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"namespace": regarding.namespace, "name": event.name},
            "eventTime": _micro_time(event.first_seen),
            "series": _series(event) if count > 1 else None,
            "reportingController": controller,
            "reportingInstance": f"{controller}-{self._recorder.host}"[:_INSTANCE_LENGTH],
            **event.topic._asdict(),
            "note": event.note,
            "regarding": {
                "apiVersion": regarding.api_version,
                "kind": regarding.kind,
                "namespace": regarding.namespace,
                "name": regarding.name,
                "uid": regarding.uid,
                "resourceVersion": regarding.resource_version,
            },
        }
        try:
            await self._recorder.dispatcher.send(self.kind, "POST", _collection(regarding), body)
            event.stored = count
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            # An earlier attempt got through, with a count that may have been lower.
            event.stored = 1
            await self._write(event)

    async def _update(self, event: _EventSeries) -> None:
        path, count = f"{_collection(event.regarding)}/{event.name}", event.count
        try:
            await self._recorder.dispatcher.send(
                self.kind, "PATCH", path, {"series": _series(event)}, content_type=MERGE_PATCH
            )
            event.stored = count
        except ApiError as error:
            if error.reason != "NotFound":
                raise
            # The event has expired, by default after an hour.
            event.stored = 0
            await self._create(event)


def with_violations(sentence: str, budgets: Sequence[str]) -> str:
    """Return a sentence about an eviction, followed by one on the budgets that it violates."""
    if not budgets:
        return sentence
    kind = "PodDisruptionBudget" + "s" * (len(budgets) > 1)
    return f"{sentence.removesuffix('.')}. This violates {kind} {', '.join(budgets)}"


def _collection(regarding: _Regarding) -> str:
    return f"/apis/events.k8s.io/v1/namespaces/{regarding.namespace}/events"


def _series(event: _EventSeries) -> dict[str, object]:
    return {"count": event.count, "lastObservedTime": _micro_time(event.last_seen)}


def _micro_time(nanoseconds: int) -> str:
    """Return the time as a MicroTime, in which the API server insists on six decimals."""
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _truncated(note: str) -> str:
    data = note.encode()
    if len(data) <= _NOTE_BYTES:
        return note
    return data[: _NOTE_BYTES - 4].decode(errors="ignore") + " ..."


def preempted_by(preemptor: Pod, victim: Pod) -> str:
    """Return the victim's note. Of a preemptor in another namespace it tells only the UID."""
    opening = f"Preempted by pod {preemptor.uid} on node {victim.node_name}"
    by_its_gang = victim.spec.priority >= preemptor.spec.priority
    rank = "ranks as the least important member that it needs"
    if preemptor.namespace == victim.namespace:
        both = f"its priority is {_priority(preemptor)}, and this pod's is {_priority(victim)}"
        return f"{opening}: {both}" + (f", but its gang {rank}" if by_its_gang else "")
    if by_its_gang:
        return f"{opening}: it outranks this pod's gang, which {rank}"
    return f"{opening}: it outranks this pod, whose priority is {_priority(victim)}"


def _priority(pod: Pod) -> str:
    priority, name = pod.spec.priority, pod.spec.priority_class
    return f"{priority} ({name})" if name else str(priority)
