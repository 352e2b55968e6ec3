"""Regular expressions, run by RE2 within a budget.

The library's own `matches` compiles a pattern of any size anew for each call, and has no `find`.
"""

from functools import lru_cache
from typing import Any

from scheduler.plugins.dynamic_resources.cel.errors import CelError

_LONGEST = 4096
_MOST_MEMORY = 128 * 1024
#: About nanoseconds, for one evaluation.
_BUDGET = 4_000_000


class Patterns:
    """The pattern functions, with the work that they have done for the current evaluation.

    Once the budget is spent they find nothing, and the evaluation's result must be dropped.
    """

    def __init__(self) -> None:
        self._spent = 0
        self._paid_for: dict[str, Any] = {}

    @property
    def ran_away(self) -> bool:
        """Whether the budget is spent."""
        return self._spent > _BUDGET

    def reset(self) -> None:
        """Begin another evaluation."""
        self._spent = 0
        self._paid_for.clear()

    def matches(self, text: str, pattern: str) -> bool:
        """Return whether the pattern matches anywhere in the text."""
        return bool(self.find_all(text, pattern, 1))

    def find(self, text: str, pattern: str) -> str:
        """Return the first match, or an empty string."""
        return "".join(self.find_all(text, pattern, 1))

    def find_all(self, text: str, pattern: str, most: int = -1) -> list[str]:
        """Return the first `most` matches, or all if that is negative."""
        compiled, size = self._compiled(pattern), len(text.encode())
        found: list[str] = []
        at, last_end = 0, -1
        while compiled and at <= len(text) and len(found) != most:
            self._spent += 10_000 + 20 * (size + 1) * compiled.programsize
            if self.ran_away or not (match := compiled.search(text, at)):
                break
            start, end = match.span()
            # Go skips an empty match that touches the one before it.
            if end != last_end:
                found.append(text[start:end])
            at, last_end = end + (start == end), end
        return found

    def _compiled(self, pattern: str) -> Any:
        # Charged whether or not it is cached, so that a verdict does not depend on the cache.
        if pattern not in self._paid_for:
            unicode_classes = pattern.count(r"\p") + pattern.count(r"\P")
            self._spent += 20_000 + 300 * len(pattern) + 400_000 * unicode_classes
            if len(pattern) > _LONGEST or self.ran_away:
                self._spent += _BUDGET
                return None
            compiled = self._paid_for[pattern] = _compile(pattern)
            self._spent += (
                _BUDGET if compiled is None else 400 * getattr(compiled, "programsize", 0)
            )
        if self._paid_for[pattern] is False:
            raise CelError("invalid regular expression")
        return self._paid_for[pattern]


@lru_cache(maxsize=64)
def _compile(pattern: str) -> Any:
    """Return the compiled pattern; None if it is too large; False if it is invalid."""
    import re2

    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _MOST_MEMORY, False, True
    try:
        # `\C`, for one byte, is RE2's alone.
        return r"\C" not in pattern.replace("\\\\", "") and re2.compile(pattern, options)
    except re2.error as error:
        return None if "pattern too large" in str(error) else False
