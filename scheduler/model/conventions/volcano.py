"""Volcano's gangs: an annotation on the pods, and a `scheduling.volcano.sh` PodGroup."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from scheduler.model import limits, wire
from scheduler.model.conventions import decoding
from scheduler.model.groups import Convention, GroupKey, Membership, PodGroup
from scheduler.model.resources import Amounts, amounts
from scheduler.model.topology import Topology

API = "scheduling.volcano.sh"
API_VERSION = f"{API}/v1beta1"
#: The `schedulerName` that operators give the pods of such a gang.
SCHEDULER_NAME = "volcano"

GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
#: From this annotation on a workload, Volcano's controller makes a PodGroup.
MIN_MEMBER_ANNOTATION = "scheduling.volcano.sh/group-min-member"
TASK = "volcano.sh/task-spec"

_WORKLOADS = ("batch/v1", "Job"), ("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet")

CONVENTION = Convention(API, f"the annotation {GROUP_ANNOTATION}")


class NetworkTopology(wire.Wire, frozen=True):
    """A PodGroup's `spec.networkTopology`."""

    mode: Literal["hard", "soft", ""] = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class GroupSpec(wire.Wire, frozen=True):
    """A PodGroup's `spec`."""

    min_member: int | None = None
    min_task_member: dict[str, int] | None = None
    min_resources: wire.Quantities | None = None
    network_topology: NetworkTopology | None = None
    queue: str = ""
    priority_class_name: str = ""


_KNOWN_FIELDS = frozenset(field.encode_name for field in msgspec.structs.fields(GroupSpec))


def membership_of(pod: wire.ObjectMeta) -> Membership | None:
    """Return what a pod's annotations say, or None if they name no gang."""
    if not (pod.annotations and pod.annotations.volcano):
        return None
    key = GroupKey(pod.namespace, decoding.name(pod.annotations.volcano), API)
    task = decoding.name(pod.annotations.task) or pod.labels.get(TASK, "")
    return Membership(key, CONVENTION, task=task)


def awaited_terms(pod: wire.ObjectMeta, key: GroupKey) -> PodGroup | None:
    """Return the terms of a pod that gives a minimum, and that no controller has marked yet."""
    if not (pod.annotations and (written := pod.annotations.volcano_minimum)):
        return None
    return decoding.implied_terms(key, written, f"the annotation {MIN_MEMBER_ANNOTATION}")


def has_a_minimum(workload: wire.GangAnnotations | None) -> bool:
    """Return whether a workload's annotations have Volcano's controller make a gang of its pods."""
    return bool(workload and (decoding.number(workload.volcano_minimum) or 0) > 1)


def owner_to_ask(pod: wire.Pod, member: Membership | None) -> wire.OwnerReference | None:
    """Return a pod's controller, if a minimum on that would have the pod marked later."""
    if pod.spec.scheduler_name != SCHEDULER_NAME or (member and member.key.api):
        return None
    if pod.metadata.annotations and pod.metadata.annotations.volcano_minimum:
        return None
    owners = (owner for owner in pod.metadata.owner_references if owner.controller)
    return next((owner for owner in owners if (owner.api_version, owner.kind) in _WORKLOADS), None)


def decode_pod_group(data: bytes | msgspec.Raw) -> PodGroup:
    """Read a PodGroup's terms from its JSON."""
    return decoding.decode_terms(data, API, dict[str, Any], _terms)


def _terms(key: GroupKey, written: dict[str, Any]) -> PodGroup:
    if other := [field for field in written if written[field] and field not in _KNOWN_FIELDS]:
        fields = decoding.name(", ".join(f"spec.{field}" for field in sorted(other)))
        raise decoding.UnsupportedError(f"Berth does not evaluate its PodGroup's {fields}")
    spec = msgspec.convert(written, GroupSpec)
    min_member = decoding.minimum(spec.min_member, "minMember")
    decoding.within(limits.MIN_RESOURCES, spec.min_resources, "minResources")
    decoding.within(limits.POD_SETS, spec.min_task_member, "minTaskMember")
    tasks = {decoding.name(task): n for task, n in (spec.min_task_member or {}).items() if n > 0}
    # As in Volcano: a Job's `minAvailable` may be below the sum of its tasks' replicas.
    binding = sum(tasks.values()) <= min_member
    return PodGroup(
        key,
        min_member,
        _requests(spec.min_resources or {}),
        min_task_member=tuple(sorted(tasks.items())) if binding else (),
        topology=_topology(spec.network_topology),
        notices=tuple(_notices(spec)),
    )


def _requests(written: wire.Quantities) -> Amounts:
    """Return the requests in `minResources`, which some controllers write as a quota's usage."""
    return amounts(
        {
            name.removeprefix("requests."): quantity
            for name, quantity in written.items()
            if not name.startswith(("limits.", "count/"))
        }
    )


def _topology(written: NetworkTopology | None) -> Topology | None:
    if written is None:
        return None
    tier = written.highest_tier_allowed
    if tier is None and not written.highest_tier_name:
        return None  # Any tier will do, and Berth prefers the tightest anyway.
    name = decoding.name(written.highest_tier_name)
    return Topology(required=written.mode != "soft", tier=name if tier is None else tier)


def _notices(spec: GroupSpec) -> Iterator[str]:
    if spec.queue not in ("", "default"):
        yield (
            "spec.queue has no effect: Berth goes by the Queue (queues.scheduler.berth) that names "
            "the namespace, and not by Volcano's"
        )
    if (rule := spec.network_topology) and rule.mode != "soft" and not _topology(rule):
        yield "spec.networkTopology has no effect: it has no highestTierAllowed or highestTierName"
    if spec.priority_class_name:
        yield "spec.priorityClassName has no effect: Berth goes by each pod's own priority"
