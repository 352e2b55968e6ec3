"""The pods from which a PodGroup's status is worked out."""

from typing import Self

import msgspec

from scheduler.model import wire
from scheduler.model.conventions.membership import membership_of
from scheduler.model.groups import FinishedMember, Membership
from scheduler.model.pod import Pod
from scheduler.model.record import Record, shared

#: Arbitrary: how many owners a status names.
_MOST_OWNERS = 10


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
    """A Pod, with those fields."""

    spec: _MemberSpec = _MemberSpec()
    status: _MemberStatus = _MemberStatus()


class Member(Record, frozen=True):
    """A pod that may be in a gang, in any phase and of any scheduler."""

    uid: str
    #: None where it is in no gang whose terms Berth reads.
    membership: Membership | None
    scheduler_name: str
    phase: str
    bound: bool
    gated: bool
    terminating: bool
    owner_names: tuple[str, ...]
    #: Whether its end is not its own doing: it cannot end by itself, or is deleted or disrupted.
    stopped: bool
    #: Its `PodScheduled` condition, while it has no node. Only `of` reads this and the next.
    scheduled_condition: wire.PodCondition | None = None
    #: Whether Berth evicts it together with the rest of its gang.
    gang_evicted: bool = False

    @classmethod
    def of(cls, pod: Pod) -> Self:
        """Build it from the record of a pod that has not finished."""
        return cls(
            uid=pod.uid,
            membership=pod.spec.group,
            scheduler_name=pod.spec.scheduler_name,
            phase="Pending" if pod.starting or not pod.node_name else "Running",
            bound=bool(pod.node_name),
            gated=bool(pod.spec.gates),
            terminating=pod.terminating,
            owner_names=(),
            stopped=pod.terminating or not pod.spec.can_end,
            scheduled_condition=pod.scheduled_condition,
            gang_evicted=pod.gang_evicted,
        )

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

    @property
    def stays(self) -> bool:
        """Whether it is live, has a node, and is not about to be evicted with its gang."""
        return self.live and self.bound and not self.gang_evicted


def decode_member(data: bytes | msgspec.Raw) -> Member:
    """Read a pod in any phase."""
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
