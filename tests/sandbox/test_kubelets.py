"""Workloads under Kubernetes' own controllers and scheduler, with the simulated kubelets."""

import time

import pytest

from scheduler.sandbox import binaries
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.sandbox.kubelet_status import RUN_SECONDS_ANNOTATION
from testkit import manifests as m
from testkit.cluster import condition, eventually

DEFAULT = {"scheduler": "default-scheduler"}


@pytest.fixture
def live(live_cluster):
    live_cluster.add(m.node("a"), m.node("b"))
    return live_cluster


@pytest.fixture
def scheduled(live):
    flags = f"--kubeconfig={live.kubeconfig}", "--secure-port=0", "--leader-elect=false"
    live.spawn("kube-scheduler", [binaries.server("kube-scheduler"), *flags])
    return live


def ready(cluster, kind, name):
    return condition(cluster.get(kind, name), "Ready").get("status") == "True"


def phase(cluster, pod):
    return cluster.get("Pod", pod)["status"]["phase"]


def test_a_new_node_becomes_ready_and_holds_a_lease(live):
    eventually(lambda: ready(live, "Node", "a"))
    lease = eventually(lambda: live.find("Lease", "a", "kube-node-lease"))
    assert lease["spec"]["holderIdentity"] == "a"
    assert "taints" not in live.get("Node", "a")["spec"]


def test_a_node_that_the_controller_gave_up_on_comes_back(live):
    eventually(lambda: ready(live, "Node", "a"))
    live.patch_status("Node", "a", {"conditions": [{"type": "Ready", "status": "Unknown"}]})
    eventually(lambda: ready(live, "Node", "a"))


def test_a_node_set_to_not_ready_stays_so_and_starts_nothing_until_it_recovers(live):
    down = {"conditions": [{"type": "Ready", "status": "False"}]}
    live.add(m.node("c", status=down), m.pod("p", node="c"))
    eventually(lambda: live.get("Node", "c")["spec"].get("taints"))
    assert phase(live, "p") == "Pending"
    live.patch_status("Node", "c", {"conditions": [{"type": "Ready", "status": "True"}]})
    eventually(lambda: ready(live, "Pod", "p"))


def test_a_pod_runs_once_it_is_bound_and_its_node_exists(live):
    helpers = [m.container("init"), m.sidecar()]
    live.add(m.pod("early", node="later"), m.pod("unbound"), m.pod("p", initContainers=helpers))
    live.bind("p", "a")
    eventually(lambda: ready(live, "Pod", "p"))
    assert live.kubectl("get", "pod", "p", "--no-headers").split()[:3] == ["p", "2/2", "Running"]
    assert phase(live, "early") == phase(live, "unbound") == "Pending"
    live.add(m.node("later"))
    eventually(lambda: phase(live, "early") == "Running")


def test_a_graceful_deletion_finishes(live):
    live.add(m.pod("p", node="a", terminationGracePeriodSeconds=3600))
    live.delete("Pod", "p")
    eventually(lambda: live.find("Pod", "p") is None)


def test_a_deleted_pod_with_a_finalizer_reaches_a_final_phase(live):
    live.add(m.pod("p", node="a", metadata={"finalizers": ["example.com/hold"]}))
    eventually(lambda: ready(live, "Pod", "p"))
    live.delete("Pod", "p")
    eventually(lambda: phase(live, "p") == "Failed")
    live.patch("Pod", "p", {"metadata": {"finalizers": None}})
    eventually(lambda: live.find("Pod", "p") is None)


def test_jobs_complete_unless_told_to_run_on(live):
    live.add(
        m.job("endless", node="a", annotations={RUN_SECONDS_ANNOTATION: "forever"}),
        m.job("brief", 2, node="a", annotations={RUN_SECONDS_ANNOTATION: "1"}),
        m.job("plain", node="a"),
        m.pod("bare", node="a", restartPolicy="Never"),
    )
    for name in ("brief", "plain"):
        live.kubectl("wait", "--for=condition=Complete", f"job/{name}", "--timeout=90s")
    assert live.get("Job", "brief")["status"]["succeeded"] == 2
    assert live.get("Job", "endless")["status"]["ready"] == 1
    assert phase(live, "bare") == "Running"


def test_a_rollout_replaces_every_pod_and_a_drain_moves_them(scheduled):
    scheduled.add(m.deployment("web", 4, cpu="500m", **DEFAULT))
    scheduled.kubectl("rollout", "status", "deployment/web")
    before = scheduled.placements()
    scheduled.kubectl("set", "image", "deployment/web", "main=example.com/web:2")
    scheduled.kubectl("rollout", "status", "deployment/web")
    eventually(lambda: not scheduled.placements().keys() & before.keys())
    assert "a" in scheduled.placements().values()

    scheduled.kubectl("drain", "a")
    eventually(lambda: list(scheduled.placements().values()) == ["b"] * 4)


def test_a_no_execute_taint_evicts_after_the_toleration_runs_out(live):
    def tolerating(name, seconds):
        toleration = m.toleration("broken", effect="NoExecute", seconds=seconds)
        return m.pod(name, node="a", tolerations=[toleration])

    live.add(m.pod("at-once", node="a"), tolerating("later", 3), tolerating("never", None))
    eventually(lambda: ready(live, "Pod", "never"))
    tainted = time.monotonic()
    live.patch("Node", "a", {"spec": {"taints": [m.taint("broken", effect="NoExecute")]}})
    eventually(lambda: live.find("Pod", "later") is None)
    assert time.monotonic() - tainted >= 3
    eventually(lambda: list(live.placements()) == ["never"])


def test_kubelets_carry_on_after_the_api_server_restarts():
    # A plane of its own: the controllers back off for a while, which would slow other tests.
    with ControlPlane(controllers=True) as plane:
        plane.client.create(m.node("a"))
        eventually(lambda: ready(plane.client, "Node", "a"))
        plane.restart_api_server()
        plane.client.create(m.pod("p", node="a"))
        eventually(lambda: ready(plane.client, "Pod", "p"))
        plane.check()
