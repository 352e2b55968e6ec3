"""What a new leader must see before it decides.

A list's own version is no use as a target: it is the whole store's, and a quiet watch of pods may
never reach it. The version of a pod that the watch covers is one that the watch will deliver.
"""

import asyncio
import logging
from collections.abc import Iterable

import msgspec

from scheduler.kube.client import ApiClient
from scheduler.kube.errors import ApiError
from scheduler.kube.pacing import Backoff
from scheduler.kube.reflector import PAGE_SIZE, PAGE_TIMEOUT
from scheduler.model.kinds import POD

logger = logging.getLogger(__name__)

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    resource_version: str = "0"
    continue_token: str = msgspec.field(default="", name="continue")


class _Item(msgspec.Struct, gc=False):
    metadata: _Metadata


class _Page(_Item):
    items: list[_Item] | None = None


async def newest_pod_version(client: ApiClient, scheduler_names: Iterable[str]) -> int:
    """The highest version among those schedulers' pods, from a consistent list. Keeps trying."""
    return max([await _newest(client, name) for name in scheduler_names])


async def _newest(client: ApiClient, scheduler_name: str) -> int:
    first = {
        "fieldSelector": f"{POD.field_selector},spec.schedulerName={scheduler_name}",
        "limit": str(4 * PAGE_SIZE),
    }
    newest, query, backoff = 0, first, Backoff(0.25, 5.0)
    while True:
        try:
            reply = await client.get(POD.path, query, deadline=PAGE_TIMEOUT, accept=_METADATA_ONLY)
            page = msgspec.json.decode(reply, type=_Page)
        except (ApiError, msgspec.DecodeError) as error:
            logger.warning("Cannot list pods to catch up: %s", error)
            query = first
            await asyncio.sleep(backoff.next(getattr(error, "retry_after", 0.0)))
            continue
        newest = max([newest, *(int(item.metadata.resource_version) for item in page.items or ())])
        if not page.metadata.continue_token:
            return newest
        query = first | {"continue": page.metadata.continue_token}
