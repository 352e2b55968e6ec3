"""Keeps a pod in the zone and region that its volumes' labels name."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from scheduler.framework.filter import Rejection
from scheduler.framework.queueing import QueueingHint
from scheduler.model.migration import BETA_REGION, BETA_ZONE, REGION, ZONE_SEPARATOR
from scheduler.model.mounts import ClaimUse
from scheduler.model.node import ZONE
from scheduler.model.pod import Pod
from scheduler.plugins.volumes.base import VolumeFilter, has_claims
from scheduler.plugins.volumes.facts import (
    MissingClaim,
    UnboundClaim,
    UnreachableVolume,
    UnusableClaim,
)
from scheduler.plugins.volumes.table import StorageChange
from scheduler.state.changes import Change, NodeChange
from scheduler.state.vectors import Mask

#: Each label, with the one that is read on a node that lacks it.
_LABELS = {BETA_ZONE: ZONE, BETA_REGION: REGION, ZONE: ZONE, REGION: REGION}


class VolumeZone(VolumeFilter):
    """A filter for volumes' zone labels. Like kube-scheduler's, it skips ephemeral volumes."""

    def pre_filter(self, pod: Pod) -> Rejection | None:
        for use in pod.spec.mounts.claims:
            if not use.ephemeral and (problem := self._problem(*use.key)):
                return Rejection(problem, None, None, partial(self._fact, use))
        return None

    def _fact(self, use: ClaimUse) -> object:
        if (claim := self.volumes.claims.get(use.key)) is None:
            return MissingClaim(use)
        return UnusableClaim(claim, "lost") if claim.bound else UnboundClaim(claim)

    def _problem(self, namespace: str, name: str) -> str | None:
        """Return why a claim is unusable. Other plugins report all but a missing volume first."""
        volumes = self.volumes
        claim = volumes.claims.get((namespace, name))
        if claim is None:
            return f'persistentvolumeclaim "{name}" not found'
        if claim.volume_name:
            found = claim.volume_name in volumes.volumes
            return None if found else f'persistentvolume "{claim.volume_name}" not found'
        if not claim.attributes.storage_class:
            return "PersistentVolumeClaim had no pv name and storageClass name"
        if claim.attributes.storage_class not in volumes.classes:
            return f'storageclass.storage.k8s.io "{claim.attributes.storage_class}" not found'
        return None if volumes.waits_for_a_node(claim) else "PersistentVolume had no name"

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        volumes = self.volumes
        for use in pod.spec.mounts.claims:
            claim = None if use.ephemeral else volumes.claims.get(use.key)
            volume = volumes.volumes.get(claim.volume_name) if claim else None
            for key in _LABELS:
                if claim and volume and key in volume.labels:
                    values = frozenset(volume.labels[key].split(ZONE_SEPARATOR))
                    if "" not in values:  # Such a label is ignored.
                        outside = self._outside(key, values)
                        fact = partial(UnreachableVolume, claim, volume, key)
                        yield Rejection("node(s) had no available volume zone", outside, None, fact)

    def _outside(self, key: str, values: frozenset[str]) -> Mask:
        nodes = self.cluster.nodes

        def compute() -> Mask:
            own, fallback = nodes.label(key), nodes.label(_LABELS[key])
            inside = np.where(own.filled, own.among(values), fallback.among(values))
            # A node with none of the labels passes: its cluster may have just the one zone.
            labelled: Mask = np.logical_or.reduce([nodes.label(each).filled for each in _LABELS])
            return labelled & ~inside

        return nodes.remember((self.name, key, values), compute)

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case NodeChange(_, node) if node and change.relabelled:
                return has_claims
            case StorageChange():
                return self.volumes.users_of(change)
        return None
