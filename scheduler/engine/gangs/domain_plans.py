"""Preemption and reservations within a gang's domains.

Each is planned for the required domains first, and then for tighter ones if that costs little more.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from scheduler.engine.gangs.domain_room import Room, room_without
from scheduler.engine.gangs.domain_search import Domains, Scopes
from scheduler.engine.gangs.domains import GangDomains
from scheduler.engine.gangs.layout import Work
from scheduler.engine.gangs.preemption import (
    NO_VICTIMS,
    GangPlan,
    Harm,
    evictable_for,
    harm_of,
    plan_for_gang,
)
from scheduler.engine.gangs.reservation_search import (
    ReservationContext,
    Reserved,
    ending_pods,
    reservation_for,
)
from scheduler.engine.preemption.search import NoPlan, why_paused
from scheduler.engine.preemption.victims import position_in_run
from scheduler.engine.queue.preemption_history import PreemptionHistory
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Indexes

#: Arbitrary. The domains that are tried place about so many members in all, and those whose plans
#: are compared so many.
_TRIED, _COMPARED = 128, 32
#: The fewest required domains that are tried, whatever the gang's size, and the most compared.
_FEWEST_TRIED, _MOST_COMPARED = 3, 4
#: Arbitrary: how many priorities, of those that victims have, are tried as the highest to evict.
_PRIORITIES = 8


_Plan = TypeVar("_Plan", GangPlan, Reserved)


def plan_in_domains(domains: GangDomains, history: PreemptionHistory) -> Work[GangPlan | NoPlan]:
    """Return the victims for a gang, in the tightest domains that are worth their harm.

    A domain that the gang prefers is worth more victims, but no higher priority and no budget. One
    of the profile's `topologyKeys` is worth no more harm at all.
    """
    search = _PlanSearch(domains, history)
    plan = yield from search.within(domains.required)
    if isinstance(plan, NoPlan) or not plan.victims:
        return plan

    def is_worth_it(tighter: GangPlan, wider: GangPlan, asked_for: bool) -> bool:
        weighed = Harm._fields.index("scarce_resources") if asked_for else None
        return search.harm(tighter)[:weighed] <= search.harm(wider)[:weighed]

    return (yield from _tightened(domains, plan, search.within, is_worth_it))


def reservation_in_domains(
    domains: GangDomains, context: ReservationContext
) -> Work[dict[str, str]]:
    """Return the nodes to reserve for a gang's members, by UID, or none.

    They are in the domains that it asks for, and in one of the profile's `topologyKeys` if as many
    members have their room there already.
    """
    within = partial(_reserved_within, domains, context)
    if isinstance(found := (yield from within(domains.required)), NoPlan):
        return {}

    def is_worth_it(tighter: Reserved, wider: Reserved, asked_for: bool) -> bool:
        return asked_for or tighter.ready >= wider.ready

    return (yield from _tightened(domains, found, within, is_worth_it)).nodes


def _tightened(
    domains: GangDomains,
    plan: _Plan,
    within: Callable[[Scopes], Work[_Plan | NoPlan]],
    is_worth_it: Callable[[_Plan, _Plan, bool], bool],
) -> Work[_Plan]:
    """Return a plan in the preferred domains if that is worth it, and then in tighter ones."""
    met: Scopes = domains.required
    for asked_for in (True, False):
        levels = (each.scopes for each in domains.levels() if each.asked_for == asked_for)
        for scopes in [each for each in levels if met.keys() < each.keys()]:
            if domains.domains_of(plan.nodes, scopes) is None:
                other = yield from within(scopes)
                if isinstance(other, NoPlan) or not is_worth_it(other, plan, asked_for):
                    continue
                plan = other
            met = scopes
            break
    return plan


def _reserved_within(
    domains: GangDomains, context: ReservationContext, scopes: Scopes
) -> Work[Reserved | NoPlan]:
    placer, needed, first = domains.placer, domains.gang.missing, domains.roles[0].members[0]
    choices: list[Domains] = [{}]
    if scopes:
        ending = placer.fresh(partial(ending_pods, placer.framework_for(first), first, context))
        room = yield from room_without(placer, domains.roles, ending)
        choices = domains.choices(scopes, room, needed, _tries(domains, scopes), context.expired_on)
    for choice in choices:
        _, roles = domains.confined(scopes, choice)
        found = yield from reservation_for(placer, roles, needed, domains.nominated, context)
        if found.nodes:
            return found
    return NO_VICTIMS


def _tries(domains: GangDomains, scopes: Scopes) -> int:
    if scopes == domains.required:
        return max(_FEWEST_TRIED, _TRIED // domains.gang.missing)
    return _compared(domains)


def _compared(domains: GangDomains) -> int:
    return max(1, min(_MOST_COMPARED, _COMPARED // domains.gang.missing))


class _PlanSearch:
    """A search for the domains in which a gang's victims do least harm."""

    def __init__(self, domains: GangDomains, history: PreemptionHistory) -> None:
        self._domains, self._placer, self._history = domains, domains.placer, history
        self._member = domains.gang.waiting[0]
        self._framework = self._placer.framework_for(self._member)
        #: By the label of the tightest rule, and the rooms by step too.
        self._victims: dict[str, Callable[[], list[Indexes]]] = {}
        self._rooms: dict[tuple[str, int], Room] = {}

    def harm(self, plan: GangPlan) -> Harm:
        """Return what a plan's evictions cost."""
        return harm_of(self._framework, self._member, plan)

    def within(self, scopes: Scopes) -> Work[GangPlan | NoPlan]:
        """Return the least harmful of the plans in the most promising domains for these rules."""
        domains = self._domains
        if not scopes:
            return (yield from self._plan(scopes, {}))
        # Victims may be going already for a plan in these, so that one stands while it can.
        if held := domains.domains_of(domains.nominated, scopes):
            plan = yield from self._plan(scopes, held)
            if isinstance(plan, GangPlan) and not plan.victims:
                return plan
        most, tried, plans = _tries(domains, scopes), list[Domains](), list[GangPlan]()
        refusal = why_paused(self._history, self._placer.cluster.clock()) or NO_VICTIMS
        nodes = self._placer.cluster.nodes
        label = max((rule.label for rule in scopes), key=lambda key: len(nodes.label(key).values))
        self._victims.setdefault(label, self._placer.fresh(partial(self._victims_by_harm, label)))
        for step in range(len(self._victims[label]())):
            room = yield from self._room(label, step)
            for choice in domains.choices(scopes, room, domains.gang.missing, most):
                if choice in tried or len(tried) == most:
                    continue
                tried.append(choice)
                if isinstance(plan := (yield from self._plan(scopes, choice)), NoPlan):
                    refusal = min(refusal, plan, key=lambda each: each.retry_in)
                    continue
                plans.append(plan)
                if len(plans) >= _compared(domains) and self._spare_budgets(plans):
                    break
            if self._spare_budgets(plans) or len(tried) == most:
                break
        return min(plans, key=self.harm) if plans else refusal

    def _spare_budgets(self, plans: Sequence[GangPlan]) -> bool:
        return any(not self.harm(plan).violated_budgets for plan in plans)

    def _plan(self, scopes: Scopes, choice: Domains) -> Work[GangPlan | NoPlan]:
        gang, roles = self._domains.confined(scopes, choice)
        return plan_for_gang(self._placer, gang, roles, self._history, self._domains.nominated)

    def _room(self, label: str, step: int) -> Work[Room]:
        def gone() -> Indexes:
            return self._victims[label]()[: step + 1][-1]  # After a pause there may be fewer steps.

        if (label, step) not in self._rooms:
            with self._placer.trial() as trial:
                trial.free_lingering()
                roles = self._domains.roles
                self._rooms[label, step] = yield from room_without(self._placer, roles, gone)
        return self._rooms[label, step]

    def _victims_by_harm(self, label: str) -> list[Indexes]:
        """Return growing sets of victims' slots: by priority, and last those past their budgets."""
        cluster, columns = self._placer.cluster, self._placer.cluster.pods.columns
        every = evictable_for(
            self._framework, self._member, self._domains.gang.priority, self._history
        )
        going = columns.preempted[every]
        slots = every[going | ~np.isin(every, _past_budgets(cluster, every[~going], label))]
        ranks = self._framework.victim_policy.ranks(self._member)
        priorities = np.where(columns.preempted[slots], -np.inf, ranks[slots])
        tops = np.unique(priorities)
        tops = (
            tops[np.unique(np.linspace(0, len(tops) - 1, _PRIORITIES, dtype=np.intp))]
            if len(tops)
            else tops
        )
        steps = [slots[priorities <= top] for top in tops]
        return [*steps, every] if len(slots) < len(every) or not steps else steps


def _past_budgets(cluster: Cluster, victims: Indexes, label: str) -> Indexes:
    """Return the victims that no budget could spare, if all were to go from one domain."""
    covered, budgets, allowed = cluster.budgets.coverage(cluster.clock(), strict=False)
    chosen = np.isin(covered, victims)
    covered, budgets = covered[chosen], budgets[chosen]
    column, rows = cluster.nodes.label(label), cluster.pods.columns.rows[covered]
    shares = budgets * column.width + column.domains[rows]
    order = np.lexsort([rows, cluster.pods.columns.priority[covered], shares])
    return covered[order][position_in_run(shares[order]) >= allowed[budgets[order]]]
