"""An upper bound on the time of one evaluation, found without running it.

The library cannot be interrupted, and limits only the number of iterations: a few nested
`cel.bind` can double a string until memory runs out. So a function that has no price here is
refused. Costs are in estimated nanoseconds, and cover what `rewrite.guard` adds.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import zip_longest
from math import prod
from typing import NamedTuple

from scheduler.plugins.dynamic_resources.cel.errors import TOO_COSTLY, TOO_DEEP, CelError
from scheduler.plugins.dynamic_resources.cel.reads import LONGEST_STRING, MOST_ENTRIES
from scheduler.plugins.dynamic_resources.cel.tree import Node

_MOST = 8_000_000
_TERM, _ITEM, _GUARD, _CHARACTER = 80, 50, 400, 5
#: A call into Python that finds its `Budget` spent. That pays for the function's own work.
_CALLBACK = 2000
_DEEPEST_VALUE = 8
#: The length of any number or time as a string.
_SHORT = 32


class _Size(NamedTuple):
    """An upper bound on a value's size."""

    #: The most entries of a list or map, then of any list or map in it, and so on.
    counts: tuple[int, ...] = ()
    #: The most bytes of any string in it.
    length: int = 0
    #: Whether it is certainly a map at every level, so that a loop over it sees only keys.
    maps: bool = False

    @property
    def entries(self) -> int:
        """The most entries."""
        return self.counts[0] if self.counts else 0

    @property
    def item(self) -> "_Size":
        """The size of any entry's key or value."""
        return _Size(self.counts[1:], self.length, self.maps)

    @property
    def weight(self) -> int:
        """The cost of visiting all of it."""
        items = total = 1
        for count in self.counts:
            items *= max(1, count)
            total += items
        return total * _ITEM + items * self.length

    def __or__(self, other: "_Size") -> "_Size":
        counts = tuple(map(max, zip_longest(self.counts, other.counts, fillvalue=0)))
        return _Size(counts, max(self.length, other.length))


_SCALAR = _Size()
_DEVICE = _Size((4, MOST_ENTRIES, MOST_ENTRIES), LONGEST_STRING, maps=True)


