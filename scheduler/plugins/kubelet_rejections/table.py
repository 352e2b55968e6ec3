"""How many of Berth's pods in a row each node's kubelet has rejected."""

from typing import Any

import numpy as np

from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.record import Record
from scheduler.state.lru import Lru
from scheduler.state.table import Table
from scheduler.state.vectors import Vector, padded

# A kubelet admits or rejects a pod within seconds.
REMEMBERED = 10_000


class KubeletRejection(Record, frozen=True):
    """The fact that a kubelet failed a pod without running it, for a reason on its own node."""

    #: The pod's UID.
    key: str
    node_name: str


class RejectionTable(Table):
    """Each node's streak of rejections.

    Only pods that were scheduled count. Anyone may create one on a node that cannot hold it.
    """

    records = (KubeletRejection,)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        #: How many pods in a row each node has rejected, and when it last did.
        self.streak: Vector = np.zeros(0)
        self.latest: Vector = np.zeros(0)
        self._scheduled: Lru[str, bool] = Lru(REMEMBERED)

    def grow(self, size: int) -> None:
        self.streak, self.latest = padded(self.streak, size), padded(self.latest, size)

    def set(self, record: KubeletRejection, *, exists: bool) -> None:
        if (row := self._row_of(record.key, record.node_name)) is not None:
            self.streak[row] += 1
            self.latest[row] = self.clock()

    def set_node(self, row: int, old: Node | None, new: Node | None) -> None:
        if new is None:
            self.streak[row] = 0

    def scheduled(self, uid: str) -> None:
        self._scheduled.get(uid, lambda: True)

    def seen_bound(self, pod: Pod) -> None:
        # The first record with a start time shows that the kubelet has admitted the pod.
        if pod.started is not None and (row := self._row_of(pod.uid, pod.node_name)) is not None:
            self.streak[row] = 0

    def _row_of(self, uid: str, node_name: str) -> int | None:
        """Return the node's row if this is the kubelet's first word on a pod that was scheduled."""
        return self.nodes.rows.get(node_name) if self._scheduled.entries.pop(uid, False) else None
