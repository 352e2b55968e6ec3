"""Regular expressions, run by RE2 within the evaluation's budget.

The library's own `matches` compiles a pattern of any size anew for each call, and has no `find`.
"""

import re
from functools import lru_cache
from typing import Any

from scheduler.plugins.dynamic_resources.cel.budget import Budget
from scheduler.plugins.dynamic_resources.cel.errors import CelError

_MOST_MEMORY = 32 * 1024
_REPEAT = re.compile(r"[{,]([0-9]{1,4})(?=[,}])")


def find_all(budget: Budget, text: str, pattern: str, most: int = -1) -> list[str]:
    """Return the first `most` matches of the pattern in the text, or all if that is negative."""
    if "\0" in text:
        # The library cuts a string from Python short at the first one.
        raise CelError("Berth does not match a string with a NUL character")
    compiled = _paid_for(budget, pattern)
    cost = 8000 + 15 * (len(text.encode()) + 1) * compiled.programsize
    found: list[str] = []
    at, last_end = 0, -1
    while at <= len(text) and len(found) != most:
        budget.spend(cost)
        if not (match := compiled.search(text, at)):
            break
        start, end = match.span()
        # Go skips an empty match that touches the one before it.
        if end != last_end:
            found.append(text[start:end])
        at, last_end = end + (start == end), end
    return found


def _paid_for(budget: Budget, pattern: str) -> Any:
    # A cached pattern is charged too, so that a verdict does not depend on the cache.
    if is_new := pattern not in budget.patterns:
        budget.patterns.add(pattern)
        budget.spend(40_000 + 1000 * len(pattern.encode()))
        # RE2 expands these before it checks its limit on memory.
        budget.spend(500 * sum(map(int, _REPEAT.findall(pattern))))
        budget.spend(300_000 * pattern.lower().count(r"\p"))
    compiled = _compile(pattern)
    if compiled is None:
        budget.spend()
    if not compiled:
        raise CelError("invalid regular expression")
    if is_new:
        budget.spend(compiled.programsize * (400 + compiled.programsize // 2))
    return compiled


@lru_cache(maxsize=128)
def _compile(pattern: str) -> Any:
    """Return the compiled pattern; None if it is too large; False if it is invalid."""
    import re2

    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _MOST_MEMORY, False, True
    try:
        # Go has no `\C`, which matches one byte.
        return r"\C" not in pattern.replace("\\\\", "") and re2.compile(pattern, options)
    except re2.error as error:
        return None if "pattern too large" in str(error) else False
