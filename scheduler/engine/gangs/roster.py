"""The members that each gang has yet to see bound, and what is remembered between its decisions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.engine.evictions import History
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.ledger import Ledger
from scheduler.engine.queue import Waiting
from scheduler.model.config.settings import GangArgs
from scheduler.model.groups import GroupKey, Membership
from scheduler.model.pod import Pod


class Told(NamedTuple):
    reason: str
    nominated_node: str
    message: str


@dataclass(slots=True)
class Memory:
    """A new leader starts without it."""

    #: No decision starts before then.
    rest_until: float = 0.0
    #: The UIDs of members whose Binding was refused and who keep their room, and until when.
    kept: set[str] = field(default_factory=set)
    keep_until: float = 0.0
    #: What each member that waits with the gang was last told, by UID.
    told: dict[str, Told] = field(default_factory=dict)
    #: Why the gang cannot be tried, if that is what they were told.
    awaited: str = ""
    #: A large gang's messages are left as they are until then.
    quiet_until: float = 0.0


class Roster:
    """Members stay on it while they are assumed, until the watch shows them on a node."""

    def __init__(self, key: GroupKey, ledger: Ledger) -> None:
        self.key = key
        self.members: dict[str, Waiting] = {}
        self.history = History()
        self.memory = Memory()
        self._ledger = ledger
        self._ungated: dict[str, Waiting] = {}
        #: Nearly always one entry. Members differ only in their label's number, or their owner.
        self._alike: dict[Membership, dict[str, Waiting]] = {}
        self._membership_of: dict[str, Membership] = {}

    def add(self, waiting: Waiting, membership: Membership) -> None:
        uid = waiting.pod.uid
        if self._membership_of.get(uid, membership) != membership:
            self._unfile(uid)
        self._membership_of[uid] = membership
        self.members[uid] = self._alike.setdefault(membership, {})[uid] = waiting
        if not waiting.pod.spec.gates:
            self._ungated[uid] = waiting
        waiting.preemptions = self.history

    def remove(self, uid: str) -> None:
        self._unfile(uid)
        self.members.pop(uid).preemptions = History()
        self._ungated.pop(uid, None)
        self.memory.told.pop(uid, None)
        self.memory.kept.discard(uid)

    def gang(self) -> Gang:
        return Gang.of(self._ledger.cluster, list(self._pending(self.members)))

    def glance(self) -> Gang:
        """Like `gang`, with a mere sample in `waiting`, so that a large one costs no more."""
        samples = (next(self._pending(alike), None) for alike in self._alike.values())
        return Gang.of(self._ledger.cluster, list(filter(None, samples)))

    def surely_awaits(self, glance: Gang) -> str | None:
        """`Gang.what_it_awaits`, where that takes no count. Assumed members can hide it."""
        return glance.what_it_awaits(len(self._ungated))

    def spokesman(self) -> Pod | None:
        """Any member in the queue that has no gate."""
        return next(self._pending(self._ungated), None)

    def args(self, gang: Gang) -> GangArgs:
        return self._ledger.framework_for(gang.waiting[0]).profile.gang_args

    def born(self, gang: Gang) -> float:
        """When the gang first had members enough."""
        births = sorted(pod.created or self.members[pod.uid].arrived for pod in gang.waiting)
        return births[gang.missing - 1]

    def _pending(self, among: dict[str, Waiting]) -> Iterator[Pod]:
        return (each.pod for uid, each in among.items() if uid not in self._ledger.assumed)

    def _unfile(self, uid: str) -> None:
        membership = self._membership_of.pop(uid)
        del self._alike[membership][uid]
        if not self._alike[membership]:
            del self._alike[membership]
