"""The control plane keeps every field of Dynamic Resource Allocation, and has its controller."""

import pytest

from testkit import devices as d
from testkit import manifests as m
from testkit.cluster import DEVICE_KINDS, eventually


@pytest.fixture(autouse=True)
def _needs_1_34(kubernetes_version):
    if kubernetes_version < "1.34":
        pytest.skip("resource.k8s.io/v1 is served from 1.34")


def test_no_gated_field_is_dropped(cluster):
    link = d.device(
        "link",
        capacity={"bandwidth": d.policy("10G", "1G", min="1G", step="1G")},
        shared=True,
        taints=[m.taint("worn")],
        binding=("Attached", "Failed"),
        nodeName="n1",
    )
    either = d.first_available(
        "any",
        d.request("all", count="All", tolerations=[m.toleration("worn")]),
        d.request("some", "true", count=2, capacity={"bandwidth": "1G"}),
    )
    manifests = (
        *d.nvidia_classes(),
        d.mig_slice("n1", 3),
        d.resource_slice(None, link, pool="fabric", perDeviceNodeSelection=True),
        d.taint_rule("worn", m.taint("worn"), pool="n1"),
        d.claim("c", either, constraints=[d.distinct("numa")], config=[d.opaque({"a": 1}, "any")]),
    )
    for sent, stored in zip(manifests, cluster.add(*manifests), strict=True):
        assert _without_times(stored["spec"]) == sent["spec"]


def test_a_template_gets_its_claim_and_a_wipe_removes_allocated_ones(live_cluster):
    cluster, held = live_cluster, d.allocated(d.claim("held"), "n1", "gpu-0")
    cluster.add(d.gpu_slice("n1"), held, d.claim_template("t"), d.pod("p", templates=["t"]))
    cluster.patch_status("ResourceClaim", "held", held["status"])
    eventually(lambda: cluster.get("Pod", "p")["status"].get("resourceClaimStatuses"))
    cluster.wipe()
    assert not any(cluster.list(kind, None) for kind in DEVICE_KINDS)


def _without_times(value):
    if isinstance(value, dict):
        return {key: _without_times(each) for key, each in value.items() if key != "timeAdded"}
    return list(map(_without_times, value)) if isinstance(value, list) else value
