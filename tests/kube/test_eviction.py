"""Orders to evict, carried out on a real API server. With no kubelet, victims stay terminating."""

from contextlib import asynccontextmanager

import pytest

from scheduler.engine.instructions import Evict, EvictGang
from scheduler.kube.writes import eviction, marks
from scheduler.model.pod import GANG_EVICTED
from scheduler.service.evictions import Evictions
from scheduler.service.metrics import Metrics
from testkit import manifests as m
from testkit.cluster import condition
from tests.kube.harness import create_pod, read_pod, until, writing

BOTH = {"DisruptionTarget", GANG_EVICTED}
NAMES = "g-0", "g-1", "g-2"
DRY_RUN = r"\?dryRun"
URGENT = m.record(m.pod("urgent"))
either_way = pytest.mark.parametrize("strict", [False, True], ids=["deleting", "strict"])


@pytest.fixture
def gang(cluster):
    return tuple(create_pod(cluster, name, node="n", labels=m.member_of("g", 3)) for name in NAMES)


def whole(*members, strict=False):
    return Evict(URGENT, members, strict, 600, frozenset({members[0].spec.group.key}))


@asynccontextmanager
async def evicting(proxy, *orders):
    """Yields why each victim stays, by its UID. That is complete after the block."""
    failures = {}
    async with writing(proxy) as writer:
        names, failed = ["berth"], failures.__setitem__
        Evictions(writer, Metrics([]), names, failed, lambda _: "", [].append).start(orders)
        yield failures
        await writer.finish()


async def evict(proxy, *orders):
    async with evicting(proxy, *orders) as failures:
        return failures


def marks_on(cluster, name):
    return {each["type"] for each in cluster.get("Pod", name)["status"].get("conditions", ())}


def grace_of(cluster, name):
    return cluster.get("Pod", name)["metadata"].get("deletionGracePeriodSeconds")


@either_way
async def test_a_gang_is_tried_then_marked_then_deleted_though_two_orders_share_it(
    proxy, cluster, gang, strict
):
    orders = whole(*gang[:2], strict=strict), whole(gang[2], strict=strict)
    assert await evict(proxy, *orders) == {}
    steps = [
        "try" if r.query else "mark" if r.method == "PATCH" else "delete"
        for r in proxy.requests(None, "/pods/")
    ]
    assert steps[:7] == [*["try"] * 3, *["mark"] * 3, "delete"]
    for name in NAMES:
        assert (marks_on(cluster, name), grace_of(cluster, name)) == (BOTH, 30)
        target = condition(cluster.get("Pod", name), "DisruptionTarget")
        assert target["reason"] == "PreemptionByScheduler"
        assert [event["reason"] for event in cluster.events(name)] == ["Preempted"]


@either_way
async def test_a_refused_dry_run_leaves_every_member_untouched(proxy, cluster, gang, strict):
    proxy.answer(403, None, f"/g-1(/eviction)?{DRY_RUN}")
    failures = await evict(proxy, whole(*gang, strict=strict))
    assert failures.keys() == {member.uid for member in gang}
    assert all("injected 403" in why for why in failures.values())
    assert tuple(read_pod(cluster, name) for name in NAMES) == gang


@either_way
async def test_no_victim_goes_if_another_of_its_plan_would_be_refused(proxy, cluster, strict):
    stays, innocent = (create_pod(cluster, name, node="n") for name in ("stays", "innocent"))
    proxy.answer(403, None, f"/stays(/eviction)?{DRY_RUN}")
    failures = await evict(proxy, Evict(URGENT, (stays, innocent), strict, 600))
    assert "injected 403" in failures[stays.uid]
    assert failures[innocent.uid] is None
    assert read_pod(cluster, "innocent") == innocent


async def test_a_member_that_is_too_large_to_be_marked_shields_no_gang(proxy, cluster, gang):
    too_large = "etcdserver: request is too large"
    proxy.answer(500, "PATCH", "/g-1/status", times=None, message=too_large)
    assert await evict(proxy, whole(*gang)) == {}
    assert [grace_of(cluster, name) for name in NAMES] == [30] * 3


