"""The scheduling cycle of a gang: one attempt to find nodes for all the members that it needs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from scheduler.engine.gangs.best_layout import best_layout
from scheduler.engine.gangs.domain_plans import reservation_in_domains
from scheduler.engine.gangs.domains import GangDomains, kept_in_place
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Layout, Placer, Work, nominees_first
from scheduler.engine.gangs.min_resources import PROMISE_WAIT, shortage
from scheduler.engine.gangs.preemption import GangPlan, repaired_plan
from scheduler.engine.gangs.reservation_search import (
    ReservationContext,
    retry_delay,
)
from scheduler.engine.gangs.roles import roles_of
from scheduler.engine.gangs.selection import placeholders_of, selections
from scheduler.engine.gangs.team_plans import plan_for_some_way
from scheduler.engine.preemption.search import NoPlan
from scheduler.engine.queue.preemption_history import PreemptionHistory
from scheduler.framework.evaluation import Diagnosis
from scheduler.framework.faults import NotYetError, PluginFaultError, PodError
from scheduler.model.pod import Pod


class GangFits(NamedTuple):
    """The result of an attempt that found nodes for enough members."""

    #: The gang with the members that were tried, and any placeholders for followers.
    tried: Gang
    #: By UID, in the order in which to place them. Members past `minMember` may have none.
    nodes: dict[str, str]


@dataclass
class GangDoesNotFit:
    """The result of an attempt that found too few nodes, with any plan to preempt or reserve."""

    #: As in `GangFits`.
    tried: Gang
    #: To follow a member's failure sentence.
    why: str
    #: The best that could be done with no eviction. Empty where `minResources` ruled out a try.
    layout: Layout = field(default_factory=Layout)
    #: How near a required domain came, as in "the best rack holds 6 of 8", if one fell short.
    nearest: str = ""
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
            if len((rest := gang.without({error.pod.uid})).waiting) == len(gang.waiting):
                raise
            if (gang := rest).why_not_ready():
                raise


def _decide(
    placer: Placer,
    gang: Gang,
    history: PreemptionHistory,
    reserve: ReservationContext | None,
    max_wait: float,
) -> Work[GangFits | GangDoesNotFit]:
    followers = placeholders_of(placer, gang)
    nominated = _nominated(placer, chain(gang.waiting, *followers.values()), history)
    with placer.trial() as trial:
        for uid in nominated:
            trial.withdraw_nomination(uid)
        *hopeful, last = yield from selections(placer, gang, followers, nominated)
        for tried in hopeful:
            result = yield from _try(placer, tried, nominated, history, None, max_wait)
            if isinstance(result, GangFits) or isinstance(result.plan, GangPlan):
                return result
        return (yield from _try(placer, last, nominated, history, reserve, max_wait))


def _try(
    placer: Placer,
    gang: Gang,
    nominated: dict[str, str],
    history: PreemptionHistory,
    reserve: ReservationContext | None,
    max_wait: float,
) -> Work[GangFits | GangDoesNotFit]:
    framework = placer.framework_for(gang.waiting[0])
    if short := shortage(framework, gang, max_wait):
        why, elsewhere = f"{gang}: {short}.", short.elsewhere
        return GangDoesNotFit(gang, why, retry_in=short.retry_in, promised_elsewhere=elsewhere)
    ways: list[GangDomains] = []
    for way in gang.ways(framework):
        domains = GangDomains(placer, way, (yield from roles_of(placer, way.waiting)), nominated)
        try:
            layout = yield from best_layout(domains)
        except PluginFaultError:
            # Room that was made for it needs no score, and its victims must not have gone in vain.
            if fits := (yield from _as_proposed(placer, way, nominated)):
                return fits
            raise
        if len(layout.nodes) >= way.missing:
            return GangFits(way, layout.nodes)
        ways.append(domains)
    nearest = domains.how_near(layout)
    result = GangDoesNotFit(ways[0].gang, _count(gang, layout, nearest), layout, nearest)
    if any(_may_fit_after_release(placer, pod, result) for pod in gang.waiting):
        return result
    result.plan, result.tried = yield from plan_for_some_way(ways, history)
    if isinstance(result.plan, GangPlan):
        fits = yield from _with_no_eviction(placer, result.tried, result.plan, nominated)
        return fits or result
    if result.plan:
        result.retry_in = result.plan.retry_in
    if reserve:
        result.reservation = yield from reservation_in_domains(ways[0], reserve)
        if not result.reservation:
            result.retry_in = min(result.retry_in, retry_delay(placer.cluster))
    return result


def recheck(
    placer: Placer, gang: Gang, result: GangFits | GangDoesNotFit, history: PreemptionHistory
) -> Work[GangFits | GangDoesNotFit | None]:
    """Return the result, repaired for what has changed since, or None to start anew.

    It takes each member through the filters about once, where the decision took many times.
    """
    tried = result.tried
    with placer.trial() as trial:
        for pod in chain(gang.waiting, *placeholders_of(placer, gang).values()):
            trial.withdraw_nomination(pod.uid)
        if isinstance(result, GangFits):
            return (yield from _as_proposed(placer, tried, result.nodes))
        if not isinstance(result.plan, GangPlan):
            result.retry_in = 0.0  # What would have woken it may have come and gone.
            return result
        confined = kept_in_place(placer, tried, result.plan.nodes)
        result.plan = yield from repaired_plan(placer, confined, result.plan, history)
        if result.plan is None:
            return None
        return (yield from _with_no_eviction(placer, tried, result.plan, {})) or result


def _as_proposed(placer: Placer, gang: Gang, nodes: dict[str, str]) -> Work[GangFits | None]:
    members = nominees_first([pod for pod in gang.waiting if pod.uid in nodes], nodes)
    layout = yield from placer.lay_out(members, placer.as_in(nodes, placer.tightest))
    return GangFits(gang, layout.nodes) if len(layout.nodes) >= gang.missing else None


def _nominated(
    placer: Placer, members: Iterable[Pod], history: PreemptionHistory
) -> dict[str, str]:
    """Return members' nominated nodes by UID, in the order of the plan that put them there."""
    nodes = {pod.uid: placer.cluster.nominations.node_of(pod.uid) for pod in members}
    return {uid: nodes[uid] for uid in (*history.planned, *nodes) if nodes.get(uid)}


def _with_no_eviction(
    placer: Placer, gang: Gang, plan: GangPlan, nominated: dict[str, str]
) -> Work[GangFits | None]:
    """Return a fit if the search for victims found a layout that evicts and awaits nobody."""
    if plan.victims or plan.nodes == nominated:
        return None
    return (yield from _as_proposed(placer, gang, plan.nodes))


def _may_fit_after_release(placer: Placer, pod: Pod, result: GangDoesNotFit) -> bool:
    diagnosis = result.diagnosis_of(pod)
    releases = placer.framework_for(pod).releases(pod, diagnosis.plugins if diagnosis else ())
    return any(each.may_help for each in releases)


def _count(gang: Gang, layout: Layout, nearest: str) -> str:
    if nearest:
        return (
            f"{gang}: {nearest}."
            if gang.placed_or_done
            else f"{gang}: {nearest}, so none is placed."
        )
    if gang.placed_or_done:
        return (
            f"{gang}: {gang.placed_or_done} of {gang.min_member} members are placed, "
            f"and {len(layout.nodes)} of the other {gang.missing} fit."
        )
    return f"{gang}: {len(layout.nodes)} of {gang.min_member} members fit, so none is placed."
