"""The oracle's checks of stored claims must be able to fail."""

import pytest

from testkit import devices as d
from testkit import manifests as m
from testkit.device_oracle import (
    DeviceOracle,
    allocation_faults,
    alternative_faults,
    alternatives,
    leaks,
    overuse,
    pod_faults,
)
from testkit.generate.changes import merged

POD = d.pod("p", "c")
SHARE = "00000000-0000-4000-8000-000000000000"
LINK = d.device("link", capacity={"bandwidth": d.policy(10, 2, min=2, step=2)}, shared=True)
CLUSTER = (
    *d.nvidia_classes(),
    d.device_class("any", config=[d.opaque({"mode": "slow"})]),
    d.device_class("link", "device.driver == 'link'"),
    m.node("n1"),
    d.gpu_slice("n1"),
    d.gpu_slice("n2"),
    merged(d.mig_slice("n1"), {"metadata": {"name": "mig"}, "spec": {"pool": {"name": "mig"}}}),
    d.resource_slice("n1", d.gpu("n1", 9), pool="half", slices=2),
    d.resource_slice("n1", LINK, driver="link"),
    d.resource_slice(None, d.gpu("far", 0), pool="far", allNodes=True),
    d.resource_slice("n1", d.gpu("slow", 0, binding=("Ready", "Failed")), pool="slow"),
    d.taint_rule("worn", m.taint("worn"), pool="n1", device="gpu-7"),
)
PAIR = d.request(count=2)
TOLERANT = d.request(tolerations=[m.toleration("worn")])
THREE_OF_LINK = d.request(device_class="link", capacity={"bandwidth": 3})


def share(amount, share_id=SHARE):
    consumed = {"bandwidth": str(amount)}
    return d.result("link", "n1", driver="link", shareID=share_id, consumedCapacity=consumed)


def holding(name, request, *results, **devices):
    return d.allocated(d.claim(name, request, **devices), "n1", *results, pods=[POD])


@pytest.mark.parametrize(
    ("claim", "fault"),
    [
        (holding("c", PAIR, "gpu-0", "gpu-1"), None),
        (holding("c", THREE_OF_LINK, share(4)), None),
        (holding("c", PAIR, "gpu-0"), "not 2"),
        (holding("c", PAIR, "gpu-0", "gpu-0"), "2 times"),
        (holding("c", d.request(count="All"), "gpu-0"), "not all devices"),
        (holding("c", d.request(), "gpu-8"), "unknown"),
        (holding("c", d.request("gpu", f"{d.attribute('index')} > 0"), "gpu-0"), "does not match"),
        (holding("c", d.request(), d.result("gpu-0", "n2")), "does not reach"),
        (holding("c", d.request(), d.result("gpu-9", "half")), "incomplete"),
        (holding("c", d.request(), d.result("gpu-0", "far")), "nodeSelector"),
        (holding("c", d.request(), d.result("gpu-0", "slow")), "bindingConditions"),
        (holding("c", d.request(), "gpu-7"), "does not tolerate"),
        (holding("c", TOLERANT, "gpu-7"), "tolerations"),
        (holding("c", d.request(adminAccess=True), "gpu-0"), "adminAccess"),
        (holding("c", d.request(device_class="any"), "gpu-0"), "config"),
        (holding("c", THREE_OF_LINK, share(3)), "consumedCapacity"),
        (holding("c", PAIR, "gpu-0", "gpu-4", constraints=[d.match("numa")]), "does not hold"),
        (holding("c", PAIR, "gpu-0", "gpu-1", constraints=[d.distinct("numa")]), "does not hold"),
    ],
)
def test_a_wrong_allocation_is_found(claim, fault):
    faults = allocation_faults(DeviceOracle(*CLUSTER), claim, "n1")
    assert any(fault in line for line in faults) if fault else not faults


@pytest.mark.parametrize(
    ("one", "other", "fault"),
    [
        ("gpu-0", "gpu-0", "given 2 times"),
        ("gpu-0", d.result("gpu-0", "n1", adminAccess=True), None),
        (d.result("gpu-0-3g-0", "mig"), d.result("gpu-0-3g-4", "mig"), None),
        (d.result("gpu-0-3g-0", "mig"), d.result("gpu-0-1g-3", "mig"), "counter"),
        (share(4), share(6, "other"), None),
        (share(6), share(6, "other"), "capacity"),
        (share(2), share(2), "one share"),
    ],
)
def test_claims_that_cannot_both_be_met_are_found(one, other, fault):
    claims = holding("a", d.request(), one), holding("b", d.request(), other)
    faults = overuse(DeviceOracle(*CLUSTER, *claims))
    assert any(fault in line for line in faults) if fault else not faults


@pytest.mark.parametrize(
    "patch", [{"status": {"reservedFor": None}}, {"metadata": {"finalizers": None}}]
)
def test_an_allocation_that_nobody_would_clear_is_found(patch):
    claim = holding("c", d.request(), "gpu-0")
    assert not leaks(DeviceOracle(claim))
    assert leaks(DeviceOracle(merged(claim, patch)))


def test_a_pod_needs_its_reservation_its_node_and_its_extended_resources():
    oracle = DeviceOracle(*CLUSTER, m.node("n2"), holding("c", d.request(), "gpu-0"))
    assert not pod_faults(oracle, POD, "n1")
    assert pod_faults(oracle, POD, "n2") == ["c is allocated elsewhere"]
    assert pod_faults(oracle, d.pod("q", "c"), "n1") == ["c is not allocated and reserved for it"]
    assert pod_faults(oracle, m.pod("q", gpu=1), "n1") == ["its extended resources have no claim"]


def test_an_earlier_request_gives_way_so_that_a_later_one_gets_its_first_alternative():
    first = d.request("first", f"{d.attribute('index')} == 0")
    claim = d.claim("c", d.request("a"), d.first_available("b", first, d.request("any")))
    oracle = DeviceOracle(*d.nvidia_classes(), m.node("n1"), d.gpu_slice("n1", 2), claim)
    assert alternatives(oracle.allocate(POD, "n1")["c"]) == ["a", "b/first"]


@pytest.mark.parametrize(("taken", "passed_over"), [("gpu-0", False), ("gpu-2", True)])
def test_a_later_alternative_is_right_only_if_earlier_requests_leave_no_better(taken, passed_over):
    first = d.request("first", f"{d.attribute('index')} == 0")
    claim = d.claim("c", d.request("a"), d.first_available("b", first, d.request("any")))
    claim = d.allocated(claim, "n1", taken, d.result("gpu-1", "n1", "b/any"))
    oracle = DeviceOracle(*d.nvidia_classes(), m.node("n1"), d.gpu_slice("n1", 3), claim)
    assert bool(alternative_faults(oracle, [claim], "n1")) == passed_over
