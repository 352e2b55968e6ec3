"""A bounded cache."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V")


class Lru(Generic[_K, _V]):
    """Unlike `functools.lru_cache`, it lets its owner keep the entries up to date."""

    def __init__(self, limit: int, on_evict: Callable[[_K], None] | None = None) -> None:
        self.entries: OrderedDict[_K, _V] = OrderedDict()
        self._limit = limit
        self._on_evict = on_evict

    def get(self, key: _K, compute: Callable[[], _V]) -> _V:
        try:
            self.entries.move_to_end(key)
        except KeyError:
            self.entries[key] = compute()
            if len(self.entries) > self._limit:
                self.drop(next(iter(self.entries)))
        return self.entries[key]

    def clear(self) -> None:
        for key in list(self.entries):
            self.drop(key)

    def drop(self, key: _K) -> None:
        del self.entries[key]
        if self._on_evict:
            self._on_evict(key)
