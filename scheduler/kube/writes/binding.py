"""Binding a pod, and finding out for certain what came of it.

A Binding names the version of its pod, so that it can be voided: see `fence`. One that got no
clear answer may commit later, even after a read shows the pod unbound, for as long as the pod has
that version. So it is repeated, and any refusal speaks for its own attempt alone. When that has
gone on for `GIVE_UP_AFTER`, it is voided.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from scheduler.kube.client.errors import ApiError, RejectedError, UnclearError
from scheduler.kube.client.pacing import Backoff, first_failure
from scheduler.kube.writes import fence
from scheduler.kube.writes.dispatch import Dispatcher, Write, WriteKind, crowded
from scheduler.kube.writes.events import Recorder
from scheduler.kube.writes.pods import DRY_RUN, binding_of, pod_path, reread_pod
from scheduler.model.pod import Pod

logger = logging.getLogger(__name__)

#: The API server gives a create 34 s. Hanging up sooner could cut off every slow attempt.
BIND_TIMEOUT = 35.0
#: Seconds without an outcome after which the pod's owner is told, and after which no further
#: attempt is made.
WARN_AFTER = 10.0
GIVE_UP_AFTER = 30.0
#: Retries of a 429 before the pod is handed back, as in client-go.
THROTTLED_RETRIES = 10
#: Attempts at a dry run that fails in a way that may pass.
_DRY_RUN_ATTEMPTS = 4
#: Bindings that may be unsettled. A decision made further ahead would only grow stale, and a more
#: important pod that arrives meanwhile would wait behind it. Namespaces share them equally, but
#: each may have `LEAST_AHEAD`.
DECIDE_AHEAD = 256
LEAST_AHEAD = 32
_ROOM_IS_GONE = "its node has gone, or another scheduler has taken room there"


@dataclass(frozen=True, slots=True)
class Bound:
    """The pod is bound."""

    #: Another node than the one asked for, if somebody else bound the pod first.
    node_name: str


@dataclass(frozen=True, slots=True)
class Refused:
    """The pod is not bound, and no Binding is left that could bind it."""

    message: str


@dataclass(frozen=True, slots=True)
class Gone:
    """The pod is deleted, being deleted, or replaced by another of its name."""


Outcome = Bound | Refused | Gone


class BindRequest(NamedTuple):
    """A pod, the node to bind it to, and whom to call with the outcome."""

    pod: Pod
    node_name: str
    done: Callable[[Outcome], None]


#: Called just before Bindings leave. Returns the seconds to wait, or infinity if the room is gone.
RoomCheck = Callable[[], Awaitable[float]]


class Binder:
    """Sends Bindings, and tracks each until it is settled, which is when its outcome is certain."""

    def __init__(self, dispatcher: Dispatcher, recorder: Recorder) -> None:
        self.dispatcher, self.recorder = dispatcher, recorder
        #: By the pod's UID.
        self.unsettled: dict[str, _Binding] = {}
        #: The UIDs of those with an attempt that may yet take effect.
        self.unclear: set[str] = set()
        self._by_namespace: Counter[str] = Counter()

    def bind(self, requests: Sequence[BindRequest], check_room: RoomCheck | None) -> None:
        """Bind the pods. Several are tried in a dry run first, and fail together if one does."""
        for pod, *_ in requests:
            if pod.uid in self.unsettled:
                raise ValueError(f"pod {pod} is already being bound")
        # A gang's members are asked together, or some would go without the rest.
        own_check = check_room if len(requests) == 1 else None
        bindings = [_Binding(self, each, own_check) for each in requests]
        for binding in bindings:
            self.unsettled[binding.pod.uid] = binding
            self._by_namespace[binding.namespace] += 1
        if len(bindings) == 1:
            self.dispatcher.submit(bindings[0])
        else:
            self.dispatcher.spawn(WriteKind.BINDING, self._bind_together(bindings, check_room))

    def crowded_namespaces(self) -> frozenset[str]:
        """Return the namespaces for which no more should be decided until some are settled."""
        if len(self.unsettled) < DECIDE_AHEAD:
            return frozenset()
        return crowded(self._by_namespace, DECIDE_AHEAD, LEAST_AHEAD)

    def notice(self, pod: Pod) -> None:
        """Record an unbound pod's new resourceVersion, which saves its Binding a conflict."""
        binding = self.unsettled.get(pod.uid)
        if binding and int(pod.resource_version) > int(binding.version):
            binding.version = pod.resource_version

    def forget(self, pod: Pod) -> None:
        """Settle and withdraw the Binding of a pod that the watch shows bound or deleted."""
        if binding := self.unsettled.get(pod.uid):
            binding.settle(Bound(pod.node_name) if pod.node_name else Gone())
            self.dispatcher.withdraw(binding)

    def remove(self, pod: Pod) -> None:
        """Stop tracking the pod's Binding."""
        del self.unsettled[pod.uid]
        self.unclear.discard(pod.uid)
        self._by_namespace[pod.namespace] -= 1
        if not self._by_namespace[pod.namespace]:
            del self._by_namespace[pod.namespace]

    def clear(self) -> None:
        """Stop tracking every Binding, without reporting an outcome."""
        self.unsettled.clear()
        self.unclear.clear()
        self._by_namespace.clear()

    async def _bind_together(
        self, bindings: Sequence["_Binding"], check_room: RoomCheck | None
    ) -> None:
        failure, delay = await first_failure(bindings, self._dry_run), 0.0
        while check_room and 0 < (delay := await check_room()) < math.inf:  # noqa: ASYNC110
            await asyncio.sleep(delay)
        gone = next((each for each in bindings if each.outcome == Gone()), None)
        for binding in (each for each in bindings if each.outcome is None):
            if gone:
                binding.settle(Refused(f"{gone.pod.name}, of the same gang, was deleted"))
            elif delay:
                binding.settle(Refused(_ROOM_IS_GONE))
            elif failure is None:
                self.dispatcher.submit(binding)
            else:
                refused, error = failure
                whose = f"that of {refused.pod.name}, of the same gang, would be refused: "
                binding.settle(Refused(f"{'' if binding is refused else whose}{error}"))

    async def _dry_run(self, binding: "_Binding") -> None:
        backoff, request = Backoff(0.2, 5.0), partial(binding.post, dry_run=True)
        ends = time.monotonic() + GIVE_UP_AFTER
        while binding.outcome is None:
            try:
                await self.dispatcher.in_turn(
                    binding.kind, binding.namespace, binding.lane, request
                )
                return
            except ApiError as error:
                if isinstance(error, RejectedError) and error.refuses_dry_runs:
                    return
                delay = backoff.next(error.retry_after)
                passing = _is_throttled(error) or isinstance(error, UnclearError)
                spent = backoff.failures >= _DRY_RUN_ATTEMPTS or time.monotonic() + delay > ends
                if spent or not passing:
                    raise
            await asyncio.sleep(delay)


