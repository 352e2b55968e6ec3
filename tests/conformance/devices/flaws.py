"""kube-scheduler 1.34.3's search for devices, with a switch for each of its flaws.

With every switch off it answers as the oracle does. A difference is put down to some flaws only
if turning just those on gives kube-scheduler's very answer.
"""

import itertools
import re
from collections import Counter, defaultdict
from enum import StrEnum

from testkit import devices as d
from testkit.device_oracle import EXTENDED, UndecidableError
from testkit.device_oracle.inventory import amounts, name_of, reaches, requests_of
from testkit.oracle import requests, tolerates

ERROR = "error"
_NATIVE = re.compile(r"hugepages-|(.*\.)?kubernetes\.io/")


class Flaw(StrEnum):
    INCOMPLETE = "it allocates from an incomplete pool"
    INVALID = "an invalid pool fails the pod on every node"
    ALL_INCOMPLETE = "`All` beside an incomplete pool fails the pod on every node"
    SPANNING = "it counts only the slices that the node reaches, so a pool seems incomplete"
    ALL_CONSTRAINED = "`All` that breaks a constraint fails the pod on every node"
    ALL_LATER = "`All` as a later alternative goes on as the first alternative"
    ALL_USED_UP = "`All` leaves out a shared device that is used up"
    DISTINCT = "`distinctAttribute` accepts equal values"
    WRONG_ROOM = "it checks the wrong device's capacity"
    KEPT_COUNTERS = "a rejected device keeps its counters"
    SHARED_COUNTERS = "a shared device's counters are charged for each share of the pod's alone"
    SHARED_TWICE = "one request gets a shared device twice"
    ADMIN = "admin access needs and takes capacity, counters and devices within the pod"
    INIT_ADDED = "an init container's extended resources are added to the others"
    ZERO = "an allocatable amount of 0 hides a node's devices"
    BOTH_WAYS = "beside other claims, a resource that a device plugin serves needs devices too"
    CLASS_RESOURCE = "a request for `deviceclass.resource.kubernetes.io/…` is ignored"
    UNLISTED = "huge pages or a `kubernetes.io` resource that the node lacks are not checked"
    RIVAL = "of two classes for one extended resource, it takes either"
    LISTED_TWICE = "a claim that a pod lists twice is allocated twice"
    RULE = "a taint rule without a selector taints everything"


def blame(oracle, pod, nodes, outcome):
    """Return flaws that together give the outcome on one of the nodes, none of them in vain.

    An outcome is True, False or ERROR. The result is empty if no flaws account for it.
    """

    flaws = set(Flaw)
    node = next((each for each in nodes if outcome in outcomes(oracle, pod, each, flaws)), None)
    if node is None:
        return frozenset()
    for flaw in (*Flaw, *Flaw):  # One may be needless only once a later one is off.
        if flaw in flaws and outcome in outcomes(oracle, pod, node, flaws - {flaw}):
            flaws.remove(flaw)
    return frozenset(flaws)


def outcomes(oracle, pod, node_name, flaws):
    """Yield the node's outcome for each order in which kube-scheduler may hold pools and slices."""
    node, found = oracle.objects["Node"][node_name], oracle.unallocated(pod, node_name)
    offered = node.get("status", {}).get("allocatable", {})
    extended = oracle.extended(pod, node_name)
    broken = oracle.broken_rules(pod, node_name)
    if Flaw.UNLISTED in flaws:
        lacking = requests(pod).keys() - offered.keys()
        broken -= {f"insufficient {name}" for name in lacking if _NATIVE.match(name)}
    if found is None or broken or (Flaw.ZERO in flaws and extended.keys() & offered.keys()):
        yield False
        return
    claims = [claim for claim in found if name_of(claim) != EXTENDED]
    if Flaw.LISTED_TWICE in flaws:
        names = Counter(
            each.get("resourceClaimName") for each in pod["spec"].get("resourceClaims", ())
        )
        claims += [claim for claim in claims if names[name_of(claim)] > 1]
    pools = [pool for pool in oracle.pools().values() if pool.reaches(node)]
    for more in _extended_claims(oracle, pod, extended, flaws):
        search = _Search(oracle, node, [*claims, *more], flaws)
        for order in search.orders(pools):
            try:
                yield search.run(pools, order) and oracle.is_available(pod, node)
            except UndecidableError:
                yield ERROR


