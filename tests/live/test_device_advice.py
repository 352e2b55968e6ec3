"""Snapshots, explanations and hints for devices, on a real API server."""

from testkit import devices as d
from testkit import manifests as m
from testkit.berth import Berth, bound, pending
from testkit.cluster import eventually
from testkit.commands import berth
from testkit.device_rig import asking, gpu_nodes


def test_a_snapshot_explains_what_the_scheduler_does(cluster, tmp_path):
    config = [d.opaque({"password": "hunter2"})]
    cluster.add(*gpu_nodes(1), d.claim_template("t", config=config))
    cluster.add(d.taint_rule("ecc", m.taint("ecc"), device="gpu-7"))
    cluster.add(*asking("first", d.request(count=4), config=config))
    Berth(cluster)
    assert bound(cluster, "first") == "n0"
    cluster.add(*asking("second", d.request(count=4)))
    cluster.add(*asking("typo", d.request("gpu", f"{d.attribute('tpye')} == 'gpu'")))

    assert "Hint: request gpu of claim second finds too few free" in pending(cluster, "second")
    eventually(lambda: "mean type?" in pending(cluster, "typo", reason="SchedulerError"))
    (path := tmp_path / "cluster.json").write_text(
        berth("snapshot", "--kubeconfig", cluster.kubeconfig).stdout
    )
    assert "hunter2" not in path.read_text()
    assert '"kind":"ResourceClaimTemplate"' in path.read_text()
    text = " ".join(berth("explain", "second", "--cluster", path, status=1).stdout.split())
    assert "it has 3 free devices that match, and 4 are needed" in text
