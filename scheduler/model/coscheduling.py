"""Gangs as scheduler-plugins' API defines them: `scheduling.x-k8s.io/v1alpha1` PodGroups.

Nothing else in the model knows that API's fields, so another source of groups is another module.
"""

from collections.abc import Collection
from datetime import UTC, datetime

import msgspec

from scheduler.model import wire
from scheduler.model.groups import FinishedMember, GroupKey, Membership, PodGroup
from scheduler.model.record import Record, shared
from scheduler.model.resources import amounts

API_VERSION = "scheduling.x-k8s.io/v1alpha1"


class GroupSpec(wire.Wire, frozen=True):
    min_member: int | None = None
    min_resources: wire.Quantities | None = None
    schedule_timeout_seconds: int | None = None


class GroupStatus(wire.Wire, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    schedule_start_time: str | None = None
    occupied_by: str | None = None


class GroupTerms(wire.Object, frozen=True):
    spec: GroupSpec | None = None


class _GroupState(wire.Object, frozen=True):
    status: GroupStatus | None = None


class _MemberSpec(wire.Wire, frozen=True):
    scheduler_name: str = ""
    node_name: str = ""
    scheduling_gates: tuple[wire.Wire, ...] = ()


class _MemberStatus(wire.Wire, frozen=True):
    phase: str = ""


class _MemberPod(wire.Object, frozen=True):
    spec: _MemberSpec = _MemberSpec()
    status: _MemberStatus = _MemberStatus()


class StoredGroup(Record, frozen=True):
    """A PodGroup with all that it takes to keep its status."""

    terms: PodGroup
    uid: str
    resource_version: str
    status: GroupStatus

    @property
    def key(self) -> str:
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

    @property
    def key(self) -> str:
        return self.uid

    @property
    def finished(self) -> FinishedMember | None:
        if self.membership and self.phase in ("Succeeded", "Failed"):
            return FinishedMember(self.uid, self.membership, self.phase == "Succeeded")
        return None


def decode_pod_group(data: bytes | msgspec.Raw) -> PodGroup:
    """One whose spec cannot be read comes back marked, so that its members stay Pending."""
    metadata = msgspec.json.decode(data, type=wire.Object).metadata
    key: GroupKey = shared(metadata.namespace), metadata.name
    try:
        spec = msgspec.json.decode(data, type=GroupTerms).spec or GroupSpec()
        resources = amounts(spec.min_resources or {})
    except ValueError as error:
        return PodGroup(*key, 1, problem=f"its spec cannot be read: {error}")
    seconds = spec.schedule_timeout_seconds
    # Not every version of the CRD refuses numbers below these.
    timeout = None if seconds is None else float(min(max(seconds, 0), 2**31))
    return PodGroup(*key, max(spec.min_member or 1, 1), resources, timeout)


def decode_stored_group(data: bytes | msgspec.Raw) -> StoredGroup:
    try:
        group = msgspec.json.decode(data, type=_GroupState)
    except msgspec.ValidationError:
        group = _GroupState(msgspec.json.decode(data, type=wire.Object).metadata)
    uid, version = group.metadata.uid, group.metadata.resource_version
    return StoredGroup(decode_pod_group(data), uid, version, group.status or GroupStatus())


def decode_member(data: bytes | msgspec.Raw) -> Member:
    pod = msgspec.json.decode(data, type=_MemberPod)
    metadata = pod.metadata
    return Member(
        uid=metadata.uid,
        membership=Membership.of(metadata),
        scheduler_name=shared(pod.spec.scheduler_name),
        phase=shared(pod.status.phase),
        bound=bool(pod.spec.node_name),
        gated=bool(pod.spec.scheduling_gates),
        terminating=metadata.deletion_timestamp is not None,
        owner_names=shared(tuple(sorted(owner.name for owner in metadata.owner_references))),
    )


def status_of(group: StoredGroup, members: Collection[Member], now: float) -> GroupStatus:
    """The status at which scheduler-plugins' own controller would come to rest."""
    stored, needed = group.status, group.terms.min_member
    # These are final, and so outlast the pods.
    if stored.phase in ("Finished", "Failed"):
        return stored
    phases = [member.phase for member in members]
    running, succeeded, failed = map(phases.count, ("Running", "Succeeded", "Failed"))
    started, occupant = stored.schedule_start_time, stored.occupied_by
    if len(members) < needed or group.terms.problem:
        return GroupStatus("Pending", running, succeeded, failed, started, occupant)

    if succeeded >= needed:
        phase = "Finished"
    elif failed and running + succeeded + failed >= needed:
        phase = "Failed"
    else:
        phase = "Running" if running + succeeded >= needed else "Scheduling"
    if stored.phase in ("", "Pending") and (owners := _first_owners(members)):
        occupant = ",".join(f"{group.terms.namespace}/{name}" for name in owners)
    started = started or datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return GroupStatus(phase, running, succeeded, failed, started, occupant)


def _first_owners(members: Collection[Member]) -> tuple[str, ...]:
    """Upstream takes any member's. Taking the first by name makes replicas agree."""
    return min(filter(None, (member.owner_names for member in members)), default=())
