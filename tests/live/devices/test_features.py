"""Each feature of Dynamic Resource Allocation, with one scheduler and the real controllers."""

import json
from contextlib import ExitStack, closing

import pytest

from testkit import devices as d
from testkit import manifests as m
from testkit import volumes as v
from testkit.berth import Berth, bound, events, pending
from testkit.cluster import DEVICE_KINDS, Cluster, condition, eventually
from testkit.device_rig import asking, members
from testkit.proxy import Proxy
from tests.live.devices.claims import (
    add_with_spaces,
    attaching_slice,
    consumers,
    devices,
    report,
    results,
    status_of,
)
from tests.live.devices.history import History

CANNOT = "cannot allocate all claims"


@pytest.fixture(scope="module")
def proxy(live_control_plane):
    with Proxy(live_control_plane) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def running(live_control_plane, proxy):
    with closing(Cluster(live_control_plane)) as cluster, ExitStack() as stack:
        stack.callback(cluster.reset)
        cluster.add(*d.nvidia_classes(), m.priority_class("high", 1000))
        berth = Berth(cluster, kubeconfig=proxy.kubeconfig).leading()
        yield cluster, berth
        assert "Traceback" not in berth.log


@pytest.fixture
def scheduled(running):
    """The cluster of the one scheduler, which is emptied after the test."""
    cluster, _ = running
    yield cluster
    for kind in ("Pod", *(each for each in DEVICE_KINDS if each != "DeviceClass")):
        cluster.request("DELETE", cluster.path(kind), {"gracePeriodSeconds": 0})
    eventually(lambda: not cluster.list("Pod") and not cluster.list("ResourceClaim"))
    cluster.request("DELETE", cluster.path("Node"))


@pytest.fixture
def cluster(scheduled):
    """That cluster. The oracle checks all that a test makes the scheduler write."""
    history = History(scheduled)
    yield scheduled
    history.check()


def offer(cluster, *slices):
    """Add slices with their nodes, and wait until Berth has seen them and all before them."""
    nodes = dict.fromkeys(each["spec"]["nodeName"] for each in slices)
    cluster.add(*map(m.node, nodes), *slices)
    last = d.resource_slice("probe", d.gpu("probe", 0, product="probe"))
    selector = f"{d.attribute('productName')} == 'probe'"
    cluster.add(m.node("probe"), last, *asking("probe", d.request("gpu", selector)))
    assert bound(cluster, "probe") == "probe"


def test_a_template_gets_what_its_selector_and_constraint_ask_for_and_gives_it_back(cluster):
    offer(cluster, d.gpu_slice("a"), d.gpu_slice("b", product="H100"))
    request = d.request("gpu", f"{d.attribute('productName')}.startsWith('H')", count=4)
    config = [d.opaque({"sharing": "off"})]
    cluster.add(d.claim_template("t", request, constraints=[d.match("numa")], config=config))
    cluster.add(*(d.pod(name, templates=["t"]) for name in ("p", "q")))
    assert bound(cluster, "p") == bound(cluster, "q") == "b"
    cluster.add(d.pod("next", templates=["t"]))
    assert CANNOT in pending(cluster, "next")

    cluster.delete("Pod", "p")

    assert bound(cluster, "next") == "b"


def test_pods_share_a_claim_which_is_freed_with_the_last_of_them(cluster):
    offer(cluster, d.gpu_slice("a", 1), d.gpu_slice("b", 1))
    cluster.add(d.claim("shared"), *(d.pod(name, "shared") for name in "pqr"))
    assert len({bound(cluster, name) for name in "pqr"}) == 1
    assert consumers(cluster, "shared") == list("pqr")

    for name in "pqr":
        cluster.delete("Pod", name)

    eventually(lambda: not status_of(cluster, "shared"))


def test_opaque_parameters_may_be_spelt_in_any_way(cluster):
    config = [d.opaque({"when": "a < b", "sharing": ["off", 1.0]})]
    add_with_spaces(cluster, d.device_class("configured", config=config))
    offer(cluster, d.gpu_slice("a", 2))
    request = d.request(device_class="configured")
    add_with_spaces(cluster, d.claim("shared", request, config=config))
    add_with_spaces(cluster, d.claim_template("t", request, config=config))

    cluster.add(d.pod("p", "shared"), d.pod("q", "shared", templates=["t"]))

    assert bound(cluster, "p") == bound(cluster, "q") == "a"


