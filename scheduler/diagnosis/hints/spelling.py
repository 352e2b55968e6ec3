"""Finding what a name was meant to be, in bounded time."""

from collections.abc import Collection
from heapq import nsmallest

from scheduler.diagnosis.hints import well_known
from scheduler.diagnosis.hints.scene import Scene
from scheduler.diagnosis.typos import keys_for, typos_for

#: More names than this are generated ones, such as hostnames, and all resemble each other.
_MOST_KNOWN = 500
#: An edit distance is dear, so it is taken only for the names that pass a rough test best.
_SHORTLIST = 4
#: The rough test reads this much of a name's end.
_TELLING = 40


def correction(written: str, known: Collection[str]) -> str | None:
    """Return the known name that this one is a typo for, if any. A well-known name is no typo."""
    if written in well_known.NAMES:
        return None
    return next(iter(typos_for(written, _shortlist(written, known))), None)


def key_correction(scene: Scene, written: str) -> str | None:
    """Return the label key that was meant by one that no node has, if that can be told."""
    known: Collection[str] = scene.cluster.nodes.label_keys
    if scene.redact:
        # A bare `nodepool` is as likely the cluster's own key as a vendor's without its prefix.
        vendors = well_known.VENDOR_LABELS if "/" in written else ()
        known = well_known.KUBERNETES_LABELS.union(vendors)
    return next(iter(keys_for(written, _shortlist(written, known))), None)


def _shortlist(written: str, known: Collection[str]) -> list[str]:
    if len(known) > _MOST_KNOWN:
        return []
    pairs, stem = _pairs(written), _stem(written)
    return nsmallest(
        _SHORTLIST, known, key=lambda name: (_stem(name) != stem, len(pairs ^ _pairs(name)), name)
    )


def _stem(name: str) -> str:
    return name.rpartition("/")[2].casefold()


def _pairs(name: str) -> set[str]:
    name = f" {name[-_TELLING:].casefold()} "
    return {name[i : i + 2] for i in range(len(name) - 1)}
