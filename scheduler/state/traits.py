"""What a placed pod imposes on newcomers. Pods are indexed and counted by these."""

from collections import Counter
from enum import Enum
from functools import lru_cache

from msgspec.structs import replace

from scheduler.model.affinity import AffinityTerm, PodAffinity
from scheduler.model.mounts import ClaimUse, Disk, Mounts
from scheduler.model.pod import HostPort, PodSpec
from scheduler.model.record import Rule


class Stance(Enum):
    REQUIRES = "requires"
    FORBIDS = "forbids"
    PREFERS = "prefers"


class Form(Enum):
    """A term that excludes some labels is held twice: whole, and in parts that sum to it.

    Thousands of jobs may each shun every job but their own. In parts, they share one term that
    shuns all jobs, and a newcomer meets only that and its own job's exception.
    """

    SIMPLE = "simple"
    WHOLE = "whole"
    PART = "part"


class HeldTerm(Rule, frozen=True):
    """One of a placed pod's affinity terms."""

    term: AffinityTerm
    stance: Stance
    form: Form
    #: Summed, since a pod may repeat a term. A required one weighs 1, and a wish to be apart less
    #: than 0. An exception has the opposite sign.
    weight: int


class PortInUse(Rule, frozen=True):
    """A host port, on whichever address."""

    protocol: str
    port: int


Trait = HeldTerm | HostPort | PortInUse | Disk | ClaimUse


def traits_of(spec: PodSpec) -> frozenset[Trait]:
    return _traits(spec.pod_affinity, spec.host_ports, spec.mounts)


# Replicas mostly come together, and an entry keeps alive rules of any size.
@lru_cache(maxsize=128)
def _traits(affinity: PodAffinity, ports: tuple[HostPort, ...], mounts: Mounts) -> frozenset[Trait]:
    return frozenset(
        (
            *_held_terms(affinity),
            *ports,
            *(PortInUse(port.protocol, port.port) for port in ports),
            *mounts.disks,
            *mounts.claims,
        )
    )


def _held_terms(affinity: PodAffinity) -> list[HeldTerm]:
    weights: Counter[tuple[AffinityTerm, Stance, Form]] = Counter()
    for weight, term, stance in (
        *((1, term, Stance.REQUIRES) for term in affinity.required),
        *((1, term, Stance.FORBIDS) for term in affinity.forbidden),
        *((weight, term, Stance.PREFERS) for weight, term in affinity.preferred),
    ):
        broad, exceptions = term.selector.in_parts()
        weights[term, stance, Form.WHOLE if exceptions else Form.SIMPLE] += weight
        if exceptions:
            weights[replace(term, selector=broad), stance, Form.PART] += weight
        for exception in exceptions:
            weights[replace(term, selector=exception), stance, Form.PART] -= weight
    return [HeldTerm(*key, weight) for key, weight in weights.items()]
