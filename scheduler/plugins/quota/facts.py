"""Why QueueQuota rejects a node, as records for explain and the hints."""

from scheduler.model.record import Record


class PastLimit(Record, frozen=True):
    """The fact that a pod would take its team past a limit on a node."""

    queue: str
    #: The index of the quota.
    quota: int
    resource: str
    used: int
    asked: int
    limit: int


class OutsideGuarantee(Record, frozen=True):
    """The fact that a pod which is tried as entitled would not be covered on a node."""


class ClosedToBorrowers(Record, frozen=True):
    """The fact that a team starts no borrower on a node until its reclaiming job is bound."""

    queue: str
