"""Indexes of selectors, kept apart by the namespace that wrote them."""

from collections.abc import Callable, Sized
from typing import Generic, NamedTuple, TypeVar

from scheduler.model import limits

_Index = TypeVar("_Index", bound=Sized)


class Owner(NamedTuple):
    """Whose selectors these are, and whether they look at other namespaces' pods too."""

    namespace: str
    looks_elsewhere: bool

    @classmethod
    def of(cls, namespace: str, searched: frozenset[str] | None) -> "Owner":
        """`searched` is where a selector looks for pods. None is everywhere."""
        return cls(namespace, searched is None or len(searched) > (namespace in searched))

    def allowance(self, namespace: str) -> int:
        """The most that a search of these selectors may cost for a pod of that namespace."""
        return limits.SEARCH_AT_HOME if namespace == self.namespace else limits.SEARCH_ELSEWHERE

    @property
    def least_allowance(self) -> int:
        return limits.SEARCH_ELSEWHERE if self.looks_elsewhere else limits.SEARCH_AT_HOME


class ByOwner(Generic[_Index]):
    """With an index each, a namespace that has too many selectors spoils only its own."""

    def __init__(self, new: Callable[[], _Index]) -> None:
        self._new = new
        self._at_home: dict[str, tuple[Owner, _Index]] = {}
        self._elsewhere: dict[str, tuple[Owner, _Index]] = {}

    def __len__(self) -> int:
        return len(self._at_home) + len(self._elsewhere)

    def __getitem__(self, owner: Owner) -> _Index:
        """The owner's index, which is made if it has none."""
        indexes = self._elsewhere if owner.looks_elsewhere else self._at_home
        if owner.namespace not in indexes:
            indexes[owner.namespace] = owner, self._new()
        return indexes[owner.namespace][1]

    def drop_if_empty(self, owner: Owner) -> None:
        indexes = self._elsewhere if owner.looks_elsewhere else self._at_home
        if not indexes[owner.namespace][1]:
            del indexes[owner.namespace]

    def of_namespace(self, namespace: str) -> list[tuple[Owner, _Index]]:
        return [each[namespace] for each in (self._at_home, self._elsewhere) if namespace in each]

    def looking_at(self, namespace: str) -> list[tuple[Owner, _Index]]:
        """The indexes that may select a pod of this namespace."""
        found = list(self._elsewhere.values())
        if own := self._at_home.get(namespace):
            found.append(own)
        return found
