"""The functions that Kubernetes adds to CEL, as far as they are written in Python."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from scheduler.plugins.dynamic_resources.cel import values
from scheduler.plugins.dynamic_resources.cel.errors import NO_OVERLOAD, CelError
from scheduler.plugins.dynamic_resources.cel.patterns import Patterns
from scheduler.plugins.dynamic_resources.cel.values import NANO, compare, nanos, quantity


def overloads(patterns: Patterns) -> Iterator[tuple[str, str, Callable[..., Any]]]:
    """Yield each overload's name, parameter types and code. A leading dot marks a method."""
    yield "quantity", "string", lambda text: _valid(values.parse_quantity(text), "quantity")
    yield "isQuantity", "string", lambda text: values.parse_quantity(text) is not None
    yield "sign", "bytes", lambda q: compare(quantity(nanos(q)), quantity(0))
    yield ".isInteger", "bytes", _is_integer
    yield ".asInteger", "bytes", _as_integer
    yield ".asApproximateFloat", "bytes", lambda q: nanos(q) / NANO
    yield ".add", "bytes bytes", lambda q, other: quantity(nanos(q) + nanos(other))
    yield ".sub", "bytes bytes", lambda q, other: quantity(nanos(q) - nanos(other))
    yield ".add", "bytes int", lambda q, number: quantity(nanos(q) + number * NANO)
    yield ".sub", "bytes int", lambda q, number: quantity(nanos(q) - number * NANO)

    for types in ("string", "string bool"):
        yield "semver", types, lambda *args: _valid(values.parse_version(*args), "version")
        yield "isSemver", types, lambda *args: values.parse_version(*args) is not None
    yield ".major", "bytes", lambda version: values.version_number(version, 0)
    yield ".minor", "bytes", lambda version: values.version_number(version, 1)
    yield ".patch", "bytes", lambda version: values.version_number(version, 2)

    yield ".compareTo", "bytes bytes", compare
    yield ".isGreaterThan", "bytes bytes", lambda left, right: compare(left, right) > 0
    yield ".isLessThan", "bytes bytes", lambda left, right: compare(left, right) < 0
    yield "berth_type", "bytes", values.type_name

    yield "berth_matches", "string string", patterns.matches
    yield ".find", "string string", patterns.find
    yield ".findAll", "string string", patterns.find_all
    yield ".findAll", "string string int", patterns.find_all

    yield ".sum", "list", _sum
    yield ".min", "list", lambda items: _extreme(min, items)
    yield ".max", "list", lambda items: _extreme(max, items)
    yield ".isSorted", "list", lambda items: all(a <= b for a, b in pairwise(_ordered(items)))
    for item in ("int", "bool", "double", "string", "bytes"):
        yield "berth_indexOf", f"list {item}", lambda *args: min(_places(*args), default=-1)
        yield "berth_lastIndexOf", f"list {item}", lambda *args: max(_places(*args), default=-1)


def _valid(value: bytes | None, what: str) -> bytes:
    if value is None:
        raise CelError(f"the string is not a {what}")
    return value


def _is_integer(value: bytes) -> bool:
    whole, rest = divmod(nanos(value), NANO)
    return not rest and _fits(whole)


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise CelError("cannot convert value to integer")
    return nanos(value) // NANO


def _fits(number: int) -> bool:
    return -values.LARGEST_INT - 1 <= number <= values.LARGEST_INT


def _ordered(items: list[Any], types: tuple[type, ...] = (int, float, str, bool)) -> list[Any]:
    """Return the items if they are all of one of these types, and none is NaN."""
    if any(type(i) not in types or type(i) is not type(items[0]) or i != i for i in items):
        raise CelError(NO_OVERLOAD)
    return items


def _sum(items: list[Any]) -> Any:
    total = 0
    for item in _ordered(items, (int, float)):
        total += item
        if isinstance(total, int) and not _fits(total):
            raise CelError("integer overflow")
    return total


def _extreme(choose: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    if not items:
        raise CelError(f"{choose.__name__} called on empty list")
    return choose(_ordered(items))


def _places(items: list[Any], wanted: object) -> list[int]:
    is_bool = isinstance(wanted, bool)
    return [
        i for i, item in enumerate(items) if item == wanted and isinstance(item, bool) == is_bool
    ]
