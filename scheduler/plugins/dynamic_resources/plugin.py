"""kube-scheduler's plugin for ResourceClaims, which a profile may name though Berth lacks it."""

from scheduler.framework.plugin import Plugin
from scheduler.model.args import Duration, PluginArgs
from scheduler.model.field_path import FieldPath
from scheduler.model.syntax import seconds


class DynamicResourcesArgs(PluginArgs, frozen=True):
    """The args of DynamicResources."""

    filter_timeout: Duration = "10s"

    def check(self, path: FieldPath) -> None:
        if seconds(self.filter_timeout, path / "filterTimeout") < 0:
            (path / "filterTimeout").refuse("must not be negative")


class DynamicResources(Plugin):
    """A name in profiles. `UnevaluatedFields` holds back the pods that would need it."""

    Args = DynamicResourcesArgs
    points = "preEnqueue", "preFilter", "filter", "postFilter", "reserve", "preBind"
    instead = "a pod with resourceClaims stays Pending"
