"""A pod's sizes in its spec and its status, which differ during a resize, and what it holds."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple, Self

from scheduler.model import wire
from scheduler.model.quantity import parse_milli

#: Thousandths of each resource.
Milli = dict[str, int]
#: Each container's requests in starting order, and whether it keeps running.
_Containers = list[tuple[Milli, bool]]


class Held(NamedTuple):
    """What a pod holds before its overhead: the most of several counts, resource by resource."""

    counts: list[_Containers]
    #: A count that the kubelet has already added up.
    reported: Milli
    #: It overrides all counts for the resources that it names.
    pod_level: Milli

    def peak(self) -> Milli:
        """Return the most that the containers need at any one time."""
        return reduce(_max, map(_peak, self.counts), self.reported)

    def peak_with(self, stand_ins: Milli) -> Milli:
        """Return the peak of some resources, with defaults for containers that do not name them."""
        most = {n: a for n, a in self.reported.items() if n in stand_ins} if self.reported else {}
        for containers in self.counts:
            filled = [
                ({name: requests.get(name, amount) for name, amount in stand_ins.items()}, stays)
                for requests, stays in containers
            ]
            most = _max(most, _peak(filled))
        return most


class Sizes(NamedTuple):
    """The parts of a pod that its requests are worked out from."""

    init_containers: tuple[wire.Container, ...]
    containers: tuple[wire.Container, ...]
    statuses: tuple[wire.ContainerStatus, ...]
    infeasible: bool
    #: The pod's own `spec.resources.requests`, `status.allocatedResources` and `status.resources`.
    wanted: wire.Quantities
    allocated: wire.Quantities
    applied: wire.ResourceRequirements | None

    @classmethod
    def of(cls, pod: wire.Pod) -> Self:
        """Collect them from a Pod."""
        spec, status = pod.spec, pod.status
        return cls(
            spec.init_containers,
            spec.containers,
            status.container_statuses + status.init_container_statuses,
            any(
                c.type == "PodResizePending" and c.reason == "Infeasible" for c in status.conditions
            ),
            spec.resources.requests,
            status.allocated_resources,
            status.resources,
        )

    @property
    def at_rest(self) -> bool:
        """Whether the status only repeats the spec, so that every release counts the spec."""
        if self.infeasible or self.applied is not None:
            return False
        if self.statuses:
            wanted = {c.name: c.resources for c in self.init_containers + self.containers}
            for seen in self.statuses:
                if (own := wanted.get(seen.name)) is None or seen.resources not in (None, own):
                    return False
                if seen.allocated_resources and seen.allocated_resources != own.requests:
                    return False
        return True

    def as_specified(self) -> Held:
        """Return what the spec alone asks for."""
        return Held([self._each(_wanted)], {}, _pod_level(self.wanted) if self.wanted else {})

    def by_container(self) -> Held:
        """Return what Kubernetes counts until 1.36: the sum of each container's largest size."""
        statuses = {status.name: status for status in self.statuses}

        def largest(container: wire.Container) -> Milli:
            # Midway through a resize the kubelet may hold the old size or the new one.
            seen = statuses.get(container.name)
            if seen is None or seen.resources is None:
                return _wanted(container)
            held = _max(parse(seen.resources.requests), parse(seen.allocated_resources))
            return held if self.infeasible else _max(held, _wanted(container))

        # An init container that has to end is never resized.
        containers = [
            (largest(c), True) if c.is_sidecar else (_wanted(c), False)
            for c in self.init_containers
        ] + [(largest(c), True) for c in self.containers]
        whole = self._largest_pod_level()
        return Held([containers], {}, {n: whole.get(n, 0) for n in _pod_level(self.wanted)})

    def by_totals(self) -> Held:
        """Return what Kubernetes counts from 1.37: the most of wanted, allocated and applied."""
        statuses = {status.name: status for status in self.statuses}

        def allocated(container: wire.Container) -> Milli:
            if (seen := statuses.get(container.name)) and seen.allocated_resources:
                return parse(seen.allocated_resources)
            return {} if self.infeasible else _wanted(container)

        def applied(container: wire.Container) -> Milli:
            seen = statuses.get(container.name)
            if seen and seen.resources and seen.resources.requests:
                return parse(seen.resources.requests)
            return allocated(container)

        counts = [] if self.infeasible else [self._each(_wanted)]
        whole = self._largest_pod_level() if _pod_level(self.wanted) else {}
        if self.allocated and self.applied and self.applied.requests:
            return Held(counts, _max(parse(self.allocated), parse(self.applied.requests)), whole)
        return Held([*counts, self._each(allocated), self._each(applied)], {}, whole)

    def _largest_pod_level(self) -> Milli:
        if self.applied is None:
            return _pod_level(self.wanted)
        held = _max(_pod_level(self.applied.requests), _pod_level(self.allocated))
        return held if self.infeasible else _max(held, _pod_level(self.wanted))

    def _each(self, size: Callable[[wire.Container], Milli]) -> _Containers:
        first = [(size(c), c.is_sidecar) for c in self.init_containers]
        return first + [(size(c), True) for c in self.containers]


def parse(quantities: wire.Quantities) -> Milli:
    """Return a ResourceList in thousandths."""
    return {name: parse_milli(quantity) for name, quantity in quantities.items()}


def _wanted(container: wire.Container) -> Milli:
    return parse(container.resources.requests)


def _pod_level(quantities: wire.Quantities) -> Milli:
    """Return those of the amounts that a pod can request as a whole."""
    return {
        name: amount
        for name, amount in parse(quantities).items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _peak(containers: Iterable[tuple[Milli, bool]]) -> Milli:
    running: Milli = {}
    peak: Milli = {}
    for requests, keeps_running in containers:
        for name, amount in requests.items():
            together = running.get(name, 0) + amount
            if keeps_running:
                running[name] = together
            if together >= peak.get(name, 0):
                peak[name] = together
    return peak


def _max(a: Milli, b: Milli) -> Milli:
    return a | {name: max(a.get(name, 0), n) for name, n in b.items()} if a and b else a or b
