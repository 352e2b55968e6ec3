"""A gang in the cluster whose other members do not come is told the likely cause."""

import pytest

from testkit import manifests as m
from testkit.conventions import JOB_SET, LWS, in_volcano_group, volcano_group
from tests.advice.command import berth, saved
from tests.advice.gang_files import gpu_racks

NODES = gpu_racks(a=4)
ROLE = "training.kubeflow.org/job-role"


def short_by_one(labels, count=2):
    labels = labels | m.member_of("g")
    pods = (m.pod(f"p{n}", gpu=4, labels=labels) for n in range(count))
    return [m.pod_group("g", count + 1), *pods]


def stored_group(api_version, kind, **status):
    group = volcano_group("g", 3) | {"status": status}
    owner = m.owned_by({"apiVersion": api_version, "kind": kind, "metadata": {"name": "bert"}})
    group["metadata"] |= owner | {"uid": "1", "resourceVersion": "1"}
    return group


QUOTA = m.build_manifest("v1", "ResourceQuota", "few", "default", None, spec={"hard": {"pods": 2}})
#: By words of the cause: words of the remedy, and the objects.
CAUSES = {
    "WaitForWorkersReady": ("AtStartup", short_by_one({ROLE: "worker"})),
    "LeaderReady": ("LeaderCreated", short_by_one({f"{LWS}/worker-index": "0"}, 1)),
    "a JobSet creates": ("Remove that order", short_by_one({f"{JOB_SET}/jobset-name": "x"})),
    "a Volcano Job creates": ("Remove dependsOn", short_by_one({"volcano.sh/job-name": "x"})),
    "submitter": ("SidecarMode", short_by_one({"ray.io/cluster": "x"})),
    "a ResourceQuota refuses": ("Raise the quota", [*short_by_one({ROLE: "worker"}), QUOTA]),
    "not Inqueue": (
        "serve the scheduler name volcano",
        [stored_group("kubeflow.org/v1", "PyTorchJob"), in_volcano_group(m.pod("p0", gpu=4), "g")],
    ),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_explain_and_audit_name_the_cause_and_its_remedy(cause, explain, tmp_path):
    remedy, objects = CAUSES[cause]
    answer = explain([*NODES, *objects], "p0 -o json").json
    assert answer["verdict"] == "WaitingForGang"
    assert cause in answer["gang"]["likelyCause"]
    assert remedy in answer["fixes"][0]["summary"]
    assert cause in explain([*NODES, *objects], "p0").prose
    audit = berth("audit", "-o", "json", "--cluster", saved(tmp_path / "c.yaml", NODES + objects))
    finding = audit.json["findings"][0]
    assert (finding["id"], cause in finding["advice"]) == ("gang-too-few-members", True)


@pytest.mark.parametrize("labels", [{}, {ROLE: "launcher"}])
def test_no_cause_is_made_up(labels, explain):
    answer = explain([*NODES, *short_by_one(labels)], "p0 -o json").json
    assert (answer["verdict"], answer["gang"]["likelyCause"]) == ("WaitingForGang", None)


@pytest.mark.parametrize(
    ("target", "owner"),
    [
        ("podgroup/g", ("kubeflow.org/v1", "PyTorchJob")),
        ("pytorchjobs/bert", ("kubeflow.org/v1", "PyTorchJob")),
        ("vcjob/bert", ("batch.volcano.sh/v1alpha1", "Job")),
        ("job.batch.volcano.sh/bert", ("batch.volcano.sh/v1alpha1", "Job")),
    ],
)
def test_a_group_with_no_pod_is_told_that_it_is_not_inqueue(target, owner, explain):
    def says_so(**status):
        answer = explain([*NODES, stored_group(*owner, **status)], target)
        assert (answer.status, 'PodGroup "g" has no unfinished pod' in answer.err) == (2, True)
        return "is not Inqueue" in answer.err

    assert (says_so(), says_so(phase="Inqueue")) == (True, False)


def test_a_resource_with_no_gang_is_not_called_an_unknown_kind(explain):
    answer = explain(NODES, "rayjob/tune")
    assert answer.status == 2
    assert 'No PodGroup or gang of a RayJob "tune" was found in namespace default' in answer.err
