"""The status of a `scheduling.x-k8s.io` PodGroup."""

from collections import Counter
from collections.abc import Collection

from scheduler.model import wire
from scheduler.model.group_status.members import Member
from scheduler.model.group_status.stored import Observation, StoredGroup
from scheduler.model.groups import PodGroup

_FINAL_PHASES = ("Finished", "Failed")


class GroupStatus(wire.Wire, frozen=True):
    """A PodGroup's `status`."""

    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    schedule_start_time: str | None = None
    occupied_by: str | None = None


def status_of(group: StoredGroup[GroupStatus], seen: Observation) -> GroupStatus:
    """Return the status that tells what the pods are doing, in scheduler-plugins' words."""
    stored, members, done = group.status, seen.members, seen.done
    phases = Counter(member.phase for member in members)
    running, succeeded, failed = phases["Running"], phases["Succeeded"], phases["Failed"]
    live = [member for member in members if member.live]
    if not any(member.phase != "Running" for member in live):
        done = max(done, succeeded)  # No pod waits to take the place of one that was stopped.
    lost = any(member.phase == "Failed" and not member.terminating for member in members)
    phase = _phase(group.terms, live, done, lost=lost)
    if stored.phase in _FINAL_PHASES and not live and phase in ("Pending", stored.phase):
        # How a run ended outlasts its pods, until another begins.
        phase = stored.phase
        succeeded, failed = max(succeeded, stored.succeeded), max(failed, stored.failed)

    started, occupant = stored.schedule_start_time, stored.occupied_by
    if phase != "Pending":
        begins = stored.phase in ("", "Pending", *_FINAL_PHASES)
        if begins and (owners := _first_owners(live if stored.phase in _FINAL_PHASES else members)):
            occupant = ",".join(f"{group.terms.key.namespace}/{name}" for name in owners)
        started = started or seen.timestamp
    return GroupStatus(phase, running, succeeded, failed, started, occupant)


def _phase(terms: PodGroup, live: Collection[Member], done: int, *, lost: bool) -> str:
    """Return a PodGroup's phase. `lost` is whether a pod failed, other than by being deleted."""
    if terms.problem:
        return "Pending"
    if len(live) + done < terms.min_member:
        return "Failed" if lost else "Pending"
    if not live:
        return "Finished"
    running = sum(member.phase == "Running" for member in live)
    return "Running" if running and running + done >= terms.min_member else "Scheduling"


def _first_owners(members: Collection[Member]) -> tuple[str, ...]:
    """Return the owners that sort first. Upstream takes any member's, but replicas must agree."""
    return min(filter(None, (member.owner_names for member in members)), default=())
