"""Finding what a name was meant to be, in bounded time."""

from collections.abc import Collection
from heapq import nsmallest

from scheduler.advice.likeness import closest, siblings

#: More names than this are generated ones, such as hostnames, and all resemble each other.
_MOST_KNOWN = 500
#: An edit distance is dear, so it is taken only for the names that pass a rough test best.
_SHORTLIST = 4


def correction(written: str, known: Collection[str]) -> str | None:
    """Another member of the same series is no correction: `zone-d` is not a slip for `zone-a`."""
    if len(known) > _MOST_KNOWN:
        return None
    pairs, stem = _pairs(written), _stem(written)
    shortlist = nsmallest(
        _SHORTLIST, known, key=lambda name: (_stem(name) != stem, len(pairs ^ _pairs(name)), name)
    )
    return next(
        (n for n in closest(written, shortlist) if _stem(n) == stem or not siblings(written, n)),
        None,
    )


def _stem(name: str) -> str:
    return name.rpartition("/")[2].casefold()


def _pairs(name: str) -> set[str]:
    name = f" {name.casefold()} "
    return {name[i : i + 2] for i in range(len(name) - 1)}
