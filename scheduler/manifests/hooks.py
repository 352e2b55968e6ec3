"""Helm's hooks, which `helm template` prints with the rest, though Helm creates them apart."""

from scheduler.snapshot.objects import Manifest
from scheduler.snapshot.values import annotation

_HOOK = "helm.sh/hook"
_BEFORE = {"pre-install", "pre-upgrade"}
_AT_OTHER_TIMES = {
    *("test", "test-success"),
    *("pre-delete", "post-delete", "pre-rollback", "post-rollback"),
}


def events_of(manifest: Manifest) -> set[str]:
    """Return the events at which Helm creates the object. There are none unless it is a hook."""
    return {event.strip().lower() for event in annotation(manifest, _HOOK).split(",")} - {""}


def why_apart(manifest: Manifest) -> str:
    """Return a sentence if the object is a hook that takes no room from an install, or else ""."""
    events = events_of(manifest)
    if not events or not events <= _BEFORE | _AT_OTHER_TIMES:
        return ""
    hook = f"{manifest.ref} is a Helm hook ({', '.join(sorted(events))})"
    if events.isdisjoint(_BEFORE):
        return f"{hook} that is no part of an install, so it is judged apart."
    # Helm waits for no other kind to finish, and not for what an operator makes.
    if manifest.kind in ("Job", "Pod") and not manifest.controller:
        return f"{hook} that ends before the rest is created, so it is judged apart."
    return ""
