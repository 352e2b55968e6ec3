"""The scheduler without its I/O: facts go in through methods, instructions come out of `step`."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial
from random import Random

from scheduler.engine.binding.conflicts import (
    binding_delay,
    is_contended,
    may_take_room,
    yields_to_others,
)
from scheduler.engine.cache import SchedulerCache
from scheduler.engine.cycle import DoesNotFit, Fits, run_cycle
from scheduler.engine.facts import Facts
from scheduler.engine.failures import park, preempt, refuse
from scheduler.engine.gangs.coordinator import Gangs
from scheduler.engine.gangs.decision import Decision
from scheduler.engine.gangs.lone import Holding
from scheduler.engine.instructions import Instruction
from scheduler.engine.other_schedulers import POLL
from scheduler.engine.preemption.search import Plan
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.framework.configuration import Configuration
from scheduler.framework.reserve import Patch
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject


class Engine:
    def __init__(
        self, configuration: Configuration, clock: Callable[[], float], random: Random
    ) -> None:
        self.cache = cache = SchedulerCache(configuration, clock)
        self.cluster, self.queue = cache.cluster, cache.queue
        self.pre_binds = cache.pre_binds
        self.gangs = Gangs(cache, random)
        self._facts = Facts(cache, self.gangs)
        cache.on_take_back = self.gangs.setback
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
        if self.cache.assumed and may_take_room(self.cache, heard, exists=exists):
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
        self._when_free(partial(self.cache.bound, uid, node_name))

    def bind_failed(self, uid: str, message: str) -> None:
        """The Binding is certain not to take effect."""
        self._when_free(partial(self.cache.forget, uid, message))

    def is_contended(self, uid: str) -> bool:
        """Whether another scheduler may want its room, so that `binding_delay` needs fresh facts."""
        return is_contended(self.cache, uid)

    def binding_delay(self, uid: str) -> float:
        """The seconds for which a Binding that is about to leave should wait.

        Infinite if it has lost its room. It may have queued for long behind other writes.
        """
        cache = self.cache
        if self._decision and (waiting := cache.assumed.get(uid)):
            # The cluster shows a gang's trial, and not the latest facts. Undoing that is costly.
            if yields_to_others(cache, uid):
                return POLL
            if self._disturbed < waiting.assumed:
                return 0.0
            if self._decision.finishing:
                return POLL
            self.interrupt()
        return binding_delay(cache, uid)

    def patch_refused(self, patch: Patch, message: str) -> None:
        """One of the patches of a `PreBind` is certain not to take effect."""
        self._when_free(partial(self.pre_binds.refused, patch, message))

    def eviction_failed(self, uid: str, message: str | None) -> None:
        """The victim stays. Its preemptor backs off, and then looks for others first.

        With no `message`, it stays only because another victim of the same plan does.
        """
        self._when_free(partial(self._facts.eviction_failed, uid, message))

    def hold_back(self, namespaces: frozenset[str]) -> None:
        """Decide no pod of these namespaces, until a later call leaves them out."""
        self.queue.shares.hold_back(namespaces)

    def forget_assumptions(self) -> None:
        """No answer to any instruction will come. The watch will show which took effect."""
        self.interrupt()
        for pod in self.cache.take_all_back():
            self._facts.enqueue(pod)
        self.gangs.start_afresh()
        self.queue.start_afresh(self._clock())
        for pod in self.queue:
            self.cache.nominate(pod, pod.nominated_node)
        self._has_stepped = False

    @property
    def has_unconfirmed_writes(self) -> bool:
        """Whether some Binding or eviction has yet to show on the watch."""
        cache = self.cache
        return len(cache.assumed) > len(cache.unsent) or not cache.evictions.all_seen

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
            self._resume_reservations()
        if not self.deciding:
            self._review(now)
        while (self._advance(now) or self._review(now)) and (now := self._clock()) < deadline:
            pass
        instructions, self.cache.outbox = self.cache.outbox, []
        return instructions

    def seconds_until_due(self) -> float | None:
        """How long until `step` has work, if no fact comes first. None is never."""
        if self.cache.outbox or self.deciding or self.cluster.groups.keys.moving:
            return 0.0
        now = self._clock()
        queued = self.queue.seconds_until_due(now)
        left = min(self._due - now, math.inf if queued is None else queued)
        return None if left == math.inf else max(0.0, left)

    def pending_pods(self) -> Iterator[Pod]:
        """Berth's pods that the API server does not yet show on a node."""
        yield from self.queue
        yield from (waiting.pod for waiting in self.cache.assumed.values())

    def framework_for(self, pod: Pod) -> Framework:
        """For questions about one of Berth's pods. They must leave the cluster as it was."""
        return self.cache.framework_for(pod)

    @property
    def frameworks(self) -> Collection[Framework]:
        """Every profile's plugins, for questions likewise."""
        return self.cache.frameworks.values()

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

    @property
    def _due(self) -> float:
        """When the clock next moves something other than the queue."""
        return min(self.cache.due, self.gangs.due)

    def _review(self, now: float) -> bool:
        """Do what `_due` says. Return whether there was anything."""
        if self._due > now:
            return False
        self.cache.review(now)
        self.gangs.review(now)
        return True

    def _resume_reservations(self) -> None:
        """Hold room for each pod on the node for which the last leader began to reserve for it."""
        for pod in (pod for pod in self.queue if not self.cache.is_gated(pod)):
            node_name = self.framework_for(pod).reserved_node(pod)
            if node_name and (waiting := self.queue.get(pod.uid)):
                self.cache.nominate(pod, node_name)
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
                self._charge(waiting.pod.namespace, placed=waiting.pod.uid in self.cache.assumed)
                return True
            self._decision = begun
        decision = self._decision
        if decision.slice_is_over(now):
            self._charge(decision.gang.key[0], placed=False)
            first = self.queue.peek(now)
            if self._inbox or self._due <= now or not (first and first.pod.uid in decision.members):
                self.interrupt()
                return True
            decision.go_on(now)
        if decision.advance():
            placed = any(uid in self.cache.assumed for uid in decision.members)
            self._charge(decision.gang.key[0], placed=placed)
            self.gangs.decided(decision)
            self._catch_up()
        return True

    def _charge(self, namespace: str, *, placed: bool) -> None:
        since, self._charged = self._charged, self._clock()
        self.queue.shares.spend(namespace, self._charged - since, self._charged, placed=placed)

    def _attempt(self, waiting: QueuedPodInfo, started: float) -> None:
        pod, cache, reservations = waiting.pod, self.cache, self.gangs.reservations
        if pod.spec.refusal:
            refuse(cache, waiting, started)
            return
        holding = Holding()
        try:
            verdict = run_cycle(
                cache.framework_for(pod),
                pod,
                self._random,
                history=waiting.preemptions,
                others=cache.others,
            )
            if isinstance(verdict, DoesNotFit) and not isinstance(verdict.plan, Plan):
                holding = self.gangs.reserve_alone(waiting)
        except Exception as error:  # Whatever is wrong with this pod must not stop the others.
            reservations.withdraw(pod.uid)
            cache.attempt_failed(waiting, error, started)
            return
        if isinstance(verdict, Fits):
            reservations.forget(pod.uid, served=True)
            attempt = waiting.attempt(started, verdict.filtered, self._clock())
            cache.assume(waiting, verdict.node_name, verdict.reservations, attempt)
        elif isinstance(verdict.plan, Plan):
            reservations.withdraw(pod.uid, served=True)
            preempt(cache, waiting, verdict, verdict.plan, started)
        else:
            park(cache, waiting, verdict, holding, started)
