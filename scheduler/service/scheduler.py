"""Joins the engine to the API server: watches feed it, and the writer carries out its orders."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from random import Random
from typing import Any

from scheduler.diagnosis.hints import event_note, hint, with_hint
from scheduler.engine.engine import Engine
from scheduler.engine.instructions import (
    WAITING_FOR_GANG,
    Bind,
    Evict,
    EvictGang,
    MarkUnschedulable,
    PreBind,
)
from scheduler.framework.configuration import Configuration
from scheduler.framework.reserve import Patch, Reserve
from scheduler.kube.client.access import WRITE_RULES, PolicyRule, eviction_rule, read_rules
from scheduler.kube.client.api import ApiClient
from scheduler.kube.watch.reflector import Reflector
from scheduler.kube.writes.binding import BindRequest, Bound, Gone, Outcome, Refused
from scheduler.kube.writes.writer import Writer
from scheduler.model.kind import CustomObject, Kind
from scheduler.model.kinds import JOB, NODE, POD, POD_GROUP
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject, key_of
from scheduler.model.resources import Amounts
from scheduler.model.text import printable
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.service import clock
from scheduler.service.evictions import Evictions
from scheduler.service.gang_reports import GangReports
from scheduler.service.gang_watch import GangWatch
from scheduler.service.metrics import Metrics
from scheduler.service.reports import Reports

logger = logging.getLogger(__name__)

#: Seconds of deciding between turns of the event loop, which also carries watches and probes.
STEP = 0.005
#: Seconds between looks at whether a reason to hold back has passed.
_RECHECK = 0.25
#: Seconds for which the start waits for optional kinds, once the others are listed.
OPTIONAL_PATIENCE = 5.0
#: Seconds between looks for marks that an eviction has left behind.
SWEEP_PERIOD = 1.0


class Scheduler:
    """It keeps its view of the cluster current at all times, and decides while `leading`."""

    def __init__(
        self, configuration: Configuration, client: ApiClient, metrics: Metrics, *, dry_run: bool
    ) -> None:
        self.configuration = configuration
        self.engine = Engine(configuration, clock.now, Random())
        self.writer = Writer(client, metrics.wrote)
        self._gang_watch = GangWatch(
            client, self._updated, self._deleted, self.engine.cluster.groups.keys
        )
        self.reflectors: dict[Kind[object], Reflector[Any]] = {
            kind: Reflector(client, kind, self._updated, self._deleted)
            for kind in configuration.kinds
            if kind not in (POD_GROUP, JOB)
        }
        for reflector in self._gang_watch.reflectors:
            self.reflectors[reflector.kind] = reflector
        self._gang_watch.groups.on_availability = self._reconsider_gangs
        for reflector in self.reflectors.values():
            reflector.on_restore = self.start_over
        self.gang_reports = GangReports(
            self._gang_watch,
            self.writer,
            configuration.profiles,
            writing=lambda: self.leading and not dry_run,
        )
        evictions = (
            eviction_rule(strict=p.strict_budgets) for p in configuration.profiles if p.preemption
        )
        reservers = (plugin for plugin in configuration.plugins if issubclass(plugin, Reserve))
        patches = (PolicyRule("patch", k.plural, k.group) for p in reservers for k in p.patches)
        self._plugin_kinds = configuration.third_party_kinds
        # Without these a rollout would pass, and the pods that a plugin judges would all wait.
        reads = (
            PolicyRule(v, k.plural, k.group) for k in self._plugin_kinds for v in ("list", "watch")
        )
        writes = () if dry_run else (*WRITE_RULES, *patches, *evictions, *reads)
        self.needs = (*read_rules(self.reflectors), *writes)
        self.names = [profile.scheduler_name for profile in configuration.profiles]
        self.synced = asyncio.Event()
        #: Set when the store turns out to have been restored, for whoever is to lead anew.
        self.restored = asyncio.Event()
        self.leading = False
        #: The highest version at which the watch has shown one of Berth's pods, or a victim.
        self.newest_write = 0
        self._dry_run = dry_run
        self._metrics = metrics
        self._news = asyncio.Event()
        self._held_back: frozenset[str] = frozenset()
        self._evictions = Evictions(
            None if dry_run else self.writer, metrics, self.names, self._eviction_failed
        )
        find_hint = None if configuration.hints == "off" else self._hint
        self._reports = Reports(find_hint, self._mark_unschedulable, clock.now)

    def problems(self) -> list[str]:
        """Why the view of the cluster cannot be relied on, if it cannot.

        An optional kind holds up only the pods that need it, so it counts only at the start.
        """
        if self.outdated:
            return ["etcd has been restored, and the cluster is not listed anew yet"]
        return [
            f"the watch of {kind.title} has been silent for {reflector.staleness:.0f} s"
            if reflector.synced.is_set()
            else f"{kind.title} are not listed yet"
            for kind, reflector in self.reflectors.items()
            if (reflector.stale or not reflector.synced.is_set())
            and not (kind.optional and self.synced.is_set())
        ]

    @property
    def outdated(self) -> bool:
        """Whether the view of the cluster is still in part that from before a restore."""
        return any(r.outdated and not kind.optional for kind, r in self.reflectors.items())

    @property
    def pods_seen(self) -> int:
        """The version up to which the engine has heard of every change to a pod.

        It has also taken them in, unless it is `deciding`, which it never is between terms.
        """
        return int(self.reflectors[POD].resource_version or -1)

    async def void_bindings(self) -> int | None:
        """Void the Bindings that an earlier leader may have on their way.

        Return a version of pods that shows those that came first, if one is known.
        """
        resources = self.engine.cluster.resources

        @cache
        def may_have_room(scheduler_name: str, requests: Amounts) -> bool:
            fit = NodeResourcesFit.args_in(
                self.configuration.profiles[self.names.index(scheduler_name)]
            )
            return all(
                fit.ignores(name) or resources[name].free.max(initial=0) >= amount
                for name, amount in requests
            )

        # No room was kept for a pod that has none anywhere, so a long queue need not be waited for.
        urgent: list[Pod] = []
        others: list[Pod] = []
        for pod in () if self._dry_run else self.engine.pending_pods():
            if not pod.spec.gates:
                fits = may_have_room(pod.spec.scheduler_name, pod.spec.requests.actual)
                (urgent if fits else others).append(pod)
        return await self.writer.void_bindings(urgent, others)

    def lead(self) -> None:
        self.leading = True
        self.gang_reports.review_all()
        self._news.set()
        logger.info(
            "%s as %s; the cluster has %d nodes and %d placed pods",
            "Dry run: deciding" if self._dry_run else "Scheduling",
            ", ".join(self.names),
            len(self.engine.cluster.nodes),
            len(self.engine.cluster.pods),
        )

    def stop_deciding(self) -> None:
        self.leading = False
        self.engine.interrupt()

    def stand_by(self) -> None:
        self.stop_deciding()
        self._reports.clear()
        self.writer.abandon()
        self.engine.forget_assumptions()

    def start_over(self) -> None:
        """etcd has been restored: drop all decisions, and list everything anew."""
        if not self.outdated:
            logger.warning("etcd has gone back to an earlier state; listing everything anew")
        self.stand_by()
        self.newest_write = 0
        for reflector in self.reflectors.values():
            reflector.start_over()
        self.restored.set()

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for reflector in self.reflectors.values():
                tasks.create_task(reflector.run())
            for kind, reflector in self.reflectors.items():
                if not kind.optional:
                    await reflector.synced.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(OPTIONAL_PATIENCE):
                    for reflector in self.reflectors.values():
                        await reflector.synced.wait()
            self.synced.set()
            tasks.create_task(self.gang_reports.run())
            tasks.create_task(self._sweep_marks())
            await self._schedule()

    async def _sweep_marks(self) -> None:
        while not self._dry_run:
            await asyncio.sleep(SWEEP_PERIOD)
            if self._may_decide():
                self.writer.marks.remove_stale(self.names)
            else:
                self.writer.marks.restart_clocks()

    async def _schedule(self) -> None:
        while True:
            self._news.clear()
            wait: float | None = _RECHECK
            if self._may_decide():
                wait = self._decide()
            else:
                # Facts wait inside a paused decision, and nothing else would end it.
                self.engine.interrupt()
            if self.leading:
                busy = wait == 0 or self.writer.is_binding
                # A hint must not be worked out from a gang's trial.
                due = self._reports.work(busy=busy, may_ask=not self.engine.deciding)
                if due is not None:
                    wait = due if wait is None else min(wait, due)
            if wait == 0:
                await asyncio.sleep(0)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._news.wait()

    def _decide(self) -> float | None:
        """Take one step, and return the seconds until the next is due."""
        if (crowded := self.writer.crowded_namespaces()) != self._held_back:
            self._held_back = crowded
            self.engine.hold_back(crowded)
        if self._plugin_kinds:
            self.engine.cluster.unlisted = dict(self._unlisted())
        gangs: dict[str, list[Bind]] = {}
        evictions: list[Evict | EvictGang] = []
        for instruction in self.engine.step(STEP):
            match instruction:
                case Bind():
                    self._placed(instruction.pod)
                    if instruction.together:
                        gangs.setdefault(instruction.together[0], []).append(instruction)
                    else:
                        self._bind([instruction])
                case PreBind():
                    self._placed(instruction.then.pod)
                    self._pre_bind(instruction)
                case MarkUnschedulable():
                    self._metrics.not_placed(instruction)
                    self._reports.add(instruction)
                    self.gang_reports.failed(instruction)
                case Evict() | EvictGang():
                    evictions.append(instruction)
        for binds in gangs.values():
            self._bind(binds)
        self._evictions.start(evictions)
        return self.engine.seconds_until_due()

    def _unlisted(self) -> Iterator[tuple[Kind[object], str]]:
        """Yield the kinds of third-party plugins whose objects are not known now, each with why."""
        for kind in self._plugin_kinds:
            reflector = self.reflectors[kind]
            if reflector.stale or not reflector.resource_version:
                yield kind, reflector.unavailable or "the API server has yet to answer"

    def _placed(self, pod: Pod) -> None:
        self.gang_reports.placed(pod)
        self._reports.withdraw(pod)
        self._reports.cluster_changed()

    def _may_decide(self) -> bool:
        if not self.leading:
            return False
        # Blind to nodes or pods, Berth could break any rule. Waiting breaks none.
        return self.reflectors[NODE].current and self.reflectors[POD].current

    def _updated(self, record: ClusterObject) -> None:
        self.engine.update(record)
        if isinstance(record, CustomObject) and record.problem:
            logger.warning("Plugins do not see %s", printable(record.problem))
        if not isinstance(record, Pod) or record.node_name:
            self._reports.cluster_changed()
        if isinstance(record, Pod):
            self._gang_watch.pod_updated(record)
            self.writer.notice(record)
            if record.node_name or record.terminating:
                self._reports.withdraw(record)
            if record.spec.scheduler_name in self.names or record.preempted:
                self.newest_write = max(self.newest_write, int(record.resource_version))
        else:
            self.writer.patches.withdraw(key_of(record))
        self._news.set()

    def _deleted(self, record: ClusterObject) -> None:
        self.engine.delete(record)
        self._reports.cluster_changed()
        if isinstance(record, Pod):
            self._gang_watch.pod_deleted(record)
            self._reports.withdraw(record)
            self.writer.forget(record)
            self.writer.marks.forget(record)
        else:
            self.writer.patches.withdraw(key_of(record))
        self._news.set()

    def _reconsider_gangs(self) -> None:
        """So that waiting members' messages say whether PodGroups can be read."""
        self.engine.interrupt()
        for name in self._gang_watch.gangs:
            for key in self.engine.cluster.groups.keys.named(name):
                self.engine.gangs.reconsider(key)
        self._news.set()

    def _bind(self, binds: Sequence[Bind]) -> None:
        if not self._dry_run:
            self.writer.bind(
                *map(self._placement, binds), check_room=partial(self._last_look, binds)
            )
            return
        # The pods stay assumed, so later decisions are what they would have been.
        for bind in binds:
            pod, node = bind.pod, bind.node_name
            logger.info("Would bind %s to %s", pod, node, extra={"pod": pod, "node": node})
            self.engine.bound(pod.uid, node)
            self._metrics.binding_ended(bind, succeeded=True)

    def _placement(self, bind: Bind) -> BindRequest:
        return BindRequest(bind.pod, bind.node_name, partial(self._binding_ended, bind))

    async def _last_look(self, binds: Sequence[Bind]) -> float:
        # The other scheduler's Binding may be among the events that are yet to be read.
        if any(self.engine.is_contended(bind.pod.uid) for bind in binds):
            await self.reflectors[POD].catch_up()
        return max(self.engine.binding_delay(bind.pod.uid) for bind in binds)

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

    def _pre_bind(self, order: PreBind) -> None:
        pod, node_name = order.then.pod, order.then.node_name
        verb, fields = "Would ask" if self._dry_run else "Asking", {"pod": pod, "node": node_name}
        for patch in order.patches:
            logger.info(
                "%s for %s, to run %s on %s", verb, patch.summary, pod, node_name, extra=fields
            )
            if not self._dry_run:
                self.writer.patches.write(patch, pod.namespace, partial(self._patch_refused, patch))
        if self._dry_run:
            # No controller will act on the patches, so go on as if one had.
            self.engine.bound(pod.uid, node_name)
            self._bind([order.then])

    def _patch_refused(self, patch: Patch, message: str) -> None:
        self.engine.patch_refused(patch, message)
        self._news.set()

    def _eviction_failed(self, uid: str, message: str | None) -> None:
        self.engine.eviction_failed(uid, message)
        self._news.set()

    def _hint(self, pod: Pod) -> str:
        redact = self.configuration.hints != "full"
        return hint(self.engine.framework_for(pod), pod, redact=redact)

    def _mark_unschedulable(self, failure: MarkUnschedulable, advice: str) -> None:
        pod, stored = failure.pod, failure.pod.scheduled_condition
        if failure.reason == WAITING_FOR_GANG:
            advice = self._gang_watch.why_no_group(pod)
        message = with_hint(failure.message, advice)
        if not self._dry_run:
            note = event_note(printable(failure.message), advice)
            self.writer.mark_unschedulable(
                pod, failure.reason, message, failure.nominated_node, note
            )
        repeat = stored and stored.message == message and not self._dry_run
        level = logging.DEBUG if repeat else logging.INFO
        logger.log(
            logging.ERROR if failure.crash else level,
            "Cannot schedule %s: %s",
            pod,
            message,
            exc_info=failure.crash,
            extra={"pod": pod},
        )
