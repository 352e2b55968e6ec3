"""What `kubectl apply` makes of a workload that exists: it merges, and does not replace.

A field that the file lacks is removed only if the last applied file had it. So what `kubectl
patch`, `set env` or `rollout restart` added stays. kubectl keeps that file in an annotation, which
may hold secrets: only its keys are used here, and nothing is copied from it.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from scheduler.manifests.device_objects import claim_as_applied
from scheduler.manifests.hooks import events_of
from scheduler.manifests.queues import with_age
from scheduler.model.words import some_of
from scheduler.plugins.quota.queues import QUEUES
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Manifest, Snapshot
from scheduler.snapshot.values import annotation, dig

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
#: The lists that are merged, each by this key. Any other is replaced whole.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates", "resourceClaims"), "name"),
    "replicatedJobs": "name",
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
_PLACEMENT = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "nodeName"),
    *("schedulerName", "priorityClassName", "runtimeClassName", "schedulingGates"),
)


def as_applied(given: Manifest, cluster: Snapshot, warnings: list[str]) -> Manifest:
    """Return the object with the pod template and update strategy that it would have.

    A Queue replaces the present one whole, but for its age.
    """
    if given.kind == QUEUES.key:
        queue = with_age(given, cluster).load()
        queue["metadata"].pop("resourceVersion", None)  # No patch of a stored one fits it.
        return Manifest.of(queue, given.source)
    path, present = TEMPLATE_PATHS.get(given.kind), cluster.get(given.ref)
    if not (path and present) or given.controller or events_of(given):
        return claim_as_applied(given, cluster, warnings)
    document, live = given.load(), present.load()
    new, old, last = dig(document, *path), dig(live, *path), _last_applied(present)
    # A Job with another template has to be deleted first, and then nothing of it stays.
    if not (new and old) or (given.kind == "Job" and dig(last, *path) != new):
        return given
    if last is None:
        if lacking := list(_placement_beyond(new, old)):
            warnings.append(
                f"{given} is judged without {some_of(lacking)}, which it has in the cluster. "
                "If that was added by a patch, an apply keeps it, and the answer may be wrong."
            )
        return given
    merged = _merged(dig(last, *path), new, old)
    if kept := list(_placement_beyond(new, merged)):
        warnings.append(
            f"{given} is judged with {some_of(kept)} from the cluster. "
            "The file lacks that, but kubectl apply removes only what an earlier apply set."
        )
    dig(document, *path[:-1])[path[-1]] = merged
    for field in ("strategy", "updateStrategy"):
        if field in live["spec"] and dig(last, "spec", field) is None:
            document["spec"].setdefault(field, live["spec"][field])
    return Manifest.of(document, given.source)


def patched(original: Json, patch: Json) -> Json:
    """Return a pod template, or what holds some, after a strategic merge patch."""
    merged: Json = _merged(None, patch, original)
    return merged


def _last_applied(live: Manifest) -> Json | None:
    try:
        return msgspec.json.decode(annotation(live, LAST_APPLIED), type=Json)
    except (ValueError, TypeError, RecursionError):
        return None


def _merged(last: Any, new: Any, live: Any, field: str = "") -> Any:
    """Return one value after a three-way strategic merge."""
    if isinstance(new, dict) and isinstance(live, dict):
        last = last if isinstance(last, dict) else {}
        kept = {key: value for key, value in live.items() if key not in last}
        return kept | {key: _merged(last.get(key), new[key], live.get(key), key) for key in new}
    if not (field in _MERGE_KEYS and isinstance(new, list)):
        return new
    before, given, present = (_by_key(each, _MERGE_KEYS[field]) for each in (last, new, live))
    if given is None or present is None:
        return new
    if field == "volumes":  # One that is given keeps no other source.
        present |= {name: given[name] for name in given if name in present}
    items = _merged(before, given, present)
    # The file's items are in the file's order, and the others stay where they are.
    in_order = iter(given)
    places = [key for key in present | given if key in items]
    return [items[next(in_order) if key in given else key] for key in places]


def _by_key(items: Any, key: str) -> Json | None:
    """Return a list's items by their merge key, or None if that does not tell them apart."""
    if not isinstance(items, list):
        return None
    found = {repr(dig(item, key)): item for item in items}
    return found if len(found) == len(items) else None


def _placement_beyond(template: Json, other: Json) -> Iterator[str]:
    """Yield the placement fields that only the `other` template has."""
    for field in _PLACEMENT:
        own, theirs = dig(template, "spec", field), dig(other, "spec", field)
        if isinstance(theirs, dict):
            yield from (f"{field} {key}" for key in theirs if dig(own, key) is None)
        elif theirs and not own and theirs != "default-scheduler":
            yield field
