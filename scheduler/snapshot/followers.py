"""The room that the running scheduler keeps for the followers of bound leaders.

It shows on no object, so it is worked out as a new leader of Berth's would.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.follower_room import FollowerRoom
from scheduler.engine.gangs.layout import Placer
from scheduler.model.groups import GroupKey, gang_name
from scheduler.model.words import distinct
from scheduler.snapshot.reservations import ReservedRoom


class StandingFollowerRoom(FollowerRoom):
    """The followers' room as it stood at one moment. It does not lapse as a simulation goes on."""

    def __init__(self, cache: SchedulerCache, moment: float, covers: Callable[[str], bool]) -> None:
        """`covers` says whether a scheduler name is Berth's."""
        super().__init__(cache)
        self._covers = covers
        self._moment: float | None = moment
        #: What `resume` has found.
        self.found: list[ReservedRoom] = []

    def resume(self, placer: Placer) -> None:
        """Keep the room of the leaders that were bound a short while before that moment."""
        cluster, clock, moment = self._cluster, self._cluster.clock, self._moment
        if moment is None:
            return
        cluster.clock = lambda: moment
        try:
            super().resume(placer)
        finally:
            cluster.clock = clock
        for key, placeholders in list(self.by_gang.items()):
            if not any(self._covers(pod.spec.scheduler_name) for pod in placeholders.values()):
                self.release(key)
        self.overdue_at.clear()  # These followers cannot come here, which is no fault of theirs.
        self.found = [self._pinned(key) for key in self.by_gang]

    def give_up(self) -> None:
        """Keep none of that room, since the pods in question are another scheduler's."""
        for room in self.found:
            assert room.for_followers_of
            self.release(room.for_followers_of)
        self._moment, self.found = None, []

    def _pinned(self, key: GroupKey) -> ReservedRoom:
        """Return a gang's room, and stop the timers that would end it."""
        held = {uid: self._cluster.nominations.by_uid[uid] for uid in self.of(key)}
        for uid, nomination in held.items():
            self._cache.nominate(nomination.pod, nomination.pod.node_name, nomination.purpose)
            self._cluster.set_nomination(uid, nomination)
        nodes = {uid: each.pod.node_name for uid, each in held.items()}
        end = datetime.fromtimestamp(max(each.expires for each in held.values()), UTC)
        notice = (
            f"{distinct(nodes.values())} for the pods that follow its bound leaders, "
            f"until {end:%Y-%m-%dT%H:%M:%SZ} at the latest"
        )
        holder = f"gang {key.namespace}/{gang_name(key)}"
        return ReservedRoom(holder, list(self.of(key).values()), nodes, notice, key)
