"""Placed pods' affinity terms, each stored once and found by the labels that it selects."""

from collections.abc import Collection

from scheduler.model.pod import Pod
from scheduler.model.selectors import NOTHING
from scheduler.state.selector_index import SelectorIndex
from scheduler.state.traits import Form, HeldTerm


class TermIndex:
    def __init__(self) -> None:
        #: By topology key first: under one that no node has, any number of terms mean nothing.
        self._by_key: dict[str, dict[Form, SelectorIndex[HeldTerm]]] = {}

    def add(self, held: HeldTerm) -> None:
        term = held.term
        forms = self._by_key.setdefault(term.topology_key, {})
        only = term.namespaces if term.namespace_selector == NOTHING else None
        forms.setdefault(held.form, SelectorIndex()).add(held, term.selector, only)

    def remove(self, held: HeldTerm) -> None:
        forms = self._by_key[held.term.topology_key]
        forms[held.form].remove(held)
        if not forms[held.form]:
            del forms[held.form]
        if not forms:
            del self._by_key[held.term.topology_key]

    def selecting(self, pod: Pod, topology_keys: Collection[str], split: Form) -> list[HeldTerm]:
        fewer, more = sorted((self._by_key.keys(), topology_keys), key=len)
        return [
            held
            for key in fewer
            if key in more
            for form, index in self._by_key[key].items()
            if form is split or form is Form.SIMPLE
            for held in index.matching(pod.namespace, pod.labels)
        ]
