"""Gangs in the engine: which facts concern them, and when one is decided."""

from random import Random

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.deciding import MOST_SIZE, Deciding, within_the_limit
from scheduler.engine.gangs.decision import Decision
from scheduler.engine.gangs.group_state import FEW, Memory, Roster
from scheduler.engine.gangs.layout import Placer
from scheduler.engine.gangs.line import Claimant
from scheduler.engine.gangs.lone import Holding, reserve_alone
from scheduler.engine.gangs.outcomes import Outcome
from scheduler.engine.gangs.queueing_hints import MEMBER_EVENT
from scheduler.engine.gangs.remnants import Remnants
from scheduler.engine.gangs.reservations import Reservations
from scheduler.engine.gangs.vacancies import Vacancies
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.model import limits
from scheduler.model.groups import GroupKey, GroupRecord
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, GroupChange, PodChange
from scheduler.state.nominations import Purpose

#: Seconds for which a member is put off while pods of its gang's name change gangs.
_WHILE_MEMBERS_MOVE = 0.1
#: Seconds that a Job controller takes to create a Job's pods.
_UNTIL_ITS_PEERS_EXIST = 5.0
_TOO_LARGE = (
    f"the members that it needs have more than {MOST_SIZE:,} {limits.SIZE_UNITS} in all, "
    "which is Berth's limit."
)


