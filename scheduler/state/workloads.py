"""Namespaces, Services and controllers, and the groups of pods that they define."""

from collections.abc import Callable, Iterator, KeysView, Sequence
from itertools import chain

from scheduler.model import limits
from scheduler.model.affinity import AffinityTerm
from scheduler.model.pod import Pod
from scheduler.model.record import Labels
from scheduler.model.selectors import NOTHING, Selector, all_of
from scheduler.model.workloads import Namespace, Workload
from scheduler.state.cleanup import remove_nested
from scheduler.state.lru import Lru, RuleLru
from scheduler.state.selector_index import SelectorIndex

KEPT_NAMESPACE_SETS = 256


class NamespaceTable:
    """The namespaces, indexed by label."""

    def __init__(self, with_pods: Callable[[], KeysView[str]]) -> None:
        self._with_pods = with_pods
        self._by_name: dict[str, Namespace] = {}
        #: Names by a label's key and value.
        self._labelled: dict[str, dict[str, set[str]]] = {}
        self._selected: Lru[Selector, frozenset[str]] = RuleLru(KEPT_NAMESPACE_SETS)

    def set(self, name: str, namespace: Namespace | None) -> Namespace | None:
        """Add, replace or delete a namespace, and return the previous record."""
        old = self._by_name.pop(name, None)
        if namespace:
            self._by_name[name] = namespace
        if old != namespace:
            self._selected.clear()
            self._relabel(name, old.labels if old else {}, namespace.labels if namespace else {})
        return old

    def _relabel(self, name: str, old: Labels, new: Labels) -> None:
        for key, value in old.items() - new.items():
            remove_nested(self._labelled, key, value, name)
        for key, value in new.items() - old.items():
            self._labelled.setdefault(key, {}).setdefault(value, set()).add(name)

    def labels(self, name: str) -> Labels:
        """Return a namespace's labels, which are none if it is not known."""
        namespace = self._by_name.get(name)
        return namespace.labels if namespace else {}

    def searched_by(self, term: AffinityTerm) -> frozenset[str] | None:
        """Return the namespaces in which an affinity term looks for pods. None is all."""
        selector = term.namespace_selector
        if selector == NOTHING:
            return term.namespaces
        if not selector.requirements:
            return None
        selected = self._selected.get(selector, lambda: self._select(selector))
        # A pod may be seen before its namespace, which has no labels until then.
        if selector.matches({}) and (unseen := self._with_pods() - self._by_name.keys()):
            selected |= unseen
        return selected | term.namespaces if term.namespaces else selected

    def _select(self, selector: Selector) -> frozenset[str]:
        names = set(self._by_name)
        for each in selector.requirements:
            by_value = self._labelled.get(each.key, {})
            values = each.values if each.operator in ("In", "NotIn") else by_value
            labelled = chain.from_iterable(filter(None, map(by_value.get, values)))
            if each.operator in ("In", "Exists"):
                names.intersection_update(labelled)
            else:
                names.difference_update(labelled)
        return frozenset(names)


class WorkloadTable:
    """The Services and controllers, whose selectors define a pod's default spread."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[str, str, str], Workload] = {}
        self._services: SelectorIndex[Workload] = SelectorIndex()

    def set(self, key: tuple[str, str, str], workload: Workload | None) -> Workload | None:
        """Add, replace or delete a workload, and return the previous record."""
        old = self._by_key.pop(key, None)
        if old and _selects_pods(old):
            self._services.remove(old)
        if workload:
            self._by_key[key] = workload
            if _selects_pods(workload):
                self._services.add(workload, workload.selector, frozenset([workload.namespace]))
        return old

    def __contains__(self, key: tuple[str, str, str]) -> bool:
        return key in self._by_key

    def get(self, key: tuple[str, str, str]) -> Workload | None:
        """Return the workload of a kind, namespace and name, or None."""
        return self._by_key.get(key)

    def selectors_of(self, pod: Pod) -> Iterator[Selector]:
        """Yield the selector of the pod's controller, and then that of each of its Services."""
        if pod.spec.controller:
            kind, name = pod.spec.controller
            if controller := self._by_key.get((kind, pod.namespace, name)):
                yield controller.selector
        yield from (s.selector for s in self._services_of(pod))

    def siblings_of(self, pod: Pod) -> Selector:
        """Return a selector for the pods that share this one's controller and all its Services."""
        selector = all_of(s.selector for s in self._services_of(pod))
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

    def _services_of(self, pod: Pod) -> Sequence[Workload]:
        """Return the Services that select the pod, or none if they are past a limit."""
        if self._services.cost(pod.namespace, pod.labels) > limits.SEARCH_AT_HOME:
            return ()
        services = self._services.matching(pod.namespace, pod.labels)
        return services if len(services) <= limits.SERVICES else ()


def _selects_pods(workload: Workload) -> bool:
    return workload.kind == "Service" and bool(workload.selector.requirements)
