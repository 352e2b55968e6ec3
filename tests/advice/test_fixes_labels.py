"""The labels of a node that a fix proposes to add."""

from testkit import manifests as m
from tests.advice.command import berth, saved


def summaries(folder, **spec):
    cluster = saved(folder / "cluster.yaml", [m.node("a"), m.pod("p", cpu="64", **spec)])
    answer = berth("explain", "p", "--cluster", cluster, "-o", "json").json
    return [fix["summary"] for fix in answer["fixes"]]


def test_no_node_is_proposed_with_labels_that_contradict_each_other(tmp_path):
    affinity = m.node_affinity(m.expression("os", "In", "windows"))
    found = summaries(tmp_path, nodeSelector={"os": "linux"}, affinity=affinity)
    assert found
    assert not [each for each in found if "node with os=linux and os=windows" in each]


def test_a_value_is_found_that_two_requirements_share(tmp_path):
    affinity = m.node_affinity(m.expression("tier", "In", "a", "b"))
    found = summaries(tmp_path, nodeSelector={"tier": "b"}, affinity=affinity)
    assert "Add a node with tier in (a, b) and tier=b" in found[0]
