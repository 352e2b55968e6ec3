"""The scheduler without its I/O: facts go in through methods, instructions come out of `step`."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from scheduler.engine.binding.conflicts import (
    is_contended,
    last_look,
    may_take_room,
    yields_to_others,
)
from scheduler.engine.binding.patches import Reservation
from scheduler.engine.cache import Ledger
from scheduler.engine.cycle import DoesNotFit, Fits, run_cycle
from scheduler.engine.facts import Facts
from scheduler.engine.failures import park, preempt, refuse
from scheduler.engine.gangs.coordinator import Gangs
from scheduler.engine.gangs.decision import Decision
from scheduler.engine.gangs.lone import Holding
from scheduler.engine.instructions import Instruction
from scheduler.engine.other_schedulers import POLL
from scheduler.engine.preemption.search import Plan
from scheduler.engine.queue.queue import Waiting
from scheduler.framework.configuration import Configuration
from scheduler.framework.runner import Framework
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
        self._facts = Facts(ledger, self.gangs)
        ledger.on_take_back = self.gangs.setback
        #: While a gang's decision is paused the cluster shows its trial, so facts wait here.
        self._inbox: list[Callable[[], None]] = []
        self._decision: Decision | None = None
        #: Up to when that decision's time is charged to its namespace.
        self._charged = 0.0
        #: When a fact last came that could cost an assumed pod its room.
        self._disturbed = -math.inf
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
        if self._ledger.assumed and may_take_room(self._ledger, heard, exists=exists):
            self._disturbed = self._clock()
        for record, stays in self.cluster.groups.resolve(heard, exists=exists):
            apply, decision = self._facts.update if stays else self._facts.delete, self._decision
            # If one of its members went or changed, the rest would be bound alone.
            if decision and isinstance(record, Pod) and decision.is_spoilt_by(record, exists=stays):
                self.interrupt()
            if self._decision:
                self._inbox.append(partial(apply, record))
            else:
                apply(record)

    def bound(self, uid: str, node_name: str) -> None:
        """The pod is bound, though perhaps by someone else and to another node."""
        self._when_free(partial(self._ledger.bound, uid, node_name))

    def bind_failed(self, uid: str, message: str) -> None:
        """The Binding is certain not to take effect."""
        self._when_free(partial(self._ledger.take_back, uid, message))

    def is_contended(self, uid: str) -> bool:
        """Whether another scheduler may want its room, so that `last_look` needs fresh facts."""
        return is_contended(self._ledger, uid)

    def last_look(self, uid: str) -> float:
        """The seconds for which a Binding that is about to leave should wait.

        Infinite if it has lost its room. It may have queued for long behind other writes.
        """
        ledger = self._ledger
        if self._decision and (waiting := ledger.assumed.get(uid)):
            # The cluster shows a gang's trial, and not the latest facts. Undoing that is costly.
            if yields_to_others(ledger, uid):
                return POLL
            if self._disturbed < waiting.assumed:
                return 0.0
            if self._decision.finishing:
                return POLL
            self.interrupt()
        return last_look(ledger, uid)

    def reservation_refused(self, reservation: Reservation, message: str) -> None:
        """One of the writes of a `BindVolumes` is certain not to take effect."""
        self._when_free(partial(self.volume_waits.refused, reservation, message))

    def eviction_failed(self, uid: str, message: str | None) -> None:
        """The victim stays. Its preemptor backs off, and then looks for others first.

        With no `message`, it stays only because another victim of the same plan does.
        """
        self._when_free(partial(self._facts.eviction_failed, uid, message))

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
            self._facts.enqueue(pod)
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
            while self._facts.move_members():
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

    def _catch_up(self) -> None:
        self._decision = None
        facts, self._inbox = self._inbox, []
        for fact in facts:
            fact()

    def _due(self, now: float) -> float:
        """When the clock next moves something other than the queue."""
        ledger, gangs = self._ledger, self.gangs
        volumes = self.volume_waits.seconds_until_due(now)
        due = ledger.unsent.due, ledger.others.nominations.due, gangs.due
        return min(math.inf if volumes is None else now + volumes, *due)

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
        self.gangs.review(now)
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
            moved = self._facts.move_members()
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
        pod, ledger, reservations = waiting.pod, self._ledger, self.gangs.reservations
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
            reservations.withdraw(pod.uid)
            ledger.attempt_failed(waiting, error, started)
            return
        if isinstance(verdict, Fits):
            reservations.forget(pod.uid, served=True)
            attempt = waiting.attempt(started, verdict.filtered, self._clock())
            ledger.assume(waiting, verdict.node_name, verdict.volumes, attempt)
        elif isinstance(verdict.plan, Plan):
            reservations.withdraw(pod.uid, served=True)
            preempt(ledger, waiting, verdict, verdict.plan, started)
        else:
            park(ledger, waiting, verdict, holding, started)
