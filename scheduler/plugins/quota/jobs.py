"""A job that waits: what it asks of its team's quotas, and what they allow it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.plugins.quota.charges import Charge, Usage, added_by, is_device, past, used
from scheduler.plugins.quota.pools import Reach
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team
from scheduler.state.cluster import Cluster


class Part(NamedTuple):
    """Some of a job's pods that are charged the same, and can use the same pools."""

    charge: Charge
    reach: Reach


class Shortfall(NamedTuple):
    """The fact that a job would take its team past a guarantee or a limit."""

    pool: int
    resource: str
    used: int
    asked: int
    figure: int


class WaitingJob:
    """A lone pod, or members of a gang that are placed together."""

    __slots__ = "gang", "parts", "priority", "table", "team"

    def __init__(self, table: QueueTable, team: Team, pods: Sequence[Pod]) -> None:
        self.table, self.team, spec = table, team, pods[0].spec
        self.gang: GroupKey | None = spec.group.key if spec.group else None
        if len(pods) == 1:
            self.priority, self.parts = spec.priority, {part_of(table, team, pods[0]): 1}
        else:
            self.priority = min(pod.spec.priority for pod in pods)
            self.parts = Counter(part_of(table, team, pod) for pod in pods)

    @property
    def pools(self) -> list[int]:
        """The pools that any of its pods could use."""
        return sorted({pool for part in self.parts for pool in part.reach.usable})

    def asked_of(self, pool: int, usages: Sequence[Usage] = ()) -> dict[str, int]:
        """Return what it would add to a pool, if every pod that could go there did."""
        charges = [(part.charge, n) for part, n in self.parts.items() if pool in part.reach.usable]
        return added_by(charges, pool, usages)

    def shortfalls(
        self, figures: list[dict[str, int]], usages: Sequence[Usage]
    ) -> Iterator[Shortfall]:
        """Yield each of its team's guarantees or limits that it would pass in a pool it can use."""
        for pool in (pool for pool in self.pools if figures[pool]):
            asked = self.asked_of(pool, usages)
            for name in past(figures[pool], asked, pool, usages):
                yield Shortfall(
                    pool, name, used(usages, pool, name), asked[name], figures[pool][name]
                )

    def barred_by(self) -> Shortfall | None:
        """Return a limit that keeps it from a pool that it could use, whoever is nominated."""
        usages = self.team.staying, self.team.leaving
        return next(self.shortfalls(self.team.limits, usages), None)

    def passes_guarantee(self) -> bool:
        """Return whether it would take its team past a guarantee in each pool that it could use."""
        usages = self.team.toward_guarantee(self.priority)
        return {each.pool for each in self.shortfalls(self.team.guarantees, usages)} >= {
            *self.pools
        }

    def guaranteed_resources(self) -> tuple[str, ...]:
        """Return the guaranteed devices that it asks for, or if none, its other such resources."""
        return _most_telling(self.team, [each for p in self.parts for each in p.charge.amounts])

    def entitled_pools(self, resources: Collection[str]) -> set[int]:
        """Return the pools in which it is entitled to its `guaranteed_resources`, if it is.

        For several pods this is an upper bound. The filter has the last word as each is placed.
        """
        team, pools, usages = self.team, set[int](), self.team.toward_guarantee(self.priority)
        parts = [(part, n) for part, n in self.parts.items() if asks_for(part.charge, resources)]
        for (charge, reach), _ in parts:
            own = [p for p in reach.at_hand if is_covered_in(team, p, charge, resources, usages)]
            if not own:
                return set()
            pools.update(own)
        if not pools or self.gang is None:
            return pools
        for name, amount in added_by([(p.charge, n) for p, n in parts], min(pools), usages).items():
            left = (
                team.guarantees[p].get(name, amount + used(usages, p, name)) - used(usages, p, name)
                for p in pools
            )
            if amount > sum(left):
                return set()
        if self.gang in self.table.cluster.groups.placed and team.is_past_a_guarantee():
            self.table.update_coverage(team)
            if self.gang in team.gangs_past_guarantee:
                return set()
        return pools

    def entitled_to(self) -> tuple[str, ...]:
        """Return its `guaranteed_resources` if it is entitled in some pool, or else none."""
        resources = self.guaranteed_resources()
        return resources if resources and self.entitled_pools(resources) else ()


