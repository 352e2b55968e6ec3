"""The fewest replicas that an autoscaler in the files allows its workload.

A chart with autoscaling leaves `replicas` out, and the workload would otherwise count as one pod.
"""

from collections.abc import Iterable, Iterator, Mapping

from scheduler.advice.manifests.values import dig
from scheduler.advice.snapshot import Json, Manifest, Ref, Snapshot

_MINIMUM = {"HorizontalPodAutoscaler": "minReplicas", "ScaledObject": "minReplicaCount"}
_SCALABLE = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")


def minimum_of(document: Json, namespace: str) -> dict[Ref, int]:
    """Return an autoscaler's minimum by its target, or nothing for any other object."""
    least = dig(document, "spec", _MINIMUM.get(document["kind"], ""))
    kind, name = (dig(document, "spec", "scaleTargetRef", field) for field in ("kind", "name"))
    if type(least) is not int or type(name) is not str:
        return {}
    own = dig(document, "metadata", "namespace")
    return {Ref(str(kind or "Deployment"), str(own or namespace), name): least}


def scaled_up(
    manifests: Iterable[Manifest], minimums: Mapping[Ref, int], snapshot: Snapshot
) -> Iterator[Manifest]:
    """Yield the objects, with each workload that has too few replicas brought to its minimum."""
    for manifest in manifests:
        # An Argo Rollout is scaled through the Deployment that stands for it.
        above = manifest.controller if minimums and manifest.kind == "Deployment" else None
        least = minimums.get(above or manifest.ref, 0) if manifest.kind in _SCALABLE else 0
        if least:
            document, present = manifest.load(), snapshot.get(manifest.ref)
            now = dig(present.load(), "spec", "replicas") if present else None
            # An autoscaler leaves a workload at zero alone.
            if 0 < document["spec"].get("replicas", 1 if now is None else now) < least:
                document["spec"]["replicas"] = least
                yield Manifest.of(document, manifest.source)
                continue
        yield manifest
