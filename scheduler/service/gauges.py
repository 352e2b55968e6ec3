"""Metrics that are read off the scheduler's state at each scrape, and so cannot drift from it."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from scheduler.engine.engine import Engine
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.plugins.kubelet_rejections.plugin import KubeletRejections
from scheduler.service.queues.reporter import WatchedQueue
from scheduler.service.queues.status import VALID
from scheduler.service.scheduler import Scheduler


class Gauges(Collector):
    """The Prometheus collector of pending pods, watches, gangs, teams and accelerators."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._last_usage: list[Metric] = []

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics' present values. Those about pods and gangs come from the leader."""
        scheduler, engine = self._scheduler, self._scheduler.engine
        # A plugin may watch a kind that Berth does too, and then the staler one counts.
        staleness = dict(sorted((r.kind.title, r.staleness) for r in scheduler.reflectors.values()))
        meaning = "Time since a watch was last known to be current."
        yield _labelled("berth_watch_staleness_seconds", meaning, staleness, "resource")
        meaning = "Pods that have a node in Berth's mind, and no answer yet to their Binding."
        yield GaugeMetricFamily("berth_unsettled_bindings", meaning, scheduler.writer.backlog)
        waiting = Counter(map(engine.pre_binds.subject_of, engine.pre_binds))
        meaning = "Pods that hold room on a node while their claims are being bound."
        yield GaugeMetricFamily("berth_pods_waiting_for_volumes", meaning, waiting["volumes"])
        meaning = "Pods that hold room on a node while their devices are allocated or made ready."
        yield GaugeMetricFamily("berth_pods_waiting_for_devices", meaning, waiting["devices"])
        meaning = "Pods that entered a queue, by the event that sent them."
        incoming = engine.queue.incoming
        yield _labelled("scheduler_queue_incoming_pods_total", meaning, incoming, "queue", "event")
        meaning = "A team's pods that were evicted as borrowers."
        reclaimed = {name: q.reclaimed for name, q in scheduler.queue_reporter.queues.items()}
        yield _labelled("berth_queue_reclaimed_pods_total", meaning, reclaimed, "queue")
        yield GaugeMetricFamily("berth_leader", "1 on the replica that decides.", scheduler.leading)
        if (election := scheduler.configuration.leader_election).enabled:
            meaning = "1 on the replica that leads under this Lease."
            status = {election.lease_name: scheduler.leading}
            yield _labelled("leader_election_master_status", meaning, status, "name")
        # A standby has the same pods in its queue, and a sum over replicas would count them twice.
        if scheduler.leading:
            yield from chain(_queues(engine), _namespaces(engine), _gangs(scheduler))
            # While a gang is being decided, the cluster shows pods that may never be placed.
            if not engine.deciding:
                self._last_usage = [
                    *_accelerators(engine),
                    *_devices(engine),
                    *_reservations(engine),
                ]
            yield from self._last_usage
            yield from _teams(scheduler.queue_reporter.queues)
            yield _avoided_nodes(engine)
            meaning = "Devices of which claims hold more than there is."
            overbooked = len(scheduler.device_conflicts.devices)
            yield GaugeMetricFamily("berth_device_conflicts", meaning, overbooked)


def _accelerators(engine: Engine) -> Iterator[Metric]:
    plugins = (framework.plugin(AcceleratorPacking) for framework in engine.frameworks)
    usage = {each.resource: each for plugin in plugins for each in plugin.stranding.usage()}
    for name, field, meaning in (
        ("berth_accelerators_allocatable", "allocatable", "Accelerators on uncordoned nodes."),
        ("berth_accelerators_free", "free", "Those that no pod holds."),
        ("berth_accelerators_stranded", "stranded", "Free ones that a typical pod cannot use."),
        ("berth_free_accelerator_nodes", "free_nodes", "Nodes with all of theirs free."),
    ):
        values = {resource: getattr(each, field) for resource, each in usage.items()}
        yield _labelled(name, meaning, values, "resource")


def _devices(engine: Engine) -> Iterator[Metric]:
    published: Counter[str] = Counter()
    allocated: Counter[str] = Counter()
    unusable: Counter[str] = Counter()
    parts = engine.cluster.table(DeviceTable).inventory.topology().parts
    for part in parts:
        published[part.pool.id[0]] += len(part.offers)
        allocated[part.pool.id[0]] += len(part.usage.taken) + len(part.usage.shares)
    for pool in {part.pool for part in parts}:
        unusable[pool.id[0]] += bool(pool.problem)
    for name, meaning, counts in (
        ("berth_devices", "Devices in usable pools, each partition counted.", published),
        ("berth_devices_allocated", "Those that some claim holds, or has a share of.", allocated),
        ("berth_unusable_device_pools", "Pools that are incomplete or invalid.", unusable),
    ):
        yield _labelled(name, meaning, counts, "driver")