def _extended_claims(oracle, pod, extended, flaws):
    """Yield each list, of one claim or none, that kube-scheduler may make of extended resources."""
    if Flaw.CLASS_RESOURCE in flaws:
        extended = {r: n for r, n in extended.items() if not r.startswith(d.CLASS_RESOURCE)}
    if Flaw.BOTH_WAYS in flaws and (extended or oracle.claims(pod)):
        served = {r: n for r, n in requests(pod).items() if oracle.class_for(r)}
        extended |= {r: n for r, n in served.items() if not r.startswith(d.CLASS_RESOURCE)}
    asked = list(oracle.by_container(pod, extended))
    if Flaw.INIT_ADDED in flaws:
        asked = [
            (resource, int(amount))
            for each in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
            for resource, amount in amounts(each["resources"].get("requests")).items()
            if resource in extended and amount
        ]
    classes = oracle.objects["DeviceClass"].items()
    rivals = [
        {oracle.class_for(resource)}
        | {n for n, c in classes if Flaw.RIVAL in flaws and resource in c["spec"].values()}
        for resource in extended
    ]
    for chosen in itertools.product(*rivals):
        class_of = dict(zip(extended, chosen, strict=True))
        made = [
            d.request(f"r{index}", count=count, device_class=class_of[resource])
            for index, (resource, count) in enumerate(asked)
        ]
        yield [d.claim(EXTENDED, *made)] if made else []


class _Constraint:
    def __init__(self, fields, flaws):
        self._matching = "matchAttribute" in fields
        self._attribute = fields.get("matchAttribute") or fields["distinctAttribute"]
        self._requests = fields.get("requests")
        self._by_request = Flaw.DISTINCT in flaws and not self._matching
        self._values = []

    def add(self, request, device):
        if not request.is_among(self._requests):
            return True
        value, known = device.attribute(self._attribute), [value for _, value in self._values]
        if value and self._by_request:  # It compares the values' addresses.
            value = device
        if value is None or (known and (value in known) != self._matching):
            return False
        if self._by_request:  # It remembers only a request's latest value.
            self.remove(request)
        self._values.append((request.name.partition("/")[0], value))
        return True

    def remove(self, request):
        if self._by_request and request.is_among(self._requests):
            self._values = [v for v in self._values if v[0] != request.name.partition("/")[0]]
        elif request.is_among(self._requests):
            self._values.pop()


