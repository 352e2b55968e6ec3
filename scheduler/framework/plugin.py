"""A plugin, and the profile that configures it. Its extension points are beside this."""

from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from scheduler.framework.gang_args import GangArgs
from scheduler.model.args import PluginArgs
from scheduler.model.kind import Kind
from scheduler.model.record import Record
from scheduler.state.cluster import Cluster
from scheduler.state.table import Table


class Profile(Record, frozen=True):
    """The policy for the pods of one scheduler name."""

    scheduler_name: str
    #: Every built-in plugin, enabled or not, and the third-party ones that the profile names.
    plugins: tuple[type["Plugin"], ...]
    #: The names of the enabled filters, in order. A node reports the first that rejects it.
    filters: tuple[str, ...]
    #: The names of the enabled scorers, with their weights.
    scorers: tuple[tuple[str, int], ...]
    #: By a plugin's name, the args that `pluginConfig` gives it.
    args: Mapping[str, Any]
    #: Whether pods may be evicted, and whether that must never violate a PodDisruptionBudget.
    preemption: bool
    strict_budgets: bool
    #: The longest grace period that a victim gets, in seconds.
    max_grace_period: int
    #: Whether pods are placed as gangs, and how.
    gangs: bool
    gang_args: GangArgs


class Plugin:
    """A scheduling policy. Subclass one or more extension points, such as `Filter` and `Scorer`.

    Each profile has an instance of its own. A call covers all nodes at once.
    """

    #: The schema of its `args` in `pluginConfig`: a `msgspec.Struct`.
    Args: ClassVar[type[msgspec.Struct]] = PluginArgs
    #: The kinds that it reads, besides nodes and pods.
    watches: ClassVar[tuple[Kind[Any], ...]] = ()
    #: The keys of the annotations that it reads on pods and nodes. No others are decoded.
    annotations: ClassVar[tuple[str, ...]] = ()

    # The rest is for built-in plugins, and may change with any release.

    #: What profiles call it, which is the name of its class.
    name: ClassVar[str]
    #: What it keeps up to date as the cluster changes.
    tables: ClassVar[tuple[type[Table], ...]] = ()
    #: The extension points at which a profile may list it. A filter with none is always on.
    points: ClassVar[tuple[str, ...]] = ()
    #: The weight of its score, unless the profile gives another. Zero where it has no score.
    weight: ClassVar[int] = 0
    #: Whether Berth cannot run without it, and whether kube-scheduler has it too.
    essential: ClassVar[bool] = False
    upstream: ClassVar[bool] = True
    #: For one of kube-scheduler's that Berth lacks: what happens instead, whatever a file says.
    instead: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        cls.name = cls.__name__

    def __init__(self, profile: Profile, cluster: Cluster) -> None:
        self.profile = profile
        self.cluster = cluster
        #: An instance of `Args`.
        self.args = self.args_in(profile)
        #: The profile's plugins by name, once all are made. It is for built-in plugins.
        self.peers: Mapping[str, Plugin] = {}

    @classmethod
    def args_in(cls, profile: Profile) -> Any:
        """Return the args that a profile gives the plugin, or else their defaults."""
        return profile.args[cls.name] if cls.name in profile.args else cls.Args()
