"""The plugin that divides the cluster between the teams that Queues describe."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import partial

from scheduler.framework.filter import Rejection
from scheduler.framework.plugin import Profile
from scheduler.framework.queueing import QueueingHint, any_pod
from scheduler.framework.teams import Overdraft, QuotaStatus, TeamPolicy
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.model.standing import Standing
from scheduler.plugins.quota import messages
from scheduler.plugins.quota.charges import Charge, past, used
from scheduler.plugins.quota.facts import ClosedToBorrowers, OutsideGuarantee, PastLimit
from scheduler.plugins.quota.jobs import (
    WaitingJob,
    asks_for,
    entitled_as_nominated,
    entitled_to,
    is_covered_in,
    is_covered_whole,
    members_lacking,
    part_of,
    split_into_jobs,
)
from scheduler.plugins.quota.queues import QUEUES
from scheduler.plugins.quota.shares import Shares
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team
from scheduler.plugins.quota.victims import Victims
from scheduler.plugins.quota.waiters import Waiters
from scheduler.state.changes import Change, NodeChange
from scheduler.state.cluster import Cluster
from scheduler.state.lru import Lru
from scheduler.state.vectors import Indexes, Mask, Vector

_KEPT_GANGS = 1024


class QueueQuota(TeamPolicy):
    """Guarantees, limits, borrowing and reclaim. Without a Queue it does nothing."""

    watches, tables = (QUEUES,), (QueueTable, Shares, Waiters)
    upstream = judges_empty_nodes = False

    def __init__(self, profile: Profile, cluster: Cluster) -> None:
        super().__init__(profile, cluster)
        self._table, self._waiters = cluster.table(QueueTable), cluster.table(Waiters)
        self._victims = Victims(self._table, self._waiters, profile.max_grace_period)
        self._shares, self._reordered = cluster.table(Shares), self._table.follow_changes(self)
        self._order_version: Hashable = None
        #: For `goes_first`, by a gang's key and its numbers of members.
        self._gang_jobs: Lru[tuple[int, GroupKey, int, int], WaitingJob] = Lru(_KEPT_GANGS)

    @property
    def version(self) -> int:
        return self._table.version

    # The filter.

    def filter(self, pod: Pod) -> Iterable[Rejection]:
        team = self._table.team(pod) if self._table.version else None
        if team is None:
            return ()
        charge = self._table.charges.of(pod)
        if not (pod.entitled_to or pod.spec.group) and team.is_surely_within(team.limits, charge):
            return ()
        return self._rejections(team, pod, charge)

    def _rejections(self, team: Team, pod: Pod, charge: Charge) -> Iterator[Rejection]:
        # A trial may have withdrawn all nominations at once.
        priority = pod.spec.priority if self.cluster.nominations else math.inf
        pools, usages = team.pools, team.toward_limit(priority)
        for pool in pools.possible if team.has_limits else ():
            asked, limits = charge.added_to(pool, usages), team.limits[pool]
            for name in past(limits, asked, pool, usages):
                figures = used(usages, pool, name), asked[name], limits[name]
                fact = partial(PastLimit, team.name, pool, name, *figures)
                reason = f"node(s) would take its Queue past the limit on {name}"
                yield Rejection(reason, pools.nodes_in([pool]), None, fact)
        usages = team.toward_guarantee(priority)
        resources = pod.entitled_to
        if resources or (
            pod.spec.group and is_covered_whole(self._table, team, pod.spec.group.key)
        ):
            outside = [
                p for p in pools.possible if not is_covered_in(team, p, charge, resources, usages)
            ]
            if outside:
                reason = "node(s) were outside its Queue's guarantee"
                yield Rejection(reason, pools.nodes_in(outside), None, OutsideGuarantee)
        elif team.reclaiming and self.cluster.nominations:
            # A borrower that started first would be covered in place of the job that evicted.
            closed = self.cluster.nodes.named(name for _, name in team.reclaiming)
            for pool in {pool for pool, _ in team.reclaiming}:
                if past(team.guarantees[pool], charge.added_to(pool, usages), pool, usages):
                    closed |= pools.nodes_in([pool])
            reason = "node(s) took no borrower while its Queue reclaims"
            yield Rejection(reason, closed, None, partial(ClosedToBorrowers, team.name))

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        # `review` follows the teams' figures.
        relabelled = isinstance(change, NodeChange) and change.new and change.relabelled
        return any_pod if self._table.version and relabelled else None

    # Victims.

    def ranks(self, preemptor: Pod) -> Vector:
        return self._victims.ranks(preemptor)

    def preferred(self, preemptor: Pod) -> Vector | None:
        if not preemptor.entitled_to:
            return None
        excess = self._shares.by_number()
        self._table.grow_slots()
        return excess[self._table.numbers]

    def has_candidates(self, standing: Standing) -> bool:
        return self._victims.has_candidates(standing)

    def may_be_candidates(self, standing: Standing, slots: Indexes) -> Mask:
        return self._victims.may_be_candidates(standing, slots)

    def overdrafts(self, job: Sequence[Pod]) -> Iterable[tuple[Pod, Sequence[Overdraft]]]:
        return self._victims.overdrafts(waiting, job[0]) if (waiting := self._job(job)) else ()

    def why_evicted(self, victim: Pod, preemptor: Pod) -> str:
        team, other = self._table.team(victim), self._table.team(preemptor)
        if team and other and team is not other and victim.uid in team.placed:
            return messages.was_borrowing(team, team.placed[victim.uid])
        return ""

    # The order of the queue.

    def excess(self, team: str) -> float:
        return self._shares.of(self._table.teams[team])

    def has_guarantee_left(self, team: str) -> bool:
        return self._table.teams[team].has_guarantee_left()

    def goes_first(self, pod: Pod) -> bool:
        if (team := self._table.team(pod)) is None:
            return False
        charge = self._table.charges.of(pod)
        if (
            team.pools.only
            and not pod.spec.group
            and team.is_surely_within(team.guarantees, charge)
        ):
            return not team.guaranteed.isdisjoint(dict(charge.requests))
        if (nominated := entitled_as_nominated(self.cluster, team, pod)) is not None:
            return nominated
        members = team.waiting.get(pod.spec.group.key, {}).values() if pod.spec.group else ()
        lacking = members_lacking(self.cluster, members) if members else 0
        if pod.spec.group is None or not 1 < lacking <= len(members):
            return lacking < 2 and bool(entitled_to(self._table, team, [pod]))
        job = self._gang_jobs.get(
            (self.version, pod.spec.group.key, lacking, len(members)),
            lambda: WaitingJob(self._table, team, split_into_jobs(self.cluster, members)[0]),
        )
        return bool(job.entitled_to())

    def shape(self, pod: Pod) -> Hashable:
        team = self._table.team(pod)
        if team is None or not team.guaranteed:
            return None
        if pod.spec.group:
            return pod.spec.group.key
        charge, reach = part_of(self._table, team, pod)
        if not (named := [each for each in charge.amounts if each[0] in team.named]):
            return pod.spec.resource_claims or None  # Its claims may be yet to come.
        return reach, pod.spec.priority, pod.uid in team.nominated, *named

    def costs_its_turn(self, pod: Pod) -> bool:
        table = self._table
        return not (table.version and table.team(pod)) or self._shares.counts(table.charges.of(pod))

    def take_changed_teams(self) -> Collection[str]:
        teams, changed = self._table.teams, list(self._reordered)
        self._reordered.clear()
        if self._order_version != (version := self._table.supply.version):
            self._order_version = version
            return list(teams)
        return changed

    # One decision.

    def fits_the_same_if_entitled(self, pod: Pod) -> bool:
        team = self._table.team(pod) if self._table.version else None
        return team is None or bool(team.pools.only and not self.cluster.nominations.by_uid)

    def entitled(self, job: Sequence[Pod], spare: Sequence[Pod] = ()) -> list[Pod]:
        team = self._table.team(job[0]) if self._table.version else None
        if not (team and (resources := entitled_to(self._table, team, job))):
            return []
        # Or the members that end up placed might all be borrowers.
        able = (pod for pod in spare if asks_for(self._table.charges.of(pod), resources))
        return [pod.as_entitled(resources) for pod in (*job, *able)]

    def is_barred(self, job: Sequence[Pod]) -> bool:
        waiting = self._job(job)
        return bool(waiting and waiting.barred_by())

    def status(self, job: Sequence[Pod], spare: Sequence[Pod] = ()) -> QuotaStatus:
        if (waiting := self._job(job)) is None:
            return QuotaStatus()
        team, first, who = waiting.team, job[0], "gang" if len(job) > 1 else "pod"
        until = (
            self._victims.shielded_until(first) if self._may_reclaim(waiting, first) else math.inf
        )
        retry_in, past_limit = until - self.cluster.clock(), frozenset[str]()
        if team.has_limits:
            order, barred = self._waiters.limit_order(team), waiting.barred_by()
            existing = [pod for pod in job if pod.uid in self._table.pending]
            if fact := barred or order.admit(existing or job):
                sentence = messages.past_limit(team, fact, who, alone=bool(barred))
                return QuotaStatus(sentence, frozenset(p.uid for p in (*job, *spare)), retry_in)
            past_limit = frozenset(pod.uid for pod in spare if order.admit([pod]))
        nominated = first.uid in team.nominated
        usages = team.toward_guarantee(math.inf if nominated else waiting.priority)
        if resources := first.entitled_to:
            shielded_until = math.inf if nominated else until
            sentence = messages.within_guarantee(waiting, resources, usages, who, shielded_until)
        elif (
            waiting.gang
            and is_covered_whole(self._table, team, waiting.gang)
            and waiting.passes_guarantee()
        ):
            sentence = messages.borrowing(waiting, usages, who, may=False)
            past_limit = frozenset(pod.uid for pod in (*job, *spare))
        else:
            sentence = messages.borrowing(waiting, usages, who)
        return QuotaStatus(sentence, past_limit, retry_in)

    def wait(self, job: Sequence[Pod], spare: Sequence[Pod] = ()) -> None:
        if not self._table.version:
            return
        first, team = job[0], self._table.team(job[0])
        has_victims = team and (own := team.nominated.get(first.uid)) and own.reclaims_on
        if has_victims:
            self._waiters.scheduled(first.uid)
        if team:
            self._waiters.add(team, job, spare)
        able = first.spec.may_preempt and self.has_candidates(self.cluster.standing(first))
        if able and not has_victims:
            self._waiters.add_preemptor(job)

    @property
    def due(self) -> float:
        return self._waiters.due

    def review(self) -> tuple[Iterable[str], Iterable[str]]:
        return self._waiters.review()

    def _job(self, pods: Sequence[Pod]) -> WaitingJob | None:
        team = self._table.team(pods[0]) if self._table.version else None
        return WaitingJob(self._table, team, pods) if team else None

    def _may_reclaim(self, job: WaitingJob, first: Pod) -> bool:
        """Return whether a job is entitled, or might become so by evicting in its team."""
        hopeful = job.team.lowest_priority < job.priority and job.guaranteed_resources()
        return first.spec.may_preempt and bool(first.entitled_to or hopeful)
