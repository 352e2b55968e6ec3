"""The base classes of the model's records, and the sharing of equal values among replicas."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import NoReturn, Protocol, TypeVar, TypeVarTuple, cast
from weakref import WeakValueDictionary

import msgspec

from scheduler.model import limits

Labels = Mapping[str, str]
_T = TypeVar("_T", bound=Hashable)
_Parts = TypeVarTuple("_Parts")


class Record(msgspec.Struct, frozen=True, gc=False):
    """An immutable struct, compared by value. It has no cycles, so the collector skips it."""


class ClusterObject(Protocol):
    """The record of a whole Kubernetes object, as a watch brings it."""

    @property
    def key(self) -> Hashable:
        """What tells the object from others of its kind."""


#: A record's type and key, which tell an object from all others.
ObjectKey = tuple[type, Hashable]


def key_of(record: ClusterObject) -> ObjectKey:
    """Return what tells the object from all others, of any kind."""
    return type(record), record.key


class HashedRecord(Record, frozen=True, cache_hash=True):
    """A record that keeps its hash, for use as the key of a cache or an index."""


#: The size of `_Pool`, as JSON. The objects take up to ten times as much. It keeps the rules of
#: pods that are long gone until it is full, so a larger pool would long look like a leak.
POOL_BYTES = 1 << 18


class _Pool:
    """A cache of recent values, bounded by size since one rule may have thousands of terms."""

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
        """Return `share(function(*parts))`, cached. The function must read only `parts`."""
        text = msgspec.json.encode(parts)
        if (seen := self._values.get((function, text))) is not None:
            return cast("_T", seen)
        value = self.share(function(*parts))
        self._keep((function, text), value, len(text))
        return value

    def _keep(self, key: Hashable, value: Hashable, size: int) -> None:
        if self._bytes > POOL_BYTES:
            self._values.clear()
            self._bytes = 0
        self._values[key] = value
        self._bytes += size + self._OVERHEAD


_POOL = _Pool()
shared, derived = _POOL.share, _POOL.derive
#: Apart from the pool, which the 5,000 names of a large cluster would overflow.
shared_node_name = lru_cache(maxsize=8192)(str)


class FrozenLabels(dict[str, str]):
    """Labels that cannot be changed, since indexes rest on them and plugins are handed them."""

    __slots__ = ("__weakref__",)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("labels are read-only")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, str]]]:
        return type(self), (dict(self),)


#: By hash, since a key would keep a second copy alive.
_LABELS_IN_USE: WeakValueDictionary[int, FrozenLabels] = WeakValueDictionary()


def shared_labels(labels: Labels) -> Labels:
    """Return a read-only copy of the labels, which all pods that have the same ones share."""
    if len(labels) > limits.LABELS.most:
        return FrozenLabels(labels)
    digest = hash(tuple(labels.items()))
    known = _LABELS_IN_USE.get(digest)
    if known is None or known != labels:
        known = FrozenLabels({shared(key): shared(value) for key, value in labels.items()})
        _LABELS_IN_USE[digest] = known
    return known
