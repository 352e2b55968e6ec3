"""`berth explain` on a real API server."""

import json
import os
import shlex
import subprocess

import yaml

from scheduler.sandbox import binaries
from tests.support import manifests as m
from tests.support.berth import QUICK_LEASE, Berth, pending
from tests.support.cluster import eventually
from tests.support.commands import berth

GPU_NODE = m.node("gpu", gpu=2, labels={"pool": "gpu"}, taints=[m.taint("dedicated", "gpu")])
TRAINER = {"gpu": 1, "nodeSelector": {"pool": "gpu"}}


def explain(kubeconfig, *arguments, status):
    done = berth("explain", "--kubeconfig", kubeconfig, "-o", "json", *arguments, status=status)
    return json.loads(done.stdout)


def test_a_reader_gets_the_whole_answer_and_nothing_is_written(cluster, proxy, tmp_path):
    role = m.cluster_role("reader", ("*", "*", "list"))
    cluster.add(role, m.cluster_role_binding("reader", "alice"), GPU_NODE, m.node("plain"))
    cluster.add(m.pod("p", scheduler="default-scheduler", **TRAINER))
    asked = {"user": "alice", "resourceAttributes": {"verb": "list", "resource": "nodes"}}
    review = "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": asked}
    eventually(lambda: cluster.request(*review)["status"]["allowed"])
    (file := tmp_path / "web.yaml").write_text(yaml.safe_dump(m.deployment("web")))
    kubeconfig = proxy.kubeconfig_for("alice")

    answer = explain(kubeconfig, "p", status=1)
    [cause] = explain(kubeconfig, "-A", status=1)["explanations"]
    unapplied = explain(kubeconfig, "-f", file, status=0)

    assert [(node["name"], len(node["reasons"])) for node in answer["nodes"]] == [
        ("gpu", 1),
        ("plain", 2),
    ]
    assert cause["cause"] == "untolerated taint dedicated=gpu:NoSchedule"
    assert cause["fixes"] == answer["fixes"]
    assert "tolerations" in answer["fixes"][0]["podPatch"]["spec"]
    assert 'scheduler "berth" is not running' in unapplied["notes"][0]
    assert {request.method for request in proxy.requests()} == {"GET"}


def test_a_scheduler_is_missed_before_it_starts_and_after_it_stops(cluster):
    cluster.add(m.node("n"), m.pod("big", cpu="5"))
    assert explain(cluster.kubeconfig, "big", status=1)["verdict"] == "NoScheduler"

    scheduler = Berth(cluster, config=QUICK_LEASE).leading()
    pending(cluster, "big")
    assert explain(cluster.kubeconfig, "big", status=1)["verdict"] == "DoesNotFit"

    scheduler.process.kill()
    cluster.add(m.pod("small"))
    lease = {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
    cluster.patch("Lease", "berth", lease, "kube-system")
    answer = explain(cluster.kubeconfig, "small", status=1)
    assert answer["cause"] == 'scheduler "berth" is not running'
    assert answer["nodes"][0]["feasible"]


def test_the_printed_command_mends_a_deployment(live_cluster):
    cluster = live_cluster
    wrong = [m.toleration("dedicated", "gpus", "NoSchedule")]
    cluster.add(GPU_NODE, m.node("plain"), m.deployment("train", tolerations=wrong, **TRAINER))
    Berth(cluster).leading()
    [name] = eventually(cluster.placements)
    eventually(lambda: len(cluster.get("Node", "gpu")["spec"]["taints"]) == 1)
    pending(cluster, name)

    text = berth("explain", "--kubeconfig", cluster.kubeconfig, "deploy/train", status=1).stdout
    assert f"Pod default/{name} (Deployment train) is Pending" in text
    assert 'the toleration has value "gpus", not "gpu"' in text
    command = next(line for line in text.splitlines() if line.lstrip().startswith("kubectl "))
    assert shlex.quote(str(cluster.kubeconfig)) in command
    path = f"{binaries.kubectl(cluster.plane.version).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(cluster.plane.directory)}
    subprocess.run(command, shell=True, check=True, env=env, timeout=120)

    eventually(lambda: list(cluster.placements().values()) == ["gpu"])
    assert explain(cluster.kubeconfig, "deploy/train", status=0)["verdict"] == "Fits"
