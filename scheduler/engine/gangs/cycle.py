"""The scheduling cycle of a gang: one attempt to find nodes for all the members that it needs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from scheduler.engine.gangs.bin_packing import arrange
from scheduler.engine.gangs.domains import domains_for
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Chooser, Layout, Placer, Work, nominees_first
from scheduler.engine.gangs.min_resources import PROMISE_WAIT, shortage
from scheduler.engine.gangs.preemption import GangPlan, plan_for_gang, repaired_plan
from scheduler.engine.gangs.reservation_search import (
    ReservationContext,
    reservation_for,
    retry_delay,
)
from scheduler.engine.gangs.roles import Role, roles_of
from scheduler.engine.preemption.search import NoPlan
from scheduler.engine.queue.preemption_history import PreemptionHistory
from scheduler.framework.evaluation import Diagnosis
from scheduler.framework.faults import NotYetError, PluginFaultError, PodError
from scheduler.model.pod import Pod

#: Fitting unlike members is bin packing. Arbitrary: a small gang gets this many more orders tried.
_SHUFFLES, _SMALL = 8, 16


class GangFits(NamedTuple):
    """The result of an attempt that found nodes for enough members."""

    #: By UID, in the order in which to place them. Members past `minMember` may have none.
    nodes: dict[str, str]


@dataclass
class GangDoesNotFit:
    """The result of an attempt that found too few nodes, with any plan to preempt or reserve."""

    #: To follow a member's failure sentence.
    why: str
    #: The best that could be done with no eviction. Empty where `minResources` ruled out a try.
    layout: Layout = field(default_factory=Layout)
    #: None where preemption was not tried.
    plan: GangPlan | NoPlan | None = None
    reservation: dict[str, str] = field(default_factory=dict)
    retry_in: float = math.inf
    #: Whether it waits for room that is promised to another namespace's gang.
    promised_elsewhere: bool = False

    def diagnosis_of(self, pod: Pod) -> Diagnosis | None:
        """Return why a member has no node. One that had room gets the first other's reason."""
        failures = self.layout.failures
        return failures.get(pod.uid) or next(iter(failures.values()), None)

    def message_for(self, pod: Pod) -> str:
        """Return a member's failure message."""
        sentences = [diagnosis.message] if (diagnosis := self.diagnosis_of(pod)) else []
        tail = [f"preemption: {self.plan.why}."] if isinstance(self.plan, NoPlan) else []
        return " ".join([*sentences, self.why, *tail])


def run_gang_cycle(
    placer: Placer,
    gang: Gang,
    *,
    history: PreemptionHistory | None = None,
    reserve: ReservationContext | None = None,
    max_wait: float = PROMISE_WAIT,
) -> Work[GangFits | GangDoesNotFit]:
    """Find nodes for a gang that has enough members, or else victims. It changes nothing.

    `reserve` asks for a reservation if both fail. `max_wait` is as for `shortage`.
    """
    while True:
        try:
            return (
                yield from _decide(placer, gang, history or PreemptionHistory(), reserve, max_wait)
            )
        except PodError as error:
            if isinstance(error, NotYetError) and error.retry_in < math.inf:
                raise
            # A member on which a plugin fails is left to be tried by itself, if it can be spared.
            rest = [pod for pod in gang.waiting if pod.uid != error.pod.uid]
            if not gang.missing <= len(rest) < len(gang.waiting):
                raise
            gang = gang._replace(waiting=rest)


def _decide(
    placer: Placer,
    gang: Gang,
    history: PreemptionHistory,
    reserve: ReservationContext | None,
    max_wait: float,
) -> Work[GangFits | GangDoesNotFit]:
    nominated = _nominated(placer, gang, history)
    with placer.trial() as trial:
        for uid in nominated:
            trial.withdraw_nomination(uid)
        if short := shortage(placer.framework_for(gang.waiting[0]), gang, max_wait):
            why, elsewhere = f"{gang}: {short}.", short.elsewhere
            return GangDoesNotFit(why, retry_in=short.retry_in, promised_elsewhere=elsewhere)
        roles = yield from roles_of(placer, gang.waiting)
        try:
            layout = yield from _best_layout(placer, gang, roles, nominated)
        except PluginFaultError:
            # Room that was made for it needs no score, and its victims must not have gone in vain.
            if fits := (yield from _as_proposed(placer, gang, nominated)):
                return fits
            raise
        if len(layout.nodes) >= gang.missing:
            return GangFits(layout.nodes)
        result = GangDoesNotFit(_count(gang, layout), layout)
        if any(_may_fit_after_release(placer, pod, result) for pod in gang.waiting):
            return result
        if _may_preempt(placer, gang):
            result.plan = yield from plan_for_gang(placer, gang, roles, history, nominated)
        if isinstance(result.plan, GangPlan):
            fits = yield from _with_no_eviction(placer, gang, result.plan, nominated)
            return fits or result
        if result.plan:
            result.retry_in = result.plan.retry_in
        if reserve:
            search = reservation_for(placer, roles, gang.missing, nominated, reserve)
            result.reservation = yield from search
            if not result.reservation:
                result.retry_in = min(result.retry_in, retry_delay(placer.cluster))
        return result


