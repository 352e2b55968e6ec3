"""What the decoders of all conventions share: numbers, names, and a PodGroup's limits."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec

from scheduler.model import limits, wire
from scheduler.model.groups import GroupKey, PodGroup
from scheduler.model.record import shared
from scheduler.model.syntax import is_qualified_name
from scheduler.model.text import printable

_Spec = TypeVar("_Spec")

#: The longest name of an object. Text from an annotation, which may be far longer, is cut to it.
_LONGEST_NAME = 253
#: Arbitrary: how much of an error a member's message quotes.
_LONGEST_ERROR = 300


class UnsupportedError(Exception):
    """Berth cannot honour a gang's terms. The text follows the gang's name in a message."""


class _PodGroup(wire.Object, frozen=True):
    """A PodGroup of any API, with its spec undecoded."""

    spec: msgspec.Raw = msgspec.Raw(b"null")


def decode_terms(
    data: bytes | msgspec.Raw,
    api: str,
    spec_type: type[_Spec],
    terms_of: Callable[[GroupKey, _Spec], PodGroup],
) -> PodGroup:
    """Read a PodGroup. A spec that cannot be read or honoured gives it a `problem`."""
    group = msgspec.json.decode(data, type=_PodGroup)
    key = GroupKey(shared(group.metadata.namespace), group.metadata.name, api)
    try:
        spec = b"{}" if bytes(group.spec) == b"null" else group.spec
        return terms_of(key, msgspec.json.decode(spec, type=spec_type))
    except UnsupportedError as error:
        return PodGroup(key, problem=str(error))
    except ValueError as error:
        why = printable(str(error).replace("`$", "`$.spec")[:_LONGEST_ERROR])
        return PodGroup(key, problem=f"its spec cannot be read: {why}")


def minimum(count: int | None, field: str) -> int:
    """Return a PodGroup's minimum, which is at least one."""
    if (count or 0) > limits.MIN_MEMBER:
        raise UnsupportedError(f"its {field} is {count:,}; the limit is {limits.MIN_MEMBER:,}")
    return max(count or 1, 1)


def within(most: int, entries: Mapping[str, object] | None, field: str) -> None:
    """Refuse a map in a PodGroup that has more than `most` entries."""
    if (count := len(entries or ())) > most:
        raise UnsupportedError(f"its {field} has {count:,} entries; the limit is {most:,}")


def node_label(written: str, source: str) -> str:
    """Return the key of a node label, or refuse text that cannot be one."""
    if not is_qualified_name(written):
        raise UnsupportedError(f'{source} is "{name(written)}", which is not the key of a label')
    return written


def implied_terms(key: GroupKey, written: str, source: str) -> PodGroup:
    """Return the terms of a gang whose pods give its minimum, in what `source` names."""
    if (count := number(written)) is None:
        return PodGroup(key, problem=f'{source} is "{name(written)}", not a number')
    if count > limits.MIN_MEMBER:
        return PodGroup(key, problem=f"{source} is {written}; the limit is {limits.MIN_MEMBER:,}")
    return PodGroup(key, count)


def number(text: str) -> int | None:
    """Return the number in a label or an annotation, or None if it holds anything else."""
    return int(text) if len(text) <= _LONGEST_NAME and text.isascii() and text.isdigit() else None


def name(text: str) -> str:
    """Return an annotation's text in a form that a message can quote."""
    return printable(text[:_LONGEST_NAME])
