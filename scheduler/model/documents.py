"""Reading a YAML or JSON file into plain values, typed as kubectl would type them."""

import codecs
import json
import re
from collections.abc import Callable, Hashable
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from scheduler.model.errors import UserError
from scheduler.model.text import printable

# The limits are arbitrary, and far above anything that an API server would take.
_MAX_DEPTH = 100
_MAX_ALIASED_VALUES = 1_000_000
_MAX_BYTES = 1 << 30

_TOO_DEEP = f"values are nested more than {_MAX_DEPTH} levels deep"
_TAG = "tag:yaml.org,2002:"
# UTF-32 comes first because its mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_JSON_OBJECT = re.compile(r'\s*\{\s*["/]')
_JSON_SPACE = re.compile(r"[ \t\r\n]*")


def read_documents(path: Path, *, max_bytes: int = _MAX_BYTES) -> list[Any]:
    """The documents in a file, which may be a pipe."""
    source = printable(str(path))
    data = bytearray()
    try:
        with path.open("rb") as file:
            while len(data) <= max_bytes and (chunk := file.read(1 << 20)):
                data += chunk
    except OSError as error:
        raise UserError(f"{source}: cannot be read: {error.strerror}") from None
    if len(data) > max_bytes:
        raise UserError(f"{source}: is larger than {max_bytes >> 20} MiB")
    return parse_documents(bytes(data), source)


def parse_documents(data: bytes, source: str) -> list[Any]:
    """The documents in `data`, less the empty ones. `source` names the data in errors."""
    try:
        documents = _parse(_decode(data))
        _check_depth(documents)
    except UserError as error:
        raise UserError(printable(f"{source}: {error}")) from None
    return [document for document in documents if document is not None]


def _decode(data: bytes) -> str:
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark))
    encoding = next(marked, "utf-8")
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding).count("\n") + 1
        raise UserError(f"line {line}: is not {encoding.upper()} text") from None
    if "\0" in text:
        raise UserError("is binary, or UTF-16 without a byte order mark; save it as UTF-8")
    return text


