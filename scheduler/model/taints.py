"""Taints, and whether tolerations cover them."""

from scheduler.model.wire import Taint, Toleration

Tolerations = tuple[Toleration, ...]
Taints = tuple[Taint, ...]

CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("", "Equal"):
        return toleration.value == taint.value
    return toleration.operator == "Exists"


def tolerated(taint: Taint, tolerations: Tolerations) -> bool:
    return any(tolerates(toleration, taint) for toleration in tolerations)


def repels(taints: Taints, tolerations: Tolerations) -> bool:
    """Whether some taint forbids the pod outright."""
    return any(
        taint.effect in ("NoSchedule", "NoExecute") and not tolerated(taint, tolerations)
        for taint in taints
    )


def discouragements(taints: Taints, tolerations: Tolerations) -> int:
    """How many taints merely ask the pod to stay away."""
    return sum(
        taint.effect == "PreferNoSchedule" and not tolerated(taint, tolerations) for taint in taints
    )
