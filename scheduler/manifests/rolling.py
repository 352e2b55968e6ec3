"""How many pods a rolling update may add, and how many it may stop, at a time."""

from scheduler.manifests.budgets import share
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import dig


def deployment_pace(spec: Json, replicas: int, source: str) -> tuple[int, int]:
    """Return a Deployment's `maxSurge` and `maxUnavailable`, in pods. `source` is for errors."""
    surge = _allowance(spec, "strategy", "maxSurge", "25%", replicas, source, up=True)
    spare = _allowance(spec, "strategy", "maxUnavailable", "25%", replicas, source, up=False)
    return surge, spare if spare or surge else 1


def daemon_set_pace(spec: Json, nodes: int, source: str) -> tuple[int, int]:
    """Return a DaemonSet's `maxSurge` and `maxUnavailable`, in pods. `source` is for errors."""
    spare = _allowance(spec, "updateStrategy", "maxUnavailable", 1, nodes, source, up=True)
    return _allowance(spec, "updateStrategy", "maxSurge", 0, nodes, source, up=True), max(1, spare)


def _allowance(
    spec: Json, field: str, name: str, default: int | str, of: int, source: str, *, up: bool
) -> int:
    written = dig(spec, field, "rollingUpdate", name)
    path = f"{source}: spec.{field}.rollingUpdate.{name}"
    return share(default if written is None else written, of, path, up)
