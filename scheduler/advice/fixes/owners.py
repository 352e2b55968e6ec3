"""What a change to its template does to each kind of owner, and whether a patch alone is right.

A patch is right where the controller then replaces the Pending pods by itself, and stops no
running replica before a new one is ready. Nothing is lost then, even if the new pods are refused.
"""

from typing import NamedTuple

from scheduler.advice.fixes.case import Setting
from scheduler.advice.fixes.change import put
from scheduler.advice.manifests.budgets import share
from scheduler.advice.manifests.values import dig
from scheduler.advice.snapshot import Json
from scheduler.advice.words import counted, some_of
from scheduler.model.pod import Pod


class Rollout(NamedTuple):
    #: Whether a patch of the template is both safe and enough.
    by_patch: bool
    #: What else the reader must know or do, in whole sentences.
    note: str = ""


def rollout_of(setting: Setting, owner: Json, retired: Pod | None) -> Rollout:
    """Return what it takes for a changed template to reach the pods.

    `retired` is a running replica that must make way. `owner` is given any strategy that it needs.
    """
    match kind := owner["kind"]:
        case "Job":
            return Rollout(
                False,
                "A Job's template is immutable, so this takes a new Job. "
                "Deleting the old one also deletes all that it owns.",
            )
        case "CronJob" if setting.waiting:
            return Rollout(False, "Only the next Job gets it. The present one stays as it is.")
        case "CronJob":
            return Rollout(True)
        case "Deployment":
            return _of_a_deployment(setting, owner["spec"], retired)
        case "DaemonSet" if dig(owner, "spec", "updateStrategy", "type") != "OnDelete":
            pods = len(setting.replicas) + len(setting.waiting)
            spare = _allowance(owner["spec"], "updateStrategy", "maxUnavailable", 1, pods, up=True)
            return _rolling(setting, safe=len(setting.waiting) >= max(1, spare))
    if kind == "StatefulSet":
        _reach_every_ordinal(owner["spec"], setting.waiting)
    names = [pod.name for pod in (*setting.waiting, *([retired] if retired else ()))]
    note = f"Then delete {some_of(names)}, which the {kind} does not replace by itself."
    return Rollout(False, note if names else "")


def _of_a_deployment(setting: Setting, spec: Json, retired: Pod | None) -> Rollout:
    replicas, running = spec.get("replicas", 1), len(setting.replicas)
    if spec.get("paused"):
        return Rollout(False, "The Deployment is paused, so resume its rollout too.")
    if dig(spec, "strategy", "type") == "Recreate":
        return _rolling(setting, safe=False)
    if retired:
        # Waiting replicas count as unavailable already.
        unavailable = max(0, replicas - running) + 1
        put(spec, ["strategy", "rollingUpdate", "maxUnavailable"], unavailable)
        return Rollout(False, f"That takes a maxUnavailable of {unavailable}.")
    if setting.subject.pod.spec.group:
        put(spec, ["strategy"], {"type": "Recreate"})
        return Rollout(False, "A rolling update makes too few pods at once for a gang to start.")
    return _rolling(setting, safe=running <= replicas - _max_unavailable(spec))


def goes_first(owner: Json) -> int:
    """Return how many Pending pods a rollout is sure to delete before it needs to create one."""
    spec = owner["spec"]
    rolls = owner["kind"] == "Deployment" and dig(spec, "strategy", "type") != "Recreate"
    return _max_unavailable(spec) if rolls else int(spec.get("replicas", 1))


def _max_unavailable(spec: Json) -> int:
    replicas = spec.get("replicas", 1)
    surge = _allowance(spec, "strategy", "maxSurge", "25%", replicas, up=True)
    spare = _allowance(spec, "strategy", "maxUnavailable", "25%", replicas, up=False)
    return spare or int(not surge)


def _rolling(setting: Setting, *, safe: bool) -> Rollout:
    """`safe` is whether the controller keeps every running replica until a new one is ready."""
    if not setting.replicas:
        return Rollout(True)
    running = counted(len(setting.replicas), "running pod")
    if safe:
        return Rollout(True, f"Once new pods are ready, the rollout replaces the {running} too.")
    return Rollout(
        False, f"The rollout replaces the {running}, and stops pods before it starts any."
    )


def _allowance(spec: Json, field: str, name: str, default: int | str, of: int, *, up: bool) -> int:
    written = dig(spec, field, "rollingUpdate", name)
    return share(default if written is None else written, of, f"spec.{field}.{name}", up)


def _reach_every_ordinal(spec: Json, waiting: list[Pod]) -> None:
    """A StatefulSet makes pods from its old template below its partition, or if it has none."""
    strategy = spec.get("updateStrategy") or {}
    start = dig(spec, "ordinals", "start") or 0
    ordinals = [pod.name.rpartition("-")[2] for pod in waiting]
    lowest = min((int(each) - start for each in ordinals if each.isdecimal()), default=None)
    if lowest is None or not strategy or strategy.get("type") == "OnDelete":
        return
    rolling = strategy.get("rollingUpdate")
    if rolling is None or rolling.get("partition", 0) > lowest:
        strategy["rollingUpdate"] = (rolling or {}) | {"partition": lowest if rolling else 0}