def _forms(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A form is a function's name and number of arguments. A method has a dot, and its receiver counts.
_LOGIC = _forms("_&&_/2 _||_/2 !_/1 -_/1 _-_/2 _*_/2 _/_/2 _%_/2 @not_strictly_false/1")
_SCANS = _forms("""
    _<_/2 _<=_/2 _>_/2 _>=_/2 size/1 .size/1 bool/1
    .startsWith/2 .endsWith/2 .hasValue/1 optional.none/0 .getFullYear/1 .getMonth/1 .getDate/1
    .getDayOfYear/1 .getDayOfMonth/1 .getDayOfWeek/1 .getHours/1 .getMinutes/1 .getSeconds/1""")
_SEARCHES = _forms(".contains/2 .indexOf/2 .indexOf/3 .lastIndexOf/2")
_CALLBACKS = _forms("""
    isQuantity/1 sign/1 .isInteger/1 .asInteger/1 .asApproximateFloat/1 isSemver/1 isSemver/2
    .major/1 .minor/1 .patch/1 .compareTo/2 .isGreaterThan/2 .isLessThan/2 matches/2 .matches/2
    quantity/1 semver/1 semver/2 .add/2 .sub/2 type/1 int/1 uint/1 double/1 duration/1
    timestamp/1""")
_NO_LARGER = _forms("""
    .lowerAscii/1 .upperAscii/1 .trim/1 .charAt/2 .substring/2 .substring/3 .slice/3 .reverse/1""")
_SORTS = _forms(".sort/1 .@sortByAssociatedKeys/2 .min/1 .max/1 .isSorted/1 .sum/1")


def check_cost(root: Node) -> None:
    """Raise `CelError` if the tree could take too long on some device, or has an unknown call."""
    _estimate(root, {"device": _DEVICE})


def _estimate(node: Node, scope: Mapping[str, _Size]) -> tuple[int, _Size]:
    if node.kind == "constant":
        return _TERM, _Size((), len(node.constant))
    if node.kind == "variable":
        return _TERM, scope.get(node.name, _SCALAR)
    if node.kind == "loop":
        cost, size = _loop(node, scope)
    else:
        parts = [_estimate(arg, scope) for arg in node.args]
        cost, size = _step(node, [size for _, size in parts])
        cost += _TERM + sum(cost for cost, _ in parts)
    if cost > _MOST:
        raise CelError(TOO_COSTLY)
    if len(size.counts) > _DEEPEST_VALUE:
        raise CelError(TOO_DEEP)
    return cost, size


def _loop(node: Node, scope: Mapping[str, _Size]) -> tuple[int, _Size]:
    over, first, condition, step, result = node.args
    accumulator, *variables = node.variables
    cost, size = _estimate(first, scope)
    if not node.is_binding:
        over_cost, items = _estimate(over, scope)
        inside = {**scope, accumulator: size, **dict.fromkeys(variables, items.item)}
        if items.maps or len(variables) == 2:
            inside[variables[0]] = _Size((), items.length)
        step_cost, size = _estimate(step, inside)
        step_cost += _estimate(condition, inside)[0]
        if first.kind == "list":
            # Each step of `map` and `filter` copies the list so far, and adds at most one item.
            step_cost += items.entries * _ITEM
            size = _list_of(items.entries, size.item)
        cost += over_cost + items.entries * step_cost
    result_cost, size = _estimate(result, {**scope, accumulator: size})
    return 4 * _TERM + cost + result_cost, size


def _step(node: Node, args: list[_Size]) -> tuple[int, _Size]:
    """Return the cost of a term without that of its arguments, and the size of its value."""
    if node.kind in ("select", "has"):
        return _TERM + _CHARACTER * len(node.name), args[
            0
        ].item if node.kind == "select" else _SCALAR
    if node.kind == "list":
        return _ITEM * len(args), _list_of(len(args), _any_of(args))
    scan = sum(_CHARACTER * arg.length for arg in args)
    if node.kind == "map":
        keys = sum(_GUARD + _CHARACTER * key.length for key in args[::2])
        return keys, _list_of(len(args) // 2, _any_of(args))
    form = f"{'.' * (node.kind == 'method')}{node.name}/{len(args)}"
    first, last = (args[0], args[-1]) if args else (_SCALAR, _SCALAR)
    if form in _LOGIC:
        return _TERM, _SCALAR
    if form in _SCANS:
        return _GUARD + scan, _SCALAR
    if form in _CALLBACKS:
        return _CALLBACK + scan, _Size((), _SHORT)
    if form in _SEARCHES:
        in_list = first.entries * 2 * _GUARD + first.weight
        return _CALLBACK + scan + in_list + first.length * args[1].length // 16, _SCALAR
    if form in _NO_LARGER:
        return _GUARD + scan + first.entries * _ITEM, first
    if form in _SORTS:
        each = 2 * _GUARD + last.entries.bit_length() * last.item.weight
        return _CALLBACK + last.entries * each, first if "sort" in form else first.item
    match form:
        case "_==_/2" | "_!=_/2":
            # Two quantities or versions are compared in Python.
            guard = _GUARD if any(arg.kind == "constant" for arg in node.args) else _CALLBACK
            return guard + 2 * min(first.weight, last.weight), _SCALAR
        case "@in/2":
            return _GUARD + _CHARACTER * first.length + (0 if last.maps else last.weight), _SCALAR
        case "_[_]/2" | "_[?_]/2" | "_?._/2" | ".first/1" | ".last/1":
            return _TERM + _CHARACTER * last.length, first.item
        case ".orValue/2" if node.args[1] == Node("map"):
            return _TERM, first
        case "_?_:_/3" | ".or/2" | ".orValue/2" | ".value/1" | "dyn/1":
            return _TERM, _any_of(args[-2:])
        case "optional.of/1" | "optional.ofNonZeroValue/1":
            # Comparing goes through each wrapping.
            return _GUARD, first._replace(length=first.length + _ITEM)
        case "_+_/2":
            both = first | last
            counts = (first.entries + last.entries, *both.counts[1:]) if both.counts else ()
            length = both.length if node.args[1].kind == "list" else first.length + last.length
            return _GUARD + length + _ITEM * (first.entries + last.entries), _Size(counts, length)
        case "string/1":
            return _CALLBACK + scan, _Size((), max(_SHORT, first.length))
        case "lists.range/1":
            if (count := node.args[0].number) is None:
                raise CelError("Berth supports lists.range only of a literal number")
            return count * _ITEM, _Size((count,))
        case ".distinct/1":
            return first.entries * first.weight, first
        case ".flatten/1" | ".flatten/2":
            count = prod(max(1, count) for count in first.counts)
            return 2 * first.weight, _list_of(count, first.item)
        case ".find/2":
            return _CALLBACK + scan, first
        case ".split/2" | ".split/3" | ".findAll/2" | ".findAll/3":
            pieces = first.length + 1
            cost = _CALLBACK + scan + pieces * (2 * _ITEM + args[1].length // 16)
            return cost, _Size((pieces,), first.length)
        case ".replace/3" | ".replace/4":
            length = first.length + (first.length + 1) * args[2].length
            cost = scan + first.length * (_ITEM + args[1].length // 16) + _CHARACTER * length
            return _GUARD + cost, _Size((), length)
        case ".join/1" | ".join/2" | ".format/2" | "strings.quote/1":
            items = max(first.entries, last.entries, 2)
            length = items * (_SHORT + sum(arg.length for arg in args))
            return items * _CALLBACK // 2 + _CHARACTER * length, _Size((), length)
    arguments = ", ".join("_" * min(5, len(args) - (node.kind == "method")))
    raise CelError(f"Berth does not support {node.name[:40]}({arguments})")


def _any_of(sizes: Iterable[_Size]) -> _Size:
    return reduce(_Size.__or__, set(sizes) or {_SCALAR})


def _list_of(count: int, item: _Size) -> _Size:
    return _Size((count, *item.counts), item.length)
