"""Claims that are misspelt, missing, in use, or have no volume to be had."""

from collections.abc import Iterator
from functools import partial

from scheduler.diagnosis.typos import typos_for
from scheduler.explain.fixes.change import Change, Cost, items, replacing
from scheduler.explain.fixes.context import Candidate
from scheduler.model.mounts import ClaimUse
from scheduler.plugins.volumes.facts import CLAIM_FACTS, ClaimInUse
from scheduler.plugins.volumes.records import Claim
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import dig


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield changes that correct a claim's name, provide its volume, or free it for the pod."""
    if candidate.rejected_for(*CLAIM_FACTS).any():
        yield from _provide(candidate)
    if candidate.rejected_for(ClaimInUse).any():
        yield from _take_over(candidate)


def _take_over(candidate: Candidate) -> Iterator[Change]:
    pods, namespace = candidate.cluster.pods, candidate.pod.namespace
    for volume in items(candidate.spec, ["volumes"]):
        name = dig(volume, "persistentVolumeClaim", "claimName")
        claim = candidate.cluster.table(VolumeTable).claims.get((namespace, name))
        if claim and "ReadWriteOncePod" in claim.attributes.access_modes:
            for user in map(pods.at, pods.select_with(ClaimUse(claim.key), namespace)):
                summary = f"stop the pod {user.name}, which holds the ReadWriteOncePod claim {name}"
                yield Change(summary, Cost.DROP, stops=user)


def _provide(candidate: Candidate) -> Iterator[Change]:
    table, namespace = candidate.cluster.table(VolumeTable), candidate.pod.namespace
    claims = table.claims
    for volume in items(candidate.spec, ["volumes"]):
        # Nobody can say where a volume that does not exist will be. The check covers all the rest.
        storage = partial(Change, cost=Cost.REPAIR, assume=replacing(["volumes"], volume, None))
        if volume.get("ephemeral"):
            name = f"{candidate.pod.name}-{volume['name']}"
            if (claim := claims.get((namespace, name))) is None:
                yield storage(f"wait for kube-controller-manager to create the claim {name}")
            elif not claim.bound:
                anew = f"give the volume {volume['name']} a claim template"
                yield storage(_how_to_provide(candidate, claim, anew))
            continue
        if not (source := volume.get("persistentVolumeClaim")):
            continue
        name = source["claimName"]
        if (claim := claims.get((namespace, name))) is None:
            for meant in typos_for(name, {key[1] for key in claims if key[0] == namespace}):
                edit = partial(_remount, name, meant)
                yield Change(f"correct the claim name {name} to {meant}", Cost.TYPO, edit)
            yield storage(f"create the PersistentVolumeClaim {name} in the namespace {namespace}")
        elif not claim.bound or claim.lost or claim.terminating:
            yield storage(_how_to_provide(candidate, claim, f"create the claim {name} anew"))
        elif (bound := table.volumes.get(claim.volume_name)) is None:
            yield storage(f"create the claim {name} anew, since its volume does not exist")
        elif not (table.reaching(bound) & candidate.cluster.nodes.present).any():
            yield storage(f"bring back a node that can mount the volume {bound.name} of {name}")


def _how_to_provide(candidate: Candidate, claim: Claim, anew: str) -> str:
    """Return what to do about an unusable claim. `anew` says how to get another in its place."""
    classes, wanted = candidate.cluster.table(VolumeTable).classes, claim.attributes.storage_class
    if claim.lost or claim.terminating:
        return f"{anew}, since it {'has lost its volume' if claim.lost else 'is being deleted'}"
    if not wanted:
        return f"{anew} with a storageClassName, or add a PersistentVolume for it"
    if wanted in classes:
        return f"provide a volume of the class {wanted} for the claim {claim.name}"
    for meant in typos_for(wanted, set(classes)):
        return f"{anew} with storageClassName {meant}, not {wanted}"
    return f"create the StorageClass {wanted}, which the claim {claim.name} names"


def _remount(old: str, new: str, spec: Json) -> None:
    for volume in items(spec, ["volumes"]):
        if (volume.get("persistentVolumeClaim") or {}).get("claimName") == old:
            volume["persistentVolumeClaim"]["claimName"] = new
