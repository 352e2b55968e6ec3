"""Queues, with the chart's CRD and a kubelet that counts GPUs."""

import pytest

from e2e.cluster import GPU_NODE, GPUS
from e2e.workloads import ANYWHERE, deployment, pod, running, settled
from testkit import manifests as m
from testkit.cluster import eventually
from testkit.queues import queue

OWNER = "owner"


@pytest.fixture
def namespace(cluster):
    cluster.add(m.namespace(OWNER))
    eventually(lambda: cluster.find("ServiceAccount", "default", OWNER))
    yield
    cluster.kubectl("delete", "namespace", OWNER)


def test_a_team_takes_its_gpu_back_from_a_borrower_whose_replacement_waits(
    cluster, release, namespace
):
    cluster.add(queue("borrower", GPUS - 1, namespaces=["default"]), queue(OWNER, 1))
    cluster.add(deployment("train", GPUS, gpu=1, **ANYWHERE))
    settled(cluster, "train", running=GPUS)
    eventually(lambda: cluster.get("Queue", "borrower").get("status", {}).get("borrowing") == 1)

    cluster.add(pod("claimant", namespace=OWNER, gpu=1, **ANYWHERE))

    assert running(cluster, "claimant", OWNER) == GPU_NODE
    settled(cluster, "train", running=GPUS - 1, waiting=1)
    [event] = cluster.list("Event", fields="reason=Preempted")
    assert "because it was borrowing" in event["message"]
    assert release.metric("berth_queue_reclaimed_pods_total", queue="borrower") == 1

    def seen_by_a_tenant():
        table = cluster.kubectl("get", "berthqueues", "--no-headers", "--as=alice")
        assert [line.split()[:6] for line in table.splitlines()] == [
            ["borrower", "1", str(GPUS - 1), "0", "1", "True"],
            [OWNER, "1", "1", "0", "0", "True"],
        ]
        return True

    eventually(seen_by_a_tenant, interval=1)
