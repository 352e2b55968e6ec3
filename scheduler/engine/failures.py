"""What becomes of a pod that was tried by itself and got no node."""

import math
from collections.abc import Hashable
from contextlib import suppress

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.cycle import DoesNotFit
from scheduler.engine.eviction_orders import evict
from scheduler.engine.gangs.single_pod import SinglePodReservation
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    UNSCHEDULABLE,
    WAITING_FOR_QUOTA,
    MarkUnschedulable,
)
from scheduler.engine.preemption.evictions import seconds_until_overdue
from scheduler.engine.preemption.search import NoPlan, Plan
from scheduler.engine.queue.preemption_history import PreemptionHistory
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.engine.queue.unschedulable import TIMER_ONLY
from scheduler.framework.filter import Filter
from scheduler.framework.queueing import EnqueueExtensions
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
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
    pod, (node_name, victims) = info.pod, plan
    tried = pod.as_entitled(result.entitled_to)
    if info.preemptions.to_evict(victims):
        _note_invalidated_plan(cache, info)
    cache.nominate(tried, node_name)
    reason, message, _ = _with_quota(cache, tried, UNSCHEDULABLE, result.message)
    grace = cache.framework_for(pod).profile.max_grace_period
    retry_in = seconds_until_overdue(cache.cluster, [node_name], victims, grace)
    cache.queue.add_unschedulable(info, result.rejectors, cache.cluster.clock(), retry_in, tried)
    attempt = info.attempt(started, result.filtered)
    mark = MarkUnschedulable(pod, reason, message, attempt, node_name, tried_preemption=True)
    cache.outbox.append(mark)
    evict(cache, [(victim, info) for victim in victims])
    cache.teams.wait([tried])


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
    tried = pod.as_entitled(result.entitled_to)
    cache.nominate(tried, reserved.node_name, Purpose.RESERVATION)
    reason = SCHEDULER_ERROR if pod.spec.unsupported else UNSCHEDULABLE
    reason, message, retry_in = _with_quota(cache, tried, reason, result.message)
    cache.teams.wait([tried])
    if plan and history.spared:
        # Those are the only possible victims, so try them again after a while.
        history.spared = frozenset()
        cache.queue.back_off(info, now)
    else:
        retry_in = min(
            retry_in, reserved.retry_in, plan.retry_in if isinstance(plan, NoPlan) else math.inf
        )
        rejectors = result.rejectors | reserved.rejectors
        cache.queue.add_unschedulable(info, rejectors, now, retry_in, tried)
        if not reserved.node_name and (key := _likeness(cache, info, tried, rejectors)):
            cache.queue.file_as_alike(info, key)
    message = f"{message} {reserved.notice}".rstrip()
    attempt = info.attempt(started, result.filtered)
    mark = MarkUnschedulable(pod, reason, message, attempt, tried_preemption=plan is not None)
    cache.outbox.append(mark)


def _likeness(
    cache: SchedulerCache, info: QueuedPodInfo, tried: Pod, rejectors: frozenset[EnqueueExtensions]
) -> Hashable:
    """Return a key for a team's pods that failed alike and would again, or None for no others."""
    spec, framework = tried.spec, cache.framework_for(tried)
    if not cache.cluster.team_of(tried) or spec.group or not spec.wants_only_room:
        return None
    # These may go by a pod's labels, which differ from one Job to the next.
    by_labels = (
        each in framework.following_pods or not each.has_hints
        for each in rejectors
        if isinstance(each, Filter)
    )
    if any(by_labels) or info.preemptions != PreemptionHistory():
        return None
    with suppress(PluginError):
        return (
            tried.namespace,
            tried.entitled_to,
            spec.may_preempt,
            rejectors,
            framework.role_of(tried),
        )
    return None


def _with_quota(
    cache: SchedulerCache, pod: Pod, reason: str, message: str
) -> tuple[str, str, float]:
    """Return the reason and the message as its team's quotas alter them, and when to retry."""
    if reason != UNSCHEDULABLE or not (status := cache.teams.status([pod])).sentence:
        return reason, message, math.inf
    reason = WAITING_FOR_QUOTA if status.past_limit else reason
    return reason, f"{message.removesuffix('.')}. {status.sentence}", status.retry_in


def _note_invalidated_plan(cache: SchedulerCache, info: QueuedPodInfo) -> None:
    """Count a plan as lost if victims' replacements may have spoilt it, as through a spread."""
    pod = info.pod
    if held := cache.cluster.nominations.by_uid.get(pod.uid):
        borrows = held.standing.team and not held.standing.entitled
        unknown_rules = not all(each.has_hints for each in cache.framework_for(pod).filters)
        if pod.spec.spread or pod.spec.pod_affinity.forbidden or unknown_rules or borrows:
            info.preemptions.placement_lost(cache.cluster.clock())