def test_the_first_alternative_goes_first_and_partitions_share_their_gpus_counters(cluster):
    offer(cluster, d.mig_slice("a", 2))
    half = d.request("half", f"{d.attribute('profile')} == '3g.20gb'", device_class=d.MIG)
    either = d.first_available("gpu", d.request("whole"), half)
    for name, request, got in [
        ("half", half, "half"),
        ("first", either, "gpu/whole"),
        ("second", either, "gpu/half"),
    ]:
        cluster.add(*asking(name, request))
        bound(cluster, name)
        assert [each["request"] for each in results(cluster, name)] == [got]
    cluster.add(*asking("third", either))
    assert CANNOT in pending(cluster, "third")


def test_admin_access_takes_devices_that_are_in_use_and_leaves_the_others_free(cluster):
    cluster.add(m.namespace("admin", {"resource.kubernetes.io/admin-access": "true"}))
    offer(cluster, d.gpu_slice("a", 2))
    cluster.add(*asking("before"))
    bound(cluster, "before")
    eventually(lambda: cluster.find("ServiceAccount", "default", "admin"))
    every = d.request(
        "gpu", f"{d.attribute('productName')} == 'A100'", count="All", adminAccess=True
    )

    cluster.add(*asking("monitor", every, namespace="admin"))

    assert bound(cluster, "monitor", "admin") == "a"
    assert [each["adminAccess"] for each in results(cluster, "monitor", "admin")] == [True] * 2
    cluster.add(*asking("after"))
    assert bound(cluster, "after") == "a"
    cluster.delete("Pod", "monitor", "admin", grace=0)
    eventually(lambda: not status_of(cluster, "monitor", "admin"))


def test_shares_are_rounded_up_and_add_up_to_no_more_than_the_capacity(cluster):
    memory = {"memory": d.policy("40Gi", "10Gi", min="5Gi", step="5Gi")}
    gpu = d.device("gpu-0", {"type": "gpu", "productName": "L4"}, capacity=memory, shared=True)
    offer(cluster, d.resource_slice("a", gpu))
    for name, asked, consumed in ("p", {"memory": "21Gi"}, "25Gi"), ("q", None, "10Gi"):
        cluster.add(*asking(name, d.request(capacity=asked)))
        bound(cluster, name)
        assert [r["consumedCapacity"] for r in results(cluster, name)] == [{"memory": consumed}]
    cluster.add(*asking("next"))
    assert CANNOT in pending(cluster, "next")

    cluster.delete("Pod", "q")

    assert bound(cluster, "next") == "a"


def test_a_tainted_device_goes_only_to_a_request_that_tolerates_it_whose_pod_then_stays(cluster):
    worn = m.taint("worn", effect="NoExecute")
    offer(cluster, d.gpu_slice("a", 1, taints=[worn]), d.gpu_slice("b", 1))
    cluster.add(*asking("picky"))
    assert bound(cluster, "picky") == "b"
    tolerations = [m.toleration("worn", effect="NoExecute")]
    cluster.add(*asking("tolerant", d.request(tolerations=tolerations)))
    assert bound(cluster, "tolerant") == "a"
    assert results(cluster, "tolerant")[0]["tolerations"] == tolerations

    # Once the controller evicts for this later taint, it has passed over the earlier one.
    cluster.add(d.taint_rule("worn", worn, pool="b"))
    eventually(lambda: not cluster.find("Pod", "picky") and not status_of(cluster, "picky"))
    assert cluster.placements()["tolerant"] == "a"

    cluster.add(*asking("next"))
    assert CANNOT in pending(cluster, "next")
    cluster.delete("DeviceTaintRule", "worn")
    assert bound(cluster, "next") == "b"


def test_extended_resources_get_a_claim_which_goes_with_its_pod(cluster):
    offer(cluster, d.gpu_slice("a", 3))
    containers = [m.container("one", gpu=1), m.container("two", gpu=2)]
    cluster.add(m.pod("p", initContainers=[m.container("init", gpu=2)], containers=containers))
    assert bound(cluster, "p") == "a"
    claim = cluster.get("Pod", "p")["status"]["extendedResourceClaimStatus"]["resourceClaimName"]
    assert len(devices(cluster, claim)) == 3
    cluster.add(m.pod("next", requests={d.CLASS_RESOURCE + d.DRIVER: 1}))
    assert CANNOT in pending(cluster, "next")

    cluster.delete("Pod", "p")

    assert bound(cluster, "next") == "a"
    eventually(lambda: not cluster.find("ResourceClaim", claim))


