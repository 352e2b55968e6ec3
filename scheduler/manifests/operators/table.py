"""Where each operator's resource keeps its pod templates and their counts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from scheduler.manifests.operators import (
    job_set,
    kubeflow,
    leader_worker_set,
    ray,
    rollout,
    trainer,
    volcano_job,
)
from scheduler.manifests.operators.resource import Resource, Workload, one_job_a_role
from scheduler.manifests.operators.roles import Paths

_Hook = Callable[[Resource], None]


class Operator(NamedTuple):
    """How one kind of resource is read: its paths, and hooks for what no path can say."""

    paths: tuple[Paths, ...]
    #: Does to the roles what the operator would: adds labels, sidecars, waits and a gang.
    complete: _Hook
    workloads: Callable[[Resource], Iterator[Workload]] = one_job_a_role
    #: Runs before the paths are followed.
    prepare: _Hook | None = None


def _replicated_jobs(under: str) -> tuple[Paths, ...]:
    template, pods = "template.spec.template", "template.spec.parallelism"
    return (Paths(f"{under}replicatedJobs[]", "name", template, pods, copies="replicas"),)


def _ray_groups(under: str) -> tuple[Paths, ...]:
    return (
        Paths(f"{under}headGroupSpec", "head", pods=""),
        Paths(f"{under}workerGroupSpecs[]", "groupName", usual=0),
    )


def _training(field: str, port_name: str, port: int) -> Operator:
    return Operator((Paths(f"{field}.*"),), partial(kubeflow.complete, port_name, port))


#: By API group and kind.
OPERATORS: dict[tuple[str, str], Operator] = {
    ("jobset.x-k8s.io", "JobSet"): Operator(_replicated_jobs(""), job_set.complete, job_set.jobs),
    (trainer.API, "TrainJob"): Operator(
        _replicated_jobs("runtime.template.spec."),
        trainer.complete,
        job_set.jobs,
        prepare=trainer.apply_runtime,
    ),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): Operator(
        (
            Paths("leaderWorkerTemplate", "leader", "leaderTemplate|workerTemplate", pods=""),
            Paths("leaderWorkerTemplate", "workers", "workerTemplate", pods="size"),
        ),
        leader_worker_set.complete,
        leader_worker_set.stateful_sets,
    ),
    ("kubeflow.org", "PyTorchJob"): _training("pytorchReplicaSpecs", "pytorchjob-port", 23456),
    ("kubeflow.org", "TFJob"): _training("tfReplicaSpecs", "tfjob-port", 2222),
    ("kubeflow.org", "XGBoostJob"): _training("xgbReplicaSpecs", "xgboostjob-port", 9999),
    ("kubeflow.org", "PaddleJob"): _training("paddleReplicaSpecs", "master", 36543),
    ("kubeflow.org", "JAXJob"): _training("jaxReplicaSpecs", "jaxjob-port", 6666),
    ("kubeflow.org", "MPIJob"): Operator((Paths("mpiReplicaSpecs.*"),), kubeflow.complete_mpi),
    ("ray.io", "RayCluster"): Operator(_ray_groups(""), ray.complete_cluster),
    ("ray.io", "RayService"): Operator(_ray_groups("rayClusterConfig."), ray.complete_service),
    ("ray.io", "RayJob"): Operator(
        _ray_groups("rayClusterSpec."), ray.complete_job, prepare=ray.check_job
    ),
    ("batch.volcano.sh", "Job"): Operator(
        (Paths("tasks[]", "name", usual=0),), volcano_job.complete
    ),
    ("argoproj.io", "Rollout"): Operator(
        (Paths(""),), rollout.complete, rollout.deployment, prepare=rollout.check
    ),
}
