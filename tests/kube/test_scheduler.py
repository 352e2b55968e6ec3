"""The engine, the watches and the writer together, where the API server misbehaves."""

import pytest

from scheduler.kube.watch import reflector
from scheduler.kube.writes import binding, marks
from scheduler.model.kinds import FINISHED_POD, POD_GROUP
from scheduler.service import clock
from scheduler.service import scheduler as service
from testkit import conventions as c
from testkit import manifests as m
from testkit import pod_groups
from testkit.cluster import condition, eventually
from tests.kube.harness import scheduling, until


def urgent(cluster, **spec):
    cluster.add(m.priority_class("high", 1000), m.pod("urgent", priorityClassName="high", **spec))


def notes(cluster, name):
    return " ".join(event["note"] for event in cluster.events(name))


def target_of(cluster, name):
    return condition(cluster.get("Pod", name), "DisruptionTarget")


async def test_a_pod_that_may_not_be_deleted_is_never_marked(proxy, cluster):
    cluster.add(m.node("n"), m.pod("victim", node="n", cpu="4"))
    proxy.answer(403, "DELETE", "/pods/", times=None)
    urgent(cluster, cpu="4")
    async with scheduling(proxy):
        await until(lambda: "cannot evict a victim" in notes(cluster, "urgent"))
    assert target_of(cluster, "victim") == {}
    assert proxy.requests("PATCH", "/victim/") == []


async def test_a_dead_leaders_mark_is_taken_off_a_pod_that_stays(proxy, cluster, monkeypatch):
    monkeypatch.setattr(marks, "STALE_AFTER", 0)
    monkeypatch.setattr(service, "SWEEP_PERIOD", 0.01)
    mark = {"status": "True", "reason": "PreemptionByScheduler", "message": "berth: preempting"}
    cluster.add(m.node("n"), m.pod("victim", node="n"))
    cluster.patch_status("Pod", "victim", {"conditions": [{"type": "DisruptionTarget", **mark}]})
    assert target_of(cluster, "victim")
    async with scheduling(proxy):
        await until(lambda: not target_of(cluster, "victim"))


async def test_slow_bindings_hold_back_their_own_namespace_alone(proxy, cluster, monkeypatch):
    monkeypatch.setattr(binding, "DECIDE_AHEAD", 4)
    monkeypatch.setattr(binding, "LEAST_AHEAD", 2)
    monkeypatch.setattr(service, "STEP", 0)
    cluster.add(m.node("n"), m.namespace("slow"))
    cluster.add(*(m.pod(f"p-{n}", namespace="slow") for n in range(10)))
    held = proxy.hold("POST", "/slow/.*/binding", times=None)
    async with scheduling(proxy) as scheduler:
        await until(lambda: len(held.hits) >= 4)
        cluster.add(m.pod("other"))
        await until(lambda: "Successfully assigned" in notes(cluster, "other"))
        assert scheduler.writer.backlog == 4
        proxy.release(held)
        await until(lambda: all(cluster.placements(namespace="slow").values()))


async def test_a_gang_goes_whole_while_its_podgroup_is_forbidden(proxy, cluster, monkeypatch):
    monkeypatch.setattr(reflector, "LOOK_AGAIN", 0.01)
    with pod_groups.installed(cluster):
        cluster.add(m.node("n", cpu="3"), m.pod_group("g", 3))
        cluster.add(*(m.pod(f"g-{n}", node="n", cpu="1", labels=m.member_of("g")) for n in "012"))
        async with scheduling(proxy) as scheduler:
            proxy.answer(403, None, "/podgroups", times=None)
            proxy.expire_watches("/podgroups")
            await until(lambda: scheduler.reflectors[POD_GROUP].unavailable)
            urgent(cluster, cpu="1")
            await until(lambda: list(cluster.placements()) == ["urgent"], 10)

            # Its terms are still known, so a new run of it need not wait for the PodGroup.
            cluster.add(*(m.pod(f"g-{n}", labels=m.member_of("g")) for n in "345"))
            await until(lambda: cluster.node_of("g-5"), 10)


