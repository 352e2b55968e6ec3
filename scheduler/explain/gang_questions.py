"""Questions about gangs: by a group's or an operator's name, and with pods yet to be created."""

from collections.abc import Sequence

from scheduler.explain.lookup import is_a_kind, pods_of
from scheduler.explain.questions import Question, about_record, replaces_in_place
from scheduler.manifests.admission import Admission
from scheduler.manifests.controllers import expand
from scheduler.model.conventions.coscheduling import GROUP_LABEL, GROUP_LABELS
from scheduler.model.errors import UserError
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod, decode_pod
from scheduler.model.suggest import did_you_mean
from scheduler.model.words import distinct
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.subject import Batch
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import pod_of

_POD_GROUP = ("podgroup", "podgroups", "pg")


def about_gang(snapshot: Snapshot, target: str, namespace: str | None) -> Question | None:
    """Return the question for `podgroup/NAME` or a custom resource that owns members, or None."""
    prefix, _, name = target.rpartition("/")
    kind = prefix.lower().partition(".")[0]
    if not (kind and name) or is_a_kind(kind):
        return None
    labels = [label.encode() for label in GROUP_LABELS]
    near = [m for m in snapshot.of_kind("Pod") if namespace in (None, m.namespace)]
    near = [m for m in near if any(label in m.data for label in labels)]
    if kind not in _POD_GROUP:
        near = [m for m in near if _belongs_to(snapshot, m, kind, name)]
    pods = own = [pod for m in near if (pod := decode_pod(m.data)).spec.group]
    if kind in _POD_GROUP and not (own := [pod for pod in pods if _gang_of(pod) == name]):
        raise UserError(_why_no_members(snapshot, name, namespace, pods))
    if not own:
        return None
    if len(namespaces := {pod.namespace for pod in own}) > 1:
        raise UserError(f'"{target}" is in namespaces {distinct(namespaces)}; choose one with -n')
    first = min(own, key=lambda pod: (pod.terminating, bool(pod.node_name), pod.created, pod.name))
    return about_record(snapshot, first)


def _gang_of(pod: Pod) -> str:
    assert pod.spec.group
    return pod.spec.group.key.name


def _belongs_to(snapshot: Snapshot, pod: Manifest, kind: str, name: str) -> bool:
    above = snapshot.owner_of(pod).controller
    return bool(above and above.name == name and kind.removesuffix("s") == above.kind.lower())


def _why_no_members(snapshot: Snapshot, name: str, namespace: str | None, pods: list[Pod]) -> str:
    groups = [m.name for m in snapshot.of_kind("PodGroup") if namespace in (None, m.namespace)]
    labels = set(map(_gang_of, pods))
    if name in groups:
        near = did_you_mean(name, labels).replace("Did you mean", "Is it a slip that some have")
        return f'PodGroup "{name}" has no unfinished pod: none has {GROUP_LABEL}={name}.{near}'
    scope = f"namespace {namespace}" if namespace else "any namespace"
    return f'PodGroup "{name}" not found in {scope}.{did_you_mean(name, [*groups, *labels])}'


def with_peers(snapshot: Snapshot, questions: Sequence[Question]) -> list[Question]:
    """Give each question about a new member all the members that would be created with it."""
    batches: dict[GroupKey, list[Batch]] = {}
    for each in (each for each in questions if each.subject.pod.spec.group and not each.exists):
        # The leaders of a LeaderWorkerSet are of one workload, and each in a gang of its own.
        by_gang: dict[GroupKey, list[Pod]] = {}
        for pod in _created(snapshot, each):
            assert pod.spec.group
            by_gang.setdefault(pod.spec.group.key, []).append(pod)
        replaced = _replaced(snapshot, each)
        for key, pods in by_gang.items():
            batches.setdefault(key, []).append(Batch(each.subject, tuple(pods), replaced))
    members = {key: tuple(each) for key, each in batches.items()}
    return [
        each._replace(new_members=members[group.key])
        if (group := each.subject.pod.spec.group) and not each.exists
        else each
        for each in questions
    ]


def _created(snapshot: Snapshot, question: Question) -> tuple[Pod, ...]:
    """Return the pods that a workload would create. A suspended Job is taken as resumed."""
    subject, owner = question.subject, question.subject.owner
    under_way = subject.applied and owner.kind != "CronJob" and pods_of(snapshot, owner.ref)
    if owner.kind == "Pod" or under_way or is_ordered(owner):
        return (subject.pod,)
    document = owner.load()
    for holder in (document, dig(document, *TEMPLATE_PATHS[owner.kind][:-2])):
        holder["spec"].pop("suspend", None)
    pods, related = expand(Manifest.of(document, owner.source), snapshot)
    for claim in (each for each in related if each.kind == "PersistentVolumeClaim"):
        snapshot.add(claim)
    admission = Admission(snapshot)
    return (subject.pod, *(pod_of(admission.admit(pod, str(owner))) for pod in pods[1:]))


def _replaced(snapshot: Snapshot, question: Question) -> tuple[Pod, ...]:
    """Return the pods that would be gone by then. A Job in a file stands for a new run."""
    owner = question.subject.owner
    if question.subject.applied or owner.kind == "Pod":
        return question.displaced
    at_once = owner.kind in ("Job", "StatefulSet") or replaces_in_place(owner)
    return tuple(pod for pod in pods_of(snapshot, owner.ref) if at_once or not pod.node_name)


def is_ordered(owner: Manifest) -> bool:
    """Return whether a workload creates each pod only once the last one runs."""
    stateful = owner.kind == "StatefulSet"
    return stateful and dig(owner.load(), "spec", "podManagementPolicy") != "Parallel"
