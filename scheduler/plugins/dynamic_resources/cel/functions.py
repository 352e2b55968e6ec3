"""The functions that Kubernetes adds to CEL, as far as they are written in Python.

None takes a list or map: the library crashes on one with an item that it cannot convert.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from scheduler.plugins.dynamic_resources.cel import values
from scheduler.plugins.dynamic_resources.cel.budget import Budget
from scheduler.plugins.dynamic_resources.cel.errors import CelError
from scheduler.plugins.dynamic_resources.cel.patterns import find_all
from scheduler.plugins.dynamic_resources.cel.values import NANO, compare, nanos, quantity

#: For each conversion, strings that Go and the library read alike, if they read them at all.
STRICT_FORMS = {
    "int": r"[+-]?\d+",
    "uint": r"\d+",
    "double": r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d\d?)?",
    "duration": r"[+-]?(0|(\d{1,5}(\.\d{1,3})?(h|m|s|ms|us)|\d{1,9}ns){1,3})",
    "timestamp": r"\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)",
}


def overloads(budget: Budget) -> Iterator[tuple[str, str, Callable[..., Any]]]:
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
    yield "berth_strict", "string string", _strict

    find = partial(find_all, budget)
    yield "berth_matches", "string string", lambda text, pattern: bool(find(text, pattern, 1))
    yield ".find", "string string", lambda text, pattern: "".join(find(text, pattern, 1))
    yield ".findAll", "string string", find
    yield ".findAll", "string string int", find


def _strict(conversion: str, text: str) -> str:
    if len(text) > values.LONGEST_TEXT or not re.fullmatch(STRICT_FORMS[conversion], text, re.A):
        raise CelError("type conversion error")
    return text


def _valid(value: bytes | None, what: str) -> bytes:
    if value is None:
        raise CelError(f"the string is not a {what}")
    return value


def _is_integer(value: bytes) -> bool:
    whole, rest = divmod(nanos(value), NANO)
    return not rest and -values.LARGEST_INT - 1 <= whole <= values.LARGEST_INT


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise CelError("cannot convert value to integer")
    return nanos(value) // NANO
