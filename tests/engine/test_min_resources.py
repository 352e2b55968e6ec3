"""Which nodes' room counts towards a gang's `minResources`."""

import pytest

from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import gang, placed


def driver_beside(taint):
    """The gang wants 7 CPUs. A plain node has 4, and so has a tainted one."""
    nodes = m.node("plain"), m.node("tainted", taints=[taint])
    return Rig(*nodes, m.pod_group("etl", 1, resources={"cpu": "7"}), *gang("etl", 1, cpu="1"))


@pytest.mark.parametrize(
    "key",
    [
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",
        "ToBeDeletedByClusterAutoscaler",
        "aws-node-termination-handler/spot-itn",
        "cloud.google.com/impending-node-termination",
        "node.cloudprovider.kubernetes.io/shutdown",
        "node.kubernetes.io/not-ready",
        "node-role.kubernetes.io/control-plane",
        "CriticalAddonsOnly",
    ],
)
def test_a_node_that_is_leaving_ailing_or_the_systems_counts_only_once_its_taint_is_gone(key):
    rig = driver_beside(m.taint(key))
    assert rig.step() == [
        ("etl-0", "gang etl: the cluster has less cpu free than its minResources.")
    ]
    rig.update(m.node("tainted"))
    assert list(placed(rig, after=10)) == ["etl-0"]


@pytest.mark.parametrize(
    "taint",
    [
        m.taint("dedicated", "executors"),
        m.taint("karpenter.sh/capacity-type", "spot"),
        m.taint("DeletionCandidateOfClusterAutoscaler", effect="PreferNoSchedule"),
    ],
    ids=lambda taint: taint["key"],
)
def test_a_node_that_later_members_may_use_counts(taint):
    assert placed(driver_beside(taint)) == {"etl-0": "plain"}
