"""Dynamic Resource Allocation, with the chart's own permissions and the image's own CEL."""

from e2e.cluster import GPU_NODE, ORDINARY
from e2e.workloads import ANYWHERE, runnable
from testkit import devices as d
from testkit.berth import bound
from testkit.cluster import eventually


def test_a_claim_gets_the_device_that_its_selector_picks_and_gives_it_back(cluster):
    large = f"device.capacity['{d.DRIVER}'].memory.isGreaterThan(quantity('40Gi'))"
    gpus = d.gpu(GPU_NODE, 0), d.gpu(GPU_NODE, 1, memory="80Gi"), d.gpu(GPU_NODE, 2)
    cluster.add(*d.nvidia_classes(), d.gpu_slice(ORDINARY), d.resource_slice(GPU_NODE, *gpus))
    cluster.add(d.claim("large", d.request("gpu", large)))

    cluster.add(runnable(d.pod("trainer", "large", **ANYWHERE)))

    assert bound(cluster, "trainer") == GPU_NODE
    status = cluster.get("ResourceClaim", "large")["status"]
    assert status["allocation"]["devices"]["results"] == [d.result("gpu-1", GPU_NODE)]
    assert [each["name"] for each in status["reservedFor"]] == ["trainer"]
    # No driver prepares the device, so the pod never starts.
    cluster.delete("Pod", "trainer", grace=0)
    eventually(lambda: not cluster.get("ResourceClaim", "large")["status"])
