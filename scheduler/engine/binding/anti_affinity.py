"""Required anti-affinity and spread between Berth's pods and those that wait for another scheduler.

Such pods may want none of the same room, and still must not be placed at the same moment: neither
scheduler would see the other's choice.
"""

from collections.abc import Iterable, Iterator, Sequence

from scheduler.framework.faults import surviving
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster

#: By UID, some pods that wait for other schedulers, and the topology keys of the rules about each.
Distances = dict[str, set[str]]


def distances_to(theirs: Sequence[Pod], ours: Iterable[tuple[Pod, Framework]]) -> Distances:
    """Those of `theirs` that a rule of either side may keep apart from one of `ours`."""
    found: Distances = {}
    for pod, framework in ours:
        own_keys = set(_topology_keys(pod))
        for plugin in (each for each in framework.filters if each.spans_nodes):
            with surviving(f"{plugin.name}.affected_by_nominated"):
                matters = plugin.affected_by_nominated(pod)
                for other in filter(matters, theirs) if matters else ():
                    if keys := own_keys.union(_topology_keys(other)):
                        found.setdefault(other.uid, set()).update(keys)
    return found


def came_near(cluster: Cluster, distances: Distances, node_names: Iterable[str]) -> bool:
    """Whether one of those pods has been placed in a topology domain of one of these nodes."""
    nodes, taken = cluster.nodes, set[tuple[str, str]]()
    for other in filter(None, map(cluster.pods.get, distances)):
        if (row := nodes.rows.get(other.node_name)) is not None:
            labels = nodes.by_row[row].labels
            taken |= {(key, labels[key]) for key in distances[other.uid] & labels.keys()}
    rows = (nodes.rows[name] for name in node_names if name in nodes.rows)
    return bool(taken) and any(not taken.isdisjoint(nodes.by_row[r].labels.items()) for r in rows)


def _topology_keys(pod: Pod) -> Iterator[str]:
    yield from (term.topology_key for term in pod.spec.pod_affinity.forbidden)
    yield from (each.topology_key for each in pod.spec.spread if each.hard)
