"""What kubelets make of the pods that Berth sends them."""

from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster
from scheduler.state.lru import Lru

# A kubelet admits or rejects a pod within seconds.
_REMEMBERED = 10_000


class Admissions:
    """Only pods that were scheduled count. Anyone may create one on a node that cannot hold it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sent: Lru[str, bool] = Lru(_REMEMBERED)

    def sent(self, uid: str) -> None:
        self._sent.get(uid, lambda: True)

    def rejected(self, uid: str, node_name: str) -> None:
        row = self._cluster.nodes.rows.get(node_name)
        if self._sent.entries.pop(uid, False) and row is not None:
            self._cluster.rejections.add(row, self._cluster.clock())

    def notice(self, pod: Pod) -> None:
        """The first record with a start time shows that the kubelet has admitted the pod."""
        if pod.started is not None and self._sent.entries.pop(pod.uid, False):
            row = self._cluster.nodes.rows.get(pod.node_name)
            if row is not None:
                self._cluster.rejections.clear(row)
