"""AcceleratorPacking through `berth run` and `berth explain`."""

import json

from testkit import commands
from testkit import manifests as m
from testkit.berth import Berth, bound, pending
from testkit.cluster import eventually
from testkit.engine import HEADER


def test_pods_are_packed_and_the_metrics_count_a_waiting_one(cluster):
    cluster.add(
        m.node("t4", gpu=4, labels={"model": "t4"}),
        m.node("a", gpu=8),
        m.node("b", gpu=8),
        m.pod("hog", node="t4", cpu=3),
        m.pod("picky", cpu=2, gpu=2, nodeSelector={"model": "t4"}),
    )
    running = Berth(cluster).leading()
    pending(cluster, "picky")
    cluster.add(m.pod("first", gpu=1), m.pod("second", gpu=1))
    assert bound(cluster, "first") == bound(cluster, "second")

    def figures():
        names = "accelerators_allocatable", "accelerators_free", "free_accelerator_nodes"
        return [running.metric(f"berth_{name}", resource=m.GPU) for name in names]

    eventually(lambda: figures() == [20, 18, 2])
    # Half the demand is picky's, which can use none of the 18.
    assert running.metric("berth_accelerators_stranded", resource=m.GPU) == 9


def test_explain_shows_the_score_and_ranks_first_the_node_that_is_chosen(cluster, tmp_path):
    cluster.add(
        m.node("t4", gpu=2, labels={"model": "t4"}),
        m.node("common", gpu=8),
        m.pod("any", gpu=1),
        m.pod("picky", gpu=2, nodeSelector={"model": "t4"}),
    )
    (config := tmp_path / "berth.json").write_text(json.dumps(HEADER))
    command = "explain", "any", f"--kubeconfig={cluster.kubeconfig}", f"--config={config}"
    answer = json.loads(commands.berth(*command, "-o", "json", status=1).stdout)
    assert answer["verdict"] == "NoScheduler"
    first, second = answer["nodes"]
    assert (first["name"], first["scores"]["AcceleratorPacking"]) == ("common", 100)
    assert first["total"] == sum(first["scores"].values()) > second["total"]
    assert "only stated preferences and packing" in commands.berth(*command, status=1).stdout
    Berth(cluster)
    assert (bound(cluster, "any"), bound(cluster, "picky")) == ("common", "t4")
