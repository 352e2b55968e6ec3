"""The JSON that Berth writes into a claim: an allocation, and a spec for extended resources."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from scheduler.model import wire
from scheduler.model.quantity import BINARY_SUFFIXES
from scheduler.model.words import rfc3339
from scheduler.plugins.dynamic_resources import wire_devices
from scheduler.plugins.dynamic_resources.claims import Allocation, ClaimSpec, Request
from scheduler.plugins.dynamic_resources.devices import Config, DeviceClass
from scheduler.plugins.dynamic_resources.search import Pick

Json = dict[str, Any]


def allocation_json(
    spec: ClaimSpec,
    picks: Sequence[Pick],
    classes: Mapping[str, DeviceClass],
    node_name: str,
    *,
    seed: str,
    now: float,
) -> Json:
    """Return one claim's `status.allocation`. `seed` tells the claim's shares from all others."""
    chosen = list(dict.fromkeys(pick.option.request for pick in picks))
    of_class: dict[str, tuple[str, ...]] = {}
    for request in chosen:
        of_class[request.device_class] = *of_class.get(request.device_class, ()), request.name
    config = [
        _config("FromClass", Config(requests, each.opaque))
        for name, requests in of_class.items()
        for each in classes[name].config
    ]
    config += (
        _config("FromClaim", each)
        for each in spec.config
        if not each.requests or any(request.is_among(each.requests) for request in chosen)
    )
    devices = {"results": [_result(pick, seed) for pick in picks], "config": config}
    allocation: Json = {
        "devices": _filled(devices),
        "nodeSelector": _node_selector(picks, node_name),
    }
    if any(pick.offer.device.binding_conditions for pick in picks):
        allocation["allocationTimestamp"] = rfc3339(now)
    return {"devices": {}} | _filled(allocation)


def allocation_record(allocation: Json) -> Allocation:
    """Return the record that the watch will bring for this JSON."""
    return Allocation.of(msgspec.convert(allocation, wire_devices.Allocation))


def spec_json(spec: ClaimSpec) -> Json:
    """Return the spec of a claim that asks for nothing but so many devices of some classes."""
    return {"devices": {"requests": [_request(each) for (each,) in spec.requests]}}


def quantity(thousandths: int) -> str:
    """Return an amount as a quantity, exactly."""
    whole, rest = divmod(thousandths, 1000)
    for suffix, size in BINARY_SUFFIXES if whole % 1000 else ():
        if not rest and whole % size == 0:
            return f"{whole // size}{suffix}"
    return f"{thousandths}m" if rest else str(whole)


def _request(request: Request) -> Json:
    exactly = {"deviceClassName": request.device_class, "count": request.count}
    return {"name": request.name, "exactly": exactly | {"allocationMode": "ExactCount"}}


def _result(pick: Pick, seed: str) -> Json:
    request, device = pick.option.request, pick.offer.device
    result = {
        "request": request.name,
        "driver": device.driver,
        "pool": pick.offer.id.pool,
        "device": device.name,
        "adminAccess": request.admin_access,
        "tolerations": msgspec.to_builtins(list(request.tolerations)),
        "bindingConditions": list(device.binding_conditions),
        "bindingFailureConditions": list(device.binding_failure_conditions),
    }
    if device.allow_multiple_allocations:
        share = uuid.uuid5(uuid.NAMESPACE_URL, f"{seed}/{request.name}/{pick.offer.id}")
        consumed = {device.capacities[name].spelling: quantity(n) for name, n in pick.share}
        result |= {"shareID": str(share), "consumedCapacity": consumed}
    return _filled(result)


def _config(source: str, config: Config) -> Json:
    opaque = msgspec.json.decode(config.opaque)
    return _filled({"source": source, "requests": list(config.requests), "opaque": opaque})


def _node_selector(picks: Sequence[Pick], node_name: str) -> Json | None:
    devices = [pick.offer.device for pick in picks]
    terms = [each.access.selector.node_selector_terms for each in devices if each.access.selector]
    # The API server allows a device one term. Several, from a file, could not be joined.
    if any(d.access.name or d.binds_to_node for d in devices) or any(
        len(t or ()) != 1 for t in terms
    ):
        named = wire.Expression("metadata.name", "In", (node_name,))
        joined = wire.NodeSelectorTerm(match_fields=(named,))
    else:
        joined = wire.NodeSelectorTerm(
            tuple(
                dict.fromkeys(e for each in terms for t in each or () for e in t.match_expressions)
            ),
            tuple(dict.fromkeys(e for each in terms for t in each or () for e in t.match_fields)),
        )
    term = _filled(msgspec.json.decode(msgspec.json.encode(joined)))
    return {"nodeSelectorTerms": [term]} if term else None


def _filled(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value}
