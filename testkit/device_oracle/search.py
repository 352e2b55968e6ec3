"""Which devices a pod may have on a node, found by trying every combination."""

import itertools
import uuid
from collections import Counter, defaultdict

from kubernetes.utils import parse_quantity

from testkit import devices as build
from testkit import oracle as ordinary
from testkit.device_oracle.inventory import (
    Pool,
    admits,
    allocation_of,
    amounts,
    id_of,
    name_of,
    reaches,
    requests_of,
    results_of,
)
from testkit.device_oracle.selectors import UndecidableError, selected
from testkit.manifests import without_nones

#: The name under which `allocate` gives the claim for a pod's extended resources.
EXTENDED = "<extended resources>"
MOST_DEVICES, MOST_RESERVATIONS = 32, 256


def alternatives(allocation):
    """Return the names of the requests that got devices, as `request` or `request/alternative`."""
    return sorted({result["request"] for result in results_of(allocation)})


class DeviceOracle:
    """A cluster's manifests. A *pick* is a pair of a `Request` and a `Device`."""

    def __init__(self, *manifests, minor=34):
        #: The API server's release is 1.MINOR.
        self.minor = minor
        #: By kind, and then by name, or for a namespaced kind by (namespace, name).
        self.objects = defaultdict(dict)
        self._pools, self._verdicts = None, {}
        self.update(*manifests)

    def update(self, *manifests):
        for manifest in manifests:
            self.delete(manifest)
            self.objects[manifest["kind"]][_key(manifest)] = manifest

    def delete(self, *manifests):
        for manifest in manifests:
            self.objects[manifest["kind"]].pop(_key(manifest), None)
            if manifest["kind"] == "ResourceSlice":
                self._pools, self._verdicts = None, {}

    def feasible(self, pod):
        """Return the names of the nodes that pass the ordinary rules and have the devices."""
        return [name for name in self.candidates(pod) if self.allocate(pod, name) is not None]

    def candidates(self, pod):
        """Return the names of the nodes that pass the ordinary rules."""
        return [name for name in sorted(self.objects["Node"]) if not self.broken_rules(pod, name)]

    def broken_rules(self, pod, node_name):
        """Return the ordinary rules that forbid the node, given the bound pods."""
        placed = {k: p for k, p in self.objects["Pod"].items() if p["spec"].get("nodeName")}
        rules = ordinary.Oracle(self.objects["Node"], placed, self.objects["Namespace"])
        served = {f"insufficient {resource}" for resource in self.extended(pod, node_name)}
        return set(rules.broken_rules(pod, node_name)) - served

    def allocate(self, pod, node_name):
        """Return an allocation for each unallocated claim, by name, or None if the node has none.

        Raises UndecidableError if a request's selector fails on any device of its class that the
        node reaches, even one in use. kube-scheduler errs only on those that it comes to try.
        """
        node, claims = self.objects["Node"][node_name], self.unallocated(pod, node_name)
        if claims is None or not self.is_available(pod, node):
            return None
        for claim in claims:
            if sum(min(r.count or 0 for r in each) for each in requests_of(claim)) > MOST_DEVICES:
                raise UndecidableError(f"{name_of(claim)} asks for too many devices")
        wanted = [each for claim in claims for each in requests_of(claim)]
        if (picks := self.search([], wanted, node, self.held())) is None:
            return None
        return {name_of(claim): self.allocation(claim, picks, node) for claim in claims}

    def search(self, fixed, wanted, node, held):
        """Return the `fixed` picks and more, for one of each list of requests, or None."""
        options = {request: self.options(request, node) for each in wanted for request in each}

        def extend(picks, rest):
            if next(self.conflicts(picks, held), None):
                return None
            if not rest:
                return picks
            tries = ([*picks, *((rest[0], d) for d in devices)] for devices in options[rest[0]])
            return next(filter(None, (extend(each, rest[1:]) for each in tries)), None)

        found = (extend(fixed, chosen) for chosen in itertools.product(*wanted))
        return next((picks for picks in found if picks is not None), None)

    def claims(self, pod):
        """Return the pod's claims, each once, or None if one is missing, going or not its own."""
        statuses = {s["name"]: s for s in pod.get("status", {}).get("resourceClaimStatuses", ())}
        found = {}
        for entry in pod["spec"].get("resourceClaims", ()):
            source = entry if "resourceClaimName" in entry else statuses.get(entry["name"])
            if source and "resourceClaimName" not in source:
                continue
            key = ordinary.namespace(pod), source and source["resourceClaimName"]
            claim = found[key] = self.objects["ResourceClaim"].get(key)
            if not claim or "deletionTimestamp" in claim["metadata"]:
                return None
            if source is not entry and not is_controlled_by(claim, pod):
                return None
        return list(found.values())

    def is_available(self, pod, node):
        """Return whether the pod can use, on that node, those of its claims that are allocated."""
        return all(_is_available(c, pod, node) for c in self.claims(pod) if allocation_of(c))

    def unallocated(self, pod, node_name):
        """Return the claims to allocate there, or None if a claim or a class is missing."""
        if (claims := self.claims(pod)) is None:
            return None
        claims = [claim for claim in claims if not allocation_of(claim)]
        if extended := self.extended(pod, node_name):
            requests = (
                build.request(f"request-{index}", count=count, device_class=self.class_for(name))
                for index, (name, count) in enumerate(self.by_container(pod, extended))
            )
            claims.append(build.claim(EXTENDED, *requests))
        classes = {r.fields["deviceClassName"] for c in claims for e in requests_of(c) for r in e}
        return claims if classes <= self.objects["DeviceClass"].keys() else None

    def extended(self, pod, node_name):
        """Return the pod's requests for the extended resources that devices serve there."""
        offered = self.objects["Node"][node_name].get("status", {}).get("allocatable", {})
        return {
            name: count
            for name, count in sorted(ordinary.requests(pod).items())
            if count and self.class_for(name) and not parse_quantity(offered.get(name, 0))
        }

    def by_container(self, pod, extended):
        """Yield the resource and the count of each request that `extended` resources need.

        A container that runs on has its own. Plain init containers share one more, unless they can
        borrow from later containers. Before 1.35 a container can be mapped to only one request.
        """
        containers = [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]
        for name in extended:
            own, extra = [], 0
            for each in reversed(containers):
                asked = int(amounts(each.get("resources", {}).get("requests")).get(name, 0))
                if each in ordinary.long_running(pod):
                    own.insert(0, asked)
                elif self.minor >= 35:
                    extra = max(extra, asked - sum(own))
                elif asked > max(own):
                    extra = max(extra, asked)
            yield from ((name, count) for count in (*own, extra) if count)

    def class_for(self, resource):
        """Return the name of the class that serves an extended resource, or None."""
        rivals = [
            each
            for name, each in sorted(self.objects["DeviceClass"].items())
            if resource in (each["spec"].get("extendedResourceName"), build.CLASS_RESOURCE + name)
        ]
        newest = max(rivals, key=lambda c: c["metadata"].get("creationTimestamp", ""), default=None)
        return newest and name_of(newest)

    def pools(self):
        if self._pools is None:
            specs = defaultdict(list)
            for _, each in sorted(self.objects["ResourceSlice"].items()):
                specs[each["spec"]["driver"], each["spec"]["pool"]["name"]].append(each["spec"])
            self._pools = {key: Pool(specs[key]) for key in sorted(specs)}
        return self._pools

    def device(self, id_):
        """Return the device of that driver, pool and name, or None."""
        pool = self.pools().get(id_[:2])
        return pool and next((device for device in pool.devices if device.id == id_), None)

    def options(self, request, node):
        """Return each set of devices that would meet the request, were they all free."""
        pools = [pool for pool in self.pools().values() if pool.reaches(node)]
        matching = [
            device
            for pool in pools
            for device in pool.devices
            if pool.usable and reaches(device.place, node) and self.matches(request, device)
        ]
        if request.count:
            return list(itertools.combinations(matching, request.count))
        return [matching] if matching and all(pool.usable for pool in pools) else []

    def matches(self, request, device):
        """Return whether the device passes the request's selectors and is large enough."""
        return self.selects(request, device) and device.share(request) is not None

    def selects(self, request, device):
        own = request.fields.get("selectors", [])
        return self._passes(self._class_of(request).get("selectors", []) + own, device)

    def _passes(self, selectors, device):
        key = repr(selectors), device
        if key not in self._verdicts:
            self._verdicts[key] = selected(selectors, device.id[0], device.fields)
        return self._verdicts[key]

    def _class_of(self, request):
        return self.objects["DeviceClass"][request.fields["deviceClassName"]]["spec"]

    def repels(self, device, request):
        """Return whether the device has a taint, its own or a rule's, that is not tolerated."""
        rules = (rule["spec"] for rule in self.objects["DeviceTaintRule"].values())
        taints = [
            *device.fields.get("taints", ()),
            *(rule["taint"] for rule in rules if self._covers(rule.get("deviceSelector"), device)),
        ]
        return any(
            taint["effect"] in ("NoSchedule", "NoExecute")
            and not ordinary.tolerates({"spec": request.fields}, taint)
            for taint in taints
        )

    def _covers(self, selector, device):
        if selector is None:
            return False
        selectors = selector.get("selectors", [])
        if name := selector.get("deviceClassName"):
            if name not in self.objects["DeviceClass"]:
                return False
            selectors = self.objects["DeviceClass"][name]["spec"].get("selectors", []) + selectors
        parts = zip(("driver", "pool", "device"), device.id, strict=True)
        named = all(selector.get(field, value) == value for field, value in parts)
        return named and self._passes(selectors, device)

    def held(self, but=()):
        """Return the stored results that take something, by device. `but` are claims to skip."""
        held = defaultdict(list)
        for key, claim in self.objects["ResourceClaim"].items():
            for result in results_of(allocation_of(claim)):
                if not result.get("adminAccess") and key not in map(_key, but):
                    held[id_of(result)].append(result)
        return dict(held)

    def conflicts(self, picks, held):
        """Yield why these picks cannot all be had, beside the results that are `held`."""
        for request, device in picks:
            if self.repels(device, request):
                yield f"{request.name} does not tolerate a taint of {device.id}"
        for claim in {id(request.claim): request.claim for request, _ in picks}.values():
            yield from _broken_within(claim, [pick for pick in picks if pick[0].claim is claim])
        taken = defaultdict(list, {key: list(results) for key, results in held.items()})
        takers = [(request, device) for request, device in picks if not request.admin]
        for request, device in takers:
            taken[device.id].append(_result(request, device))
        yield from self.excesses(taken, {device.id for _, device in takers})

    def excesses(self, taken, ids):
        """Yield what the results in `taken` exceed of these devices, or of their counters."""
        for id_ in sorted(ids):
            device, results = self.device(id_), taken[id_]
            if len(results) > 1 and not all("shareID" in result for result in results):
                yield f"{id_} is given {len(results)} times"
            if not device:
                continue
            for name, total in device.capacity.items():
                if sum(amounts(r.get("consumedCapacity")).get(name, 0) for r in results) > total:
                    yield f"the capacity {name} of {id_} is exceeded"
            for counter in device.counters:
                used = sum(d.counters[counter] for d in device.pool.devices if taken.get(d.id))
                if counter.limit is not None and used > counter.limit:
                    yield f"the counter {counter.id} is exceeded"

    def allocation(self, claim, picks, node):
        """Return the `status.allocation` that records the claim's picks."""
        picks = [(request, device) for request, device in picks if request.claim is claim]
        chosen = dict.fromkeys(request for request, _ in picks)
        config = [
            {"source": "FromClass", "requests": [request.name], **entry}
            for request in chosen
            for entry in self._class_of(request).get("config", ())
        ] + [
            {"source": "FromClaim", **entry}
            for entry in claim["spec"]["devices"].get("config", ())
            if not chosen or any(request.is_among(entry.get("requests")) for request in chosen)
        ]
        devices = {"results": [_result(*pick) for pick in picks], "config": config}
        selector = _node_selector([device for _, device in picks], node)
        return without_nones({"devices": devices, "nodeSelector": selector})


