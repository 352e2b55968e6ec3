"""Gangs: their PodGroups, and which of their members are placed or have finished."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from scheduler.model import limits
from scheduler.model.groups import (
    Disruption,
    FinishedMember,
    GroupKey,
    GroupRecord,
    Job,
    Membership,
    PodGroup,
)
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.model.topology import Topology
from scheduler.state.cleanup import count_down, remove_nested
from scheduler.state.gang_keys import GangKeys
from scheduler.state.pods import PodTable
from scheduler.state.progress import GangProgress
from scheduler.state.vectors import Indexes

#: What a member counts as asking for if it has no terms, and if they cannot be read.
_UNSTATED, _UNREADABLE = 0, limits.MIN_MEMBER + 1


@dataclass(slots=True)
class _PlacedTerms:
    """The `minMember` and the disruption mode that each of one gang's placed pods asks for."""

    by_slot: dict[int, tuple[int, Disruption]] = field(default_factory=dict)
    minimums: Counter[int] = field(default_factory=Counter)
    modes: Counter[Disruption] = field(default_factory=Counter)
    strictest: int = _UNSTATED

    def add(self, slot: int, minimum: int, mode: Disruption) -> None:
        self.by_slot[slot] = minimum, mode
        self.minimums[minimum] += 1
        self.modes[mode] += 1
        self.strictest = max(self.strictest, minimum)

    def remove(self, slot: int) -> None:
        minimum, mode = self.by_slot.pop(slot)
        count_down(self.minimums, minimum)
        count_down(self.modes, mode)
        if self.strictest not in self.minimums:
            self.strictest = max(self.minimums, default=_UNSTATED)

    @property
    def needed(self) -> int:
        return len(self.by_slot) if self.strictest in (_UNSTATED, _UNREADABLE) else self.strictest

    @property
    def kept(self) -> int:
        if Disruption.ALL in self.modes:
            return len(self.by_slot) + 1
        return self.needed if Disruption.MINIMUM in self.modes else 0


