"""Gangs: their terms, and which of their members are placed or have finished."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from scheduler.model.groups import FinishedMember, GroupKey, GroupRecord, Membership, PodGroup
from scheduler.model.kinds import ClusterObject
from scheduler.model.pod import Pod
from scheduler.state.pods import PodTable
from scheduler.state.vectors import Indexes

#: A label can hold a number too large for an array.
_LARGEST = 2**31 - 1


class GroupTable:
    def __init__(self, pods: PodTable) -> None:
        self.declared: dict[GroupKey, PodGroup] = {}
        #: The slots of each gang's placed pods.
        self.placed: dict[GroupKey, set[int]] = {}
        #: Their `minMember`, in the same order. Zero where nothing says that they need each other.
        self.minimums: dict[GroupKey, int] = {}
        self._pods = pods
        self._finished: dict[str, FinishedMember] = {}
        self._succeeded: Counter[tuple[GroupKey, str]] = Counter()

    def terms(self, membership: Membership) -> PodGroup | None:
        """A declared group outranks a pod's label. None while there is neither."""
        return self.declared.get(membership.key) or membership.implied_group()

    def staying(self, key: GroupKey) -> Indexes:
        """The slots of the placed members that are not on their way out."""
        columns, placed = self._pods.columns, self.placed.get(key, ())
        slots = np.fromiter(placed, np.intp, len(placed))
        return slots[np.isinf(columns.due[slots]) & ~columns.preempted[slots]]

    def members(self, key: GroupKey) -> list[Pod]:
        """Those that are staying."""
        return [self._pods.at(slot) for slot in np.sort(self.staying(key)).tolist()]

    def succeeded(self, memberships: Iterable[Membership]) -> int:
        """How many pods of these members' own runs have finished their work."""
        return sum(self._succeeded[run] for run in {(m.key, m.owner) for m in memberships})

    def resolve(self, record: ClusterObject, *, exists: bool) -> list[tuple[ClusterObject, bool]]:
        """The facts to apply for one from the watch, each with whether its object exists."""
        return [(record, exists)]

    def concerned_by(self, record: Pod | GroupRecord | None) -> list[GroupKey]:
        """The gangs that the record counts for."""
        match record:
            case Pod() if record.spec.group:
                return [record.spec.group.key]
            case FinishedMember():
                return [record.membership.key]
            case PodGroup():
                return [record.key]
        return []

    def set(self, record: GroupRecord, *, exists: bool) -> GroupRecord | None:
        """Add, replace or remove a record. Return what stood there before."""
        match record:
            case PodGroup():
                return self._set_group(record.key, record if exists else None)
            case FinishedMember():
                return self._set_finished(record.key, record if exists else None)
        return None

    def _set_group(self, key: GroupKey, group: PodGroup | None) -> PodGroup | None:
        old = self.declared.pop(key, None)
        if group:
            self.declared[key] = group
        if key in self.placed:
            self._note_minimum(key, min(self.placed[key]))
        return old

    def _set_finished(self, uid: str, member: FinishedMember | None) -> FinishedMember | None:
        old = self._finished.pop(uid, None)
        for each, change in ((old, -1), (member, +1)):
            if each and each.succeeded:
                run = each.membership.key, each.membership.owner
                self._succeeded[run] += change
                if not self._succeeded[run]:
                    del self._succeeded[run]
        if member:
            self._finished[uid] = member
        return old

    def add_pod(self, key: GroupKey, slot: int) -> None:
        self.placed.setdefault(key, set()).add(slot)
        self._note_minimum(key, slot)

    def remove_pod(self, key: GroupKey, slot: int) -> None:
        self.placed[key].remove(slot)
        if not self.placed[key]:
            del self.placed[key], self.minimums[key]

    def _note_minimum(self, key: GroupKey, slot: int) -> None:
        membership = self._pods.at(slot).spec.group
        terms = self.terms(membership) if membership else None
        self.minimums[key] = min(terms.min_member, _LARGEST) if terms else 0
