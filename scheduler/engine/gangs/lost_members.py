"""The room that a running gang's member has left, kept until its replacement has been created."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.gang import timeout_of
from scheduler.engine.gangs.room_reservation import held_back_message
from scheduler.framework.runner import Framework
from scheduler.model.groups import GroupKey, gang_name
from scheduler.model.pod import Pod
from scheduler.state.nominations import Purpose


@dataclass(slots=True)
class _Loss:
    """What one running gang has lost."""

    #: The last member that went, and whether some other scheduler's preemption took any.
    member: Pod
    preempted: bool = False
    #: Placeholders for the members that went, which are nominated for their nodes, and until when.
    placeholders: dict[str, Pod] = field(default_factory=dict)
    until: float = 0.0


class LostMembers:
    """The gangs that lack a member, whose room is kept while its controller replaces it."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache, self._cluster = cache, cache.cluster
        #: The gangs that have lost a member, until they are whole again or gone.
        self._losses: dict[GroupKey, _Loss] = {}

    def __bool__(self) -> bool:
        return bool(self._losses)

    def last_lost(self, key: GroupKey) -> Pod | None:
        """Return the last member to go, if the gang has been short of members since."""
        return self._losses[key].member if key in self._losses else None

    def was_preempted(self, key: GroupKey) -> bool:
        """Return whether a member that the gang still lacks was preempted."""
        return key in self._losses and self._losses[key].preempted

    def placeholders(self, key: GroupKey) -> Collection[str]:
        """Return the UIDs of the nominations that keep room for the gang."""
        return tuple(self._losses[key].placeholders) if key in self._losses else ()

    def member_going(self, member: Pod, *, gone: bool) -> None:
        """Take in that a placed member is terminating, or keep its room once it has gone."""
        framework = self._cache.frameworks.get(member.spec.scheduler_name)
        group = member.spec.group
        if not (group and framework and framework.profile.gangs and self._is_short(member)):
            return
        loss = self._losses.setdefault(group.key, _Loss(member))
        loss.member = member
        loss.preempted |= member.preempted
        # A preemptor needs the room more, and a gang that held little has little to lose.
        if not gone or member.preempted or not holds_as_much_as(framework, group.key, [member]):
            return
        if not loss.until:  # Members that go later do not prolong it.
            pod_group = self._cluster.groups.pod_group_of(group)
            seconds = timeout_of(pod_group, framework.profile.gang_args)
            loss.until = self._cluster.clock() + seconds
        if self._cluster.clock() < loss.until:
            placeholder = replace(member, uid=f"{member.uid} gone", terminating=False)
            loss.placeholders[placeholder.uid] = placeholder
            self._cache.nominate(placeholder, member.node_name, Purpose.REPLACEMENT, loss.until)

    def recount(self, key: GroupKey) -> None:
        """Forget a gang's loss if it is whole again, or gone."""
        if key in self._losses and not self._is_short(self._losses[key].member):
            self.release(key)
            del self._losses[key]

    def release(self, key: GroupKey) -> None:
        """Keep no more room for the members that the gang has lost so far."""
        while key in self._losses and self._losses[key].placeholders:
            self._cache.nominate(self._losses[key].placeholders.popitem()[1], "")

    def notice_for(self, pod: Pod) -> str:
        """Return a sentence for the message of a pod that would fit in such room, or ""."""
        nominated = self._cluster.nominations.node_of
        held = {k: [*filter(None, map(nominated, x.placeholders))] for k, x in self._losses.items()}
        if not any(held.values()):
            return ""
        feasible = self._cache.framework_for(pod).feasible_but_for_nominations(pod)
        for key, loss in self._losses.items():
            if (names := held[key]) and self._cluster.nodes.named(names)[feasible].any():
                return held_back_message(pod, key.namespace, "gang", gang_name(key), loss.until)
        return ""

    def _is_short(self, member: Pod) -> bool:
        """Return whether the member's gang runs on with fewer than it needs."""
        groups, group = self._cluster.groups, member.spec.group
        if group is None or not (staying := len(groups.staying(group.key))):
            return False
        return staying + groups.succeeded([group]) < groups.minimums[group.key]


def holds_as_much_as(framework: Framework, key: GroupKey, pods: Sequence[Pod]) -> bool:
    """Return whether a gang's placed members hold as much of every resource as these ask for.

    A tenant can always get one tiny member placed, so having any must earn a gang nothing.
    """
    staying, scarce, asked = framework.cluster.groups.staying(key), framework.scarce, Counter[str]()
    for pod in pods:
        asked.update(dict(scarce.requests(pod)))
    held = scarce.held_by_pods
    return len(staying) > 0 and all(held(name)[staying].sum() >= n for name, n in asked.items())
