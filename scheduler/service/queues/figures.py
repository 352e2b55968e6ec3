"""A team's amounts of each resource, as the metrics give them."""

from collections.abc import Iterator
from typing import NamedTuple

from scheduler.model.resources import CPU
from scheduler.model.text import printable
from scheduler.plugins.quota.report import TeamReport
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team


class Figures(NamedTuple):
    """One resource under one of a Queue's quotas, in cores, bytes or devices."""

    #: The quota's index, or "none" for the nodes that no quota selects.
    quota: str
    resource: str
    guaranteed: float
    limit: float | None
    used: float
    borrowed: float


def figures_for(team: Team, report: TeamReport, table: QueueTable) -> Iterator[Figures]:
    """Yield the figures of the resources that a quota names, and of the accelerators in use.

    A tenant can request a resource of any name, so one that no node offers gets none.
    """
    accelerators = set(table.supply.kinds())
    for pool in team.pools.possible:
        guarantees, limits = team.guarantees[pool], team.limits[pool]
        names = {name for each, name in report.used if each == pool and name in accelerators}
        names.update(limits, (name for name, amount in guarantees.items() if amount))
        for name in sorted(names):
            unit = 1000 if name == CPU else 1
            yield Figures(
                "none" if pool == team.pools.rest else str(pool),
                printable(name),
                guarantees.get(name, 0) / unit,
                limits[name] / unit if name in limits else None,
                report.used[pool, name] / unit,
                report.borrowed[pool, name] / unit,
            )
