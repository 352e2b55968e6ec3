"""Placed pods' affinity terms, each stored once and found by the labels that it selects."""

from collections.abc import Collection

from scheduler.model.pod import Pod
from scheduler.state.cleanup import remove_nested
from scheduler.state.index_keys import Form, PlacedTerm, TermsOf
from scheduler.state.owners import ByOwner
from scheduler.state.selector_index import SelectorIndex

#: By topology key first: under one that no node has, any number of terms mean nothing.
_ByKey = dict[str, dict[Form, SelectorIndex[PlacedTerm]]]


class TermIndex:
    """Placed pods' affinity terms, searched by a pod's labels. The caller checks namespaces."""

    def __init__(self) -> None:
        self._owners: ByOwner[_ByKey] = ByOwner(dict)

    def add(self, held: PlacedTerm) -> None:
        """Index a term."""
        term = held.term
        forms = self._owners[held.owner].setdefault(term.topology_key, {})
        index = forms.get(held.form) or forms.setdefault(held.form, SelectorIndex())
        index.add(held, term.selector, term.listed, len(term.namespace_selector.requirements))

    def remove(self, held: PlacedTerm) -> None:
        """Undo `add`."""
        by_key = self._owners[held.owner]
        index = by_key[held.term.topology_key][held.form]
        index.remove(held)
        if not index:
            remove_nested(by_key, held.term.topology_key, held.form)
            self._owners.drop_if_empty(held.owner)

    def search(self, pod: Pod, keys: Collection[str]) -> tuple[list[PlacedTerm], list[TermsOf]]:
        """Return the terms that select a pod, in `Form.PART`, and those that were too many to try.

        `keys` are the topology keys that matter.
        """
        found: list[PlacedTerm] = []
        untried: list[TermsOf] = []
        namespace, labels = pod.namespace, pod.labels
        for owner, by_key in self._owners.looking_at(namespace):
            indexes, cost = _indexes(by_key, pod, keys, Form.PART)
            if cost > owner.allowance(namespace):
                untried += {TermsOf(owner, key): None for key, _ in indexes}
                continue
            for _, index in indexes:
                found += index.matching(namespace, labels)
        return found, untried

    def headroom(self, namespace: str, pod: Pod, keys: Collection[str]) -> float:
        """Return how much more a search of a namespace's terms could cost and still be made."""
        return min(
            (
                owner.allowance(pod.namespace) - _indexes(by_key, pod, keys, Form.PART)[1]
                for owner, by_key in self._owners.of_namespace(namespace)
            ),
            default=float("inf"),
        )

    def as_written(self, pod: Pod, keys: Collection[str], *, nearby: bool) -> list[PlacedTerm]:
        """Return the terms that select a pod, in `Form.WHOLE`, however long that takes.

        With `nearby`, return only those of the pod's own namespace, and none if they are too many.
        """
        namespace, owners = pod.namespace, self._owners
        found: list[PlacedTerm] = []
        for owner, by_key in (owners.of_namespace if nearby else owners.looking_at)(namespace):
            indexes, cost = _indexes(by_key, pod, keys, Form.WHOLE)
            if not nearby or cost <= owner.allowance(namespace):
                found += (h for _, index in indexes for h in index.matching(namespace, pod.labels))
        return found


def _indexes(
    by_key: _ByKey, pod: Pod, keys: Collection[str], split: Form
) -> tuple[list[tuple[str, SelectorIndex[PlacedTerm]]], int]:
    """Return the indexes that may select the pod, each with its key, and their total cost."""
    indexes, total = [], 0
    for key in by_key if len(by_key) < len(keys) else keys:
        if key in by_key and key in keys:
            for form, index in by_key[key].items():
                wanted = form is split or form is Form.SIMPLE
                if wanted and (cost := index.cost(pod.namespace, pod.labels)):
                    indexes.append((key, index))
                    total += cost
    return indexes, total
