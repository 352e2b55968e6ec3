import pytest

from scheduler.kube.client import api as client
from testkit.cluster import condition
from testkit.manifests import toleration
from tests.kube.harness import BINDING, STATUS, create_pod, read_pod, reasons, until, writing

LONG_AGO = "2020-01-01T00:00:00Z"


def stored(cluster):
    return condition(cluster.get("Pod", "web"), "PodScheduled")


def patched_messages(proxy):
    patches = proxy.requests("PATCH", STATUS)
    return [patch.json["status"]["conditions"][0]["message"] for patch in patches]


async def mark(writer, pod, message="no room"):
    writer.mark_unschedulable(pod, "Unschedulable", message)
    await writer.finish()


async def test_the_condition_is_what_autoscalers_look_for(proxy, cluster):
    create_pod(cluster)
    other = {"type": "example.com/Checked", "status": "True"}
    cluster.patch_status("Pod", "web", {"conditions": [other]})
    async with writing(proxy) as writer:
        await mark(writer, read_pod(cluster))
    found = stored(cluster)
    assert found.pop("lastTransitionTime") > LONG_AGO
    assert found == {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "no room",
        "observedGeneration": 1,
        "lastProbeTime": None,
    }
    assert condition(cluster.get("Pod", "web"), other["type"])
    assert reasons(cluster) == ["FailedScheduling"]


async def test_nothing_is_patched_without_a_change(proxy, cluster):
    before = create_pod(cluster)
    async with writing(proxy) as writer:
        await mark(writer, before)
        await mark(writer, read_pod(cluster))
        assert proxy.requests("GET") == []
        await mark(writer, before)
    async with writing(proxy) as successor:
        await mark(successor, read_pod(cluster))
    assert patched_messages(proxy) == ["no room"]


@pytest.mark.parametrize(("status", "kept"), [("False", True), ("Unknown", False)])
async def test_the_transition_time_moves_only_with_the_status(proxy, cluster, status, kept):
    create_pod(cluster)
    old = {"type": "PodScheduled", "status": status, "lastTransitionTime": LONG_AGO}
    cluster.patch_status("Pod", "web", {"conditions": [old]})
    async with writing(proxy) as writer:
        await mark(writer, read_pod(cluster))
    assert stored(cluster)["message"] == "no room"
    assert (stored(cluster)["lastTransitionTime"] == LONG_AGO) == kept


async def test_a_new_generation_is_a_change(proxy, cluster):
    async with writing(proxy) as writer:
        await mark(writer, create_pod(cluster, tolerations=[toleration()]))
        tolerations = [toleration(), toleration("gpu")]
        cluster.patch("Pod", "web", {"spec": {"tolerations": tolerations}})
        await mark(writer, read_pod(cluster))
    assert stored(cluster)["observedGeneration"] == 2


async def test_a_record_that_lags_does_not_hide_a_change_back(proxy, cluster):
    async with writing(proxy) as writer:
        await mark(writer, create_pod(cluster), "first")
        lagging = read_pod(cluster)
        await mark(writer, lagging, "second")
        await mark(writer, lagging, "first")
    assert stored(cluster)["message"] == "first"


async def test_a_conflict_is_reread_and_retried(proxy, cluster):
    pod = create_pod(cluster)
    cluster.patch("Pod", "web", {"metadata": {"labels": {"a": "b"}}})
    async with writing(proxy) as writer:
        await mark(writer, pod)
    assert [patch.status for patch in proxy.requests("PATCH", STATUS)] == [409, 200]
    assert stored(cluster)["message"] == "no room"


async def test_a_pod_that_was_bound_meanwhile_is_not_marked(proxy, cluster):
    pod = create_pod(cluster)
    cluster.bind("web", "node-1")
    async with writing(proxy) as writer:
        await mark(writer, pod)
    assert stored(cluster)["status"] == "True"


@pytest.mark.parametrize("replaced", [True, False])
async def test_a_deleted_pod_ends_its_patch_quietly(proxy, cluster, caplog, replaced):
    pod = create_pod(cluster)
    cluster.delete("Pod", "web")
    if replaced:
        create_pod(cluster)
    async with writing(proxy) as writer:
        await mark(writer, pod)
    assert not caplog.records
    assert not replaced or stored(cluster) == {}


async def test_a_patch_that_arrives_after_the_bind_is_rejected(proxy, cluster, monkeypatch):
    monkeypatch.setattr(client, "REQUEST_TIMEOUT", 1)
    pod, late = create_pod(cluster), proxy.hold("PATCH", STATUS)
    async with writing(proxy) as writer:
        writer.mark_unschedulable(pod, "Unschedulable", "no room")
        await until(lambda: late.hits)
        writer.start_bind(pod)
        await writer.finish()
    assert proxy.release(late) == [409]
    assert stored(cluster)["status"] == "True"


async def test_a_bind_waits_for_its_pods_patch_in_flight(proxy, cluster):
    pod, held = create_pod(cluster), proxy.hold("PATCH", STATUS)
    async with writing(proxy) as writer:
        writer.mark_unschedulable(pod, "Unschedulable", "no room")
        await until(lambda: held.hits)
        writer.start_bind(pod)
        other = writer.start_bind(create_pod(cluster, "other"))
        await until(lambda: other)
        assert proxy.requests("POST", f"/web{BINDING}") == []
        assert proxy.release(held) == [200]
        await writer.finish()
    assert stored(cluster)["status"] == "True"
    assert reasons(cluster) == ["FailedScheduling", "Scheduled"]


async def test_a_newer_condition_supersedes_a_queued_one_and_follows_one_in_flight(proxy, cluster):
    pod, held = create_pod(cluster), proxy.hold("PATCH", STATUS)
    async with writing(proxy) as writer:
        for message in ("1", "2"):
            writer.mark_unschedulable(pod, "Unschedulable", message)
        await until(lambda: held.hits)
        for message in ("3", "4"):
            writer.mark_unschedulable(pod, "Unschedulable", message)
        proxy.release(held)
        await writer.finish()
    assert patched_messages(proxy) == ["2", "4"]
    assert stored(cluster)["message"] == "4"


@pytest.mark.parametrize("order", ["start_bind", "forget"])
async def test_a_bind_or_a_deletion_supersedes_a_queued_condition(proxy, cluster, order):
    pod = create_pod(cluster)
    async with writing(proxy) as writer:
        writer.mark_unschedulable(pod, "Unschedulable", "no room")
        getattr(writer, order)(pod)
        await writer.finish()
    assert patched_messages(proxy) == []


async def test_a_patch_outlasts_passing_faults(proxy, cluster):
    proxy.answer(500, "PATCH", STATUS)
    proxy.answer(429, "PATCH", STATUS)
    proxy.lose_reply("PATCH", STATUS)
    async with writing(proxy) as writer:
        await mark(writer, create_pod(cluster))
    assert stored(cluster)["message"] == "no room"
    assert len(patched_messages(proxy)) == 3


async def test_a_forbidden_patch_is_logged_and_left_for_the_next_attempt(proxy, cluster, caplog):
    pod = create_pod(cluster)
    proxy.answer(403, "PATCH", STATUS)
    async with writing(proxy) as writer:
        await mark(writer, pod)
        assert "Cannot set PodScheduled on default/web: injected 403" in caplog.text
        assert stored(cluster) == {}
        await mark(writer, pod)
    assert stored(cluster)["message"] == "no room"
