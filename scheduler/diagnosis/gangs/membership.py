"""Which pods with no node are in which gang, and what a gang that cannot be tried waits for."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from scheduler.diagnosis.gangs.conventions import mark_of, why_unread
from scheduler.diagnosis.gangs.words import lacking_members
from scheduler.diagnosis.holds import active_schedulers, intended_scheduler
from scheduler.diagnosis.typos import typos_for
from scheduler.engine.gangs.gang import Gang
from scheduler.model.groups import GroupKey, Job
from scheduler.model.pod import Pod
from scheduler.model.words import counted, distinct
from scheduler.snapshot.subject import Batch
from scheduler.snapshot.view import ClusterView
from scheduler.state.gang_keys import GangKeys


class GangMembership:
    """Works out which pods with no node are in which gang, allowing for gates and typos."""

    def __init__(self, view: ClusterView, schedulers: Mapping[str, bool]) -> None:
        self._view, self._schedulers = view, schedulers
        self._intended: dict[str, str] = {}

    @cached_property
    def labelled(self) -> dict[GroupKey, list[Pod]]:
        """The Pending pods with each gang's mark, whatever their scheduler, oldest first."""
        found: dict[GroupKey, list[Pod]] = {}
        for pod in self._view.pending:
            if pod.spec.group:
                found.setdefault(pod.spec.group.key, []).append(pod)
        return {key: sorted(pods, key=lambda p: (p.created, p.name)) for key, pods in found.items()}

    def waiting_with(self, pod: Pod, peers: Sequence[Batch]) -> list[Pod]:
        """Return the pods with no node that would be in the pod's gang once `peers` are created."""
        assert pod.spec.group
        groups = self._view.cluster.groups
        if not peers:
            return self.labelled.get(groups.keys.key_of(pod.spec.group), [])
        name, gone = (
            pod.spec.group.key.pod_group,
            {old.uid for batch in peers for old in batch.replaced},
        )
        named = groups.keys.named(name)
        present = [each for key in named for each in groups.members(key)]
        present += [each for key in named for each in self.labelled.get(key, ())]
        present = [each for each in present if each.uid not in gone]
        new = [each for batch in peers for each in batch.pods]

        keys, known = GangKeys(), groups.progress.jobs
        owners = {each.spec.group.owner for each in (*present, *new) if each.spec.group}
        jobs = [job_of(batch.pods, self._view.cluster.clock()) for batch in peers]
        jobs += (known[owner] for owner in owners if owner in known)
        for record in filter(None, (groups.declared.get(name), *jobs, *present, *new)):
            keys.observe(record, exists=True)
        key = keys.key_of(pod.spec.group)
        mates = [p for p in (*present, *new) if p.spec.group and keys.key_of(p.spec.group) == key]
        # The cluster knows the gang by the key that its present members have.
        key = next((p.spec.group.key for p in mates[:1] if p.spec.group and p in present), key)
        return [in_gang(each, key) for each in mates if not each.node_name]

    def is_member(self, pod: Pod) -> bool:
        """Return whether the scheduler that a pod is meant for would place it with a gang."""
        if pod.node_name or not pod.spec.group:
            return False
        return self._view.framework_for(self.as_intended(pod)).profile.gangs

    def is_seen_as_member(self, pod: Pod) -> bool:
        """Return whether the scheduler that the pod names, as it is spelt, knows gangs."""
        return self._view.framework_for(pod).profile.gangs

    def as_intended(self, pod: Pod) -> Pod:
        """Return the pod without its gates, and with any typo in `schedulerName` corrected."""
        name, view = pod.spec.scheduler_name, self._view
        if name not in self._intended:
            known = {*self._schedulers, *active_schedulers(view)}
            self._intended[name] = intended_scheduler(name, view, known) or name
        if self._intended[name] == name and not pod.spec.gates:
            return pod
        return replace(pod, spec=replace(pod.spec, gates=(), scheduler_name=self._intended[name]))

    def intended_group(self, key: GroupKey) -> str | None:
        """Return the gang whose name this one's is likely a typo for, if any."""
        groups = self._view.cluster.groups
        implied = (k for k, pods in self.labelled.items() if any(map(_has_a_minimum, pods)))
        names = set(names_near(key, (*groups.declared, *implied)))
        return next(iter(typos_for(key.name, names - {key.name})), None)

    def why_waiting(self, gang: Gang, labelled: Sequence[Pod]) -> str:
        """Return a clause to follow a waiting gang's name. `labelled` are its pods with no node."""
        if gang.pod_group is None:
            return f"waits for its PodGroup{self._why_no_group(gang.key)}"
        if gang.pod_group.problem:
            return f"cannot start: {gang.pod_group.problem}"
        gated = [pod for pod in labelled if pod.spec.gates]
        parts = []
        if gated:
            gates = distinct(gate for pod in gated for gate in pod.spec.gates)
            parts.append(f"schedulingGates ({gates}) hold {_some(gated)}")
        if others := [pod for pod in labelled if not self.is_seen_as_member(pod)]:
            names = distinct(pod.spec.scheduler_name for pod in others)
            parts.append(f"the schedulerName of {_some(others)} is {names}")
        if mislabelled := self.mislabelled(gang.key):
            label = distinct(str(mark_of(pod)) for pod in mislabelled)
            parts.append(f"{label} on {_some(mislabelled)} looks like a slip")
        present = f"{gang.placed_or_done + len(labelled):,} of {gang.min_member:,} exist"
        if gang.absent_tasks and not (gated or others):
            parts.append(f"it lacks {lacking_members(gang)}")
        return f"waits for members: {present}" + (f", but {' and '.join(parts)}" if parts else "")

    def _why_no_group(self, key: GroupKey) -> str:
        if why := why_unread(self._view.snapshot, key):
            return f", unless it has one that could not be read: {why}"
        namesakes = [each for each in self._view.cluster.groups.declared if each.name == key.name]
        if elsewhere := [other.namespace for other in namesakes if other.api == key.api]:
            return f": there is one in {distinct(elsewhere)}, but it must be in {key.namespace}"
        if apis := [other.api for other in namesakes if other.namespace == key.namespace]:
            return f": there is one of {distinct(apis)}, but the pods name one of {key.api}"
        meant = self.intended_group(key)
        return ", which does not exist" + (f'. Did you mean "{meant}"?' if meant else "")

    def mislabelled(self, key: GroupKey) -> list[Pod]:
        """Return the pods whose mark is likely a typo for this gang's name."""
        declared = self._view.cluster.groups.declared
        near = (
            k
            for k in self.labelled
            if _are_near(k, key) and k.name != key.name and k.pod_group not in declared
        )
        return [
            pod
            for other in near
            if typos_for(other[1], [key.name]) and _differ_in_letters(other[1], key.name)
            for pod in self.labelled[other]
            if mark_of(pod)
        ]


