"""The disruption controller, and the Eviction API's use of the statuses that it computes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from scheduler.manifests.admission import stored
from scheduler.manifests.workloads import SCALABLE, count_of
from scheduler.model import wire
from scheduler.model.budgets import Budget
from scheduler.model.pod import Pod
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import record_of
from scheduler.state.selector_index import SelectorIndex

#: Controllers that have no `scale`, which a percentage and `maxUnavailable` are worked out from.
_WITHOUT_SCALE = ("DaemonSet", "Job", "Node")
_Labelled = Pod | wire.ObjectMeta


@dataclass(slots=True, eq=False)
class _BudgetState:
    """One PodDisruptionBudget, with the counts from which its status is computed."""

    record: Budget
    spec: Json
    #: As the cluster has it. Empty if it is not about the present spec.
    status: Json
    #: For errors.
    source: str
    #: The `replicas` of workloads, shared by all budgets. Any other is taken to have all its pods.
    scales: dict[Ref, int]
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
        return sum(self.scales.get(owner, n) for owner, n in self.owners.items() if n)

    @property
    def desired(self) -> int:
        expected = self.expected
        if (most := self.spec.get("maxUnavailable")) is not None:
            unavailable = count_of(most, expected, f"{self.source}: spec.maxUnavailable")
            return max(0, expected - unavailable)
        fewest = self.spec.get("minAvailable", 0)
        return count_of(fewest, expected, f"{self.source}: spec.minAvailable")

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


class DisruptionController:
    """Keeps the status of PodDisruptionBudgets up to date as the caller counts pods in and out."""

    def __init__(
        self, budgets: Iterable[Manifest], snapshot: Snapshot, *, custom_kinds_scale: bool = True
    ) -> None:
        """`custom_kinds_scale` is whether a custom controller is taken to have a `scale`."""
        self._snapshot, self._custom_kinds_scale = snapshot, custom_kinds_scale
        self._scales: dict[Ref, int] = {}
        self._workloads: set[Ref] = set()
        self._index: SelectorIndex[_BudgetState] = SelectorIndex()
        self._budgets = list(map(self._state_of, budgets))
        self._dirty = dict.fromkeys(self._budgets)
        for budget in self._budgets:
            self._index.add(budget, budget.record.selector, frozenset([budget.record.namespace]))

    def calibrate(self) -> None:
        """Make the budgets agree with the cluster's statuses. Call it once its pods are counted."""
        for budget in self._budgets:
            budget.calibrate()

    def count(self, pod: _Labelled, controller: Ref | None, owner: Ref, change: int) -> None:
        """Count a pod that is wanted, or with -1 one that no longer is. `owner` has its scale."""
        kind = controller.kind if controller else ""
        scales = kind in SCALABLE or (self._custom_kinds_scale and kind not in _WITHOUT_SCALE)
        for budget in self._selecting(pod):
            budget.pods += change
            if controller and not scales:
                budget.without_scale += change
            elif controller:
                budget.owners[owner] += change
                if owner not in self._workloads:
                    self.rescale(owner)

    def count_ready(self, pod: _Labelled, change: int) -> None:
        """Count a pod that has become Ready, or with -1 one that no longer is."""
        for budget in self._selecting(pod):
            budget.ready += change

    def rescale(self, owner: Ref) -> None:
        """Read a workload's `replicas`, as after an apply."""
        if owner in self._workloads:
            self._dirty |= {budget: None for budget in self._budgets if budget.owners[owner]}
        self._workloads.add(owner)
        workload = self._snapshot.get(owner)
        if workload and (replicas := dig(workload.load(), "spec", "replicas")) is not None:
            self._scales[owner] = replicas

    def statuses(self) -> Iterator[Json]:
        """Yield each budget's `status`, in the order in which they were given."""
        for budget in self._budgets:
            yield {
                "expectedPods": budget.expected,
                "desiredHealthy": budget.desired,
                "currentHealthy": budget.ready,
                "disruptionsAllowed": budget.allowed,
            }

    def refusal(self, pod: Pod) -> str:
        """Return why the Eviction API would not let the pod go now, or "" if it would."""
        budgets = [] if pod.starting else list(self._index.matching(pod.namespace, pod.labels))
        names = ", ".join(sorted(budget.record.name for budget in budgets))
        if len(budgets) > 1:
            return f"it has more than one PodDisruptionBudget ({names})"
        if budgets and not (budgets[0].allowed or (budgets[0].spares_unready and not pod.ready)):
            return f"PodDisruptionBudget {pod.namespace}/{names} allows no further disruption"
        return ""

    def changed(self) -> Iterator[Budget]:
        """Yield the budgets whose status has changed since the last call."""
        dirty, self._dirty = self._dirty, {}
        for budget in dirty:
            status = replace(
                budget.record,
                allowed=budget.allowed,
                spares_unready=budget.spares_unready,
                current=True,
                disrupted=frozenset(),
            )
            if status != budget.record:
                budget.record = status
                yield status

    def _selecting(self, pod: _Labelled) -> list[_BudgetState]:
        budgets = list(self._index.matching(pod.namespace, pod.labels))
        self._dirty |= dict.fromkeys(budgets)
        return budgets

    def _state_of(self, manifest: Manifest) -> _BudgetState:
        record, document = record_of(manifest), manifest.load()
        assert isinstance(record, Budget)
        status = document.get("status", {}) if record.current else {}
        return _BudgetState(record, document.get("spec", {}), status, str(manifest), self._scales)


class _PodWithoutSpec(wire.Object, frozen=True):
    """As much of a pod as a budget reads."""

    status: wire.PodStatus = wire.PodStatus()


def add_budgets(budgets: Iterable[Manifest], snapshot: Snapshot) -> None:
    """Add budgets to the snapshot. One with no status gets one from the snapshot's pods."""
    lacking = []
    for each in map(stored, budgets):
        snapshot.add(each)
        if not _has_status(each.load().get("status") or {}):
            lacking.append(each)
    controller = DisruptionController(lacking, snapshot, custom_kinds_scale=False)
    namespaces = {each.namespace for each in lacking}
    for manifest in (each for each in snapshot.of_kind("Pod") if each.namespace in namespaces):
        pod, owner = msgspec.json.decode(manifest.data, type=_PodWithoutSpec), manifest.controller
        top = snapshot.owner_of(manifest).ref
        workload = owner if owner and top.kind != "Deployment" else top
        controller.count(pod.metadata, owner, workload, +1)
        # Few who write a pod by hand give it conditions.
        said = (c.status == "True" for c in pod.status.conditions if c.type == "Ready")
        if next(said, pod.status.phase == "Running") and pod.metadata.deletion_timestamp is None:
            controller.count_ready(pod.metadata, +1)
    for manifest, status in zip(lacking, controller.statuses(), strict=True):
        budget = manifest.load()
        budget["status"] = {"observedGeneration": budget["metadata"].get("generation", 0)} | status
        snapshot.add(Manifest.of(budget, manifest.source))


def _has_status(status: Json) -> bool:
    # `kubectl create pdb --dry-run` writes a status of zeros.
    return bool(status) and (any(status.values()) or "expectedPods" not in status)