def _reservations(engine: Engine) -> Iterator[Metric]:
    idle: Counter[tuple[str, str]] = Counter()
    ends: dict[str, float] = {}
    for held in engine.gangs.reservations.current:
        namespace = held.request.namespace
        idle.update({(namespace, node): n for node, n in held.idle_units().items()})
        ends.setdefault(namespace, held.ends)  # The one for accelerators comes first.
    meaning = "Free accelerators that a reservation keeps, on each of its nodes."
    yield _labelled("berth_reserved_idle_accelerators", meaning, idle, "namespace", "node")
    meaning = "When the reservation ends if nothing more comes free for it."
    yield _labelled("berth_reservation_end_timestamp_seconds", meaning, ends, "namespace")


def _avoided_nodes(engine: Engine) -> Metric:
    avoided = np.zeros(engine.cluster.nodes.size, np.bool_)
    for framework in engine.frameworks:
        if (plugin := framework.plugin(KubeletRejections)) in framework.scorers:
            avoided |= plugin.avoided()
    meaning = "Nodes that are scored down because their kubelet keeps rejecting pods."
    return GaugeMetricFamily("berth_avoided_nodes", meaning, int(avoided.sum()))


def _gangs(scheduler: Scheduler) -> Iterator[Metric]:
    waiting: Counter[str] = Counter()
    partly_bound: Counter[str] = Counter()
    for (namespace, *_), status in scheduler.gang_reporter.statuses.items():
        if status.incomplete:
            (waiting if status.partly_bound_since is None else partly_bound)[namespace] += 1
    reservations = scheduler.engine.gangs.reservations.current
    reserving = Counter(each.request.namespace for each in reservations)
    for name, meaning, counts in (
        ("berth_waiting_gangs", "Gangs that wait to start.", waiting),
        ("berth_partly_bound_gangs", "Gangs that hold room, but lack members.", partly_bound),
        ("berth_reserving_gangs", "Gangs and lone pods that reserve room.", reserving),
    ):
        yield _labelled(name, meaning, counts, "namespace")


def _teams(queues: Mapping[str, WatchedQueue]) -> Iterator[Metric]:
    """Yield what was last found of each team. A scrape walks no pods for it."""
    figures = {(name, f.quota, f.resource): f for name, q in queues.items() for f in q.figures}
    for field, meaning in (
        ("guaranteed", "What a quota guarantees its team."),
        ("limit", "The most that a quota lets its team hold."),
        ("used", "What is charged to a quota."),
        ("borrowed", "The part of that which borrowing jobs hold."),
    ):
        values = {
            key: n for key, each in figures.items() if (n := getattr(each, field)) is not None
        }
        yield _labelled(f"berth_queue_{field}", meaning, values, "queue", "quota", "resource")

    found = {name: each.findings for name, each in queues.items() if each.findings}
    reports, now = {name: each.report for name, each in found.items()}, time.time()
    jobs: dict[tuple[str, str], int] = {}
    for name, report in reports.items():
        jobs[name, "covered"], jobs[name, "borrowing"] = report.covered, report.borrowing
        jobs[name, "waiting"] = report.waiting.jobs
    yield _labelled("berth_queue_jobs", "A team's jobs.", jobs, "queue", "state")
    waits = {name: max(0.0, now - each.waiting.since) for name, each in reports.items()}
    meaning = "The age of a team's oldest waiting job."
    yield _labelled("berth_queue_longest_wait_seconds", meaning, waits, "queue")
    waits = {name: max(0.0, now - each.entitled.since) for name, each in reports.items()}
    meaning = "The age of its oldest waiting job that is within the guarantee."
    yield _labelled("berth_queue_longest_wait_within_guarantee_seconds", meaning, waits, "queue")
    invalid = {name: bool(each.problems[VALID]) for name, each in found.items()}
    yield _labelled("berth_queue_invalid", "1 if a Queue's spec has a mistake.", invalid, "queue")


def _queues(engine: Engine) -> Iterator[Metric]:
    queue = engine.queue
    yield _labelled("scheduler_pending_pods", "Pods in each queue.", queue.lengths(), "queue")
    rejected = {(p.name, p.profile.scheduler_name): n for p, n in queue.unschedulable.counts()}
    meaning = "Unschedulable pods, under each plugin that rejected them."
    yield _labelled("scheduler_unschedulable_pods", meaning, rejected, "plugin", "profile")


def _namespaces(engine: Engine) -> Iterator[Metric]:
    now = time.time()
    counts: Counter[str] = Counter()
    ages: dict[str, float] = {}
    for pod in engine.pending_pods():
        # A gated pod is held back on purpose, and not by Berth.
        if not pod.spec.gates:
            counts[pod.namespace] += 1
            ages[pod.namespace] = max(ages.get(pod.namespace, 0.0), now - pod.created)
    meaning = "Berth's pods that have no node and no scheduling gate."
    yield _labelled("berth_pending_pods", meaning, counts, "namespace")
    meaning = "The age of the oldest of those pods."
    yield _labelled("berth_oldest_pending_pod_age_seconds", meaning, ages, "namespace")


def _labelled(name: str, meaning: str, values: Mapping[Any, float], *labels: str) -> Metric:
    """Return a gauge, or a counter for a name in `_total`. Keys hold the labels' values."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(name, meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family
