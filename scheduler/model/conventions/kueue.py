"""Kueue's annotations for topology. They sit on a pod template, and name a node label."""

from functools import partial

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.conventions import decoding, job_set, leader_worker_set, volcano
from scheduler.model.groups import Membership
from scheduler.model.topology import Topology

REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
_SLICES = "kueue.x-k8s.io/podset-slice-required-topology"
#: The labels by which operators tell the templates of one job apart.
_ROLE_LABELS = (
    job_set.REPLICATED_JOB,
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/job-role",
    "ray.io/group",
    "spark-role",
    volcano.TASK,
)


def asks_for_topology(pod: wire.ObjectMeta) -> bool:
    """Return whether a pod has such an annotation, and Kueue has not chosen its domain already."""
    if (notes := pod.annotations) is None or notes.kueue_workload:
        return False
    return bool(notes.required_topology or notes.preferred_topology or notes.slice_topology)


def with_topology(member: Membership, pod: wire.ObjectMeta) -> Membership:
    """Add the domains that the pod shares with the others of its template."""
    if not (pod.annotations and asks_for_topology(pod)):
        return member
    notes = pod.annotations
    if notes.slice_topology:
        raise decoding.UnsupportedError(f"Berth does not evaluate the annotation {_SLICES}")
    pod_set = decoding.name(notes.pod_set_group) or _template_of(pod)
    group = leader_worker_set.group_of(pod)
    rule = partial(Topology, pod_set=" in ".join(filter(None, (pod_set, group))), whole=bool(group))
    rules = (
        rule(decoding.node_label(key, f"the annotation {name}"), name == REQUIRED)
        for name, key in (
            (REQUIRED, notes.required_topology),
            (PREFERRED, notes.preferred_topology),
        )
        if key
    )
    return replace(member, topologies=(*member.topologies, *rules))


def _template_of(pod: wire.ObjectMeta) -> str:
    """Return a name that the pods of one template share."""
    if leader_worker_set.GROUP_INDEX in pod.labels:
        return ""  # Its pods do not show whether the leader has a template of its own.
    owners = (decoding.name(owner.name) for owner in pod.owner_references if owner.controller)
    return next(filter(None, map(pod.labels.get, _ROLE_LABELS)), None) or next(owners, "")
