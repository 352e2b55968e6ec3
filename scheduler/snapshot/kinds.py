"""The kinds of object in a snapshot: those that scheduling reads, and those that make pods."""

import dataclasses
from collections.abc import Iterable
from functools import partial
from typing import Any

from scheduler.model.conventions import volcano
from scheduler.model.conventions.coscheduling import GROUP_LABELS
from scheduler.model.kind import Kind
from scheduler.model.kinds import NATIVE_GROUP, POD, POD_GROUPS, VOLCANO_GROUP
from scheduler.plugins.registry import KINDS

#: The kinds that third-party plugins watch.
Watched = tuple[Kind[Any], ...]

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
FINISHED_PODS = dataclasses.replace(POD, field_selector=_FINISHED)
FINISHED_MEMBERS = tuple(
    dataclasses.replace(FINISHED_PODS, label_selector=key) for key in GROUP_LABELS
)
#: The keys of the three kinds that are called PodGroup.
GROUP_KINDS = tuple(kind.key for kind in POD_GROUPS.values())
#: For those whose members no label selector finds, what the JSON of a member or a template has.
UNLABELLED_MARKS = {
    VOLCANO_GROUP.key: (volcano.GROUP_ANNOTATION,),
    NATIVE_GROUP.key: ('"podGroupName"', '"schedulingPolicy"'),
}

_namespaced = partial(Kind, namespaced=True, decode=bytes)
_LEASES = "coordination.k8s.io/v1", "Lease", "leases"

#: By `Kind.key`, the kinds that every snapshot has.
LISTED: dict[str, Kind[Any]] = KINDS | {
    kind.name: kind
    for kind in (
        _namespaced("apps/v1", "Deployment", "deployments"),
        _namespaced("apps/v1", "DaemonSet", "daemonsets"),
        _namespaced("batch/v1", "CronJob", "cronjobs"),
        Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", decode=bytes),
        Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", decode=bytes),
        _namespaced("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates"),
        _namespaced("v1", "LimitRange", "limitranges"),
        _namespaced("v1", "ResourceQuota", "resourcequotas"),
        _namespaced("v1", "ServiceAccount", "serviceaccounts"),
        _namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
        _namespaced(*_LEASES, field_selector="metadata.namespace!=kube-node-lease"),
    )
}
#: The names of those of Dynamic Resource Allocation.
DEVICE_KINDS = tuple(name for name, kind in LISTED.items() if kind.group == "resource.k8s.io")
_KEYS = {(kind.name, each.path): key for key, kind in LISTED.items() for each in kind.versions}


def stored_as(kind: Kind[Any]) -> str:
    """Return the name under which a snapshot files a kind. A plugin's may share one's own name."""
    return _KEYS.get((kind.name, kind.path), f"{kind.name} ({kind.path})")


def with_plugins(watched: Iterable[Kind[Any]]) -> dict[str, Kind[Any]]:
    """Return `LISTED`, followed by the other kinds that third-party plugins watch."""
    return LISTED | {stored_as(kind): kind for kind in watched} | LISTED
