"""The particulars of claims and volumes."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis.quantities import spell_amount
from scheduler.diagnosis.typos import typos_for
from scheduler.explain.blocker import (
    Blocker,
    Distance,
    Rows,
    has,
    holders,
    name_of,
    naming_those_near,
    prefixed,
)
from scheduler.explain.words import spell_topology
from scheduler.framework.filter import Filter
from scheduler.model.migration import BETA_REGION, BETA_ZONE, REGION
from scheduler.model.mounts import ClaimUse, Mounts
from scheduler.model.node import ZONE
from scheduler.model.pod import Pod
from scheduler.model.words import counted, distinct
from scheduler.plugins.volumes.binding import VolumeBinding
from scheduler.plugins.volumes.limits import NodeVolumeLimits
from scheduler.plugins.volumes.records import Claim
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask, Vector


def volume_binding(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    volumes = plugin.cluster.table(VolumeTable)
    yield from _unusable_claims(plugin, pod)
    for claim in volumes.claims_of(pod):
        if not claim.bound:
            continue
        if volume := volumes.volumes.get(claim.volume_name):
            place = spell_topology(volume.topology)
            rule = f"volume {volume.name} of claim {claim.name} wants {place}"
            elsewhere = ~volumes.reaching(volume)
            yield Blocker("its volume is elsewhere", rule, elsewhere, Distance.UNSUITED)
        else:
            yield _lost(claim)
    for claim, found in cast("VolumeBinding", plugin).unbound(pod):
        yield from _unbound(plugin.cluster, claim, found)


def volume_zone(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    volumes = plugin.cluster.table(VolumeTable)
    yield from _unusable_claims(plugin, pod)
    for use in pod.spec.mounts.claims:
        for rejection in plugin.filter(_mounting(pod, Mounts(claims=(use,)))):
            volume = volumes.volumes[volumes.claims[use.key].volume_name]
            keys = filter(volume.labels.__contains__, (ZONE, REGION, BETA_ZONE, BETA_REGION))
            labels = " and ".join(f"{key}={volume.labels[key]}" for key in keys)
            rule = f"volume {volume.name} of claim {use.key[1]} is labelled {labels}"
            yield Blocker("its volume is elsewhere", rule, rejection.mask, Distance.UNSUITED)


def volume_restrictions(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    cluster, mounts = plugin.cluster, pod.spec.mounts
    yield from _unusable_claims(plugin, pod)
    for disk in mounts.disks:
        rejections = list(plugin.filter(_mounting(pod, Mounts(disks=(disk,)))))
        taken = np.logical_or.reduce([r.mask for r in rejections if r.mask is not None])
        users = naming_those_near(cluster, (p for r in rejections for p in holders(cluster, r)))
        rule = f"{disk.identity[0]} disk {'/'.join(disk.identity[1:])} is in use"
        yield Blocker("a disk is in use", rule, taken, found=prefixed("held by ", users))
    for use in mounts.claims:
        for rejection in plugin.filter(_mounting(pod, Mounts(claims=(use,)))):
            user = distinct(map(name_of, holders(cluster, rejection)))
            rule = f"claim {use.key[1]} is ReadWriteOncePod, and {user} uses it"
            yield Blocker("a ReadWriteOncePod claim is in use", rule, None)


def node_volume_limits(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    drivers = cast("NodeVolumeLimits", plugin).drivers(pod)
    for (driver, count), rejection in zip(drivers.items(), plugin.filter(pod), strict=True):
        rule = f"too many volumes of {driver} (needs {count})"
        room = partial(_attachable, plugin.cluster.table(VolumeTable).attached.room(driver))
        yield Blocker(f"too many volumes of {driver}", rule, rejection.mask, found=room)


def _attachable(room: Vector, rows: Rows) -> str:
    most = room[list(rows)].max()
    return f"{has(rows)} room for {f'{most:.0f} at most' if most > 0 else 'none'}"


def _mounting(pod: Pod, mounts: Mounts) -> Pod:
    """With one volume alone, whatever a plugin rejects is down to that volume."""
    return replace(pod, spec=replace(pod.spec, mounts=mounts))


def _unusable_claims(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    """A plugin stops at the first such claim, and several plugins may report the same one."""
    for use in pod.spec.mounts.claims:
        if plugin.pre_filter(_mounting(pod, Mounts(claims=(use,)))):
            yield _unusable(plugin.cluster.table(VolumeTable), use)


def _unusable(volumes: VolumeTable, use: ClaimUse) -> Blocker:
    namespace, name = use.key
    claim = volumes.claims.get(use.key)
    if claim is None and use.ephemeral:
        rule = f"claim {name} of an ephemeral volume has not been created yet"
        return Blocker("a claim has not been created yet", rule, None)
    if claim is None:
        rule = f"claim {name} not found in namespace {namespace}"
        return Blocker("a claim does not exist", rule, None, context=partial(_meant, volumes, use))
    if claim.lost or (claim.volume_name and claim.volume_name not in volumes.volumes):
        return _lost(claim)
    if claim.terminating:
        return Blocker("a claim is being deleted", f"claim {name} is being deleted", None)
    if use.ephemeral and claim.controller_uid != use.owner:
        rule = f"claim {name} has the name of an ephemeral volume's, but the pod does not own it"
        return Blocker("a claim belongs to another", rule, None)
    if claim.excess and volumes.waits_for_a_node(claim):
        return Blocker("a claim is past a limit", f"claim {name} {claim.excess}", None)
    rule = f"claim {name} is unbound: {_why_unbound(volumes, claim)}"
    return Blocker("a claim is unbound", rule, None)


def _meant(volumes: VolumeTable, use: ClaimUse) -> str:
    namespace, name = use.key
    guesses = typos_for(name, [other for scope, other in volumes.claims if scope == namespace])
    return f'There is no claim "{name}". Did you mean "{guesses[0]}"?' if guesses else ""


def _lost(claim: Claim) -> Blocker:
    rule = f"claim {claim.name} names volume {claim.volume_name}, which is lost or does not exist"
    return Blocker("a claim's volume does not exist", rule, None)


def _why_unbound(volumes: VolumeTable, claim: Claim) -> str:
    if claim.volume_name:
        return f"it waits for volume {claim.volume_name}"
    if not (name := claim.flavor.storage_class):
        return "it has no StorageClass, and no volume has been matched to it"
    if storage_class := volumes.classes.get(name):
        maker = f"{storage_class.provisioner} has made no volume"
        lack = maker if storage_class.topology else "no volume has been matched to it"
        return f"StorageClass {name} binds immediately, and {lack}"
    known = f"there is {distinct(volumes.classes)}" if volumes.classes else "there is none"
    return f"StorageClass {name} does not exist ({known})"


def _unbound(cluster: Cluster, claim: Claim, found: Mask) -> Iterator[Blocker]:
    volumes, nodes = cluster.table(VolumeTable), cluster.nodes
    storage_class = volumes.classes[claim.flavor.storage_class]
    wants = f"claim {claim.name} ({spell_amount('storage', claim.size)} of {storage_class.name})"
    if claim.selected_node is not None:
        rule = f"{wants} is being provisioned for node {claim.selected_node}"
        others = ~nodes.named([claim.selected_node])
        yield Blocker("its volume is elsewhere", rule, others, Distance.UNSUITED)
    provisions = nodes.within(storage_class.topology)
    rule = f"no free volume for {wants}, and its class provisions "
    rule += (
        f"only for {spell_topology(storage_class.topology)}" if storage_class.topology else "none"
    )
    free = partial(_free_volumes, volumes, claim)
    yield Blocker(
        "no volume for a claim", rule, ~found & ~provisions, Distance.UNSUITED, None, free
    )
    full = ~found & provisions & ~volumes.with_room_for(claim, storage_class)
    rule = f"{storage_class.provisioner} reports too little capacity for {wants}"
    yield Blocker("not enough free storage", rule, full)


def _free_volumes(volumes: VolumeTable, claim: Claim) -> str:
    """What is wrong with the free volumes of the claim's class, wherever they are."""
    name = claim.flavor.storage_class
    free = [v for v in volumes.volumes.values() if v.free and v.flavor.storage_class == name]
    if suiting := [volume.name for volume in free if volume.suits(claim)]:
        return f"Free volumes that suit claim {claim.name}: {distinct(suiting)}."
    if not free:
        return f"StorageClass {name} has no free volume."
    largest = max(free, key=lambda volume: volume.size)
    faults = {
        f"only {spell_amount('storage', largest.size)}": largest.size < claim.size,
        f"only {distinct(largest.flavor.access_modes)}": (
            not claim.flavor.access_modes <= largest.flavor.access_modes
        ),
        "another volumeMode or attributes class": not claim.flavor.can_be_bound_to(largest.flavor),
        "labels that the claim does not select": not claim.selector.matches(largest.labels),
    }
    return (
        f"StorageClass {name} has {counted(len(free), 'free volume')}. The largest, "
        f"{largest.name}, has {' and '.join(fault for fault, holds in faults.items() if holds)}."
    )