class Gangs:
    """Members wait in the ordinary queue. Whichever comes up first brings all the others."""

    def __init__(self, cache: SchedulerCache, random: Random) -> None:
        self._cache, self._cluster, self._queue = cache, cache.cluster, cache.queue
        self._random = random
        self._rosters: dict[GroupKey, Roster] = {}
        self._roster_of: dict[str, Roster] = {}
        self.reservations = Reservations(cache, self._wake)
        self.vacancies = Vacancies(cache)
        self.remnants = Remnants(cache, self._rosters.get)

    @property
    def due(self) -> float:
        """When `review` next has work."""
        return min(self.reservations.due, self.remnants.due)

    def review(self, now: float) -> None:
        self.reservations.review(now)
        self.remnants.review(now)

    def reserve_alone(self, waiting: QueuedPodInfo) -> Holding:
        """For a pod that was tried by itself, does not fit, and has nobody to evict."""
        holding = reserve_alone(self._placer, self.reservations, waiting)
        notice = holding.notice or self._notice_for(waiting.pod)
        return holding._replace(notice=notice) if notice else holding

    def join(self, waiting: QueuedPodInfo) -> None:
        """A pod of Berth's arrived or changed. Its label may have come, gone or moved it."""
        pod = waiting.pod
        group = pod.spec.group if self._cache.framework_for(pod).profile.gangs else None
        if (old := self._roster_of.get(pod.uid)) and not (group and group.key == old.key):
            self.leave(pod.uid)
            self._cache.nominate(pod, "")
            self._cache.withdraw_from_batch(pod.uid)
        if not group:
            return
        if group.key not in self._rosters:
            self._rosters[group.key] = Roster(group.key, self._cache, self.vacancies)
        roster, new = self._rosters[group.key], pod.uid not in self._roster_of
        if roster.decision and roster.decision.is_spoilt_by(pod, exists=True):
            roster.drop_decision()
        self._roster_of[pod.uid] = roster
        roster.add(waiting, group)
        if new:
            self.reservations.forget(pod.uid, served=True)
            roster.review_urgency()

    def leave(self, uid: str) -> None:
        """The pod no longer waits, or not with the gang that it had."""
        self.reservations.forget(uid)
        if (roster := self._roster_of.pop(uid, None)) is None:
            return
        if roster.decision and uid in roster.decision.members:
            roster.drop_decision()
        roster.remove(uid)
        if not roster.members:
            del self._rosters[roster.key]
            self.reservations.forget(roster.key)
            self.remnants.forget_start(roster.key)
        elif any(uid in each.uids for each in self.reservations.current):
            self.reservations.withdraw(roster.key)
        elif uid not in self._cache.assumed:
            self._wake(roster.key)

    def notice(self, change: Change | None) -> None:
        """A fact changed the cluster. It may bear on a gang's terms, or on how many are settled."""
        if change is None:
            return
        if isinstance(change, PodChange):
            old, new = change
            if old and old.spec.group and (not new or new.terminating):
                self.vacancies.member_going(new or old, gone=new is None)
        if (self._rosters or self.vacancies) and isinstance(change, PodChange | GroupChange):
            self.recount(change.old)
            self.recount(change.new)
        self.reservations.wake_those_held_back(change)

    def recount(self, record: Pod | GroupRecord | None) -> None:
        """The record has begun or ceased to count for its gang, if it has one."""
        for key in (
            self._cluster.groups.concerned_by(record) if self._rosters or self.vacancies else ()
        ):
            self.vacancies.recount(key)
            if roster := self._rosters.get(key):
                roster.review_urgency()
                self._wake(key)

    def reconsider(self, key: GroupKey) -> None:
        """Have all its members told again why they wait, even if the engine knows nothing new."""
        if roster := self._rosters.get(key):
            roster.memory.awaited = ""
            self._wake(key)

    def resume(self) -> None:
        """Gangs that the last leader left partly bound go ahead of other pods of their priority."""
        for roster in self._rosters.values():
            roster.review_urgency(taking_over=True)

    def start_afresh(self) -> None:
        self.reservations = Reservations(self._cache, self._wake)
        for roster in self._rosters.values():
            roster.drop_decision()
            roster.memory = Memory()

    def setback(self, uid: str, node_name: str = "") -> None:
        """A member met an error, and is backing off. `node_name` is where it was to be bound."""
        if (roster := self._roster_of.get(uid)) is None:
            return
        memory, waiting, glance = roster.memory, roster.members[uid], roster.glance(FEW)
        memory.told.pop(uid, None)
        if not glance.missing:
            return
        memory.rest_until = max(memory.rest_until, waiting.backoff_ends)
        roster.review_urgency()
        self.remnants.watch_start(roster)
        if node_name and glance.placed_or_done and self._cluster.clock() < memory.keep_until:
            self._cache.nominate(waiting.pod, node_name, Purpose.RETRY)
        elif node_name:
            for pod in self._cluster.nominations.of_purpose(Purpose.RETRY):
                if pod.uid in roster.members:
                    self._cache.nominate(pod, "")

    def attempt(self, waiting: QueuedPodInfo, now: float) -> Decision | bool:
        """The decision on the pod's gang, new or resumed.

        True if the gang needed none for now. False if the pod is to be tried by itself.
        """
        if (roster := self._roster_of.get(waiting.pod.uid)) is None:
            return False
        if roster.key[:2] in self._cluster.groups.keys.moving:
            self._queue.put_back(waiting)
            self._queue.set_aside(waiting, now + _WHILE_MEMBERS_MOVE)
            return True
        if (glance := roster.glance()).whole:
            if self._may_be_of_another_job(waiting, now):
                self._queue.put_back(waiting)
                self._queue.set_aside(waiting, waiting.arrived + _UNTIL_ITS_PEERS_EXIST)
                return True
            self._disband(roster, now)
            return False
        self.reservations.forget(
            waiting.pod.uid, served=True
        )  # It may have reserved as a spare member.
        # So that it comes up again if the decision is suspended.
        self._queue.put_back(waiting)
        if roster.decision and roster.decision.may_resume(glance):
            roster.decision.resume()
            return roster.decision
        roster.drop_decision()
        # Each member that arrives comes by here, so only a decision may look at them all.
        awaited = roster.surely_awaits(glance)
        if not awaited and now < roster.memory.rest_until:
            self._queue.set_aside(waiting, roster.memory.rest_until)
            return True
        if not (awaited := awaited or (gang := roster.gang()).why_not_ready()):
            if tried := within_the_limit(gang):
                roster.decision = decision = Decision(gang, self._placer, now)
                turns = self.reservations.turns_of(gang.key, tried.waiting)
                deciding = Deciding(self._cache, turns, self._notice_for, roster, decision)
                decision.work = deciding.run(tried, waiting.pod)
                return decision
            awaited = f"{gang}: {_TOO_LARGE}"
        self.reservations.withdraw(roster.key)
        Outcome(self._cache, roster, now).wait(waiting.pod, awaited)
        return True

    def decided(self, decision: Decision) -> None:
        roster = self._rosters[decision.gang.key]
        roster.drop_decision()
        self.vacancies.recount(roster.key)
        self.remnants.watch_start(roster)

    @property
    def _placer(self) -> Placer:
        """A new one, since each keeps the trials of one decision."""
        return Placer(self._cluster, self._cache.framework_for, self._random, self._cache.others)

    def _may_be_of_another_job(self, waiting: QueuedPodInfo, now: float) -> bool:
        """Whether it seems a spare member only because its Job is unknown and its peers late."""
        groups, group = self._cluster.groups, waiting.pod.spec.group
        if not (group and group.job) or now >= waiting.arrived + _UNTIL_ITS_PEERS_EXIST:
            return False
        return group.owner not in groups.progress.jobs and groups.keys.jobs_named(group.key[:2]) > 1

    def _notice_for(self, pod: Pod) -> str:
        return self.reservations.notice_for(pod) or self.vacancies.notice_for(pod)

    def _wake(self, claimant: Claimant) -> None:
        """One member is enough to find out how a gang stands now."""
        if not isinstance(claimant, str):
            roster = self._rosters.get(claimant)
            claimant = pod.uid if roster and (pod := roster.spokesman()) else ""
        self._queue.wake([claimant], MEMBER_EVENT, self._cluster.clock())

    def _disband(self, roster: Roster, now: float) -> None:
        """The gang is whole, so the members that waited with it go one by one."""
        roster.drop_decision()
        roster.set_urgent(urgent=False)
        self.vacancies.recount(roster.key)
        self.reservations.forget(roster.key, served=True)
        self.remnants.forget_start(roster.key)
        self._queue.wake(roster.memory.told, MEMBER_EVENT, now)
        roster.memory.told, roster.memory.awaited = {}, ""
