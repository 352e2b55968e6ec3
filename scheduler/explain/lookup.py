"""Finding an object by the name that kubectl would take."""

from scheduler.model.errors import UserError
from scheduler.model.pod import Pod, decode_pod
from scheduler.model.suggest import did_you_mean
from scheduler.model.words import distinct
from scheduler.snapshot.objects import Manifest, Ref, Snapshot

_SHORT_NAMES = {
    "Pod": "po",
    "Deployment": "deploy",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "Job": "job",
    "CronJob": "cj",
}
_KINDS = {
    spelling: kind
    for kind, short in _SHORT_NAMES.items()
    for spelling in (kind.lower(), f"{kind.lower()}s", short)
}


def is_a_kind(spelling: str) -> bool:
    """Return whether kubectl takes the word for Pods or a kind of workload, as it does `deploy`."""
    return spelling in _KINDS


def look_up(snapshot: Snapshot, target: str, namespace: str | None) -> Manifest:
    """Return the object named as POD, KIND/NAME or NAMESPACE/POD. A namespace of None is any."""
    prefix, _, name = target.rpartition("/")
    # A kind may come with its version and group, as in `deployments.v1.apps`.
    kind = _KINDS.get(prefix.lower().partition(".")[0]) if prefix else "Pod"
    if kind is None:
        if not any(pod.namespace == prefix for pod in snapshot.of_kind("Pod")):
            hint = did_you_mean(prefix, _KINDS) or f" Use {', '.join(_SHORT_NAMES).lower()}."
            raise UserError(f'"{prefix}" is not a kind that has pods.{hint}')
        kind, namespace = "Pod", prefix
    if not name:
        raise UserError(f'"{target}" lacks a name')
    if kind in snapshot.unreadable:
        raise UserError(f"cannot read {kind} {name}: {snapshot.unreadable[kind]}")
    named = [manifest for manifest in snapshot.of_kind(kind) if manifest.name == name]
    found = [manifest for manifest in named if namespace in (None, manifest.namespace)]
    if len(found) == 1:
        return found[0]
    namespaces = distinct(manifest.namespace for manifest in named)
    if found:
        raise UserError(f'{kind} "{name}" is in namespaces {namespaces}; choose one with -n')
    hint = (
        f" There is one in {namespaces}: use -n."
        if named
        else _guess(snapshot, kind, name, namespace)
    )
    scope = f"namespace {namespace}" if namespace else "any namespace"
    raise UserError(f'{kind} "{name}" not found in {scope}.{hint}')


def _guess(snapshot: Snapshot, kind: str, name: str, namespace: str | None) -> str:
    def names(kind: str) -> list[str]:
        return [m.name for m in snapshot.of_kind(kind) if namespace in (None, m.namespace)]

    if other := next((each for each in _SHORT_NAMES if name in names(each)), None):
        return f' Did you mean "{other.lower()}/{name}"?'
    if guess := did_you_mean(name, names(kind)):
        return guess
    if kind != "Pod":
        return ""
    if longer := min((each for each in names(kind) if each.startswith(name)), default=None):
        return f' Did you mean "{longer}"?'
    return " A pod that has finished is not looked at."


def pods_of(snapshot: Snapshot, workload: Ref) -> list[Pod]:
    """Return the pods that a workload controls, itself or through a ReplicaSet or Job."""
    owners = {workload}
    for kind in ("ReplicaSet", "Job"):
        near = (each for each in snapshot.of_kind(kind) if each.namespace == workload.namespace)
        owners.update(each.ref for each in near if each.controller == workload)
    near = (pod for pod in snapshot.of_kind("Pod") if pod.namespace == workload.namespace)
    return [decode_pod(pod.data) for pod in near if pod.controller in owners]
