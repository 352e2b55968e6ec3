"""Finding the plugins that a profile names: built in, or in an installed package's entry points."""

import inspect
import sys
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import msgspec

from scheduler.config.later_releases import ABSENT
from scheduler.framework.filter import Filter
from scheduler.framework.plugin import Plugin
from scheduler.framework.score import Scorer
from scheduler.framework.third_party import ThirdParty
from scheduler.model.errors import UserError, describe, third_party_code
from scheduler.model.field_path import FieldPath, quoted
from scheduler.model.kind import Kind
from scheduler.model.suggest import did_you_mean
from scheduler.plugins.registry import BUILT_IN, PLUGINS

#: A profile can name only what is installed in this group, and never a module to import: explain
#: reads configurations from pods' annotations, which any tenant can write.
GROUP = "berth.plugins"

#: Plugins that older kube-schedulers had, and what took their place.
REMOVED = {
    "AzureDiskLimits": "NodeVolumeLimits",
    "CinderLimits": "NodeVolumeLimits",
    "EBSLimits": "NodeVolumeLimits",
    "GCEPDLimits": "NodeVolumeLimits",
    "NodeLabel": "NodeAffinity",
    "NodePreferAvoidPods": "TaintToleration",
    "NodeResourcesLeastAllocated": "NodeResourcesFit's scoringStrategy",
    "NodeResourcesMostAllocated": "NodeResourcesFit's scoringStrategy",
    "RequestedToCapacityRatio": "NodeResourcesFit's scoringStrategy",
    "SelectorSpread": "PodTopologySpread",
    "ServiceAffinity": "InterPodAffinity",
}


class MissingPluginError(UserError):
    """A profile names a plugin that is not installed here, or whose package cannot be imported."""


class Registry(dict[str, type[Plugin]]):
    """By name, the built-in plugins, those that are given, and those that have been found."""

    def __init__(self, *given: type[Plugin], tolerant: bool = False, distrust: str = "") -> None:
        """A `tolerant` one leaves out the plugins that are not installed, and does not refuse.

        With a reason to `distrust` the configuration, it imports none and leaves out all.
        """
        self._distrust = distrust
        super().__init__(PLUGINS | ABSENT | {plugin.name: plugin for plugin in given})
        #: By name, why each of those is left out.
        self.missing: dict[str, str] = {}
        self._given, self._tolerant = {plugin.name for plugin in given}, tolerant

    def find(self, name: str, path: FieldPath) -> type[Plugin] | None:
        """Return the plugin that a field names, or None if it is left out. Raises `UserError`."""
        if name in ABSENT:
            return self[name]
        if self._distrust and name not in PLUGINS:
            self.missing[name] = self._distrust
            return None
        try:
            return self[name] if name in self._given else self.setdefault(name, _find(name, path))
        except MissingPluginError as error:
            if not self._tolerant:
                raise
            self.missing[name] = (
                "it cannot be imported" if error.__context__ else "it is not installed"
            )
            return None


def _find(name: str, path: FieldPath) -> type[Plugin]:
    """Return the plugin of a name, and import it if it is a third party's. Raises `UserError`."""
    if name in REMOVED:
        path.refuse(f"Kubernetes has removed {name}; use {REMOVED[name]}")
    if name.lower() == "coscheduling":
        path.refuse(
            "Berth cannot run plugins that are written in Go, but gangs are built in. Remove "
            "Coscheduling from each list of plugins, with its queueSort block, whatever was "
            "disabled to make way for it, and its args in pluginConfig. Its "
            "permitWaitingTimeSeconds corresponds to scheduleTimeoutSeconds in the args of "
            "GangScheduling"
        )
    installed = _entry_points(tuple(sys.path))
    found = [each for each in installed if each.name == name]
    owners = [f"the package {each.dist.name}" for each in found if each.dist]
    if len(owners := ["Berth"] * any(p.name == name for p in BUILT_IN) + owners) > 1:
        path.refuse(f"{' and '.join(owners)} each have a plugin {name}; rename or uninstall one")
    if name in PLUGINS:
        return PLUGINS[name]
    if not found:
        path.refuse(
            f"unknown plugin {quoted(name)}: it is not built in, and no installed package has it "
            f"in the entry points {GROUP}."
            + did_you_mean(name, [*PLUGINS, *ABSENT, *(each.name for each in installed)]),
            MissingPluginError,
        )
    return _load(found[0], path)


@lru_cache(maxsize=1)
def _entry_points(import_path: tuple[str, ...]) -> list[EntryPoint]:
    """Return the installed plugins. Finding them reads every package's metadata."""
    return list(entry_points(group=GROUP))


def _load(entry_point: EntryPoint, path: FieldPath) -> type[Plugin]:
    try:
        with third_party_code():
            plugin = entry_point.load()
    except Exception as error:
        problem = f"cannot import {entry_point.value}: {describe(error)}"
        path.refuse(f"plugin {entry_point.name} {problem}", MissingPluginError)
    return adapt(entry_point.name, plugin, path)


def adapt(name: str, plugin: Any, path: FieldPath) -> type[ThirdParty]:
    """Return the adapter that runs a third party's class, or refuse what is no plugin."""
    if problem := _problem_with(plugin):
        path.refuse(f"plugin {name} {problem}")
    return ThirdParty.of(name, plugin)


def _problem_with(plugin: Any) -> str:
    def all_are(items: object, kind: type) -> bool:
        return isinstance(items, tuple | list) and all(isinstance(each, kind) for each in items)

    if not (isinstance(plugin, type) and issubclass(plugin, Filter | Scorer)):
        return "must be a subclass of berth_scheduler.Filter or berth_scheduler.Scorer"
    if inspect.isabstract(plugin):
        return f"lacks the method {' and '.join(sorted(plugin.__abstractmethods__))}"
    for method, base in (("filter", Filter), ("score", Scorer)):
        if hasattr(plugin, method) and not issubclass(plugin, base):
            return f"has the method {method}, which never runs unless it is also a {base.__name__}"
    if not (isinstance(plugin.Args, type) and issubclass(plugin.Args, msgspec.Struct)):
        return "must have a msgspec.Struct as its Args"
    if not all_are(plugin.watches, Kind):
        return "must have a tuple of Kinds as its watches, as in (RACKS,)"
    if not all_are(plugin.annotations, str):
        return 'must have a tuple of keys as its annotations, as in ("example.com/key",)'
    return ""
