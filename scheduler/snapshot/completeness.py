"""What a snapshot lacks: how that may change an answer, and how a snapshot's file records it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from scheduler.framework.plugin import Plugin
from scheduler.framework.third_party import ThirdParty
from scheduler.model.conventions.coscheduling import GROUP_LABELS
from scheduler.model.errors import UserError
from scheduler.model.features import BASELINE
from scheduler.model.kind import Kind
from scheduler.model.kinds import POD, POD_GROUP
from scheduler.plugins.dynamic_resources.kinds import CLAIMS, CLASSES, SLICES
from scheduler.plugins.quota.queues import QUEUES
from scheduler.snapshot.kinds import (
    DEVICE_KINDS,
    GROUP_KINDS,
    LISTED,
    PODS_AND_WORKLOADS,
    UNLABELLED_MARKS,
    WORKLOADS,
)
from scheduler.snapshot.objects import Manifest, Ref, Snapshot
from scheduler.snapshot.values import is_unpruned, mentioned

#: A `List` has no place for notes, so a snapshot holds one made-up object.
_NOTE = Ref("Lease", "kube-system", "berth-snapshot")
_UNREADABLE, _FORMAT, _PLUGINS = "berth/unreadable", "berth/snapshot-format", "berth/plugins"
_VERSION = "berth/kubernetes-version"
#: Its key among a snapshot's unreadable kinds, if the API server did not tell its version.
VERSION = "/version"
OUTDATED = (
    "Berth 0.1.0 took this snapshot, so it lacks quotas, Jobs' limits on failures, and what shows "
    "that Helm or Argo CD manages an object. No command is printed. Take it again."
)
_KEPT_NONE = "the Berth that took this snapshot kept none, so take it again"
#: The first release that serves `resource.k8s.io/v1`.
FIRST_WITH_DEVICES = 34

_CONSEQUENCES = {
    kind: consequence
    for consequence, kinds in {
        "a pod with volumes may be misjudged": (
            "PersistentVolumeClaim PersistentVolume StorageClass CSINode CSIDriver "
            "CSIStorageCapacity VolumeAttachment"
        ),
        "a pod that needs devices may be misjudged": " ".join(DEVICE_KINDS),
        "workloads and pods' owners may be missing": " ".join(WORKLOADS),
        "a new pod may get the wrong priority or defaults": "PriorityClass RuntimeClass LimitRange",
        "a pod that a quota refuses may be shown as placed": "ResourceQuota",
        "a pod whose service account is missing may be shown as placed": "ServiceAccount",
        "a workload may have more replicas than are shown": "HorizontalPodAutoscaler",
        "affinity with a namespaceSelector may be misjudged": "Namespace",
        "scores for the default spread may be wrong": "Service",
        "victims and evictions may be wrong": "PodDisruptionBudget",
        "a gang's members may be misjudged": " ".join(GROUP_KINDS),
        "teams' guarantees and limits are left out, so no answer is checked": QUEUES.key,
        "it is not known which schedulers run": "Lease",
    }.items()
    for kind in kinds.split()
}


def describe_unreadable(snapshot: Snapshot) -> list[str]:
    """Return warnings of how the kinds that could not be listed may make an answer wrong."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    unreadable = snapshot.unreadable
    # Those that are not listed are plugins'.
    for kind in (kind for kind in unreadable if kind in LISTED and _matters(kind, snapshot)):
        consequence = _CONSEQUENCES.get(kind, "the answer may be wrong")
        groups[consequence, unreadable[kind]].append(_plural_of(LISTED[kind]))
    warnings = [
        f"{consequence}: could not list {', '.join(plurals)} ({reason})"
        for (consequence, reason), plurals in groups.items()
    ]
    if lacking := ", ".join(_plural_of(LISTED[kind]) for kind in _lacking_for_charges(snapshot)):
        warnings.append(f"the figures of Queues may be wrong, without all the cluster's {lacking}")
    if reason := unreadable.get(VERSION):
        warnings.append(f"the rules of 1.{BASELINE} apply: could not read the version ({reason})")
    return warnings


def knows_teams(snapshot: Snapshot) -> bool:
    """Return whether it has every Queue, if there is any, and all that teams are charged for."""
    return QUEUES.key not in snapshot.unreadable and not _lacking_for_charges(snapshot)


