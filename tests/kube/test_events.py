import pytest

from scheduler.kube.writes import events
from scheduler.kube.writes.binding import BindRequest
from testkit.manifests import namespace
from tests.kube.harness import EVENTS, create_pod, reasons, until, writing


def fail(writer, pod, message="no room", times=1):
    for _ in range(times):
        writer.mark_unschedulable(pod, "Unschedulable", message)


def counts(cluster, name="web"):
    """How often each of a pod's events happened, oldest first."""
    found = sorted(cluster.events(name), key=lambda event: event["eventTime"])
    return [(event["note"], event.get("series", {"count": 1})["count"]) for event in found]


async def test_an_event_names_the_profile_and_shows_in_kubectl_describe(proxy, cluster):
    pod = create_pod(cluster, scheduler="berth-gpu")
    async with writing(proxy) as writer:
        fail(writer, pod)
        await writer.finish()
    (event,) = cluster.events("web")
    assert (event["type"], event["action"]) == ("Warning", "Scheduling")
    assert event["reportingController"] == "berth-gpu"
    assert event["reportingInstance"].startswith("berth-gpu-")
    line = cluster.kubectl("describe", "pod", "web").splitlines()[-1].split()
    assert line[:2] + line[3:] == ["Warning", "FailedScheduling", "berth-gpu", "no", "room"]


@pytest.mark.parametrize(
    "name",
    ["a" * 253, "a." * 126 + "a", "a" + "a." * 125 + "aa", "a" + "-" * 251 + "a"],
    ids=["letters", "dots", "other dots", "dashes"],
)
async def test_the_longest_pod_names_get_their_events(proxy, cluster, name):
    async with writing(proxy) as writer:
        writer.start_bind(create_pod(cluster, name))
        await writer.finish()
    assert reasons(cluster, name) == ["Scheduled"]


@pytest.mark.parametrize("prefix", ["", "a", "aa"])
async def test_a_long_note_is_cut_between_characters(proxy, cluster, prefix):
    message = prefix + "€" * 1000
    async with writing(proxy) as writer:
        fail(writer, create_pod(cluster), message)
        await writer.finish()
    ((note, _),) = counts(cluster)
    assert 1020 <= len(note.encode()) <= 1024
    assert message.startswith(note.removesuffix(" ..."))


async def test_control_characters_are_spelt_out(proxy, cluster):
    async with writing(proxy) as writer:
        fail(writer, create_pod(cluster), "a\n\x1b[2J")
        await writer.finish()
    assert counts(cluster) == [("a\\n\\x1b[2J", 1)]


async def test_repeats_become_a_series_whose_updates_are_held_back(proxy, cluster):
    pod = create_pod(cluster)
    async with writing(proxy) as writer:
        for count in (1, 2):
            fail(writer, pod)
            await until(lambda count=count: writer.results["event ok"] == count)
        fail(writer, pod, times=50)
        fail(writer, create_pod(cluster, "other"))
        await until(lambda: writer.results["event ok"] >= 3)
        assert counts(cluster) == [("no room", 2)]
        await writer.finish()
    assert counts(cluster) == [("no room", 52)]
    assert len(proxy.requests("PATCH", EVENTS)) == 2


async def test_repeats_that_were_held_back_are_written_in_time(proxy, cluster, monkeypatch):
    monkeypatch.setattr(events, "SERIES_PERIOD", 0.2)
    pod = create_pod(cluster)
    async with writing(proxy) as writer:
        fail(writer, pod, times=2)
        await until(lambda: counts(cluster) == [("no room", 2)])
        fail(writer, pod, times=3)
        await until(lambda: counts(cluster) == [("no room", 5)])


async def test_a_changed_message_closes_the_series_and_is_a_new_event(proxy, cluster):
    pod = create_pod(cluster)
    async with writing(proxy) as writer:
        fail(writer, pod, "no cpu", times=2)
        await until(lambda: writer.results["event ok"])
        fail(writer, pod, "no cpu")
        fail(writer, pod, "no memory")
        await until(lambda: counts(cluster) == [("no cpu", 3), ("no memory", 1)])


