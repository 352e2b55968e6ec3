"""One plan of evictions for a whole gang, or none."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Placer, Work, may_need_peers, nominees_first
from scheduler.engine.gangs.roles import Role, most_that_fit
from scheduler.engine.preemption.evictions import going_soon
from scheduler.engine.preemption.gang_victims import RunningGangs, by_gang
from scheduler.engine.preemption.search import NoPlan, Plan, Preemption, evictable_pods, why_paused
from scheduler.engine.queue.preemption_history import PreemptionHistory, eviction_unit
from scheduler.framework.runner import Framework
from scheduler.framework.victims import BORROWER, BORROWING_GANG
from scheduler.model.pod import Pod, total_requests
from scheduler.state.trial import Trial
from scheduler.state.vectors import Indexes, Mask

NO_VICTIMS = NoPlan("no eviction of lower-priority pods would let the whole gang fit")
NO_BORROWERS = NoPlan(
    "no eviction that its guarantee or its priority allows would let the whole gang fit"
)
#: Arbitrary: members placed in all, in the search for victims that need not go after all.
_MOST_RETRIED = 2000


class GangPlan(NamedTuple):
    """A preemption that makes room for a whole gang."""

    #: The members' nodes, by UID.
    nodes: dict[str, str]
    #: Each pod that must go, with the UID of the member that it goes for.
    victims: list[tuple[Pod, str]]


class Harm(NamedTuple):
    """What a plan's evictions cost, the gravest kind first."""

    violated_budgets: float
    top_priority: float
    scarce_resources: float
    pods: int


def harm_of(framework: Framework, member: Pod, plan: GangPlan) -> Harm:
    """Return a plan's harm. A gang that goes whole ranks as its least important victim."""
    cluster, victims = framework.cluster, [pod for pod, _ in plan.victims]
    victims = [pod for pod in victims if cluster.pods.get(pod.uid)]
    slots, ranks = cluster.pods.slots_of(pod.uid for pod in victims), dict[Hashable, float]()
    priorities = framework.victim_policy.ranks(member)[slots]
    for pod, priority in zip(victims, priorities.tolist(), strict=True):
        whole = pod.spec.group and cluster.groups.kept[pod.spec.group.key]
        unit = eviction_unit(pod) if whole else pod.uid
        ranks[unit] = min(priority, ranks.get(unit, priority))
    for key, lost in by_gang(victims).items():
        if ranks.get(key) == BORROWER and cluster.groups.is_broken_without(key, lost):
            ranks[key] = BORROWING_GANG
    covered, budgets, allowed = cluster.budgets.coverage(cluster.clock(), strict=False)
    spent = np.bincount(budgets[np.isin(covered, slots)], minlength=len(allowed))
    held = framework.scarce.held()
    return Harm(
        (spent - allowed.clip(0)).clip(0).sum(),
        max(ranks.values(), default=-math.inf),
        0 if held is None else held[slots].sum(),
        len(slots),
    )


def evictable_for(
    framework: Framework, member: Pod, below: int, history: PreemptionHistory
) -> Indexes:
    """Return the slots of all the pods that might be evicted for a gang, or are going for one."""
    cluster = framework.cluster
    unprotected = evictable_pods(cluster, history)
    evictable = unprotected & framework.victim_policy.candidates(member, below)
    if cluster.groups.placed:
        evictable |= RunningGangs(framework, member, unprotected, below).permitted
    going = unprotected & going_soon(cluster, framework.profile.max_grace_period)
    return np.flatnonzero(evictable | going)


