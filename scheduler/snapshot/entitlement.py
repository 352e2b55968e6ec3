"""Which of a snapshot's waiting pods are entitled to a guarantee, and how long they may wait."""

from collections.abc import Callable, Iterable, Sequence

from scheduler.engine.gangs.gang import Gang
from scheduler.engine.instructions import UNSCHEDULABLE, WAITING_FOR_QUOTA
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.plugins.quota.queues import QUEUES, decode_queue
from scheduler.snapshot.objects import Snapshot
from scheduler.state.cluster import Cluster
from scheduler.state.trial import Trial


def as_first_tried(framework_for: Callable[[Pod], Framework], job: Sequence[Pod]) -> list[Pod]:
    """Return a lone pod, or a gang's waiting members, as entitled to a guarantee if they are."""
    framework = framework_for(job[0])
    if not framework.cluster.team_of(job[0]):
        return list(job)
    with Trial(framework.cluster) as trial:
        for pod in job:
            trial.withdraw_nomination(pod.uid)
        if len(job) > 1 and (gang := Gang.of(framework_for, job)).waiting:
            entitled = gang.ways(framework)[0].waiting
        else:
            entitled = framework.teams.entitled(job)
    by_uid = {pod.uid: pod for pod in entitled}
    return [by_uid.get(pod.uid, pod) for pod in job]


def entitle_nominations(
    cluster: Cluster, framework_for: Callable[[Pod], Framework], pending: Iterable[Pod]
) -> None:
    """Give each stored nomination its team and its entitlement, as a new leader does."""
    for pod in pending:
        if (held := cluster.nominations.by_uid.get(pod.uid)) and cluster.team_of(pod):
            (tried,) = as_first_tried(framework_for, [pod])
            cluster.nominate(tried, held.pod.node_name, held.purpose)


def order_of_arrival(pod: Pod) -> tuple[float, int]:
    """Return a key that sorts waiting pods as the running scheduler saw them come.

    Creation times are whole seconds. Within one, those that it found under a limit came first.
    """
    reason = pod.scheduled_condition.reason if pod.scheduled_condition else ""
    return pod.created, {UNSCHEDULABLE: -1, WAITING_FOR_QUOTA: 1}.get(reason, 0)


def longest_shield(snapshot: Snapshot) -> int:
    """Return the greatest `minRunSeconds`. Unless it is zero, answers depend on the time."""
    queues = (each.decode(decode_queue) for each in snapshot.of_kind(QUEUES.key))
    return max((queue.min_run_seconds for queue in queues), default=0)
