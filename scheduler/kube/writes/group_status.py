"""PodGroups' status.

Each patch carries the version that it was worked out from. One that comes too late is refused,
and the newer record, which the watch brings, leads to another.
"""

import logging
from http import HTTPStatus
from typing import Any

from scheduler.kube.client.api import MERGE_PATCH
from scheduler.kube.client.errors import ApiError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.writes.dispatch import Dispatcher, LatestWrites, Write, WriteKind
from scheduler.model.group_apis import GROUP_APIS
from scheduler.model.group_status.stored import StoredGroup

logger = logging.getLogger(__name__)


class GroupStatuses(LatestWrites["_StatusPatch"]):
    """Writes the status of PodGroups."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher)
        #: The APIs whose last write was refused. The cause is seldom one group's, so is told once.
        self.refused: set[str] = set()

    def write(self, group: StoredGroup[Any], status: object) -> None:
        """Set the group's status, unless it has that status already."""
        if patch := self.unfinished.get(group.terms.key):
            # It keeps its place in the queue, or a group that keeps changing gets no status.
            patch.change = group, status
        elif status != group.status:
            patch = self.unfinished[group.terms.key] = _StatusPatch(self, group, status)
            self.dispatcher.submit(patch)


class _StatusPatch(Write):
    """The write that gives one PodGroup the status that was last asked for."""

    kind = WriteKind.POD_GROUP

    def __init__(self, owner: GroupStatuses, group: StoredGroup[Any], status: object) -> None:
        super().__init__(group.terms.key.namespace, lane=(self.kind, group.terms.key))
        self.change = group, status
        self._owner = owner
        self._backoff = Backoff(0.5, 60.0)

    async def attempt(self) -> float | None:
        owner, change = self._owner, self.change
        group, status = change
        api = group.terms.key.api
        try:
            if status != group.status:
                await self._send(group, status)
                owner.refused.discard(api)
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                if not (error.transient or api in owner.refused):
                    owner.refused.add(api)
                    logger.warning("Cannot keep the status of PodGroups in %s: %s", api, error)
                # A refusal too: nothing else would notice that the permission has been given.
                return self._backoff.next(error.retry_after)
        if self.change != change:
            return 0.0
        if not self.withdrawn:
            del owner.unfinished[group.terms.key]
        return None

    async def _send(self, group: StoredGroup[Any], status: object) -> None:
        key = group.terms.key
        path = f"/apis/{group.api_version}/namespaces/{key.namespace}/podgroups/{key.name}"
        path = f"{path}/{GROUP_APIS[key.api].subresource}".rstrip("/")
        patch = {"metadata": {"resourceVersion": group.resource_version}, "status": status}
        await self._owner.dispatcher.send(self.kind, "PATCH", path, patch, content_type=MERGE_PATCH)
