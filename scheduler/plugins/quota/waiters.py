"""The pods that got no node, and must be tried again when their team's figures change.

Each is filed with an *outlook*: all that its team's quotas had to say about it. Comparing that with
the present catches every cause, be it a pod's start, a claim's allocation or a node's new label.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from scheduler.model.pod import Pod
from scheduler.plugins.quota.charges import past, used
from scheduler.plugins.quota.jobs import WaitingJob
from scheduler.plugins.quota.limit_order import LimitOrder, rested_at
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Nominated, Team, figures_of
from scheduler.state.cluster import Cluster
from scheduler.state.table import Table
from scheduler.state.vectors import Mask

#: Arbitrary: so many different pods stand for the entitled jobs that wait.
_MOST_RIVALS = 32
#: Seconds for which one team is reviewed at a time. Its jobs may all differ.
_SLICE = 0.005


@dataclass
class _Alike:
    """Pods for whose jobs a team's quotas say the same."""

    #: The nomination that one of them had.
    nominated: Nominated | None
    outlook: Hashable = None
    #: Each one's job, by its UID.
    jobs: dict[str, Sequence[Pod]] = field(default_factory=dict)


@dataclass
class _TeamWaiters:
    """One team's pods that wait, and how things stood for them."""

    limit_order: LimitOrder
    alike: dict[Hashable, _Alike] = field(default_factory=dict)
    #: The keys in `alike` that a review has yet to reach, and whether another must follow it.
    unreviewed: list[Hashable] = field(default_factory=list)
    changed: bool = False
    #: The UIDs of those that were under the team's limits, and of the others.
    under_limit: set[str] = field(default_factory=set)
    past_limit: set[str] = field(default_factory=set)
    #: The pods that have been covered since a preemptor last looked.
    covered: frozenset[str] = frozenset()


