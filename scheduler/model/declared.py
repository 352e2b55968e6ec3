"""Cutting a JSON value down to what a third party's type declares, whatever that type is."""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import inspect

#: Is told the steps to a field that is not declared, and the names of those that are.
OnUnknown = Callable[[tuple[str | int, ...], Collection[str]], None]

_WITH_FIELDS = inspect.StructType, inspect.DataclassType, inspect.TypedDictType


def declared(
    value: Any, info: inspect.Type, on_unknown: OnUnknown | None = None, *steps: str | int
) -> Any:
    """Return the value without the fields that decoding it into the type would not read."""

    def inside(step: str | int, item_type: inspect.Type) -> Any:
        return declared(value[step], item_type, on_unknown, *steps, step)

    match info, value:
        case inspect.Metadata(type=inner), _:
            return declared(value, inner, on_unknown, *steps)
        case inspect.UnionType(types=types), dict() | list():
            meant = next((each for each in types if _takes(each, value)), inspect.AnyType())
            return declared(value, meant, on_unknown, *steps)
        case inspect.DictType(value_type=item_type), dict():
            return {key: inside(key, item_type) for key in value}
        case inspect.CollectionType(item_type=item_type), list():
            return [inside(index, item_type) for index in range(len(value))]
        case inspect.TupleType(item_types=types), list() if len(types) == len(value):
            return [inside(index, each) for index, each in enumerate(types)]
        case _, dict() if isinstance(info, _WITH_FIELDS):
            fields = {field.encode_name: field.type for field in info.fields}
            if tag := getattr(info, "tag_field", None):
                fields[tag] = inspect.AnyType()
            for key in value:
                if on_unknown and key not in fields:
                    on_unknown((*steps, str(key)[:80]), fields)
            return {key: inside(key, fields[key]) for key in value if key in fields}
    return value


def _takes(info: inspect.Type, value: dict[str, Any] | list[Any]) -> bool:
    """Return whether one member of a union is the one into which the value would be decoded."""
    if isinstance(info, inspect.Metadata):
        return _takes(info.type, value)
    if isinstance(value, list):
        return isinstance(info, inspect.CollectionType | inspect.TupleType)
    if isinstance(info, inspect.StructType) and info.tag_field:
        return value.get(info.tag_field, info.tag) == info.tag
    return isinstance(info, (*_WITH_FIELDS, inspect.DictType))
