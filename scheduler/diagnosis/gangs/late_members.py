"""The likely reason why a gang's other members do not exist, which no pod of it can state."""

from collections.abc import Sequence
from typing import NamedTuple

from scheduler.diagnosis.gangs.conventions import stored_group
from scheduler.engine.gangs.followers import followers_to_come
from scheduler.engine.gangs.gang import Gang
from scheduler.framework.volcano import serves_volcanos_name
from scheduler.manifests.quotas import quotas_of
from scheduler.manifests.workloads import reported_failure
from scheduler.model.conventions import coscheduling, job_set, leader_worker_set, volcano
from scheduler.model.kinds import VOLCANO_GROUP
from scheduler.model.pod import Pod
from scheduler.snapshot.objects import Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig, was_stored
from scheduler.snapshot.view import ClusterView, Policy


class LateMembers(NamedTuple):
    """What is likely to hold back the members that a gang lacks."""

    #: A clause.
    cause: str
    #: A sentence.
    remedy: str


_LOWER = "or lower the gang's minimum to the pods that come first"
_JOB_SET = LateMembers(
    "with dependsOn or startupPolicyOrder: InOrder, a JobSet creates its later Jobs only once "
    "these pods run",
    f"Remove that order from the JobSet or the TrainJob's runtime, {_LOWER}.",
)
_FOLLOWERS = LateMembers(
    "with exclusive-topology, its operator creates the other pods only once their leader is bound, "
    "which it now is",
    "Wait for those pods. If they do not come, see the events of their Job or StatefulSet, and "
    "whether the operator and its webhook run.",
)
_LAUNCHER = LateMembers(
    "with launcherCreationPolicy: WaitForWorkersReady, an MPIJob's launcher is counted, but is "
    "created only once the workers run",
    "Set launcherCreationPolicy to AtStartup, or runPolicy.schedulingPolicy.minAvailable to the "
    "number of workers.",
)
_WORKERS = LateMembers(
    "with startupPolicy: LeaderReady, a LeaderWorkerSet creates the workers only once the leader "
    "runs",
    "Set startupPolicy to LeaderCreated, or the gang's minimum to 1.",
)
_TASKS = LateMembers(
    "with dependsOn, a Volcano Job creates a task's pods only once those of other tasks run",
    "Remove dependsOn, or lower the Job's minAvailable to the pods that come first.",
)
_SUBMITTER = LateMembers(
    "a RayJob's submitter is counted, but is created only once the Ray cluster runs",
    "Leave the submitter out of the minimum, as KubeRay does with --batch-scheduler=volcano, or "
    "set submissionMode to SidecarMode or HTTPMode.",
)


def likely_cause(view: ClusterView, gang: Gang, pending: Sequence[Pod]) -> LateMembers | None:
    """Return why a gang that is in the cluster has too few pods. `pending` have no node."""
    snapshot, group = view.snapshot, stored_group(view.snapshot, gang.key)
    if not gang.readable or any(pod.spec.gates for pod in pending):
        return None
    if group and (late := not_inqueue(group, view.policy)):
        return late
    placed = list(view.cluster.groups.members(gang.key))
    pods = [*pending, *placed]
    manifests = (snapshot.get(Ref("Pod", pod.namespace, pod.name)) for pod in pods)
    one_each = {manifest.controller: manifest for manifest in manifests if manifest}
    for manifest in one_each.values():
        if late := _refused(view, manifest):
            return late
    to_come = followers_to_come(view.cluster, placed, pending)
    if to_come and gang.missing <= len(pending) + sum(to_come.values()):
        return _FOLLOWERS
    operators = {_operator_of(snapshot, manifest) for manifest in one_each.values()}
    return _by_operator(gang, pods, operators) if one_each else None


def not_inqueue(group: Manifest, policy: Policy) -> LateMembers | None:
    """Return the cause if it is a Volcano PodGroup in the cluster that nobody has admitted."""
    document = group.load()
    if group.kind != VOLCANO_GROUP.key or not was_stored(document["metadata"]):
        return None
    if (dig(document, "status", "phase") or "Pending") != "Pending":
        return None
    owner = group.controller
    if owner and not _waits_for_inqueue(owner.kind):
        return None
    return LateMembers(
        "its PodGroup is not Inqueue, and until it is, Volcano's Job controller and Kubeflow's "
        "training-operator create no pod",
        _how_to_enqueue(policy),
    )


def _how_to_enqueue(policy: Policy) -> str:
    name = volcano.SCHEDULER_NAME
    if policy.running_volcano:
        return (
            f"Volcano runs as {policy.running_volcano}, so Berth leaves that phase to it. See the "
            "PodGroup's events and its queue, or stop Volcano's scheduler."
        )
    if serves_volcanos_name(policy.configuration):
        return (
            f"Berth is configured to serve the name {name}, and so to set that phase. See whether "
            "it runs, and what its log says of the PodGroup."
        )
    return (
        f"Have Berth serve the scheduler name {name}, so that it sets that phase. If Volcano's own "
        "scheduler runs, look at its queue."
    )


def _waits_for_inqueue(kind: str) -> bool:
    return kind in ("Job", "PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")


def _refused(view: ClusterView, member: Manifest) -> LateMembers | None:
    """Return the cause if the API server would refuse one more pod like this member."""
    if why := quotas_of(view).reason(member.load()):
        cause = f"a ResourceQuota refuses another pod like {member.name} ({why})"
        return LateMembers(cause, "Raise the quota, or free some of it, until the whole gang fits.")
    if why := reported_failure(view.snapshot.owner_of(member), view.snapshot):
        return LateMembers(why, "Mend what the API server objects to.")
    return None


def _operator_of(snapshot: Snapshot, pod: Manifest) -> str:
    above = snapshot.owner_of(pod).controller
    return above.kind if above else ""


def _by_operator(gang: Gang, pods: Sequence[Pod], operators: set[str]) -> LateMembers | None:
    def values(label: str) -> set[str | None]:
        return {pod.labels.get(label) for pod in pods}

    def is_of(kind: str, label: str) -> bool:
        return kind in operators or values(label) != {None}

    lacks_one = gang.min_member - len(pods) == 1
    if values(leader_worker_set.WORKER_INDEX) == {"0"}:
        return _WORKERS
    if is_of("JobSet", job_set.NAME):
        return _JOB_SET
    if values("volcano.sh/job-name") != {None}:
        return _TASKS
    roles = values("training.kubeflow.org/job-role")
    if lacks_one and "launcher" not in roles and ("MPIJob" in operators or roles == {"worker"}):
        return _LAUNCHER
    if lacks_one and gang.key.api == coscheduling.API and is_of("RayCluster", "ray.io/cluster"):
        return _SUBMITTER
    return None
