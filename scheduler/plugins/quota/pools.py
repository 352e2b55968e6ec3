"""The pools into which a Queue's quotas divide the nodes.

A pool is known by its quota's index. The nodes that no quota selects are one more pool.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from scheduler.model.node import Node
from scheduler.model.pod import PodSpec
from scheduler.model.selectors import EVERYTHING, Requirement, Selector
from scheduler.model.words import spell_requirement
from scheduler.plugins.accelerator_packing.supply import Supply
from scheduler.state.lru import Lru, RuleLru
from scheduler.state.nodes import NodeTable
from scheduler.state.vectors import Indexes, Mask

_KEPT_PODS = 1024


class Reach(NamedTuple):
    """The pools that a pod could run in."""

    #: Those with a node for it, and those with no node at all that an autoscaler might start.
    usable: tuple[int, ...]
    #: Those with a node for it, or if there is none, the same.
    at_hand: tuple[int, ...]


class Pools:
    """One Queue's pools."""

    def __init__(self, selectors: tuple[Selector, ...], nodes: NodeTable) -> None:
        self.selectors, self._nodes = selectors, nodes
        #: The pool that has no quota. It also has the pods whose node is gone.
        self.rest = len(selectors)
        #: The pools that a node can be in.
        self.possible = tuple(
            pool
            for pool, each in enumerate((*selectors, EVERYTHING))
            if not self._is_taken(pool, each.requirements)
        )
        #: If there is just one, every pod's reach.
        self.only = Reach(self.possible, self.possible) if len(self.possible) == 1 else None

    def of(self, node: Node | None) -> int:
        """Return a node's pool."""
        if node is None:
            return self.rest
        for pool, selector in enumerate(self.selectors):
            if selector.matches(node.labels):
                return pool
        return self.rest

    def by_row(self) -> Indexes:
        """Return the pool of each node."""

        def compute() -> Indexes:
            pools = np.full(self._nodes.size, self.rest)
            for pool, selector in reversed(list(enumerate(self.selectors))):
                pools[self._nodes.matching(selector) & self._nodes.present] = pool
            return pools

        return self._nodes.remember(("pools", self.selectors), compute)

    def nodes_in(self, pools: Iterable[int]) -> Mask:
        """Return a mask of the nodes in these pools."""
        chosen = tuple(pools)
        return self._nodes.remember(
            ("pools", self.selectors, chosen),
            lambda: np.isin(self.by_row(), chosen) & self._nodes.present,
        )

    def may_have_node_for(self, pool: int, spec: PodSpec) -> bool:
        """Return whether, going by labels, a node that a pod selects could be added to a pool."""
        own = self.selectors[pool].requirements if pool < self.rest else frozenset()
        labels = {each.key: min(each.values) for each in own}
        terms = spec.node_affinity.required
        for term in [EVERYTHING] if terms is None else (each.labels for each in terms):
            wanted = term.requirements | spec.node_selector.requirements
            agrees = all(each.accepts(labels[each.key]) for each in wanted if each.key in labels)
            if agrees and not self._is_taken(pool, wanted | own):
                return True
        return False

    def describe(self, pool: int) -> str:
        """Return words for a pool's nodes, as in " on nodes with pool=h100", or "" for all."""
        if pool < self.rest and (requirements := self.selectors[pool].requirements):
            return f" on nodes with {','.join(sorted(map(spell_requirement, requirements)))}"
        return " on other nodes" if pool else ""

    def _is_taken(self, pool: int, requirements: frozenset[Requirement]) -> bool:
        """Return whether an earlier quota selects every node that meets these requirements."""
        return any(each.requirements <= requirements for each in self.selectors[:pool])


class Reaches:
    """Works out pods' `Reach`, and keeps it until a node changes."""

    def __init__(self, nodes: NodeTable, supply: Supply) -> None:
        self._nodes, self._supply = nodes, supply
        self._known: Lru[Hashable, Reach] = RuleLru(_KEPT_PODS)
        self._version: Hashable = None

    def of(self, pools: Pools, spec: PodSpec, devices: tuple[str, ...]) -> Reach:
        """Return the reach of a pod that asks for these devices."""
        if self._version != (version := self._supply.version):
            self._version = version
            self._known.clear()
        rules = spec.node_selector, spec.node_affinity.required, spec.tolerations
        key = pools.selectors, rules, devices
        return self._known.get(key, lambda: self._work_out(pools, spec, devices))

    def _work_out(self, pools: Pools, spec: PodSpec, devices: tuple[str, ...]) -> Reach:
        nodes, by_row = self._nodes, pools.by_row()
        suitable = nodes.present & nodes.selected_by(spec) & ~nodes.repelling(spec.tolerations)
        for name in devices:
            suitable &= self._supply.allocatable(name) > 0
        possible = tuple(pool for pool in pools.possible if pools.may_have_node_for(pool, spec))
        if not (at_hand := tuple(np.unique(by_row[suitable]).tolist())):
            return Reach(possible, possible)
        empty = set(possible).difference(np.unique(by_row[nodes.present]).tolist())
        return Reach(tuple(sorted({*at_hand, *empty})), at_hand)
