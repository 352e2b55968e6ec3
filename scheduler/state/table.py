"""The base of the tables that plugins keep beside the cluster's own."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.record import ObjectKey
from scheduler.state.changes import Change
from scheduler.state.nodes import NodeRows, NodeTable
from scheduler.state.nominations import Nomination
from scheduler.state.pods import PodTable

_T = TypeVar("_T")


class Table:
    """State that a plugin derives from the cluster. Override only the methods that it needs.

    All profiles share one instance. Only `Cluster` calls these methods, so a `Trial` undoes what
    they did by making the opposite change.
    """

    #: The types of record that `set` is given.
    records: ClassVar[tuple[type, ...]] = ()

    def __init__(
        self, nodes: NodeTable, pods: PodTable, rows: NodeRows, clock: Callable[[], float]
    ) -> None:
        self.nodes, self.pods, self.rows, self.clock = nodes, pods, rows, clock

    def attach(self, cluster: Any) -> None:
        """Take the `Cluster`, once it has all its tables, if this one reads others."""

    def observe(self, change: Change) -> None:
        """Take in a change to an object that is neither a node nor a pod, whoever keeps it."""

    def team_of(self, pod: Pod) -> str:
        """Return the team for which a pod is scheduled, or "". One table at most may say."""
        return ""

    def set(self, record: Any, *, exists: bool) -> Change | None:
        """Add, replace or delete a record of one of its types, and return what that changed."""

    def grow(self, size: int) -> None:
        """Lengthen every array that has an element for each node."""

    def set_node(self, row: int, old: Node | None, new: Node | None) -> None:
        """Take in a node that was added, changed or deleted."""

    def count_pod(self, pod: Pod, slot: int, row: int, sign: int) -> None:
        """Add a placed pod, or with a sign of -1 take it away."""

    def refresh_pod(self, pod: Pod, slot: int) -> None:
        """Take in a placed pod's newer record, which filters cannot tell from the last."""

    def count_nomination(self, uid: str, nomination: Nomination | None) -> None:
        """Take in a pod's nomination, or with None that it has none."""

    def set_pending(self, uid: str, pod: Pod | None) -> None:
        """Take in that one of Berth's pods waits for a node, or with None that it does no more."""

    def set_evicted(self, pod: Pod, *, evicted: bool) -> Change | None:
        """Take in that a pod is gone for another's sake, or is back. None if that is no matter.

        Objects that a controller frees once the pod is gone can then be counted on at once.
        """

    def seen_gone(self, pod: Pod) -> None:
        """Take in that the watch shows a pod deleted or finished. No trial does this."""

    def lingering(self) -> Iterable[Pod]:
        """Return the pods that have gone by themselves, whose objects are about to be freed."""
        return ()

    def waiting_for(self, change: Change) -> Iterable[str]:
        """Return the UIDs of the pending pods whose own objects changed."""
        return ()

    def scheduled(self, uid: str) -> None:
        """Take in that this replica or the leader has given a pod a node. No trial does this."""

    def seen_bound(self, pod: Pod) -> None:
        """Take in the watch's latest record of a pod that has a node. No trial does this."""

    def held_for(self, pod: Pod, row: int, taken: frozenset[ObjectKey]) -> Iterable[ObjectKey]:
        """Return the free objects to keep for a pod that is nominated to a row, none `taken`."""
        return ()

    def released(self, key: ObjectKey) -> Change | None:
        """Return the change with which to wake pods, once an object is no longer kept for one."""

    def users_of(self, change: Change) -> Callable[[Pod], bool] | None:
        """Return a test for the pods whose own objects changed, or None if no pod's did."""

    def references(self, record: Any) -> Iterable[ObjectKey]:
        """Return the keys of the other objects that a change to one of its records bears on."""
        return ()


def overriding(instances: Iterable[_T], method: Callable[..., object]) -> list[_T]:
    """Return those that override a base class's method. Calling the others would only cost time."""
    return [each for each in instances if getattr(type(each), method.__name__) is not method]
