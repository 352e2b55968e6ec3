"""Deletes the claims that Berth made for the extended resources of pods which have finished.

The claim controller of Kubernetes 1.34 passes over a finished pod that has no `resourceClaims`, so
such a claim would hold its devices until the pod was deleted.
"""

import logging
from collections.abc import Collection
from functools import partial

import msgspec

from scheduler.kube.client.errors import ApiError
from scheduler.kube.writes.dispatch import Dispatcher, WriteKind
from scheduler.model import wire
from scheduler.model.kinds import POD
from scheduler.plugins.dynamic_resources.claims import ResourceClaim
from scheduler.plugins.dynamic_resources.kinds import CLAIMS
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.state.cluster import Cluster

logger = logging.getLogger(__name__)

#: Seconds before a claim is looked into again.
_AGAIN_AFTER = 30.0


class _Pod(wire.PodOutline, frozen=True):
    """A pod, of which only its scheduler and its phase matter."""

    status: wire.PodStatus = wire.PodStatus()


class FinishedClaims:
    """Looks into each extended claim whose pod the watch does not show."""

    def __init__(
        self, cluster: Cluster, dispatcher: Dispatcher, scheduler_names: Collection[str]
    ) -> None:
        self._cluster, self._dispatcher, self._names = cluster, dispatcher, scheduler_names
        #: By a claim's UID.
        self._due: dict[str, float] = {}

    def review(self) -> None:
        """Start on the claims that are due. The cluster must show no trial."""
        claims = self._cluster.table(DeviceTable).abandoned_extended_claims()
        now = self._cluster.clock()
        self._due = {each.uid: self._due.get(each.uid, now) for each in claims}
        for claim in (each for each in claims if self._due[each.uid] <= now):
            self._due[claim.uid] = now + _AGAIN_AFTER
            kind, request = WriteKind.RESOURCE_CLAIM, partial(self._delete_if_finished, claim)
            turn = self._dispatcher.in_turn(kind, claim.namespace, claim.uid, request)
            self._dispatcher.spawn(kind, turn)

    async def _delete_if_finished(self, claim: ResourceClaim) -> None:
        # The watch may only be late, or the pod may be another scheduler's that waits.
        path = f"{POD.path_in(claim.namespace)}/{claim.reserved_for[0].name}"
        try:
            pod = msgspec.json.decode(await self._dispatcher.client.get(path), type=_Pod)
            ours = (
                pod.metadata.uid == claim.controller_uid and pod.spec.scheduler_name in self._names
            )
            if ours and pod.status.phase in ("Succeeded", "Failed"):
                path = f"{CLAIMS.path_in(claim.namespace)}/{claim.name}"
                options = {"preconditions": {"uid": claim.uid}}
                await self._dispatcher.send(WriteKind.RESOURCE_CLAIM, "DELETE", path, options)
        except (ApiError, ValueError) as error:
            if getattr(error, "reason", "") != "NotFound":  # That is the garbage collector's.
                logger.warning("Cannot free %s in %s: %s", claim, claim.namespace, error)
