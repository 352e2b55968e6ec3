"""Preemption on a real API server. With no kubelet, a victim stays until the test ends it."""

import pytest

from testkit import manifests as m
from testkit.berth import QUICK_LEASE, Berth, bound, events, pending
from testkit.cluster import condition, eventually
from testkit.engine import STRICT

WEB = {"app": "web"}


@pytest.fixture
def full(cluster):
    cluster.add(m.priority_class("high", 1000), m.priority_class("low", 10), m.node("n"))
    cluster.add(m.pod("victim", node="n", cpu="3", priorityClassName="low", scheduler="other"))
    return cluster


def urgent(name="urgent", **fields):
    return m.pod(name, priorityClassName="high", **({"cpu": "4"} | fields))


def terminating(cluster, name):
    return "deletionTimestamp" in cluster.get("Pod", name)["metadata"]


def nomination(cluster, name="urgent"):
    return cluster.get("Pod", name)["status"].get("nominatedNodeName")


def test_the_victim_is_marked_told_and_deleted_and_the_preemptor_follows(full, proxy):
    berth = Berth(full, kubeconfig=proxy.kubeconfig).leading()
    before = full.get("Pod", "victim")["status"]
    # Guaranteed, where the victim is Burstable.
    whole = {"cpu": "4", "memory": "1Gi"}
    guaranteed = {**m.container(), "resources": {"requests": whole, "limits": whole}}
    [preemptor] = full.add(urgent(containers=[guaranteed]))

    [event] = eventually(lambda: events(full, "victim", "Preempted"))
    assert (event["type"], event["action"], event["reportingController"]) == (
        "Normal",
        "Preempting",
        "berth",
    )
    assert event["note"] == (
        f"Preempted by pod {preemptor['metadata']['uid']} on node n: "
        "its priority is 1000 (high), and this pod's is 10 (low)"
    )
    victim = full.get("Pod", "victim")
    target = condition(victim, "DisruptionTarget")
    assert (target["status"], target["reason"]) == ("True", "PreemptionByScheduler")
    assert victim["status"] == before | {"conditions": [target]}
    assert preemptor["status"]["qosClass"] != before["qosClass"]
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 30
    assert eventually(lambda: nomination(full)) == "n"
    assert pending(full, "urgent") == "0/1 nodes are available: 1 Insufficient cpu."

    full.delete("Pod", "victim", grace=0)

    assert bound(full, "urgent") == "n"
    assert len(proxy.requests("DELETE", "/pods/[^?]*$")) == 1
    assert berth.metric("berth_preempted_pods_total", priority_class="low") == 1
    assert berth.metric("scheduler_preemption_victims_sum") == 1
    assert berth.metric("scheduler_preemption_attempts_total") >= 1


@pytest.mark.parametrize("held", [("PATCH", "/victim/status"), ("DELETE", "/victim$")])
def test_a_namesake_of_the_victim_is_safe_and_a_slow_eviction_blocks_nobody(full, proxy, held):
    full.add(m.node("small", cpu="1"))
    Berth(full, kubeconfig=proxy.kubeconfig).leading()
    slow = proxy.hold(*held)
    full.add(urgent())
    eventually(lambda: slow.hits)
    full.add(m.pod("bystander", cpu="1"))
    assert bound(full, "bystander") == "small"

    full.delete("Pod", "victim", grace=0)
    full.add(m.pod("victim", node="small"))
    proxy.release(slow)

    assert bound(full, "urgent") == "n"
    eventually(lambda: [r.status for r in proxy.requests("DELETE", "/victim$")] == [409])
    assert not terminating(full, "victim")
    assert condition(full.get("Pod", "victim"), "DisruptionTarget") == {}


def test_a_nomination_survives_a_failover_and_is_cleared_when_its_plan_dies(full):
    leader = Berth(full, config=QUICK_LEASE).leading()
    standby = Berth(full, config=QUICK_LEASE).ready()
    # Older, and as important, so only the nomination keeps it from the one free CPU.
    full.add(urgent("rival", cpu="1", schedulingGates=[{"name": "example.com/wait"}]), urgent())
    eventually(lambda: nomination(full) and terminating(full, "victim"))
    leader.process.kill()
    full.patch("Pod", "rival", {"spec": {"schedulingGates": None}})

    assert "Insufficient cpu" in pending(full, "rival")
    assert nomination(full) == "n"
    assert standby.metric("berth_preempted_pods_total") == 0

    full.patch("Node", "n", {"spec": {"unschedulable": True}})
    eventually(lambda: nomination(full) is None)


