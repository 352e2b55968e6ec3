import asyncio
import math
import socket
from unittest.mock import AsyncMock

import pytest

from scheduler.kube.client.errors import ApiError
from scheduler.kube.writes import binding, fence
from scheduler.kube.writes.binding import BindRequest, Bound, Gone, Refused
from testkit.cluster import condition, eventually
from tests.kube.harness import BINDING, STATUS, create_pod, read_pod, reasons, until, writing

POD = "/pods/web$"


def statuses(proxy):
    return [request.status for request in proxy.requests("POST", BINDING)]


async def outcome_of(proxy, pod):
    async with writing(proxy) as writer:
        outcomes = writer.start_bind(pod)
        await writer.finish()
        assert (writer.backlog, writer.unclear) == (0, 0)
    (outcome,) = outcomes
    return outcome


async def test_a_bind_takes_one_binding_and_one_event(proxy, cluster):
    pod = create_pod(cluster)
    async with writing(proxy) as writer:
        outcomes = writer.start_bind(pod)
        assert (outcomes, writer.backlog) == ([], 1)
        await writer.finish()
    assert outcomes == [Bound("node-1")]
    assert cluster.node_of("web") == "node-1"
    assert condition(cluster.get("Pod", "web"), "PodScheduled")["status"] == "True"
    (event,) = cluster.events("web")
    assert (event["type"], event["reason"], event["action"]) == ("Normal", "Scheduled", "Binding")
    assert event["note"] == "Successfully assigned default/web to node-1"
    assert writer.results == {"binding ok": 1, "event ok": 1}
    assert len(proxy.requests()) == 2


async def test_a_deleted_pod_is_gone(proxy, cluster):
    pod = create_pod(cluster)
    cluster.delete("Pod", "web")
    assert await outcome_of(proxy, pod) == Gone()
    assert reasons(cluster) == []


async def test_a_terminating_pod_is_gone(proxy, cluster):
    pod = create_pod(cluster, metadata={"finalizers": ["example.com/hold"]})
    cluster.delete("Pod", "web")
    assert await outcome_of(proxy, pod) == Gone()


async def test_a_new_pod_of_the_same_name_is_left_alone(proxy, cluster):
    old = create_pod(cluster)
    cluster.delete("Pod", "web")
    create_pod(cluster)
    assert await outcome_of(proxy, old) == Gone()
    assert cluster.node_of("web") is None


@pytest.mark.parametrize("node", ["node-1", "node-2"])
async def test_a_pod_that_another_bound_is_reported_where_it_is_with_no_event(proxy, cluster, node):
    pod = create_pod(cluster)
    cluster.bind("web", node)
    assert await outcome_of(proxy, pod) == Bound(node)
    assert reasons(cluster) == []


async def test_a_conflict_that_leaves_the_pod_unbound_is_a_refusal(proxy, cluster):
    outcome = await outcome_of(proxy, create_pod(cluster, schedulingGates=[{"name": "wait"}]))
    assert isinstance(outcome, Refused)
    assert "schedulingGates" in outcome.message


async def test_a_403_is_a_refusal_at_once(proxy, cluster):
    proxy.answer(403, "POST", BINDING)
    assert await outcome_of(proxy, create_pod(cluster)) == Refused("injected 403")
    assert len(proxy.requests()) == 1


async def test_an_unreachable_server_is_a_refusal(proxy, cluster):
    with proxy.refusing():
        outcome = await outcome_of(proxy, create_pod(cluster))
    assert outcome == Refused(f"cannot connect to {proxy.url}: connection refused")


async def test_a_429_is_waited_out(proxy, cluster):
    proxy.answer(429, "POST", BINDING, retry_after=1)
    assert await outcome_of(proxy, create_pod(cluster)) == Bound("node-1")
    first, second = proxy.requests("POST", BINDING)
    assert second.arrived - first.arrived >= 0.99


async def test_endless_429s_end_in_a_refusal(proxy, cluster, monkeypatch):
    monkeypatch.setattr(binding, "THROTTLED_RETRIES", 2)
    proxy.answer(429, "POST", BINDING, times=None)
    assert await outcome_of(proxy, create_pod(cluster)) == Refused("injected 429")
    assert len(proxy.requests()) == 3


async def test_a_lost_reply_ends_in_one_bind_and_one_event(proxy, cluster):
    proxy.lose_reply("POST", BINDING)
    assert await outcome_of(proxy, create_pod(cluster)) == Bound("node-1")
    assert statuses(proxy) == [201, 409]
    assert [request.method for request in proxy.requests()] == ["POST", "POST", "GET", "POST"]
    assert reasons(cluster) == ["Scheduled"]


