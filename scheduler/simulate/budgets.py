"""The disruption controller, and the Eviction API's use of what it works out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from scheduler.manifests.budgets import share
from scheduler.model.budgets import Budget
from scheduler.model.pod import Pod
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import record_of
from scheduler.state.selector_index import SelectorIndex

#: Controllers that have no `scale`, which a percentage and `maxUnavailable` are worked out from.
_WITHOUT_SCALE = ("DaemonSet", "Job", "Node")


@dataclass(slots=True, eq=False)
class _Account:
    record: Budget
    spec: Json
    #: As the cluster has it. Empty if it is not about the present spec.
    status: Json
    #: For errors.
    source: str
    #: The `replicas` of workloads. All accounts share it.
    scales: dict[Ref, int | None]
    #: How many pods it selects, how many of those are Ready, and how many have no `scale`.
    pods: int = 0
    ready: int = 0
    without_scale: int = 0
    #: The other pods that have a controller, by their workload.
    owners: Counter[Ref] = field(default_factory=Counter)
    #: By how much the cluster's status is below what the snapshot's pods give.
    correction: int = 0

    @property
    def expected(self) -> int:
        """Its `expectedPods`. At 0, the controller allows no disruption."""
        if isinstance(self.spec.get("minAvailable"), int):
            return self.pods
        if self.without_scale or not self.spec.keys() & {"minAvailable", "maxUnavailable"}:
            return 0
        return sum(self.scales[owner] or n for owner, n in self.owners.items() if n)

    @property
    def desired(self) -> int:
        expected = self.expected
        if (most := self.spec.get("maxUnavailable")) is not None:
            return max(0, expected - share(most, expected, f"{self.source}: spec.maxUnavailable"))
        fewest = self.spec.get("minAvailable", 0)
        return share(fewest, expected, f"{self.source}: spec.minAvailable")

    @property
    def surplus(self) -> int:
        """How many more pods are Ready than it wants. Unlike `allowed`, it can be negative."""
        return self.ready - self.desired - self.correction

    @property
    def allowed(self) -> int:
        works = self.expected or self.status.get("disruptionsAllowed")
        return max(0, self.surplus) if works else 0

    @property
    def spares_unready(self) -> bool:
        always = self.spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        return always or (self.surplus >= 0 and self.desired > 0)

    def calibrate(self) -> None:
        if "disruptionsAllowed" not in self.status:
            return
        real = self.record.allowed
        if not real and "desiredHealthy" in self.status:
            real = min(0, self.status.get("currentHealthy", 0) - self.status["desiredHealthy"])
        # A status that allows none says only that the surplus is no greater.
        self.correction = self.surplus - real if real > 0 else max(0, self.surplus - real)


class Budgets:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._scales: dict[Ref, int | None] = {}
        self._index: SelectorIndex[_Account] = SelectorIndex()
        self._accounts = list(map(self._account, snapshot.of_kind("PodDisruptionBudget")))
        self._touched = dict.fromkeys(self._accounts)
        for account in self._accounts:
            self._index.add(account, account.record.selector, frozenset([account.record.namespace]))

    def calibrate(self) -> None:
        """Call once the cluster's own pods are counted."""
        for account in self._accounts:
            account.calibrate()

    def count(self, pod: Pod, manifest: Manifest, owner: Ref, change: int) -> None:
        """Count a pod that is wanted, or with -1 one that no longer is."""
        for account in self._selecting(pod):
            account.pods += change
            if (controller := manifest.controller) and controller.kind in _WITHOUT_SCALE:
                account.without_scale += change
            elif controller:
                account.owners[owner] += change
                if owner not in self._scales:
                    self._scales[owner] = self._replicas(owner)

    def count_ready(self, pod: Pod, change: int) -> None:
        for account in self._selecting(pod):
            account.ready += change

    def rescale(self, owner: Ref) -> None:
        """Read a workload's `replicas` again."""
        if owner in self._scales:
            self._scales[owner] = self._replicas(owner)
            self._touched |= {account: None for account in self._accounts if account.owners[owner]}

    def refusal(self, pod: Pod) -> str:
        """Why the Eviction API would not let the pod go now, if it would not."""
        accounts = [] if pod.starting else list(self._index.matching(pod.namespace, pod.labels))
        names = ", ".join(sorted(account.record.name for account in accounts))
        if len(accounts) > 1:
            return f"it has more than one PodDisruptionBudget ({names})"
        if accounts and not (accounts[0].allowed or (accounts[0].spares_unready and not pod.ready)):
            return f"PodDisruptionBudget {pod.namespace}/{names} allows no further disruption"
        return ""

    def news(self) -> Iterator[Budget]:
        """The statuses that have changed since the last call."""
        touched, self._touched = self._touched, {}
        for account in touched:
            status = replace(
                account.record,
                allowed=account.allowed,
                spares_unready=account.spares_unready,
                current=True,
                disrupted=frozenset(),
            )
            if status != account.record:
                account.record = status
                yield status

    def _selecting(self, pod: Pod) -> list[_Account]:
        accounts = list(self._index.matching(pod.namespace, pod.labels))
        self._touched |= dict.fromkeys(accounts)
        return accounts

    def _replicas(self, owner: Ref) -> int | None:
        workload = self._snapshot.get(owner)
        replicas: int | None = dig(workload.load(), "spec", "replicas") if workload else None
        return replicas

    def _account(self, manifest: Manifest) -> _Account:
        record, document = record_of(manifest), manifest.load()
        assert isinstance(record, Budget)
        status = document.get("status", {}) if record.current else {}
        return _Account(record, document.get("spec", {}), status, str(manifest), self._scales)
