"""Gangs from one decision to the next: who waits in them, and what a verdict leads to."""

import math
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from scheduler.engine.chance import ChanceToPreempt
from scheduler.engine.evictions import History
from scheduler.engine.gangs.cycle import GangDoesNotFit, GangFits, run_gang_cycle
from scheduler.engine.gangs.gang import Gang, timeout_of
from scheduler.engine.gangs.layout import Placer, Work
from scheduler.engine.gangs.making_room import GangPlan
from scheduler.engine.gangs.turns import Rank, Turns
from scheduler.engine.gangs.waking import AnyFilter, AnyRoom
from scheduler.engine.instructions import UNSCHEDULABLE, WAITING_FOR_GANG, MarkUnschedulable
from scheduler.engine.ledger import Ledger
from scheduler.engine.parked import NOTHING_BUT_TIME, Cause
from scheduler.engine.preemption import NoPlan
from scheduler.engine.queue import Waiting
from scheduler.model.config.settings import GangArgs
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, PodChange, event_name
from scheduler.state.trial import Trial

#: A gang that does not fit rests this many times as long as its decision took, or a large one
#: that every passing pod wakes would leave no time for the others.
_REST = 4
#: A large gang's conditions are rewritten at most this often, in members a second.
_MARKS_A_SECOND, _LARGE = 20, 32
_EVENT = "GangMemberUpdate"


@dataclass(slots=True)
class _State:
    #: The members that the API server does not show on a node, by UID.
    members: dict[str, Waiting] = field(default_factory=dict)
    history: History = field(default_factory=History)
    rest_until: float = 0.0
    #: Until when a member whose Binding is refused keeps its room.
    keep_until: float = 0.0
    #: The reason and the nominated node that each member was last given, by UID.
    told: dict[str, tuple[str, str]] = field(default_factory=dict)
    told_why: str = ""
    quiet_until: float = 0.0


