"""What a controller reports when the API server refuses its pods, as a webhook may make it."""

from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.values import dig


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
