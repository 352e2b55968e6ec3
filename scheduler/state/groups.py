"""Gangs: their terms, and which of their members are placed or have finished."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from scheduler.model import limits
from scheduler.model.groups import (
    FinishedMember,
    GroupKey,
    GroupRecord,
    Job,
    Membership,
    PodGroup,
)
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.state.gang_keys import GangKeys, count_down
from scheduler.state.pods import PodTable
from scheduler.state.progress import Progress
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
    def __init__(self, pods: PodTable) -> None:
        #: By namespace and name, which begin the key of each gang that they are for.
        self.declared: dict[GroupKey, PodGroup] = {}
        #: The slots of each gang's placed pods.
        self.placed: dict[GroupKey, set[int]] = {}
        #: Their strictest `minMember`, in the same order. All of them, while that is not known.
        self.minimums: dict[GroupKey, int] = {}
        self.keys = GangKeys()
        self.progress = Progress()
        self._pods = pods
        #: By namespace and name, and then by gang.
        self._asked: dict[GroupKey, dict[GroupKey, _Minimums]] = {}

    def pod_group_of(self, membership: Membership) -> PodGroup | None:
        """A declared group outranks a pod's label. None while there is neither."""
        return membership.terms(self.declared.get(membership.key[:2]))

    def staying(self, key: GroupKey) -> Indexes:
        """The slots of the placed members that are not on their way out."""
        columns, placed = self._pods.columns, self.placed.get(key, ())
        slots = np.fromiter(placed, np.intp, len(placed))
        return slots[np.isinf(columns.due[slots]) & ~columns.preempted[slots]]

    def members(self, key: GroupKey) -> list[Pod]:
        """Those that are staying."""
        return [self._pods.at(slot) for slot in np.sort(self.staying(key)).tolist()]

    def succeeded(self, memberships: Collection[Membership]) -> int:
        """Return how many members have done their part in the run that these of one gang are of."""
        name = next((membership.key[:2] for membership in memberships), ())
        return self.progress.done(memberships, self.declared.get(name))

    def resolve(self, record: ClusterObject, *, exists: bool) -> list[tuple[ClusterObject, bool]]:
        """The facts to apply for one from the watch, each with whether its object exists.

        A pod gets the key of the gang that it is in, and pods whose gang it changes come again.
        If those are many, the rest are to be had from `keys.moved`.
        """
        if not self.keys.observe(record, exists=exists):
            return [(record, exists)]
        if isinstance(record, Pod):
            record = self.keys.keyed(record)
        others = (pod for pod in self.keys.moved() if pod != record)
        return [(record, exists), *((pod, True) for pod in others)]

    def concerned_by(self, record: Pod | GroupRecord | None) -> list[GroupKey]:
        """The gangs that the record counts for."""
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
        """Add, replace or remove a record. Return what stood there before."""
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
        if _asks_for(old) != _asks_for(group):
            for key in self._asked.get(name, ()):
                asked = self._asked[name][key] = _Minimums()
                for slot in self.placed[key]:
                    asked.add(slot, self._minimum_at(slot))
                self.minimums[key] = asked.needed
        return old

    def add_pod(self, key: GroupKey, slot: int) -> None:
        if key not in self.placed:
            self.placed[key] = set()
            self._asked.setdefault(key[:2], {})[key] = _Minimums()
        self.placed[key].add(slot)
        asked = self._asked[key[:2]][key]
        asked.add(slot, self._minimum_at(slot))
        self.minimums[key] = asked.needed

    def remove_pod(self, key: GroupKey, slot: int) -> None:
        gangs = self._asked[key[:2]]
        self.placed[key].remove(slot)
        gangs[key].remove(slot)
        self.minimums[key] = gangs[key].needed
        if not self.placed[key]:
            del self.placed[key], self.minimums[key], gangs[key]
            if not gangs:
                del self._asked[key[:2]]

    def _minimum_at(self, slot: int) -> int:
        membership = self._pods.at(slot).spec.group
        assert membership
        # Only a profile that knows no gangs places a pod with another scheduler's mark.
        return 1 if membership.foreign else _asks_for(self.pod_group_of(membership))


def _asks_for(terms: PodGroup | None) -> int:
    if terms is None:
        return _UNSTATED
    return _UNREADABLE if terms.problem else max(1, terms.min_member)
