"""The configuration once it is checked and its defaults are applied."""

from collections.abc import Callable, Collection
from typing import Any, Literal

from scheduler.framework.plugin import Plugin, Profile
from scheduler.model.kind import Kind
from scheduler.model.kinds import CORE_KINDS, NODE, POD
from scheduler.model.record import Record
from scheduler.state.cluster import Cluster


class ClientConnection(Record, frozen=True):
    kubeconfig: str = ""
    #: Requests a second. None is no limit.
    qps: float | None = None
    burst: int = 100


class LeaderElection(Record, frozen=True):
    """Durations are in seconds."""

    lease_name: str
    lease_namespace: str = "kube-system"
    enabled: bool = True
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0


class Configuration(Record, frozen=True):
    profiles: tuple[Profile, ...]
    leader_election: LeaderElection
    client_connection: ClientConnection = ClientConnection()
    pod_initial_backoff: float = 1.0
    pod_max_backoff: float = 10.0
    #: How much the hint in a failure's message may tell.
    hints: Literal["full", "redacted", "off"] = "redacted"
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

    def new_cluster(self, clock: Callable[[], float] = lambda: 0.0) -> Cluster:
        """Return an empty cluster that has the plugins' tables."""
        return Cluster(clock, (table for plugin in self.plugins for table in plugin.tables))


def kinds_for(plugins: Collection[type[Plugin]]) -> list[Kind[Any]]:
    """Return the engine's own kinds and the plugins', with the annotations that those list."""
    keys = {key for plugin in plugins for key in plugin.annotations}
    core = (kind.with_annotations(keys) if kind in (POD, NODE) else kind for kind in CORE_KINDS)
    return list(dict.fromkeys([*core, *(kind for plugin in plugins for kind in plugin.watches)]))
