"""A property that many nodes share, such as a label's value or a set of taints."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from scheduler.state.numbering import Numbering
from scheduler.state.vectors import Indexes, Mask, Vector, padded

_T = TypeVar("_T", bound=Hashable)

#: The domain of the nodes that lack the property.
MISSING = 0


class Column(Generic[_T]):
    """One value for each node. Nodes with the same value form a domain, which has a number."""

    def __init__(self, size: int) -> None:
        self._numbering: Numbering[_T | None] = Numbering()
        self._numbering.acquire(None)
        #: How many nodes have the property.
        self.count = 0
        #: Each node's domain.
        self.domains: Indexes = np.zeros(size, np.intp)
        #: The nodes that have the property.
        self.filled: Mask = np.zeros(size, np.bool_)

    @property
    def width(self) -> int:
        """The length of an array that has one element for each domain."""
        return len(self._numbering.values)

    @property
    def values(self) -> list[_T]:
        """The distinct values that nodes have."""
        return cast("list[_T]", list(self._numbering.numbers)[1:])  # The first stands for none.

    def domains_of(self, nodes: Mask) -> Indexes:
        """Return the domains in which at least one of these nodes lies."""
        inside = nodes & self.filled
        if np.count_nonzero(inside) == self.count and len(self._numbering.numbers) == self.width:
            return np.arange(1, self.width)  # All of them, as is usual, and without counting.
        return np.flatnonzero(self.totals(inside))

    def values_on(self, nodes: Mask) -> list[_T]:
        """Return the distinct values that these nodes have."""
        domains = self.domains_of(nodes).tolist()
        return cast("list[_T]", [self._numbering.values[domain] for domain in domains])

    def grow(self, size: int) -> None:
        """Lengthen the arrays to `size` rows."""
        self.domains = padded(self.domains, size)
        self.filled = padded(self.filled, size)

    def set(self, row: int, value: _T | None) -> None:
        """Set a node's value, or with None remove it."""
        if (old := int(self.domains[row])) != MISSING:
            self._numbering.release(old)
            if self._numbering.values[old] not in self._numbering.numbers:
                self._numbering.values[old] = None  # `map` must not be asked about it again.
            self.count -= 1
        self.domains[row] = MISSING if value is None else self._numbering.acquire(value)
        self.filled[row] = value is not None
        self.count += value is not None

    def domain_of(self, value: _T) -> int:
        """Return the domain of the nodes with this value, or `MISSING` if none has it."""
        return self._numbering.numbers.get(value, MISSING)

    def value_of(self, domain: int) -> _T:
        """Return the value that the nodes of a domain have. It must not be `MISSING`."""
        return cast("_T", self._numbering.values[domain])

    def among(self, values: Iterable[_T]) -> Mask:
        """Return a mask of the nodes whose value is one of these."""
        wanted = np.zeros(self.width, np.bool_)
        wanted[[self.domain_of(value) for value in values]] = True
        wanted[MISSING] = False
        return wanted[self.domains]

    @overload
    def map(self, function: Callable[[_T | None], bool]) -> Mask: ...
    @overload
    def map(self, function: Callable[[_T | None], float]) -> Vector: ...

    def map(self, function: Callable[[_T | None], float]) -> NDArray[Any]:
        """Return `function` of each node's value, which is None where the node has none.

        It is called once for each distinct value. Booleans give a mask, and numbers a vector.
        """
        per_domain = np.array([function(value) for value in self._numbering.values])
        if per_domain.dtype.kind in "iu":  # Whole numbers are held as floats.
            per_domain = per_domain.astype(np.float64)
        result: NDArray[Any] = per_domain[self.domains]
        return result

    def totals(self, per_node: Vector | Mask, nodes: Mask | None = None) -> Vector:
        """Return each domain's sum of `per_node`, over `nodes` or else over all."""
        domains, counted = self.domains, per_node != 0
        if nodes is not None:
            counted &= nodes
        # Few nodes have a pod of any one app, and finding them is quicker than adding zeros.
        if len(rows := counted.nonzero()[0]) < len(domains) // 4 or nodes is not None:
            domains, per_node = domains.take(rows), per_node.take(rows)
        return np.bincount(domains, per_node, self.width).astype(np.float64, copy=False)

    def pooled(self, per_node: Vector) -> Vector:
        """Return for each node its domain's sum of `per_node`, or zero if it is in no domain."""
        if self.count == len(self._numbering.numbers) - 1:
            return per_node * self.filled  # A domain a node, as with the hostname.
        totals = self.totals(per_node)
        totals[MISSING] = 0
        return totals.take(self.domains)