class _Binding(Write):
    """One pod's Binding, sent again until its outcome is certain."""

    kind = WriteKind.BINDING

    def __init__(self, binder: Binder, request: BindRequest, check_room: RoomCheck | None) -> None:
        pod, node_name, done = request
        super().__init__(pod.namespace, lane=pod.uid)
        self.pod = pod
        #: The latest version that the pod is known to have had while unbound.
        self.version = pod.resource_version
        self.outcome: Outcome | None = None
        self._binder, self._node_name, self._done = binder, node_name, done
        self._check_room = check_room
        self._backoff = Backoff(0.2, 5.0)
        #: The version that the last attempt named.
        self._sent_version = ""
        self._first_sent = self._last_sent = self._warn_at = math.inf
        #: Whether an attempt is in flight or got 201. The watch may bring the news before it does.
        self._sending = False
        #: The 404 or 409 that calls for a read of the pod.
        self._refusal: ApiError | None = None
        self._last_error = ""

    @property
    def _unclear(self) -> bool:
        return self.pod.uid in self._binder.unclear

    async def attempt(self) -> float | None:
        if self._check_room and not (self._unclear or self._refusal):
            if (delay := await self._check_room()) == math.inf:
                self.settle(Refused(_ROOM_IS_GONE))
                return None
            if delay or self.withdrawn:
                return delay
        overdue = time.monotonic() > self._first_sent + GIVE_UP_AFTER
        try:
            outcome = await (self._give_up() if overdue else self._find_outcome())
        except ApiError as error:
            if not overdue:
                self._last_error = str(error)
            if self._unclear or self._refusal:
                self._warn_if_due()
            elif not _is_throttled(error) or self._backoff.failures >= THROTTLED_RETRIES:
                self.settle(Refused(str(error)))
                return None
            return min(self._backoff.next(error.retry_after), GIVE_UP_AFTER)
        if outcome is None:
            # A first conflict is routine. A pod that keeps changing gets no stream of requests.
            delay = self._backoff.next()
            return delay if self._backoff.failures > 1 else 0.0
        self.settle(outcome)
        return None

    async def _find_outcome(self) -> Outcome | None:
        """Return None if the pod has merely changed, so that the Binding is to be sent again."""
        if self._refusal is None:
            try:
                await self._send()
                return Bound(self._node_name)
            except ApiError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise
                self._refusal, self._last_error = error, str(error)

        stored = await reread_pod(self._binder.dispatcher.client, self.pod)
        if stored is None or stored.node_name or stored.terminating:
            return _outcome_of(stored)
        refusal, self._refusal = self._refusal, None
        if stored.resource_version == self._sent_version:
            raise refusal  # An ordinary one: a gate's or a webhook's.
        self.version = stored.resource_version
        self._binder.unclear.discard(self.pod.uid)
        return None

    async def _give_up(self) -> Outcome:
        """Make sure that no attempt can still take effect, and return how the pod then stands."""
        if self._unclear:
            dispatcher = self._binder.dispatcher
            if time.monotonic() > self._last_sent + fence.BINDING_LIFETIME:
                stored = await reread_pod(dispatcher.client, self.pod)
            else:
                stored = await fence.void_bindings(dispatcher, self.pod)
            if stored is None or stored.node_name or stored.terminating:
                return _outcome_of(stored)
        return Refused(f"not confirmed within {GIVE_UP_AFTER:g} s: {self._last_error}")

    async def _send(self) -> None:
        self._sent_version, self._last_sent = self.version, time.monotonic()
        if self._first_sent == math.inf:
            self._first_sent, self._warn_at = self._last_sent, self._last_sent + WARN_AFTER
        self._sending = True
        try:
            await self.post()
        except ApiError as error:
            self._sending = False
            if isinstance(error, UnclearError) and not (self._unclear or self.withdrawn):
                self._binder.unclear.add(self.pod.uid)
                logger.warning("Binding %s to %s is unclear: %s", self.pod, self._node_name, error)
            raise

    async def post(self, *, dry_run: bool = False) -> None:
        """Send the Binding once."""
        pod = self.pod
        body = binding_of(pod, self._node_name, "" if dry_run else self._sent_version)
        path = f"{pod_path(pod)}/binding{DRY_RUN if dry_run else ''}"
        await self._binder.dispatcher.send(self.kind, "POST", path, body, deadline=BIND_TIMEOUT)

    def settle(self, outcome: Outcome) -> None:
        """Report the outcome, unless the Binding has been withdrawn."""
        if self.withdrawn:
            return
        if outcome == Bound(self._node_name) and (self._sending or self._unclear):
            self._binder.recorder.scheduled(self.pod, self._node_name)
        self.outcome = outcome
        self._binder.remove(self.pod)
        # From the loop, so that the caller is never re-entered and its errors stay its own.
        asyncio.get_running_loop().call_soon(self._done, outcome)

    def _warn_if_due(self) -> None:
        if time.monotonic() >= self._warn_at and not self.withdrawn:
            self._warn_at = math.inf
            note = (
                f"The Binding to node {self._node_name} is not confirmed yet. The room is kept "
                f"until it is confirmed or voided. Last error: {self._last_error}"
            )
            logger.warning("Pod %s: %s", self.pod, note)
            self._binder.recorder.binding_unconfirmed(self.pod, note)


def _outcome_of(stored: Pod | None) -> Outcome:
    """Return the outcome for a pod that can no longer be bound."""
    return Bound(stored.node_name) if stored and stored.node_name else Gone()


def _is_throttled(error: ApiError) -> bool:
    return error.status == HTTPStatus.TOO_MANY_REQUESTS
