"""What the engine has decided and the API server does not show yet, and the way to undo each."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from scheduler.engine.admissions import Admissions
from scheduler.engine.binding.affinity_pods import Company
from scheduler.engine.binding.pre_bind import GaveUp, VolumeWaits
from scheduler.engine.binding.unsent import Unsent
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    Attempt,
    Bind,
    Evict,
    Instruction,
    MarkUnschedulable,
)
from scheduler.engine.other_schedulers import OtherSchedulers
from scheduler.engine.preemption.evictions import Evictions, lingers
from scheduler.engine.queue.queue import SchedulingQueue, Waiting
from scheduler.framework.configuration import Configuration
from scheduler.framework.plugin import PluginError
from scheduler.framework.runner import Framework
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.plugins.volumes.binding import Choice
from scheduler.plugins.volumes.queueing_hints import own_storage
from scheduler.state.changes import Change, StorageChange, event_name
from scheduler.state.cluster import Cluster

_PEER_FAILED = "another member of its gang lost its place or its volumes"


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
        grace = max((profile.max_grace_period for profile in configuration.profiles), default=0)
        self.others = OtherSchedulers(self.cluster, longest_nomination=grace)
        self.frameworks = {
            profile.scheduler_name: Framework(profile, self.cluster, self.others)
            for profile in configuration.profiles
        }
        self.volume_waits = VolumeWaits(self.cluster, self.wake)
        self.evictions = Evictions(self.cluster, self.wake)
        self.admissions = Admissions(self.cluster)
        self.assumed: dict[str, Waiting] = {}
        self.outbox: list[Instruction] = []
        #: The UIDs of the nominees whose room is a reservation, and no plan to preempt.
        self.reserved: frozenset[str] = frozenset()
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
            partial(self.take_back, message=None),
        )

    def framework_for(self, pod: Pod) -> Framework:
        return self.frameworks[pod.spec.scheduler_name]

    def assume(
        self, waiting: Waiting, node_name: str, volumes: Sequence[Choice], attempt: Attempt
    ) -> None:
        pod = waiting.pod
        bind = Bind(pod, node_name, attempt)
        self.queue.made_progress()
        self.assumed[pod.uid], waiting.assumed = waiting, attempt.filtered
        self.admissions.sent(pod.uid)
        self.place(pod, node_name)
        self.nominate(pod, "")
        self._company.assumed(pod)
        if pod.uid not in self.unsent:
            if not (volumes or self.others or self._may_await_company(pod)):
                self.outbox.append(bind)
                return
            self.unsent.expect({pod.uid: node_name})
        if volumes:
            self.volume_waits.start(bind, volumes, self.framework_for(pod).profile.bind_timeout)
            self.review_volumes(attempt.started)
        else:
            self.unsent.ready(bind)

    def _may_await_company(self, pod: Pod) -> bool:
        if not pod.spec.pod_affinity.required:
            return False
        return self._company.unbound_query(self.framework_for(pod), pod) is not None

    def assume_together(self, decisions: Sequence[tuple[Waiting, str, Attempt]]) -> None:
        self.unsent.expect({waiting.pod.uid: node_name for waiting, node_name, _ in decisions})
        for waiting, _, _ in decisions:
            if waiting.pod.uid in self.cluster.nominations.volumes:
                self.nominate(waiting.pod, "")  # The decision may have given a peer its volumes.
        for waiting, node_name, attempt in decisions:
            if waiting.pod.uid in self.unsent:
                volumes = self.framework_for(waiting.pod).choose_volumes(waiting.pod, node_name)
                self.assume(waiting, node_name, volumes, attempt)
            else:  # An earlier member's volumes have failed already.
                self.queue.back_off(waiting, attempt.started)

    def _send(self, binds: Iterable[Bind]) -> None:
        """With each pod's latest record, since a Binding names the version of its pod."""
        for bind in binds:
            pod = self.assumed[bind.pod.uid].pod
            self.outbox.append(bind if pod is bind.pod else dataclasses.replace(bind, pod=pod))

    def withdraw_from_batch(self, uid: str) -> None:
        """The pod left its gang. If no Binding is sent yet, the others must not go without it."""
        if self.unsent.has_peers(uid):
            self.take_back(uid, "it left its gang before that was bound")

    def bound(self, uid: str, node_name: str) -> None:
        if waiting := self.assumed.get(uid):
            self.confirm(uid, node_name)
            self.place(waiting.pod, node_name)

    def confirm(self, uid: str, node_name: str) -> None:
        """An assumed pod is bound. Those that counted on it follow, if it is where they thought."""
        self.volume_waits.stop(uid)
        self._company.forget(uid)
        if node_name != self.node_of(uid):
            for other in self.unsent.counting_on(uid):
                self.take_back(other, None)
        self.unsent.bound(uid)

    def review_volumes(self, now: float) -> None:
        for outcome in self.volume_waits.review(now):
            if isinstance(outcome, GaveUp):
                bind, why = outcome
                self.take_back(bind.pod.uid, f"binding volumes: {why}", bind.attempt)
            elif isinstance(outcome, Bind):
                self.unsent.ready(outcome)
            else:
                self.outbox.append(outcome)

    def take_back(self, uid: str, message: str | None, attempt: Attempt | None = None) -> None:
        """With no `message` it is no error: the pod is told nothing, and is tried again at once."""
        if uid in self.assumed:
            self._requeue(uid, message, attempt)
            self._take_back_the_rest(uid, message and _PEER_FAILED)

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
        self.volume_waits.release_reservations()
        return pods

    def _unassume(self, uid: str) -> Waiting:
        waiting = self.assumed.pop(uid)
        self.taken_back += 1
        self.volume_waits.stop(uid)
        self._company.forget(uid)
        self.wake(self.cluster.delete(waiting.pod))
        return waiting

    def attempt_failed(self, waiting: Waiting, error: Exception, started: float) -> None:
        now = self.cluster.clock()
        crash = None if isinstance(error, PluginError) else error
        # An exception's own words may quote any node, or another namespace's pod.
        kind = type(error).__name__
        message = f"internal error in Berth: {kind}; see Berth's log" if crash else str(error)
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
        history, now = victims[0][1].preemptions, self.cluster.clock()
        profile = self.framework_for(victims[0][1].pod).profile
        grace = profile.max_grace_period
        due = {pod.uid for pod in history.to_evict([victim for victim, _ in victims])}
        deleted = (pod for pod, _ in victims if pod.uid in due and pod.uid not in self.unsent)
        violated = self.cluster.budgets.violated_by(deleted, now)
        orders: dict[Waiting, list[Pod]] = {}
        for victim, preemptor in victims:
            slow = lingers(victim, grace, now)
            if not (slow or victim.uid in due):
                continue
            if victim.uid in self.unsent:
                # It has no Binding yet, so it can go back to the queue unharmed.
                when = (
                    "while it waited for its volumes"
                    if victim.uid in self.volume_waits
                    else "before it was bound"
                )
                self.take_back(victim.uid, f"preempted {when}")
            elif self.cluster.pods.get(victim.uid):
                if victim.spec.scheduler_name not in self.frameworks:
                    self.others.expect_a_replacement(victim, gone=False)
                self.evictions.start(victim, preemptor.pod.uid, grace)
                if slow or not victim.terminating:
                    orders.setdefault(preemptor, []).append(victim)
        for preemptor, pods in self._by_gang(orders).items():
            history.evicted = True
            whole = frozenset(filter(self._goes_whole, _gangs_of(pods)))
            budgets = {pod.uid: violated[pod.uid] for pod in pods if pod.uid in violated}
            self.outbox.append(
                Evict(preemptor.pod, tuple(pods), profile.strict_budgets, grace, whole, budgets)
            )

    def _goes_whole(self, key: GroupKey) -> bool:
        return not len(self.cluster.groups.staying(key))

    @staticmethod
    def _by_gang(orders: dict[Waiting, list[Pod]]) -> dict[Waiting, list[Pod]]:
        """The same, with each gang's members in one order, so that they can go all or none."""
        regrouped: dict[Waiting, list[Pod]] = {}
        first: dict[GroupKey, Waiting] = {}
        for preemptor, pods in orders.items():
            for pod in pods:
                group = pod.spec.group
                owner = first.setdefault(group.key, preemptor) if group else preemptor
                regrouped.setdefault(owner, []).append(pod)
        return regrouped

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
        cluster = self.cluster
        if not (node_name or cluster.nominations.get(pod.uid)):
            return
        kept = cluster.nominations.volumes.get(pod.uid, ())
        change, placed = cluster.nominate(pod, node_name), cluster.pods.get(pod.uid)
        cluster.keep_volumes(pod.uid)
        for name in kept:
            volume = cluster.volumes.volumes.get(name)
            if volume and name not in cluster.nominations.volumes.get(pod.uid, ()):
                self.wake(StorageChange(volume, volume))
        # A pod that has taken its nominated room frees nothing.
        if not (change and change.old and placed and placed.node_name == change.old.node_name):
            self.wake(change)

    def stop_waiting(self, pod: Pod) -> None:
        self.queue.remove(pod.uid)
        self.cluster.stop_expecting(pod.uid)
        self.nominate(pod, "")
        if self.assumed.pop(pod.uid, None):
            self.volume_waits.stop(pod.uid)
            self._company.forget(pod.uid)
            if self.unsent:
                self._take_back_the_rest(pod.uid, _PEER_FAILED)

    def wake(self, change: Change | None) -> None:
        self.changes += change is not None
        if change is None or not self.queue.parked:
            return
        nominees = self.cluster.nominations
        touched = (uid for uid in nominees.touched_by(change) if uid not in self.reserved)
        woken = [*self.queue.parked.helped_by(change), *touched]
        if isinstance(change, StorageChange) and (own := own_storage(self.cluster.volumes, change)):
            woken += (nominee.uid for nominee in nominees if own(nominee))
        self.queue.wake(woken, event_name(change), self.cluster.clock())


def _gangs_of(pods: Sequence[Pod]) -> set[GroupKey]:
    return {pod.spec.group.key for pod in pods if pod.spec.group}
