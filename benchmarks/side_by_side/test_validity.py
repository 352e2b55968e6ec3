"""The side-by-side benchmark's check of placements must be able to fail."""

import pytest

from benchmarks.side_by_side import scenarios
from benchmarks.side_by_side.validity import broken_rules, device_faults
from testkit import devices as d


@pytest.mark.parametrize(
    ("workload", "rows", "rule"),
    [
        ("ha", [0, 1], None),
        ("ha", [0, 0], "anti-affinity"),
        ("ha", [0, 3], "spread"),
        ("pools", [1], "taints"),
        ("affinity", [1], "pod affinity"),
        ("gpu", [0], "insufficient nvidia.com/gpu"),
    ],
)
def test_a_misplaced_pod_is_found(workload, rows, rule):
    scenario = scenarios.SCENARIOS[workload](6, len(rows))
    for pod, row in zip(scenario.backlog, rows, strict=True):
        pod["spec"]["nodeName"] = f"node-{row}"
    pods = [*scenario.setting, *scenario.backlog]
    for pod in pods:
        pod["metadata"]["uid"] = pod["metadata"]["name"]
    broken = list(broken_rules(scenario.nodes, pods))
    assert any(rule in line for line in broken) if rule else not broken


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        (["gpu-1", "gpu-2"], None),
        (["gpu-0", "gpu-1"], "is given 2 times"),
        (["gpu-3", "gpu-4"], "matchAttribute"),
        (["gpu-1"], "not 2"),
    ],
)
def test_a_wrong_allocation_is_found(second, fault):
    scenario, claims = scenarios.dra(20, 2), []
    for claim, pod, names in zip(
        scenario.setting, scenario.backlog, (["gpu-0"], second), strict=True
    ):
        pod["spec"]["nodeName"] = "node-0"
        claims.append(d.allocated(claim, "node-0", *names, pods=[pod]))
    faults = device_faults(scenario, scenario.backlog, claims)
    assert any(fault in line for line in faults) if fault else not faults
