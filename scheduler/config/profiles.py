"""Merging a profile's plugin lists into the defaults, as kube-scheduler does."""

from collections.abc import Sequence
from typing import Any

import msgspec

from scheduler.config import schema
from scheduler.config.later_releases import ABSENT, GROUP_POINTS, accepted_at
from scheduler.config.registry import REMOVED, Registry
from scheduler.config.strict import decode
from scheduler.framework.plugin import Plugin, Profile
from scheduler.model.args import PluginArgs
from scheduler.model.field_path import FieldPath, quoted
from scheduler.plugins.default_preemption import DefaultPreemption
from scheduler.plugins.dynamic_resources.plugin import DynamicResources
from scheduler.plugins.registry import BUILT_IN, PLUGINS, GangScheduling

_ALL = "*"
_MULTI_POINT = "multiPoint"
#: Extension points that Berth runs as part of another.
_PARTS = {"preFilter": "filter", "preScore": "score", "reserve": "filter", "preBind": "filter"}

#: Plugin names in the order that they run, with their weights.
_Weights = dict[str, int]


def resolve_profile(written: schema.Profile, path: FieldPath, known: Registry) -> Profile:
    """Return the profile that a file describes, or raise `UserError`."""
    sets: dict[str, schema.PluginSet] = {
        field.encode_name: getattr(written.plugins, field.name)
        for field in msgspec.structs.fields(schema.Plugins)
    }
    for point, plugin_set in sets.items():
        _check_enabled(known, plugin_set.enabled, point, path / "plugins" / point / "enabled")
        _check_disabled(known, plugin_set.disabled, point, path / "plugins" / point / "disabled")
    for point in (point for point in GROUP_POINTS if sets[point] != schema.PluginSet()):
        (path / "plugins" / point).notice("has no effect: it is for native gangs")
    everywhere = _merge_defaults(sets.pop(_MULTI_POINT))
    running = {point: _expand(known, everywhere, point, own) for point, own in sets.items()}
    _check_outcome(running, path / "plugins")
    _notice_absent_plugins(written, running, path)
    args = _args(known, written.plugin_config, running, path / "pluginConfig")
    preemption = args.get(DefaultPreemption.name) or DefaultPreemption.Args()
    gang_args = args.get(GangScheduling.name) or GangScheduling.Args()
    if gang_args.enabled is None and GangScheduling.name not in running["permit"]:
        (path / "plugins").notice(
            "Berth's gangs stay on without GangScheduling, which in kube-scheduler is for native "
            "gangs. Set enabled in its args: false turns them off, and true ends this notice"
        )
    if DynamicResources.name not in running["filter"]:
        (path / "plugins").notice(
            "without DynamicResources, a pod with resourceClaims stays Pending"
        )
    return Profile(
        scheduler_name=written.scheduler_name or "",
        plugins=(*BUILT_IN, *(known[name] for name in _third_party(running))),
        filters=tuple(name for name in running["filter"] if not known[name].instead),
        scorers=tuple((n, w) for n, w in running["score"].items() if known[n].weight),
        args=args,
        preemption=DefaultPreemption.name in running["postFilter"],
        strict_budgets=preemption.pod_disruption_budgets == "Strict",
        max_grace_period=preemption.max_grace_period_seconds,
        gangs=gang_args.enabled is not False,
        gang_args=gang_args,
    )


def _third_party(running: dict[str, _Weights]) -> list[str]:
    return [name for name in running["filter"] | running["score"] if name not in PLUGINS | ABSENT]


def _merge_defaults(multi_point: schema.PluginSet) -> _Weights:
    """Return the defaults with `multiPoint` applied.

    A default that is enabled again keeps its position, unless it is disabled too.
    """
    disabled = {plugin.name for plugin in multi_point.disabled}
    defaults = {
        name: plugin.weight for name, plugin in PLUGINS.items() if disabled.isdisjoint((name, _ALL))
    }
    return defaults | {plugin.name: plugin.weight for plugin in multi_point.enabled}


def _expand(known: Registry, everywhere: _Weights, point: str, own: schema.PluginSet) -> _Weights:
    """Order one point: its overrides of multiPoint, the rest of multiPoint, its additions."""
    disabled = {plugin.name for plugin in own.disabled}
    inherited = {
        name: weight
        for name, weight in everywhere.items()
        if name in known and point in known[name].points and disabled.isdisjoint((name, _ALL))
    }
    enabled = {plugin.name: plugin.weight for plugin in own.enabled if plugin.name in known}
    overrides = {name: weight for name, weight in enabled.items() if name in inherited}
    # An entry with no weight, or 0, has weight 1 and not the plugin's default.
    return {name: weight or 1 for name, weight in (overrides | inherited | enabled).items()}


