"""A gang's decision under way. It can be paused, and suspended while other pods are decided."""

from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Placer, Work
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject

#: Seconds for which a decision goes on before it lets events and other pods in.
_SLICE = 0.25
#: Its trial must be undone and redone for that, so it goes on at least this many times as long.
_REPLAY_FACTOR = 4


class GangAttempt:
    """A decision under way. While it is paused and not suspended, the cluster shows its trial."""

    def __init__(self, gang: Gang, placer: Placer, now: float) -> None:
        self.gang, self.placer = gang, placer
        self.members = {pod.uid: pod for pod in gang.waiting}
        self.work: Work[None] | None = None
        #: When it would have begun, had it never been suspended.
        self.started = now
        #: Whether it is rechecking its result, which would never end if it kept letting events in.
        self.finishing = False
        self._clock = placer.cluster.clock
        self._size = placer.cluster.nodes.size
        self._slice_ends, self._suspended = now + _SLICE, now

    def advance(self) -> bool:
        """Go on to the next pause. Return whether it is over."""
        assert self.work
        try:
            next(self.work)
        except StopIteration:
            return True
        return False

    def close(self) -> None:
        """Abandon whatever work is left."""
        if self.work:
            self.work.close()
            self.work = None

    def slice_is_over(self, now: float) -> bool:
        """Return whether it has run long enough to let events and other pods in."""
        return now >= self._slice_ends and not self.finishing

    def extend_slice(self, now: float) -> None:
        """Start another time slice, since nothing else is waiting."""
        self._slice_ends = now + _SLICE

    def suspend(self) -> None:
        """Undo its trials, so that the cluster can be used and changed."""
        self._suspended = self._clock()
        self.placer.rewind()

    def may_resume(self, sample: Gang) -> bool:
        """Return whether the gang needs what it did, and node masks are still the right size."""
        old = self.gang
        same = (sample.pod_group, sample.placed_or_done) == (old.pod_group, old.placed_or_done)
        return same and self.placer.cluster.nodes.size == self._size

    def resume(self) -> None:
        """Redo its trials on the cluster as it is now, and start a time slice."""
        began = self._clock()
        self.started += began - self._suspended
        self.placer.replay()
        now = self._clock()
        self._slice_ends = now + max(_SLICE, _REPLAY_FACTOR * (now - began))

    def is_invalidated_by(self, record: ClusterObject, *, exists: bool) -> bool:
        """Return whether a member went or changed, so that the rest might be bound without it."""
        if not isinstance(record, Pod) or record.uid not in self.members:
            return False
        return not (exists and self.members[record.uid].same_for_scheduling(record))
