"""The extension points of preemption: who may be evicted, and what is lost with each."""

from abc import ABC, abstractmethod
from typing import ClassVar

from scheduler.framework.plugin import Plugin
from scheduler.model.pod import Pod
from scheduler.model.resources import Amounts
from scheduler.model.standing import Standing
from scheduler.state.vectors import Indexes, Mask, Vector

#: Ranks below every priority: of a pod that is going anyway, of one that borrows room to which the
#: preemptor is entitled, and of a gang that does.
LEAVING, BORROWER, BORROWING_GANG = -(2.0**31) - 3, -(2.0**31) - 2, -(2.0**31) - 1
#: The rank of a pod that the preemptor may not evict, whatever its priority.
PROTECTED = 2.0**31 - 1


class VictimPolicy(Plugin, ABC):
    """A plugin that says which pods a preemptor may evict. The engine searches among them."""

    @abstractmethod
    def ranks(self, preemptor: Pod) -> Vector:
        """Return the priority that each placed pod has against a preemptor. Do not keep it."""

    def candidates(self, preemptor: Pod, below: float) -> Mask:
        """Return a mask over placed pods, true for those that rank below a priority."""
        return self.ranks(preemptor) < below

    def preferred(self, preemptor: Pod) -> Vector | None:
        """Return a figure for each placed pod, which is higher for one to evict among equals."""
        return None

    # These two are asked on every change, so they must be quick, and may err towards true.

    @abstractmethod
    def has_candidates(self, standing: Standing) -> bool:
        """Return whether a pod of this standing may have any candidates."""

    @abstractmethod
    def may_be_candidates(self, standing: Standing, slots: Indexes) -> Mask:
        """Return which of these placed pods a pod of this standing might evict."""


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
