"""Preemption for a leader and its followers, cut down to the pods that exist.

Nobody is evicted for a follower that a ResourceQuota may yet refuse. The plan for them all chooses
the domain; the leader is bound there, and its followers evict for themselves when they come.
"""

from collections.abc import Mapping
from dataclasses import replace

from scheduler.engine.gangs.cycle import GangDoesNotFit, GangFits
from scheduler.engine.gangs.domains import kept_in_place
from scheduler.engine.gangs.followers import leader_of
from scheduler.engine.gangs.layout import Placer, Work
from scheduler.engine.gangs.preemption import GangPlan
from scheduler.engine.queue.preemption_history import eviction_unit


def for_existing_members(
    placer: Placer, result: GangFits | GangDoesNotFit
) -> Work[GangFits | GangDoesNotFit]:
    """Return the result without the evictions that only placeholders need."""
    if isinstance(result, GangFits) or not isinstance(plan := result.plan, GangPlan):
        return result
    existing = {uid: node_name for uid, node_name in plan.nodes.items() if leader_of(uid) == uid}
    if len(existing) == len(plan.nodes):
        return result
    members = kept_in_place(placer, result.tried, plan.nodes).waiting
    members = [pod for pod in members if pod.uid in existing]
    with placer.trial() as trial:
        for pod in result.tried.waiting:
            trial.withdraw_nomination(pod.uid)
        layout = yield from placer.lay_out(members, placer.as_in(existing, placer.tightest))
    if not layout.failures:
        return GangFits(result.tried, _with_swaps(plan.nodes, layout.nodes))
    nodes = set(existing.values())
    units = {eviction_unit(p) for p, uid in plan.victims if uid in existing or p.node_name in nodes}
    victims = [(pod, uid) for pod, uid in plan.victims if eviction_unit(pod) in units]
    return replace(result, plan=GangPlan(plan.nodes, victims))


def _with_swaps(planned: Mapping[str, str], taken: Mapping[str, str]) -> dict[str, str]:
    """Return the planned nodes, but where a member took a placeholder's, that gets the member's."""
    placeholders = {node_name: uid for uid, node_name in planned.items() if uid not in taken}
    nodes = {**planned, **taken}
    for uid, node_name in taken.items():
        if node_name != planned[uid] and node_name in placeholders:
            nodes[placeholders.pop(node_name)] = planned[uid]
    return nodes