async def test_a_gang_that_never_started_is_not_marked_if_it_cannot_go(proxy, cluster, gang):
    proxy.answer(403, "DELETE", "/g-1", times=None)
    assert len(await evict(proxy, EvictGang(gang, "It never started.", False, 600))) == 3
    assert tuple(read_pod(cluster, name) for name in NAMES) == gang


@pytest.mark.parametrize("refused", [("PATCH", "/g-1/status", 1), ("DELETE", r"/g-.$", None)])
async def test_marks_are_taken_back_if_no_member_has_gone(proxy, cluster, gang, refused):
    method, path, times = refused
    proxy.answer(403, method, path, times=times)
    assert len(await evict(proxy, whole(*gang))) == 3
    assert 200 in [request.status for request in proxy.requests("PATCH")]
    assert [(marks_on(cluster, n), grace_of(cluster, n)) for n in NAMES] == [(set(), None)] * 3


async def test_once_a_member_has_gone_a_refusal_is_outlasted(proxy, cluster, gang):
    proxy.answer(403, "DELETE", "/g-1$", times=2)
    assert await evict(proxy, whole(*gang)) == {}
    assert cluster.placements() == {}


async def test_a_member_that_will_not_go_stays_marked_and_goes_with_a_later_order(
    proxy, cluster, gang, monkeypatch
):
    monkeypatch.setattr(eviction, "RETRY_FOR", 0)
    proxy.answer(403, "DELETE", "/g-1$", times=2)
    assert list(await evict(proxy, whole(*gang))) == [gang[1].uid]
    rest = EvictGang((read_pod(cluster, "g-1"),), "The rest of its gang was evicted.", False, 5)
    assert list(await evict(proxy, rest)) == [gang[1].uid]
    assert (marks_on(cluster, "g-1"), grace_of(cluster, "g-1")) == (BOTH, None)

    assert await evict(proxy, rest) == {}
    assert grace_of(cluster, "g-1") == 5
    assert [event["note"] for event in cluster.events("g-1")] == [rest.why]


async def test_an_eviction_that_hangs_is_answered_for(proxy, cluster, gang, monkeypatch):
    monkeypatch.setattr(eviction, "TIME_LIMIT", 0.2)
    held = proxy.hold("DELETE", f"/g-1{DRY_RUN}")
    async with evicting(proxy, whole(*gang)) as failures:
        await until(lambda: len(failures) == 3)
        proxy.release(held)
    assert len(cluster.placements()) == 3


async def test_a_webhook_that_takes_no_dry_runs_does_not_stop_an_eviction(proxy, cluster, gang):
    message = 'admission webhook "audit.example.com" does not support dry run'
    proxy.answer(400, "DELETE", DRY_RUN, times=None, message=message)
    assert await evict(proxy, whole(*gang)) == {}
    assert cluster.placements() == {}


@either_way
async def test_grace_periods_are_capped_and_never_lengthened(proxy, cluster, strict):
    for name, grace in (("brief", 5), ("long", 9999), ("leaving", 9999)):
        create_pod(cluster, name, node="n", terminationGracePeriodSeconds=grace)
    cluster.delete("Pod", "leaving")
    victims = tuple(read_pod(cluster, name) for name in ("brief", "long", "leaving"))
    assert await evict(proxy, Evict(URGENT, victims, strict, 600)) == {}
    assert [grace_of(cluster, victim.name) for victim in victims] == [5, 600, 600]
    assert cluster.events("leaving") == []


async def test_only_berths_own_stale_marks_are_swept(proxy, cluster, gang, monkeypatch):
    monkeypatch.setattr(marks, "STALE_AFTER", 0)
    async with writing(proxy) as writer:
        for member, name in zip(gang, ("berth", "berth", "default-scheduler"), strict=True):
            await writer.marks.add(member, name, "preempting", gang=True)
            writer.notice(read_pod(cluster, member.name))
        with writer.marks.in_use([gang[1]]):
            writer.marks.remove_stale(["berth"])
            writer.marks.remove_stale(["berth"])
        await writer.finish()
    assert [marks_on(cluster, name) for name in NAMES] == [set(), BOTH, BOTH]
