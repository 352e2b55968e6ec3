"""Holds back a pod that needs something Berth does not evaluate. It cannot be turned off."""

from collections.abc import Hashable, Iterator

from scheduler.model.pod import Pod
from scheduler.plugins.plugin import Filter, Hint, Rejection
from scheduler.state.changes import Change


class UnevaluatedFields(Filter):
    name = "UnevaluatedFields"

    def pre_filter(self, pod: Pod) -> Rejection | None:
        if pod.spec.refusal:
            return Rejection(pod.spec.refusal.removesuffix("."), None)
        if not pod.spec.unevaluated:
            return None
        fields = ", ".join(pod.spec.unevaluated)
        return Rejection(
            f"Berth does not evaluate {fields}; use another scheduler for this pod", None
        )

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        return iter(())

    def concerns(self, pod: Pod) -> Hashable:
        return None

    def hint(self, change: Change) -> Hint | None:
        return None
