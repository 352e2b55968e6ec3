"""The settings by which the engine places gangs, and reserves room for them."""

from msgspec import field

from scheduler.model.args import Count, PluginArgs, Positive
from scheduler.model.field_path import FieldPath
from scheduler.model.node import ZONE
from scheduler.model.syntax import check_qualified_name


class GangArgs(PluginArgs, frozen=True):
    """A profile's args for gangs. Times are in seconds."""

    #: False turns gangs off. None is on, with a notice if the profile disables the plugin.
    enabled: bool | None = None
    #: The age at which a waiting gang or pod may reserve room, and for how long. Zero is never.
    reserve_after: Count = field(default=300, name="reserveAfterSeconds")
    reserve_for: Count = field(default=1800, name="reserveForSeconds")
    #: A reservation ends early once nothing has come free for it for this long.
    reserve_idle: Positive = field(default=600, name="reserveIdleSeconds")
    #: For a group that gives no `scheduleTimeoutSeconds`.
    timeout: Positive = field(default=300, name="scheduleTimeoutSeconds")
    #: Node labels that name network domains, the tightest first.
    topology_keys: tuple[str, ...] = ("topology.kubernetes.io/rack", ZONE)

    def check(self, path: FieldPath) -> None:
        (path / "topologyKeys").refuse_repeats(self.topology_keys)
        for index, key in enumerate(self.topology_keys):
            check_qualified_name(key, path / "topologyKeys" / index)
