"""How much of the cluster each team has beyond its guarantee."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from scheduler.model.resources import PODS
from scheduler.plugins.quota.charges import Charge
from scheduler.plugins.quota.queues import QueueChange
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team
from scheduler.state.changes import Change
from scheduler.state.cluster import Cluster
from scheduler.state.table import Table
from scheduler.state.vectors import Vector


class Shares(Table):
    """Each team's *excess*: its largest part of the cluster beyond its guarantee, per weight.

    Only the resources count that some quota names, or all if there is none.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._version: Hashable = None
        #: How much the cluster has of each resource that counts.
        self._totals: dict[str, float] = {}
        self._excess: Vector = np.zeros(1)

    def attach(self, cluster: Cluster) -> None:
        self._table = cluster.table(QueueTable)
        self._changed = self._table.follow_changes(self)

    def observe(self, change: Change) -> None:
        if isinstance(change, QueueChange):
            self._totals = {}

    def counts(self, charge: Charge) -> bool:
        """Return whether any of a charge counted when excess was last asked for."""
        return not self._totals.keys().isdisjoint(dict(charge.amounts))

    def of(self, team: Team) -> float:
        """Return a team's excess."""
        self._follow_totals()
        weight, excess = team.queue.weight, 0.0
        for name, total in self._totals.items():
            excess = max(excess, team.beyond_guarantee(name) / weight / total)
        return excess

    def by_number(self) -> Vector:
        """Return each team's excess, at its number. Do not keep it."""
        teams = self._table.teams
        self._follow_totals()
        while self._changed:
            team = teams[self._changed.pop()]
            self._excess[team.number] = self.of(team)
        return self._excess

    def _follow_totals(self) -> None:
        table = self._table
        if self._version == (version := (table.version, table.supply.version)):
            return
        self._version, teams = version, table.teams
        names = {name for team in teams.values() for name in team.named}
        totals = {
            name: float(table.supply.allocatable(name)[table.nodes.present].sum())
            for name in names or set(table.supply.kinds()) - {PODS}
        }
        self._totals = {name: total for name, total in totals.items() if total}
        self._excess = np.zeros(1 + max((team.number for team in teams.values()), default=0))
        self._changed.update(teams)
