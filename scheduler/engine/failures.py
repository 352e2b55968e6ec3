"""What becomes of a pod that was tried by itself and got no node."""

import math

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.cycle import DoesNotFit
from scheduler.engine.gangs.lone import Holding
from scheduler.engine.instructions import SCHEDULER_ERROR, UNSCHEDULABLE, MarkUnschedulable
from scheduler.engine.preemption.evictions import seconds_until_overdue
from scheduler.engine.preemption.orders import evict
from scheduler.engine.preemption.search import NoPlan, Plan
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.engine.queue.unschedulable import NOTHING_BUT_TIME
from scheduler.state.nominations import Purpose


def refuse(cache: SchedulerCache, waiting: QueuedPodInfo, started: float) -> None:
    """The pod is past a limit. No new node would help, so autoscalers must not hear of it."""
    pod = waiting.pod
    cache.nominate(pod, "")
    cache.queue.park(waiting, NOTHING_BUT_TIME, started, math.inf)
    attempt = waiting.attempt(started, started)
    cache.outbox.append(MarkUnschedulable(pod, SCHEDULER_ERROR, pod.spec.refusal, attempt))


def preempt(
    cache: SchedulerCache, waiting: QueuedPodInfo, verdict: DoesNotFit, plan: Plan, started: float
) -> None:
    pod, (node_name, victims) = waiting.pod, plan
    if waiting.preemptions.to_evict(victims):
        _note_a_spoilt_plan(cache, waiting)
    cache.nominate(pod, node_name)
    grace = cache.framework_for(pod).profile.max_grace_period
    retry_in = seconds_until_overdue(cache.cluster, [node_name], victims, grace)
    cache.queue.park(waiting, verdict.causes, cache.cluster.clock(), retry_in)
    attempt = waiting.attempt(started, verdict.filtered)
    cache.outbox.append(
        MarkUnschedulable(
            pod, UNSCHEDULABLE, verdict.message, attempt, node_name, tried_preemption=True
        )
    )
    evict(cache, [(victim, waiting) for victim in victims])


def park(
    cache: SchedulerCache,
    waiting: QueuedPodInfo,
    verdict: DoesNotFit,
    holding: Holding,
    started: float,
) -> None:
    pod, plan, history, now = waiting.pod, verdict.plan, waiting.preemptions, cache.cluster.clock()
    _note_a_spoilt_plan(cache, waiting)
    # A reservation is not written as a nomination, which would make autoscalers hold back.
    cache.nominate(pod, holding.node_name, Purpose.RESERVATION)
    if plan and history.spared:
        # Those are the only possible victims, so try them again after a while.
        history.spared = frozenset()
        cache.queue.back_off(waiting, now)
    else:
        retry_in = min(holding.retry_in, plan.retry_in if isinstance(plan, NoPlan) else math.inf)
        cache.queue.park(waiting, verdict.causes | holding.causes, now, retry_in)
    message = f"{verdict.message} {holding.notice}".rstrip()
    attempt = waiting.attempt(started, verdict.filtered)
    reason = SCHEDULER_ERROR if pod.spec.unsupported else UNSCHEDULABLE
    cache.outbox.append(
        MarkUnschedulable(pod, reason, message, attempt, tried_preemption=plan is not None)
    )


def _note_a_spoilt_plan(cache: SchedulerCache, waiting: QueuedPodInfo) -> None:
    """A nomination holds one node, so victims' replacements can spoil a rule that spans a zone."""
    pod = waiting.pod
    if (pod.spec.spread or pod.spec.pod_affinity.forbidden) and cache.cluster.nominations.get(
        pod.uid
    ):
        waiting.preemptions.taken_back(cache.cluster.clock())
