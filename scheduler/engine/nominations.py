"""Pods that wait for their victims to go. Their room is kept from less important pods."""

from collections.abc import Iterable

from msgspec.structs import replace

from scheduler.model.pod import Pod
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.nodes import NodeTable


class Nominations:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        #: Each as it would be on its node.
        self._by_uid: dict[str, Pod] = {}
        self._by_node: dict[str, dict[str, Pod]] = {}

    def node_of(self, uid: str) -> str:
        nominee = self._by_uid.get(uid)
        return nominee.node_name if nominee else ""

    def set(self, pod: Pod, node_name: str) -> PodChange | None:
        """An empty name clears the nomination. To other pods it is like a pod coming or going."""
        old = self._by_uid.pop(pod.uid, None)
        if old:
            del self._by_node[old.node_name][pod.uid]
            if not self._by_node[old.node_name]:
                del self._by_node[old.node_name]
        new = replace(pod, node_name=node_name) if node_name else None
        if new:
            self._by_uid[pod.uid] = self._by_node.setdefault(node_name, {})[pod.uid] = new
        if old is new or (old and new and old.weighs_the_same_as(new)):
            return None
        return PodChange(old, new)

    def rivals_of(self, pod: Pod) -> list[Pod]:
        return [
            nominee
            for nominee in self._by_uid.values()
            if nominee.spec.priority >= pod.spec.priority
            and nominee.uid != pod.uid
            and nominee.node_name in self._nodes.rows
        ]

    def touched_by(self, change: Change) -> Iterable[str]:
        """The UIDs of the pods whose plan this change may have ended, or fulfilled."""
        if not self._by_uid:
            return ()
        match change:
            case NodeChange(old, new):
                names, cause = {node.name for node in (old, new) if node}, None
            case PodChange(was, now):
                names = {pod.node_name for pod in (was, now) if pod}
                cause = next(pod.uid for pod in (was, now) if pod)
            case _:
                return ()
        return [uid for name in names for uid in self._by_node.get(name, ()) if uid != cause]
