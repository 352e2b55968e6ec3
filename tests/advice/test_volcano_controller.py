"""A workload in a file that gives Volcano's controller a minimum is judged as that gang."""

import pytest

from testkit import manifests as m
from testkit.conventions import annotated
from tests.advice.command import ADVISERS, advise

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
