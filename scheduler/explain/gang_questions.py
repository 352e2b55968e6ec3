"""The members that would be created together with a new member that is asked about."""

from collections.abc import Sequence

from scheduler.explain.lookup import pods_of
from scheduler.explain.questions import Question, replaces_in_place
from scheduler.manifests.admission import Admission
from scheduler.manifests.controllers import expand
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.subject import Batch
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import pod_of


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
