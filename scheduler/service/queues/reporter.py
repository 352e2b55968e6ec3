"""Watches Queues for the engine, and keeps their status and the figures for their metrics."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from scheduler.engine.engine import Engine
from scheduler.kube.client.api import ApiClient
from scheduler.kube.watch.handover import within
from scheduler.kube.watch.required_if_served import RequiredIfServed
from scheduler.kube.writes.pods import timestamp
from scheduler.kube.writes.queue_status import QueueStatuses
from scheduler.model.pod import Pod
from scheduler.plugins.quota.queues import QUEUES, Queue
from scheduler.plugins.quota.table import QueueTable
from scheduler.service.queues.figures import Figures, figures_for
from scheduler.service.queues.status import STORED_QUEUES, Findings, StoredQueue

logger = logging.getLogger(__name__)

#: Seconds between rounds.
_PERIOD = 0.25
#: The least seconds between looks at one team, unless its Queue is edited.
TEAM_PERIOD = 5.0
#: The least seconds between writes, of all Queues together.
WRITE_PERIOD = 0.1
#: The share of the time that looking at teams may take.
_SHARE = 0.03
#: The most seconds for which a status that someone else wrote is left. Another release of Berth
#: counts other pods as waiting, and the two must not keep correcting each other.
_LONGEST_DISPUTE = 300.0


@dataclass(slots=True)
class WatchedQueue:
    """A Queue, and what this replica last found of its team."""

    stored: StoredQueue
    #: None until this replica, as the leader, has looked at the team.
    findings: Findings | None = None
    figures: tuple[Figures, ...] = ()
    #: How many of the team's pods this replica has evicted as borrowers.
    reclaimed: int = 0
    #: When the team was last looked at, and when it is to be next, on the monotonic clock.
    reviewed: float = -math.inf
    due: float = -math.inf
    #: How often the stored status has differed from the findings since those last changed.
    disputes: int = 0

    def review_after(self, seconds: float) -> None:
        """Have the team looked at this long after the last time, unless it is due sooner."""
        self.due = min(self.due, self.reviewed + seconds)


class QueueReporter:
    """Looks at the teams that change, one at a time, while `deciding()`.

    `update` and `delete` get changes to Queues' specs, never to their status alone.
    `statuses` is None in a dry run.
    """

    def __init__(
        self,
        client: ApiClient,
        engine: Engine,
        statuses: QueueStatuses | None,
        update: Callable[[Queue], None],
        delete: Callable[[Queue], None],
        deciding: Callable[[], bool],
    ) -> None:
        self.reflector = RequiredIfServed(client, STORED_QUEUES, self._updated, self._deleted)
        #: By name.
        self.queues: dict[str, WatchedQueue] = {}
        self._engine, self._statuses, self._deciding = engine, statuses, deciding
        self._on_update, self._on_delete = update, delete
        self._table = engine.cluster.table(QueueTable)
        self._changed = self._table.follow_changes(self)
        self._supply_version = self._table.supply.version

    def review_all(self) -> None:
        """Forget the findings of an earlier term, and look at every team again."""
        for each in self.queues.values():
            each.findings, each.figures, each.due = None, (), -math.inf

    def reclaimed(self, victim: Pod) -> None:
        """Count a pod that was evicted as a borrower."""
        if watched := self.queues.get(self._engine.cluster.team_of(victim)):
            watched.reclaimed += 1

    async def run(self) -> None:
        """Report on teams that change, until cancelled."""
        while True:
            await asyncio.sleep(_PERIOD)
            while self.queues and self._deciding():
                # The cluster would show a gang's trial, and not the latest Queues.
                await within(None, lambda: not self._engine.deciding)
                if not (self._deciding() and (watched := self._next_due())):
                    break
                await asyncio.sleep(self._review(watched))

    def _next_due(self) -> WatchedQueue | None:
        """Return the Queue that has been due for longest, if any is."""
        table = self._table
        teams = table.teams
        if self._supply_version != table.supply.version:
            self._supply_version = table.supply.version
            self._changed.update(teams)
        for name in self._changed & self.queues.keys():
            self.queues[name].review_after(TEAM_PERIOD)
        self._changed.clear()
        first = min(self.queues.values(), key=lambda each: each.due, default=None)
        return first if first and first.due <= time.monotonic() else None

    def _review(self, watched: WatchedQueue) -> float:
        """Look at a team, and write its status if need be. Return the seconds to rest for."""
        began, stored, before = time.thread_time(), watched.stored, watched.findings
        watched.reviewed, watched.due = time.monotonic(), math.inf
        try:
            team = self._table.teams[stored.queue.name]
            watched.findings = findings = Findings.of(team, self._table)
            watched.figures = tuple(figures_for(team, findings.report, self._table))
        except Exception:  # Whatever is wrong with this report must not stop the scheduler.
            logger.exception("Cannot report on the Queue %s", stored.queue.name)
            return _PERIOD
        if findings != before:
            watched.disputes = 0
        rest = (time.thread_time() - began) / _SHARE
        if self._statuses is None:
            return rest
        if (status := findings.status(stored.status, timestamp())) == stored.status:
            self._statuses.withdraw(_path(stored))
            return rest
        self._statuses.write(_path(stored), stored.resource_version, status)
        return max(rest, WRITE_PERIOD)

    def _updated(self, stored: StoredQueue) -> None:
        name = stored.queue.name
        watched = self.queues.get(name)
        edited = watched is None or watched.stored.queue != stored.queue
        watched = self.queues[name] = watched or WatchedQueue(stored)
        watched.stored = stored
        if edited:
            watched.review_after(0)
            self._on_update(stored.queue)
        elif watched.findings and watched.findings.status(stored.status, "") != stored.status:
            # Someone else wrote it, or this change made a patch of Berth's come too late.
            watched.review_after(
                min(TEAM_PERIOD * 2 ** min(watched.disputes, 16), _LONGEST_DISPUTE)
            )
            watched.disputes += 1

    def _deleted(self, stored: StoredQueue) -> None:
        del self.queues[stored.queue.name]
        if self._statuses:
            self._statuses.withdraw(_path(stored))
        self._on_delete(stored.queue)


def _path(stored: StoredQueue) -> str:
    return f"{QUEUES.path}/{stored.queue.name}"
