"""The fields from which an operator writes a PodGroup. A change to the group itself is undone."""

import json
from collections.abc import Sequence

from scheduler.manifests.custom import kind_in_words
from scheduler.manifests.operators import ray, trainer
from scheduler.snapshot.objects import Json, Manifest
from scheduler.snapshot.values import dig

_RAY, _KUBEFLOW, _VOLCANO = "ray.io", "kubeflow.org", "batch.volcano.sh"
#: By API group, what to lower where the minimum is a count of pods and no field of its own.
_COUNTS = {
    _RAY: "the workers' replicas, or with autoscaling their minReplicas",
    trainer.API: "spec.trainer.numNodes",
    "leaderworkerset.x-k8s.io": "spec.leaderWorkerTemplate.size",
}
#: By API group, where `minAvailable` is.
_MINIMUMS = {_KUBEFLOW: "spec.runPolicy.schedulingPolicy", _VOLCANO: "spec"}


def controller_kind(manifest: Manifest) -> tuple[str, str]:
    """Return the API group of an object's controller, and its kind in words. Both may be empty."""
    owners = dig(manifest.load(), "metadata", "ownerReferences") or ()
    owner: Json = next((each for each in owners if each.get("controller")), {})
    version = owner.get("apiVersion") or ""
    return version.rpartition("/")[0], kind_in_words(version, owner.get("kind", ""))


def snippet_for_owner(group: Manifest, path: Sequence[str], value: object) -> str | None:
    """Return YAML for a PodGroup's controller that sets this field of the group, if known."""
    api, kind = controller_kind(group)
    if path[-1] == "networkTopology" and isinstance(value, dict):
        return _topology(api, kind, value)
    if path[-1] not in ("minMember", "minCount"):
        return None
    if api in _MINIMUMS:
        return f"# In the {kind}'s {_MINIMUMS[api]}, set:\nminAvailable: {value}\n"
    if api in _COUNTS:
        return f"# In the {kind}, lower {_COUNTS[api]},\n# until the gang's size is {value}.\n"
    return None


def _topology(api: str, kind: str, value: Json) -> str | None:
    if api == _RAY:
        labels = f'{ray.MODE}: {value["mode"]}\n{ray.TIER}: "{value["highestTierAllowed"]}"'
        return f"# In the {kind}'s labels, set:\n{labels}\n"
    places = {_VOLCANO: f"the {kind}'s spec", trainer.API: "its runtime's podGroupPolicy.volcano"}
    if api not in places:
        return None
    return f"# In {places[api]}, replace:\nnetworkTopology: {json.dumps(value)}\n"
