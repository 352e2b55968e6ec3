"""What wakes a gang that does not fit."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from scheduler.engine.chance import ChanceToPreempt
from scheduler.engine.framework import Framework
from scheduler.engine.gangs.cycle import GangDoesNotFit
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.making_room import GangPlan
from scheduler.engine.ledger import Ledger
from scheduler.engine.parked import Cause
from scheduler.model.pod import Pod
from scheduler.plugins.plugin import Hint, any_pod
from scheduler.state.changes import Change, GroupChange, NodeChange, PodChange

#: The event under which the queue counts a member that its own gang wakes.
MEMBER_EVENT = "GangMemberUpdate"


def causes_for(ledger: Ledger, gang: Gang, verdict: GangDoesNotFit) -> Iterator[frozenset[Cause]]:
    """For each of `gang.waiting`."""
    priority = gang.priority
    for pod in gang.waiting:
        framework, diagnosis = ledger.framework_for(pod), verdict.diagnosis_of(pod)
        causes: set[Cause] = {AnyFilter(framework), *(diagnosis.plugins if diagnosis else ())}
        if diagnosis is None or verdict.reservation:
            causes.add(AnyRoom())
        if framework.profile.preemption and not isinstance(verdict.plan, GangPlan):
            causes.add(ChanceToPreempt(framework, min(priority, pod.spec.priority)))
        yield frozenset(causes)


@dataclass(frozen=True, slots=True)
class AnyFilter:
    """A new place for any member may help, since the room that it leaves can go to another."""

    framework: Framework

    def concerns(self, pod: Pod) -> Hashable:
        return tuple(plugin.concerns(pod) for plugin in self.framework.filters)

    def hint(self, change: Change) -> Hint | None:
        hints = [hint for plugin in self.framework.filters if (hint := plugin.hint(change))]
        return (lambda pod: any(hint(pod) for hint in hints)) if hints else None


@dataclass(frozen=True, slots=True)
class AnyRoom:
    """`minResources` is a sum, and a reservation moves to wherever room comes free."""

    def concerns(self, pod: Pod) -> Hashable:
        return None

    def hint(self, change: Change) -> Hint | None:
        match change:
            case PodChange(old, new) if old and (new is None or old.spec != new.spec):
                return any_pod
            case NodeChange() | GroupChange():
                return any_pod
        return None
