"""What keeps a pod from being tried at all, whatever the nodes are like."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from scheduler.config.load import DEFAULT_NAME
from scheduler.diagnosis.typos import typos_for
from scheduler.model.pod import Pod
from scheduler.model.words import distinct
from scheduler.snapshot.installed import DEFAULT_SCHEDULER
from scheduler.snapshot.view import LoadedCluster


class Hold(NamedTuple):
    """A reason why a pod is not placed that no filter gives, such as a gate or a quota."""

    verdict: Literal[
        "Gated",
        "NoScheduler",
        "WaitingForGang",
        "WaitingForQuota",
        "Reserved",
        "OverQuota",
        "Refused",
        "DoesNotFit",
        "Error",
    ]
    reason: str
    #: Whether it rests only on a lack of evidence.
    presumed: bool = False


class HoldFinder:
    """Finds the holds that come from a pod's `schedulerName` and scheduling gates."""

    def __init__(self, view: LoadedCluster, schedulers: Mapping[str, bool] | None) -> None:
        self._view, self._schedulers = view, schedulers

    def of(self, pod: Pod) -> Iterator[Hold]:
        """Yield the holds on a pod."""
        if pod.node_name:
            return
        if hold := self.for_scheduler(pod.spec.scheduler_name):
            yield hold
        if gates := pod.spec.gates:
            yield Hold("Gated", f"held by schedulingGates: {distinct(gates)}")

    def for_scheduler(self, name: str) -> Hold | None:
        """Return why no scheduler of this name would try a pod, if none would."""
        if self._schedulers and name in self._schedulers:
            stopped = Hold("NoScheduler", f'scheduler "{name}" is not running')
            return None if self._schedulers[name] else stopped
        if name == DEFAULT_SCHEDULER or name in self._at_work:
            return None
        if meant := intended_scheduler(
            name, self._view, {*(self._schedulers or ()), *self._at_work}
        ):
            return Hold("NoScheduler", f'schedulerName "{name}" looks like a slip for "{meant}"')
        if self._schedulers is None:
            return None
        reason = f'scheduler "{name}" is not running, or has no Lease and has never tried a pod'
        return Hold("NoScheduler", reason, presumed=True)

    @cached_property
    def _at_work(self) -> set[str]:
        return active_schedulers(self._view)


def active_schedulers(view: LoadedCluster) -> set[str]:
    """Return the schedulers that have placed or refused a pod. Gated pods do not count."""
    refused = (
        pod
        for pod in view.pending
        if pod.scheduled_condition and pod.scheduled_condition.reason != "SchedulingGated"
    )
    return {pod.spec.scheduler_name for pod in (*view.cluster.pods, *refused)}


def intended_scheduler(written: str, view: LoadedCluster, existing: Iterable[str]) -> str | None:
    """Return the scheduler that a name is a typo for, if any. One that exists is no typo."""
    known = {profile.scheduler_name for profile in view.policy.configuration.profiles}
    known |= {DEFAULT_NAME, DEFAULT_SCHEDULER, *existing}
    if written in ("default", "kube-scheduler") and written not in known:
        return DEFAULT_SCHEDULER
    return next(iter(typos_for(written, known)), None)
