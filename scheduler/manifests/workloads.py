"""What a workload's manifest says: its template, its scale, and how it rolls out."""

import re
from collections.abc import Mapping

import msgspec

from scheduler.model import wire
from scheduler.model.errors import UserError
from scheduler.model.selectors import Selector
from scheduler.snapshot.kinds import PODS_AND_WORKLOADS, TEMPLATE_PATHS, WORKLOADS
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig

#: The built-in kinds that have `replicas`.
SCALABLE = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")


def makes_pods(ref: Ref) -> bool:
    """Return whether the object is a pod, or a workload that makes pods."""
    return ref.kind in PODS_AND_WORKLOADS


def workloads_in(given: Mapping[Ref, Manifest]) -> dict[Ref, Manifest]:
    """Return the pods and workloads, less those whose controller is given too.

    What `kubectl get all` lists under a Deployment is that Deployment's to make.
    """
    return {
        ref: manifest
        for ref, manifest in given.items()
        if makes_pods(ref) and not (manifest.controller in given and _is_made(manifest))
    }


def _is_made(manifest: Manifest) -> bool:
    """Return whether its controller is of a kind that makes such objects."""
    owner = manifest.controller.kind if manifest.controller else ""
    made = {"Deployment": ("ReplicaSet", "Pod"), "CronJob": ("Job", "Pod")}.get(owner, ("Pod",))
    return owner in WORKLOADS and manifest.kind in made


def template_of(workload: Manifest) -> Json:
    """Return a workload's pod template. A Pod is its own."""
    return dig(workload.load(), *TEMPLATE_PATHS.get(workload.kind, ())) or {}


def selector_of(written: Json | None) -> Selector:
    """Return the record of a label selector. A missing one matches nothing."""
    return Selector.of(msgspec.convert(written, wire.LabelSelector | None))


def pods_wanted(workload: Json) -> int:
    """Return how many pods would exist at once. A DaemonSet counts as one, whatever its nodes."""
    spec = dig(workload, *TEMPLATE_PATHS[workload["kind"]][:-1]) or {}
    wanted: int = spec.get("replicas", 1)
    if workload["kind"] in ("Job", "CronJob"):
        parallelism = spec.get("parallelism", 1)
        suspended = is_suspended(workload.get("spec") or {})
        wanted = 0 if suspended else min(parallelism, spec.get("completions", parallelism))
    return wanted


def is_suspended(spec: Json) -> bool:
    """Return whether the spec is that of a suspended Job or CronJob."""
    return bool(spec.get("suspend") or dig(spec, "jobTemplate", "spec", "suspend"))


def starts_in_order(workload: Manifest) -> bool:
    """Return whether it is a StatefulSet that makes each pod only once the one before is Ready."""
    policy = dig(workload.load(), "spec", "podManagementPolicy")
    return workload.kind == "StatefulSet" and policy != "Parallel"


def keeping_scale(workload: Manifest, cluster: Snapshot) -> Manifest:
    """Return the workload with the cluster's `replicas`, if it leaves them to an autoscaler."""
    previous = cluster.get(workload.ref)
    if (replicas := previous and dig(previous.load(), "spec", "replicas")) is None:
        return workload
    document = workload.load()
    document.setdefault("spec", {}).setdefault("replicas", replicas)
    return Manifest.of(document, workload.source)


def count_of(amount: object, total: int, where: str, round_up: bool = True) -> int:
    """Return the number that a count, or a percentage of `total`, stands for."""
    if isinstance(amount, int) and amount >= 0:
        return amount
    if not (isinstance(amount, str) and re.fullmatch(r"[0-9]{1,9}%", amount)):
        raise UserError(f"{where}: {amount!r} is neither a count nor a percentage")
    return (int(amount[:-1]) * total + (99 if round_up else 0)) // 100


def deployment_limits(spec: Json, replicas: int, source: str) -> tuple[int, int]:
    """Return a Deployment's `maxSurge` and `maxUnavailable`, in pods. `source` is for errors."""
    surge = _rolling_limit(spec, "strategy", "maxSurge", "25%", replicas, source, up=True)
    unavailable = _rolling_limit(
        spec, "strategy", "maxUnavailable", "25%", replicas, source, up=False
    )
    return surge, unavailable if unavailable or surge else 1


def daemon_set_limits(spec: Json, nodes: int, source: str) -> tuple[int, int]:
    """Return a DaemonSet's `maxSurge` and `maxUnavailable`, in pods. `source` is for errors."""
    unavailable = _rolling_limit(
        spec, "updateStrategy", "maxUnavailable", 1, nodes, source, up=True
    )
    return _rolling_limit(spec, "updateStrategy", "maxSurge", 0, nodes, source, up=True), max(
        1, unavailable
    )


def _rolling_limit(
    spec: Json, field: str, name: str, default: int | str, of: int, source: str, *, up: bool
) -> int:
    written = dig(spec, field, "rollingUpdate", name)
    path = f"{source}: spec.{field}.rollingUpdate.{name}"
    return count_of(default if written is None else written, of, path, up)


def reported_failure(owner: Manifest, snapshot: Snapshot) -> str:
    """Return the ReplicaFailure condition of the workload or of one of its ReplicaSets, or ""."""
    near = (each for each in snapshot.of_kind("ReplicaSet") if each.namespace == owner.namespace)
    for manifest in (*(each for each in near if each.controller == owner.ref), owner):
        document = manifest.load()
        if dig(document, "spec", "replicas") == 0:
            continue
        for condition in dig(document, "status", "conditions") or ():
            state = tuple(map(condition.get, ("type", "status", "reason")))
            if state == ("ReplicaFailure", "True", "FailedCreate"):
                why = condition.get("message") or "FailedCreate (a snapshot omits the message)"
                return f"{manifest.ref} cannot create pods: {why}"
    return ""
