"""A gang's decision under way. It can be paused, and suspended while other pods are decided."""

from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Placer, Work
from scheduler.model.pod import Pod

#: Seconds for which a decision goes on before it lets facts and other pods in.
_SLICE = 0.25
#: Its trial must be undone and redone for that, so it goes on at least this many times as long.
_WORTH_IT = 4


class Decision:
    """While it is merely paused, the cluster shows its trial, and nothing else may touch that."""

    def __init__(self, gang: Gang, placer: Placer, now: float) -> None:
        self.gang, self.placer = gang, placer
        self.members = {pod.uid: pod for pod in gang.waiting}
        self.work: Work[None] | None = None
        #: When it would have begun, had it never been suspended.
        self.started = now
        #: Whether it is checking its verdict, which would never end if it kept letting facts in.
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
        if self.work:
            self.work.close()
            self.work = None

    def slice_is_over(self, now: float) -> bool:
        return now >= self._slice_ends and not self.finishing

    def go_on(self, now: float) -> None:
        """Nobody else wants the engine, so it starts another slice."""
        self._slice_ends = now + _SLICE

    def suspend(self) -> None:
        self._suspended = self._clock()
        self.placer.rewind()

    def may_resume(self, glance: Gang) -> bool:
        """Whether the gang still needs what it did, and masks of nodes are still the right size."""
        same = (glance.pod_group, glance.placed_or_done) == (
            self.gang.pod_group,
            self.gang.placed_or_done,
        )
        return same and self.placer.cluster.nodes.size == self._size

    def resume(self) -> None:
        began = self._clock()
        self.started += began - self._suspended
        self.placer.replay()
        now = self._clock()
        self._slice_ends = now + max(_SLICE, _WORTH_IT * (now - began))

    def is_spoilt_by(self, pod: Pod, *, exists: bool) -> bool:
        """Whether a member went or changed, so that the rest might be bound without it."""
        member = self.members.get(pod.uid)
        return member is not None and not (exists and member.same_for_scheduling(pod))
