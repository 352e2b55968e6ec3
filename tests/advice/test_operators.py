"""Operators' custom resources, judged as the workloads that stand for their pods."""

import copy
import json
from collections import Counter
from random import Random

import pytest

from scheduler.kube.client.errors import ApiError
from scheduler.manifests.controllers import expand
from scheduler.manifests.files import read_manifests
from scheduler.manifests.workloads import makes_pods
from scheduler.model.errors import UserError
from scheduler.snapshot.objects import Snapshot
from testkit import manifests as m
from testkit.commands import berth
from testkit.simulation import nodes_of, run
from tests.advice.command import advise
from tests.advice.resources import (
    job_set,
    kubeflow,
    lws,
    ray,
    ray_cluster,
    replicated,
    resource,
    rollout,
    runtime,
    template,
    train_job,
    volcano,
)
from tests.advice.server import dry_run, written

LWS = "leaderworkerset.sigs.k8s.io"


def pods_of(folder, document):
    workloads = read_manifests([written(folder, document)])
    return [pod for each in workloads for pod in expand(each, Snapshot()).pods]


TWO = {"replicas": 2}
#: Each kind, with three pods of 4 GPUs.
KINDS = {
    "JobSet": job_set(replicated("workers", 1, replicas=3)),
    "LeaderWorkerSet": lws(1, 3),
    "RayCluster": ray_cluster(**ray(**TWO)),
    "RayJob": resource("ray.io/v1", "RayJob", rayClusterSpec=ray(**TWO)),
    "RayService": resource("ray.io/v1", "RayService", rayClusterConfig=ray(**TWO)),
    "PyTorchJob": kubeflow("PyTorchJob", "pytorch", worker=TWO),
    "TFJob": kubeflow("TFJob", "tf", worker=TWO),
    "XGBoostJob": kubeflow("XGBoostJob", "xgb", worker=TWO),
    "PaddleJob": kubeflow("PaddleJob", "paddle", worker=TWO),
    "JAXJob": kubeflow("JAXJob", "jax", worker=TWO),
    "MPIJob": kubeflow("MPIJob", "mpi", "v2beta1", worker=TWO),
    "Volcano's Job": volcano(),
    "Rollout": rollout(replicas=3),
}
COUNTS = {
    "replicas of Jobs": (job_set(replicated("a", 1), replicated("b", 3, replicas=2)), 7),
    "a suspended JobSet": (job_set(replicated("a", 2), suspend=True), 0),
    "groups": (lws(3, 4), 12),
    "leaders alone": (lws(2, None), 2),
    "several hosts": (ray_cluster(**ray(replicas=2, numOfHosts=4)), 9),
    "below minReplicas": (ray_cluster(**ray(replicas=1, minReplicas=3)), 4),
    "above maxReplicas": (ray_cluster(**ray(replicas=9, maxReplicas=2)), 3),
    "a suspended group": (ray_cluster(**ray(replicas=9, suspend=True)), 1),
    "a suspended RayCluster": (ray_cluster(**ray(replicas=9), suspend=True), 0),
    "a submitter": (KINDS["RayJob"], 4),
    "no submitter": (
        resource("ray.io/v1", "RayJob", rayClusterSpec=ray(), submissionMode="HTTPMode"), 1),
    "one of each role": (kubeflow("PyTorchJob", "pytorch"), 2),
    "no MPI worker by default": (kubeflow("MPIJob", "mpi", "v2beta1"), 1),
    "a suspended PyTorchJob": (kubeflow("PyTorchJob", "pytorch", runPolicy={"suspend": True}), 0),
    "one replica of a Rollout": (rollout(), 1),
}  # fmt: skip
#: By the words of the reason.
NOT_JUDGED = {
    "spec.workloadRef: its pods are": rollout(workloadRef={"kind": "Deployment", "name": "x"}),
    "not its own": resource("ray.io/v1", "RayJob", clusterSelector={"ray.io/cluster": "y"}),
    "spec.workerGroupSpecs[0].replicas: expected an integer": ray_cluster(**ray(replicas="2")),
    "spec.replicas: must not be negative": lws(-1, 2),
    "two of its roles have one name": job_set(replicated("a", 1), replicated("a", 2)),
    "more than 10,000 workloads": job_set(replicated("a", 1, replicas=10**9)),
    "the controller makes the claim": volcano(volumes=[{"mountPath": "/x", "volumeClaim": {}}]),
    "spec.replicatedJobs: is required": job_set(),
    "a, b wait for each other": job_set(
        replicated("a", 1, dependsOn=[{"name": "b"}]), replicated("b", 1, dependsOn=[{"name": "a"}])
    ),
    "b, c wait for each other": resource(
        "batch.volcano.sh/v1alpha1",
        "Job",
        minAvailable=1,
        tasks=[
            {"name": name, "replicas": 1, "template": template(), "dependsOn": {"name": [other]}}
            for name, other in ("bc", "cb")
        ],
    ),
    "spec.scheduling: Berth does not work out": job_set(
        replicated("a", 1), scheduling={"schedulingPolicy": {"gang": {}}}
    ),
    "x: spec.scheduling:": lws(1, 2, scheduling={}),
    "needs more members than it makes": job_set(
        replicated("a", 1, m.member_of("train", 9)),
        replicated("b", 2, m.member_of("train", 9), dependsOn=[{"name": "a"}]),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_fits_three_nodes_and_not_two(kind, tmp_path):
    nodes = [m.node(f"n{n}", gpu=4) for n in range(3)]
    assert run(tmp_path, nodes, [KINDS[kind]]).fine
    assert not run(tmp_path, nodes[:2], [KINDS[kind]]).fine


@pytest.mark.parametrize("command", ["explain", "simulate", "audit"])
def test_every_kind_goes_through_each_command(command, tmp_path):
    documents = [
        each | {"metadata": {"name": f"x{number}"}} for number, each in enumerate(KINDS.values())
    ]
    files = "-f", written(tmp_path, *documents), "-o", "json", "--cluster"
    roomy = written(tmp_path, m.node("a", gpu=99), m.node("b", gpu=99), m.node("c"), name="a.json")
    answer = json.loads(berth(command, *files, roomy).stdout)
    assert (len(answer["judgedAs"]), answer["notJudged"]) == (len(KINDS), [])
    berth(command, *files, written(tmp_path, m.node("a", gpu=2), name="b.json"), status=1)


def test_an_api_server_takes_every_workload(cluster, tmp_path):
    zone = m.ZONE
    exclusive = [
        lws(2, 2, annotations={f"{LWS}/exclusive-topology": zone}),
        job_set(
            replicated("a", 2), annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": zone}
        ),
    ]
    for document in (*KINDS.values(), *exclusive):
        made = read_manifests([written(tmp_path, document)])
        workloads = [each for each in made if makes_pods(each.ref)]
        assert workloads
        for workload in workloads:
            assert workload.controller == (document["kind"], "default", "x")
            assert not isinstance(answer := dry_run(cluster, workload.load()), ApiError), answer


@pytest.mark.parametrize("name", COUNTS)
def test_the_number_of_pods(name, tmp_path):
    document, count = COUNTS[name]
    assert len(pods_of(tmp_path, document)) == count


@pytest.mark.parametrize("reason", NOT_JUDGED)
def test_what_cannot_be_told_is_not_guessed(reason, tmp_path):
    outcome = advise("simulate", tmp_path, [NOT_JUDGED[reason]])
    assert (outcome.status, "is judged as" in outcome.prose) == (1, False)
    assert reason in outcome.prose


@pytest.mark.parametrize(
    ("field", "spec"),
    [("scheduling", {"scheduling": {}}), ("workload", {"podGroupPolicy": {"workload": {}}})],
)
def test_a_runtime_whose_gang_is_not_read_is_not_judged(field, spec, tmp_path):
    outcome = advise("explain", tmp_path, [train_job(1), runtime(**spec)], "-o", "json")
    (entry,) = (each for each in outcome.json["notJudged"] if each["kind"] == "TrainJob")
    assert (outcome.status, f".{field}: Berth" in entry["reason"]) == (1, True)


def test_the_roles_of_a_resource_with_a_long_name_stay_apart(tmp_path):
    document = ray_cluster(**ray(replicas=1)) | {"metadata": {"name": "a" * 53}}
    outcome = advise("simulate", tmp_path, [document], "-o", "json")
    head, worker = (each["name"] for each in outcome.json["judgedAs"][0]["objects"])
    assert outcome.status == 0
    assert (head[-16:], worker[-18:]) == ("-head.raycluster", "-worker.raycluster")
    assert max(len(head), len(worker)) <= 63


def test_each_group_of_a_leader_worker_set_is_a_gang(tmp_path):
    document = lws(2, 2, m.member_of("serve", 2))
    pods = pods_of(tmp_path, document)
    groups = {p["metadata"]["name"]: p["metadata"]["labels"][f"{LWS}/group-index"] for p in pods}
    assert groups == {"x-0": "0", "x-0-1": "0", "x-1": "1", "x-1-1": "1"}
    outcome = run(tmp_path, [m.node(f"n{n}", gpu=4) for n in range(3)], [document])
    placed = {name for name, node in nodes_of(outcome).items() if node}
    assert placed in ({"x-0", "x-0-1"}, {"x-1", "x-1-1"})


def test_exclusive_topology_gives_each_group_a_domain(tmp_path):
    document = lws(2, 2, annotations={f"{LWS}/exclusive-topology": m.ZONE})

    def passes(zones):
        nodes = [m.node(f"n{n}", gpu=4, zone=zone) for n, zone in enumerate(zones)]
        return run(tmp_path, nodes, [document]).fine

    assert [passes(zones) for zones in ("aabb", "aaaa", "aaab")] == [True, False, False]


@pytest.mark.parametrize(("kind", "nodes"), [("JobSet", 3), ("LeaderWorkerSet", 3), ("TFJob", 6)])
def test_a_resource_that_runs_already(kind, nodes, tmp_path):
    """The Jobs and StatefulSets of the first two are in the cluster, and are updated."""
    document = KINDS[kind]
    cluster = [m.node(f"n{n}", gpu=4) for n in range(nodes)]
    for number, pod in enumerate(pods_of(tmp_path, document)):
        pod["spec"]["nodeName"] = f"n{number}"
        if kind == "TFJob":
            pod["metadata"] |= m.owned_by(document) | {"name": f"x-{number}"}
        cluster.append(pod)
    if kind != "TFJob":
        cluster += [each.load() for each in read_manifests([written(tmp_path, document)])]
    larger = json.loads(json.dumps(document).replace(f'"{m.GPU}": "4"', f'"{m.GPU}": "5"'))
    assert run(tmp_path, cluster, [document]).fine
    assert not run(tmp_path, cluster, [larger]).fine


def test_what_the_operator_adds_to_a_pod_counts(tmp_path):
    on_host = template(hostNetwork=True)
    head, *_ = pods_of(tmp_path, ray_cluster(**ray(on_host), enableInTreeAutoscaling=True))
    main, autoscaler = head["spec"]["containers"]
    assert main["ports"] == [{"name": "metrics", "containerPort": 8080}]
    assert autoscaler["resources"]["limits"] == {"cpu": "500m", "memory": "512Mi"}

    volumes = [{"mountPath": "/data", "volumeClaimName": "data"}]
    spec = pods_of(tmp_path, volcano(priorityClassName="high", volumes=volumes))[0]["spec"]
    assert (spec["schedulerName"], spec["priorityClassName"]) == ("volcano", "high")
    assert spec["volumes"][0]["persistentVolumeClaim"] == {"claimName": "data"}


def test_a_damaged_resource_is_judged_refused_or_left_unjudged(tmp_path):
    random, endings = Random(0), Counter()
    for _ in range(400):
        document = copy.deepcopy(random.choice(list(KINDS.values())))
        holder, key = document, "spec"
        while isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.8:
            holder = holder[key]
            key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = random.choice([None, "", "text", -1, 2.5, True, [], [1], {}, {"a": []}])
        try:
            endings["judged" if pods_of(tmp_path, document) else "unjudged"] += 1
        except UserError:
            endings["refused"] += 1
    assert endings.keys() == {"judged", "unjudged", "refused"}
