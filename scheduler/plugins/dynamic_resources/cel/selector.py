"""A device selector: a CEL expression, compiled once, and its verdicts on devices."""

from collections.abc import Hashable

from scheduler.plugins.dynamic_resources.cel import library, rewrite
from scheduler.plugins.dynamic_resources.cel.access import follow_device
from scheduler.plugins.dynamic_resources.cel.cost import check_cost
from scheduler.plugins.dynamic_resources.cel.errors import CelError, RanAwayError
from scheduler.plugins.dynamic_resources.cel.reads import (
    Attribute,
    DeviceFacts,
    Read,
    device_variable,
    value_read,
)

__all__ = ["Attribute", "DeviceFacts", "Read", "Selector", "selector_for", "value_read"]

#: The cached selectors' total size, and the least that one counts for: 256 ordinary ones fit.
_CACHE_SIZE, _LEAST_SIZE = 2**20, 2**12
#: How many values of devices one selector's cached verdicts may hold.
_MOST_VALUES = 1024


class Selector:
    """A compiled expression. One that does not compile gives the reason for every device."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        #: Two devices that agree in `value_read` for each of these get one verdict.
        self.reads: tuple[Read, ...] = ()
        #: How many times the library has been run.
        self.evaluations = 0
        self._verdicts: dict[tuple[Hashable, ...], bool | str] = {}
        self._values_held = 0
        self._size = max(_LEAST_SIZE, len(expression))
        #: The verdict on every device, if the expression did not compile or has run away.
        self._refusal = ""
        try:
            root, reads = follow_device(rewrite.expand(library.parse(expression)))
            check_cost(root)
            self._program = library.Program(rewrite.guard(root), expression)
            self.reads, self._size = reads, max(self._size, self._program.size)
        except CelError as error:
            self._refusal = f"CEL compile error: {error}"

    def verdict(self, device: DeviceFacts) -> bool | str:
        """Return whether the device matches, or why that cannot be evaluated."""
        if self._refusal:
            return self._refusal
        seen = tuple([value_read(read, device) for read in self.reads])
        verdict = self._verdicts.get(seen)
        if verdict is None:
            verdict = self._evaluate(seen)
            self._remember(seen, verdict)
        return verdict

    def _evaluate(self, seen: tuple[Hashable, ...]) -> bool | str:
        try:
            device = device_variable(zip(self.reads, seen, strict=True))
            self.evaluations += 1
            return self._program.run({"device": device})
        except CelError as error:
            reason = f"CEL runtime error: {error}"
            if isinstance(error, RanAwayError):
                self._refusal = reason
            return reason

    def _remember(self, seen: tuple[Hashable, ...], verdict: bool | str) -> None:
        if self._values_held >= _MOST_VALUES:
            self._verdicts.clear()
            self._values_held = 0
        self._verdicts[seen] = verdict
        self._values_held += sum(len(v) + 1 if isinstance(v, frozenset) else 1 for v in seen)


#: The least recently used comes first.
_selectors: dict[str, Selector] = {}


def selector_for(expression: str) -> Selector:
    """Return the expression's selector, compiled now unless it was used lately."""
    selector = _selectors.pop(expression, None)
    if selector is None:
        selector = Selector(expression)
        size = selector._size + sum(each._size for each in _selectors.values())
        while _selectors and size > _CACHE_SIZE:
            size -= _selectors.pop(next(iter(_selectors)))._size
    _selectors[expression] = selector
    return selector
