"""Namespaces, Services and controllers, and the groups of pods that they define."""

from collections.abc import Iterator

from scheduler.model.affinity import AffinityTerm
from scheduler.model.pod import Pod
from scheduler.model.record import Labels
from scheduler.model.selectors import NOTHING, Selector, all_of
from scheduler.model.workloads import Namespace, Workload
from scheduler.state.lru import Lru
from scheduler.state.selector_index import SelectorIndex

_KEPT_NAMESPACE_SETS = 256


class NamespaceTable:
    def __init__(self) -> None:
        self._by_name: dict[str, Namespace] = {}
        self._selected: Lru[Selector, frozenset[str]] = Lru(_KEPT_NAMESPACE_SETS)

    def set(self, name: str, namespace: Namespace | None) -> Namespace | None:
        """Return what stood there before."""
        old = self._by_name.pop(name, None)
        if namespace:
            self._by_name[name] = namespace
        if old != namespace:
            self._selected.clear()
        return old

    def labels(self, name: str) -> Labels:
        namespace = self._by_name.get(name)
        return namespace.labels if namespace else {}

    def searched_by(self, term: AffinityTerm) -> frozenset[str] | None:
        """Where a term of the pod being placed looks for pods. None is everywhere."""
        selector = term.namespace_selector
        if selector == NOTHING:
            return term.namespaces
        # kube-scheduler also tries the selector on no labels at all, so one made only of NotIn
        # and DoesNotExist takes in every namespace. Autoscalers run that code, so Berth agrees.
        if selector.matches({}):
            return None
        return term.namespaces | self._selected.get(
            selector,
            lambda: frozenset(n.name for n in self._by_name.values() if selector.matches(n.labels)),
        )


class WorkloadTable:
    def __init__(self) -> None:
        self._by_key: dict[tuple[str, str, str], Workload] = {}
        self._services: SelectorIndex[Workload] = SelectorIndex()

    def set(self, key: tuple[str, str, str], workload: Workload | None) -> Workload | None:
        """Return what stood there before."""
        old = self._by_key.pop(key, None)
        if old and _selects_pods(old):
            self._services.remove(old)
        if workload:
            self._by_key[key] = workload
            if _selects_pods(workload):
                self._services.add(workload, workload.selector, frozenset([workload.namespace]))
        return old

    def selectors_of(self, pod: Pod) -> Iterator[Selector]:
        """Yield the selector of the pod's controller, and then that of each of its Services."""
        if pod.spec.controller:
            kind, name = pod.spec.controller
            if controller := self._by_key.get((kind, pod.namespace, name)):
                yield controller.selector
        yield from (s.selector for s in self._services.matching(pod.namespace, pod.labels))

    def siblings_of(self, pod: Pod) -> Selector:
        """Select the pods that share all of this one's Services, and its controller."""
        selector = all_of(s.selector for s in self._services.matching(pod.namespace, pod.labels))
        if not pod.spec.controller:
            return selector
        kind, name = pod.spec.controller
        controller = self._by_key.get((kind, pod.namespace, name))
        if controller is None:
            return selector
        if kind == "ReplicationController":
            # kube-scheduler merges these two as label sets, so on a shared key the controller wins.
            keys = {r.key for r in controller.selector.requirements}
            selector = Selector(frozenset(r for r in selector.requirements if r.key not in keys))
        return selector & controller.selector


def _selects_pods(workload: Workload) -> bool:
    return workload.kind == "Service" and bool(workload.selector.requirements)
