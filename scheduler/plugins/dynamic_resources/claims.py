"""A ResourceClaim: the devices that it asks for, those that it has, and who uses them."""

from functools import lru_cache
from sys import intern
from typing import Any, Self

import msgspec

from scheduler.model.quantity import parse_milli
from scheduler.model.record import HashedRecord, Record, shared
from scheduler.model.selectors import NodeTerm
from scheduler.plugins.dynamic_resources import wire_devices
from scheduler.plugins.dynamic_resources.devices import (
    Amounts,
    Config,
    DeviceId,
    config_of,
    qualified,
)
from scheduler.plugins.dynamic_resources.wire_devices import Consumer, Toleration

#: The claim controller frees a claim's devices only if it has this.
FINALIZER = "resource.kubernetes.io/delete-protection"
#: The API server's limits for one claim.
MOST_DEVICES, MOST_CONSUMERS = 32, 256
# Bytes. A larger spec is not worth keeping beyond its claims.
_LARGEST_KEPT = 4096

#: A namespace and a name.
ClaimKey = tuple[str, str]


class Request(HashedRecord, frozen=True):
    """A request's `exactly`, or one of its `firstAvailable`."""

    #: As results give it: "request", or "request/alternative".
    name: str
    device_class: str
    #: None for the mode `All`.
    count: int | None = 1
    selectors: tuple[str, ...] = ()
    capacity: Amounts = ()
    tolerations: tuple[Toleration, ...] = ()
    admin_access: bool = False

    def is_among(self, names: frozenset[str] | tuple[str, ...]) -> bool:
        """Return whether a constraint's or a config's `requests` cover it, as none at all do."""
        return not names or self.name in names or self.name.partition("/")[0] in names


class Constraint(HashedRecord, frozen=True):
    """An attribute in which some requests' devices must all agree, or all differ."""

    attribute: str
    distinct: bool
    requests: frozenset[str]


class ClaimSpec(HashedRecord, frozen=True):
    """What a claim asks for. Claims from one template share one."""

    #: Each request as its alternatives, of which `exactly` has one.
    requests: tuple[tuple[Request, ...], ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Config, ...] = ()
    #: Why it cannot be read, or "".
    problem: str = ""

    @property
    def fewest_devices(self) -> int:
        """How many devices it takes at least."""
        return sum(min(each.count or 1 for each in request) for request in self.requests)


class Result(HashedRecord, frozen=True):
    """One device of an allocation, or a share of one."""

    device: DeviceId
    request: str = ""
    admin_access: bool = False
    #: Empty unless it is a share.
    share_id: str = ""
    #: What a share takes of each capacity, whose names have their domain.
    consumed: Amounts = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class Allocation(Record, frozen=True):
    """A claim's `status.allocation`."""

    results: tuple[Result, ...]
    #: Pods that use it must run on a node that matches one of these. None is any node.
    nodes: tuple[NodeTerm, ...] | None = None
    #: Its `allocationTimestamp`, in seconds since the epoch.
    made: float | None = None

    @classmethod
    def of(cls, allocation: wire_devices.Allocation) -> Self:
        """Build it from an AllocationResult."""
        selector, made = allocation.node_selector, allocation.allocation_timestamp
        terms = tuple(map(NodeTerm.of, selector.node_selector_terms or ())) if selector else None
        results = tuple(map(_result, allocation.devices.results))
        return cls(results, terms, made.timestamp() if made else None)

    def has_devices_of(self, other: "Allocation | None") -> bool:
        """Return whether the two give the same devices, in whichever order."""
        return other is not None and set(self.results) == set(other.results)


class ResourceClaim(Record, frozen=True):
    """A ResourceClaim."""

    namespace: str
    name: str
    uid: str
    spec: ClaimSpec
    resource_version: str = ""
    finalizers: tuple[str, ...] = ()
    terminating: bool = False
    #: The UID of its controlling owner, or "".
    controller_uid: str = ""
    #: Whether a scheduler made it for its owner's extended resources.
    extended: bool = False
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    #: Each condition that is True in `status.devices`, with its device and share.
    true_conditions: tuple[tuple[DeviceId, str, str], ...] = ()
    #: Whether this record shows a write that the watch has yet to bring.
    unconfirmed: bool = False
    #: Whether that write gives up the allocation, whose devices are in use until it lands.
    deallocating: bool = False

    @property
    def key(self) -> ClaimKey:
        """Its namespace and name."""
        return self.namespace, self.name

    def is_reserved_for(self, uid: str) -> bool:
        """Return whether `status.reservedFor` lists the pod with this UID."""
        return any(each.uid == uid for each in self.reserved_for)

    def failed_condition(self) -> str:
        """Return a binding failure condition that is True for one of its devices, or ""."""
        return next(iter(self._conditions(failures=True, true=True)), "")

    def awaited_conditions(self) -> list[str]:
        """Return the binding conditions that are not True yet for all of its devices."""
        return self._conditions(failures=False, true=False)

    def _conditions(self, *, failures: bool, true: bool) -> list[str]:
        return sorted(
            {
                name
                for each in (self.allocation.results if self.allocation else ())
                for name in (
                    each.binding_failure_conditions if failures else each.binding_conditions
                )
                if ((each.device, each.share_id, name) in self.true_conditions) == true
            }
        )

    def __str__(self) -> str:
        return f'resourceclaim "{self.name}"'


