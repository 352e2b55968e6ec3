"""What a new leader must see before it decides.

A list's own version is no use as a target: it is the whole store's, and a quiet watch of pods may
never reach it. The version of a pod that the watch covers is one that the watch will deliver.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.errors import ApiError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.watch.pages import METADATA_ONLY, Pager
from scheduler.model.kind import Kind
from scheduler.model.kinds import POD

logger = logging.getLogger(__name__)


async def newest_pod_version(client: ApiClient, scheduler_names: Iterable[str]) -> int:
    """Return the highest resourceVersion among those schedulers' pods. Retries until it can."""
    selectors = (f"{POD.field_selector},spec.schedulerName={name}" for name in scheduler_names)
    return max([await newest_version(client, POD, fields) for fields in selectors])


async def newest_version(client: ApiClient, kind: Kind[object], fields: str = "") -> int:
    """Return the highest resourceVersion among a kind's objects. Retries until it can."""
    pager = Pager(client, kind.path, fields=fields, accept=METADATA_ONLY)
    backoff = Backoff(0.25, 5.0)
    while True:
        try:
            return max([page.newest async for page in pager.pages()])
        except (ApiError, ValueError) as error:
            logger.warning("Cannot list %s to catch up: %s", kind.plural, error)
            await asyncio.sleep(backoff.next(getattr(error, "retry_after", 0.0)))


async def within(seconds: float | None, condition: Callable[[], bool]) -> bool:
    """Wait until a condition holds, for some seconds at most. Return whether it does."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            # Polling, for these rare waits, keeps signalling off the path of every pod event.
            pause = 0.01
            while not condition():
                await asyncio.sleep(pause)
                pause = min(pause * 1.02, 0.5)
    return condition()
