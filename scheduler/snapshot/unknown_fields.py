"""Keeping in a snapshot that a pod has fields of a later release, though not what they hold."""

import msgspec

from scheduler.model.unknown_fields import unknown_paths
from scheduler.snapshot.kinds import PODS_AND_WORKLOADS, TEMPLATE_PATHS
from scheduler.snapshot.objects import Manifest
from scheduler.snapshot.values import dig


def with_unknown_fields(whole: Manifest, pruned: bytes) -> bytes:
    """Return a pruned pod or workload with `true` for each unknown field that pruning cut."""
    if whole.kind not in PODS_AND_WORKLOADS:
        return pruned
    template = TEMPLATE_PATHS.get(whole.kind, ())
    if not (unknown := unknown_paths(dig(whole.load(), *template, "spec"))):
        return pruned
    document = msgspec.json.decode(pruned)
    for path in sorted(unknown - unknown_paths(dig(document, *template, "spec"))):
        *above, name = path.split(".")
        holder = dig(document, *template)
        for step in above:
            if step.endswith("[]"):
                holder = holder.setdefault(step.removesuffix("[]"), [{}])[0]
            else:
                holder = holder.setdefault(step, {})
        holder[name] = True
    return msgspec.json.encode(document)