async def test_an_expired_event_is_created_again(proxy, cluster):
    pod = create_pod(cluster)
    async with writing(proxy) as writer:
        fail(writer, pod)
        await writer.finish()
        cluster.delete("Event", cluster.events("web")[0]["metadata"]["name"])
        fail(writer, pod)
        await writer.finish()
    assert counts(cluster) == [("no room", 2)]


async def test_a_lost_reply_makes_no_second_event_and_loses_no_repeat(proxy, cluster):
    pod = create_pod(cluster)
    proxy.lose_reply("POST", EVENTS)
    async with writing(proxy) as writer:
        fail(writer, pod)
        await until(lambda: writer.results["event unclear"])
        fail(writer, pod)
        await writer.finish()
    assert counts(cluster) == [("no room", 2)]


async def test_a_short_lived_pod_still_gets_its_event(proxy, cluster):
    pod = create_pod(cluster)
    proxy.answer(500, "POST", EVENTS)
    async with writing(proxy) as writer:
        writer.bind(BindRequest(pod, "node-1", lambda _: writer.forget(pod)))
        await writer.finish()
    assert reasons(cluster) == ["Scheduled"]


async def test_events_beyond_the_queues_limit_are_dropped_and_counted(proxy, cluster, monkeypatch):
    monkeypatch.setattr(events, "QUEUE_LIMIT", 3)
    pods = [create_pod(cluster, name) for name in "abcde"]
    async with writing(proxy) as writer:
        for pod in pods:
            fail(writer, pod)
        await writer.finish()
        assert writer.results == {"condition ok": 5, "event ok": 3, "event dropped": 2}
        fail(writer, pods[-1])
        await writer.finish()
    assert counts(cluster, "e") == [("no room", 2)]


async def test_when_events_lag_a_new_failure_replaces_an_unsent_one(proxy, cluster, monkeypatch):
    monkeypatch.setattr(events, "REPLACE_UNSENT_AFTER", 1)
    pod = create_pod(cluster, "a")
    async with writing(proxy) as writer:
        for message in ("first", "second", "third", "fourth"):
            fail(writer, pod, message)
        await writer.finish()
        assert writer.results["event dropped"] == 2
    assert counts(cluster, "a") == [("first", 1), ("fourth", 1)]


async def test_only_so_many_series_are_remembered(proxy, cluster, monkeypatch):
    monkeypatch.setattr(events, "SERIES_LIMIT", 2)
    a, b, c = (create_pod(cluster, name) for name in "abc")
    async with writing(proxy) as writer:
        for pod in (a, b, a, c, a, b):
            fail(writer, pod)
        await writer.finish()
    assert counts(cluster, "a") == [("no room", 3)]
    assert counts(cluster, "b") == [("no room", 1), ("no room", 1)]


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (500, 2)])
async def test_an_event_that_cannot_be_written_is_given_up_on(
    proxy, cluster, monkeypatch, caplog, status, attempts
):
    monkeypatch.setattr(events, "ATTEMPTS", 2)
    proxy.answer(status, "POST", EVENTS, times=None)
    async with writing(proxy) as writer:
        fail(writer, create_pod(cluster))
        await writer.finish()
    assert len(proxy.requests("POST", EVENTS)) == attempts
    assert writer.results["event dropped"] == 1
    assert "Dropped a FailedScheduling event of default/web" in caplog.text


async def test_a_namespace_being_deleted_causes_no_warning(proxy, cluster, caplog):
    cluster.create(namespace("doomed"))
    pod = create_pod(cluster, namespace="doomed")
    cluster.delete("Namespace", "doomed")
    async with writing(proxy) as writer:
        # Admission learns of the deletion a moment later.
        for attempt in range(1000):
            fail(writer, pod, f"attempt {attempt}")
            await writer.finish()
            if writer.results["event dropped"]:
                break
    assert writer.results["event dropped"] == 1
    assert not caplog.records
