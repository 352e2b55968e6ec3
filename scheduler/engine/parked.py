"""Pods that did not fit, filed under the plugins that rejected them."""

from collections.abc import Iterator

from scheduler.model.pod import Pod, PodSpec
from scheduler.plugins.plugin import Filter
from scheduler.state.changes import Change, NodeChange

#: Everything about a pod that a filter can see.
_Shape = tuple[str, frozenset[tuple[str, str]], PodSpec]


class ParkedPods:
    """Replicas are filed together, so that a change is judged once for all of them."""

    def __init__(self) -> None:
        # Under None are the pods that no plugin rejected, there being no nodes.
        self._by_plugin: dict[Filter | None, dict[_Shape, dict[str, Pod]]] = {}
        self._filed: dict[str, tuple[_Shape, frozenset[Filter | None]]] = {}

    def __len__(self) -> int:
        return len(self._filed)

    def __contains__(self, uid: str) -> bool:
        return uid in self._filed

    def add(self, pod: Pod, rejected_by: frozenset[Filter]) -> None:
        shape = (pod.namespace, frozenset(pod.labels.items()), pod.spec)
        plugins: frozenset[Filter | None] = rejected_by or frozenset([None])
        self._filed[pod.uid] = shape, plugins
        for plugin in plugins:
            self._by_plugin.setdefault(plugin, {}).setdefault(shape, {})[pod.uid] = pod

    def discard(self, uid: str) -> None:
        if uid not in self._filed:
            return
        shape, plugins = self._filed.pop(uid)
        for plugin in plugins:
            shapes = self._by_plugin[plugin]
            del shapes[shape][uid]
            if not shapes[shape]:
                del shapes[shape]
            if not shapes:
                del self._by_plugin[plugin]

    def helped_by(self, change: Change) -> dict[str, Pod]:
        helped: dict[str, Pod] = {}
        for plugin, shapes in self._by_plugin.items():
            if plugin is None:
                if isinstance(change, NodeChange):
                    for replicas in shapes.values():
                        helped |= replicas
            elif hint := plugin.hint(change):
                for replicas in shapes.values():
                    if hint(next(iter(replicas.values()))):
                        helped |= replicas
        return helped

    def counts(self) -> Iterator[tuple[Filter, int]]:
        for plugin, shapes in self._by_plugin.items():
            if plugin is not None:
                yield plugin, sum(map(len, shapes.values()))