def plan_for_gang(
    placer: Placer,
    gang: Gang,
    roles: Sequence[Role],
    history: PreemptionHistory,
    nominated: Mapping[str, str],
) -> Work[GangPlan | NoPlan]:
    """Return a plan whose victims all rank below every member in it, or why there is none.

    Otherwise a victim might go in vain, since its replacement could take a lesser member's room.
    """
    with placer.trial() as trial:
        trial.free_lingering()
        refusal, highest = NO_VICTIMS, gang.priority
        floors = {min(highest, role.relaxed.spec.priority) for role in roles}
        for floor in sorted(floors, reverse=True):
            able = [role for role in roles if role.relaxed.spec.priority >= floor]
            search = _VictimSearch(placer, gang, floor, history)
            if (
                yield from most_that_fit(placer, able, placer.fresh(search.evictable))
            ) < gang.missing:
                continue
            plan = yield from search.plan([pod for role in able for pod in role.members], nominated)
            if isinstance(plan, GangPlan):
                return plan
            refusal = plan if plan.retry_in < refusal.retry_in else refusal
        return why_paused(history, placer.cluster.clock()) or refusal


def repaired_plan(
    placer: Placer, gang: Gang, plan: GangPlan, history: PreemptionHistory
) -> Work[GangPlan | None]:
    """Return the plan for the cluster as it is now, moving members whose room has gone, or None."""
    members = [pod for pod in gang.waiting if pod.uid in plan.nodes]
    floor = min(gang.priority, *(pod.spec.priority for pod in members))
    with placer.trial() as trial:
        trial.free_lingering()
        return (yield from _VictimSearch(placer, gang, floor, history).repair(plan, members))


