"""What the Queues in the files do to the jobs that run already."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from scheduler.diagnosis.guarantees import Guarantees, Region
from scheduler.model.amounts import spell_amount
from scheduler.model.groups import gang_name
from scheduler.model.words import counted, some_of
from scheduler.plugins.quota.charges import used
from scheduler.plugins.quota.coverage import RunningJob, coverage_of
from scheduler.plugins.quota.problems import problems_of
from scheduler.plugins.quota.queues import QUEUES
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team
from scheduler.snapshot.objects import Json, Ref, Snapshot
from scheduler.snapshot.view import record_of
from scheduler.state.cluster import Cluster
from scheduler.state.trial import Trial


class Figure(NamedTuple):
    """What a team holds of a resource that one of its quotas names."""

    #: The index of the quota.
    quota: int
    #: Its nodes, as in " on nodes with pool=h100", or "" for all.
    where: str
    resource: str
    used: int
    guaranteed: int | None
    limit: int | None

    def spelt(self) -> list[str]:
        """Return the use, the guarantee and the limit as text, with "-" for none."""
        amounts = self.used, self.guaranteed, self.limit
        return ["-" if each is None else spell_amount(self.resource, each) for each in amounts]

    def as_json(self) -> Json:
        """Return its entry in `-o json`."""
        amounts = zip(("used", "guaranteed", "limit"), self.spelt(), strict=True)
        own: Json = {"quota": self.quota, "resource": self.resource}
        return own | {field: None if text == "-" else text for field, text in amounts}


class QueueResult(NamedTuple):
    """One Queue, as the files leave it."""

    name: str
    #: The running jobs that borrow from the moment of the apply, and were covered until then.
    lose_cover: Sequence[str]
    #: Those that borrow from then, and were in no Queue.
    begin_borrowing: Sequence[str]
    #: Those that are covered from then, and were not.
    gain_cover: Sequence[str]
    #: The limits that its team is past at that moment.
    past_limits: Sequence[Figure]
    #: Its running jobs that go to another Queue, by that one's name, or under "" to none.
    leave: Mapping[str, Sequence[str]]
    #: What makes no sense in it.
    problems: Sequence[str] = ()
    #: At the end of the simulation.
    figures: Sequence[Figure] = ()

    def sentences(self) -> Iterator[str]:
        """Yield what changes for its team."""
        for jobs, change in (
            (self.lose_cover, "From covered to borrowing"),
            (self.begin_borrowing, "From no Queue to borrowing, and so open to reclaim"),
            (self.gain_cover, "Newly covered"),
        ):
            if jobs:
                yield f"{change}: {counted(len(jobs), 'running job')} ({some_of(jobs)})."
        for queue, jobs in self.leave.items():
            to = f"Queue {queue}" if queue else "no Queue, and so to no guarantee or limit"
            yield f"From this Queue to {to}: {counted(len(jobs), 'running job')} ({some_of(jobs)})."
        for each in self.past_limits:
            now, _, limit = each.spelt()
            yield (
                f"It uses {now} {each.resource}{each.where}, past its limit of {limit}. That alone "
                "evicts nobody, and no more is given. But one of its pods with a higher priority "
                "evicts as many of the others as bring it under the limit."
            )
        yield from (f"{each}{'.' * (each[-1] != '?')}" for each in self.problems)

    def as_json(self) -> Json:
        """Return its entry of `queues` in `-o json`."""
        return {
            "name": self.name,
            "figures": [each.as_json() for each in self.figures],
            "loseCover": list(self.lose_cover),
            "beginBorrowing": list(self.begin_borrowing),
            "gainCover": list(self.gain_cover),
            "leave": [{"to": to or None, "jobs": list(jobs)} for to, jobs in self.leave.items()],
            "pastLimits": [each.as_json() for each in self.past_limits],
            "problems": list(self.problems),
        }


class QueueChanges:
    """Compares the teams with and without the files' Queues, before any pod has moved."""

    def __init__(self, cluster: Cluster, original: Snapshot, given: Collection[str]) -> None:
        """`cluster` has the Queues that are named in `given`. `original` is as it was before."""
        self._cluster, self._table = cluster, cluster.table(QueueTable)
        self._results: list[QueueResult] = []
        if not given:
            return
        with Trial(cluster) as trial:
            for name in given:
                if old := original.get(Ref(QUEUES.key, "", name)):
                    trial.update(record_of(old))
                else:
                    trial.delete(self._table.queues[name])
            before = {
                pod.uid: covered
                for team in self._table.teams.values()
                for job, covered in self._jobs_of(team)
                for pod in job.pods
            }
            members = {
                name: [job for job, _ in self._jobs_of(team)]
                for name, team in self._table.teams.items()
            }
            known = {name: self._problems(team) for name, team in self._table.teams.items()}
        for name, team in sorted(
            self._table.teams.items(), key=lambda t: (t[0] not in given, t[0])
        ):
            result = self._compared(team, before, members.get(name, ()))
            changed = result.lose_cover or result.begin_borrowing or result.gain_cover
            if name in given or changed or result.leave or self._problems(team) != known[name]:
                self._results.append(result)

    def results(self) -> list[QueueResult]:
        """Return the Queues of the files, and the others that they change, with figures for now."""
        teams = self._table.teams
        problems = {each.name: self._problems(teams[each.name]) for each in self._results}
        for region in Guarantees(self._cluster).overcommitted() if problems else ():
            if name := next((name for name in problems if name in region.queues), None):
                problems[name].append(_overcommitted(region))
        return [
            each._replace(figures=_figures(teams[each.name]), problems=problems[each.name])
            for each in self._results
        ]

    def _problems(self, team: Team) -> list[str]:
        return [each.message for each in problems_of(team, self._table)]

    def _jobs_of(self, team: Team) -> Iterator[tuple[RunningJob, bool]]:
        """Yield the running jobs that Berth placed, each with whether it is covered."""
        coverage = coverage_of(team, self._cluster)
        for jobs, covered in ((coverage.covered, True), (coverage.borrowing, False)):
            yield from ((job, covered) for job in jobs if job.pods[0].ours)

    def _name_of(self, job: RunningJob) -> str:
        if job.gang and not job.spare:
            return f"gang {job.gang.namespace}/{gang_name(job.gang)}"
        return str(self._cluster.pods.get(job.pods[0].uid))

    def _compared(
        self, team: Team, before: dict[str, bool], former: Sequence[RunningJob]
    ) -> QueueResult:
        leave: dict[str, list[str]] = {}
        for job in former:
            pod = self._cluster.pods.get(job.pods[0].uid)
            if pod and (now := self._table.owners.queue_of(pod.namespace)) != team.name:
                leave.setdefault(now, []).append(self._name_of(job))
        jobs: dict[tuple[bool | None, bool], list[str]] = {}
        for job, covered in self._jobs_of(team):
            jobs.setdefault((before.get(job.pods[0].uid), covered), []).append(self._name_of(job))
        return QueueResult(
            team.name,
            sorted(jobs.get((True, False), ())),
            sorted(jobs.get((None, False), ())),
            sorted([*jobs.get((False, True), ()), *jobs.get((None, True), ())]),
            [each for each in _figures(team) if each.limit is not None and each.used > each.limit],
            {queue: sorted(names) for queue, names in sorted(leave.items())},
        )


def _overcommitted(region: Region) -> str:
    promised, has = (spell_amount(region.resource, n) for n in (region.promised, region.capacity))
    return (
        f"The guarantees of {some_of(region.queues)} add up to {promised} {region.resource}, and "
        f"their nodes have {has}, so the last team to come goes short"
    )


def _figures(team: Team) -> list[Figure]:
    return [
        Figure(
            pool,
            team.pools.describe(pool),
            name,
            used([team.staying], pool, name),
            team.guarantees[pool].get(name),
            team.limits[pool].get(name),
        )
        for pool in team.pools.possible
        if pool < team.pools.rest
        for name in sorted({*team.guarantees[pool], *team.limits[pool]})
    ]
