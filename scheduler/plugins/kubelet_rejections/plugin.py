"""Steers pods away from a node whose kubelet keeps rejecting them. Berth's own.

A rejected pod frees its room at once, so a node with a dead GPU stays the emptiest and would
draw every replacement too.
"""

import numpy as np

from scheduler.framework.configuration import RejectionArgs
from scheduler.framework.plugin import MAX_SCORE, Scorer
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Indexes, Mask, Vector


class KubeletRejections(Scorer):
    name = "KubeletRejections"

    def score(self, pod: Pod, rows: Indexes) -> Vector | None:
        if not self.cluster.rejections.streak.max():
            return None
        avoided = avoided_nodes(self.cluster, self.profile.kubelet_rejections)
        # When most nodes reject pods, the pods are at fault, and the few others would get them all.
        if not 0 < np.count_nonzero(avoided[rows]) <= len(rows) / 2:
            return None
        return np.where(avoided[rows], 0.0, MAX_SCORE)


def avoided_nodes(cluster: Cluster, args: RejectionArgs) -> Mask:
    rejections = cluster.rejections
    recent = rejections.latest > cluster.clock() - args.avoid_seconds
    return (rejections.streak >= args.threshold) & recent
