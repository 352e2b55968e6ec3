"""The objects in the files given to `-f` and `--cluster`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from scheduler.advice.kinds import TEMPLATE_PATHS
from scheduler.advice.manifests.controllers import MAX_REPLICAS, pods_wanted
from scheduler.advice.manifests.objects import checked, holds_a_pod_template, objects_in
from scheduler.advice.manifests.settling import settle
from scheduler.advice.manifests.values import dig, stable_uid, was_stored
from scheduler.advice.snapshot import Json, Manifest, Ref, Snapshot
from scheduler.advice.view import Progress, quietly
from scheduler.model.config.place import Place
from scheduler.model.documents import read_documents, read_stream
from scheduler.model.errors import UserError
from scheduler.model.groups import group_label
from scheduler.model.plain import Reading
from scheduler.model.text import printable

#: Arbitrary, and several times what a cluster of 150,000 pods holds.
MAX_OBJECTS = 1_000_000

_SUFFIXES = (".yaml", ".yml", ".json")
_STANDARD_INPUT = "standard input"


def read_manifests(
    paths: Sequence[Path],
    namespace: str | None = None,
    progress: Progress = quietly,
    warn: Callable[[str], None] = lambda _: None,
) -> list[Manifest]:
    """In file order. An object in a later file replaces one of the same name, as on apply."""
    unknown: dict[str, None] = {}

    def passed_over(document: Json) -> None:
        if holds_a_pod_template(document.get("spec")):
            unknown[document["kind"][:80]] = None

    manifests: dict[Ref, Manifest] = {}
    pods: dict[Ref, int] = {}
    total = 0
    found = _read(paths, namespace or "default", progress, passed_over, existing=False)
    for manifest, document in found:
        manifests[manifest.ref] = manifest
        # What has a controller is counted with it.
        if manifest.kind in TEMPLATE_PATHS and not manifest.controller:
            total -= pods.get(manifest.ref, 0)
            pods[manifest.ref] = pods_wanted(document)
            total += pods[manifest.ref]
            if total > MAX_REPLICAS:
                problem = f"brings the replicas to {total:,}; the limit is {MAX_REPLICAS:,}"
                Place(str(manifest)).refuse(problem)
    if unknown:
        kinds = ", ".join(islice(unknown, 10))
        warn(f"Custom resources' pods are left out, as only their operators know them: {kinds}.")
    return list(manifests.values())


def read_cluster(paths: Sequence[Path], progress: Progress = quietly) -> Snapshot:
    """Workloads are not expanded: the cluster has just the pods that the files list."""
    snapshot = Snapshot()
    by_hand: dict[Ref, Manifest] = {}
    uids: dict[str, Manifest] = {}
    for manifest, document in _read(paths, "default", progress, lambda _: None, existing=True):
        by_hand.pop(manifest.ref, None)
        snapshot.finished_members.pop(manifest.ref, None)
        if manifest.kind == "Pod" and dig(document, "status", "phase") in ("Succeeded", "Failed"):
            snapshot.remove(manifest.ref)
            if group_label(dig(document, "metadata", "labels") or {}):
                document["metadata"].setdefault("uid", stable_uid(*manifest.ref))
                snapshot.finished_members[manifest.ref] = Manifest.of(document, manifest.source)
            continue
        # Pods are told apart by UID, so one that was copied and renamed would hide its original.
        uid = document["metadata"].get("uid") if manifest.kind == "Pod" else None
        if uid and (first := uids.setdefault(uid, manifest).ref) != manifest.ref:
            Place(str(manifest), "metadata.uid").refuse(f"is also that of {first}; remove it")
        snapshot.add(manifest)
        if not was_stored(document["metadata"]):
            by_hand[manifest.ref] = manifest
    settle(snapshot, list(by_hand.values()), progress)
    return snapshot


def _read(
    paths: Sequence[Path],
    namespace: str,
    progress: Progress,
    passed_over: Callable[[Json], None],
    *,
    existing: bool,
) -> Iterator[tuple[Manifest, Json]]:
    count = 0
    is_empty = True
    for source, documents in _files(paths, progress):
        is_empty = is_empty and not documents
        size = sum(map(_size, documents))
        if (count := count + size) > MAX_OBJECTS:
            Place(source).refuse(f"brings the objects to {count:,}; the limit is {MAX_OBJECTS:,}")
        seen: dict[Ref, bytes] = {}
        for done, (document, where) in enumerate(objects_in(documents, source, passed_over)):
            if done and not done % 1000:
                progress(f"Checking {source}", done, max(done, size))
            document = checked(document, source, where, namespace, existing=existing)
            manifest = _manifest(document, source, where)
            differs = seen.setdefault(manifest.ref, manifest.data) != manifest.data
            if differs and not was_stored(document["metadata"]):
                Place(str(manifest)).refuse("is in the file twice, with different contents")
            yield manifest, document
    if paths and is_empty:
        # What feeds a pipe may have failed, and that must not pass for a clean result.
        names = (_STANDARD_INPUT if str(path) == "-" else str(path) for path in paths)
        Place(", ".join(names)).refuse("holds no objects")


def _manifest(document: Json, source: str, where: str) -> Manifest:
    try:
        return Manifest.of(document, source)
    except UnicodeEncodeError:
        raise UserError(printable(f"{where}: holds half of a surrogate pair")) from None
    except (TypeError, RecursionError):
        # From a part that was not looked into.
        raise UserError(printable(f"{where}: repeats a key, or is nested too deeply")) from None


def _size(document: Any) -> int:
    items = document.get("items") if type(document) is dict else document
    return len(items) if type(items) is list else 1


def _files(paths: Sequence[Path], progress: Progress) -> Iterator[tuple[str, list[Any]]]:
    for path in (file for given in paths for file in _files_at(given)):
        source = _STANDARD_INPUT if path is None else printable(str(path))
        report = partial(progress, f"Reading {source}")
        reading = Reading(mark_repeats=True, pack_items=True, progress=report)
        report(0, None)
        if path is not None:
            yield source, read_documents(path, reading=reading)
        elif sys.stdin is None or sys.stdin.isatty():
            raise UserError('"-" stands for standard input, but nothing is piped in')
        else:
            yield source, read_stream(sys.stdin.buffer, source, reading=reading)


def _files_at(path: Path) -> Sequence[Path | None]:
    """None is standard input. Like kubectl without `-R`, this stays out of folders in a folder."""
    if str(path) == "-":
        return [None]
    if str(path).startswith(("http:/", "https:/")):
        Place(str(path)).refuse('URLs are not fetched; pipe the file in, and give "-"')
    try:
        if not path.is_dir():
            return [path]
        files = sorted(p for p in path.iterdir() if p.suffix in _SUFFIXES and not p.is_dir())
    except OSError as error:
        raise UserError(printable(f"{path}: cannot be read: {error.strerror}")) from None
    if not files:
        Place(str(path)).refuse("has no .yaml, .yml or .json file directly in it")
    return files
