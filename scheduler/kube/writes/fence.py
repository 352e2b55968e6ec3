"""Voiding the Bindings of a pod that may still be on their way.

A Binding names the version of its pod, and the API server refuses it once the pod has changed.
So any write to the pod voids every Binding that was sent before.
"""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus

from scheduler.kube.client.errors import ApiError, RejectedError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.writes.dispatch import Dispatcher, Write, WriteKind
from scheduler.kube.writes.pods import (
    DRY_RUN,
    binding_of,
    patch_status,
    pod_in,
    pod_path,
    reread_pod,
    timestamp,
)
from scheduler.model.pod import Pod

logger = logging.getLogger(__name__)

#: The type of the condition that is written for the sake of changing the pod.
FENCED = "berth/Fenced"
#: Seconds after which the API server has given up on a Binding. It lets a request queue for 15 s,
#: and then gives a create 34 s.
BINDING_LIFETIME = 50.0
#: Seconds. A leader stops sending for longer than this before another may take over.
_DRY_RUN_TIMEOUT = 2.0


async def void_bindings(dispatcher: Dispatcher, pod: Pod) -> Pod | None:
    """Change the pod, and return it as it then is: perhaps bound already. None if it is gone."""
    condition = {
        "type": FENCED,
        "status": "True",
        "reason": "BindingsVoided",
        # A patch that changes nothing leaves the version as it is.
        "message": f"Bindings that were sent earlier cannot take effect ({secrets.token_hex(4)}).",
        "lastTransitionTime": timestamp(),
    }
    status = {"conditions": [condition]}
    try:
        reply = await patch_status(dispatcher, WriteKind.FENCE, pod, status, if_unchanged=False)
    except ApiError as error:
        # A webhook may answer with these too.
        missing = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)
        if missing and await reread_pod(dispatcher.client, pod) is None:
            return None
        raise
    return pod_in(reply)


async def _bindings_are_prompt(dispatcher: Dispatcher, pod: Pod) -> bool:
    """Whether a dry run gets its verdict at once. One that was sent seconds ago has had its own."""
    path, body = f"{pod_path(pod)}/binding{DRY_RUN}", binding_of(pod, "no-such-node")
    try:
        await dispatcher.send(WriteKind.FENCE, "POST", path, body, deadline=_DRY_RUN_TIMEOUT)
    except RejectedError as error:
        return not (error.refuses_dry_runs or error.status == HTTPStatus.TOO_MANY_REQUESTS)
    except ApiError:
        return False
    return True


class Fence:
    """Voids an earlier leader's Bindings: those of the `urgent` pods, and then the `others`."""

    def __init__(
        self, dispatcher: Dispatcher, urgent: Sequence[Pod], others: Sequence[Pod]
    ) -> None:
        self.dispatcher = dispatcher
        self._urgent = {_VoidingWrite(self, pod) for pod in urgent}
        self._others = others
        self._newest = 0
        #: Whether some pod's latest version is unknown.
        self.needs_a_list = False
        self._done = asyncio.Event()

    async def run(self) -> int | None:
        """Wait until no Binding of an urgent pod can take effect, being void or too old.

        Return a version of pods that shows those that did take effect, if one is known.
        """
        loop = asyncio.get_running_loop()
        expiry = loop.time() + BINDING_LIFETIME
        for void in tuple(self._urgent):
            self.dispatcher.submit(void)
        if self._urgent:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(expiry):
                    await self._done.wait()
        if self._urgent:
            logger.warning("Cannot write to %d pods; waited out their Bindings", len(self._urgent))
            self._withdraw(tuple(self._urgent))
            return None
        later = [_VoidingWrite(self, pod) for pod in self._others]
        for void in later:
            self.dispatcher.submit(void)
        loop.call_at(expiry, self._withdraw, later)
        return None if self.needs_a_list else self._newest

    def voided(self, void: "_VoidingWrite", stored: Pod | None) -> None:
        """Record that a pod's earlier Bindings cannot take effect any more."""
        if void in self._urgent:
            self._urgent.remove(void)
            if stored:
                self._newest = max(self._newest, int(stored.resource_version))
            if not self._urgent:
                self._done.set()

    def _withdraw(self, voids: Sequence["_VoidingWrite"]) -> None:
        for void in voids:
            self.dispatcher.withdraw(void)


class _VoidingWrite(Write):
    """The write that changes one pod, so that its earlier Bindings are refused."""

    kind = WriteKind.FENCE

    def __init__(self, fence: Fence, pod: Pod) -> None:
        # Not the pod's own lane, where one that keeps failing would hold up its next Binding.
        super().__init__(pod.namespace, lane=self)
        self._fence, self._pod = fence, pod
        self._backoff = Backoff(0.2, 5.0)

    async def attempt(self) -> float | None:
        try:
            stored = await void_bindings(self._fence.dispatcher, self._pod)
        except ApiError as error:
            if not await _bindings_are_prompt(self._fence.dispatcher, self._pod):
                return self._backoff.next(error.retry_after)
            logger.warning(
                "Cannot write to %s, but nothing holds its Bindings: %s", self._pod, error
            )
            self._fence.needs_a_list, stored = True, None
        self._fence.voided(self, stored)
        return None
