"""A gang's decision from start to end: the verdict, its turn to reserve, and what comes of both."""

import math
from collections.abc import Callable, Collection
from itertools import accumulate, islice, takewhile

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.cycle import GangDoesNotFit, GangFits, recheck, run_gang_cycle
from scheduler.engine.gangs.decision import Decision
from scheduler.engine.gangs.gang import Gang, timeout_of
from scheduler.engine.gangs.group_state import Roster
from scheduler.engine.gangs.layout import Work
from scheduler.engine.gangs.min_resources import PATIENCE
from scheduler.engine.gangs.nominations import Turns
from scheduler.engine.gangs.outcomes import Outcome
from scheduler.engine.gangs.preemption import GangPlan
from scheduler.engine.gangs.reservation import NominationRequest
from scheduler.engine.gangs.reservation_search import ReservationContext
from scheduler.framework.faults import PluginFaultError
from scheduler.model.groups import gang_name
from scheduler.model.pod import Pod

#: The most that one decision takes on, in `PodSpec.size`. Further members go one by one.
MOST_SIZE = 200_000


def within_the_limit(gang: Gang) -> Gang | None:
    """The gang with as many members as one decision can take. None if those are too few."""
    if sum(pod.spec.size for pod in gang.waiting) <= MOST_SIZE:
        return gang
    members = sorted(gang.waiting, key=lambda pod: (-pod.spec.priority, pod.spec.size))
    count = sum(total <= MOST_SIZE for total in accumulate(pod.spec.size for pod in members))
    return gang._replace(waiting=members[:count]) if count >= gang.missing else None


class Deciding:
    """For a gang that has members enough."""

    def __init__(
        self,
        cache: SchedulerCache,
        turns: Turns,
        notice_for: Callable[[Pod], str],
        roster: Roster,
        decision: Decision,
    ) -> None:
        self._cache, self._turns, self._roster = cache, turns, roster
        self._notice_for = notice_for
        self._decision, self._placer = decision, decision.placer
        self._clock = cache.cluster.clock

    def run(self, tried: Gang, first: Pod) -> Work[None]:
        """`tried` has the members that the decision takes on, and `first` brought it up."""
        while (without := (yield from self._run(tried, first))) is not None:
            tried = without

    def _run(self, tried: Gang, first: Pod) -> Work[Gang | None]:
        """Return the gang without a spare member on which a plugin failed, to be tried again."""
        verdict: GangFits | GangDoesNotFit | None = None
        changes = None
        try:
            # If the cluster changed while the decision was suspended, the verdict is checked.
            while changes != self._cache.changes:
                changes, request = self._cache.changes, self._claim(tried)
                finishing = self._roster.is_finishing(tried)
                yielded = self._turns.yielded_to(request, finishing=finishing)
                its_turn = self._turns.may_reserve(request)
                lapsed, needed = self._turns.lapsed, tried.needed
                reserve = (
                    ReservationContext.of(
                        lapsed, request.framework.profile, needed, request.priority
                    )
                    if its_turn
                    else None
                )
                if (verdict := (yield from self._judge(tried, verdict, yielded, reserve))) is None:
                    return None  # Its members are still in the queue, and bring it up again.
        except Exception as error:  # Whatever is wrong with this gang must not stop the others.
            culprit = error.pod.uid if isinstance(error, PluginFaultError) else ""
            rest = [pod for pod in tried.waiting if pod.uid != culprit]
            if tried.missing <= len(rest) < len(tried.waiting):
                return tried._replace(waiting=rest)
            self._turns.withdraw(tried.key)
            self._outcome().fail(self._gang(), error)
            return None
        if isinstance(verdict, GangDoesNotFit):
            self._park(verdict, request, its_turn=its_turn, yielded=bool(yielded))
        elif verdict:
            # Members past `minMember` have no right to another gang's reserved room.
            nodes = islice(verdict.nodes.items(), tried.missing if yielded else None)
            self._start(dict(nodes), first.spec.priority)
        return None

    def _judge(
        self,
        gang: Gang,
        earlier: GangFits | GangDoesNotFit | None,
        yielded: Collection[str],
        reserve: ReservationContext | None,
    ) -> Work[GangFits | GangDoesNotFit | None]:
        placer, history, since = (
            self._placer,
            self._roster.history,
            self._roster.memory.outbid_since,
        )
        with placer.trial() as trial:
            for uid in (*yielded, *self._roster.vacancies.stand_ins(gang.key)):
                trial.withdraw_nomination(uid)
            if earlier is not None:
                self._decision.finishing = True
                return (yield from recheck(placer, gang, earlier, history))
            patience = PATIENCE if since is None else since + PATIENCE - self._clock()
            return (
                yield from run_gang_cycle(
                    placer, gang, history=history, reserve=reserve, patience=patience
                )
            )

    def _claim(self, gang: Gang) -> NominationRequest:
        roster, born = self._roster, self._roster.born(gang)
        framework = self._cache.framework_for(gang.waiting[0])
        args = framework.profile.gang_args
        due_in, length = math.inf, float(args.reserve_for)
        if length and roster.is_finishing(gang):
            # It idles more than it would reserve, so it need not age.
            due_in, length = 0.0, min(length, timeout_of(gang.pod_group, args))
        elif length:
            due_in = max(0.0, born + args.reserve_after - self._clock())
        key, name = gang.key, gang_name(gang.key)
        return NominationRequest(
            key, key[0], "gang", name, framework, gang.priority, born, due_in, length
        )

    def _start(self, nodes: dict[str, str], priority: int) -> None:
        """The gang came up at `priority`. Its lesser members must not jump the queue with that."""
        gang = self._gang()
        priorities = {pod.uid: pod.spec.priority for pod in gang.waiting}
        needed = list(islice(nodes, gang.missing))
        if (lowest := min(priorities[uid] for uid in needed)) < priority:
            self._outcome().defer(gang, lowest)
            return
        self._turns.forget(gang.key, served=True)
        self._roster.vacancies.release(gang.key)
        in_turn = takewhile(lambda uid: priorities[uid] >= priority, nodes)
        self._outcome().place(gang, {uid: nodes[uid] for uid in in_turn})

    def _park(
        self, verdict: GangDoesNotFit, request: NominationRequest, *, its_turn: bool, yielded: bool
    ) -> None:
        gang, turns, memory, notice = self._gang(), self._turns, self._roster.memory, ""
        if not verdict.outbid:
            memory.outbid_since = None
        elif memory.outbid_since is None:
            memory.outbid_since = self._clock()
        if isinstance(verdict.plan, GangPlan):
            turns.withdraw(gang.key, served=True)
        elif its_turn and verdict.reservation:
            if not turns.grant(request, gang.waiting, verdict.reservation):
                verdict.reservation = {}
            elif turns.current:
                notice = turns.current.sentence_for_its_holder()
        else:
            verdict.reservation = {}
            retry_in = turns.go_without(request, had_its_turn=its_turn)
            verdict.retry_in = min(verdict.retry_in, retry_in)
            stuck = next((pod for pod in gang.waiting if pod.uid in verdict.layout.failures), None)
            notice = self._notice_for(stuck) if stuck and not yielded else ""
        if verdict.reservation or isinstance(verdict.plan, GangPlan):
            self._roster.vacancies.release(gang.key)
        self._outcome().park(gang, verdict, notice)

    def _gang(self) -> Gang:
        """With its members' latest records."""
        gang, members = self._decision.gang, self._roster.members
        return gang._replace(waiting=[members[pod.uid].pod for pod in gang.waiting])

    def _outcome(self) -> Outcome:
        return Outcome(self._cache, self._roster, self._decision.started)
