"""Telling a slip of the fingers from a different name."""

import re
from collections.abc import Iterable

_DIGITS = re.compile(r"\d+")


def slips(written: str, meant: str) -> int | None:
    """How many keystrokes apart two names are, or None if too many for one to be the other.

    A change of case, and a prefix before a slash that is missing or too many, count as one each.
    """
    if written == meant:
        return 0
    if not (written and meant):
        return None
    a, b = written.casefold(), meant.casefold()
    if a == b or (("/" in a) != ("/" in b) and a.rpartition("/")[2] == b.rpartition("/")[2]):
        return 1
    # Arbitrary: one slip in a short word, and up to three in a long label key.
    length = max(len(a), len(b))
    allowed = 0 if length < 3 else 1 if length < 6 else 2 if length < 20 else 3
    if abs(len(a) - len(b)) > allowed:
        return None
    distance = _distance(a, b)
    return distance if distance <= allowed else None


def closest(written: str, known: Iterable[str]) -> list[str]:
    """The other names that `written` may be a slip for, the likeliest first."""
    # The first letter is the one least often wrong: `sdd` is `ssd` rather than `hdd`.
    found = [(n, name[0] != written[0], name) for name in known if (n := slips(written, name))]
    return [name for *_, name in sorted(found)]


def siblings(one: str, other: str) -> bool:
    """Whether two names look like members of a series, as `zone-a` and `zone-b` or `r1` and `r2`.

    They are a keystroke apart, yet both are well spelt.
    """
    if one.casefold() == other.casefold():
        return False
    if _DIGITS.sub("0", one) == _DIGITS.sub("0", other):
        return True
    return one[:-1] == other[:-1] and not one[-2:-1].isalpha()


def _distance(a: str, b: str) -> int:
    """Insertions, deletions, replacements and swaps of neighbours."""
    # Node names are long and nearly alike, so what they share is most of the work.
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    while a and b and a[-1] == b[-1]:
        a, b = a[:-1], b[:-1]
    before: list[int] = []
    previous = list(range(len(b) + 1))
    for i, x in enumerate(a, start=1):
        current = [i]
        for j, y in enumerate(b, start=1):
            cost = min(previous[j] + 1, current[-1] + 1, previous[j - 1] + (x != y))
            if i > 1 and j > 1 and (x, y) == (b[j - 2], a[i - 2]):
                cost = min(cost, before[j - 2] + 1)
            current.append(cost)
        before, previous = previous, current
    return previous[-1]
