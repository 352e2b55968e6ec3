"""The disruption controller, and the Eviction API's use of what it works out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from scheduler.advice.manifests.budgets import share
from scheduler.advice.snapshot import Json, Manifest
from scheduler.advice.view import record_of
from scheduler.model.budgets import Budget
from scheduler.model.pod import Pod
from scheduler.state.selector_index import SelectorIndex


@dataclass(slots=True, eq=False)
class _Account:
    record: Budget
    spec: Json
    #: For errors.
    source: str
    #: Whether a real controller has worked out `record.allowed`.
    observed: bool
    expected: int = 0
    running: int = 0
    #: By how much the real status is below what the pods' count gives: some are not Ready.
    correction: int = 0

    @property
    def slack(self) -> int:
        if (most := self.spec.get("maxUnavailable")) is not None:
            spare = share(most, self.expected, f"{self.source}: spec.maxUnavailable")
            return self.running - max(0, self.expected - spare)
        fewest = self.spec.get("minAvailable", 0)
        return self.running - share(fewest, self.expected, f"{self.source}: spec.minAvailable")

    @property
    def allowed(self) -> int:
        return max(0, self.slack - self.correction)


class Budgets:
    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._index: SelectorIndex[_Account] = SelectorIndex()
        self._accounts = [_account(manifest) for manifest in manifests]
        self._touched = dict.fromkeys(self._accounts)
        for account in self._accounts:
            self._index.add(account, account.record.selector, frozenset([account.record.namespace]))

    def calibrate(self) -> None:
        """Call once the cluster's own pods are counted."""
        for account in self._accounts:
            if account.observed:
                account.correction = max(0, account.slack) - account.record.allowed

    def count(self, pod: Pod, *, expected: int = 0, running: int = 0) -> None:
        for account in self._index.matching(pod.namespace, pod.labels):
            account.expected += expected
            account.running += running
            self._touched[account] = None

    def refusal(self, pod: Pod) -> str:
        """Why the Eviction API would not let the pod go now, if it would not."""
        accounts = [] if pod.starting else list(self._index.matching(pod.namespace, pod.labels))
        names = ", ".join(sorted(account.record.name for account in accounts))
        if len(accounts) > 1:
            return f"it has more than one PodDisruptionBudget ({names})"
        spared = accounts and accounts[0].record.spares_unready and not pod.ready
        if accounts and not (spared or accounts[0].allowed):
            return f"PodDisruptionBudget {pod.namespace}/{names} allows no further disruption"
        return ""

    def news(self) -> Iterator[Budget]:
        """The statuses that have changed since the last call."""
        touched, self._touched = self._touched, {}
        for account in touched:
            status = replace(
                account.record, allowed=account.allowed, current=True, disrupted=frozenset()
            )
            if status != account.record:
                account.record = status
                yield status


def _account(manifest: Manifest) -> _Account:
    record, document = record_of(manifest), manifest.load()
    assert isinstance(record, Budget)
    observed = record.current and "disruptionsAllowed" in document.get("status", {})
    return _Account(record, document.get("spec", {}), str(manifest), observed)
