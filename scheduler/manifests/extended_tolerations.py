"""ExtendedResourceToleration, the admission plugin that makes a pod tolerate the taint named after
each extended resource that it asks for. It is off by default, and no API says whether it is on.
"""

import msgspec

from scheduler.model.resources import is_extended
from scheduler.snapshot.objects import Json, Snapshot
from scheduler.snapshot.values import containers_of, dig

#: Node labels of GKE, EKS and AKS, whose API servers have the plugin on.
_CLOUD_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/compute-type",
    "kubernetes.azure.com/agentpool",
)
_UNREACHABLE = "node.kubernetes.io/unreachable"


class _Metadata(msgspec.Struct):
    labels: Json | None = None
    generation: int | None = None


class _Resources(msgspec.Struct):
    requests: dict[str, msgspec.Raw] | None = None


class _Container(msgspec.Struct):
    resources: _Resources | None = None


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    tolerations: list[Json] | None = None
    runtime_class_name: str | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec | None = None


_OBJECT = msgspec.json.Decoder(_Object)


def missing_tolerations(spec: Json) -> list[Json]:
    """Return the tolerations that the plugin would add to a pod whose requests are defaulted."""
    names = {name for c in containers_of(spec) for name in dig(c, "resources", "requests") or ()}
    wanted = (_toleration(name) for name in sorted(names) if is_extended(name))
    return [each for each in wanted if _position(each, spec.get("tolerations") or []) is None]


def plugin_is_on(snapshot: Snapshot) -> bool:
    """Return whether there is evidence that it is on, and none that it is off.

    That pods have the toleration shows nothing: where the plugin is off, their authors must write
    that very one. But the plugin's comes after the API server's default tolerations, and theirs
    before.
    """
    added = False
    for manifest in snapshot.of_kind("Pod"):
        try:
            pod = _OBJECT.decode(manifest.data)
        except ValueError:
            continue  # The engine reports a pod that cannot be read.
        spec = pod.spec or _Spec()
        containers = (*(spec.containers or ()), *(spec.init_containers or ()))
        names = {n for c in containers if c.resources for n in c.resources.requests or ()}
        for name in filter(is_extended, names):
            tolerations = spec.tolerations or []
            if (position := _position(_toleration(name), tolerations)) is None:
                return False
            # A RuntimeClass and a later patch append tolerations too.
            if not spec.runtime_class_name and (pod.metadata.generation or 1) == 1:
                added = added or any(map(_is_a_default, tolerations[:position]))
    return added or any(map(_is_a_clouds, (node.data for node in snapshot.of_kind("Node"))))


def _toleration(resource: str) -> Json:
    return {"key": resource, "operator": "Exists", "effect": "NoSchedule"}


def _position(wanted: Json, tolerations: list[Json]) -> int | None:
    return next((i for i, own in enumerate(tolerations) if wanted.items() <= own.items()), None)


def _is_a_default(toleration: Json) -> bool:
    return toleration.get("key") == _UNREACHABLE and toleration.get("tolerationSeconds") == 300


def _is_a_clouds(node: bytes) -> bool:
    return not (_OBJECT.decode(node).metadata.labels or {}).keys().isdisjoint(_CLOUD_LABELS)
