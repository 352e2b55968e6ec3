"""Giving a claim its volume, or the node for which one is to be provisioned.

Each patch carries the version of the record that it was made for. It can then be repeated
safely, and it can never take a volume that someone else has claimed meanwhile. The outcome comes
by the watch, so only a refusal is reported.
"""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus

import msgspec

from scheduler.kube.client.api import MERGE_PATCH
from scheduler.kube.client.errors import ApiError, UnclearError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.writes.dispatch import LatestWrites, Write, WriteKind
from scheduler.plugins.volumes.records import Claim, Volume
from scheduler.plugins.volumes.wire_storage import BOUND_BY_CONTROLLER, SELECTED_NODE

logger = logging.getLogger(__name__)

#: Of a patch that is known to have had no effect.
ATTEMPTS = 6

_OVERTAKEN = HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT


class VolumePatches(LatestWrites["_Patch"]):
    def write(self, edited: Claim | Volume, refused: Callable[[str], None]) -> None:
        self.withdraw(edited.key)
        patch = self.unfinished[edited.key] = _Patch(self, edited, refused)
        self.dispatcher.submit(patch)


class _Patch(Write):
    kind = WriteKind.VOLUME

    def __init__(
        self, owner: VolumePatches, edited: Claim | Volume, refused: Callable[[str], None]
    ) -> None:
        # One that is stuck is for an older version, and so need not hold up this one.
        super().__init__(_namespace_of(edited), lane=self)
        self._owner, self._edited, self._refused = owner, edited, refused
        self._backoff = Backoff(0.5, 5.0)
        self._unclear = False

    async def attempt(self) -> float | None:
        refusal = None
        try:
            await self._owner.dispatcher.send(
                self.kind, "PATCH", *_request(self._edited), content_type=MERGE_PATCH
            )
        except ApiError as error:
            if isinstance(error, UnclearError) and not self._unclear:
                self._unclear = True
                logger.warning("The write to %s is unclear: %s", self._edited, error)
            # A 404 or 409 means that the watch is about to withdraw this, unless a webhook said it.
            passing = error.transient or error.status in _OVERTAKEN
            if self._unclear or (passing and self._backoff.failures + 1 < ATTEMPTS):
                return self._backoff.next(error.retry_after)
            refusal = str(error)
        if not self.withdrawn:
            del self._owner.unfinished[self._edited.key]
            if refusal is not None:
                asyncio.get_running_loop().call_soon(self._refused, refusal)
        return None


def _namespace_of(edited: Claim | Volume) -> str:
    """Return the namespace of the claim, or of the one that the volume is for."""
    if isinstance(edited, Claim):
        return edited.namespace
    return edited.claim_key[0] if edited.claim_key else ""


def _request(edited: Claim | Volume) -> tuple[str, object]:
    metadata: dict[str, object] = {"resourceVersion": edited.resource_version}
    if isinstance(edited, Claim):
        metadata["annotations"] = {SELECTED_NODE: edited.selected_node}
        path = f"/api/v1/namespaces/{edited.namespace}/persistentvolumeclaims/{edited.name}"
        return path, {"metadata": metadata}
    if edited.bound_by_controller:
        metadata["annotations"] = {BOUND_BY_CONTROLLER: "yes"}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    spec = {"claimRef": claim | msgspec.to_builtins(edited.claim_ref)}
    return f"/api/v1/persistentvolumes/{edited.name}", {"metadata": metadata, "spec": spec}
