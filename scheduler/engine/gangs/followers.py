"""Members that are created only once their leader is bound, and the placeholders for them.

JobSet and LeaderWorkerSet do this where a pod set has a domain to itself: the leader's node says
which. The leader must go where its followers will fit, although they do not exist yet.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from scheduler.model import limits, wire
from scheduler.model.pod import Pod, PodSpec
from scheduler.model.resources import CPU, MEMORY, PODS, Amounts, Requests
from scheduler.model.taints import reserves_a_pool
from scheduler.model.topology import Topology
from scheduler.state.cluster import Cluster

_FOLLOWER = " follower "


def exclusive_set(pod: Pod) -> Topology | None:
    """Return the rule by which a pod's set has a domain to itself, if it has one."""
    rules = pod.spec.group.topologies if pod.spec.group else ()
    return next((rule for rule in rules if rule.exclusive), None)


def followers_to_come(
    cluster: Cluster, pods: Iterable[Pod], pending: Iterable[Pod]
) -> dict[str, int]:
    """Return by UID how many followers each leader among `pods` lacks, besides those `pending`."""
    present = Counter(map(exclusive_set, pending))
    to_come = {}
    for pod in pods:
        if (member := pod.spec.group) and member.leads:
            rule, size = exclusive_set(pod), 1 + (member.followers or 0)
            if member.followers is None and (job := cluster.groups.progress.jobs.get(member.owner)):
                size = job.size - job.retired()
            if (count := size - present[rule] - len(cluster.groups.staying(member.key, rule))) > 0:
                to_come[pod.uid], present[rule] = count, present[rule] + count
    return to_come if sum(to_come.values()) <= limits.MIN_MEMBER else {}


def placeholders_for(cluster: Cluster, leader: Pod, count: int) -> list[Pod]:
    """Return pods that ask for what a leader's followers will, as far as that can be told."""
    spec = _follower_spec(cluster, leader.spec)
    if cluster.team_of(leader):  # Or a guarantee would be worth nothing to such a gang.
        spec = replace(spec, may_preempt=leader.spec.may_preempt)
    sample = Pod("", leader.namespace, leader.name, leader.labels, spec, created=leader.created)
    return [replace(sample, uid=f"{leader.uid}{_FOLLOWER}{index}") for index in range(count)]


def leader_of(uid: str) -> str:
    """Return the UID of a placeholder's leader. That of any other pod comes back as it is."""
    return uid.partition(_FOLLOWER)[0]


def is_a_guess(cluster: Cluster, leader: PodSpec) -> bool:
    """Return whether a leader's followers may well ask for more than its placeholders do."""
    assert leader.group
    has_own_template = leader.group.followers is not None and _share(cluster, leader) is None
    return has_own_template or leader.has_uncounted_requests


def _follower_spec(cluster: Cluster, leader: PodSpec) -> PodSpec:
    assert leader.group
    # Rules that reach past a node may be the leader's own.
    affinity = replace(leader.pod_affinity, required=(), preferred=())
    spec = replace(
        leader.for_another_pod(),
        group=replace(leader.group, leads=False),
        may_preempt=leader.may_preempt and not is_a_guess(cluster, leader),
        pod_affinity=affinity,
        spread=(),
    )
    if (share := _share(cluster, leader)) is None or share == leader.requests.actual:
        return spec
    # They have a template of their own, which may be for any pool of nodes.
    taints = {taint for each in cluster.nodes.taints.values for taint in each}
    pools = sorted({taint.key for taint in taints if reserves_a_pool(taint)})
    scored = tuple(each for each in share if each[0] in (CPU, MEMORY))
    return PodSpec(
        spec.scheduler_name,
        spec.priority,
        may_preempt=spec.may_preempt,
        requests=Requests(share, scored, scored),
        tolerations=(*spec.tolerations, *(wire.Toleration(key, "Exists") for key in pools)),
        pod_affinity=spec.pod_affinity,
        group=spec.group,
    )


def _share(cluster: Cluster, leader: PodSpec) -> Amounts | None:
    """Return each follower's part of `minResources`, if that is for this leader and its own."""
    assert leader.group
    terms, count = cluster.groups.pod_group_of(leader.group), leader.group.followers
    if not (count and terms and terms.min_resources and terms.min_member <= count + 1):
        return None
    left = ((name, n - leader.requests.of_resource(name)) for name, n in terms.min_resources)
    return tuple((name, n // count) for name, n in left if n >= count and name != PODS) or None
