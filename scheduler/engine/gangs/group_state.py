"""The members that each gang has yet to see bound, and what is remembered between its decisions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.decision import Decision
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.vacancies import Vacancies, holds_as_much_as
from scheduler.engine.preemption.history import PreemptionHistory
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.framework.gang_args import GangArgs
from scheduler.model.groups import GroupKey, Membership
from scheduler.model.pod import Pod

#: What is done for every fact about a gang cannot ask each member. It hears so many.
FEW = 16


class Told(NamedTuple):
    reason: str
    nominated_node: str
    message: str


@dataclass(slots=True)
class Memory:
    """A new leader starts without it."""

    #: No decision starts before then.
    rest_until: float = 0.0
    #: Until then, a member whose Binding is refused keeps its room.
    keep_until: float = 0.0
    #: What each member that waits with the gang was last told, by UID.
    told: dict[str, Told] = field(default_factory=dict)
    #: Why the gang cannot be tried, if that is what they were told.
    awaited: str = ""
    #: A large gang's messages are left as they are until then.
    quiet_until: float = 0.0
    #: Since when it waits for room that is promised to other namespaces' gangs.
    outbid_since: float | None = None


class Roster:
    """Members stay on it while they are assumed, until the watch shows them on a node."""

    def __init__(self, key: GroupKey, cache: SchedulerCache, vacancies: Vacancies) -> None:
        self.key, self.vacancies = key, vacancies
        self.members: dict[str, QueuedPodInfo] = {}
        self.history = PreemptionHistory()
        self.memory = Memory()
        #: Its decision, from the start until it is over or dropped.
        self.decision: Decision | None = None
        #: Whether its members go before other pods of their priority.
        self._urgent = False
        self._cache = cache
        self._ungated: dict[str, QueuedPodInfo] = {}
        #: The cache's `taken_back` when those were all assumed, which spares each Binding a search.
        self._all_assumed_at = -1
        #: Nearly always one entry. Members differ only in their label's number, or their owner.
        self._alike: dict[Membership, dict[str, QueuedPodInfo]] = {}
        self._membership_of: dict[str, Membership] = {}

    def add(self, waiting: QueuedPodInfo, membership: Membership) -> None:
        uid = waiting.pod.uid
        if self._membership_of.get(uid, membership) != membership:
            self._unfile(uid)
        self._membership_of[uid] = membership
        self.members[uid] = self._alike.setdefault(membership, {})[uid] = waiting
        if not self._cache.is_gated(waiting.pod):
            self._ungated[uid] = waiting
            if uid not in self._cache.assumed:
                self._all_assumed_at = -1
        waiting.preemptions = self.history
        self._cache.queue.set_urgent(waiting, urgent=self._urgent)

    def remove(self, uid: str) -> None:
        self._unfile(uid)
        waiting = self.members.pop(uid)
        waiting.preemptions = PreemptionHistory()
        self._cache.queue.set_urgent(waiting, urgent=False)
        self._ungated.pop(uid, None)
        self.memory.told.pop(uid, None)

    def drop_decision(self) -> None:
        """It must be over or suspended."""
        if self.decision:
            self.decision.close()
            self.decision = None

    def is_finishing(self, gang: Gang) -> bool:
        """Whether it runs in part, and idles more than the members that it lacks would take."""
        return self._urgent and holds_as_much_as(self._cache.cluster, self.key, gang.needed)

    def review_urgency(self, *, taking_over: bool = False) -> None:
        """A gang that runs and lacks a member goes first, since it idles all that it holds.

        Labels can make any gang look so. It must have lost a member, or be in the midst of a start.
        """
        cluster, urgent = self._cache.cluster, False
        if self.key in cluster.groups.placed and (member := self.spokesman()):
            lost, asked = self.vacancies.last_lost(self.key), member.spec.requests.actual
            urgent = taking_over or self._urgent or cluster.clock() < self.memory.keep_until
            if lost and not urgent:
                replaces = all(n <= lost.spec.requests.of_resource(name) for name, n in asked)
                urgent = replaces or holds_as_much_as(cluster, self.key, [member])
        if urgent:
            glance = self.glance(FEW)
            urgent = bool(glance.readable and glance.missing and glance.lowest_placed is not None)
        self.set_urgent(urgent=urgent)

    def set_urgent(self, *, urgent: bool) -> None:
        if urgent != self._urgent:
            self._urgent = urgent
            for waiting in self.members.values():
                self._cache.queue.set_urgent(waiting, urgent=urgent)

    def gang(self) -> Gang:
        return Gang.of(self._cache.framework_for, list(self._pending(self.members)))

    def glance(self, most: int | None = None) -> Gang:
        """Like `gang`, with a mere sample in `waiting`, so that a large one costs no more.

        With `most`, it hears only so many of the members' different labels and owners.
        """
        samples = (next(self._pending(alike), None) for alike in self._alike.values())
        return Gang.of(self._cache.framework_for, list(islice(filter(None, samples), most)))

    def surely_awaits(self, glance: Gang) -> str | None:
        """`Gang.why_not_ready`, where that takes no count. Assumed members can hide it."""
        return glance.why_not_ready(len(self._ungated))

    def spokesman(self) -> Pod | None:
        """Any member in the queue that has no gate."""
        if self._all_assumed_at == self._cache.taken_back:
            return None
        if (member := next(self._pending(self._ungated), None)) is None:
            self._all_assumed_at = self._cache.taken_back
        return member

    def args(self, gang: Gang) -> GangArgs:
        return self._cache.framework_for(gang.waiting[0]).profile.gang_args

    def born(self, gang: Gang) -> float:
        """When the gang first had members enough."""
        births = sorted(pod.created or self.members[pod.uid].arrived for pod in gang.waiting)
        return births[gang.missing - 1]

    def _pending(self, among: dict[str, QueuedPodInfo]) -> Iterator[Pod]:
        return (each.pod for uid, each in among.items() if uid not in self._cache.assumed)

    def _unfile(self, uid: str) -> None:
        membership = self._membership_of.pop(uid)
        del self._alike[membership][uid]
        if not self._alike[membership]:
            del self._alike[membership]
