"""Cuts JSON down to the fields that a mask names.

A mask is compiled to a decoder, so what is cut never becomes a Python object.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect


class FieldMask(NamedTuple):
    """The parts of a JSON value to keep."""

    #: The fields to keep of an object. None keeps the whole value, whatever its type.
    fields: "dict[str, FieldMask] | None" = None
    #: Whether the value is a list of such objects.
    many: bool = False
    #: Chooses among a list's items once they are cut, or among the keys of a whole map.
    keep: Callable[[Any], bool] | None = None


WHOLE = FieldMask()


def fields(whole: str = "", /, **nested: FieldMask) -> FieldMask:
    """Return an object's mask. `whole` names, between spaces, the fields to keep as they are."""
    return FieldMask(dict.fromkeys(whole.split(), WHOLE) | nested)


def each(item: FieldMask, where: Callable[[Any], bool] | None = None) -> FieldMask:
    """Return the mask of a list, which cuts each item and keeps those that `where` accepts."""
    return FieldMask(item.fields, many=True, keep=where)


def keys(where: Callable[[str], bool]) -> FieldMask:
    """Return the mask of a map, which keeps the keys that `where` accepts."""
    return FieldMask(keep=where)


def read_by(struct: type) -> FieldMask:
    """Return the mask of all that decoding into a type looks at."""
    return _of(inspect.type_info(struct))


def _of(info: inspect.Type) -> FieldMask:
    match info:
        case inspect.StructType():
            return FieldMask({field.encode_name: _of(field.type) for field in info.fields})
        case inspect.UnionType():
            return union(*(_of(t) for t in info.types if not isinstance(t, inspect.NoneType)))
        case inspect.CollectionType() if (item := _of(info.item_type)).fields is not None:
            return each(item)
    return WHOLE


def union(*masks: FieldMask) -> FieldMask:
    """Return a mask of every field that any keeps. Of their `keep` tests, the last decides."""
    return reduce(_both, masks)


def _both(one: FieldMask, other: FieldMask) -> FieldMask:
    keep = other.keep or one.keep
    if one.fields is None or other.fields is None:
        return FieldMask(keep=keep)
    common = {n: _both(s, other.fields[n]) for n, s in one.fields.items() if n in other.fields}
    return FieldMask(one.fields | other.fields | common, one.many, keep)


def decoder(mask: FieldMask) -> "msgspec.json.Decoder[Any]":
    """Return a decoder whose results encode to the cut JSON. An absent field is `msgspec.UNSET`."""
    return msgspec.json.Decoder(_struct(mask.fields or {}))


def _struct(masks: dict[str, FieldMask]) -> Any:
    # A key such as `volume.kubernetes.io/selected-node` cannot name an attribute.
    names = {key: key if key.isidentifier() else f"field{n}" for n, key in enumerate(masks)}
    choices = [(names[key], mask.keep) for key, mask in masks.items() if mask.keep]

    def choose(self: msgspec.Struct) -> None:
        for name, keep in choices:
            if value := getattr(self, name):
                setattr(self, name, _chosen(value, keep) or msgspec.UNSET)

    return msgspec.defstruct(
        "Cut",
        [(names[key], _type(mask), msgspec.UNSET) for key, mask in masks.items()],
        rename={name: key for key, name in names.items()},
        namespace={"__post_init__": choose} if choices else None,
        gc=False,
    )


def _chosen(value: list[Any] | dict[str, Any], keep: Callable[[Any], bool]) -> object:
    if isinstance(value, dict):
        return {key: entry for key, entry in value.items() if keep(key)}
    return list(filter(keep, value))


def _type(mask: FieldMask) -> Any:
    if mask.fields is None:
        return dict[str, msgspec.Raw] | None if mask.keep else msgspec.Raw
    struct = _struct(mask.fields)
    return (list[struct] if mask.many else struct) | None  # type: ignore[valid-type]
