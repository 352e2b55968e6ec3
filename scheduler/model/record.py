"""What all records share."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import TypeVar, cast

import msgspec

Labels = Mapping[str, str]
_T = TypeVar("_T", bound=Hashable)


class Record(msgspec.Struct, frozen=True, gc=False):
    """Immutable, compared by value, and free of cycles, so the garbage collector can skip it."""


class Rule(Record, frozen=True, cache_hash=True):
    """A record that serves as the key of a cache."""


@lru_cache(maxsize=1 << 15, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value


def shared(value: _T) -> _T:
    """Return a recently seen equal of `value`, so that replicas hold one copy between them."""
    return cast("_T", _first_seen(value))


@lru_cache(maxsize=1 << 14)
def _labels(items: tuple[tuple[str, str], ...]) -> Labels:
    return {shared(key): shared(value) for key, value in items}


def shared_labels(labels: Labels) -> Labels:
    return _labels(tuple(labels.items()))
