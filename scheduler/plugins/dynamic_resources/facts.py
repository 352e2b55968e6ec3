"""Why DynamicResources rejects a pod or a node, as records for explain and the hints."""

from collections.abc import Callable

from scheduler.model.record import Record
from scheduler.plugins.dynamic_resources.claims import ClaimSpec, ResourceClaim
from scheduler.plugins.dynamic_resources.search import NodeDevices
from scheduler.state.vectors import Vector


class MissingClass(Record, frozen=True):
    """The fact that a request names a DeviceClass which does not exist."""

    #: The claim's name.
    claim: str
    request: str
    device_class: str


class AllocatedElsewhere(Record, frozen=True):
    """The fact that a claim has devices already, which the node does not reach."""

    claim: ResourceClaim


class CannotAllocate(Record, frozen=True, eq=False):
    """The fact that a node lacks the devices for the claims that have none yet."""

    #: Each claim's name, which is empty for that of the pod's extended resources, and its spec.
    claims: tuple[tuple[str, ClaimSpec], ...]
    #: For each node, at least how many devices must come free.
    lacking: Vector
    #: Returns the devices of the node in a row, as the filter saw them.
    devices_on: Callable[[int], NodeDevices]


class SearchTooLong(Record, frozen=True):
    """The fact that the search for devices on a node reached its limit without an answer."""


class FailedSelector(Record, frozen=True):
    """The fact that a selector cannot be evaluated on one of a node's devices."""

    #: It names the claim or the class, and the selector.
    message: str