@pytest.mark.parametrize("fault", ["fails", "hangs"])
async def test_a_broken_optional_api_leaves_berth_ready(proxy, cluster, monkeypatch, fault):
    monkeypatch.setattr(service, "OPTIONAL_TIMEOUT", 0.01)
    if fault == "fails":
        proxy.answer(500, None, "/podgroups", times=None)
    else:
        proxy.hold(None, "/podgroups", times=None)
    async with scheduling(proxy) as scheduler:
        monkeypatch.setattr(reflector, "STALE_AFTER", 0)
        problems = scheduler.problems()
    assert any("the watch of nodes" in problem for problem in problems)
    assert not any("podgroups" in problem for problem in problems)


async def test_of_all_finished_pods_only_members_without_the_label_are_kept(proxy, cluster):
    member = c.in_volcano_group(m.pod("member"), "g")
    for pod in cluster.add(m.pod("plain"), m.pod("labelled", labels=m.member_of("g")), member):
        cluster.patch_status("Pod", pod["metadata"]["name"], {"phase": "Succeeded"})
    with pod_groups.installed(cluster, pod_groups.VOLCANO_CRD):
        async with scheduling(proxy) as scheduler:
            await until(lambda: scheduler.reflectors[FINISHED_POD].current)
            kept = [each.uid for each in scheduler.reflectors[FINISHED_POD].records()]
    assert kept == [cluster.get("Pod", "member")["metadata"]["uid"]]


def members(**spec):
    return [m.pod(f"g-{n}", cpu="1", labels=m.member_of("g", 3), **spec) for n in range(3)]


async def test_a_gang_goes_whole_though_one_deletion_is_refused_for_a_while(proxy, cluster):
    cluster.add(m.node("n", cpu="3"), *members(node="n"))
    refused = proxy.answer(403, "DELETE", "/g-1$", times=2)
    urgent(cluster, cpu="1")
    async with scheduling(proxy):
        await until(lambda: list(cluster.placements()) == ["urgent"], 10)
    assert len(refused.hits) == 2


async def test_the_next_leader_evicts_what_is_left_of_a_gang(proxy, cluster):
    cluster.add(m.node("n", cpu="3"), *members(node="n"))
    urgent(cluster, cpu="1")
    with proxy.hold("DELETE", "/g-1$"):
        async with scheduling(proxy):
            await until(lambda: list(cluster.placements()) == ["g-1", "urgent"])
    for name in ("urgent", "g-0", "g-2"):
        cluster.delete("Pod", name, grace=0)
    async with scheduling(proxy):
        await until(lambda: not cluster.placements(), 20)


async def test_a_gang_with_a_member_that_may_not_be_bound_takes_no_room(proxy, cluster):
    cluster.add(m.node("n", cpu="3"), *members())
    with proxy.answer(403, "POST", "/g-1/binding", times=None):
        async with scheduling(proxy):
            await until(lambda: "injected 403" in notes(cluster, "g-1"))
    assert cluster.placements() == dict.fromkeys(["g-0", "g-1", "g-2"])
    assert proxy.requests("POST", "/binding$") == []


@pytest.mark.parametrize("ours", [[m.pod("g-0", cpu="3")], members()], ids=["pod", "gang"])
async def test_no_binding_leaves_before_the_other_schedulers_is_read(
    proxy, cluster, monkeypatch, ours
):
    now = [clock.now()]
    monkeypatch.setattr(clock, "now", lambda: now[0])
    monkeypatch.setattr(reflector, "TIME_SLICE", 0)
    for name in ("WATCH_SECONDS", "SILENCE_DEADLINE", "STALE_AFTER", "CATCH_UP_TIMEOUT"):
        monkeypatch.setattr(reflector, name, 600)
    cluster.add(m.node("n", cpu="3"), m.pod("theirs", cpu="3", scheduler="other"), *ours)
    async with scheduling(proxy) as scheduler:
        await until(lambda: len(scheduler.engine.cluster.pods) == len(ours))
        [watch] = await until(lambda: proxy.open_watches("/pods.fieldSelector"))

        # The loop stalls for longer than Berth waits, while events gather.
        for serial in range(100):
            cluster.patch("Pod", "theirs", {"metadata": {"labels": {"serial": str(serial)}}})
        cluster.bind("theirs", "n")
        eventually(lambda: b"nodeName" in watch.last_event)
        now[0] += 60
        await until(lambda: proxy.requests("POST", "/binding$") or notes(cluster, "g-0"))
    assert proxy.requests("POST", "/binding$") == []
