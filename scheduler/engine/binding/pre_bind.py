"""Assumed pods whose Binding waits for what a Reserve plugin has set aside for them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.engine.instructions import Bind, PreBind
from scheduler.engine.queue.heap import Timers
from scheduler.framework.faults import blaming, log_fault
from scheduler.framework.reserve import Patch, Reservation
from scheduler.model.errors import PluginError
from scheduler.model.node import Node
from scheduler.model.record import ClusterObject, ObjectKey, key_of
from scheduler.state.changes import Change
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

    @property
    def keys(self) -> set[ObjectKey]:
        return {key for each in self.reservations for key in each.keys}


class PreBinds:
    """The pods at the PreBind extension point, and their patches that the watch has yet to show.

    Events only mark a pod as due. It moves on in `review`, so a replica that has stopped deciding
    starts no Binding.

    A patch carries the version of the record that it was made for. So any later record from the
    watch ends it: that shows the write, or proves that the write can never land. A patch does not
    end with its pod, for it may be under way.
    """

    def __init__(self, cluster: Cluster, on_change: Callable[[Change | None], None]) -> None:
        self._cluster, self._on_change = cluster, on_change
        self._waits: dict[str, _Wait] = {}
        self._by_object: dict[ObjectKey, dict[str, _Wait]] = {}
        self._due: dict[str, _Wait] = {}
        self._deadlines: Timers[_Wait] = Timers()
        self._unconfirmed: dict[ObjectKey, Patch] = {}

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
        elif self._waits or self._unconfirmed:
            self._unconfirmed.pop(key_of(record), None)
            for key in (key_of(record), *self._cluster.references(record)):
                for wait in self._by_object.get(key, {}).values():
                    self._mark(wait)

    def refused(self, patch: Patch, message: str) -> None:
        """Undo a patch that will not be applied, and fail the pods that wait for it."""
        key = key_of(patch.stored)
        if (sent := self._unconfirmed.get(key)) and sent.resource_version == patch.resource_version:
            self._undo(key)
            for wait in self._by_object.get(key, {}).values():
                reservation = next(each for each in wait.reservations if key in each.keys)
                wait.refusal = reservation, f"cannot update {patch.edited}: {message}"
                self._mark(wait)

    def undo_patches(self) -> None:
        """Show every object as the watch last did."""
        for key in list(self._unconfirmed):
            self._undo(key)

    def review(self, now: float) -> Iterator[PreBind | Bind | PreBindFailed]:
        """Move on the pods that are due, and yield what each needs next."""
        while self._due:
            if outcome := self._advance(self._due.pop(next(iter(self._due)))):
                yield outcome
        for wait in self._deadlines.expired(now):
            late = min(wait.reservations, key=lambda each: each.timeout)
            why = f"timed out after {late.timeout:g} s: {late.why_late(self._unconfirmed)}"
            yield self._fail(wait, late, why)

    def _undo(self, key: ObjectKey) -> None:
        self._on_change(self._cluster.update(self._unconfirmed.pop(key).stored))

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
        for patch in patches:
            self._unconfirmed[key_of(patch.stored)] = patch
            self._on_change(self._cluster.update(patch.edited))
        news, wait.announced = bool(patches) or not wait.announced, True
        return PreBind(bind, patches) if news else None

    def _fail(self, wait: _Wait, reservation: Reservation, why: str) -> PreBindFailed:
        self.stop(wait.bind.pod.uid)
        return PreBindFailed(wait.bind, f"binding {reservation.plugin.subject}: {why}")
