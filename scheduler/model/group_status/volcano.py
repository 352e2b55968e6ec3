"""The status of a Volcano PodGroup.

Its phase is never `Pending`, in which operators create no pods: Berth decides on pods, and tells
them why they wait.
"""

from collections import Counter

from scheduler.model import wire
from scheduler.model.group_status.stored import Observation, StoredGroup

#: Volcano's reason for each of a waiting pod's. Any other is passed on as it is.
_REASONS = {"Unschedulable": "NotEnoughResources", "WaitingForGang": "NotEnoughTasks"}


class Condition(wire.Wire, frozen=True):
    """A PodGroupCondition."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class GroupStatus(wire.Wire, frozen=True):
    """A PodGroup's `status`."""

    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[Condition, ...] = ()


def status_of(group: StoredGroup[GroupStatus], seen: Observation) -> GroupStatus:
    """Return the status that tells what the pods are doing, in Volcano's words."""
    stored, phases = group.status, Counter(member.phase for member in seen.members)
    running, succeeded, failed = phases["Running"], phases["Succeeded"], phases["Failed"]
    why = _why_unschedulable(group, seen)
    if any(member.live for member in seen.members):
        if why:
            # A Volcano Job may restart on `Unknown`. As a gang starts, its first members may run
            # while the last still have the condition from before their Bindings.
            runs = any(member.live and member.phase == "Running" for member in seen.members)
            phase = "Unknown" if runs and stored.phase in ("Running", "Unknown") else "Inqueue"
        else:
            phase = "Running" if seen.whole or stored.phase == "Running" else "Inqueue"
    elif stored.phase == "Completed":
        # How a run ended outlasts its pods, until another begins.
        phase = stored.phase
        succeeded, failed = max(succeeded, stored.succeeded), max(failed, stored.failed)
    else:
        ended = sum(bool(each.finished) and not each.terminating for each in seen.members)
        complete = not why and max(ended, seen.done) >= group.terms.min_member
        phase = "Completed" if complete else "Inqueue"

    conditions: tuple[Condition, ...] = ()
    if why:
        conditions = (_condition(stored, "Unschedulable", *why, seen.timestamp),)
    elif phase != "Inqueue":
        conditions = (_condition(stored, "Scheduled", "Scheduled", "", seen.timestamp),)
    return GroupStatus(phase, running, succeeded, failed, conditions)


def _why_unschedulable(
    group: StoredGroup[GroupStatus], seen: Observation
) -> tuple[str, str] | None:
    """Return the reason and the message of its condition `Unschedulable`, if it is to have one."""
    if group.terms.problem:
        return "UnsupportedSpec", group.problem_sentence
    if not seen.whole and (failure := seen.failure()):
        return _REASONS.get(failure[0], failure[0]), failure[1]
    return None


def _condition(stored: GroupStatus, type_: str, reason: str, message: str, now: str) -> Condition:
    times = (each.last_transition_time for each in stored.conditions if each.type == type_)
    return Condition(type_, "True", reason, message, next(times, None) or now)
