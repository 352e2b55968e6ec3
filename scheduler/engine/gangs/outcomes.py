"""What a gang's result does to its members: each is assumed, marked unschedulable or backed off."""

import math

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.eviction_orders import evict
from scheduler.engine.gangs.cycle import GangDoesNotFit
from scheduler.engine.gangs.followers import leader_of
from scheduler.engine.gangs.gang import Gang, timeout_of
from scheduler.engine.gangs.group_state import MemberCondition, PodGroupState
from scheduler.engine.gangs.min_resources import with_members_to_come
from scheduler.engine.gangs.preemption import GangPlan
from scheduler.engine.gangs.queueing_hints import MEMBER_EVENT, rejectors_for
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    UNSCHEDULABLE,
    WAITING_FOR_GANG,
    WAITING_FOR_QUOTA,
    MarkUnschedulable,
)
from scheduler.engine.preemption.evictions import seconds_until_overdue
from scheduler.engine.preemption.search import NoPlan
from scheduler.engine.queue.unschedulable import TIMER_ONLY
from scheduler.framework.teams import QuotaStatus
from scheduler.model.pod import Pod
from scheduler.state.nominations import Purpose
from scheduler.state.trial import Trial

#: A gang that does not fit backs off this many times as long as its decision took, or a large one
#: that every passing pod wakes would leave no time for the others. A decision that was paused
#: can seem to take any time, hence the bound in seconds.
_BACKOFF_FACTOR, _LONGEST_BACKOFF = 4, 30.0
#: A large gang's messages are rewritten at most this often, in members a second.
_MARKS_A_SECOND, _LARGE = 20, 32
#: Arbitrary: seconds after which members that gave way to their lesser peers come up anyway.
_DEFERRAL = 10.0


