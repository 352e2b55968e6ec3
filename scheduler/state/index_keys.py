"""The keys under which placed pods are indexed: whatever of theirs can constrain another pod."""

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
from scheduler.state.owners import SelectorOwner


class TermKind(Enum):
    """Whether a term is required affinity, required anti-affinity, or a preference for either."""

    REQUIRES = "requires"
    FORBIDS = "forbids"
    PREFERS = "prefers"


class Form(Enum):
    """How a term is indexed. One that excludes labels is both whole and in parts that sum to it.

    Thousands of jobs may each avoid every job but their own. In parts, they share one term that
    avoids all jobs, and a newcomer meets only that and its own job's exception.
    """

    SIMPLE = "simple"
    WHOLE = "whole"
    PART = "part"


class PlacedTerm(HashedRecord, frozen=True):
    """One of a placed pod's affinity terms."""

    term: AffinityTerm
    kind: TermKind
    form: Form
    #: Summed, since a pod may repeat a term. A required one weighs 1, and preferred anti-affinity
    #: less than 0. An exception has the opposite sign.
    weight: int
    owner: SelectorOwner


class TermsOf(HashedRecord, frozen=True):
    """A key for any required anti-affinity term that one owner has with this topology key."""

    owner: SelectorOwner
    topology_key: str


class Unreadable(HashedRecord, frozen=True):
    """The key of the pods whose spec could not be decoded."""


class PortInUse(HashedRecord, frozen=True):
    """A host port, on whichever address."""

    protocol: str
    port: int


IndexKey = (
    PlacedTerm | TermsOf | AntiAffinityOutline | Unreadable | HostPort | PortInUse | Disk | ClaimUse
)


class IndexKeys(NamedTuple):
    """All the index keys of one pod."""

    indexed: frozenset[IndexKey]
    #: Host ports and volumes, where they are past a limit. They are looked up pod by pod.
    unindexed: frozenset[IndexKey] = frozenset()


UNREADABLE = Unreadable()
#: A cache of the latest would keep rules of any size alive.
_OF_LARGE_PODS: WeakKeyDictionary[PodSpec, IndexKeys] = WeakKeyDictionary()


def index_keys_of(spec: PodSpec) -> IndexKeys:
    """Return the index keys of a pod with this spec."""
    if spec.unreadable:
        return IndexKeys(frozenset([UNREADABLE]))
    if spec.size <= limits.LARGE:
        return _of_small_pods(spec.pod_affinity, spec.host_ports, spec.mounts)
    if spec not in _OF_LARGE_PODS:
        _OF_LARGE_PODS[spec] = _index_keys(spec.pod_affinity, spec.host_ports, spec.mounts)
    return _OF_LARGE_PODS[spec]


def _index_keys(affinity: PodAffinity, ports: tuple[HostPort, ...], mounts: Mounts) -> IndexKeys:
    rules: list[IndexKey] = [
        *_placed_terms(affinity),
        *(
            TermsOf(SelectorOwner.of(affinity.owner, t.listed), t.topology_key)
            for t in affinity.forbidden
        ),
        *filter(None, [affinity.outline]),
    ]
    in_use = [PortInUse(port.protocol, port.port) for port in ports]
    held = frozenset[IndexKey]((*ports, *in_use, *mounts.disks, *mounts.claims))
    if len(ports) > limits.HOST_PORTS.most or mounts.count > limits.VOLUMES.most:
        return IndexKeys(frozenset(rules), held)
    return IndexKeys(held.union(rules))


# Replicas mostly come together.
_of_small_pods = lru_cache(maxsize=128)(_index_keys)


def _placed_terms(affinity: PodAffinity) -> list[PlacedTerm]:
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
        PlacedTerm(term, kind, form, weight, SelectorOwner.of(affinity.owner, term.listed))
        for (term, kind, form), weight in weights.items()
    ]
