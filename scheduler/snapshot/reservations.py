"""The room that the running scheduler has reserved, worked out from what it says of its pods.

A reservation lives in the scheduler's memory. Its holder's condition names the nodes, and the
engine's own search says what is held on each.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from random import Random
from typing import NamedTuple

from scheduler.engine.cycle import Fits, run_cycle
from scheduler.engine.gangs.layout import Placer, finish
from scheduler.engine.gangs.reservation_search import ReservationContext, reservation_for
from scheduler.engine.gangs.roles import roles_of
from scheduler.engine.instructions import HOLDING, RESERVATION
from scheduler.engine.preemption.search import Plan
from scheduler.framework.runner import Framework
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.snapshot.entitlement import as_first_tried
from scheduler.snapshot.gang_decisions import GangDecider
from scheduler.state.cluster import Cluster
from scheduler.state.nominations import Purpose
from scheduler.state.trial import Trial
from scheduler.state.vectors import Indexes


class ReservedRoom(NamedTuple):
    """The room that the running scheduler keeps for one waiting gang or pod."""

    #: As in "gang default/train".
    holder: str
    #: The holder's pods that have no node, as entitled to a guarantee if they are.
    pods: Sequence[Pod]
    #: The node on which room is kept, by the UID of each pod that has some.
    nodes: dict[str, str]
    #: What the scheduler says of it: the nodes, the idle accelerators and the end.
    notice: str
    #: The gang, if `pods` only stand for followers that do not exist yet.
    for_followers_of: GroupKey | None = None

    def __str__(self) -> str:
        return f"the {self.holder} holds {self.notice}"

    def is_open_to(self, pod: Pod) -> bool:
        """Return whether it is followers' room, and the pod has the name of their gang."""
        key, group = self.for_followers_of, pod.spec.group
        return bool(key and group and key.pod_group == group.key.pod_group)

    def nominate(self, cluster: Cluster) -> None:
        """Hold the room in this cluster, by nominating the pods for their nodes."""
        for pod in self.pods:
            cluster.nominate(pod, self.nodes.get(pod.uid, ""), Purpose.RESERVATION)


def reservations_of(
    cluster: Cluster, framework_for: Callable[[Pod], Framework], pending: Iterable[Pod]
) -> Iterator[ReservedRoom]:
    """Yield the reservations of these pods, less any whose holder could start by now."""
    holders: dict[Hashable, list[Pod]] = {}
    for pod in pending:
        if reserved_for(pod):
            holders.setdefault(pod.spec.group.key if pod.spec.group else pod.uid, []).append(pod)
    for waiting in holders.values():
        first, notice = waiting[0], reserved_for(waiting[0])
        holder, needed = f"pod {first}", 1
        if first.spec.group:
            decision = GangDecider(cluster, framework_for).decide(waiting)
            if decision.state == "DoesNotFit":
                holder = f"gang {first.namespace}/{first.spec.group.key.name}"
                needed = decision.gang.missing
            elif decision.state != "Started":
                continue
        if needed == 1 and _could_start(framework_for(first), first):
            continue
        pods = as_first_tried(framework_for, waiting)
        placer = _PlacerOn(cluster, framework_for, _names_in(notice))
        elsewhere = dict.fromkeys(cluster.nodes.rows.keys() - placer.names, 0.0)
        priority = min(pod.spec.priority for pod in pods)
        outlook = ReservationContext.of(elsewhere, framework_for(first).profile, pods, priority)
        able = [pod for pod in pods if pod.entitled_to] or pods
        roles = finish(roles_of(placer, able))
        had = dict(zip((pod.uid for pod in pods), cycle(sorted(placer.names)), strict=False))
        if nodes := finish(reservation_for(placer, roles, needed, had, outlook)).nodes:
            yield ReservedRoom(holder, pods, nodes, notice)


def _could_start(framework: Framework, pod: Pod) -> bool:
    """Return whether a pod fits, or has victims within a guarantee, which may be a new one."""
    result = run_cycle(framework, pod, Random(0))
    return isinstance(result, Fits) or bool(result.entitled_to and isinstance(result.plan, Plan))


@contextmanager
def released(reservations: Iterable[ReservedRoom], cluster: Cluster) -> Iterator[None]:
    """Free the reserved room for a while."""
    with Trial(cluster) as trial:
        for uid in (uid for reservation in reservations for uid in reservation.nodes):
            trial.withdraw_nomination(uid)
        yield


class _PlacerOn(Placer):
    """A placer that prefers the named nodes, since the scheduler may have broken ties otherwise."""

    def __init__(
        self, cluster: Cluster, framework_for: Callable[[Pod], Framework], names: Collection[str]
    ) -> None:
        super().__init__(cluster, framework_for, Random(0))
        self.names = set(names)

    def tightest_of(self, pod: Pod, rows: Indexes) -> str:
        named = rows[self.cluster.nodes.named(self.names)[rows]]
        return super().tightest_of(pod, named if len(named) else rows)


def _names_in(notice: str) -> list[str]:
    """Return the nodes that a notice lists, which are the first ten."""
    return [each.partition(" ")[0] for each in notice.partition(", where ")[0].split(", ")]


def held_back_by(message: str) -> str:
    """Return what a failure message says of another's reservation, or "" if nothing."""
    return "" if _sentence(message, HOLDING) else _sentence(message, RESERVATION)


def reservation_against(pod: Pod) -> str | None:
    """Return why another's reservation holds a pod back, if its condition says that one does."""
    notice = held_back_by(pod.scheduled_condition.message) if pod.scheduled_condition else ""
    return f"held back by a reservation: {notice}" if notice else None


def held_back_from(node_names: Collection[str], reservations: Iterable[ReservedRoom]) -> str:
    """Return why a pod or gang does not get these nodes, on which it would otherwise fit."""
    near = (each for each in reservations if not set(node_names).isdisjoint(each.nodes.values()))
    return f"held back by a reservation: {next(near, 'room is kept for a waiting gang or pod')}"


def reserved_for(pod: Pod) -> str:
    """Return what a pod's condition says of room reserved for it or its gang, or ""."""
    return _sentence(pod.scheduled_condition.message, HOLDING) if pod.scheduled_condition else ""


def _sentence(message: str, opening: str) -> str:
    """Return the rest of the sentence that has this opening."""
    return message.partition(f". {opening}")[2].partition(". ")[0].rstrip(".")
