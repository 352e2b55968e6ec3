"""While Volcano's scheduler runs, the pods that name it are not Berth's."""

import pytest

from testkit import manifests as m
from testkit.conventions import in_volcano_group, volcano_group
from tests.advice.command import advise, berth, saved
from tests.advice.gang_files import gpu_racks

CONFIG = """
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles: [{schedulerName: berth}, {schedulerName: volcano}]
"""
LEFT = "Volcano runs as volcano-system/vs, so Berth leaves it the pods that name volcano"


def volcanos_pod(namespace):
    return m.pod("vs", namespace=namespace, node="a0", labels={"app": "volcano-scheduler"})


def waiting_gang(**fields):
    pods = (m.pod(f"p{n}", gpu=4, scheduler="volcano", **fields) for n in range(2))
    return [volcano_group("g", 2), *(in_volcano_group(pod, "g") for pod in pods)]


@pytest.fixture
def config(tmp_path):
    return "--config", saved(tmp_path / "config.yaml", CONFIG)


@pytest.mark.parametrize(("namespace", "runs"), [("volcano-system", True), ("team", False)])
def test_the_answers_say_whose_the_pods_are(namespace, runs, config, tmp_path):
    cluster = [*gpu_racks(a=2), volcanos_pod(namespace), *waiting_gang()]
    path = saved(tmp_path / "live.yaml", cluster)
    one, every = (berth("explain", *pod, "--cluster", path, *config) for pod in (["p0"], []))
    new = advise("simulate", tmp_path, [m.pod("q", scheduler="volcano")], *config, cluster=cluster)
    assert [LEFT in each.prose for each in (one, every, new)] == [runs] * 3


@pytest.mark.parametrize("command", ["explain", "simulate"])
@pytest.mark.parametrize(("namespace", "status"), [("volcano-system", 0), ("team", 1)])
def test_berths_reservations_for_those_pods_are_over(command, namespace, status, config, tmp_path):
    said = "0/2 nodes are available. reservation: holding a0, a1, where 4 accelerators idle for it."
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    gang = waiting_gang(status={"phase": "Pending", "conditions": [condition | {"message": said}]})
    busy = m.pod("busy", gpu=4, node="a0", restartPolicy="Never")
    cluster = [*gpu_racks(a=2), volcanos_pod(namespace), busy, *gang]
    answer = advise(command, tmp_path, [m.pod("new", gpu=4)], *config, cluster=cluster)
    assert (answer.status, "holds a0, a1" in answer.prose) == (status, bool(status))


@pytest.mark.parametrize(
    ("namespace", "remedy"),
    [("volcano-system", "Berth leaves that phase to it"), ("team", "is configured to serve")],
)
def test_a_group_that_is_not_inqueue(namespace, remedy, config, tmp_path):
    group = volcano_group("empty", 2)
    group["metadata"] |= {"uid": "1", "resourceVersion": "1"}
    path = saved(tmp_path / "live.yaml", [*gpu_racks(a=1), volcanos_pod(namespace), group])
    answer = berth("explain", "podgroup/empty", "--cluster", path, *config)
    assert (remedy in answer.err, "Have Berth serve" in answer.err) == (True, False)
