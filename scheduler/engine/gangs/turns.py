"""Which waiting gang may reserve room. One does at a time, so two cannot each hold half."""

import math
from dataclasses import dataclass

from scheduler.engine.framework import Framework
from scheduler.engine.gangs.gang import Gang, timeout_of
from scheduler.model.config.settings import GangArgs
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.state.trial import Trial

#: Lowest first: by priority, then by when the gang had its members.
Rank = tuple[int, float]


@dataclass(slots=True)
class Turn:
    key: GroupKey
    rank: Rank
    ends: float
    #: The reserved nodes, by the UID of the member that each is for.
    nodes: dict[str, str]

    def holds_back(self, framework: Framework, pod: Pod) -> bool:
        """Whether the pod would fit on a reserved node, but for nominations."""
        cluster = framework.cluster
        if pod.spec.priority > -self.rank[0]:
            return False
        with Trial(cluster) as trial:
            trial.withdraw_all_nominations()
            return bool(cluster.nodes.named(self.nodes.values())[framework.filter(pod).rows].any())

    def notice_for(self, pod: Pod) -> str:
        namespace, name = self.key
        gang = f"the gang {name}" if namespace == pod.namespace else "another namespace's gang"
        return f"reservation: room that this pod could use is kept for {gang}, for a limited time."


class Turns:
    def __init__(self) -> None:
        self.current: Turn | None = None
        #: Gangs that are old enough, and wait for the current turn to end.
        self.next: set[GroupKey] = set()
        #: When each gang's latest turn ends, or ended. To lose it and win it back adds no time.
        self._ends: dict[GroupKey, float] = {}

    def due_in(self, gang: Gang, rank: Rank, args: GangArgs, now: float) -> float:
        """Seconds until the gang may ask for a turn. One that is partly placed need not age."""
        if not args.reserve_for:
            return math.inf
        due = now if gang.settled else rank[1] + args.reserve_after
        if (ended := self._ends.get(gang.key, math.inf)) <= now:
            due = max(due, ended + args.reserve_for)
        return max(0.0, due - now)

    def is_open_to(self, key: GroupKey, rank: Rank) -> bool:
        return self.current is None or self.current.key == key or rank < self.current.rank

    def grant(
        self, gang: Gang, rank: Rank, nodes: dict[str, str], args: GangArgs, now: float
    ) -> float:
        """Return the seconds that are left of the turn."""
        if self._ends.get(gang.key, now) <= now:
            self._ends[gang.key] = now + (
                timeout_of(gang.terms, args) if gang.settled else args.reserve_for
            )
        self.current = Turn(gang.key, rank, self._ends[gang.key], nodes)
        return self.current.ends - now

    def forget(self, key: GroupKey) -> None:
        self._ends.pop(key, None)
        self.next.discard(key)
