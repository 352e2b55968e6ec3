"""One plan of evictions for a whole gang, or none."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.engine.evictions import History
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Placer, Work, may_need_peers, nominees_first
from scheduler.engine.gangs.roles import Role, most_that_fit
from scheduler.engine.preemption import NoPlan, Plan, Preemption, evictable_below
from scheduler.model.affinity import PodAffinity
from scheduler.model.mounts import NO_MOUNTS
from scheduler.model.pod import Pod, PodSpec
from scheduler.state.trial import Trial

_USELESS = NoPlan("no eviction of lower-priority pods would let the whole gang fit")
#: Arbitrary: members placed in all, in the search for victims that need not go after all.
_MOST_SECOND_THOUGHTS = 2000


class GangPlan(NamedTuple):
    #: The members' nodes, by UID.
    nodes: dict[str, str]
    #: Each pod that must go, with the UID of the member that it goes for.
    victims: list[tuple[Pod, str]]


def plan_for_gang(
    placer: Placer,
    gang: Gang,
    roles: Sequence[Role],
    history: History,
    nominated: Mapping[str, str],
) -> Work[GangPlan | NoPlan]:
    """Every victim is less important than every member in the plan.

    Otherwise it might go in vain, since its replacement could take a lesser member's room.
    """
    refusal, highest = _USELESS, gang.priority
    priorities = {role.outline.spec.priority for role in roles}
    for floor in sorted((each for each in priorities if each <= highest), reverse=True):
        able = [role for role in roles if role.outline.spec.priority >= floor]
        plan = yield from _Search(placer, gang, able, history).plan(nominated)
        if isinstance(plan, GangPlan):
            return plan
        refusal = plan if plan.retry_in < refusal.retry_in else refusal
    return refusal


class _Search:
    def __init__(self, placer: Placer, gang: Gang, roles: Sequence[Role], history: History) -> None:
        self._placer, self._cluster = placer, placer.cluster
        self._gang, self._roles, self._history = gang, roles, history
        self._priority = min(role.outline.spec.priority for role in roles)
        self._last_search: tuple[PodSpec | None, Iterator[Plan]] = None, iter(())

    def plan(self, nominated: Mapping[str, str]) -> Work[GangPlan | NoPlan]:
        pods, members = self._cluster.pods, [pod for role in self._roles for pod in role.members]
        evictable = np.flatnonzero(evictable_below(self._cluster, self._priority, self._history))
        if (yield from most_that_fit(self._placer, self._roles, evictable)) < self._gang.missing:
            return _USELESS
        with Trial(self._cluster) as trial:
            # Earlier victims count as gone, so a plan that only awaits them still stands.
            for slot in evictable[pods.columns.preempted[evictable]].tolist():
                trial.delete(pods.at(slot))
            members = nominees_first(members, nominated)
            plan = yield from self._member_by_member(members, nominated)
            if isinstance(plan, NoPlan) and len(members) > self._gang.missing:
                plan = yield from self._member_by_member(members[::-1], nominated)
            if isinstance(plan, NoPlan):
                return plan
            by_uid = {pod.uid: pod for pod in members}
            if plan.victims and any(may_need_peers(by_uid[uid]) for uid in plan.nodes):
                # A later member's victim may be the company that an earlier one counted on.
                if (sound := (yield from self._redone(plan, plan.victims, by_uid))) is None:
                    return _USELESS
                plan = sound
            return (yield from self._spare(plan, by_uid))

    def _member_by_member(
        self, members: Sequence[Pod], nominated: Mapping[str, str]
    ) -> Work[GangPlan | NoPlan]:
        placer, plan = self._placer, GangPlan({}, [])
        choose = placer.as_in(nominated, placer.tightest)
        self._last_search = None, iter(())
        spare, refusal = len(members) - self._gang.missing, _USELESS
        with Trial(self._cluster) as trial:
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
            return _USELESS
        # A search ranks every node, so the members that are like this one need not repeat it.
        spec, runners_up = self._last_search
        if spec == pod.spec and (plan := next(runners_up, None)) and self._holds(plan, pod):
            return plan
        search = Preemption(framework, pod, framework.rivals_of(pod), self._placer.random)
        self._last_search = pod.spec if _minds_only_room(pod) else None, search.runners_up()
        return search.plan("", self._history, self._priority)

    def _holds(self, plan: Plan, pod: Pod) -> bool:
        with Trial(self._cluster) as trial:
            for victim in plan.victims:
                trial.delete(victim)
            return self._cluster.nodes.rows[plan.node_name] in self._placer.filter(pod).rows

    def _spare(self, plan: GangPlan, members: Mapping[str, Pod]) -> Work[GangPlan]:
        """A later member's victims may leave room enough for the earlier members too."""
        units = self._units([victim for victim, _ in plan.victims])
        # Where each member has a node to itself and no victim is in a gang, none frees another's.
        apart = len(set(plan.nodes.values())) == len(plan.nodes)
        apart &= all(_minds_only_room(members[uid]) for uid in plan.nodes)
        if len(units) < 2 or (apart and not any(pod.spec.group for pod, _ in plan.victims)):
            return plan
        for unit in units[: _MOST_SECOND_THOUGHTS // len(plan.nodes)]:
            victims = [pair for pair in plan.victims if pair[0].uid not in unit]
            plan = (yield from self._redone(plan, victims, members)) or plan
        return plan

    def _redone(
        self, plan: GangPlan, victims: list[tuple[Pod, str]], members: Mapping[str, Pod]
    ) -> Work[GangPlan | None]:
        """The plan as it works out once these victims are gone. None if it does not."""
        with Trial(self._cluster) as trial:
            for victim, _ in victims:
                trial.delete(victim)
            choose = self._placer.as_in(plan.nodes, self._placer.tightest)
            layout = yield from self._placer.lay_out([members[uid] for uid in plan.nodes], choose)
        return GangPlan(layout.nodes, victims) if len(layout.nodes) == len(plan.nodes) else None

    def _units(self, victims: Sequence[Pod]) -> list[set[str]]:
        """What can be spared, the most deserving first: a broken gang as a whole, or one pod."""
        going = {victim.uid for victim in victims}
        groups = self._cluster.groups
        keys = {pod.spec.group.key for pod in victims if pod.spec.group}
        broken = {key for key in keys if all(pod.uid in going for pod in groups.members(key))}
        units: dict[Hashable, list[Pod]] = {}
        for pod in victims:
            key = pod.spec.group.key if pod.spec.group else None
            units.setdefault(key if key in broken else pod.uid, []).append(pod)
        ranked = sorted(units.values(), key=lambda unit: (-len(unit), -unit[0].spec.priority))
        return [{pod.uid for pod in unit} for unit in ranked]


def _minds_only_room(pod: Pod) -> bool:
    """Whether what happens on one node has no bearing on its victims on another."""
    spec = pod.spec
    return spec.mounts == NO_MOUNTS and spec.pod_affinity == PodAffinity() and not spec.spread
