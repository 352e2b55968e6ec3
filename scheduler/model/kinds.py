"""The kinds of object that the engine reads whatever its plugins. Those declare their own."""

from collections.abc import Callable
from functools import partial

import msgspec

from scheduler.model.budgets import decode_budget
from scheduler.model.conventions import coscheduling, native, volcano
from scheduler.model.conventions.coscheduling import GROUP_LABEL, OLD_GROUP_LABEL
from scheduler.model.group_status.members import decode_member
from scheduler.model.groups import PodGroup
from scheduler.model.jobs import decode_job
from scheduler.model.kind import Kind
from scheduler.model.node import decode_node
from scheduler.model.pod import decode_pod
from scheduler.model.record import ClusterObject
from scheduler.model.workloads import Workload, decode_namespace, decode_workload


def _workload(api_version: str, name: str) -> Kind[Workload]:
    decode = partial(decode_workload, name)
    return Kind(api_version, name, f"{name.lower()}s", namespaced=True, decode=decode)


def _other_pod_groups(
    api_version: str, decode: Callable[[bytes | msgspec.Raw], PodGroup], *older: str
) -> Kind[PodGroup]:
    return Kind(
        api_version,
        "PodGroup",
        "podgroups",
        namespaced=True,
        decode=decode,
        optional=True,
        older_versions=older,
        watch_name=f"podgroups.{api_version.partition('/')[0]}",
        qualified=True,
    )


_PODS = "v1", "Pod", "pods"
_GROUPS = coscheduling.API_VERSION, "PodGroup", "podgroups"
_BUDGETS = "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"

# A finished pod holds nothing, so it leaves the watch as if deleted.
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
POD = Kind(*_PODS, namespaced=True, decode=decode_pod, field_selector=_UNFINISHED)
NODE = Kind("v1", "Node", "nodes", decode=decode_node)
JOB = Kind("batch/v1", "Job", "jobs", namespaced=True, decode=decode_job, optional=True)
POD_GROUP = Kind(*_GROUPS, namespaced=True, decode=coscheduling.decode_pod_group, optional=True)
VOLCANO_GROUP = _other_pod_groups(volcano.API_VERSION, volcano.decode_pod_group)
NATIVE_GROUP = _other_pod_groups(native.API_VERSION, native.decode_pod_group, native.OLDER_VERSION)
#: By API group, which is `GroupKey.api`.
POD_GROUPS = {kind.group: kind for kind in (POD_GROUP, VOLCANO_GROUP, NATIVE_GROUP)}

# A running scheduler watches these three too.
_members = partial(Kind, *_PODS, decode=decode_member)
# In every phase, so that a member which finishes is never missing from its group's counts.
MEMBER = _members(label_selector=GROUP_LABEL, watch_name="gang-members")
# A label selector has no "or".
OLD_MEMBER = _members(
    label_selector=f"{OLD_GROUP_LABEL},!{GROUP_LABEL}", watch_name="gang-members-by-old-label"
)
#: No selector finds an annotation or `spec.schedulingGroup`, so this has every finished pod.
FINISHED_POD = _members(
    field_selector="status.phase!=Pending,status.phase!=Running,status.phase!=Unknown",
    watch_name="finished-pods",
    optional=True,
)

CORE_KINDS: tuple[Kind[ClusterObject], ...] = (
    NODE,
    POD,
    Kind("v1", "Namespace", "namespaces", decode=decode_namespace),
    _workload("v1", "Service"),
    _workload("v1", "ReplicationController"),
    _workload("apps/v1", "ReplicaSet"),
    _workload("apps/v1", "StatefulSet"),
    Kind(*_BUDGETS, namespaced=True, decode=decode_budget),
    *POD_GROUPS.values(),
    JOB,
)
