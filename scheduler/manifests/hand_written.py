"""Bringing the hand-written objects of a cluster to the state in which a real one holds them."""

from collections.abc import Sequence

from scheduler.manifests.admission import Admission, stored
from scheduler.manifests.budgets import add_budgets
from scheduler.manifests.workloads import selector_of
from scheduler.snapshot.kinds import WORKLOADS
from scheduler.snapshot.objects import Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig, reference_to
from scheduler.snapshot.view import Progress
from scheduler.state.selector_index import SelectorIndex

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_MIRROR = "kubernetes.io/config.mirror"
#: The nearest to the pod first.
_ADOPTING = ("ReplicaSet", "StatefulSet", "DaemonSet", "Deployment")


def complete_hand_written(
    snapshot: Snapshot, by_hand: Sequence[Manifest], progress: Progress
) -> None:
    """Give the snapshot's hand-written objects their defaults, owners, statuses and volumes."""
    # A snapshot of a cluster that was written by hand has been pruned too, and has UIDs.
    snapshot.by_hand = {m.ref for m in by_hand if not dig(m.load(), "metadata", "uid")}
    admission = Admission(snapshot)
    for done, manifest in enumerate(by_hand):
        if done and not done % 1000:
            progress("Applying defaults", done, len(by_hand))
        if manifest.kind == "Pod":
            pod = admission.adopt(manifest.load(), str(manifest))
            snapshot.add(Manifest.of(pod, manifest.source))
        elif manifest.kind != "PodDisruptionBudget":
            snapshot.add(stored(manifest, snapshot))
    _give_owners([m.ref for m in by_hand if m.kind == "Pod" and not m.controller], snapshot)
    add_budgets((m for m in by_hand if m.kind == "PodDisruptionBudget"), snapshot)
    for manifest in by_hand:
        if manifest.kind == "PersistentVolumeClaim":
            _bind(manifest.ref, snapshot)
    _add_namespaces(snapshot)


def _give_owners(orphans: Sequence[Ref], snapshot: Snapshot) -> None:
    """Give each pod to the workload that selects it, since few write `ownerReferences` in full."""
    selecting: SelectorIndex[Manifest] = SelectorIndex()
    for kind in _ADOPTING if orphans else ():
        for workload in snapshot.of_kind(kind):
            selector = selector_of(dig(workload.load(), "spec", "selector"))
            if selector.requirements:
                selecting.add(workload, selector, frozenset([workload.namespace]))
    for manifest in filter(None, map(snapshot.get, orphans)):
        pod = manifest.load()
        metadata = pod["metadata"]
        references = metadata.setdefault("ownerReferences", [])
        owners = selecting.matching(manifest.namespace, metadata.get("labels") or {})
        if dig(metadata, "annotations", _MIRROR) and (node := dig(pod, "spec", "nodeName")):
            references.append({"kind": "Node", "name": node, "controller": True})
        elif references and references[0].get("kind") in WORKLOADS:
            references[0].setdefault("controller", True)
        elif owner := min(owners, key=lambda m: (_ADOPTING.index(m.kind), m.name), default=None):
            references.append(reference_to(owner.load()))
        if references:
            snapshot.add(Manifest.of(pod, manifest.source))


def _bind(ref: Ref, snapshot: Snapshot) -> None:
    """Bind a claim to the volume that it names, unless another claim has that."""
    manifest = snapshot.get(ref)
    claim = manifest.load() if manifest else {}
    found = snapshot.get(Ref("PersistentVolume", "", dig(claim, "spec", "volumeName") or ""))
    if manifest is None or found is None:
        return
    volume, own = found.load(), {"namespace": ref.namespace, "name": ref.name}
    holder = volume.setdefault("spec", {}).setdefault("claimRef", dict(own))
    if own.items() <= holder.items():
        holder.setdefault("uid", claim["metadata"]["uid"])
        claim["metadata"].setdefault("annotations", {})[_BIND_COMPLETED] = "yes"
        for document, source in ((claim, manifest.source), (volume, found.source)):
            document.setdefault("status", {})["phase"] = "Bound"
            snapshot.add(Manifest.of(document, source))


def _add_namespaces(snapshot: Snapshot) -> None:
    """Add the pods' missing namespaces, so that a `namespaceSelector` can pick them by name."""
    for name in dict.fromkeys(pod.namespace for pod in snapshot.of_kind("Pod")):
        if not snapshot.get(Ref("Namespace", "", name)):
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            snapshot.add(stored(Manifest.of(namespace)))
