"""What a pod asks of a node. Amounts are millicores for cpu, and whole units for the rest."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any, Self

from msgspec.structs import replace

from scheduler.model import limits, wire
from scheduler.model.quantity import parse_milli
from scheduler.model.record import HashedRecord, derived, shared
from scheduler.model.sizes import Held, Milli, Sizes, parse

CPU = "cpu"
MEMORY = "memory"
EPHEMERAL_STORAGE = "ephemeral-storage"
PODS = "pods"
BASIC = CPU, MEMORY, EPHEMERAL_STORAGE

Amounts = tuple[tuple[str, int], ...]

# Scoring pretends that a container which names no cpu or memory asks for this much, or every
# such pod would land on one node.
_STAND_INS: Milli = {CPU: parse_milli("100m"), MEMORY: parse_milli("200Mi")}


def is_extended(name: str) -> bool:
    """Return whether the resource is an extended one, such as `nvidia.com/gpu`."""
    return "/" in name and "kubernetes.io/" not in name and not name.startswith("requests.")


def amounts(quantities: wire.Quantities) -> Amounts:
    """Parse a ResourceList into pairs of name and amount, sorted, with no zeros."""
    return _round_up(parse(quantities))


def default_requests_to_limits(container: Mapping[str, Any]) -> None:
    """Make each limit the default of its request, as the API server does in a pod."""
    if resources := container.get("resources"):
        resources["requests"] = (resources.get("limits") or {}) | (resources.get("requests") or {})


class Requests(HashedRecord, frozen=True):
    """A pod's total requests, with its init containers, sidecars and overhead allowed for."""

    #: What the pod holds on a node, but for `overflow`. Resources at zero are left out.
    actual: Amounts = ()
    #: Its cpu and memory as NodeResourcesFit's score counts them once it is placed.
    nonzero: Amounts = ()
    #: What that score counts for the pod being placed: kube-scheduler 1.34 overlooks
    #: pod-level requests there.
    incoming: Amounts = ()
    #: Past the limit on resources, all but cpu, memory and ephemeral storage, sorted. Look them up
    #: with `of_resource`: there may be tens of thousands.
    overflow: Amounts = ()
    #: What Kubernetes counts from 1.37, if that differs. Decoding moves it to `Pod.by_release`.
    later: "Requests | None" = None

    def of_resource(self, name: str) -> int:
        """Return how much of a resource the pod requests."""
        if name == PODS:
            return 1
        return dict(self.actual).get(name) or (self.in_overflow(name) if self.overflow else 0)

    def in_overflow(self, name: str) -> int:
        """Return the amount of a resource in `overflow`, or 0."""
        index = bisect_left(self.overflow, (name,))
        return dict(self.overflow[index : index + 1]).get(name, 0)

    @classmethod
    def of(cls, pod: wire.Pod) -> Self:
        """Add up a pod's requests as kube-scheduler does."""
        return derived(cls._of, Sizes.of(pod), pod.spec.overhead)

    @classmethod
    def _of(cls, sizes: Sizes, overhead: wire.Quantities) -> Self:
        if sizes.at_rest:
            return cls._total(sizes.as_specified(), parse(overhead))
        older = cls._total(sizes.by_container(), parse(overhead))
        newer = cls._total(sizes.by_totals(), parse(overhead))
        return older if older == newer else replace(older, later=newer)

    @classmethod
    def _total(cls, held: Held, overhead: Milli) -> Self:
        peak, pod_level = held.peak(), held.pod_level
        actual = _sum(peak | pod_level, overhead)
        nonzero = incoming = _sum(peak | held.peak_with(_STAND_INS), overhead)
        if pod_level:
            unnamed = {name: amount for name, amount in _STAND_INS.items() if name not in actual}
            nonzero = _sum(peak | held.peak_with(unnamed) | pod_level, overhead)
        overflow: Amounts = ()
        if sum(map(bool, actual.values())) > limits.RESOURCES.most:
            rest = [(n, -(-a // 1000)) for n, a in actual.items() if a > 0 and n not in BASIC]
            overflow = tuple(sorted(rest))
            actual = incoming = {name: actual.get(name, 0) for name in BASIC}
        return cls(
            actual=_round_up(actual),
            nonzero=_round_up({name: nonzero.get(name, 0) for name in _STAND_INS}),
            incoming=_round_up(incoming),
            overflow=overflow,
        )


def _sum(a: Milli, b: Milli) -> Milli:
    return a | {name: a.get(name, 0) + amount for name, amount in b.items()} if a and b else a or b


def _round_up(milli: Mapping[str, int]) -> Amounts:
    return tuple(
        (shared(name), amount if name == CPU else -(-amount // 1000))
        for name, amount in sorted(milli.items())
        if amount > 0
    )
