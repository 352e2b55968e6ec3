"""What a gang's verdict does to its members: each is assumed, parked or backed off, and told."""

import math

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.cycle import GangDoesNotFit
from scheduler.engine.gangs.gang import Gang, timeout_of
from scheduler.engine.gangs.group_state import Roster, Told
from scheduler.engine.gangs.preemption import GangPlan
from scheduler.engine.gangs.queueing_hints import MEMBER_EVENT, causes_for
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    UNSCHEDULABLE,
    WAITING_FOR_GANG,
    MarkUnschedulable,
)
from scheduler.engine.preemption.evictions import seconds_until_overdue
from scheduler.engine.preemption.orders import evict
from scheduler.engine.preemption.search import NoPlan
from scheduler.engine.queue.unschedulable import NOTHING_BUT_TIME
from scheduler.model.pod import Pod
from scheduler.state.nominations import Purpose
from scheduler.state.trial import Trial

#: A gang that does not fit rests this many times as long as its decision took, or a large one
#: that every passing pod wakes would leave no time for the others. A decision that was paused
#: can seem to take any time, hence the bound in seconds.
_REST, _LONGEST_REST = 4, 30.0
#: A large gang's messages are rewritten at most this often, in members a second.
_MARKS_A_SECOND, _LARGE = 20, 32
#: Arbitrary: seconds after which members that gave way to their lesser peers come up anyway.
_DEFERRAL = 10.0


class Outcome:
    """The end of one decision, which began at `started`."""

    def __init__(self, cache: SchedulerCache, roster: Roster, started: float) -> None:
        self._cache, self._queue = cache, cache.queue
        self._roster, self._memory = roster, roster.memory
        self._started, self._now = started, cache.cluster.clock()

    def wait(self, pod: Pod, why: str) -> None:
        """The gang cannot be tried yet. The other members hear of it only if that is news."""
        news, self._memory.awaited = why != self._memory.awaited, why
        for each in self._roster.gang().waiting if news else [pod]:
            waiting = self._queue.take(each.uid, self._now)
            self._cache.nominate(each, "")
            self._queue.park(waiting, NOTHING_BUT_TIME, self._now, math.inf)
            attempt = waiting.attempt(self._now, self._now)
            self._cache.outbox.append(MarkUnschedulable(each, WAITING_FOR_GANG, why, attempt))
            self._memory.told[each.uid] = Told(WAITING_FOR_GANG, "", why)

    def place(self, gang: Gang, nodes: dict[str, str]) -> None:
        memory, now = self._memory, self._now
        if not gang.placed_or_done or not memory.keep_until:
            memory.keep_until = now + timeout_of(gang.pod_group, self._roster.args(gang))
        self._forget_what_was_told()
        began = self._share_of_the_time(len(nodes))
        taken = [(self._queue.take(uid, self._started), node) for uid, node in nodes.items()]
        self._cache.assume_together([(w, node, w.attempt(began, now, now)) for w, node in taken])
        # The rest go one by one from now on.
        rest = [pod for pod in gang.waiting if pod.uid not in nodes]
        for pod in rest:
            self._cache.nominate(pod, "")
        self._queue.wake((pod.uid for pod in rest), MEMBER_EVENT, now)

    def defer(self, gang: Gang, priority: int) -> None:
        """Leave it to the members of this priority to bring the gang up again."""
        for pod in gang.waiting:
            if pod.spec.priority > priority:
                self._queue.set_aside(self._roster.members[pod.uid], self._now + _DEFERRAL)
            else:
                self._queue.wake([pod.uid], MEMBER_EVENT, self._now)

    def park(self, gang: Gang, verdict: GangDoesNotFit, notice: str) -> None:
        """`notice` is to end each member's message."""
        memory, plan = self._memory, verdict.plan
        memory.awaited = ""
        memory.rest_until = self._now + min(_REST * (self._now - self._started), _LONGEST_REST)
        members = [self._queue.take(pod.uid, self._started) for pod in gang.waiting]
        held = plan.nodes if isinstance(plan, GangPlan) else verdict.reservation
        purpose = Purpose.PREEMPTION if isinstance(plan, GangPlan) else Purpose.RESERVATION
        for pod in gang.waiting:
            self._cache.nominate(pod, held.get(pod.uid, ""), purpose)
        retry_in = min(verdict.retry_in, self._tell(gang, verdict, notice))
        if isinstance(plan, GangPlan):
            grace = self._cache.framework_for(gang.waiting[0]).profile.max_grace_period
            victims, cluster = [pod for pod, _ in plan.victims], self._cache.cluster
            retry_in = min(retry_in, seconds_until_overdue(cluster, held.values(), victims, grace))
        causes = causes_for(self._cache, gang, verdict)
        with Trial(self._cache.cluster) as trial:
            # Filing a pod takes a look at every nominee, and members do not wait for each other.
            for uid in held:
                trial.withdraw_nomination(uid)
            for waiting, its_own in zip(members, causes, strict=True):
                self._queue.park(waiting, its_own, self._now, retry_in)
        if isinstance(plan, GangPlan):
            self._roster.history.planned = tuple(plan.nodes)
            evict(self._cache, [(pod, self._roster.members[uid]) for pod, uid in plan.victims])
        elif isinstance(plan, NoPlan) and self._roster.history.spared:
            # Those are the only possible victims, so try them again after a while.
            self._roster.history.spared = frozenset()
            memory.rest_until = members[0].backoff_ends
            self._queue.set_aside(members[0], memory.rest_until)

    def fail(self, gang: Gang, error: Exception) -> None:
        self._forget_what_was_told()
        began = self._share_of_the_time(len(gang.waiting))
        for pod in gang.waiting:
            waiting = self._queue.take(pod.uid, self._started)
            self._cache.attempt_failed(waiting, error, began)
            self._memory.rest_until = waiting.backoff_ends

    def _tell(self, gang: Gang, verdict: GangDoesNotFit, notice: str) -> float:
        """Return the seconds after which to try again, if a new message had to be put off."""
        members, memory, plan, now = gang.waiting, self._memory, verdict.plan, self._now
        nodes_help = sum(not pod.spec.unsupported for pod in members) >= gang.missing
        # A reservation is no nomination: autoscalers would take the gang to be provided for.
        nominated = plan.nodes if isinstance(plan, GangPlan) else {}
        quiet = len(members) > _LARGE and now < memory.quiet_until
        began, put_off = self._share_of_the_time(len(members)), False
        for pod in members:
            message = f"{verdict.message_for(pod)} {notice}".rstrip()
            reason = UNSCHEDULABLE if nodes_help and not pod.spec.unsupported else SCHEDULER_ERROR
            new = Told(reason, nominated.get(pod.uid, ""), message)
            old = memory.told.get(pod.uid)
            # One member always speaks, so that the decision and its preemption are counted.
            if quiet and pod is not members[0] and old and old._replace(message=message) == new:
                put_off |= old != new
                continue
            memory.told[pod.uid] = new
            attempt = self._roster.members[pod.uid].attempt(began, now)
            tried = plan is not None and pod is members[0]
            self._cache.outbox.append(
                MarkUnschedulable(pod, new.reason, message, attempt, new.nominated_node, tried)
            )
        if not quiet:
            memory.quiet_until = now + len(members) / _MARKS_A_SECOND
        return memory.quiet_until - now if put_off else math.inf

    def _share_of_the_time(self, members: int) -> float:
        """When each member's attempt is to have begun, so that all add up to the decision."""
        return self._now - (self._now - self._started) / members

    def _forget_what_was_told(self) -> None:
        self._memory.told.clear()
        self._memory.awaited = ""
