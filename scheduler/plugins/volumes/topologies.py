"""Which nodes can reach which storage."""

import numpy as np

from scheduler.model.node import Node
from scheduler.model.selectors import Topology
from scheduler.state.nodes import NodeTable
from scheduler.state.numbering import Numbering
from scheduler.state.selector_index import SelectorIndex
from scheduler.state.vectors import Indexes, Mask, Vector


class TopologyIndex:
    """The distinct topologies of storage, each with a number and an edge to every node in it.

    A mask for each would be quadratic where every node has its own disks. There are as few edges
    for 5,000 topologies of one node as for three zones.
    """

    def __init__(self, nodes: NodeTable) -> None:
        #: The two ends of each edge: a topology's number, and a node's row.
        self.numbers: Indexes = np.zeros(0, np.intp)
        self.rows: Indexes = np.zeros(0, np.intp)
        self._nodes = nodes
        self._numbering: Numbering[Topology] = Numbering()
        #: A topology's number and the position of one of its terms.
        self.terms: SelectorIndex[tuple[int, int]] = SelectorIndex()

    @property
    def width(self) -> int:
        """The length of an array with one element a topology."""
        return len(self._numbering.values)

    def acquire(self, topology: Topology) -> int:
        """Return a topology's number, and count one more use of it."""
        known = topology in self._numbering.numbers
        number = self._numbering.acquire(topology)
        if not known:
            for index, term in enumerate(topology):
                self.terms.add((number, index), term, None)
            self._link(np.array([number]), np.flatnonzero(self._nodes.within(topology)))
        return number

    def release(self, number: int) -> None:
        """Count one use less, and forget the topology with its last."""
        topology = self._numbering.values[number]
        self._numbering.release(number)
        if topology not in self._numbering.numbers:
            for index in range(len(topology)):
                self.terms.remove((number, index))
            self._keep(self.numbers != number)

    def relabel(self, row: int, node: Node | None) -> None:
        """Redraw the edges of a node that has come, gone or changed its labels."""
        if not self.terms:
            return
        self._keep(self.rows != row)
        if node:
            numbers = {number for number, _ in self.terms.matching("", node.labels)}
            self._link(np.fromiter(numbers, np.intp), np.array([row]))

    def nodes_in(self, numbers: Indexes) -> Mask:
        """Return a mask of the nodes that are in any of these topologies."""
        wanted = np.zeros(self.width, np.bool_)
        wanted[numbers] = True
        nodes = np.zeros(self._nodes.size, np.bool_)
        nodes[self.rows[wanted[self.numbers]]] = True
        return nodes

    def most(self, numbers: Indexes, amounts: Vector) -> Vector:
        """Return for each node the largest of the amounts whose topology it is in, or 0."""
        by_place, by_node = np.zeros(self.width), np.zeros(self._nodes.size)
        np.maximum.at(by_place, numbers, amounts)
        np.maximum.at(by_node, self.rows, by_place[self.numbers])
        return by_node

    def _link(self, numbers: Indexes, rows: Indexes) -> None:
        numbers, rows = np.broadcast_arrays(numbers, rows)
        self.numbers = np.concatenate([self.numbers, numbers])
        self.rows = np.concatenate([self.rows, rows])

    def _keep(self, edges: Mask) -> None:
        self.numbers, self.rows = self.numbers[edges], self.rows[edges]
