"""Telling a slip of the fingers from a different name."""

import re
from collections.abc import Collection
from os.path import commonprefix

_DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"[a-z]+")
_MOST_GUESSES = 2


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
    distance = _distance(a, b, allowed)
    return distance if distance <= allowed else None


def is_a_slip(written: str, meant: str) -> bool:
    """Another member of the same series is none: `zone-d` is not a slip for `zone-a`."""
    return bool(slips(written, meant)) and not siblings(written, meant)


def misspelt(written: str, meant: str) -> bool:
    """Stricter than `is_a_slip`, for when nothing else shows what was meant.

    Close as they are, `cpu-pool` and `gpu-pool` are two names, as are `xlarge` and `2xlarge`.
    """
    if slips(written, meant) is None or siblings(written, meant):
        return False
    if _DIGITS.findall(written) != _DIGITS.findall(meant):
        return False
    words = zip(_WORD.findall(written.lower()), _WORD.findall(meant.lower()), strict=False)
    return not any(len(a) == len(b) < 5 and sorted(a) != sorted(b) for a, b in words)


def typos_for(written: str, known: Collection[str]) -> list[str]:
    """The names that an unknown one may be a slip for, the likeliest first."""
    if written in known:
        return []
    # The first letter is the one least often wrong: `sdd` is `ssd` rather than `hdd`.
    found = [
        (slips(written, name), name[0] != written[0], name)
        for name in known
        if is_a_slip(written, name)
    ]
    return [name for *_, name in sorted(found)][:_MOST_GUESSES]


def keys_for(written: str, known: Collection[str]) -> list[str]:
    """Also under another prefix, as when `failure-domain.beta.kubernetes.io/zone` was retired."""
    if written in known:
        return []
    name = written.rpartition("/")[2]
    moved = sorted(key for key in known if key.rpartition("/")[2] == name)
    return list(dict.fromkeys([*typos_for(written, known), *moved]))[:_MOST_GUESSES]


def siblings(one: str, other: str) -> bool:
    """Whether two names look like members of a series, as `zone-a` and `zone-b` or `r1` and `r2`.

    They are a keystroke apart, yet both are well spelt.
    """
    if one.casefold() == other.casefold():
        return False
    if _DIGITS.sub("0", one) == _DIGITS.sub("0", other):
        return True
    return one[:-1] == other[:-1] and not one[-2:-1].isalpha()


def _distance(a: str, b: str, most: int) -> int:
    """Insertions, deletions, replacements and swaps of neighbours, or else more than `most`.

    Only the few edits that are allowed are tried, so that long names cost little more than short.
    """
    if abs(len(a) - len(b)) > most:
        return most + 1
    if a == b or not most:
        return int(a != b)
    shared = len(commonprefix([a, b]))  # noqa: RUF071
    a, b = a[shared:], b[shared:]
    rests = [(a[1:], b[1:]), (a[1:], b), (a, b[1:])]
    if a[:2] == b[1::-1]:
        rests.append((a[2:], b[2:]))
    return 1 + min(_distance(x, y, most - 1) for x, y in rests)
