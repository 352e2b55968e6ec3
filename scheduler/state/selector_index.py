"""The reverse of a label index: given labels, find the selectors that match them."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from scheduler.model.record import Labels
from scheduler.model.selectors import Selector
from scheduler.state.cleanup import remove_nested

_T = TypeVar("_T", bound=Hashable)
#: A label's key and its value. None stands for any.
_Anchor = tuple[str | None, str | None]
_UNANCHORED: _Anchor = None, None
# Up to this many labels, it is not worth asking whether the index has fewer anchors.
_FEW_LABELS = 32


class _Bucket(dict[_T, Selector]):
    """The items that are indexed under one label."""

    __slots__ = ("cost",)

    def __init__(self) -> None:
        self.cost = 0


class SelectorIndex(Generic[_T]):
    """Items with selectors, each indexed under a label that it demands, so a search tries few."""

    def __init__(self) -> None:
        #: By namespace first, where None again stands for any.
        self._by_scope: dict[str | None, dict[_Anchor, _Bucket[_T]]] = {}
        self._anchors: dict[_T, tuple[str | None, list[_Anchor], int]] = {}
        # The last search and what it found. The next is mostly for the same pod, or a replica.
        self._last: tuple[str, Labels] | None = None
        self._buckets: list[_Bucket[_T]] = []
        self._cost = 0
        self._found: Sequence[_T] | None = None

    def __len__(self) -> int:
        return len(self._anchors)

    def add(
        self, item: _T, selector: Selector, namespaces: frozenset[str] | None, extra: int = 0
    ) -> None:
        """Index an item. `namespaces` only narrows the search: the caller still checks them.

        `extra` is how many more expressions the caller tries on each item found.
        """
        namespace = min(namespaces) if namespaces and len(namespaces) == 1 else None
        scoped = self._by_scope.get(namespace, {})
        choices: list[list[_Anchor]] = [
            [(r.key, value) for value in (r.values if r.operator == "In" else [None])]
            for r in selector.requirements
            if r.operator in ("In", "Exists")
        ]
        choices.sort(key=lambda choice: any(value is None for _, value in choice))  # For ties.
        choices.sort(key=lambda choice: sum(len(scoped.get(anchor, ())) + 1 for anchor in choice))
        anchors = choices[0] if choices else [_UNANCHORED]
        cost = 1 + len(selector.requirements) + extra
        self._anchors[item] = namespace, anchors, cost
        self._last = None
        for anchor in anchors:
            scoped = self._by_scope.setdefault(namespace, scoped)
            bucket = scoped.get(anchor) or scoped.setdefault(anchor, _Bucket())
            bucket[item] = selector
            bucket.cost += cost

    def remove(self, item: _T) -> None:
        """Undo `add`."""
        namespace, anchors, cost = self._anchors.pop(item)
        self._last = None
        for anchor in anchors:
            self._by_scope[namespace][anchor].cost -= cost
            remove_nested(self._by_scope, namespace, anchor, item)

    def cost(self, namespace: str, labels: Labels) -> int:
        """Return how many selectors and expressions `matching` would try, without trying any."""
        if self._last != (namespace, labels):
            self._look_up(namespace, labels)
        return self._cost

    def cost_beside(self, item: _T) -> int:
        """Return the most that one label under which an item is indexed adds to a `cost`."""
        namespace, anchors, _ = self._anchors[item]
        return max([self._by_scope[namespace][anchor].cost for anchor in anchors], default=0)

    def candidates(self, namespace: str, labels: Labels) -> list[_T]:
        """Return the items whose selectors `matching` would try."""
        if self._last != (namespace, labels):
            self._look_up(namespace, labels)
        return [item for bucket in self._buckets for item in bucket]

    def matching(self, namespace: str, labels: Labels) -> Sequence[_T]:
        """Return the items whose selectors match these labels."""
        if self._last != (namespace, labels):
            self._look_up(namespace, labels)
        if self._found is None:
            self._found = [
                item
                for bucket in self._buckets
                for item, selector in bucket.items()
                if selector.matches(labels)
            ]
        return self._found

    def _look_up(self, namespace: str, labels: Labels) -> None:
        buckets: list[_Bucket[_T]] = []
        self._last, self._cost, self._buckets = (namespace, labels), 0, buckets
        for scope in (namespace, None):
            if scoped := self._by_scope.get(scope):
                buckets += filter(None, map(scoped.get, _anchors_of(labels, scoped)))
        for bucket in buckets:
            self._cost += bucket.cost
        self._found = None if buckets else ()


def _anchors_of(labels: Labels, known: Collection[_Anchor]) -> Iterable[_Anchor]:
    if len(labels) > _FEW_LABELS and len(labels) > len(known):
        return [(k, v) for k, v in known if k is None or (k in labels and v in (None, labels[k]))]
    return _UNANCHORED, *labels.items(), *dict.fromkeys(labels).items()
