"""What becomes of a pod that was tried by itself and got no node."""

import math

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.cycle import DoesNotFit
from scheduler.engine.eviction_orders import evict
from scheduler.engine.gangs.single_pod import SinglePodReservation
from scheduler.engine.instructions import SCHEDULER_ERROR, UNSCHEDULABLE, MarkUnschedulable
from scheduler.engine.preemption.evictions import seconds_until_overdue
from scheduler.engine.preemption.search import NoPlan, Plan
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.engine.queue.unschedulable import TIMER_ONLY
from scheduler.state.nominations import Purpose


def reject_past_limit(cache: SchedulerCache, info: QueuedPodInfo, started: float) -> None:
    """Report a pod that is past a limit as a SchedulerError, which autoscalers ignore."""
    pod = info.pod
    cache.nominate(pod, "")
    cache.queue.add_unschedulable(info, TIMER_ONLY, started, math.inf)
    attempt = info.attempt(started, started)
    cache.outbox.append(MarkUnschedulable(pod, SCHEDULER_ERROR, pod.spec.refusal, attempt))


def preempt(
    cache: SchedulerCache, info: QueuedPodInfo, result: DoesNotFit, plan: Plan, started: float
) -> None:
    """Nominate a pod for its plan's node, report it unschedulable, and evict the victims."""
    pod, message, (node_name, victims) = info.pod, result.message, plan
    if info.preemptions.to_evict(victims):
        _note_invalidated_plan(cache, info)
    cache.nominate(pod, node_name)
    grace = cache.framework_for(pod).profile.max_grace_period
    retry_in = seconds_until_overdue(cache.cluster, [node_name], victims, grace)
    cache.queue.add_unschedulable(info, result.rejectors, cache.cluster.clock(), retry_in)
    attempt = info.attempt(started, result.filtered)
    mark = MarkUnschedulable(pod, UNSCHEDULABLE, message, attempt, node_name, tried_preemption=True)
    cache.outbox.append(mark)
    evict(cache, [(victim, info) for victim in victims])


def reject(
    cache: SchedulerCache,
    info: QueuedPodInfo,
    result: DoesNotFit,
    reserved: SinglePodReservation,
    started: float,
) -> None:
    """Report a pod that has no plan to preempt, and keep it until a change may help it."""
    pod, plan, history, now = info.pod, result.plan, info.preemptions, cache.cluster.clock()
    _note_invalidated_plan(cache, info)
    # A reservation is not written as a nomination, which would make autoscalers hold back.
    cache.nominate(pod, reserved.node_name, Purpose.RESERVATION)
    if plan and history.spared:
        # Those are the only possible victims, so try them again after a while.
        history.spared = frozenset()
        cache.queue.back_off(info, now)
    else:
        retry_in = min(reserved.retry_in, plan.retry_in if isinstance(plan, NoPlan) else math.inf)
        cache.queue.add_unschedulable(info, result.rejectors | reserved.rejectors, now, retry_in)
    message = f"{result.message} {reserved.notice}".rstrip()
    attempt = info.attempt(started, result.filtered)
    reason = SCHEDULER_ERROR if pod.spec.unsupported else UNSCHEDULABLE
    mark = MarkUnschedulable(pod, reason, message, attempt, tried_preemption=plan is not None)
    cache.outbox.append(mark)


def _note_invalidated_plan(cache: SchedulerCache, info: QueuedPodInfo) -> None:
    """Count a plan as lost if victims' replacements may have broken a rule that spans nodes."""
    pod = info.pod
    if cache.cluster.nominations.get(pod.uid):
        unknown_rules = not all(each.has_hints for each in cache.framework_for(pod).filters)
        if pod.spec.spread or pod.spec.pod_affinity.forbidden or unknown_rules:
            info.preemptions.placement_lost(cache.cluster.clock())
