"""`berth run` behind a proxy that makes the API server misbehave."""

import pytest

from scheduler.kube.watch.pages import PAGE_SIZE
from testkit import manifests as m
from testkit.berth import Berth, bound, events, pending
from testkit.cluster import condition, eventually

FIRST_BINDING = "POST", "/pods/first/binding$"


@pytest.fixture
def berth(cluster, proxy):
    cluster.add(m.node("n", cpu="4"))
    return Berth(cluster, kubeconfig=proxy.kubeconfig).leading()


def test_a_lost_reply_keeps_the_room_and_gives_one_bind_and_one_event(cluster, proxy, berth):
    with proxy.delay_watches(2, "/pods"):
        proxy.lose_reply(*FIRST_BINDING)
        cluster.add(m.pod("first", cpu="3"), m.pod("second", cpu="3"))
        assert "Insufficient cpu" in pending(cluster, "second")
        eventually(lambda: events(cluster, "first", "Scheduled"))

    assert berth.process.stop() == 0
    assert cluster.placements() == {"first": "n", "second": None}
    assert [r.status for r in proxy.requests("POST", "/binding$")].count(201) == 1
    [event] = cluster.events("first")
    assert (event["note"], event.get("series")) == (
        "Successfully assigned default/first to n",
        None,
    )


def test_a_binding_that_arrives_late_finds_its_room_kept(cluster, proxy, berth):
    late = proxy.hold(*FIRST_BINDING, answer=504)
    with proxy.answer(500, *FIRST_BINDING, times=None) as failing:
        cluster.add(m.pod("first", cpu="3"), m.pod("second", cpu="3"))
        eventually(lambda: len(failing.hits) >= 3)
        assert "Insufficient cpu" in pending(cluster, "second")
        assert cluster.placements() == {"first": None, "second": None}
        assert berth.metric("berth_unsettled_bindings") == 1

        assert proxy.release(late) == [201]

        eventually(lambda: events(cluster, "first", "Scheduled"))
    eventually(lambda: berth.metric("berth_unsettled_bindings") == 0)
    assert cluster.placements() == {"first": "n", "second": None}


def test_a_refused_bind_gives_the_room_to_the_next_pod(cluster, proxy, berth):
    with proxy.answer(403, *FIRST_BINDING, times=None):
        cluster.add(m.pod("first", cpu="3"), m.pod("second", cpu="3"))
        assert bound(cluster, "second") == "n"
        notes = eventually(
            lambda: [e["note"] for e in events(cluster, "first", "FailedScheduling")]
        )
        assert "Binding rejected: injected 403" in notes
    assert berth.metric("scheduler_schedule_attempts_total", result="error") >= 1

    cluster.delete("Pod", "second", grace=0)
    assert bound(cluster, "first") == "n"
    assert condition(cluster.get("Pod", "first"), "PodScheduled")["status"] == "True"


def test_a_silent_watch_shows_in_health_and_is_replaced(cluster, proxy, berth):
    proxy.silence_watches("/pods").remove()
    cluster.add(m.pod("first"))

    eventually(lambda: "the watch of pods has been silent" in berth.get("/readyz")[1])
    assert berth.get("/healthz")[0] == 200

    assert bound(cluster, "first") == "n"
    berth.ready()


def test_nothing_is_decided_while_the_view_of_nodes_is_stale(cluster, proxy, berth):
    with proxy.silence_watches("/nodes"):
        cluster.patch("Node", "n", {"spec": {"taints": [m.taint("unseen")]}})
        eventually(lambda: berth.metric("berth_watch_staleness_seconds", resource="nodes") > 15)
        cluster.add(m.pod("first"))
        eventually(lambda: berth.metric("scheduler_pending_pods", queue="active") == 1)
    proxy.expire_watches("/nodes")
    assert "untolerated taint" in pending(cluster, "first")


def test_a_relist_frees_the_room_of_a_pod_that_vanished_unseen(cluster, proxy, berth):
    cluster.add(m.pod("hog", cpu="4", node="n"), m.pod("first", cpu="1"))
    pending(cluster, "first")
    with proxy.silence_watches("/pods"):
        cluster.delete("Pod", "hog", grace=0)
    proxy.expire_watches("/pods")
    assert bound(cluster, "first") == "n"
    assert len(proxy.requests("GET", r"/api/v1/pods\?.*Succeeded")) == 2


def test_nothing_is_decided_midway_through_a_relist(cluster, proxy, berth):
    """The first page has a pod to schedule, and the second one that has taken its room."""
    with proxy.silence_watches("/pods"):
        cluster.add(m.pod("first", cpu="3"), m.pod("zzz", cpu="3", node="n"))
        cluster.add(*(m.pod(f"other-{n}", scheduler="other") for n in range(PAGE_SIZE)))
        second_page = proxy.hold("GET", "/pods.*continue")
        proxy.expire_watches("/pods")
    eventually(lambda: second_page.hits and berth.metric("berth_pending_pods"))
    proxy.release(second_page)
    assert "Insufficient cpu" in pending(cluster, "first")


def test_nothing_is_scheduled_until_every_cache_is_synced(cluster, proxy):
    cluster.add(m.node("n"), m.pod("first"))
    slow = proxy.hold("GET", "/statefulsets")
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig)

    eventually(lambda: berth.get("/readyz") == (503, "statefulsets are not listed yet\n"))
    assert berth.metric("scheduler_queue_incoming_pods_total", queue="active") == 1
    assert berth.metric("scheduler_schedule_attempts_total") == 0

    proxy.release(slow)
    assert bound(cluster, "first") == "n"


def test_an_api_server_that_is_down_at_the_start_is_waited_for(cluster, proxy):
    cluster.add(m.node("n"), m.pod("first"))
    with proxy.refusing():
        berth = Berth(cluster, kubeconfig=proxy.kubeconfig)
        eventually(lambda: berth.log.count("Waiting for the API server") >= 2)
        assert (berth.get("/healthz")[0], berth.get("/readyz")[0]) == (200, 503)
    assert bound(cluster, "first") == "n"


def test_a_stop_while_waiting_for_the_api_server_is_clean(cluster, proxy):
    with proxy.refusing():
        berth = Berth(cluster, kubeconfig=proxy.kubeconfig)
        eventually(lambda: "Waiting for the API server" in berth.log)
        assert berth.process.stop() == 0
    assert "Traceback" not in berth.log


def test_a_newer_api_server_sets_a_metric_and_warns(cluster, proxy):
    proxy.rewrite(lambda body: body.replace(b'inor": "', b'inor": "9'), "GET", "^/version")
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig).ready()
    assert berth.metric("berth_api_server_untested") == 1
    assert "is newer than the newest whose rules Berth knows" in berth.log
