"""The objects in the files given to `-f` and `--cluster`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from scheduler.advice.manifests.admission import Admission, stored
from scheduler.advice.manifests.catalog import API_VERSIONS, CLUSTER_SCOPED
from scheduler.advice.manifests.values import dig, generated_name, was_stored
from scheduler.advice.snapshot import Json, Manifest, Snapshot
from scheduler.advice.view import Progress, quietly
from scheduler.model.documents import parse_documents, read_documents


def read_manifests(
    paths: Sequence[Path], namespace: str | None = None, progress: Progress = quietly
) -> list[Manifest]:
    manifests = []
    for path in paths:
        if str(path) == "-":
            files = [("standard input", parse_documents(sys.stdin.buffer.read(), "standard input"))]
        else:
            inside = [p for p in path.glob("*") if p.suffix in (".yaml", ".yml", ".json")]
            files = [(str(p), read_documents(p)) for p in sorted(inside) or [path]]
        for source, documents in files:
            for index, document in enumerate(_objects(documents)):
                metadata = document["metadata"]
                metadata.setdefault("name", generated_name(metadata.get("generateName", ""), index))
                if document["kind"] not in CLUSTER_SCOPED:
                    metadata.setdefault("namespace", namespace or "default")
                manifests.append(Manifest.of(document, source))
    return manifests


def read_cluster(paths: Sequence[Path], progress: Progress = quietly) -> Snapshot:
    snapshot = Snapshot(read_manifests(paths, None, progress))
    admission = Admission(snapshot)
    for manifest in list(snapshot):
        document = manifest.load()
        if dig(document, "status", "phase") in ("Succeeded", "Failed") and manifest.kind == "Pod":
            snapshot.remove(manifest.ref)
        elif was_stored(document["metadata"]):
            continue
        elif manifest.kind == "Pod":
            snapshot.add(Manifest.of(admission.adopt(document, str(manifest)), manifest.source))
        else:
            snapshot.add(stored(manifest, snapshot))
    return snapshot


def _objects(documents: list[Any]) -> Iterator[Json]:
    for document in documents:
        if "items" in document:
            yield from _objects(document["items"] or [])
        elif API_VERSIONS.get(document.get("kind")) == document.get("apiVersion"):
            yield document
