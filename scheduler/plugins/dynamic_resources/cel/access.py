"""Follows `device` through an expression, to learn what is read and to default absent domains."""

from collections.abc import Mapping
from typing import NamedTuple

from scheduler.plugins.dynamic_resources.cel.errors import CelError
from scheduler.plugins.dynamic_resources.cel.reads import MOST_ENTRIES, Read
from scheduler.plugins.dynamic_resources.cel.tree import Node, string

_TYPE_NAMES = {"bool", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_LOOKUPS = ("_[_]", "_[?_]", "_?._")


class _Place(NamedTuple):
    """The part of the device that a term stands for: all of it, a section, or a domain."""

    depth: int
    section: str = ""
    #: None if it is computed.
    domain: str | None = None


_DEVICE, _SECTION, _DOMAIN = range(3)
_Scope = Mapping[str, _Place | None]


def follow_device(root: Node) -> tuple[Node, tuple[Read, ...]]:
    """Return the tree in which an absent domain is looked up as an empty map, and what it reads.

    Raise `CelError` if the device or a section goes where a look-up in it would be missed.
    """
    follower = _Follower()
    root = follower.value(root, {"device": _Place(_DEVICE)})
    reads = follower.reads
    if len(reads) > 2 * MOST_ENTRIES:
        # Each read is made for each device, which cannot have this many entries.
        reads = {Read(read.section, "") for read in reads}
    return root, tuple(sorted(r for r in reads if not r.name or Read(r.section, "") not in reads))


class _Follower:
    """One walk over a tree, and the reads that it has found."""

    def __init__(self) -> None:
        self.reads: set[Read] = set()

    def value(self, node: Node, scope: _Scope, *, keys_only: bool = False) -> Node:
        """Return the rewritten term, for a use that may see all of it, or all of its keys."""
        node, place = self._follow(node, scope)
        self._read_whole(place, keys_only)
        return node

    def _read_whole(self, place: _Place | None, keys_only: bool) -> None:
        if place is None:
            return
        if place.depth == _DEVICE:
            raise CelError("Berth supports `device` only before a field's name")
        if place.depth == _SECTION and not keys_only:
            raise CelError(
                f"Berth supports only look-ups, size and loops on device.{place.section}"
            )
        self.reads.add(Read(place.section, ""))

    def _follow(self, node: Node, scope: _Scope) -> tuple[Node, _Place | None]:
        if node.kind == "variable":
            if node.name not in scope and node.name not in _TYPE_NAMES:
                raise CelError(f"undeclared reference to '{node.name[:40]}'")
            return node, scope.get(node.name)
        if node.kind == "loop":
            return self._loop(node, scope)
        if node.kind in ("select", "has") or (node.kind == "call" and node.name in _LOOKUPS):
            return self._look_up(node, scope)
        if node.kind == "call" and node.name == "@in":
            key = self.value(node.args[0], scope)
            among, place = self._follow(node.args[1], scope)
            if place and place.depth == _DOMAIN:
                self._read_entry(place, key.text)
            else:
                self._read_whole(place, keys_only=True)
            return node._replace(args=(key, among)), None
        if node.args:
            keys_only = node.name == "size"
            node = node._replace(
                args=tuple(self.value(a, scope, keys_only=keys_only) for a in node.args)
            )
        return node, None

    def _loop(self, node: Node, scope: _Scope) -> tuple[Node, _Place | None]:
        over, first, condition, step, result = node.args
        accumulator = node.variables[0]
        if node.is_binding:
            first, place = self._follow(first, scope)
            result, place = self._follow(result, {**scope, accumulator: place})
            return node._replace(args=(over, first, condition, step, result)), place
        inside = {**scope, **dict.fromkeys(node.variables)}
        args = (
            self.value(over, scope, keys_only=True),
            self.value(first, scope),
            self.value(condition, inside),
            self.value(step, inside),
            self.value(result, {**scope, accumulator: None}),
        )
        return node._replace(args=args), None

    def _look_up(self, node: Node, scope: _Scope) -> tuple[Node, _Place | None]:
        operand, place = self._follow(node.args[0], scope)
        is_call = node.kind == "call"
        key = self.value(node.args[1], scope) if is_call else string(node.name)
        node = node._replace(args=(operand, key) if is_call else (operand,))
        if place is None:
            return node, None
        if place.depth == _DEVICE:
            return node, self._field(node, key.text or "")
        if place.depth == _DOMAIN:
            self._read_entry(place, key.text)
            return node, None
        # Kubernetes finds every domain that is looked up, though `in`, size and loops do not.
        found = Node("method", "orValue", (Node("call", "_[?_]", (operand, key)), Node("map")))
        if is_call and node.name != "_[_]":
            found = Node("call", "optional.of", (found,))
        elif node.kind == "has":
            return Node("method", "hasValue", (Node("call", "optional.of", (found,)),)), None
        return found, _Place(_DOMAIN, place.section, key.text)

    def _field(self, node: Node, name: str) -> _Place | None:
        if name in ("driver", "allowMultipleAllocations"):
            self.reads.add(Read(name, ""))
            return None
        if name not in ("attributes", "capacity"):
            raise CelError(f"undefined field {name[:40]!a}")
        if node.kind == "call":
            raise CelError(f"Berth supports this field only as device.{name}")
        return _Place(_SECTION, name) if node.kind == "select" else None

    def _read_entry(self, place: _Place, name: str | None) -> None:
        known = place.domain is not None and name is not None
        self.reads.add(Read(place.section, f"{place.domain}/{name}" if known else ""))
