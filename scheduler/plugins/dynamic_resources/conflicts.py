"""Devices that are given out twice, which the API server allows and a second allocator causes."""

from collections import defaultdict
from typing import NamedTuple

from scheduler.plugins.dynamic_resources.claims import ResourceClaim, Result
from scheduler.plugins.dynamic_resources.devices import DeviceId
from scheduler.plugins.dynamic_resources.inventory import Inventory
from scheduler.plugins.dynamic_resources.table import DeviceTable


class Conflict(NamedTuple):
    """A device of which claims hold more than there is."""

    device: DeviceId
    claims: tuple[ResourceClaim, ...]


def overbooked(inventory: Inventory, result: Result) -> bool:
    """Return whether a result that is counted holds what others hold too, or more than is left."""
    offer = None if result.admin_access else inventory.offer(result.device)
    return offer is not None and offer.part.is_overbooked(offer)


def conflicts(table: DeviceTable) -> list[Conflict]:
    """Return the devices that stored claims have overbooked, in order."""
    if not table.inventory.has_overbooked_parts():
        return []
    claims: defaultdict[DeviceId, list[ResourceClaim]] = defaultdict(list)
    for claim in table.claims.values():
        if claim.allocation and claim.key not in table.vacated:
            for result in claim.allocation.results:
                if overbooked(table.inventory, result):
                    claims[result.device].append(claim)
    return [Conflict(device, tuple(claims[device])) for device in sorted(claims)]
