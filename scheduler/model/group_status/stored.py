"""What the status of every API's PodGroups is made from: the stored group, and its pods."""

from collections.abc import Callable, Collection
from typing import Generic, TypeVar

import msgspec

from scheduler.model import wire
from scheduler.model.group_status.members import Member
from scheduler.model.groups import PodGroup
from scheduler.model.record import Record
from scheduler.model.words import rfc3339

_Status = TypeVar("_Status")

#: Arbitrary: the characters in a condition's message.
LONGEST_MESSAGE = 2048
#: Arbitrary: the bytes of a status that are read. A tenant can write that of Volcano's groups.
_LARGEST_STATUS = 64 << 10


class StoredGroup(Record, Generic[_Status], frozen=True):
    """A PodGroup with the fields that are needed to write its status."""

    terms: PodGroup
    uid: str
    resource_version: str
    generation: int
    status: _Status
    #: As the API server serves it. The items of a list need not say, so the watch fills this in.
    api_version: str = ""

    @property
    def key(self) -> str:
        """Its UID."""
        return self.uid

    @property
    def problem_sentence(self) -> str:
        """What its author is told of `PodGroup.problem`, or "" if it has none."""
        terms = self.terms
        return terms.problem and f"gang {terms.key.name}: {terms.problem}."


class Observation(Record, frozen=True):
    """What the pods of one PodGroup are doing."""

    members: Collection[Member]
    #: How many members of the present run have done their part, deleted ones included.
    done: int
    #: Whether as many as the gang needs have a node, or have done their part.
    whole: bool
    #: Seconds since the epoch.
    now: float
    #: Whether all of them name one of Berth's profiles.
    ours: bool = True
    #: Whether Berth has evicted them together, and none has been bound since.
    evicted: bool = False

    @property
    def timestamp(self) -> str:
        """`now`, as the API spells a time."""
        return rfc3339(self.now)

    def failure(self) -> tuple[str, str] | None:
        """Return the reason and message of the member that says most of why it has no node."""
        found = [
            (vagueness(condition.reason), condition.reason, condition.message)
            for member in self.members
            if member.live and not member.gated
            if (condition := member.scheduled_condition) and condition.reason != "SchedulingGated"
            if condition.status == "False"
        ]
        if not found:
            return None
        _, reason, message = min(found)
        return reason, message[:LONGEST_MESSAGE]


def vagueness(reason: str) -> int:
    """Rank a member's reason: one that lacks room, or quota, says more than those that wait."""
    return {"Unschedulable": 0, "WaitingForQuota": 1}.get(reason, 2)


class _WithStatus(wire.Object, frozen=True):
    """A PodGroup without its spec, and with its status undecoded."""

    status: msgspec.Raw = msgspec.Raw(b"{}")


def decode_stored_group(
    decode_terms: Callable[[bytes | msgspec.Raw], PodGroup],
    status_type: type[_Status],
    data: bytes | msgspec.Raw,
) -> StoredGroup[_Status]:
    """Read a PodGroup with its status. A status that cannot be read counts as empty."""
    group = msgspec.json.decode(data, type=_WithStatus)
    written = group.status if len(group.status) <= _LARGEST_STATUS else b"{}"
    try:
        status = msgspec.json.decode(written, type=status_type)
    except msgspec.ValidationError:
        status = status_type()
    metadata = group.metadata
    identity = metadata.uid, metadata.resource_version, metadata.generation
    return StoredGroup(decode_terms(data), *identity, status)
