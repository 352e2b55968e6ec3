"""What a placed pod imposes on newcomers. Pods are indexed and counted by these."""

from collections import Counter
from enum import Enum
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from scheduler.model import limits
from scheduler.model.affinity import AffinityTerm, AntiAffinityOutline, PodAffinity
from scheduler.model.mounts import ClaimUse, Disk, Mounts
from scheduler.model.pod import HostPort, PodSpec
from scheduler.model.record import HashedRecord
from scheduler.state.owners import Owner


class TermKind(Enum):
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


class PlacedTerm(HashedRecord, frozen=True):
    """One of a placed pod's affinity terms."""

    term: AffinityTerm
    kind: TermKind
    form: Form
    #: Summed, since a pod may repeat a term. A required one weighs 1, and a wish to be apart less
    #: than 0. An exception has the opposite sign.
    weight: int
    owner: Owner


class TermsOf(HashedRecord, frozen=True):
    """Some term of an owner's with this topology key. A pod has it for required anti-affinity."""

    owner: Owner
    topology_key: str


class Unreadable(HashedRecord, frozen=True):
    """A spec that could not be decoded."""


class PortInUse(HashedRecord, frozen=True):
    """A host port, on whichever address."""

    protocol: str
    port: int


IndexKey = (
    PlacedTerm | TermsOf | AntiAffinityOutline | Unreadable | HostPort | PortInUse | Disk | ClaimUse
)


class Traits(NamedTuple):
    indexed: frozenset[IndexKey]
    #: Host ports and volumes, where they are past a limit. They are looked up pod by pod.
    unindexed: frozenset[IndexKey] = frozenset()


UNREADABLE = Unreadable()
#: A cache of the latest would keep rules of any size alive.
_OF_LARGE_PODS: WeakKeyDictionary[PodSpec, Traits] = WeakKeyDictionary()


def traits_of(spec: PodSpec) -> Traits:
    if spec.unreadable:
        return Traits(frozenset([UNREADABLE]))
    if spec.size <= limits.LARGE:
        return _of_small_pods(spec.pod_affinity, spec.host_ports, spec.mounts)
    if spec not in _OF_LARGE_PODS:
        _OF_LARGE_PODS[spec] = _traits(spec.pod_affinity, spec.host_ports, spec.mounts)
    return _OF_LARGE_PODS[spec]


def _traits(affinity: PodAffinity, ports: tuple[HostPort, ...], mounts: Mounts) -> Traits:
    rules: list[IndexKey] = [
        *_held_terms(affinity),
        *(TermsOf(Owner.of(affinity.owner, t.listed), t.topology_key) for t in affinity.forbidden),
        *filter(None, [affinity.outline]),
    ]
    in_use = [PortInUse(port.protocol, port.port) for port in ports]
    held = frozenset[IndexKey]((*ports, *in_use, *mounts.disks, *mounts.claims))
    if len(ports) > limits.HOST_PORTS.most or mounts.count > limits.VOLUMES.most:
        return Traits(frozenset(rules), held)
    return Traits(held.union(rules))


# Replicas mostly come together.
_of_small_pods = lru_cache(maxsize=128)(_traits)


def _held_terms(affinity: PodAffinity) -> list[PlacedTerm]:
    weights: Counter[tuple[AffinityTerm, TermKind, Form]] = Counter()
    for weight, term, kind in (
        *((1, term, TermKind.REQUIRES) for term in affinity.required),
        *((1, term, TermKind.FORBIDS) for term in affinity.forbidden),
        *((weight, term, TermKind.PREFERS) for weight, term in affinity.preferred),
    ):
        broad, exceptions = term.selector.in_parts()
        weights[term, kind, Form.WHOLE if exceptions else Form.SIMPLE] += weight
        if exceptions:
            weights[replace(term, selector=broad), kind, Form.PART] += weight
        for exception in exceptions:
            weights[replace(term, selector=exception), kind, Form.PART] -= weight
    return [
        PlacedTerm(term, kind, form, weight, Owner.of(affinity.owner, term.listed))
        for (term, kind, form), weight in weights.items()
    ]
