"""The fewest replicas that autoscalers, in the files or the cluster, allow the files' workloads.

A chart with autoscaling leaves `replicas` out, and the workload would otherwise count as one pod.
"""

from collections.abc import Iterable

from scheduler.manifests.workloads import SCALABLE
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig

_KEDA = "ScaledObject"
_MINIMUM = {"HorizontalPodAutoscaler": "minReplicas", _KEDA: "minReplicaCount"}
_SCALABLE = (*SCALABLE, "LeaderWorkerSet", "Rollout")


def scale_up(documents: Iterable[Json], namespace: str, cluster: Snapshot) -> list[Manifest]:
    """Raise `replicas` to its minimum in each unchecked object that an autoscaler scales.

    Return, likewise raised, the cluster's workloads that only an autoscaler in the files names.
    """

    def ref(document: Json, kind: object, name: object) -> Ref:
        return Ref(str(kind), str(dig(document, "metadata", "namespace") or namespace), str(name))

    def target_of(autoscaler: Json) -> Ref:
        named = dig(autoscaler, "spec", "scaleTargetRef")
        return ref(autoscaler, dig(named, "kind") or "Deployment", dig(named, "name"))

    workloads: dict[Ref, list[Json]] = {}
    others: dict[Ref, Json] = {}
    targets = set()
    autoscalers = {each.ref: each.load() for each in cluster.of_kind("HorizontalPodAutoscaler")}
    for each in documents:
        own = ref(each, each["kind"], dig(each, "metadata", "name"))
        if each["kind"] in _MINIMUM:
            autoscalers[own] = each
            targets.add(target_of(each))
        elif each["kind"] in _SCALABLE and type(spec := each.get("spec")) is dict:
            workloads.setdefault(own, []).append(spec)
    for target in sorted(targets - workloads.keys()):
        if target.kind in _SCALABLE and (stored := cluster.get(target)):
            others[target] = stored.load()
            workloads[target] = [others[target].setdefault("spec", {})]
    for each in autoscalers.values():
        least, target = dig(each, "spec", _MINIMUM[each["kind"]]), target_of(each)
        present = cluster.get(target)
        for spec in workloads.get(target, ()) if type(least) is int else ():
            if (now := spec.get("replicas")) is None:
                now = dig(present.load(), "spec", "replicas") if present else 1
            # KEDA starts a workload that is at zero, and a HorizontalPodAutoscaler does not.
            if type(now) is int and (0 if each["kind"] == _KEDA else 1) <= now < least:
                spec["replicas"] = least
    raised = map(Manifest.of, others.values())
    return [each for each in raised if (was := cluster.get(each.ref)) and was.load() != each.load()]
