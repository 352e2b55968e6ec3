"""What keeps a preemptor from evicting in vain again and again."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from scheduler.model.pod import Pod

_FIRST_PAUSE = 30.0
#: For so long at first, a preemptor leaves alone the pods of a scheduler that keeps filling the
#: room that it makes. Nothing that Berth can see says when that would stop.
_FIRST_TRUCE = 600.0


@dataclass(slots=True)
class PreemptionHistory:
    """How one pod's or one gang's preemptions have gone."""

    #: The UIDs of pods that could not be evicted for it: ever, and since it last ran out of others.
    refused: frozenset[str] = frozenset()
    spared: frozenset[str] = frozenset()
    #: Whether pods were evicted for its latest placement, and how many such were taken back.
    evicted: bool = False
    wasted: int = 0
    paused_until: float = 0.0
    #: The other schedulers that have filled the room that it made, and how often they have.
    competitors: frozenset[str] = frozenset()
    refills: int = 0
    avoid_competitors_until: float = 0.0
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

    def refilled(self, scheduler_name: str, now: float) -> None:
        """Another scheduler took the room that was made for it. Once is bad luck here too."""
        if not self.evicted:
            return
        self.evicted, self.refills = False, self.refills + 1
        self.competitors |= {scheduler_name}
        if now < self.avoid_competitors_until:  # So the room of other victims goes the same way.
            self.paused_until = self.avoid_competitors_until
        elif self.refills > 1:
            self.avoid_competitors_until = now + _FIRST_TRUCE * 2 ** min(self.refills - 2, 32)

    def to_evict(self, victims: Sequence[Pod]) -> Sequence[Pod]:
        """A pod that has refused before goes first, or the others might go for nothing."""
        victims = [victim for victim in victims if not victim.preempted]
        doubtful = {_unit(victim) for victim in victims if victim.uid in self.refused}
        return [victim for victim in victims if _unit(victim) in doubtful] or victims


def _unit(pod: Pod) -> Hashable:
    """Equal for pods that are evicted all or none."""
    return pod.spec.group.key if pod.spec.group else pod.uid
