"""From what the user names to the pod that is judged.

A question may add to the snapshot what its pod needs, so the view is made afterwards.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.explain.lookup import pods_of
from scheduler.explain.simulated import SimulatedWorkload
from scheduler.manifests.admission import Admission, as_created, stored
from scheduler.manifests.budgets import add_budgets
from scheduler.manifests.controllers import first_pod
from scheduler.manifests.hooks import why_apart
from scheduler.manifests.workloads import makes_pods, pods_wanted, workloads_in
from scheduler.model.errors import UserError
from scheduler.model.pod import Pod, decode_pod
from scheduler.model.words import counted
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.subject import Batch, Subject
from scheduler.snapshot.values import containers_of, dig
from scheduler.snapshot.view import pod_of

#: `kubectl apply` would not undo what the cluster has made of these, such as a claim's binding.
_KEPT_AS_THEY_ARE = ("Node", "PersistentVolume", "PersistentVolumeClaim")
_TOKEN = "kube-api-access-"


class Question(NamedTuple):
    """A pod to explain, with the circumstances in which it is judged."""

    subject: Subject
    #: What to call the pod at the start of a sentence.
    title: str
    #: Whether the pod exists, as against one that would be created.
    exists: bool
    #: The node that it is bound to. It is then judged as if it were created again.
    bound_to: str = ""
    #: The pods that would be gone before it came.
    displaced: tuple[Pod, ...] = ()
    notes: tuple[str, ...] = ()
    #: How many such pods would be created together.
    replicas: int = 1
    #: How many of those come before this one, and have room.
    ordinal: int = 0
    #: The other workloads in the same files, which its pod affinity may name.
    other_workloads: tuple["Question", ...] = ()
    #: For a gang's member: all the members that do not exist yet, itself among them.
    new_members: tuple[Batch, ...] = ()
    #: For a workload in a file: what becomes of all its pods.
    simulated: SimulatedWorkload | None = None


def about_object(snapshot: Snapshot, found: Manifest) -> Question:
    """Return the question about a pod, or a workload's newest Pending pod or next replica."""
    if found.kind == "Pod":
        return about_pod(snapshot, found)
    own = pods_of(snapshot, found.ref)
    if pending := [pod for pod in own if not (pod.node_name or pod.terminating)]:
        newest = max(pending, key=lambda pod: (pod.created, pod.name))
        note = f"{found.ref} has {counted(len(pending), 'Pending pod')}; this is the newest."
        return about_record(snapshot, newest)._replace(notes=(note,) if len(pending) > 1 else ())
    subject = _new_subject(snapshot, _maker_of_next(snapshot, found), snapshot.owner_of(found))
    notes = (f"{found.ref} has no Pending pod.",)
    if found.kind == "DaemonSet":
        return Question(subject, f"A pod of {found.ref}", False, "", tuple(own), notes)
    return Question(subject, f"The next pod of {found.ref}", False, notes=notes)


def about_record(snapshot: Snapshot, pod: Pod) -> Question:
    """Return the question about the pod in the snapshot that has this record."""
    manifest = snapshot.get(Ref("Pod", pod.namespace, pod.name))
    assert manifest
    return about_pod(snapshot, manifest)


def about_pod(snapshot: Snapshot, manifest: Manifest) -> Question:
    """Return the question about a pod that exists."""
    pod, owner = decode_pod(manifest.data), snapshot.owner_of(manifest)
    written = _without_token(as_created(manifest.load()))
    subject = Subject(written, replace(pod, node_name=""), owner, applied=True)
    title = f"Pod {pod}" + ("" if owner is manifest else f" ({owner.kind} {owner.name})")
    notes = ("The pod is being deleted.",) if pod.terminating else ()
    return Question(subject, title, True, pod.node_name, (pod,) if pod.node_name else (), notes)


def _without_token(pod: Json) -> Json:
    """Remove the token's volume and mounts, lest a patch bring one without the other."""
    spec = pod["spec"]
    for holder, field in ((spec, "volumes"), *((c, "volumeMounts") for c in containers_of(spec))):
        own = [x for x in holder.pop(field, None) or () if not _is_token(x)]
        holder |= {field: own} if own else {}
    return pod


def _is_token(volume_or_mount: Json) -> bool:
    return str(volume_or_mount.get("name")).startswith(_TOKEN)


