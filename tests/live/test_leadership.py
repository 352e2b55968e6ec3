"""Who leads, and what a new leader knows."""

import signal

import msgspec
import pytest

from scheduler.kube.lease import HANDOVER
from scheduler.plugins.registry import KINDS
from scheduler.sandbox import binaries
from testkit import manifests as m
from testkit.berth import QUICK_LEASE, Berth, bound, events, holder, pending
from testkit.cluster import eventually

PENDING_GAUGES = "scheduler_pending_pods", "scheduler_unschedulable_pods", "berth_pending_pods"
#: Long enough that a test would time out if it waited for the Lease to run out.
LONG_LEASE = {"leaderElection": {"leaseDuration": "10m", "renewDeadline": "5m"}}


def lease(cluster):
    return cluster.get("Lease", "berth", "kube-system")


def test_a_standby_is_ready_and_warm_but_silent(cluster, proxy):
    cluster.add(m.node("n"), m.pod("huge", cpu="99"))
    leader = Berth(cluster).leading()
    standby = Berth(cluster, kubeconfig=proxy.kubeconfig).ready()
    cluster.add(m.pod("p"))
    bound(cluster, "p")
    pending(cluster, "huge")

    eventually(lambda: standby.metric("scheduler_queue_incoming_pods_total") >= 1)
    assert [bool(leader.samples(name)) for name in PENDING_GAUGES] == [True] * 3
    assert [bool(standby.samples(name)) for name in PENDING_GAUGES] == [False] * 3
    assert [b.metric("leader_election_master_status", name="berth") for b in (leader, standby)] == [
        1,
        0,
    ]
    writes = {r.path for r in proxy.requests() if r.method not in ("GET", "WATCH")}
    assert writes == {"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"}


def test_sigterm_finishes_the_writes_in_flight_and_then_releases_the_lease(cluster, proxy):
    cluster.add(m.node("n"))
    leader = Berth(cluster, kubeconfig=proxy.kubeconfig, config=LONG_LEASE).leading()
    slow = proxy.hold("POST", "/binding$")
    cluster.add(m.pod("p"))
    eventually(lambda: slow.hits)

    leader.process.popen.terminate()
    eventually(lambda: leader.metric("berth_leader") == 0)
    assert holder(cluster)
    proxy.release(slow)

    assert leader.process.popen.wait(60) == 0
    assert holder(cluster) is None
    assert len(events(cluster, "p", "Scheduled")) == 1
    version = cluster.get("Pod", "p")["metadata"]["resourceVersion"]
    assert lease(cluster)["metadata"]["annotations"][HANDOVER] == f"0/{version}"

    Berth(cluster, config=LONG_LEASE).leading()
    assert lease(cluster)["spec"]["leaseTransitions"] == 1
    assert HANDOVER not in lease(cluster)["metadata"].get("annotations", {})


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_new_leader_waits_for_its_delayed_watch_to_show_the_last_binds(cluster, proxy, end):
    """The standby sees a pod that is waiting, then room for it, but not who took that room."""
    cluster.add(m.node("n", unschedulable=True), m.pod("seen", cpu="3"))
    leader = Berth(cluster, config=QUICK_LEASE).leading()
    standby = Berth(cluster, kubeconfig=proxy.kubeconfig, config=QUICK_LEASE).ready()

    with proxy.delay_watches(3600, "/pods"):
        cluster.add(
            m.priority_class("high", 10), m.pod("unseen", cpu="3", priorityClassName="high")
        )
        pending(cluster, "unseen")
        cluster.patch("Node", "n", {"spec": {"unschedulable": False}})
        bound(cluster, "unseen")
        getattr(leader.process, end)()
        eventually(lambda: proxy.requests("GET", r"/pods\?.*Succeeded.*schedulerName"))
        renewals = len(proxy.requests("PUT", "/leases"))
        eventually(lambda: len(proxy.requests("PUT", "/leases")) > renewals)
        assert standby.metric("berth_leader") == 0

    eventually(lambda: standby.metric("scheduler_schedule_attempts_total", result="unschedulable"))
    assert cluster.placements() == {"seen": None, "unseen": "n"}


def test_a_deleted_lease_does_not_make_two_leaders(cluster):
    leader = Berth(cluster).leading()
    standby = Berth(cluster).ready()
    eventually(lambda: "Standing by" in standby.log)
    identity = holder(cluster)
    cluster.delete("Lease", "berth", "kube-system")
    assert eventually(lambda: holder(cluster)) == identity
    assert (leader.metric("berth_leader"), standby.metric("berth_leader")) == (1, 0)


def test_berth_and_kube_scheduler_honor_each_others_lease(cluster):
    flags = "--scheduler-name=default-scheduler", "--take-over-default-scheduler"
    config = {"leaderElection": {"resourceName": "kube-scheduler"}}
    berth = Berth(cluster, *flags, config=config).leading()
    ours = holder(cluster, "kube-scheduler")
    reference = kube_scheduler(cluster)
    eventually(lambda: "to acquire leader lease" in reference.log.read_text())
    assert holder(cluster, "kube-scheduler") == ours

    assert berth.process.stop() == 0
    theirs = eventually(lambda: holder(cluster, "kube-scheduler"))

    berth = Berth(cluster, *flags, config=config).ready()
    eventually(lambda: f"Standing by: {theirs} holds" in berth.log)
    reference.stop()
    berth.leading()


def test_without_an_election_there_is_no_lease(cluster):
    cluster.add(m.node("n"), m.pod("p"))
    Berth(cluster, "--no-leader-elect")
    assert bound(cluster, "p") == "n"
    assert holder(cluster) is None


