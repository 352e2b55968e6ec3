"""The scheduler without its I/O: facts go in through methods, instructions come out of `step`."""

from collections.abc import Callable, Iterator
from random import Random

from msgspec.structs import replace

from scheduler.engine.framework import Framework
from scheduler.engine.instructions import (
    SCHEDULER_ERROR,
    UNSCHEDULABLE,
    Attempt,
    Bind,
    Instruction,
    MarkUnschedulable,
)
from scheduler.engine.queue import SchedulingQueue, Waiting
from scheduler.model.config.settings import Configuration
from scheduler.model.kinds import ClusterObject
from scheduler.model.pod import Pod
from scheduler.plugins.plugin import PluginError
from scheduler.state.changes import Change, event_name
from scheduler.state.cluster import Cluster


class Engine:
    """A pod of Berth's is in the queue, or assumed, or an ordinary placed pod.

    An assumed pod counts on its node from the moment of the decision. The assumption never
    expires: the watch confirms it, or `bind_failed` or the pod's deletion undoes it.
    """

    def __init__(
        self, configuration: Configuration, clock: Callable[[], float], random: Random
    ) -> None:
        self.cluster = Cluster(clock)
        self.queue = SchedulingQueue(
            configuration.pod_initial_backoff, configuration.pod_max_backoff
        )
        self._frameworks = {
            profile.scheduler_name: Framework(profile, self.cluster)
            for profile in configuration.profiles
        }
        self._clock = clock
        self._random = random
        self._assumed: dict[str, Waiting] = {}
        self._outbox: list[Instruction] = []

    def update(self, record: ClusterObject) -> None:
        """An object was added or changed."""
        if not isinstance(record, Pod):
            self._wake(self.cluster.update(record))
        elif record.node_name:
            self._stop_waiting(record.uid)
            self._notice_admission(record)
            self._wake(self.cluster.update(record))
        elif record.terminating:
            self.delete(record)  # The API server binds no such pod, not even by a late Binding.
        elif waiting := self._assumed.get(record.uid):
            # The watch trails the Binding: the pod has no node only as far as it knows.
            waiting.pod = record
            self._assume(record, self._assumed_node(record.uid))
        elif record.spec.scheduler_name in self._frameworks:
            self.queue.update(record, self._clock())

    def delete(self, record: ClusterObject) -> None:
        """An object was deleted, or a pod finished."""
        if isinstance(record, Pod):
            self._stop_waiting(record.uid)
        self._wake(self.cluster.delete(record))

    def bound(self, uid: str, node_name: str) -> None:
        """The pod is bound, though perhaps by someone else and to another node."""
        if waiting := self._assumed.get(uid):
            self._assume(waiting.pod, node_name)

    def bind_failed(self, uid: str, message: str) -> None:
        """The Binding is certain not to take effect."""
        waiting = self._assumed.pop(uid, None)
        if waiting is None:
            return
        self._wake(self.cluster.delete(waiting.pod))
        self.queue.back_off(waiting, self._clock())
        self._outbox.append(MarkUnschedulable(waiting.pod, SCHEDULER_ERROR, message))

    def kubelet_rejected(self, node_name: str) -> None:
        """A kubelet failed one of Berth's pods without running it."""
        if (row := self.cluster.nodes.rows.get(node_name)) is not None:
            self.cluster.rejections.add(row, self._clock())

    def forget_assumptions(self) -> None:
        """No answer to any instruction will come. The watch will show which Bindings held."""
        self._outbox.clear()
        while self._assumed:
            _, waiting = self._assumed.popitem()
            self._wake(self.cluster.delete(waiting.pod))
            self.queue.update(waiting.pod, self._clock())
        # What was to be said about these pods may never have been written.
        self.queue.retry_all(self._clock())

    @property
    def assumed(self) -> int:
        return len(self._assumed)

    def step(self, seconds: float) -> list[Instruction]:
        """Decide pods until none is ready or the time is up; at least one, if one is ready."""
        now = self._clock()
        deadline = now + seconds
        while waiting := self.queue.pop(now):
            self._outbox.append(self._attempt(waiting, now))
            now = self._clock()
            if now >= deadline:
                break
        instructions, self._outbox = self._outbox, []
        return instructions

    def seconds_until_due(self) -> float | None:
        """How long until `step` has work, if no fact comes first. None is never."""
        return 0.0 if self._outbox else self.queue.seconds_until_due(self._clock())

    def pending_pods(self) -> Iterator[Pod]:
        """Berth's pods that the API server does not yet show on a node."""
        yield from self.queue
        yield from (waiting.pod for waiting in self._assumed.values())

    def _attempt(self, waiting: Waiting, started: float) -> Instruction:
        pod = waiting.pod
        framework = self._frameworks[pod.spec.scheduler_name]

        def attempt(filtered: float, scored: float | None = None) -> Attempt:
            return Attempt(
                waiting.attempts, waiting.arrived, waiting.first_attempt, started, filtered, scored
            )

        try:
            evaluation = framework.filter(pod)
            filtered = self._clock()
            if not len(evaluation.rows):
                message, rejected_by = evaluation.diagnosis
                self.queue.park(waiting, rejected_by, filtered)
                return MarkUnschedulable(pod, UNSCHEDULABLE, message, attempt(filtered))
            framework.score(pod, evaluation)
            node_name = evaluation.best_node(self._random)
        except Exception as error:  # Whatever is wrong with this pod must not stop the others.
            now = self._clock()
            self.queue.back_off(waiting, now)
            if isinstance(error, PluginError):
                return MarkUnschedulable(pod, SCHEDULER_ERROR, str(error), attempt(now))
            message = f"internal error in Berth: {error!r}"
            return MarkUnschedulable(pod, SCHEDULER_ERROR, message, attempt(now), crash=error)
        decision = Bind(pod, node_name, attempt(filtered, self._clock()))
        self.queue.made_progress()
        self._assumed[pod.uid] = waiting
        self._assume(pod, node_name)
        return decision

    def _assume(self, pod: Pod, node_name: str) -> None:
        self._wake(self.cluster.update(replace(pod, node_name=node_name)))

    def _assumed_node(self, uid: str) -> str:
        placed = self.cluster.pods.get(uid)
        assert placed is not None
        return placed.node_name

    def _notice_admission(self, pod: Pod) -> None:
        if pod.started is None or pod.spec.scheduler_name not in self._frameworks:
            return
        old, row = self.cluster.pods.get(pod.uid), self.cluster.nodes.rows.get(pod.node_name)
        if row is not None and (old is None or old.started is None):
            self.cluster.rejections.clear(row)

    def _stop_waiting(self, uid: str) -> None:
        self.queue.remove(uid)
        self._assumed.pop(uid, None)

    def _wake(self, change: Change | None) -> None:
        if change is not None and self.queue.parked:
            self.queue.wake(change, event_name(change), self._clock())