def about_files(
    snapshot: Snapshot,
    manifests: Sequence[Manifest],
    simulated: Mapping[Ref, SimulatedWorkload] = {},
) -> list[Question]:
    """Return a question for each workload in the files. The other objects count as applied."""
    workloads = list(workloads_in({each.ref: each for each in manifests}).values())
    if not workloads:
        raise UserError("the files hold no Pod, and no workload that makes pods")
    others = [each for each in manifests if not makes_pods(each.ref)]
    # Claims come last, since one may get its default StorageClass from the same files.
    for manifest in sorted(others, key=lambda each: each.kind == "PersistentVolumeClaim"):
        if not (manifest.kind in _KEPT_AS_THEY_ARE and snapshot.get(manifest.ref)):
            snapshot.add(stored(manifest, snapshot))
    add_budgets((each for each in others if each.kind == "PodDisruptionBudget"), snapshot)
    # An object that a question adds must not look to the next as if it had been applied.
    present = {each.ref: snapshot.get(each.ref) for each in workloads}
    questions = [
        _with_outcome(snapshot, each, present[each.ref], simulated.get(each.ref))
        for each in workloads
    ]
    return [
        each._replace(other_workloads=tuple(other for other in questions if other is not each))
        if each.subject.pod.spec.pod_affinity.required
        else each
        for each in questions
    ]


def _with_outcome(
    snapshot: Snapshot,
    workload: Manifest,
    old: Manifest | None,
    simulated: SimulatedWorkload | None,
) -> Question:
    """Return the question about a workload, on the terms on which it was simulated."""
    question = _about_workload(snapshot, workload, old)._replace(simulated=simulated)
    if old and simulated and (note := simulated.workload.recreated):
        question = question._replace(displaced=_present_pods(snapshot, old), notes=(note,))
    return question._replace(notes=(*question.notes, *filter(None, [why_apart(workload)])))


def _about_workload(snapshot: Snapshot, workload: Manifest, old: Manifest | None) -> Question:
    subject = _new_subject(snapshot, workload, workload)._replace(applied=False)
    title = str(workload.ref) if workload.kind == "Pod" else f"A pod of {workload.ref}"
    if old is None:
        return Question(subject, title, False, replicas=_replicas(workload, subject.pod))
    own = _present_pods(snapshot, old)
    if workload.kind == "StatefulSet":
        own = tuple(each for each in own if each.name == subject.pod.name)
    elif not replaces_in_place(workload):
        note = f"{old.ref} is in the cluster already, and its pods keep their room meanwhile."
        return Question(subject, title, False, notes=(note,) if own else ())
    note = f"{old.ref} is in the cluster already, and the pod is judged in place of the old."
    return Question(subject, title, False, "", own, (note,) if own else ())


def _replicas(workload: Manifest, pod: Pod) -> int:
    """Return how many copies to place. Pods with claims are no copies: their volumes may differ."""
    alone = pod.spec.mounts.claims or workload.kind == "Pod"
    return 1 if alone else max(1, pods_wanted(workload.load()))


def replaces_in_place(workload: Manifest) -> bool:
    """Return whether the workload's old pod goes before the new one comes."""
    recreates = dig(workload.load(), "spec", "strategy", "type") == "Recreate"
    return recreates or workload.kind in ("Pod", "DaemonSet")


def _present_pods(snapshot: Snapshot, old: Manifest) -> tuple[Pod, ...]:
    return (decode_pod(old.data),) if old.kind == "Pod" else tuple(pods_of(snapshot, old.ref))


def _new_subject(snapshot: Snapshot, maker: Manifest, owner: Manifest) -> Subject:
    (manifest,), related = first_pod(maker, snapshot)
    for other in related:
        if other.kind == "PersistentVolumeClaim" or not snapshot.get(other.ref):
            snapshot.add(other)
    admitted = Admission(snapshot).admit(manifest, str(owner))
    return Subject(manifest, pod_of(admitted), owner, applied=True)


def _maker_of_next(snapshot: Snapshot, workload: Manifest) -> Manifest:
    """Return a workload whose first pod is this one's next."""
    document = workload.load()
    spec = document.get("spec") or {}
    if workload.kind == "StatefulSet":
        start = dig(spec, "ordinals", "start") or 0
        spec["ordinals"] = {"start": start + spec.get("replicas", 1)}
        return Manifest.of(document, workload.source)
    if workload.kind == "Deployment":
        # Only the real ReplicaSet has the hash by which the pod is counted with its siblings.
        for each in snapshot.of_kind("ReplicaSet"):
            owned = each.namespace == workload.namespace and each.controller == workload.ref
            if owned and _unhashed(each.load()) == _unhashed(document):
                return each
    return workload


def _unhashed(workload: Json) -> tuple[Json, Json]:
    labels = dict(dig(workload, "spec", "template", "metadata", "labels") or {})
    labels.pop("pod-template-hash", None)
    return labels, dig(workload, "spec", "template", "spec")
