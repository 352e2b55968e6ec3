"""The steps of a gang's decision: its scheduling cycle, any reservation, and the outcome."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import accumulate, islice, takewhile

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.cycle import GangDoesNotFit, GangFits, recheck, run_gang_cycle
from scheduler.engine.gangs.decision import GangAttempt
from scheduler.engine.gangs.gang import Gang, tasks_first, timeout_of
from scheduler.engine.gangs.group_state import PodGroupState
from scheduler.engine.gangs.layout import Work
from scheduler.engine.gangs.leader_first import for_existing_members
from scheduler.engine.gangs.min_resources import PROMISE_WAIT
from scheduler.engine.gangs.nominations import GangNominations
from scheduler.engine.gangs.outcomes import GangOutcome
from scheduler.engine.gangs.preemption import GangPlan
from scheduler.engine.gangs.reservation_search import ReservationContext
from scheduler.engine.gangs.room_reservation import NominationRequest
from scheduler.model.groups import gang_name
from scheduler.model.pod import Pod
from scheduler.model.standing import Standing
from scheduler.state.trial import Trial

#: The most that one decision takes on, in `PodSpec.size`. Further members go one by one.
MOST_SIZE = 200_000


def within_the_limit(gang: Gang) -> Gang | None:
    """Return the gang with as many members as one decision can take, or None if too few."""

    def size(pod: Pod) -> int:
        return pod.spec.size * (1 + gang.followers.get(pod.uid, 0))

    if sum(map(size, gang.waiting)) <= MOST_SIZE:
        return gang
    members = sorted(gang.waiting, key=lambda pod: (-pod.spec.priority, size(pod)))
    members = tasks_first(members, gang.lacking_tasks)
    count = sum(total <= MOST_SIZE for total in accumulate(map(size, members)))
    tried = gang._replace(waiting=members).without({pod.uid for pod in members[count:]})
    return None if tried.why_not_ready() else tried


class DecisionRunner:
    """The work of one `GangAttempt`, for a gang that has enough members."""

    def __init__(
        self,
        cache: SchedulerCache,
        nominations: GangNominations,
        notice_for: Callable[[Pod], str],
        state: PodGroupState,
        decision: GangAttempt,
    ) -> None:
        self._cache, self._nominations, self._state = cache, nominations, state
        self._notice_for = notice_for
        self._decision, self._placer = decision, decision.placer
        self._clock = cache.cluster.clock

    def run(self, tried: Gang, first: Pod) -> Work[None]:
        """Decide the members in `tried` and apply the result. `first` is the popped one."""
        verdict: GangFits | GangDoesNotFit | None = None
        changes = None
        try:
            # If the cluster changed while the decision was suspended, the result is rechecked.
            while changes != self._cache.changes:
                changes, request = self._cache.changes, self._request(tried)
                finishing = self._state.is_finishing(tried)
                yielded = self._nominations.yielded_to(request, finishing=finishing)
                its_turn = self._nominations.may_reserve(request)
                profile, expired_on = request.framework.profile, self._nominations.expired_on
                context = ReservationContext.of(expired_on, profile, tried.needed, tried.priority)
                reserve = context if its_turn else None
                with self._with_its_own_room(tried, yielded):
                    if (verdict := (yield from self._judge(tried, verdict, reserve))) is None:
                        return  # Its members are still in the queue, and bring it up again.
                    result = yield from for_existing_members(self._placer, verdict)
        except Exception as error:  # Whatever is wrong with this gang must not stop the others.
            self._nominations.withdraw(tried.key)
            self._outcome().fail(self._gang(), error)
            return
        if isinstance(result, GangDoesNotFit):
            self._reject(result, request, its_turn=its_turn, yielded=bool(yielded))
        elif result:
            # Members past `minMember` have no right to another gang's reserved room.
            # Nor may they borrow ahead of other teams.
            rivals = not result.tried.entitled_to and self._cache.queue.has_rival_teams(first)
            nodes = islice(
                result.nodes.items(), result.tried.missing if yielded or rivals else None
            )
            self._start(result.tried, dict(nodes), first.spec.priority)

    @contextmanager
    def _with_its_own_room(self, gang: Gang, yielded: Collection[str]) -> Iterator[None]:
        """Withdraw in a trial the nominations that are the gang's own, or give way to it."""
        lost, followers = self._state.lost_members.room, self._state.followers
        with self._placer.trial() as trial:
            for uid in (*yielded, *lost.of(gang.key), *followers.of_placed_leaders(gang.key)):
                trial.withdraw_nomination(uid)
            if self._cache.teams.version:
                trial.clear_way_for(pod.uid for pod in gang.waiting)
            yield

    def _judge(
        self,
        gang: Gang,
        earlier: GangFits | GangDoesNotFit | None,
        reserve: ReservationContext | None,
    ) -> Work[GangFits | GangDoesNotFit | None]:
        placer, state = self._placer, self._state
        history, since = state.history, state.attempts.promised_elsewhere_since
        if earlier is not None:
            self._decision.finishing = True
            return (yield from recheck(placer, gang, earlier, history))
        max_wait = PROMISE_WAIT if since is None else since + PROMISE_WAIT - self._clock()
        work = run_gang_cycle(placer, gang, history=history, reserve=reserve, max_wait=max_wait)
        return (yield from work)

    def _request(self, gang: Gang) -> NominationRequest:
        state, since = self._state, self._state.waiting_since(gang)
        framework = self._cache.framework_for(gang.waiting[0])
        args = framework.profile.gang_args
        due_in, length = math.inf, float(args.reserve_for)
        if gang.followers and state.followers.is_resting(gang.key.namespace):
            length = 0.0
        if framework.teams.is_barred(gang.needed):
            length = 0.0
            self._nominations.withdraw(gang.key, served=True)
        if length and state.is_finishing(gang):
            # It idles more than it would reserve, so it need not age.
            due_in, length = 0.0, min(length, timeout_of(gang.pod_group, args))
        elif length:
            due_in = max(0.0, since + args.reserve_after - self._clock())
        who = gang.key, gang.key.namespace, "gang", gang_name(gang.key)
        return NominationRequest(*who, framework, self._standing(gang), since, due_in, length)

    def _standing(self, gang: Gang) -> Standing:
        cluster, first = self._cache.cluster, gang.waiting[0]
        if cluster.team_of(first):
            with Trial(cluster) as trial:
                for uid in (*self._state.members, *self._state.followers.of(gang.key)):
                    trial.withdraw_nomination(uid)
                for uid in self._state.lost_members.room.of(gang.key):
                    trial.withdraw_nomination(uid)
                first = gang.ways(self._cache.framework_for(first))[0].waiting[0]
        return cluster.standing(first, gang.priority)

    def _start(self, tried: Gang, nodes: dict[str, str], priority: int) -> None:
        """Assume the members, unless lesser ones would jump the queue at the popped `priority`."""
        gang = self._gang()
        priorities = {pod.uid: pod.spec.priority for pod in tried.waiting}
        needed = list(islice(nodes, tried.missing))
        if (lowest := min(priorities[uid] for uid in needed)) < priority:
            self._outcome().defer(gang, lowest)
            return
        self._nominations.forget(gang.key, served=True)
        self._state.lost_members.room.release(gang.key)
        in_turn = takewhile(lambda uid: priorities[uid] >= priority, nodes)
        self._outcome().place(gang, tried, {uid: nodes[uid] for uid in in_turn})

    def _reject(
        self, result: GangDoesNotFit, request: NominationRequest, *, its_turn: bool, yielded: bool
    ) -> None:
        gang, nominations, attempts = self._gang(), self._nominations, self._state.attempts
        notice = ""
        if not result.promised_elsewhere:
            attempts.promised_elsewhere_since = None
        elif attempts.promised_elsewhere_since is None:
            attempts.promised_elsewhere_since = self._clock()
        if isinstance(result.plan, GangPlan):
            nominations.withdraw(gang.key, served=True)
        elif its_turn and result.reservation:
            if not nominations.grant(request, result.tried.waiting, result.reservation):
                result.reservation = {}
            elif nominations.current:
                notice = nominations.current.message_for_holder()
        else:
            result.reservation = {}
            retry_in = nominations.skip(request, had_its_turn=its_turn)
            result.retry_in = min(result.retry_in, retry_in)
            stuck = next((p for p in result.tried.waiting if p.uid in result.layout.failures), None)
            notice = self._notice_for(stuck) if stuck and not yielded else ""
        if result.reservation or isinstance(result.plan, GangPlan):
            self._state.lost_members.room.release(gang.key)
        self._outcome().reject(gang, result, notice)

    def _gang(self) -> Gang:
        """Return the gang with its members' latest records."""
        gang, members = self._decision.gang, self._state.members
        return gang._replace(waiting=[members[pod.uid].pod for pod in gang.waiting])

    def _outcome(self) -> GangOutcome:
        return GangOutcome(self._cache, self._state, self._decision.started)
