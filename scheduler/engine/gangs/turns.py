"""Which waiting gang may reserve room. One does at a time, so two cannot each hold half."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.engine.gangs.gang import Gang, timeout_of
from scheduler.engine.gangs.roster import Roster
from scheduler.engine.instructions import RESERVATION
from scheduler.engine.ledger import Ledger
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, PodChange, event_name
from scheduler.state.trial import Trial


class Claim(NamedTuple):
    """How a gang stands towards reservations, for one decision."""

    key: GroupKey
    priority: int
    #: When it was born, or its last turn ran out. Those that have had one go to the back.
    since: float
    partly_placed: bool
    #: Seconds until it may ask for a turn, and the most that one would last.
    due_in: float
    length: float


@dataclass(slots=True)
class _Turn:
    claim: Claim
    ends: float
    node_names: frozenset[str]
    #: Each member's room is kept against pods up to its own priority. This is the highest.
    top_priority: int

    def is_against(self, pod: Pod) -> bool:
        own = pod.spec.group is not None and pod.spec.group.key == self.claim.key
        return not own and pod.spec.priority <= self.top_priority


class Turns:
    def __init__(self, ledger: Ledger, wake: Callable[[GroupKey], None]) -> None:
        self._ledger, self._cluster, self._wake = ledger, ledger.cluster, wake
        self._current: _Turn | None = None
        ledger.reserved = frozenset()
        #: Gangs that are old enough, and wait for the current turn to end.
        self._next: set[GroupKey] = set()
        #: The seconds that were left of each turn that was cut short. Winning it back adds none.
        self._left: dict[GroupKey, float] = {}
        #: When each gang's latest turn ran out.
        self._ran_out: dict[GroupKey, float] = {}

    @property
    def holder(self) -> GroupKey | None:
        return self._current.claim.key if self._current else None

    def claim(self, gang: Gang, roster: Roster, now: float) -> Claim:
        if self._current and self._current.ends <= now:
            self.end(self._current.claim.key)
        args, since = roster.args(gang), roster.born(gang)
        # One that is partly placed wastes room while it waits, so it need not age.
        due = now if gang.settled else since + args.reserve_after
        if (ran_out := self._ran_out.get(gang.key)) is not None:
            since, due = max(since, ran_out), max(due, ran_out + args.reserve_for)
        due_in = max(0.0, due - now) if args.reserve_for else math.inf
        length = timeout_of(gang.terms, args) if gang.settled else args.reserve_for
        return Claim(gang.key, gang.priority, since, bool(gang.settled), due_in, length)

    def may_reserve(self, claim: Claim) -> bool:
        if claim.due_in:
            return False
        if self._current is None or (held := self._current.claim).key == claim.key:
            return True
        if claim.priority != held.priority:
            return claim.priority > held.priority
        return claim.since < held.since and not held.partly_placed

    def yielded_to(self, claim: Claim) -> Collection[str]:
        """The UIDs of another gang's members whose reserved room this gang may take."""
        turn = self._current
        if turn is None or turn.claim.key == claim.key:
            return ()
        # The holder may be waiting for the very nodes on which a partly placed gang idles.
        finishing = claim.partly_placed and claim.priority >= turn.claim.priority
        return self._ledger.reserved if finishing or self.may_reserve(claim) else ()

    def grant(self, claim: Claim, gang: Gang, nodes: dict[str, str]) -> float:
        """Start a turn, or move its room to `nodes`. Return the seconds that are left of it."""
        now = self._cluster.clock()
        if self._current and self._current.claim.key == claim.key:
            ends = self._current.ends
        else:
            if self._current:
                self.end(self._current.claim.key)
            ends = now + min(claim.length, self._left.pop(claim.key, math.inf))
        top = max(pod.spec.priority for pod in gang.waiting if pod.uid in nodes)
        self._current = _Turn(claim, ends, frozenset(nodes.values()), top)
        self._ledger.reserved = frozenset(nodes)
        return max(0.0, ends - now)

    def go_without(self, claim: Claim) -> float:
        """Return the seconds after which the gang should ask again, unless it is woken."""
        self.end(claim.key)
        if not (claim.due_in or self.may_reserve(claim)):
            self._next.add(claim.key)
        return claim.due_in or math.inf

    def end(self, key: GroupKey) -> None:
        """Release the gang's reservation, if it has one."""
        if (turn := self._current) is None or turn.claim.key != key:
            return
        self._current = None
        uids, self._ledger.reserved = self._ledger.reserved, frozenset()
        if (left := turn.ends - self._cluster.clock()) > 0:
            self._left[key] = left
        else:
            self._ran_out[key] = turn.ends
        for nominee in filter(None, map(self._cluster.nominations.get, sorted(uids))):
            self._ledger.nominate(nominee, "")
        waiting, self._next = self._next, set()
        for each in sorted({key, *waiting}):
            self._wake(each)

    def forget(self, key: GroupKey) -> None:
        """The gang has started, or is gone."""
        self.end(key)
        self._left.pop(key, None)
        self._ran_out.pop(key, None)
        self._next.discard(key)

    def notice_for(self, pod: Pod) -> str:
        """A sentence for a pod that would fit on a reserved node. Otherwise empty."""
        turn = self._current
        if turn is None or not turn.is_against(pod):
            return ""
        with Trial(self._cluster) as trial:
            trial.withdraw_all_nominations()
            feasible = self._ledger.framework_for(pod).filter(pod).rows
        if not self._cluster.nodes.named(turn.node_names)[feasible].any():
            return ""
        namespace, name = turn.claim.key
        gang = f"the gang {name}" if namespace == pod.namespace else "another namespace's gang"
        return f"{RESERVATION}room that this pod could use is kept for {gang}, for a limited time."

    def wake_those_held_back(self, change: Change) -> None:
        """Freed room would help them but for its reservation, and their message is to say so."""
        gone = change.departed if isinstance(change, PodChange) else None
        if gone and (turn := self._current) and gone.node_name in turn.node_names:
            queue = self._ledger.queue
            with Trial(self._cluster) as trial:
                trial.withdraw_all_nominations()
                helped = queue.parked.helped_by(change)
            held_back = (uid for uid, pod in helped.items() if turn.is_against(pod))
            queue.wake(held_back, event_name(change), self._cluster.clock())
