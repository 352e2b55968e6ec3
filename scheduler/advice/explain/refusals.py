"""Why the API server would not create the next pod of a workload that is in the cluster."""

from scheduler.advice.explain.holds import Hold
from scheduler.advice.manifests.admission import Admission
from scheduler.advice.manifests.namespace_rules import NamespaceRules
from scheduler.advice.manifests.values import dig
from scheduler.advice.snapshot import Manifest, Snapshot
from scheduler.advice.subject import Subject
from scheduler.advice.view import ClusterView


def refusal_of(subject: Subject, view: ClusterView, *, adds_a_pod: bool) -> Hold | None:
    """Return what Berth can work out, or else what the workload's controller reports.

    A pod that takes another's place needs no more quota, so it is not one that `adds_a_pod`.
    """
    snapshot = view.snapshot
    if why := NamespaceRules(snapshot).refusal(subject.manifest):
        return Hold("Refused", why)
    limited = adds_a_pod and view.quotas.limit(subject.pod.namespace)
    if limited and (why := view.quotas.refusal(Admission(snapshot).admit(subject.manifest))):
        return Hold("OverQuota", why)
    return _reported_failure(subject.owner, snapshot)


def _reported_failure(owner: Manifest, snapshot: Snapshot) -> Hold | None:
    """Return the ReplicaFailure condition of the workload, or of one of its ReplicaSets."""
    near = (each for each in snapshot.of_kind("ReplicaSet") if each.namespace == owner.namespace)
    for manifest in (*(each for each in near if each.controller == owner.ref), owner):
        document = manifest.load()
        if dig(document, "spec", "replicas") == 0:
            continue
        for condition in dig(document, "status", "conditions") or ():
            state = tuple(map(condition.get, ("type", "status", "reason")))
            if state == ("ReplicaFailure", "True", "FailedCreate"):
                why = condition.get("message") or "FailedCreate (a snapshot omits the message)"
                reason = f"{manifest.ref} cannot create pods: {why}"
                return Hold("OverQuota" if "exceeded quota: " in why else "Refused", reason)
    return None
