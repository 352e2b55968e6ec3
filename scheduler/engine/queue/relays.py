"""Waking like pods one at a time.

When one pod's room comes free, a team's whole backlog could have it. Trying them all would cost the
team its share of the engine's time, and with that its turn. So only the first is woken, and the
next follows unless that one fails as they all did before.
"""

from collections.abc import Hashable

from scheduler.engine.queue.heap import Heap, Rank


class Relays:
    """The unschedulable pods that would fare alike, by a key that they share."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, Heap[str]] = {}
        #: By UID, the key of each pod that waits, and of each that was woken for the others.
        self.keys: dict[str, Hashable] = {}
        self._woken: dict[str, Hashable] = {}

    def add(self, uid: str, key: Hashable, rank: Rank) -> None:
        """File a pod that has just failed."""
        if self._woken.get(uid) == key:
            del self._woken[uid]
        if key not in self._waiting:
            self._waiting[key] = Heap()
        self._waiting[key].push(uid, rank)
        self.keys[uid] = key

    def discard(self, uid: str) -> None:
        """Remove a pod that is no longer unschedulable, if it is here."""
        if self.keys and (key := self.keys.pop(uid, None)) is not None:
            self._waiting[key].discard(uid)
            if not self._waiting[key]:
                del self._waiting[key]

    def start(self, key: Hashable) -> str | None:
        """Return the pod to wake for all with a key, or None if there is none."""
        if (uid := self._waiting[key].first() if key in self._waiting else None) is not None:
            self._woken[uid] = key
        return uid

    def pass_on(self, uid: str) -> str | None:
        """Return the pod to wake after one that has been tried, or has gone. Mostly it is None."""
        return self.start(self._woken.pop(uid)) if uid in self._woken else None
