"""What each team holds and waits for: by Queue, or where there is none by namespace."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from scheduler.model.pod import Pod
from scheduler.plugins.quota.charges import Usage
from scheduler.plugins.quota.jobs import split_into_jobs
from scheduler.plugins.quota.problems import Problem, problems_of
from scheduler.plugins.quota.report import WaitingJobs, report_on
from scheduler.plugins.quota.table import QueueTable, unit_of
from scheduler.plugins.quota.team import Team


class Holding(NamedTuple):
    """A team's figures for one resource on some nodes. None stands for a figure that it lacks."""

    resource: str
    used: int = 0
    guaranteed: int | None = None
    borrowed: int | None = None
    limit: int | None = None
    #: The index of its quota, or None for the nodes that no quota selects.
    quota: int | None = None
    #: The quota's `nodeSelector`.
    labels: tuple[tuple[str, str], ...] = ()


class TeamUsage(NamedTuple):
    """A Queue, a namespace, or with an empty name the pods that are in no Queue."""

    name: str
    #: One for each resource, over all nodes.
    totals: dict[str, Holding]
    waiting: WaitingJobs
    #: Those of the waiting jobs that are within its guarantee.
    entitled: WaitingJobs = WaitingJobs()
    #: A Queue's, for each pool and resource.
    by_pool: Sequence[Holding] = ()
    problems: Sequence[Problem] = ()
    has_quotas: bool = False


def usage_by_team(
    table: QueueTable, pending: Iterable[Pod], is_shown: Callable[[str], bool]
) -> list[TeamUsage]:
    """Return each team's usage of the resources that are shown, and of those in its Queue."""
    owners = table.owners

    def group_of(pod: Pod) -> str:
        return owners.queue_of(pod.namespace) if table.teams else pod.namespace

    held: dict[str, Usage] = defaultdict(Usage)
    for pod in table.cluster.pods:
        if (name := group_of(pod)) not in table.teams:
            held[name].count(0, table.charges.of(pod), +1)
    waiting = _waiting(table, pending, group_of)

    found = [_of_queue(team, table, waiting[name], is_shown) for name, team in table.teams.items()]
    for name in (held.keys() | waiting.keys()) - table.teams.keys():
        totals = {r: Holding(r, n) for (_, r), n in held[name].totals.items() if is_shown(r)}
        if totals or waiting[name].jobs or table.teams:
            found.append(TeamUsage(name, totals, waiting[name]))
    return found


def _waiting(
    table: QueueTable, pending: Iterable[Pod], group_of: Callable[[Pod], str]
) -> defaultdict[str, WaitingJobs]:
    """Return each team's jobs that have no node and no gate, whatever their scheduler."""
    units: dict[Hashable, list[Pod]] = defaultdict(list)
    for pod in pending:
        if not pod.spec.gates:
            units[unit_of(pod)].append(pod)
    waiting = defaultdict[str, WaitingJobs](WaitingJobs)
    for job in (job for pods in units.values() for job in split_into_jobs(table.cluster, pods)):
        name = group_of(job[0])
        waiting[name] = waiting[name].and_one(max(pod.created for pod in job) or math.inf)
    return waiting


def _of_queue(
    team: Team, table: QueueTable, waiting: WaitingJobs, is_shown: Callable[[str], bool]
) -> TeamUsage:
    report = report_on(team, table)
    # Not the report's, which has nominated pods in place of terminating ones: the teams' figures
    # must add up to the nodes'.
    used = team.staying.totals + team.leaving.totals
    resources = sorted(team.named | {name for _, name in used if is_shown(name)})
    borrowed = report.borrowed + _leaving_borrowers(team, report.borrowed)
    by_pool = [each for name in resources for each in _holdings(team, name, used, borrowed)]
    totals = {name: _total(name, [h for h in by_pool if h.resource == name]) for name in resources}
    by_pool = [h for h in by_pool if h.used or h.guaranteed or h.limit is not None]
    problems = list(problems_of(team, table))
    return TeamUsage(
        team.name, totals, waiting, report.entitled, by_pool, problems, bool(team.queue.quotas)
    )


def _leaving_borrowers(team: Team, borrowed: Counter[tuple[int, str]]) -> Counter[tuple[int, str]]:
    """Return what terminating pods hold beyond the guarantee, given what the others borrow."""
    leaving, found = team.leaving.totals, Counter[tuple[int, str]]()
    covered = team.staying.totals - borrowed
    for (pool, name), amount in leaving.items():
        over = {
            each: covered[pool, each] + leaving[pool, each] - figure
            for each, figure in team.guarantees[pool].items()
            if leaving[pool, each]
        }
        # A resource that has no guarantee goes with those that have.
        whole = not over or max(over.values()) > 0
        found[pool, name] = min(amount, over.get(name, amount * whole))
    return +found


def _holdings(
    team: Team, resource: str, used: Counter[tuple[int, str]], borrowed: Counter[tuple[int, str]]
) -> Iterator[Holding]:
    """Yield a team's figures for a resource in each pool that has, or could have, some of it."""
    pools = team.pools
    for pool in range(pools.rest + 1):
        if pool in pools.possible or used[pool, resource]:
            wanted = pools.selectors[pool].requirements if pool < pools.rest else ()
            yield Holding(
                resource,
                used[pool, resource],
                team.guarantees[pool].get(resource),
                borrowed[pool, resource],
                team.limits[pool].get(resource),
                pool if pool < pools.rest else None,
                tuple(sorted((each.key, min(each.values)) for each in wanted)),
            )


def _total(resource: str, parts: Sequence[Holding]) -> Holding:
    """Return the sum over a team's pools. It has a limit only if each pool has."""
    guarantees = [each.guaranteed for each in parts if each.guaranteed is not None]
    limits = [each.limit for each in parts if each.limit is not None]
    return Holding(
        resource,
        sum(each.used for each in parts),
        sum(guarantees) if guarantees else None,
        sum(each.borrowed or 0 for each in parts),
        sum(limits) if len(limits) == len(parts) else None,
    )
