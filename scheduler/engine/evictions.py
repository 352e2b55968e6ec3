"""Evictions under way, and what keeps a preemptor from evicting in vain again and again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from scheduler.model.pod import Pod
from scheduler.state.changes import Change, PodChange
from scheduler.state.cluster import Cluster

_FIRST_PAUSE = 30.0


@dataclass(slots=True)
class History:
    """How one pod's preemptions have gone."""

    #: The UIDs of pods that could not be evicted for it: ever, and since it last ran out of others.
    refused: frozenset[str] = frozenset()
    spared: frozenset[str] = frozenset()
    #: Whether pods were evicted for its latest placement, and how many such were taken back.
    evicted: bool = False
    wasted: int = 0
    paused_until: float = 0.0
    #: For a gang, the UIDs in its latest plan. A member may fit only after those before it.
    planned: tuple[str, ...] = ()

    def eviction_refused(self, uid: str) -> None:
        self.refused |= {uid}
        self.spared |= {uid}

    def taken_back(self, now: float) -> None:
        """It had room and could not be bound. Once is bad luck; from then on it pauses."""
        if self.evicted:
            self.paused_until = now + _FIRST_PAUSE * (2 ** min(self.wasted, 32) - 1)
            self.evicted, self.wasted = False, self.wasted + 1

    def to_evict(self, victims: Sequence[Pod]) -> Sequence[Pod]:
        """A pod that has refused before goes first, or the others might go for nothing."""
        victims = [victim for victim in victims if not victim.preempted]
        return [victim for victim in victims if victim.uid in self.refused] or victims


class Evictions:
    """A victim counts as preempted from the decision until it is gone or reprieved."""

    def __init__(self, cluster: Cluster, on_change: Callable[[Change | None], None]) -> None:
        self._cluster, self._on_change = cluster, on_change
        #: The UID of each victim's preemptor, by the victim's.
        self.preemptors: dict[str, str] = {}

    @property
    def all_seen(self) -> bool:
        """Whether the watch has shown every victim going."""
        return all(v.terminating for v in map(self._cluster.pods.get, self.preemptors) if v)

    def start(self, victim: Pod, preemptor: Pod) -> None:
        self.preemptors[victim.uid] = preemptor.uid
        self._cluster.update(replace(victim, preempted=True))
        if not victim.terminating:
            self._cluster.budgets.charge(victim, self._cluster.clock())

    def reprieve(self, uid: str) -> None:
        del self.preemptors[uid]
        victim = self._cluster.pods.get(uid)
        if victim is None or victim.terminating:
            return
        self._cluster.budgets.refund(victim)
        stays = replace(victim, preempted=False)
        self._cluster.update(stays)
        # Other plans may have counted on its going, and its budget has more to give.
        self._on_change(PodChange(victim, stays))
