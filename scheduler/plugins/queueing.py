"""The plugins that gate and order the scheduling queue."""

from scheduler.framework.queueing import PreEnqueue, QueueSort
from scheduler.model.pod import Pod

#: A pod with more affinity terms and spread constraints is slow to decide. It counts as younger by
#: some seconds, so that it neither holds up its equals nor waits for ever behind new ones.
MANY_RULES = 64
MANY_RULES_HANDICAP = 60.0


class SchedulingGates(PreEnqueue):
    """A plugin that keeps a pod out of the active queue while it has `spec.schedulingGates`."""

    points = ("preEnqueue",)
    essential = True

    def is_gated(self, pod: Pod) -> bool:
        return bool(pod.spec.gates)


class PrioritySort(QueueSort):
    """A plugin that orders pods by priority, and then by age."""

    points = ("queueSort",)
    essential = True

    def sort_key(self, pod: Pod, *, urgent: bool) -> tuple[float, ...]:
        handicap = MANY_RULES_HANDICAP if pod.spec.rule_count > MANY_RULES else 0.0
        return -pod.spec.priority, not urgent, pod.created + handicap
