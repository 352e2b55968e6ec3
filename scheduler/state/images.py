"""Which nodes already hold an image."""

from collections.abc import Mapping

import numpy as np

from scheduler.state.cleanup import remove_nested
from scheduler.state.lru import Lru
from scheduler.state.vectors import Vector

KEPT_IMAGES = 256


class ImageTable:
    """The container images on each node, with their sizes."""

    def __init__(self) -> None:
        self._size = 0
        self._holders: dict[str, dict[int, int]] = {}
        self._sizes: Lru[str, Vector] = Lru(KEPT_IMAGES)

    def grow(self, size: int) -> None:
        """Take in that per-node arrays now have `size` rows."""
        self._size = size
        self._sizes.clear()

    def set(self, row: int, old: Mapping[str, int], new: Mapping[str, int]) -> None:
        """Replace a node's images, which are sizes by name."""
        for name in old.keys() - new.keys():
            remove_nested(self._holders, name, row)
        for name, size in new.items():
            self._holders.setdefault(name, {})[row] = size
        for name in (*old, *new):
            if (sizes := self._sizes.entries.get(name)) is not None:
                sizes[row] = new.get(name, 0)

    def holders(self, name: str) -> int:
        """Return how many nodes have an image."""
        return len(self._holders.get(name, ()))

    def sizes(self, name: str) -> Vector:
        """Return an image's bytes on each node, zero where it is absent."""

        def build() -> Vector:
            holders = self._holders.get(name, {})
            sizes = np.zeros(self._size)
            sizes[list(holders)] = list(holders.values())
            return sizes

        return self._sizes.get(name, build)
