"""Carries out the engine's instructions to evict pods, and tells it of those that fail."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from scheduler.engine.instructions import Evict, EvictGang
from scheduler.kube.writes.events import with_violations
from scheduler.kube.writes.eviction import EvictionRequest, PodToEvict
from scheduler.kube.writes.writer import Writer
from scheduler.model.pod import Pod
from scheduler.service.metrics import Metrics

logger = logging.getLogger(__name__)


@dataclass
class Evictions:
    """Groups victims into the writer's eviction requests, and logs and counts them."""

    #: None in a dry run.
    writer: Writer | None
    metrics: Metrics
    scheduler_names: Sequence[str]
    #: Gets the UID of a victim that stays, and the message for its preemptor, if there is one.
    failed: Callable[[str, str | None], None]
    #: Returns the name of a pod's Queue, or "".
    team_of: Callable[[Pod], str]
    #: Gets each victim that has gone for another team's guarantee.
    reclaimed: Callable[[Pod], None]

    def start(self, orders: Sequence[Evict | EvictGang]) -> None:
        """Carry out one step's orders. Several may each name some members of one gang."""
        parts: dict[Hashable, list[EvictionRequest]] = {}
        plans: dict[Hashable, list[Hashable]] = {}
        for index, order in enumerate(orders):
            plan: Hashable = index
            if isinstance(order, Evict):
                self.metrics.victims.observe(len(order.victims))
                plan = order.preemptor.spec.group.key if order.preemptor.spec.group else index
            for key, eviction in self._one_by_one(order):
                self._log(*eviction.victims)
                if key not in parts:
                    plans.setdefault(plan, []).append(key)
                parts.setdefault(key, []).append(eviction)
        if self.writer:
            for keys in plans.values():
                self.writer.evict([_joined(parts[key]) for key in keys])

    def _one_by_one(self, order: Evict | EvictGang) -> Iterator[tuple[Hashable, EvictionRequest]]:
        """Yield an eviction for each victim, under a key that those share which go together."""
        begun = isinstance(order, EvictGang) and any(pod.gang_evicted for pod in order.members)
        for victim in self._victims_of(order):
            pod, cause = victim.pod, victim.cause
            key = pod.spec.group and pod.spec.group.key
            gang = not pod.terminating and (isinstance(order, EvictGang) or key in order.whole)
            # The scheduler that evicts need not be the victim's own.
            name = (cause if isinstance(cause, Pod) else pod).spec.scheduler_name
            eviction = EvictionRequest(
                (victim,),
                name if name in self.scheduler_names else self.scheduler_names[0],
                order.max_grace_period,
                order.strict,
                self._ended,
                lambda victim: self.failed(victim.pod.uid, None),
                gang=gang,
                begun=begun,
            )
            yield (key if gang and key else pod.uid), eviction

    def _victims_of(self, order: Evict | EvictGang) -> Iterator[PodToEvict]:
        if isinstance(order, EvictGang):
            yield from (
                PodToEvict(p, order.why, order.violated.get(p.uid, ())) for p in order.members
            )
            return
        team = self.team_of(order.preemptor)
        for pod in order.victims:
            if (borrowing := order.borrowers.get(pod.uid, "")) and pod.terminating:
                borrowing = "it was terminating already"  # It may have been within its guarantee.
            shared = team if self.team_of(pod) == team else ""
            violated = order.violated.get(pod.uid, ())
            yield PodToEvict(pod, order.preemptor, violated, borrowing, shared)

    def _log(self, victim: PodToEvict) -> None:
        pod, cause = victim.pod, victim.cause
        verb = "Evicting" if self.writer else "Would evict"
        if pod.terminating:
            verb = f"{'Cutting' if self.writer else 'Would cut'} the grace period of"
        why = f" for {cause}" if isinstance(cause, Pod) else f": {cause}"
        why = with_violations(
            f"{why}: {victim.borrowing}" if victim.borrowing else why, victim.violated
        )
        place = f"{'on' if pod.terminating else 'from'} {pod.node_name}"
        logger.info("%s %s %s%s", verb, pod, place, why, extra={"pod": pod, "node": pod.node_name})

    def _ended(self, victim: PodToEvict, failure: str | None) -> None:
        pod, cause = victim.pod, victim.cause
        if failure is None:
            if not pod.terminating:
                self.metrics.evictions.labels(pod.spec.priority_class).inc()
            if victim.borrowing and not pod.terminating:
                self.reclaimed(pod)
            return
        logger.warning("Cannot evict %s: %s", pod, failure, extra={"pod": pod})
        # The API server's words name the victim, which may be another team's.
        foreign = isinstance(cause, Pod) and cause.namespace != pod.namespace
        told = "see Berth's log" if foreign else failure
        self.failed(pod.uid, f"preemption: cannot evict a victim: {told}")


def _joined(parts: Sequence[EvictionRequest]) -> EvictionRequest:
    victims = {victim.pod.uid: victim for part in parts for victim in part.victims}
    return replace(parts[0], victims=tuple(victims.values()))
