"""The accelerators of each node, whether it counts them as allocatable or publishes devices."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np

from scheduler.model.device_use import DEVICE_CLASS_PREFIX
from scheduler.model.pod import Pod
from scheduler.model.resources import Amounts
from scheduler.model.standing import Standing
from scheduler.plugins.dynamic_resources.matching import Criteria
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask, Vector

# Characters. Shapes are kept and hashed, and a real selector is a line or two.
_LONGEST_SELECTORS = 2048


class Supply:
    """Each kind of accelerator as one resource.

    A driver's devices go by the extended resource of its DeviceClass, or else by the class's
    implicit one. All partitions of a device count as that one device, and so do all its shares.
    """

    def __init__(
        self, cluster: Cluster, is_resource: Callable[[str], bool], is_driver: Callable[[str], bool]
    ) -> None:
        """The two tests tell accelerators' extended resources, and their drivers, by name."""
        self._cluster, self._is_resource, self._is_driver = cluster, is_resource, is_driver
        self._version: Hashable = None
        self._drivers: dict[str, str] = {}
        self._kind_of_class: dict[str, str] = {}

    @cached_property
    def _table(self) -> DeviceTable:
        return self._cluster.table(DeviceTable)

    @property
    def version(self) -> Hashable:
        """A value that changes whenever `kinds` or `allocatable` may have."""
        table = self._table
        return self._cluster.nodes.version, table.inventory.version, table.classes_version

    @property
    def drivers(self) -> dict[str, str]:
        """By the name of a kind, the driver that publishes it as devices."""
        self._follow()
        return self._drivers

    @property
    def kind_of_class(self) -> dict[str, str]:
        """By the name of a DeviceClass, the kind of accelerator that it selects among."""
        self._follow()
        return self._kind_of_class

    def kinds(self) -> list[str]:
        """Return the names of the accelerators that some node has, sorted."""
        return sorted({*filter(self._is_resource, self._cluster.resources.names), *self.drivers})

    def allocatable(self, resource: str) -> Vector:
        """Return how much of any resource each node has."""
        return self._either(resource, self._cluster.resources[resource].allocatable, free=False)

    def free(self, resource: str) -> Vector:
        """Return how much of any resource no pod holds on each node."""
        return self._either(resource, self._cluster.resources[resource].free, free=True)

    def room(self, resource: str, standing: Standing) -> Vector:
        """Return `free`, less the requests of the nominated pods of at least this standing."""
        return self._either(resource, self._cluster.room(resource, standing), free=True)

    def requests(self, pod: Pod) -> Amounts:
        """Return a pod's requests, with the accelerators that its claims ask for first of all."""
        table, actual = self._table, pod.spec.requests.actual
        if not (self.kind_of_class and table.concerns(pod)):
            return actual
        amounts: Counter[str] = Counter()
        for name, amount in actual:
            counted = self._cluster.resources.is_offered(name)
            amounts[
                name if counted else self._kind_of_class.get(table.serving.get(name, ""), name)
            ] += amount
        for claim in table.claims_of(pod):
            for first, *_ in claim.spec.requests:
                if (kind := self._kind_of_class.get(first.device_class)) and not first.admin_access:
                    amounts[kind] += first.count or int(self.allocatable(kind).max(initial=1))
        return tuple(sorted(amounts.items()))

    def criteria(self, pod: Pod) -> tuple[Criteria, ...]:
        """Return what a pod's requests for accelerators select, if they have no alternatives."""
        table, found = self._table, list[Criteria]()
        for claim in table.claims_of(pod):
            for first, *others in claim.spec.requests:
                if first.selectors and not others and first.device_class in self.kind_of_class:
                    found.append(Criteria.of(first, table.classes[first.device_class]))
        size = sum(len(text) for each in found for text in each.selectors)
        return tuple(found) if size <= _LONGEST_SELECTORS else ()

    def may_match(self, criteria: Criteria) -> Mask:
        """Return the nodes that may have a device for a request, by what its own pods found."""
        return self._table.matcher.may_match(criteria, self._table.inventory.topology())

    def _either(self, resource: str, counted: Vector, *, free: bool) -> Vector:
        if not self._table.inventory.slices or (driver := self.drivers.get(resource)) is None:
            return counted
        devices = self._table.inventory.whole_devices(driver, free=free)
        return np.where(self._cluster.resources[resource].allocatable > 0, counted, devices)

    def _follow(self) -> None:
        table = self._table
        if self._version == (version := (table.inventory.version, table.classes_version)):
            return
        self._version, self._drivers, self._kind_of_class = version, {}, {}
        if not table.inventory.slices:
            return
        topology, classes_of = table.inventory.topology(), dict[str, list[str]]()
        for name, each in sorted(table.classes.items()):
            matched = table.matcher.digests(Criteria(each.selectors), topology, lambda: None) & 1
            counts = {driver: matched[mask].sum() for driver, mask in topology.of_driver.items()}
            if matched.any() and not each.problem:
                classes_of.setdefault(max(counts, key=counts.__getitem__), []).append(name)
        for driver, names in classes_of.items():
            main = table.classes[driver if driver in names else names[0]]
            served = table.serving.get(main.extended_resource) == main.name
            kind = main.extended_resource if served else DEVICE_CLASS_PREFIX + main.name
            if self._is_driver(driver) or self._is_resource(kind):
                self._drivers[kind] = driver
                self._kind_of_class |= dict.fromkeys(names, kind)