async def test_a_binding_that_arrives_late_finds_its_room_kept(proxy, cluster):
    late = proxy.hold("POST", BINDING, answer=504)
    forbidden = proxy.answer(403, "POST", BINDING, times=None)
    async with writing(proxy) as writer:
        outcomes = writer.start_bind(create_pod(cluster))
        await until(lambda: len(forbidden.hits) >= 2)
        assert cluster.node_of("web") is None
        assert (outcomes, writer.backlog, writer.unclear) == ([], 1, 1)
        assert proxy.requests("GET") == [], "a read proves nothing yet"

        assert proxy.release(late) == [201]
        forbidden.remove()
        await writer.finish()
    assert outcomes == [Bound("node-1")]
    assert reasons(cluster) == ["Scheduled"]
    assert len({request.body for request in proxy.requests("POST", BINDING)}) == 1


async def test_a_binding_overtaken_by_its_repeat_does_no_harm(proxy, cluster):
    late = proxy.hold("POST", BINDING, answer=504)
    assert await outcome_of(proxy, create_pod(cluster)) == Bound("node-1")
    assert proxy.release(late) == [409]
    assert reasons(cluster) == ["Scheduled"]


async def test_a_binding_that_is_never_answered_is_repeated(proxy, cluster, monkeypatch):
    monkeypatch.setattr(binding, "BIND_TIMEOUT", 1)
    proxy.hold("POST", BINDING)
    assert await outcome_of(proxy, create_pod(cluster)) == Bound("node-1")


async def test_an_outage_does_not_settle_an_unclear_bind(proxy, cluster):
    held = proxy.hold("POST", BINDING)
    async with writing(proxy) as writer:
        outcomes = writer.start_bind(create_pod(cluster))
        await until(lambda: held.hits)
        with proxy.refusing():
            await until(lambda: writer.results["binding unreachable"] >= 2)
            assert outcomes == []
        await writer.finish()
    assert outcomes == [Bound("node-1")]


@pytest.mark.parametrize("status", [404, 409])
async def test_a_webhooks_404_or_409_does_not_settle_an_unclear_bind(proxy, cluster, status):
    proxy.answer(500, "POST", BINDING)
    proxy.answer(status, "POST", BINDING)
    assert await outcome_of(proxy, create_pod(cluster)) == Bound("node-1")


async def test_an_unclear_bind_that_another_scheduler_won_reports_its_node(proxy, cluster):
    pod = create_pod(cluster)
    proxy.answer(500, "POST", BINDING)
    cluster.bind("web", "node-2")
    assert await outcome_of(proxy, pod) == Bound("node-2")
    assert reasons(cluster) == []


async def test_the_read_after_a_conflict_is_retried(proxy, cluster):
    proxy.lose_reply("POST", BINDING)
    proxy.answer(500, "GET", POD)
    proxy.answer(403, "GET", POD)
    assert await outcome_of(proxy, create_pod(cluster)) == Bound("node-1")
    assert statuses(proxy) == [201, 409]


async def test_a_bind_that_stays_unclear_warns_the_pods_owner(proxy, cluster, monkeypatch):
    monkeypatch.setattr(binding, "WARN_AFTER", 0.1)
    async with writing(proxy) as writer:
        with proxy.answer(500, "POST", BINDING, times=None):
            outcomes = writer.start_bind(create_pod(cluster))
            (event,) = await until(lambda: cluster.events("web"))
        await writer.finish()
    assert event["type"] == "Warning"
    assert "node-1" in event["note"]
    assert "injected 500" in event["note"]
    assert outcomes == [Bound("node-1")]
    assert reasons(cluster) == ["BindingUnconfirmed", "Scheduled"]


async def test_forgetting_a_pod_ends_its_unclear_bind(proxy, cluster):
    pod = create_pod(cluster)
    proxy.answer(500, "POST", BINDING, times=None)
    async with writing(proxy) as writer:
        outcomes = writer.start_bind(pod)
        await until(lambda: writer.unclear)
        writer.forget(pod)
        assert outcomes == [], "never from within a call"
        await writer.finish()
        assert await until(lambda: outcomes) == [Gone()]
        assert (writer.backlog, writer.unclear) == (0, 0)


@pytest.mark.parametrize("answer", [None, 504], ids=["in flight", "unclear"])
async def test_the_watch_may_confirm_a_bind_before_its_reply_does(proxy, cluster, answer):
    held = proxy.hold("POST", BINDING, answer=answer)
    proxy.answer(403, "POST", BINDING, times=None)
    async with writing(proxy) as writer:
        outcomes = writer.start_bind(create_pod(cluster))
        await until(lambda: writer.unclear if answer else held.hits)
        proxy.release(held)
        writer.forget(read_pod(cluster))
        await writer.finish()
    assert outcomes == [Bound("node-1")]
    assert reasons(cluster) == ["Scheduled"]


