"""Priorities that are too high, and services that a higher one could take down at once."""

import re
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from scheduler.audit.conventions import SYSTEM_CLASSES
from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id
from scheduler.audit.workloads import WorkloadInfo
from scheduler.model.budgets import decode_budget
from scheduler.model.pod import Pod, PodSpec
from scheduler.snapshot.objects import Ref, Snapshot
from scheduler.state.selector_index import SelectorIndex
from scheduler.state.vectors import Mask

# Arbitrary. A priority means something only beside others, so a default has to be far up to count.
_HIGH = 1_000_000
_HIGH_IF_HIGHEST = 10_000
_MEANT_TO_WIN = re.compile(r"\b(high|highest|critical)\b")
#: Pods that hold room for an autoscaler are there to be preempted.
_PLACEHOLDER = re.compile("over-?provision|placeholder|balloon|headroom|capacity-reserv")


def high_default_priority(snapshot: Snapshot) -> Iterator[Finding]:
    """Find a globalDefault PriorityClass that puts ordinary pods far up."""
    classes = {m.name: m.load() for m in snapshot.of_kind("PriorityClass")}
    values = {n: int(c.get("value") or 0) for n, c in classes.items() if n not in SYSTEM_CLASSES}
    for name, value in values.items():
        if not classes[name].get("globalDefault"):
            continue
        beaten = [n for n in values if n != name and values[n] <= value and _MEANT_TO_WIN.search(n)]
        highest = value == max(values.values())
        if beaten or value >= (_HIGH_IF_HIGHEST if highest else _HIGH):
            rank = f"no lower than {beaten[0]}" if beaten else "and may preempt any below"
            yield Finding(
                Id.HIGH_DEFAULT_PRIORITY,
                Ref("PriorityClass", "", name),
                f"is the globalDefault, so every pod with no class gets {value:,}, {rank}",
                "Make a low class the default, and name this one where it is needed.",
            )


def system_priority(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a system PriorityClass on what is neither a daemon nor a component of the cluster."""
    pod = workload.pod
    if pod.spec.priority_class in SYSTEM_CLASSES and not (workload.is_daemon or workload.is_system):
        yield Finding(
            Id.SYSTEM_PRIORITY,
            workload.ref,
            f"has the class {pod.spec.priority_class}, which is for the cluster's own components",
            "Give it a PriorityClass of your own.",
        )


class BudgetCheck:
    """Finds services of several replicas that may be preempted and have no PodDisruptionBudget."""

    def __init__(self, facts: ClusterFacts) -> None:
        self._facts = facts
        self._budgets: SelectorIndex[Ref] = SelectorIndex()
        for manifest in facts.view.snapshot.of_kind("PodDisruptionBudget"):
            selector = decode_budget(manifest.data).selector
            self._budgets.add(manifest.ref, selector, frozenset([manifest.namespace]))
        self._classes = {m.name: m.load() for m in facts.view.snapshot.of_kind("PriorityClass")}
        #: By priority, a workload that may preempt, and where all such of that priority can go.
        self._preemptors: dict[int, tuple[WorkloadInfo, Mask]] = {}
        for workload in filter(_preempts, facts.workloads):
            nowhere = np.zeros(facts.nodes.size, np.bool_)
            _, nodes = self._preemptors.setdefault(workload.pod.spec.priority, (workload, nowhere))
            nodes |= facts.fit(workload).eligible

    def check(self, workload: WorkloadInfo) -> Iterator[Finding]:
        """Yield a finding if two of three hold: it has a Service, a preemptor, and a low class.

        A budget for one replica would only block drains, and every pod yields to system pods.
        """
        pod, facts = workload.pod, self._facts
        if not (workload.is_service and workload.replicas > 1):
            return
        if "PodDisruptionBudget" in facts.view.snapshot.unreadable:
            return
        if _PLACEHOLDER.search(f"{workload.ref.name} {pod.spec.priority_class}"):
            return
        preemptor, above = self._preemptor_of(workload), self._class_above(pod.spec)
        if not (preemptor or above) or any(self._budgets.matching(pod.namespace, pod.labels)):
            return
        if (preemptor and above) or self._may_serve(pod):
            higher = above
            if preemptor:
                spec = preemptor.pod.spec
                higher = f"{spec.priority_class or 'a higher priority'} ({spec.priority:,})"
            yield Finding(
                Id.PREEMPTIBLE_WITHOUT_BUDGET,
                workload.ref,
                f"has priority {pod.spec.priority:,} and no PodDisruptionBudget, "
                f"and pods of {higher} may preempt it",
                "Add a PodDisruptionBudget: preemption then takes other victims where it can.",
            )

    def _may_serve(self, pod: Pod) -> bool:
        """Return whether a Service selects the pod."""
        # Every real cluster has a Service, so files with none have left them out.
        if not self._facts.view.snapshot.of_kind("Service"):
            return True
        ownerless = replace(pod, spec=replace(pod.spec, controller=None))
        return bool(self._facts.cluster.workloads.siblings_of(ownerless).requirements)

    def _class_above(self, spec: PodSpec) -> str:
        """Return what outranks a class that the author chose, even if no pod has it yet."""
        if not spec.priority_class or self._classes.get(spec.priority_class, {}).get(
            "globalDefault"
        ):
            return ""
        for name, other in self._classes.items():
            preempts = other.get("preemptionPolicy") != "Never" and name not in SYSTEM_CLASSES
            if preempts and other.get("value", 0) > spec.priority:
                return f"{name} ({other.get('value', 0):,})"
        return "no class" if spec.priority < 0 else ""

    def _preemptor_of(self, workload: WorkloadInfo) -> WorkloadInfo | None:
        eligible = self._facts.fit(workload).eligible
        for priority, (preemptor, nodes) in self._preemptors.items():
            meet = not self._facts.nodes or (nodes & eligible).any()
            if priority > workload.pod.spec.priority and meet:
                return preemptor
        return None


def _preempts(workload: WorkloadInfo) -> bool:
    spec = workload.pod.spec
    system = spec.priority_class in SYSTEM_CLASSES or workload.is_system
    return spec.may_preempt and not (system or workload.is_daemon)
