"""The reverse of a label index: given labels, find the selectors that match them."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from scheduler.model.record import Labels
from scheduler.model.selectors import Selector

_T = TypeVar("_T", bound=Hashable)
#: A namespace, a label key and its value. None stands for any.
_Anchor = tuple[str | None, str | None, str | None]


class SelectorIndex(Generic[_T]):
    """Each item is filed under a label that its selector demands, so a search tries few."""

    def __init__(self) -> None:
        self._filed: dict[_Anchor, dict[_T, Selector]] = {}
        self._anchors: dict[_T, list[_Anchor]] = {}

    def __len__(self) -> int:
        return len(self._anchors)

    def add(self, item: _T, selector: Selector, namespaces: frozenset[str] | None) -> None:
        """`namespaces` only narrows the search: the caller still checks the namespace."""
        namespace = min(namespaces) if namespaces and len(namespaces) == 1 else None
        choices: list[list[_Anchor]] = [
            [(namespace, r.key, value) for value in (r.values if r.operator == "In" else [None])]
            for r in selector.requirements
            if r.operator in ("In", "Exists")
        ]
        unanchored: list[_Anchor] = [(namespace, None, None)]
        anchors = min(choices, key=self._crowding, default=unanchored)
        self._anchors[item] = anchors
        for anchor in anchors:
            self._filed.setdefault(anchor, {})[item] = selector

    def _crowding(self, anchors: list[_Anchor]) -> int:
        return sum(len(self._filed.get(anchor, ())) + 1 for anchor in anchors)

    def remove(self, item: _T) -> None:
        for anchor in self._anchors.pop(item):
            del self._filed[anchor][item]
            if not self._filed[anchor]:
                del self._filed[anchor]

    def matching(self, namespace: str, labels: Labels) -> Iterator[_T]:
        if not self._filed:
            return
        for scope in (namespace, None):
            anchors: list[_Anchor] = [(scope, None, None)]
            for key, value in labels.items():
                anchors += (scope, key, value), (scope, key, None)
            for filed in filter(None, map(self._filed.get, anchors)):
                for item, selector in filed.items():
                    if selector.matches(labels):
                        yield item
