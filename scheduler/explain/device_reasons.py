"""The reasons that lie in a pod's ResourceClaims and the nodes' devices."""

from collections.abc import Iterator
from functools import partial

from scheduler.diagnosis.blockers import Blocker
from scheduler.diagnosis.devices.errors import misspelt_claim
from scheduler.diagnosis.devices.obstacle import Cause, unusable_for
from scheduler.diagnosis.devices.spelling import Speller
from scheduler.diagnosis.devices.unmet import Unmet, source_of
from scheduler.diagnosis.devices.words import amount, asker, demand, how_near
from scheduler.diagnosis.taints import spell_taint
from scheduler.explain.reason import Reason, Rows, has
from scheduler.model.pod import Pod
from scheduler.model.wire import Taint
from scheduler.model.words import distinct
from scheduler.plugins.dynamic_resources.cel.selector import Read, selector_for
from scheduler.plugins.dynamic_resources.claims import Constraint, Request
from scheduler.plugins.dynamic_resources.devices import Device, qualified
from scheduler.plugins.dynamic_resources.facts import (
    AllocatedElsewhere,
    FailedSelector,
    MissingClass,
    SearchTooLong,
)
from scheduler.plugins.dynamic_resources.matching import Criteria, Failure, Mismatch
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.snapshot.claim_controller import is_abandoned
from scheduler.snapshot.objects import Snapshot
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask

# All arbitrary.
_LONGEST_EXPRESSION, _MOST_READS, _MOST_NODES_READ = 160, 3, 64


def device_reasons(
    snapshot: Snapshot, cluster: Cluster, pod: Pod, blocker: Blocker
) -> Iterator[Reason]:
    """Yield the reasons for a blocker of DynamicResources, and none for any other."""
    table, mask = cluster.table(DeviceTable), blocker.mask
    guess = partial(_guess, table, pod)
    match blocker.fact:
        case MissingClass(claim, request, name):
            known = f"there is {distinct(table.classes)}" if table.classes else "there is none"
            rule = f"request {request} of {source_of(pod, claim)} names the DeviceClass {name}"
            cause = f"no DeviceClass {name}"
            yield Reason(f"{rule}, which does not exist ({known})", None, cause, None, guess)
        case AllocatedElsewhere(claim):
            rule = f"claim {claim.name} would get its devices where the first of its pods goes"
            if claim.allocation:
                held = distinct((str(each.device) for each in claim.allocation.results), 2)
                rule = f"claim {claim.name} has {held or 'devices'} already"
            rule += ", out of reach here"
            yield Reason(rule, mask, "its devices are elsewhere")
        case SearchTooLong():
            yield Reason("the claims allow too many combinations of devices to try", mask)
        case FailedSelector(message):
            yield Reason(message, mask, "a selector cannot be evaluated", None, guess)
        case Unmet() as unmet:
            rule, cause = _rule(pod, unmet)
            plain = unmet.obstacle.cause in (Cause.CLASS, Cause.UNKNOWN)
            found = None if plain else _Finding(cluster, unmet)
            spelt = unmet.obstacle.cause in (Cause.SELECTOR, Cause.CAPACITY, Cause.CONSTRAINT)
            context = guess if unmet.lasting else partial(_abandoned, snapshot, table, mask)
            yield Reason(rule, mask, cause, found, context if spelt or not unmet.lasting else None)


def _abandoned(snapshot: Snapshot, table: DeviceTable, nodes: Mask) -> str:
    """Return a sentence on the claims that hold devices of these nodes for no living pod, or ""."""
    names = [
        "/".join(claim.key)
        for claim in table.claims.values()
        if claim.allocation and claim.key not in table.vacated and is_abandoned(snapshot, claim)
        if (table.nodes_of(claim.allocation)[: len(nodes)] & nodes).any()
    ]
    held = "Some devices are still allocated for pods that have finished or do not exist"
    return f"{held}. If that lasts, delete the ResourceClaim {distinct(names)}." if names else ""


def _guess(table: DeviceTable, pod: Pod) -> str:
    found = misspelt_claim(table, pod, Speller(table))
    return str(found[1]) if found else ""


