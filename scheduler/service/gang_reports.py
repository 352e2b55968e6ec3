"""Reports on gangs: their PodGroups' status and events, and the figures for metrics.

It all follows from the watches, not from the engine's decisions. Standbys work it out too, so a
new leader knows which gangs were whole already, and for how long others have been partly bound.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from scheduler.engine.gangs.gang import timeout_of, why_no_domains
from scheduler.engine.instructions import MarkUnschedulable
from scheduler.framework.plugin import Profile
from scheduler.kube.writes.writer import Writer
from scheduler.model.conventions import coscheduling, native, volcano
from scheduler.model.group_apis import GROUP_APIS
from scheduler.model.group_status.members import Member
from scheduler.model.group_status.stored import Observation, StoredGroup, vagueness
from scheduler.model.groups import GroupKey, Membership, gang_name
from scheduler.model.pod import Pod
from scheduler.service.gang_watch import GangWatch, WatchedGang

logger = logging.getLogger(__name__)

#: Seconds between rounds. What happens to a gang within one makes one write.
_PERIOD = 0.5
#: Seconds of work between turns of the event loop.
TIME_SLICE = 0.002
#: Seconds between repeats of the event about a partly bound gang, which would otherwise expire.
_WARNING_PERIOD = 300.0


@dataclass(slots=True)
class GangStatus:
    """How many members a gang of Berth's pods needs and has."""

    #: The scheduler name in its events.
    reporter: str
    needed: int = 0
    #: Members that have a node or have succeeded.
    placed: int = 0
    #: Whether it has fewer of those than it needs, while a member waits for a node.
    incomplete: bool = False
    #: Since when it has been incomplete although some members hold room, on the monotonic clock.
    partly_bound_since: float | None = None
    #: The PodGroup's UID, while the gang is known to have been whole under it.
    scheduled_as: str = ""

    @property
    def whole(self) -> bool:
        """Whether it has as many members placed as it needs."""
        return 0 < self.needed <= self.placed