async def test_a_pod_forgotten_before_its_turn_costs_no_request(proxy, cluster):
    pod = create_pod(cluster)
    async with writing(proxy) as writer:
        outcomes = writer.start_bind(pod)
        writer.forget(pod)
        await writer.finish()
    assert (outcomes, proxy.requests()) == ([Gone()], [])


async def test_a_refused_pod_can_be_bound_again_from_the_callback(proxy, cluster):
    pod, second = create_pod(cluster), []
    proxy.answer(403, "POST", BINDING)
    async with writing(proxy) as writer:
        again = BindRequest(pod, "node-2", second.append)
        writer.bind(BindRequest(pod, "node-1", lambda _: writer.bind(again)))
        await writer.finish()
    assert second == [Bound("node-2")]


async def test_a_callback_that_raises_harms_no_other_bind(proxy, cluster):
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    async with writing(proxy) as writer:
        writer.bind(BindRequest(create_pod(cluster, "a"), "node-1", lambda _: 1 / 0))
        outcomes = writer.start_bind(create_pod(cluster, "b"))
        await writer.finish()
    assert outcomes == [Bound("node-1")]
    assert len(errors) == 1
    assert reasons(cluster, "a") == ["Scheduled"]


async def test_one_pod_cannot_have_two_unsettled_bindings(proxy, cluster):
    pod = create_pod(cluster)
    async with writing(proxy) as writer:
        writer.start_bind(pod)
        with pytest.raises(ValueError, match="already being bound"):
            writer.start_bind(pod, "node-2")


def touch(cluster, name="web"):
    return cluster.patch("Pod", name, {"metadata": {"labels": {"touched": "yes"}}})


async def test_a_pod_that_has_merely_changed_is_bound_at_its_new_version(proxy, cluster):
    pod = create_pod(cluster)
    touch(cluster)
    assert await outcome_of(proxy, pod) == Bound("node-1")
    assert statuses(proxy) == [409, 201]


async def test_a_change_that_the_watch_has_shown_costs_no_conflict(proxy, cluster):
    pod = create_pod(cluster)
    touch(cluster)
    async with writing(proxy) as writer:
        writer.start_bind(pod)
        writer.notice(read_pod(cluster))
        await writer.finish()
    assert statuses(proxy) == [201]


async def test_berths_own_condition_costs_no_conflict(proxy, cluster):
    pod, held = create_pod(cluster), proxy.hold("PATCH", STATUS)
    async with writing(proxy) as writer:
        writer.mark_unschedulable(pod, "Unschedulable", "no room")
        await until(lambda: held.hits)
        writer.start_bind(pod)
        proxy.release(held)
        await writer.finish()
    assert statuses(proxy) == [201]


