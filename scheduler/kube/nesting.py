"""Reading JSON that is nested too deeply for the decoder.

The API server stores `managedFields` up to 10,000 levels deep, and anyone who may create a pod
may set them. Even skipping such a field overflows the decoder, and would fail a whole page.
"""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

# Far below the decoder's limit, and far beyond any field that scheduling reads.
_DEPTH = 64
_UP_TO_A_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+([{}\[\]])')
_T = TypeVar("_T")


def decode_any_depth(decode: Callable[[bytes | msgspec.Raw], _T], data: bytes | msgspec.Raw) -> _T:
    try:
        return decode(data)
    except RecursionError:
        return decode(_pruned(bytes(data)))


def _pruned(data: bytes) -> bytes:
    """Empty every object and array at `_DEPTH`."""
    kept = []
    depth = start = position = 0
    while match := _UP_TO_A_BRACKET.match(data, position):
        position = match.end()
        if match[1] in b"{[":
            depth += 1
            if depth == _DEPTH:
                kept.append(data[start:position])
        else:
            if depth == _DEPTH:
                start = position - 1
            depth -= 1
    # A reply that breaks off in the depths stays unfinished, and fails as any truncated one does.
    return b"".join(kept) + (data[start:] if depth < _DEPTH else b"")
