"""The reverse of a label index: given labels, find the selectors that match them."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

from scheduler.model.record import Labels
from scheduler.model.selectors import Selector

_T = TypeVar("_T", bound=Hashable)
#: A label's key and its value. None stands for any.
_Anchor = tuple[str | None, str | None]
_UNANCHORED: _Anchor = None, None


class SelectorIndex(Generic[_T]):
    """Each item is filed under a label that its selector demands, so a search tries few."""

    def __init__(self) -> None:
        #: By namespace first, where None again stands for any.
        self._filed: dict[str | None, dict[_Anchor, dict[_T, Selector]]] = {}
        self._anchors: dict[_T, tuple[str | None, list[_Anchor]]] = {}
        #: The last search and what it found. The next is mostly for the same pod, or a replica.
        self._last: tuple[tuple[str, Labels], Sequence[_T]] | None = None

    def __len__(self) -> int:
        return len(self._anchors)

    def add(self, item: _T, selector: Selector, namespaces: frozenset[str] | None) -> None:
        """`namespaces` only narrows the search: the caller still checks the namespace."""
        namespace = min(namespaces) if namespaces and len(namespaces) == 1 else None
        filed = self._filed.get(namespace, {})
        choices: list[list[_Anchor]] = [
            [(r.key, value) for value in (r.values if r.operator == "In" else [None])]
            for r in selector.requirements
            if r.operator in ("In", "Exists")
        ]
        choices.sort(key=lambda choice: any(value is None for _, value in choice))  # For ties.
        anchors = min(
            choices,
            key=lambda choice: sum(len(filed.get(anchor, ())) + 1 for anchor in choice),
            default=[_UNANCHORED],
        )
        self._anchors[item] = namespace, anchors
        self._last = None
        for anchor in anchors:
            self._filed.setdefault(namespace, {}).setdefault(anchor, {})[item] = selector

    def remove(self, item: _T) -> None:
        namespace, anchors = self._anchors.pop(item)
        self._last = None
        for anchor in anchors:
            filed = self._filed[namespace]
            del filed[anchor][item]
            if not filed[anchor]:
                del filed[anchor]
                if not filed:
                    del self._filed[namespace]

    def matching(self, namespace: str, labels: Labels) -> Sequence[_T]:
        if self._last is None or self._last[0] != (namespace, labels):
            self._last = (namespace, labels), self._search(namespace, labels)
        return self._last[1]

    def _search(self, namespace: str, labels: Labels) -> list[_T]:
        return [
            item
            for scope in (namespace, None)
            if (filed := self._filed.get(scope))
            for anchor in (_UNANCHORED, *labels.items(), *((key, None) for key in labels))
            if anchor in filed
            for item, selector in filed[anchor].items()
            if selector.matches(labels)
        ]
