"""The `PodScheduled=False` condition, which is what autoscalers react to.

A patch that lands late would mark a bound pod unschedulable, so each carries the version of the
pod that it was made for.
"""

import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from scheduler.kube.client.errors import ApiError
from scheduler.kube.client.pacing import Backoff
from scheduler.kube.writes.dispatch import Dispatcher, LatestWrites, Write, WriteKind
from scheduler.kube.writes.pods import patch_status, pod_in, reread_pod, timestamp
from scheduler.model.pod import Pod

logger = logging.getLogger(__name__)


class _Wanted(NamedTuple):
    """The `PodScheduled=False` condition and the nominated node that a pod is to have."""

    #: Empty where only the nominated node is to change.
    reason: str
    message: str
    generation: int
    #: Not a part of the condition, but autoscalers must see the two change together.
    nominated_node: str

    def is_on(self, pod: Pod) -> bool:
        """Whether the pod has them already."""
        stored = pod.scheduled_condition
        if not self.reason:
            return pod.nominated_node == self.nominated_node
        return (
            stored is not None
            and pod.nominated_node == self.nominated_node
            and (stored.status, stored.reason, stored.message)
            == ("False", self.reason, self.message)
            # Before 1.34 the API server drops this field.
            and stored.observed_generation in (0, self.generation)
        )


class Conditions(LatestWrites["_ConditionPatch"]):
    """Writes `PodScheduled=False` to pods.

    `on_late` gets the pod as a patch left it, if the patch was withdrawn while in flight.
    """

    def __init__(self, dispatcher: Dispatcher, on_late: Callable[[Pod], None]) -> None:
        super().__init__(dispatcher)
        self.on_late = on_late
        #: By the pod's UID, as the unfinished patches are.
        self._last_wanted: dict[str, _Wanted] = {}

    def mark(self, pod: Pod, reason: str, message: str, nominated_node: str) -> None:
        """Set the condition and the nominated node, unless the pod has them already."""
        self._want(pod, _Wanted(reason, message, pod.generation, nominated_node))

    def nominate(self, pod: Pod, node_name: str) -> None:
        """Set the nominated node alone, which tells autoscalers where a waiting pod is going."""
        self._want(pod, _Wanted("", "", pod.generation, node_name))

    def _want(self, pod: Pod, wanted: _Wanted) -> None:
        last, self._last_wanted[pod.uid] = self._last_wanted.get(pod.uid), wanted
        if patch := self.unfinished.get(pod.uid):
            # It keeps its place in the queue, or a pod whose message keeps changing gets none.
            patch.wanted = wanted
            return
        # The record may predate the last patch, and then it says nothing about what is stored.
        lags = last is not None and not last.is_on(pod)
        if lags or not wanted.is_on(pod):
            patch = self.unfinished[pod.uid] = _ConditionPatch(self, pod, wanted, reread=lags)
            self.dispatcher.submit(patch)

    def forget(self, pod: Pod) -> None:
        """Drop the pod's unfinished patch, and what is remembered of its last one."""
        self.withdraw(pod.uid)
        self._last_wanted.pop(pod.uid, None)

    def clear(self) -> None:
        """Forget every pod."""
        self.unfinished.clear()
        self._last_wanted.clear()


class _ConditionPatch(Write):
    """The write that gives one pod the condition that was last asked for."""

    kind = WriteKind.CONDITION

    def __init__(self, owner: Conditions, pod: Pod, wanted: _Wanted, *, reread: bool) -> None:
        super().__init__(pod.namespace, lane=pod.uid)
        self.wanted = wanted
        self._owner, self._pod, self._reread = owner, pod, reread
        self._backoff = Backoff(0.2, 15.0)

    async def attempt(self) -> float | None:
        wanted, was_fresh = self.wanted, self._reread
        try:
            await self._write(wanted)
        except ApiError as error:
            conflict = error.status == HTTPStatus.CONFLICT
            if conflict or error.transient:
                self._reread = True
                return 0.0 if conflict and not was_fresh else self._backoff.next(error.retry_after)
            if error.status != HTTPStatus.NOT_FOUND:
                logger.warning("Cannot set PodScheduled on %s: %s", self._pod, error)

        if self.wanted != wanted:
            self._reread = True
            return 0.0
        if not self.withdrawn:
            del self._owner.unfinished[self._pod.uid]
        return None

    async def _write(self, wanted: _Wanted) -> None:
        dispatcher = self._owner.dispatcher
        pod = await reread_pod(dispatcher.client, self._pod) if self._reread else self._pod
        if pod is None or pod.node_name or wanted.is_on(pod) or self.withdrawn:
            return

        condition: dict[str, object] = {
            "type": "PodScheduled",
            "status": "False",
            "reason": wanted.reason,
            "message": wanted.message,
        }
        if wanted.generation:
            condition["observedGeneration"] = wanted.generation
        # The patch merges into the stored condition, which keeps its time unless the status turns.
        if pod.scheduled_condition is None or pod.scheduled_condition.status != "False":
            condition["lastTransitionTime"] = timestamp()
        status: dict[str, object] = {"nominatedNodeName": wanted.nominated_node or None}
        if wanted.reason:
            status["conditions"] = [condition]
        reply = await patch_status(dispatcher, self.kind, pod, status, if_unchanged=True)
        if self._owner.unfinished.get(pod.uid) is not self:
            self._owner.on_late(pod_in(reply))
