"""Finding what a name was meant to be, in bounded time."""

from collections.abc import Collection
from heapq import nsmallest

from msgspec.structs import replace

from scheduler.diagnosis import well_known
from scheduler.diagnosis.typos import edit_distance, keys_for, typos_for
from scheduler.model.selectors import Requirement, Selector
from scheduler.state.nodes import NodeTable
from scheduler.state.vectors import Mask

#: More names than this are generated ones, such as hostnames, and all resemble each other.
_MOST_KNOWN = 500
#: Arbitrary: how many of the nearest names get the slower test of whether they are a typo apart.
_SHORTLIST = 16
#: Arbitrary: how many of a requirement's values are corrected.
MOST_VALUES = 4


def correction(written: str, known: Collection[str]) -> str | None:
    """Return the known name that this one is a typo for, if any. A well-known name is no typo."""
    if written in well_known.NAMES:
        return None
    return next(iter(typos_for(written, _shortlist(written, known))), None)


def key_correction(nodes: NodeTable, written: str, *, redact: bool) -> str | None:
    """Return the label key that was meant by one that no node has, if that can be told."""
    known: Collection[str] = nodes.label_keys
    if redact:
        # A bare `nodepool` is as likely the cluster's own key as a vendor's without its prefix.
        vendors = well_known.VENDOR_LABELS if "/" in written else ()
        known = well_known.KUBERNETES_LABELS.union(vendors)
    return next(iter(keys_for(written, _shortlist(written, known))), None)


def corrected(nodes: NodeTable, wanted: Requirement, *, redact: bool) -> Requirement | None:
    """Return the requirement with a typo in its key or value put right, if some node then meets it.

    With `redact` it goes by well-known names alone, whatever the nodes have.
    """
    key = wanted.key
    if key not in nodes.label_keys:
        key = key_correction(nodes, key, redact=redact) or key
    better = replace(wanted, key=key)
    if wanted.operator == "In" and (redact or not nodes_meeting(nodes, better).any()):
        known = well_known.VALUES.get(key, ()) if redact else nodes.label(key).values
        found = (
            well_known.ALIASES.get((key, value)) or correction(value, known)
            for value in sorted(wanted.values)[:MOST_VALUES]
        )
        better = replace(better, values=frozenset(filter(None, found)) or wanted.values)
    return better if better != wanted and (redact or nodes_meeting(nodes, better).any()) else None


def nodes_meeting(nodes: NodeTable, requirement: Requirement) -> Mask:
    """Return a mask of the nodes whose labels meet one requirement."""
    return nodes.matching(Selector(frozenset([requirement])))


def _shortlist(written: str, known: Collection[str]) -> list[str]:
    stem, folded = _stem(written), written.casefold()

    def rank(name: str) -> tuple[bool, int, str]:
        return _stem(name) != stem, edit_distance(folded, name.casefold(), 3), name

    return nsmallest(_SHORTLIST, known, key=rank) if len(known) <= _MOST_KNOWN else []


def _stem(name: str) -> str:
    return name.rpartition("/")[2].casefold()