def _check_enabled(
    known: Registry, entries: tuple[schema.Plugin, ...], point: str, path: FieldPath
) -> None:
    path.refuse_repeats(entry.name for entry in entries)
    for index, entry in enumerate(entries):
        at = path / index
        if entry.name == _ALL:
            (at / "name").refuse('"*" can only be disabled; name each plugin to enable')
        if (plugin := known.find(entry.name, at / "name")) is None:
            continue
        points = plugin.points
        if point not in (_MULTI_POINT, *accepted_at(plugin)):
            (at / "name").refuse(f"{entry.name} runs at {', '.join(points)}, not at {point}")
        if point in GROUP_POINTS or plugin.name in ABSENT:
            continue  # One notice covers all that is said of them.
        if entry.weight and not ("score" in points and point in ("score", _MULTI_POINT)):
            (at / "weight").notice("has no effect: only a score has a weight")
        elif entry.name == "AcceleratorPacking" and entry.weight < 0:
            (at / "weight").refuse("must not be negative; to spread pods, disable the plugin")


def _check_disabled(
    known: Registry, entries: tuple[schema.Plugin, ...], point: str, path: FieldPath
) -> None:
    for index, entry in enumerate(entries):
        at = path / index
        if entry.name in REMOVED:
            at.notice(f"has no effect: Kubernetes has removed {entry.name}")
        elif entry.name != _ALL:
            plugin = known.find(entry.name, at / "name")
            if plugin and point not in (_MULTI_POINT, *accepted_at(plugin)):
                at.notice(f"has no effect: {entry.name} does not run at {point}")


def _check_outcome(running: dict[str, _Weights], path: FieldPath) -> None:
    lost = [n for n, p in PLUGINS.items() if p.essential and n not in running[p.points[0]]]
    if lost:
        path.refuse(
            f"Berth cannot run without {', '.join(lost)}; "
            'take the name out of "disabled", or after "*" add it to "enabled"'
        )
    for part, point in _PARTS.items():
        halved = [
            name
            for name in running[point]
            if name in PLUGINS and part in PLUGINS[name].points and name not in running[part]
        ]
        if halved:
            (path / part).notice(
                f"leaving out {', '.join(halved)} has no effect: in Berth {part} is part of {point}"
            )


def _notice_absent_plugins(
    written: schema.Profile, running: dict[str, _Weights], path: FieldPath
) -> None:
    """Give notice where the file names a plugin that Berth lacks, or turns its filter off."""
    sets = msgspec.structs.astuple(written.plugins)
    named = {entry.name for each in sets for entry in (*each.enabled, *each.disabled)}
    named |= {config.name for config in written.plugin_config}
    named |= {n for n, p in PLUGINS.items() if "filter" in p.points and n not in running["filter"]}
    by_outcome: dict[str, list[str]] = {}
    for name, plugin in (PLUGINS | ABSENT).items():
        if plugin.instead and name in named:
            by_outcome.setdefault(plugin.instead, []).append(name)
    for instead, names in by_outcome.items():
        path.notice(f"settings for {', '.join(names)} have no effect: in Berth {instead}")


def _args(
    known: Registry,
    configs: Sequence[schema.PluginConfig],
    running: dict[str, _Weights],
    path: FieldPath,
) -> dict[str, Any]:
    """Return the checked args of each plugin that the file configures, or that is not built in."""
    path.refuse_repeats(config.name for config in configs)
    args = {}
    for index, config in enumerate(configs):
        if plugin := known.find(config.name, path / index / "name"):
            args[config.name] = _decode_args(plugin, config.args, path / index / "args")
            runs = any(config.name in names for names in running.values())
            if not (runs or plugin is GangScheduling or plugin.name in ABSENT):
                (path / index).notice(f"has no effect: {config.name} is disabled")
    for name in _third_party(running):
        if name not in args:  # It may have one that is required.
            args[name] = _decode_args(known[name], None, path / name / "args")
    return args


def _decode_args(plugin: type[Plugin], written: object, path: FieldPath) -> msgspec.Struct:
    if isinstance(written, dict):
        written = dict(written)
        for field, expected in (("apiVersion", schema.API_VERSION), ("kind", f"{plugin.name}Args")):
            given = (
                None if field in plugin.Args.__struct_encode_fields__ else written.pop(field, None)
            )
            if given not in (None, "", expected):
                (path / field).refuse(f"is {quoted(str(given))}; write {expected} or leave it out")
    args = decode(written, plugin.Args, path)
    if isinstance(args, PluginArgs):
        args.check(path)
    return args
