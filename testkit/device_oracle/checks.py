"""What is wrong with the claims that a scheduler has written."""

import json
import uuid
from collections import Counter

from testkit import oracle as ordinary
from testkit.device_oracle.inventory import (
    admits,
    allocation_of,
    amounts,
    id_of,
    name_of,
    reaches,
    requests_of,
    results_of,
)
from testkit.device_oracle.search import binding_conditions, is_controlled_by, is_reserved_for
from testkit.devices import FINALIZER

_EXTENDED_MARK = "resource.kubernetes.io/extended-resource-claim"


def allocation_faults(oracle, claim, node_name):
    """Return what is wrong with an allocation that was made for that node, beside all others.

    Ask while slices, classes and taints are as they were then. The oracle need not hold the claim.
    """
    node, stored = oracle.objects["Node"][node_name], allocation_of(claim)
    wanted = requests_of(claim)
    by_name = {request.name: request for each in wanted for request in each}
    picks = [(by_name.get(r["request"]), oracle.device(id_of(r))) for r in results_of(stored)]
    if stored is None or not all(request and device for request, device in picks):
        return [f"{name_of(claim)}: no allocation, or an unknown request or device: {stored}"]
    faults = [fault for each in wanted for fault in _request_faults(oracle, each, picks, node)]
    faults += oracle.conflicts(picks, oracle.held(but=[claim]))
    faults += _record_faults(stored, oracle.allocation(claim, picks, node), picks)
    return [f"{name_of(claim)}: {fault}" for fault in faults]


def alternative_faults(oracle, claims, node_name):
    """Return each request that passed over an alternative with which the later requests succeed.

    `claims` were allocated together, in this order, and have no `allocation_faults`. Devices of
    earlier requests stay as they are: kube-scheduler does not move them for a better alternative.
    """
    node, held = oracle.objects["Node"][node_name], oracle.held(but=claims)
    wanted, picks, faults = [each for claim in claims for each in requests_of(claim)], [], []
    for index, each in enumerate(wanted):
        results = results_of(allocation_of(each[0].claim))
        own = [
            (r, oracle.device(id_of(x))) for r in each for x in results if x["request"] == r.name
        ]
        chosen = own[0][0]
        earlier = each[: each.index(chosen)]
        if earlier and oracle.search(picks, [earlier, *wanted[index + 1 :]], node, held):
            faults.append(f"{name_of(chosen.claim)}: an alternative before {chosen.name} would do")
        picks += own
    return faults


def pod_faults(oracle, pod, node_name):
    """Return why the pod must not be bound to that node yet, going by its claims as stored."""
    if (claims := oracle.claims(pod)) is None:
        return ["a claim is missing, being deleted or another pod's"]
    faults, status = [], pod.get("status", {}).get("extendedResourceClaimStatus", {})
    key = ordinary.namespace(pod), status.get("resourceClaimName")
    if extended := oracle.objects["ResourceClaim"].get(key):
        claims.append(extended)
        faults += _extended_faults(oracle, pod, extended, oracle.extended(pod, node_name))
    elif oracle.extended(pod, node_name):
        faults.append("its extended resources have no claim")
    for claim in claims:
        if not allocation_of(claim) or not is_reserved_for(claim, pod):
            faults.append(f"{name_of(claim)} is not allocated and reserved for it")
        elif not admits(
            allocation_of(claim).get("nodeSelector"), oracle.objects["Node"][node_name]
        ):
            faults.append(f"{name_of(claim)} is allocated elsewhere")
        elif not all(binding_conditions(claim, "bindingConditions")):
            faults.append(f"{name_of(claim)} waits for a binding condition")
    return faults


def overuse(oracle):
    """Return each device that is given twice, and each capacity or counter that is exceeded."""
    held = oracle.held()
    shares = Counter((id_, r.get("shareID")) for id_, results in held.items() for r in results)
    repeated = [f"{key} is one share, given twice" for key, n in shares.items() if key[1] and n > 1]
    return [*dict.fromkeys(oracle.excesses(held, held)), *repeated]


def leaks(oracle):
    """Return each allocation that the claim controller would never clear."""
    return [
        f"{name_of(claim)} is allocated with no {what}"
        for claim in oracle.objects["ResourceClaim"].values()
        if allocation_of(claim)
        for what, present in (
            ("reservation", claim["status"].get("reservedFor")),
            ("finalizer", FINALIZER in (claim["metadata"].get("finalizers") or ())),
        )
        if not present
    ]


