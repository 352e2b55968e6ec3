"""Holds a pod whose workload asks for a gang, until the pod has that gang's mark.

Volcano's controller marks such pods only after their creation. Placed before that, they would start
in part. It is on wherever gangs are.
"""

from collections.abc import Iterable

from scheduler.framework.faults import NotYetError
from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.queueing import QueueingHint
from scheduler.model.conventions.volcano import MIN_MEMBER_ANNOTATION
from scheduler.model.pod import Pod
from scheduler.state.changes import Change

#: Seconds for which the wait is no failure.
_PATIENCE = 10.0


class GangMark(Filter):
    """A filter that rejects no node, but puts off a pod that has yet to be marked."""

    points = ()
    upstream = False

    def filter(self, pod: Pod) -> Iterable[Rejection]:
        if (owner := pod.spec.gang_owner) and self.profile.gangs:
            workload = self.cluster.gang_owner_of(pod)
            if workload and workload.asks_for_gang:
                why = (
                    f"its {owner.kind} has the annotation {MIN_MEMBER_ANNOTATION}, and Volcano's "
                    "controller has not put the pod in a PodGroup. Run that controller, or move "
                    "the annotation to the pod template"
                )
                raise NotYetError(pod, why, patience=_PATIENCE)
        return ()

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        return None  # The mark changes the pod itself.
