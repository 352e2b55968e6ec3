"""What a pod is charged, and sums of that by pool."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from scheduler.model.device_use import DEVICE_CLASS_PREFIX
from scheduler.model.pod import Pod
from scheduler.model.resources import PODS, Amounts, Requests
from scheduler.plugins.accelerator_packing.supply import Supply
from scheduler.plugins.dynamic_resources.claims import MOST_DEVICES, ClaimKey, ResourceClaim
from scheduler.plugins.dynamic_resources.extended import extended_claim
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.state.cleanup import count_down
from scheduler.state.cluster import Cluster
from scheduler.state.lru import Lru

_KEPT_REQUESTS = 1024


def is_device(resource: str) -> bool:
    """Return whether a resource is an extended one, or stands for a DeviceClass."""
    return "/" in resource


class Charge(NamedTuple):
    """What one pod is charged. A claim that several pods share is charged once to each pool."""

    requests: Amounts
    claims: tuple[tuple[ClaimKey, Amounts], ...] = ()

    @property
    def amounts(self) -> Amounts:
        """All of it, as for a pod that shares nothing."""
        if not self.claims:
            return self.requests
        return tuple(added_by([(self, 1)], 0, ()).items())

    def added_to(self, pool: int, usages: Sequence["Usage"]) -> dict[str, int]:
        """Return `added_by` for one pod."""
        return added_by([(self, 1)], pool, usages) if self.claims else dict(self.requests)


class Charges:
    """Works out pods' charges."""

    def __init__(self, cluster: Cluster, supply: Supply) -> None:
        self._cluster, self._devices, self._supply = cluster, cluster.table(DeviceTable), supply
        self._by_requests: Lru[Requests, Charge] = Lru(_KEPT_REQUESTS)

    def name_of(self, resource: str) -> str:
        """Return the name under which a resource is charged: a class's extended one, if any."""
        if not resource.startswith(DEVICE_CLASS_PREFIX):
            return resource
        found = self._devices.classes.get(resource.removeprefix(DEVICE_CLASS_PREFIX))
        return (found and found.extended_resource) or resource

    def of(self, pod: Pod) -> Charge:
        """Return a pod's charge. A claim that does not exist yet adds nothing."""
        requests = pod.spec.requests
        charge = self._by_requests.entries.get(requests) or self._by_requests.get(
            requests, lambda: self._of_requests(requests)
        )
        if self._devices.serving and not all(r.keeps_running for r in pod.spec.extended_requests):
            charge = self._with_init_containers(pod, charge)
        if not pod.spec.resource_claims:
            return charge
        claims = {claim.key: self._of_claim(claim, pod) for claim in self._devices.claims_of(pod)}
        return Charge(charge.requests, tuple(claims.items()))

    def _of_requests(self, requests: Requests) -> Charge:
        amounts = Counter({PODS: 1})
        for name, amount in requests.actual:
            amounts[self.name_of(name)] += amount
        return Charge(tuple(amounts.items()))

    def _with_init_containers(self, pod: Pod, charge: Charge) -> Charge:
        """Return the charge with all that classes give for a pod's extended resources.

        An init container cannot always use the devices of the others, and then gets its own.
        """
        cluster, amounts = self._cluster, dict(charge.requests)
        row = cluster.nodes.rows.get(pod.node_name)
        for name in self._devices.served_resources(pod):
            if row is None or not cluster.resources[name].allocatable[row]:
                served = ((name, self._devices.serving[name]),)
                claim = extended_claim(pod.spec.extended_requests, served, cluster.features.minor)
                more = claim.spec.fewest_devices - pod.spec.requests.of_resource(name)
                amounts[self.name_of(name)] = amounts.get(self.name_of(name), 0) + max(0, more)
        return Charge(tuple(amounts.items()))

    def _of_claim(self, claim: ResourceClaim, pod: Pod) -> Amounts:
        """Return the devices that a claim has, or else the most of each class that it may get."""
        amounts: Counter[str] = Counter()
        allocation = claim.allocation or self._devices.allocation_of(claim.key)
        given = Counter(each.request for each in allocation.results) if allocation else None
        for alternatives in claim.spec.requests:
            most: Counter[str] = Counter()
            for request in (each for each in alternatives if not each.admin_access):
                name = self.name_of(DEVICE_CLASS_PREFIX + request.device_class)
                count = given[request.name] if given else request.count or self._all_of(name, pod)
                most[name] = max(most[name], count)
            amounts += most
        return tuple(sorted(amounts.items()))

    def _all_of(self, resource: str, pod: Pod) -> int:
        selected = self._cluster.nodes.selected_by(pod.spec)
        return (
            int(self._supply.allocatable(resource).max(where=selected, initial=0)) or MOST_DEVICES
        )


class Usage:
    """The sum of some pods' charges."""

    __slots__ = "holders", "totals"

    def __init__(self) -> None:
        #: By pool and resource.
        self.totals: Counter[tuple[int, str]] = Counter()
        #: How many pods have each claim in each pool.
        self.holders: Counter[tuple[int, tuple[ClaimKey, Amounts]]] = Counter()

    def count(self, pool: int, charge: Charge, sign: int) -> None:
        """Add a pod's charge, or with a sign of -1 take it away."""
        amounts = charge.requests
        for claim in charge.claims:
            if self.holders[pool, claim] == (sign < 0):
                amounts += claim[1]
            count_down(self.holders, (pool, claim), -sign)
        totals = self.totals
        for name, amount in amounts:
            if total := totals.get(key := (pool, name), 0) + sign * amount:
                totals[key] = total
            else:
                del totals[key]


def used(usages: Iterable[Usage], pool: int, resource: str) -> int:
    """Return how much of a resource these hold in a pool between them."""
    total = 0
    for usage in usages:
        total += usage.totals.get((pool, resource), 0)
    return total


def added_by(
    charges: Iterable[tuple[Charge, int]], pool: int, usages: Sequence[Usage]
) -> dict[str, int]:
    """Return what so many pods of each charge would add to a pool. A claim held there adds 0."""
    amounts: dict[str, int] = {}
    claims: dict[tuple[ClaimKey, Amounts], None] = {}
    for charge, count in charges:
        for name, amount in charge.requests:
            amounts[name] = amounts.get(name, 0) + count * amount
        if charge.claims:
            claims |= dict.fromkeys(charge.claims)
    for claim in claims:
        held = any((pool, claim) in usage.holders for usage in usages)
        for name, amount in claim[1]:
            amounts[name] = amounts.get(name, 0) + (0 if held else amount)
    return amounts


def past(
    figures: Mapping[str, int], asked: Mapping[str, int], pool: int, usages: Sequence[Usage]
) -> dict[str, int]:
    """Return by how much a pool's use would pass each figure that `asked` touches."""
    over = {}
    for name, figure in figures.items():
        if name in asked and (amount := used(usages, pool, name) + asked[name] - figure) > 0:
            over[name] = amount
    return over
