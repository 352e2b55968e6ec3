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
                self._evict()
        return self.entries[key]

    def clear(self) -> None:
        while self.entries:
            self._evict()

    def _evict(self) -> None:
        key, _ = self.entries.popitem(last=False)
        if self._on_evict:
            self._on_evict(key)