class GangReporter:
    """Keeps each gang's status. While `writing(api)`, it writes that API's status and events too.

    `pods_current` tells whether the main watch of pods can be relied on.
    """

    def __init__(
        self,
        watch: GangWatch,
        writer: Writer,
        profiles: Sequence[Profile],
        writing: Callable[[str], bool],
        pods_current: Callable[[], bool],
    ) -> None:
        self.statuses: dict[GroupKey, GangStatus] = {}
        self._watch, self._writer, self._writing = watch, writer, writing
        self._pods_current = pods_current
        self._names = [profile.scheduler_name for profile in profiles]
        self._args = {p.scheduler_name: p.gang_args for p in profiles if p.gangs}
        #: By namespace and name, the keys of those statuses. None are left once all pods are gone.
        self._named: dict[GroupKey, list[GroupKey]] = {}
        #: The failure to report for each gang in the next round.
        self._failures: dict[GroupKey, MarkUnschedulable] = {}
        #: When each partly bound gang is due an event.
        self._warning_due: dict[GroupKey, float] = {}
        #: The gangs that were there at the start. They get no Scheduled event at the first look.
        self._found_at_start: set[GroupKey] | None = None

    def review_all(self) -> None:
        """Look at every gang again, since the last leader may have left any status unwritten."""
        self._watch.changed |= dict.fromkeys(self._watch.gangs)

    def failed(self, failure: MarkUnschedulable) -> None:
        """Note a member's failed attempt, for an event on its PodGroup."""
        if group := failure.pod.spec.group:
            # The latest, unless an earlier one says more.
            last = self._failures.get(group.key, failure)
            if vagueness(failure.reason) <= vagueness(last.reason):
                self._failures[group.key] = failure

    def placed(self, pod: Pod) -> None:
        """Note that a member has a node, which makes its gang's last failure out of date."""
        if group := pod.spec.group:
            self._failures.pop(group.key, None)

    async def run(self) -> None:
        """Report on gangs that change, until cancelled. Start it once the watches are synced."""
        watch = self._watch
        if self._found_at_start is None:
            self._found_at_start = set(watch.changed)
        while True:
            turn_ends = time.monotonic() + TIME_SLICE
            for key in list(watch.changed):
                if watch.is_current(key.api) and self._pods_current():
                    del watch.changed[key]
                    self._review(key)
                    self._found_at_start.discard(key)
                if time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + TIME_SLICE
            self._report_problems()
            await asyncio.sleep(_PERIOD)

    def _review(self, name: GroupKey) -> None:
        watched = self._watch.gangs.get(name) or WatchedGang()
        members = watched.members.values()
        group = self._group_as_read(name, members)
        statuses, done, going_on = {}, 0, any(member.live for member in members)
        for key, pods in self._gangs_among(members).items():
            if names := {member.scheduler_name for member in pods} & self._args.keys():
                statuses[key] = self.statuses.get(key) or GangStatus(min(names))
                finished = self._assess(key, group, pods, statuses[key])
                # What a gang has done that is over says nothing of another one under that name.
                done += finished if any(member.live for member in pods) == going_on else 0
        ours = bool(statuses) or (not members and name in self._named)
        for key in set(self._named.pop(name, ())) - statuses.keys():
            del self.statuses[key]
            self._warning_due.pop(key, None)
        if ours and (statuses or group):
            self._named[name] = list(statuses)
            self.statuses |= statuses

        watched.evicted &= not any(member.stays for member in members)
        if not (group and self._writing(name.api) and (ours or self._keeps(group, watched))):
            self._writer.groups.withdraw(name)
            return
        whole = any(status.whole for status in statuses.values())
        all_ours = all(member.scheduler_name in self._args for member in members)
        seen = Observation(members, done, whole, time.time(), all_ours, watched.evicted)
        self._writer.groups.write(group, GROUP_APIS[name.api].status_of(group, seen))
        if ours or name.api != native.API:
            reporters = (status.reporter for status in statuses.values())
            self._warn_of_spec(group, watched, min(reporters, default=self._names[0]))

    def _group_as_read(self, name: GroupKey, members: Iterable[Member]) -> StoredGroup[Any] | None:
        """Return a PodGroup, with the problem that it has under its members' profiles, if any."""
        if (group := self._watch.group_of(name)) is None:
            return None
        names = {member.scheduler_name for member in members} & self._args.keys()
        problem = why_no_domains(group.terms, (), [self._args[each] for each in sorted(names)])
        return replace(group, terms=replace(group.terms, problem=problem)) if problem else group

    def _keeps(self, group: StoredGroup[Any], watched: WatchedGang) -> bool:
        """Return whether to write the status of a group that has none of Berth's pods."""
        match group.terms.key.api:
            case coscheduling.API:  # Another scheduler's controller may keep the rest.
                return not (watched.members or group.status.phase)
            case volcano.API:  # Operators wait for its phase before they create a pod.
                return not watched.members and volcano.SCHEDULER_NAME in self._names
        return watched.evicted or bool(group.status.conditions)  # For `DisruptionTarget` alone.

    def _warn_of_spec(self, group: StoredGroup[Any], watched: WatchedGang, reporter: str) -> None:
        warnings = {("IgnoredField", notice) for notice in group.terms.notices}
        if group.terms.problem:
            warnings.add(("UnsupportedSpec", group.problem_sentence))
        if warnings != watched.warnings:
            for reason, note in sorted(warnings - watched.warnings):
                self._writer.warn_of_spec(group, reporter, reason, note)
            watched.warnings = frozenset(warnings)

    def _gangs_among(self, members: Iterable[Member]) -> dict[GroupKey, list[Member]]:
        """Return the pods of one name by the gang that each is in."""
        gangs: dict[GroupKey, list[Member]] = {}
        for member in members:
            assert member.membership
            gangs.setdefault(self._watch.keys.key_of(member.membership), []).append(member)
        return gangs

    def _assess(
        self,
        key: GroupKey,
        group: StoredGroup[Any] | None,
        pods: Sequence[Member],
        status: GangStatus,
    ) -> int:
        """Bring one gang's status up to date. Return how many members have done their part."""
        declared = group.terms if group else None
        live = [member for member in pods if member.live]
        waiting = [member for member in live if not member.bound]
        # As in the engine, the run that counts is that of the pods that wait, if any do.
        runs = _memberships(waiting or live or pods, key)
        terms = max(
            filter(None, (membership.terms(declared) for membership in runs)),
            key=lambda terms: terms.min_member,
            default=None,
        )
        bound, done = len(live) - len(waiting), self._watch.progress.done(runs, declared)
        status.placed = bound + (done if live else 0)
        status.needed = max(1, terms.min_member) if terms and not terms.problem else 0
        status.incomplete = not status.whole and any(not member.gated for member in waiting)

        if not (status.incomplete and bound and status.needed):
            status.partly_bound_since = None
            self._warning_due.pop(key, None)
        elif status.partly_bound_since is None:
            status.partly_bound_since = time.monotonic()
            timeout = timeout_of(terms, self._args[status.reporter])
            self._warning_due[key] = status.partly_bound_since + timeout

        if status.incomplete:
            status.scheduled_as = ""
        elif status.whole and group and status.scheduled_as != group.uid:
            status.scheduled_as = group.uid
            if key.pod_group not in (self._found_at_start or ()):
                field = "minCount" if key.api == native.API else "minMember"
                note = f"Members with a node: {status.placed}; {field} is {status.needed}"
                self._event(group, status, "Scheduled", _about(key, note))
        return done

    def _report_problems(self) -> None:
        failures, self._failures = self._failures, {}
        for key, failure in failures.items():
            # A spare member that finds no room is that pod's own affair.
            group, own = self._watch.group_of(key), self.statuses.get(key)
            if group and own and own.incomplete:
                self._event(group, own, "FailedScheduling", failure.message)

        now = time.monotonic()
        for key in [
            key for key, due in self._warning_due.items() if due <= now and self._writing("")
        ]:
            self._warning_due[key] = now + _WARNING_PERIOD
            status = self.statuses[key]
            note = (
                f"Only {status.placed} of the {status.needed} members that the gang needs have "
                "a node, and its timeout has passed. They keep their room; the PodScheduled "
                "condition of each of the others says why it has none"
            )
            logger.warning(
                "The gang %s/%s is partly bound. %s", key.namespace, gang_name(key), note
            )
            if group := self._watch.group_of(key):
                self._event(group, status, "PartlyBound", _about(key, note))

    def _event(self, group: StoredGroup[Any], status: GangStatus, reason: str, note: str) -> None:
        if self._writing(group.terms.key.api):
            self._writer.record_group_event(group, status.reporter, reason, note)


def _memberships(members: Iterable[Member], key: GroupKey) -> list[Membership]:
    """Return each distinct one, with the key of the gang that they are all in."""
    return [replace(each, key=key) for each in {member.membership for member in members} if each]


def _about(key: GroupKey, note: str) -> str:
    """Return the note of an event on a PodGroup, saying which gang it is about if need be."""
    return f"Gang {gang_name(key)}: {note}" if key.part else note
