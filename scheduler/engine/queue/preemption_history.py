"""What keeps a preemptor from evicting in vain again and again."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from scheduler.model.pod import Pod

_FIRST_PAUSE = 30.0
#: For so long at first, a preemptor leaves alone the pods of a scheduler that keeps filling the
#: room that it makes. Nothing that Berth can see says when that would stop.
_FIRST_AVOIDANCE = 600.0


@dataclass(slots=True)
class PreemptionHistory:
    """How one pod's or one gang's preemptions have gone."""

    #: The UIDs of pods that could not be evicted for it: ever, and since it last ran out of others.
    refused: frozenset[str] = frozenset()
    spared: frozenset[str] = frozenset()
    #: Whether pods were evicted for its latest placement, and how many such placements were lost.
    evicted: bool = False
    wasted: int = 0
    paused_until: float = 0.0
    #: The other schedulers that have filled the room that it made, and how often they have.
    competitors: frozenset[str] = frozenset()
    times_room_taken: int = 0
    avoid_competitors_until: float = 0.0
    #: For a gang, the UIDs in its latest plan. A member may fit only after those before it.
    planned: tuple[str, ...] = ()

    def eviction_refused(self, uid: str) -> None:
        """Record that a victim could not be evicted."""
        self.refused |= {uid}
        self.spared |= {uid}

    def placement_lost(self, now: float) -> None:
        """Record that it evicted pods and then was not bound. From the second time on it pauses."""
        if self.evicted:
            self.paused_until = now + _FIRST_PAUSE * (2 ** min(self.wasted, 32) - 1)
            self.evicted, self.wasted = False, self.wasted + 1

    def room_taken(self, scheduler_name: str, now: float) -> None:
        """Record that another scheduler took the room that it made. Once is only bad luck."""
        if not self.evicted:
            return
        self.evicted, self.times_room_taken = False, self.times_room_taken + 1
        self.competitors |= {scheduler_name}
        if now < self.avoid_competitors_until:  # So the room of other victims goes the same way.
            self.paused_until = self.avoid_competitors_until
        elif self.times_room_taken > 1:
            doublings = min(self.times_room_taken - 2, 32)
            self.avoid_competitors_until = now + _FIRST_AVOIDANCE * 2**doublings

    def to_evict(self, victims: Sequence[Pod]) -> Sequence[Pod]:
        """Return the victims to evict now. Any that refused before go first, to spare others."""
        victims = [victim for victim in victims if not victim.preempted]
        doubtful = {eviction_unit(victim) for victim in victims if victim.uid in self.refused}
        return [victim for victim in victims if eviction_unit(victim) in doubtful] or victims


def eviction_unit(pod: Pod) -> Hashable:
    """Return a value that is equal for pods that are evicted all or none."""
    return pod.spec.group.key if pod.spec.group else pod.uid
