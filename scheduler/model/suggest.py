"""Guessing what a misspelt name was meant to be."""

from collections.abc import Iterable
from difflib import get_close_matches

# Arbitrary. It lets through a slip or two in a short word, and few unrelated words.
_SIMILARITY = 0.75


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence to append to an error, ` Did you mean "x"?`, or "" if nothing is close."""
    by_folded = {name.casefold(): name for name in known}
    closest = get_close_matches(word.casefold(), by_folded, n=1, cutoff=_SIMILARITY)
    return f' Did you mean "{by_folded[closest[0]]}"?' if closest else ""
