"""Queues on a real API server. With no kubelet, a victim stays until the test ends it."""

from collections import Counter

import pytest

from testkit import helm, pod_groups, queue_crd
from testkit import manifests as m
from testkit.berth import QUICK_LEASE, Berth, bound, events, pending
from testkit.chart_pods import start, template
from testkit.cluster import condition, eventually
from testkit.queues import gpu_nodes, queue, quota, timestamp

WAITING = "WaitingForQuota"
DELETION = "DELETE", r"/pods/[^?]*$"
BORROWED = (
    "for another Queue's guarantee, because it was borrowing: "
    "its Queue a used 16 nvidia.com/gpu, with 8 guaranteed"
)


@pytest.fixture
def cluster(cluster):
    cluster.add(m.namespace("a"), m.namespace("b"))
    return cluster


def pods(team, number, stem="", **spec):
    return [m.pod(f"{stem or team}-{n:02}", namespace=team, gpu=1, **spec) for n in range(number)]


def share_with_a_running_16(cluster):
    """Return the names of its youngest four."""
    cluster.add(*gpu_nodes(), queue("a", 8), queue("b", 8))
    for index in range(16):
        cluster.add(m.pod(name := f"a-{index:02}", namespace="a", gpu=1, node=f"n{index % 2}"))
        cluster.patch_status("Pod", name, {"startTime": timestamp(1_000_000 + index)}, "a")
    return {f"a-{index}" for index in range(12, 16)}


def terminating(cluster, team):
    found = (pod["metadata"] for pod in cluster.list("Pod", team))
    return {each["name"] for each in found if "deletionTimestamp" in each}


def end_victims_until_b_runs(cluster):
    """Do a kubelet's part, and return the victims by name."""
    victims = {}

    def all_bound():
        for name in terminating(cluster, "a"):
            victims[name] = cluster.get("Pod", name, "a")
            cluster.delete("Pod", name, "a", grace=0)
        return all(cluster.placements(namespace="b").values())

    eventually(all_bound)
    return victims


def reasons(cluster, team):
    return Counter(condition(p, "PodScheduled").get("reason") for p in cluster.list("Pod", team))


def status(cluster, name, **expected):
    """Wait until the Queue's status has these fields, and return the Queue."""

    def found():
        stored = cluster.get("Queue", name)
        assert {key: stored.get("status", {}).get(key) for key in expected} == expected
        return stored

    return eventually(found)


def complaints(berth):
    return [line for line in berth.log.splitlines() if "WARNING" in line or "ERROR" in line]


def test_q1_a_team_reclaims_its_guarantee_with_the_releases_service_account(cluster):
    helm.install(cluster)
    queue_crd.wait_until_served(cluster)
    youngest = share_with_a_running_16(cluster)
    berth = start(cluster, template(cluster)).leading()
    status(cluster, "a", covered=8, borrowing=8, waiting=0, used=[{m.GPU: "16"}])
    figures = {"queue": "a", "quota": "0", "resource": m.GPU}
    amounts = [
        berth.metric(f"berth_queue_{f}", **figures) for f in ("guaranteed", "used", "borrowed")
    ]
    assert (amounts, berth.samples("berth_queue_limit")) == ([8, 16, 8], [])

    claimants = cluster.add(*pods("b", 4))
    victims = end_victims_until_b_runs(cluster)

    assert victims.keys() == youngest
    message = condition(victims["a-15"], "DisruptionTarget")["message"]
    assert message == f"berth: preempting this pod {BORROWED}"
    [event] = eventually(lambda: events(cluster, "a-15", "Preempted", "a"))
    assert event["note"] == f"Preempted on node n1 {BORROWED}"
    told = str([victims, cluster.list("events.k8s.io/v1/Event", "a")])
    assert not any(pod["metadata"][key] in told for pod in claimants for key in ("name", "uid"))

    cluster.add(*pods("a", 4, "again"))
    assert "so it can only borrow idle room" in pending(cluster, "again-03", "a")
    status(cluster, "a", covered=8, borrowing=4, waiting=4, used=[{m.GPU: "12"}])
    status(cluster, "b", covered=4, borrowing=0, waiting=0, used=[{m.GPU: "4"}])
    assert terminating(cluster, "a") == terminating(cluster, "b") == set()
    reclaimed = berth.samples("berth_queue_reclaimed_pods_total")
    assert {each.labels["queue"]: each.value for each in reclaimed} == {"a": 4, "b": 0}
    assert berth.metric("berth_queue_jobs", queue="a", state="waiting") == 4
    assert berth.metric("berth_queue_longest_wait_seconds", queue="a") > 0
    assert berth.metric("berth_queue_longest_wait_within_guarantee_seconds") == 0

    cluster.delete("Queue", "a")
    eventually(lambda: 'queue="a"' not in berth.get("/metrics")[1])
    assert complaints(berth) == []


