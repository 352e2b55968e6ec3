"""The objects in the files given to `-f` and `--cluster`."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from scheduler.manifests.autoscalers import scale_up
from scheduler.manifests.controllers import MAX_REPLICAS
from scheduler.manifests.custom import Remarks, ResourceRef, seems_to_make_pods
from scheduler.manifests.device_holders import give_devices
from scheduler.manifests.hand_written import complete_hand_written
from scheduler.manifests.objects import checked, objects_in, without_repeats
from scheduler.manifests.operators.expansion import stand_ins
from scheduler.manifests.operators.fields import CannotJudgeError
from scheduler.manifests.operators.resource import Referents, Surroundings
from scheduler.manifests.pod_groups import with_priorities
from scheduler.manifests.queues import with_age
from scheduler.manifests.workloads import pods_wanted
from scheduler.model.documents import read_documents, read_stream
from scheduler.model.errors import UserError
from scheduler.model.field_path import FieldPath
from scheduler.model.plain import TOO_DEEP, ReadOptions
from scheduler.model.text import printable
from scheduler.plugins.quota.queues import QUEUES
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig, stable_uid, was_stored
from scheduler.snapshot.view import Progress, finished_member, no_progress

#: Arbitrary, and several times what a cluster of 150,000 pods holds.
MAX_OBJECTS = 1_000_000

_SUFFIXES = (".yaml", ".yml", ".json")
_STANDARD_INPUT = "standard input"


class _Found(NamedTuple):
    """An object in a file, before it is checked."""

    #: With the last value of each repeated key, and otherwise unchecked.
    document: Json
    source: str
    #: The file, and the place in it.
    where: str
    #: Whether its kind is one of those that are read.
    is_read: bool
    #: The paths of the keys that it gives twice, with different values.
    repeats: list[str]


def read_manifests(
    paths: Sequence[Path],
    namespace: str | None = None,
    progress: Progress = no_progress,
    remarks: Remarks | None = None,
    skipped_kinds: Sequence[str] = (),
    surroundings: Surroundings | None = None,
) -> list[Manifest]:
    """Return the objects to apply, in file order. A later one replaces one of the same name.

    A custom resource gives the built-in objects that stand for it, if it can be judged and is not
    of `skipped_kinds`. `remarks` hears of each custom resource, and of every warning. The cluster
    has autoscalers of its own, and says how far a workload is scaled already.
    """
    reader = _Reader(namespace or "default", remarks or Remarks(), existing=False)
    manifests: dict[Ref, Manifest] = {}
    pods: dict[Ref, int] = {}
    total = 0
    everything = list(_objects(paths, progress))
    documents, surroundings = [each.document for each in everything], surroundings or Surroundings()
    scaled = scale_up(documents, namespace or "default", surroundings.cluster)
    referents = Referents([*surroundings.others, *documents], namespace or "default")
    for found in everything:
        if found.is_read:
            objects = [reader.read(found)]
        else:
            for ref in reader.remarks.judged_as.pop(
                ResourceRef.of(found.document, found.where), ()
            ):
                manifests.pop(ref, None)
                total -= pods.pop(ref, 0)
            objects = reader.read_custom(found, skipped_kinds, surroundings, referents)
            reader.keep_for_plugins(found)
        for manifest, document in objects:
            manifests[manifest.ref] = manifest
            # What has a controller is counted with it.
            if manifest.kind in TEMPLATE_PATHS and not (found.is_read and manifest.controller):
                total -= pods.get(manifest.ref, 0)
                pods[manifest.ref] = pods_wanted(document)
                total += pods[manifest.ref]
                if total > MAX_REPLICAS:
                    problem = f"brings the replicas to {total:,}; the limit is {MAX_REPLICAS:,}"
                    FieldPath(str(manifest)).refuse(problem)
    return [*with_priorities(manifests.values(), surroundings.cluster), *scaled]


def read_cluster(
    paths: Sequence[Path], progress: Progress = no_progress, remarks: Remarks | None = None
) -> Snapshot:
    """Return the cluster that the files hold. It has just the pods that they list."""
    snapshot = Snapshot()
    by_hand: dict[Ref, Manifest] = {}
    uids: dict[str, Manifest] = {}
    reader = _Reader("default", remarks or Remarks(), existing=True)
    for found in _objects(paths, progress):
        if not found.is_read:
            reader.keep_for_plugins(found)
            continue
        manifest, document = reader.read(found)
        by_hand.pop(manifest.ref, None)
        snapshot.finished_members.pop(manifest.ref, None)
        if manifest.kind == "Pod" and dig(document, "status", "phase") in ("Succeeded", "Failed"):
            snapshot.remove(manifest.ref)
            if finished_member(manifest):
                document["metadata"].setdefault("uid", stable_uid(*manifest.ref))
                snapshot.finished_members[manifest.ref] = Manifest.of(document, manifest.source)
            continue
        # Pods are told apart by UID, so one that was copied and renamed would hide its original.
        uid = document["metadata"].get("uid") if manifest.kind == "Pod" else None
        if uid and (first := uids.setdefault(uid, manifest).ref) != manifest.ref:
            FieldPath(str(manifest), "metadata.uid").refuse(f"is also that of {first}; remove it")
        if manifest.kind == QUEUES.key and "creationTimestamp" not in document["metadata"]:
            manifest = with_age(manifest, snapshot)
        snapshot.add(manifest)
        if not was_stored(document["metadata"]):
            by_hand[manifest.ref] = manifest
    complete_hand_written(snapshot, with_priorities(by_hand.values(), snapshot), progress)
    reader.remarks.warnings += give_devices(snapshot) if by_hand else ()
    return snapshot


class _Reader:
    """Checks objects one by one. `existing` is for those that are said to be in the cluster."""

    def __init__(self, namespace: str, remarks: Remarks, *, existing: bool) -> None:
        self.remarks = remarks
        self._namespace, self._existing = namespace, existing
        self._seen: dict[Ref, Manifest] = {}

    def read(self, found: _Found) -> tuple[Manifest, Json]:
        _, source, where, _, repeats = found
        document = checked(
            found.document,
            source,
            where,
            self._namespace,
            self.remarks.warnings,
            existing=self._existing,
        )
        manifest = _manifest(document, source, where)
        self._warn_of_repeats(str(manifest), repeats)
        if not was_stored(document["metadata"]):
            first, self._seen[manifest.ref] = self._seen.get(manifest.ref), manifest
            # One file may well override another, but not what stands for a custom resource.
            differs = first and first.data != manifest.data
            if (
                first
                and differs
                and (first.source == source or first.controller != manifest.controller)
            ):
                self.remarks.warnings.append(
                    f"{manifest} is given twice, with different contents. The last counts."
                )
        return manifest, document

    def keep_for_plugins(self, found: _Found) -> None:
        """Note an object whose kind is not read, unless it has no name."""
        if type(dig(found.document, "metadata", "name")) is str:
            self.remarks.others.append(found.document)

    def read_custom(
        self,
        found: _Found,
        skipped_kinds: Sequence[str],
        surroundings: Surroundings,
        referents: Referents,
    ) -> list[tuple[Manifest, Json]]:
        """Return the objects that stand for one whose kind is not read. Most have none."""
        document, resource = found.document, ResourceRef.of(found.document, found.where)
        source, expanded = printable(f"{found.source}: {resource}"), None
        if resource.name and not any(map(resource.is_of, skipped_kinds)):
            named = {"name": resource.name, "namespace": resource.namespace or self._namespace}
            whole = document | {"metadata": document["metadata"] | named}
            try:
                expanded = stand_ins(whole, surroundings, referents)
            except CannotJudgeError as error:
                self.remarks.reasons[resource] = printable(str(error))
            except UserError as error:
                raise UserError(printable(f"{source}: {error}")) from None
        if expanded is None:
            with_pods = resource in self.remarks.reasons or seems_to_make_pods(document)
            if with_pods or resource.is_custom:
                known = self.remarks.not_judged
                known[resource] = with_pods or known.get(resource, False)
            return []
        self._warn_of_repeats(source, found.repeats)
        objects = [self.read(_Found(each, source, source, True, [])) for each in expanded.objects]
        self.remarks.not_judged.pop(resource, None)
        self.remarks.judged_as[resource] = [manifest.ref for manifest, _ in objects]
        self.remarks.assumed[resource] = list(map(printable, expanded.assumed))
        self.remarks.deadlocks[resource] = printable(expanded.deadlock)
        return objects

    def _warn_of_repeats(self, blame: str, paths: Sequence[str]) -> None:
        self.remarks.warnings += (
            f"{blame}: {path} is given twice, with different values. The last counts."
            for path in paths
        )


def _objects(paths: Sequence[Path], progress: Progress) -> Iterator[_Found]:
    count = 0
    is_empty = True
    for source, documents in _files(paths, progress):
        is_empty = is_empty and not documents
        size = sum(map(_size, documents))
        if (count := count + size) > MAX_OBJECTS:
            FieldPath(source).refuse(
                f"brings the objects to {count:,}; the limit is {MAX_OBJECTS:,}"
            )
        for done, (document, where, is_read) in enumerate(objects_in(documents, source)):
            if done and not done % 1000:
                progress(f"Checking {source}", done, max(done, size))
            try:
                document, repeats = without_repeats(document)
            except RecursionError:
                FieldPath(where).refuse(TOO_DEEP)
            yield _Found(document, source, where, is_read, repeats)
    if paths and is_empty:
        # What feeds a pipe may have failed, and that must not pass for a clean result.
        names = (_STANDARD_INPUT if str(path) == "-" else str(path) for path in paths)
        FieldPath(", ".join(names)).refuse("holds no objects")


def _manifest(document: Json, source: str, where: str) -> Manifest:
    try:
        return Manifest.of(document, source)
    except UnicodeEncodeError:
        raise UserError(printable(f"{where}: holds half of a surrogate pair")) from None
    except RecursionError:
        # From a part that was not looked into.
        FieldPath(where).refuse(TOO_DEEP)


def _size(document: Any) -> int:
    items = document.get("items") if type(document) is dict else document
    return len(items) if type(items) is list else 1


def _files(paths: Sequence[Path], progress: Progress) -> Iterator[tuple[str, list[Any]]]:
    for path in (file for given in paths for file in _files_at(given)):
        source = _STANDARD_INPUT if path is None else printable(str(path))
        report = partial(progress, f"Reading {source}")
        reading = ReadOptions(as_kubectl=True, pack_items=True, progress=report)
        report(0, None)
        if path is not None:
            yield source, read_documents(path, reading=reading)
        elif sys.stdin is None or sys.stdin.isatty():
            raise UserError('"-" stands for standard input, but nothing is piped in')
        else:
            yield source, read_stream(sys.stdin.buffer, source, reading=reading)


def _files_at(path: Path) -> Sequence[Path | None]:
    """Return a path's files, with None for standard input. Like kubectl, skip inner folders."""
    if str(path) == "-":
        return [None]
    if str(path).startswith(("http:/", "https:/")):
        FieldPath(str(path)).refuse('URLs are not fetched; pipe the file in, and give "-"')
    try:
        if not path.is_dir():
            return [path]
        files = sorted(p for p in path.iterdir() if p.suffix in _SUFFIXES and not p.is_dir())
    except OSError as error:
        raise UserError(printable(f"{path}: cannot be read: {error.strerror}")) from None
    if not files:
        FieldPath(str(path)).refuse("has no .yaml, .yml or .json file directly in it")
    return files