class GroupTable:
    """The declared PodGroups, and each gang's placed members."""

    def __init__(self, pods: PodTable) -> None:
        #: By their key, which begins that of each gang that they are for.
        self.declared: dict[GroupKey, PodGroup] = {}
        #: The slots of each gang's placed pods.
        self.placed: dict[GroupKey, set[int]] = {}
        #: Each gang's strictest `minMember`, in the same order, or its size while that is unknown.
        self.minimums: dict[GroupKey, int] = {}
        #: Likewise, how many must be left after an eviction, or else the rest go too.
        self.kept: dict[GroupKey, int] = {}
        #: The slots of the placed pods that have each rule about domains, by gang and rule.
        self.pod_sets: dict[tuple[GroupKey, Topology], set[int]] = {}
        self.keys = GangKeys()
        self.progress = GangProgress()
        self._pods = pods
        #: By the key of their PodGroup, and then by gang.
        self._terms: dict[GroupKey, dict[GroupKey, _PlacedTerms]] = {}
        self._tasks: dict[tuple[GroupKey, str], set[int]] = {}

    def pod_group_of(self, membership: Membership) -> PodGroup | None:
        """Return a member's PodGroup: the declared one, or the one its label implies, or None."""
        return membership.terms(self.declared.get(membership.key.pod_group))

    def staying(self, key: GroupKey, having: Topology | None = None) -> Indexes:
        """Return the slots of a gang's placed members that are not terminating or preempted.

        `having` narrows them to one pod set.
        """
        placed = self.pod_sets.get((key, having)) if having else self.placed.get(key)
        return self._staying(placed or ())

    def tasks(self, key: GroupKey) -> Iterator[tuple[str, int, Indexes]]:
        """Yield each task in a gang's `minTaskMember`, with its minimum and who is staying."""
        declared = self.declared.get(key.pod_group)
        for task, minimum in declared.min_task_member if declared else ():
            yield task, minimum, self._staying(self._tasks.get((key, task), ()))

    def needed_by_tasks(self, key: GroupKey) -> list[int]:
        """Return the slots of the most important members that fill a gang's `minTaskMember`.

        Ties go by UID, so that every leader finds the same.
        """
        columns, needed = self._pods.columns, []
        for _, minimum, slots in self.tasks(key):
            uids = np.array([self._pods.at(slot).uid for slot in slots.tolist()], np.str_)
            order = np.lexsort([uids, columns.started[slots], -columns.priority[slots]])
            needed += slots[order[:minimum]].tolist()
        return needed

    def lacking_tasks(self, memberships: Collection[Membership]) -> dict[str, int]:
        """Return by task how many members the gang of these lacks for its `minTaskMember`."""
        key, lacking = next(iter(memberships)).key, {}
        for task, minimum, staying in self.tasks(key):
            if (count := minimum - len(staying) - self.progress.done_of(task, memberships)) > 0:
                lacking[task] = count
        return lacking

    def is_broken_without(self, key: GroupKey, victims: Sequence[Pod] = ()) -> bool:
        """Return whether a gang's other members must go too if these, which are staying, do."""
        if len(self.staying(key)) - len(victims) < self.kept[key]:
            return True
        lost = Counter(pod.spec.group.task for pod in victims if pod.spec.group)
        return any(
            len(staying) - lost[task] < minimum
            for task, minimum, staying in self.tasks(key)
            if lost[task] or not victims
        )

    def members(self, key: GroupKey) -> list[Pod]:
        """Return the pods in the slots that `staying` gives."""
        return [self._pods.at(slot) for slot in np.sort(self.staying(key)).tolist()]

    def succeeded(self, memberships: Collection[Membership]) -> int:
        """Return how many members have succeeded in the run that these, of one gang, belong to."""
        name = next((membership.key.pod_group for membership in memberships), None)
        return self.progress.done(memberships, self.declared.get(name)) if name else 0

    def resolve(self, record: ClusterObject, *, exists: bool) -> list[tuple[ClusterObject, bool]]:
        """Return the records to apply for one from a watch, each with whether its object exists.

        A pod gets the key of the gang that it is in, and pods whose gang it changes come again.
        If those are many, the rest are to be had from `keys.moved`.
        """
        if not self.keys.observe(record, exists=exists):
            return [(record, exists)]
        if isinstance(record, Pod):
            record = self.keys.keyed(record)
        others = (pod for pod in self.keys.moved() if pod != record)
        return [(record, exists), *((pod, True) for pod in others)]

    def gangs_of(self, record: Pod | GroupRecord | None) -> list[GroupKey]:
        """Return the keys of the gangs that a record counts for."""
        match record:
            case Pod() if record.spec.group:
                return [record.spec.group.key]
            case FinishedMember():
                return [self.keys.key_of(record.membership)]
            case PodGroup():
                return self.keys.named(record.key)
            case Job():
                return self.keys.of_job(record.uid) + ([record.group] if record.group else [])
        return []

    def set(self, record: GroupRecord, *, exists: bool) -> GroupRecord | None:
        """Add, replace or delete a record, and return the previous one."""
        match record:
            case PodGroup():
                return self._set_group(record.key, record if exists else None)
            case FinishedMember():
                return self.progress.set_finished(record.key, record if exists else None)
            case Job():
                return self.progress.set_job(record.key, record if exists else None)

    def _set_group(self, name: GroupKey, group: PodGroup | None) -> PodGroup | None:
        old = self.declared.pop(name, None)
        if group:
            self.declared[name] = group
        for key, terms in self._terms.get(name, {}).items() if old != group else ():
            for slot in self.placed[key]:
                terms.remove(slot)
                self._count(key, slot)
        return old

    def add_pod(self, member: Membership, slot: int) -> None:
        """Count a placed pod as a member of its gang."""
        if (key := member.key) not in self.placed:
            self.placed[key] = set()
            self._terms.setdefault(key.pod_group, {})[key] = _PlacedTerms()
        self.placed[key].add(slot)
        for topology in member.topologies:
            self.pod_sets.setdefault((key, topology), set()).add(slot)
        if member.task:
            self._tasks.setdefault((key, member.task), set()).add(slot)
        self._count(key, slot)

    def remove_pod(self, member: Membership, slot: int) -> None:
        """Undo `add_pod`."""
        terms = self._terms[(key := member.key).pod_group][key]
        terms.remove(slot)
        self.minimums[key], self.kept[key] = terms.needed, terms.kept
        remove_nested(self.placed, key, slot)
        for topology in member.topologies:
            remove_nested(self.pod_sets, (key, topology), slot)
        if member.task:
            remove_nested(self._tasks, (key, member.task), slot)
        if key not in self.placed:
            del self.minimums[key], self.kept[key]
            remove_nested(self._terms, key.pod_group, key)

    def _count(self, key: GroupKey, slot: int) -> None:
        """Count what a placed member asks for, and give it the priority that it has as a victim."""
        spec, terms = self._pods.at(slot).spec, self._terms[key.pod_group][key]
        assert spec.group
        group = self.pod_group_of(spec.group)
        # Only a profile that knows no gangs places a pod with another scheduler's mark.
        minimum = 1 if spec.group.foreign else _min_member_of(group)
        terms.add(slot, minimum, group.disruption if group else Disruption.MINIMUM)
        self.minimums[key], self.kept[key] = terms.needed, terms.kept
        priority = group.priority if group else None
        self._pods.columns.set_priority(slot, spec.priority if priority is None else priority)

    def _staying(self, placed: Collection[int]) -> Indexes:
        columns, slots = self._pods.columns, np.fromiter(placed, np.intp, len(placed))
        return slots[np.isinf(columns.due[slots]) & ~columns.preempted[slots]]


def _min_member_of(pod_group: PodGroup | None) -> int:
    if pod_group is None:
        return _UNSTATED
    return _UNREADABLE if pod_group.problem else max(1, pod_group.min_member)
