"""A workload in a file that gives Volcano's controller a minimum is judged as that gang."""

import pytest

from testkit import manifests as m
from testkit.conventions import annotated
from tests.advice.command import ADVISERS, advise, berth, saved

KEY = "scheduling.volcano.sh/group-min-member"


def workload(make, size):
    made = annotated(make("t", size, gpu=4, scheduler="volcano"), {KEY: str(size)})
    if made["kind"] == "StatefulSet":
        made["spec"]["podManagementPolicy"] = "Parallel"
    return [made]


@pytest.mark.parametrize("make", [m.job, m.deployment, m.stateful_set])
def test_it_starts_whole_or_not_at_all(make, tmp_path):
    for command in ADVISERS:
        fits = advise(command, tmp_path, workload(make, 2))
        assert (fits.status, "needs the controller to run" in fits.err) == (0, True), command
    explained, simulated, audited = (
        advise(command, tmp_path, workload(make, 3), "-o", "json").json for command in ADVISERS
    )
    assert (explained["verdict"], explained["gang"]["minMember"]) == ("DoesNotFit", 3)
    assert [pod["node"] for pod in simulated["pods"]] == [None] * 3
    assert "gang-too-large" in {finding["id"] for finding in audited["findings"]}


def test_a_lower_minimum_goes_in_the_workloads_annotation(tmp_path):
    *_, fix = advise("explain", tmp_path, workload(m.job, 3), "-o", "json").json["fixes"]
    assert f"lower the annotation {KEY} from 3 to 2" in fix["summary"]


def test_pods_that_the_controller_has_not_marked_are_said_to_wait(tmp_path):
    (job,) = workload(m.job, 2)
    pod = m.pod("t-0", gpu=4, scheduler="volcano", metadata=m.owned_by(job))
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": "volcano"}],
    }
    cluster = saved(tmp_path / "cluster.yaml", [m.node("a", gpu=4), job, pod])
    answer = berth("audit", "--cluster", cluster, "--config", saved(tmp_path / "c.yaml", [config]))
    assert "no PodGroup is made of it, so its pods wait" in answer.prose
