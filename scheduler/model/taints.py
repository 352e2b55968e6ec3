"""Taints: what they are for, and whether tolerations cover them."""

import re

from scheduler.model.wire import Taint, Toleration

Tolerations = tuple[Toleration, ...]
Taints = tuple[Taint, ...]

CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
#: The operators of a toleration that compare numbers, each with the values that it tolerates.
COMPARISONS = {"Gt": "above", "Lt": "below"}
_INTEGER = re.compile("0|-?[1-9][0-9]{0,18}")

_CONTROL_PLANE = {
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
    "CriticalAddonsOnly",
}
#: Set and lifted by Kubernetes, autoscalers and node agents, as a node's state changes.
CONDITION_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    # Not all of karpenter.sh: operators taint pools with its labels, such as capacity-type.
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
)


def guards_control_plane(taint: Taint) -> bool:
    """Return whether the taint keeps ordinary pods off control-plane or system nodes."""
    return taint.key in _CONTROL_PLANE


def marks_a_condition(taint: Taint) -> bool:
    """Return whether the taint says that the node is not ready, is cordoned, or is about to go."""
    return taint.key.startswith(CONDITION_PREFIXES) or taint.key.endswith("not-ready")


def reserves_a_pool(taint: Taint) -> bool:
    """Return whether someone set the taint to keep nodes for certain pods."""
    return not (guards_control_plane(taint) or marks_a_condition(taint))


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    """Return whether a toleration matches a taint."""
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    return tolerates_value(toleration, taint.value)


def tolerates_value(toleration: Toleration, value: str) -> bool:
    """Return whether a toleration's operator and value match a taint's value."""
    operator = toleration.operator
    if operator in ("", "Equal"):
        return toleration.value == value
    if operator not in COMPARISONS:
        return operator == "Exists"
    if not (is_comparable(value) and is_comparable(toleration.value)):
        return False
    excess = int(value) - int(toleration.value)
    return excess > 0 if operator == "Gt" else excess < 0


def is_comparable(value: str) -> bool:
    """Return whether `Gt` and `Lt` take a value: a 64-bit integer, with no "+" or leading zero."""
    return _INTEGER.fullmatch(value) is not None and -(1 << 63) <= int(value) < 1 << 63


def tolerated(taint: Taint, tolerations: Tolerations) -> bool:
    """Return whether any of the tolerations matches the taint."""
    return any(tolerates(toleration, taint) for toleration in tolerations)


def repels(taints: Taints, tolerations: Tolerations) -> bool:
    """Return whether any NoSchedule or NoExecute taint is not tolerated."""
    return any(
        taint.effect in ("NoSchedule", "NoExecute") and not tolerated(taint, tolerations)
        for taint in taints
    )


def count_prefer_no_schedule(taints: Taints, tolerations: Tolerations) -> int:
    """Return how many PreferNoSchedule taints are not tolerated."""
    return sum(
        taint.effect == "PreferNoSchedule" and not tolerated(taint, tolerations) for taint in taints
    )
