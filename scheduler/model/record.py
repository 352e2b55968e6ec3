"""What all records share."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import TypeVar, TypeVarTuple, cast
from weakref import WeakValueDictionary

import msgspec

from scheduler.model import limits

Labels = Mapping[str, str]
_T = TypeVar("_T", bound=Hashable)
_Parts = TypeVarTuple("_Parts")


class Record(msgspec.Struct, frozen=True, gc=False):
    """Immutable, compared by value, and free of cycles, so the garbage collector can skip it."""


class Rule(Record, frozen=True, cache_hash=True):
    """A record that serves as the key of a cache."""


class _Pool:
    """Bounded by size and not by count, since one rule may have thousands of terms."""

    #: Bytes of JSON. The objects take up to ten times as much. It keeps the rules of pods that are
    #: long gone until it is full, so a larger pool would look like a leak for a long time.
    _LIMIT = 1 << 18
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
#: Apart from the pool, which the 5,000 names of a large cluster would overflow.
shared_node_name = lru_cache(maxsize=8192)(str)


class _SharedLabels(dict[str, str]):
    """A plain dict cannot be referred to weakly."""

    __slots__ = ("__weakref__",)


#: By hash, since a key would keep a second copy alive.
_LABELS_IN_USE: WeakValueDictionary[int, _SharedLabels] = WeakValueDictionary()


def shared_labels(labels: Labels) -> Labels:
    """The copy that replicas hold between them, for as long as one of them is left."""
    if len(labels) > limits.LABELS.most:
        return labels
    digest = hash(tuple(labels.items()))
    known = _LABELS_IN_USE.get(digest)
    if known is None or known != labels:
        known = _SharedLabels({shared(key): shared(value) for key, value in labels.items()})
        _LABELS_IN_USE[digest] = known
    return known
