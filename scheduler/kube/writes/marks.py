"""The conditions that announce a pod's eviction, and taking them back from a pod that stays."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus

from scheduler.kube.client.errors import ApiError
from scheduler.kube.writes.dispatch import Dispatcher, WriteKind
from scheduler.kube.writes.pods import patch_status, reread_pod, timestamp
from scheduler.model.pod import GANG_EVICTED, PREEMPTION_BY_SCHEDULER, Pod

logger = logging.getLogger(__name__)

#: Seconds that marks may stay on a pod that nobody is evicting. The engine asks much more often
#: for the rest of a broken gang to be evicted, so marks of this age are on a gang that is whole.
STALE_AFTER = 30.0

_KIND = WriteKind.EVICTION


class Marks:
    """Adds and removes the conditions, or marks, that say that a pod is being evicted.

    A mark's message starts with its scheduler's name, and only that scheduler removes it.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        #: By UID, the marked pods that are not terminating, and since when they are left alone.
        self._marked: dict[str, tuple[Pod, float | None]] = {}
        self._in_use: Counter[str] = Counter()

    async def add(self, pod: Pod, scheduler_name: str, why: str, *, gang: bool) -> None:
        """Set `DisruptionTarget`, and `GANG_EVICTED` on a pod that goes with its `gang`."""
        fields = {
            "status": "True",
            "reason": PREEMPTION_BY_SCHEDULER,
            "message": f"{scheduler_name}: {why}",
            "lastTransitionTime": timestamp(),
            "observedGeneration": pod.generation,
        }
        types = ("DisruptionTarget", GANG_EVICTED) if gang else ("DisruptionTarget",)
        status = {"conditions": [{"type": each, **fields} for each in types]}
        try:
            await patch_status(self._dispatcher, _KIND, pod, status, if_unchanged=False)
        except ApiError as error:
            if error.outgrew_etcd:  # Being too large for a mark must not save a pod.
                return
            # A webhook may answer with these too. A pod that is gone needs no mark.
            missing = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)
            if not missing or await reread_pod(self._dispatcher.client, pod):
                raise

    async def remove(self, pod: Pod, scheduler_names: Iterable[str]) -> None:
        """Try once to remove those schedulers' marks, unless the pod is terminating."""
        request = partial(self._remove, pod, tuple(scheduler_names))
        try:
            await self._dispatcher.in_turn(_KIND, pod.namespace, lane_of(pod), request)
        except ApiError as error:
            logger.warning("Cannot take DisruptionTarget back from %s yet: %s", pod, error)

    @contextmanager
    def in_use(self, pods: Iterable[Pod]) -> Iterator[None]:
        """Keep `remove_stale` away from these pods for the length of the block."""
        uids = Counter(pod.uid for pod in pods)
        self._in_use += uids
        try:
            yield
        finally:
            self._in_use -= uids
            for uid in uids.keys() & self._marked.keys():
                self._marked[uid] = self._marked[uid][0], None

    def notice(self, pod: Pod) -> None:
        """Track the pod if the watch shows it marked."""
        if pod.preemption_marks:
            self._marked[pod.uid] = pod, self._marked.get(pod.uid, (pod, None))[1]
        elif self._marked:
            self.forget(pod)

    def forget(self, pod: Pod) -> None:
        """Stop tracking the pod."""
        self._marked.pop(pod.uid, None)

    def restart_clocks(self) -> None:
        """Count no time so far towards `STALE_AFTER`: the engine had no chance to act on marks."""
        self._marked = {uid: (pod, None) for uid, (pod, _) in self._marked.items()}

    def remove_stale(self, scheduler_names: Iterable[str]) -> None:
        """Remove old marks: a dead leader's, or those that landed late or would not go."""
        names, now = tuple(scheduler_names), time.monotonic()
        for uid, (pod, since) in self._marked.items():
            if uid in self._in_use or not _marks_of(pod, names):
                continue
            if since is None:
                self._marked[uid] = pod, now
            elif now - since >= STALE_AFTER:
                self._dispatcher.spawn(_KIND, self._remove_and_log(pod, names))

    async def _remove_and_log(self, pod: Pod, names: tuple[str, ...]) -> None:
        with self.in_use([pod]):
            logger.info("Taking DisruptionTarget back from %s, which stays", pod)
            await self.remove(pod, names)

    async def _remove(self, pod: Pod, names: tuple[str, ...]) -> None:
        stored = await reread_pod(self._dispatcher.client, pod)
        if stored and (types := _marks_of(stored, names)):
            status = {"conditions": [{"type": each, "$patch": "delete"} for each in types]}
            await patch_status(self._dispatcher, _KIND, stored, status, if_unchanged=True)


def lane_of(victim: Pod) -> tuple[WriteKind, str]:
    """Return the lane of a victim's marks and deletion. In its own, a Binding may be stuck."""
    return _KIND, victim.uid


def _marks_of(pod: Pod, scheduler_names: tuple[str, ...]) -> list[str]:
    """Return the types of the pod's conditions that those schedulers wrote."""
    marks = pod.preemption_marks
    return [mark.type for mark in marks if mark.message.partition(": ")[0] in scheduler_names]
