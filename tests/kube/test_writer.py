"""The order of writes, and how they end."""

import random

import pytest

from scheduler.kube.writes import dispatch, events
from scheduler.kube.writes.binding import Bound, Refused
from scheduler.kube.writes.dispatch import WriteKind
from testkit import manifests as m
from testkit.cluster import condition
from tests.kube.harness import BINDING, EVENTS, STATUS, create_pod, until, writing


def create_pods(cluster, prefix, count):
    return [create_pod(cluster, f"{prefix}-{index}") for index in range(count)]


def kinds(proxy):
    """What was written, in order of arrival."""
    return [request.path.rpartition("/")[2] for request in proxy.requests()]


@pytest.fixture
def slots(monkeypatch):
    def limit(count, stuck_after=600):
        monkeypatch.setattr(dispatch, "SLOTS", dict.fromkeys(WriteKind, count))
        monkeypatch.setattr(dispatch, "STUCK_AFTER", stuck_after)

    return limit


async def test_bindings_go_before_conditions_and_conditions_before_events(proxy, cluster, slots):
    slots(1)
    waiting, placed = create_pods(cluster, "waiting", 3), create_pods(cluster, "placed", 2)
    async with writing(proxy) as writer:
        for pod in waiting:
            writer.mark_unschedulable(pod, "Unschedulable", "no room")
        for pod in placed:
            writer.start_bind(pod)
        await writer.finish()
    assert kinds(proxy) == ["status", *["binding"] * 2, *["status"] * 2, *["events"] * 5]


async def test_under_a_rate_limit_a_binding_overtakes_queued_writes(proxy, cluster, slots):
    slots(2, stuck_after=0.001)
    waiting, placed = create_pods(cluster, "waiting", 10), create_pod(cluster)
    async with writing(proxy, qps=5, burst=1) as writer:
        for pod in waiting:
            writer.mark_unschedulable(pod, "Unschedulable", "no room")
        await until(lambda: writer.results)
        sent = len(proxy.requests())
        outcomes = writer.start_bind(placed)
        await until(lambda: outcomes)
    assert kinds(proxy).index("binding") <= sent + 2


async def test_requests_in_flight_are_bounded(proxy, cluster, slots):
    slots(1, stuck_after=0.01)
    pods, held = create_pods(cluster, "web", 12), proxy.hold("POST", BINDING, times=None)
    async with writing(proxy) as writer:
        for pod in pods:
            writer.start_bind(pod)
        await until(lambda: len(held.hits) >= dispatch.IN_FLIGHT_PER_SLOT)
        writer.mark_unschedulable(create_pod(cluster), "Unschedulable", "no room")
        await until(lambda: writer.results["event ok"])
        assert len(held.hits) == dispatch.IN_FLIGHT_PER_SLOT
        proxy.release(held)
        await writer.finish()
    assert writer.results["binding ok"] == 12


@pytest.mark.parametrize("fault", ["hanging", "failing"])
async def test_stuck_binds_do_not_starve_the_rest(proxy, cluster, fault):
    stuck = create_pods(cluster, "stuck", dispatch.SLOTS[WriteKind.BINDING] + 3)
    if fault == "hanging":
        proxy.hold("POST", f"stuck.*{BINDING}", times=None)
    else:
        proxy.answer(500, "POST", f"stuck.*{BINDING}", times=None)
    async with writing(proxy) as writer:
        for pod in stuck:
            writer.start_bind(pod)
        outcomes = writer.start_bind(create_pod(cluster))
        await until(lambda: cluster.events("web"))
        assert outcomes == [Bound("node-1")]
        assert writer.backlog == len(stuck)
        assert fault == "failing" or not writer.results["binding unclear"], "none has timed out"


async def test_a_stuck_event_does_not_hold_up_its_pods_binding(proxy, cluster):
    pod, held = create_pod(cluster), proxy.hold("POST", EVENTS)
    async with writing(proxy) as writer:
        writer.mark_unschedulable(pod, "Unschedulable", "no room")
        await until(lambda: held.hits)
        outcomes = writer.start_bind(pod)
        assert await until(lambda: outcomes) == [Bound("node-1")]
        assert not writer.results["event unclear"], "it has not timed out"


