"""Binding a pod, and finding out for certain what came of it.

A Binding that got no clear answer may commit at any later time, even after a read shows the pod
unbound. Only a pod that can no longer be bound rules that out. So the same Binding is repeated
until it gets 201, 404 or 409, and only then is the pod read. Any other refusal speaks for its
own attempt alone.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

from scheduler.kube.dispatch import Dispatcher, Write, WriteKind
from scheduler.kube.errors import ApiError, UnclearError
from scheduler.kube.events import Recorder
from scheduler.kube.pacing import Backoff
from scheduler.kube.pods import pod_path, reread_pod
from scheduler.model.pod import Pod

logger = logging.getLogger(__name__)

#: The API server gives a create 34 s. Hanging up sooner could cut off every slow attempt.
BIND_TIMEOUT = 35.0
#: Seconds without an outcome after which the pod's owner is told.
WARN_AFTER = 30.0
#: Retries of a 429 before the pod is handed back, as in client-go.
THROTTLED_RETRIES = 10


@dataclass(frozen=True, slots=True)
class Bound:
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


class Binder:
    def __init__(self, dispatcher: Dispatcher, recorder: Recorder) -> None:
        self.dispatcher, self.recorder = dispatcher, recorder
        #: By the pod's UID.
        self.unsettled: dict[str, _Binding] = {}
        #: The UIDs of those with an attempt that may have taken effect.
        self.unclear: set[str] = set()

    def bind(self, pod: Pod, node_name: str, done: Callable[[Outcome], None]) -> None:
        if pod.uid in self.unsettled:
            raise ValueError(f"pod {pod} is already being bound")
        binding = self.unsettled[pod.uid] = _Binding(self, pod, node_name, done)
        self.dispatcher.submit(binding)

    def forget(self, pod: Pod) -> None:
        if binding := self.unsettled.get(pod.uid):
            binding.settle(Bound(pod.node_name) if pod.node_name else Gone())
            self.dispatcher.withdraw(binding)

    def clear(self) -> None:
        self.unsettled.clear()
        self.unclear.clear()


class _Binding(Write):
    kind = WriteKind.BINDING

    def __init__(
        self, binder: Binder, pod: Pod, node_name: str, done: Callable[[Outcome], None]
    ) -> None:
        super().__init__(lane=pod.uid)
        self._binder, self._pod, self._node_name, self._done = binder, pod, node_name, done
        self._backoff = Backoff(0.2, 5.0)
        self._warn_at = time.monotonic() + WARN_AFTER
        #: Whether an attempt is in flight or got 201. The watch may bring the news before it does.
        self._sending = False
        #: The 404 or 409 that calls for a read of the pod.
        self._verdict: ApiError | None = None

    @property
    def _unclear(self) -> bool:
        return self._pod.uid in self._binder.unclear

    async def attempt(self) -> float | None:
        try:
            outcome = await self._find_outcome()
        except ApiError as error:
            throttled = error.status == HTTPStatus.TOO_MANY_REQUESTS
            if self._unclear or self._verdict:
                self._warn_if_overdue(error)
            elif not throttled or self._backoff.failures >= THROTTLED_RETRIES:
                self.settle(Refused(str(error)))
                return None
            return self._backoff.next(error.retry_after)
        self.settle(outcome)
        return None

    async def _find_outcome(self) -> Outcome:
        if self._verdict is None:
            try:
                await self._send()
                return Bound(self._node_name)
            except ApiError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise
                self._verdict = error

        stored = await reread_pod(self._binder.dispatcher.client, self._pod)
        if stored and stored.node_name:
            return Bound(stored.node_name)
        if stored is None or stored.terminating:
            return Gone()
        # The pod can still be bound, so that was an ordinary refusal: a gate's or a webhook's.
        refusal, self._verdict = self._verdict, None
        raise refusal

    async def _send(self) -> None:
        pod = self._pod
        body = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": self._node_name},
        }
        self._sending = True
        try:
            await self._binder.dispatcher.send(
                self.kind, "POST", f"{pod_path(pod)}/binding", body, deadline=BIND_TIMEOUT
            )
        except ApiError as error:
            self._sending = False
            if isinstance(error, UnclearError) and not (self._unclear or self.withdrawn):
                self._binder.unclear.add(pod.uid)
                logger.warning("Binding %s to %s is unclear: %s", pod, self._node_name, error)
            raise

    def settle(self, outcome: Outcome) -> None:
        if self.withdrawn:
            return
        if outcome == Bound(self._node_name) and (self._sending or self._unclear):
            self._binder.recorder.scheduled(self._pod, self._node_name)
        del self._binder.unsettled[self._pod.uid]
        self._binder.unclear.discard(self._pod.uid)
        # From the loop, so that the caller is never re-entered and its errors stay its own.
        asyncio.get_running_loop().call_soon(self._done, outcome)

    def _warn_if_overdue(self, error: ApiError) -> None:
        if time.monotonic() >= self._warn_at and not self.withdrawn:
            self._warn_at = time.monotonic() + WARN_AFTER
            note = (
                f"The Binding to node {self._node_name} is not confirmed yet. "
                f"The room is kept and the Binding repeated. Last error: {error}"
            )
            logger.warning("Pod %s: %s", self._pod, note)
            self._binder.recorder.binding_unconfirmed(self._pod, note)
