"""A pod that has waited long reserves room as a gang of one would."""

import math
from typing import NamedTuple

from scheduler.engine.gangs.layout import Placer, finish
from scheduler.engine.gangs.nominations import RoomReservations
from scheduler.engine.gangs.queueing_hints import CloserToRoom
from scheduler.engine.gangs.reservation_search import (
    ReservationContext,
    reservation_for,
    retry_delay,
)
from scheduler.engine.gangs.roles import roles_of
from scheduler.engine.gangs.room_reservation import NominationRequest
from scheduler.engine.queue.queue import QueuedPodInfo
from scheduler.framework.queueing import EnqueueExtensions
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod


class SinglePodReservation(NamedTuple):
    """What reservations mean for a pod that is tried alone, and can neither fit nor preempt."""

    #: Where room is reserved for it, if anywhere.
    node_name: str = ""
    #: To end its message.
    notice: str = ""
    retry_in: float = math.inf
    #: What else can wake it.
    rejectors: frozenset[EnqueueExtensions] = frozenset()


def reserve_for_single_pod(
    placer: Placer, reservations: RoomReservations, info: QueuedPodInfo, pod: Pod
) -> SinglePodReservation:
    """Reserve room for a pod if it is old enough and it is its turn. Only then has it a notice.

    `pod` is its record as it was tried.
    """
    cluster = placer.cluster
    profile = (framework := placer.framework_for(pod)).profile
    args, since = profile.gang_args, pod.created or info.arrived
    if not (profile.gangs and args.reserve_for):
        return SinglePodReservation()
    if framework.teams.is_barred([pod]):
        reservations.withdraw(pod.uid, served=True)
        return SinglePodReservation()
    if (due_in := since + args.reserve_after - cluster.clock()) > 0:
        return SinglePodReservation(retry_in=due_in)
    # The next unit to come free goes to the team whose turn it is, and not to the oldest pod.
    if cluster.team_of(pod) and _lacks_just_one_unit(framework, pod):
        reservations.withdraw(pod.uid, served=True)
        return SinglePodReservation()
    nominations = reservations.nominations_for(pod.uid, [pod])
    who = pod.uid, pod.namespace, "pod", pod.name
    request = NominationRequest(
        *who, framework, cluster.standing(pod), since, 0.0, args.reserve_for
    )
    if not nominations.may_reserve(request):
        return SinglePodReservation(retry_in=nominations.skip(request, had_its_turn=False))
    context = ReservationContext.of(nominations.expired_on, profile, [pod], pod.spec.priority)
    held = {pod.uid: cluster.nominations.node_of(pod.uid)}
    yielded = nominations.yielded_to(request, finishing=False)
    with placer.trial() as trial:
        for uid in (pod.uid, *yielded):
            trial.withdraw_nomination(uid)
        roles = finish(roles_of(placer, [pod]))
        nodes = finish(reservation_for(placer, roles, 1, held, context)).nodes
    if not nodes:
        nominations.skip(request, had_its_turn=True)
        return SinglePodReservation(retry_in=retry_delay(cluster))
    if not nominations.grant(request, [pod], nodes):
        return SinglePodReservation()
    assert nominations.current
    closer = CloserToRoom(cluster, nominations.current.node_names)
    notice = nominations.current.message_for_holder()
    return SinglePodReservation(nodes[pod.uid], notice, rejectors=frozenset([closer]))


def _lacks_just_one_unit(framework: Framework, pod: Pod) -> bool:
    """Return whether a pod asks for one scarce unit, and some node has all else that it needs."""
    cluster, scarce, spec = framework.cluster, framework.scarce, pod.spec
    asked = [(name, amount) for name, amount in scarce.requests(pod) if scarce.is_scarce(name)]
    if [amount for _, amount in asked] != [1]:
        return False
    nodes = cluster.nodes.selected_by(spec) & ~cluster.nodes.repelling(spec.tolerations)
    nodes &= ~cluster.nodes.cordoned & (scarce.allocatable(asked[0][0]) > 0)
    for name, amount in framework.needs(pod):
        nodes &= scarce.is_scarce(name) or cluster.resources[name].free >= amount
    return bool(nodes.any())
