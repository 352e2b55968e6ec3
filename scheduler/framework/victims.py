"""The extension points of preemption: who may be evicted, and what is lost with each."""

from abc import ABC, abstractmethod
from typing import ClassVar

from scheduler.framework.plugin import Plugin
from scheduler.model.pod import Pod
from scheduler.model.resources import Amounts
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

    @abstractmethod
    def offered(self) -> list[str]:
        """Return the names of those that some node offers, sorted."""

    def held(self) -> Vector | None:
        """Return how many units each placed pod holds, or None if no node offers any."""
        columns = [self.held_by_pods(name) for name in self.offered()]
        return sum(columns[1:], columns[0]) if columns else None

    # A node may offer them by other means than `allocatable`. These four count them all the same,
    # and take any resource.

    @abstractmethod
    def requests(self, pod: Pod) -> Amounts:
        """Return all that a pod asks for."""

    @abstractmethod
    def allocatable(self, resource: str) -> Vector:
        """Return how much of a resource each node has."""

    @abstractmethod
    def free(self, resource: str) -> Vector:
        """Return how much of that no pod holds."""

    @abstractmethod
    def held_by_pods(self, resource: str) -> Vector:
        """Return how much of it each placed pod holds."""

    def is_asked_for(self, pod: Pod) -> bool:
        """Return whether a pod asks for any of them."""
        return any(self.is_scarce(name) for name, _ in self.requests(pod))
