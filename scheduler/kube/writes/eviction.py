"""Evicting victims: one pod, or all the members of a gang.

Every deletion of a plan is tried in a dry run, then every victim is marked, and only then is the
first one deleted. So a refusal mostly harms nobody, and what is left of a gang shows that it is to
go. Every request names its pod's UID, so a new pod of the same name is safe.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from scheduler.kube.client.errors import ApiError, RejectedError, UnclearError
from scheduler.kube.client.pacing import Backoff, first_failure
from scheduler.kube.writes.dispatch import Dispatcher, WriteKind
from scheduler.kube.writes.events import Recorder, preempted_by
from scheduler.kube.writes.marks import Marks, lane_of
from scheduler.kube.writes.pods import DRY_RUN, pod_path, reread_pod
from scheduler.model.pod import Pod

#: Of one request. After this many the preemptor is better off looking for another victim.
ATTEMPTS = 6
#: Seconds for which the rest of a gang is tried, whatever the answers, once a member has gone.
RETRY_FOR = 15.0
#: Seconds for a whole eviction, and then for taking its marks back.
TIME_LIMIT = 50.0
_UNDO_LIMIT = 8.0
_FOR_A_GUARANTEE = "for another Queue's guarantee, because"


class PodToEvict(NamedTuple):
    """A pod to evict, and why."""

    pod: Pod
    #: The pod that it goes for, or else a sentence that says why it goes.
    cause: Pod | str
    #: The names of the PodDisruptionBudgets, of its own namespace, that its eviction violates.
    violated: tuple[str, ...] = ()
    #: If it goes for another team's guarantee, a clause that says why it is the one.
    borrowing: str = ""
    #: If it goes for a pod of its own team, the name of their Queue.
    shared_queue: str = ""

    @property
    def message(self) -> str:
        """What its `DisruptionTarget` condition says."""
        if self.borrowing:
            return f"preempting this pod {_FOR_A_GUARANTEE} {self.borrowing}"
        if isinstance(self.cause, str):
            return self.cause
        return "preempting to accommodate a higher priority pod"

    @property
    def note(self) -> str:
        """What its event says. A borrower learns nothing of the pod that it goes for."""
        if self.borrowing:
            return f"Preempted on node {self.pod.node_name} {_FOR_A_GUARANTEE} {self.borrowing}"
        if isinstance(self.cause, str):
            return self.cause
        note = preempted_by(self.cause, self.pod)
        # That pod may go to another node, or there may have been room for both.
        shared = f"{note}. Both pods share the quotas of the Queue {self.shared_queue}"
        return shared if self.shared_queue else note


#: One request about a victim: its dry run, its mark or its deletion.
_Step = Callable[[PodToEvict], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class EvictionRequest:
    """Victims that are to be evicted together: all of them, or none."""

    victims: tuple[PodToEvict, ...]
    scheduler_name: str
    #: Seconds. A victim that is terminating already only has its grace period cut to this.
    max_grace_period: int
    #: Through the Eviction API, where the API server itself upholds the pods' budgets.
    strict: bool
    #: Called once for each victim, with None if it is going or gone, or else with why it is not.
    done: Callable[[PodToEvict, str | None], None]
    #: Called instead for each victim that stays only because another one of the plan does.
    cancelled: Callable[[PodToEvict], None]
    #: Whether they are a gang, whose members get the condition `GANG_EVICTED`.
    gang: bool = False
    #: Whether an earlier eviction has broken the gang, so that there is no way back.
    begun: bool = False


async def evict_all(evictors: Sequence["Evictor"]) -> None:
    """Carry out one plan's evictions. If one is sure to be refused, the rest would be in vain."""
    alone = len(evictors) == 1
    failures = await asyncio.gather(*(each.dry_run_all(alone=alone) for each in evictors))
    if not any(failures):
        await asyncio.gather(*(each.run() for each in evictors))
        return
    for evictor, failure in zip(evictors, failures, strict=True):
        evictor.give_up(failure)