def _lacking_for_charges(snapshot: Snapshot) -> list[str]:
    """Return the kinds that could not be listed, and that bear on where some team stands."""
    if not (snapshot.unreadable and snapshot.of_kind(QUEUES.key)):
        return []
    marks = {
        **dict.fromkeys((CLAIMS.key, CLASSES.key), ('"resourceClaims"',)),
        POD_GROUP.key: GROUP_LABELS,
        **UNLABELLED_MARKS,
        POD.key: ("",),
    }
    pods = snapshot.of_kind(POD.key)
    return [kind for kind in marks if kind in snapshot.unreadable and mentioned(pods, *marks[kind])]


def _plural_of(kind: Kind[Any]) -> str:
    return f"{kind.plural}.{kind.group}" if kind.qualified else kind.plural


def _matters(kind: str, snapshot: Snapshot) -> bool:
    """Return False for a kind of PodGroup that no pod or template names."""
    pods = (each for maker in PODS_AND_WORKLOADS for each in snapshot.of_kind(maker))
    return kind not in UNLABELLED_MARKS or mentioned(pods, *UNLABELLED_MARKS[kind])


def unlisted_kinds(snapshot: Snapshot) -> dict[Kind[Any], str]:
    """Return the kinds for whose lack no pod with claims can be judged, each with the reason."""
    reasons = {k: snapshot.unreadable.get(k.name) for k in (CLAIMS, SLICES, CLASSES)}
    return {k: why for k, own in reasons.items() if (why := own or snapshot.without_devices)}


def note_release(snapshot: Snapshot, minor: int) -> None:
    """Set a snapshot's version of Kubernetes, and note it if that is too old to show devices."""
    snapshot.minor = minor
    if minor < FIRST_WITH_DEVICES and not snapshot.of_kind(SLICES.name):
        snapshot.without_devices = f"Kubernetes 1.{minor} does not serve {CLAIMS.api_version}"


def make_note(snapshot: Snapshot, plugins: Iterable[type[Plugin]] = ()) -> Manifest:
    """Return the made-up object that has a snapshot's version, what it lacks, and its plugins."""
    layout = "0.2" if snapshot.without_devices == _KEPT_NONE else "0.3"
    annotations = {_FORMAT: "0.1" if snapshot.outdated else layout, _VERSION: f"1.{snapshot.minor}"}
    if names := sorted(plugin.name for plugin in plugins if issubclass(plugin, ThirdParty)):
        annotations[_PLUGINS] = " ".join(names)
    if snapshot.unreadable:
        annotations[_UNREADABLE] = msgspec.json.encode(snapshot.unreadable).decode()
    metadata = {"name": _NOTE.name, "namespace": _NOTE.namespace, "annotations": annotations}
    api_version = LISTED[_NOTE.kind].api_version
    return Manifest.of({"apiVersion": api_version, "kind": _NOTE.kind, "metadata": metadata})


def read_note(snapshot: Snapshot) -> None:
    """Take the object of `make_note` out of a file's snapshot, and set the fields it records."""
    note = snapshot.get(_NOTE)
    snapshot.remove(_NOTE)
    annotations = (note and note.load()["metadata"].get("annotations")) or {}
    snapshot.outdated = annotations.get(_FORMAT, "0.1") == "0.1" and _is_pruned(snapshot)
    is_older = snapshot.outdated or annotations.get(_FORMAT) == "0.2"
    if is_older and not snapshot.of_kind(SLICES.name):  # Another file may have brought them.
        snapshot.without_devices = _KEPT_NONE
    for kind in UNLABELLED_MARKS if is_older else ():
        if not snapshot.of_kind(kind) and _matters(kind, snapshot):
            snapshot.unreadable[kind] = _KEPT_NONE
    if note or snapshot.outdated:
        snapshot.pruned_for = frozenset(str(annotations.get(_PLUGINS, "")).split())
    if _VERSION in annotations:
        if not (version := re.fullmatch(r"1\.([0-9]{1,4})", str(annotations[_VERSION]))):
            raise UserError(f'{note}: the annotation {_VERSION} must be a version such as "1.36"')
        note_release(snapshot, int(version[1]))
    text = annotations.get(_UNREADABLE, "{}")
    try:
        snapshot.unreadable |= msgspec.json.decode(str(text), type=dict[str, str])
    except ValueError as error:
        raise UserError(f"{note}: the annotation {_UNREADABLE}: {error}") from None


def _is_pruned(snapshot: Snapshot) -> bool:
    """Return whether `berth snapshot` wrote it: its pods have only some of a server's defaults."""
    pod = next((each for each in snapshot.of_kind("Pod") if each.ref not in snapshot.by_hand), None)
    spec = (pod and pod.load().get("spec")) or {}
    return {"priority", "preemptionPolicy", "tolerations"} <= spec.keys() and not is_unpruned(spec)