class _VictimSearch:
    """A search for victims below `priority` that make room for a gang."""

    def __init__(
        self, placer: Placer, gang: Gang, priority: int, history: PreemptionHistory
    ) -> None:
        self._placer, self._cluster = placer, placer.cluster
        self._gang, self._priority, self._history = gang, priority, history
        self._framework = placer.framework_for(gang.waiting[0])
        self._for_many = False
        self._last_search: tuple[Hashable, Iterator[Plan]] = None, iter(())
        #: How many victims of the plan that it found would violate a budget.
        self._violations = 0

    def evictable(self) -> Indexes:
        """Return the slots of all the pods that might be evicted."""
        return evictable_for(self._framework, self._gang.waiting[0], self._priority, self._history)

    def plan(self, members: Sequence[Pod], nominated: Mapping[str, str]) -> Work[GangPlan | NoPlan]:
        """Return the less harmful of two plans, since a victim gang may serve several members."""
        plan = yield from self._plan(members, nominated)
        if isinstance(plan, NoPlan) or len(plan.victims) < 2 or not self._may_break_a_gang():
            return plan
        self._for_many = True
        other = yield from self._plan(members, nominated)
        harm = partial(harm_of, self._framework, members[0])
        return min(plan, other, key=harm) if isinstance(other, GangPlan) else plan

    def _may_break_a_gang(self) -> bool:
        groups = self._cluster.groups
        wide = [slot for slots in groups.placed.values() if len(slots) > 1 for slot in slots]
        policy = self._framework.victim_policy
        return bool(policy.candidates(self._gang.waiting[0], self._priority)[wide].any())

    def _plan(
        self, members: Sequence[Pod], nominated: Mapping[str, str]
    ) -> Work[GangPlan | NoPlan]:
        with self._without_those_going():
            members = nominees_first(members, nominated)
            plan = yield from self._member_by_member(members, nominated)
            unlike = members[0].spec.requests != members[-1].spec.requests
            if isinstance(plan, NoPlan) and (unlike or len(members) > self._gang.missing):
                plan = yield from self._member_by_member(members[::-1], nominated)
            if isinstance(plan, NoPlan):
                return plan
            by_uid = {pod.uid: pod for pod in members}
            if plan.victims and any(may_need_peers(by_uid[uid]) for uid in plan.nodes):
                # A later member's victim may be a pod that an earlier one's affinity counted on.
                if (sound := (yield from self._redone(plan, plan.victims, by_uid))) is None:
                    return NO_VICTIMS
                plan = sound
            return (yield from self._spare(plan, by_uid))

    def repair(self, old: GangPlan, members: Sequence[Pod]) -> Work[GangPlan | None]:
        """Return `old` adjusted to the cluster as it is now, or None."""
        kept = self._still_fit_to_go(old.victims)
        with self._without_those_going():
            with self._placer.trial() as trial:
                for victim, _ in kept:
                    trial.evict(victim)
                in_order = nominees_first(members, old.nodes)
                plan = yield from self._member_by_member(in_order, old.nodes)
            if isinstance(plan, NoPlan):
                return None
            used = set(plan.nodes.values())
            team = self._cluster.team_of(members[0])  # Its victims may go for a quota, anywhere.
            victims = [
                (pod, uid)
                for pod, uid in kept
                if pod.node_name in used
                or pod.spec.group
                or (team and self._cluster.team_of(pod) == team)
            ]
            victims += plan.victims
            none_spared = len(victims) == len(kept) + len(plan.victims)
            if none_spared and not any(map(may_need_peers, members)):
                return GangPlan(plan.nodes, victims)
            return (yield from self._redone(plan, victims, {pod.uid: pod for pod in members}))

    def _still_fit_to_go(self, victims: Sequence[tuple[Pod, str]]) -> list[tuple[Pod, str]]:
        """Return the victims' latest records, less those that changed or would split a gang."""
        groups, kept = self._cluster.groups, []
        # A borrower may have come to be covered.
        evictable = {self._cluster.pods.at(slot).uid for slot in self.evictable().tolist()}
        for victim, uid in victims:
            pod = self._cluster.pods.get(victim.uid)
            if pod and pod.spec == victim.spec and not pod.preempted and pod.uid in evictable:
                kept.append((pod, uid))
        in_part = {
            key
            for key, lost in by_gang(pod for pod, _ in kept).items()
            if len(lost) < len(groups.staying(key)) and groups.is_broken_without(key, lost)
        }
        return [each for each in kept if eviction_unit(each[0]) not in in_part]

    def _going(self) -> Mask:
        """Return a mask over slots of earlier plans' victims that this one may count on."""
        cluster, grace = self._cluster, self._framework.profile.max_grace_period
        return going_soon(cluster, grace) & evictable_pods(cluster, self._history)

    @contextmanager
    def _without_those_going(self) -> Iterator[None]:
        """Delete earlier victims in a trial, so that a plan which only awaits them still stands."""
        with self._placer.trial() as trial:
            for slot in np.flatnonzero(self._going()).tolist():
                trial.delete(self._cluster.pods.at(slot))
            yield

    def _member_by_member(
        self, members: Sequence[Pod], nominated: Mapping[str, str]
    ) -> Work[GangPlan | NoPlan]:
        placer, plan = self._placer, GangPlan({}, [])
        choose = placer.as_in(nominated, placer.tightest)
        self._last_search = None, iter(())
        spare, refusal = len(members) - self._gang.missing, NO_VICTIMS
        with placer.trial() as trial:
            for pod in members:
                yield
                if len((evaluation := placer.filter(pod)).rows):
                    plan.nodes[pod.uid] = choose(pod, evaluation)
                elif isinstance(own := self._plan_for(pod), NoPlan):
                    refusal = own if own.retry_in < refusal.retry_in else refusal
                    if (spare := spare - 1) < 0:
                        break
                    continue
                else:
                    plan.nodes[pod.uid], victims = own
                    for victim in victims:
                        trial.evict(victim)
                        plan.victims.append((victim, pod.uid))
                placer.put(trial, pod, plan.nodes[pod.uid])
                if len(plan.nodes) == self._gang.missing:
                    return plan
        return refusal

    def _plan_for(self, pod: Pod) -> Plan | NoPlan:
        framework = self._placer.framework_for(pod)
        if not (pod.spec.may_preempt and framework.profile.preemption):
            return NO_VICTIMS
        # A search ranks every node, so the members that are like this one need not repeat it.
        (asked, alternatives), question = self._last_search, (pod.spec, self._placer.replays)
        if asked == question and (plan := next(alternatives, None)) and self._holds(plan, pod):
            return plan
        random, others = self._placer.random, self._placer.others
        nominated_pods = framework.nominated_pods_for(pod)
        search = Preemption(framework, pod, nominated_pods, random, others, for_many=self._for_many)
        self._last_search = question if self._is_local(pod) else None, search.equally_good_plans()
        best = search.plan("", self._history, self._priority)
        self._violations = self._violations_of(best) if isinstance(best, Plan) else 0
        return best

    def _violations_of(self, plan: Plan) -> int:
        return len(self._cluster.budgets.violated_by(plan.victims, self._cluster.clock()))

    def _holds(self, plan: Plan, pod: Pod) -> bool:
        """Return whether a plan is as good as it was before the other members' evictions."""
        if self._violations_of(plan) > self._violations:
            return False
        with Trial(self._cluster) as trial:
            for victim in plan.victims:
                trial.delete(victim)
            return self._cluster.nodes.rows[plan.node_name] in self._placer.filter(pod).rows

    def _is_local(self, pod: Pod) -> bool:
        """Return whether what happens on one node has no bearing on its victims on another."""
        return self._framework.relaxed(pod).spec == pod.spec

    def _spare(self, plan: GangPlan, members: Mapping[str, Pod]) -> Work[GangPlan]:
        """Return the plan without the victims that a later member's victims make unnecessary."""
        units = self._units([victim for victim, _ in plan.victims])
        # Where each member fills a node and no victim is in a gang, none frees another's room.
        apart = len(set(plan.nodes.values())) == len(plan.nodes)
        apart &= all(self._is_local(members[uid]) for uid in plan.nodes)
        apart &= not any(pod.spec.group for pod, _ in plan.victims)
        if len(units) < 2 or (apart and not self._leaves_room(plan, members)):
            return plan
        for unit in units[: _MOST_RETRIED // len(plan.nodes)]:
            victims = [pair for pair in plan.victims if pair[0].uid not in unit]
            plan = (yield from self._redone(plan, victims, members)) or plan
        return plan

    def _leaves_room(self, plan: GangPlan, members: Mapping[str, Pod]) -> bool:
        """Return whether some member's victims may free enough for a second member too."""
        cluster, freed = self._cluster, defaultdict[str, list[Pod]](list)
        for victim, uid in plan.victims:
            freed[uid].append(victim)
        asked = {members[uid].spec.requests for uid in freed}
        least = {
            name: min(each.of_resource(name) for each in asked)
            for name, _ in next(iter(asked)).actual
        }
        for uid, victims in freed.items():
            row, gone = cluster.nodes.rows[plan.nodes[uid]], total_requests(victims)
            own, room = members[uid].spec.requests, partial(cluster.room_on, row)
            if all(
                room(name, cluster.standing(members[uid], self._priority))
                + gone[name]
                - own.of_resource(name)
                >= amount
                for name, amount in least.items()
            ):
                return True
        return False

    def _redone(
        self, plan: GangPlan, victims: list[tuple[Pod, str]], members: Mapping[str, Pod]
    ) -> Work[GangPlan | None]:
        """Return the plan as it works out once these victims are gone. None if it does not."""
        with self._placer.trial() as trial:
            for victim, _ in victims:
                trial.delete(victim)
            choose = self._placer.as_in(plan.nodes, self._placer.tightest)
            layout = yield from self._placer.lay_out([members[uid] for uid in plan.nodes], choose)
        return GangPlan(layout.nodes, victims) if len(layout.nodes) == len(plan.nodes) else None

    def _units(self, victims: Sequence[Pod]) -> list[set[str]]:
        """Return what can be spared, the most deserving first: a whole broken gang, or one pod."""
        going = {victim.uid for victim in victims}
        groups = self._cluster.groups
        keys = {pod.spec.group.key for pod in victims if pod.spec.group}
        broken = {key for key in keys if all(pod.uid in going for pod in groups.members(key))}
        units: dict[Hashable, list[Pod]] = {}
        for pod in victims:
            key = eviction_unit(pod)
            units.setdefault(key if key in broken else pod.uid, []).append(pod)
        ranked = sorted(units.values(), key=lambda unit: (-len(unit), -unit[0].spec.priority))
        return [{pod.uid for pod in unit} for unit in ranked]