async def test_a_drain_that_runs_out_of_time_drops_the_rest(proxy, cluster, slots):
    slots(1)
    pods, held = create_pods(cluster, "web", 3), proxy.hold("POST", BINDING)
    async with writing(proxy) as writer:
        outcomes = [writer.start_bind(pod) for pod in pods]
        await until(lambda: held.hits)
        assert not await writer.drain(0.05)
        assert (writer.backlog, writer.results) == (0, {"binding dropped": 3})

        writer.start_bind(pods[2])
        await writer.finish()
    assert outcomes == [[], [], []], "whether they commit is not known"
    assert cluster.placements() == {"web-0": None, "web-1": None, "web-2": "node-1"}


async def test_a_drain_with_nothing_to_do_succeeds_even_with_no_time(proxy):
    async with writing(proxy) as writer:
        assert await writer.drain(0)


@pytest.mark.parametrize("seed", range(2))
async def test_outcomes_match_the_cluster_under_a_mix_of_faults(proxy, cluster, seed):
    chance = random.Random(seed)
    pods, late = create_pods(cluster, "web", 40), []
    for pod in pods:
        for path in (f"/{pod.name}{BINDING}", f"/{pod.name}{STATUS}", f"/pods/{pod.name}$"):
            for fault in chance.choices([403, 429, 500, "lost", "late"], k=chance.randrange(3)):
                if fault == "lost":
                    proxy.lose_reply(None, path)
                elif fault == "late":
                    late.append(proxy.hold(None, path, answer=504))
                else:
                    proxy.answer(fault, None, path)
    proxy.lose_reply("POST", EVENTS, times=10)

    async with writing(proxy) as writer:
        for pod in pods:
            writer.mark_unschedulable(pod, "Unschedulable", "no room")
        await until(lambda: proxy.requests("PATCH"))
        outcomes = {pod.name: writer.start_bind(pod) for pod in pods}
        await writer.finish()
    for rule in late:
        proxy.release(rule)

    announced = [
        e["involvedObject"]["name"] for e in cluster.list("Event", fields="reason=Scheduled")
    ]
    for stored in cluster.list("Pod"):
        name = stored["metadata"]["name"]
        (outcome,) = outcomes[name]
        if "nodeName" in stored["spec"]:
            assert outcome == Bound("node-1")
            assert condition(stored, "PodScheduled")["status"] == "True"
        else:
            assert outcome == Refused("injected 403")
        assert announced.count(name) == isinstance(outcome, Bound)


def slow_pods(namespaces, count):
    """Pods whose writes the proxy is to hold, so that they need not exist."""
    version = {"resourceVersion": "1"}
    return [
        m.record(
            m.pod(f"p-{n}", namespace=f"slow-{team}", metadata=version | {"uid": f"{team}{n}"})
        )
        for team in "abc"[:namespaces]
        for n in range(count)
    ]


@pytest.mark.parametrize("namespaces", [1, 3])
@pytest.mark.parametrize("stuck_after", [600, 0.01], ids=["in their slots", "stuck"])
async def test_slow_namespaces_hold_up_no_write_of_another(
    proxy, cluster, slots, namespaces, stuck_after
):
    slots(4, stuck_after)
    held = proxy.hold(None, "/namespaces/slow-", times=None)
    async with writing(proxy) as writer:
        for index, pod in enumerate(slow_pods(namespaces, 100)):
            if index % 2:
                writer.start_bind(pod)
            else:
                writer.mark_unschedulable(pod, "Unschedulable", "no room")
        await until(lambda: len(held.hits) >= 4)
        outcomes = [writer.start_bind(pod) for pod in create_pods(cluster, "web", 5)]
        writer.mark_unschedulable(create_pod(cluster), "Unschedulable", "no room")
        await until(lambda: writer.results["event ok"] == 6 and writer.results["condition ok"], 10)
        assert outcomes == [[Bound("node-1")]] * 5
        assert len(held.hits) < 60


async def test_a_namespace_that_fills_the_queue_of_events_loses_only_its_own(
    proxy, cluster, monkeypatch
):
    monkeypatch.setattr(events, "QUEUE_LIMIT", 4)
    proxy.hold(None, "/namespaces/slow-", times=None)
    async with writing(proxy) as writer:
        for pod in (*slow_pods(1, 6), create_pod(cluster)):
            writer.mark_unschedulable(pod, "Unschedulable", "no room")
        assert writer.results["event dropped"] == 2
        await until(lambda: cluster.events("web"))