def test_an_init_container_that_needs_more_than_any_other_gets_a_mapping_that_1_34_takes(cluster):
    offer(cluster, d.gpu_slice("a"))
    containers = [m.container("one", gpu=1), m.container("two", gpu=2)]
    cluster.add(m.pod("p", initContainers=[m.container("init", gpu=3)], containers=containers))
    assert bound(cluster, "p") == "a"


def test_a_pod_that_ends_up_on_a_node_that_counts_gpus_names_no_claim(cluster, proxy):
    offer(cluster, d.gpu_slice("a", 1))
    with proxy.answer(403, "POST", "/binding$", times=None):
        cluster.add(m.pod("p", gpu=1))
        assert "Binding rejected" in pending(cluster, "p", reason="SchedulerError")
        assert "extendedResourceClaimStatus" in cluster.get("Pod", "p")["status"]
        cluster.patch("Node", "a", {"spec": {"unschedulable": True}})
        pending(cluster, "p")

    cluster.add(m.node("counted", gpu=1))

    assert bound(cluster, "p") == "counted"
    assert "extendedResourceClaimStatus" not in cluster.get("Pod", "p")["status"]
    assert [claim["metadata"]["name"] for claim in cluster.list("ResourceClaim")] == ["probe"]


def test_the_binding_waits_for_binding_conditions_and_a_failure_starts_it_again(cluster):
    offer(cluster, attaching_slice("a"))
    cluster.add(*asking("p"))
    [event] = eventually(lambda: events(cluster, "p", "BindingConditionsPending"))
    assert event["note"].endswith("Attached")

    report(cluster, "p", "Failed")

    assert "has the condition Failed" in pending(cluster, "p", reason="SchedulerError")
    eventually(lambda: status_of(cluster, "p").keys() == {"allocation", "reservedFor"})
    assert cluster.node_of("p") is None
    report(cluster, "p", "Attached")
    assert bound(cluster, "p") == "a"


def test_on_1_34_a_pod_that_waits_is_not_nominated(cluster, proxy):
    offer(cluster, attaching_slice("a"))
    cluster.add(v.storage_class("csi", v.DRIVER), v.claim("data", "csi"))
    cluster.add(v.pod("for-volume", "data"), *asking("for-device"))
    eventually(lambda: proxy.requests("PATCH", "/persistentvolumeclaims/data"))
    # A nomination would be sent before this event.
    eventually(lambda: events(cluster, "for-device", "BindingConditionsPending"))
    patches = proxy.requests("PATCH", "/pods/for-")
    assert not any(each.json["status"].get("nominatedNodeName") for each in patches)


def test_a_more_important_pod_preempts_for_devices(cluster):
    offer(cluster, d.gpu_slice("a", 3))
    cluster.add(d.claim_template("t"), d.pod("generated", templates=["t"]), *asking("named"))
    cluster.add(m.pod("extended", gpu=1), m.pod("plain", nodeSelector={m.HOSTNAME: "a"}))
    eventually(lambda: all(cluster.placements().values()))

    cluster.add(*asking("urgent", d.request(count=3), priorityClassName="high"))

    assert bound(cluster, "urgent") == "a"
    assert cluster.placements().keys() == {"urgent", "plain", "probe"}


def test_a_gang_gets_no_device_until_all_its_members_do(cluster):
    offer(cluster, d.gpu_slice("a", 2), d.gpu_slice("b", 3))
    cluster.add(*members("job", 3, d.request(count=2)))
    names = [f"job-{index}" for index in range(3)]
    eventually(lambda: CANNOT in str(condition(cluster.get("Pod", "job-2"), "PodScheduled")))
    assert not any(status_of(cluster, name) for name in names)

    cluster.add(m.node("c"), d.gpu_slice("c", 2))

    assert sorted(bound(cluster, name) for name in names) == list("abc")


