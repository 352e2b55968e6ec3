"""The kinds of object that advice reads: those that scheduling does, and those that make pods."""

from typing import NamedTuple

from scheduler.model.groups import GROUP_LABELS
from scheduler.plugins.registry import KINDS


class Listed(NamedTuple):
    name: str
    api_version: str
    plural: str
    field_selector: str = ""
    label_selector: str = ""

    def path(self, namespace: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"/{root}/{self.api_version}{scope}/{self.plural}"


#: Where each kind of workload keeps its pod template.
TEMPLATE_PATHS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"),
        ("spec", "template"),
    ),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}
WORKLOADS = frozenset(TEMPLATE_PATHS)
PODS_AND_WORKLOADS = WORKLOADS | {"Pod"}

#: Of these only the name is read, and an autoscaler's target and minimum. The rest is not checked.
PARTLY_READ = ("ServiceAccount", "HorizontalPodAutoscaler")

# A field selector has no "or".
_FINISHED = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"
FINISHED_MEMBERS = tuple(Listed("Pod", "v1", "pods", _FINISHED, label) for label in GROUP_LABELS)

LISTED = {
    kind.name: kind
    for kind in (
        *(Listed(k.name, k.api_version, k.plural, k.field_selector) for k in KINDS.values()),
        Listed("Deployment", "apps/v1", "deployments"),
        Listed("DaemonSet", "apps/v1", "daemonsets"),
        Listed("CronJob", "batch/v1", "cronjobs"),
        Listed("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses"),
        Listed("RuntimeClass", "node.k8s.io/v1", "runtimeclasses"),
        Listed("LimitRange", "v1", "limitranges"),
        Listed("ResourceQuota", "v1", "resourcequotas"),
        Listed("ServiceAccount", "v1", "serviceaccounts"),
        Listed("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers"),
        Listed("Lease", "coordination.k8s.io/v1", "leases", "metadata.namespace!=kube-node-lease"),
    )
}
