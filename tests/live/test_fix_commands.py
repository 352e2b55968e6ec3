"""The command that `berth explain` prints, run by a shell as it is, mends the workload."""

import json
import os
import subprocess
from collections import Counter

import pytest

from scheduler.sandbox import binaries
from tests.support import manifests as m
from tests.support.berth import COMMAND, Berth
from tests.support.cluster import condition, eventually

WEB = {"app": "web"}


@pytest.fixture
def cluster(live_cluster):
    gpu = m.node("gpu", gpu=2, labels={"pool": "gpu"}, taints=[m.taint("dedicated", "gpu")])
    live_cluster.add(gpu, *(m.node(name, zone=f"zone-{name}") for name in "ab"))
    Berth(live_cluster, "--no-leader-elect").leading()
    return live_cluster


def mend(cluster, target, placed):
    """Once that many pods are placed and one is stuck, run the first fix. Return it."""

    def stuck():
        pods = cluster.list("Pod", "default")
        reasons = [condition(pod, "PodScheduled").get("reason") for pod in pods]
        assert sum(pod["status"]["phase"] == "Running" for pod in pods) == placed
        return "Unschedulable" in reasons

    eventually(stuck)
    path = f"{binaries.kubectl(cluster.plane.version).parent}:{os.environ['PATH']}"
    home = str(cluster.plane.directory)
    env = os.environ | {"KUBECONFIG": str(cluster.kubeconfig), "PATH": path, "HOME": home}
    done = subprocess.run([*COMMAND, "explain", target, "-o", "json"], env=env, capture_output=True)
    assert done.returncode == 1, done.stderr
    fix = json.loads(done.stdout)["fixes"][0]
    subprocess.run(["sh", "-c", fix["command"]], env=env, check=True)
    return fix


def settles(cluster, count):
    def placed():
        nodes = Counter(cluster.placements().values())
        assert nodes.total() == count
        assert None not in nodes
        return nodes

    return eventually(placed)


@pytest.mark.parametrize("workload", [m.deployment, m.stateful_set, m.replica_set])
def test_a_typo_and_a_missing_toleration(cluster, workload):
    [made] = cluster.add(workload("web", 2, nodeSelector={"pool": "gup"}))
    mend(cluster, f"{made['kind'].lower()}/web", placed=0)
    assert settles(cluster, 2) == {"gpu": 2}


def test_a_request_changes_and_the_rest_of_the_container_stays(cluster):
    main = m.container(env=[{"name": "A", "value": "it's $HOME"}])
    main["resources"] = {"limits": {"memory": "512Gi"}}
    cluster.add(m.deployment("web", containers=[main]))
    mend(cluster, "deployment/web", placed=0)
    settles(cluster, 1)
    [now] = cluster.get("Deployment", "web")["spec"]["template"]["spec"]["containers"]
    assert (now["env"], now["resources"]) == (main["env"], {"limits": {"memory": "512Mi"}})


def test_honouring_taints_gives_three_and_three(cluster):
    rule = m.spread(WEB, m.HOSTNAME, matchLabelKeys=["pod-template-hash"])
    cluster.add(m.deployment("web", 6, topologySpreadConstraints=[rule]))
    assert "nodeTaintsPolicy: Honor" in mend(cluster, "deployment/web", placed=2)["summary"]
    cluster.kubectl("rollout", "status", "deployment/web")
    assert settles(cluster, 6) == {"a": 3, "b": 3}


@pytest.mark.parametrize("workload", [m.deployment, m.stateful_set])
def test_more_replicas_than_zones_all_run_once_they_only_prefer_to_be_apart(cluster, workload):
    [made] = cluster.add(workload("web", 3, affinity=m.pod_anti_affinity(WEB, m.ZONE)))
    fix = mend(cluster, target := f"{made['kind'].lower()}/web", placed=2)
    assert "preferred" in fix["summary"]
    cluster.kubectl("rollout", "status", target)
    assert set(settles(cluster, 3)) <= {"a", "b"}


def test_a_rollout_that_its_own_replicas_block_goes_on(cluster):
    cluster.add(m.deployment("web", 2, affinity=m.pod_anti_affinity(WEB)))
    cluster.kubectl("rollout", "status", "deployment/web")
    cluster.kubectl("rollout", "restart", "deployment/web")
    mend(cluster, "deployment/web", placed=2)
    cluster.kubectl("rollout", "status", "deployment/web")
    assert settles(cluster, 2) == {"a": 1, "b": 1}


@pytest.mark.parametrize(("pool", "recreated"), [("gpu", False), ("gup", True)])
def test_a_bare_pod_is_patched_in_place_where_it_can_be(cluster, pool, recreated):
    [made] = cluster.add(m.pod("web", nodeSelector={"pool": pool}))
    mend(cluster, "web", placed=0)
    assert settles(cluster, 1) == {"gpu": 1}
    assert (cluster.get("Pod", "web")["metadata"]["uid"] != made["metadata"]["uid"]) == recreated
