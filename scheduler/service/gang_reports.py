"""What Berth says about gangs: their PodGroups' status and events, and the figures for metrics.

It all follows from the watches, not from the engine's decisions. Standbys work it out too, so a
new leader knows which gangs were whole already, and for how long others have been partly bound.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from scheduler.engine.gangs.gang import timeout_of
from scheduler.engine.instructions import UNSCHEDULABLE, MarkUnschedulable
from scheduler.kube.writer import Writer
from scheduler.model.config.settings import Profile
from scheduler.model.coscheduling import Member, StoredGroup, status_of
from scheduler.model.groups import GroupKey, PodGroup
from scheduler.model.pod import Pod
from scheduler.service.gang_watch import GangWatch, WatchedGang

logger = logging.getLogger(__name__)

#: Seconds between rounds. What happens to a gang within one makes one write.
_PERIOD = 0.5
#: Seconds of work between turns of the event loop.
_TURN = 0.002
#: Seconds between repeats of the event about a partly bound gang, which would otherwise expire.
_REMINDER = 300.0


@dataclass(slots=True)
class Standing:
    """How far a gang of Berth's pods has got."""

    #: The scheduler name in its events.
    reporter: str
    needed: int = 0
    #: Members that have a node or have succeeded.
    placed: int = 0
    #: Whether it has fewer of those than it needs, while a member waits for a node.
    short: bool = False
    #: Since when it has been short although some members hold room, on the monotonic clock.
    partly_bound_since: float | None = None
    #: The PodGroup's UID, while the gang is known to have been whole under it.
    scheduled_as: str = ""


class GangReports:
    """`writing` says whether this replica is the one to write."""

    def __init__(
        self,
        watch: GangWatch,
        writer: Writer,
        profiles: Iterable[Profile],
        writing: Callable[[], bool],
    ) -> None:
        self.standings: dict[GroupKey, Standing] = {}
        self._watch, self._writer, self._writing = watch, writer, writing
        self._args = {p.scheduler_name: p.gang_args for p in profiles if p.gangs}
        #: The failure that speaks for each gang in the next round.
        self._failures: dict[GroupKey, MarkUnschedulable] = {}
        #: When each partly bound gang is due an event.
        self._alarms: dict[GroupKey, float] = {}
        #: What the first round finds is no news.
        self._first_round = True

    def review_all(self) -> None:
        """The last leader may have left any status unwritten."""
        self._watch.changed |= dict.fromkeys(self._watch.gangs)

    def failed(self, failure: MarkUnschedulable) -> None:
        if group := failure.pod.spec.group:
            # The latest, but a member that lacks room says more than those that wait for it.
            last = self._failures.get(group.key, failure)
            if failure.reason == UNSCHEDULABLE or last.reason != UNSCHEDULABLE:
                self._failures[group.key] = failure

    def placed(self, pod: Pod) -> None:
        """Whatever its gang was waiting for is out of date."""
        if group := pod.spec.group:
            self._failures.pop(group.key, None)

    async def run(self) -> None:
        """Run until cancelled. Start it once the watches are synced."""
        watch = self._watch
        while True:
            turn_ends = time.monotonic() + _TURN
            for key in list(watch.changed):
                # Midway through a list, counts could come out that never were true.
                if not watch.members.current:
                    break
                del watch.changed[key]
                self._review(key)
                if time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + _TURN
            else:
                self._first_round = False
            self._tell_of_trouble()
            await asyncio.sleep(_PERIOD)

    def _review(self, key: GroupKey) -> None:
        gang = self._watch.gangs.get(key) or WatchedGang()
        group, members = gang.group, gang.members.values()
        names = {member.scheduler_name for member in members} & self._args.keys()
        if names:
            self.standings.setdefault(key, Standing(min(names)))
        elif members or not group:
            self.standings.pop(key, None)
            self._alarms.pop(key, None)

        if standing := self.standings.get(key):
            self._assess(key, gang, standing)
        # Another scheduler's controller may keep the rest.
        if group and self._writing() and (standing or not (members or group.status.phase)):
            self._writer.groups.write(group, status_of(group, members, time.time()))
        else:
            self._writer.groups.withdraw(key)

    def _assess(self, key: GroupKey, gang: WatchedGang, standing: Standing) -> None:
        live = [m for m in gang.members.values() if not (m.terminating or m.finished)]
        terms = gang.group.terms if gang.group else _implied_terms(live)
        bound = sum(member.bound for member in live)
        runs = {member.membership for member in live}
        done = (m for m in gang.members.values() if m.phase == "Succeeded")
        standing.placed = bound + sum(member.membership in runs for member in done)
        standing.needed = max(1, terms.min_member) if terms else 0
        whole = 0 < standing.needed <= standing.placed
        standing.short = not whole and any(not (m.bound or m.gated) for m in live)

        if not (standing.short and bound and terms):
            standing.partly_bound_since = None
            self._alarms.pop(key, None)
        elif standing.partly_bound_since is None:
            standing.partly_bound_since = time.monotonic()
            timeout = timeout_of(terms, self._args[standing.reporter])
            self._alarms[key] = standing.partly_bound_since + timeout

        if standing.short:
            standing.scheduled_as = ""
        elif whole and gang.group and standing.scheduled_as != gang.group.uid:
            standing.scheduled_as = gang.group.uid
            if not self._first_round:
                note = f"Members with a node: {standing.placed}; minMember is {standing.needed}"
                self._event(gang.group, standing, "Scheduled", note)

    def _tell_of_trouble(self) -> None:
        failures, self._failures = self._failures, {}
        for key, failure in failures.items():
            # A spare member that finds no room is that pod's own affair.
            if (group := self._group(key)) and (own := self.standings.get(key)) and own.short:
                self._event(group, own, "FailedScheduling", failure.message)

        now = time.monotonic()
        for key in [key for key, due in self._alarms.items() if due <= now and self._writing()]:
            self._alarms[key] = now + _REMINDER
            standing = self.standings[key]
            note = (
                f"Only {standing.placed} of the {standing.needed} members that the gang needs have "
                "a node, and its timeout has passed. They keep their room; the PodScheduled "
                "condition of each of the others says why it has none"
            )
            logger.warning("The gang %s/%s is partly bound. %s", *key, note)
            if group := self._group(key):
                self._event(group, standing, "PartlyBound", note)

    def _group(self, key: GroupKey) -> StoredGroup | None:
        gang = self._watch.gangs.get(key)
        return gang.group if gang else None

    def _event(self, group: StoredGroup, standing: Standing, reason: str, note: str) -> None:
        if self._writing():
            self._writer.tell_of_group(group, standing.reporter, reason, note)


def _implied_terms(members: Iterable[Member]) -> PodGroup | None:
    implied = (m.implied_group() for m in {member.membership for member in members} if m)
    return max(filter(None, implied), key=lambda terms: terms.min_member, default=None)
