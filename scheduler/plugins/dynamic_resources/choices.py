"""What each of a pod's claims gets on the node that was chosen for it."""

from typing import NamedTuple

from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.allocation import allocation_json, allocation_record
from scheduler.plugins.dynamic_resources.allocator import Overlay
from scheduler.plugins.dynamic_resources.claims import Allocation, AssumedClaim
from scheduler.plugins.dynamic_resources.demand import Demands
from scheduler.plugins.dynamic_resources.extended import ExtendedClaim, extended_claim_name


class Choice(NamedTuple):
    """One claim's devices."""

    hold: AssumedClaim
    #: For the claim that serves the pod's extended resources.
    extended: ExtendedClaim | None = None


def choose(demands: Demands, pod: Pod, row: int, overlay: Overlay) -> tuple[list[Choice], str]:
    """Return the choices, and why they cannot be written, or "".

    A gang that reserves room puts its members where they do not fit yet. Such a member's choice
    only holds what it waits for, so that the next member looks elsewhere.
    """
    table, cluster, demand = demands.table, demands.cluster, demands.of(pod)
    node_name = cluster.nodes.by_row[row].name
    choices = [
        Choice(AssumedClaim(claim.key, claim.uid, pod.uid, allocation, table.unwritten(claim.key)))
        for claim, allocation in demand.allocated
    ]
    if (wanted := demand.on(row)) is None:
        return choices, "a device class was deleted"
    extended_key = pod.namespace, extended_claim_name(pod)[1] if wanted.extended else ""
    if wanted.adopted:
        hold = AssumedClaim(extended_key, "", pod.uid, wanted.adopted[1])
        choices.append(Choice(hold, wanted.extended))
    if not wanted.specs:
        return choices, ""
    allocator, topology = wanted.allocator, table.inventory.topology()
    node = allocator.node(topology, row, overlay)
    # The filters may have been asked without some nominees, such as the pod's own gang.
    if (picks := allocator.allocate(node)) is None and overlay:
        picks = allocator.allocate(allocator.node(topology, row, {}))
    if picks is None:
        awaited = Allocation(tuple(allocator.holds(node)))
        hold = AssumedClaim(("", pod.uid), "", pod.uid, awaited)
        return [*choices, Choice(hold)], f"node {node_name} no longer has the devices"
    targets = [
        *((claim.key, claim.uid, None) for claim in wanted.claims),
        (extended_key, "", wanted.extended),
    ]
    for place, (spec, (key, uid, extended)) in enumerate(zip(wanted.specs, targets, strict=False)):
        own = [pick for pick in picks if pick.option.claim == place]
        seed, now = uid or pod.uid, cluster.clock()
        written = allocation_json(spec, own, table.classes, node_name, seed=seed, now=now)
        hold = AssumedClaim(key, uid, pod.uid, allocation_record(written), written)
        choices.append(Choice(hold, extended))
    return choices, ""