class Evictor:
    """Carries out one `EvictionRequest`."""

    def __init__(
        self, dispatcher: Dispatcher, recorder: Recorder, marks: Marks, eviction: EvictionRequest
    ) -> None:
        self._dispatcher, self._recorder, self._marks = dispatcher, recorder, marks
        self._eviction = eviction
        self._running = [victim for victim in eviction.victims if not victim.pod.terminating]
        self._deadline = asyncio.get_running_loop().time() + TIME_LIMIT
        #: The victims that are yet to be reported, and why each one's deletion last failed.
        self._unreported = {victim.pod.uid: victim for victim in eviction.victims}
        self._failures: dict[str, str] = {}
        #: The victims that this eviction may have marked, and the UIDs that it may have deleted.
        self._marked: dict[str, Pod] = {}
        self._deleted: set[str] = set()

    @property
    def _gang_is_broken(self) -> bool:
        return self._eviction.gang and (self._eviction.begun or bool(self._deleted))

    async def dry_run_all(self, *, alone: bool) -> str:
        """Try each deletion in a dry run. Return the failure, if any."""
        eviction = self._eviction
        # The Eviction API marks a pod itself, and only if it goes, so its refusal does no harm.
        if eviction.begun or (alone and eviction.strict and not eviction.gang):
            return ""
        return await self._within_time_limit(partial(self._for_all, self._dry_run))

    async def run(self) -> None:
        """Mark and delete the victims, and report on each. Unmark them if none has gone."""
        with self._marks.in_use(victim.pod for victim in self._eviction.victims):
            failure = await self._within_time_limit(self._mark_and_delete)
            if self._unreported and not self._gang_is_broken:
                await self._undo()
        for victim in tuple(self._unreported.values()):
            self._report(victim, self._failures.get(victim.pod.uid, failure))

    def give_up(self, failure: str) -> None:
        """Report that no victim goes: for `failure`, or if it is empty for another request's."""
        for victim in tuple(self._unreported.values()):
            if failure:
                self._report(victim, self._failures.get(victim.pod.uid, failure))
            else:
                asyncio.get_running_loop().call_soon(self._eviction.cancelled, victim)

    async def _within_time_limit(self, work: Callable[[], Awaitable[str]]) -> str:
        try:
            async with asyncio.timeout_at(self._deadline):
                return await work()
        except TimeoutError:
            return f"no result within {TIME_LIMIT:g} s"

    async def _mark_and_delete(self) -> str:
        eviction = self._eviction
        if eviction.begun:
            await asyncio.gather(*map(self._try_to_mark, self._running))
        elif (eviction.gang or not eviction.strict) and (
            failure := await self._for_all(self._mark)
        ):
            return failure
        return await self._delete_all()

    async def _for_all(self, step: _Step) -> str:
        """Take the step for each victim that runs. Return the failure, if any."""
        if failure := await first_failure(self._running, partial(self._with_retries, step)):
            victim, error = failure
            self._failures[victim.pod.uid] = str(error)
            return f"{victim.pod.name}, of the same gang, stays: {error}"
        return ""

    async def _delete_all(self) -> str:
        ends, backoff = time.monotonic() + RETRY_FOR, Backoff(0.2, 2.0)
        while True:
            await asyncio.gather(*map(self._try_to_delete, tuple(self._unreported.values())))
            if not (self._unreported and self._gang_is_broken and time.monotonic() < ends):
                return ""
            await asyncio.sleep(backoff.next())

    async def _undo(self) -> None:
        """Take this eviction's marks back. Those that are left in the end are found stale later."""
        names = [self._eviction.scheduler_name]
        # An earlier eviction's mark may be all that says that its gang is to go.
        pods = (pod for pod in self._marked.values() if not pod.gang_evicted)
        with suppress(TimeoutError):
            async with asyncio.timeout(_UNDO_LIMIT):
                await asyncio.gather(*(self._marks.remove(pod, names) for pod in pods))

    async def _try_to_mark(self, victim: PodToEvict) -> None:
        with suppress(ApiError):
            await self._in_turn(self._mark, victim)

    async def _try_to_delete(self, victim: PodToEvict) -> None:
        try:
            await self._with_retries(self._delete, victim)
        except ApiError as error:
            self._failures[victim.pod.uid] = str(error)
            return
        if victim.pod.uid in self._deleted and not victim.pod.terminating:
            reporter = self._eviction.scheduler_name
            self._recorder.preempted(victim.pod, victim.note, reporter, victim.violated)
        self._report(victim, None)
        if self._eviction.strict and victim.pod.uid in self._deleted:
            # The API server has set the condition itself. This only makes its reason the true one.
            await self._try_to_mark(victim)

    def _report(self, victim: PodToEvict, failure: str | None) -> None:
        del self._unreported[victim.pod.uid]
        asyncio.get_running_loop().call_soon(self._eviction.done, victim, failure)

    async def _with_retries(self, step: _Step, victim: PodToEvict) -> None:
        """Take the step, and again after failures that may pass."""
        backoff, ends = Backoff(0.2, 5.0), time.monotonic() + RETRY_FOR
        while True:
            try:
                return await self._in_turn(step, victim)
            except ApiError as error:
                delay = backoff.next(error.retry_after)
                # A budget says no with a 429 too, but will not change its mind soon.
                passing = error.transient and "disruption budget" not in str(error)
                if not passing or backoff.failures >= ATTEMPTS or time.monotonic() + delay > ends:
                    raise
            await asyncio.sleep(delay)

    async def _in_turn(self, step: _Step, victim: PodToEvict) -> None:
        pod, request = victim.pod, partial(step, victim)
        await self._dispatcher.in_turn(WriteKind.EVICTION, pod.namespace, lane_of(pod), request)

    async def _dry_run(self, victim: PodToEvict) -> None:
        try:
            await self._send(victim.pod, dry_run=True)
        except RejectedError as error:
            if not (error.refuses_dry_runs or await self._has_gone(victim.pod, error)):
                raise

    async def _mark(self, victim: PodToEvict) -> None:
        """Set `DisruptionTarget` before the deletion, so that a Job's failure policy sees it."""
        pod, eviction = victim.pod, self._eviction
        self._marked[pod.uid] = pod
        await self._marks.add(pod, eviction.scheduler_name, victim.message, gang=eviction.gang)

    async def _delete(self, victim: PodToEvict) -> None:
        pod = victim.pod
        was_unclear = pod.uid in self._deleted
        self._deleted.add(pod.uid)
        try:
            await self._send(pod)
        except ApiError as error:
            if not (was_unclear or isinstance(error, UnclearError)):
                self._deleted.discard(pod.uid)
            if not await self._has_gone(pod, error):
                raise

    async def _has_gone(self, pod: Pod, error: ApiError) -> bool:
        """Whether the error means that. A 404 or 409 may also come from a budget or a webhook."""
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            return False
        stored = await reread_pod(self._dispatcher.client, pod)
        return stored is None or stored.terminating

    async def _send(self, pod: Pod, *, dry_run: bool = False) -> None:
        grace = self._eviction.max_grace_period
        body: dict[str, object] = {
            "preconditions": {"uid": pod.uid},
            "gracePeriodSeconds": grace if pod.terminating else min(grace, pod.spec.grace_period),
        }
        method, path = "DELETE", pod_path(pod)
        if dry_run:
            body["dryRun"] = ["All"]  # A deletion that has a body ignores its query.
        if self._eviction.strict:
            method, path = "POST", f"{path}/eviction"
            body = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"namespace": pod.namespace, "name": pod.name},
                "deleteOptions": body,
            }
        await self._dispatcher.send(WriteKind.EVICTION, method, path + DRY_RUN * dry_run, body)
