"""ExtendedResourceToleration, the admission plugin that makes a pod tolerate the taint named after
each extended resource that it asks for. It is off by default, and no API says whether it is on.
"""

import re

from scheduler.model.resources import is_extended
from scheduler.snapshot.objects import Json, Snapshot
from scheduler.snapshot.values import containers_of, dig

#: Node labels of GKE, EKS and AKS, whose API servers have the plugin on.
_CLOUD_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/compute-type",
    "kubernetes.azure.com/agentpool",
)
_UNREACHABLE = "node.kubernetes.io/unreachable"
#: Finds the pods that may request a resource with a domain, so that no other is decoded.
_MAY_ASK = re.compile(rb'"requests":\s*\{[^}]*/')


def missing_tolerations(spec: Json) -> list[Json]:
    """Return the tolerations that the plugin would add to a pod whose requests are defaulted."""
    return [each for each in _wanted(spec) if _position(each, spec) is None]


def plugin_is_on(snapshot: Snapshot) -> bool:
    """Return whether there is evidence that it is on, and none that it is off.

    That pods have the toleration shows nothing: where the plugin is off, their authors must write
    that very one. But the plugin's comes after the API server's default tolerations, and theirs
    before.
    """
    added = False
    for pod in (each.load() for each in snapshot.of_kind("Pod") if _MAY_ASK.search(each.data)):
        spec = pod["spec"]
        for toleration in _wanted(spec):
            if (position := _position(toleration, spec)) is None:
                return False
            # A RuntimeClass and a later patch append tolerations too.
            if not spec.get("runtimeClassName") and (pod["metadata"].get("generation") or 1) == 1:
                added = added or any(map(_is_a_default, spec["tolerations"][:position]))
    labels = (dig(node.load(), "metadata", "labels") or {} for node in snapshot.of_kind("Node"))
    return added or any(key in each for each in labels for key in _CLOUD_LABELS)


def _wanted(spec: Json) -> list[Json]:
    """Return a toleration for each extended resource that the pod requests."""
    names = {name for c in containers_of(spec) for name in dig(c, "resources", "requests") or ()}
    extended = sorted(filter(is_extended, names))
    return [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in extended]


def _position(wanted: Json, spec: Json) -> int | None:
    tolerations = spec.get("tolerations") or ()
    return next((i for i, own in enumerate(tolerations) if wanted.items() <= own.items()), None)


def _is_a_default(toleration: Json) -> bool:
    return toleration.get("key") == _UNREACHABLE and toleration.get("tolerationSeconds") == 300
