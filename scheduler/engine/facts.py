"""What each fact from the watches does to the cluster, the queue and the engine's decisions."""

from scheduler.engine.binding.conflicts import give_way, leave_a_closed_node, note_refills
from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.coordinator import Gangs
from scheduler.engine.instructions import SCHEDULER_ERROR, MarkUnschedulable
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.model.workloads import Workload
from scheduler.state.changes import Change, NodeChange, PodChange


class Facts:
    """None may be applied while the cluster shows a trial."""

    def __init__(self, cache: SchedulerCache, gangs: Gangs) -> None:
        self._cache, self._gangs = cache, gangs
        self._cluster, self._queue = cache.cluster, cache.queue

    def update(self, record: ClusterObject) -> None:
        cache = self._cache
        if not isinstance(record, Pod):
            self._changed(record, exists=True)
        elif record.node_name:
            self._seen_on_its_node(record)
        elif record.terminating:
            self.delete(record)  # The API server binds no such pod, not even by a late Binding.
        elif waiting := cache.assumed.get(record.uid):
            # The watch trails the Binding: the pod has no node only as far as it knows.
            waiting.pod = record
            self._gangs.notice(cache.place(record, cache.node_of(record.uid)))
            self._gangs.join(waiting)
        elif record.spec.scheduler_name in cache.frameworks:
            waiting = self.enqueue(record)
            # The stored nomination is another leader's, until this one has decided for itself.
            if not waiting.attempts:
                cache.nominate(record, record.nominated_node)
            elif own := self._cluster.nominations.by_uid.get(record.uid):
                cache.nominate(record, own.pod.node_name, own.purpose, own.expires)
        else:
            node_name, expires = cache.others.update(record)
            cache.nominate(record, node_name, expires=expires)
            if nominee := self._cluster.nominations.get(record.uid):
                give_way(cache, nominee)

    def delete(self, record: ClusterObject) -> None:
        if isinstance(record, Pod):
            self._stop_waiting(record)
            self._gangs.remnants.notice(record, exists=False)
            self._cache.evictions.preemptors.pop(record.uid, None)
        self._changed(record, exists=False)

    def enqueue(self, pod: Pod) -> QueuedPodInfo:
        waiting = self._queue.update(pod, self._cluster.clock())
        self._cluster.set_pending(pod.uid, pod)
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
        cache = self._cache
        if uid not in cache.evictions.preemptors:
            return
        waiting = self._queue.get(cache.evictions.preemptors[uid])
        cache.evictions.reprieve(uid)
        self._gangs.recount(self._cluster.pods.get(uid))
        if waiting and message:
            waiting.preemptions.eviction_refused(uid)
            cache.nominate(waiting.pod, "")
            self._queue.back_off(waiting, self._cluster.clock())
            cache.outbox.append(MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message))
            self._gangs.setback(waiting.pod.uid)

    def _seen_on_its_node(self, pod: Pod) -> None:
        cache = self._cache
        for table in self._cluster.tables:
            if self._queue.get(pod.uid):  # A standby sees the leader's work this way.
                table.scheduled(pod.uid)
            table.seen_bound(pod)
        if pod.uid in cache.assumed:
            cache.confirm(pod.uid, pod.node_name)
        change = cache.place(pod, pod.node_name)
        self._stop_waiting(pod)
        self._gangs.remnants.notice(pod, exists=True)
        if change is None:
            return
        self._gangs.notice(change)
        if change.old:
            self._mind_other_schedulers(change)
        elif cache.unsent or self._cluster.nominations:
            give_way(cache, pod)
            if self._is_foreign(pod):
                note_refills(cache, pod)

    def _mind_other_schedulers(self, change: Change | None) -> None:
        others = self._cache.others
        others.notice(change)
        match change:
            case PodChange(old, new) if old and (new is None or new.terminating):
                if self._is_foreign(old):
                    others.expect_a_replacement(old, gone=new is None)
                if new is None and old.node_name not in self._cluster.nodes.rows:
                    others.expect_orphans_to_go(self._cache.frameworks)

    def _is_foreign(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name not in self._cache.frameworks

    def _stop_waiting(self, pod: Pod) -> None:
        cache = self._cache
        if pod.uid in cache.assumed or self._queue.get(pod.uid):
            self._gangs.leave(pod.uid)
            cache.stop_waiting(pod)
        elif cache.others.remove(pod):
            cache.nominate(pod, "")

    def _changed(self, record: ClusterObject, *, exists: bool) -> None:
        change = self._cluster.update(record) if exists else self._cluster.delete(record)
        self._cache.wake(change)
        self._mind_other_schedulers(change)
        if isinstance(record, Workload):
            coming = (
                record.coming
                if exists and record.coming and self._is_foreign(record.coming[0])
                else None
            )
            self._cache.others.expect(record.key, coming)
        elif isinstance(change, NodeChange):
            leave_a_closed_node(self._cache, change)
        self._cache.pre_binds.notice(record)
        self._gangs.notice(change)
