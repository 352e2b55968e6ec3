"""Refusing a namespace that does not exist, which would otherwise pass for a healthy one."""

from scheduler.model.errors import UserError
from scheduler.model.suggest import did_you_mean
from scheduler.snapshot.objects import Snapshot


def check_namespace(snapshot: Snapshot, name: str | None) -> None:
    """Raises `UserError`. A file may have a namespace's objects, and not the Namespace."""
    if name is None or "Namespace" in snapshot.unreadable:
        return
    names = {each.name if each.kind == "Namespace" else each.namespace for each in snapshot}
    if name not in names:
        raise UserError(f'the cluster has no namespace "{name}".{did_you_mean(name, names)}')
