"""Rewrites of a tree that make the library answer as Kubernetes does."""

from functools import cache

from scheduler.plugins.dynamic_resources.cel import library
from scheduler.plugins.dynamic_resources.cel.errors import CelError
from scheduler.plugins.dynamic_resources.cel.tree import Node

_NAMESPACES = ("format", "ip", "lists", "optional", "sets", "strings")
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
# No overload of `sign` takes a bool, so it gives the error that Kubernetes gives.
_NOT_BYTES = "cel.bind(x, A, type(x) == type(b'') ? sign(true) : x)"
_EQUALS = """cel.bind(x, A, cel.bind(y, B,
    type(x) == type(b'') && y != null ? x.compareTo(y) == 0 : x == y))"""
_TYPE = "cel.bind(x, A, type(x) == type(b'') ? berth_type(x) : type(x))"
# The library lets no overload be added to a function of its own.
_INDEX = "cel.bind(x, A, cel.bind(y, B, type(x) == type([]) ? berth_{0}(x, y) : x.{0}(y)))"
_TAKE_BYTES = {"_<_", "_<=_", "_>_", "_>=_", "_+_", "size", "string"}
_MAY_GIVE_BYTES = {"_[_]", "_?_:_", "dyn", "value", "orValue", "quantity", "semver", "add", "sub"}


def expand(node: Node) -> Node:
    """Return the tree with qualified function names joined, and Kubernetes' macros as loops."""
    if node.is_constant("bytes"):
        raise CelError("Berth does not support bytes")
    if not node.args:
        return node
    if node.kind in ("call", "method") and node.name.startswith("berth_"):
        raise CelError("undeclared reference to a function")
    node = node._replace(args=tuple(map(expand, node.args)))
    if node.kind != "method":
        return node
    first, *rest = node.args
    if first.kind == "variable" and first.name in _NAMESPACES:
        name = f"{first.name}.{node.name}"
        if name in _SETS and len(rest) == 2:
            return _filled(_SETS[name], *rest)
        return Node("call", name, tuple(rest))
    if template := _LOOPS.get((node.name, len(node.args))):
        key, value, *body = rest
        if key.kind != "variable" or value.kind != "variable" or key.name == value.name:
            raise CelError(f"{node.name} needs two different variables")
        loop = _filled(template, first, *body)
        return loop._replace(variables=(loop.variables[0], key.name, value.name))
    return node


def guard(node: Node) -> Node:
    """Return the tree in which quantities and versions are not bytes, and patterns are budgeted."""
    if not node.args:
        return node
    args = tuple(map(guard, node.args))
    if node.kind not in ("call", "method"):
        return node._replace(args=args)
    if node.name == "matches":
        return Node("call", "berth_matches", args)
    if node.kind == "method" and node.name in ("indexOf", "lastIndexOf") and len(args) == 2:
        return _filled(_INDEX.format(node.name), *args)
    if _may_be_bytes(node.args[0]):
        all_may = all(map(_may_be_bytes, node.args))
        if node.name == "type" and node.kind == "call" and len(args) == 1:
            return _filled(_TYPE, *args)
        if node.name == "_==_" and (args[1].kind != "constant" or args[1].name == "null"):
            return _filled(_EQUALS, *args)
        if node.name == "_==_" or (node.name in _TAKE_BYTES and all_may):
            args = (_filled(_NOT_BYTES, args[0]), *args[1:])
    return node._replace(args=args)


def _may_be_bytes(node: Node) -> bool:
    if node.kind in ("call", "method"):
        return node.name in _MAY_GIVE_BYTES
    if node.kind == "variable":
        return node.name != "@result"
    return node.kind == "select" or node.is_binding


def _filled(template: str, *args: Node) -> Node:
    """Return the template's tree with `A`, `B` and `C` replaced."""
    holes = dict(zip("ABC", args, strict=False))

    def fill(node: Node) -> Node:
        if node.kind == "variable":
            return holes.get(node.name, node)
        return (
            Node(node.kind, node.name, tuple(map(fill, node.args)), *node[3:])
            if node.args
            else node
        )

    return fill(_parsed(template))


@cache
def _parsed(template: str) -> Node:
    """Return the template's tree, with variables renamed so that no expression can name them."""

    def hidden(name: str) -> str:
        return f"@{name}" if name in ("s", "x", "y") else name

    def hide(node: Node) -> Node:
        name = hidden(node.name) if node.kind == "variable" else node.name
        variables = tuple(map(hidden, node.variables))
        return node._replace(name=name, args=tuple(map(hide, node.args)), variables=variables)

    return hide(library.parse(template))
