"""Which nodes can reach which storage."""

import numpy as np

from scheduler.model.node import Node
from scheduler.model.selectors import Topology
from scheduler.state.nodes import NodeTable
from scheduler.state.numbering import Numbering
from scheduler.state.selector_index import SelectorIndex
from scheduler.state.vectors import Indexes, Mask, Vector


class Reach:
    """Each distinct topology is a place, with an edge to every node in it.

    A mask for each would be quadratic where every node has its own disks. There are as few edges
    for 5,000 places of one node as for three zones.
    """

    def __init__(self, nodes: NodeTable) -> None:
        #: The two ends of each edge.
        self.places: Indexes = np.zeros(0, np.intp)
        self.rows: Indexes = np.zeros(0, np.intp)
        self._nodes = nodes
        self._numbering: Numbering[Topology] = Numbering()
        #: A place and the position of one of its terms.
        self._terms: SelectorIndex[tuple[int, int]] = SelectorIndex()

    @property
    def width(self) -> int:
        """The length of an array with one element a place."""
        return len(self._numbering.values)

    def acquire(self, topology: Topology) -> int:
        known = topology in self._numbering.numbers
        place = self._numbering.acquire(topology)
        if not known:
            for index, term in enumerate(topology):
                self._terms.add((place, index), term, None)
            self._link(np.array([place]), np.flatnonzero(self._nodes.within(topology)))
        return place

    def release(self, place: int) -> None:
        topology = self._numbering.values[place]
        self._numbering.release(place)
        if topology not in self._numbering.numbers:
            for index in range(len(topology)):
                self._terms.remove((place, index))
            self._keep(self.places != place)

    def relabel(self, row: int, node: Node | None) -> None:
        if not self._terms:
            return
        self._keep(self.rows != row)
        if node:
            places = {place for place, _ in self._terms.matching("", node.labels)}
            self._link(np.fromiter(places, np.intp), np.array([row]))

    def nodes_in(self, places: Indexes) -> Mask:
        wanted = np.zeros(self.width, np.bool_)
        wanted[places] = True
        nodes = np.zeros(self._nodes.size, np.bool_)
        nodes[self.rows[wanted[self.places]]] = True
        return nodes

    def most(self, places: Indexes, amounts: Vector) -> Vector:
        """Return for each node the largest of the amounts whose place it is in, or 0."""
        by_place, by_node = np.zeros(self.width), np.zeros(self._nodes.size)
        np.maximum.at(by_place, places, amounts)
        np.maximum.at(by_node, self.rows, by_place[self.places])
        return by_node

    def _link(self, places: Indexes, rows: Indexes) -> None:
        places, rows = np.broadcast_arrays(places, rows)
        self.places = np.concatenate([self.places, places])
        self.rows = np.concatenate([self.rows, rows])

    def _keep(self, edges: Mask) -> None:
        self.places, self.rows = self.places[edges], self.rows[edges]
