"""Everything that keeps a pod off each node. The engine says whether; this says why."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from scheduler.explain import labels, neighbours, room, spread, storage, tolerations
from scheduler.explain.blocker import Blocker
from scheduler.framework.filter import Filter
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.lru import Lru
from scheduler.state.trial import Trial
from scheduler.state.vectors import Mask

_PARTICULARS: dict[str, Callable[[Filter, Pod], Iterator[Blocker]]] = {
    "NodeUnschedulable": tolerations.node_unschedulable,
    "NodeName": labels.node_name,
    "TaintToleration": tolerations.taint_toleration,
    "NodeAffinity": labels.node_affinity,
    "NodePorts": room.node_ports,
    "NodeResourcesFit": room.node_resources_fit,
    "VolumeRestrictions": storage.volume_restrictions,
    "NodeVolumeLimits": storage.node_volume_limits,
    "VolumeBinding": storage.volume_binding,
    "VolumeZone": storage.volume_zone,
    "PodTopologySpread": spread.pod_topology_spread,
    "InterPodAffinity": neighbours.inter_pod_affinity,
}
#: These read only nodes' labels and taints, so what they say of one pod holds for the next.
_OF_NODES_ALONE = ("TaintToleration", "NodeAffinity")
_KEPT_ANSWERS = 64


def blockers_by(plugin: Filter, pod: Pod) -> list[Blocker]:
    """One plugin's blockers, each cut down to the nodes that exist."""
    present = plugin.cluster.nodes.present
    blockers = (
        blocker if blocker.nodes is None else blocker._replace(nodes=blocker.nodes & present)
        for blocker in _PARTICULARS.get(plugin.name, _in_its_own_words)(plugin, pod)
    )
    return [blocker for blocker in blockers if blocker.nodes is None or blocker.nodes.any()]


def _in_its_own_words(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    for rejection in filter(None, (plugin.pre_filter(pod), *plugin.filter(pod))):
        yield Blocker(rejection.reason, rejection.reason, rejection.mask)


class BlockerSearch:
    """Good for as long as the nodes stay as they are."""

    def __init__(self) -> None:
        self._kept: Lru[Hashable, list[Blocker]] = Lru(_KEPT_ANSWERS)

    def find(self, framework: Framework, pod: Pod) -> list[Blocker]:
        """As in a real attempt, a node must pass both with and without nominated pods."""
        with Trial(framework.cluster) as trial:
            trial.withdraw_nomination(pod.uid)
            blockers = self._of_every_plugin(framework, pod)
            if rivals := framework.nominated_pods_for(pod):
                trial.add_nominated(rivals)
                blockers += self._of_every_plugin(framework, pod)
        return list(_without_repeats(blockers))

    def _of_every_plugin(self, framework: Framework, pod: Pod) -> list[Blocker]:
        return [blocker for plugin in framework.filters for blocker in self._of(plugin, pod)]

    def _of(self, plugin: Filter, pod: Pod) -> list[Blocker]:
        if plugin.name not in _OF_NODES_ALONE:
            return blockers_by(plugin, pod)
        # A node that was added in a trial leaves the columns longer.
        key = plugin, plugin.signature(pod), plugin.cluster.nodes.size
        return self._kept.get(key, lambda: blockers_by(plugin, pod))


def _without_repeats(blockers: Iterable[Blocker]) -> Iterator[Blocker]:
    """No node hears of one rule twice."""
    told: dict[str, Mask | None] = {}
    for blocker in blockers:
        if blocker.rule not in told:
            told[blocker.rule] = blocker.nodes
            yield blocker
        elif (earlier := told[blocker.rule]) is not None:
            told[blocker.rule] = None if blocker.nodes is None else blocker.nodes | earlier
            rest = None if blocker.nodes is None else blocker.nodes & ~earlier
            if rest is None or rest.any():
                yield blocker._replace(nodes=rest)
