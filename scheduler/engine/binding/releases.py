"""Pods that got no node, or lost it, and have yet to give back what was written for them."""

import math
from collections.abc import Callable, Collection, Container, Iterator
from typing import NamedTuple

from scheduler.engine.binding.unconfirmed import UnconfirmedPatches
from scheduler.engine.instructions import Unreserve
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.model.record import ObjectKey
from scheduler.state.cleanup import remove_nested


class _Release(NamedTuple):
    """One pod's release."""

    pod: Pod
    rejectors: Container[object]
    keys: Collection[ObjectKey]


class Releases:
    """The releases under way. Each goes on as the watch shows its objects, until nothing is left.

    That covers a write which was in flight when its pod failed. One that is refused is made again
    after the pod's next failure.
    """

    def __init__(
        self, framework_for: Callable[[Pod], Framework], unconfirmed: UnconfirmedPatches
    ) -> None:
        self._framework_for, self._unconfirmed = framework_for, unconfirmed
        self._releases: dict[str, _Release] = {}
        self._by_object: dict[ObjectKey, dict[str, None]] = {}
        self._due: dict[str, None] = {}

    @property
    def due(self) -> float:
        """When `review` next has work."""
        return -math.inf if self._due else math.inf

    def start(self, pod: Pod, rejectors: Container[object]) -> Unreserve | None:
        """Begin or go on with a pod's release, and return the patches to send, if any."""
        self.stop(pod.uid)
        if not (releases := self._framework_for(pod).releases(pod, rejectors)):
            return None
        keys = {key for each in releases for key in each.keys}
        self._releases[pod.uid] = _Release(pod, rejectors, keys)
        for key in keys:
            self._by_object.setdefault(key, {})[pod.uid] = None
        self._unconfirmed.add(patches := tuple(p for each in releases for p in each.patches))
        return Unreserve(pod, patches) if patches else None

    def stop(self, uid: str) -> None:
        """End a pod's release, if it has one."""
        if release := self._releases.pop(uid, None):
            self._due.pop(uid, None)
            for key in release.keys:
                remove_nested(self._by_object, key, uid)

    def observe(self, key: ObjectKey) -> None:
        """Take in that an object has changed."""
        if key in self._by_object:
            self._due |= self._by_object[key]

    def clear(self) -> None:
        """End every release."""
        for uid in list(self._releases):
            self.stop(uid)

    def review(self) -> Iterator[Unreserve]:
        """Move on the releases that are due, and yield their next patches."""
        while self._due:
            pod, rejectors, _ = self._releases[next(iter(self._due))]
            if order := self.start(pod, rejectors):
                yield order
