"""Prefers nodes that already hold the pod's images."""

import numpy as np

from scheduler.framework.score import MAX_SCORE, Scorer
from scheduler.model.pod import Pod
from scheduler.state.vectors import Indexes, Scores, Vector

_MIB = 1024 * 1024
_TOO_SMALL_TO_MATTER = 23 * _MIB
_FULL_MARKS_PER_CONTAINER = 1000 * _MIB


class ImageLocality(Scorer):
    """A score for the bytes of the pod's images that a node need not pull."""

    points = ("score",)
    preference = False

    def score(self, pod: Pod, rows: Indexes) -> Scores:
        images = self.cluster.images
        held = [name for name in pod.spec.images if images.holders(name)]
        if not held:
            return 0
        saved = np.zeros(len(rows))
        for name in held:
            # A rare image counts for less, or its first holder would get every replica.
            spread = images.holders(name) / len(self.cluster.nodes)
            saved += np.floor(images.sizes(name)[rows] * spread)
        low, high = _TOO_SMALL_TO_MATTER, _FULL_MARKS_PER_CONTAINER * len(pod.spec.images)
        scores: Vector = np.floor(MAX_SCORE * (saved.clip(low, high) - low) / (high - low))
        return scores
