"""Prefers the node where a pod strands the fewest accelerators. Berth's own.

Totals stay plain sums. On a node with accelerators only stated preferences and this score count,
and this score goes only to the most preferred of those nodes, so it never overturns a preference.
Nor does it go to a node that has all the other replicas of a service, if another will do.
"""

from itertools import islice

import numpy as np

from scheduler.framework.configuration import Profile
from scheduler.framework.plugin import MAX_SCORE, Plugin
from scheduler.model.pod import Pod
from scheduler.plugins.accelerator_packing.stranding import Stranding
from scheduler.state.cluster import Cluster
from scheduler.state.label_index import PodQuery
from scheduler.state.vectors import Indexes, Mask, Scores, Vector

#: The scores that say where a pod asks to be, or where it would fail.
PREFERENCES = (
    "TaintToleration",
    "NodeAffinity",
    "InterPodAffinity",
    "KubeletRejections",
    "StorageCapacity",
)
# Arbitrary. A real pod has one controller and a Service or two.
_SELECTORS_READ = 16


class AcceleratorPacking(Plugin):
    """Unlike a `Scorer` it needs the other scores, so the framework runs it last."""

    name = "AcceleratorPacking"

    def __init__(self, profile: Profile, cluster: Cluster) -> None:
        super().__init__(profile, cluster)
        self.stranding = Stranding(profile, cluster)

    @staticmethod
    def yields_to(scorer: str, pod: Pod) -> bool:
        """Whether a score tells what someone asked for, as against a scheduler's habit."""
        return scorer in PREFERENCES or (scorer == "PodTopologySpread" and bool(pod.spec.spread))

    def score(self, pod: Pod, rows: Indexes, equipped: Mask, others: dict[str, Scores]) -> Vector:
        """`equipped` marks the rows with accelerators, and `others` has the weighted scores."""
        preference, habit = np.zeros(len(rows)), np.zeros(len(rows))
        for name, scores in others.items():
            if self.yields_to(name, pod):
                preference += scores
            else:
                habit += scores
        preferred = preference == preference.max()
        if (shared := self.with_all_replicas(pod)) is not None:
            preferred = self._apart(preferred, shared[rows], rows, pod)
        if (preferred & ~equipped).any():
            return np.where(equipped, 0.0, MAX_SCORE)  # An ordinary node will do, and strands none.
        scores = np.zeros(len(rows))
        # Only ordinary nodes score by habit, which must not put them before the preferred ones.
        scores[preferred] = self._pack(pod, rows[preferred]) + habit.max()
        return scores

    def with_all_replicas(self, pod: Pod) -> Vector | None:
        """Count for each node the pod's Services and controller whose pods are all there.

        Nominated pods count, since replicas that preempt are all decided before any is bound.
        Return None if there is no such node, and for gangs and Jobs, which gain nothing by parting.
        """
        if pod.spec.group or pod.spec.can_end:
            return None
        shared: Vector | None = None
        for selector in islice(self.cluster.workloads.selectors_of(pod), _SELECTORS_READ):
            query = PodQuery(selector, frozenset([pod.namespace]), terminating_too=False)
            hosts = (self.cluster.pods.count(query) > 0) & self.cluster.nodes.present
            if np.count_nonzero(hosts) < 2 and (nominees := self.cluster.nominations.in_full):
                hosts |= self.cluster.nodes.named(
                    n.node_name for n in nominees.values() if query.matches(n)
                )
            if np.count_nonzero(hosts) == 1:
                shared = np.add(hosts, 0 if shared is None else shared, dtype=np.float64)
        return shared

    def _apart(self, preferred: Mask, shared: Vector, rows: Indexes, pod: Pod) -> Mask:
        """Narrow `preferred` to the nodes that part the replicas, sparing whole ones if it can."""
        apart: Mask = preferred & (shared == shared[preferred].min())
        if np.array_equal(apart, preferred):
            return preferred
        in_use = apart & ~self.stranding.whole(rows, pod.spec.priority)
        return in_use if in_use.any() else apart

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
