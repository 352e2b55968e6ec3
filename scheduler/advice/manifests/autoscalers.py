"""The fewest replicas that autoscalers, in the files or the cluster, allow the files' workloads.

A chart with autoscaling leaves `replicas` out, and the workload would otherwise count as one pod.
"""

from collections.abc import Iterable

from scheduler.advice.manifests.values import dig
from scheduler.advice.snapshot import Json, Ref, Snapshot

_KEDA = "ScaledObject"
_MINIMUM = {"HorizontalPodAutoscaler": "minReplicas", _KEDA: "minReplicaCount"}
_SCALABLE = (
    *("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"),
    *("LeaderWorkerSet", "Rollout"),
)


def scale_up(documents: Iterable[Json], namespace: str, cluster: Snapshot) -> None:
    """Raise `replicas` to its minimum in each unchecked object that an autoscaler scales."""

    def ref(document: Json, kind: object, name: object) -> Ref:
        return Ref(str(kind), str(dig(document, "metadata", "namespace") or namespace), str(name))

    workloads: dict[Ref, list[Json]] = {}
    autoscalers = {each.ref: each.load() for each in cluster.of_kind("HorizontalPodAutoscaler")}
    for each in documents:
        own = ref(each, each["kind"], dig(each, "metadata", "name"))
        if each["kind"] in _MINIMUM:
            autoscalers[own] = each
        elif each["kind"] in _SCALABLE and type(spec := each.get("spec")) is dict:
            workloads.setdefault(own, []).append(spec)
    for each in autoscalers.values():
        least, named = (dig(each, "spec", f) for f in (_MINIMUM[each["kind"]], "scaleTargetRef"))
        target = ref(each, dig(named, "kind") or "Deployment", dig(named, "name"))
        present = cluster.get(target)
        for spec in workloads.get(target, ()) if type(least) is int else ():
            if (now := spec.get("replicas")) is None:
                now = dig(present.load(), "spec", "replicas") if present else 1
            # KEDA starts a workload that is at zero, and a HorizontalPodAutoscaler does not.
            if type(now) is int and (0 if each["kind"] == _KEDA else 1) <= now < least:
                spec["replicas"] = least
