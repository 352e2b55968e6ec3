"""Gangs: their PodGroups, and which of their members are placed or have finished."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from scheduler.model import limits
from scheduler.model.groups import FinishedMember, GroupKey, GroupRecord, Job, Membership, PodGroup
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.state.cleanup import count_down, remove_nested
from scheduler.state.gang_keys import GangKeys
from scheduler.state.pods import PodTable
from scheduler.state.progress import GangProgress
from scheduler.state.vectors import Indexes

#: What a member counts as asking for if it has no terms, and if they cannot be read.
_UNSTATED, _UNREADABLE = 0, limits.MIN_MEMBER + 1


@dataclass(slots=True)
class _Minimums:
    """The `minMember` that each of one gang's placed pods asks for."""

    by_slot: dict[int, int] = field(default_factory=dict)
    counts: Counter[int] = field(default_factory=Counter)
    strictest: int = _UNSTATED

    def add(self, slot: int, minimum: int) -> None:
        self.by_slot[slot] = minimum
        self.counts[minimum] += 1
        self.strictest = max(self.strictest, minimum)

    def remove(self, slot: int) -> None:
        count_down(self.counts, self.by_slot.pop(slot))
        if self.strictest not in self.counts:
            self.strictest = max(self.counts, default=_UNSTATED)

    @property
    def needed(self) -> int:
        return len(self.by_slot) if self.strictest in (_UNSTATED, _UNREADABLE) else self.strictest


class GroupTable:
    """The declared PodGroups, and each gang's placed members."""

    def __init__(self, pods: PodTable) -> None:
        #: By namespace and name, which begin the key of each gang that they are for.
        self.declared: dict[GroupKey, PodGroup] = {}
        #: The slots of each gang's placed pods.
        self.placed: dict[GroupKey, set[int]] = {}
        #: Each gang's strictest `minMember`, in the same order, or its size while that is unknown.
        self.minimums: dict[GroupKey, int] = {}
        self.keys = GangKeys()
        self.progress = GangProgress()
        self._pods = pods
        #: By namespace and name, and then by gang.
        self._asked: dict[GroupKey, dict[GroupKey, _Minimums]] = {}

    def pod_group_of(self, membership: Membership) -> PodGroup | None:
        """Return a member's PodGroup: the declared one, or the one its label implies, or None."""
        return membership.terms(self.declared.get(membership.key.pod_group))

    def staying(self, key: GroupKey) -> Indexes:
        """Return the slots of a gang's placed members that are not terminating or preempted."""
        columns, placed = self._pods.columns, self.placed.get(key, ())
        slots = np.fromiter(placed, np.intp, len(placed))
        return slots[np.isinf(columns.due[slots]) & ~columns.preempted[slots]]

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
        if _min_member_of(old) != _min_member_of(group):
            for key in self._asked.get(name, ()):
                asked = self._asked[name][key] = _Minimums()
                for slot in self.placed[key]:
                    asked.add(slot, self._minimum_at(slot))
                self.minimums[key] = asked.needed
        return old

    def add_pod(self, key: GroupKey, slot: int) -> None:
        """Count a placed pod as a member of a gang."""
        if key not in self.placed:
            self.placed[key] = set()
            self._asked.setdefault(key.pod_group, {})[key] = _Minimums()
        self.placed[key].add(slot)
        asked = self._asked[key.pod_group][key]
        asked.add(slot, self._minimum_at(slot))
        self.minimums[key] = asked.needed

    def remove_pod(self, key: GroupKey, slot: int) -> None:
        """Undo `add_pod`."""
        asked = self._asked[key.pod_group][key]
        asked.remove(slot)
        self.minimums[key] = asked.needed
        remove_nested(self.placed, key, slot)
        if key not in self.placed:
            del self.minimums[key]
            remove_nested(self._asked, key.pod_group, key)

    def _minimum_at(self, slot: int) -> int:
        membership = self._pods.at(slot).spec.group
        assert membership
        # Only a profile that knows no gangs places a pod with another scheduler's mark.
        return 1 if membership.foreign else _min_member_of(self.pod_group_of(membership))


def _min_member_of(pod_group: PodGroup | None) -> int:
    if pod_group is None:
        return _UNSTATED
    return _UNREADABLE if pod_group.problem else max(1, pod_group.min_member)
