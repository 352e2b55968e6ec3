"""The room that a running gang's member has left, kept until its replacement has been created."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.gang import timeout_of
from scheduler.engine.gangs.kept_room import KeptRoom
from scheduler.framework.runner import Framework
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.state.nominations import Purpose


@dataclass(slots=True)
class _Loss:
    """What one running gang has lost."""

    #: The last member that went, and whether some other scheduler's preemption took any.
    member: Pod
    preempted: bool = False
    #: Until when the room of those that went is kept.
    until: float = 0.0


class LostMembers:
    """The gangs that lack a member, whose room is kept while its controller replaces it."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache, self._cluster = cache, cache.cluster
        #: The gangs that have lost a member, until they are whole again or gone.
        self._losses: dict[GroupKey, _Loss] = {}
        self.room = KeptRoom(cache)

    def __bool__(self) -> bool:
        return bool(self._losses)

    def last_lost(self, key: GroupKey) -> Pod | None:
        """Return the last member to go, if the gang has been short of members since."""
        return self._losses[key].member if key in self._losses else None

    def was_preempted(self, key: GroupKey) -> bool:
        """Return whether a member that the gang still lacks was preempted."""
        return key in self._losses and self._losses[key].preempted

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
            placeholder = self._cache.as_entitled(placeholder)
            self.room.keep(placeholder, member.node_name, Purpose.AWAITED, loss.until)

    def recount(self, key: GroupKey) -> None:
        """Forget a gang's loss if it is whole again, or gone."""
        if key in self._losses and not self._is_short(self._losses[key].member):
            self.room.release(key)
            del self._losses[key]

    def _is_short(self, member: Pod) -> bool:
        """Return whether the member's gang runs on with fewer than it needs."""
        groups, group = self._cluster.groups, member.spec.group
        if group is None or not (staying := len(groups.staying(group.key))):
            return False
        too_few = staying + groups.succeeded([group]) < groups.minimums[group.key]
        return too_few or bool(groups.lacking_tasks([group]))


def holds_as_much_as(framework: Framework, key: GroupKey, pods: Sequence[Pod]) -> bool:
    """Return whether a gang's placed members hold as much of every resource as these ask for.

    A tenant can always get one tiny member placed, so having any must earn a gang nothing.
    """
    staying, scarce, asked = framework.cluster.groups.staying(key), framework.scarce, Counter[str]()
    for pod in pods:
        asked.update(dict(scarce.requests(pod)))
    held = scarce.held_by_pods
    return len(staying) > 0 and all(held(name)[staying].sum() >= n for name, n in asked.items())
