"""What follows when room that Berth had meant for a pod is taken, or its node closes."""

import math

import numpy as np

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.other_schedulers import POLL
from scheduler.framework.faults import surviving
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.model.resources import PODS
from scheduler.model.taints import CORDON, repels
from scheduler.model.workloads import Workload
from scheduler.state.changes import NodeChange
from scheduler.state.trial import Trial


def forget_conflicting(cache: SchedulerCache, newcomer: Pod) -> None:
    """Forget the assumed pods with no Binding yet that do not fit beside a newcomer, latest first.

    The newcomer has just been bound to their node, or nominated for it.
    """
    nominated = cache.cluster.pods.get(newcomer.uid) is None
    for pod in reversed(cache.unsent.on_node(newcomer.node_name)):
        outranks = nominated and pod.spec.priority > newcomer.spec.priority
        if outranks or pod.uid not in cache.unsent:
            continue
        if not _fits_beside(cache, pod, newcomer if nominated else None):
            history = cache.assumed[pod.uid].preemptions
            history.room_taken(newcomer.spec.scheduler_name, cache.cluster.clock())
            cache.forget(pod.uid, None)


def forget_if_closed(cache: SchedulerCache, change: NodeChange) -> None:
    """Forget the assumed pods with no Binding yet whose node was deleted, cordoned or tainted."""
    old, new = change
    cordon = [CORDON] if new and new.unschedulable else []
    for pod in cache.unsent.on_node(old.name) if old else ():
        closed = new is None or repels((*new.taints, *cordon), pod.spec.tolerations)
        # One that waits at PreBind says itself why it gives up.
        if closed and pod.uid not in cache.pre_binds:
            cache.forget(pod.uid, None)


def binding_delay(cache: SchedulerCache, uid: str) -> float:
    """Return the seconds for which a Binding that is about to be sent must wait, or infinity."""
    if uid not in cache.assumed or (pod := cache.cluster.pods.get(uid)) is None:
        return 0.0
    row = cache.cluster.nodes.rows.get(pod.node_name)
    if row is None or _is_overbooked(cache, pod, row):
        return math.inf
    return POLL if yields_to_others(cache, uid) else 0.0


def yields_to_others(cache: SchedulerCache, uid: str) -> bool:
    """Return whether another scheduler could give an assumed pod's room away at any moment."""
    pod = cache.cluster.pods.get(uid)
    if pod is None or (row := cache.cluster.nodes.rows.get(pod.node_name)) is None:
        return False
    return cache.others.next_check(row, [pod], [pod], cache.assumed[uid].assumed_at) > -math.inf


def may_take_room(cache: SchedulerCache, record: ClusterObject, *, exists: bool) -> bool:
    """Return whether an event that is yet to be applied could change some `binding_delay`."""
    match record:
        case Pod() if record.node_name and exists and not record.terminating:
            return cache.cluster.pods.get(record.uid) is None
        case Pod():
            return record.spec.scheduler_name not in cache.frameworks
        case Workload():
            return record.coming is not None
    return isinstance(record, Node) and not exists


def _is_overbooked(cache: SchedulerCache, pod: Pod, row: int) -> bool:
    if pod.spec.host_ports:
        return not _fits_beside(cache, pod, None)
    framework, resources = cache.framework_for(pod), cache.cluster.resources
    short = (name for name, _ in framework.needs(pod) if resources[name].free[row] < 0)
    return any(framework.room(name, cache.cluster.standing(pod))[row] < 0 for name in short)


def note_room_taken(cache: SchedulerCache, newcomer: Pod) -> None:
    """Tell the preemptors on a newcomer's node if their victims no longer leave them enough."""
    cluster = cache.cluster
    for nominee in cluster.nominations.on_node(newcomer.node_name):
        info = cache.queue.get(nominee.uid)
        if info and info.preemptions.evicted and _is_short(cache, nominee):
            info.preemptions.room_taken(newcomer.spec.scheduler_name, cluster.clock())


def _fits_beside(cache: SchedulerCache, pod: Pod, nominee: Pod | None) -> bool:
    filters = [each for each in cache.framework_for(pod).filters if each.rechecked]
    with surviving("checking an assumed pod again"), Trial(cache.cluster) as trial:
        trial.withdraw_all_nominations()
        trial.delete(pod)
        if nominee:
            trial.update(nominee)
        hints = (each.passes_on(pod.node_name) for each in filters)
        return all(passes and passes(pod) for passes in hints)
    return False


def _is_short(cache: SchedulerCache, nominee: Pod) -> bool:
    cluster, columns, spec = cache.cluster, cache.cluster.pods.columns, nominee.spec
    if (row := cluster.nodes.rows.get(nominee.node_name)) is None:
        return False
    going = columns.preempted & (columns.rows == row) & np.isfinite(columns.priority)
    return any(
        cache.framework_for(nominee).room(name, cluster.standing(nominee))[row]
        + columns.requests(name)[going].sum()
        < 0
        for name in (PODS, *dict(spec.requests.actual))
    )
