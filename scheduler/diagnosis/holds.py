"""What keeps a pod from being tried at all, whatever the nodes are like."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from scheduler.diagnosis.handling import scheduler_meant, schedulers_at_work
from scheduler.model.pod import Pod
from scheduler.model.words import distinct
from scheduler.snapshot.installed import DEFAULT_SCHEDULER
from scheduler.snapshot.view import Loaded


class Hold(NamedTuple):
    verdict: Literal[
        "Gated", "NoScheduler", "WaitingForGang", "Reserved", "OverQuota", "Refused", "DoesNotFit"
    ]
    reason: str
    #: Whether it rests only on a lack of evidence.
    presumed: bool = False


class Holds:
    def __init__(self, view: Loaded, schedulers: Mapping[str, bool] | None) -> None:
        self._view, self._schedulers = view, schedulers

    def of(self, pod: Pod) -> Iterator[Hold]:
        if pod.node_name:
            return
        if hold := self.for_want_of(pod.spec.scheduler_name):
            yield hold
        if gates := pod.spec.gates:
            yield Hold("Gated", f"held by schedulingGates: {distinct(gates)}")

    def for_want_of(self, name: str) -> Hold | None:
        """Return why no scheduler of this name would try a pod, if none would."""
        if self._schedulers and name in self._schedulers:
            stopped = Hold("NoScheduler", f'scheduler "{name}" is not running')
            return None if self._schedulers[name] else stopped
        if name == DEFAULT_SCHEDULER or name in self._at_work:
            return None
        if meant := scheduler_meant(name, self._view, {*(self._schedulers or ()), *self._at_work}):
            return Hold("NoScheduler", f'schedulerName "{name}" looks like a slip for "{meant}"')
        if self._schedulers is None:
            return None
        reason = f'scheduler "{name}" is not running, or has no Lease and has never tried a pod'
        return Hold("NoScheduler", reason, presumed=True)

    @cached_property
    def _at_work(self) -> set[str]:
        return schedulers_at_work(self._view)
