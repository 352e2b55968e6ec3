"""What a JobSet's pods say of the domain that their Job has to itself."""

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.conventions import decoding
from scheduler.model.groups import Membership
from scheduler.model.topology import Topology

NAME = "jobset.sigs.k8s.io/jobset-name"
REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def is_exclusive(pod: wire.ObjectMeta) -> bool:
    """Return whether its Job takes a domain to itself, and the nodes' labels do not say which."""
    notes = pod.annotations
    return bool(notes and notes.exclusive_to_job and notes.by_node_selector is None)


def with_exclusive_topology(member: Membership, pod: wire.ObjectMeta) -> Membership:
    """Add the Job's domain. Its other pods are refused until the one of index 0 is bound."""
    if not (pod.annotations and member.job and is_exclusive(pod)):
        return member
    key = decoding.node_label(pod.annotations.exclusive_to_job, f"the annotation {EXCLUSIVE}")
    rules = *member.topologies, Topology(key, pod_set=f"Job {member.job}", exclusive=True)
    return replace(member, topologies=rules, leads=pod.labels.get(COMPLETION_INDEX) == "0")
