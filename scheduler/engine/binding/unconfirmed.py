"""Plugins' patches that the watch has yet to show."""

from collections.abc import Callable, Iterable

from scheduler.framework.reserve import Patch
from scheduler.model.record import ClusterObject, ObjectKey, key_of
from scheduler.state.changes import Change
from scheduler.state.cluster import Cluster


class UnconfirmedPatches:
    """The patches that are under way, whose edited records the cluster shows meanwhile.

    A patch carries the version of the record that it was made for. So any later record from the
    watch ends it: that shows the write, or proves that the write can never land. A patch does not
    end with its pod, for it may be under way.
    """

    def __init__(self, cluster: Cluster, on_change: Callable[[Change | None], None]) -> None:
        self._cluster, self._on_change = cluster, on_change
        self._patches: dict[ObjectKey, Patch] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._patches

    def add(self, patches: Iterable[Patch]) -> None:
        """Show patches that are about to be sent."""
        for patch in patches:
            self._patches[patch.key] = patch
            if patch.edited:
                self._on_change(self._cluster.update(patch.edited))

    def observe(self, record: ClusterObject) -> None:
        """Take in that the watch brought or deleted an object."""
        if self._patches:
            self._patches.pop(key_of(record), None)

    def refuse(self, patch: Patch) -> bool:
        """Undo a patch that will not be applied. Return False if it had ended already."""
        sent = self._patches.get(patch.key)
        if current := sent is not None and sent.resource_version == patch.resource_version:
            self._undo(patch.key)
        return current

    def undo_all(self) -> None:
        """Show every object as the watch last did."""
        for key in list(self._patches):
            self._undo(key)

    def _undo(self, key: ObjectKey) -> None:
        patch, cluster = self._patches.pop(key), self._cluster
        if patch.edited:
            stored = patch.stored
            self._on_change(cluster.update(stored) if stored else cluster.delete(patch.edited))