def _rule(pod: Pod, unmet: Unmet) -> tuple[str, str]:
    """Return a `Reason`'s rule and its cause."""
    cause, _, request, what = unmet.obstacle
    who, free = asker(pod, unmet.claim, request), "" if unmet.lasting else "free "
    if request and "/" in request.name:
        who += " (the nearest of its alternatives)"
    devices = f"devices of class {request.device_class}" if request else "devices"
    rule, gist = f"too few {free}devices for {who}", f"too few {free}{devices}"
    match cause, what:
        case Cause.CLASS, _:
            rule = gist = f"no {devices}"
        case Cause.SELECTOR, int(position) if request:
            text = " ".join(request.selectors[position].split())
            text = text if len(text) <= _LONGEST_EXPRESSION else f"{text[:_LONGEST_EXPRESSION]} ..."
            rule, gist = f"selector #{position} of {who} wants {text}", f"{gist} match a selector"
        case Cause.CAPACITY, _ if request:
            asked = " and ".join(f"{amount(n)} of {name}" for name, n in request.capacity)
            rule, gist = f"{who} wants {asked or 'a share'}", f"{gist} have the capacity"
        case Cause.TAINT, Taint() as taint:
            gist = f"untolerated device taint {spell_taint(taint)}"
            rule = f"{who} does not tolerate the device taint {spell_taint(taint)}"
        case Cause.POOL, _:
            rule, gist = f"{who} cannot use a pool", "a pool of devices is incomplete or invalid"
        case Cause.CONSTRAINT, Constraint() as constraint:
            rule = f"{who} wants {free}devices {demand(constraint)}"
            gist = f"{gist} {demand(constraint)}"
        case Cause.COUNTER, _:
            rule = f"too little {'' if unmet.lasting else 'is left '}of the shared counter {what}"
            rule, gist = f"{rule} for {who}", f"too little room for partitioned {devices}"
        case Cause.SHARES, _:
            rule = f"too little capacity is left of shared devices for {who}"
        case Cause.TOGETHER | Cause.UNKNOWN, _:
            rule = gist = f"too few {free}devices for all the pod's requests together"
    return rule, gist


class _Finding:
    """Says what some nodes have. It keeps the pools as they were, since a trial may end first."""

    def __init__(self, cluster: Cluster, unmet: Unmet) -> None:
        table, self._nodes = cluster.table(DeviceTable), cluster.nodes
        self._unmet, self._topology = unmet, table.inventory.topology()
        self._classes = dict(table.classes)
        parts = self._topology.parts if unmet.obstacle.cause is Cause.SHARES else ()
        self._shares = {part: part.usage.shares for part in parts}

    def __call__(self, rows: Rows) -> str:
        unmet, (cause, _, request, what) = self._unmet, self._unmet.obstacle
        if request and cause is Cause.POOL:
            pools = [part.pool for part in self._topology.parts_on(rows[0]) if part.pool.problem]
            pool = next(unusable_for(self._classes[request.device_class], pools), pools[0])
            return f"{pool} {pool.problem}{', and the others likewise' * (len(rows) > 1)}"
        missing = unmet.missing[list(rows)]
        tally, subject = unmet.tally(best := rows[int(missing.argmin())]), has(rows)
        if missing.min() < missing.max():
            subject = f"at best, {self._nodes.by_row[best].name} has"
        words = f"{subject} {how_near(unmet, tally)}"
        if request and cause is Cause.SHARES:
            return words + self._capacity_left(request, best)
        if request and cause is Cause.SELECTOR and isinstance(what, int):
            reads = [each for each in selector_for(request.selectors[what]).reads if each.name]
        elif request and cause is Cause.CAPACITY:
            reads = [Read("capacity", name) for name, _ in request.capacity]
        else:
            state = {Cause.IN_USE: "taken", Cause.TAINT: "tainted"}.get(cause)
            return f"{words}; {tally.barred} {_are(tally.barred)} {state}" if state else words
        devices = self._rejected(request, rows)
        values = [_values(read, devices) for read in reads[:_MOST_READS]]
        whose = "the others have" if tally.usable else "the devices have"
        return f"{words}; {whose} {' and '.join(values)}" if values and devices else words

    def _capacity_left(self, request: Request, row: int) -> str:
        """Return a clause on the node's shared device that comes nearest to having enough."""
        criteria, short = Criteria.of(request, self._classes[request.device_class]), []
        for part in self._topology.parts_on(row):
            for offer, used in self._shares[part].items():
                share = criteria.verdict(offer)
                if isinstance(share, Failure | Mismatch):
                    continue
                left = {
                    name: each.value - used.get(name, 0)
                    for name, each in offer.device.capacities.items()
                }
                lacks = [
                    (left[k] / n, offer.id.name, k, left[k], n) for k, n in share if left[k] < n
                ]
                short += [min(lacks)] if lacks else []
        if not short:
            return ""
        _, device, name, has_left, wanted = max(short)
        what = f"{amount(max(0, has_left))} of {name.rpartition('/')[2]}"
        return f"; {device} has {what} left, and {amount(wanted)} is wanted"

    def _rejected(self, request: Request, rows: Rows) -> list[Device]:
        criteria = Criteria.of(request, self._classes[request.device_class])
        kind = Mismatch[self._unmet.obstacle.cause.name]
        parts = (part for row in rows[:_MOST_NODES_READ] for part in self._topology.parts_on(row))
        return [o.device for part in parts for o in part.offers if criteria.verdict(o) is kind]


def _are(count: int) -> str:
    return "is" if count == 1 else "are"


def _values(read: Read, devices: list[Device]) -> str:
    """Return what some devices have for an attribute or a capacity, as in "memory 40Gi"."""
    values = set()
    for device in devices:
        name = qualified(read.name, device.driver)
        if read.section == "capacity" and name in device.capacities:
            values.add(amount(device.capacities[name].value))
        elif read.section == "attributes" and name in device.attributes:
            value = device.attributes[name][1]
            values.add(str(value).lower() if isinstance(value, bool) else str(value))
    short = read.name.rpartition("/")[2]
    return f"{short} {distinct(values)}" if values else f"no {read.name}"
