"""Rewrites of a tree that make the library answer as Kubernetes does.

Each is a template in CEL, with `A`, `B` and `C` for the arguments. An argument appears once, so
that rewriting cannot multiply a tree. `fail()` is the error "no such overload".
"""

import re
from functools import cache

from scheduler.plugins.dynamic_resources.cel import library
from scheduler.plugins.dynamic_resources.cel.errors import TOO_LARGE, CelError
from scheduler.plugins.dynamic_resources.cel.functions import STRICT_FORMS
from scheduler.plugins.dynamic_resources.cel.tree import Node, string

_MOST_ADDED_TERMS = 3000
_QUALIFIED = {
    "lists.range",
    "optional.none",
    "optional.of",
    "optional.ofNonZeroValue",
    "strings.quote",
}
#: The two-variable macros, each with the one-variable macro that loops in the same way.
_LOOPS = {
    ("all", 4): "A.all(x, B)",
    ("exists", 4): "A.exists(x, B)",
    ("existsOne", 4): "A.exists_one(x, B)",
    ("exists_one", 4): "A.exists_one(x, B)",
    ("transformList", 4): "A.map(x, B)",
    ("transformList", 5): "A.map(x, B, C)",
}
# Adding `[]` makes an error of what is not a list.
_ON_LISTS = "cel.bind(s, [A + [], B + []], {})".format
_SETS = {
    "sets.contains": _ON_LISTS("s[1].all(x, x in s[0])"),
    "sets.intersects": _ON_LISTS("s[1].exists(x, x in s[0])"),
    "sets.equivalent": _ON_LISTS("s[1].all(x, x in s[0]) && s[0].all(x, x in s[1])"),
}

# Quantities and versions are bytes, and must not take part in what the library does with bytes.
_NOT_BYTES = "cel.bind(x, A, type(x) == type(b'') ? fail() : x)"
_EQUALS = """cel.bind(x, A, cel.bind(y, B,
    type(x) == type(b'') && y != null ? x.compareTo(y) == 0 : x == y))"""
_TYPE = "cel.bind(x, A, type(x) == type(b'') ? berth_type(x) : type(x))"
_TAKE_BYTES = {"_<_", "_<=_", "_>_", "_>=_", "_+_", "size"}
_MAY_GIVE_BYTES = {"_[_]", "_?_:_", "dyn", "value", "orValue", "quantity", "semver", "add", "sub"}

# NaN, which differs from itself, has no place in an order.
_ORDERABLE = "cel.bind(s, A + [], s.exists(x, type(x) == type(b'') || x != x) ? fail() : s)"
# `fold(list, first, step)` is a loop with the accumulator y, the index i and the item x.
_INDEX = """cel.bind(s, A, cel.bind(t, B,
    type(s) == type([]) ? fold(s, -1, {} ? i : y) : s.{}(t)))""".format
_SPLIT = "cel.bind(s, A, cel.bind(t, B, s == '' && t == '' ? [] : s.split({})))".format
# The library reads more strings as numbers and times than Go does.
_CONVERT = "{0}(cel.bind(x, A, type(x) == type('') ? berth_strict('{0}', x) : x))".format
#: What stands in for a call, by its name and its number of arguments with the receiver.
_CALLS = {
    **{(name, 1): _CONVERT(name) for name in STRICT_FORMS},
    # Go would print a timestamp in the zone in which it was written.
    ("string", 1): """string(cel.bind(x, A,
        type(x) in [type(b''), type(timestamp(0))] ? fail() : x))""",
    ("split", 2): _SPLIT("t"),
    ("split", 3): _SPLIT("t, C"),
    ("sort", 1): f"{_ORDERABLE}.sort()",
    ("min", 1): f"{_ORDERABLE}.sort()[0]",
    ("max", 1): f"{_ORDERABLE}.sort().reverse()[0]",
    ("isSorted", 1): f"cel.bind(t, {_ORDERABLE}, t.sort() == t)",
    # Subtracting makes an error of strings and lists, which `+` would join.
    ("sum", 1): """cel.bind(s, A + [],
        s == [] ? 0 : fold(s, [s[0] - s[0], s[0]][1], i == 0 ? y : y + x))""",
    ("indexOf", 2): _INDEX("y < 0 && x == t", "indexOf"),
    ("lastIndexOf", 2): _INDEX("x == t", "lastIndexOf"),
    # The two implementations print other types differently.
    ("format", 2): """A.format(cel.bind(s, B + [],
        s.all(x, type(x) in [type(''), type(0), type(0u), type(true)]) ? s : fail()))""",
}
_PLAIN_FORMAT = re.compile(r"(?:[^%]|%[%sd])*+")