class Waiters(Table):
    """The pods that wait on their team's figures, or on other teams' pods to become borrowers."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._teams: dict[str, _TeamWaiters] = {}
        self._in_review: dict[str, _TeamWaiters] = {}
        self._filed: dict[str, tuple[_TeamWaiters, Hashable]] = {}
        #: The UIDs of the pods that could evict a pod once that is no longer covered.
        self._preemptors: set[str] = set()
        #: The entitled among them, each with its job's pods that ask for room alone.
        self._reclaiming: dict[str, list[Pod]] = {}
        #: The UIDs that `review` is to return as pods that may fare better.
        self._helped: dict[str, object] = {}
        #: The versions of the Queues that its entries are for, and that all pods were woken for.
        self._version = self._woken_for = 0
        self._supply_version: Hashable = None
        self._rests_until = -math.inf

    def attach(self, cluster: Cluster) -> None:
        self._table = cluster.table(QueueTable)
        self._changed = self._table.follow_changes(self)

    def limit_order(self, team: Team) -> LimitOrder:
        """Return which of a team's waiting pods fit under its limits. It may be a little old."""
        order = self._of(team).limit_order
        order.update(exactly=False)
        return order

    def add(self, team: Team, job: Sequence[Pod], spare: Sequence[Pod]) -> None:
        """File a team's job that has just failed, with its gang's spare members."""
        waiters, waiting = self._of(team), WaitingJob(self._table, team, job)
        named = [
            (reach, count, *(each for each in charge.amounts if each[0] in team.named))
            for (charge, reach), count in waiting.parts.items()
        ]
        own = team.nominated.get(job[0].uid)
        key = waiting.gang, waiting.priority, own and own[:3], *named
        uids = [pod.uid for pod in (*job, *spare) if pod.uid in self._table.pending]
        for uid in uids:
            self._remove(uid)
        if not uids:
            return
        if key in waiters.alike:
            self._follow(team, waiters.alike[key])
        else:
            waiters.alike[key] = _Alike(own, self._outlook(team, job, own))
        for uid in uids:
            waiters.alike[key].jobs[uid], self._filed[uid] = job, (waiters, key)
            if team.has_limits:
                under = uid in waiters.limit_order.under_limit
                (waiters.under_limit if under else waiters.past_limit).add(uid)
        if team.has_limits:
            self._changed.add(team.name)

    def add_preemptor(self, job: Sequence[Pod]) -> None:
        """File a job that has just found no victims, and might if some pod were not covered."""
        if (uid := job[0].uid) in self._table.pending:
            teams = self._table.teams
            for name in list(self._changed) if self._preemptors else teams:
                self._review_coverage(teams[name])
            self._preemptors.add(uid)
            team = self._table.team(job[0])
            if team and job[0].entitled_to and not WaitingJob(self._table, team, job).barred_by():
                one_each = {pod.spec: pod for pod in job if pod.spec.wants_only_room}
                self._reclaiming[uid] = list(one_each.values())

    def nodes_awaited_by_rivals(self, team: Team) -> Mask:
        """Return the nodes that would do for another team's entitled job, if they were empty."""
        table, nodes, awaited = self._table, self.nodes, np.zeros(self.nodes.size, np.bool_)
        rivals = {
            p.spec: p
            for pods in self._reclaiming.values()
            for p in pods
            if table.team(p) is not team
        }
        for spec, pod in islice(rivals.items(), _MOST_RIVALS):
            suitable = nodes.selected_by(spec) & ~nodes.repelling(spec.tolerations)
            for name, amount in table.charges.of(pod).amounts:
                suitable &= table.supply.allocatable(name) >= amount
            awaited |= suitable
        return awaited

    @property
    def due(self) -> float:
        """When `review` next has work."""
        table = self._table
        if self._woken_for != table.version or self._helped:
            return -math.inf
        if not (self._filed or self._preemptors):
            return math.inf
        changed = self._changed or self._in_review or self._supply_version != table.supply.version
        return self._rests_until if changed else math.inf

    def review(self) -> tuple[list[str], list[str]]:
        """Return `TeamPolicy.review`."""
        table, began, outdated = self._table, self.clock(), list[str]()
        teams = table.teams
        self._follow_queues()
        if self._woken_for != table.version:
            self._woken_for = table.version
            outdated += table.pending
        if began >= self._rests_until:
            if self._supply_version != table.supply.version:
                self._supply_version = table.supply.version
                self._changed.update(self._teams)
            for name in sorted(self._changed):
                if self._preemptors:
                    self._review_coverage(teams[name])
                if (waiters := self._teams.get(name)) and waiters.alike:
                    waiters.changed, self._in_review[name] = True, waiters
                    outdated += self._crossed_a_limit(teams[name], waiters)
            for name, waiters in list(self._in_review.items()):
                if self._review_outlooks(teams[name], waiters):
                    del self._in_review[name]
            self._changed.clear()
            self._rests_until = rested_at(began, self.clock())
        helped, self._helped = list(self._helped), {}
        return helped, outdated

    def scheduled(self, uid: str) -> None:
        if uid in self._reclaiming:  # Other teams' borrowers may have left their own pods alone.
            self._helped |= dict.fromkeys(sorted(self._preemptors - self._reclaiming.keys()))
        if self._filed or self._preemptors:
            self._remove(uid)

    def set_pending(self, uid: str, pod: Pod | None) -> None:
        if pod is None:
            self.scheduled(uid)

    def _of(self, team: Team) -> _TeamWaiters:
        self._follow_queues()
        if team.name not in self._teams:
            self._teams[team.name] = _TeamWaiters(LimitOrder(self._table, team))
        return self._teams[team.name]

    def _follow_queues(self) -> None:
        if self._version != self._table.version:
            self._version = self._table.version
            self._teams, self._filed, self._preemptors, self._reclaiming = {}, {}, set(), {}
            self._in_review = {}

    def _remove(self, uid: str) -> None:
        self._preemptors.discard(uid)
        self._reclaiming.pop(uid, None)
        self._helped.pop(uid, None)
        if filed := self._filed.pop(uid, None):
            waiters, key = filed
            del waiters.alike[key].jobs[uid]
            if not waiters.alike[key].jobs:
                del waiters.alike[key]
            waiters.under_limit.discard(uid)
            waiters.past_limit.discard(uid)

    def _review_coverage(self, team: Team) -> None:
        """Wake the preemptors if one of a team's pods that was covered now borrows."""
        self._table.update_coverage(team)
        if (waiters := self._of(team)).covered is not team.covered:
            lost = map(team.placed.get, waiters.covered - team.covered)
            if any(pod and not pod.leaving for pod in lost):
                self._helped |= dict.fromkeys(sorted(self._preemptors))
            waiters.covered = team.covered

    def _review_outlooks(self, team: Team, waiters: _TeamWaiters) -> bool:
        """Note for a while whose outlook has changed. Return whether that is done for the team."""
        if not waiters.unreviewed:
            waiters.unreviewed, waiters.changed = list(reversed(waiters.alike)), False
        ends = self.clock() + _SLICE
        while waiters.unreviewed and self.clock() <= ends:
            if alike := waiters.alike.get(waiters.unreviewed.pop()):
                self._follow(team, alike)
        return not (waiters.unreviewed or waiters.changed)

    def _crossed_a_limit(self, team: Team, waiters: _TeamWaiters) -> list[str]:
        """Return the pods that have come under the team's limits, or are no longer."""
        if not team.has_limits:
            return []
        waiters.limit_order.update(exactly=True)
        under = waiters.limit_order.under_limit
        crossed = (waiters.past_limit & under) | (waiters.under_limit - under)
        waiters.past_limit ^= crossed
        waiters.under_limit ^= crossed
        return sorted(crossed)

    def _follow(self, team: Team, alike: _Alike) -> None:
        outlook = self._outlook(team, next(iter(alike.jobs.values())), alike.nominated)
        if alike.outlook != outlook:
            alike.outlook = outlook
            self._helped |= alike.jobs

    def _outlook(self, team: Team, pods: Sequence[Pod], own: Nominated | None) -> Hashable:
        job = WaitingJob(self._table, team, pods)
        usages, limits = team.toward_limit(job.priority), list[Hashable]()
        for pool in job.pools if team.has_limits else ():
            asked = job.asked_of(pool, usages)
            if own and own.pool == pool:
                asked = dict.fromkeys(asked, 0)  # It is charged already.
            limits.append((pool, *past(team.limits[pool], asked, pool, usages)))
        if own and own.takes_guarantee:
            return tuple(limits)
        entitled = frozenset(job.entitled_pools(job.guaranteed_resources()))
        closed = frozenset(pool for pool, _ in team.reclaiming)
        # Any change may let it in, if it can evict in its team, spread over several limits, or
        # start with other members.
        choice = len(job.pools) > 1 or len(team.waiting.get(job.gang, ())) > len(pods)
        spreads = job.gang is not None and choice and team.has_limits
        figures = (*figures_of(team.limits), *figures_of(team.guarantees))
        close_look = spreads or team.lowest_priority < job.priority
        amounts = tuple(used(usages, *key) for key, _ in figures) if close_look else ()
        return *limits, entitled, closed, amounts