def test_q6_only_what_fits_under_the_limit_asks_for_nodes(cluster):
    queue_crd.install(cluster)
    cluster.add(queue("a", 4, limit=8), *pods("a", 20))
    berth = Berth(cluster)
    eventually(lambda: reasons(cluster, "a") == {"Unschedulable": 8, WAITING: 12})
    message = pending(cluster, "a-19", "a", WAITING)
    assert "queue: a uses 0 of its limit of 8 nvidia.com/gpu" in message
    eventually(
        lambda: message in [e["note"] for e in events(cluster, "a-19", "FailedScheduling", "a")]
    )
    eventually(lambda: berth.metric("berth_queue_longest_wait_within_guarantee_seconds") > 0)
    assert berth.metric("berth_queue_limit", queue="a") == 8

    cluster.patch("Queue", "a", {"spec": {"quotas": [quota(4, 15)]}})

    eventually(lambda: reasons(cluster, "a") == {"Unschedulable": 15, WAITING: 5})
    status(cluster, "a", observedGeneration=2, waiting=20)
    # Its figures alone have changed, so it is rewritten in its turn, with no further event.
    eventually(lambda: "limit of 15" in pending(cluster, "a-19", "a", WAITING))
    assert berth.metric("scheduler_schedule_attempts_total", result="error") == 0


def test_q9_the_next_leader_finishes_a_reclaim_with_no_more_victims(cluster, proxy):
    queue_crd.install(cluster)
    share_with_a_running_16(cluster)
    leader = Berth(cluster, kubeconfig=proxy.kubeconfig, config=QUICK_LEASE).leading()
    standby = Berth(cluster, config=QUICK_LEASE).ready()
    proxy.rewrite(bytes, *DELETION, times=1)
    held = proxy.hold(*DELETION, times=None)

    cluster.add(*pods("b", 4))
    eventually(lambda: held.hits and terminating(cluster, "a"))
    assert standby.samples("berth_queue_jobs") == []
    assert standby.metric("berth_api_writes_total") == 0
    leader.process.kill()
    assert len(terminating(cluster, "a")) == 1

    victims = end_victims_until_b_runs(cluster)
    assert len(victims) == 4
    assert victims.keys() <= {f"a-{index:02}" for index in range(8, 16)}
    status(cluster, "a", covered=8, borrowing=4)
    status(cluster, "b", covered=4, waiting=0)
    assert len(cluster.placements(namespace="a")) == 12


