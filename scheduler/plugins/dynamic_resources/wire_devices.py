"""The JSON of the objects of `resource.k8s.io`, cut down as in `wire`.

The parts that say what may be allocated are `Strict`: a field of a later release that Berth does
not know makes that one claim or pool unusable, and is never passed over.
"""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from datetime import datetime
from typing import Any

from msgspec import Raw, field

from scheduler.model import wire
from scheduler.model.wire import Wire

EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
Quantity = str | int | float
_EMPTY = Raw(b"{}")


class Strict(Wire, frozen=True, forbid_unknown_fields=True):
    """The base of structs whose every field bears on allocation."""


class Annotations(Wire, frozen=True):
    """The annotation that marks a claim as made for a pod's extended resources."""

    extended: str = field(default="", name=EXTENDED_CLAIM)


class Metadata(Wire, frozen=True):
    """A `meta/v1` ObjectMeta."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: str | None = None
    annotations: Annotations = Annotations()
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[wire.OwnerReference, ...] = ()


class Object(Wire, frozen=True):
    """Any of these objects, with its spec left to be decoded apart."""

    metadata: Metadata
    spec: Raw = _EMPTY


class Cel(Strict, frozen=True):
    """A CELDeviceSelector."""

    expression: str


class DeviceSelector(Strict, frozen=True):
    """A DeviceSelector."""

    cel: Cel


class Configuration(Wire, frozen=True):
    """A DeviceClaimConfiguration, or a DeviceClassConfiguration, which has no `requests`."""

    requests: tuple[str, ...] = ()
    opaque: Raw = _EMPTY


class DeviceClassSpec(Wire, frozen=True):
    """A DeviceClassSpec."""

    selectors: Raw = Raw(b"[]")
    config: tuple[Configuration, ...] = ()
    extended_resource_name: str = ""


class Toleration(wire.Toleration, frozen=True, omit_defaults=True):
    """A DeviceToleration."""

    toleration_seconds: int | None = None


class CapacityRequirements(Strict, frozen=True):
    """A CapacityRequirements."""

    requests: dict[str, Quantity] = {}


class ExactRequest(Strict, frozen=True):
    """An ExactDeviceRequest, or a DeviceSubRequest, which has a name and no admin access."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 0
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()


class DeviceRequest(Strict, frozen=True):
    """A DeviceRequest."""

    name: str
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class DeviceConstraint(Strict, frozen=True):
    """A DeviceConstraint."""

    requests: frozenset[str] = frozenset()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Strict, frozen=True):
    """A DeviceClaim."""

    requests: tuple[DeviceRequest, ...] | None = None
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[Configuration, ...] = ()


class ResourceClaimSpec(Strict, frozen=True):
    """A ResourceClaimSpec."""

    devices: DeviceClaim = DeviceClaim()


class DeviceReference(Wire, frozen=True):
    """The fields by which a claim's status names a device, or a share of one."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = field(default="", name="shareID")


class Result(DeviceReference, frozen=True):
    """A DeviceRequestAllocationResult."""

    request: str = ""
    admin_access: bool = False
    consumed_capacity: dict[str, Quantity] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class AllocatedDevices(Wire, frozen=True):
    """A DeviceAllocationResult."""

    results: tuple[Result, ...] = ()


class Allocation(Wire, frozen=True):
    """An AllocationResult."""

    devices: AllocatedDevices = AllocatedDevices()
    node_selector: wire.NodeSelector | None = None
    allocation_timestamp: datetime | None = None


class Consumer(Wire, frozen=True, omit_defaults=True):
    """A ResourceClaimConsumerReference."""

    resource: str = ""
    name: str = ""
    uid: str = ""
    api_group: str = ""


class DeviceStatus(DeviceReference, frozen=True):
    """An AllocatedDeviceStatus."""

    conditions: tuple[wire.PodCondition, ...] | None = None


class ResourceClaimStatus(Wire, frozen=True):
    """A ResourceClaimStatus."""

    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class ResourceClaim(Object, frozen=True):
    """A ResourceClaim."""

    status: ResourceClaimStatus = ResourceClaimStatus()


class Amount(Strict, frozen=True):
    """A Counter."""

    value: Quantity


class ValidRange(Strict, frozen=True):
    """A CapacityRequestPolicyRange."""

    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0


class RequestPolicy(Strict, frozen=True):
    """A CapacityRequestPolicy."""

    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class DeviceCapacity(Amount, frozen=True):
    """A DeviceCapacity."""

    request_policy: RequestPolicy = RequestPolicy()


class CounterConsumption(Strict, frozen=True):
    """A DeviceCounterConsumption."""

    counter_set: str
    counters: dict[str, Amount] = {}


class CounterSet(Strict, frozen=True):
    """A CounterSet."""

    name: str
    counters: dict[str, Amount] = {}


class NodeSelection(Wire, frozen=True):
    """The fields of a slice, or of one device, that say which nodes reach it."""

    node_name: str = ""
    node_selector: wire.NodeSelector | None = None
    all_nodes: bool = False


class Device(NodeSelection, frozen=True, forbid_unknown_fields=True):
    """A Device."""

    name: str = ""
    attributes: dict[str, dict[str, Any]] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    allow_multiple_allocations: bool = False
    taints: tuple[wire.Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class SliceContents(Wire, frozen=True):
    """The devices and counters of a ResourceSliceSpec."""

    devices: tuple[Device, ...] | None = None
    shared_counters: tuple[CounterSet, ...] = ()


class ResourcePool(Wire, frozen=True):
    """A ResourcePool."""

    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceOutline(NodeSelection, frozen=True, kw_only=True):
    """The rest of a ResourceSliceSpec, which is read even if its devices cannot be."""

    driver: str
    pool: ResourcePool
    per_device_node_selection: bool = False


class TaintSelector(Wire, frozen=True):
    """A DeviceTaintSelector. Only 1.34 has the last two fields."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceTaintRuleSpec(Wire, frozen=True):
    """A DeviceTaintRuleSpec."""

    taint: wire.Taint
    device_selector: TaintSelector | None = None