def entitled_to(table: QueueTable, team: Team, job: Sequence[Pod]) -> tuple[str, ...]:
    """Return `WaitingJob.entitled_to`, by a shorter way for a lone pod, since most are."""
    if not team.guaranteed:
        return ()
    if len(job) > 1 or job[0].spec.group:
        return WaitingJob(table, team, job).entitled_to()
    charge, reach = part_of(table, team, job[0])
    if resources := _most_telling(team, charge.amounts):
        usages = team.toward_guarantee(job[0].spec.priority)
        for pool in reach.at_hand:
            if is_covered_in(team, pool, charge, resources, usages):
                return resources
    return ()


def entitled_as_nominated(cluster: Cluster, team: Team, pod: Pod) -> bool | None:
    """Return whether a pod is entitled, if its team's guarantee is charged for its nomination."""
    own = team.nominated.get(pod.uid)
    return (
        cluster.nominations.by_uid[pod.uid].standing.entitled
        if own and own.takes_guarantee
        else None
    )


def _most_telling(team: Team, amounts: Iterable[tuple[str, int]]) -> tuple[str, ...]:
    names = [name for name, _ in amounts if name in team.guaranteed]
    return tuple(names if len(names) < 2 else sorted({*filter(is_device, names)} or {*names}))


def part_of(table: QueueTable, team: Team, pod: Pod) -> Part:
    """Return what a pod is charged, and where it could run."""
    charge = table.charges.of(pod)
    if only := team.pools.only:
        return Part(charge, only)
    devices = tuple([name for name, _ in charge.amounts if is_device(name)])
    return Part(charge, table.reaches.of(team.pools, pod.spec, devices))


def asks_for(charge: Charge, resources: Collection[str]) -> bool:
    """Return whether a pod is charged any of these resources."""
    return any(name in resources for name, _ in charge.amounts)


def is_covered_in(
    team: Team, pool: int, charge: Charge, resources: Collection[str], usages: Sequence[Usage]
) -> bool:
    """Return whether a pod of a job that is entitled to `resources` may go to a pool as such.

    One that asks for none of them, such as a launcher, only must not pass the guarantee.
    """
    asked, guarantee = charge.added_to(pool, usages), team.guarantees[pool]
    wanted = asked.keys() & resources
    if wanted and not any(map(guarantee.get, wanted)):
        return False
    return not past(guarantee, asked, pool, usages)


def is_covered_whole(table: QueueTable, team: Team, gang: GroupKey) -> bool:
    """Return whether a gang runs within the guarantee, and is evicted whole if any member is.

    Such a gang takes no member that would borrow. It would all become a borrower, and two teams'
    gangs could reclaim from each other for ever.
    """
    groups = table.cluster.groups
    if groups.kept.get(gang, 0) <= len(groups.placed.get(gang, ())) or not team.guaranteed:
        return False
    if len(staying := groups.staying(gang)) < groups.minimums[gang] or not len(staying):
        return False
    table.update_coverage(team)
    return bool(table.covered[staying].any())


def members_lacking(cluster: Cluster, waiting: Collection[Pod]) -> int:
    """Return how many of a gang's waiting pods must be placed together. It may be more than all."""
    groups, member = cluster.groups, next(iter(waiting)).spec.group
    if member is None or (terms := groups.pod_group_of(member)) is None or terms.problem:
        return 0 if member is None else len(waiting) + 1
    if member.key not in groups.placed:
        return (
            len(waiting)
            if member.starts_with_its_job
            else terms.min_member - groups.succeeded([member])
        )
    return terms.min_member - len(groups.staying(member.key)) - groups.succeeded([member])


def split_into_jobs(cluster: Cluster, waiting: Collection[Pod]) -> list[list[Pod]]:
    """Return the jobs of a lone pod or of one gang's pods, less any that are assumed."""
    pods = [pod for pod in waiting if not cluster.pods.get(pod.uid)]
    if len(pods) < 2:
        return [pods] if pods else []
    pods.sort(key=lambda pod: -pod.spec.priority)
    needed = max(1, members_lacking(cluster, pods))
    return [pods[:needed], *([pod] for pod in pods[needed:])]
