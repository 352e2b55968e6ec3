"""The parts of a pod by which it can get devices through Dynamic Resource Allocation."""

from collections.abc import Iterator

from scheduler.model import wire
from scheduler.model.quantity import parse_milli
from scheduler.model.record import HashedRecord

#: Followed by a DeviceClass's name, it is a resource by which a container asks for that class.
DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


class ExtendedRequest(HashedRecord, frozen=True):
    """One container's request for an extended resource, which a DeviceClass may serve."""

    container: str
    #: The container's place in the pod, init containers first, and the resource's among that
    #: container's sorted requests. They name the request in the claim that is made for it.
    place: tuple[int, int]
    resource: str
    count: int
    #: False for an init container that ends before the next one starts.
    keeps_running: bool
    is_init: bool


def extended_requests(spec: wire.PodSpec) -> Iterator[ExtendedRequest]:
    """Yield each container's requests for resources that have a domain, in starting order."""
    for index, container in enumerate((*spec.init_containers, *spec.containers)):
        is_init = index < len(spec.init_containers)
        keeps_running = container.is_sidecar or not is_init
        for place, (name, amount) in enumerate(sorted(container.resources.requests.items())):
            if "/" in name and (count := -(-parse_milli(amount) // 1000)) > 0:
                where = index, place
                yield ExtendedRequest(container.name, where, name, count, keeps_running, is_init)
