"""What drivers and administrators publish: ResourceSlices, DeviceClasses and DeviceTaintRules."""

from collections.abc import Mapping
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

import msgspec

from scheduler.model import wire
from scheduler.model.quantity import parse_milli
from scheduler.model.record import HashedRecord, Record, shared, shared_node_name
from scheduler.model.taints import Taints
from scheduler.plugins.dynamic_resources import wire_devices
from scheduler.plugins.dynamic_resources.cel.selector import Attribute

#: A driver's name and a pool's.
PoolId = tuple[str, str]
#: Amounts by name, sorted. Every amount of a capacity or a counter is in thousandths.
Amounts = tuple[tuple[str, int], ...]


class DeviceId(NamedTuple):
    """What tells a device from all others."""

    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class NodeAccess(HashedRecord, frozen=True):
    """The nodes that reach a device: one by name, those that a selector matches, or else all."""

    name: str = ""
    selector: wire.NodeSelector | None = None


class Capacity(HashedRecord, frozen=True):
    """One capacity of a device, with its `requestPolicy`."""

    #: As the slice spells it, perhaps without a domain.
    spelling: str
    value: int
    default: int | None = None
    valid_values: tuple[int, ...] = ()
    minimum: int = 0
    maximum: int | None = None
    step: int = 0

    def share_for(self, asked: int | None) -> int | None:
        """Return what a share consumes if it asks for so much, or None if it cannot have that."""
        if asked is None:
            amount = self.value if self.default is None else self.default
        elif self.valid_values:
            amount = next((each for each in self.valid_values if each >= asked), self.value + 1)
        else:
            above = max(0, asked - self.minimum)
            amount = self.minimum + (-(-above // self.step) * self.step if self.step else above)
        most = self.value if self.maximum is None or asked is None else self.maximum
        return amount if amount <= min(most, self.value) else None


class Device(Record, frozen=True):
    """One device of a ResourceSlice. The names of attributes and capacities have their domain."""

    driver: str
    name: str
    access: NodeAccess
    attributes: Mapping[str, Attribute]
    capacities: Mapping[str, Capacity]
    #: By the name of a counter set.
    consumes: tuple[tuple[str, Amounts], ...]
    allow_multiple_allocations: bool
    taints: Taints
    binds_to_node: bool
    binding_conditions: tuple[str, ...]
    binding_failure_conditions: tuple[str, ...]

    @property
    def capacity(self) -> Mapping[str, int]:
        """The value of each capacity, as a selector reads it."""
        return {name: each.value for name, each in self.capacities.items()}


class ResourceSlice(Record, frozen=True):
    """A ResourceSlice."""

    name: str
    pool: PoolId
    generation: int
    slice_count: int
    #: None where each device says which nodes reach it.
    access: NodeAccess | None
    devices: tuple[Device, ...] = ()
    counter_sets: tuple[tuple[str, Amounts], ...] = ()
    #: Why its devices cannot be read, or "".
    problem: str = ""

    @property
    def key(self) -> str:
        """Its name."""
        return self.name


class Config(HashedRecord, frozen=True):
    """One entry of a class's or a claim's `config`, which is only passed on to a driver."""

    requests: tuple[str, ...]
    #: JSON.
    opaque: bytes


class DeviceClass(HashedRecord, frozen=True):
    """A DeviceClass."""

    name: str
    selectors: tuple[str, ...]
    config: tuple[Config, ...]
    extended_resource: str
    created: float
    #: Why its spec cannot be read, or "".
    problem: str = ""

    @property
    def key(self) -> str:
        """Its name."""
        return self.name


class TaintRule(Record, frozen=True):
    """A DeviceTaintRule."""

    name: str
    taint: wire.Taint
    #: None selects no device.
    selector: wire_devices.TaintSelector | None

    @property
    def key(self) -> str:
        """Its name."""
        return self.name


def qualified(name: str, driver: str) -> str:
    """Return the name of an attribute or a capacity with its domain, by default the driver's."""
    return intern(name if "/" in name else f"{driver}/{name}")


def config_of(entries: tuple[wire_devices.Configuration, ...]) -> tuple[Config, ...]:
    """Return the records of a class's or a claim's `config`. Raises ValueError."""
    for each in entries:
        msgspec.json.decode(each.opaque)  # The API server checks it less strictly.
    return tuple(Config(each.requests, bytes(each.opaque)) for each in entries)


_OBJECT = msgspec.json.Decoder(wire_devices.Object)
_OUTLINE = msgspec.json.Decoder(wire_devices.SliceOutline)
_CONTENTS = msgspec.json.Decoder(wire_devices.SliceContents)


def decode_slice(data: bytes | msgspec.Raw) -> ResourceSlice:
    """Read a ResourceSlice. One whose devices cannot be read comes back with a `problem`."""
    stored = _OBJECT.decode(data)
    spec = _OUTLINE.decode(stored.spec)
    driver, pool = intern(spec.driver), spec.pool
    access = None if spec.per_device_node_selection else _access(spec)
    outline = stored.metadata.name, (driver, pool.name), pool.generation, pool.resource_slice_count
    try:
        contents = _CONTENTS.decode(stored.spec)
        devices = tuple(_device(driver, each, access) for each in contents.devices or ())
        sets = tuple((each.name, _amounts(each.counters)) for each in contents.shared_counters)
    except ValueError as error:
        return ResourceSlice(*outline, access, problem=str(error))
    return ResourceSlice(*outline, access, devices, shared(sets))


def decode_class(data: bytes | msgspec.Raw) -> DeviceClass:
    """Read a DeviceClass. One whose spec cannot be read comes back with a `problem`."""
    stored = _OBJECT.decode(data)
    spec = msgspec.json.decode(stored.spec, type=wire_devices.DeviceClassSpec)
    selectors, config, problem = list[wire_devices.DeviceSelector](), tuple[Config, ...](), ""
    try:
        config = config_of(spec.config)
        selectors = msgspec.json.decode(spec.selectors, type=list[wire_devices.DeviceSelector])
    except ValueError as error:
        problem = str(error)
    created = stored.metadata.creation_timestamp
    return DeviceClass(
        name=stored.metadata.name,
        selectors=tuple(each.cel.expression for each in selectors),
        config=config,
        extended_resource=spec.extended_resource_name,
        created=created.timestamp() if created else 0.0,
        problem=problem,
    )


def decode_taint_rule(data: bytes | msgspec.Raw) -> TaintRule:
    """Read a DeviceTaintRule of any version."""
    stored = _OBJECT.decode(data)
    spec = msgspec.json.decode(stored.spec, type=wire_devices.DeviceTaintRuleSpec)
    return TaintRule(stored.metadata.name, spec.taint, spec.device_selector)


def _access(selection: wire_devices.NodeSelection) -> NodeAccess:
    if not (selection.node_name or selection.node_selector or selection.all_nodes):
        return NodeAccess(selector=wire.NodeSelector())  # A selector with no terms matches none.
    return NodeAccess(shared_node_name(selection.node_name), selection.node_selector)


def _device(driver: str, device: wire_devices.Device, access: NodeAccess | None) -> Device:
    capacities = tuple(device.capacity.items())
    consumes = tuple((c.counter_set, _amounts(c.counters)) for c in device.consumes_counters)
    return Device(
        driver=driver,
        name=intern(device.name),
        access=access or _access(device),
        attributes={qualified(k, driver): _attribute(v) for k, v in device.attributes.items()},
        capacities=_capacities(driver, capacities),
        consumes=shared(consumes) if consumes else (),
        allow_multiple_allocations=device.allow_multiple_allocations,
        taints=device.taints,
        binds_to_node=device.binds_to_node,
        binding_conditions=device.binding_conditions,
        binding_failure_conditions=device.binding_failure_conditions,
    )


def _attribute(value: dict[str, Any]) -> Attribute:
    kind, content = next(iter(value.items()), ("none", ""))
    return _shared_attribute(kind, content if isinstance(content, int | str) else repr(content))


@lru_cache(maxsize=1024, typed=True)
def _shared_attribute(kind: str, value: int | str) -> Attribute:
    return intern(kind), value


@lru_cache(maxsize=256)
def _capacities(
    driver: str, capacities: tuple[tuple[str, wire_devices.DeviceCapacity], ...]
) -> Mapping[str, Capacity]:
    return {qualified(name, driver): _capacity(name, each) for name, each in capacities}


def _capacity(name: str, capacity: wire_devices.DeviceCapacity) -> Capacity:
    policy = capacity.request_policy
    bounds = policy.valid_range or wire_devices.ValidRange()
    return Capacity(
        spelling=name,
        value=parse_milli(capacity.value),
        default=None if policy.default is None else parse_milli(policy.default),
        valid_values=tuple(sorted(map(parse_milli, policy.valid_values))),
        minimum=parse_milli(bounds.min),
        maximum=None if bounds.max is None else parse_milli(bounds.max),
        step=parse_milli(bounds.step),
    )


def _amounts(counters: Mapping[str, wire_devices.Amount]) -> Amounts:
    return tuple(sorted((name, parse_milli(each.value)) for name, each in counters.items()))
