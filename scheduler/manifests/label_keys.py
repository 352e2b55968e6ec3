"""`matchLabelKeys` and `mismatchLabelKeys`, which the API server merges into selectors."""

from collections.abc import Iterator

from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import dig

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_OPERATORS = {"matchLabelKeys": "In", "mismatchLabelKeys": "NotIn"}


def merge_label_keys(pod: Json) -> None:
    """Add to the pod's selectors an expression for each of these keys that it has as a label."""
    labels = pod["metadata"].get("labels") or {}
    for selector, key, operator in _keys(pod["spec"]):
        if key in labels:
            added = {"key": key, "operator": operator, "values": [labels[key]]}
            selector["matchExpressions"] = [*(selector.get("matchExpressions") or ()), added]


def unmerge_label_keys(pod: Json) -> None:
    """Undo `merge_label_keys`. Values are not compared, since a label may have changed since."""
    labels = pod["metadata"].get("labels") or {}
    for selector, key, operator in reversed(list(_keys(pod["spec"]))):
        last = (selector.get("matchExpressions") or [{}])[-1]
        merged = last.get("key"), last.get("operator"), len(last.get("values") or ())
        if key in labels and merged == (key, operator, 1):
            selector["matchExpressions"].pop()
            if not selector["matchExpressions"]:
                del selector["matchExpressions"]


def affinity_terms(spec: Json) -> Iterator[Json]:
    """Yield every term of a pod's affinity and anti-affinity to pods, required or preferred."""
    for side in ("podAffinity", "podAntiAffinity"):
        rules = dig(spec, "affinity", side) or {}
        yield from rules.get(REQUIRED) or ()
        yield from (each.get("podAffinityTerm") or {} for each in rules.get(PREFERRED) or ())


def _keys(spec: Json) -> Iterator[tuple[Json, str, str]]:
    for term in (*(spec.get("topologySpreadConstraints") or ()), *affinity_terms(spec)):
        if term.get("labelSelector") is not None:
            for field, operator in _OPERATORS.items():
                for key in term.get(field) or ():
                    yield term["labelSelector"], key, operator
