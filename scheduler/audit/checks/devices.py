"""Devices, their pools, and the claims and templates that ask for them."""

from collections.abc import Callable, Iterator

from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id
from scheduler.audit.wording import some
from scheduler.diagnosis.devices.spelling import Speller
from scheduler.plugins.dynamic_resources.claims import FINALIZER, ClaimSpec, Request, ResourceClaim
from scheduler.plugins.dynamic_resources.conflicts import conflicts
from scheduler.plugins.dynamic_resources.kinds import CLAIMS, CLASSES, SLICES
from scheduler.plugins.dynamic_resources.table import DeviceTable, claim_keys
from scheduler.snapshot.claim_controller import TEMPLATE, claim_spec_of, is_abandoned
from scheduler.snapshot.objects import Ref

_ANEW = "Its spec is immutable, so delete it and create it again."


def given_twice(facts: ClusterFacts) -> Iterator[Finding]:
    """Find the devices of which claims hold more than there is."""
    for device, claims in conflicts(facts.cluster.table(DeviceTable)):
        names = some(sorted({"/".join(each.key) for each in claims}))
        message = f"is given out beyond what it has, to {names}"
        if len(claims) == 1:
            message = f"is given to {names}, and its counters to other partitions too"
        advice = (
            "Delete the pods of all but one claim. Then let only one scheduler allocate from this "
            "pool: two can both take a device that is free."
        )
        yield Finding(Id.DEVICE_GIVEN_TWICE, Ref("Device", "", str(device)), message, advice)


def unusable_pools(facts: ClusterFacts) -> Iterator[Finding]:
    """Find the pools that are incomplete or invalid."""
    parts = facts.cluster.table(DeviceTable).inventory.topology().parts
    for pool in dict.fromkeys(part.pool for part in parts if part.pool.problem):
        nodes = some(sorted({part.access.name for part in pool.parts} - {""}))
        yield Finding(
            Id.UNUSABLE_POOL,
            Ref("Pool", "", str(pool)),
            f"{pool.problem}, so none of its devices is allocated",
            f"If that lasts, look at the driver {pool.id[0]}{nodes and f' on {nodes}'}.",
        )


def leaked(facts: ClusterFacts) -> Iterator[Finding]:
    """Find allocations that the claim controller has not cleared, or never will."""
    awaited = {key for pod in facts.view.pending for key in claim_keys(pod)}
    for claim in facts.cluster.table(DeviceTable).claims.values():
        results = claim.allocation.results if claim.allocation else ()
        if not (held := some([str(each.device) for each in results if not each.admin_access], 2)):
            continue
        if not claim.reserved_for and claim.key not in awaited:
            message = f"holds {held} for no pod, and no controller frees such a claim"
            advice = "Delete it, and create it again if a pod is to use it later."
        elif is_abandoned(facts.view.snapshot, claim):
            pods = some([each.name for each in claim.reserved_for], 2)
            message = f"holds {held} for a pod that has finished or does not exist: {pods}"
            advice = "If that lasts, delete it, and create it again if a pod is to use it later."
        elif FINALIZER not in claim.finalizers and not _goes_with_its_pod(claim):
            message = f"holds {held} without its finalizer, so that outlasts its pods"
            advice = f"Add {FINALIZER} to its finalizers, or delete it once no pod uses it."
        else:
            continue
        yield Finding(Id.LEAKED_DEVICES, Ref(CLAIMS.name, *claim.key), message, advice)


def _goes_with_its_pod(claim: ResourceClaim) -> bool:
    return claim.is_reserved_for(claim.controller_uid) and not claim.finalizers


def unmeetable(facts: ClusterFacts, is_audited: Callable[[Ref], bool]) -> Iterator[Finding]:
    """Find templates and open claims that name no class, or match no device.

    A claim that a pod owns is left out, since its template has the finding.
    """
    table, snapshot = facts.cluster.table(DeviceTable), facts.view.snapshot
    specs = {m.ref: claim_spec_of(m) for m in snapshot.of_kind(TEMPLATE) if is_audited(m.ref)}
    for claim in table.claims.values():
        ref = Ref(CLAIMS.name, *claim.key)
        if is_audited(ref) and not (claim.allocation or claim.controller_uid or claim.terminating):
            specs[ref] = claim.spec
    # Without any class, these are only some of a cluster's objects.
    if CLASSES not in facts.cluster.unlisted and (table.classes or facts.whole_cluster):
        speller = Speller(table)
        for ref, spec in specs.items():
            yield from _of_spec(facts, speller, ref, spec)


def _of_spec(facts: ClusterFacts, speller: Speller, ref: Ref, spec: ClaimSpec) -> Iterator[Finding]:
    classes = facts.cluster.table(DeviceTable).classes
    for request in (
        r for options in spec.requests for r in options if r.device_class not in classes
    ):
        message = f"names the DeviceClass {request.device_class}, which does not exist"
        typo = speller.of_class(request.device_class)
        advice = f"{typo} {_ANEW}" if typo else "Install its driver, or name another class."
        yield Finding(Id.UNKNOWN_DEVICE_CLASS, ref, message, advice)
        return
    if SLICES in facts.cluster.unlisted or not facts.nodes:
        return
    for options in (each for each in spec.requests if not any(map(facts.has_device_for, each))):
        first, typo = options[0], speller.of_request(options[0])
        bare = Request("", first.device_class)
        why = "none of its class passes its selectors and has its capacity"
        if not facts.has_device_for(bare):
            why = f"no node has one of class {first.device_class}"
            if not facts.cluster.table(DeviceTable).inventory.slices and not facts.whole_cluster:
                return
        if facts.has_node_groups and not typo:
            return  # A group of nodes with such devices may be empty just now.
        message = f"has the request {first.name.partition('/')[0]}, which no device matches: {why}"
        advice = f"{typo} {_ANEW}" if typo else "Add such devices, or ask for others."
        yield Finding(Id.NO_MATCHING_DEVICE, ref, message, advice)
        return
