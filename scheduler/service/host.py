"""The process. kopf owns its life cycle: signals, start-up and clean-up."""

import asyncio
import itertools
import logging
import socket
from contextlib import AsyncExitStack
from typing import Any

import kopf
import uvloop

from scheduler import __version__
from scheduler.kube.access import check_access
from scheduler.kube.client import ApiClient, open_session
from scheduler.kube.credentials import Credentials
from scheduler.model.config.settings import Configuration
from scheduler.model.errors import UserError
from scheduler.service import endpoints
from scheduler.service.gauges import Gauges
from scheduler.service.metrics import Metrics
from scheduler.service.scheduler import Scheduler

logger = logging.getLogger(__name__)

NEWEST_TESTED_SERVER = (1, 34)
#: Seconds that writes get to finish at exit: well within a pod's default grace period.
_DRAIN = 10.0


def run(configuration: Configuration, credentials: Credentials, listener: socket.socket) -> None:
    """Schedule until SIGTERM or SIGINT."""
    uvloop.run(_serve(configuration, credentials, listener))


async def _serve(
    configuration: Configuration, credentials: Credentials, listener: socket.socket
) -> None:
    connection = configuration.client_connection
    async with ApiClient(credentials, connection.qps, connection.burst) as client:
        metrics = Metrics(profile.scheduler_name for profile in configuration.profiles)
        scheduler = Scheduler(configuration, client, metrics)
        metrics.registry.register(Gauges(scheduler))
        async with endpoints.serving(listener, metrics.registry, scheduler.problems):
            await _Host(configuration, client, scheduler, metrics).run()


class _Host:
    def __init__(
        self,
        configuration: Configuration,
        client: ApiClient,
        scheduler: Scheduler,
        metrics: Metrics,
    ) -> None:
        self._configuration = configuration
        self._client = client
        self._scheduler = scheduler
        self._metrics = metrics
        self._sessions = AsyncExitStack()
        self._stop = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._failure: UserError | None = None

    async def run(self) -> None:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._login)
        kopf.on.startup(registry=registry)(self._start)
        kopf.on.cleanup(registry=registry)(self._finish)
        async with self._sessions:
            await kopf.operator(
                registry=registry,
                settings=_settings(),
                standalone=True,
                clusterwide=True,
                stop_flag=self._stop,
            )
        if self._failure:
            raise self._failure
        if self._task and not self._task.cancelled():
            self._task.result()

    async def _login(self, /, **_: Any) -> kopf.AiohttpSession:
        credentials = self._client.credentials
        session = await self._sessions.enter_async_context(open_session(credentials))
        return kopf.AiohttpSession(server=credentials.server, aiohttp_session=session)

    async def _start(self, /, **_: Any) -> None:
        # kopf makes no request until this returns, so it never gives up on a server that is down.
        try:
            version = await check_access(self._client, self._scheduler.needs)
        except UserError as error:
            # Raised here, it would be logged with a traceback and retried.
            self._failure = error
            self._stop.set()
            await asyncio.Future()
        self._greet(version)
        self._task = asyncio.create_task(self._scheduler.run())
        self._task.add_done_callback(lambda _: self._stop.set())

    def _greet(self, version: tuple[int, int]) -> None:
        server = self._client.credentials.server
        logger.info("Berth %s, with Kubernetes %d.%d at %s", __version__, *version, server)
        for notice in self._configuration.notices:
            logger.warning("%s", notice)
        if version > NEWEST_TESTED_SERVER:
            self._metrics.untested_server.set(1)
            logger.warning(
                "Kubernetes %d.%d is newer than the newest tested, %d.%d, and may have placement "
                "rules that Berth does not know",
                *version,
                *NEWEST_TESTED_SERVER,
            )

    async def _finish(self, /, **_: Any) -> None:
        if self._task is None:
            return
        self._task.cancel()
        await asyncio.wait([self._task])
        if not await self._scheduler.writer.drain(_DRAIN):
            logger.warning("Gave up on the writes that were left after %g s", _DRAIN)
        logger.info("Stopped")


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    # By default kopf ends the process after about a minute without the API server.
    settings.networking.error_backoffs = itertools.repeat(5.0)
    return settings
