"""The kinds that are kept from a file."""

from scheduler.model.kinds import KINDS

API_VERSIONS = {name: kind.api_version for name, kind in KINDS.items()} | {
    "Deployment": "apps/v1",
    "DaemonSet": "apps/v1",
    "Job": "batch/v1",
    "CronJob": "batch/v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "LimitRange": "v1",
    "Lease": "coordination.k8s.io/v1",
}

#: The rest of the oldest groups. These hardly ever gain a kind, so any other is a mistake.
OTHER_KINDS = {
    "v1": (
        *("Binding", "ComponentStatus", "ConfigMap", "Endpoints", "Event", "PodTemplate"),
        *("ResourceQuota", "Secret", "ServiceAccount"),
    ),
    "apps/v1": ("ControllerRevision",),
    "batch/v1": (),
}

CLUSTER_SCOPED = frozenset(
    {
        "CSIDriver",
        "CSINode",
        "Namespace",
        "Node",
        "PersistentVolume",
        "PriorityClass",
        "RuntimeClass",
        "StorageClass",
        "VolumeAttachment",
    }
)

#: Where each kind of workload keeps its pod template.
TEMPLATE_PATHS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"),
        ("spec", "template"),
    ),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}
