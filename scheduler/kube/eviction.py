"""Evicting a victim of preemption. Every request names its UID, so a namesake is safe."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from scheduler.kube.client import STRATEGIC_MERGE_PATCH
from scheduler.kube.dispatch import Dispatcher, Write, WriteKind
from scheduler.kube.errors import ApiError, UnclearError
from scheduler.kube.events import Recorder
from scheduler.kube.pacing import Backoff
from scheduler.kube.pods import pod_path, reread_pod
from scheduler.model.pod import PREEMPTION_BY_SCHEDULER, Pod

#: After this many the preemptor is better off looking for another victim.
ATTEMPTS = 6


@dataclass(frozen=True, slots=True)
class Eviction:
    victim: Pod
    #: The pod that it goes for, or else a sentence that says why it goes.
    cause: Pod | str
    scheduler_name: str
    #: Seconds. A victim that is terminating already only has its grace period cut to this.
    max_grace_period: int
    #: Through the Eviction API, where the API server itself upholds the pod's budget.
    strict: bool
    #: Called once, with None if the victim is going or gone, or else with why it is not.
    done: Callable[[str | None], None]


class EvictionWrite(Write):
    kind = WriteKind.EVICTION

    def __init__(self, dispatcher: Dispatcher, recorder: Recorder, eviction: Eviction) -> None:
        # Not the pod's own lane, where a Binding of it may be stuck.
        super().__init__(lane=(self.kind, eviction.victim.uid))
        self._dispatcher, self._recorder, self._eviction = dispatcher, recorder, eviction
        self._path = pod_path(eviction.victim)
        self._backoff = Backoff(0.2, 5.0)
        self._maybe_done = False

    async def attempt(self) -> float | None:
        eviction, failure = self._eviction, None
        try:
            await self._remove()
        except ApiError as error:
            self._maybe_done |= isinstance(error, UnclearError)
            # A budget says no with a 429 too, but will not change its mind soon.
            retry = error.transient and "disruption budget" not in str(error)
            if retry and self._backoff.failures + 1 < ATTEMPTS:
                return self._backoff.next(error.retry_after)
            failure = str(error)
        if failure is None and self._maybe_done and not eviction.victim.terminating:
            self._recorder.preempted(eviction.victim, eviction.cause, eviction.scheduler_name)
        asyncio.get_running_loop().call_soon(eviction.done, failure)
        return None

    async def _remove(self) -> None:
        try:
            await (self._evict() if self._eviction.strict else self._delete())
            self._maybe_done = True
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise
            # That may be about its budget, or come from a webhook.
            stored = await reread_pod(self._dispatcher.client, self._eviction.victim)
            if stored and not stored.terminating:
                raise

    async def _delete(self) -> None:
        # The condition comes first, so that a Job's failure policy sees why its pod went.
        if not self._eviction.victim.terminating:
            await self._mark()
        await self._dispatcher.send(self.kind, "DELETE", self._path, self._options)

    async def _evict(self) -> None:
        victim = self._eviction.victim
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": victim.namespace, "name": victim.name},
            "deleteOptions": self._options,
        }
        await self._dispatcher.send(self.kind, "POST", f"{self._path}/eviction", body)
        # The API server has set the condition itself. This only makes its reason the true one.
        with suppress(ApiError):
            await self._mark()

    @property
    def _options(self) -> object:
        victim, grace = self._eviction.victim, self._eviction.max_grace_period
        if not victim.terminating:
            grace = min(grace, victim.spec.grace_period)
        return {"preconditions": {"uid": victim.uid}, "gracePeriodSeconds": grace}

    async def _mark(self) -> None:
        scheduler_name = self._eviction.scheduler_name
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": PREEMPTION_BY_SCHEDULER,
            "message": f"{scheduler_name}: preempting to accommodate a higher priority pod",
            "lastTransitionTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "observedGeneration": self._eviction.victim.generation,
        }
        patch = {
            "metadata": {"uid": self._eviction.victim.uid},
            "status": {"conditions": [condition]},
        }
        try:
            await self._dispatcher.send(
                self.kind,
                "PATCH",
                f"{self._path}/status",
                patch,
                content_type=STRATEGIC_MERGE_PATCH,
            )
        except ApiError as error:
            # To a namesake, the patch is an attempt to change its UID. The deletion says 409.
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
