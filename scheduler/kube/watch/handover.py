"""What a new leader must see before it decides.

A list's own version is no use as a target: it is the whole store's, and a quiet watch of pods may
never reach it. The version of a pod that the watch covers is one that the watch will deliver.
"""

import asyncio
import logging
from collections.abc import Iterable

from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.errors import ApiError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.watch.pages import METADATA_ONLY, Pager
from scheduler.model.kinds import POD

logger = logging.getLogger(__name__)


async def newest_pod_version(client: ApiClient, scheduler_names: Iterable[str]) -> int:
    """Return the highest resourceVersion among those schedulers' pods. Retries until it can."""
    return max([await _newest(client, name) for name in scheduler_names])


async def _newest(client: ApiClient, scheduler_name: str) -> int:
    fields = f"{POD.field_selector},spec.schedulerName={scheduler_name}"
    pager = Pager(client, POD.path, fields=fields, accept=METADATA_ONLY)
    backoff = Backoff(0.25, 5.0)
    while True:
        try:
            return max([page.newest async for page in pager.pages()])
        except (ApiError, ValueError) as error:
            logger.warning("Cannot list pods to catch up: %s", error)
            await asyncio.sleep(backoff.next(getattr(error, "retry_after", 0.0)))
