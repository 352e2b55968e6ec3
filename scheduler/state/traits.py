"""What a placed pod imposes on newcomers. Pods are indexed and counted by these."""

from enum import Enum
from functools import lru_cache

from scheduler.model.affinity import AffinityTerm
from scheduler.model.mounts import ClaimUse, Disk
from scheduler.model.pod import HostPort, PodSpec
from scheduler.model.record import Rule


class Stance(Enum):
    REQUIRES = "requires"
    FORBIDS = "forbids"
    PREFERS = "prefers"


class HeldTerm(Rule, frozen=True):
    """One of a placed pod's affinity terms."""

    term: AffinityTerm
    stance: Stance
    #: Summed, since a pod may repeat a term. A requirement weighs 1, and anti-affinity is negative.
    weight: int = 0


class PortInUse(Rule, frozen=True):
    """A host port, on whichever address."""

    protocol: str
    port: int


Trait = HeldTerm | HostPort | PortInUse | Disk | ClaimUse


@lru_cache(maxsize=4096)
def traits_of(spec: PodSpec) -> frozenset[Trait]:
    affinity = spec.pod_affinity
    weights: dict[tuple[AffinityTerm, Stance], int] = {}
    for weight, term, stance in (
        *((1, term, Stance.REQUIRES) for term in affinity.required),
        *((0, term, Stance.FORBIDS) for term in affinity.forbidden),
        *((weight, term, Stance.PREFERS) for weight, term in affinity.preferred),
    ):
        weights[term, stance] = weights.get((term, stance), 0) + weight
    return frozenset(
        (
            *(HeldTerm(term, stance, weight) for (term, stance), weight in weights.items()),
            *spec.host_ports,
            *(PortInUse(port.protocol, port.port) for port in spec.host_ports),
            *spec.mounts.disks,
            *spec.mounts.claims,
        )
    )
