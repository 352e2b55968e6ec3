"""What all records share."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import TypeVar, TypeVarTuple, cast

import msgspec

Labels = Mapping[str, str]
_T = TypeVar("_T", bound=Hashable)
_Parts = TypeVarTuple("_Parts")
_MOST_SHARED_LABELS = 32


class Record(msgspec.Struct, frozen=True, gc=False):
    """Immutable, compared by value, and free of cycles, so the garbage collector can skip it."""


class Rule(Record, frozen=True, cache_hash=True):
    """A record that serves as the key of a cache."""


class _Pool:
    """Bounded by size and not by count, since one rule may have thousands of terms."""

    #: Bytes of JSON. The objects take up to ten times as much.
    _LIMIT = 1 << 20
    _OVERHEAD = 32

    def __init__(self) -> None:
        self._values: dict[Hashable, Hashable] = {}
        self._bytes = 0

    def share(self, value: _T) -> _T:
        """Return a recently seen equal of `value`, so that replicas hold one copy between them."""
        if (seen := self._values.get((type(value), value))) is not None:
            return cast("_T", seen)
        self._keep((type(value), value), value, len(msgspec.json.encode(value)))
        return value

    def derive(self, function: Callable[[*_Parts], _T], *parts: *_Parts) -> _T:
        """`share(function(*parts))`, worked out once for all replicas. It reads only `parts`."""
        text = msgspec.json.encode(parts)
        if (seen := self._values.get((function, text))) is not None:
            return cast("_T", seen)
        value = self.share(function(*parts))
        self._keep((function, text), value, len(text))
        return value

    def _keep(self, key: Hashable, value: Hashable, size: int) -> None:
        if self._bytes > self._LIMIT:
            self._values.clear()
            self._bytes = 0
        self._values[key] = value
        self._bytes += size + self._OVERHEAD


_POOL = _Pool()
shared, derived = _POOL.share, _POOL.derive


@lru_cache(maxsize=1 << 14)
def _labels(items: tuple[tuple[str, str], ...]) -> Labels:
    return {shared(key): shared(value) for key, value in items}


def shared_labels(labels: Labels) -> Labels:
    return _labels(tuple(labels.items())) if len(labels) <= _MOST_SHARED_LABELS else labels
