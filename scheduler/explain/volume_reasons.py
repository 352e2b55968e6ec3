"""The reasons that lie in a pod's claims and volumes."""

from collections.abc import Iterator
from functools import partial

from scheduler.diagnosis.blockers import Blocker
from scheduler.diagnosis.typos import typos_for
from scheduler.explain.reason import (
    Reason,
    Rows,
    has,
    name_of,
    pods_found,
    pods_with,
    spell_selector,
)
from scheduler.model.amounts import spell_amount
from scheduler.model.mounts import ClaimUse
from scheduler.model.pod import Pod
from scheduler.model.selectors import NOTHING, Topology
from scheduler.model.words import counted, distinct
from scheduler.plugins.volumes.facts import (
    AttachLimit,
    ClaimInUse,
    DiskInUse,
    MissingClaim,
    MissingDriver,
    NoVolume,
    UnboundClaim,
    UnreachableVolume,
    UnusableClaim,
)
from scheduler.plugins.volumes.records import Claim
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask, Vector

_ELSEWHERE = "its volume is elsewhere"


def volume_reasons(cluster: Cluster, pod: Pod, blocker: Blocker) -> Iterator[Reason]:
    """Yield the reasons for a volume filter's blocker, and none for any other."""
    volumes, mask = cluster.table(VolumeTable), blocker.mask
    match blocker.fact:
        case MissingClaim(use) if use.ephemeral:
            rule = f"claim {use.key[1]} of an ephemeral volume has not been created yet"
            yield Reason(rule, None, "a claim has not been created yet")
        case MissingClaim(use):
            rule = f"claim {use.key[1]} not found in namespace {pod.namespace}"
            yield Reason(rule, None, "a claim does not exist", None, partial(_meant, volumes, use))
        case UnusableClaim(claim, problem):
            yield _unusable(claim, problem)
        case UnboundClaim(claim) if claim.volume_name and claim.volume_name not in volumes.volumes:
            yield _unusable(claim, "lost")
        case UnboundClaim(claim):
            rule = f"claim {claim.name} is unbound: {_why_unbound(volumes, claim)}"
            yield Reason(rule, None, "a claim is unbound")
        case UnreachableVolume(claim, volume, label):
            wants = f"wants {_spell(volume.topology)}"
            words = f"is labelled {label}={volume.labels[label]}" if label else wants
            yield Reason(f"volume {volume.name} of claim {claim.name} {words}", mask, _ELSEWHERE)
        case NoVolume() as fact:
            yield _no_volume(volumes, fact, mask)
        case ClaimInUse(use):
            user = distinct(map(name_of, pods_with(cluster, [use])))
            rule = f"claim {use.key[1]} is ReadWriteOncePod, and {user} uses it"
            yield Reason(rule, None, "a ReadWriteOncePod claim is in use")
        case DiskInUse(conflicts):
            kind, *names = conflicts[0].identity
            found = pods_found(cluster, "held by", pods_with(cluster, conflicts))
            yield Reason(
                f"{kind} disk {'/'.join(names)} is in use", mask, "a disk is in use", found
            )
        case MissingDriver(driver):
            yield Reason(f"the CSI driver {driver} is not installed", mask)
        case AttachLimit(driver, count):
            cause, room = f"too many volumes of {driver}", volumes.attached.room(driver)
            yield Reason(f"{cause} (needs {count})", mask, cause, partial(_attachable, room))


def _unusable(claim: Claim, problem: str) -> Reason:
    words, cause = {
        "lost": (
            f"names volume {claim.volume_name}, which is lost or does not exist",
            "a claim's volume does not exist",
        ),
        "terminating": ("is being deleted", "a claim is being deleted"),
        "not owned": (
            "has the name of an ephemeral volume's, but the pod does not own it",
            "a claim belongs to another",
        ),
        "past a limit": (claim.excess, "a claim is past a limit"),
    }[problem]
    return Reason(f"claim {claim.name} {words}", None, cause)


def _no_volume(volumes: VolumeTable, fact: NoVolume, mask: Mask | None) -> Reason:
    claim, storage_class = fact.claim, volumes.classes[fact.claim.attributes.storage_class]
    which = f"claim {claim.name} ({spell_amount('storage', claim.size)} of {storage_class.name})"
    if fact.problem == "selected another node":
        rule = f"{which} is being provisioned for node {claim.selected_node}"
        return Reason(rule, mask, _ELSEWHERE)
    if fact.problem == "no capacity":
        rule = f"{storage_class.provisioner} reports too little capacity for {which}"
        return Reason(rule, mask, "not enough free storage")
    where = f"only for {_spell(storage_class.topology)}" if storage_class.topology else "none"
    rule = f"no free volume for {which}, and its class provisions {where}"
    return Reason(rule, mask, "no volume for a claim", None, partial(_free_volumes, volumes, claim))


def _spell(topology: Topology) -> str:
    return " or ".join(spell_selector(each) for each in topology if each != NOTHING) or "no node"


def _attachable(room: Vector, rows: Rows) -> str:
    most = room[list(rows)].max()
    return f"{has(rows)} room for {f'{most:.0f} at most' if most > 0 else 'none'}"


def _meant(volumes: VolumeTable, use: ClaimUse) -> str:
    namespace, name = use.key
    guesses = typos_for(name, [other for scope, other in volumes.claims if scope == namespace])
    return f'There is no claim "{name}". Did you mean "{guesses[0]}"?' if guesses else ""


def _why_unbound(volumes: VolumeTable, claim: Claim) -> str:
    if claim.volume_name:
        return f"it waits for volume {claim.volume_name}"
    if not (name := claim.attributes.storage_class):
        return "it has no StorageClass, and no volume has been matched to it"
    if storage_class := volumes.classes.get(name):
        maker = f"{storage_class.provisioner} has made no volume"
        lack = maker if storage_class.topology else "no volume has been matched to it"
        return f"StorageClass {name} binds immediately, and {lack}"
    known = f"there is {distinct(volumes.classes)}" if volumes.classes else "there is none"
    return f"StorageClass {name} does not exist ({known})"


def _free_volumes(volumes: VolumeTable, claim: Claim) -> str:
    """Say what is wrong with the free volumes of the claim's class, wherever they are."""
    name = claim.attributes.storage_class
    free = [v for v in volumes.volumes.values() if v.free and v.attributes.storage_class == name]
    if suiting := [volume.name for volume in free if volume.suits(claim)]:
        return f"Free volumes that suit claim {claim.name}: {distinct(suiting)}."
    if not free:
        return f"StorageClass {name} has no free volume."
    largest = max(free, key=lambda volume: volume.size)
    faults = {
        f"only {spell_amount('storage', largest.size)}": largest.size < claim.size,
        f"only {distinct(largest.attributes.access_modes)}": (
            not claim.attributes.access_modes <= largest.attributes.access_modes
        ),
        "another volumeMode or attributes class": not claim.attributes.can_be_bound_to(
            largest.attributes
        ),
        "labels that the claim does not select": not claim.selector.matches(largest.labels),
    }
    return (
        f"StorageClass {name} has {counted(len(free), 'free volume')}. The largest, "
        f"{largest.name}, has {' and '.join(fault for fault, holds in faults.items() if holds)}."
    )
