"""The scheduler without its I/O: facts go in through methods, instructions come out of `step`."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from scheduler.engine.cycle import DoesNotFit, Fits, run_cycle
from scheduler.engine.failures import park, preempt, refuse
from scheduler.engine.framework import Framework
from scheduler.engine.gangs.coordinator import Gangs
from scheduler.engine.gangs.decision import Decision
from scheduler.engine.gangs.lone import Holding
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    Instruction,
    MarkUnschedulable,
)
from scheduler.engine.intrusions import give_way, note_refills
from scheduler.engine.ledger import Ledger
from scheduler.engine.preemption import Plan
from scheduler.engine.queue import Waiting
from scheduler.engine.reservations import Reservation
from scheduler.model.config.settings import Configuration
from scheduler.model.kinds import ClusterObject
from scheduler.model.pod import Pod


class Engine:
    def __init__(
        self, configuration: Configuration, clock: Callable[[], float], random: Random
    ) -> None:
        self._ledger = ledger = Ledger(configuration, clock)
        self.cluster, self.queue = ledger.cluster, ledger.queue
        self.volume_waits = ledger.volume_waits
        self.gangs = Gangs(ledger, random)
        ledger.on_take_back = self.gangs.setback
        #: While a gang's decision is paused the cluster shows its trial, so facts wait here.
        self._inbox: list[Callable[[], None]] = []
        self._decision: Decision | None = None
        #: Up to when that decision's time is charged to its namespace.
        self._charged = 0.0
        self._clock = clock
        self._random = random
        self._has_stepped = False

    def update(self, record: ClusterObject) -> None:
        """An object was added or changed."""
        self._hear(record, exists=True)

    def delete(self, record: ClusterObject) -> None:
        """An object was deleted, or a pod finished."""
        self._hear(record, exists=False)

    def _hear(self, heard: ClusterObject, *, exists: bool) -> None:
        for record, stays in self.cluster.groups.resolve(heard, exists=exists):
            (self._update if stays else self._delete)(record)

    def _move_members(self) -> bool:
        """Put a few more pods in the gang that they have come to be in. False if none was left."""
        keys = self.cluster.groups.keys
        if not keys.moving:
            return False
        for pod in keys.moved():
            self._update(pod)
        return True

    def _update(self, record: ClusterObject) -> None:
        ledger = self._ledger
        if self.deciding and not self._spoils_the_decision(record, exists=True):
            self._inbox.append(partial(self._update, record))
        elif not isinstance(record, Pod):
            self._changed(record, exists=True)
        elif record.node_name:
            self._seen_on_its_node(record)
        elif record.terminating:
            self._delete(record)  # The API server binds no such pod, not even by a late Binding.
        elif waiting := ledger.assumed.get(record.uid):
            # The watch trails the Binding: the pod has no node only as far as it knows.
            waiting.pod = record
            self.gangs.notice(ledger.place(record, ledger.node_of(record.uid)))
            self.gangs.join(waiting)
        elif record.spec.scheduler_name in ledger.frameworks:
            waiting = self._enqueue(record)
            # The stored nomination is another leader's, until this one has decided for itself.
            own = self.cluster.nominations.node_of(record.uid)
            ledger.nominate(record, own if waiting.attempts else record.nominated_node)
        else:
            ledger.nominate(record, ledger.others.update(record))
            if nominee := self.cluster.nominations.get(record.uid):
                give_way(ledger, nominee)

    def _delete(self, record: ClusterObject) -> None:
        if self.deciding and not self._spoils_the_decision(record, exists=False):
            self._inbox.append(partial(self._delete, record))
            return
        if isinstance(record, Pod):
            self._stop_waiting(record)
            self.gangs.remnants.notice(record, exists=False)
            self._ledger.evictions.preemptors.pop(record.uid, None)
        self._changed(record, exists=False)

    def bound(self, uid: str, node_name: str) -> None:
        """The pod is bound, though perhaps by someone else and to another node."""
        self._when_free(partial(self._ledger.bound, uid, node_name))

    def bind_failed(self, uid: str, message: str) -> None:
        """The Binding is certain not to take effect."""
        self._when_free(partial(self._ledger.take_back, uid, message))

    def reservation_refused(self, reservation: Reservation, message: str) -> None:
        """One of the writes of a `BindVolumes` is certain not to take effect."""
        self._when_free(partial(self.volume_waits.refused, reservation, message))

    def eviction_failed(self, uid: str, message: str) -> None:
        """The victim stays. Its preemptor backs off, and then looks for others first."""
        self._when_free(partial(self._reprieve, uid, message))

    def kubelet_rejected(self, uid: str, node_name: str) -> None:
        """A kubelet failed a pod without running it, for a reason that lies with its node."""
        self._when_free(partial(self._ledger.admissions.rejected, uid, node_name))

    def hold_back(self, namespaces: frozenset[str]) -> None:
        """Decide no pod of these namespaces, until a later call leaves them out."""
        self.queue.shares.hold_back(namespaces)

    def forget_assumptions(self) -> None:
        """No answer to any instruction will come. The watch will show which took effect."""
        self.interrupt()
        for pod in self._ledger.take_all_back():
            self._enqueue(pod)
        self.gangs.start_afresh()
        self.queue.start_afresh(self._clock())
        for pod in self.queue:
            self._ledger.nominate(pod, pod.nominated_node)
        self._has_stepped = False

    @property
    def awaits_the_watch(self) -> bool:
        """Whether some Binding or eviction has yet to show on the watch."""
        ledger = self._ledger
        return len(ledger.assumed) > len(ledger.unsent) or not ledger.evictions.all_seen

    @property
    def deciding(self) -> bool:
        """Whether the last step ended in the middle of a gang's decision."""
        return self._decision is not None

    def interrupt(self) -> None:
        """Suspend a paused decision until its gang next comes up, and catch up with the facts."""
        if self._decision is not None:
            self._decision.suspend()
            self._catch_up()

    def step(self, seconds: float) -> list[Instruction]:
        """Decide pods until none is ready or the time is up; at least one, if one is ready."""
        now = self._clock()
        deadline = now + seconds
        if not self._has_stepped:
            self._has_stepped = True
            while self._move_members():
                pass
            self.gangs.resume()
            self._resume_provisioning()
        if not self.deciding:
            self._review(now)
        while (self._advance(now) or self._review(now)) and (now := self._clock()) < deadline:
            pass
        instructions, self._ledger.outbox = self._ledger.outbox, []
        return instructions

    def seconds_until_due(self) -> float | None:
        """How long until `step` has work, if no fact comes first. None is never."""
        if self._ledger.outbox or self.deciding or self.cluster.groups.keys.moving:
            return 0.0
        now = self._clock()
        queued = self.queue.seconds_until_due(now)
        left = min(self._due(now) - now, math.inf if queued is None else queued)
        return None if left == math.inf else max(0.0, left)

    def pending_pods(self) -> Iterator[Pod]:
        """Berth's pods that the API server does not yet show on a node."""
        yield from self.queue
        yield from (waiting.pod for waiting in self._ledger.assumed.values())

    def framework_for(self, pod: Pod) -> Framework:
        """For questions about one of Berth's pods. They must leave the cluster as it was."""
        return self._ledger.framework_for(pod)

    def _when_free(self, fact: Callable[[], None]) -> None:
        if self.deciding:
            self._inbox.append(fact)
        else:
            fact()

    def _spoils_the_decision(self, record: ClusterObject, *, exists: bool) -> bool:
        """Interrupt it if one of its members went or changed, or the rest would be bound alone."""
        decision = self._decision
        if decision and isinstance(record, Pod) and decision.is_spoilt_by(record, exists=exists):
            self.interrupt()
        return not self.deciding

    def _catch_up(self) -> None:
        self._decision = None
        facts, self._inbox = self._inbox, []
        for fact in facts:
            fact()

    def _due(self, now: float) -> float:
        """When the clock next moves something other than the queue."""
        ledger, gangs = self._ledger, self.gangs
        volumes = self.volume_waits.seconds_until_due(now)
        timed = ledger.unsent, ledger.others.nominations, gangs.turns, gangs.remnants
        return min(math.inf if volumes is None else now + volumes, *(each.due for each in timed))

    def _review(self, now: float) -> bool:
        """Do what `_due` says. Return whether there was anything."""
        if self._due(now) > now:
            return False
        ledger = self._ledger
        ledger.review_volumes(now)
        ledger.unsent.review(now)
        for uid in ledger.others.nominations.expired(now):
            if nominee := self.cluster.nominations.get(uid):
                ledger.nominate(nominee, "")
        self.gangs.turns.review(now)
        self.gangs.remnants.review(now)
        return True

    def _resume_provisioning(self) -> None:
        """A pod whose volume the last leader ordered counts on that node until it is decided."""
        claims = self.cluster.volumes.claims
        for pod in (pod for pod in self.queue if pod.spec.mounts.claims and not pod.spec.gates):
            its_own = filter(None, (claims.get(use.key) for use in pod.spec.mounts.claims))
            node_name = next(
                (c.selected_node for c in its_own if c.selected_node and not c.bound), ""
            )
            if node_name and (waiting := self.queue.get(pod.uid)):
                self._ledger.nominate(pod, node_name)
                self.queue.set_urgent(waiting, urgent=True)

    def _advance(self, now: float) -> bool:
        """Decide one pod, or take a gang's decision to its next pause. False if there is none."""
        if self._decision is None:
            moved = self._move_members()
            if (waiting := self.queue.pop(now)) is None:
                return moved
            self._charged = now
            if not isinstance(begun := self.gangs.attempt(waiting, now), Decision):
                if not begun:
                    self._attempt(waiting, now)
                self._charge(waiting.pod.namespace, placed=waiting.pod.uid in self._ledger.assumed)
                return True
            self._decision = begun
        decision = self._decision
        if decision.slice_is_over(now):
            self._charge(decision.gang.key[0], placed=False)
            first = self.queue.peek(now)
            if (
                self._inbox
                or self._due(now) <= now
                or not (first and first.pod.uid in decision.members)
            ):
                self.interrupt()
                return True
            decision.go_on(now)
        if decision.advance():
            placed = any(uid in self._ledger.assumed for uid in decision.members)
            self._charge(decision.gang.key[0], placed=placed)
            self.gangs.decided(decision)
            self._catch_up()
        return True

    def _charge(self, namespace: str, *, placed: bool) -> None:
        since, self._charged = self._charged, self._clock()
        self.queue.shares.spend(namespace, self._charged - since, self._charged, placed=placed)

    def _attempt(self, waiting: Waiting, started: float) -> None:
        pod, ledger, turns = waiting.pod, self._ledger, self.gangs.turns
        if pod.spec.refusal:
            refuse(ledger, waiting, started)
            return
        holding = Holding()
        try:
            verdict = run_cycle(
                ledger.framework_for(pod), pod, self._random, history=waiting.preemptions
            )
            if isinstance(verdict, DoesNotFit) and not isinstance(verdict.plan, Plan):
                holding = self.gangs.reserve_alone(waiting)
        except Exception as error:  # Whatever is wrong with this pod must not stop the others.
            turns.withdraw(pod.uid)
            ledger.attempt_failed(waiting, error, started)
            return
        if isinstance(verdict, Fits):
            turns.forget(pod.uid, served=True)
            attempt = waiting.attempt(started, verdict.filtered, self._clock())
            ledger.assume(waiting, verdict.node_name, verdict.volumes, attempt)
        elif isinstance(verdict.plan, Plan):
            turns.withdraw(pod.uid, served=True)
            preempt(ledger, waiting, verdict, verdict.plan, started)
        else:
            park(ledger, waiting, verdict, holding, started)

    def _reprieve(self, uid: str, message: str) -> None:
        ledger = self._ledger
        if uid not in ledger.evictions.preemptors:
            return
        waiting = self.queue.get(ledger.evictions.preemptors[uid])
        ledger.evictions.reprieve(uid)
        self.gangs.recount(self.cluster.pods.get(uid))
        if waiting:
            waiting.preemptions.eviction_refused(uid)
            ledger.nominate(waiting.pod, "")
            self.queue.back_off(waiting, self._clock())
            ledger.outbox.append(MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message))
            self.gangs.setback(waiting.pod.uid)

    def _enqueue(self, pod: Pod) -> Waiting:
        waiting = self.queue.update(pod, self._clock())
        self.cluster.expect(pod)
        self.gangs.join(waiting)
        return waiting

    def _seen_on_its_node(self, pod: Pod) -> None:
        ledger = self._ledger
        if self.queue.get(pod.uid):  # A standby sees the leader's work this way.
            ledger.admissions.sent(pod.uid)
        ledger.admissions.notice(pod)
        if pod.uid in ledger.assumed:
            ledger.confirm(pod.uid, pod.node_name)
        change = ledger.place(pod, pod.node_name)
        self._stop_waiting(pod)
        self.gangs.remnants.notice(pod, exists=True)
        if change is None:
            return
        ledger.others.notice(change)
        self.gangs.notice(change)
        if change.old is None:
            give_way(ledger, pod)
            if pod.spec.scheduler_name not in ledger.frameworks:
                note_refills(ledger, pod)

    def _stop_waiting(self, pod: Pod) -> None:
        self.gangs.leave(pod.uid)
        self._ledger.stop_waiting(pod)
        self._ledger.others.remove(pod)

    def _changed(self, record: ClusterObject, *, exists: bool) -> None:
        change = self.cluster.update(record) if exists else self.cluster.delete(record)
        self._ledger.wake(change)
        self._ledger.others.notice(change)
        self.volume_waits.notice(record)
        self.gangs.notice(change)
