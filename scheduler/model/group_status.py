"""A `scheduling.x-k8s.io` PodGroup's status, and the pods from which it is worked out."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime

import msgspec

from scheduler.model import wire
from scheduler.model.conventions.coscheduling import decode_pod_group
from scheduler.model.conventions.membership import membership_of
from scheduler.model.groups import FinishedMember, Membership, PodGroup
from scheduler.model.record import Record, shared

#: Arbitrary: how many owners a status names.
_MOST_OWNERS = 10
_FINAL_PHASES = ("Finished", "Failed")


class GroupStatus(wire.Wire, frozen=True):
    """A PodGroup's `status`."""

    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    schedule_start_time: str | None = None
    occupied_by: str | None = None


class _GroupState(wire.Object, frozen=True):
    """A PodGroup without its spec."""

    status: GroupStatus | None = None


class _MemberSpec(wire.MemberSpec, frozen=True):
    """The fields of a PodSpec that a group's status depends on."""

    scheduler_name: str = ""
    node_name: str = ""
    restart_policy: str = ""
    scheduling_gates: tuple[wire.Wire, ...] = ()


class _MemberCondition(wire.Wire, frozen=True):
    """A PodCondition."""

    type: str = ""
    status: str = ""


class _MemberStatus(wire.Wire, frozen=True):
    """A PodStatus."""

    phase: str = ""
    conditions: tuple[_MemberCondition, ...] = ()


class _MemberPod(wire.Object, frozen=True):
    """A Pod that has the group label."""

    spec: _MemberSpec = _MemberSpec()
    status: _MemberStatus = _MemberStatus()


class StoredGroup(Record, frozen=True):
    """A PodGroup with the fields that are needed to write its status."""

    terms: PodGroup
    uid: str
    resource_version: str
    status: GroupStatus

    @property
    def key(self) -> str:
        """Its UID."""
        return self.uid


class Member(Record, frozen=True):
    """A pod with the group label, in any phase and of any scheduler."""

    uid: str
    #: None where the label is empty.
    membership: Membership | None
    scheduler_name: str
    phase: str
    bound: bool
    gated: bool
    terminating: bool
    owner_names: tuple[str, ...]
    #: Whether its end is not its own doing: it cannot end by itself, or is deleted or disrupted.
    stopped: bool

    @property
    def key(self) -> str:
        """Its UID."""
        return self.uid

    @property
    def finished(self) -> FinishedMember | None:
        """The engine's record of it, if it has succeeded or failed."""
        if self.membership and self.phase in ("Succeeded", "Failed"):
            succeeded = self.phase == "Succeeded"
            return FinishedMember(self.uid, self.membership, succeeded, self.stopped)
        return None

    @property
    def live(self) -> bool:
        """Whether it runs or waits to, and is not being deleted."""
        return not self.terminating and self.phase not in ("Succeeded", "Failed")


def decode_stored_group(data: bytes | msgspec.Raw) -> StoredGroup:
    """Read a PodGroup with its status. A status that cannot be read counts as empty."""
    try:
        group = msgspec.json.decode(data, type=_GroupState)
    except msgspec.ValidationError:
        group = _GroupState(msgspec.json.decode(data, type=wire.Object).metadata)
    uid, version = group.metadata.uid, group.metadata.resource_version
    return StoredGroup(decode_pod_group(data), uid, version, group.status or GroupStatus())


def decode_member(data: bytes | msgspec.Raw) -> Member:
    """Read a pod that has the group label."""
    pod = msgspec.json.decode(data, type=_MemberPod)
    metadata, membership = pod.metadata, membership_of(pod.metadata, pod.spec)
    terminating = metadata.deletion_timestamp is not None
    disrupted = _MemberCondition("DisruptionTarget", "True") in pod.status.conditions
    owners = sorted(owner.name for owner in metadata.owner_references)[:_MOST_OWNERS]
    return Member(
        uid=metadata.uid,
        membership=None if membership and membership.foreign else membership,
        scheduler_name=shared(pod.spec.scheduler_name),
        phase=shared(pod.status.phase),
        bound=bool(pod.spec.node_name),
        gated=bool(pod.spec.scheduling_gates),
        terminating=terminating,
        owner_names=shared(tuple(owners)),
        stopped=terminating or disrupted or pod.spec.restart_policy == "Always",
    )


def status_of(
    group: StoredGroup, members: Collection[Member], done: int, now: float
) -> GroupStatus:
    """Return the status that tells what the pods are doing, in scheduler-plugins' words.

    `done` is how many members of the present run have done their part, deleted ones included.
    """
    stored = group.status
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
        started = started or datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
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
