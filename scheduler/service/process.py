"""The process. kopf runs its start-up and clean-up, the watch of failed pods, and admission."""

import asyncio
import itertools
import logging
import signal
import socket
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import TYPE_CHECKING, Any, cast

import aiohttp
import kopf
import uvloop

from scheduler import __version__
from scheduler.framework.configuration import Configuration
from scheduler.kube.client.access import check_access
from scheduler.kube.client.api import ApiClient, open_session
from scheduler.kube.client.credentials import Credentials
from scheduler.kube.lease import Elector, lease_rules
from scheduler.model.errors import UserError
from scheduler.service import memory
from scheduler.service.endpoints import probes_app, serving
from scheduler.service.failed_pods import FailedPods, keep_shallow, skip_the_list
from scheduler.service.gauges import Gauges
from scheduler.service.leadership import Leadership
from scheduler.service.metrics import Metrics
from scheduler.service.scheduler import Scheduler

if TYPE_CHECKING:
    from scheduler.service.webhook.handlers import Webhook

logger = logging.getLogger(__name__)

#: Seconds between kopf's attempts at anything.
_RETRY = 3.0


def run(
    configuration: Configuration,
    credentials: Credentials,
    listener: socket.socket,
    *,
    dry_run: bool,
    admission: tuple[socket.socket, SSLContext] | None = None,
) -> None:
    """Schedule until SIGTERM or SIGINT, and serve the webhook on `admission` if that is given."""
    connection, election = configuration.client_connection, configuration.leader_election
    names = [profile.scheduler_name for profile in configuration.profiles]

    async def serve() -> None:
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            # The Lease has a client of its own, so that it never waits for the rate limit.
            lease_client = await enter(ApiClient(credentials))
            elector = Elector(lease_client, election, names) if election.enabled else None
            fence = elector.may_write if elector else None
            client = await enter(ApiClient(credentials, connection.qps, connection.burst, fence))
            metrics, webhook = Metrics(names), None
            scheduler = Scheduler(configuration, client, metrics, dry_run=dry_run)
            metrics.registry.register(Gauges(scheduler))
            leadership = Leadership(scheduler, client, elector)
            if admission:
                from scheduler.service.webhook.handlers import Webhook

                webhook = Webhook(scheduler, client, metrics, dry_run=dry_run)
                await enter(serving(webhook.server.app, *admission))
            problems = webhook.problems if webhook else scheduler.problems
            await enter(serving(probes_app(metrics.registry, problems), listener))
            # The check of access leaves its connections open for the first Bindings.
            await _Operator(scheduler, leadership, client.unrestricted(), metrics, webhook).run()

    memory.tune_collector()
    uvloop.run(serve())


@dataclass
class _Operator:
    """The kopf operator that starts the process's tasks, and stops them in order."""

    scheduler: Scheduler
    leadership: Leadership
    client: ApiClient
    metrics: Metrics
    webhook: "Webhook | None"
    _session: aiohttp.ClientSession | None = None
    _stop: asyncio.Event = field(default_factory=asyncio.Event)
    _tasks: list[asyncio.Task[None]] = field(default_factory=list)
    _failure: BaseException | None = None

    async def run(self) -> None:
        """Run until a signal, or raise the first error that ends one of the tasks."""
        registry, settings = kopf.OperatorRegistry(), _settings()
        kopf.on.login(registry=registry)(self._login)
        kopf.on.startup(registry=registry)(self._start)
        kopf.on.cleanup(registry=registry)(self._clean_up)
        FailedPods(self.scheduler, self.metrics).register(registry, settings)
        if self.webhook:
            self.webhook.register(registry, settings)
        while not self._stop.is_set():
            await self._run_kopf(registry, settings)
        # kopf skips its clean-up if it is stopped while starting again.
        await self._clean_up()
        if self._session:
            await self._session.close()
        if self._failure:
            raise self._failure

    async def _run_kopf(
        self, registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings
    ) -> None:
        """Run kopf until it is stopped, or an error in a watch stream ends it.

        `kopf.operator` would then cancel every task, and scheduling must outlast a side watch.
        """
        tasks = await kopf.spawn_tasks(
            registry=registry,
            settings=settings,
            standalone=True,
            # kopf would name itself after the user, whom a container image may not know.
            identity=cast("Any", socket.gethostname()),
            clusterwide=True,
            stop_flag=self._stop,
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _login(self, /, **_: Any) -> kopf.AiohttpSession:
        if self._session:
            await self._session.close()
            await asyncio.sleep(_RETRY)
        credentials = self.client.credentials
        self._session = open_session(credentials, skip_the_list, keep_shallow)
        return kopf.AiohttpSession(server=credentials.server, aiohttp_session=self._session)

    async def _start(self, /, **_: Any) -> None:
        if self._tasks:
            logger.warning("The watch of failed pods broke; starting it again")
            return
        scheduler, election = self.scheduler, self.scheduler.configuration.leader_election
        rules = [*scheduler.policy_rules(), *(lease_rules(election) if election.enabled else ())]
        rules += self.webhook.policy_rules if self.webhook else ()
        # kopf makes no request until this returns, so it never gives up on a server that is down.
        try:
            version = await check_access(self.client, rules)
        except UserError as error:
            # Raised here, it would be logged with a traceback and retried.
            self._fail(error)
            await asyncio.Future()
        self._log_start(version)
        scheduler.follow_release(version[1])
        jobs = [scheduler.run(), self.leadership.run(), memory.keep_trimming()]
        if self.webhook:
            jobs.append(self.webhook.defaults.run())
        for job in jobs:
            self._tasks.append(asyncio.create_task(job))
            self._tasks[-1].add_done_callback(self._task_ended)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stop.set()

    def _log_start(self, version: tuple[int, int]) -> None:
        server = self.client.credentials.server
        logger.info("Berth %s, with Kubernetes %d.%d at %s", __version__, *version, server)
        for notice in self.scheduler.configuration.notices:
            logger.warning("%s", notice)

    async def _clean_up(self, /, **_: Any) -> None:
        if not (self._stop.is_set() and self._tasks):
            return
        tasks, self._tasks = self._tasks, []
        # The watches and the Lease's renewal go on meanwhile: stepping down needs both.
        handover = await self.leadership.step_down()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await self.leadership.finish(handover)
        logger.info("Stopped")


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    # By default kopf gives up after about a minute without the API server.
    settings.networking.error_backoffs = itertools.repeat(_RETRY)
    # Or it would kill the process ten minutes after it was started again.
    settings.process.ultimate_exiting_timeout = None
    settings.queueing.exit_timeout = 0.0
    return settings
