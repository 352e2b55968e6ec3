"""Merging a profile's plugin lists into the defaults, as kube-scheduler does."""

import msgspec

from scheduler.config import schema
from scheduler.config.registry import PLUGINS, REMOVED, look_up
from scheduler.config.strict import decode
from scheduler.framework.configuration import Profile
from scheduler.model.field_path import Place, quoted

_ALL = "*"
_MULTI_POINT = "multiPoint"
#: Extension points that Berth runs as part of another.
_PARTS = {"preFilter": "filter", "preScore": "score", "reserve": "filter", "preBind": "filter"}

#: Plugin names in the order that they run, with their weights.
_Weights = dict[str, int]


def resolve_profile(written: schema.Profile, place: Place) -> Profile:
    sets: dict[str, schema.PluginSet] = {
        field.encode_name: getattr(written.plugins, field.name)
        for field in msgspec.structs.fields(schema.Plugins)
    }
    for point, plugin_set in sets.items():
        _check_enabled(plugin_set.enabled, point, place / "plugins" / point / "enabled")
        _check_disabled(plugin_set.disabled, point, place / "plugins" / point / "disabled")
    everywhere = _merge_defaults(sets.pop(_MULTI_POINT))
    running = {point: _expand(everywhere, point, own) for point, own in sets.items()}
    _check_outcome(running, place / "plugins")
    _notice_absent_plugins(written, running, place)

    profile = Profile(
        scheduler_name=written.scheduler_name or "",
        filters=tuple(name for name in running["filter"] if not PLUGINS[name].instead),
        # VolumeBinding has no weight: it scores only behind a feature gate.
        scorers=tuple((n, w) for n, w in running["score"].items() if PLUGINS[n].weight),
        preemption="DefaultPreemption" in running["postFilter"],
        gangs="GangScheduling" in running["permit"],
    )
    place /= "pluginConfig"
    place.refuse_repeats(config.name for config in written.plugin_config)
    for index, config in enumerate(written.plugin_config):
        profile = _apply_args(config, profile, place / index)
        if not any(config.name in names for names in running.values()):
            (place / index).notice(f"has no effect: {config.name} is disabled")
    return profile


def _merge_defaults(multi_point: schema.PluginSet) -> _Weights:
    """A default that is enabled again keeps its position, unless it is disabled too."""
    disabled = {plugin.name for plugin in multi_point.disabled}
    defaults = {
        name: plugin.weight
        for name, plugin in PLUGINS.items()
        if plugin.default and disabled.isdisjoint((name, _ALL))
    }
    return defaults | {plugin.name: plugin.weight for plugin in multi_point.enabled}


def _expand(everywhere: _Weights, point: str, own: schema.PluginSet) -> _Weights:
    """Order one point: its overrides of multiPoint, the rest of multiPoint, its additions."""
    disabled = {plugin.name for plugin in own.disabled}
    inherited = {
        name: weight
        for name, weight in everywhere.items()
        if point in PLUGINS[name].points and disabled.isdisjoint((name, _ALL))
    }
    enabled = {plugin.name: plugin.weight for plugin in own.enabled}
    overrides = {name: weight for name, weight in enabled.items() if name in inherited}
    # An entry with no weight, or 0, has weight 1 and not the plugin's default.
    return {name: weight or 1 for name, weight in (overrides | inherited | enabled).items()}


def _check_enabled(entries: tuple[schema.Plugin, ...], point: str, place: Place) -> None:
    place.refuse_repeats(entry.name for entry in entries)
    for index, entry in enumerate(entries):
        at = place / index
        if entry.name == _ALL:
            (at / "name").refuse('"*" can only be disabled; name each plugin to enable')
        points = look_up(entry.name, at / "name").points
        if point != _MULTI_POINT and point not in points:
            (at / "name").refuse(f"{entry.name} runs at {', '.join(points)}, not at {point}")
        if entry.weight and not ("score" in points and point in ("score", _MULTI_POINT)):
            (at / "weight").notice("has no effect: only a score has a weight")
        elif entry.name == "AcceleratorPacking" and entry.weight < 0:
            (at / "weight").refuse("must not be negative; to spread pods, disable the plugin")
        elif entry.name == "VolumeBinding" and (entry.weight or point in ("preScore", "score")):
            at.notice("has no effect on scores: in Berth, StorageCapacity scores storage")


def _check_disabled(entries: tuple[schema.Plugin, ...], point: str, place: Place) -> None:
    for index, entry in enumerate(entries):
        at = place / index
        if entry.name in REMOVED:
            at.notice(f"has no effect: Kubernetes has removed {entry.name}")
        elif entry.name != _ALL:
            points = look_up(entry.name, at / "name").points
            if point != _MULTI_POINT and point not in points:
                at.notice(f"has no effect: {entry.name} does not run at {point}")


def _check_outcome(running: dict[str, _Weights], place: Place) -> None:
    lost = [n for n, p in PLUGINS.items() if p.essential and n not in running[p.points[0]]]
    if lost:
        place.refuse(
            f"Berth cannot run without {', '.join(lost)}; "
            'take the name out of "disabled", or after "*" add it to "enabled"'
        )
    for part, point in _PARTS.items():
        halved = [
            name
            for name in running[point]
            if part in PLUGINS[name].points
            and name not in running[part]
            and not PLUGINS[name].instead
        ]
        if halved:
            (place / part).notice(
                f"leaving out {', '.join(halved)} has no effect: in Berth {part} is part of {point}"
            )


def _notice_absent_plugins(
    written: schema.Profile, running: dict[str, _Weights], place: Place
) -> None:
    """Speak up where the file names a plugin that Berth lacks, or turns its filter off."""
    sets = msgspec.structs.astuple(written.plugins)
    named = {entry.name for each in sets for entry in (*each.enabled, *each.disabled)}
    named |= {config.name for config in written.plugin_config}
    named |= {n for n, p in PLUGINS.items() if "filter" in p.points and n not in running["filter"]}
    by_outcome: dict[str, list[str]] = {}
    for name, plugin in PLUGINS.items():
        if plugin.instead and name in named:
            by_outcome.setdefault(plugin.instead, []).append(name)
    for instead, names in by_outcome.items():
        place.notice(f"settings for {', '.join(names)} have no effect: in Berth {instead}")


def _apply_args(config: schema.PluginConfig, profile: Profile, place: Place) -> Profile:
    plugin = look_up(config.name, place / "name")
    place /= "args"
    args = decode(config.args, plugin.schema, place)
    for field, given, expected in (
        ("apiVersion", args.api_version, schema.API_VERSION),
        ("kind", args.kind, f"{config.name}Args"),
    ):
        if given not in ("", expected):
            (place / field).refuse(f"is {quoted(given)}; write {expected} or leave it out")
    return args.apply(profile, place)
