"""An object as an API server stores it, with its defaults. For a pod, also the way back."""

from functools import cached_property

from scheduler.manifests import limit_ranges, queues
from scheduler.manifests.classes import Classes
from scheduler.manifests.extended_tolerations import missing_tolerations, plugin_is_on
from scheduler.manifests.label_keys import merge_label_keys, unmerge_label_keys
from scheduler.manifests.requirements import default_requests
from scheduler.manifests.validation import admitted_problems
from scheduler.manifests.workloads import SCALABLE
from scheduler.model.field_path import FieldPath
from scheduler.plugins.quota.queues import QUEUES
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import (
    containers_of,
    copied,
    dig,
    generated_name,
    stable_uid,
    was_stored,
)

_DEFAULT_TOLERATIONS = [
    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
]
_AUTHORED_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")
_DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
#: The kubelet's default.
_MAX_PODS = "110"


class Admission:
    """The defaults and the built-in admission plugins that bear on scheduling."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._classes = Classes(snapshot)
        self._limit_ranges: dict[str, list[Json]] = {}
        for manifest in snapshot.of_kind("LimitRange"):
            self._limit_ranges.setdefault(manifest.namespace, []).append(manifest.load())

    def admit(self, pod: Json, source: str = "") -> Json:
        """Return a new pod as it would be stored, or raise a `UserError` that blames `source`."""
        pod, place = self._begin(pod, source)
        self._mutate(pod, place, trusted=self._has_own_priority(pod))
        for path, problem in admitted_problems(pod["spec"]):
            (place / path).refuse(problem)
        for limit_range in self._limit_ranges.get(pod["metadata"]["namespace"], ()):
            limit_ranges.enforce(limit_range, pod["spec"], place)
        # Defaults are applied again on the way out of storage, and see what LimitRanges added.
        default_requests(pod["spec"])
        pod["status"] = {"phase": "Pending"}
        return pod

    def check_claim(self, claim: Manifest, source: str) -> None:
        """Raise `UserError` if a LimitRange refuses a new claim. `source` is what to blame."""
        for limit_range in self._limit_ranges.get(claim.namespace, ()):
            limit_ranges.enforce_on_claim(
                limit_range, claim.load(), FieldPath(source, "spec.resources")
            )

    def adopt(self, pod: Json, source: str = "") -> Json:
        """Return a pod that is said to exist as stored, believing its status and priority."""
        pod, place = self._begin(pod, source)
        unmerge_label_keys(pod)
        self._mutate(pod, place, trusted=True)
        default_requests(pod["spec"])
        phase = "Running" if pod["spec"].get("nodeName") else "Pending"
        pod.setdefault("status", {}).setdefault("phase", phase)
        return pod

    def _begin(self, pod: Json, source: str) -> tuple[Json, FieldPath]:
        pod = {"apiVersion": "v1", "kind": "Pod"} | copied(pod)
        metadata = pod.setdefault("metadata", {})
        if was_stored(metadata):
            unmerge_label_keys(pod)
        metadata["namespace"] = metadata.get("namespace") or "default"
        metadata["name"] = metadata.get("name") or generated_name(
            metadata.get("generateName", ""), pod
        )
        ref = Ref("Pod", metadata["namespace"], metadata["name"])
        metadata["uid"] = metadata.get("uid") or stable_uid(*ref)
        # It marks the pod as stored, so that nothing is merged into it twice.
        metadata["resourceVersion"] = metadata.get("resourceVersion") or "1"
        return pod, FieldPath(source or str(ref), "spec")

    def _mutate(self, pod: Json, place: FieldPath, *, trusted: bool) -> None:
        spec = pod["spec"] = {k: v for k, v in (pod.get("spec") or {}).items() if v is not None}
        spec["schedulerName"] = spec.get("schedulerName") or "default-scheduler"
        default_requests(spec)
        _default_ports(spec)
        for limit_range in self._limit_ranges.get(pod["metadata"]["namespace"], ()):
            limit_ranges.apply_defaults(limit_range, spec)
        self._classes.set_priority(spec, place, trusted=trusted)
        _default_tolerations(spec)
        if (missing := missing_tolerations(spec)) and self._tolerates_extended_resources:
            spec["tolerations"] += missing
        self._classes.set_runtime(spec, place, trusted=trusted)
        merge_label_keys(pod)

    @cached_property
    def _tolerates_extended_resources(self) -> bool:
        """Whether that plugin is on. It looks at every pod, so it waits until it is needed."""
        return plugin_is_on(self._snapshot)

    def _has_own_priority(self, pod: Json) -> bool:
        """Return whether it is a pod of the snapshot again, with values that no class gave it."""
        metadata, own = pod["metadata"], _classless(pod.get("spec") or {})
        ref = Ref("Pod", metadata["namespace"], metadata["name"])
        present = self._snapshot.get(ref) if own else None
        return present is not None and _classless(present.load()["spec"]) == own


def as_created(existing: Json) -> Json:
    """Return a manifest that creates the pod again, less what the API server would put back.

    A toleration for an extended resource stays, since the plugin that may have added it is only
    inferred, and a pod without it might lose its nodes.
    """
    metadata = {k: v for k, v in existing["metadata"].items() if k in _AUTHORED_METADATA}
    pod: Json = copied(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": existing["spec"]}
    )
    spec, own = pod["spec"], _classless(pod["spec"])
    for field in ("nodeName", "ephemeralContainers", "priority", "preemptionPolicy", "overhead"):
        spec.pop(field, None)
    spec |= own
    tolerations = [t for t in spec.pop("tolerations", None) or () if t not in _DEFAULT_TOLERATIONS]
    if tolerations:
        spec["tolerations"] = tolerations
    unmerge_label_keys(pod)
    return pod


def _classless(spec: Json) -> Json:
    """Return a pod's priority and overhead if it names no class, as a hand-written one may."""
    own: Json = {}
    if not spec.get("priorityClassName"):
        own |= {"priority": spec["priority"]} if spec.get("priority") else {}
        own |= {"preemptionPolicy": "Never"} if spec.get("preemptionPolicy") == "Never" else {}
    if not spec.get("runtimeClassName") and spec.get("overhead"):
        own["overhead"] = spec["overhead"]
    return own


