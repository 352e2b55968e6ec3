"""Metrics that are read off the scheduler's state at each scrape, and so cannot drift from it."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.plugins.kubelet_rejections.plugin import KubeletRejections
from scheduler.service.scheduler import Scheduler

_Samples = Iterable[tuple[Sequence[str], float]]


class Gauges(Collector):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._last_usage: list[Metric] = []

    def collect(self) -> Iterator[Metric]:
        scheduler = self._scheduler
        # A plugin may watch a kind that Berth does too, and then the staler one counts.
        staleness = dict(sorted((r.kind.title, r.staleness) for r in scheduler.reflectors.values()))
        yield _gauge(
            "berth_watch_staleness_seconds",
            "Time since a watch was last known to be current.",
            ["resource"],
            (([title], seconds) for title, seconds in staleness.items()),
        )
        yield GaugeMetricFamily(
            "berth_unsettled_bindings",
            "Pods that have a node in Berth's mind, and no answer yet to their Binding.",
            scheduler.writer.backlog,
        )
        yield GaugeMetricFamily(
            "berth_pods_waiting_for_volumes",
            "Pods that hold room on a node while their claims are being bound.",
            len(scheduler.engine.pre_binds),
        )
        incoming = CounterMetricFamily(
            "scheduler_queue_incoming_pods_total",
            "Pods that entered a queue, by the event that sent them.",
            labels=["queue", "event"],
        )
        for labels, count in scheduler.engine.queue.incoming.items():
            incoming.add_metric(labels, count)
        yield incoming
        yield GaugeMetricFamily("berth_leader", "1 on the replica that decides.", scheduler.leading)
        election = scheduler.configuration.leader_election
        if election.enabled:
            yield _gauge(
                "leader_election_master_status",
                "1 on the replica that leads under this Lease.",
                ["name"],
                [([election.lease_name], scheduler.leading)],
            )
        # A standby has the same pods in its queue, and a sum over replicas would count them twice.
        if scheduler.leading:
            yield from self._queues()
            yield from self._namespaces()
            yield from self._gangs()
            # While a gang is being decided, the cluster shows pods that may never be placed.
            if not scheduler.engine.deciding:
                self._last_usage = [*self._accelerators(), *self._reservation()]
            yield from self._last_usage
            yield self._avoided_nodes()

    def _accelerators(self) -> Iterator[Metric]:
        usage = {
            each.resource: each
            for framework in self._scheduler.engine.frameworks
            for each in framework.plugin(AcceleratorPacking).stranding.usage()
        }
        for name, field, meaning in (
            ("berth_accelerators_allocatable", "allocatable", "Accelerators on uncordoned nodes."),
            ("berth_accelerators_free", "free", "Those that no pod holds."),
            ("berth_accelerators_stranded", "stranded", "Free ones that a typical pod cannot use."),
            ("berth_free_accelerator_nodes", "free_nodes", "Nodes with all of theirs free."),
        ):
            samples = (([resource], getattr(each, field)) for resource, each in usage.items())
            yield _gauge(name, meaning, ["resource"], samples)

    def _reservation(self) -> Iterator[Metric]:
        idle: Counter[tuple[str, str]] = Counter()
        ends: dict[str, float] = {}
        for held in self._scheduler.engine.gangs.reservations.current:
            namespace = held.request.namespace
            idle.update({(namespace, node): n for node, n in held.idle_units().items()})
            ends.setdefault(namespace, held.ends)  # The one for accelerators comes first.
        yield _gauge(
            "berth_reserved_idle_accelerators",
            "Free accelerators that a reservation keeps, on each of its nodes.",
            ["namespace", "node"],
            idle.items(),
        )
        yield _gauge(
            "berth_reservation_end_timestamp_seconds",
            "When the reservation ends if nothing more comes free for it.",
            ["namespace"],
            (([namespace], end) for namespace, end in ends.items()),
        )

    def _avoided_nodes(self) -> Metric:
        cluster = self._scheduler.engine.cluster
        avoided = np.zeros(cluster.nodes.size, np.bool_)
        for framework in self._scheduler.engine.frameworks:
            if (plugin := framework.plugin(KubeletRejections)) in framework.scorers:
                avoided |= plugin.avoided()
        meaning = "Nodes that are scored down because their kubelet keeps rejecting pods."
        return GaugeMetricFamily("berth_avoided_nodes", meaning, int(avoided.sum()))

    def _gangs(self) -> Iterator[Metric]:
        waiting: Counter[str] = Counter()
        partly_bound: Counter[str] = Counter()
        for (namespace, *_), standing in self._scheduler.gang_reports.standings.items():
            if standing.short:
                (waiting if standing.partly_bound_since is None else partly_bound)[namespace] += 1
        reservations = self._scheduler.engine.gangs.reservations.current
        reserving = Counter(each.request.namespace for each in reservations)
        for name, meaning, counts in (
            ("berth_waiting_gangs", "Gangs that wait to start.", waiting),
            ("berth_partly_bound_gangs", "Gangs that hold room, but lack members.", partly_bound),
            ("berth_reserving_gangs", "Gangs and lone pods that reserve room.", reserving),
        ):
            yield _gauge(name, meaning, ["namespace"], (([n], c) for n, c in counts.items()))

    def _queues(self) -> Iterator[Metric]:
        queue = self._scheduler.engine.queue
        yield _gauge(
            "scheduler_pending_pods",
            "Pods in each queue.",
            ["queue"],
            (([name], length) for name, length in queue.lengths().items()),
        )
        yield _gauge(
            "scheduler_unschedulable_pods",
            "Unschedulable pods, under each plugin that rejected them.",
            ["plugin", "profile"],
            (
                ([p.name, p.profile.scheduler_name], count)
                for p, count in queue.unschedulable.counts()
            ),
        )

    def _namespaces(self) -> Iterator[Metric]:
        now = time.time()
        counts: Counter[str] = Counter()
        ages: dict[str, float] = {}
        for pod in self._scheduler.engine.pending_pods():
            # A gated pod is held back on purpose, and not by Berth.
            if not pod.spec.gates:
                counts[pod.namespace] += 1
                ages[pod.namespace] = max(ages.get(pod.namespace, 0.0), now - pod.created)
        yield _gauge(
            "berth_pending_pods",
            "Berth's pods that have no node and no scheduling gate.",
            ["namespace"],
            (([namespace], count) for namespace, count in counts.items()),
        )
        yield _gauge(
            "berth_oldest_pending_pod_age_seconds",
            "The age of the oldest of those pods.",
            ["namespace"],
            (([namespace], age) for namespace, age in ages.items()),
        )


def _gauge(name: str, meaning: str, labels: Sequence[str], samples: _Samples) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family
