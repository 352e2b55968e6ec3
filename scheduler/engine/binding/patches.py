"""Volumes and claims as they will be once Berth's writes land."""

from collections.abc import Callable

from scheduler.model.mounts import ClaimKey
from scheduler.plugins.volumes.records import Claim, Volume
from scheduler.state.changes import Change
from scheduler.state.cluster import Cluster

#: A volume with its `claim_ref`, or a claim with its `selected_node`, at the version before.
Reservation = Claim | Volume
#: The key of either.
Key = ClaimKey | str


class Reservations:
    """The cluster holds the edited record, as it holds an assumed pod, so plugins need not know.

    The write carries the version of the record that was edited. So any later record from the
    watch ends the reservation: it shows the write, or proves that the write can never land. A
    reservation does not end with its pod, for its write may be under way.
    """

    def __init__(self, cluster: Cluster, on_change: Callable[[Change | None], None]) -> None:
        self._cluster, self._on_change = cluster, on_change
        self._stored: dict[Key, Reservation] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._stored

    def make(self, stored: Reservation, edited: Reservation) -> None:
        self._stored[stored.key] = stored
        self._on_change(self._cluster.update(edited))

    def overtaken(self, key: Key) -> None:
        """The watch has brought a later record, which the cluster now holds."""
        self._stored.pop(key, None)

    def release(self, edited: Reservation) -> bool:
        """Return whether that very reservation was still there."""
        stored = self._stored.get(edited.key)
        if stored is None or stored.resource_version != edited.resource_version:
            return False
        self._on_change(self._cluster.update(self._stored.pop(edited.key)))
        return True

    def release_all(self) -> None:
        for stored in list(self._stored.values()):
            self.release(stored)