def _default_ports(spec: Json) -> None:
    for container in containers_of(spec):
        for port in container.get("ports") or ():
            port["protocol"] = port.get("protocol") or "TCP"
            if spec.get("hostNetwork") and not port.get("hostPort"):
                port["hostPort"] = dig(port, "containerPort") or 0


def _default_tolerations(spec: Json) -> None:
    own = spec.get("tolerations", [])
    covered = {t.get("key") or "" for t in own if t.get("effect") in (None, "", "NoExecute")}
    missing = [dict(t) for t in _DEFAULT_TOLERATIONS if not covered & {"", t["key"]}]
    spec["tolerations"] = own + missing


def stored(manifest: Manifest, snapshot: Snapshot | None = None) -> Manifest:
    """Return any object but a pod with its defaults. `snapshot` gives a claim its StorageClass."""
    document = manifest.load()
    metadata = document["metadata"]
    metadata["uid"] = metadata.get("uid") or stable_uid(*manifest.ref)
    match manifest.kind:
        case "Namespace":
            metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = manifest.name
        case "Node":
            _default_node(document.get("status") or {})
        case "PersistentVolumeClaim":
            _default_claim(document, snapshot)
        case "PersistentVolume":
            # The volume controller gives a new volume its phase within moments.
            claimed = dig(document, "spec", "claimRef", "uid")
            document.setdefault("status", {}).setdefault(
                "phase", "Bound" if claimed else "Available"
            )
        case QUEUES.key:
            document["spec"] = queues.DEFAULTS | document["spec"]
        case kind if kind in TEMPLATE_PATHS:
            _default_workload(document)
    return Manifest.of(document, manifest.source)


def _default_node(status: Json) -> None:
    capacity = status.get("capacity") or {}
    if room := status.get("allocatable") or capacity:
        status["allocatable"] = room | {"pods": room.get("pods", capacity.get("pods", _MAX_PODS))}


def _default_workload(workload: Json) -> None:
    kind, spec = workload["kind"], workload.setdefault("spec", {})
    if kind in SCALABLE:
        spec.setdefault("replicas", 1)
    if kind == "ReplicationController" and not spec.get("selector"):
        spec["selector"] = dig(spec, "template", "metadata", "labels") or {}


def _default_claim(claim: Json, snapshot: Snapshot | None) -> None:
    spec, metadata = claim.setdefault("spec", {}), claim["metadata"]
    claim.setdefault("status", {}).setdefault("phase", "Pending")
    named = "storageClassName" in spec or dig(metadata, "annotations", _BETA_CLASS) is not None
    if snapshot and not named and (name := _default_storage_class(snapshot)):
        spec["storageClassName"] = name


def _default_storage_class(snapshot: Snapshot) -> str | None:
    """Return the name of the newest default class, and of several the first by name."""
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
