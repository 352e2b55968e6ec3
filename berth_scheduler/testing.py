"""Testing a plugin on files, with no cluster and without installing it."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from scheduler.config.load import parse_configuration
from scheduler.config.registry import Registry, adapt
from scheduler.framework.plugin import Plugin
from scheduler.manifests.custom import Remarks
from scheduler.manifests.files import read_cluster
from scheduler.model.errors import UserError
from scheduler.model.field_path import FieldPath
from scheduler.simulate.simulation import simulate
from scheduler.snapshot.completeness import read_note
from scheduler.snapshot.plugin_objects import add_objects, custom_objects, undecodable
from scheduler.snapshot.view import Policy

__all__ = ["Result", "schedule"]


class Result(NamedTuple):
    """What became of one pod."""

    #: None if it stays Pending.
    node: str | None
    #: Why it stays Pending.
    message: str


def schedule(
    plugin: type[Plugin],
    *files: str | PathLike[str],
    args: Mapping[str, Any] | None = None,
    weight: int = 1,
) -> dict[str, Result]:
    """Schedule the pods in the files that have no node, with the plugin in the default profile.

    The files are read as by `berth simulate --cluster`. Return each such pod's result by its name,
    after "namespace/" outside `default`. What the plugin raises is raised here.
    """
    faults: list[BaseException] = []
    adapter = adapt(plugin.__name__, plugin, FieldPath(""))
    adapter.on_fault = faults.append
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": adapter.name, "weight": weight}]}},
        "pluginConfig": [{"name": adapter.name, "args": dict(args or {})}],
    }
    configuration = parse_configuration({"profiles": [profile]}, registry=Registry(adapter))
    snapshot = read_cluster([Path(file) for file in files], remarks=(remarks := Remarks()))
    read_note(snapshot)
    configuration = configuration.for_release(snapshot.minor)
    add_objects(snapshot, remarks.others, plugin.watches, "default")
    for problem in undecodable(snapshot, plugin.watches):
        raise UserError(problem)
    for kind in plugin.watches:
        if {each.written for each in custom_objects(snapshot, [kind])} == {b"null"}:
            raise UserError(f"no {kind.name} has the field {kind.field}; give its Kind a field=")
    pending = [pod for pod in snapshot.of_kind("Pod") if not pod.load()["spec"].get("nodeName")]
    for pod in pending:
        snapshot.remove(pod.ref)
    outcome = simulate(snapshot, Policy(configuration, "a test", for_every_scheduler=True), pending)
    if faults:
        raise faults[0]
    return {
        str(each.pod).removeprefix("default/"): Result(each.pod.node_name or None, each.message)
        for each in outcome.placements
    }
