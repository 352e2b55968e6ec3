"""Which pods with no node are in which gang, and what a gang that cannot be tried waits for."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from scheduler.advice.fixes.handling import scheduler_meant, schedulers_at_work
from scheduler.advice.likeness import typos_for
from scheduler.advice.view import ClusterView
from scheduler.advice.words import counted, distinct
from scheduler.engine.gangs.gang import Gang
from scheduler.model.groups import GROUP_LABEL, GroupKey
from scheduler.model.pod import Pod


class Roster:
    def __init__(self, view: ClusterView, schedulers: Mapping[str, bool]) -> None:
        self._view, self._schedulers = view, schedulers
        self._meant: dict[str, str] = {}

    @cached_property
    def labelled(self) -> dict[GroupKey, list[Pod]]:
        """The Pending pods with each gang's label, whatever their scheduler, oldest first."""
        found: dict[GroupKey, list[Pod]] = {}
        for pod in self._view.pending:
            if pod.spec.group:
                found.setdefault(pod.spec.group.key, []).append(pod)
        return {key: sorted(pods, key=lambda p: (p.created, p.name)) for key, pods in found.items()}

    def is_member(self, pod: Pod) -> bool:
        """Whether the scheduler that it is meant for would place it with its gang."""
        if pod.node_name or not pod.spec.group:
            return False
        return self._view.framework_for(self.as_meant(pod)).profile.gangs

    def is_heard(self, pod: Pod) -> bool:
        """Whether the scheduler that it names would."""
        return self._view.framework_for(pod).profile.gangs

    def as_meant(self, pod: Pod) -> Pod:
        """Past its gates, and past a slip in its scheduler's name."""
        name, view = pod.spec.scheduler_name, self._view
        if name not in self._meant:
            known = {*self._schedulers, *schedulers_at_work(view)}
            self._meant[name] = scheduler_meant(name, view, known) or name
        if self._meant[name] == name and not pod.spec.gates:
            return pod
        return replace(pod, spec=replace(pod.spec, gates=(), scheduler_name=self._meant[name]))

    def group_meant(self, key: GroupKey) -> str | None:
        """For a gang with no terms: the gang whose name its label is likely a slip for."""
        groups = self._view.cluster.groups
        implied = (k for k, pods in self.labelled.items() if any(map(_has_a_minimum, pods)))
        names = {name for namespace, name in (*groups.declared, *implied) if namespace == key[0]}
        return next(iter(typos_for(key[1], names - {key[1]})), None)

    def awaited(self, gang: Gang, labelled: Sequence[Pod]) -> str:
        """To follow the gang's name. `labelled` are its pods with no node."""
        if gang.terms is None:
            return f"waits for its PodGroup{self._why_no_group(gang.key)}"
        if gang.terms.problem:
            return f"cannot start: {gang.terms.problem}"
        gated = [pod for pod in labelled if pod.spec.gates]
        parts = []
        if gated:
            gates = distinct(gate for pod in gated for gate in pod.spec.gates)
            parts.append(f"schedulingGates ({gates}) hold {_some(gated)}")
        if others := [pod for pod in labelled if not self.is_heard(pod)]:
            names = distinct(pod.spec.scheduler_name for pod in others)
            parts.append(f"the schedulerName of {_some(others)} is {names}")
        if strays := self.strays(gang.key):
            label = distinct(f"{GROUP_LABEL}={pod.labels[GROUP_LABEL]}" for pod in strays)
            parts.append(f"{label} on {_some(strays)} looks like a slip")
        present = f"{gang.settled + len(labelled):,} of {gang.min_member:,} exist"
        return f"waits for members: {present}" + (f", but {' and '.join(parts)}" if parts else "")

    def _why_no_group(self, key: GroupKey) -> str:
        if why := self._view.snapshot.unreadable.get("PodGroup"):
            return f", unless it has one that could not be read: {why}"
        declared = self._view.cluster.groups.declared
        if elsewhere := [namespace for namespace, name in declared if name == key[1]]:
            return f": there is one in {distinct(elsewhere)}, but it must be in {key[0]}"
        meant = self.group_meant(key)
        return ", which does not exist" + (f'. Did you mean "{meant}"?' if meant else "")

    def strays(self, key: GroupKey) -> list[Pod]:
        """The pods whose label is likely a slip for this gang's name."""
        declared = self._view.cluster.groups.declared
        near = (k for k in self.labelled if k[0] == key[0] and k != key and k not in declared)
        return [
            pod
            for other in near
            if typos_for(other[1], [key[1]]) and _differ_in_letters(other[1], key[1])
            for pod in self.labelled[other]
        ]


def _differ_in_letters(one: str, other: str) -> bool:
    """`run-1` and `run-2` are two gangs."""
    return [c for c in one if not c.isdigit()] != [c for c in other if not c.isdigit()]


def _has_a_minimum(pod: Pod) -> bool:
    return bool(pod.spec.group and pod.spec.group.min_member)


def _some(pods: Iterable[Pod]) -> str:
    names = [pod.name for pod in pods]
    return names[0] if len(names) == 1 else counted(len(names), "pod")
