"""A gang's preemption, given the ways in which its team's quotas let it be tried."""

from collections.abc import Mapping, Sequence
from functools import partial

from scheduler.engine.gangs.best_layout import best_layout
from scheduler.engine.gangs.domain_plans import plan_in_domains
from scheduler.engine.gangs.domains import GangDomains, kept_in_place
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Placer, Work, finish, nominees_first
from scheduler.engine.gangs.preemption import NO_BORROWERS, NO_VICTIMS, GangPlan
from scheduler.engine.gangs.roles import roles_of
from scheduler.engine.preemption.search import NoPlan
from scheduler.engine.preemption.team_victims import still_needed, team_victims
from scheduler.engine.queue.preemption_history import PreemptionHistory


def plan_for_some_way(
    ways: Sequence[GangDomains], history: PreemptionHistory
) -> Work[tuple[GangPlan | NoPlan | None, Gang]]:
    """Return a plan, and the gang as it was tried for it. None where preemption is not tried.

    `ways` follows `Gang.ways`. The last resort is to evict in its team, to get within a quota.
    """
    plan, gang = yield from _first_plan(ways, history)
    if isinstance(plan, NoPlan):
        return (yield from _with_team_victims(ways[-1], history)) or (plan, gang)
    return plan, gang


def _first_plan(
    ways: Sequence[GangDomains], history: PreemptionHistory
) -> Work[tuple[GangPlan | NoPlan | None, Gang]]:
    found: list[tuple[GangPlan, Gang]] = []
    refusal: NoPlan | None = None
    for way in (way for way in ways if _may_preempt(way.placer, way.gang)):
        plan = yield from plan_in_domains(way, history)
        if isinstance(plan, NoPlan):
            refusal = refusal or (
                NO_BORROWERS if plan is NO_VICTIMS and way.gang.entitled_to else plan
            )
        elif not plan.victims:
            return plan, way.gang
        else:
            found.append((plan, way.gang))
            if not way.nominated:  # Or else victims may be going for it as a borrower already.
                break
    return found[0] if found else (refusal, ways[0].gang)


def _with_team_victims(
    domains: GangDomains, history: PreemptionHistory
) -> Work[tuple[GangPlan, Gang] | None]:
    placer, gang, replays = domains.placer, domains.gang, domains.placer.replays
    framework = placer.framework_for(gang.waiting[0])
    # A lesser member must not stand in, since the victims' replacements would outrank it.
    gang = gang.needing(gang.needed, incomplete=True) if gang.spare else gang
    for units in team_victims(framework, gang.waiting, gang.priority, history):
        with placer.trial() as trial:
            for victim in (victim for unit in units for victim in unit):
                trial.evict(victim)
            plan, way = yield from _fit_or_plan(placer, gang, domains.nominated, history)
        if isinstance(plan, GangPlan):
            # A pod that has gone or changed during a pause must not be put back as it was.
            if replays != placer.replays:
                current = placer.cluster.pods.get
                units = [
                    kept
                    for unit in units
                    if (kept := [*filter(None, (current(p.uid) for p in unit))])
                ]
            others = [
                pod for victim, _ in plan.victims if (pod := placer.cluster.pods.get(victim.uid))
            ]
            fits = partial(_fits, placer, kept_in_place(placer, way, plan.nodes), plan.nodes)
            own = still_needed(placer.cluster, units, others, fits, len(plan.nodes))
            first = next(iter(plan.nodes))
            return GangPlan(plan.nodes, [*((pod, first) for pod in own), *plan.victims]), way
    return None


def _fit_or_plan(
    placer: Placer, gang: Gang, nominated: Mapping[str, str], history: PreemptionHistory
) -> Work[tuple[GangPlan | NoPlan | None, Gang]]:
    ways: list[GangDomains] = []
    for way in gang.ways(placer.framework_for(gang.waiting[0])):
        roles = yield from roles_of(placer, way.waiting)
        ways.append(GangDomains(placer, way, roles, nominated))
        if len(nodes := (yield from best_layout(ways[-1])).nodes) >= way.missing:
            return GangPlan(dict(list(nodes.items())[: way.missing]), []), way
    return (yield from _first_plan(ways, history))


def _fits(placer: Placer, gang: Gang, nodes: dict[str, str]) -> bool:
    members = nominees_first([pod for pod in gang.waiting if pod.uid in nodes], nodes)
    work = placer.lay_out(members, placer.as_in(nodes, placer.tightest), all_or_none=True)
    return finish(work).nodes == nodes


def _may_preempt(placer: Placer, gang: Gang) -> bool:
    first = gang.waiting[0]
    policy = placer.framework_for(first).victim_policy
    return policy.has_candidates(placer.cluster.standing(first, gang.priority)) and any(
        pod.spec.may_preempt and placer.framework_for(pod).profile.preemption
        for pod in gang.waiting
    )
