"""The members that each gang has yet to see bound, and what is remembered between its decisions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.decision import GangAttempt
from scheduler.engine.gangs.follower_room import FollowerRoom
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.lost_members import LostMembers, holds_as_much_as
from scheduler.engine.queue.preemption_history import PreemptionHistory
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.framework.gang_args import GangArgs
from scheduler.model.groups import GroupKey, Membership
from scheduler.model.pod import Pod
from scheduler.state.cleanup import remove_nested

#: The most members to look at in work that is done for every event about a gang.
SAMPLE_SIZE = 16


class MemberCondition(NamedTuple):
    """The PodScheduled condition and the nominated node that were last reported for a member."""

    reason: str
    nominated_node: str
    message: str


@dataclass(slots=True)
class GangAttemptState:
    """What a gang's earlier attempts left behind. It is not stored, so a new leader lacks it."""

    #: No decision starts before then.
    backoff_until: float = 0.0
    #: Until then, a member whose Binding is refused keeps its room.
    keep_room_until: float = 0.0
    #: What was last reported for each member that waits with the gang, by UID.
    last_condition: dict[str, MemberCondition] = field(default_factory=dict)
    #: Why the gang cannot be tried, if that is what was reported.
    not_ready: str = ""
    #: A large gang's messages are left as they are until then.
    throttled_until: float = 0.0
    #: Since when it waits for room that is promised to other namespaces' gangs.
    promised_elsewhere_since: float | None = None


class PodGroupState:
    """One gang's queued and assumed members, each until the watch shows it on a node."""

    def __init__(
        self,
        key: GroupKey,
        cache: SchedulerCache,
        lost_members: LostMembers,
        followers: FollowerRoom,
    ) -> None:
        self.key, self.lost_members, self.followers = key, lost_members, followers
        self.members: dict[str, QueuedPodInfo] = {}
        self.history = PreemptionHistory()
        self.attempts = GangAttemptState()
        #: Its decision, from the start until it is over or dropped.
        self.decision: GangAttempt | None = None
        #: Whether its members go before other pods of their priority.
        self._urgent = False
        self._cache = cache
        self._ungated: dict[str, QueuedPodInfo] = {}
        #: The cache's `forget_count` when those were all assumed. It spares each Binding a search.
        self._all_assumed_at = -1
        #: Nearly always one entry. Members differ only in their label's number, or their owner.
        self._alike: dict[Membership, dict[str, QueuedPodInfo]] = {}
        self._membership_of: dict[str, Membership] = {}

    def add(self, info: QueuedPodInfo, membership: Membership) -> None:
        """Add a member, or take in its newer record."""
        uid = info.pod.uid
        if self._membership_of.get(uid, membership) != membership:
            self._unindex(uid)
        self._membership_of[uid] = membership
        self.members[uid] = self._alike.setdefault(membership, {})[uid] = info
        if not self._cache.is_gated(info.pod):
            self._ungated[uid] = info
            if uid not in self._cache.assumed:
                self._all_assumed_at = -1
        info.preemptions = self.history
        self._cache.queue.set_urgent(info, urgent=self._urgent)

    def remove(self, uid: str) -> None:
        """Undo `add`."""
        self._unindex(uid)
        info = self.members.pop(uid)
        info.preemptions = PreemptionHistory()
        self._cache.queue.set_urgent(info, urgent=False)
        self._ungated.pop(uid, None)
        self.attempts.last_condition.pop(uid, None)

    def drop_decision(self) -> None:
        """Discard its decision, which must be over or suspended."""
        if self.decision:
            self.decision.close()
            self.decision = None

    def is_finishing(self, gang: Gang) -> bool:
        """Return whether it runs in part, and idles more than its missing members would take."""
        framework = self._cache.framework_for(gang.waiting[0])
        return self._urgent and holds_as_much_as(framework, self.key, gang.needed)

    def review_urgency(self, *, taking_over: bool = False) -> None:
        """Put a running gang that lacks a member first in the queue, since it idles all it holds.

        Labels can make any gang look so. It must have lost a member, or be in the midst of a start.
        """
        cluster, urgent = self._cache.cluster, False
        if self.key in cluster.groups.placed and (member := self.first_ungated_member()):
            lost, framework = (
                self.lost_members.last_lost(self.key),
                self._cache.framework_for(member),
            )
            urgent = taking_over or self._urgent or cluster.clock() < self.attempts.keep_room_until
            if lost and not urgent:
                asked = framework.scarce.requests(member)
                replaces = all(n <= lost.spec.requests.of_resource(name) for name, n in asked)
                urgent = replaces or holds_as_much_as(framework, self.key, [member])
        if urgent:
            sample = self.sample(SAMPLE_SIZE)
            urgent = bool(sample.readable and sample.short and sample.lowest_placed is not None)
        self.set_urgent(urgent=urgent)

    def set_urgent(self, *, urgent: bool) -> None:
        """Set whether its members go before other pods of their priority."""
        if urgent != self._urgent:
            self._urgent = urgent
            for info in self.members.values():
                self._cache.queue.set_urgent(info, urgent=urgent)

    def gang(self) -> Gang:
        """Return the gang as it stands now."""
        return Gang.of(self._cache.framework_for, list(self._pending(self.members)))

    def sample(self, most: int | None = None) -> Gang:
        """Return a cheap `gang`, with one waiting pod for each label and owner, up to `most`."""
        samples = (next(self._pending(alike), None) for alike in self._alike.values())
        return Gang.of(self._cache.framework_for, list(islice(filter(None, samples), most)))

    def why_surely_not_ready(self, sample: Gang) -> str | None:
        """Return `Gang.why_not_ready` in constant time. Assumed members can hide a reason."""
        return sample.why_not_ready(len(self._ungated))

    def first_ungated_member(self) -> Pod | None:
        """Return a queued member that has no gate, or None."""
        if self._all_assumed_at == self._cache.forget_count:
            return None
        if (member := next(self._pending(self._ungated), None)) is None:
            self._all_assumed_at = self._cache.forget_count
        return member

    def args(self, gang: Gang) -> GangArgs:
        """Return the gang settings of its members' profile."""
        return self._cache.framework_for(gang.waiting[0]).profile.gang_args

    def waiting_since(self, gang: Gang) -> float:
        """Return when the gang first had enough members."""
        created = sorted(pod.created or self.members[pod.uid].arrived for pod in gang.waiting)
        return created[min(gang.missing, len(created)) - 1]

    def _pending(self, among: dict[str, QueuedPodInfo]) -> Iterator[Pod]:
        return (each.pod for uid, each in among.items() if uid not in self._cache.assumed)

    def _unindex(self, uid: str) -> None:
        remove_nested(self._alike, self._membership_of.pop(uid), uid)
