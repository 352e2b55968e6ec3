"""Devices, their pools, and requests for them, as views of manifests."""

import math
from collections import Counter
from dataclasses import dataclass

from kubernetes.utils import parse_quantity

from testkit import oracle as ordinary


def name_of(manifest):
    return manifest["metadata"]["name"]


def allocation_of(claim):
    return claim.get("status", {}).get("allocation")


def results_of(allocation):
    return (allocation or {}).get("devices", {}).get("results", ())


def id_of(result):
    return result["driver"], result["pool"], result["device"]


def amounts(quantities):
    return {name: parse_quantity(each) for name, each in (quantities or {}).items()}


def admits(node_selector, node):
    """Return whether the node matches. None admits all."""
    affinity = {"nodeAffinity": {ordinary.REQUIRED: node_selector}}
    return ordinary.selects({"spec": {"affinity": affinity}}, node)


def reaches(place, node):
    """Return whether a slice's spec, or a device that says where it is, serves the node."""
    if place.get("perDeviceNodeSelection"):
        return any(reaches(device, node) for device in place.get("devices", ()))
    if place.get("nodeName"):
        return place["nodeName"] == name_of(node)
    return admits(place.get("nodeSelector"), node)


@dataclass(eq=False)
class Request:
    """An exact request, or one alternative. The `name` of that is `request/alternative`."""

    claim: dict
    name: str
    fields: dict

    @property
    def admin(self):
        return self.fields.get("adminAccess", False)

    @property
    def count(self):
        """None for all."""
        return None if self.fields.get("allocationMode") == "All" else self.fields.get("count", 1)

    def is_among(self, names):
        """Return whether a constraint or a config with these `requests` covers it."""
        return not names or self.name in names or self.name.partition("/")[0] in names


def requests_of(claim):
    """Return a list of alternatives for each of the claim's requests."""
    return [
        [Request(claim, f"{each['name']}/{sub['name']}", sub) for sub in each["firstAvailable"]]
        if "firstAvailable" in each
        else [Request(claim, each["name"], each["exactly"])]
        for each in claim["spec"]["devices"].get("requests") or ()
    ]


class Pool:
    """The slices of a pool's highest generation, as their specs."""

    def __init__(self, specs):
        newest = max(spec["pool"]["generation"] for spec in specs)
        self.slices = [spec for spec in specs if spec["pool"]["generation"] == newest]
        self.devices = [Device(self, s, each) for s in self.slices for each in s.get("devices", ())]
        self.complete = all(
            s["pool"]["resourceSliceCount"] == len(self.slices) for s in self.slices
        )
        self.valid = len({device.id for device in self.devices}) == len(self.devices) and all(
            counter.limit is not None for device in self.devices for counter in device.counters
        )
        self.usable = self.complete and self.valid

    def reaches(self, node):
        return any(reaches(spec, node) for spec in self.slices)


@dataclass(frozen=True)
class SharedCounter:
    #: The driver, the pool, the slice's place in it, the counter set, and the counter.
    id: tuple
    #: None if it is missing or ambiguous.
    limit: object


class Device:
    def __init__(self, pool, spec, fields):
        self.pool, self.slice, self.fields = pool, spec, fields
        self.id = spec["driver"], spec["pool"]["name"], fields["name"]
        self.shared = fields.get("allowMultipleAllocations", False)
        #: What has its `nodeName`, `nodeSelector` or `allNodes`.
        self.place = fields if spec.get("perDeviceNodeSelection") else spec
        self.capacity = amounts({k: v["value"] for k, v in fields.get("capacity", {}).items()})
        #: How much of each it consumes.
        self.counters = Counter()
        for each in fields.get("consumesCounters", ()):
            for name, amount in each["counters"].items():
                counter = self._counter(each["counterSet"], name)
                self.counters[counter] += parse_quantity(amount["value"])

    def _counter(self, set_name, name):
        found = {
            index: each["counters"]
            for index, spec in enumerate(self.pool.slices)
            for each in spec.get("sharedCounters", ())
            if each["name"] == set_name
        }
        own = self.pool.slices.index(self.slice)
        home = own if own in found or len(found) != 1 else next(iter(found))
        limit = found.get(home, {}).get(name)
        key = *self.id[:2], home, set_name, name
        return SharedCounter(key, limit and parse_quantity(limit["value"]))

    def attribute(self, qualified):
        """Return its type and value as a pair, or None."""
        attributes = self.fields.get("attributes", {})
        found = attributes.get(qualified) or attributes.get(
            qualified.removeprefix(f"{self.id[0]}/")
        )
        return found and next(iter(found.items()))

    def share(self, request):
        """Return what the request takes of each capacity, or None if the device cannot give it."""
        asked = amounts(request.fields.get("capacity", {}).get("requests"))
        if not asked.keys() <= self.capacity.keys():
            return None
        share = {
            name: _rounded(asked.get(name), total, self.fields["capacity"][name])
            for name, total in self.capacity.items()
        }
        return share if all(share[name] <= total for name, total in self.capacity.items()) else None


def _rounded(asked, total, capacity):
    """Return the amount that the policy allows next, or infinity if there is none."""
    policy = capacity.get("requestPolicy", {})
    if asked is None:
        return parse_quantity(policy.get("default", total))
    if values := policy.get("validValues"):
        return min((v for v in map(parse_quantity, values) if v >= asked), default=math.inf)
    bounds = amounts(policy.get("validRange"))
    amount = max(asked, bounds.get("min", 0))
    if "step" in bounds:
        amount = (
            bounds["min"] + math.ceil((amount - bounds["min"]) / bounds["step"]) * bounds["step"]
        )
    return amount if amount <= bounds.get("max", amount) else math.inf
