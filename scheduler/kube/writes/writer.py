"""Everything that the scheduler writes about pods, their groups and Queues."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from scheduler.framework.reserve import Notice
from scheduler.kube.client.api import ApiClient
from scheduler.kube.writes.binding import Binder, BindRequest, Outcome, Refused, RoomCheck
from scheduler.kube.writes.conditions import Conditions
from scheduler.kube.writes.dispatch import Dispatcher, WriteKind, WriteResult
from scheduler.kube.writes.events import Recorder
from scheduler.kube.writes.eviction import EvictionRequest, Evictor, evict_all
from scheduler.kube.writes.fence import Fence
from scheduler.kube.writes.group_status import GroupStatuses
from scheduler.kube.writes.marks import Marks
from scheduler.kube.writes.patches import Patches
from scheduler.kube.writes.queue_status import QueueStatuses
from scheduler.model.group_status.stored import StoredGroup
from scheduler.model.pod import Pod
from scheduler.model.text import printable


class Writer:
    """Queues the scheduler's writes without blocking, and sends them from its event loop.

    Namespaces take turns, and within each `WriteKind` gives the order. `on_write` gets the result
    of every request, and of every write that is dropped.
    """

    def __init__(
        self, client: ApiClient, on_write: Callable[[WriteKind, WriteResult], None]
    ) -> None:
        self.dispatcher = Dispatcher(client, on_write)
        self._recorder = Recorder(self.dispatcher)
        self._binder = Binder(self.dispatcher, self._recorder)
        self._conditions = Conditions(self.dispatcher, self._binder.notice)
        self.marks = Marks(self.dispatcher)
        self.patches = Patches(self.dispatcher)
        self.groups = GroupStatuses(self.dispatcher)
        self.queues = QueueStatuses(self.dispatcher)

    @property
    def backlog(self) -> int:
        """The number of Bindings whose outcome is not yet certain."""
        return len(self._binder.unsettled)

    @property
    def unclear(self) -> int:
        """The number of Bindings that got no clear answer, and so may stay in the backlog long."""
        return len(self._binder.unclear)

    @property
    def is_binding(self) -> bool:
        """Whether Bindings are going out, as opposed to none or only slow ones."""
        return self.dispatcher.is_sending(WriteKind.BINDING)

    def crowded_namespaces(self) -> frozenset[str]:
        """Return the namespaces that have their share of the backlog, when that is full."""
        return self._binder.crowded_namespaces() | self.patches.crowded_namespaces()

    def is_done_with(self, *kinds: WriteKind) -> bool:
        """Whether no write of those kinds is unfinished."""
        return not any(self.dispatcher.unfinished[kind] for kind in kinds)

    def bind(self, *requests: BindRequest, check_room: RoomCheck | None = None) -> None:
        """Bind the pods and record `Scheduled`, or refuse all if a dry run shows that one fails.

        Keep each one's room until its `done` is called. That happens once, from the loop and
        never from within a method of the writer.
        """
        for request in requests:
            self._conditions.withdraw(request.pod.uid)
        self._binder.bind(
            [each._replace(done=partial(self._settled, each.pod, each.done)) for each in requests],
            check_room,
        )

    def _settled(self, pod: Pod, done: Callable[[Outcome], None], outcome: Outcome) -> None:
        if not isinstance(outcome, Refused):
            self._conditions.forget(pod)
            self._recorder.forget(pod)
        done(outcome)

    async def void_bindings(self, urgent: Sequence[Pod], others: Sequence[Pod]) -> int | None:
        """Void an earlier leader's Bindings of these pods, and wait for the `urgent` ones.

        Return a version of pods that shows the Bindings that came first, if one is known.
        """
        return await Fence(self.dispatcher, urgent, others).run()

    def mark_unschedulable(
        self, pod: Pod, reason: str, message: str, nominated_node: str = "", note: str = ""
    ) -> None:
        """Set `PodScheduled=False` unless the pod already says so; record `FailedScheduling`.

        `note` is the message as the event is to have it, if that differs.
        """
        message = printable(message)
        self._conditions.mark(pod, reason, message, nominated_node)
        self._recorder.failed_scheduling(pod, printable(note) or message)

    def mark_waiting(self, pod: Pod, node_name: str, notice: Notice, *, nominate: bool) -> None:
        """Tell others that a pod waits for its Binding: by an event, and if so by a nomination."""
        if nominate:
            self._conditions.nominate(pod, node_name)
        if notice.reason:
            self._recorder.waiting(pod, notice.reason, notice.note)

    def warn(self, pod: Pod, reporter: str, reason: str, note: str) -> None:
        """Record a warning on a pod that runs, whichever scheduler it names."""
        self._recorder.warning(pod, reporter, reason, note)

    def evict(self, plan: Sequence[EvictionRequest]) -> None:
        """Mark and delete the victims, and record `Preempted`."""
        evictors = [Evictor(self.dispatcher, self._recorder, self.marks, each) for each in plan]
        self.dispatcher.spawn(WriteKind.EVICTION, evict_all(evictors))

    def warn_of_spec(self, group: StoredGroup[Any], reporter: str, reason: str, note: str) -> None:
        """Record a warning about a PodGroup's spec, unless it has that one already."""
        self._recorder.about_spec(group, reporter, reason, note)

    def record_group_event(
        self, group: StoredGroup[Any], reporter: str, reason: str, note: str
    ) -> None:
        """Record `Scheduled`, `FailedScheduling` or `PartlyBound` on a PodGroup."""
        self._recorder.about_group(group, reporter, reason, note)

    def notice(self, pod: Pod) -> None:
        """Update the pod's writes for a record that the watch shows added or changed."""
        self.marks.notice(pod)
        if pod.node_name or pod.terminating:
            self.forget(pod)
        else:
            self._binder.notice(pod)

    def forget(self, pod: Pod) -> None:
        """Drop the writes, but for events, of a pod that the watch shows deleted or bound.

        An unsettled binding ends as `Bound` if this record has a node, otherwise as `Gone`.
        """
        self._conditions.forget(pod)
        self._binder.forget(pod)
        self._recorder.forget(pod)

    async def drain(self, timeout: float) -> bool:  # noqa: ASYNC109 (it also drops what is left)
        """Finish all writes and return True, or `abandon` those left after `timeout` seconds."""
        self._recorder.flush()
        try:
            async with asyncio.timeout(timeout):
                await self.dispatcher.until_idle()
        except TimeoutError:
            self.abandon()
            return False
        return True

    def abandon(self) -> None:
        """Drop every write. An unsettled binding may yet commit, so its `done` is never called."""
        self.dispatcher.drop_all()
        self._binder.clear()
        self.patches.unfinished.clear()
        self.groups.unfinished.clear()
        self.queues.unfinished.clear()
        self._conditions.clear()
        self._recorder.clear()