class _Search:
    """Takes one device after another, and backtracks. Some flaws are failures to undo a step."""

    def __init__(self, oracle, node, claims, flaws):
        self._oracle, self._node, self._claims, self._flaws = oracle, node, claims, flaws
        self._held = oracle.held()
        #: Each request's alternatives, with the index of its claim.
        self._wanted = [(i, each) for i, claim in enumerate(claims) for each in requests_of(claim)]
        self._requests = [request for _, each in self._wanted for request in each]

    def orders(self, pools):
        """Yield each order of the pools that matter, as a list of devices. None ends the search."""
        arrangements = []
        for pool in pools:
            devices = [
                v for v in pool.devices if reaches(v.place, self._node) and self._is_wanted(v)
            ]
            if not pool.valid:
                arrangements += [[[None]]] if Flaw.INVALID in self._flaws else []
            elif devices and (pool.complete or Flaw.INCOMPLETE in self._flaws):
                slices = [list(each) for _, each in itertools.groupby(devices, lambda v: v.slice)]
                arrangements.append(
                    [[*itertools.chain(*each)] for each in itertools.permutations(slices)]
                )
        for ordered in itertools.permutations(arrangements):
            yield from ([*itertools.chain(*each)] for each in itertools.product(*ordered))

    def run(self, pools, devices):
        self._devices = devices
        self._users, self._counters, self._capacity = defaultdict(set), Counter(), Counter()
        self._constraints = [
            [_Constraint(each, self._flaws) for each in c["spec"]["devices"].get("constraints", ())]
            for c in self._claims
        ]
        self._all = {r: self._all_of(r, pools) for r in self._requests if not r.count}
        return self._from_request(0)

    def _is_wanted(self, device):
        return any(self._oracle.selects(request, device) for request in self._requests)

    def _all_of(self, request, pools):
        for pool in pools:
            in_part = not all(reaches(spec, self._node) for spec in pool.slices)
            faults = {
                Flaw.INVALID: not pool.valid,
                Flaw.ALL_INCOMPLETE: not pool.complete,
                Flaw.SPANNING: in_part,
            }
            if any(faults[flaw] for flaw in self._flaws & faults.keys()):
                raise UndecidableError
        return [
            device
            for device in (self._devices if all(pool.usable for pool in pools) else ())
            if self._oracle.matches(request, device)
            and (Flaw.ALL_USED_UP not in self._flaws or self._has_room(request, device))
        ]

    def _from_request(self, index):
        return index == len(self._wanted) or any(
            self._from_device(index, request, []) for request in self._wanted[index][1]
        )

    def _from_device(self, index, request, taken):
        (claim, alternatives), position = self._wanted[index], len(taken)
        if not request.count and not self._all[request]:
            return False
        if position >= (request.count or len(self._all[request])):
            return self._from_request(index + 1)
        derailed = not request.count and Flaw.ALL_LATER in self._flaws
        for device in self._devices if request.count else [self._all[request][position]]:
            if device is None:
                raise UndecidableError
            if device in taken and not (device.shared and Flaw.SHARED_TWICE in self._flaws):
                continue
            if request.count and not self._has_room(request, device):
                continue
            if self._oracle.selects(request, device) and self._take(
                claim, request, device, position
            ):
                if self._from_device(
                    index, alternatives[0] if derailed else request, [*taken, device]
                ):
                    return True
                self._give_back(claim, request, device)
        return False

    def _is_charged(self, request):
        return not request.admin or Flaw.ADMIN in self._flaws

    def _has_room(self, request, device):
        if (share := device.share(request)) is None:
            return False
        held = [amounts(each.get("consumedCapacity")) for each in self._held.get(device.id, ())]
        return not self._is_charged(request) or all(
            amount + self._capacity[device, name] + sum(each.get(name, 0) for each in held)
            <= device.capacity[name]
            for name, amount in share.items()
        )

    def _is_in_use(self, claim, request, device):
        users = self._users[device]
        if request.admin:
            return any(user == claim for user, _ in users)
        held = device.id in self._held and not device.shared
        return held or any(user == claim or charged for user, charged in users)

    def _charge(self, request, device):
        """Return the counters that taking the device consumes."""
        has_share = device.id in self._held or self._capacity[device]
        paid = device.shared and has_share and Flaw.SHARED_COUNTERS not in self._flaws
        return device.counters if self._is_charged(request) and not paid else Counter()

    def _has_counters(self, device, charge):
        uncharged = Flaw.SHARED_COUNTERS in self._flaws
        held = [
            v for v in device.pool.devices if v.id in self._held and not (v.shared and uncharged)
        ]
        return all(
            amount + self._counters[counter] + sum(v.counters[counter] for v in held)
            <= counter.limit
            for counter, amount in charge.items()
        )

    def _is_repelled(self, request, device):
        rules = (rule["spec"] for rule in self._oracle.objects["DeviceTaintRule"].values())
        stray = [
            r["taint"] for r in rules if "deviceSelector" not in r and Flaw.RULE in self._flaws
        ]
        tolerated = all(tolerates({"spec": request.fields}, taint) for taint in stray)
        return not tolerated or self._oracle.repels(device, request)

    def _take(self, claim, request, device, position):
        charge, constraints = self._charge(request, device), self._constraints[claim]
        if self._is_in_use(claim, request, device) or not self._has_counters(device, charge):
            return False
        repelled = self._is_repelled(request, device)
        added = list(
            itertools.takewhile(lambda c: not repelled and c.add(request, device), constraints)
        )
        if repelled or added != constraints:
            if not repelled and not request.count and Flaw.ALL_CONSTRAINED in self._flaws:
                raise UndecidableError
            for constraint in added:
                constraint.remove(request)
            if Flaw.KEPT_COUNTERS in self._flaws:
                self._counters += charge
            return False
        self._counters += charge
        if not device.shared:
            self._users[device].add((claim, self._is_charged(request)))
        if Flaw.WRONG_ROOM in self._flaws:
            nth = [each for each in device.pool.devices if each.slice is device.slice][position]
            if not self._has_room(request, nth):
                return False  # With nothing undone.
        elif not self._has_room(request, device):
            self._counters -= charge
            for constraint in constraints:
                constraint.remove(request)
            return False
        self._count_share(request, device, +1)
        return True

    def _give_back(self, claim, request, device):
        for constraint in self._constraints[claim]:
            constraint.remove(request)
        self._users[device].discard((claim, self._is_charged(request)))
        self._count_share(request, device, -1)
        if not (device.shared and Flaw.SHARED_COUNTERS in self._flaws):
            self._counters -= self._charge(request, device)

    def _count_share(self, request, device, sign):
        if device.shared and self._is_charged(request):
            self._capacity[device] += sign
            for name, amount in device.share(request).items():
                self._capacity[device, name] += sign * amount