@pytest.mark.parametrize("status", [403, 404, 409])
def test_a_refused_eviction_is_reported_and_tried_again(full, proxy, status):
    Berth(full, kubeconfig=proxy.kubeconfig).leading()
    proxy.answer(status, "DELETE", "/victim")
    full.add(urgent())
    eventually(lambda: terminating(full, "victim"))
    notes = [event["note"] for event in events(full, "urgent", "FailedScheduling")]
    assert f"preemption: cannot evict a victim: injected {status}" in notes


def test_a_dry_run_evicts_nobody(full):
    full.add(urgent())
    berth = Berth(full, "--dry-run")
    eventually(lambda: "Would evict default/victim from n for default/urgent" in berth.log)
    assert berth.process.stop() == 0
    assert not terminating(full, "victim")
    assert nomination(full) is None


def test_the_api_server_upholds_a_strict_budget_that_berth_has_not_seen(cluster, proxy):
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.add(
        m.priority_class("high", 1000), m.node("n"), m.pod("web", node="n", cpu="4", labels=WEB)
    )
    cluster.patch_status("Pod", "web", ready)
    Berth(cluster, kubeconfig=proxy.kubeconfig, config=STRICT).leading()
    with proxy.delay_watches(3600, "/poddisruptionbudgets"):
        cluster.add(m.budget("web", WEB, minAvailable=1))
        cluster.patch_status("PodDisruptionBudget", "web", {"observedGeneration": 1})
        cluster.add(urgent())
        eventually(lambda: [r for r in proxy.requests("POST", "/eviction") if r.status == 429])
    eventually(lambda: "would not violate a PodDisruptionBudget" in pending(cluster, "urgent"))
    assert not terminating(cluster, "web")


def test_a_strict_budget_holds_against_three_preemptors_with_the_real_controller(live_cluster):
    cluster = live_cluster
    cluster.add(m.priority_class("high", 1000), *(m.node(name) for name in "abc"))
    Berth(cluster, config=STRICT).leading()
    cluster.add(m.deployment("web", 3, cpu="4"), m.budget("web", WEB, minAvailable=2))
    eventually(lambda: cluster.get("PodDisruptionBudget", "web")["status"]["disruptionsAllowed"])
    originals = cluster.placements().keys()

    cluster.add(*(urgent(f"urgent-{n}", labels={"app": "urgent"}) for n in range(3)))

    def one_got_in():
        waiting = [name for name, node in cluster.placements("app=urgent").items() if not node]
        return len(waiting) == 2 and all(
            "would not violate" in pending(cluster, n) for n in waiting
        )

    eventually(one_got_in)
    assert len(originals & cluster.placements().keys()) == 2

    cluster.patch("PodDisruptionBudget", "web", {"spec": {"minAvailable": 0}})
    eventually(lambda: all(cluster.placements("app=urgent").values()))


def test_a_violated_budget_is_named_to_its_own_namespace_and_in_the_log(cluster):
    cluster.add(m.priority_class("high", 1000), m.node("n"), m.namespace("other"))
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.add(m.pod("victim", node="n", cpu="3", labels=WEB))
    cluster.patch_status("Pod", "victim", running)
    cluster.add(m.budget("keep-both", WEB, minAvailable=2))
    berth = Berth(cluster).leading()
    [preemptor] = cluster.add(urgent(namespace="other"))

    [event] = eventually(lambda: events(cluster, "victim", "Preempted"))
    violation = ". This violates PodDisruptionBudget keep-both"
    assert event["note"] == (
        f"Preempted by pod {preemptor['metadata']['uid']} on node n: "
        f"it outranks this pod, whose priority is 0{violation}"
    )
    assert f"Evicting default/victim from n for other/urgent{violation}" in berth.log
    assert berth.process.stop() == 0
    theirs = cluster.kubectl("get", "pods,events", "-n", "other", "-o", "json")
    assert "FailedScheduling" in theirs
    assert "keep-both" not in theirs
    assert "victim" not in theirs