class AssumedClaim(Record, frozen=True):
    """An assumed pod's hold on a claim's devices, whether or not the claim lists them yet."""

    claim: ClaimKey
    #: Empty for a claim that is yet to be created.
    claim_uid: str
    pod_uid: str
    allocation: Allocation
    #: The allocation's JSON, unless the claim had it already.
    unwritten: dict[str, Any] | None = None

    @property
    def key(self) -> tuple[ClaimKey, str]:
        """The claim's key and the pod's UID."""
        return self.claim, self.pod_uid


_CLAIM = msgspec.json.Decoder(wire_devices.ResourceClaim)
_SPEC = msgspec.json.Decoder(wire_devices.ResourceClaimSpec)


def decode_claim(data: bytes | msgspec.Raw) -> ResourceClaim:
    """Read a ResourceClaim. Its devices count as in use even if its spec cannot be read."""
    claim = _CLAIM.decode(data)
    metadata, status, spec = claim.metadata, claim.status, bytes(claim.spec)
    return ResourceClaim(
        namespace=shared(metadata.namespace),
        name=metadata.name,
        uid=metadata.uid,
        spec=_shared_spec(spec) if len(spec) <= _LARGEST_KEPT else decode_spec(spec),
        resource_version=metadata.resource_version,
        finalizers=shared(metadata.finalizers),
        terminating=metadata.deletion_timestamp is not None,
        controller_uid=next((o.uid for o in metadata.owner_references if o.controller), ""),
        extended=metadata.annotations.extended == "true",
        allocation=Allocation.of(status.allocation) if status.allocation else None,
        reserved_for=status.reserved_for,
        true_conditions=tuple(
            (_device_id(each), each.share_id, condition.type)
            for each in status.devices
            for condition in each.conditions or ()
            if condition.status == "True"
        ),
    )


def decode_spec(data: bytes) -> ClaimSpec:
    """Read a ResourceClaimSpec. One that cannot be read comes back with a `problem`."""
    try:
        devices = _SPEC.decode(data).devices
        requests = tuple(map(_alternatives, devices.requests or ()))
        constraints = tuple(map(_constraint, devices.constraints))
        return ClaimSpec(requests, constraints, config_of(devices.config))
    except ValueError as error:
        return ClaimSpec(problem=str(error))


_shared_spec = lru_cache(maxsize=256)(decode_spec)


def _alternatives(request: wire_devices.DeviceRequest) -> tuple[Request, ...]:
    if request.exactly:
        return (_request(request.name, request.exactly),)
    if not request.first_available:
        raise ValueError(f"request {request.name} has neither exactly nor firstAvailable")
    return tuple(_request(f"{request.name}/{each.name}", each) for each in request.first_available)


def _request(name: str, request: wire_devices.ExactRequest) -> Request:
    if request.allocation_mode not in ("", "ExactCount", "All"):
        raise ValueError(f"request {name} has the allocationMode {request.allocation_mode}")
    return Request(
        name=name,
        device_class=request.device_class_name,
        count=None if request.allocation_mode == "All" else max(1, request.count),
        selectors=tuple(each.cel.expression for each in request.selectors),
        capacity=tuple(sorted((k, parse_milli(v)) for k, v in request.capacity.requests.items())),
        tolerations=request.tolerations,
        admin_access=request.admin_access,
    )


def _constraint(constraint: wire_devices.DeviceConstraint) -> Constraint:
    if not (attribute := constraint.match_attribute or constraint.distinct_attribute):
        raise ValueError("a constraint has neither matchAttribute nor distinctAttribute")
    return Constraint(attribute, not constraint.match_attribute, constraint.requests)


def _device_id(reference: wire_devices.DeviceReference) -> DeviceId:
    return DeviceId(intern(reference.driver), intern(reference.pool), intern(reference.device))


def _result(result: wire_devices.Result) -> Result:
    amounts = result.consumed_capacity.items()
    return Result(
        device=_device_id(result),
        request=intern(result.request),
        admin_access=result.admin_access,
        share_id=result.share_id,
        consumed=tuple(sorted((qualified(k, result.driver), parse_milli(v)) for k, v in amounts)),
        binding_conditions=result.binding_conditions,
        binding_failure_conditions=result.binding_failure_conditions,
    )
