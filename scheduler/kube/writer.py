"""Everything that the scheduler writes about pods and their groups."""

import asyncio
from collections.abc import Callable

from scheduler.kube.binding import Binder, Outcome, Refused
from scheduler.kube.client import ApiClient
from scheduler.kube.conditions import Conditions
from scheduler.kube.dispatch import Dispatcher, WriteKind, WriteResult
from scheduler.kube.events import Recorder
from scheduler.kube.eviction import Eviction, EvictionWrite
from scheduler.kube.group_status import GroupStatuses
from scheduler.kube.volumes import VolumePatches
from scheduler.model.coscheduling import StoredGroup
from scheduler.model.pod import Pod
from scheduler.model.text import printable


class Writer:
    """Takes orders without blocking, and carries them out on the loop that it was made on.

    Bindings go first, then volumes, evictions, conditions, groups' status and events. `on_write`
    hears the result of every request, and of every write that is dropped.
    """

    def __init__(
        self, client: ApiClient, on_write: Callable[[WriteKind, WriteResult], None]
    ) -> None:
        self._dispatcher = Dispatcher(client, on_write)
        self._recorder = Recorder(self._dispatcher)
        self._conditions = Conditions(self._dispatcher)
        self._binder = Binder(self._dispatcher, self._recorder)
        self.volumes = VolumePatches(self._dispatcher)
        self.groups = GroupStatuses(self._dispatcher)

    @property
    def backlog(self) -> int:
        """Bindings not yet settled."""
        return len(self._binder.unsettled)

    @property
    def unclear(self) -> int:
        """The part of the backlog that got no clear answer, and so may stay for long."""
        return len(self._binder.unclear)

    def is_done_with(self, *kinds: WriteKind) -> bool:
        return not any(self._dispatcher.unfinished[kind] for kind in kinds)

    def bind(self, pod: Pod, node_name: str, done: Callable[[Outcome], None]) -> None:
        """Bind the pod and record `Scheduled`. Keep its room until `done` is called.

        `done` is called once, from the loop and never from within a method of the writer.
        """

        def settled(outcome: Outcome) -> None:
            if not isinstance(outcome, Refused):
                self._conditions.forget(pod)
                self._recorder.forget(pod)
            done(outcome)

        self._conditions.withdraw(pod)
        self._binder.bind(pod, node_name, settled)

    def mark_unschedulable(
        self, pod: Pod, reason: str, message: str, nominated_node: str = "", note: str = ""
    ) -> None:
        """Set `PodScheduled=False` unless the pod already says so; record `FailedScheduling`.

        `note` is the message as the event is to have it, if that differs.
        """
        message = printable(message)
        self._conditions.mark(pod, reason, message, nominated_node)
        self._recorder.failed_scheduling(pod, printable(note) or message)

    def evict(self, eviction: Eviction) -> None:
        """Mark and delete a victim, and record `Preempted`."""
        self._dispatcher.submit(EvictionWrite(self._dispatcher, self._recorder, eviction))

    def tell_of_group(self, group: StoredGroup, reporter: str, reason: str, note: str) -> None:
        """Record `Scheduled`, `FailedScheduling` or `PartlyBound` on a PodGroup."""
        self._recorder.about_group(group, reporter, reason, note)

    def forget(self, pod: Pod) -> None:
        """The watch shows the pod deleted or bound: nothing is left to write but its events.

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
                await self._dispatcher.until_idle()
        except TimeoutError:
            self.abandon()
            return False
        return True

    def abandon(self) -> None:
        """Drop every write. An unsettled binding may yet commit, so its `done` is never called."""
        self._dispatcher.drop_all()
        self._binder.clear()
        self.volumes.unfinished.clear()
        self.groups.unfinished.clear()
        self._conditions.clear()
        self._recorder.clear()
