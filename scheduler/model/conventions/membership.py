"""The gang that a pod is in, by whichever convention it follows."""

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.conventions import (
    coscheduling,
    decoding,
    foreign,
    job_set,
    kueue,
    leader_worker_set,
    native,
    volcano,
)
from scheduler.model.groups import Disruption, GroupKey, Membership, PodGroup
from scheduler.model.record import shared

_NO_SPEC = wire.MemberSpec()


def membership_of(pod: wire.ObjectMeta, spec: wire.MemberSpec = _NO_SPEC) -> Membership | None:
    """Return a pod's membership, or None if it is in no gang. Of several marks, the first wins."""
    member = native.membership_of(pod, spec) or coscheduling.membership_of(pod)
    owner = next((owner for owner in pod.owner_references if owner.controller), None)
    if member is None and (pod.annotations or foreign.RETIRED_LABEL in pod.labels):
        member = volcano.membership_of(pod) or foreign.membership_of(pod) or _unmarked(pod, owner)
    if member is None or member.foreign:
        return member and shared(member)
    if owner:
        is_job = (owner.api_version, owner.kind) == ("batch/v1", "Job")
        member = replace(member, owner=owner.uid, job=decoding.name(owner.name) if is_job else "")
    try:
        member = job_set.with_exclusive_topology(member, pod)
        member = leader_worker_set.with_exclusive_topology(member, pod)
        member = kueue.with_topology(member, pod)
    except decoding.UnsupportedError as error:
        member = replace(member, problem=str(error))
    return shared(member)


def is_a_gang_of_one(pod: wire.ObjectMeta) -> bool:
    """Return whether a pod asks for a domain, and has no controller by which to know any peers."""
    return kueue.asks_for_topology(pod) and not any(o.controller for o in pod.owner_references)


def _unmarked(pod: wire.ObjectMeta, owner: wire.OwnerReference | None) -> Membership | None:
    """Return the membership of a pod that names no gang, if it depends on its peers even so.

    Its gang is its workload's pods. Unless they give a minimum, each may start and go alone.
    """
    if not (notes := pod.annotations):
        return None
    group, exclusive_job = leader_worker_set.group_of(pod), job_set.is_exclusive(pod)
    exclusive = exclusive_job or (group and notes.exclusive_to_group)
    if not (exclusive or kueue.asks_for_topology(pod) or notes.volcano_minimum):
        return None
    if group:
        name = pod.labels.get(leader_worker_set.NAME, "")
        key = GroupKey(
            pod.namespace, name, part=f"group {pod.labels[leader_worker_set.GROUP_INDEX]}"
        )
    elif not exclusive_job and (name := pod.labels.get(job_set.NAME, "")):
        key = GroupKey(pod.namespace, name, part="JobSet")
    elif owner:
        name, kind = decoding.name(owner.name), decoding.name(owner.kind)
        key = GroupKey(pod.namespace, name, part=kind or "workload", uid=owner.uid)
    elif notes.pod_set_group:
        key = GroupKey(pod.namespace, decoding.name(notes.pod_set_group), part="pod set")
    elif is_a_gang_of_one(pod):
        key = GroupKey(pod.namespace, pod.name, part="Pod", uid=pod.uid)
    else:
        return None
    alone = PodGroup(key.pod_group, disruption=Disruption.SINGLE)
    return Membership(key, implied=volcano.awaited_terms(pod, key.pod_group) or alone)
