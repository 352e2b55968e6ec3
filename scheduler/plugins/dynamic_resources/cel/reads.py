"""What an expression reads of a device, and the device as the library then sees it."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from scheduler.plugins.dynamic_resources.cel import values
from scheduler.plugins.dynamic_resources.cel.errors import CelError

#: An attribute's type ("int", "bool", "string", "version", or any other name for a type that
#: Berth does not know) and value.
Attribute = tuple[str, int | bool | str]

#: The API server's limits on a device, on which an expression's cost is reckoned.
MOST_ENTRIES = 32
LONGEST_STRING = 64


class DeviceFacts(Protocol):
    """All that a selector can see of a device."""

    @property
    def driver(self) -> str:
        """The driver's name."""

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        """The attributes, by `domain/name`."""

    @property
    def capacity(self) -> Mapping[str, int]:
        """The capacities in thousandths, by `domain/name`."""

    @property
    def allow_multiple_allocations(self) -> bool:
        """Whether several claims may share the device."""


class Read(NamedTuple):
    """One part of a device that an expression may read."""

    #: "driver", "allowMultipleAllocations", "attributes" or "capacity".
    section: str
    #: `domain/name`, or empty for the whole section.
    name: str


def value_read(read: Read, device: DeviceFacts) -> Hashable:
    """Return all that `read` sees of the device: None for an entry that it does not have."""
    section, name = read
    if section == "driver":
        return device.driver
    if section == "allowMultipleAllocations":
        return device.allow_multiple_allocations
    entries = device.attributes if section == "attributes" else device.capacity
    return entries.get(name) if name else frozenset(entries.items())


def device_variable(seen: Iterable[tuple[Read, Any]]) -> dict[str, Any]:
    """Return the variable `device`, holding only these results of `value_read`."""
    device: dict[str, Any] = {"attributes": {}, "capacity": {}}
    for (section, name), value in seen:
        if section not in ("attributes", "capacity"):
            device[section] = _checked(value, "the driver's name") if section == "driver" else value
            continue
        if value is None:
            continue
        if not name and len(value) > MOST_ENTRIES:
            raise CelError(f"the device has more than {MOST_ENTRIES} attributes or capacities")
        for key, entry in [(name, value)] if name else sorted(value):
            domain, _, rest = key.partition("/")
            entries = device[section].setdefault(_checked(domain, "a domain"), {})
            entries[_checked(rest, "a name")] = (
                values.quantity(entry * 10**6)
                if section == "capacity"
                else _attribute(entry, f"attribute {name!a}" if name else "an attribute")
            )
    return device


def _attribute(attribute: Attribute, label: str) -> object:
    kind, value = attribute
    label = label.replace("'", "")[:120]
    if kind in ("int", "bool") and isinstance(value, int):
        return bool(value) if kind == "bool" else int(value)
    if kind not in ("string", "version") or not isinstance(value, str):
        raise CelError(f"{label}: unsupported attribute value")
    _checked(value, label)
    if kind == "string":
        return value
    if (version := values.parse_version(value)) is None:
        raise CelError(f"{label}: not a semantic version")
    return version


def _checked(text: str, label: str) -> str:
    if len(text.encode(errors="replace")) > LONGEST_STRING:
        raise CelError(f"{label} is longer than {LONGEST_STRING} bytes")
    # The library would cut the string short at a NUL, and cannot take a surrogate.
    if re.search("[\0\ud800-\udfff]", text):
        raise CelError(f"{label} has a character that Berth cannot read")
    return text
