"""What the engine has decided and the API server does not show yet, and the way to undo each."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from scheduler.engine.binding.affinity_pods import Company
from scheduler.engine.binding.pre_bind import PreBindFailed, PreBinds
from scheduler.engine.binding.unsent import Unsent
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    Attempt,
    Bind,
    Instruction,
    MarkUnschedulable,
)
from scheduler.engine.other_schedulers import OtherSchedulers
from scheduler.engine.preemption.evictions import Evictions
from scheduler.engine.queue.heap import Timers
from scheduler.engine.queue.queue import QueuedPodInfo, SchedulingQueue
from scheduler.framework.configuration import Configuration
from scheduler.framework.reserve import Reservation
from scheduler.framework.runner import Framework
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, event_name
from scheduler.state.nominations import Purpose


class SchedulerCache:
    """A pod of Berth's is in the queue, or assumed, or an ordinary placed pod.

    An assumed pod counts on its node from the moment of the decision. The assumption never
    expires: the watch confirms it, or a refusal or the pod's deletion undoes it. In the same way
    a victim counts as preempted until the watch shows it gone, or its eviction fails.
    """

    def __init__(self, configuration: Configuration, clock: Callable[[], float]) -> None:
        self.cluster = configuration.new_cluster(clock)
        grace = max((profile.max_grace_period for profile in configuration.profiles), default=0)
        self.others = OtherSchedulers(self.cluster, longest_nomination=grace)
        self.frameworks = {
            profile.scheduler_name: Framework(profile, self.cluster)
            for profile in configuration.profiles
        }
        first = next(iter(self.frameworks.values()))
        self.queue = SchedulingQueue(configuration, first.queue_sort, self.is_gated)
        self.pre_binds = PreBinds(self.cluster, self.wake)
        subjects = (each.subject for each in first.all_reservers)
        self._peer_failed = " or its ".join(
            ["another member of its gang lost its place", *subjects]
        )
        #: The UIDs of the pods whose nomination expires.
        self._expiries: Timers[str] = Timers()
        self.evictions = Evictions(self.cluster, self.wake)
        self.assumed: dict[str, QueuedPodInfo] = {}
        self.outbox: list[Instruction] = []
        #: Told of each pod that is taken back, and of the node that it had.
        self.on_take_back: Callable[[str, str], None] = lambda uid, node_name: None
        #: How many changes to the cluster there have been, outside trials.
        self.changes = 0
        #: How many assumed pods have been taken back.
        self.taken_back = 0
        self._company = Company(self.cluster)
        self.unsent = Unsent(
            self.cluster,
            self.framework_for,
            self._company,
            self.others,
            self._send,
            partial(self.forget, message=None),
        )

    def framework_for(self, pod: Pod) -> Framework:
        return self.frameworks[pod.spec.scheduler_name]

    def is_gated(self, pod: Pod) -> bool:
        """Return whether a plugin keeps one of Berth's pods out of the active queue."""
        return self.framework_for(pod).is_gated(pod)

    def assume(
        self,
        waiting: QueuedPodInfo,
        node_name: str,
        reservations: Sequence[Reservation],
        attempt: Attempt,
    ) -> None:
        pod = waiting.pod
        bind = Bind(pod, node_name, attempt)
        self.queue.made_progress()
        self.assumed[pod.uid], waiting.assumed = waiting, attempt.filtered
        for table in self.cluster.tables:
            table.scheduled(pod.uid)
        self.place(pod, node_name)
        self.nominate(pod, "")
        self._company.assumed(pod)
        if pod.uid not in self.unsent:
            if not (reservations or self.others or self._may_await_company(pod)):
                self.outbox.append(bind)
                return
            self.unsent.expect({pod.uid: node_name})
        if reservations:
            self.pre_binds.start(bind, reservations)
            self._review_pre_binds(attempt.started)
        else:
            self.unsent.ready(bind)

    def _may_await_company(self, pod: Pod) -> bool:
        if not pod.spec.pod_affinity.required:
            return False
        return self._company.unbound_query(self.framework_for(pod), pod) is not None

    def assume_together(self, decisions: Sequence[tuple[QueuedPodInfo, str, Attempt]]) -> None:
        self.unsent.expect({waiting.pod.uid: node_name for waiting, node_name, _ in decisions})
        for waiting, _, _ in decisions:
            if waiting.pod.uid in self.cluster.nominations.objects:
                self.nominate(waiting.pod, "")  # The decision may have given a peer its objects.
        for waiting, node_name, attempt in decisions:
            if waiting.pod.uid in self.unsent:
                reservations = self.framework_for(waiting.pod).reserve(waiting.pod, node_name)
                self.assume(waiting, node_name, reservations, attempt)
            else:  # An earlier member has failed at PreBind already.
                self.queue.back_off(waiting, attempt.started)

    def _send(self, binds: Iterable[Bind]) -> None:
        """With each pod's latest record, since a Binding names the version of its pod."""
        for bind in binds:
            pod = self.assumed[bind.pod.uid].pod
            self.outbox.append(bind if pod is bind.pod else dataclasses.replace(bind, pod=pod))

    def withdraw_from_batch(self, uid: str) -> None:
        """The pod left its gang. If no Binding is sent yet, the others must not go without it."""
        if self.unsent.has_peers(uid):
            self.forget(uid, "it left its gang before that was bound")

    def bound(self, uid: str, node_name: str) -> None:
        if waiting := self.assumed.get(uid):
            self.confirm(uid, node_name)
            self.place(waiting.pod, node_name)

    def confirm(self, uid: str, node_name: str) -> None:
        """An assumed pod is bound. Those that counted on it follow, if it is where they thought."""
        self.pre_binds.stop(uid)
        self._company.forget(uid)
        if node_name != self.node_of(uid):
            for other in self.unsent.counting_on(uid):
                self.forget(other, None)
        self.unsent.bound(uid)

    @property
    def due(self) -> float:
        """When `review` next has work."""
        return min(self.pre_binds.due, self.unsent.due, self._expiries.due)

    def review(self, now: float) -> None:
        """Move on the assumed pods that are due, and end the nominations that have expired."""
        self._review_pre_binds(now)
        self.unsent.review(now)
        for uid in self._expiries.expired(now):
            if nominee := self.cluster.nominations.get(uid):
                self.nominate(nominee, "")

    def _review_pre_binds(self, now: float) -> None:
        for outcome in self.pre_binds.review(now):
            if isinstance(outcome, PreBindFailed):
                self.forget(outcome.bind.pod.uid, outcome.message, outcome.bind.attempt)
            elif isinstance(outcome, Bind):
                self.unsent.ready(outcome)
            else:
                self.outbox.append(outcome)

    def forget(self, uid: str, message: str | None, attempt: Attempt | None = None) -> None:
        """With no `message` it is no error: the pod is told nothing, and is tried again at once."""
        if uid in self.assumed:
            self._requeue(uid, message, attempt)
            self._take_back_the_rest(uid, message and self._peer_failed)

    def _take_back_the_rest(self, uid: str, message: str | None) -> None:
        """The pod will not be bound, so nor will its batch, or the pods that count on those."""
        lost = [(uid, message)]
        while lost:
            uid, message = lost.pop()
            peers = [(each, message) for each in self.unsent.drop(uid)]
            for other, why in (*peers, *((each, None) for each in self.unsent.counting_on(uid))):
                if other in self.assumed:
                    self._requeue(other, why)
                    lost.append((other, why))

    def _requeue(self, uid: str, message: str | None, attempt: Attempt | None = None) -> None:
        now, node_name = self.cluster.clock(), self.node_of(uid)
        waiting = self._unassume(uid)
        if message is None:
            self.queue.put_back(waiting)
            return
        # Or a namespace whose Bindings hang could hand the room from one of its pods to the next.
        self.queue.shares.spend(waiting.pod.namespace, now - waiting.assumed, now, placed=False)
        waiting.preemptions.taken_back(now)
        self.queue.back_off(waiting, now)
        self.outbox.append(MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message, attempt))
        self.on_take_back(uid, node_name)

    def take_all_back(self) -> list[Pod]:
        """Undo everything, and return the pods that were assumed, which are in no queue now."""
        self.outbox.clear()
        for uid in self.assumed:
            self.unsent.drop(uid)
        for uid in list(self.evictions.preemptors):
            self.evictions.reprieve(uid)
        pods = [self._unassume(uid).pod for uid in reversed(list(self.assumed))]
        self.pre_binds.undo_patches()
        return pods

    def _unassume(self, uid: str) -> QueuedPodInfo:
        waiting = self.assumed.pop(uid)
        self.taken_back += 1
        self.pre_binds.stop(uid)
        self._company.forget(uid)
        self.wake(self.cluster.delete(waiting.pod))
        return waiting

    def attempt_failed(self, waiting: QueuedPodInfo, error: Exception, started: float) -> None:
        now = self.cluster.clock()
        if isinstance(error, PluginError):
            crash, message = error.__cause__, str(error)
        else:  # An exception's own words may quote any node, or another namespace's pod.
            crash, message = (
                error,
                f"internal error in Berth: {type(error).__name__}; see Berth's log",
            )
        self.nominate(waiting.pod, "")
        self.queue.back_off(waiting, now)
        attempt = waiting.attempt(started, now)
        self.outbox.append(
            MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message, attempt, crash=crash)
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

    def nominate(
        self,
        pod: Pod,
        node_name: str,
        purpose: Purpose = Purpose.PREEMPTION,
        expires: float = math.inf,
    ) -> None:
        """Hold room for a pod on a node, or with an empty name none, and wake whom that helps."""
        cluster, nominations = self.cluster, self.cluster.nominations
        if not (node_name or pod.uid in nominations.by_uid):
            return
        held = nominations.objects.get(pod.uid, ())
        change, placed = (
            cluster.nominate(pod, node_name, purpose, expires),
            cluster.pods.get(pod.uid),
        )
        cluster.hold_objects(pod.uid)
        if node_name and expires < math.inf:
            self._expiries.set(pod.uid, expires)
        else:
            self._expiries.discard(pod.uid)
        for key in (key for key in held if key not in nominations.objects.get(pod.uid, ())):
            for table in cluster.tables:
                self.wake(table.released(key))
        # A pod that has taken its nominated room frees nothing.
        if not (change and change.old and placed and placed.node_name == change.old.node_name):
            self.wake(change)

    def stop_waiting(self, pod: Pod) -> None:
        self.queue.remove(pod.uid)
        self.cluster.set_pending(pod.uid, None)
        self.nominate(pod, "")
        if self.assumed.pop(pod.uid, None):
            self.pre_binds.stop(pod.uid)
            self._company.forget(pod.uid)
            if self.unsent:
                self._take_back_the_rest(pod.uid, self._peer_failed)

    def wake(self, change: Change | None) -> None:
        self.changes += change is not None
        if change is None or not self.queue.unschedulable:
            return
        nominees = self.cluster.nominations
        woken = [*self.queue.unschedulable.helped_by(change), *nominees.touched_by(change)]
        for table in self.cluster.tables if nominees else ():
            if uses_it := table.users_of(change):
                woken += (nominee.uid for nominee in nominees if uses_it(nominee))
        self.queue.wake(woken, event_name(change), self.cluster.clock())
