"""Sending the patches that plugins ask for before a Binding, such as a claim's selected node.

Each patch carries the version of the record that it was made for. It can then be repeated
safely, and it can never take an object that someone else has claimed meanwhile. The outcome comes
by the watch, so only a refusal is reported.
"""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus

from scheduler.framework.reserve import Patch
from scheduler.kube.client.api import MERGE_PATCH
from scheduler.kube.client.errors import ApiError, UnclearError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.writes.dispatch import LatestWrites, Write, WriteKind
from scheduler.model.record import key_of

logger = logging.getLogger(__name__)

#: Of a patch that is known to have had no effect.
ATTEMPTS = 6

_OVERTAKEN = HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT


class Patches(LatestWrites["_PatchWrite"]):
    """The patches that are under way, at most one an object."""

    def write(self, patch: Patch, namespace: str, refused: Callable[[str], None]) -> None:
        """Send a patch in the turn of its pod's namespace. Call `refused` if it has no effect."""
        self.withdraw(key := key_of(patch.stored))
        write = self.unfinished[key] = _PatchWrite(self, patch, namespace, refused)
        self.dispatcher.submit(write)


class _PatchWrite(Write):
    """One patch, which is repeated until its outcome is known."""

    kind = WriteKind.VOLUME

    def __init__(
        self, owner: Patches, patch: Patch, namespace: str, refused: Callable[[str], None]
    ) -> None:
        # One that is stuck is for an older version, and so need not hold up this one.
        super().__init__(namespace, lane=self)
        self._owner, self._patch, self._refused = owner, patch, refused
        self._backoff = Backoff(0.5, 5.0)
        self._unclear = False

    async def attempt(self) -> float | None:
        refusal, patch = None, self._patch
        path = f"{patch.kind.path_in(patch.namespace)}/{patch.name}"
        metadata = {**patch.body.get("metadata", {}), "resourceVersion": patch.resource_version}
        try:
            await self._owner.dispatcher.send(
                self.kind,
                "PATCH",
                path,
                {**patch.body, "metadata": metadata},
                content_type=MERGE_PATCH,
            )
        except ApiError as error:
            if isinstance(error, UnclearError) and not self._unclear:
                self._unclear = True
                logger.warning("The write to %s is unclear: %s", patch.edited, error)
            # A 404 or 409 means that the watch is about to withdraw this, unless a webhook said it.
            passing = error.transient or error.status in _OVERTAKEN
            if self._unclear or (passing and self._backoff.failures + 1 < ATTEMPTS):
                return self._backoff.next(error.retry_after)
            refusal = str(error)
        if not self.withdrawn:
            del self._owner.unfinished[key_of(patch.stored)]
            if refusal is not None:
                asyncio.get_running_loop().call_soon(self._refused, refusal)
        return None