def test_a_dry_run_needs_and_makes_only_reads(cluster, proxy):
    cluster.add(
        m.cluster_role("reader", *(("*", kind.plural, "list watch") for kind in KINDS.values())),
        m.cluster_role_binding("reader", "alice"),
        m.node("n"),
        m.pod("first", cpu="3"),
        m.pod("second", cpu="3"),
    )
    before = cluster.list("Pod")
    berth = Berth(cluster, "--dry-run", kubeconfig=proxy.kubeconfig_for("alice"))

    eventually(lambda: "default/second: 0/1 nodes are available: 1 Insufficient cpu." in berth.log)
    assert berth.process.stop() == 0

    assert "Would bind default/first to n" in berth.log
    assert "WARNING" not in berth.log
    assert {request.method for request in proxy.requests()} == {"GET", "WATCH"}
    assert cluster.list("Pod") == before


def test_a_dry_run_names_a_missing_permission(cluster):
    berth = Berth(cluster, "--dry-run", kubeconfig=cluster.plane.kubeconfig_for("bob"))
    assert berth.process.popen.wait(60) == 2
    [line] = berth.log.splitlines()
    assert "lacks permission to: list, watch nodes; list, watch pods" in line


def kube_scheduler(cluster):
    program = binaries.server("kube-scheduler", cluster.plane.version)
    return cluster.spawn(
        "kube-scheduler", [program, f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0"]
    )


def test_a_leader_that_lost_its_own_lease_waits_it_out_like_anyone(cluster, proxy):
    """Its own Bindings may still be on their way."""
    timing = {"leaseDuration": "10m", "renewDeadline": "3s", "retryPeriod": "500ms"}
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig, config={"leaderElection": timing}).leading()
    with proxy.answer(500, "PUT", "/leases", times=None):
        eventually(lambda: "Lost Lease" in berth.log)
    looks = len(proxy.requests("GET", "/leases"))
    eventually(lambda: len(proxy.requests("GET", "/leases")) > looks + 5)
    assert berth.log.count("Took Lease") == 1


def test_a_condition_that_cannot_be_written_does_not_hold_up_the_handover(cluster, proxy):
    cluster.add(m.node("n"))
    leader = Berth(cluster, kubeconfig=proxy.kubeconfig, config=LONG_LEASE).leading()
    stuck = proxy.hold("PATCH", "/status$")
    cluster.add(m.pod("huge", cpu="99"))
    eventually(lambda: stuck.hits)
    leader.process.popen.terminate()

    eventually(lambda: holder(cluster) is None)
    assert HANDOVER in lease(cluster)["metadata"]["annotations"]


def test_the_deadline_alone_stops_a_write(cluster, proxy):
    """The events that are left at exit outlive the renewals, and nothing drops them."""
    cluster.add(m.node("n"), m.pod("p"))
    throttled = proxy.answer(429, "POST", "/events", retry_after=7)
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig, config=QUICK_LEASE)
    eventually(lambda: throttled.hits)
    berth.process.popen.terminate()

    assert berth.process.popen.wait(60) == 0
    assert cluster.events("p") == []


def test_a_deposed_leaders_late_binding_fails(cluster, proxy):
    cluster.add(m.node("n", gpu=8), m.priority_class("high", 10), m.pod("first", gpu=8))
    slow = proxy.hold("POST", "/binding$")
    leader = Berth(cluster, kubeconfig=proxy.kubeconfig, config=LONG_LEASE)
    eventually(lambda: slow.hits)
    leader.process.popen.send_signal(signal.SIGSTOP)
    # As if it had run out.
    cluster.patch("Lease", "berth", {"spec": {"holderIdentity": None}}, "kube-system")
    cluster.add(m.pod("second", gpu=8, priorityClassName="high"), m.pod("huge", gpu=9))
    statuses = proxy.hold("PATCH", "/(first|huge)/status", times=None)
    successor = Berth(cluster, kubeconfig=proxy.kubeconfig, config=LONG_LEASE)

    eventually(lambda: [r for r in statuses.hits if "/first/" in r.path])
    assert (cluster.node_of("second"), successor.metric("berth_leader")) == (None, 0)
    assert not [r for r in statuses.hits if "/huge/" in r.path], "no room can be kept for it"
    proxy.release(statuses)

    assert bound(cluster, "second") == "n"
    assert proxy.release(slow) == [409]
    assert cluster.node_of("first") is None


def test_deeply_nested_objects_stop_neither_a_takeover_nor_the_watch_of_failed_pods(cluster, proxy):
    def create(manifest):
        fields = msgspec.Raw(b'{"f:a":' * 3000 + b"{}" + b"}" * 3000)
        entry = {
            "manager": "m",
            "operation": "Update",
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        }
        manifest["metadata"]["managedFields"] = [entry | {"apiVersion": manifest["apiVersion"]}]
        path = cluster.plane.directory / "deep.json"
        path.write_bytes(msgspec.json.encode(manifest))
        collection = cluster.path(manifest["kind"], namespace=manifest["metadata"]["namespace"])
        assert '{"f:a":' * 3000 in cluster.kubectl("create", "--raw", collection, "-f", str(path))

    cluster.add(m.node("n"))
    create(m.pod("deep"))
    where = {"namespace": "kube-system", "name": "berth"}
    held = {"holderIdentity": "dead", "leaseDurationSeconds": 1}
    create(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": where, "spec": held}
    )
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig).leading()
    assert bound(cluster, "deep") == "n"

    eventually(lambda: proxy.open_watches("phase(=|%3D)Failed(&|$|,|%2C)"))
    cluster.patch_status("Pod", "deep", {"phase": "Failed", "reason": "OutOfcpu"})
    eventually(lambda: berth.metric("berth_kubelet_rejections_total") == 1)