def _parse(text: str) -> list[Any]:
    json_problem = None
    if text.lstrip().startswith(("{", "[")):
        try:
            return _parse_json(text)
        except RecursionError:
            raise UserError(_TOO_DEEP) from None
        except ValueError as error:
            # YAML's flow style begins the same way, so it gets its turn.
            if _JSON_OBJECT.match(text) and "\n---" not in text:
                json_problem = f"is not valid JSON: {error}"
    try:
        _check_size(text)
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        raise UserError(json_problem or _describe(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise UserError(f"line {line}: {error.reason}") from None


def _parse_json(text: str) -> list[Any]:
    """Read one value after another, as `jq` writes them."""
    decoder = json.JSONDecoder(object_pairs_hook=_json_object, parse_float=_json_number)
    documents: list[Any] = []
    position = 0
    while True:
        space = _JSON_SPACE.match(text, position)
        position = space.end() if space else position
        if position == len(text):
            return documents
        document, position = decoder.raw_decode(text, position)
        documents.append(document)


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise UserError(f'the key "{key}" appears twice in one object')
        mapping[key] = value
    return mapping


def _json_number(text: str) -> int | float:
    """Kubernetes passes YAML through JSON, where 2.0 comes out as 2 and so fits an integer."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def _check_size(text: str) -> None:
    """Refuse what would overflow the C loader's stack, or grow without bound through aliases."""
    values = aliased = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            values += 1
            sizes[event.anchor] = 1
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            values += 1
            if len(unclosed) > _MAX_DEPTH:
                raise _error_at(event, _TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unclosed):
                raise _error_at(event, f"the alias *{event.anchor} contains itself")
            values += sizes.get(event.anchor, 0)
            aliased += sizes.get(event.anchor, 0)
            if aliased > _MAX_ALIASED_VALUES:
                raise _error_at(event, f"aliases expand to over {_MAX_ALIASED_VALUES:,} values")


def _check_depth(level: list[Any]) -> None:
    """JSON and chains of aliases get past `_check_size`, and callers may recurse."""
    for _ in range(_MAX_DEPTH + 1):
        nested = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        level = list(chain.from_iterable(nested))
    if level:
        raise UserError(_TOO_DEEP)


def _error_at(where: yaml.Event | yaml.Node, problem: str) -> UserError:
    mark = where.start_mark
    return UserError(f"line {mark.line + 1}: {problem}" if mark else problem)


def _describe(error: yaml.MarkedYAMLError, text: str) -> str:
    problem = ", ".join(filter(None, (error.context, error.problem)))
    mark = error.problem_mark
    if mark is None:
        return f"is not valid YAML or JSON: {problem}"
    found = text[mark.index : mark.index + 1]
    if found == "\t":
        problem = "indent with spaces, not tabs"
    elif "cannot start any token" in problem:
        problem = f'nothing may begin with "{found}" unless it is in quotes'
    elif (space := text.find("\N{NO-BREAK SPACE}", 0, mark.index)) >= 0:
        line = text.count("\n", 0, space) + 1
        problem += f"; line {line} has a no-break space, which YAML does not take for a space"
    elif "scanning an alias" in problem:
        problem += '; to mean a star, write "*" in quotes'
    return f"line {mark.line + 1}, column {mark.column + 1}: is not valid YAML or JSON: {problem}"


class _Loader(yaml.CSafeLoader):
    """Yields only what JSON can hold. Dates and `1:30` stay text, and keys become text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        merged: dict[Hashable, Any] = {}
        own: dict[Hashable, Any] = {}
        for key_node, value_node in node.value:
            value = self.construct_object(value_node, deep=True)
            if key_node.tag == _TAG + "merge":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise _error_at(key_node, "<< needs a mapping or a list of mappings")
                    merged = other | merged
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise _error_at(key_node, "a key must be text; is this an unrendered template?")
            key = self.construct_object(key_node)
            key = key if isinstance(key, str) else json.dumps(key)
            if key in own:
                raise _error_at(key_node, f'the key "{key}" appears twice in one mapping')
            own[key] = value
        return merged | own if merged else own


def _integer(text: str) -> int:
    digits = text.replace("_", "")
    return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)


_BOOLEANS = dict.fromkeys(("y", "yes", "on", "true"), True) | dict.fromkeys(
    ("n", "no", "off", "false"), False
)
_SCALARS: dict[str, Callable[[str], object]] = {
    "str": str,
    "merge": str,
    "timestamp": str,
    "null": lambda _: None,
    "bool": lambda text: _BOOLEANS[text.lower()],
    "int": _integer,
    "float": lambda text: _json_number(text.replace("_", "")),
}


def _construct(loader: _Loader, node: yaml.Node) -> Any:
    kind = node.tag.removeprefix(_TAG)
    if isinstance(node, yaml.ScalarNode) and kind in _SCALARS:
        try:
            return _SCALARS[kind](node.value)
        except (KeyError, ValueError):
            raise _error_at(node, f'"{node.value[:40]}" is not a valid {kind}') from None
    if isinstance(node, yaml.MappingNode) and kind == "map":
        return loader.construct_mapping(node)
    if isinstance(node, yaml.SequenceNode) and kind == "seq":
        return loader.construct_sequence(node, deep=True)
    raise _error_at(node, f"the tag {node.tag.replace(_TAG, '!!')} is not supported")


# PyYAML keeps its tables on the class. These replace the inherited ones.
_Loader.yaml_constructors = {None: _construct}
_Loader.yaml_implicit_resolvers = {}
for _kind, _pattern, _first in (
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", "|".join(f"{w}|{w.title()}|{w.upper()}" for w in _BOOLEANS), "yYnNoOtTfF"),
    ("int", "[-+]?(0x[0-9a-fA-F_]+|0o?[0-7_]+|0b[01_]+|0|[1-9][0-9_]{0,30})", "-+0123456789"),
    ("float", r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]{1,2})?", "-+.0123456789"),
    ("merge", "<<", "<"),
):
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), list(_first))
