"""Assumed pods whose Binding waits for what a Reserve plugin has set aside for them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.engine.binding.unconfirmed import UnconfirmedPatches
from scheduler.engine.instructions import Bind, PreBind
from scheduler.engine.queue.heap import Timers
from scheduler.framework.faults import blaming, log_fault
from scheduler.framework.reserve import Notice, Patch, Reservation
from scheduler.model.errors import PluginError
from scheduler.model.node import Node
from scheduler.model.record import ClusterObject, ObjectKey, key_of
from scheduler.state.cleanup import remove_nested
from scheduler.state.cluster import Cluster


class PreBindFailed(NamedTuple):
    """A pod will not get what was reserved for it, and must give up its node."""

    bind: Bind
    message: str


@dataclass(slots=True, eq=False)
class _Wait:
    """One pod's reservations."""

    bind: Bind
    reservations: Sequence[Reservation]
    #: The reservation whose patch was refused, and why.
    refusal: tuple[Reservation, str] | None = None
    announced: bool = False
    notices: set[Notice] = field(default_factory=set)

    @property
    def keys(self) -> set[ObjectKey]:
        return {key for each in self.reservations for key in each.keys}


class PreBinds:
    """The pods at the PreBind extension point.

    Events only mark a pod as due. It moves on in `review`, so a replica that has stopped deciding
    starts no Binding.
    """

    def __init__(self, cluster: Cluster, unconfirmed: UnconfirmedPatches) -> None:
        self._cluster, self._unconfirmed = cluster, unconfirmed
        self._waits: dict[str, _Wait] = {}
        self._by_object: dict[ObjectKey, dict[str, _Wait]] = {}
        self._due: dict[str, _Wait] = {}
        self._deadlines: Timers[_Wait] = Timers()

    def __len__(self) -> int:
        return len(self._waits)

    def __iter__(self) -> Iterator[str]:
        return iter(self._waits)

    def __contains__(self, uid: str) -> bool:
        return uid in self._waits

    @property
    def due(self) -> float:
        """When `review` next has work."""
        return -math.inf if self._due else self._deadlines.due

    def subject_of(self, uid: str) -> str:
        """Return what a pod waits for, as a plural noun."""
        return self._waits[uid].reservations[0].plugin.subject

    def start(self, bind: Bind, reservations: Sequence[Reservation]) -> None:
        """Make a pod wait. Call `review` before the next decision, to take what was chosen."""
        wait = self._waits[bind.pod.uid] = _Wait(bind, reservations)
        for key in wait.keys:
            self._by_object.setdefault(key, {})[bind.pod.uid] = wait
        self._deadlines.set(wait, self._cluster.clock() + min(r.timeout for r in reservations))
        self._mark(wait)

    def stop(self, uid: str) -> None:
        """End a pod's wait, if it has one."""
        if (wait := self._waits.pop(uid, None)) is None:
            return
        for key in wait.keys:
            remove_nested(self._by_object, key, uid)
        self._due.pop(uid, None)
        self._deadlines.discard(wait)

    def observe(self, record: ClusterObject) -> None:
        """Take in that the watch brought or deleted an object, which the cluster already shows."""
        if isinstance(record, Node) and record.name not in self._cluster.nodes.rows:
            self._due |= {u: w for u, w in self._waits.items() if w.bind.node_name == record.name}
        elif self._waits:
            for key in (key_of(record), *self._cluster.references(record)):
                for wait in self._by_object.get(key, {}).values():
                    self._mark(wait)

    def refused(self, patch: Patch, message: str) -> None:
        """Fail the pods that wait for a patch which will not be applied."""
        verb = "update" if patch.verb == "patch" else patch.verb
        for wait in self._by_object.get(patch.key, {}).values():
            reservation = next(each for each in wait.reservations if patch.key in each.keys)
            wait.refusal = reservation, f"cannot {verb} {patch.record}: {message}"
            self._mark(wait)

    def review_all(self) -> None:
        """Mark every pod as due."""
        self._due |= self._waits

    def review(self, now: float) -> Iterator[PreBind | Bind | PreBindFailed]:
        """Move on the pods that are due, and yield what each needs next."""
        while self._due:
            if outcome := self._advance(self._due.pop(next(iter(self._due)))):
                yield outcome
        for wait in self._deadlines.expired(now):
            late = min(wait.reservations, key=lambda each: each.timeout)
            why = f"timed out after {late.timeout:g} s: {late.why_late(self._unconfirmed)}"
            yield self._fail(wait, late, why)

    def _mark(self, wait: _Wait) -> None:
        self._due[wait.bind.pod.uid] = wait
        # At once, since the next event may undo what this one shows.
        for reservation in wait.reservations:
            reservation.observe(self._unconfirmed)

    def _advance(self, wait: _Wait) -> PreBind | Bind | PreBindFailed | None:
        bind, answers = wait.bind, []
        if wait.refusal:
            return self._fail(wait, *wait.refusal)
        if bind.node_name not in self._cluster.nodes.rows:
            return self._fail(wait, wait.reservations[0], f"node {bind.node_name} was deleted")
        for reservation in wait.reservations:
            try:
                with blaming(reservation.plugin, "preBind", bind.pod):
                    answers.append(reservation.pre_bind())
            except PluginError as error:
                if error.__cause__:
                    log_fault(f"{reservation.plugin.name}'s preBind", error.__cause__)
                return self._fail(wait, reservation, str(error))
        if all(answer is None for answer in answers):
            self.stop(bind.pod.uid)
            return bind
        patches = tuple(patch for answer in answers for patch in answer or ())
        self._unconfirmed.add(patches)
        for reservation in wait.reservations:
            reservation.observe(self._unconfirmed)
        waiting = (
            r for r, answer in zip(wait.reservations, answers, strict=True) if answer is not None
        )
        notices = (notice for each in waiting if (notice := each.notice()) is not None)
        notice = next((each for each in notices if each not in wait.notices), None)
        if notice is not None:
            wait.notices.add(notice)
        news, wait.announced = bool(patches) or notice is not None or not wait.announced, True
        return PreBind(bind, patches, notice) if news else None

    def _fail(self, wait: _Wait, reservation: Reservation, why: str) -> PreBindFailed:
        self.stop(wait.bind.pod.uid)
        return PreBindFailed(wait.bind, f"binding {reservation.plugin.subject}: {why}")
