"""Whom a pod may evict, once the cluster is divided between teams."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import islice

import numpy as np

from scheduler.framework.teams import Overdraft
from scheduler.framework.victims import BORROWER, LEAVING, PROTECTED
from scheduler.model.pod import Pod
from scheduler.model.standing import Standing
from scheduler.plugins.quota.charges import Charge, past
from scheduler.plugins.quota.jobs import WaitingJob
from scheduler.plugins.quota.table import QueueTable, unit_of
from scheduler.plugins.quota.team import Team
from scheduler.plugins.quota.waiters import Waiters
from scheduler.state.vectors import Indexes, Mask, Vector

#: The priority of `system-cluster-critical`.
SYSTEM_CRITICAL = 2_000_000_000
#: Arbitrary: so many members show what a gang asks for.
_MOST_MEMBERS = 64
#: The parts of a shared claim need not add up exactly.
_ROUNDING = 1e-6


class Victims:
    """The ranks of placed pods against a preemptor.

    Priority acts within a team, and wherever a pod is in none. Between teams only an entitled pod
    evicts, and only borrowers. A covered pod is safe from all but its team and the system's pods.
    """

    def __init__(self, table: QueueTable, waiters: Waiters, max_grace_period: float) -> None:
        self._waiters = waiters
        self._table, self._cluster, self._grace = table, table.cluster, max_grace_period
        self._changed = table.follow_changes(self)

    def ranks(self, preemptor: Pod) -> Vector:
        """Return `VictimPolicy.ranks`."""
        table, columns = self._table, self._cluster.pods.columns
        team = table.team(preemptor)
        table.grow_slots()
        if team is None and preemptor.spec.priority >= SYSTEM_CRITICAL:
            return columns.priority
        ranks = columns.priority.copy()
        if team is None:
            self._update_coverage(None)
            ranks[table.covered] = PROTECTED
            return ranks
        others = (table.numbers > 0) & (table.numbers != team.number)
        ranks[others] = PROTECTED
        if preemptor.entitled_to:
            borrowers = self._borrowers(team, preemptor)
            ranks[borrowers & ~self._shielded(preemptor)[0]] = BORROWER
            ranks[self._leaving(others)] = LEAVING
        elif team.guaranteed and team.lowest_priority < preemptor.spec.priority:
            ranks[self._kept_from_borrower(team, preemptor)] = PROTECTED
        return ranks

    def has_candidates(self, standing: Standing) -> bool:
        """Return `VictimPolicy.has_candidates`."""
        columns, table = self._cluster.pods.columns, self._table
        if standing.entitled:
            return bool(columns.priorities)
        if columns.lowest_priority >= standing.priority:
            return False
        if (team := table.teams.get(standing.team)) is None:
            return True
        lower = (level for level in columns.priorities if level < standing.priority)
        in_no_team = any(columns.priorities[level] > table.priorities[level] for level in lower)
        return in_no_team or team.lowest_priority < standing.priority

    def may_be_candidates(self, standing: Standing, slots: Indexes) -> Mask:
        """Return `VictimPolicy.may_be_candidates`, by the coverage that was last found."""
        table = self._table
        team = table.teams.get(standing.team)
        table.grow_slots()
        lower = self._cluster.pods.columns.priority[slots] < standing.priority
        if team is None:
            return lower
        numbers = table.numbers[slots]
        # It may become entitled by evicting its team's pods.
        hopeful = bool(team.guaranteed) and team.lowest_priority < standing.priority
        reclaimed = table.ours[slots] & ~table.covered[slots] & (standing.entitled or hopeful)
        return np.where((numbers > 0) & (numbers != team.number), reclaimed, lower)

    def shielded_until(self, preemptor: Pod) -> float:
        """Return when `minRunSeconds` next ceases to keep a borrower from a pod, or infinity."""
        table = self._table
        team = table.team(preemptor)
        if team is None or not any(each.min_run_seconds for each in table.queues.values()):
            return math.inf
        table.grow_slots()
        shielded, until = self._shielded(preemptor)
        return float(until.min(where=shielded & self._borrowers(team, preemptor), initial=np.inf))

    def overdrafts(self, job: WaitingJob, first: Pod) -> Iterator[tuple[Pod, list[Overdraft]]]:
        """Yield `TeamPolicy.overdrafts`: to get under a limit, and then to become entitled."""
        team = job.team
        if team.lowest_priority >= job.priority:
            return
        toward_limit, toward_guarantee = (
            team.toward_limit(job.priority),
            team.toward_guarantee(job.priority),
        )
        resources, to_become_entitled = job.guaranteed_resources(), []
        for pool in job.pools:
            asked, guarantee = job.asked_of(pool, toward_limit), team.guarantees[pool]
            over = past(team.limits[pool], asked, pool, toward_limit)
            if limits := [self._overdraft(team, pool, *each, limit=True) for each in over.items()]:
                yield first, limits
            over = past(guarantee, asked, pool, toward_guarantee)
            possible = all(asked[name] <= guarantee[name] for name in over)
            if over and possible and any(map(guarantee.get, resources)):
                to_become_entitled.append((pool, over, limits))
        for pool, over, limits in to_become_entitled:
            own = (self._overdraft(team, pool, *each, limit=False) for each in over.items())
            yield first.as_entitled(resources), [*limits, *own]

    def _overdraft(
        self, team: Team, pool: int, resource: str, amount: float, *, limit: bool
    ) -> Overdraft:
        pods = self._cluster.pods
        per_pod, largest_shared = np.zeros(len(pods.columns.rows)), 0
        placed = [p for p in team.placed.values() if p.pool == pool and (limit or not p.leaving)]
        for pod, slot in zip(placed, pods.slots_of(pod.uid for pod in placed), strict=True):
            held: float = dict(pod.charge.requests).get(resource, 0)
            for claim in pod.charge.claims:
                users = (team.leaving if pod.leaving else team.staying).holders[pool, claim]
                held += (devices := dict(claim[1]).get(resource, 0)) / users
                largest_shared = max(largest_shared, devices * (users > 1))
            if pod.leaving and not pods.columns.preempted[slot]:
                amount -= held  # Nobody is evicted for what is about to be given back.
            else:
                per_pod[slot] = held
        # A shared claim is freed only by its last user. Victims that can stay are spared later.
        amount = max(amount, largest_shared) if amount > 0 else amount
        return Overdraft(amount - _ROUNDING, per_pod)

    def _update_coverage(self, but: Team | None) -> None:
        teams = self._table.teams
        for name in self._changed - {but and but.name}:
            self._changed.remove(name)
            self._table.update_coverage(teams[name])

    def _borrowers(self, team: Team, preemptor: Pod) -> Mask:
        """Return the other teams' pods that borrow in the pools where this one has a guarantee."""
        self._update_coverage(team)
        table, columns = self._table, self._cluster.pods.columns
        staying = np.isinf(columns.due) & ~columns.preempted
        borrowers: Mask = table.ours & ~table.covered & (table.numbers != team.number) & staying
        resources = preemptor.entitled_to or team.guaranteed
        pools = [p for p in team.pools.possible if any(map(team.guarantees[p].get, resources))]
        if len(pools) < len(team.pools.possible):
            borrowers &= team.pools.nodes_in(pools)[columns.rows]
        return borrowers

    def _kept_from_borrower(self, team: Team, preemptor: Pod) -> Mask:
        """Return the covered pods of its own team that a job which is not entitled may not evict.

        It would put a borrower in a covered job's place, and two teams could go on reclaiming from
        each other for ever. That takes a victim which stays entitled, since the job does not use
        its guarantee up, or else another team's job that waits to reclaim there.
        """
        table, pods = self._table, self._cluster.pods
        table.update_coverage(team)
        members = team.waiting.get(unit_of(preemptor), {}).values()
        one_each = {pod.spec: pod for pod in (preemptor, *islice(members, _MOST_MEMBERS))}.values()
        asked = {name for pod in one_each for name, _ in table.charges.of(pod).amounts}

        @cache
        def shares_guarantee(pool: int, charge: Charge) -> bool:
            return team.draws_on_guarantee(pool, {n: 1 for n, _ in charge.amounts if n in asked})

        covered = filter(None, map(team.placed.get, team.covered))
        apart = (pod.uid for pod in covered if not shares_guarantee(pod.pool, pod.charge))
        kept: Mask = self._waiters.nodes_awaited_by_rivals(team)[pods.columns.rows]
        kept[pods.slots_of(apart)] = True
        kept &= table.covered & (table.numbers == team.number)
        return kept

    def _leaving(self, others: Mask) -> list[int]:
        """Return the slots of those pods that are going, and that a pod may wait for."""
        pods, latest = self._cluster.pods, self._cluster.clock() + self._grace
        slots = np.flatnonzero(others & (pods.columns.preempted | np.isfinite(pods.columns.due)))

        def may_be_awaited(pod: Pod) -> bool:
            if pod.preempted or (pod.deletion_due or 0) <= latest:
                # A gang's member that goes by itself leaves its room to its replacement.
                return pod.preempted or not pod.spec.group
            # Its grace period would be cut. Or else deleting a pod would keep its room for days.
            team = self._table.team(pod)
            return team is not None and not team.covers_with_leaving(team.placed[pod.uid])

        return [slot for slot in slots.tolist() if may_be_awaited(pods.at(slot))]

    def _shielded(self, preemptor: Pod) -> tuple[Mask, Vector]:
        """Return the pods that `minRunSeconds` keeps from a preemptor, and until when."""
        table, now = self._table, self._cluster.clock()
        shielding = [team for team in table.teams.values() if team.queue.min_run_seconds]
        if not shielding:
            return np.zeros(1, np.bool_), np.zeros(1)
        seconds = np.full(1 + max(team.number for team in table.teams.values()), -np.inf)
        for team in shielding:
            seconds[team.number] = team.queue.min_run_seconds
        # A pod that is yet to be created has not waited at all.
        since = np.minimum(self._cluster.pods.columns.started, preemptor.created or now)
        until = since + seconds[table.numbers]
        return until > now, until
