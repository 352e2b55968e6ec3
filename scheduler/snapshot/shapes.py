"""Cutting JSON down to a shape.

A shape is compiled to a decoder, so what is cut never becomes a Python object.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect


class Shape(NamedTuple):
    #: The fields to keep of an object. None keeps the whole value, whatever its type.
    fields: "dict[str, Shape] | None" = None
    #: Whether the value is a list of such objects.
    many: bool = False
    #: Chooses among a list's items once they are cut, or among the keys of a whole map.
    keep: Callable[[Any], bool] | None = None


WHOLE = Shape()


def fields(whole: str = "", /, **nested: Shape) -> Shape:
    """An object. `whole` names, with spaces between, the fields to keep as they are."""
    return Shape(dict.fromkeys(whole.split(), WHOLE) | nested)


def each(item: Shape, where: Callable[[Any], bool] | None = None) -> Shape:
    return Shape(item.fields, many=True, keep=where)


def keys(where: Callable[[str], bool]) -> Shape:
    return Shape(keep=where)


def read_by(struct: type) -> Shape:
    """Return the shape of all that decoding into a type looks at."""
    return _of(inspect.type_info(struct))


def _of(info: inspect.Type) -> Shape:
    match info:
        case inspect.StructType() | inspect.DataclassType() | inspect.TypedDictType():
            return Shape({field.encode_name: _of(field.type) for field in info.fields})
        case inspect.UnionType():
            return union(*(_of(t) for t in info.types if not isinstance(t, inspect.NoneType)))
        case inspect.CollectionType() if (item := _of(info.item_type)).fields is not None:
            return each(item)
    return WHOLE


def union(*shapes: Shape) -> Shape:
    """Every field that any of them keeps. Where several choose among items, the last decides."""
    return reduce(_both, shapes)


def _both(one: Shape, other: Shape) -> Shape:
    keep = other.keep or one.keep
    if one.fields is None or other.fields is None:
        return Shape(keep=keep)
    common = {n: _both(s, other.fields[n]) for n, s in one.fields.items() if n in other.fields}
    return Shape(one.fields | other.fields | common, one.many, keep)


def decoder(shape: Shape) -> "msgspec.json.Decoder[Any]":
    """Its results encode to the cut JSON. A field that is absent reads as `msgspec.UNSET`."""
    return msgspec.json.Decoder(_struct(shape.fields or {}))


def _struct(shapes: dict[str, Shape]) -> Any:
    # A key such as `volume.kubernetes.io/selected-node` cannot name an attribute.
    names = {key: key if key.isidentifier() else f"field{n}" for n, key in enumerate(shapes)}
    choices = [(names[key], shape.keep) for key, shape in shapes.items() if shape.keep]

    def choose(self: msgspec.Struct) -> None:
        for name, keep in choices:
            if value := getattr(self, name):
                setattr(self, name, _chosen(value, keep) or msgspec.UNSET)

    return msgspec.defstruct(
        "Cut",
        [(names[key], _type(shape), msgspec.UNSET) for key, shape in shapes.items()],
        rename={name: key for key, name in names.items()},
        namespace={"__post_init__": choose} if choices else None,
        gc=False,
    )


def _chosen(value: list[Any] | dict[str, Any], keep: Callable[[Any], bool]) -> object:
    if isinstance(value, dict):
        return {key: entry for key, entry in value.items() if keep(key)}
    return list(filter(keep, value))


def _type(shape: Shape) -> Any:
    if shape.fields is None:
        return dict[str, msgspec.Raw] | None if shape.keep else msgspec.Raw
    struct = _struct(shape.fields)
    return (list[struct] if shape.many else struct) | None  # type: ignore[valid-type]
