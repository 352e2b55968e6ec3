"""Turning plain values into a schema's structs, with errors that a person can act on."""

import re
from collections.abc import Collection, Mapping
from functools import cache, partial, reduce
from typing import NoReturn, TypeVar

import msgspec
from msgspec import inspect

from scheduler.model.declared import declared
from scheduler.model.errors import UserError, describe, third_party_code
from scheduler.model.field_path import FieldPath, quoted
from scheduler.model.suggest import did_you_mean
from scheduler.model.wire import Wire

_S = TypeVar("_S", bound=msgspec.Struct)

_type_info = cache(inspect.type_info)
_PLAIN_WORDS = {
    "`int`": "an integer",
    "`float`": "a number",
    "`str`": "a string",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a mapping",
    "`null`": "nothing",
}


def decode(value: object, schema: type[_S], path: FieldPath) -> _S:
    """Convert a plain value to `schema`, or raise a `UserError` that names the field at fault."""
    try:
        if issubclass(schema, Wire):
            return msgspec.convert(_screen(value, _type_info(schema), path), schema)
        # A third party's schema may have any code, and any type of field.
        value = declared(
            {} if value is None else value, _type_info(schema), partial(_unknown, path)
        )
        with third_party_code():
            return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        if missing := re.fullmatch("Object missing required field `(.*)`", problem):
            inner, problem = f"{inner.strip('`')}.{missing[1]}", "is required"
        problem = problem.replace(" | null", "").replace("got `bool`", "got a boolean")
        problem = re.sub(r"`\w+`", lambda word: _PLAIN_WORDS.get(word[0], word[0]), problem)
        if re.fullmatch("Expected a string, got (a boolean|an integer|a number)", problem):
            problem += "; put it in quotes"
        at = path / inner.strip(".`") if inner else path
        at.refuse(problem[:1].lower() + problem[1:])
    except UserError:
        raise
    except Exception as error:
        path.refuse(f"cannot be read as {schema.__qualname__}: {describe(error)}")


def _screen(value: object, expected: inspect.Type, path: FieldPath) -> object:
    """Return the value with nulls taken as "not set", as in Go. Refuse a typo with a suggestion."""
    match expected, value:
        case _, str(text) if not text.isprintable():
            path.refuse(f"{quoted(text)} holds a character that is not printable")
        case inspect.UnionType(types=[optional, inspect.NoneType()]), _:
            return _screen(value, optional, path)
        case inspect.StructType(), Mapping() as mapping:
            return _screen_fields(mapping, expected, path)
        case inspect.StructType(), None:
            return _screen_fields({}, expected, path)
        case inspect.StructType(fields=[inspect.Field(name="name"), *_]), str(name):
            path.refuse(f"expected a mapping, got a string; write name: {quoted(name)}")
        case inspect.VarTupleType(item_type=item_type), list() | tuple() as items:
            return [_screen(item, item_type, path / i) for i, item in enumerate(items)]
        case inspect.LiteralType(values=values), str(word) if word not in values:
            known = [str(choice) for choice in values if choice]
            path.refuse(
                f"{quoted(word)} is not one of {', '.join(known)}.{did_you_mean(word, known)}"
            )
    return value


def _screen_fields(
    mapping: Mapping[object, object], struct: inspect.StructType, path: FieldPath
) -> dict[str, object]:
    fields = {field.encode_name: field for field in struct.fields}
    for key in map(str, mapping):
        if key not in fields:
            _unknown(path, (key[:80],), fields)
    screened = {}
    for name, field in fields.items():
        if mapping.get(name) is not None:
            screened[name] = _screen(mapping[name], field.type, path / name)
        elif field.required:
            (path / name).refuse("is required")
    return screened


def _unknown(path: FieldPath, steps: tuple[str | int, ...], fields: Collection[str]) -> NoReturn:
    known = f" The fields here are {', '.join(fields)}." if fields else " There are none here."
    advice = did_you_mean(str(steps[-1]), fields) or known
    reduce(FieldPath.__truediv__, steps, path).refuse(f"unknown field.{advice}")
