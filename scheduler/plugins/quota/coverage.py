"""Which of a team's running jobs its guarantee covers, and which are borrowing."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from scheduler.model.groups import GroupKey
from scheduler.plugins.quota.charges import Usage, added_by, past
from scheduler.plugins.quota.team import Placed, Team
from scheduler.state.cluster import Cluster


class RunningJob(NamedTuple):
    """Placed pods that are covered, or borrow, as one."""

    #: Jobs get the guarantee in this order.
    order: tuple[bool, float, float, str, bool]
    pods: Sequence[Placed]
    #: For the members that a gang needs, and for each of its others, the gang's key.
    gang: GroupKey | None = None
    spare: bool = False


class Coverage(NamedTuple):
    """A team's running jobs, sorted into two."""

    covered: list[RunningJob]
    borrowing: list[RunningJob]
    #: The gangs whose needed members do not fit the guarantee. Their other members borrow too.
    gangs_past_guarantee: set[GroupKey]


def coverage_of(team: Team, cluster: Cluster) -> Coverage:
    """Walk a team's jobs by priority, start and UID, and cover each that fits what is left.

    A job that asks for nothing guaranteed borrows. But the members that a gang needs, such as a
    driver, are covered with the first of its others, which could not run without them.
    """
    found, taken = Coverage([], [], set()), Usage()
    drivers: dict[GroupKey, RunningJob] = {}
    for job in sorted(_jobs_of(team, cluster), key=attrgetter("order")):
        draws, fits = _judge(team, job, taken)
        if job.spare and job.gang in found.gangs_past_guarantee:
            fits = False
        if job.gang and not (job.spare or fits):
            found.gangs_past_guarantee.add(job.gang)
        if job.gang and not job.spare and fits and not draws:
            drivers[job.gang] = job
            continue
        (found.covered if draws and fits else found.borrowing).append(job)
        if draws and fits and job.gang and job.gang in drivers:
            found.covered.append(drivers.pop(job.gang))
        if (draws and fits) or not job.pods[0].ours:
            for pod in job.pods:
                taken.count(pod.pool, pod.charge, +1)
    found.borrowing.extend(drivers.values())
    return found


def _judge(team: Team, job: RunningJob, taken: Usage) -> tuple[bool, bool]:
    """Return whether a job asks for anything guaranteed, and whether it fits beside `taken`."""
    draws, fits, usages = False, True, (taken,)
    for pool in {pod.pool for pod in job.pods}:
        asked = added_by([(pod.charge, 1) for pod in job.pods if pod.pool == pool], pool, usages)
        draws = draws or team.draws_on_guarantee(pool, asked)
        fits = fits and not past(team.guarantees[pool], asked, pool, usages)
    return draws, fits


def _jobs_of(team: Team, cluster: Cluster) -> Iterator[RunningJob]:
    gangs: dict[GroupKey, list[Placed]] = {}
    groups = cluster.groups
    for pod in team.placed.values():
        if pod.leaving:
            continue
        # The members of a gang that can lose any of them are jobs of their own.
        if pod.gang and groups.kept[pod.gang]:
            gangs.setdefault(pod.gang, []).append(pod)
        else:
            yield RunningJob((*pod[:4], False), (pod,))
    for key, members in gangs.items():
        for_tasks = {cluster.pods.at(slot).uid for slot in groups.needed_by_tasks(key)}
        members.sort(key=lambda pod: (pod.uid not in for_tasks, pod[:4]))
        size = max(groups.kept[key], len(for_tasks))
        needed = members[:size]
        # A member that is replaced does not make its gang young again.
        start = min((pod.started, pod.uid) for pod in needed)
        order = True, max(pod.minus_priority for pod in needed), *start
        yield RunningJob((*order, False), needed, key)
        for pod in members[size:]:
            yield RunningJob((*max(order, pod[:4]), True), (pod,), key, spare=True)
