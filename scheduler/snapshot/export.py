"""A snapshot as a Kubernetes `List`, in pieces, so that it is never in memory twice."""

import re
from collections.abc import Iterable, Iterator

import msgspec
import yaml

from scheduler.snapshot.gaps import note_of_gaps
from scheduler.snapshot.installed import find_releases
from scheduler.snapshot.kinds import LISTED
from scheduler.snapshot.leases import read_leases
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.pruning import pruned
from scheduler.snapshot.schedulers import scheduler_leases
from scheduler.snapshot.view import Progress, quietly


def items_of(snapshot: Snapshot) -> list[Manifest]:
    """In a fixed order, so that two snapshots can be compared with `diff`."""
    leases = read_leases(snapshot)
    telling = scheduler_leases(snapshot, leases, find_releases(snapshot, leases)[0])
    kept = {(lease.namespace, lease.name) for lease in telling}
    items = [
        manifest
        for kind in LISTED
        for manifest in sorted(snapshot.of_kind(kind), key=lambda m: (m.namespace, m.name))
        if kind != "Lease" or (manifest.namespace, manifest.name) in kept
    ]
    items += (manifest for _, manifest in sorted(snapshot.finished_members.items()))
    return [*items, note_of_gaps(snapshot)]


def as_json(items: list[Manifest], progress: Progress = quietly) -> Iterator[str]:
    """One object a line."""
    yield '{"apiVersion":"v1","kind":"List","items":['
    for number, data in enumerate(_pruned(items, progress), start=1):
        line = msgspec.json.format(data, indent=-1) if b"\n" in data else data
        yield line.decode() + ("," if number < len(items) else "")
    yield "]}"


def as_yaml(items: list[Manifest], progress: Progress = quietly) -> Iterator[str]:
    yield from ("apiVersion: v1", "kind: List", "items:" if items else "items: []")
    for data in _pruned(items, progress):
        text = yaml.dump([msgspec.json.decode(data)], Dumper=_Dumper, sort_keys=False, width=-1)
        yield from text.splitlines()


def _pruned(items: list[Manifest], progress: Progress) -> Iterable[bytes]:
    for done, manifest in enumerate(items):
        progress("Writing objects", done, len(items))
        yield pruned(manifest)


class _Dumper(yaml.CSafeDumper):
    """Also quotes the text that Go takes for a boolean or a number, such as `y` and `1e3`."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"([yYnN]|[-+]?(0[xXoObB][0-9a-fA-F_]+|[0-9_.]+([eE][-+]?[0-9]+)?))\Z"),
    list("yYnN-+.0123456789"),
)
