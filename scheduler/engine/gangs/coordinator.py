"""The engine's entry to gangs: which events concern them, and when one is decided."""

from random import Random

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.decision import GangAttempt
from scheduler.engine.gangs.decision_runner import MOST_SIZE, DecisionRunner, within_the_limit
from scheduler.engine.gangs.follower_room import FollowerRoom
from scheduler.engine.gangs.group_state import SAMPLE_SIZE, GangAttemptState, PodGroupState
from scheduler.engine.gangs.layout import Placer
from scheduler.engine.gangs.lost_members import LostMembers
from scheduler.engine.gangs.nominations import RoomReservations
from scheduler.engine.gangs.outcomes import GangOutcome
from scheduler.engine.gangs.partial_gangs import PartialGangs
from scheduler.engine.gangs.queueing_hints import MEMBER_EVENT
from scheduler.engine.gangs.reservation_queue import Requester
from scheduler.engine.gangs.single_pod import SinglePodReservation, reserve_for_single_pod
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.model import limits
from scheduler.model.groups import GroupKey, GroupRecord
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, GroupChange, PodChange
from scheduler.state.nominations import Purpose

#: Seconds for which a member is put off while pods of its gang's name change gangs, or its Job
#: is yet to come on the watch.
_WHILE_MEMBERS_MOVE = 0.1
#: Seconds that a Job controller takes to create a Job's pods.
_UNTIL_ITS_PEERS_EXIST = 5.0
_TOO_LARGE = (
    f"the members that it needs have more than {MOST_SIZE:,} {limits.SIZE_UNITS} in all, "
    "which is Berth's limit."
)


