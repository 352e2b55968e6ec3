"""Following the API server's version, which an upgrade changes under a running scheduler."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.errors import ApiError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.client.version import read_version
from scheduler.model.kinds import POD

logger = logging.getLogger(__name__)

#: Seconds between readings with no reconnect. Midway through an upgrade, a load balancer may have
#: sent the watch to a new API server, and the last reading to an old one.
PERIOD = 60.0


class ServerVersion:
    """Reads the version whenever the watch of pods connects anew, and reports its minor."""

    def __init__(
        self, client: ApiClient, on_read: Callable[[int], None], on_current: Callable[[], None]
    ) -> None:
        self._client, self._on_read, self._on_current = client, on_read, on_current
        self._reconnected = asyncio.Event()
        #: False from a reconnect until the version has been asked for. If that fails, the last one
        #: known stands: a gateway that hides the version must not stop all scheduling.
        self.current = True
        client.on_watch_connection = self._connected

    def _connected(self, path: str) -> None:
        if path == POD.path:
            self.current = False
            self._reconnected.set()

    async def run(self) -> None:
        """Read the version as it falls due, until cancelled."""
        backoff, wait = Backoff(0.5, PERIOD), PERIOD
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._reconnected.wait()
            self._reconnected.clear()
            try:
                _, minor = await read_version(self._client.unrestricted())
            except (ApiError, ValueError) as error:
                logger.debug("Cannot read the API server's version: %s", error)
                wait = backoff.next()
            else:
                self._on_read(minor)
                backoff.reset()
                wait = PERIOD
            self.current = not self._reconnected.is_set()
            self._on_current()
