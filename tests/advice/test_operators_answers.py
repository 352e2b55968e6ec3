"""Whether an operator's resource would start and where, and what to change in it if not."""

import pytest
import yaml

from testkit import manifests as m
from testkit.conventions import LWS, RACK, REQUIRED, in_volcano_group, volcano_group
from tests.advice.command import advise
from tests.advice.gang_files import ONE_RACK, gpu_racks
from tests.advice.resources import (
    job_set,
    kubeflow,
    lws,
    ray,
    ray_cluster,
    ray_job,
    replicated,
    runtime,
    train_job,
    volcano,
)

MODE, TIER = "volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier-allowed"
RAY_RACK, EXCLUSIVE = {MODE: "hard", TIER: "1"}, {f"{LWS}/exclusive-topology": RACK}
SHORT, ROOMY = gpu_racks(a=2, b=2), gpu_racks(a=2, b=3)


def kubeflow_in_a_rack(kind, prefix, version):
    job = kubeflow(kind, prefix, version, worker={"replicas": 2})
    for role in job["spec"][f"{prefix}ReplicaSpecs"].values():
        notes = {REQUIRED: RACK, "kueue.x-k8s.io/podset-group-name": "all"}
        role["template"]["metadata"]["annotations"] = notes
    return job


def ray_cluster_in_a_rack():
    cluster = ray_cluster(**ray(replicas=2))
    cluster["metadata"]["labels"] = RAY_RACK
    return cluster


#: Each has a gang of three pods that requires one rack.
IN_A_RACK = {
    "JobSet": [
        job_set(
            replicated("w", 3, m.member_of("g", 3)),
            annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK},
        )
    ],
    "LeaderWorkerSet": [lws(1, 3, annotations=EXCLUSIVE)],
    "PyTorchJob": [kubeflow_in_a_rack("PyTorchJob", "pytorch", "v1")],
    "MPIJob": [kubeflow_in_a_rack("MPIJob", "mpi", "v2beta1")],
    "RayCluster": [ray_cluster_in_a_rack()],
    "RayJob": [ray_job(2, RAY_RACK)],
    "Job": [volcano(networkTopology=ONE_RACK)],
    "TrainJob": [train_job(3), runtime(podGroupPolicy={"volcano": {"networkTopology": ONE_RACK}})],
}


def in_words(kind):
    return "Volcano Job" if kind == "Job" else kind


def snippets(answer):
    """Return the YAML of each fix of the first workload that has fixes."""
    fixes = next(e["fixes"] for e in answer.json.get("explanations", [answer.json]) if e["fixes"])
    return [fix["yaml"] for fix in fixes if fix["yaml"]]


@pytest.mark.parametrize("kind", IN_A_RACK)
def test_a_resource_starts_in_the_rack_that_holds_it(kind, explain, tmp_path):
    text = explain(ROOMY, file=IN_A_RACK[kind])
    verdict, gang = text.out.splitlines()[:2]
    assert text.status == 0
    assert verdict.startswith(f"{in_words(kind)} default/x would start on ")
    assert gang.endswith(f": 3 pods in {RACK}=b")
    (resource,) = explain(ROOMY, "-o json", file=IN_A_RACK[kind]).json["resources"]
    assert (resource["kind"], resource["starts"]) == (kind, True)
    assert resource["placed"] == resource["wanted"] == 3 + (kind == "RayJob")
    assert [each["nodes"] for each in resource["gangs"]] == [["b0", "b1", "b2"]]
    assert advise("audit", tmp_path, IN_A_RACK[kind], cluster=ROOMY).status == 0


@pytest.mark.parametrize("kind", IN_A_RACK)
def test_every_command_says_that_no_rack_holds_a_resource(kind, explain, tmp_path):
    files, nearest = IN_A_RACK[kind], "the best rack holds 2 of 3"
    verdict, gang = explain(SHORT, file=files).out.splitlines()[:2]
    assert verdict == f"{in_words(kind)} default/x would not start."
    assert gang.partition(": ")[2] == nearest
    explained, simulated, audited = (
        advise(command, tmp_path, files, "-o", "json", cluster=SHORT)
        for command in ("explain", "simulate", "audit")
    )
    assert (explained.status, simulated.status, audited.status) == (1, 1, 1)
    (resource,) = explained.json["resources"]
    assert (resource["starts"], resource["placed"], resource["nodes"]) == (False, 0, [])
    assert [each["nearest"] for each in simulated.json["gangs"]] == [nearest]
    assert {each["id"] for each in audited.json["findings"]} == {"gang-without-domain"}


