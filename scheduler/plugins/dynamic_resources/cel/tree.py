"""An expression's syntax tree, to and from the library's serialized `cel.expr.ParsedExpr`.

The library shows its tree in no other way. Field numbers are those of cel-spec's `syntax.proto`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, Literal, NamedTuple

from scheduler.plugins.dynamic_resources.cel.errors import TOO_DEEP, TOO_LARGE, CelError

_MOST_TERMS = 1500
_DEEPEST = 48
_TYPE_URL = b"type.googleapis.com/cel.expr.ParsedExpr"
_CONSTANTS = {1: "null", 2: "bool", 3: "int", 4: "uint", 5: "double", 6: "string", 7: "bytes"}
# A comprehension's fields, in the order of `Node.args` and of `Node.variables`.
_LOOP_PARTS = (2, 4, 5, 6, 7)
_LOOP_VARIABLES = (3, 1, 8)

Kind = Literal["constant", "variable", "select", "has", "call", "method", "list", "map", "loop"]


class Node(NamedTuple):
    """One term of an expression. Operators are calls, such as `_==_`, and macros are loops."""

    kind: Kind
    #: The variable, field or function, or a constant's type.
    name: str = ""
    #: A method's receiver comes first, and a map's keys and values alternate. A loop has its
    #: range, first accumulator, condition, step and result.
    args: tuple["Node", ...] = ()
    #: A loop's accumulator, then its one or two variables.
    variables: tuple[str, ...] = ()
    #: The places of a list's or map's entries that are marked with `?`.
    optional: tuple[int, ...] = ()
    #: A constant, as serialized.
    constant: bytes = b""

    @property
    def text(self) -> str | None:
        """The value of a string constant, or else None."""
        return _fields(self.constant)[6][0].decode() if self.is_constant("string") else None

    @property
    def number(self) -> int | None:
        """The value of an int constant, as an unsigned number, or else None."""
        return _fields(self.constant)[3][0] if self.is_constant("int") else None

    @property
    def is_binding(self) -> bool:
        """Whether this is `cel.bind`: a loop over nothing, whose accumulator is the variable."""
        return self.kind == "loop" and self.variables[1] == "#unused"

    def with_args(self, args: Iterable["Node"]) -> "Node":
        """Return the same term over other arguments."""
        return Node(self.kind, self.name, tuple(args), *self[3:])

    def is_constant(self, type_name: str) -> bool:
        """Return whether this is a constant of the named type."""
        return self.kind == "constant" and self.name == type_name


def string(text: str) -> Node:
    """Return a string constant."""
    return Node("constant", "string", constant=_field(6, text.encode()))


def decode(serialized: bytes) -> Node:
    """Return the tree of a parsed expression. Raise `CelError` if it is too large or deep."""
    return _decode(_fields(_fields(serialized)[2][0])[2][0], 0, count(1))


def encode(tree: Node) -> bytes:
    """Return what the library's `deserialize` takes."""
    return _field(1, _TYPE_URL) + _field(2, _field(2, _encode(tree, count(1))))


def _decode(data: bytes, depth: int, terms: Iterator[int]) -> Node:
    if depth > _DEEPEST:
        raise CelError(TOO_DEEP)
    if next(terms) > _MOST_TERMS:
        raise CelError(TOO_LARGE)
    number, body = next((n, values[0]) for n, values in _fields(data).items() if n != 2)
    fields = _fields(body)

    def nodes(parts: list[bytes]) -> tuple[Node, ...]:
        return tuple([_decode(part, depth + 1, terms) for part in parts])

    match number:
        case 3:
            return Node("constant", _CONSTANTS[next(iter(fields))], constant=body)
        case 4:
            return Node("variable", fields[1][0].decode())
        case 5:
            return Node("has" if fields[3] else "select", fields[2][0].decode(), nodes(fields[1]))
        case 6:
            args = nodes(fields[1] + fields[3])
            return Node("method" if fields[1] else "call", fields[2][0].decode(), args)
        case 7:
            return Node("list", args=nodes(fields[1]), optional=tuple(_packed(b"".join(fields[2]))))
        case 8 if not fields[1]:
            entries = [_fields(entry) for entry in fields[2]]
            args = nodes([part for entry in entries for part in entry[3] + entry[4]])
            return Node("map", args=args, optional=tuple(i for i, e in enumerate(entries) if e[5]))
        case 9:
            names = tuple(name.decode() for n in _LOOP_VARIABLES for name in fields[n])
            return Node("loop", args=nodes([fields[n][0] for n in _LOOP_PARTS]), variables=names)
    raise CelError("Berth does not support message literals")


def _encode(node: Node, ids: Iterator[int]) -> bytes:
    args, name = [_encode(arg, ids) for arg in node.args], node.name.encode()
    parts: list[tuple[int, bytes | int]]
    match node.kind:
        case "constant":
            return _field(2, next(ids)) + _field(3, node.constant)
        case "variable":
            number, parts = 4, [(1, name)]
        case "select" | "has":
            number, parts = 5, [(1, args[0]), (2, name), (3, node.kind == "has")]
        case "call":
            number, parts = 6, [(2, name), *((3, arg) for arg in args)]
        case "method":
            number, parts = 6, [(1, args[0]), (2, name), *((3, arg) for arg in args[1:])]
        case "list":
            number, parts = 7, [*((1, arg) for arg in args), *((2, i) for i in node.optional)]
        case "map":
            number, parts = 8, []
            for i, (key, value) in enumerate(zip(args[::2], args[1::2], strict=True)):
                entry = _field(1, next(ids)) + _field(3, key) + _field(4, value)
                parts.append((2, entry + _field(5, i in node.optional)))
        case "loop":
            names = zip(_LOOP_VARIABLES, map(str.encode, node.variables), strict=False)
            number, parts = 9, [*zip(_LOOP_PARTS, args, strict=True), *names]
    return _field(2, next(ids)) + _field(number, b"".join([_field(*part) for part in parts]))


def _fields(data: bytes) -> defaultdict[int, list[Any]]:
    """Return a protobuf message's values, numbers or bytes, by field number."""
    fields: defaultdict[int, list[Any]] = defaultdict(list)
    at = 0
    while at < len(data):
        # Every field number here is under 16, so a tag is one byte.
        number, wire_type = divmod(data[at], 8)
        value, at = (8, at + 1) if wire_type == 1 else _read_varint(data, at + 1)
        fields[number].append(data[at : at + value] if wire_type else value)
        at += value if wire_type else 0
    return fields


def _packed(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = _read_varint(data, at)
        yield value


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] > 127:
        value |= (data[at] - 128) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _field(number: int, value: bytes | int) -> bytes:
    if isinstance(value, int):
        return bytes((number * 8,)) + _varint(value)
    return bytes((number * 8 + 2,)) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes((value,)) if value < 128 else bytes((value % 128 + 128,)) + _varint(value // 128)
