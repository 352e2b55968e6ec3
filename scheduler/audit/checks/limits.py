"""Jobs that are larger than their Queue's limit, and so can never start."""

import math
from collections.abc import Iterator, Sequence

from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id
from scheduler.audit.workloads import WorkloadInfo
from scheduler.model.amounts import spell_amount
from scheduler.model.pod import Pod
from scheduler.plugins.quota.charges import added_by
from scheduler.plugins.quota.jobs import Part, part_of
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team

ADVICE = "Ask for less, or have an administrator raise the limit."


def larger_than_limit(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a workload of which not even one pod fits under its Queue's limits."""
    pod = facts.as_routed(workload.pod, workload)
    wanted = workload.wants_nodes or workload.is_daemon
    if wanted and not pod.node_name and (why := why_past_limit(facts, [pod], 1)):
        yield Finding(Id.LARGER_THAN_LIMIT, workload.ref, f"has a pod that {why}", ADVICE)


def why_past_limit(facts: ClusterFacts, pods: Sequence[Pod], needed: int) -> str:
    """Return a clause if any `needed` of these pods pass a limit, with nothing else running."""
    table = facts.cluster.table(QueueTable)
    if (team := table.team(pods[0])) is None or not team.has_limits:
        return ""
    parts = [part_of(table, team, facts.view.with_claims(pod)) for pod in pods]
    pools = sorted({pool for part in parts for pool in part.reach.usable})
    over = _over(team, parts, needed, pools)
    if needed == 1 and not over:
        # One pod is in one pool, so each may bar it for a different resource.
        each = [_over(team, parts, 1, [pool]) for pool in pools]
        over = each[0] if each and all(each) else ""
    return over and f"can never start, since it {over}"


def _over(team: Team, parts: Sequence[Part], needed: int, pools: Sequence[int]) -> str:
    """Return a clause if the smallest `needed` pods pass the sum of these pools' limits."""
    for name in sorted(team.named) if pools else ():
        limit = sum(team.limits[pool].get(name, math.inf) for pool in pools)
        charges = sorted((p.charge for p in parts), key=lambda c: dict(c.amounts).get(name, 0))
        asked = added_by([(charge, 1) for charge in charges[:needed]], 0, ()).get(name, 0)
        if asked > limit:
            where = team.pools.describe(pools[0]) if len(pools) == 1 else " on the nodes it can use"
            return (
                f"needs {spell_amount(name, asked)} {name}, and Queue {team.name}'s limit{where} "
                f"is {spell_amount(name, limit)}"
            )
    return ""
