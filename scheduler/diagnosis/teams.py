"""Where the team of a waiting job stands, as the scheduler would tell the job."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.engine.gangs.followers import leader_of
from scheduler.framework.runner import Framework
from scheduler.model.groups import gang_name
from scheduler.model.pod import Pod
from scheduler.plugins.quota.jobs import Shortfall, WaitingJob
from scheduler.plugins.quota.messages import QUEUE
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.waiters import Waiters
from scheduler.snapshot.gang_decisions import GangDecider, GangDecision
from scheduler.state.cluster import Cluster


class TeamStatus(NamedTuple):
    """A job's Queue, and what its guarantees and limits allow the job."""

    queue: str
    #: A sentence with the figures.
    sentence: str
    entitled: bool
    #: Whether a limit is what it waits for, should it get no node.
    past_limit: bool
    #: The limits that it would pass by itself. With none, `past_limit` is due to the jobs ahead.
    shortfalls: Sequence[Shortfall]
    #: Seconds until another Queue's `minRunSeconds` next ceases to shield a borrower from it.
    shielded_for: float

    @property
    def limit_cause(self) -> str:
        """Why it waits for quota, as a clause that its team's other such jobs share."""
        if not self.shortfalls:
            return f"the jobs that wait ahead of it take the rest of Queue {self.queue}'s limit"
        return f"would take Queue {self.queue} past its limit on {self.shortfalls[0].resource}"


def team_status(framework: Framework, job: Sequence[Pod]) -> TeamStatus | None:
    """Return where a job's team stands, or None if it has none. Give its pods as they are tried."""
    table = framework.cluster.table(QueueTable)
    if (team := table.team(job[0])) is None:
        return None
    with _waiting(table, job):
        status = framework.teams.status(job)
    shortfalls = WaitingJob(table, team, job).shortfalls(team.limits, (team.staying, team.leaving))
    return TeamStatus(
        team.name,
        f"Queue {status.sentence.removeprefix(QUEUE)}",
        bool(job[0].entitled_to),
        bool(status.past_limit),
        tuple(shortfalls),
        status.retry_in,
    )


def team_status_of_gang(decider: GangDecider, decision: GangDecision) -> TeamStatus | None:
    """Return `team_status` for the members that a gang needs. None unless it could be tried."""
    if not (decision.starts or decision.state == "DoesNotFit"):
        return None
    job = [pod.as_entitled(decision.entitled_to) for pod in decision.gang.needed]
    return team_status(decider.framework_for(job[0]), job)


def jobs_ahead(cluster: Cluster, job: Sequence[Pod]) -> list[str]:
    """Return the names of the waiting jobs that take a limit before this one, the first first."""
    table = cluster.table(QueueTable)
    if (team := table.team(job[0])) is None:
        return []

    def limited(pods: Sequence[Pod]) -> set[tuple[int, str]]:
        waiting = WaitingJob(table, team, pods)
        asked = ((pool, name) for pool in waiting.pools for name in waiting.asked_of(pool))
        return {(pool, name) for pool, name in asked if name in team.limits[pool]}

    def place(pod: Pod) -> tuple[int, float]:
        return -pod.spec.priority, pod.created or (0 if pod.uid in table.pending else math.inf)

    wanted, own, names = limited(job), max(map(place, job)), dict[str, None]()
    under = cluster.table(Waiters).limit_order(team).under_limit - {pod.uid for pod in job}
    for pod in sorted((pod for uid, pod in table.pending.items() if uid in under), key=place):
        if place(pod) <= own and limited([pod]) & wanted:
            group = pod.spec.group
            names[f"gang {pod.namespace}/{gang_name(group.key)}" if group else str(pod)] = None
    return list(names)


@contextmanager
def _waiting(table: QueueTable, job: Sequence[Pod]) -> Iterator[None]:
    """Count pods that are gated, or yet to be created, among their team's waiting ones."""
    cluster = table.cluster
    before = {pod.uid: table.pending.get(pod.uid) for pod in job if leader_of(pod.uid) == pod.uid}
    before = {uid: old for uid, old in before.items() if old is None or old.spec.gates}
    for pod in (pod for pod in job if pod.uid in before):
        created, spec = pod.created or cluster.clock(), replace(pod.spec, gates=())
        cluster.set_pending(pod.uid, replace(pod, spec=spec, created=created, entitled_to=()))
    try:
        yield
    finally:
        for uid, old in before.items():
            cluster.set_pending(uid, old)
