"""GPUs, as counted by a real kubelet."""

from e2e.cluster import GPU_NODE, GPUS
from e2e.workloads import ANYWHERE, pod, running
from testkit import manifests as m
from testkit.berth import events, pending
from testkit.cluster import eventually


def fill_gpus(cluster):
    jobs = [f"job-{n}" for n in range(GPUS)]
    cluster.add(*(pod(job, gpu=1, **ANYWHERE) for job in jobs))
    assert {running(cluster, job) for job in jobs} == {GPU_NODE}


def test_the_next_pod_waits_until_a_gpu_is_free(cluster):
    fill_gpus(cluster)
    cluster.add(pod("next", gpu=1, **ANYWHERE))
    message = pending(cluster, "next")
    assert message.startswith("0/2 nodes are available: 2 Insufficient nvidia.com/gpu.")

    cluster.delete("Pod", "job-0")

    assert running(cluster, "next") == GPU_NODE


def test_a_high_priority_pod_takes_the_gpu_of_a_low_one_and_runs(cluster, release):
    fill_gpus(cluster)
    cluster.add(m.priority_class("training", 1000))

    cluster.add(pod("urgent", gpu=1, priorityClassName="training", **ANYWHERE))

    assert running(cluster, "urgent") == GPU_NODE
    [victim] = {f"job-{n}" for n in range(GPUS)} - cluster.placements().keys()
    notes = eventually(lambda: [event["note"] for event in events(cluster, victim, "Preempted")])
    assert notes[-1].endswith("its priority is 1000 (training), and this pod's is 0")
    assert release.metric("berth_preempted_pods_total") >= 1


def test_the_leader_counts_berths_pods_that_a_kubelet_rejects(cluster, release):
    reason = "OutOfnvidia.com/gpu"

    def counted(replica=None):
        return release.metric("berth_kubelet_rejections_total", replica, reason=reason)

    before = counted()
    fill_gpus(cluster)

    # Naming the node puts a pod where a race between two schedulers would.
    for name, scheduler in ("theirs", "default-scheduler"), ("ours", "berth"):
        cluster.add(pod(name, gpu=1, node=GPU_NODE, scheduler=scheduler, **ANYWHERE))
        eventually(lambda name=name: cluster.get("Pod", name)["status"].get("reason") == reason)

    eventually(lambda: counted() > before)
    assert counted() == before + 1
    [standby] = release.pods().keys() - {release.leader()}
    assert counted(standby) == 0