def test_a_gang_shares_one_claim(cluster):
    offer(cluster, d.gpu_slice("a", 1), d.gpu_slice("b", 1))
    cluster.add(d.claim("shared"))
    cluster.add(*(d.pod(name, "shared", labels=m.member_of("pair", 2)) for name in "pq"))
    assert bound(cluster, "p") == bound(cluster, "q")
    assert (devices(cluster, "shared"), consumers(cluster, "shared")) == (["gpu-0"], ["p", "q"])


def test_a_burst_uses_each_device_once_though_the_watch_lags_and_writes_fail(cluster, proxy):
    offer(cluster, *(d.gpu_slice(name) for name in "abc"))
    cluster.add(d.claim_template("burst"))
    finalizer, allocation = ("PATCH", "/resourceclaims/[^/]+$"), ("PUT", "/resourceclaims/.*/")
    faults = [
        *(proxy.lose_reply(*write, times=3) for write in (finalizer, allocation)),
        *(proxy.answer(s, *w, times=2) for s in (403, 409, 500) for w in (finalizer, allocation)),
        proxy.answer(403, "POST", "/binding$", times=3),
        late := proxy.hold(*allocation, times=3, answer=504),
    ]

    with proxy.delay_watches(0.3, "/resourceclaims"):
        cluster.add(*(d.pod(f"p{index}", templates=["burst"]) for index in range(36)))
        eventually(lambda: all(len(each.hits) == each.times for each in faults))
        proxy.release(late)
        eventually(lambda: sum(map(bool, cluster.placements().values())) >= 1 + 24, interval=0.2)

    for name, node in cluster.placements().items():
        if not node:
            assert CANNOT in pending(cluster, name)
    assert sum(bool(claim["status"]) for claim in cluster.list("ResourceClaim")) == 1 + 24


@pytest.mark.usefixtures("scheduled")
def test_a_device_that_another_allocator_gives_out_again_is_reported(running):
    cluster, berth = running
    offer(cluster, d.gpu_slice("a", 1))
    cluster.add(*asking("ours", nodeSelector={m.HOSTNAME: "a"}))
    assert bound(cluster, "ours") == "a"
    assert berth.metric("berth_devices_allocated", driver=d.DRIVER) == 2
    cluster.add(theirs := d.claim("theirs"))
    cluster.patch_status("ResourceClaim", "theirs", d.allocated(theirs, "a", "gpu-0")["status"])
    eventually(lambda: berth.metric("berth_device_conflicts") == 1)
    [event] = eventually(lambda: events(cluster, "ours", "DeviceConflict"))
    assert "gpu.nvidia.com/a/gpu-0" in event["note"]
    assert "theirs" not in event["note"]
    cluster.delete("ResourceClaim", "theirs")
    eventually(lambda: berth.metric("berth_device_conflicts") == 0)


def test_odd_claims_that_the_server_admits_are_allocated_as_they_are(cluster):
    offer(cluster, d.gpu_slice("a", 24))
    half_a_pair = json.dumps(d.claim("broken", config=[d.opaque({"a": "\ud800"})])).encode()
    cluster.request("POST", cluster.path("ResourceClaim"), half_a_pair)
    cluster.add(d.device_class("thrice", config=[d.opaque({"n": n}) for n in range(3)]))
    parameters = {"a": None, "b": {"c": None}, "long": "<" * 5000}
    many = (d.request(f"r{i}", device_class="thrice") for i in range(22))
    cluster.add(*asking("many", *many), d.claim("none") | {"spec": {}}, d.pod("none", "none"))
    nulls = json.dumps(d.claim("nulls", config=[d.opaque(parameters)])).encode()
    cluster.request("POST", cluster.path("ResourceClaim"), nulls)
    cluster.add(d.pod("nulls", "nulls"), d.pod("second", "nulls"))
    assert all(bound(cluster, name) for name in ("many", "none", "nulls", "second"))
    [config] = status_of(cluster, "nulls")["allocation"]["devices"]["config"]
    assert config["opaque"]["parameters"] == parameters


def test_a_finished_pod_gives_back_the_devices_of_its_extended_resources(cluster):
    offer(cluster, d.gpu_slice("a", 1))
    cluster.add(m.pod("first", gpu=1, restartPolicy="Never"))
    assert bound(cluster, "first") == "a"
    cluster.add(m.pod("second", gpu=1))
    cluster.patch_status("Pod", "first", {"phase": "Succeeded"})
    assert bound(cluster, "second") == "a"
