"""Which of a team's waiting jobs more nodes could help, given its limits.

An autoscaler adds nodes for every pod that is `Unschedulable`. So only the jobs that together fit
under the limits, taken in the order of the queue, may say that.
"""

import math
from collections.abc import Hashable, Sequence

from scheduler.model.pod import Pod
from scheduler.plugins.quota.charges import Usage, used
from scheduler.plugins.quota.jobs import (
    Shortfall,
    WaitingJob,
    members_lacking,
    part_of,
    split_into_jobs,
)
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team, figures_of

#: Work that took longer than this many seconds is not done again for ten times as long.
_QUICK, _REST = 0.002, 10


def rested_at(began: float, now: float) -> float:
    """Return when work that went on between these times may next be done."""
    return now + _REST * (now - began) if now - began > _QUICK else -math.inf


class LimitOrder:
    """One team's waiting pods that fit under its limits."""

    def __init__(self, table: QueueTable, team: Team) -> None:
        self._table, self._team = table, team
        self.under_limit: set[str] = set()
        #: What those leave of each limit, by pool and resource.
        self._left: dict[tuple[int, str], int] = {}
        #: The pods among those that have claims, which others may share.
        self._with_claims = Usage()
        self._worked_out_from: Hashable = None
        self._rests_until = -math.inf

    def update(self, *, exactly: bool) -> None:
        """Work it out anew, if need be. Unless `exactly`, a long queue may be left as it was."""
        team, cluster = self._team, self._table.cluster
        usages = team.staying, team.leaving
        left = {key: limit - used(usages, *key) for key, limit in figures_of(team.limits)}
        inputs = team.waiting_version, self._table.supply.version, *left.values()
        if inputs == self._worked_out_from or not (exactly or cluster.clock() >= self._rests_until):
            return
        began, jobs = cluster.clock(), list[list[Pod]]()
        self._worked_out_from, self._left, self.under_limit = inputs, left, set()
        self._with_claims = Usage()
        for unit in team.waiting.values():
            pods = [
                pod for pod in unit.values() if not (pod.spec.unsupported or pod.uid in team.placed)
            ]
            if pods and members_lacking(cluster, pods) <= len(pods):
                jobs += split_into_jobs(cluster, pods)
        jobs.sort(key=lambda job: (-job[-1].spec.priority, job[0].created))
        for job in jobs:
            if not self._is_surely_past(job[0]):
                self.admit(job)
        self._rests_until = rested_at(began, cluster.clock())

    def _is_surely_past(self, pod: Pod) -> bool:
        """Return whether a pod's requests alone are too much. In a long queue most are."""
        charge, reach = part_of(self._table, self._team, pod)
        for pool in reach.usable:
            for name, amount in charge.requests:
                if amount > self._left.get((pool, name), amount):
                    return True
        return False

    def admit(self, pods: Sequence[Pod]) -> Shortfall | None:
        """Count a job as under the limits, or return a limit that it would pass."""
        team = self._team
        if not (new := [pod for pod in pods if pod.uid not in self.under_limit]):
            return None
        job, usages = WaitingJob(self._table, team, new), (team.staying, team.leaving)
        asked = {
            (pool, name): amount
            for pool in job.pools
            for name, amount in job.asked_of(pool, (*usages, self._with_claims)).items()
            if (pool, name) in self._left
        }
        for (pool, name), amount in asked.items():
            if amount > self._left[pool, name]:
                return Shortfall(
                    pool, name, used(usages, pool, name), amount, team.limits[pool][name]
                )
        if all(pod.uid in self._table.pending for pod in new):  # Or else it is only a question.
            self.under_limit.update(pod.uid for pod in new)
            for key, amount in asked.items():
                self._left[key] -= amount
            for charge, reach in job.parts:
                for pool in reach.usable if charge.claims else ():
                    self._with_claims.count(pool, charge, +1)
        return None
