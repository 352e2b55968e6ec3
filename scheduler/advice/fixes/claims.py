"""Claims that are misspelt, missing, or have no volume to be had."""

from collections.abc import Iterator
from functools import partial

from scheduler.advice.fixes.case import Case
from scheduler.advice.fixes.change import Change, Cost, items, replacing
from scheduler.advice.likeness import typos_for
from scheduler.advice.snapshot import Json
from scheduler.model.volumes import Claim
from scheduler.plugins.volume_binding import VolumeBinding


def propose(case: Case) -> Iterator[Change]:
    if not case.rejected_by(VolumeBinding.name).any():
        return
    namespace, claims = case.pod.namespace, case.cluster.volumes.claims
    for volume in items(case.spec, ["volumes"]):
        if not (source := volume.get("persistentVolumeClaim")):
            continue
        name = source["claimName"]
        # Nobody can say where a volume that does not exist will be. The check covers all the rest.
        storage = partial(Change, cost=Cost.REPAIR, assume=replacing(["volumes"], volume, None))
        if (claim := claims.get((namespace, name))) is None:
            for meant in typos_for(name, {key[1] for key in claims if key[0] == namespace}):
                edit = partial(_remount, name, meant)
                yield Change(f"correct the claim name {name} to {meant}", Cost.TYPO, edit)
            yield storage(f"create the PersistentVolumeClaim {name} in the namespace {namespace}")
        elif not claim.bound or claim.lost or claim.terminating:
            yield storage(_what_it_lacks(case, claim))


def _what_it_lacks(case: Case, claim: Claim) -> str:
    classes, wanted = case.cluster.volumes.classes, claim.flavor.storage_class
    anew = f"create the claim {claim.name} anew"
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