def test_a_resource_with_room_for_one_of_its_gangs(explain):
    answer = explain(ROOMY, file=[lws(2, 3, annotations=EXCLUSIVE)])
    assert answer.out.splitlines()[:3] == [
        "LeaderWorkerSet default/x would not run in full: 3 of 6 pods would be placed.",
        "  - gang x-1: the best rack holds 2 of 3",
        f"  - gang x-0: 3 pods in {RACK}=b",
    ]


def test_a_resource_that_preempts_says_so(explain):
    high = m.build_manifest("scheduling.k8s.io/v1", "PriorityClass", "high", None, None, value=9)
    job = ray_job(2, RAY_RACK | {"ray.io/priority-class-name": "high"}, submissionMode="HTTPMode")
    answer = explain([*ROOMY, high, m.pod("low", gpu=4, node="b0")], file=[job])
    assert answer.out.startswith("RayJob default/x would start on b0, b1, b2, by preempting 1 pod.")


def test_a_submitter_is_created_only_once_the_ray_cluster_runs(tmp_path):
    def submitter(nodes):
        answer = advise("simulate", tmp_path, IN_A_RACK["RayJob"], "-o", "json", cluster=nodes)
        return next(pod for pod in answer.json["pods"] if "submitter" in pod["name"])

    assert submitter(ROOMY)["node"]
    assert submitter(SHORT)["node"] is None
    assert "waits until the resource's other pods run" in submitter(SHORT)["message"]


def test_a_suspended_resource_gets_no_verdict(explain):
    assert "resources" not in explain(ROOMY, "-o json", file=[ray_job(suspend=True)]).json


def test_more_exclusive_groups_than_domains(tmp_path):
    def findings(groups):
        files, nodes = [lws(groups, 2, annotations=EXCLUSIVE)], gpu_racks(a=3, b=3)
        answer = advise("audit", tmp_path, files, "-o", "json", cluster=nodes)
        return [(each["id"], each["name"]) for each in answer.json["findings"]]

    assert (findings(2), findings(3)) == ([], [("too-few-domains", "x")])


def test_a_ray_jobs_fixes_are_in_its_own_fields(explain):
    wider, soft, fewer = snippets(explain(SHORT, "-o json", file=IN_A_RACK["RayJob"]))
    assert "lower the workers' replicas" in fewer
    for labels in (wider, soft):
        assert labels.startswith("# In the RayJob's labels")
        assert explain(SHORT, file=[ray_job(2, yaml.safe_load(labels))]).status == 0


@pytest.mark.parametrize(
    ("kind", "first", "last"),
    [
        ("PyTorchJob", REQUIRED, "spec.runPolicy.schedulingPolicy, set:\nminAvailable: 2"),
        (
            "Job",
            "Volcano Job's spec, replace:\nnetworkTopology",
            "Job's spec, set:\nminAvailable: 2",
        ),
        ("TrainJob", "its runtime's podGroupPolicy.volcano", "lower spec.trainer.numNodes"),
    ],
)
def test_other_operators_fixes_name_their_fields(kind, first, last, explain):
    found = snippets(explain(SHORT, "-o json", file=IN_A_RACK[kind]))
    assert first in found[0]
    assert last in found[-1]


def test_a_ray_job_in_the_cluster_is_found_by_its_pod_group(explain):
    group = volcano_group("g", 3, networkTopology=ONE_RACK)
    group["metadata"] |= m.owned_by(ray_job())
    of_a_cluster = m.owned_by(ray_cluster() | {"metadata": {"name": "x-abcde"}})
    pods = (in_volcano_group(m.pod(f"p{n}", gpu=4, metadata=of_a_cluster), "g") for n in range(3))
    answer = explain([*SHORT, group, *pods], "rayjob/x -o json").json
    assert answer["gang"]["nearest"] == "the best rack holds 2 of 3"
    assert {(f["source"], f["command"]) for f in answer["fixes"][1:]} == {("the RayJob x", None)}


def test_a_queue_that_the_gang_has_no_field_for_is_named(explain):
    job = kubeflow("PyTorchJob", "pytorch", runPolicy={"schedulingPolicy": {"queue": "team"}})
    assert "Its runPolicy.schedulingPolicy.queue then has no effect" in (
        explain(ROOMY, file=[job]).prose
    )


@pytest.mark.parametrize("kind", ["Rayjob", "RAYJOB", "RayJob."])
def test_a_kind_that_is_nearly_an_operators_is_told_the_right_one(kind, explain):
    answer = explain(ROOMY, "-o json", file=[ray_job() | {"kind": kind}])
    (entry,) = answer.json["notJudged"]
    assert (answer.status, entry["reason"]) == (1, 'ray.io has no such kind, but it has "RayJob"')
