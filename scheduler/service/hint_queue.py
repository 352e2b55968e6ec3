"""Holds failed attempts back until their hints are worked out, which Bindings never wait for."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from scheduler.diagnosis.hints import LEAD_IN, before_hint
from scheduler.engine.instructions import SCHEDULER_ERROR, UNSCHEDULABLE, MarkUnschedulable
from scheduler.model.pod import Pod
from scheduler.model.text import printable
from scheduler.service.queues.messages import without_figures
from scheduler.snapshot.reservations import held_back_by

logger = logging.getLogger(__name__)

#: Seconds of work between turns of the event loop.
_TURN = 0.002
#: The share of the time that hints may take while there are pods to decide or to bind.
_SHARE_WHEN_BUSY = 0.02
#: Seconds after which a failure is written without its hint, which then follows. When hints get
#: all the time, they come about as fast as an API server takes writes, so waiting loses little.
_LONGEST_WAIT_WHEN_BUSY = 3.0
_LONGEST_WAIT = 10.0
#: Seconds between looks at whether Berth is still busy.
_RECHECK = 0.02
_KEPT_HINTS = 1024


@dataclass(slots=True)
class _Entry:
    """A failed attempt that is owed a hint."""

    failure: MarkUnschedulable
    since: float
    #: How many changes the cluster had seen at the attempt. An older hint may be out of date.
    version: int
    #: The hint that it went out with, once it could wait no longer.
    written: str | None = None


class HintQueue:
    """A queue of each pod's latest failure, which is written with its hint in spare time.

    Keeping only the latest keeps a pod's writes in order. `find_hint` is None where hints are off.
    `write` gets a failure and its hint, which may be "".
    """

    def __init__(
        self,
        find_hint: Callable[[Pod], str] | None,
        write: Callable[[MarkUnschedulable, str], None],
        clock: Callable[[], float],
    ) -> None:
        self._find_hint, self._write, self._clock = find_hint, write, clock
        #: Both by the pod's UID, oldest first. The late ones went out without a fresh hint.
        self._waiting: OrderedDict[str, _Entry] = OrderedDict()
        self._late: OrderedDict[str, _Entry] = OrderedDict()
        self._hints: OrderedDict[Hashable, tuple[int, str]] = OrderedDict()
        self._version = 0
        self._rest_until = 0.0
        self._faults = 0

    def cluster_changed(self) -> None:
        """Note that the hints found so far may be out of date."""
        self._version += 1

    def add(self, failure: MarkUnschedulable) -> None:
        """Queue a failure, or write it at once if it gets no hint."""
        uid = failure.pod.uid
        self._late.pop(uid, None)
        # Nothing is wrong with a pod for which room is being made, or from which it is reserved.
        needs_no_hint = failure.nominated_node or held_back_by(failure.message)
        # An error of a pod's claims may come of a misspelt name.
        of_claims = failure.pod.spec.resource_claims and failure.attempt and not failure.crash
        gets_one = failure.reason == UNSCHEDULABLE or (
            failure.reason == SCHEDULER_ERROR and of_claims
        )
        if not self._find_hint or not gets_one or needs_no_hint:
            self._waiting.pop(uid, None)
            self._write(failure, "")
        else:
            # It keeps its turn, or a pod that is tried again and again would never have one.
            since = self._waiting[uid].since if uid in self._waiting else self._clock()
            self._waiting[uid] = _Entry(failure, since, self._version)

    def withdraw(self, pod: Pod) -> None:
        """Drop the failure of a pod that has found a node, or is gone."""
        self._waiting.pop(pod.uid, None)
        self._late.pop(pod.uid, None)

    def clear(self) -> None:
        """Drop every failure."""
        self._waiting.clear()
        self._late.clear()

    def work(self, *, busy: bool, may_find: bool = True) -> float | None:
        """Take one short turn. Return the seconds until the next is due; None is never.

        Unless it `may_find` for hints, it only writes the failures that can wait no longer.
        """
        if not (self._waiting or self._late):
            return None
        started = self._clock()
        if may_find and (not busy or started >= self._rest_until):
            while queue := self._waiting or self._late:
                _, entry = queue.popitem(last=False)
                if (hint := self._hint_for(entry)) != entry.written:
                    self._write(entry.failure, hint)
                if self._clock() >= started + _TURN:
                    break
            self._rest_until = started + (self._clock() - started) / _SHARE_WHEN_BUSY
        self._write_overdue(started - (_LONGEST_WAIT_WHEN_BUSY if busy else _LONGEST_WAIT))
        if not (self._waiting or self._late):
            return None
        return _RECHECK if busy else 0.0

    def _write_overdue(self, overdue: float) -> None:
        deadline = self._clock() + _TURN
        while self._waiting and self._clock() < deadline:
            uid, entry = next(iter(self._waiting.items()))
            if entry.since > overdue:
                return
            entry.written = _stored_hint(entry.failure)
            self._late[uid] = self._waiting.pop(uid)
            self._write(entry.failure, entry.written)

    def _hint_for(self, entry: _Entry) -> str:
        pod = entry.failure.pod
        # The spec itself may be huge, and must not outlive its pods here.
        likeness = hash((pod.spec, frozenset(pod.labels.items())))
        replicas = pod.namespace, likeness, entry.failure.message
        version, hint = self._hints.get(replicas, (-1, ""))
        if version < entry.version:
            hint = self._find(pod)
            self._hints[replicas] = self._version, hint
            if len(self._hints) > _KEPT_HINTS:
                self._hints.popitem(last=False)
        return hint

    def _find(self, pod: Pod) -> str:
        try:
            return self._find_hint(pod) if self._find_hint else ""
        except Exception:  # The failure itself must still be written.
            self._faults += 1
            # Ever more rarely, since every pod may meet the same fault.
            level = logging.ERROR if self._faults.bit_count() == 1 else logging.DEBUG
            logger.log(level, "Cannot find a hint for %s", pod, exc_info=True, extra={"pod": pod})
            return ""


def _stored_hint(failure: MarkUnschedulable) -> str:
    """Return the pod's old hint if the reasons are the same, lest it vanish and come back."""
    stored, opening = failure.pod.scheduled_condition, before_hint(printable(failure.message))
    if stored is None:
        return ""
    # A Queue's figures are the only part that may differ, and hold no lead-in.
    *before, hint = stored.message.split(LEAD_IN, opening.count(LEAD_IN))
    same = without_figures(LEAD_IN.join(before)) == without_figures(opening.removesuffix(LEAD_IN))
    return hint if same else ""
