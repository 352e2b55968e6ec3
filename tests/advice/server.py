"""Asking a real API server what it would make of a manifest, and comparing the answers."""

import json
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from scheduler.kube.client.errors import ApiError
from scheduler.manifests.files import read_manifests
from scheduler.model.quantity import parse_milli
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.view import pod_of


def dry_run(cluster, manifest):
    """The object as it would be stored, or the ApiError."""
    namespace = (manifest.get("metadata") or {}).get("namespace") or "default"
    try:
        path = cluster.path(f"{manifest['apiVersion']}/{manifest['kind']}", namespace=namespace)
        return cluster.request("POST", f"{quote(path)}?dryRun=All&fieldValidation=Strict", manifest)
    except ApiError as error:
        assert error.status in (400, 403, 404, 422), error  # noqa: PT017
        return error


def snapshot_of(cluster, *kinds):
    return Snapshot(Manifest.of(item) for kind in kinds for item in cluster.list(kind, None))


def written(folder, *documents, name="in.json"):
    path = folder / name
    path.write_text("\n".join(map(json.dumps, documents)))
    return path


def read_one(folder, document):
    (manifest,) = read_manifests([written(folder, document)])
    return manifest


def essence(pod):
    """What the scheduler sees of a stored pod's spec, and what advice reads beyond that."""
    spec = pod["spec"]
    # The UID is in the record of an ephemeral volume, and no two servers would agree on it.
    record = pod_of(pod | {"metadata": pod["metadata"] | {"uid": "uid"}})
    assert not record.spec.unevaluated
    holders = [spec, *spec.get("initContainers", ()), *spec["containers"]]
    return {
        **msgspec.structs.asdict(replace(record.spec, tolerations=())),
        "labels": dict(record.labels),
        "tolerations": [{k: v for k, v in t.items() if v != ""} for t in spec["tolerations"]],
        "resources": [_amounts(holder.get("resources", {})) for holder in holders],
    }


def _amounts(resources):
    return {
        (side, name): parse_milli(quantity)
        for side in ("requests", "limits")
        for name, quantity in resources.get(side, {}).items()
    }
