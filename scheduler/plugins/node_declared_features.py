"""Keeps pods off nodes whose kubelet does not declare a feature that they need."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.queueing import QueueingHint
from scheduler.model.node import Node
from scheduler.model.node_features import HOST_NETWORK_USERS
from scheduler.model.pod import Pod
from scheduler.model.record import Record
from scheduler.state.changes import Change, NodeChange
from scheduler.state.column import Column
from scheduler.state.table import Table
from scheduler.state.vectors import Mask

_REASON = "node(s) didn't match Pod's required features"
#: The minor version from which kubelets declare a feature, if pods could need it earlier.
_DECLARED_FROM = {HOST_NETWORK_USERS: 36}


class UndeclaredFeature(Record, frozen=True):
    """The fact that a node's `status.declaredFeatures` lacks one that the pod needs."""

    feature: str


class DeclaredFeatureTable(Table):
    """Each node's `status.declaredFeatures`."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._declared: Column[tuple[str, ...]] = Column(0)

    def grow(self, size: int) -> None:
        self._declared.grow(size)

    def set_node(self, row: int, old: Node | None, new: Node | None) -> None:
        self._declared.set(row, new.declared_features or None if new else None)

    def lacking(self, feature: str) -> Mask:
        """Return a mask of the nodes that do not declare a feature."""
        return self._declared.map(lambda declared: feature not in (declared or ())) > 0


class NodeDeclaredFeatures(Filter):
    """A filter for the features that a node's kubelet declares."""

    tables = (DeclaredFeatureTable,)
    fields = ("node_features",)

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        for feature in pod.spec.node_features:
            if self.cluster.features.minor >= _DECLARED_FROM.get(feature, 0):
                lacking = self.cluster.table(DeclaredFeatureTable).lacking(feature)
                yield Rejection(_REASON, lacking, None, partial(UndeclaredFeature, feature))

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        if not (isinstance(change, NodeChange) and (node := change.new)):
            return None
        if change.old and change.old.declared_features == node.declared_features:
            return None
        passes = self.passes_on(node.name)
        return passes and (lambda pod: bool(pod.spec.node_features) and passes(pod))
