"""A KubeSchedulerConfiguration as it is written. Each plugin declares its own args."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from scheduler.model.args import Count, Duration, Int32, Positive, UpTo100
from scheduler.model.wire import Wire

API_VERSION = "kubescheduler.config.k8s.io/v1"
KIND = "KubeSchedulerConfiguration"


class Plugin(Wire, frozen=True):
    """An entry in a list of enabled or disabled plugins."""

    name: str
    weight: Int32 = 0


class PluginSet(Wire, frozen=True):
    """The plugins that are enabled and disabled at one extension point."""

    enabled: tuple[Plugin, ...] = ()
    disabled: tuple[Plugin, ...] = ()


class Plugins(Wire, frozen=True):
    """A profile's `plugins`, by extension point."""

    multi_point: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()
    placement_generate: PluginSet = PluginSet()
    placement_score: PluginSet = PluginSet()
    pod_group_post_filter: PluginSet = PluginSet()


class PluginConfig(Wire, frozen=True):
    """An entry in a profile's `pluginConfig`."""

    name: str
    #: Decoded once the name has said which schema applies.
    args: Any = None


class Profile(Wire, frozen=True):
    """A KubeSchedulerProfile."""

    scheduler_name: str | None = None
    percentage_of_nodes_to_score: UpTo100 | None = None
    plugins: Plugins = Plugins()
    plugin_config: tuple[PluginConfig, ...] = ()


class ClientConnection(Wire, frozen=True):
    """The `clientConnection` section."""

    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = ""
    qps: Annotated[float, Meta(ge=-1e38, le=1e38)] = 0
    burst: Count = 0


class LeaderElection(Wire, frozen=True):
    """The `leaderElection` section. As in Go, "" or a duration of 0 stands for the default."""

    leader_elect: bool = True
    lease_duration: Duration = "0"
    renew_deadline: Duration = "0"
    retry_period: Duration = "0"
    resource_lock: str = ""
    resource_name: str = ""
    resource_namespace: str = ""


class Configuration(Wire, frozen=True):
    """A KubeSchedulerConfiguration."""

    api_version: str = API_VERSION
    kind: str = KIND
    profiles: tuple[Profile, ...] = ()
    leader_election: LeaderElection = LeaderElection()
    client_connection: ClientConnection = ClientConnection()
    pod_initial_backoff_seconds: Positive = 1
    pod_max_backoff_seconds: Positive = 10
    parallelism: Positive | None = None
    percentage_of_nodes_to_score: UpTo100 | None = None
    enable_profiling: bool = False
    enable_contention_profiling: bool = False
    delay_cache_until_active: bool = False
    extenders: tuple[Any, ...] = ()
    #: Berth's own.
    hints: Literal["full", "redacted", "off"] = "redacted"
    feature_gates: dict[str, bool] = field(default_factory=dict)
    accepted_pod_fields: tuple[str, ...] = ()
    volcano_namespaces: tuple[str, ...] = ("volcano-system", "kube-system")
