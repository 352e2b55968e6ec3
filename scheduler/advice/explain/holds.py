"""What keeps a pod from being tried at all, whatever the nodes are like."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from scheduler.advice.explain.words import distinct
from scheduler.advice.likeness import closest, siblings
from scheduler.advice.view import ClusterView
from scheduler.model.pod import Pod


class Hold(NamedTuple):
    verdict: Literal["Gated", "NoScheduler"]
    reason: str


class Holds:
    def __init__(self, view: ClusterView, schedulers: Mapping[str, bool] | None) -> None:
        self._view, self._schedulers = view, schedulers

    def of(self, pod: Pod) -> Iterator[Hold]:
        if pod.node_name:
            return
        if trouble := self._with_its_scheduler(pod.spec.scheduler_name):
            yield Hold("NoScheduler", trouble)
        if gates := pod.spec.gates:
            yield Hold(
                "Gated", f"held by scheduling gate{'s' * (len(gates) > 1)} {distinct(gates)}"
            )

    def _with_its_scheduler(self, name: str) -> str | None:
        if self._schedulers and name in self._schedulers:
            return None if self._schedulers[name] else f'scheduler "{name}" is not running'
        if name == "default-scheduler":
            return None
        configured = [
            profile.scheduler_name for profile in self._view.policy.configuration.profiles
        ]
        if self._schedulers is None and name in configured:
            return None
        if name in self._at_work:
            return None
        known = {"default-scheduler", *configured, *(self._schedulers or ()), *self._at_work}
        if meant := [other for other in closest(name, known) if not siblings(name, other)]:
            return f'no scheduler is named "{name}"; did you mean "{meant[0]}"?'
        if self._schedulers is None:
            return None
        return f'found no sign of a scheduler named "{name}"'

    @cached_property
    def _at_work(self) -> set[str]:
        """Schedulers that have placed or refused a pod. A gated pod's condition is not theirs."""
        refused = (
            pod
            for pod in self._view.pending
            if pod.scheduled_condition and pod.scheduled_condition.reason != "SchedulingGated"
        )
        return {pod.spec.scheduler_name for pod in (*self._view.cluster.pods, *refused)}
