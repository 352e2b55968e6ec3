"""What the engine has decided and the API server does not show yet, and the way to undo each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from scheduler.engine.admissions import Admissions
from scheduler.engine.evictions import Evictions
from scheduler.engine.framework import Framework
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    Attempt,
    Bind,
    Evict,
    Instruction,
    MarkUnschedulable,
)
from scheduler.engine.queue import SchedulingQueue, Waiting
from scheduler.engine.volume_waits import GaveUp, VolumeWaits
from scheduler.model.config.settings import Configuration
from scheduler.model.pod import Pod
from scheduler.plugins.plugin import PluginError
from scheduler.plugins.volume_binding import Choice
from scheduler.plugins.volume_hints import own_storage
from scheduler.state.changes import Change, StorageChange, event_name
from scheduler.state.cluster import Cluster


@dataclass(slots=True)
class _Batch:
    """Pods decided together. No Binding is sent until the volumes of all are ready."""

    uids: dict[str, None]
    ready: list[Bind] = field(default_factory=list)


class Ledger:
    """A pod of Berth's is in the queue, or assumed, or an ordinary placed pod.

    An assumed pod counts on its node from the moment of the decision. The assumption never
    expires: the watch confirms it, or a refusal or the pod's deletion undoes it. In the same way
    a victim counts as preempted until the watch shows it gone, or its eviction fails.
    """

    def __init__(self, configuration: Configuration, clock: Callable[[], float]) -> None:
        self.cluster = Cluster(clock)
        self.queue = SchedulingQueue(
            configuration.pod_initial_backoff, configuration.pod_max_backoff
        )
        self.frameworks = {
            profile.scheduler_name: Framework(profile, self.cluster)
            for profile in configuration.profiles
        }
        self.volume_waits = VolumeWaits(self.cluster, self.wake)
        self.evictions = Evictions(self.cluster, self.wake)
        self.admissions = Admissions(self.cluster)
        self.assumed: dict[str, Waiting] = {}
        self.outbox: list[Instruction] = []
        #: The UIDs of the nominees whose room is a gang's reservation, and no plan to preempt.
        self.reserved: frozenset[str] = frozenset()
        #: Told of each pod that is taken back, and of the node that it had.
        self.on_take_back: Callable[[str, str], None] = lambda uid, node_name: None
        self._batches: dict[str, _Batch] = {}

    def framework_for(self, pod: Pod) -> Framework:
        return self.frameworks[pod.spec.scheduler_name]

    @property
    def unsent(self) -> int:
        """How many assumed pods have no Binding yet."""
        return len(self._batches) + sum(uid not in self._batches for uid in self.volume_waits)

    def assume(
        self, waiting: Waiting, node_name: str, volumes: Sequence[Choice], attempt: Attempt
    ) -> None:
        pod = waiting.pod
        bind = Bind(pod, node_name, attempt)
        self.queue.made_progress()
        self.assumed[pod.uid] = waiting
        self.admissions.sent(pod.uid)
        self.place(pod, node_name)
        self.nominate(pod, "")
        if volumes:
            self.volume_waits.start(bind, volumes, self.framework_for(pod).profile.bind_timeout)
            self.review_volumes(attempt.started)
        else:
            self._send(bind)

    def assume_together(self, decisions: Sequence[tuple[Waiting, str, Attempt]]) -> None:
        batch = _Batch(dict.fromkeys(waiting.pod.uid for waiting, _, _ in decisions))
        self._batches |= dict.fromkeys(batch.uids, batch)
        for waiting, node_name, attempt in decisions:
            if waiting.pod.uid in self._batches:
                volumes = self.framework_for(waiting.pod).choose_volumes(waiting.pod, node_name)
                self.assume(waiting, node_name, volumes, attempt)
            else:  # An earlier member's volumes have failed already.
                self.queue.back_off(waiting, attempt.started)

    def _send(self, bind: Bind) -> None:
        if batch := self._batches.get(bind.pod.uid):
            batch.ready.append(bind)
            self._send_if_ready(batch)
        else:
            self.outbox.append(bind)

    def _send_if_ready(self, batch: _Batch) -> None:
        if len(batch.ready) == len(batch.uids):
            self.outbox += batch.ready
            for uid in batch.uids:
                del self._batches[uid]

    def withdraw_from_batch(self, uid: str) -> None:
        """The pod left its gang. If no Binding is sent yet, the others must not go without it."""
        if uid in self._batches:
            self.take_back(uid, "it left its gang, which was waiting for volumes")

    def _break_batch(self, uid: str) -> None:
        if batch := self._batches.get(uid):
            for each in batch.uids:
                del self._batches[each]
            for other in (each for each in batch.uids if each != uid):
                self.take_back(other, "another member of its gang lost its place or its volumes")

    def bound(self, uid: str, node_name: str) -> None:
        if waiting := self.assumed.get(uid):
            self.volume_waits.stop(uid)
            self.place(waiting.pod, node_name)
            if batch := self._batches.pop(uid, None):
                del batch.uids[uid]
                batch.ready = [bind for bind in batch.ready if bind.pod.uid != uid]
                self._send_if_ready(batch)

    def review_volumes(self, now: float) -> None:
        for outcome in self.volume_waits.review(now):
            if isinstance(outcome, GaveUp):
                bind, why = outcome
                self.take_back(bind.pod.uid, f"binding volumes: {why}", bind.attempt)
            elif isinstance(outcome, Bind):
                self._send(outcome)
            else:
                self.outbox.append(outcome)

    def take_back(self, uid: str, message: str, attempt: Attempt | None = None) -> None:
        if uid in self.assumed:
            now, node_name = self.cluster.clock(), self.node_of(uid)
            waiting = self._unassume(uid)
            waiting.preemptions.taken_back(now)
            self.queue.back_off(waiting, now)
            self.outbox.append(MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message, attempt))
            self._break_batch(uid)
            self.on_take_back(uid, node_name)

    def take_all_back(self) -> list[Pod]:
        """Undo everything, and return the pods that were assumed, which are in no queue now."""
        self.outbox.clear()
        self._batches.clear()
        for uid in list(self.evictions.preemptors):
            self.evictions.reprieve(uid)
        pods = [self._unassume(uid).pod for uid in reversed(list(self.assumed))]
        self.volume_waits.release_reservations()
        return pods

    def _unassume(self, uid: str) -> Waiting:
        waiting = self.assumed.pop(uid)
        self.volume_waits.stop(uid)
        self.wake(self.cluster.delete(waiting.pod))
        return waiting

    def attempt_failed(self, waiting: Waiting, error: Exception, started: float) -> None:
        now = self.cluster.clock()
        crash = None if isinstance(error, PluginError) else error
        message = f"internal error in Berth: {error!r}" if crash else str(error)
        self.nominate(waiting.pod, "")
        self.queue.back_off(waiting, now)
        attempt = waiting.attempt(started, now)
        self.outbox.append(
            MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message, attempt, crash=crash)
        )

    def evict(self, victims: Sequence[tuple[Pod, Waiting]]) -> None:
        """Each comes with the pod that it goes for. Those pods share one history."""
        if not victims:
            return
        history = victims[0][1].preemptions
        due = {pod.uid for pod in history.to_evict([victim for victim, _ in victims])}
        running: dict[Waiting, list[Pod]] = {}
        for victim, preemptor in (pair for pair in victims if pair[0].uid in due):
            if victim.uid in self.volume_waits or victim.uid in self._batches:
                # It has no Binding yet, so it can go back to the queue unharmed.
                self.take_back(victim.uid, "preempted while it waited for its volumes")
            elif self.cluster.pods.get(victim.uid):
                self.evictions.start(victim, preemptor.pod)
                if not victim.terminating:
                    running.setdefault(preemptor, []).append(victim)
        for preemptor, pods in running.items():
            history.evicted = True
            profile = self.framework_for(preemptor.pod).profile
            self.outbox.append(
                Evict(preemptor.pod, tuple(pods), profile.strict_budgets, profile.max_grace_period)
            )

    def place(self, pod: Pod, node_name: str) -> Change | None:
        preempted = pod.preempted or pod.uid in self.evictions.preemptors
        if (pod.node_name, pod.preempted) != (node_name, preempted):
            pod = replace(pod, node_name=node_name, preempted=preempted)
        change = self.cluster.update(pod)
        self.wake(change)
        return change

    def node_of(self, uid: str) -> str:
        pod = self.cluster.pods.get(uid)
        assert pod is not None
        return pod.node_name

    def nominate(self, pod: Pod, node_name: str) -> None:
        change, placed = self.cluster.nominate(pod, node_name), self.cluster.pods.get(pod.uid)
        # A pod that has taken its nominated room frees nothing.
        if not (change and change.old and placed and placed.node_name == change.old.node_name):
            self.wake(change)

    def stop_waiting(self, pod: Pod) -> None:
        self.queue.remove(pod.uid)
        self.assumed.pop(pod.uid, None)
        self.volume_waits.stop(pod.uid)
        self.cluster.stop_expecting(pod.uid)
        self.nominate(pod, "")
        self._break_batch(pod.uid)

    def wake(self, change: Change | None) -> None:
        if change is None or not self.queue.parked:
            return
        nominees = self.cluster.nominations
        touched = (uid for uid in nominees.touched_by(change) if uid not in self.reserved)
        woken = [*self.queue.parked.helped_by(change), *touched]
        if isinstance(change, StorageChange) and (own := own_storage(self.cluster.volumes, change)):
            woken += (nominee.uid for nominee in nominees if own(nominee))
        self.queue.wake(woken, event_name(change), self.cluster.clock())