class Gangs:
    """Members wait in the ordinary queue. Whichever comes up first brings all the others."""

    def __init__(self, ledger: Ledger, random: Random) -> None:
        self._ledger, self._cluster, self._queue = ledger, ledger.cluster, ledger.queue
        self._placer = Placer(ledger.cluster, ledger.framework_for, random)
        self._states: dict[GroupKey, _State] = {}
        self._key_of: dict[str, GroupKey] = {}
        self._turns = Turns()
        self._latest: GroupKey | None = None

    @property
    def reserving(self) -> GroupKey | None:
        return self._turns.current.key if self._turns.current else None

    def is_deciding_on(self, uid: str) -> bool:
        """Whether the pod is in the gang of the latest attempt."""
        return uid in self._key_of and self._key_of[uid] == self._latest

    def join(self, waiting: Waiting) -> None:
        """A pod of Berth's arrived or changed. Its label may have come, gone or moved it."""
        pod = waiting.pod
        on = pod.spec.group and self._ledger.framework_for(pod).profile.gangs
        key = pod.spec.group.key if on and pod.spec.group else None
        if self._key_of.get(pod.uid, key) != key:
            self.leave(pod.uid)
            waiting.preemptions = History()
        if key:
            state = self._states.setdefault(key, _State())
            self._key_of[pod.uid], state.members[pod.uid] = key, waiting
            waiting.preemptions = state.history

    def leave(self, uid: str) -> None:
        if (key := self._key_of.pop(uid, None)) is None:
            return
        state = self._states[key]
        del state.members[uid]
        state.told.pop(uid, None)
        if not state.members:
            del self._states[key]
            self._turns.forget(key)
        if self._turns.current and uid in self._turns.current.nodes:
            self._end_turn()
        if uid not in self._ledger.assumed:
            # The others may now be too few, and one is enough to find out.
            parked = (each for each in state.members if each in self._queue.parked)
            self._queue.wake(islice(parked, 1), _EVENT, self._cluster.clock())

    def reconsider(self, key: GroupKey) -> None:
        """Its terms changed, or a member was placed or finished without Berth's doing."""
        if state := self._states.get(key):
            self._queue.wake(state.members, _EVENT, self._cluster.clock())

    def resume(self) -> None:
        """Gangs that the last leader left partly bound go ahead of other pods of their priority."""
        for key, state in self._states.items():
            if self._pending(state) and (gang := self._gang(key)).settled and gang.missing:
                for pod in gang.waiting:
                    self._queue.promote(pod.uid)

    def start_afresh(self) -> None:
        self._turns = Turns()
        for key, state in self._states.items():
            self._states[key] = _State(state.members, state.history)

    def setback(self, uid: str, node_name: str = "") -> None:
        """A member met an error, and is backing off. `node_name` is where it was to be bound."""
        if (key := self._key_of.get(uid)) is None:
            return
        state, ledger = self._states[key], self._ledger
        waiting, gang = state.members[uid], self._gang(key)
        state.told.pop(uid, None)
        if gang.missing:
            state.rest_until = max(state.rest_until, waiting.backoff_ends)
            if node_name and gang.settled and self._cluster.clock() < state.keep_until:
                ledger.nominate(waiting.pod, node_name)
            elif node_name:
                for pod in gang.waiting:
                    ledger.nominate(pod, "")

    def reservation_notice(self, pod: Pod) -> str:
        """A sentence for a pod that fits only where room is reserved. Otherwise empty."""
        turn = self._turns.current
        if turn is None or self._key_of.get(pod.uid) == turn.key:
            return ""
        return turn.notice_for(pod) if turn.holds_back(self._ledger.framework_for(pod), pod) else ""

    def notice(self, change: Change) -> None:
        """Wake the pods that freed room would help but for its reservation, so that they say so."""
        turn = self._turns.current
        gone = change.departed if turn and isinstance(change, PodChange) else None
        if turn and gone and gone.node_name in turn.nodes.values():
            with Trial(self._cluster) as trial:
                trial.withdraw_all_nominations()
                helped = self._queue.parked.helped_by(change)
            self._queue.wake(helped, event_name(change), self._cluster.clock())

    def attempt(self, waiting: Waiting, now: float) -> Work[None] | None:
        """The decision on the pod's gang. None if it has none, or one that is whole."""
        if (key := self._key_of.get(waiting.pod.uid)) is None:
            return None
        self._latest = key
        state, gang = self._states[key], self._gang(key)
        if gang.whole:
            if self.reserving == key:
                self._end_turn()
            return None
        # So that it comes up again if the decision is interrupted.
        self._queue.put_back(waiting)
        return self._decide(gang, state, waiting, now)

    def _decide(self, gang: Gang, state: _State, first: Waiting, started: float) -> Work[None]:
        if awaited := gang.what_it_awaits():
            return self._wait(gang, state, first.pod, awaited, started)
        if started < state.rest_until:
            for pod in gang.waiting:
                self._queue.set_aside(state.members[pod.uid], state.rest_until)
            return None
        args, rank = self._args(gang), self._rank(gang, state)
        if (turn := self._turns.current) and turn.ends <= started:
            self._end_turn()
        due_in = self._turns.due_in(gang, rank, args, started)
        reserve = not due_in and self._turns.is_open_to(gang.key, rank)
        outranked = self._turns.current if reserve and self.reserving != gang.key else None
        try:
            with Trial(self._cluster) as trial:
                for uid in outranked.nodes if outranked else ():
                    trial.withdraw_nomination(uid)
                verdict = yield from run_gang_cycle(
                    self._placer, gang, history=state.history, reserve=reserve
                )
        except Exception as error:  # Whatever is wrong with this gang must not stop the others.
            return self._failed(gang, state, error, started)
        if isinstance(verdict, GangFits) or isinstance(verdict.plan, GangPlan):
            if outranked or self.reserving == gang.key:
                self._end_turn()
        elif verdict.reservation:
            if outranked:
                self._end_turn()
            left = self._turns.grant(gang, rank, verdict.reservation, args, started)
            verdict.retry_in = min(verdict.retry_in, left)
        else:
            if self.reserving == gang.key:
                self._end_turn()
            if due_in:
                verdict.retry_in = min(verdict.retry_in, due_in)
            elif not reserve:
                self._turns.next.add(gang.key)
        if isinstance(verdict, GangFits):
            return self._place(gang, state, verdict, started)
        return self._park(gang, state, verdict, started)

    def _wait(self, gang: Gang, state: _State, first: Pod, why: str, now: float) -> None:
        if self.reserving == gang.key:
            self._end_turn()
        told = WAITING_FOR_GANG, ""
        for pod in gang.waiting:
            if pod is first or why != state.told_why or state.told.get(pod.uid) != told:
                waiting = self._queue.take(pod.uid, now)
                self._ledger.nominate(pod, "")
                self._queue.park(waiting, NOTHING_BUT_TIME, now, math.inf)
                attempt = waiting.attempt(now, now)
                self._ledger.outbox.append(MarkUnschedulable(pod, WAITING_FOR_GANG, why, attempt))
                state.told[pod.uid] = told
        state.told_why = why

    def _place(self, gang: Gang, state: _State, verdict: GangFits, started: float) -> None:
        now = self._cluster.clock()
        if not gang.settled or not state.keep_until:
            state.keep_until = now + timeout_of(gang.terms, self._args(gang))
        state.told.clear()
        self._turns.forget(gang.key)
        taken = [(self._queue.take(uid, started), node) for uid, node in verdict.nodes.items()]
        self._ledger.assume_together([(w, node, w.attempt(started, now, now)) for w, node in taken])
        for pod in gang.waiting:
            if pod.uid not in verdict.nodes:
                self._ledger.nominate(pod, "")
        self.reconsider(gang.key)

    def _park(self, gang: Gang, state: _State, verdict: GangDoesNotFit, started: float) -> None:
        ledger, now, plan = self._ledger, self._cluster.clock(), verdict.plan
        planned = plan.nodes if isinstance(plan, GangPlan) else {}
        members = [self._queue.take(pod.uid, started) for pod in gang.waiting]
        for pod in gang.waiting:
            ledger.nominate(pod, planned.get(pod.uid) or verdict.reservation.get(pod.uid, ""))
        stuck = next((p for p in gang.waiting if p.uid in verdict.layout.failures), None)
        notice = self.reservation_notice(stuck) if stuck and not planned else ""
        quiet = len(members) > _LARGE and now < state.quiet_until
        for waiting in members:
            pod = waiting.pod
            self._queue.park(waiting, self._causes(pod, verdict), now, verdict.retry_in)
            told = UNSCHEDULABLE, planned.get(pod.uid, "")
            if not (quiet and state.told.get(pod.uid) == told):
                message = f"{verdict.message_for(pod)} {notice}".rstrip()
                tried = plan is not None and waiting is members[0]
                attempt = waiting.attempt(started, now)
                ledger.outbox.append(
                    MarkUnschedulable(pod, UNSCHEDULABLE, message, attempt, told[1], tried)
                )
                state.told[pod.uid] = told
        if not quiet:
            state.quiet_until = now + len(members) / _MARKS_A_SECOND
        state.rest_until = now + _REST * (now - started)
        if isinstance(plan, GangPlan):
            ledger.evict([(victim, state.members[uid]) for victim, uid in plan.victims])
        elif isinstance(plan, NoPlan) and state.history.spared:
            # Those are the only possible victims, so try them again after a while.
            state.history.spared = frozenset()
            state.rest_until = members[0].backoff_ends
            self._queue.set_aside(members[0], state.rest_until)

    def _causes(self, pod: Pod, verdict: GangDoesNotFit) -> frozenset[Cause]:
        framework, diagnosis = self._ledger.framework_for(pod), verdict.diagnosis_of(pod)
        causes: set[Cause] = {AnyFilter(framework), *(diagnosis.plugins if diagnosis else ())}
        if diagnosis is None or verdict.reservation:
            causes.add(AnyRoom())
        if framework.profile.preemption and not isinstance(verdict.plan, GangPlan):
            causes.add(ChanceToPreempt(framework, pod.spec.priority))
        return frozenset(causes)

    def _failed(self, gang: Gang, state: _State, error: Exception, started: float) -> None:
        if self.reserving == gang.key:
            self._end_turn()
        state.told.clear()
        for pod in gang.waiting:
            waiting = self._queue.take(pod.uid, started)
            self._ledger.attempt_failed(waiting, error, started)
            state.rest_until = waiting.backoff_ends

    def _end_turn(self) -> None:
        turn, self._turns.current = self._turns.current, None
        assert turn is not None
        for nominee in filter(None, map(self._cluster.nominations.get, turn.nodes)):
            self._ledger.nominate(nominee, "")
        waiting, self._turns.next = self._turns.next, set()
        for key in sorted({turn.key, *waiting}):
            self.reconsider(key)

    def _pending(self, state: _State) -> list[Pod]:
        return [w.pod for uid, w in state.members.items() if uid not in self._ledger.assumed]

    def _gang(self, key: GroupKey) -> Gang:
        return Gang.of(self._cluster, self._pending(self._states[key]))

    def _args(self, gang: Gang) -> GangArgs:
        return self._ledger.framework_for(gang.waiting[0]).profile.gang_args

    def _rank(self, gang: Gang, state: _State) -> Rank:
        births = sorted(pod.created or state.members[pod.uid].arrived for pod in gang.waiting)
        return -gang.priority, births[gang.missing - 1]
