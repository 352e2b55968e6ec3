"""`berth audit` on what the real controllers and `berth run` make."""

import json
import subprocess

from tests.advice.audit.clusters import (
    FOR_BATCH,
    IN_BATCH,
    batch_pool,
    control_plane,
    general,
)
from tests.support import manifests as m
from tests.support.berth import COMMAND, Berth
from tests.support.cluster import eventually
from tests.support.simulation import daemon_set

FOREVER = {"sandbox.berth/run-seconds": "forever"}


def audit(cluster):
    command = [*COMMAND, "audit", f"--kubeconfig={cluster.kubeconfig}", "-o", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["findings"])
    return report


def test_a_healthy_cluster_gets_findings_as_it_decays(live_cluster):
    cluster, ssd = live_cluster, {"disk": "ssd"}
    cluster.add(control_plane(), *general(labels=ssd), *batch_pool())
    Berth(cluster).ready()
    cluster.add(
        m.deployment("web", 3, topologySpreadConstraints=[m.spread({"app": "web"})]),
        m.stateful_set("db", 3, nodeSelector=ssd, affinity=m.pod_anti_affinity({"app": "db"})),
        m.job("etl", 2, annotations=FOREVER, nodeSelector=IN_BATCH, tolerations=[FOR_BATCH]),
        daemon_set("logs", tolerations=[m.toleration("dedicated")]),
    )
    eventually(lambda: sum(map(bool, cluster.placements().values())) == 3 + 3 + 2 + 5)

    healthy = audit(cluster)
    assert healthy["findings"] == []
    pool = healthy["taints"][0]
    assert pool["nodes"] == ["batch1", "batch2"]
    assert [ref["kind"] for ref in pool["toleratedBy"]] == ["DaemonSet", "Job"]

    note = json.dumps({"dedicated": {"owner": "data", "expires": "2020-01-01"}})
    cluster.kubectl("annotate", "node", "batch1", f"berth/taints={note}")
    cluster.kubectl("label", "node", "a1", "disk-")
    cluster.add(m.node("new", taints=[m.taint("team", "ml")]))
    cluster.add(m.deployment("lost", 3, nodeSelector=IN_BATCH))
    cluster.kubectl("annotate", "statefulset", "db", "berth/audit-ignore=too-few-domains")
    eventually(lambda: len(cluster.placements("app=lost")) == 3)

    decayed = audit(cluster)
    assert [(f["id"], f["kind"], f["name"]) for f in decayed["findings"]] == [
        ("selector-without-toleration", "Deployment", "lost"),
        ("daemonset-misses-nodes", "DaemonSet", "logs"),
        ("affinity-broken", "StatefulSet", "db"),
        ("taint-expired", "Taint", "dedicated=batch:NoSchedule"),
    ]
    assert decayed["silenced"] == 1
