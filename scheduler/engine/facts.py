"""What each fact from the watches does to the cluster, the queue and the engine's decisions."""

from scheduler.engine.binding.conflicts import give_way, leave_a_closed_node, note_refills
from scheduler.engine.cache import Ledger
from scheduler.engine.gangs.coordinator import Gangs
from scheduler.engine.instructions import SCHEDULER_ERROR, MarkUnschedulable
from scheduler.engine.queue.queue import Waiting
from scheduler.model.kinds import ClusterObject
from scheduler.model.pod import Pod
from scheduler.model.workloads import Workload
from scheduler.state.changes import Change, NodeChange, PodChange


class Facts:
    """None may be applied while the cluster shows a trial."""

    def __init__(self, ledger: Ledger, gangs: Gangs) -> None:
        self._ledger, self._gangs = ledger, gangs
        self._cluster, self._queue = ledger.cluster, ledger.queue

    def update(self, record: ClusterObject) -> None:
        ledger = self._ledger
        if not isinstance(record, Pod):
            self._changed(record, exists=True)
        elif record.node_name:
            self._seen_on_its_node(record)
        elif record.terminating:
            self.delete(record)  # The API server binds no such pod, not even by a late Binding.
        elif waiting := ledger.assumed.get(record.uid):
            # The watch trails the Binding: the pod has no node only as far as it knows.
            waiting.pod = record
            self._gangs.notice(ledger.place(record, ledger.node_of(record.uid)))
            self._gangs.join(waiting)
        elif record.spec.scheduler_name in ledger.frameworks:
            waiting = self.enqueue(record)
            # The stored nomination is another leader's, until this one has decided for itself.
            own = self._cluster.nominations.node_of(record.uid)
            ledger.nominate(record, own if waiting.attempts else record.nominated_node)
        else:
            ledger.nominate(record, ledger.others.update(record))
            if nominee := self._cluster.nominations.get(record.uid):
                give_way(ledger, nominee)

    def delete(self, record: ClusterObject) -> None:
        if isinstance(record, Pod):
            self._stop_waiting(record)
            self._gangs.remnants.notice(record, exists=False)
            self._ledger.evictions.preemptors.pop(record.uid, None)
        self._changed(record, exists=False)

    def enqueue(self, pod: Pod) -> Waiting:
        waiting = self._queue.update(pod, self._cluster.clock())
        self._cluster.expect(pod)
        self._gangs.join(waiting)
        return waiting

    def move_members(self) -> bool:
        """Put a few more pods in the gang that they have come to be in. False if none was left."""
        keys = self._cluster.groups.keys
        if not keys.moving:
            return False
        for pod in keys.moved():
            self.update(pod)
        return True

    def eviction_failed(self, uid: str, message: str | None) -> None:
        ledger = self._ledger
        if uid not in ledger.evictions.preemptors:
            return
        waiting = self._queue.get(ledger.evictions.preemptors[uid])
        ledger.evictions.reprieve(uid)
        self._gangs.recount(self._cluster.pods.get(uid))
        if waiting and message:
            waiting.preemptions.eviction_refused(uid)
            ledger.nominate(waiting.pod, "")
            self._queue.back_off(waiting, self._cluster.clock())
            ledger.outbox.append(MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message))
            self._gangs.setback(waiting.pod.uid)

    def _seen_on_its_node(self, pod: Pod) -> None:
        ledger = self._ledger
        if self._queue.get(pod.uid):  # A standby sees the leader's work this way.
            ledger.admissions.sent(pod.uid)
        ledger.admissions.notice(pod)
        if pod.uid in ledger.assumed:
            ledger.confirm(pod.uid, pod.node_name)
        change = ledger.place(pod, pod.node_name)
        self._stop_waiting(pod)
        self._gangs.remnants.notice(pod, exists=True)
        if change is None:
            return
        self._gangs.notice(change)
        if change.old:
            self._mind_other_schedulers(change)
        elif ledger.unsent or self._cluster.nominations:
            give_way(ledger, pod)
            if self._is_foreign(pod):
                note_refills(ledger, pod)

    def _mind_other_schedulers(self, change: Change | None) -> None:
        others = self._ledger.others
        others.notice(change)
        match change:
            case PodChange(old, new) if old and (new is None or new.terminating):
                if self._is_foreign(old):
                    others.expect_a_replacement(old, gone=new is None)
                if new is None and old.node_name not in self._cluster.nodes.rows:
                    others.expect_orphans_to_go(self._ledger.frameworks)

    def _is_foreign(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name not in self._ledger.frameworks

    def _stop_waiting(self, pod: Pod) -> None:
        ledger = self._ledger
        if pod.uid in ledger.assumed or self._queue.get(pod.uid):
            self._gangs.leave(pod.uid)
            ledger.stop_waiting(pod)
        elif ledger.others.remove(pod):
            ledger.nominate(pod, "")

    def _changed(self, record: ClusterObject, *, exists: bool) -> None:
        change = self._cluster.update(record) if exists else self._cluster.delete(record)
        self._ledger.wake(change)
        self._mind_other_schedulers(change)
        if isinstance(record, Workload):
            coming = (
                record.coming
                if exists and record.coming and self._is_foreign(record.coming[0])
                else None
            )
            self._ledger.others.expect(record.key, coming)
        elif isinstance(change, NodeChange):
            leave_a_closed_node(self._ledger, change)
        self._ledger.volume_waits.notice(record)
        self._gangs.notice(change)
