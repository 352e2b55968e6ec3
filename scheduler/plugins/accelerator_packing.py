"""Prefers the node where a pod strands the fewest accelerators. Berth's own.

Totals stay plain sums. On a node with accelerators only stated preferences and this score count,
and this score goes only to the most preferred of those nodes, so it never overturns a preference.
"""

import numpy as np

from scheduler.model.config.settings import Profile
from scheduler.model.pod import Pod
from scheduler.plugins.plugin import MAX_SCORE, Plugin
from scheduler.state.cluster import Cluster
from scheduler.state.stranding import Stranding
from scheduler.state.vectors import Indexes, Mask, Scores, Vector

_PREFERENCES = ("TaintToleration", "NodeAffinity", "InterPodAffinity", "KubeletRejections")


class AcceleratorPacking(Plugin):
    """Unlike a `Scorer` it needs the other scores, so the framework runs it last."""

    name = "AcceleratorPacking"

    def __init__(self, profile: Profile, cluster: Cluster) -> None:
        super().__init__(profile, cluster)
        self.stranding = Stranding(profile, cluster)

    @staticmethod
    def yields_to(scorer: str, pod: Pod) -> bool:
        """Whether a score tells what someone asked for, as against a scheduler's habit."""
        return scorer in _PREFERENCES or (scorer == "PodTopologySpread" and bool(pod.spec.spread))

    def score(self, pod: Pod, rows: Indexes, equipped: Mask, others: dict[str, Scores]) -> Vector:
        """`equipped` marks the rows with accelerators, and `others` has the weighted scores."""
        preference, habit = np.zeros(len(rows)), np.zeros(len(rows))
        for name, scores in others.items():
            if self.yields_to(name, pod):
                preference += scores
            else:
                habit += scores
        preferred = preference == preference.max()
        if (preferred & ~equipped).any():
            return np.where(equipped, 0.0, MAX_SCORE)  # An ordinary node will do, and strands none.
        scores = np.zeros(len(rows))
        # Only ordinary nodes score by habit, which must not put them before the preferred ones.
        scores[preferred] = self._pack(pod, rows[preferred]) + habit.max()
        return scores

    def _pack(self, pod: Pod, rows: Indexes) -> Vector:
        loss = self.stranding.loss(pod.spec, rows)
        least, most = loss.min(), loss.max()
        scores: Vector = np.floor((MAX_SCORE - 1) * ((most - loss) / (most - least or 1)))
        best = np.flatnonzero(loss == least)
        scores[best] = MAX_SCORE - 1
        # Among equals take the fullest, which keeps nodes whole for bigger pods than any yet seen.
        free = self.stranding.free(rows[best], pod.spec.priority)
        scores[best[free == free.min()]] = MAX_SCORE
        return scores
