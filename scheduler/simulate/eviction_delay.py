"""How long the taint-eviction controller lets a pod stay."""

from scheduler.model.pod import Pod
from scheduler.model.taints import Taints, tolerates
from scheduler.snapshot.objects import Manifest


def seconds_tolerated(pod: Pod, manifest: Manifest, taints: Taints) -> int | None:
    """None is for ever. Only the first toleration that matches a taint counts for it."""
    matches = [
        next((i for i, each in enumerate(pod.spec.tolerations) if tolerates(each, taint)), None)
        for taint in taints
        if taint.effect == "NoExecute"
    ]
    if not matches:
        return None
    if None in matches:
        return 0
    # The engine's record has no `tolerationSeconds`, which scheduling never reads.
    written = manifest.load()["spec"]["tolerations"]
    limits = [written[index].get("tolerationSeconds") for index in matches]
    return min((max(0, int(limit)) for limit in limits if limit is not None), default=None)
