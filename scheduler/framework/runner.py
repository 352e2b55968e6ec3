"""One profile's plugins, run over the cluster."""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from scheduler.engine.other_schedulers import OtherSchedulers
from scheduler.framework.configuration import Profile
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.plugin import Filter, Scorer
from scheduler.model.pod import Pod
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.plugins.inter_pod_affinity import InterPodAffinity
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.registry import PLUGINS
from scheduler.plugins.unevaluated import UnevaluatedFields
from scheduler.plugins.volumes.binding import Choice, VolumeBinding
from scheduler.state.cluster import Cluster
from scheduler.state.trial import Trial
from scheduler.state.vectors import Indexes, Scores


class Framework:
    def __init__(
        self, profile: Profile, cluster: Cluster, others: OtherSchedulers | None = None
    ) -> None:
        self.profile = profile
        self.cluster = cluster
        #: Only a running engine follows the pods that wait for other schedulers.
        self.others = others
        self.filters: list[Filter] = [
            UnevaluatedFields(profile, cluster),
            *(cast("Filter", PLUGINS[name](profile, cluster)) for name in profile.filters),
        ]
        self.pod_affinity = next((p for p in self.filters if isinstance(p, InterPodAffinity)), None)
        self.resources_fit = next(
            (p for p in self.filters if isinstance(p, NodeResourcesFit)), None
        )
        self._volume_binding = next((p for p in self.filters if isinstance(p, VolumeBinding)), None)
        self._scorers = [
            (cast("Scorer", PLUGINS[name](profile, cluster)), weight)
            for name, weight in profile.scorers
            if name != AcceleratorPacking.name
        ]
        self._packing_weight = dict(profile.scorers).get(AcceleratorPacking.name, 0)
        self.packing = AcceleratorPacking(profile, cluster) if self._packing_weight else None

    def evaluate(self, pod: Pod) -> Evaluation:
        evaluation = self.filter(pod)
        self.score(pod, evaluation)
        return evaluation

    def filter(self, pod: Pod, rivals: Sequence[Pod] = ()) -> Evaluation:
        """A node must pass both with and without `rivals`, since they may never arrive."""
        if rivals:
            without = self.filter(pod)
            with Trial(self.cluster) as trial:
                trial.land(rivals)
                return self.filter(pod).followed_by(without)
        # The first filter refuses a pod that is past a limit, which is to cost the others nothing.
        filters = self.filters[:1] if pod.spec.refusal else self.filters
        rejections = [(p, found) for p in filters if (found := p.pre_filter(pod))]
        rejections += [(p, found) for p in filters for found in p.filter(pod)]
        rejected = ~self.cluster.nodes.present
        for _, rejection in rejections:
            rejected |= True if rejection.nodes is None else rejection.nodes
        return Evaluation(self.cluster.nodes, rejections, (~rejected).nonzero()[0])

    def rivals_of(self, pod: Pod) -> list[Pod]:
        """The nominated pods that stand in the pod's way by more than their requests."""
        in_full = self.cluster.nominations.in_full.values()
        nominees = [n for n in in_full if n.spec.priority >= pod.spec.priority]
        if not nominees or pod.spec.refusal:
            return []
        tests = filter(None, (plugin.minds(pod) for plugin in self.filters))
        minded = {nominee.uid for test in tests for nominee in filter(test, nominees)}
        return [n for n in nominees if n.uid in minded and n.node_name in self.cluster.nodes.rows]

    def choose_volumes(self, pod: Pod, node_name: str) -> list[Choice]:
        """What must come true before the pod is bound there. Nothing, if its claims are bound."""
        if not (self._volume_binding and pod.spec.mounts.claims):
            return []
        choices = self._volume_binding.choose(pod, self.cluster.nodes.rows[node_name])
        return [] if all(choice.claim.bound for choice in choices) else choices

    def score(self, pod: Pod, evaluation: Evaluation) -> None:
        rows, packing = evaluation.rows, self.packing
        if len(rows) < 2:
            return
        if packing is None or (equipped := packing.stranding.equipped(rows)) is None:
            evaluation.scores = _weighted(self._scorers, pod, rows)
            return
        # On nodes with accelerators, packing takes the place of the scores that would undo it.
        replaced = [p.name for p, _ in self._scorers if not packing.yields_to(p.name, pod)]
        needless = replaced if equipped.all() else ()
        scores = _weighted(
            (each for each in self._scorers if each[0].name not in needless), pod, rows
        )
        scores |= {n: np.where(equipped, 0.0, scores[n]) for n in replaced if n in scores}
        scores[packing.name] = packing.score(pod, rows, equipped, scores) * self._packing_weight
        evaluation.scores = scores


def _weighted(scorers: Iterable[tuple[Scorer, int]], pod: Pod, rows: Indexes) -> dict[str, Scores]:
    return {
        plugin.name: scores if weight == 1 else scores * weight
        for plugin, weight in scorers
        if (scores := plugin.score(pod, rows)) is not None
    }
