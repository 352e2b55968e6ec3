"""A bounded cache."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import msgspec

_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V")


class Lru(Generic[_K, _V]):
    """A least-recently-used cache whose owner can update the entries, unlike `lru_cache`."""

    def __init__(self, limit: int, on_evict: Callable[[_K], None] | None = None) -> None:
        self.entries: OrderedDict[_K, _V] = OrderedDict()
        self._limit = limit
        self._on_evict = on_evict

    def get(self, key: _K, compute: Callable[[], _V]) -> _V:
        """Return the value for a key, computing and storing it if there is none."""
        try:
            self.entries.move_to_end(key)
        except KeyError:
            self.entries[key] = compute()
            self._added(key)
        return self.entries[key]

    def _added(self, key: _K) -> None:
        if len(self.entries) > self._limit:
            self.drop(next(iter(self.entries)))

    def clear(self) -> None:
        """Drop every entry."""
        for key in list(self.entries):
            self.drop(key)

    def drop(self, key: _K) -> None:
        """Remove an entry, and tell `on_evict`."""
        del self.entries[key]
        if self._on_evict:
            self._on_evict(key)


class RuleLru(Lru[_K, _V]):
    """An `Lru` that is also bounded by the size of its keys, which are tenants' rules."""

    #: Bytes of JSON. The objects take up to ten times as much.
    MOST_BYTES = 2 << 20
    _ENCODER = msgspec.json.Encoder(enc_hook=lambda _: None)

    def __init__(self, limit: int, on_evict: Callable[[_K], None] | None = None) -> None:
        super().__init__(limit, on_evict)
        self._sizes: dict[_K, int] = {}
        self._bytes = 0

    def _added(self, key: _K) -> None:
        self._sizes[key] = len(self._ENCODER.encode(key))
        self._bytes += self._sizes[key]
        while self._bytes > self.MOST_BYTES and len(self.entries) > 1:
            self.drop(next(iter(self.entries)))
        super()._added(key)

    def drop(self, key: _K) -> None:
        self._bytes -= self._sizes.pop(key)
        super().drop(key)
