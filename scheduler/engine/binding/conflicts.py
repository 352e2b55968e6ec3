"""What follows when room that Berth had meant for a pod is taken, or its node closes."""

import math

import numpy as np

from scheduler.engine.cache import Ledger
from scheduler.engine.other_schedulers import POLL
from scheduler.model.kinds import ClusterObject
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.resources import PODS
from scheduler.model.taints import CORDON, repels
from scheduler.model.workloads import Workload
from scheduler.plugins.inter_pod_affinity import InterPodAffinity
from scheduler.plugins.node_ports import NodePorts
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.state.changes import NodeChange
from scheduler.state.trial import Trial

#: The rules that a newcomer on the same node can make a pod break.
_SPOILABLE = NodeResourcesFit, NodePorts, InterPodAffinity


def give_way(ledger: Ledger, intruder: Pod) -> None:
    """Take back the pods that have no Binding yet and do not fit beside it, the latest first.

    `intruder` has just been bound to its node, or nominated for it.
    """
    nominated = ledger.cluster.pods.get(intruder.uid) is None
    for pod in reversed(ledger.unsent.on_node(intruder.node_name)):
        if pod.uid not in ledger.unsent or (
            nominated and pod.spec.priority > intruder.spec.priority
        ):
            continue
        if not _fits_beside(ledger, pod, intruder if nominated else None):
            history = ledger.assumed[pod.uid].preemptions
            history.refilled(intruder.spec.scheduler_name, ledger.cluster.clock())
            ledger.take_back(pod.uid, None)


def leave_a_closed_node(ledger: Ledger, change: NodeChange) -> None:
    """Take back the pods that have no Binding yet, if their node went or now turns them away."""
    old, new = change
    for pod in ledger.unsent.on_node(old.name) if old else ():
        closed = new is None or repels(
            (*new.taints, CORDON) if new.unschedulable else new.taints, pod.spec.tolerations
        )
        # One that waits for its volumes says itself why it gives up.
        if closed and pod.uid not in ledger.volume_waits:
            ledger.take_back(pod.uid, None)


def last_look(ledger: Ledger, uid: str) -> float:
    """The seconds for which a Binding that is about to leave should wait. Infinite for never."""
    if uid not in ledger.assumed or (pod := ledger.cluster.pods.get(uid)) is None:
        return 0.0
    row = ledger.cluster.nodes.rows.get(pod.node_name)
    if row is None or _is_overbooked(ledger, pod, row):
        return math.inf
    return POLL if yields_to_others(ledger, uid) else 0.0


def yields_to_others(ledger: Ledger, uid: str) -> bool:
    """Whether another scheduler could give an assumed pod's room away at any moment."""
    pod = ledger.cluster.pods.get(uid)
    if pod is None or (row := ledger.cluster.nodes.rows.get(pod.node_name)) is None:
        return False
    return ledger.others.next_look(row, [pod], [pod], ledger.assumed[uid].assumed) > -math.inf


def is_contended(ledger: Ledger, uid: str) -> bool:
    """Whether a pod of another scheduler could want an assumed pod's room."""
    pod = ledger.cluster.pods.get(uid)
    if pod is None or (row := ledger.cluster.nodes.rows.get(pod.node_name)) is None:
        return False
    return ledger.others.could_want(row, [pod])


def may_take_room(ledger: Ledger, record: ClusterObject, *, exists: bool) -> bool:
    """Whether a fact that is yet to be applied could change some Binding's `last_look`."""
    match record:
        case Pod() if record.node_name and exists and not record.terminating:
            return ledger.cluster.pods.get(record.uid) is None
        case Pod():
            return record.spec.scheduler_name not in ledger.frameworks
        case Workload():
            return record.coming is not None
    return isinstance(record, Node) and not exists


def _is_overbooked(ledger: Ledger, pod: Pod, row: int) -> bool:
    if pod.spec.host_ports:
        return not _fits_beside(ledger, pod, None)
    fit, resources = ledger.framework_for(pod).resources_fit, ledger.cluster.resources
    return fit is not None and any(resources[name].free[row] < 0 for name, _ in fit.needs(pod))


def note_refills(ledger: Ledger, intruder: Pod) -> None:
    """Tell the preemptors on its node if their victims no longer leave them enough."""
    cluster = ledger.cluster
    for nominee in cluster.nominations.on_node(intruder.node_name):
        waiting = ledger.queue.get(nominee.uid)
        if waiting and waiting.preemptions.evicted and _is_short(ledger, nominee):
            waiting.preemptions.refilled(intruder.spec.scheduler_name, cluster.clock())


def _fits_beside(ledger: Ledger, pod: Pod, nominee: Pod | None) -> bool:
    filters = [each for each in ledger.framework_for(pod).filters if isinstance(each, _SPOILABLE)]
    with Trial(ledger.cluster) as trial:
        trial.withdraw_all_nominations()
        trial.delete(pod)
        if nominee:
            trial.update(nominee)
        hints = (each.passes_on(pod.node_name) for each in filters)
        return all(passes and passes(pod) for passes in hints)


def _is_short(ledger: Ledger, nominee: Pod) -> bool:
    cluster, columns = ledger.cluster, ledger.cluster.pods.columns
    if (row := cluster.nodes.rows.get(nominee.node_name)) is None:
        return False
    going = np.flatnonzero(
        columns.preempted & (columns.rows == row) & np.isfinite(columns.priority)
    )
    for name in (PODS, *dict(nominee.spec.requests.actual)):
        held = sum(
            each[row] for each in cluster.nominations.held_against(nominee.spec.priority, name)
        )
        if cluster.resources[name].free[row] + columns.requests(name)[going].sum() < held:
            return True
    return False