def is_controlled_by(claim, pod):
    owners = claim["metadata"].get("ownerReferences", ())
    return any(owner.get("controller") and owner["uid"] == build.uid_of(pod) for owner in owners)


def is_reserved_for(claim, pod):
    return any(user["uid"] == build.uid_of(pod) for user in claim["status"].get("reservedFor", ()))


def binding_conditions(claim, field):
    """Return whether each condition that the results list under `field` is True."""
    return [
        any(
            (id_of(status), status.get("shareID")) == (id_of(result), result.get("shareID"))
            and (condition["type"], condition["status"]) == (type_, "True")
            for status in claim["status"].get("devices", ())
            for condition in status.get("conditions") or ()
        )
        for result in results_of(allocation_of(claim))
        for type_ in result.get(field, ())
    ]


def _is_available(claim, pod, node):
    has_room = len(claim["status"].get("reservedFor", ())) < MOST_RESERVATIONS
    return (
        admits(allocation_of(claim).get("nodeSelector"), node)
        and (has_room or is_reserved_for(claim, pod))
        and not any(binding_conditions(claim, "bindingFailureConditions"))
    )


def _broken_within(claim, picks):
    if len(picks) > MOST_DEVICES:
        yield f"{name_of(claim)} has {len(picks)} devices"
    # Admin access may take a device that another claim has, but not one that its own has.
    for device, times in Counter(device for _, device in picks).items():
        if times > 1 and not device.shared:
            yield f"{name_of(claim)} has {device.id} {times} times"
    for constraint in claim["spec"]["devices"].get("constraints", ()):
        name = constraint.get("matchAttribute") or constraint["distinctAttribute"]
        values = [d.attribute(name) for r, d in picks if r.is_among(constraint.get("requests"))]
        different = 1 if "matchAttribute" in constraint else len(values)
        if values and (None in values or len(set(values)) != different):
            yield f"{constraint} does not hold for {values}"


def _result(request, device):
    share = device.share(request) if device.shared else None
    fields = {
        "adminAccess": request.admin,
        "tolerations": request.fields.get("tolerations"),
        "bindingConditions": device.fields.get("bindingConditions"),
        "bindingFailureConditions": device.fields.get("bindingFailureConditions"),
        "shareID": device.shared and str(uuid.uuid4()),
        "consumedCapacity": share and {name: f"{amount:f}" for name, amount in share.items()},
    }
    driver, pool, name = device.id
    given = {key: value for key, value in fields.items() if value}
    return build.result(name, pool, request.name, driver=driver, **given)


def _node_selector(devices, node):
    if any(device.place.get("nodeName") or device.fields.get("bindsToNode") for device in devices):
        return build.node_selector(node=name_of(node))
    joined = defaultdict(list)
    for device in devices:
        for term in device.place.get("nodeSelector", {}).get("nodeSelectorTerms", ()):
            for field, requirements in term.items():
                joined[field] += [each for each in requirements if each not in joined[field]]
    return {"nodeSelectorTerms": [dict(joined)]} if joined else None


def _key(manifest):
    namespace = manifest["metadata"].get("namespace")
    return (namespace, name_of(manifest)) if namespace else name_of(manifest)
