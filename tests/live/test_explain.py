"""`berth explain` on a real API server."""

import json
import os
import shlex
import subprocess
from functools import partial

import jsonpatch
import yaml

from scheduler.sandbox import binaries
from testkit import manifests as m
from testkit.berth import QUICK_LEASE, Berth, pending
from testkit.cluster import eventually
from testkit.commands import berth, daemon_set
from testkit.generate.changes import merged

GPU_NODE = m.node("gpu", gpu=2, labels={"pool": "gpu"}, taints=[m.taint("dedicated", "gpu")])
TRAINER = {"gpu": 1, "nodeSelector": {"pool": "gpu"}}


def explain(kubeconfig, *arguments, status):
    done = berth("explain", "--kubeconfig", kubeconfig, "-o", "json", *arguments, status=status)
    return json.loads(done.stdout)


def paste(cluster, command):
    path = f"{binaries.kubectl(cluster.plane.version).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(cluster.plane.directory)}
    subprocess.run(command, shell=True, check=True, env=env, timeout=120)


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
    paste(cluster, command)

    eventually(lambda: list(cluster.placements().values()) == ["gpu"])
    assert explain(cluster.kubeconfig, "deploy/train", status=0)["verdict"] == "Fits"


def test_owners_that_get_no_command_get_a_patch_that_places_their_pod(live_cluster):
    cluster = live_cluster
    wrong = {"cpu": "500", "nodeSelector": {"pool": "genral"}}
    keyed = m.spread({"app": "bare"}, m.HOSTNAME, matchLabelKeys=["version"])
    bare = m.pod(
        "bare",
        labels={"app": "bare", "version": "1"},
        priorityClassName="high",
        topologySpreadConstraints=[keyed | {"topologyKey": "kubernetes.io/hostnme"}],
        **wrong,
    )
    owners = [bare, m.job("job", **wrong), m.stateful_set("set", **wrong)]
    owners += [m.replica_set("plain", **wrong), daemon_set("agent", cpu="500")]
    cluster.add(m.node("n", labels={"pool": "general"}), m.priority_class("high", 10), *owners)
    Berth(cluster).leading()
    eventually(lambda: len(cluster.placements()) == len(owners))
    eventually(lambda: not cluster.get("Node", "n")["spec"].get("taints"))

    fixes = [
        explain(cluster.kubeconfig, each["kind"], each["metadata"]["name"], status=1)["fixes"][0]
        for each in owners
    ]
    assert [bool(fix["command"]) for fix in fixes] == [False] * 4 + [True]
    for owner, fix in zip(owners[1:4], fixes[1:4], strict=True):
        pod = m.pod(name := f"like-{owner['metadata']['name']}", **wrong)
        cluster.add(jsonpatch.apply_patch(pod, fix["podJsonPatch"]))
        assert eventually(partial(cluster.node_of, name)) == "n"

    # The stored pod has a service account's token, which its author's manifest lacks.
    cluster.add(merged(bare, fixes[0]["podPatch"] | {"metadata": {"name": "again"}}))
    assert eventually(lambda: cluster.node_of("again")) == "n"
