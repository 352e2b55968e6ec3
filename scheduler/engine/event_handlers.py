"""What each event from the watches does to the cluster, the queue and the engine's decisions."""

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.conflicts import forget_conflicting, forget_if_closed, note_room_taken
from scheduler.engine.gangs.coordinator import GangCoordinator
from scheduler.engine.instructions import SCHEDULER_ERROR, MarkUnschedulable
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.model.workloads import Workload
from scheduler.state.changes import Change, NodeChange, PodChange


class EventHandlers:
    """The handlers of watch events. None may be called while the cluster shows a trial."""

    def __init__(self, cache: SchedulerCache, gangs: GangCoordinator) -> None:
        self._cache, self._gangs = cache, gangs
        self._cluster, self._queue = cache.cluster, cache.queue

    def update(self, record: ClusterObject) -> None:
        """Apply an object that was added or changed."""
        if isinstance(record, Pod):
            self._update_pod(record)
            self._cache.observe(record)
        else:
            self._changed(record, exists=True)

    def _update_pod(self, record: Pod) -> None:
        cache = self._cache
        if record.node_name:
            self._seen_on_its_node(record)
        elif record.terminating:
            self.delete(record)  # The API server binds no such pod, not even by a late Binding.
        elif info := cache.assumed.get(record.uid):
            # The watch trails the Binding: the pod has no node only as far as it knows.
            info.pod = record
            self._gangs.observe(cache.place(record, cache.node_of(record.uid)))
            self._gangs.join(info)
        elif record.spec.scheduler_name in cache.frameworks:
            info = self.enqueue(record)
            # The stored nomination is another leader's, until this one has decided for itself.
            if own := self._cluster.nominations.by_uid.get(record.uid):
                record = record.as_entitled(own.pod.entitled_to)
            if not info.attempts:
                cache.nominate(record, record.nominated_node)
            elif own:
                cache.nominate(record, own.pod.node_name, own.purpose, own.expires)
        else:
            node_name, expires = cache.others.update(record)
            cache.nominate(record, node_name, expires=expires)
            if nominee := self._cluster.nominations.get(record.uid):
                forget_conflicting(cache, nominee)

    def delete(self, record: ClusterObject) -> None:
        """Apply an object that was deleted, or a pod that finished."""
        if isinstance(record, Pod):
            if (placed := self._cluster.pods.get(record.uid)) and placed.preempted:
                for change in self._cluster.set_evicted(placed, evicted=True):
                    self._cache.wake(change)
            self._stop_waiting(record)
            for table in self._cluster.tables:
                table.seen_gone(record)
            self._gangs.partial_gangs.observe(record, exists=False)
            self._cache.evictions.preemptors.pop(record.uid, None)
        self._changed(record, exists=False)

    def enqueue(self, pod: Pod) -> QueuedPodInfo:
        """Add one of Berth's pods to the queue and to its gang, or update it there."""
        info = self._queue.update(pod, self._cluster.clock())
        self._cluster.set_pending(pod.uid, pod)
        self._gangs.join(info)
        return info

    def move_members(self) -> bool:
        """Move a few more pods into their new gang. Return whether there were any."""
        keys = self._cluster.groups.keys
        if not keys.moving:
            return False
        for pod in keys.moved():
            self.update(pod)
        return True

    def eviction_failed(self, uid: str, message: str | None) -> None:
        """Cancel an eviction, and if there is a `message` back off its preemptor with that."""
        cache = self._cache
        if uid not in cache.evictions.preemptors:
            return
        info = self._queue.get(cache.evictions.preemptors[uid])
        cache.evictions.cancel(uid)
        self._gangs.recount(self._cluster.pods.get(uid))
        if info and message:
            info.preemptions.eviction_refused(uid)
            cache.nominate(info.pod, "")
            self._queue.back_off(info, self._cluster.clock())
            cache.outbox.append(MarkUnschedulable(info.pod, SCHEDULER_ERROR, message))
            self._gangs.member_failed(info.pod.uid)

    def _seen_on_its_node(self, pod: Pod) -> None:
        cache = self._cache
        queued = self._queue.get(pod.uid)  # A standby sees the leader's work this way.
        for table in self._cluster.tables:
            if queued:
                table.scheduled(pod.uid)
            table.seen_bound(pod)
        if pod.uid in cache.assumed:
            cache.confirm(pod.uid, pod.node_name)
        change = cache.place(pod, pod.node_name)
        self._stop_waiting(pod)
        self._gangs.partial_gangs.observe(pod, exists=True)
        if change is None:
            return
        self._gangs.observe(change)
        if change.old:
            self._tell_other_schedulers(change)
        elif cache.unsent or self._cluster.nominations:
            forget_conflicting(cache, pod)
            if self._is_foreign(pod):
                note_room_taken(cache, pod)

    def _tell_other_schedulers(self, change: Change | None) -> None:
        others = self._cache.others
        others.observe(change)
        match change:
            case PodChange(old, new) if old and (new is None or new.terminating):
                if self._is_foreign(old):
                    others.expect_replacement(old, gone=new is None)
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
        self._tell_other_schedulers(change)
        if isinstance(record, Workload):
            foreign = exists and record.coming and self._is_foreign(record.coming[0])
            self._cache.others.expect(record.key, record.coming if foreign else None)
        elif isinstance(change, NodeChange):
            forget_if_closed(self._cache, change)
        self._cache.observe(record)
        self._gangs.observe(change)
