"""What becomes of a pod that was tried by itself and got no node."""

import math

from scheduler.engine.cache import Ledger
from scheduler.engine.cycle import DoesNotFit
from scheduler.engine.gangs.lone import Holding
from scheduler.engine.instructions import SCHEDULER_ERROR, UNSCHEDULABLE, MarkUnschedulable
from scheduler.engine.preemption.evictions import seconds_until_overdue
from scheduler.engine.preemption.search import NoPlan, Plan
from scheduler.engine.queue.queue import Waiting
from scheduler.engine.queue.unschedulable import NOTHING_BUT_TIME


def refuse(ledger: Ledger, waiting: Waiting, started: float) -> None:
    """The pod is past a limit. No new node would help, so autoscalers must not hear of it."""
    pod = waiting.pod
    ledger.nominate(pod, "")
    ledger.queue.park(waiting, NOTHING_BUT_TIME, started, math.inf)
    attempt = waiting.attempt(started, started)
    ledger.outbox.append(MarkUnschedulable(pod, SCHEDULER_ERROR, pod.spec.refusal, attempt))


def preempt(
    ledger: Ledger, waiting: Waiting, verdict: DoesNotFit, plan: Plan, started: float
) -> None:
    pod, (node_name, victims) = waiting.pod, plan
    if waiting.preemptions.to_evict(victims):
        _note_a_spoilt_plan(ledger, waiting)
    ledger.nominate(pod, node_name)
    grace = ledger.framework_for(pod).profile.max_grace_period
    retry_in = seconds_until_overdue(ledger.cluster, [node_name], victims, grace)
    ledger.queue.park(waiting, verdict.causes, ledger.cluster.clock(), retry_in)
    attempt = waiting.attempt(started, verdict.filtered)
    ledger.outbox.append(
        MarkUnschedulable(
            pod, UNSCHEDULABLE, verdict.message, attempt, node_name, tried_preemption=True
        )
    )
    ledger.evict([(victim, waiting) for victim in victims])


def park(
    ledger: Ledger, waiting: Waiting, verdict: DoesNotFit, holding: Holding, started: float
) -> None:
    pod, plan, history, now = waiting.pod, verdict.plan, waiting.preemptions, ledger.cluster.clock()
    _note_a_spoilt_plan(ledger, waiting)
    # A reservation is not written as a nomination, which would make autoscalers hold back.
    ledger.nominate(pod, holding.node_name)
    if plan and history.spared:
        # Those are the only possible victims, so try them again after a while.
        history.spared = frozenset()
        ledger.queue.back_off(waiting, now)
    else:
        retry_in = min(holding.retry_in, plan.retry_in if isinstance(plan, NoPlan) else math.inf)
        ledger.queue.park(waiting, verdict.causes | holding.causes, now, retry_in)
    message = f"{verdict.message} {holding.notice}".rstrip()
    attempt = waiting.attempt(started, verdict.filtered)
    reason = SCHEDULER_ERROR if pod.spec.beyond_berth else UNSCHEDULABLE
    ledger.outbox.append(
        MarkUnschedulable(pod, reason, message, attempt, tried_preemption=plan is not None)
    )


def _note_a_spoilt_plan(ledger: Ledger, waiting: Waiting) -> None:
    """A nomination holds one node, so victims' replacements can spoil a rule that spans a zone."""
    pod = waiting.pod
    if (pod.spec.spread or pod.spec.pod_affinity.forbidden) and ledger.cluster.nominations.get(
        pod.uid
    ):
        waiting.preemptions.taken_back(ledger.cluster.clock())
