"""A pod that has waited long reserves room as a gang of one would."""

import math
from collections.abc import Collection
from typing import NamedTuple

from scheduler.engine.gangs.layout import Placer, finish
from scheduler.engine.gangs.queueing_hints import CloserToRoom
from scheduler.engine.gangs.reservation import NominationRequest
from scheduler.engine.gangs.reservation_search import (
    ReservationContext,
    reservation_for,
    retry_without_reservation,
)
from scheduler.engine.gangs.reservations import Reservations
from scheduler.engine.gangs.roles import roles_of
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.framework.queueing import EnqueueExtensions


class Holding(NamedTuple):
    """What reservations mean for a pod that does not fit and has nobody to evict."""

    #: Where room is reserved for it, if anywhere.
    node_name: str = ""
    #: To end its message.
    notice: str = ""
    retry_in: float = math.inf
    #: What else can wake it.
    causes: frozenset[EnqueueExtensions] = frozenset()


def reserve_alone(placer: Placer, reservations: Reservations, waiting: QueuedPodInfo) -> Holding:
    """With no `notice` unless it gets a reservation."""
    pod, cluster = waiting.pod, placer.cluster
    profile = (framework := placer.framework_for(pod)).profile
    args, born = profile.gang_args, pod.created or waiting.arrived
    if not (profile.gangs and args.reserve_for):
        return Holding()
    if (due_in := born + args.reserve_after - cluster.clock()) > 0:
        return Holding(retry_in=due_in)
    turns = reservations.turns_of(pod.uid, [pod])
    request = NominationRequest(
        pod.uid, pod.namespace, "pod", pod.name, framework, pod.spec.priority, born, 0.0,
        args.reserve_for,
    )  # fmt: skip
    if not turns.may_reserve(request):
        retry_in = turns.go_without(request, had_its_turn=False)
        return Holding(retry_in=retry_in)
    outlook = ReservationContext.of(turns.lapsed, profile, [pod], pod.spec.priority)
    nodes = _room_for(placer, waiting, turns.yielded_to(request, finishing=False), outlook)
    if not nodes:
        turns.go_without(request, had_its_turn=True)
        return Holding(retry_in=retry_without_reservation(cluster))
    if not turns.grant(request, [pod], nodes):
        return Holding()
    assert turns.current
    closer = CloserToRoom(cluster, turns.current.node_names)
    return Holding(
        nodes[pod.uid], turns.current.sentence_for_its_holder(), causes=frozenset([closer])
    )


def _room_for(
    placer: Placer, waiting: QueuedPodInfo, yielded: Collection[str], outlook: ReservationContext
) -> dict[str, str]:
    pod = waiting.pod
    held = {pod.uid: placer.cluster.nominations.node_of(pod.uid)}
    with placer.trial() as trial:
        for uid in (pod.uid, *yielded):
            trial.withdraw_nomination(uid)
        return finish(reservation_for(placer, finish(roles_of(placer, [pod])), 1, held, outlook))
