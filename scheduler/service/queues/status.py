"""A Queue's status: as it is stored, and as it ought to be."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import msgspec

from scheduler.diagnosis.hints.message import cut
from scheduler.model import wire
from scheduler.model.amounts import spell_amount
from scheduler.model.group_status.native import Condition
from scheduler.model.kind import Kind
from scheduler.model.record import Record
from scheduler.model.text import printable
from scheduler.plugins.quota.problems import DEPENDS_ON_NODES, Problem, problems_of
from scheduler.plugins.quota.queues import QUEUES, Queue, decode_queue
from scheduler.plugins.quota.report import TeamReport, report_on
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team

#: The types of condition. The second may be false only because nodes are yet to come.
VALID, FITS_NODES = "Valid", "FitsNodes"
#: Arbitrary: the bytes in a condition's message.
_LONGEST_MESSAGE = 2048


class QueueStatus(wire.Wire, frozen=True):
    """A Queue's `status`."""

    observed_generation: int = 0
    covered: int = 0
    borrowing: int = 0
    waiting: int = 0
    used: tuple[dict[str, str], ...] = ()
    conditions: tuple[Condition, ...] = ()


class StoredQueue(Record, frozen=True):
    """A Queue with the fields that are needed to write its status. The engine gets only `queue`."""

    queue: Queue
    resource_version: str
    status: QueueStatus

    @property
    def key(self) -> str:
        """Its UID."""
        return self.queue.uid


class _WithStatus(wire.Wire, frozen=True):
    """A Queue without its spec, and with its status undecoded."""

    metadata: wire.ObjectMeta
    status: msgspec.Raw = msgspec.Raw(b"{}")


def _decode(data: bytes | msgspec.Raw) -> StoredQueue:
    """Read a Queue with its status. A status that cannot be read counts as empty."""
    written = msgspec.json.decode(data, type=_WithStatus)
    try:
        status = msgspec.json.decode(written.status, type=QueueStatus)
    except msgspec.ValidationError:
        status = QueueStatus()
    return StoredQueue(decode_queue(data), written.metadata.resource_version, status)


STORED_QUEUES = replace(cast("Kind[StoredQueue]", QUEUES), decode=_decode)


class Findings(NamedTuple):
    """Where a team stood when it was last looked at."""

    queue: Queue
    report: TeamReport
    #: As in the status.
    used: tuple[dict[str, str], ...]
    #: By the type of condition that they make false.
    problems: dict[str, Sequence[Problem]]

    @classmethod
    def of(cls, team: Team, table: QueueTable) -> "Findings":
        """Look at a team. It walks all its pods, and must not be asked in a trial."""
        report, problems = report_on(team, table), list(problems_of(team, table))
        by_type: dict[str, Sequence[Problem]] = {
            VALID: [each for each in problems if each.reason not in DEPENDS_ON_NODES],
            FITS_NODES: [each for each in problems if each.reason in DEPENDS_ON_NODES],
        }
        return cls(team.queue, report, tuple(_used(team.queue, report, table)), by_type)

    def status(self, stored: QueueStatus, now: str) -> QueueStatus:
        """Return the status to write over `stored`, whose times and other conditions it keeps."""
        conditions = {each.type: each for each in stored.conditions}
        generation, report = self.queue.generation, self.report
        for type_, problems in self.problems.items():
            status, reason = ("False", problems[0].reason) if problems else ("True", type_)
            old = conditions.get(type_)
            since = old.last_transition_time if old and old.status == status else now
            message = cut(printable("; ".join(p.message for p in problems)), _LONGEST_MESSAGE)
            conditions[type_] = Condition(type_, status, reason, since, message, generation)
        jobs = report.covered, report.borrowing, report.waiting.jobs
        return QueueStatus(generation, *jobs, self.used, tuple(conditions.values()))


def _used(queue: Queue, report: TeamReport, table: QueueTable) -> Iterator[dict[str, str]]:
    """Yield what is charged to each quota of the resources that it names, by those names."""
    for pool, quota in enumerate(queue.quotas):
        names = (name for name, _ in (*quota.guaranteed, *quota.limit))
        amounts = {name: report.used[pool, table.charges.name_of(name)] for name in names}
        yield {name: spell_amount(name, amount) for name, amount in amounts.items() if amount}
