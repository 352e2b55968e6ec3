"""Why the API server would not create the next pod of a workload that is in the cluster."""

from scheduler.diagnosis.holds import Hold
from scheduler.manifests.admission import Admission
from scheduler.manifests.namespace_rules import NamespaceRules
from scheduler.manifests.quotas import quotas_of
from scheduler.manifests.workloads import reported_failure
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView


def refusal_of(subject: Subject, view: ClusterView, *, adds_a_pod: bool) -> Hold | None:
    """Return what Berth can work out, or else what the workload's controller reports.

    A pod that takes another's place needs no more quota, so it is not one that `adds_a_pod`.
    """
    snapshot = view.snapshot
    if why := NamespaceRules(snapshot).refusal(subject.manifest):
        return Hold("Refused", why)
    limited = adds_a_pod and quotas_of(view).exist_in(subject.pod.namespace)
    if limited and (why := quotas_of(view).refusal(Admission(snapshot).admit(subject.manifest))):
        return Hold("OverQuota", why)
    why = reported_failure(subject.owner, snapshot)
    return Hold("OverQuota" if "exceeded quota: " in why else "Refused", why) if why else None