async def test_a_webhook_that_is_down_is_a_refusal(proxy, cluster):
    def is_enforced():
        body = {"metadata": {"name": "web"}, "target": {"name": "n"}}
        try:
            cluster.request("POST", f"{cluster.path('Pod', 'web')}/binding?dryRun=All", body)
        except ApiError:
            return True
        return False

    pod = create_pod(cluster)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        webhook = {
            "name": "down.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}"},
            "rules": [rule | {"resources": ["pods/binding"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kind = "ValidatingWebhookConfiguration"
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
        cluster.create(head | {"metadata": {"name": "down"}, "webhooks": [webhook]})
        eventually(is_enforced)
        outcome = await outcome_of(proxy, pod)
        cluster.delete(kind, "down")
        eventually(lambda: not is_enforced())
    assert isinstance(outcome, Refused)
    assert "failed calling webhook" in outcome.message
    assert statuses(proxy) == [500]


async def test_a_bind_that_stays_unclear_is_voided_before_its_room_is_freed(
    proxy, cluster, monkeypatch
):
    monkeypatch.setattr(binding, "GIVE_UP_AFTER", 0)
    late = proxy.hold("POST", BINDING, answer=504)
    outcome = await outcome_of(proxy, create_pod(cluster))
    assert outcome == Refused("not confirmed within 0 s: injected 504")
    assert proxy.release(late) == [409]
    assert cluster.node_of("web") is None


async def test_a_binding_that_lands_just_before_it_is_voided_counts(proxy, cluster, monkeypatch):
    monkeypatch.setattr(binding, "GIVE_UP_AFTER", 0)
    late, void = proxy.hold("POST", BINDING, answer=504), proxy.hold("PATCH", STATUS)
    async with writing(proxy) as writer:
        outcomes = writer.start_bind(create_pod(cluster))
        await until(lambda: void.hits)
        assert (proxy.release(late), proxy.release(void)) == ([201], [200])
        await writer.finish()
    assert outcomes == [Bound("node-1")]


async def test_a_binding_that_cannot_be_voided_is_waited_out(proxy, cluster, monkeypatch):
    monkeypatch.setattr(binding, "GIVE_UP_AFTER", 0.01)
    proxy.answer(500, "POST", BINDING, times=None)
    refused = proxy.answer(403, "PATCH", STATUS, times=None)
    async with writing(proxy) as writer:
        outcomes = writer.start_bind(create_pod(cluster))
        await until(lambda: len(refused.hits) >= 2)
        assert outcomes == []
        monkeypatch.setattr(fence, "BINDING_LIFETIME", 0)
        await writer.finish()
    assert [type(outcome) for outcome in outcomes] == [Refused]


async def test_a_new_leader_waits_only_so_long_for_a_pod_that_it_cannot_write_to(
    proxy, cluster, monkeypatch, caplog
):
    gone, stuck, other = (create_pod(cluster, name) for name in ("gone", "stuck", "other"))
    cluster.delete("Pod", "gone")
    proxy.answer(403, "PATCH", f"/stuck{STATUS}", times=None)
    async with writing(proxy) as writer:
        version = await writer.void_bindings([gone, other], [stuck])
        assert version == int(read_pod(cluster, "other").resource_version)
        assert version > int(other.resource_version)
        monkeypatch.setattr(fence, "BINDING_LIFETIME", 0.1)
        proxy.answer(504, "POST", "/stuck/binding", times=None)
        assert await writer.void_bindings([stuck], []) is None
        assert "waited out their Bindings" in caplog.text


async def test_a_new_leader_does_not_wait_for_such_a_pod_if_nothing_holds_its_bindings(
    proxy, cluster, caplog
):
    stuck = create_pod(cluster, "stuck")
    proxy.answer(403, "PATCH", f"/stuck{STATUS}", times=None)
    async with writing(proxy) as writer:
        assert await writer.void_bindings([stuck], []) is None
    assert "waited out" not in caplog.text
    assert cluster.placements() == {"stuck": None}


def start_gang(writer, cluster):
    """Return the list that its members' outcomes will be added to."""
    outcomes, pods = [], [create_pod(cluster, name) for name in "abc"]
    writer.bind(*(BindRequest(pod, "node-1", outcomes.append) for pod in pods))
    return outcomes


@pytest.mark.parametrize(
    ("status", "message"),
    [(500, None), (400, 'admission webhook "audit.example.com" does not support dry run')],
)
async def test_a_gang_is_bound_after_dry_runs_that_show_no_refusal(proxy, cluster, status, message):
    proxy.answer(status, "POST", "/b/binding.dryRun", message=message)
    async with writing(proxy) as writer:
        outcomes = start_gang(writer, cluster)
        await writer.finish()
    assert outcomes == [Bound("node-1")] * 3
    dry = [bool(request.query) for request in proxy.requests("POST", "/binding")]
    assert dry == [True] * (len(dry) - 3) + [False] * 3


async def test_no_member_is_bound_if_one_would_be_refused(proxy, cluster):
    proxy.answer(403, "POST", "/b/binding", times=None)
    async with writing(proxy) as writer:
        outcomes = start_gang(writer, cluster)
        await writer.finish()
    peer = Refused("that of b, of the same gang, would be refused: injected 403")
    assert outcomes == [peer, Refused("injected 403"), peer]
    assert cluster.placements() == dict.fromkeys("abc")


async def test_no_member_is_bound_if_one_is_deleted_during_the_dry_runs(proxy, cluster):
    slow = proxy.hold("POST", "/a/binding")
    async with writing(proxy) as writer:
        outcomes = start_gang(writer, cluster)
        await until(lambda: slow.hits)
        writer.forget(read_pod(cluster, "b"))
        proxy.release(slow)
        await writer.finish()
    assert [type(outcome) for outcome in outcomes] == [Gone, Refused, Refused]
    assert statuses(proxy) == []


@pytest.mark.parametrize("names", ["a", "abc"])
async def test_no_binding_leaves_once_the_room_of_one_has_gone(proxy, cluster, names):
    outcomes, pods = [], [create_pod(cluster, name) for name in names]
    async with writing(proxy) as writer:
        placements = [BindRequest(pod, "node-1", outcomes.append) for pod in pods]
        writer.bind(*placements, check_room=AsyncMock(side_effect=[0.01, 0.01, math.inf]))
        await writer.finish()
    assert [type(outcome) for outcome in outcomes] == [Refused] * len(names)
    assert not any(cluster.placements().values())
