"""Indexes of selectors, kept apart by the namespace that wrote them."""

from collections.abc import Callable, Sized
from typing import Generic, NamedTuple, TypeVar

from scheduler.model import limits

_Index = TypeVar("_Index", bound=Sized)


class SelectorOwner(NamedTuple):
    """The namespace that wrote some selectors, and whether they look at other namespaces too."""

    namespace: str
    cross_namespace: bool

    @classmethod
    def of(cls, namespace: str, searched: frozenset[str] | None) -> "SelectorOwner":
        """Return the owner of a selector that looks for pods in `searched`. None is everywhere."""
        return cls(namespace, searched is None or len(searched) > (namespace in searched))

    def allowance(self, namespace: str) -> int:
        """Return the most that a search of these selectors may cost for a pod of that namespace."""
        return limits.SEARCH_AT_HOME if namespace == self.namespace else limits.SEARCH_ELSEWHERE

    @property
    def least_allowance(self) -> int:
        """The lowest `allowance` for any pod that these selectors may select."""
        return limits.SEARCH_ELSEWHERE if self.cross_namespace else limits.SEARCH_AT_HOME


class ByOwner(Generic[_Index]):
    """One index for each owner, so that a namespace with too many selectors slows only its own."""

    def __init__(self, new: Callable[[], _Index]) -> None:
        self._new = new
        self._local: dict[str, tuple[SelectorOwner, _Index]] = {}
        self._wide: dict[str, tuple[SelectorOwner, _Index]] = {}

    def __len__(self) -> int:
        return len(self._local) + len(self._wide)

    def __getitem__(self, owner: SelectorOwner) -> _Index:
        """Return the owner's index, which is made if it has none."""
        indexes = self._wide if owner.cross_namespace else self._local
        if owner.namespace not in indexes:
            indexes[owner.namespace] = owner, self._new()
        return indexes[owner.namespace][1]

    def drop_if_empty(self, owner: SelectorOwner) -> None:
        """Forget an owner's index if it has nothing in it."""
        indexes = self._wide if owner.cross_namespace else self._local
        if not indexes[owner.namespace][1]:
            del indexes[owner.namespace]

    def of_namespace(self, namespace: str) -> list[tuple[SelectorOwner, _Index]]:
        """Return the indexes of the selectors that a namespace wrote."""
        return [each[namespace] for each in (self._local, self._wide) if namespace in each]

    def looking_at(self, namespace: str) -> list[tuple[SelectorOwner, _Index]]:
        """Return the indexes that may select a pod of this namespace."""
        found = list(self._wide.values())
        if own := self._local.get(namespace):
            found.append(own)
        return found
