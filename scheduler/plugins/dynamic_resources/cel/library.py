"""The one place that calls `cel-expr-python`, which is imported on first use."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from scheduler.plugins.dynamic_resources.cel import functions, tree
from scheduler.plugins.dynamic_resources.cel.budget import Budget
from scheduler.plugins.dynamic_resources.cel.errors import (
    NO_OVERLOAD,
    TOO_COSTLY,
    TOO_DEEP,
    CelError,
    RanAwayError,
)

#: The API server's limit, in bytes.
LONGEST_EXPRESSION = 10 * 1024
_MISSING_KEY = re.compile(r'Key not found in map : "?([\w./-]{1,100})"?$', re.A)
_OURS = "Berth: "
# The library's messages may quote values, so only these are passed on.
_MESSAGES = {
    "No matching overloads": NO_OVERLOAD,
    "Key not found": "no such key",
    "divide by zero": "division by zero",
    "modulus by zero": "modulus by zero",
    "overflow": "integer overflow",
    "Index error": "index out of range",
    "optional.none": "optional.none() dereference",
    "convert": "type conversion error",
}
_BUDGET = Budget()


def parse(expression: str) -> tree.Node:
    """Return the expression's tree, with macros expanded, or raise `CelError`.

    Types are not checked. The library's checker refuses some of what Kubernetes admits, such as
    `1 < 2.0`, and can take time that is exponential in the expression's length.
    """
    if len(expression.encode(errors="replace")) > LONGEST_EXPRESSION:
        raise CelError(f"the expression is longer than {LONGEST_EXPRESSION} bytes")
    try:
        parsed = _environment().compile(expression, disable_check=True)
    except (RuntimeError, TypeError, UnicodeError) as error:
        if "recursion" in str(error).partition("\n")[0].lower():
            raise CelError(TOO_DEEP) from None
        place = re.search(r"<input>:(\d+):(\d+)", str(error))
        where = f" at line {place[1]}, column {place[2]}" if place else ""
        raise CelError(f"syntax error{where}") from None
    return tree.decode(parsed.serialize())


class Program:
    """A tree that the library is ready to evaluate."""

    def __init__(self, root: tree.Node, expression: str) -> None:
        self._expression = expression
        serialized = tree.encode(root)
        #: The tree's size in bytes, of which the library's memory is a multiple.
        self.size = len(serialized)
        try:
            self._program = _environment().deserialize(serialized)
        except RuntimeError:
            raise CelError(TOO_DEEP) from None

    def run(self, variables: Mapping[str, object]) -> bool:
        """Return the result, or raise `CelError` if that is not true or false."""
        _BUDGET.reset()
        try:
            result = self._program.eval(data=variables)
            kind = result.type().name()
            value = result.value() if kind in ("BOOL", "ERROR") else None
        except (RuntimeError, UnicodeError) as error:
            if "budget" in str(error):
                raise RanAwayError(TOO_COSTLY) from None
            kind, value = "ERROR", str(error)
        if _BUDGET.is_spent:
            raise RanAwayError(TOO_COSTLY)
        if kind == "ERROR":
            raise CelError(self._reworded(str(value)))
        if not isinstance(value, bool):
            raise CelError("the result is not a bool")
        return value

    def _reworded(self, message: str) -> str:
        # A key that the expression does not spell out may be a device's value.
        key = _MISSING_KEY.search(message)
        if key and re.search(rf"(?<!\w){re.escape(key[1])}(?!\w)", self._expression):
            return f"no such key: {key[1]}"
        if (detail := message.partition(": ")[2]).startswith(_OURS):
            return detail.removeprefix(_OURS)
        known = (text for mark, text in _MESSAGES.items() if mark in message)
        return next(known, "a function or operator refused its arguments")


def _call(code: Callable[..., Any], *args: Any) -> Any:
    """Return what one of Kubernetes' functions gives, and charge the budget for it."""
    if _BUDGET.is_spent:
        return None
    try:
        _BUDGET.spend(4000 + sum(map(_cost_of, args)))
        result = code(*args)
        _BUDGET.spend(_cost_of(result))
    except RanAwayError:
        # Raising would not stop the evaluation, and costs more. `Program.run` drops the result.
        return None
    except CelError as error:
        raise CelError(f"{_OURS}{error}") from None
    return result


def _cost_of(value: Any) -> int:
    """Return the cost of reading or making a quantity or a version, which is mostly its parts."""
    is_bytes = isinstance(value, bytes | bytearray)
    return 50 * len(value) + 2500 * value.count(b".") if is_bytes else 0


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    def overload(name: str, types: str, code: Callable[..., Any]) -> cel.Overload:
        parameters = [getattr(cel.Type, each.upper()) for each in types.split()]
        return cel.Overload(f"{name} {types}", cel.Type.DYN, parameters, name[0] == ".", code)

    by_name: dict[str, list[cel.Overload]] = {}
    for name, types, code in functions.overloads(_BUDGET):
        by_name.setdefault(name.lstrip("."), []).append(overload(name, types, partial(_call, code)))
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(2),
        ],
        functions=[cel.FunctionDecl(name, overloads) for name, overloads in by_name.items()],
    )
