"""What a pod asks of a node. Amounts are millicores for cpu, and whole units for the rest."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from scheduler.model import limits, wire
from scheduler.model.features import Features
from scheduler.model.quantity import parse_milli
from scheduler.model.record import HashedRecord, derived, shared

CPU = "cpu"
MEMORY = "memory"
EPHEMERAL_STORAGE = "ephemeral-storage"
PODS = "pods"
BASIC = CPU, MEMORY, EPHEMERAL_STORAGE

Amounts = tuple[tuple[str, int], ...]
_Milli = dict[str, int]

# Scoring pretends that a container which names no cpu or memory asks for this much, or every
# such pod would land on one node.
_STAND_INS: _Milli = {CPU: parse_milli("100m"), MEMORY: parse_milli("200Mi")}
#: The minor version from which a resize holds the largest of three totals, and no longer the total
#: of each container's largest.
_BY_TOTALS = 37


def is_extended(name: str) -> bool:
    """Return whether the resource is an extended one, such as `nvidia.com/gpu`."""
    return "/" in name and "kubernetes.io/" not in name and not name.startswith("requests.")


def amounts(quantities: wire.Quantities) -> Amounts:
    """Parse a ResourceList into pairs of name and amount, sorted, with no zeros."""
    return _round_up(_parse(quantities))


def default_requests_to_limits(container: Mapping[str, Any]) -> None:
    """Make each limit the default of its request, as the API server does in a pod."""
    if resources := container.get("resources"):
        resources["requests"] = (resources.get("limits") or {}) | (resources.get("requests") or {})


class _Sizes(NamedTuple):
    """The parts of a pod that its containers' requests are worked out from."""

    init_containers: tuple[wire.Container, ...]
    containers: tuple[wire.Container, ...]
    statuses: tuple[wire.ContainerStatus, ...]
    resize_is_infeasible: bool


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
    #: What Kubernetes counts until 1.36 and from 1.37, if those differ, as they may in a resize.
    by_release: "tuple[Requests, ...]" = ()

    def counted_by(self, features: Features) -> "Requests":
        """Return the requests by the arithmetic of a cluster's release."""
        if not self.by_release:
            return self
        return replace(self.by_release[features.minor >= _BY_TOTALS], by_release=self.by_release)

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
        spec, status = pod.spec, pod.status
        infeasible = any(
            c.type == "PodResizePending" and c.reason == "Infeasible" for c in status.conditions
        )
        statuses = status.container_statuses + status.init_container_statuses
        sizes = _Sizes(spec.init_containers, spec.containers, statuses, infeasible)
        return derived(cls._of, sizes, spec.overhead, spec.resources.requests)

    @classmethod
    def _of(cls, sizes: _Sizes, extra: wire.Quantities, whole: wire.Quantities) -> Self:
        containers = _container_requests(sizes)
        overhead = _parse(extra)
        pod_level = {
            name: amount
            for name, amount in _parse(whole).items()
            if name in (CPU, MEMORY) or name.startswith("hugepages-")
        }
        peak = _peak(containers)
        actual = _sum(peak | pod_level, overhead)
        nonzero = incoming = _sum(peak | _peak_with(_STAND_INS, containers), overhead)
        if pod_level:
            unnamed = {name: amount for name, amount in _STAND_INS.items() if name not in actual}
            nonzero = _sum(peak | _peak_with(unnamed, containers) | pod_level, overhead)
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


def _container_requests(sizes: _Sizes) -> list[tuple[_Milli, bool]]:
    """List each container's requests in starting order, and whether it keeps running."""
    statuses = {status.name: status for status in sizes.statuses}

    def resizable(container: wire.Container) -> _Milli:
        # Midway through a resize the kubelet may hold the old size or the new one.
        wanted = _parse(container.resources.requests)
        seen = statuses.get(container.name)
        if seen is None or seen.resources is None:
            return wanted
        held = _max(_parse(seen.resources.requests), _parse(seen.allocated_resources))
        return held if sizes.resize_is_infeasible else _max(held, wanted)

    return [
        (resizable(c), True) if c.is_sidecar else (_parse(c.resources.requests), False)
        for c in sizes.init_containers
    ] + [(resizable(c), True) for c in sizes.containers]


def _peak(containers: Iterable[tuple[_Milli, bool]]) -> _Milli:
    """Return the most that the containers need at any one time."""
    running: _Milli = {}
    peak: _Milli = {}
    for requests, keeps_running in containers:
        for name, amount in requests.items():
            together = running.get(name, 0) + amount
            if keeps_running:
                running[name] = together
            if together >= peak.get(name, 0):
                peak[name] = together
    return peak


def _peak_with(stand_ins: _Milli, containers: Iterable[tuple[_Milli, bool]]) -> _Milli:
    """Return the peak of some resources, with defaults for containers that do not name them."""
    return _peak(
        [
            ({name: requests.get(name, amount) for name, amount in stand_ins.items()}, stays)
            for requests, stays in containers
        ]
    )


def _parse(quantities: wire.Quantities) -> _Milli:
    return {name: parse_milli(quantity) for name, quantity in quantities.items()}


def _sum(a: _Milli, b: _Milli) -> _Milli:
    return a | {name: a.get(name, 0) + amount for name, amount in b.items()} if a and b else a or b


def _max(a: _Milli, b: _Milli) -> _Milli:
    return a | {name: max(a.get(name, 0), n) for name, n in b.items()} if a and b else a or b


def _round_up(milli: Mapping[str, int]) -> Amounts:
    return tuple(
        (shared(name), amount if name == CPU else -(-amount // 1000))
        for name, amount in sorted(milli.items())
        if amount > 0
    )
