"""The teams, kept up to date as Queues, pods and nominations come and go."""

import math
from collections import Counter
from collections.abc import Hashable
from itertools import count
from typing import Any

import numpy as np

from scheduler.model.groups import PodGroup
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.selectors import EVERYTHING
from scheduler.plugins.accelerator_packing.supply import Supply
from scheduler.plugins.dynamic_resources.claims import AssumedClaim, ResourceClaim
from scheduler.plugins.dynamic_resources.devices import DeviceClass
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.plugins.quota.charges import Charges
from scheduler.plugins.quota.coverage import coverage_of
from scheduler.plugins.quota.pools import Reaches
from scheduler.plugins.quota.queues import ALL_OTHERS, SYSTEM_NAMESPACE, Owners, Queue, QueueChange
from scheduler.plugins.quota.team import Nominated, Placed, Team
from scheduler.state.changes import Change
from scheduler.state.cleanup import count_down, remove_nested
from scheduler.state.cluster import Cluster
from scheduler.state.label_index import PodQuery
from scheduler.state.nominations import Nomination, Purpose
from scheduler.state.table import Table
from scheduler.state.vectors import Indexes, Mask, padded


class QueueTable(Table):
    """The Queues, and a `Team` for each.

    A change to a Queue takes effect when teams are next asked for, so many cost no more than one.
    """

    records = (Queue,)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.queues: dict[str, Queue] = {}
        #: It changes with every change to the teams' terms, and is zero while there is no Queue.
        self.version = 0
        self._versions = count(1)
        #: Berth's pods that the watch does not show on a node, by UID.
        self.pending: dict[str, Pod] = {}
        #: By slot: the number of each placed pod's team, whether Berth placed it, and whether it
        #: was covered when its team was last walked.
        self.numbers: Indexes = np.zeros(0, np.intp)
        self.ours: Mask = np.zeros(0, np.bool_)
        self.covered: Mask = np.zeros(0, np.bool_)
        #: How many placed pods of all teams have each priority.
        self.priorities: Counter[float] = Counter()
        #: Each reader has a set here, to which the name of every team that changes is added.
        self._readers: dict[type, set[str]] = {}
        self._teams: dict[str, Team] = {}
        self._owners = Owners({})
        #: The same as teams, since every decision asks.
        self._by_namespace: dict[str, Team | None] = {SYSTEM_NAMESPACE: None}
        self._of_all_others: Team | None = None
        self._outdated = self._classes_changed = False

    def attach(self, cluster: Cluster) -> None:
        self.cluster, self._devices = cluster, cluster.table(DeviceTable)
        #: It knows the devices of every driver.
        self.supply = Supply(cluster, lambda _: True, lambda _: True)
        self.charges = Charges(self.cluster, self.supply)
        self.reaches = Reaches(self.nodes, self.supply)

    @property
    def teams(self) -> dict[str, Team]:
        """The teams by name."""
        if self._outdated:
            self._follow_queues()
        return self._teams

    @property
    def owners(self) -> Owners:
        """Which Queue each namespace is in."""
        if self._outdated:
            self._follow_queues()
        return self._owners

    def team(self, pod: Pod) -> Team | None:
        """Return the team for which one of Berth's pods is scheduled, or None."""
        if self._outdated:
            self._follow_queues()
        ours = pod.spec.scheduler_name in self.cluster.scheduler_names
        return self._by_namespace.get(pod.namespace, self._of_all_others) if ours else None

    def team_of(self, pod: Pod) -> str:
        return team.name if self.version and (team := self.team(pod)) else ""

    def is_served(self, resource: str) -> bool:
        """Return whether a DeviceClass serves a resource, whose devices need be on no node."""
        return resource in self._devices.serving

    def follow_changes(self, reader: object) -> set[str]:
        """Return the set that gets each changed team's name, for readers of one class to empty."""
        return self._readers.setdefault(type(reader), set(self._teams))

    def update_coverage(self, team: Team) -> None:
        """Bring up to date which of a team's pods are covered."""
        if team.changes == set() or not team.guaranteed:
            return
        found, before = coverage_of(team, self.cluster), team.covered
        team.covered = frozenset(pod.uid for job in found.covered for pod in job.pods)
        team.gangs_past_guarantee = frozenset(found.gangs_past_guarantee)
        firsts = (job.pods[0] for job in found.borrowing)
        team.lone_borrowers = frozenset(pod for pod in firsts if pod.ours and not pod.gang)
        team.changes = set()
        self.covered[self.pods.slots_of(team.placed.keys() & before)] = False
        self.covered[self.pods.slots_of(team.covered)] = True

    # What the cluster tells it.

    def set(self, record: Queue, *, exists: bool) -> Change | None:
        old, new = self.queues.pop(record.name, None), record if exists else None
        if new:
            self.queues[new.name] = new
        if old != new:
            self._terms_changed()
        if not self.queues:
            self._follow_queues()
        return QueueChange(old, new)

    def observe(self, change: Change) -> None:
        match change.new or change.old:
            case DeviceClass():
                self._classes_changed = True
                self._terms_changed()
            case ResourceClaim(namespace=namespace, name=name) | AssumedClaim((namespace, name)):
                if team := self._review_waiting(namespace):
                    users = self._devices.consumers_of((namespace, name))
                    self._charge_again(self.pods.slots_of(team.placed.keys() & users))
            case PodGroup(key=key):
                if team := self._review_waiting(key.namespace):
                    members = (
                        p for p in team.placed.values() if p.gang and p.gang.pod_group == key
                    )
                    self._charge_again(self.pods.slots_of(pod.uid for pod in members))
                    team.changes = None

    def set_node(self, row: int, old: Node | None, new: Node | None) -> None:
        if not self._teams or (old and new and old.labels == new.labels):
            return
        on_it = self.pods.columns.rows[: len(self.numbers)] == row
        self._charge_again(np.flatnonzero(on_it & (self.numbers > 0)).tolist())
        for name in {node.name for node in (old, new) if node}:
            for pod in self.cluster.nominations.on_node(name):
                self.count_nomination(pod.uid, self.cluster.nominations.by_uid[pod.uid])

    def count_pod(self, pod: Pod, slot: int, row: int, sign: int) -> None:
        if self._teams and (team := self._charged_for(pod.namespace)):
            self._set_placed(
                team, pod.uid, slot, self._placed(team, pod, slot) if sign > 0 else None
            )

    def refresh_pod(self, pod: Pod, slot: int) -> None:
        team = self._charged_for(pod.namespace) if self._teams else None
        if team and (old := team.placed.get(pod.uid)):
            started = math.inf if pod.started is None else pod.started
            if old.leaving != (pod.terminating or pod.preempted):
                self._charge_again([slot])
            elif old.started != started:
                team.set_start(old, started)
                self._changed(team)

    def count_nomination(self, uid: str, nomination: Nomination | None) -> None:
        if not self._teams or not (
            either := nomination or self.cluster.nominations.by_uid.get(uid)
        ):
            return
        if team := self._charged_for(either.pod.namespace):
            team.set_nominated(uid, self._nominated(team, nomination) if nomination else None)
            self._changed(team)

    def set_pending(self, uid: str, pod: Pod | None) -> None:
        old = self.pending.get(uid)
        if pod:
            self.pending[uid] = pod  # It keeps its place, which orders pods of one age.
        elif old:
            del self.pending[uid]
        if self._teams and not (old and pod and old.same_for_scheduling(pod)):
            for each, sign in ((old, -1), (pod, +1)):
                if each and (team := self._charged_for(each.namespace)):
                    self._count_waiting(team, each, sign)

    # The rest keeps the teams.

    def _charged_for(self, namespace: str) -> Team | None:
        return self._by_namespace.get(namespace, self._of_all_others)

    def _changed(self, team: Team) -> None:
        for changed in self._readers.values():
            changed.add(team.name)

    def _review_waiting(self, namespace: str) -> Team | None:
        if team := self._charged_for(namespace):
            team.waiting_version += 1
            self._changed(team)
        return team

    def _placed(self, team: Team, pod: Pod, slot: int) -> Placed:
        ours = pod.spec.scheduler_name in self.cluster.scheduler_names
        return Placed(
            ours,
            -float(self.pods.columns.priority[slot]),
            math.inf if pod.started is None else pod.started,
            pod.uid,
            team.pools.of(self.nodes.get(pod.node_name)),
            self.charges.of(pod),
            pod.spec.group.key if ours and pod.spec.group else None,
            pod.terminating or pod.preempted,
        )

    def _nominated(self, team: Team, nomination: Nomination) -> Nominated | None:
        pod, standing, purpose, _ = nomination
        if pod.spec.scheduler_name not in self.cluster.scheduler_names:
            return None
        return Nominated(
            standing.priority,
            standing.entitled or purpose is not Purpose.RESERVATION,
            team.pools.of(self.nodes.get(pod.node_name)),
            self.charges.of(pod),
            pod.node_name if standing.entitled and purpose is Purpose.PREEMPTION else "",
        )

    def _charge_again(self, slots: list[int]) -> None:
        for slot in slots:
            pod = self.pods.at(slot)
            team = self._charged_for(pod.namespace)
            if team and (placed := self._placed(team, pod, slot)) != team.placed.get(pod.uid):
                self._set_placed(team, pod.uid, slot, placed)

    def _set_placed(self, team: Team, uid: str, slot: int, new: Placed | None) -> None:
        for placed, sign in ((team.placed.get(uid), -1), (new, +1)):
            if placed:
                team.count_placed(placed, sign)
                count_down(self.priorities, -placed.minus_priority, -sign)
        self.grow_slots()
        self.numbers[slot] = team.number if new else 0
        self.ours[slot] = bool(new and new.ours)
        self.covered[slot] = bool(new and not new.leaving and uid in team.covered)
        self._changed(team)

    def grow_slots(self) -> None:
        """Make its arrays as long as the pods' own."""
        if len(self.numbers) < (size := len(self.pods.columns.rows)):
            self.numbers = padded(self.numbers, size)
            self.ours, self.covered = padded(self.ours, size), padded(self.covered, size)

    def _count_waiting(self, team: Team, pod: Pod, sign: int) -> None:
        if pod.spec.gates:
            return
        if sign > 0:
            team.waiting.setdefault(unit_of(pod), {})[pod.uid] = pod
        else:
            remove_nested(team.waiting, unit_of(pod), pod.uid)
        team.waiting_version += 1
        self._changed(team)

    def _terms_changed(self) -> None:
        self._outdated = True
        self.version = next(self._versions) if self.queues else 0

    def _follow_queues(self) -> None:
        """Make new teams for the Queues that changed, and move the namespaces whose team did."""
        before, owners = self._teams, self._owners
        if self._classes_changed:
            self.charges = Charges(self.cluster, self.supply)
        kept = (t for t in before.values() if self.queues.get(t.name) == t.queue)
        self._teams = {} if self._classes_changed else {team.name: team for team in kept}
        self._owners = Owners.of(self.queues)
        self._outdated = self._classes_changed = False
        taken = {team.number for team in self._teams.values()}
        numbers = (number for number in count(1) if number not in taken)
        for name in sorted(self.queues.keys() - self._teams.keys()):
            team = Team(self.queues[name], next(numbers), self.nodes, self.charges.name_of)
            self._teams[name] = team
        named = {namespace: self._teams[name] for namespace, name in self._owners.named.items()}
        self._by_namespace = {SYSTEM_NAMESPACE: None, **named}
        self._of_all_others = named.get(ALL_OTHERS)
        for changed in self._readers.values():
            changed.clear()
            changed.update(self._teams)

        nominations = self.cluster.nominations.by_uid.values()
        waiting = {pod.namespace for pod in (*self.pending.values(), *(n.pod for n in nominations))}
        moves: dict[str, tuple[Team | None, Team | None]] = {}
        for namespace in waiting.union(self.pods.namespaces()):
            old, new = before.get(owners.queue_of(namespace)), self._charged_for(namespace)
            if old is not new:
                moves[namespace] = old, new
        if moves:
            self._move(moves)
        for changed in self._readers.values():
            changed.intersection_update(self._teams)

    def _move(self, moves: dict[str, tuple[Team | None, Team | None]]) -> None:
        """Move namespaces' pods from one team, or none, to another."""
        for slot in self.pods.find(PodQuery(EVERYTHING, frozenset(moves))).tolist():
            old, new = moves[(pod := self.pods.at(slot)).namespace]
            if old:
                self._set_placed(old, pod.uid, slot, None)
            if new:
                self._set_placed(new, pod.uid, slot, self._placed(new, pod, slot))
        for uid, nomination in self.cluster.nominations.by_uid.items():
            old, new = moves.get(nomination.pod.namespace, (None, None))
            if old:
                old.set_nominated(uid, None)
            if new:
                new.set_nominated(uid, self._nominated(new, nomination))
        for pod in self.pending.values():
            for team, sign in zip(moves.get(pod.namespace, ()), (-1, +1), strict=False):
                if team:
                    self._count_waiting(team, pod, sign)


def unit_of(pod: Pod) -> Hashable:
    """Return the key of a pod's gang, or else its UID."""
    return pod.spec.group.key if pod.spec.group else pod.uid
