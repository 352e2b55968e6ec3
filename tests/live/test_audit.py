"""`berth audit` on what the real controllers and `berth run` make."""

import json
import os
import subprocess

from scheduler.sandbox import binaries
from testkit import manifests as m
from testkit.berth import COMMAND, Berth
from testkit.cluster import eventually
from testkit.simulation import daemon_set
from tests.advice.audit.clusters import (
    BATCH,
    FOR_BATCH,
    IN_BATCH,
    annotated,
    batch_pool,
    control_plane,
    general,
)
from tests.advice.audit.test_gangs import gang_job, gang_set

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


def test_the_gangs_with_findings_are_those_that_do_not_start(live_cluster):
    cluster = live_cluster
    cluster.add(*general("ab", gpu=4))
    Berth(cluster).ready()
    cluster.add(
        gang_job("launcher", 1, "sound", 3, annotations=FOREVER),
        gang_job("workers", 2, "sound", 3, annotations=FOREVER),
        gang_job("few", 2, "few", 3),
        gang_job("bare", 2, "bare", None),
        gang_job("wordy", 2, "wordy", "two"),
        gang_job("large", 3, "large", 3, gpu=4),
        gang_job("elsewhere", 2, "elsewhere", 2, scheduler="default-scheduler"),
        gang_set("ordered", 2, "ordered", 2, policy="OrderedReady"),
    )

    def at_rest():
        nodes = cluster.placements().values()
        return (len(nodes), sum(map(bool, nodes))) == (15, 3)

    eventually(at_rest)
    findings = [(f["id"], f["name"]) for f in audit(cluster)["findings"]]
    assert [each for each in findings if each[0].startswith("gang-")] == [
        ("gang-without-terms", "bare"),
        ("gang-without-terms", "wordy"),
        ("gang-too-few-members", "few"),
        ("gang-too-few-members", "ordered"),
        ("gang-too-large", "large"),
        ("gang-ignored", "elsewhere"),
    ]


def test_the_command_for_an_expired_taint_spares_a_node_that_has_changed(cluster):
    other = m.taint("team", "ml")
    note = json.dumps({"dedicated": {"reason": "it's $(exit 1)\né", "expires": "2020-01-01"}})
    pool = [*batch_pool(4, taints=[BATCH, other]), m.node("last", taints=[other, BATCH])]
    cluster.add(*(annotated(node, {"berth/taints": note}) for node in pool))
    (advice,) = [f["advice"] for f in audit(cluster)["findings"] if f["id"] == "taint-expired"]
    folder = binaries.kubectl(cluster.plane.version).parent
    env = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": cluster.plane.directory}

    def paste():
        command = advice.partition("remove it: ")[2]
        return subprocess.run(["sh", "-c", command], env=env, capture_output=True).returncode

    def taints():
        nodes = cluster.list("Node")
        return {n["metadata"]["name"]: n["spec"].get("taints", []) for n in nodes}

    def retaint(name, *new):
        cluster.kubectl("patch", "node", name, "-p", json.dumps({"spec": {"taints": new}}))

    # A change elsewhere in the node, as a heartbeat is, stops nothing.
    cluster.kubectl("label", "node", "batch1", "seen=yes")
    before = taints()
    assert paste() == 0
    assert taints() == {name: [t for t in own if t != BATCH] for name, own in before.items()}

    for name, own in before.items():
        retaint(name, *own)
    later = json.dumps({"dedicated": {"expires": "2999-01-01"}})
    cluster.kubectl("annotate", "--overwrite", "node", "batch1", f"berth/taints={later}")
    retaint("batch2", BATCH | {"value": "new"}, other)
    retaint("batch3", other)
    retaint("batch4", other, BATCH)
    changed = taints()
    assert paste() != 0
    assert taints() == changed
