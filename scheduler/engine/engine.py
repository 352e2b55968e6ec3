"""The scheduler without its I/O: facts go in through methods, instructions come out of `step`."""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random

from msgspec.structs import replace

from scheduler.engine.admissions import Admissions
from scheduler.engine.cycle import DoesNotFit, Fits, run_cycle
from scheduler.engine.evictions import Evictions
from scheduler.engine.framework import Framework
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    UNSCHEDULABLE,
    Attempt,
    Bind,
    Evict,
    Instruction,
    MarkUnschedulable,
)
from scheduler.engine.preemption import NoPlan, Plan
from scheduler.engine.queue import SchedulingQueue, Waiting
from scheduler.engine.reservations import Reservation
from scheduler.engine.volume_waits import GaveUp, VolumeWaits
from scheduler.model.config.settings import Configuration
from scheduler.model.kinds import ClusterObject
from scheduler.model.pod import Pod
from scheduler.plugins.plugin import PluginError
from scheduler.plugins.volume_hints import own_storage
from scheduler.state.changes import Change, StorageChange, event_name
from scheduler.state.cluster import Cluster


class Engine:
    """A pod of Berth's is in the queue, or assumed, or an ordinary placed pod.

    An assumed pod counts on its node from the moment of the decision. The assumption never
    expires: the watch confirms it, or `bind_failed` or the pod's deletion undoes it. In the same
    way a victim counts as preempted until the watch shows it gone, or `eviction_failed`.
    """

    def __init__(
        self, configuration: Configuration, clock: Callable[[], float], random: Random
    ) -> None:
        self.cluster = Cluster(clock)
        self.queue = SchedulingQueue(
            configuration.pod_initial_backoff, configuration.pod_max_backoff
        )
        self.volume_waits = VolumeWaits(self.cluster, self._wake)
        self._frameworks = {
            profile.scheduler_name: Framework(profile, self.cluster)
            for profile in configuration.profiles
        }
        self._clock = clock
        self._random = random
        self._assumed: dict[str, Waiting] = {}
        self._evictions = Evictions(self.cluster, self._wake)
        self._admissions = Admissions(self.cluster)
        self._outbox: list[Instruction] = []

    def update(self, record: ClusterObject) -> None:
        """An object was added or changed."""
        if not isinstance(record, Pod):
            self._wake(self.cluster.update(record))
            self.volume_waits.notice(record)
        elif record.node_name:
            if self.queue.get(record.uid):  # A standby sees the leader's work this way.
                self._admissions.sent(record.uid)
            self._admissions.notice(record)
            self._place(record, record.node_name)
            self._stop_waiting(record)
        elif record.terminating:
            self.delete(record)  # The API server binds no such pod, not even by a late Binding.
        elif waiting := self._assumed.get(record.uid):
            # The watch trails the Binding: the pod has no node only as far as it knows.
            waiting.pod = record
            self._place(record, self._placed(record.uid).node_name)
        elif record.spec.scheduler_name in self._frameworks:
            waiting = self.queue.update(record, self._clock())
            # The stored nomination is another leader's, until this one has decided for itself.
            own = self.cluster.nominations.node_of(record.uid)
            self._nominate(record, own if waiting.attempts else record.nominated_node)

    def delete(self, record: ClusterObject) -> None:
        """An object was deleted, or a pod finished."""
        if isinstance(record, Pod):
            self._stop_waiting(record)
            self._evictions.preemptors.pop(record.uid, None)
        self._wake(self.cluster.delete(record))
        self.volume_waits.notice(record)

    def bound(self, uid: str, node_name: str) -> None:
        """The pod is bound, though perhaps by someone else and to another node."""
        if waiting := self._assumed.get(uid):
            self.volume_waits.stop(uid)
            self._place(waiting.pod, node_name)

    def bind_failed(self, uid: str, message: str) -> None:
        """The Binding is certain not to take effect."""
        self._take_back(uid, message)

    def reservation_refused(self, reservation: Reservation, message: str) -> None:
        """One of the writes of a `BindVolumes` is certain not to take effect."""
        self.volume_waits.refused(reservation, message)

    def eviction_failed(self, uid: str, message: str) -> None:
        """The victim stays. Its preemptor backs off, and then looks for others first."""
        if uid not in self._evictions.preemptors:
            return
        waiting = self.queue.get(self._evictions.preemptors[uid])
        self._evictions.reprieve(uid)
        if waiting:
            waiting.preemptions.eviction_refused(uid)
            self._nominate(waiting.pod, "")
            self.queue.back_off(waiting, self._clock())
            self._outbox.append(MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message))

    def kubelet_rejected(self, uid: str, node_name: str) -> None:
        """A kubelet failed a pod without running it, for a reason that lies with its node."""
        self._admissions.rejected(uid, node_name)

    def forget_assumptions(self) -> None:
        """No answer to any instruction will come. The watch will show which took effect."""
        self._outbox.clear()
        for uid in list(self._evictions.preemptors):
            self._evictions.reprieve(uid)
        for uid in reversed(list(self._assumed)):
            self.queue.update(self._unassume(uid).pod, self._clock())
        self.volume_waits.release_reservations()
        self.queue.start_afresh(self._clock())
        for pod in self.queue:
            self._nominate(pod, pod.nominated_node)

    @property
    def awaits_the_watch(self) -> bool:
        """Whether some Binding or eviction has yet to show on the watch."""
        return len(self._assumed) > len(self.volume_waits) or not self._evictions.all_seen

    def step(self, seconds: float) -> list[Instruction]:
        """Decide pods until none is ready or the time is up; at least one, if one is ready."""
        now = self._clock()
        deadline = now + seconds
        self._review_volumes(now)
        while waiting := self.queue.pop(now):
            self._attempt(waiting, now)
            now = self._clock()
            if now >= deadline:
                break
        instructions, self._outbox = self._outbox, []
        return instructions

    def seconds_until_due(self) -> float | None:
        """How long until `step` has work, if no fact comes first. None is never."""
        now = self._clock()
        due = self.queue.seconds_until_due(now), self.volume_waits.seconds_until_due(now)
        return (
            0.0 if self._outbox else min((each for each in due if each is not None), default=None)
        )

    def pending_pods(self) -> Iterator[Pod]:
        """Berth's pods that the API server does not yet show on a node."""
        yield from self.queue
        yield from (waiting.pod for waiting in self._assumed.values())

    def framework_for(self, pod: Pod) -> Framework:
        """For questions about one of Berth's pods. They must leave the cluster as it was."""
        return self._frameworks[pod.spec.scheduler_name]

    def _attempt(self, waiting: Waiting, started: float) -> None:
        pod = waiting.pod
        framework = self._frameworks[pod.spec.scheduler_name]

        def attempt(filtered: float, scored: float | None = None) -> Attempt:
            return Attempt(
                waiting.attempts, waiting.arrived, waiting.first_attempt, started, filtered, scored
            )

        try:
            verdict = run_cycle(framework, pod, self._random, history=waiting.preemptions)
        except Exception as error:  # Whatever is wrong with this pod must not stop the others.
            self._attempt_failed(waiting, error, attempt(self._clock()))
            return
        if isinstance(verdict, Fits):
            bind = Bind(pod, verdict.node_name, attempt(verdict.filtered, self._clock()))
            self.queue.made_progress()
            self._assumed[pod.uid] = waiting
            self._admissions.sent(pod.uid)
            self._place(pod, verdict.node_name)
            self._nominate(pod, "")
            if verdict.volumes:
                self.volume_waits.start(bind, verdict.volumes, framework.profile.bind_timeout)
                self._review_volumes(started)
            else:
                self._outbox.append(bind)
        else:
            self._does_not_fit(waiting, verdict, attempt(verdict.filtered))

    def _review_volumes(self, now: float) -> None:
        for outcome in self.volume_waits.review(now):
            if isinstance(outcome, GaveUp):
                bind, why = outcome
                self._take_back(bind.pod.uid, f"binding volumes: {why}", bind.attempt)
            else:
                self._outbox.append(outcome)

    def _take_back(self, uid: str, message: str, attempt: Attempt | None = None) -> None:
        if uid in self._assumed:
            waiting = self._unassume(uid)
            waiting.preemptions.taken_back(self._clock())
            self.queue.back_off(waiting, self._clock())
            self._outbox.append(MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message, attempt))

    def _unassume(self, uid: str) -> Waiting:
        waiting = self._assumed.pop(uid)
        self.volume_waits.stop(uid)
        self._wake(self.cluster.delete(waiting.pod))
        return waiting

    def _attempt_failed(self, waiting: Waiting, error: Exception, attempt: Attempt) -> None:
        crash = None if isinstance(error, PluginError) else error
        message = f"internal error in Berth: {error!r}" if crash else str(error)
        self._nominate(waiting.pod, "")
        self.queue.back_off(waiting, self._clock())
        self._outbox.append(
            MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message, attempt, crash=crash)
        )

    def _does_not_fit(self, waiting: Waiting, verdict: DoesNotFit, attempt: Attempt) -> None:
        pod, plan, history = waiting.pod, verdict.plan, waiting.preemptions
        node_name, victims = plan if isinstance(plan, Plan) else ("", ())
        self._nominate(pod, node_name)
        if isinstance(plan, NoPlan) and history.spared:
            # Those are the only possible victims, so try them again after a while.
            history.spared = frozenset()
            self.queue.back_off(waiting, self._clock())
        else:
            retry_in = plan.retry_in if isinstance(plan, NoPlan) else math.inf
            self.queue.park(waiting, verdict.causes, self._clock(), retry_in)
        self._outbox.append(
            MarkUnschedulable(
                pod,
                UNSCHEDULABLE,
                verdict.message,
                attempt,
                nominated_node=node_name,
                tried_preemption=plan is not None,
            )
        )
        self._evict(waiting, history.to_evict(victims))

    def _evict(self, preemptor: Waiting, victims: Sequence[Pod]) -> None:
        pod, running = preemptor.pod, []
        for victim in victims:
            if victim.uid in self.volume_waits:
                # It has no Binding yet, so it can go back to the queue unharmed.
                self._take_back(victim.uid, "preempted while it waited for its volumes")
                continue
            self._evictions.start(victim, pod)
            if not victim.terminating:
                running.append(victim)
        if running:
            preemptor.preemptions.evicted = True
            strict = self._frameworks[pod.spec.scheduler_name].profile.strict_budgets
            self._outbox.append(Evict(pod, tuple(running), strict))

    def _place(self, pod: Pod, node_name: str) -> None:
        preempted = pod.preempted or pod.uid in self._evictions.preemptors
        if (pod.node_name, pod.preempted) != (node_name, preempted):
            pod = replace(pod, node_name=node_name, preempted=preempted)
        self._wake(self.cluster.update(pod))

    def _placed(self, uid: str) -> Pod:
        pod = self.cluster.pods.get(uid)
        assert pod is not None
        return pod

    def _nominate(self, pod: Pod, node_name: str) -> None:
        change, placed = self.cluster.nominate(pod, node_name), self.cluster.pods.get(pod.uid)
        # A pod that has taken its nominated room frees nothing.
        if not (change and change.old and placed and placed.node_name == change.old.node_name):
            self._wake(change)

    def _stop_waiting(self, pod: Pod) -> None:
        self.queue.remove(pod.uid)
        self._assumed.pop(pod.uid, None)
        self.volume_waits.stop(pod.uid)
        self._nominate(pod, "")

    def _wake(self, change: Change | None) -> None:
        if change is None or not self.queue.parked:
            return
        nominees = self.cluster.nominations
        woken = [*self.queue.parked.helped_by(change), *nominees.touched_by(change)]
        if isinstance(change, StorageChange) and (own := own_storage(self.cluster.volumes, change)):
            woken += (nominee.uid for nominee in nominees if own(nominee))
        self.queue.wake(woken, event_name(change), self._clock())
