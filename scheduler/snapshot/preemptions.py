"""Why the scheduler has stopped evicting for a pod, which shows only in what it says of the pod."""

import math
from collections.abc import Iterable

from scheduler.engine.preemption.search import PAUSED, STOPPED
from scheduler.engine.queue.preemption_history import PreemptionHistory
from scheduler.model.pod import Pod


def history_of(pods: Iterable[Pod]) -> PreemptionHistory:
    """Return a history under which the engine pauses preemption as these pods' conditions say."""
    messages = {pod.scheduled_condition.message for pod in pods if pod.scheduled_condition}
    stopped, paused = (
        any(f" preemption: {why}" in message for message in messages) for why in (STOPPED, PAUSED)
    )
    return PreemptionHistory(
        paused_until=math.inf if stopped or paused else 0.0,
        avoid_competitors_until=math.inf if stopped else 0.0,
    )