def recheck(
    placer: Placer, gang: Gang, result: GangFits | GangDoesNotFit, history: PreemptionHistory
) -> Work[GangFits | GangDoesNotFit | None]:
    """Return the result, repaired for what has changed since, or None to start anew.

    It takes each member through the filters about once, where the decision took many times.
    """
    with placer.trial() as trial:
        for pod in gang.waiting:
            trial.withdraw_nomination(pod.uid)
        if isinstance(result, GangFits):
            return (yield from _as_proposed(placer, gang, result.nodes))
        if not isinstance(result.plan, GangPlan):
            result.retry_in = 0.0  # What would have woken it may have come and gone.
            return result
        result.plan = yield from repaired_plan(placer, gang, result.plan, history)
        if result.plan is None:
            return None
        return (yield from _with_no_eviction(placer, gang, result.plan, {})) or result


def _as_proposed(placer: Placer, gang: Gang, nodes: dict[str, str]) -> Work[GangFits | None]:
    members = nominees_first([pod for pod in gang.waiting if pod.uid in nodes], nodes)
    layout = yield from placer.lay_out(members, placer.as_in(nodes, placer.tightest))
    return GangFits(layout.nodes) if len(layout.nodes) >= gang.missing else None


def _nominated(placer: Placer, gang: Gang, history: PreemptionHistory) -> dict[str, str]:
    """Return members' nominated nodes by UID, in the order of the plan that put them there."""
    nodes = {pod.uid: placer.cluster.nominations.node_of(pod.uid) for pod in gang.waiting}
    return {uid: nodes[uid] for uid in (*history.planned, *nodes) if nodes.get(uid)}


def _with_no_eviction(
    placer: Placer, gang: Gang, plan: GangPlan, nominated: dict[str, str]
) -> Work[GangFits | None]:
    """Return a fit if the search for victims found a layout that evicts and awaits nobody."""
    if plan.victims or plan.nodes == nominated:
        return None
    return (yield from _as_proposed(placer, gang, plan.nodes))


def _best_layout(
    placer: Placer, gang: Gang, roles: Sequence[Role], nominated: dict[str, str]
) -> Work[Layout]:
    members = [pod for role in roles for pod in role.members]
    choosers: list[Chooser] = [placer.by_score]
    if len(roles) > 1:
        choosers.append(placer.tightest)
    for domain in (yield from domains_for(placer, gang.key, roles)):
        for choose in choosers:
            layout = yield from placer.lay_out(members, choose, domain)
            if len(layout.nodes) == len(members):
                return layout
    best = None
    for order, choose in _ways(placer, members, len(roles) > 1, nominated):
        layout = yield from placer.lay_out(order, choose)
        if best is None or len(layout.nodes) > len(best.nodes):
            best = layout
        if len(best.nodes) >= gang.missing:
            return best
    assert best is not None
    if len(roles) > 1 and (nodes := (yield from arrange(placer, roles, gang.missing))):
        order, choose = nominees_first(members, nodes), placer.as_in(nodes, placer.tightest)
        layout = yield from placer.lay_out(order, choose)
        return max(best, layout, key=lambda each: len(each.nodes))
    return best


def _ways(
    placer: Placer, members: list[Pod], unlike: bool, nominated: dict[str, str]
) -> Iterator[tuple[Sequence[Pod], Chooser]]:
    yield members, placer.by_score
    if nominated:
        yield nominees_first(members, nominated), placer.as_in(nominated, placer.tightest)
    if placer.are_tied(members):
        yield members, placer.roomiest
    if unlike:
        yield members, placer.tightest
        yield members[::-1], placer.tightest
        random = Random(0)  # The same orders each time, or the count in the message would flap.
        for _ in range(_SHUFFLES if len(members) <= _SMALL else 0):
            yield random.sample(members, len(members)), placer.tightest


def _may_fit_after_release(placer: Placer, pod: Pod, result: GangDoesNotFit) -> bool:
    diagnosis = result.diagnosis_of(pod)
    releases = placer.framework_for(pod).releases(pod, diagnosis.plugins if diagnosis else ())
    return any(each.may_help for each in releases)


def _may_preempt(placer: Placer, gang: Gang) -> bool:
    policy = placer.framework_for(gang.waiting[0]).victim_policy
    return policy.has_candidates(gang.priority) and any(
        pod.spec.may_preempt and placer.framework_for(pod).profile.preemption
        for pod in gang.waiting
    )


def _count(gang: Gang, layout: Layout) -> str:
    if gang.placed_or_done:
        return (
            f"{gang}: {gang.placed_or_done} of {gang.min_member} members are placed, "
            f"and {len(layout.nodes)} of the other {gang.missing} fit."
        )
    return f"{gang}: {len(layout.nodes)} of {gang.min_member} members fit, so none is placed."
