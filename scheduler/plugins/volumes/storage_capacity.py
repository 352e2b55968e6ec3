"""Prefers the nodes that report storage for all of a pod's new volumes together. Berth's own.

`VolumeBinding` holds each claim against the report alone, as kube-scheduler does. If only the
first can then be provisioned, it ties the pod to a node where it will never start.
"""

from collections import defaultdict

import numpy as np

from scheduler.framework.score import MAX_SCORE, Scorer
from scheduler.model.pod import Pod
from scheduler.plugins.volumes.base import VolumePlugin
from scheduler.plugins.volumes.binding import VolumeBinding
from scheduler.state.vectors import Indexes, Vector


class StorageCapacity(VolumePlugin, Scorer):
    """A score of zero for the nodes that report too little storage for all of a pod's claims."""

    points = ("score",)
    weight = 100
    upstream = False

    def score(self, pod: Pod, rows: Indexes) -> Vector | None:
        if len(pod.spec.mounts.claims) < 2:
            return None
        volumes = self.volumes
        waiting = filter(volumes.waits_for_a_node, volumes.claims_of(pod))
        names = {claim.attributes.storage_class for claim in waiting}
        reported = {name for name in names if volumes.reports_capacity(volumes.classes[name])}
        if not reported:
            return None
        needed: dict[str, Vector] = defaultdict(lambda: np.zeros(len(rows)))
        for claim, found in VolumeBinding(self.profile, self.cluster).unbound(pod):
            if claim.attributes.storage_class in reported:
                needed[claim.attributes.storage_class] += float(claim.size) * ~found[rows]
        short = np.zeros(len(rows), np.bool_)
        for name, size in needed.items():
            short |= size > volumes.capacity_of(name)[rows]
        return np.where(short, 0.0, MAX_SCORE) if short.any() else None
