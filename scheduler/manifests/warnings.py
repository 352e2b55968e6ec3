"""What an API server may take in an object, though it may not do what the author meant."""

from scheduler.manifests.validation import Problems
from scheduler.model.resources import BASIC, PODS
from scheduler.model.suggest import did_you_mean
from scheduler.model.taints import COMPARISONS
from scheduler.snapshot.kinds import PODS_AND_WORKLOADS, TEMPLATE_PATHS
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import dig

_STANDARD = (*BASIC, PODS)
_NEEDS_GATE = (
    "an API server refuses {} unless it has the feature gate TaintTolerationComparisonOperators, "
    "which is off by default"
)


def object_warnings(document: Json, *, existing: bool) -> Problems:
    """Yield the doubtful parts of an object. One that is `existing` has passed an API server."""
    kind = document["kind"]
    for field in ("capacity", "allocatable") if kind == "Node" else ():
        for name in dig(document, "status", field) or ():
            unknown = name not in _STANDARD and "/" not in name
            if unknown and (meant := did_you_mean(name, _STANDARD)):
                yield f"status.{field}.{name}", f"unknown resource.{meant}"
    if kind in PODS_AND_WORKLOADS and not existing:
        path = *TEMPLATE_PATHS.get(kind, ()), "spec", "tolerations"
        for index, toleration in enumerate(dig(document, *path) or ()):
            if (operator := toleration.get("operator")) in COMPARISONS:
                yield f"{'.'.join(path)}[{index}].operator", _NEEDS_GATE.format(operator)
