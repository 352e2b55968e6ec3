"""What the engine has decided and the API server does not show yet, and the way to undo each."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from scheduler.engine.binding.affinity_pods import AffinityPods
from scheduler.engine.binding.pre_bind import PreBindFailed, PreBinds
from scheduler.engine.binding.releases import Releases
from scheduler.engine.binding.unconfirmed import UnconfirmedPatches
from scheduler.engine.binding.unsent import UnsentBindings
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    Attempt,
    Bind,
    Instruction,
    MarkUnschedulable,
)
from scheduler.engine.other_schedulers import OtherSchedulers
from scheduler.engine.preemption.evictions import PendingEvictions
from scheduler.engine.queue.heap import Timers
from scheduler.engine.queue.queue import QueuedPodInfo, SchedulingQueue
from scheduler.engine.queue.unschedulable import TIMER_ONLY
from scheduler.framework.configuration import Configuration
from scheduler.framework.faults import NotYetError, PluginFaultError, PodError
from scheduler.framework.reserve import Patch, Reservation
from scheduler.framework.runner import Framework
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject, key_of
from scheduler.state.changes import Change, event_name
from scheduler.state.nominations import Purpose
from scheduler.state.trial import Trial

#: Seconds for which a preemptor keeps its room once a plugin has failed on it.
_AFTER_A_FAULT = 30.0
#: The event under which the queue counts a pod that its team's figures wake.
_QUOTA_EVENT = "QueueUpdate"


class SchedulerCache:
    """The cluster, the queue, and the assumed pods, which are in transit from one to the other.

    An assumed pod counts on its node from the moment of the decision. The assumption never
    expires: the watch confirms it, or a refusal or the pod's deletion undoes it. In the same way
    a victim counts as preempted until the watch shows it gone, or its eviction fails.
    """

    def __init__(self, configuration: Configuration, clock: Callable[[], float]) -> None:
        self.cluster = configuration.new_cluster(clock)
        grace = max((profile.max_grace_period for profile in configuration.profiles), default=0)
        self.others = OtherSchedulers(self.cluster, longest_nomination=grace)
        profiles = configuration.profiles
        self.frameworks = {each.scheduler_name: Framework(each, self.cluster) for each in profiles}
        first = next(iter(self.frameworks.values()))
        #: All profiles share the teams.
        self.teams = first.teams
        self.queue = SchedulingQueue(configuration, first.queue_sort, self.teams, self.is_gated)
        self.unconfirmed = UnconfirmedPatches(self.cluster, self.wake)
        self.pre_binds = PreBinds(self.cluster, self.unconfirmed)
        self._releases = Releases(self.framework_for, self.unconfirmed)
        #: By an assumed pod's UID, if it has any.
        self._reservations: dict[str, Sequence[Reservation]] = {}
        self._usual_subject = first.all_reservers[0].subject
        #: The UIDs of the pods whose nomination expires.
        self._expiries: Timers[str] = Timers()
        self.evictions = PendingEvictions(self.cluster, self.wake)
        self.assumed: dict[str, QueuedPodInfo] = {}
        self.outbox: list[Instruction] = []
        #: Called with the UID of each pod that is forgotten for an error, and the node that it had.
        self.on_forget: Callable[[str, str], None] = lambda uid, node_name: None
        #: How many changes to the cluster there have been, outside trials.
        self.changes = 0
        #: How many assumed pods have been forgotten.
        self.forget_count = 0
        self._affinity_pods = AffinityPods(self.cluster)
        retry = partial(self.forget, message=None)
        self.unsent = UnsentBindings(
            self.cluster, self.framework_for, self._affinity_pods, self.others, self._send, retry
        )

    def framework_for(self, pod: Pod) -> Framework:
        """Return the plugins of a pod's profile."""
        return self.frameworks[pod.spec.scheduler_name]

    def is_gated(self, pod: Pod) -> bool:
        """Return whether a plugin keeps one of Berth's pods out of the active queue."""
        return self.framework_for(pod).is_gated(pod)

    def assume(
        self,
        info: QueuedPodInfo,
        node_name: str,
        reservations: Sequence[Reservation],
        attempt: Attempt,
    ) -> None:
        """Count a pod on a node from now on, and order its Binding once nothing holds that back."""
        pod = info.pod
        bind = Bind(pod, node_name, attempt)
        self.queue.made_progress()
        self.assumed[pod.uid], info.assumed_at = info, attempt.filtered
        for table in self.cluster.tables:
            table.scheduled(pod.uid)
        self._releases.stop(pod.uid)
        if reservations:
            self._hold(pod.uid, reservations)
        self.place(pod, node_name)
        self.nominate(pod, "")
        self._affinity_pods.assumed(pod)
        if pod.uid not in self.unsent:
            if not (reservations or self.others or self._may_await_affinity_pods(pod)):
                self.outbox.append(bind)
                return
            self.unsent.expect({pod.uid: node_name})
        if reservations:
            self.pre_binds.start(bind, reservations)
            self._review_pre_binds(attempt.started)
        else:
            self.unsent.ready(bind)

    def _hold(self, uid: str, reservations: Sequence[Reservation]) -> None:
        self._reservations[uid] = reservations
        for record in (record for each in reservations for record in each.held_records()):
            self.wake(self.cluster.update(record))

    def _let_go(self, uid: str) -> None:
        for reservation in self._reservations.pop(uid, ()):
            for record in reservation.held_records():
                self.wake(self.cluster.delete(record))
            for key in reservation.keys:
                self._releases.observe(key)

    def _peer_failed(self, uid: str) -> str:
        """Return the message for the other members of an assumed pod's gang, should it fail."""
        subjects = [each.plugin.subject for each in self._reservations.get(uid, ())]
        lost = " or its ".join(subjects or [self._usual_subject])
        return f"another member of its gang lost its place or its {lost}"

    def observe(self, record: ClusterObject) -> None:
        """Take in that the watch brought or deleted an object, which the cluster already shows."""
        self.unconfirmed.observe(record)
        self.pre_binds.observe(record)
        self._releases.observe(key_of(record))

    def patch_refused(self, patch: Patch, message: str) -> None:
        """Undo a patch that will not be applied, and fail the pods that wait for it."""
        if self.unconfirmed.refuse(patch):
            self.pre_binds.refused(patch, message)

    def release_for(self, failed: Iterable[Pod]) -> None:
        """Order the patches that give back what was written for pods that are in the queue."""
        for info in filter(None, (self.queue.get(pod.uid) for pod in failed)):
            rejectors = self.queue.unschedulable.rejectors_of(info.pod.uid)
            if order := self._releases.start(info.pod, rejectors):
                self.outbox.append(order)

    def _may_await_affinity_pods(self, pod: Pod) -> bool:
        if not pod.spec.pod_affinity.required:
            return False
        return self._affinity_pods.unbound_query(self.framework_for(pod), pod) is not None

    def assume_together(self, decisions: Sequence[tuple[QueuedPodInfo, str, Attempt]]) -> None:
        """Assume a gang's members as one batch, whose Bindings are sent all or none."""
        self.unsent.expect({info.pod.uid: node_name for info, node_name, _ in decisions})
        for info, _, _ in decisions:
            if info.pod.uid in self.cluster.nominations.objects:
                self.nominate(info.pod, "")  # The decision may have given a peer its objects.
        for info, node_name, attempt in decisions:
            if info.pod.uid in self.unsent:
                reservations = self.framework_for(info.pod).reserve(info.pod, node_name)
                self.assume(info, node_name, reservations, attempt)
            else:  # An earlier member has failed at PreBind already.
                self.queue.back_off(info, attempt.started)

    def _send(self, binds: Iterable[Bind]) -> None:
        """Order the Bindings with each pod's latest record, since a Binding names a version."""
        for bind in binds:
            pod = self.assumed[bind.pod.uid].pod
            self.outbox.append(bind if pod is bind.pod else dataclasses.replace(bind, pod=pod))

    def withdraw_from_batch(self, uid: str) -> None:
        """Forget the unsent batch of a pod that left its gang, so the rest do not go without it."""
        if self.unsent.has_peers(uid):
            self.forget(uid, "it left its gang before that was bound")

    def bound(self, uid: str, node_name: str) -> None:
        """Take in that an assumed pod's Binding took effect, perhaps on another node."""
        if info := self.assumed.get(uid):
            self.confirm(uid, node_name)
            self.place(info.pod, node_name)

    def confirm(self, uid: str, node_name: str) -> None:
        """Release the pods that waited for one that is now bound, or forget them if it moved."""
        self.pre_binds.stop(uid)
        self._affinity_pods.forget(uid)
        if node_name != self.node_of(uid):
            for other in self.unsent.counting_on(uid):
                self.forget(other, None)
        self.unsent.bound(uid)

    @property
    def due(self) -> float:
        """When `review` next has work."""
        timed = self.pre_binds, self._releases, self.unsent, self._expiries, self.teams
        return min([each.due for each in timed])

    def review(self, now: float) -> None:
        """Move on the assumed pods that are due, and end the nominations that have expired."""
        self._review_pre_binds(now)
        self.unsent.review(now)
        self.outbox += self._releases.review()
        if self.teams.due <= now:
            helped, outdated = self.teams.review()
            self.queue.wake(outdated, _QUOTA_EVENT, now)
            self.queue.wake_in_turn(helped, _QUOTA_EVENT, now)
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
        """Undo `assume`: free the pod's room and return it to the queue, with its dependents.

        With a `message` the pod reports that error and backs off. With none it is retried at once.
        """
        if uid in self.assumed:
            for_peers = message and self._peer_failed(uid)
            self.requeue(uid, message, attempt)
            self._forget_dependents(uid, for_peers)

    def _forget_dependents(self, uid: str, message: str | None) -> None:
        """Forget the batch of a pod that will not be bound, and the pods that count on those."""
        lost = [(uid, message)]
        while lost:
            uid, message = lost.pop()
            peers = [(each, message) for each in self.unsent.drop(uid)]
            for other, why in (*peers, *((each, None) for each in self.unsent.counting_on(uid))):
                if other in self.assumed:
                    self.requeue(other, why)
                    lost.append((other, why))

    def requeue(self, uid: str, message: str | None, attempt: Attempt | None = None) -> None:
        """Do for one pod what `forget` does, leaving its dependents to the caller."""
        now, node_name = self.cluster.clock(), self.node_of(uid)
        info = self._unassume(uid)
        if message is None:
            self.queue.put_back(info)
            return
        # Or a namespace whose Bindings hang could hand the room from one of its pods to the next.
        self.queue.shares.spend(info.pod.namespace, now - info.assumed_at, now, placed=False)
        info.preemptions.placement_lost(now)
        self.queue.back_off(info, now)
        self.outbox.append(MarkUnschedulable(info.pod, SCHEDULER_ERROR, message, attempt))
        self.on_forget(uid, node_name)

    def forget_all(self) -> list[Pod]:
        """Undo every decision, and return the pods that were assumed, which are in no queue now."""
        self.outbox.clear()
        for uid in self.assumed:
            self.unsent.drop(uid)
        for uid in list(self.evictions.preemptors):
            self.evictions.cancel(uid)
        pods = [self._unassume(uid).pod for uid in reversed(list(self.assumed))]
        self._releases.clear()
        self.unconfirmed.undo_all()
        return pods

    def _unassume(self, uid: str) -> QueuedPodInfo:
        info = self.assumed.pop(uid)
        self.forget_count += 1
        self.pre_binds.stop(uid)
        self._affinity_pods.forget(uid)
        self._let_go(uid)
        self.wake(self.cluster.delete(info.pod))
        return info

    def attempt_failed(self, info: QueuedPodInfo, error: Exception, started: float) -> None:
        """Back off a pod whose attempt raised an exception, and report that as a SchedulerError."""
        now, pod = self.cluster.clock(), info.pod
        if isinstance(error, NotYetError) and self.queue.wait_quietly(info, error, now):
            return
        held, message = self.cluster.nominations.by_uid.get(pod.uid), str(error)
        if not isinstance(error, PluginError):
            # An exception's own words may quote any node, or another namespace's pod.
            message = f"internal error in Berth: {type(error).__name__}; see Berth's log"
        if not (
            isinstance(error, PluginFaultError) and held and held.purpose is Purpose.PREEMPTION
        ):
            self.nominate(pod, "")
        else:  # The fault may pass. If it does not, the pod must not go on evicting.
            self.nominate(
                held.pod, held.pod.node_name, expires=min(held.expires, now + _AFTER_A_FAULT)
            )
            info.preemptions.placement_lost(now)
        if isinstance(error, PodError) and error.pod.uid != pod.uid:
            message = f"for {error.pod.name} of its gang, {message}"
        since = info.quiet_since
        if isinstance(error, NotYetError) and error.retry_in == math.inf:
            self.queue.add_unschedulable(info, TIMER_ONLY, now, math.inf)
        else:
            self.queue.back_off(info, now)
        info.quiet_since = since if isinstance(error, NotYetError) else None
        crash = None if isinstance(error, PluginError) and not error.__cause__ else error
        attempt = info.attempt(started, now)
        self.outbox.append(MarkUnschedulable(pod, SCHEDULER_ERROR, message, attempt, crash=crash))

    def place(self, pod: Pod, node_name: str) -> Change | None:
        """Put a pod's record on a node, wake the pods that this helps, and return the change."""
        preempted = pod.preempted or pod.uid in self.evictions.preemptors
        if (pod.node_name, pod.preempted) != (node_name, preempted):
            pod = replace(pod, node_name=node_name, preempted=preempted)
        change = self.cluster.update(pod)
        self.wake(change)
        return change

    def node_of(self, uid: str) -> str:
        """Return the node of an assumed or placed pod."""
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
        change = cluster.nominate(pod, node_name, purpose, expires)
        placed = cluster.pods.get(pod.uid)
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

    def as_entitled(self, pod: Pod) -> Pod:
        """Return a pod as entitled if it is so by itself, to hold room without an attempt."""
        if not self.teams.version:
            return pod
        with Trial(self.cluster) as trial:
            trial.withdraw_nomination(pod.uid)
            return next(iter(self.teams.entitled([pod])), pod)

    def stop_waiting(self, pod: Pod) -> None:
        """Drop a bound or deleted pod from the queue, the nominations and the assumed pods."""
        self.queue.remove(pod.uid, self.cluster.clock())
        self.cluster.set_pending(pod.uid, None)
        self.nominate(pod, "")
        self._releases.stop(pod.uid)
        if self.assumed.pop(pod.uid, None):
            self.pre_binds.stop(pod.uid)
            self._affinity_pods.forget(pod.uid)
            if self.unsent:
                self._forget_dependents(pod.uid, self._peer_failed(pod.uid))
            self._let_go(pod.uid)

    def wake(self, change: Change | None) -> None:
        """Move the unschedulable pods that a change may help to the active or backoff queue."""
        self.changes += change is not None
        if change is None or not self.queue.unschedulable:
            return
        nominees = self.cluster.nominations
        woken = [*self.queue.unschedulable.helped_by(change), *nominees.touched_by(change)]
        woken += self.cluster.waiting_for(change)
        for table in self.cluster.tables if nominees else ():
            if uses_it := table.users_of(change):
                woken += (nominee.uid for nominee in nominees if uses_it(nominee))
        self.queue.wake_in_turn(woken, event_name(change), self.cluster.clock())
