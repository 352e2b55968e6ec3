"""Writes a snapshot as a Kubernetes `List`, line by line, so that it is never in memory twice."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import yaml

from scheduler.framework.configuration import kinds_for
from scheduler.framework.plugin import Plugin
from scheduler.model.features import NEWEST_KNOWN
from scheduler.snapshot.completeness import make_note
from scheduler.snapshot.installed import find_releases
from scheduler.snapshot.kinds import Watched, with_plugins
from scheduler.snapshot.leases import read_leases
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.pruning import prune
from scheduler.snapshot.schedulers import scheduler_leases
from scheduler.snapshot.unknown_fields import with_unknown_fields
from scheduler.snapshot.view import Progress, no_progress


class Items(NamedTuple):
    """The objects of a snapshot in the order to write them, and the kinds to prune them by."""

    manifests: list[Manifest]
    watched: Watched
    #: Whether pods may have fields that Berth does not know.
    newer_than_known: bool


def items_of(snapshot: Snapshot, plugins: Sequence[type[Plugin]] = ()) -> Items:
    """Return the objects to write, pruned as they are asked for, with what `plugins` read.

    Their order is fixed, so that two snapshots can be compared with `diff`.
    """
    leases, watched = read_leases(snapshot), tuple(k for k in kinds_for(plugins) if k.spec)
    relevant = scheduler_leases(snapshot, leases, find_releases(snapshot, leases)[0])
    kept = {(lease.namespace, lease.name) for lease in relevant}
    items = [
        manifest
        for kind in with_plugins(watched)
        for manifest in sorted(snapshot.of_kind(kind), key=lambda m: (m.namespace, m.name))
        if kind != "Lease" or (manifest.namespace, manifest.name) in kept
    ]
    items += (manifest for _, manifest in sorted(snapshot.finished_members.items()))
    return Items([*items, make_note(snapshot, plugins)], watched, snapshot.minor > NEWEST_KNOWN)


def as_json(items: Items, progress: Progress = no_progress) -> Iterator[str]:
    """Yield the lines of the List as JSON, with one object on each."""
    yield '{"apiVersion":"v1","kind":"List","items":['
    for number, data in enumerate(_pruned(items, progress), start=1):
        line = msgspec.json.format(data, indent=-1) if b"\n" in data else data
        yield line.decode() + ("," if number < len(items.manifests) else "")
    yield "]}"


def as_yaml(items: Items, progress: Progress = no_progress) -> Iterator[str]:
    """Yield the lines of the List as YAML."""
    yield from ("apiVersion: v1", "kind: List", "items:")
    for data in _pruned(items, progress):
        text = yaml.dump([msgspec.json.decode(data)], Dumper=_Dumper, sort_keys=False, width=-1)
        yield from text.splitlines()


def _pruned(items: Items, progress: Progress) -> Iterable[bytes]:
    for done, manifest in enumerate(items.manifests):
        progress("Writing objects", done, len(items.manifests))
        pruned = manifest.decode(partial(prune, manifest.kind, watched=items.watched))
        yield with_unknown_fields(manifest, pruned) if items.newer_than_known else pruned


class _Dumper(yaml.CSafeDumper):
    """A dumper that also quotes what Go takes for a boolean or a number, such as `y` and `1e3`."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"([yYnN]|[-+]?(0[xXoObB][0-9a-fA-F_]+|[0-9_.]+([eE][-+]?[0-9]+)?))\Z"),
    list("yYnN-+.0123456789"),
)
