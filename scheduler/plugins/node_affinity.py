"""`nodeSelector`, node affinity, and the affinity that a profile adds to every pod."""

from collections.abc import Hashable, Iterator

import numpy as np

from scheduler.framework.plugin import Filter, Hint, PluginError, Rejection, Scorer, share_of_best
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, NodeChange
from scheduler.state.vectors import Indexes, Vector


class NodeAffinity(Filter, Scorer):
    name = "NodeAffinity"

    def pre_filter(self, pod: Pod) -> Rejection | None:
        """Where every term names its nodes, as a DaemonSet's do, the others are not looked at."""
        terms = pod.spec.node_affinity.required
        if not terms or any(term.only_names is None for term in terms):
            return None
        names = [name for term in terms for name in term.only_names or ()]
        if not names:
            return Rejection("pod affinity terms conflict", None)
        others = ~self.cluster.nodes.named(names)
        return Rejection("node(s) didn't satisfy plugin(s) [NodeAffinity]", others)

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        nodes, spec = self.cluster.nodes, pod.spec
        if (enforced := self.profile.added_affinity.required) is not None:
            outside = ~nodes.matching_any(enforced)
            yield Rejection("node(s) didn't match scheduler-enforced node affinity", outside)
        if spec.picks_nodes:
            unselected = ~nodes.selected_by(spec)
            yield Rejection("node(s) didn't match Pod's node affinity/selector", unselected)

    def concerns(self, pod: Pod) -> Hashable:
        return pod.spec.node_selector, pod.spec.node_affinity

    def hint(self, change: Change) -> Hint | None:
        if not (isinstance(change, NodeChange) and change.new and change.relabelled):
            return None
        # The change has emptied the cache of masks, and one node does not call for new ones.
        node, enforced = change.new, self.profile.added_affinity.required
        if enforced is not None and not any(t.matches(node.name, node.labels) for t in enforced):
            return None
        return lambda pod: pod.spec.selects(node)

    def score(self, pod: Pod, rows: Indexes) -> Vector | None:
        own = pod.spec.node_affinity.preferred
        for index, (_, term) in enumerate(own):
            if term.problem:
                raise PluginError(
                    "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution"
                    f"[{index}].preference.{term.problem}"
                )
        preferred = own + self.profile.added_affinity.preferred
        if not preferred:
            return None
        nodes = self.cluster.nodes

        def sum_weights() -> Vector:
            weights = np.zeros(nodes.size)
            for weight, term in preferred:
                weights += weight * nodes.matching_any((term,))
            return weights

        return share_of_best(nodes.remember((self.name, preferred), sum_weights)[rows])
