"""scheduler-plugins' gangs: a label on the pods, and a `scheduling.x-k8s.io` PodGroup."""

import msgspec
from msgspec.structs import replace

from scheduler.model import limits, wire
from scheduler.model.conventions import decoding, leader_worker_set
from scheduler.model.groups import Convention, GroupKey, Membership, PodGroup
from scheduler.model.record import Labels
from scheduler.model.resources import amounts

API = "scheduling.x-k8s.io"
API_VERSION = f"{API}/v1alpha1"

GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
#: On pods, it stands in for a PodGroup.
MIN_MEMBER_LABEL = "berth/min-member"
#: The same two, as scheduler-plugins 0.18 spelt them.
OLD_GROUP_LABEL = "pod-group.scheduling.sigs.k8s.io/name"
OLD_MIN_MEMBER_LABEL = "pod-group.scheduling.sigs.k8s.io/min-available"
GROUP_LABELS = GROUP_LABEL, OLD_GROUP_LABEL

CONVENTION = Convention(API, f"the label {GROUP_LABEL}", MIN_MEMBER_LABEL, reuses_names=True)
_OLD_MINIMUM = replace(CONVENTION, min_label=OLD_MIN_MEMBER_LABEL)


class GroupSpec(wire.Wire, frozen=True):
    """A PodGroup's `spec`."""

    min_member: int | None = None
    min_resources: wire.Quantities | None = None
    schedule_timeout_seconds: int | None = None


def group_label(labels: Labels) -> str | None:
    """Return the key of the label that names a pod's gang, if it has one."""
    return next((label for label in GROUP_LABELS if labels.get(label)), None)


def membership_of(pod: wire.ObjectMeta) -> Membership | None:
    """Return what a pod's labels say, or None if they name no gang."""
    labels = pod.labels
    if not (name := labels.get(GROUP_LABEL) or labels.get(OLD_GROUP_LABEL)):
        return None
    key = GroupKey(pod.namespace, name, API)
    old = MIN_MEMBER_LABEL not in labels and OLD_MIN_MEMBER_LABEL in labels
    convention, implied = _OLD_MINIMUM if old else CONVENTION, None
    if (written := labels.get(convention.min_label)) is not None:
        implied = decoding.implied_terms(key, written, f"the label {convention.min_label}")
    # A template's label is the same for all replicas of a LeaderWorkerSet, and each is a gang.
    if part := leader_worker_set.group_of(pod):
        size = leader_worker_set.size_of(pod)
        convention = replace(convention, reuses_names=False)
        return Membership(key._replace(part=part), convention, implied, size=size)
    return Membership(key, convention, implied)


def decode_pod_group(data: bytes | msgspec.Raw) -> PodGroup:
    """Read a PodGroup's terms from its JSON."""
    return decoding.decode_terms(data, API, GroupSpec, _terms)


def _terms(key: GroupKey, spec: GroupSpec) -> PodGroup:
    min_member = decoding.minimum(spec.min_member, "minMember")
    decoding.within(limits.MIN_RESOURCES, spec.min_resources, "minResources")
    seconds = spec.schedule_timeout_seconds
    # Not every version of the CRD refuses numbers below these.
    timeout = None if seconds is None else float(min(max(seconds, 0), 2**31))
    return PodGroup(key, min_member, amounts(spec.min_resources or {}), timeout)
