"""All pools of devices, which nodes reach them, and which results hold each device."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from scheduler.model.selectors import NodeTerm
from scheduler.model.taints import Taints
from scheduler.plugins.dynamic_resources.cel.selector import selector_for
from scheduler.plugins.dynamic_resources.claims import Result
from scheduler.plugins.dynamic_resources.devices import (
    Device,
    DeviceClass,
    DeviceId,
    NodeAccess,
    PoolId,
    ResourceSlice,
    TaintRule,
)
from scheduler.plugins.dynamic_resources.pools import UNUSED, Offer, Pool, PoolPart
from scheduler.state.cleanup import remove_nested
from scheduler.state.nodes import NodeTable
from scheduler.state.vectors import Mask, Vector

#: One digest for each part of a pool, or for each node. Sums wrap around.
Keys = NDArray[np.int64]

_FEW_SLICES = 2


class Topology:
    """The parts of all pools in a row, with edges to their nodes. It lasts until either changes."""

    def __init__(self, parts: list[PoolPart], nodes: NodeTable) -> None:
        self.parts, self.size, self.nodes_version = parts, nodes.size, nodes.version
        #: Ascending.
        self.serials = np.array([part.serial for part in parts], np.int64)
        self.shapes: Keys = np.array([part.shape for part in parts], np.int64)
        self.unusable: Mask = np.array([bool(part.pool.problem) for part in parts], np.bool_)
        #: Each part's `usage.key`, which the inventory keeps up to date.
        self.usage: Keys = np.array([part.usage.key for part in parts], np.int64)
        self._local: dict[int, list[PoolPart]] = defaultdict(list)
        self._remote: dict[NodeAccess, list[PoolPart]] = defaultdict(list)
        # A part that no node reaches, or that several may, is filed under a spare row.
        rows = [self.size] * len(parts)
        for position, part in enumerate(parts):
            part.position = position
            if not part.access.name:
                self._remote[part.access].append(part)
            elif (row := nodes.rows.get(part.access.name)) is not None:
                self._local[row].append(part)
                rows[part.position] = row
        self._rows = np.array(rows, np.intp)
        self._groups = list(self._remote.values())
        self._group_of = np.full(len(parts), len(self._groups))
        reached = [np.flatnonzero(_nodes_with(access, nodes)) for access in self._remote]
        for number, group in enumerate(self._groups):
            self._group_of[[part.position for part in group]] = number
        self._edge_groups = np.repeat(np.arange(len(reached)), [len(each) for each in reached])
        self._edge_rows = np.concatenate(reached) if reached else self._edge_groups

    @property
    def has_remote_parts(self) -> bool:
        """Whether some devices are not tied to one node by its name."""
        return bool(self._groups)

    @cached_property
    def of_driver(self) -> Mapping[str, Mask]:
        """By the name of each driver, a mask over the parts."""
        drivers = np.array([part.pool.id[0] for part in self.parts])
        return {name: drivers == name for name in np.unique(drivers).tolist()}

    def parts_on(self, row: int) -> list[PoolPart]:
        """Return the parts that a node reaches, in the order of their pools' names."""
        parts = list(self._local.get(row, ()))
        for number in self._edge_groups[self._edge_rows == row].tolist() if self._groups else ():
            parts += self._groups[number]
        return sorted(parts, key=lambda part: part.pool.id)

    def on_their_nodes(self, nodes: Mask) -> Mask:
        """Return a mask of the parts that are tied by name to one of these nodes."""
        return np.append(nodes, False)[self._rows]

    def sum_by_node(self, values: Keys) -> Keys:
        """Return for each node the sum of the values of the parts that it reaches."""
        totals = np.zeros(self.size + 1, np.int64)
        np.add.at(totals, self._rows, values)
        if self._groups:
            by_group = np.zeros(len(self._groups) + 1, np.int64)
            np.add.at(by_group, self._group_of, values)
            np.add.at(totals, self._edge_rows, by_group[self._edge_groups])
        return totals[:-1]


def _nodes_with(access: NodeAccess, nodes: NodeTable) -> Mask:
    if access.selector is None:
        return nodes.present
    return nodes.matching_any(tuple(map(NodeTerm.of, access.selector.node_selector_terms or ())))