def test_q10_a_gated_pod_in_no_queue_is_untouched_and_then_placed(cluster):
    queue_crd.install(cluster)
    gates = [{"name": "kueue.x-k8s.io/admission"}]
    cluster.add(*gpu_nodes(1), queue("a", 8, 8))
    gated = cluster.add(
        m.pod("job", namespace="b", gpu=4, schedulingGates=gates),
        m.pod("big", namespace="b", gpu=9, schedulingGates=gates),
        m.pod("own", namespace="a", gpu=1, schedulingGates=gates),
    )
    Berth(cluster)
    cluster.add(*pods("a", 1))
    status(cluster, "a", covered=1, waiting=0, used=[{m.GPU: "1"}])
    for pod in gated:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        assert (cluster.get("Pod", name, namespace), cluster.events(name, namespace)) == (pod, [])

    for name in ("job", "big"):
        cluster.patch("Pod", name, {"spec": {"schedulingGates": None}}, "b")

    assert bound(cluster, "job", "b") == "n0"
    message = pending(cluster, "big", "b")
    assert message.startswith("0/1 nodes are available: 1 Insufficient nvidia.com/gpu. Hint: ")


def test_gangs_and_a_teams_own_victims_are_told_the_truth(cluster):
    queue_crd.install(cluster)
    cluster.add(*gpu_nodes(), queue("a", 8), queue("b", 8, 2), m.priority_class("high", 1000))
    for node in ("n0", "n1"):
        cluster.add(*pods("a", 8, node, node=node, labels=m.member_of("g", 16)))
    with pod_groups.installed(cluster):
        Berth(cluster)
        cluster.add(m.pod("low", namespace="b", gpu=2, nodeSelector={m.HOSTNAME: "n0"}))
        end_victims_until_b_runs(cluster)
        for name in (f"n{node}-{index:02}" for node in "01" for index in range(8)):
            [event] = eventually(lambda name=name: events(cluster, name, "Preempted", "a"))
            assert event["note"] == f"Preempted on node {name[:2]} {BORROWED}"

        on_n1 = {"nodeSelector": {m.HOSTNAME: "n1"}, "priorityClassName": "high"}
        [high] = cluster.add(m.pod("high", namespace="b", gpu=1, **on_n1))
        [event] = eventually(lambda: events(cluster, "low", "Preempted", "b"))
        assert event["note"] == (
            f"Preempted by pod {high['metadata']['uid']} on node n0: its priority is 1000 (high), "
            "and this pod's is 0. Both pods share the quotas of the Queue b"
        )

        group = m.pod_group("wide", 3)
        group["metadata"]["namespace"] = "b"
        cluster.add(group, *pods("b", 3, "wide", labels=m.member_of("wide")))
        assert "this gang needs 3" in pending(cluster, "wide-00", "b", WAITING)
        eventually(
            lambda: "this gang needs 3" in str(events(cluster, "wide", "FailedScheduling", "b"))
        )


def test_under_the_roles_of_0_1_0_it_runs_until_the_crd_comes_and_again_once_it_goes(cluster):
    helm.install(cluster, {"queues": {"installCRD": False, "readerGroups": []}})
    role = "ClusterRole", "berth.kube-system"
    rules = cluster.get(*role)["rules"]
    older = [rule for rule in rules if rule["apiGroups"] != ["scheduler.berth"]]
    cluster.patch(*role, {"rules": older})
    cluster.add(*gpu_nodes(), *pods("a", 1, "before"))
    berth = start(cluster, template(cluster)).ready()
    assert bound(cluster, "before-00", "a")
    assert "queues" not in berth.log
    assert complaints(berth) == []

    queue_crd.install(cluster)
    cluster.add(queue("a", limit=2))
    eventually(lambda: "no pod is scheduled until queues can be read" in berth.get("/readyz")[1])
    assert "forbidden" in berth.get("/readyz")[1]
    cluster.add(*pods("a", 3))
    eventually(lambda: berth.metric("scheduler_pending_pods", queue="active") == 3)
    eventually(lambda: "Holding decisions" in berth.log)

    cluster.patch(*role, {"rules": rules})
    eventually(lambda: reasons(cluster, "a") == {None: 2, WAITING: 2})
    assert berth.get("/readyz")[0] == 200

    queue_crd.remove(cluster)
    eventually(lambda: all(cluster.placements(namespace="a").values()))
    assert berth.get("/readyz")[0] == 200
