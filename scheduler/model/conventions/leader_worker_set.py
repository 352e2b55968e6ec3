"""What a LeaderWorkerSet's pods say of their group, and of the domain that it has to itself."""

from msgspec.structs import replace

from scheduler.model import limits, wire
from scheduler.model.conventions import decoding
from scheduler.model.groups import Membership
from scheduler.model.topology import Topology

_PREFIX = "leaderworkerset.sigs.k8s.io"
NAME, GROUP_INDEX = f"{_PREFIX}/name", f"{_PREFIX}/group-index"
WORKER_INDEX, EXCLUSIVE = f"{_PREFIX}/worker-index", f"{_PREFIX}/exclusive-topology"


def group_of(pod: wire.ObjectMeta) -> str:
    """Return the words for a pod's group, as in `group 2 of serve`, or "" if it is in none."""
    if (index := pod.labels.get(GROUP_INDEX)) is None:
        return ""
    return f"group {index} of {pod.labels.get(NAME) or 'a LeaderWorkerSet'}"


def size_of(pod: wire.ObjectMeta) -> int | None:
    """Return how many pods its group has, the leader included, if the pod says."""
    return decoding.number(pod.annotations.group_size) if pod.annotations else None


def with_exclusive_topology(member: Membership, pod: wire.ObjectMeta) -> Membership:
    """Add the group's domain. The workers are created only once the leader is bound."""
    if not (pod.annotations and pod.annotations.exclusive_to_group and (group := group_of(pod))):
        return member
    key = decoding.node_label(pod.annotations.exclusive_to_group, f"the annotation {EXCLUSIVE}")
    rules = *member.topologies, Topology(key, pod_set=group, exclusive=True, whole=True)
    followers = min(size_of(pod) or 1, limits.MIN_MEMBER) - 1
    if followers and pod.labels.get(WORKER_INDEX) == "0":
        return replace(member, topologies=rules, leads=True, followers=followers)
    return replace(member, topologies=rules)