def names_near(key: GroupKey, others: Iterable[GroupKey]) -> list[str]:
    """Return the names among `others` that a pod of this gang could have meant."""
    return [other.name for other in others if _are_near(other, key)]


def _are_near(one: GroupKey, other: GroupKey) -> bool:
    """Return whether a pod can go from one gang to the other by a change of name alone."""
    return (one.namespace, one.api) == (other.namespace, other.api)


def in_gang(pod: Pod, key: GroupKey) -> Pod:
    """Return a member with another gang's key."""
    assert pod.spec.group
    if pod.spec.group.key == key:
        return pod
    return replace(pod, spec=replace(pod.spec, group=replace(pod.spec.group, key=key)))


def job_of(pods: Sequence[Pod], now: float) -> Job | None:
    """Return the record of a new Job that has just these pods, if they are a Job's and a gang's."""
    group = pods[0].spec.group if pods else None
    if not (group and group.job):
        return None
    return Job(group.owner, group.key.pod_group, len(pods), len(pods), created=now)


def _differ_in_letters(one: str, other: str) -> bool:
    """Whether more than their digits differ. `run-1` and `run-2` are two gangs."""
    return [c for c in one if not c.isdigit()] != [c for c in other if not c.isdigit()]


def _has_a_minimum(pod: Pod) -> bool:
    return bool(pod.spec.group and pod.spec.group.implied)


def _some(pods: Iterable[Pod]) -> str:
    names = [pod.name for pod in pods]
    return names[0] if len(names) == 1 else counted(len(names), "pod")
