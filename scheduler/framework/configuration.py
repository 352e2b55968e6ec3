"""The configuration once it is checked and its defaults are applied."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, Self

from msgspec.structs import replace

from scheduler.framework.plugin import Plugin, Profile
from scheduler.model.features import Features
from scheduler.model.kind import Kind
from scheduler.model.kinds import CORE_KINDS
from scheduler.model.record import Record
from scheduler.state.cluster import Cluster


class ClientConnection(Record, frozen=True):
    """How to reach the API server, and how fast to send."""

    kubeconfig: str = ""
    #: Requests a second. None is no limit.
    qps: float | None = None
    burst: int = 100


class LeaderElection(Record, frozen=True):
    """The Lease by which replicas choose their leader. Durations are in seconds."""

    lease_name: str
    lease_namespace: str = "kube-system"
    enabled: bool = True
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0


class Configuration(Record, frozen=True):
    """A checked KubeSchedulerConfiguration, with its defaults applied."""

    profiles: tuple[Profile, ...]
    leader_election: LeaderElection
    client_connection: ClientConnection = ClientConnection()
    pod_initial_backoff: float = 1.0
    pod_max_backoff: float = 10.0
    #: How much the hint in a failure's message may tell.
    hints: Literal["full", "redacted", "off"] = "redacted"
    #: The release whose rules a new cluster starts with, and the settings that override it.
    features: Features = Features()
    #: Where a pod with the label of Volcano's scheduler is taken for it. Tenants have none there.
    volcano_namespaces: tuple[str, ...] = ()
    #: Settings that were accepted but do not do what they seem to, a sentence each, for the log.
    notices: tuple[str, ...] = ()

    @property
    def plugins(self) -> list[type[Plugin]]:
        """Every profile's plugins, each once."""
        return list({p.name: p for profile in self.profiles for p in profile.plugins}.values())

    @property
    def kinds(self) -> list[Kind[Any]]:
        """The kinds that an engine with this configuration must be told of."""
        return kinds_for(self.plugins)

    @property
    def third_party_kinds(self) -> list[Kind[Any]]:
        """Those of `kinds` that third-party plugins declare."""
        return [kind for kind in self.kinds if kind.spec]

    def without(self, names: Collection[str]) -> Self:
        """Return the configuration with some third-party plugins left out of every profile."""
        profiles = (
            replace(
                each,
                plugins=tuple(plugin for plugin in each.plugins if plugin.name not in names),
                filters=tuple(name for name in each.filters if name not in names),
                scorers=tuple(scorer for scorer in each.scorers if scorer[0] not in names),
            )
            for each in self.profiles
        )
        return replace(self, profiles=tuple(profiles))

    def for_release(self, minor: int) -> Self:
        """Return the configuration for an API server of that minor version."""
        return replace(self, features=replace(self.features, minor=minor))

    def new_cluster(self, clock: Callable[[], float] = lambda: 0.0) -> Cluster:
        """Return an empty cluster that has the plugins' tables."""
        tables = (table for plugin in self.plugins for table in plugin.tables)
        names = (profile.scheduler_name for profile in self.profiles)
        cluster = Cluster(clock, tables, self.third_party_kinds, names)
        cluster.set_features(self.features)
        return cluster


def kinds_for(plugins: Iterable[type[Plugin]]) -> list[Kind[Any]]:
    """Return the engine's own kinds and those that the plugins watch, each once."""
    return list(dict.fromkeys([*CORE_KINDS, *(kind for each in plugins for kind in each.watches)]))
