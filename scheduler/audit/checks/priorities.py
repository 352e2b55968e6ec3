"""Priorities that are too high, and services that a higher one could take down at once."""

import re
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from scheduler.audit.conventions import SYSTEM_CLASSES
from scheduler.audit.findings import Finding, Id
from scheduler.audit.survey import Survey
from scheduler.audit.workloads import Workload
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


def system_priority(survey: Survey, workload: Workload) -> Iterator[Finding]:
    """Node agents and schedulers are what the classes are for, in whatever namespace."""
    pod = workload.pod
    if pod.spec.priority_class in SYSTEM_CLASSES and not (workload.is_daemon or workload.is_system):
        yield Finding(
            Id.SYSTEM_PRIORITY,
            workload.ref,
            f"has the class {pod.spec.priority_class}, which is for the cluster's own components",
            "Give it a PriorityClass of your own.",
        )


class BudgetCheck:
    """A budget for one replica would only block drains, and every pod yields to system pods."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._budgets: SelectorIndex[Ref] = SelectorIndex()
        for manifest in survey.view.snapshot.of_kind("PodDisruptionBudget"):
            selector = decode_budget(manifest.data).selector
            self._budgets.add(manifest.ref, selector, frozenset([manifest.namespace]))
        self._classes = {m.name: m.load() for m in survey.view.snapshot.of_kind("PriorityClass")}
        #: By priority, a workload that may preempt, and where all such of that priority can go.
        self._preemptors: dict[int, tuple[Workload, Mask]] = {}
        for workload in filter(_preempts, survey.workloads):
            nowhere = np.zeros(survey.nodes.size, np.bool_)
            _, nodes = self._preemptors.setdefault(workload.pod.spec.priority, (workload, nowhere))
            nodes |= survey.reach(workload).eligible

    def check(self, workload: Workload) -> Iterator[Finding]:
        """It takes two signs of three: a Service, a rival that is there, and a low class."""
        pod, survey = workload.pod, self._survey
        if not (workload.is_service and workload.replicas > 1):
            return
        if "PodDisruptionBudget" in survey.view.snapshot.unreadable:
            return
        if _PLACEHOLDER.search(f"{workload.ref.name} {pod.spec.priority_class}"):
            return
        rival, above = self._rival_of(workload), self._class_above(pod.spec)
        if not (rival or above) or any(self._budgets.matching(pod.namespace, pod.labels)):
            return
        if (rival and above) or self._may_serve(pod):
            higher = above
            if rival:
                spec = rival.pod.spec
                higher = f"{spec.priority_class or 'a higher priority'} ({spec.priority:,})"
            yield Finding(
                Id.PREEMPTIBLE_WITHOUT_BUDGET,
                workload.ref,
                f"has priority {pod.spec.priority:,} and no PodDisruptionBudget, "
                f"and pods of {higher} may preempt it",
                "Add a PodDisruptionBudget: preemption then takes other victims where it can.",
            )

    def _may_serve(self, pod: Pod) -> bool:
        """Every real cluster has a Service, so files with none have left them out."""
        if not self._survey.view.snapshot.of_kind("Service"):
            return True
        ownerless = replace(pod, spec=replace(pod.spec, controller=None))
        return bool(self._survey.cluster.workloads.siblings_of(ownerless).requirements)

    def _class_above(self, spec: PodSpec) -> str:
        """What outranks a class that the author chose, even if no pod has it yet."""
        if not spec.priority_class or self._classes.get(spec.priority_class, {}).get(
            "globalDefault"
        ):
            return ""
        for name, other in self._classes.items():
            preempts = other.get("preemptionPolicy") != "Never" and name not in SYSTEM_CLASSES
            if preempts and other.get("value", 0) > spec.priority:
                return f"{name} ({other.get('value', 0):,})"
        return "no class" if spec.priority < 0 else ""

    def _rival_of(self, workload: Workload) -> Workload | None:
        eligible = self._survey.reach(workload).eligible
        for priority, (rival, nodes) in self._preemptors.items():
            meet = not self._survey.nodes or (nodes & eligible).any()
            if priority > workload.pod.spec.priority and meet:
                return rival
        return None


def _preempts(workload: Workload) -> bool:
    spec = workload.pod.spec
    system = spec.priority_class in SYSTEM_CLASSES or workload.is_system
    return spec.may_preempt and not (system or workload.is_daemon)