class GangCoordinator:
    """The state of all gangs. Members wait in the ordinary queue, and the first brings the rest."""

    def __init__(self, cache: SchedulerCache, random: Random) -> None:
        self._cache, self._cluster, self._queue = cache, cache.cluster, cache.queue
        self._random = random
        self._states: dict[GroupKey, PodGroupState] = {}
        self._state_of: dict[str, PodGroupState] = {}
        self.reservations = RoomReservations(cache, self._wake)
        self.lost_members = LostMembers(cache)
        self.followers = FollowerRoom(cache)
        self.partial_gangs = PartialGangs(cache, self._states.get)

    @property
    def due(self) -> float:
        """When `review` next has work."""
        return min(self.reservations.due, self.partial_gangs.due)

    def review(self, now: float) -> None:
        """End the reservations, and evict the partial gangs, whose time is up."""
        self.reservations.review(now)
        self.partial_gangs.review(now)

    def reserve_for_single_pod(self, info: QueuedPodInfo, tried: Pod) -> SinglePodReservation:
        """Reserve room, if it may, for a pod that was tried alone and cannot fit or preempt."""
        reserved = reserve_for_single_pod(self._placer, self.reservations, info, tried)
        notice = reserved.notice or self._notice_for(tried)
        return reserved._replace(notice=notice) if notice else reserved

    def join(self, info: QueuedPodInfo) -> None:
        """Put a pod that arrived or changed into the gang that its label names now, if any."""
        pod = info.pod
        group = pod.spec.group if self._cache.framework_for(pod).profile.gangs else None
        if (old := self._state_of.get(pod.uid)) and not (group and group.key == old.key):
            self.leave(pod.uid)
            self._cache.nominate(pod, "")
            self._cache.withdraw_from_batch(pod.uid)
        if not group:
            return
        if group.key not in self._states:
            self._states[group.key] = PodGroupState(
                group.key, self._cache, self.lost_members, self.followers
            )
        state, new = self._states[group.key], pod.uid not in self._state_of
        if state.decision and state.decision.is_invalidated_by(pod, exists=True):
            state.drop_decision()
        self._state_of[pod.uid] = state
        state.add(info, group)
        if new:
            self.reservations.forget(pod.uid, served=True)
            state.review_urgency()

    def leave(self, uid: str) -> None:
        """Take a pod out of its gang, because it no longer waits or has changed gangs."""
        self.reservations.forget(uid)
        if (state := self._state_of.pop(uid, None)) is None:
            return
        if state.decision and uid in state.decision.members:
            state.drop_decision()
        state.remove(uid)
        self.lost_members.recount(state.key)  # It may have been assumed, and forgotten since.
        if state.key in self.followers.by_gang and not self._cluster.pods.get(uid):
            self.followers.leader_gone(state.key, uid)
        if not state.members:
            del self._states[state.key]
            self.reservations.forget(state.key)
            self.partial_gangs.forget_start(state.key)
        elif any(uid in each.uids for each in self.reservations.current):
            self.reservations.withdraw(state.key)
        elif uid not in self._cache.assumed:
            self._wake(state.key)

    def observe(self, change: Change | None) -> None:
        """Take in a change to the cluster, which may alter a gang's PodGroup or members."""
        if change is None:
            return
        if isinstance(change, PodChange):
            old, new = change
            if old and old.spec.group and (not new or new.terminating):
                self.lost_members.member_going(new or old, gone=new is None)
            stays_in = new.spec.group if new and not new.terminating else None
            if old and (group := old.spec.group) and group.leads and group != stays_in:
                self.followers.leader_gone(group.key, old.uid)
        if (self._states or self.lost_members) and isinstance(change, PodChange | GroupChange):
            self.recount(change.old)
            self.recount(change.new)
        self.reservations.wake_held_back(change)

    def recount(self, record: Pod | GroupRecord | None) -> None:
        """Review the gangs for which a record has begun or ceased to count."""
        if not (self._states or self.lost_members):
            return
        for key in self._cluster.groups.gangs_of(record):
            self.lost_members.recount(key)
            if state := self._states.get(key):
                state.review_urgency()
                self._wake(key)

    def reconsider(self, key: GroupKey) -> None:
        """Report again why a gang's members wait, even if nothing has changed."""
        if state := self._states.get(key):
            state.attempts.not_ready = ""
            self._wake(key)

    def resume(self) -> None:
        """Put gangs that the last leader left partly bound ahead of pods of their priority."""
        for state in self._states.values():
            state.review_urgency(taking_over=True)
        self.followers.resume(self._placer)

    def reset(self) -> None:
        """Forget all reservations, decisions under way and earlier attempts."""
        self.reservations = RoomReservations(self._cache, self._wake)
        for key in list(self.followers.by_gang):
            self.followers.release(key)
        for state in self._states.values():
            state.drop_decision()
            state.attempts = GangAttemptState()

    def member_failed(self, uid: str, node_name: str = "") -> None:
        """Take in that a member met an error and backs off. `node_name` is where it was assumed."""
        if (state := self._state_of.get(uid)) is None:
            return
        attempts, info, sample = state.attempts, state.members[uid], state.sample(SAMPLE_SIZE)
        attempts.last_condition.pop(uid, None)
        if not sample.short:
            return
        attempts.backoff_until = max(attempts.backoff_until, info.backoff_ends)
        state.review_urgency()
        self.partial_gangs.watch_start(state)
        if node_name and sample.placed_or_done and self._cluster.clock() < attempts.keep_room_until:
            self._cache.nominate(self._cache.as_entitled(info.pod), node_name, Purpose.RETRY)
        elif node_name:
            for pod in self._cluster.nominations.of_purpose(Purpose.RETRY):
                if pod.uid in state.members:
                    self._cache.nominate(pod, "")

    def attempt(self, info: QueuedPodInfo, now: float) -> GangAttempt | bool:
        """Start or resume the decision on a pod's gang, and return it.

        Return True if the gang cannot be decided now, and False if the pod is to be tried alone.
        """
        if (state := self._state_of.get(info.pod.uid)) is None and not info.pod.spec.gang_owner:
            return False
        moving = state and state.key.pod_group in self._cluster.groups.keys.moving
        if moving or self._awaits_its_owner(info, now):
            self._queue.put_back(info)
            self._queue.postpone(info, now + _WHILE_MEMBERS_MOVE)
            return True
        if state is None:
            return False
        if (sample := state.sample()).whole:
            if self._may_be_of_another_job(info, now):
                self._queue.put_back(info)
                self._queue.postpone(info, info.arrived + _UNTIL_ITS_PEERS_EXIST)
                return True
            self._schedule_individually(state, now)
            return False
        # It may have reserved as a spare member.
        self.reservations.forget(info.pod.uid, served=True)
        # So that it comes up again if the decision is suspended.
        self._queue.put_back(info)
        if state.decision and state.decision.may_resume(sample):
            state.decision.resume()
            return state.decision
        state.drop_decision()
        # Each member that arrives comes by here, so only a decision may look at them all.
        not_ready = state.why_surely_not_ready(sample)
        if not not_ready and now < state.attempts.backoff_until:
            self._queue.postpone(info, state.attempts.backoff_until)
            return True
        if not (not_ready := not_ready or (gang := state.gang()).why_not_ready()):
            if tried := within_the_limit(gang):
                state.decision = decision = GangAttempt(gang, self._placer, now)
                nominations = self.reservations.nominations_for(gang.key, tried.waiting)
                runner = DecisionRunner(self._cache, nominations, self._notice_for, state, decision)
                decision.work = runner.run(tried, info.pod)
                return decision
            not_ready = f"{gang}: {_TOO_LARGE}"
        self.reservations.withdraw(state.key)
        GangOutcome(self._cache, state, now).wait(info.pod, not_ready)
        return True

    def decided(self, decision: GangAttempt) -> None:
        """Clean up after a decision that is over."""
        state = self._states[decision.gang.key]
        state.drop_decision()
        self.lost_members.recount(state.key)
        self.partial_gangs.watch_start(state)

    @property
    def _placer(self) -> Placer:
        """A new `Placer`, since each keeps the trials of one decision."""
        return Placer(self._cluster, self._cache.framework_for, self._random, self._cache.others)

    def _may_be_of_another_job(self, info: QueuedPodInfo, now: float) -> bool:
        """Return whether it seems spare only because its Job is unknown and its peers late."""
        groups, group = self._cluster.groups, info.pod.spec.group
        if not (group and group.job_may_be_a_gang) or now >= info.arrived + _UNTIL_ITS_PEERS_EXIST:
            return False
        return (
            group.owner not in groups.progress.jobs
            and groups.keys.jobs_named(group.key.pod_group) > 1
        )

    def _awaits_its_owner(self, info: QueuedPodInfo, now: float) -> bool:
        """Return whether its controller, which tells of its peers, is yet to come on the watch."""
        pod, group = info.pod, info.pod.spec.group
        if now >= info.arrived + _UNTIL_ITS_PEERS_EXIST:
            return False
        if pod.spec.gang_owner and not self._cluster.gang_owner_of(pod):
            return True
        if not (group and group.job and (group.leads or group.starts_with_its_job)):
            return False
        return group.owner not in self._cluster.groups.progress.jobs

    def _notice_for(self, pod: Pod) -> str:
        keepers = self.reservations, self.lost_members.room, self.followers
        return next(filter(None, (each.notice_for(pod) for each in keepers)), "")

    def _wake(self, requester: Requester) -> None:
        """Wake a pod, or one member of a gang, which is enough to have the whole gang decided."""
        if not isinstance(requester, str):
            state = self._states.get(requester)
            requester = pod.uid if state and (pod := state.first_ungated_member()) else ""
        self._queue.wake([requester], MEMBER_EVENT, self._cluster.clock())

    def _schedule_individually(self, state: PodGroupState, now: float) -> None:
        """Wake the members that waited with a gang that is now whole, to go one by one."""
        state.drop_decision()
        state.set_urgent(urgent=False)
        self.lost_members.recount(state.key)
        self.reservations.forget(state.key, served=True)
        self.partial_gangs.forget_start(state.key)
        self._queue.wake(state.attempts.last_condition, MEMBER_EVENT, now)
        state.attempts.last_condition, state.attempts.not_ready = {}, ""
