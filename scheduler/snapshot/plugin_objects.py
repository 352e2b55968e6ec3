"""The objects that third-party plugins watch, in a snapshot, and what to do where it lacks them."""

from collections.abc import Collection, Iterable, Iterator
from itertools import product
from typing import Any

from msgspec.structs import replace

from scheduler.framework.plugin import Plugin
from scheduler.framework.third_party import ThirdParty
from scheduler.model.kind import CustomObject, Kind
from scheduler.snapshot.kinds import LISTED, stored_as
from scheduler.snapshot.objects import Json, Manifest, Snapshot


def add_objects(
    snapshot: Snapshot, documents: Iterable[Json], watched: Collection[Kind[Any]], namespace: str
) -> list[Json]:
    """Add those of the documents that are of a watched kind, and return them.

    `namespace` is for one that should have a namespace, and names none.
    """
    added = []
    for document, kind in product(documents, watched):
        if (document["apiVersion"], document["kind"]) == (kind.api_version, kind.name):
            if kind.namespaced and not document["metadata"].get("namespace"):
                document["metadata"]["namespace"] = namespace
            snapshot.add(replace(Manifest.of(document), kind=stored_as(kind)))
            added.append(document)
    return added


def custom_objects(snapshot: Snapshot, watched: Iterable[Kind[Any]]) -> Iterator[CustomObject]:
    """Yield the record of each object of the watched kinds."""
    for kind in watched:
        yield from (each.decode(kind.decode) for each in snapshot.of_kind(stored_as(kind)))


def undecodable(snapshot: Snapshot, watched: Iterable[Kind[Any]]) -> list[str]:
    """Return a sentence for each object that does not match the type that a plugin gives it."""
    return [each.problem for each in custom_objects(snapshot, watched) if each.problem]


def without_input(snapshot: Snapshot, plugins: Iterable[type[Plugin]]) -> dict[str, str]:
    """Return, by name, the third-party plugins whose input the snapshot lacks, each with why."""
    lacking = {}
    for plugin in (plugin for plugin in plugins if issubclass(plugin, ThirdParty)):
        # Objects that were pruned without the plugin may be given again, in another file.
        absent = [
            kind
            for kind in plugin.watches
            if stored_as(kind) in LISTED or not snapshot.of_kind(stored_as(kind))
        ]
        pruned = snapshot.pruned_for is not None and plugin.name not in snapshot.pruned_for
        if pruned and (absent or plugin.annotations):
            lacking[plugin.name] = "the snapshot was taken without it"
        for kind in absent:
            if why := snapshot.unreadable.get(stored_as(kind)):
                lacking[plugin.name] = f"could not list {kind.plural} ({why})"
    return lacking
