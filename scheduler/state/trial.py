"""Tentative changes to the cluster, for questions of the form "what if?"."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.state.changes import Change
from scheduler.state.cluster import Cluster
from scheduler.state.nominations import NominationTable, Purpose

_Step = Callable[[], object]


class Trial:
    """Changes to the cluster that wake no pod, and are undone when `with` ends. Trials nest."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._undo: list[_Step] = []
        self._redo: list[_Step] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.rewind()
        self._redo.clear()  # Its steps refer to this trial, which would then await the collector.

    def rewind(self) -> None:
        """Undo its changes for now, so that the cluster can be used and changed."""
        while self._undo:
            self._undo.pop()()

    def replay(self) -> None:
        """After `rewind`, make the same changes to the cluster as it is now."""
        steps, self._redo = self._redo, []
        for step in steps:
            step()

    def update(self, record: ClusterObject) -> None:
        """Add or replace an object."""
        self._redo.append(partial(self.update, record))
        self._remember(record, self._cluster.update(record))
        self._set_evicted(record, evicted=False)

    def delete(self, record: ClusterObject) -> None:
        """Delete an object. A pod frees all that it would, once the controllers had seen it go."""
        self._redo.append(partial(self.delete, record))
        self._remember(record, self._cluster.delete(record))
        self._set_evicted(record, evicted=True)

    def withdraw_nomination(self, uid: str) -> None:
        """Free the room that is held for a pod, if any is."""
        nominations = self._cluster.nominations
        if nomination := nominations.by_uid.get(uid):
            self._redo.append(partial(self.withdraw_nomination, uid))
            if objects := nominations.objects.get(uid):
                self._undo.append(partial(nominations.objects.update, {uid: objects}))
            self._cluster.nominate(nomination.pod, "")
            self._undo.append(partial(self._cluster.set_nomination, uid, nomination))

    def clear_way_for(self, uids: Iterable[str]) -> None:
        """Withdraw the nominations that must not keep these pods from where they have preempted.

        Those are reservations, the outranked, and other teams' borrowers. An entitled replacement
        of a victim passes them all, so its preemptor would lose the room and evict without end.
        """
        nominations = self._cluster.nominations
        held = filter(None, map(nominations.by_uid.get, own := list(uids)))
        on = {
            each.pod.node_name: each.standing for each in held if each.purpose is Purpose.PREEMPTION
        }
        others = {pod.uid for name in on for pod in nominations.on_node(name)}.difference(own)
        for pod, standing, purpose, _ in [nominations.by_uid[uid] for uid in sorted(others)]:
            own_standing = on[pod.node_name]
            teams = {standing.team, own_standing.team} - {""}
            yields = purpose is Purpose.RESERVATION or (len(teams) > 1 and not standing.entitled)
            if yields or not standing.holds_against(own_standing):
                self.withdraw_nomination(pod.uid)

    def withdraw_all_nominations(self) -> None:
        """Free all held room, in constant time. Add no node in the same trial."""
        cluster = self._cluster
        self._redo.append(self.withdraw_all_nominations)
        self._undo.append(partial(setattr, cluster, "nominations", cluster.nominations))
        cluster.nominations = NominationTable()

    def evict(self, victim: Pod) -> None:
        """Delete a pod, at the cost of its disruption budgets."""
        self._charge(victim.uid)
        self.delete(victim)

    def free_lingering(self) -> bool:
        """Free what controllers are about to, for pods that are gone. Return if there is any."""
        self._redo.append(self.free_lingering)
        pods = [pod for table in self._cluster.tables for pod in table.lingering()]
        for pod in pods:
            self._set_evicted(pod, evicted=True)
        return bool(pods)

    def add_nominated(self, nominees: Iterable[Pod]) -> None:
        """Put nominated pods on their nodes."""
        for nominee in nominees:
            self.update(nominee)
            self.withdraw_nomination(nominee.uid)

    def _set_evicted(self, record: ClusterObject, *, evicted: bool) -> None:
        if isinstance(record, Pod) and self._cluster.set_evicted(record, evicted=evicted):
            self._undo.append(partial(self._cluster.set_evicted, record, evicted=not evicted))

    def _charge(self, uid: str) -> None:
        budgets, victim = self._cluster.budgets, self._cluster.pods.get(uid)
        if victim and not (victim.preempted or victim.terminating):
            self._redo.append(partial(self._charge, uid))
            budgets.charge(victim, self._cluster.clock())
            self._undo.append(partial(budgets.refund, victim))

    def _remember(self, record: ClusterObject, change: Change | None) -> None:
        if change is None:
            return
        if change.old is None:
            self._undo.append(partial(self._cluster.delete, record))
        else:
            self._undo.append(partial(self._cluster.update, change.old))
