"""Which of a team's running jobs its guarantee covers, and which are borrowing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from scheduler.model.groups import GroupKey
from scheduler.plugins.quota.charges import Charge, Usage, added_by
from scheduler.plugins.quota.team import Placed, Team, figures_of
from scheduler.state.cluster import Cluster

#: Amounts by pool and resource.
_Asked = list[tuple[tuple[int, str], int]]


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
    found, left = Coverage([], [], set()), _GuaranteeLeft(team)
    drivers: dict[GroupKey, RunningJob] = {}
    for job in sorted(_jobs_of(team, cluster), key=attrgetter("order")):
        draws, asked = left.asked_by(job.pods)
        fits = left.has(asked)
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
            left.take(job.pods, asked)
    found.borrowing.extend(drivers.values())
    return found


class _GuaranteeLeft:
    """What the jobs so far leave of a team's guarantees."""

    def __init__(self, team: Team) -> None:
        self._team, self._left = team, dict(figures_of(team.guarantees))
        #: Only for the claims that are charged already.
        self._taken = Usage()
        self._of_replicas: dict[tuple[int, Charge], tuple[bool, _Asked]] = {}

    def asked_by(self, pods: Sequence[Placed]) -> tuple[bool, _Asked]:
        """Return whether a job asks for anything guaranteed, and how much of each figure."""
        if len(pods) > 1 or pods[0].charge.claims:
            return self._work_out(pods)
        if (key := (pods[0].pool, pods[0].charge)) not in self._of_replicas:
            self._of_replicas[key] = self._work_out(pods)
        return self._of_replicas[key]

    def has(self, asked: _Asked) -> bool:
        """Return whether so much is left."""
        for key, amount in asked:  # noqa: SIM110 (a generator would double its time)
            if amount > self._left[key]:
                return False
        return True

    def take(self, pods: Sequence[Placed], asked: _Asked) -> None:
        """Charge a job, which asks for so much."""
        for key, amount in asked:
            self._left[key] -= amount
        for pod in pods:
            if pod.charge.claims:
                self._taken.count(pod.pool, pod.charge, +1)

    def _work_out(self, pods: Sequence[Placed]) -> tuple[bool, _Asked]:
        draws, asked = False, _Asked()
        for pool in {pod.pool for pod in pods}:
            charges = Counter(pod.charge for pod in pods if pod.pool == pool)
            amounts = added_by(charges.items(), pool, [self._taken])
            draws = draws or self._team.draws_on_guarantee(pool, amounts)
            asked += (
                ((pool, name), n) for name, n in amounts.items() if (pool, name) in self._left
            )
        return draws, asked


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