class Inventory:
    """The devices of the cluster. Most changes only mark what they outdate, for `topology`."""

    def __init__(self, nodes: NodeTable, classes: Mapping[str, DeviceClass]) -> None:
        self._nodes, self._classes = nodes, classes
        #: It grows whenever a pool may have changed.
        self.version = 0
        self.slices: dict[str, ResourceSlice] = {}
        self.rules: dict[str, TaintRule] = {}
        self._slices_of: dict[PoolId, dict[str, ResourceSlice]] = {}
        #: In the order in which they were built.
        self._pools: dict[PoolId, Pool] = {}
        self._offers: dict[DeviceId, Offer] = {}
        self._holders: dict[DeviceId, list[Result]] = {}
        self._changed_pools: set[PoolId] = set()
        self._changed_usage: set[PoolPart] = set()
        self._overbooked: set[PoolPart] = set()
        self._topology, self._built = Topology([], nodes), self.version
        #: By part, how many whole devices it has in all, and how many of those are untouched.
        self._whole: dict[PoolPart, tuple[int, int]] = {}
        self._whole_columns: Keys = np.zeros((2, 0), np.int64)

    def set_slice(self, name: str, new: ResourceSlice | None) -> ResourceSlice | None:
        """Add, replace or delete a slice, and return the old one."""
        if (old := self.slices.get(name)) == new:
            return old
        if old:
            del self.slices[name]
            remove_nested(self._slices_of, old.pool, name)
        if new:
            self.slices[name] = self._slices_of.setdefault(new.pool, {})[name] = new
        self._changed_pools.update(each.pool for each in (old, new) if each)
        self.version += 1
        # At once, or the first decision would pay for all pools. One of many slices would be built
        # again for each.
        if new and len(self._slices_of[new.pool]) <= _FEW_SLICES:
            self._build(new.pool)
        return old

    def set_rule(self, name: str, new: TaintRule | None) -> TaintRule | None:
        """Add, replace or delete a DeviceTaintRule, and return the old one."""
        old = self.rules.pop(name, None)
        if new:
            self.rules[name] = new
        self.retaint(each for each in (old, new) if each and old != new)
        return old

    def retaint(self, rules: Iterable[TaintRule]) -> None:
        """Build anew the pools that these rules may select."""
        for selector in (rule.selector for rule in rules if rule.selector):
            self.version += 1
            self._changed_pools.update(
                (driver, name)
                for driver, name in self._slices_of
                if selector.driver in (None, driver) and selector.pool in (None, name)
            )

    def count(self, results: Iterable[Result], sign: int) -> None:
        """Count devices as held by these results, or with a sign of -1 no longer."""
        for result in (each for each in results if not each.admin_access):
            holders = self._holders.setdefault(result.device, [])
            if sign > 0:
                holders.append(result)
            else:
                holders.remove(result)
                if not holders:
                    del self._holders[result.device]
            if offer := self._offers.get(result.device):
                part = offer.part
                self._changed_usage.update(part.pool.parts if offer.consumes else [part])

    def holders(self, device: DeviceId) -> Sequence[Result]:
        """Return the results that hold a device."""
        return self._holders.get(device, ())

    def has_overbooked_parts(self) -> bool:
        """Return whether more is taken of some device or counter than there is."""
        self.topology()
        return bool(self._overbooked)

    def offer(self, device: DeviceId) -> Offer | None:
        """Return a device, or None if no usable pool has it."""
        self.topology()
        return self._offers.get(device)

    def whole_devices(self, driver: str, *, free: bool) -> Vector:
        """Return how many whole devices of a driver each node reaches, or how many free ones."""
        topology = self.topology()
        counts = self._whole_columns[int(free)] * topology.of_driver.get(driver, False)
        return topology.sum_by_node(counts).astype(np.float64)

    def topology(self) -> Topology:
        """Return the pools as they are now, with each part's `usage` up to date."""
        if self._built != self.version or self._topology.nodes_version != self._nodes.version:
            self._rebuild()
        while self._changed_usage:
            part = self._changed_usage.pop()
            part.usage = part.usage_with(self.holders)
            self._whole[part] = whole = self._whole[part][0], part.whole_devices(part.usage)
            self._topology.usage[part.position] = part.usage.key
            self._overbooked.discard(part)
            if any(map(part.is_overbooked, (*part.usage.taken, *part.usage.shares))):
                self._overbooked.add(part)
            self._whole_columns[1, part.position] = whole[1]
        return self._topology

    def _rebuild(self) -> None:
        for pool_id in sorted(self._changed_pools):
            self._build(pool_id)
        self._topology, self._built = Topology(list(self._whole), self._nodes), self.version
        self._whole_columns = np.array(list(self._whole.values()), np.int64).reshape(-1, 2).T.copy()

    def _build(self, pool_id: PoolId) -> None:
        self._changed_pools.discard(pool_id)
        old = self._pools.pop(pool_id, None)
        for part in old.parts if old else ():
            self._changed_usage.discard(part)
            self._overbooked.discard(part)
            del self._whole[part]
            for offer in part.offers:
                del self._offers[offer.id]
        if slices := self._slices_of.get(pool_id):
            pool = self._pools[pool_id] = Pool(pool_id, slices.values(), self._taints_of)
            for part in pool.parts:
                self._offers.update((offer.id, offer) for offer in part.offers)
                self._whole[part] = (part.whole_devices(UNUSED),) * 2
            if any(offer.id in self._holders for part in pool.parts for offer in part.offers):
                self._changed_usage.update(pool.parts)

    def _taints_of(self, device_id: DeviceId, device: Device) -> Taints:
        rules = self.rules.values()
        return tuple(rule.taint for rule in rules if self._selects(rule, device_id, device))

    def _selects(self, rule: TaintRule, device_id: DeviceId, device: Device) -> bool:
        if (selector := rule.selector) is None:
            return False
        wanted = selector.driver, selector.pool, selector.device
        if any(name not in (None, own) for name, own in zip(wanted, device_id, strict=True)):
            return False
        expressions = [each.cel.expression for each in selector.selectors]
        if selector.device_class_name is not None:
            if (device_class := self._classes.get(selector.device_class_name)) is None:
                return False
            expressions[:0] = device_class.selectors
        return all(selector_for(each).verdict(device) is True for each in expressions)