class GangOutcome:
    """The ways to end one decision, which began at `started`."""

    def __init__(self, cache: SchedulerCache, state: PodGroupState, started: float) -> None:
        self._cache, self._queue = cache, cache.queue
        self._state, self._attempts = state, state.attempts
        self._started, self._now = started, cache.cluster.clock()

    def wait(self, pod: Pod, why: str) -> None:
        """Report why the gang cannot be tried yet: on one pod, or on all if the reason is new."""
        news, self._attempts.not_ready = why != self._attempts.not_ready, why
        self._state.followers.replace(self._state.key)
        for each in self._state.gang().waiting if news else [pod]:
            info = self._queue.take(each.uid, self._now)
            self._cache.nominate(each, "")
            self._queue.add_unschedulable(info, TIMER_ONLY, self._now, math.inf)
            attempt = info.attempt(self._now, self._now)
            self._cache.outbox.append(MarkUnschedulable(each, WAITING_FOR_GANG, why, attempt))
            self._attempts.last_condition[each.uid] = MemberCondition(WAITING_FOR_GANG, "", why)

    def place(self, gang: Gang, tried: Gang, found: dict[str, str]) -> None:
        """Assume the members that have a node in `found`, by UID, and release the others.

        The placeholders in `tried` keep theirs for a while.
        """
        attempts, followers, now = self._attempts, self._state.followers, self._now
        until = now + timeout_of(gang.pod_group, self._state.args(gang))
        if not gang.placed_or_done or not attempts.keep_room_until:
            attempts.keep_room_until = until
        nodes = {uid: node_name for uid, node_name in found.items() if leader_of(uid) == uid}
        followers.hand_over(gang.key, [(p, nodes[p.uid]) for p in gang.waiting if p.uid in nodes])
        followers.expect(gang.key, tried.waiting, found, until)
        self._forget_conditions()
        began = self._share_of_the_time(len(nodes))
        taken = [(self._queue.take(uid, self._started), node) for uid, node in nodes.items()]
        self._cache.assume_together([(w, node, w.attempt(began, now, now)) for w, node in taken])
        # The rest go one by one from now on.
        rest = [pod for pod in gang.waiting if pod.uid not in nodes]
        for pod in rest:
            self._cache.nominate(pod, "")
        self._queue.wake((pod.uid for pod in rest), MEMBER_EVENT, now)

    def defer(self, gang: Gang, priority: int) -> None:
        """Postpone the members above this priority, so that the others bring the gang up again."""
        for pod in gang.waiting:
            if pod.spec.priority > priority:
                self._queue.postpone(self._state.members[pod.uid], self._now + _DEFERRAL)
            else:
                self._queue.wake([pod.uid], MEMBER_EVENT, self._now)

    def reject(self, gang: Gang, result: GangDoesNotFit, notice: str) -> None:
        """Mark the members unschedulable, and hold room or evict. `notice` ends each message."""
        attempts, plan = self._attempts, result.plan
        attempts.not_ready = ""
        backoff = _BACKOFF_FACTOR * (self._now - self._started)
        attempts.backoff_until = self._now + min(backoff, _LONGEST_BACKOFF)
        members = [self._queue.take(pod.uid, self._started) for pod in gang.waiting]
        held = plan.nodes if isinstance(plan, GangPlan) else result.reservation
        purpose = Purpose.PREEMPTION if isinstance(plan, GangPlan) else Purpose.RESERVATION
        entitled_to = result.tried.entitled_to
        for pod in gang.waiting:
            self._cache.nominate(pod.as_entitled(entitled_to), held.get(pod.uid, ""), purpose)
        # Followers that exist now hold room in their own name.
        followers = self._state.followers
        followers.hand_over(gang.key, [(p, held[p.uid]) for p in gang.waiting if p.uid in held])
        followers.replace(gang.key, result.tried.waiting, held, purpose)
        job, spare = _job_of(gang, result.tried)
        if not (held or result.layout.failures):  # It was its `minResources` that did not fit.
            job = with_members_to_come(self._cache.framework_for(job[0]), result.tried)
        quota = self._cache.teams.status(job, spare)
        retry_in = min(result.retry_in, quota.retry_in, self._report(gang, result, quota, notice))
        if isinstance(plan, GangPlan):
            grace = self._cache.framework_for(gang.waiting[0]).profile.max_grace_period
            victims, cluster = [pod for pod, _ in plan.victims], self._cache.cluster
            retry_in = min(retry_in, seconds_until_overdue(cluster, held.values(), victims, grace))
        rejectors = rejectors_for(self._cache, gang, result)
        with Trial(self._cache.cluster) as trial:
            # Queueing a pod looks at every nominated pod, and members do not wait for each other.
            for uid in held:
                trial.withdraw_nomination(uid)
            for info, its_own in zip(members, rejectors, strict=True):
                tried = info.pod.as_entitled(entitled_to)
                self._queue.add_unschedulable(info, its_own, self._now, retry_in, tried)
        if isinstance(plan, GangPlan):
            self._state.history.planned = tuple(plan.nodes)
            infos = self._state.members
            evict(self._cache, [(pod, infos[leader_of(uid)]) for pod, uid in plan.victims])
        elif isinstance(plan, NoPlan) and self._state.history.spared:
            # Those are the only possible victims, so try them again after a while.
            self._state.history.spared = frozenset()
            attempts.backoff_until = members[0].backoff_ends
            self._queue.postpone(members[0], attempts.backoff_until)
        self._cache.teams.wait(job, spare)

    def fail(self, gang: Gang, error: Exception) -> None:
        """Back off every member after an exception."""
        self._forget_conditions()
        self._state.followers.replace(gang.key)
        began = self._share_of_the_time(len(gang.waiting))
        for pod in gang.waiting:
            info = self._queue.take(pod.uid, self._started)
            self._cache.attempt_failed(info, error, began)
            self._attempts.backoff_until = info.backoff_ends

    def _report(self, gang: Gang, result: GangDoesNotFit, quota: QuotaStatus, notice: str) -> float:
        """Report each member. Return the seconds after which to retry if a message was put off."""
        members, attempts, plan, now = gang.waiting, self._attempts, result.plan, self._now
        placeable = sum(not pod.spec.unsupported for pod in members)
        nodes_help = placeable + sum(gang.followers.values()) >= gang.missing
        # A reservation is no nomination: autoscalers would take the gang to be provided for.
        nominated = plan.nodes if isinstance(plan, GangPlan) else {}
        quiet = len(members) > _LARGE and now < attempts.throttled_until
        began, put_off = self._share_of_the_time(len(members)), False
        for pod in members:
            message = " ".join(filter(None, (result.message_for(pod), quota.sentence, notice)))
            reason = UNSCHEDULABLE if nodes_help and not pod.spec.unsupported else SCHEDULER_ERROR
            if reason == UNSCHEDULABLE and pod.uid in quota.past_limit:
                reason = WAITING_FOR_QUOTA
            new = MemberCondition(reason, nominated.get(pod.uid, ""), message)
            old = attempts.last_condition.get(pod.uid)
            # One member always speaks, so that the decision and its preemption are counted.
            if quiet and pod is not members[0] and old and old._replace(message=message) == new:
                put_off |= old != new
                continue
            attempts.last_condition[pod.uid] = new
            attempt = self._state.members[pod.uid].attempt(began, now)
            tried = plan is not None and pod is members[0]
            mark = MarkUnschedulable(pod, new.reason, message, attempt, new.nominated_node, tried)
            self._cache.outbox.append(mark)
        if not quiet:
            attempts.throttled_until = now + len(members) / _MARKS_A_SECOND
        return attempts.throttled_until - now if put_off else math.inf

    def _share_of_the_time(self, members: int) -> float:
        """Return a start time for each member's attempt, such that all add up to the decision."""
        return self._now - (self._now - self._started) / members

    def _forget_conditions(self) -> None:
        self._attempts.last_condition.clear()
        self._attempts.not_ready = ""


def _job_of(gang: Gang, tried: Gang) -> tuple[list[Pod], list[Pod]]:
    """Return the members that a gang needs, as they were tried, and its other waiting ones."""
    needed = tried.needed
    uids = {pod.uid for pod in needed}
    return needed, [pod for pod in gang.waiting if pod.uid not in uids]
