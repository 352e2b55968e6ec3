"""The watch of Queues and their status, where the API server misbehaves."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from scheduler.config.load import parse_configuration
from scheduler.kube.watch import reflector
from scheduler.plugins.quota.queues import QUEUES
from scheduler.plugins.quota.table import QueueTable
from scheduler.service import scheduler as service
from scheduler.service.metrics import Metrics
from scheduler.service.queues import reporter
from testkit import manifests as m
from testkit import queue_crd
from testkit.cluster import condition
from testkit.queues import gpu_nodes, queue, quota
from tests.kube.harness import connect, scheduling, until

STATUS_WRITES = "PATCH", "/queues/"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(reporter, "TEAM_PERIOD", 0.01)
    monkeypatch.setattr(reflector, "LOOK_AGAIN", 0.05)


@asynccontextmanager
async def eager(proxy, *, dry_run=False):
    """A scheduler that leads from the start, whatever it has listed."""
    async with connect(proxy.kubeconfig) as client:
        configuration, metrics = parse_configuration(None), Metrics(["berth"])
        scheduler = service.Scheduler(configuration, client, metrics, dry_run=dry_run)
        scheduler.lead()
        running = asyncio.create_task(scheduler.run())
        try:
            yield scheduler
        finally:
            running.cancel()
            scheduler.stand_by()
            await asyncio.wait([running])


def limited(limit):
    return queue("team", limit=limit, namespaces=["default"])


def placed(cluster):
    return sum(map(bool, cluster.placements().values()))


def status(cluster, name="team"):
    return cluster.get("Queue", name).get("status", {})


def verdict(cluster, name, type_):
    found = condition(cluster.get("Queue", name), type_)
    return found.get("status"), found.get("reason")


def held(scheduler):
    return any("until queues can be read" in each for each in scheduler.problems())


@pytest.mark.parametrize("fault", [403, 500, "hangs"])
async def test_nothing_is_decided_before_queues_are_listed(proxy, cluster, monkeypatch, fault):
    monkeypatch.setattr(service, "OPTIONAL_TIMEOUT", 0.01)
    queue_crd.install(cluster)
    cluster.add(*gpu_nodes(), limited(1), m.pod("p", gpu=1), m.pod("q", gpu=1))
    lists = "GET", "/queues"
    rule = proxy.hold(*lists) if fault == "hangs" else proxy.answer(fault, *lists, times=None)
    async with eager(proxy) as scheduler:
        await until(lambda: len(list(scheduler.engine.pending_pods())) == 2)
        with monkeypatch.context() as patch:
            if fault == "hangs":
                patch.setattr(reflector, "STALE_AFTER", 1)
            await until(lambda: held(scheduler))
        # Nor would it take the Lease from a replica that can read them.
        assert (placed(cluster), scheduler.synced.is_set()) == (0, False)

        proxy.release(rule) if fault == "hangs" else rule.remove()
        await until(lambda: status(cluster).get("used"))
        assert (status(cluster)["waiting"], scheduler.problems()) == (1, [])
        await until(lambda: placed(cluster) == 1)


async def test_decisions_are_held_while_queues_are_lost_and_not_once_their_crd_is(proxy, cluster):
    queue_crd.install(cluster)
    cluster.add(*gpu_nodes(), limited(1))
    async with scheduling(proxy) as scheduler:
        proxy.answer(403, None, "/queues", times=None)
        proxy.expire_watches("/queues")
        await until(lambda: not scheduler.reflectors[QUEUES].current)
        cluster.add(m.pod("p", gpu=1), m.pod("q", gpu=1))
        await until(lambda: held(scheduler))
        assert placed(cluster) == 0

        await asyncio.to_thread(queue_crd.remove, cluster)
        await until(lambda: placed(cluster) == 2)
        assert scheduler.problems() == []


async def test_a_crd_is_noticed_though_discovery_fails_and_no_fault_stands_for_one(proxy, cluster):
    cluster.add(*gpu_nodes())
    async with scheduling(proxy) as scheduler:
        proxy.answer(500, "GET", "/scheduler.berth/v1alpha1$", times=None)
        with proxy.answer(403, "GET", "/queues", times=None) as refused:
            await until(lambda: len(refused.hits) > 3)
            cluster.add(m.pod("p"))
            await until(lambda: placed(cluster))
            assert scheduler.problems() == []
        await asyncio.to_thread(queue_crd.install, cluster)
        cluster.add(limited(1))
        await until(lambda: status(cluster))


async def test_the_status_is_written_on_change_alone_and_names_mistakes(proxy, cluster):
    queue_crd.install(cluster)
    on_x = quota({"cpu": "1500m", "memory": "1Gi"}, {m.GPU: 4}, nodes={"pool": "x"})
    cluster.add(
        queue("team", namespaces=["default"], quotas=[on_x, quota(2)]),
        queue("typo", {"requests.cpu": "1"}),
        m.node("y", gpu=8),
    )
    async with scheduling(proxy) as scheduler:
        await until(lambda: status(cluster) and status(cluster, "typo"))
        version = scheduler.engine.cluster.table(QueueTable).version
        assert verdict(cluster, "typo", "Valid") == ("False", "NoSuchResource")
        assert '"requests.cpu"' in condition(cluster.get("Queue", "typo"), "Valid")["message"]
        assert verdict(cluster, "team", "Valid") == ("True", "Valid")
        assert verdict(cluster, "team", "FitsNodes") == ("False", "NoNodes")
        table = cluster.kubectl("get", "berthqueues").splitlines()
        assert [line.split()[5] for line in table] == ["VALID", "True", "False"]

        cluster.add(m.node("x", gpu=8, labels={"pool": "x"}))
        await until(lambda: verdict(cluster, "team", "FitsNodes") == ("True", "FitsNodes"))
        cluster.add(m.pod("p", node="x", cpu="500m", memory="1Gi", gpu=3), m.pod("q", node="y"))
        await until(lambda: status(cluster)["borrowing"] == 2)
        assert status(cluster)["used"] == [{"cpu": "500m", "memory": "1Gi", m.GPU: "3"}, {}]

        cluster.patch_status("Queue", "team", {"covered": 99})
        await until(lambda: status(cluster)["covered"] == 0)
        assert scheduler.engine.cluster.table(QueueTable).version == version
        assert len(proxy.requests("PATCH", "/queues/typo")) == 1

    written = len(proxy.requests(*STATUS_WRITES))
    async with scheduling(proxy) as scheduler:
        await until(lambda: all(q.findings for q in scheduler.queue_reporter.queues.values()))
        assert await scheduler.writer.drain(60)
    assert len(proxy.requests(*STATUS_WRITES)) == written


async def test_a_dry_run_writes_no_status_and_a_refused_one_harms_nothing(proxy, cluster, caplog):
    queue_crd.install(cluster)
    cluster.add(*gpu_nodes(), limited(1), queue("other"), m.pod("p", gpu=1), m.pod("q", gpu=1))
    async with eager(proxy, dry_run=True) as scheduler:
        await until(scheduler.synced.is_set)
        await until(lambda: all(q.findings for q in scheduler.queue_reporter.queues.values()))
        assert await scheduler.writer.drain(60)
    assert proxy.requests(*STATUS_WRITES) == []

    refused = proxy.answer(403, *STATUS_WRITES, times=None)
    async with scheduling(proxy) as scheduler:
        await until(lambda: len(refused.hits) > 2 and placed(cluster) == 1)
        assert scheduler.problems() == []
        refused.remove()
        await until(lambda: status(cluster).get("waiting") == 1 and status(cluster, "other"))
    assert caplog.text.count("Cannot keep the status of Queues") == 1