def expand(root: Node) -> Node:
    """Return the tree with qualified function names joined, and Kubernetes' macros as loops."""
    return _expand(root, _Filler())


def _expand(node: Node, filler: "_Filler") -> Node:
    if node.is_constant("bytes"):
        raise CelError("Berth does not support bytes")
    if not node.args:
        return node
    node = node.with_args(_expand(arg, filler) for arg in node.args)
    if node.kind != "method":
        return node
    first, *rest = node.args
    name = f"{first.name}.{node.name}" if first.kind == "variable" else ""
    if name in _SETS and len(rest) == 2:
        return filler.fill(_SETS[name], *rest)
    if name in _QUALIFIED:
        return Node("call", name, tuple(rest))
    if template := _LOOPS.get((node.name, len(node.args))):
        key, value, *body = rest
        if key.kind != "variable" or value.kind != "variable" or key.name == value.name:
            raise CelError(f"{node.name} needs two different variables")
        loop = filler.fill(template, first, *body)
        return loop._replace(variables=(loop.variables[0], key.name, value.name))
    return node


def guard(root: Node) -> Node:
    """Return the tree with Kubernetes' methods of lists, and its rules for what is bytes here."""
    return _guard(root, _Filler())


def _guard(node: Node, filler: "_Filler") -> Node:
    if not node.args:
        return node
    args = [_guard(arg, filler) for arg in node.args]
    if node.kind == "select":
        # The library plans `a.b` in time that grows with the square of how many there are.
        return Node("call", "_[_]", (args[0], string(node.name)))
    if node.kind not in ("call", "method"):
        return node.with_args(args)
    if node.name == "matches":
        return Node("call", "berth_matches", tuple(args))
    if node.name == "format" and not _PLAIN_FORMAT.fullmatch(args[0].text or "%"):
        raise CelError("Berth supports format() only on a literal with %s and %d")
    if template := _CALLS.get((node.name, len(args))):
        return filler.fill(template, *args)
    if node.name == "@sortByAssociatedKeys":
        args[1] = filler.fill(_ORDERABLE, args[1])
    elif node.name == "_[?_]" and _may_be_bytes(node.args[1]):
        args[1] = filler.fill(_NOT_BYTES, args[1])
    elif _may_be_bytes(node.args[0]):
        if node.name == "type":
            return filler.fill(_TYPE, *args)
        if node.name == "_==_" and (args[1].kind != "constant" or args[1].name == "null"):
            return filler.fill(_EQUALS, *args)
        takes_bytes = node.name in _TAKE_BYTES and _may_be_bytes(node.args[-1])
        if takes_bytes or node.name == "_==_" or (node.name == "@in" and _is_literals(args[1])):
            args[0] = filler.fill(_NOT_BYTES, args[0])
    return node.with_args(args)


def _is_literals(node: Node) -> bool:
    """Return whether it is a list of constants, in which Kubernetes cannot look for a version."""
    return node.kind == "list" and {arg.kind for arg in node.args} == {"constant"}


def _may_be_bytes(node: Node) -> bool:
    if node.kind in ("call", "method"):
        return node.name in _MAY_GIVE_BYTES
    return node.kind in ("variable", "select") or node.is_binding


class _Filler:
    """Fills templates, up to a limit on the terms that they add."""

    def __init__(self) -> None:
        self._added = 0

    def fill(self, template: str, *args: Node) -> Node:
        """Return the template's tree with its arguments in place."""
        tree = self._fill(_parsed(template), dict(zip("ABC", args, strict=False)))
        if self._added > _MOST_ADDED_TERMS:
            raise CelError(TOO_LARGE)
        return tree

    def _fill(self, node: Node, args: dict[str, Node]) -> Node:
        self._added += 1
        if node.kind == "variable":
            return args.get(node.name, node)
        return node.with_args([self._fill(arg, args) for arg in node.args]) if node.args else node


@cache
def _parsed(template: str) -> Node:
    # No overload of `sign` takes a bool.
    return _prepared(library.parse(template.replace("fail()", "sign(true)")))


def _prepared(node: Node) -> Node:
    """Return a template's tree with `fold` as a loop, and variables that no expression can name."""
    if node.kind == "call" and node.name == "fold":
        over, first, step = node.args
        args = (over, first, _parsed("true"), step, Node("variable", "y"))
        node = Node("loop", args=args, variables=("y", "i", "x"))
    name = _hidden(node.name) if node.kind == "variable" else node.name
    node = node._replace(name=name, variables=tuple(map(_hidden, node.variables)))
    return node.with_args(map(_prepared, node.args))


def _hidden(name: str) -> str:
    return f"@{name}" if len(name) == 1 and name.islower() else name
