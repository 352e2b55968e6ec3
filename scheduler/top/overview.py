"""All that `berth top` shows, worked out from a snapshot."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import msgspec

from scheduler.framework.runner import Framework
from scheduler.model import wire
from scheduler.model.device_use import DEVICE_CLASS_PREFIX
from scheduler.model.resources import CPU
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.plugins.quota.charges import is_device
from scheduler.plugins.quota.table import QueueTable
from scheduler.snapshot.objects import Snapshot
from scheduler.snapshot.view import ClusterView, Policy, Progress, no_progress
from scheduler.top.accelerators import ModelUsage, is_offline, usage_by_model
from scheduler.top.teams import Holding, TeamUsage, usage_by_team


class Overview(NamedTuple):
    """A cluster's teams and accelerators."""

    nodes: int
    offline_nodes: int
    #: Whether the teams are Queues, and not namespaces.
    by_queue: bool
    #: The resource by which teams are compared.
    resource: str
    #: Those that need attention first.
    teams: list[TeamUsage]
    #: The most numerous first.
    accelerators: list[ModelUsage]

    def holding_of(self, team: TeamUsage) -> Holding:
        """Return a team's figures for `resource`."""
        borrowed = 0 if self.by_queue and team.name else None
        return team.totals.get(self.resource) or Holding(self.resource, borrowed=borrowed)


def overview_of(snapshot: Snapshot, policy: Policy, progress: Progress = no_progress) -> Overview:
    """Return a snapshot's overview. Raises `UserError` for an object that cannot be read."""
    view = ClusterView(snapshot, policy, progress)
    cluster, profiles = view.cluster, policy.configuration.profiles
    table = cluster.table(QueueTable)
    plugins = [Framework(each, cluster).plugin(AcceleratorPacking) for each in profiles]
    kinds = {kind: plugin for plugin in plugins for kind in plugin.offered()}
    models = [each for kind in kinds for each in usage_by_model(cluster, kinds[kind], kind)]
    models.sort(key=lambda each: (-each.total, each.model, each.resource))
    main = _main_resource(table, models)

    def is_shown(name: str) -> bool:
        kind = table.supply.kind_of_class.get(name.removeprefix(DEVICE_CLASS_PREFIX), name)
        return name == main or any(plugin.is_scarce(kind) for plugin in plugins)

    teams = usage_by_team(table, view.pending, is_shown)
    teams.sort(key=lambda team: _urgency(team, main))
    offline = sum(map(is_offline, cluster.nodes.by_row.values()))
    return Overview(len(cluster.nodes), offline, bool(table.teams), main, teams, models)


def _main_resource(table: QueueTable, models: Collection[ModelUsage]) -> str:
    """Return the accelerator that most Queues name, then the commonest. Without any, cpu."""
    named = Counter(name for team in table.teams.values() for name in team.named)
    offered: Counter[str] = Counter()
    for each in models:
        offered[each.resource] += each.total
    # An autoscaler may have taken away every node that has the Queues' devices.
    choices = sorted(offered or filter(is_device, named))
    return max(choices, key=lambda name: (named[name], offered[name]), default=CPU)


def _urgency(team: TeamUsage, resource: str) -> tuple[float | str, ...]:
    """Sort by: a wait within the guarantee, a problem, the longest wait, and the most used."""
    used = team.totals[resource].used if resource in team.totals else 0
    entitled, waiting = team.entitled, team.waiting
    first = not entitled.jobs, entitled.since, not team.problems
    return *first, not waiting.jobs, waiting.since, -used, team.name


class _Renewal(wire.Wire, frozen=True):
    """When a Lease was renewed."""

    renew_time: datetime | None = None


class _Lease(wire.Wire, frozen=True):
    """A Lease, of which only that is read."""

    spec: _Renewal = _Renewal()


def taken_at(snapshot: Snapshot) -> float | None:
    """Return when a snapshot was taken, by the last renewal of a Lease, or None if it has none."""
    decode = msgspec.json.Decoder(_Lease).decode
    renewals = (each.decode(decode).spec.renew_time for each in snapshot.of_kind("Lease"))
    return max((each.timestamp() for each in renewals if each), default=None)
