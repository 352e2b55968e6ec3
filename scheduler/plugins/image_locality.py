"""Prefers nodes that already hold the pod's images."""

import numpy as np

from scheduler.framework.score import MAX_SCORE, Scorer
from scheduler.model.pod import Pod
from scheduler.state.vectors import Indexes, Scores, Vector

_MIB = 1024 * 1024
_TOO_SMALL_TO_MATTER = 23 * _MIB
_FULL_MARKS_PER_IMAGE = 1000 * _MIB
#: The minor versions from which image volumes add to the sum, and to what full marks take.
_VOLUMES_SCORE, _VOLUMES_RAISE_CEILING = 36, 37


class ImageLocality(Scorer):
    """A score for the bytes of the pod's images that a node need not pull."""

    points = ("score",)
    preference = False

    def score(self, pod: Pod, rows: Indexes) -> Scores:
        images, minor, spec = self.cluster.images, self.cluster.features.minor, pod.spec
        wanted = spec.images + spec.volume_images if minor >= _VOLUMES_SCORE else spec.images
        held = [name for name in wanted if images.holders(name)]
        if not held:
            return 0
        saved = np.zeros(len(rows))
        for name in held:
            # A rare image counts for less, or its first holder would get every replica.
            spread = images.holders(name) / len(self.cluster.nodes)
            saved += np.floor(images.sizes(name)[rows] * spread)
        count = len(wanted if minor >= _VOLUMES_RAISE_CEILING else spec.images)
        low, high = _TOO_SMALL_TO_MATTER, _FULL_MARKS_PER_IMAGE * count
        scores: Vector = np.floor(MAX_SCORE * (saved.clip(low, high) - low) / (high - low))
        return scores
