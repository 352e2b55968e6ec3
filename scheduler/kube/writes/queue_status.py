"""Queues' status.

Each patch carries the version that it was worked out from, so a former leader's is refused.
"""

import logging
from http import HTTPStatus

from scheduler.kube.client.api import MERGE_PATCH
from scheduler.kube.client.errors import ApiError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.writes.dispatch import Dispatcher, LatestWrites, Write, WriteKind

logger = logging.getLogger(__name__)


class QueueStatuses(LatestWrites["_StatusPatch"]):
    """Writes the status of Queues."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher)
        #: Whether a refusal has been logged since all writes last got through.
        self.refused = False

    def write(self, path: str, resource_version: str, status: object) -> None:
        """Set the status of the Queue at that path, unless it has changed since that version."""
        body = {"metadata": {"resourceVersion": resource_version}, "status": status}
        if patch := self.unfinished.get(path):
            # It keeps its backoff, or a busy team's refused patch would be sent at every change.
            patch.body = body
        else:
            patch = self.unfinished[path] = _StatusPatch(self, path, body)
            self.dispatcher.submit(patch)


class _StatusPatch(Write):
    """The write that gives one Queue the status that was last asked for."""

    kind = WriteKind.QUEUE

    def __init__(self, owner: QueueStatuses, path: str, body: object) -> None:
        super().__init__("", lane=(self.kind, path))
        self.body = body
        self._owner, self._path = owner, path
        self._backoff = Backoff(1.0, 120.0)

    async def attempt(self) -> float | None:
        owner, body = self._owner, self.body
        try:
            await owner.dispatcher.send(
                self.kind, "PATCH", f"{self._path}/status", body, content_type=MERGE_PATCH
            )
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                if not (error.transient or owner.refused):
                    owner.refused = True
                    logger.warning("Cannot keep the status of Queues, which still apply: %s", error)
                # A refusal too: nothing else would notice that the permission has been given.
                return self._backoff.next(error.retry_after)
        if self.body is not body:
            return 0.0
        if not self.withdrawn:
            del owner.unfinished[self._path]
            owner.refused &= bool(owner.unfinished)
        return None
