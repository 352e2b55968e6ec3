"""Joins the engine to the API server: watches feed it, and the writer carries out its orders."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from random import Random

from scheduler.engine.engine import Engine
from scheduler.engine.instructions import Bind, MarkUnschedulable
from scheduler.kube.access import WRITE_NEEDS, read_needs
from scheduler.kube.binding import Bound, Gone, Outcome, Refused
from scheduler.kube.client import ApiClient
from scheduler.kube.reflector import Reflector
from scheduler.kube.writer import Writer
from scheduler.model.config.settings import Configuration
from scheduler.model.kinds import KINDS, NODE, POD, ClusterObject
from scheduler.model.pod import Pod
from scheduler.service.metrics import Metrics

logger = logging.getLogger(__name__)

#: Seconds of deciding between turns of the event loop, which also carries watches and probes.
_STEP = 0.005
#: Bindings that may wait to be sent. A decision made further ahead would only grow stale, and a
#: more important pod that arrives meanwhile would wait behind it.
_DECIDE_AHEAD = 256
#: Seconds between looks at whether a reason to hold back has passed.
_RECHECK = 0.25


class Scheduler:
    def __init__(self, configuration: Configuration, client: ApiClient, metrics: Metrics) -> None:
        self.engine = Engine(configuration, time.monotonic, Random())
        self.writer = Writer(client, metrics.wrote)
        self.reflectors = {
            kind: Reflector(client, kind, self._updated, self._deleted) for kind in KINDS.values()
        }
        self.needs = (*read_needs(self.reflectors), *WRITE_NEEDS)
        self._names = [profile.scheduler_name for profile in configuration.profiles]
        self._metrics = metrics
        self._news = asyncio.Event()

    def problems(self) -> list[str]:
        """Why the view of the cluster cannot be relied on, if it cannot."""
        return [
            f"the watch of {kind.plural} has been silent for {reflector.staleness:.0f} s"
            if reflector.synced.is_set()
            else f"{kind.plural} are not listed yet"
            for kind, reflector in self.reflectors.items()
            if reflector.stale or not reflector.synced.is_set()
        ]

    async def run(self) -> None:
        """Watch and schedule until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for reflector in self.reflectors.values():
                tasks.create_task(reflector.run())
            for reflector in self.reflectors.values():
                await reflector.synced.wait()
            cluster = self.engine.cluster
            logger.info(
                "Scheduling as %s; the cluster has %d nodes and %d placed pods",
                ", ".join(self._names),
                len(cluster.nodes),
                len(cluster.pods),
            )
            await self._schedule()

    async def _schedule(self) -> None:
        while True:
            self._news.clear()
            wait: float | None = _RECHECK
            if self._may_decide():
                for instruction in self.engine.step(_STEP):
                    if isinstance(instruction, Bind):
                        self._bind(instruction)
                    else:
                        self._mark_unschedulable(instruction)
                wait = self.engine.seconds_until_due()
            if wait == 0:
                await asyncio.sleep(0)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._news.wait()

    def _may_decide(self) -> bool:
        # Blind to nodes or pods, Berth could break any rule. Waiting breaks none.
        if self.reflectors[NODE].stale or self.reflectors[POD].stale:
            return False
        return self.writer.backlog - self.writer.unclear < _DECIDE_AHEAD

    def _updated(self, record: ClusterObject) -> None:
        self.engine.update(record)
        if isinstance(record, Pod) and (record.node_name or record.terminating):
            self.writer.forget(record)
        self._news.set()

    def _deleted(self, record: ClusterObject) -> None:
        self.engine.delete(record)
        if isinstance(record, Pod):
            self.writer.forget(record)
        self._news.set()

    def _bind(self, bind: Bind) -> None:
        self.writer.bind(bind.pod, bind.node_name, partial(self._binding_ended, bind))

    def _binding_ended(self, bind: Bind, outcome: Outcome) -> None:
        pod = bind.pod
        match outcome:
            case Bound(node_name):
                self.engine.bound(pod.uid, node_name)
                verb = "Bound" if node_name == bind.node_name else "Someone else bound"
                logger.info(
                    "%s %s to %s", verb, pod, node_name, extra={"pod": pod, "node": node_name}
                )
            case Refused(message):
                self.engine.bind_failed(pod.uid, f"Binding rejected: {message}")
            case Gone():
                # The watch brings the same news to the engine, which then frees the room.
                logger.info("Pod %s went before it was bound", pod, extra={"pod": pod})
        self._metrics.binding_ended(bind, succeeded=outcome == Bound(bind.node_name))
        self._news.set()

    def _mark_unschedulable(self, failure: MarkUnschedulable) -> None:
        pod, stored = failure.pod, failure.pod.scheduled_condition
        self.writer.mark_unschedulable(pod, failure.reason, failure.message)
        self._metrics.not_placed(failure)
        level = logging.DEBUG if stored and stored.message == failure.message else logging.INFO
        logger.log(
            logging.ERROR if failure.crash else level,
            "Cannot schedule %s: %s",
            pod,
            failure.message,
            exc_info=failure.crash,
            extra={"pod": pod},
        )
