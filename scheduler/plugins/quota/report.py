"""Where a team stands, for its Queue's status, the metrics and `berth top`."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scheduler.model.groups import Membership
from scheduler.model.pod import Pod, PodSpec
from scheduler.plugins.quota.charges import added_by, used
from scheduler.plugins.quota.coverage import coverage_of
from scheduler.plugins.quota.jobs import (
    entitled_as_nominated,
    entitled_to,
    members_lacking,
    split_into_jobs,
)
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team
from scheduler.state.cluster import Cluster


class WaitingJobs(NamedTuple):
    """Some jobs that have no node and no gate."""

    jobs: int = 0
    #: When the oldest had all its pods, in seconds since the epoch. Infinite if there is none.
    since: float = math.inf

    def and_one(self, since: float) -> "WaitingJobs":
        """Return these and one more."""
        return WaitingJobs(self.jobs + 1, min(self.since, since))


class TeamReport(NamedTuple):
    """A team's jobs, and what it is charged. The figures of its quotas are in `Team`."""

    #: How many of its running jobs the guarantee covers, and how many borrow.
    covered: int
    borrowing: int
    waiting: WaitingJobs
    #: Those of the waiting ones that are entitled to the guarantee.
    entitled: WaitingJobs
    #: By pool and resource: what its placed and nominated pods are charged, and what its borrowing
    #: jobs hold. A job that does not fit the guarantee whole borrows all that it has.
    used: Counter[tuple[int, str]]
    borrowed: Counter[tuple[int, str]]


def report_on(team: Team, table: QueueTable) -> TeamReport:
    """Return where a team stands. It walks all its pods, and must not be asked in a trial."""
    coverage, borrowed = coverage_of(team, table.cluster), Counter[tuple[int, str]]()
    alike = Counter((pod.pool, pod.charge) for job in coverage.borrowing for pod in job.pods)
    for pool in {pool for pool, _ in alike}:
        charges = [(charge, count) for (own, charge), count in alike.items() if own == pool]
        borrowed.update({(pool, name): n for name, n in added_by(charges, pool, ()).items()})
    usages = team.toward_guarantee(-math.inf)
    charged = Counter({key: used(usages, *key) for usage in usages for key in usage.totals})
    counts = len(coverage.covered), len(coverage.borrowing)
    return TeamReport(*counts, *_waiting(team, table), charged, borrowed)


def _waiting(team: Team, table: QueueTable) -> tuple[WaitingJobs, WaitingJobs]:
    waiting = entitled = WaitingJobs()
    cluster, of_replicas = table.cluster, dict[PodSpec, bool]()

    def is_entitled(job: Sequence[Pod]) -> bool:
        spec = job[0].spec
        if (nominated := entitled_as_nominated(cluster, team, job[0])) is not None:
            return nominated
        if spec.group and not _has_min_resources(team, spec.group, cluster):
            return False
        if spec.group or spec.resource_claims or spec not in of_replicas:
            of_replicas[spec] = bool(entitled_to(table, team, job))
        return of_replicas[spec]

    for unit in team.waiting.values():
        jobs = split_into_jobs(cluster, unit.values())
        ready = bool(jobs) and members_lacking(cluster, jobs[0]) <= len(jobs[0])
        for job in jobs:
            since = max(pod.created for pod in job) or math.inf
            waiting = waiting.and_one(since)
            if ready and is_entitled(job):
                entitled = entitled.and_one(since)
    return waiting, entitled


def _has_min_resources(team: Team, member: Membership, cluster: Cluster) -> bool:
    """Return whether what is left of a team's guarantees has a new gang's `minResources`."""
    terms = cluster.groups.pod_group_of(member)
    if terms is None or member.key in cluster.groups.placed:
        return True
    left: Counter[str] = Counter()
    for pool in team.pools.possible:
        for name, amount in team.guarantees[pool].items():
            left[name] += max(0, amount - team.staying.totals[pool, name])
    return all(amount <= left[name] for name, amount in terms.min_resources if name in left)
