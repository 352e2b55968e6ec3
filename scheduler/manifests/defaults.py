"""The API server's defaults for kinds other than Pod."""

from scheduler.manifests.budgets import Census, with_status
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Manifest, Snapshot
from scheduler.snapshot.values import dig, stable_uid

_DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
#: The kubelet's default.
_MAX_PODS = "110"


def stored(
    manifest: Manifest, snapshot: Snapshot | None = None, census: Census | None = None
) -> Manifest:
    """Not for pods. `snapshot` gives a claim its default StorageClass, and a budget its status.

    Pass one `census` of the snapshot for all the budgets, or each reads the pods anew.
    """
    document = manifest.load()
    metadata = document["metadata"]
    metadata["uid"] = metadata.get("uid") or stable_uid(*manifest.ref)
    match manifest.kind:
        case "Namespace":
            metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = manifest.name
        case "Node":
            _node(document.get("status") or {})
        case "PersistentVolumeClaim":
            _claim(document, snapshot)
        case "PersistentVolume":
            # The volume controller gives a new volume its phase within moments.
            claimed = dig(document, "spec", "claimRef", "uid")
            document.setdefault("status", {}).setdefault(
                "phase", "Bound" if claimed else "Available"
            )
        case "PodDisruptionBudget" if snapshot is not None:
            return with_status(Manifest.of(document, manifest.source), census or Census(snapshot))
        case kind if kind in TEMPLATE_PATHS:
            _workload(document)
    return Manifest.of(document, manifest.source)


def _node(status: Json) -> None:
    capacity = status.get("capacity") or {}
    if room := status.get("allocatable") or capacity:
        status["allocatable"] = room | {"pods": room.get("pods", capacity.get("pods", _MAX_PODS))}


def _workload(workload: Json) -> None:
    kind, spec = workload["kind"], workload.setdefault("spec", {})
    if kind in ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"):
        spec.setdefault("replicas", 1)
    if kind == "ReplicationController" and not spec.get("selector"):
        spec["selector"] = dig(spec, "template", "metadata", "labels") or {}


def _claim(claim: Json, snapshot: Snapshot | None) -> None:
    spec, metadata = claim.setdefault("spec", {}), claim["metadata"]
    claim.setdefault("status", {}).setdefault("phase", "Pending")
    named = "storageClassName" in spec or dig(metadata, "annotations", _BETA_CLASS) is not None
    if snapshot and not named and (name := _default_storage_class(snapshot)):
        spec["storageClassName"] = name


def _default_storage_class(snapshot: Snapshot) -> str | None:
    """The newest, and of those the first by name."""
    defaults = [
        metadata
        for metadata in (
            manifest.load()["metadata"] for manifest in snapshot.of_kind("StorageClass")
        )
        if any(dig(metadata, "annotations", key) == "true" for key in _DEFAULT_CLASS)
    ]
    defaults.sort(key=lambda metadata: metadata["name"])
    # One with no time has yet to be created, so it will be the newest.
    newest = max(defaults, key=lambda m: m.get("creationTimestamp") or "~", default=None)
    return newest["name"] if newest else None