def _request_faults(oracle, alternatives, picks, node):
    chosen = [request for request in alternatives if any(request is r for r, _ in picks)]
    if len(chosen) != 1:
        yield f"{len(chosen)} of {[request.name for request in alternatives]} have devices"
    for request in chosen:
        devices = [device for r, device in picks if r is request]
        if len(set(devices)) != len(devices) or request.count not in (None, len(devices)):
            yield f"{request.name} has {[device.id for device in devices]}, not {request.count}"
        if not request.count and set(devices) not in map(set, oracle.options(request, node)):
            yield f"{request.name} has not all devices, or a pool there is incomplete or invalid"
        for device in devices:
            if not device.pool.usable:
                yield f"the pool of {device.id} is incomplete or invalid"
            if not reaches(device.place, node):
                yield f"the node does not reach {device.id}"
            if not oracle.matches(request, device):
                yield f"{device.id} does not match {request.name}"


def _record_faults(stored, expected, picks):
    for actual, due in zip(results_of(stored), results_of(expected), strict=True):
        actual, due = _plain_result(actual), _plain_result(due)
        for field in sorted(actual.keys() | due.keys()):
            if actual.get(field) != due.get(field):
                yield f"{field} of {id_of(due)} is {actual.get(field)}, not {due.get(field)}"
    # Requests of one class may share its entries, so compare what each request gets, in order.
    for request in dict.fromkeys(request for request, _ in picks):
        actual, due = (
            [
                (e["source"], e["opaque"])
                for e in _config(each)
                if request.is_among(e.get("requests"))
            ]
            for each in (stored, expected)
        )
        if actual != due:
            yield f"the config of {request.name} is {actual}, not {due}"
    for entry in _config(stored):
        if picks and not any(request.is_among(entry.get("requests")) for request, _ in picks):
            yield f"the config {entry} is for no chosen request"
    if _requirements(stored) != _requirements(expected):
        yield f"nodeSelector is {stored.get('nodeSelector')}, not {expected.get('nodeSelector')}"
    waits = any(result.get("bindingConditions") for result in results_of(expected))
    if waits and not stored.get("allocationTimestamp"):
        yield "there are binding conditions, and no allocationTimestamp"


def _plain_result(result):
    """Return it without what may be spelt in several ways."""
    plain = result | {
        "shareID": "shareID" in result and bool(uuid.UUID(result["shareID"])),
        "consumedCapacity": amounts(result.get("consumedCapacity")),
        "tolerations": [
            {"operator": "Equal"} | {k: v for k, v in each.items() if v not in ("", None)}
            for each in result.get("tolerations") or ()
        ],
    }
    return {field: value for field, value in plain.items() if value}


def _config(allocation):
    return allocation.get("devices", {}).get("config") or ()


def _requirements(allocation):
    return [
        {
            (field, each["key"], each["operator"], json.dumps(sorted(each.get("values") or ())))
            for field, requirements in term.items()
            for each in requirements or ()
        }
        for term in (allocation.get("nodeSelector") or {}).get("nodeSelectorTerms", ())
    ]


def _extended_faults(oracle, pod, claim, needed):
    marked = claim["metadata"].get("annotations", {}).get(_EXTENDED_MARK) == "true"
    if not marked or not is_controlled_by(claim, pod):
        yield f"{name_of(claim)} lacks its annotation or its owner"
    requests = {request.name: request for (request,) in requests_of(claim)}
    given, due = Counter(), Counter()
    for request in requests.values():
        given[request.fields["deviceClassName"]] += request.count
    for resource, count in oracle.by_container(pod, needed):
        due[oracle.class_for(resource)] += count
    if given != due:
        yield f"{name_of(claim)} asks for {dict(given)}, not {dict(due)}"
    mappings = pod["status"]["extendedResourceClaimStatus"]["requestMappings"]
    for resource in needed:
        busy = set()  # The requests of the containers that run on.
        for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
            names = {
                each["requestName"]
                for each in mappings
                if (each["containerName"], each["resourceName"]) == (container["name"], resource)
            }
            asked = amounts(container.get("resources", {}).get("requests")).get(resource, 0)
            mapped = [requests[name] for name in names if name in requests]
            count = sum(
                r.count for r in mapped if r.fields["deviceClassName"] == oracle.class_for(resource)
            )
            runs_on = container in ordinary.long_running(pod)
            if count < asked or (count > asked and (runs_on or not asked)) or names & busy:
                yield f"{container['name']} asks for {asked} {resource}, and gets {sorted(names)}"
            if len(names) > 1 and oracle.minor < 35:
                yield f"the API server refuses {container['name']} a second request"
            busy |= names if runs_on else set()
