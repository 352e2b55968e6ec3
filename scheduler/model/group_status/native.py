"""The conditions of one of Kubernetes' own PodGroups."""

from scheduler.model import wire
from scheduler.model.conventions.native import OLDER_VERSION
from scheduler.model.group_status.stored import Observation, StoredGroup
from scheduler.model.pod import PREEMPTION_BY_SCHEDULER

_DISRUPTION_TARGET = "DisruptionTarget"
_EVICTED = "Berth is evicting all its members"
#: Members' reasons that more nodes would not mend.
_PASSED_ON = ("SchedulerError", "WaitingForQuota")


class Condition(wire.Wire, frozen=True, omit_defaults=True):
    """A `meta/v1` Condition. It has every field, since others' conditions are written back."""

    type: str
    status: str
    reason: str
    last_transition_time: str
    message: str
    observed_generation: int = 0


class GroupStatus(wire.Wire, frozen=True):
    """The part of a PodGroup's `status` that a scheduler keeps."""

    conditions: tuple[Condition, ...] = ()


def status_of(group: StoredGroup[GroupStatus], seen: Observation) -> GroupStatus:
    """Return the stored conditions, with the scheduler's two brought up to date."""
    conditions = {each.type: each for each in group.status.conditions}

    def set_condition(type_: str, status: str, reason: str, message: str) -> None:
        old = conditions.get(type_)
        since = old.last_transition_time if old and old.status == status else seen.timestamp
        conditions[type_] = Condition(type_, status, reason, since, message, group.generation)

    # 1.36's condition follows the gang. 1.37's tells only of its start.
    follows = group.api_version == OLDER_VERSION
    scheduled = "PodGroupScheduled" if follows else "PodGroupInitiallyScheduled"
    settled = not follows and scheduled in conditions and conditions[scheduled].status == "True"
    if seen.ours and seen.members and not settled:
        if seen.whole:
            set_condition(scheduled, "True", "Scheduled", "")
        elif group.terms.problem:
            set_condition(scheduled, "False", "SchedulerError", group.problem_sentence)
        elif failure := seen.failure():
            reason = failure[0] if failure[0] in _PASSED_ON else "Unschedulable"
            set_condition(scheduled, "False", reason, failure[1])

    target = conditions.get(_DISRUPTION_TARGET)
    if seen.evicted:
        set_condition(_DISRUPTION_TARGET, "True", PREEMPTION_BY_SCHEDULER, _EVICTED)
    elif target and target.message == _EVICTED and any(member.stays for member in seen.members):
        del conditions[_DISRUPTION_TARGET]
    return GroupStatus(tuple(conditions.values()))
