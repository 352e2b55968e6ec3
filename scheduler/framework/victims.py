"""The extension points of preemption: who may be evicted, and what is lost with each."""

from abc import ABC, abstractmethod
from typing import ClassVar

from scheduler.framework.plugin import Plugin
from scheduler.state.vectors import Mask, Vector


class VictimPolicy(Plugin, ABC):
    """A plugin that says which pods a preemptor may evict. The engine searches among them."""

    @abstractmethod
    def candidates(self, priority: float) -> Mask:
        """Return a mask over placed pods, true for those that a pod of this priority may evict."""

    @abstractmethod
    def has_candidates(self, priority: float) -> bool:
        """Return whether `candidates` has any. It is asked on every change, so it must be quick."""


class ScarceResources(Plugin, ABC):
    """A plugin that names the resources which are too dear to waste.

    Preemption takes the victims that hold the fewest. Pods that ask for them take turns to reserve
    room among themselves, and are told how many idle meanwhile.
    """

    #: What a message calls one unit.
    unit: ClassVar[str]

    @abstractmethod
    def is_scarce(self, resource: str) -> bool:
        """Return whether a resource is one of them."""

    def offered(self) -> list[str]:
        """Return the names of those that some node offers, sorted."""
        return list(filter(self.is_scarce, sorted(self.cluster.resources.names)))

    def held(self) -> Vector | None:
        """Return how many units each placed pod holds, or None if no node offers any."""
        columns = [self.cluster.pods.columns.requests(name) for name in self.offered()]
        return sum(columns[1:], columns[0]) if columns else None
