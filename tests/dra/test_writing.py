"""The writes by which a claim gets its devices, and what follows if they fail or are overtaken."""

import pytest

from scheduler.engine.instructions import Bind
from scheduler.framework.reserve import Notice
from scheduler.plugins.dynamic_resources.kinds import CLAIMS, SLICES
from testkit import devices as d
from testkit import manifests as m
from testkit.device_rig import DeviceRig, asking, gpu_nodes, members, running
from testkit.gangs import gang
from testkit.generate.changes import merged

ONE = gpu_nodes(1, 1)


def advance(rig, writes):
    """Land so many writes, each seen by the engine, and leave the next in flight."""
    rig.settle(writing=False)
    for _ in range(writes):
        rig.land()
        rig.settle(writing=False)
    return rig


def test_the_finalizer_comes_first_then_the_allocation_and_then_the_binding():
    rig = advance(DeviceRig(*ONE, *asking("p")), 0)
    assert [each.body for each in rig.writes] == [{"metadata": {"finalizers": [d.FINALIZER]}}]
    assert [each.subresource for each in advance(rig, 1).writes] == ["status"]
    rig.land()
    assert not rig.step(), "the Binding waits for the watch"
    assert [type(each) for each in advance(rig, 0).writes] == [Bind]


@pytest.mark.parametrize("writes", range(3))
def test_a_device_is_held_at_every_step(writes):
    rig = advance(DeviceRig(*ONE, *asking("p")), writes)
    rig.put(*asking("late"))
    rig.settle()
    assert (rig.devices("p"), rig.devices("late")) == (["gpu-0"], None)


@pytest.mark.parametrize("writes", range(3))
def test_a_refused_write_leaves_no_device_held(writes):
    rig = advance(DeviceRig(*ONE, *asking("p")), writes)
    rig.put(*asking("late"))
    rig.refuse()
    rig.settle()
    assert rig.why("p")[1].endswith("denied")
    assert (rig.devices("p"), rig.consumers("p"), rig.devices("late")) == (None, [], ["gpu-0"])


def test_an_allocation_that_may_yet_land_keeps_its_device_after_its_pod_has_gone():
    rig = advance(DeviceRig(*ONE, *asking("p")), 1)
    rig.delete(rig.get("Pod", "p"))
    rig.put(*asking("late"))
    assert len(rig.settle(writing=False).writes) == 1
    assert (rig.settle().devices("p"), rig.devices("late")) == (None, ["gpu-0"])


def test_an_allocation_that_lands_after_its_pod_timed_out_is_taken_back():
    rig = advance(DeviceRig(*ONE, *asking("p")), 1)
    rig.put(m.node("n0", unschedulable=True))
    rig.settle(601, writing=False)
    assert "has not confirmed the write" in rig.why("p")[1]
    assert rig.settle().devices("p") is None


def test_a_write_that_is_overtaken_is_made_again():
    rig = advance(DeviceRig(*ONE, *asking("p")), 1)
    rig.put(merged(rig.get("ResourceClaim", "p"), {"metadata": {"finalizers": ["other"]}}))
    rig.settle()
    assert rig.get("ResourceClaim", "p")["metadata"]["finalizers"] == ["other", d.FINALIZER]
    assert (rig.node_of("p"), rig.failures) == ("n0", {})


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize("writes", range(3))
def test_a_new_leader_goes_on_and_no_late_write_doubles_a_device(writes, landed):
    rig = advance(DeviceRig(*ONE, *asking("p")), writes)
    if landed:
        rig.land()
    rig.put(*asking("urgent", priority=5, preemptionPolicy="Never"))
    rig.restart()
    late, _ = list(rig.writes), rig.writes.clear()
    rig.settle()
    rig.writes += late
    rig.settle()
    winner, loser = ("p", "urgent") if writes + landed >= 2 else ("urgent", "p")
    assert (rig.node_of(winner), rig.devices(winner), rig.consumers(winner)) == (
        "n0",
        ["gpu-0"],
        [winner],
    )
    assert (rig.node_of(loser), rig.devices(loser)) == (None, None)


def test_a_dead_leaders_deallocation_cannot_land_once_the_pod_is_bound():
    rig = advance(DeviceRig(*ONE, *asking("p")), 2)
    rig.refuse()
    late = rig.settle(writing=False).writes.pop()
    rig.restart()
    rig.settle().writes.append(late)
    assert (rig.settle().node_of("p"), rig.devices("p")) == ("n0", ["gpu-0"])


def test_a_claim_that_cannot_be_fenced_holds_up_only_its_own_pod():
    pod = d.pod("p", "c")
    rig = DeviceRig(*gpu_nodes(1), pod, d.allocated(d.claim("c"), "n0", "gpu-0", pods=[pod]))
    rig.deliver()
    [fence] = rig.engine.void_earlier_patches()
    rig.put(*asking("other"))
    assert (rig.settle().node_of("p"), rig.devices("other")) == (None, ["gpu-1"])
    rig.engine.patch_refused(fence, "too large")
    assert rig.settle().settle(1).node_of("p") == "n0"


@pytest.mark.parametrize("writes", range(2))
def test_berth_withdraws_where_another_allocator_came_first(writes):
    rig = advance(DeviceRig(*gpu_nodes(1, 2), *asking("p")), writes)
    rig.put(*running("theirs", "n0", "gpu-0", scheduler="other"))
    rig.settle()
    assert "another allocator has given out device gpu.nvidia.com/n0/gpu-0" in rig.why("p")[1]
    assert (rig.node_of("p"), rig.devices("p")) == (None, None)
    assert (rig.settle(1).node_of("p"), rig.devices("p")) == ("n0", ["gpu-1"])


def test_a_claim_that_another_scheduler_allocates_meanwhile_is_used_as_it_is():
    rig = advance(DeviceRig(*gpu_nodes(2), *asking("p")), 1)
    elsewhere = "n1" if "n0" in rig.writes[0].summary else "n0"
    other = d.pod("other", "p", node=elsewhere, scheduler="other")
    rig.put(other, d.allocated(d.claim("p"), elsewhere, "gpu-5", pods=[other]))
    rig.settle().settle(1)
    assert (rig.node_of("p"), rig.devices("p"), rig.consumers("p")) == (
        elsewhere,
        ["gpu-5"],
        ["other", "p"],
    )


@pytest.mark.parametrize("kind", [CLAIMS, SLICES])
def test_only_pods_with_claims_wait_while_a_watch_is_stale(kind):
    rig = DeviceRig(*ONE, *asking("p"), m.pod("plain"))
    rig.engine.set_unlisted({kind: "silence"})
    assert (rig.settle().node_of("plain"), rig.devices("p"), rig.failures) == ("n0", None, {})
    assert rig.settle(6).why("p") == ("SchedulerError", f"{kind.plural} are not listed (silence)")
    rig.engine.set_unlisted({})
    assert rig.settle(1).node_of("p") == "n0"


def test_no_binding_leaves_midway_through_a_list_of_claims():
    rig = advance(DeviceRig(*ONE, *asking("p")), 1)
    rig.engine.set_unlisted({CLAIMS: "listing"})
    assert (rig.settle().devices("p"), rig.node_of("p")) == (["gpu-0"], None)
    rig.engine.set_unlisted({})
    assert rig.settle().node_of("p") == "n0"


def test_pods_that_share_a_claim_get_one_allocation_and_follow_it():
    pods = [d.pod(f"p{i}", "c") for i in range(3)]
    rig = DeviceRig(*gpu_nodes(4), d.claim("c"), *pods).settle()
    assert len({rig.node_of(f"p{i}") for i in range(3)}) == 1
    assert (rig.devices("c"), rig.consumers("c")) == (["gpu-0"], ["p0", "p1", "p2"])


def test_the_second_pod_of_a_claim_writes_its_allocation_if_the_first_goes():
    rig = advance(DeviceRig(*ONE, d.claim("c"), d.pod("a", "c"), d.pod("b", "c")), 0)
    rig.delete(rig.get("Pod", "a"))
    assert (rig.settle().node_of("b"), rig.consumers("c")) == ("n0", ["b"])


def test_a_claim_is_never_left_allocated_for_a_pod_that_has_yet_to_reserve_it():
    rig = advance(DeviceRig(*ONE, d.claim("c"), d.pod("a", "c")), 2)
    rig.put(d.pod("b", "c"))
    rig.settle(writing=False).refuse(0)
    rig.put(m.node("n0", unschedulable=True))
    rig.settle(writing=False).refuse(0)
    assert (rig.settle().devices("c"), rig.consumers("c")) == (None, [])


def test_a_device_that_vanishes_meanwhile_is_not_allocated():
    rig = advance(DeviceRig(*ONE, *asking("p")), 0)
    rig.delete(ONE[-1])
    assert "gpu-0 is no longer in a usable pool" in rig.settle().why("p")[1]
    assert rig.devices("p") is None


def test_the_257th_pod_of_a_claim_waits_for_a_place():
    users = [d.pod(f"u{i}", "c", node="n0") for i in range(256)]
    claim = d.allocated(d.claim("c"), "n0", "gpu-0", pods=users)
    rig = DeviceRig(*gpu_nodes(1, pods=300), claim, *users, d.pod("p", "c")).settle()
    assert "is reserved for 256 pods" in rig.why("p")[1]
    rig.delete(users[0])
    assert rig.settle().node_of("p") == "n0"


@pytest.mark.parametrize("reserved", [False, True])
def test_an_allocation_that_no_node_suits_is_given_up_before_anyone_is_evicted(reserved):
    pod = d.pod("p", "c", cpu=60, priority=9)
    claim = d.allocated(d.claim("c"), "n0", "gpu-0", pods=[pod] * reserved)
    rig = DeviceRig(*gpu_nodes(2), m.pod("big", node="n0", cpu=60), claim, pod).settle()
    assert rig.why("p")[1].endswith(
        "1 Insufficient cpu, 1 resourceclaim not available on the node. "
        "deallocation of ResourceClaim started."
    )
    assert (rig.node_of("p"), rig.victims) == ("n1", [])


def test_an_allocation_that_another_pod_uses_is_kept():
    claim, user = running("c", "n0", "gpu-0", cpu=60)
    rig = DeviceRig(*gpu_nodes(2), claim, user, d.pod("p", "c", cpu=60)).settle()
    assert (rig.node_of("p"), rig.devices("c"), rig.consumers("c")) == (None, ["gpu-0"], ["c"])


def test_a_pod_waits_for_its_templates_claim_in_silence_and_then_says_why():
    template = d.claim_template("t")
    pod = d.pod("p", templates=["t"])
    rig = DeviceRig(*ONE, pod).settle()
    assert not rig.settle(4).failures
    why = 'the resourceclaim for "t" has not been created from its template'
    assert rig.settle(2).why("p") == ("SchedulerError", why)
    named, claim = d.generated(pod, template)
    rig.put(named)
    rig.settle()
    rig.put(claim)
    assert rig.settle().devices("p-t") == ["gpu-0"]


@pytest.mark.parametrize(
    ("metadata", "why"),
    [
        ({"ownerReferences": None}, "was not created for this pod"),
        ({"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["x"]}, "is being deleted"),
    ],
)
def test_a_generated_claim_must_be_the_pods_own_and_stay(metadata, why):
    pod, claim = d.generated(d.pod("p", templates=["t"]), d.claim_template("t"))
    rig = DeviceRig(*ONE, pod, merged(claim, {"metadata": metadata})).settle().settle(6)
    assert rig.why("p") == ("SchedulerError", f'resourceclaim "p-t" {why}')


def test_an_entry_that_needs_no_claim_is_no_obstacle():
    pod = d.pod("p", templates=["t"], status={"resourceClaimStatuses": [{"name": "t"}]})
    assert DeviceRig(m.node("n0"), pod).settle().node_of("p") == "n0"


FULL = *gpu_nodes(1, 1), running("r", "n0", "gpu-0")[0]
TAINTED = *gpu_nodes(1), d.taint_rule("rule", m.taint("x"))
IN_RACK = d.node_selector(m.expression("rack", "Exists"))
FABRIC = d.resource_slice(None, d.gpu("x", 0), pool="fabric", nodeSelector=IN_RACK)


@pytest.mark.parametrize(
    ("cluster", "added", "deleted"),
    [
        (FULL, [d.claim("r")], []),
        (FULL, [merged(FULL[-1], {"metadata": {"finalizers": None}})], [FULL[-1]]),
        (FULL, [d.gpu_slice("n0", 2)], []),
        (FULL, [m.node("n1"), d.gpu_slice("n1")], []),
        (TAINTED, [], [TAINTED[-1]]),
        (ONE[1:], [ONE[0]], []),
        ([*ONE[:3], FABRIC], [m.node("n0", labels={"rack": "a"})], []),
    ],
)
def test_a_change_that_helps_wakes_the_pod(cluster, added, deleted):
    rig = DeviceRig(*cluster, *asking("p"))
    rig.controller_runs = False
    assert rig.settle().node_of("p") is None
    rig.put(*added)
    rig.delete(*deleted)
    assert rig.settle().node_of("p")


def test_a_device_that_is_not_enough_wakes_nobody():
    small = running("a", "n0", "gpu-0"), running("b", "n0", "gpu-1")
    rig = DeviceRig(*gpu_nodes(1), *small[0], *small[1], *asking("p", d.request(count=8))).settle()
    rig.delete(small[0][1])
    assert rig.settle().failures["p"].attempt.number == 1
    rig.delete(small[1][1])
    assert rig.settle().node_of("p") == "n0"


def attaching():
    devices = d.resource_slice("n0", d.device("a", binding=("Attached", "Failed")))
    return DeviceRig(d.device_class(), m.node("n0"), devices, *asking("p")).settle()


def report(rig, condition):
    device = {"driver": d.DRIVER, "pool": "n0", "device": "a"}
    status = {"devices": [device | {"conditions": [{"type": condition, "status": "True"}]}]}
    rig.put(merged(rig.get("ResourceClaim", "p"), {"status": status}))
    return rig.settle()


def test_the_binding_waits_for_binding_conditions():
    rig = attaching()
    assert (rig.node_of("p"), rig.allocation("p")["allocationTimestamp"]) == (
        None,
        "1970-01-01T00:16:40Z",
    )
    waiting = "waiting for binding conditions of its devices: Attached"
    assert rig.notices["p"] == [Notice("BindingConditionsPending", waiting)]
    assert report(rig, "Attached").node_of("p") == "n0"


def test_a_failure_condition_ends_the_attempt_and_the_allocation():
    rig = report(attaching(), "Failed")
    assert (
        rig.why("p")[1] == 'binding devices: a device of resourceclaim "p" has the condition Failed'
    )
    assert rig.get("ResourceClaim", "p")["status"] == {}


def test_the_wait_for_binding_conditions_runs_from_the_allocation_whoever_leads():
    rig = attaching().settle(500)
    rig.restart()
    assert not rig.settle().settle(99).failures
    assert "still lack the condition Attached" in rig.settle(2).why("p")[1]
    assert rig.devices("p") is None


def extended_claims(rig):
    return [each for each in rig.all("ResourceClaim") if "annotations" in each["metadata"]]


def test_an_extended_resource_is_served_by_a_claim_of_the_pods_own():
    containers = [m.container("a", cpu=1, gpu=1), m.container("b", gpu=2)]
    init = [m.container("big", gpu=4), m.sidecar("side", gpu=1), m.container("small", gpu=1)]
    rig = DeviceRig(
        *gpu_nodes(1, 4), m.pod("p", containers=containers, initContainers=init), minor=35
    )
    [claim] = extended_claims(rig.settle())
    assert claim["metadata"]["name"].startswith("p-extended-resources-")
    assert claim["metadata"]["ownerReferences"][0]["controller"] is True
    assert [(r["name"], r["exactly"]["count"]) for r in claim["spec"]["devices"]["requests"]] == [
        ("container-1-request-0", 1),
        ("container-3-request-1", 1),
        ("container-4-request-0", 2),
    ]
    status = rig.get("Pod", "p")["status"]["extendedResourceClaimStatus"]
    counts = {r["name"]: r["exactly"]["count"] for r in claim["spec"]["devices"]["requests"]}
    given = dict.fromkeys(["big", "side", "small", "a", "b"], 0)
    for each in status["requestMappings"]:
        given[each["containerName"]] += counts[each["requestName"]]
    assert given == {"big": 4, "side": 1, "small": 1, "a": 1, "b": 2}
    assert (rig.node_of("p"), status["resourceClaimName"]) == ("n0", claim["metadata"]["name"])


@pytest.mark.parametrize(("init", "devices"), [(1, 3), (2, 3), (3, 6)])
def test_before_1_35_an_init_container_gets_one_request(init, devices):
    containers = [m.container("a", gpu=1), m.container("b", gpu=2)]
    pod = m.pod("p", containers=containers, initContainers=[m.container("init", gpu=init)])
    [claim] = extended_claims(rig := DeviceRig(*gpu_nodes(1), pod).settle())
    mappings = rig.get("Pod", "p")["status"]["extendedResourceClaimStatus"]["requestMappings"]
    assert sorted(each["containerName"] for each in mappings) == ["a", "b", "init"]
    assert len(rig.devices(claim["metadata"]["name"])) == devices


@pytest.mark.parametrize("minor", [34, 35])
@pytest.mark.parametrize("sizes", [(2, 1), (1, 2)])
def test_plain_init_containers_take_turns_on_the_same_devices(sizes, minor):
    init = [m.container(f"init-{size}", gpu=size) for size in sizes]
    rig = DeviceRig(*gpu_nodes(1, 2), m.pod("p", initContainers=init), minor=minor)
    assert rig.settle().node_of("p") == "n0"


def test_a_node_that_counts_the_resource_serves_it_with_no_claim():
    cluster = *gpu_nodes(1, 1), m.node("counted", gpu=1), m.node("none", gpu=0)
    rig = DeviceRig(*cluster, *(m.pod(name, gpu=1) for name in "abc")).settle()
    assert {rig.node_of("a"), rig.node_of("b")} == {"n0", "counted"}
    assert len(extended_claims(rig)) == 1
    assert "1 Insufficient nvidia.com/gpu, 2 cannot allocate all claims" in rig.why("c")[1]


def test_a_class_serves_its_implicit_resource():
    rig = DeviceRig(*gpu_nodes(1), m.pod("p", requests={d.CLASS_RESOURCE + d.DRIVER: 2})).settle()
    assert rig.devices(extended_claims(rig)[0]["metadata"]["name"]) == ["gpu-0", "gpu-1"]


def test_of_rival_classes_the_newest_serves():
    def rival(name, year):
        made = {"metadata": {"creationTimestamp": f"{year}-01-01T00:00:00Z"}}
        return merged(d.device_class(name, extended=m.GPU), made)

    rig = DeviceRig(*ONE, rival("a", 2020), rival("c", 2021), rival("b", 2021), m.pod("p", gpu=1))
    [request] = extended_claims(rig.settle())[0]["spec"]["devices"]["requests"]
    assert request["exactly"]["deviceClassName"] == "b"


@pytest.mark.parametrize("writes", range(4))
def test_an_extended_claim_goes_if_its_pod_fails(writes):
    rig = advance(DeviceRig(*ONE, m.pod("p", gpu=1)), writes)
    rig.refuse()
    assert (rig.settle().node_of("p"), extended_claims(rig)) == (None, [])
    assert rig.settle(1).node_of("p") == "n0"


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize("writes", range(4))
def test_a_new_leader_makes_no_second_extended_claim(writes, landed):
    rig = advance(DeviceRig(*ONE, m.pod("p", gpu=1)), writes)
    if landed:
        rig.land()
    rig.restart()
    [claim] = extended_claims(rig.settle().settle(1))
    assert (rig.node_of("p"), rig.devices(claim["metadata"]["name"])) == ("n0", ["gpu-0"])


def test_an_extended_claim_is_deleted_before_its_pod_goes_to_a_node_that_counts():
    rig = advance(DeviceRig(*ONE, m.pod("p", gpu=1)), 3)
    rig.put(m.node("n0", unschedulable=True), m.node("counted", gpu=1))
    rig.writes.clear()
    rig.restart()
    assert (rig.settle().node_of("p"), extended_claims(rig)) == ("counted", [])
    assert not rig.get("Pod", "p")["status"]


def test_with_the_plugin_disabled_no_pod_is_bound_without_its_devices():
    config = {
        "profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}]
    }
    rig = DeviceRig(*ONE, *asking("p"), m.pod("counted", gpu=1), config=config).settle()
    assert (rig.node_of("p"), rig.node_of("counted")) == (None, None)
    assert rig.why("p")[0] == "SchedulerError"
    assert "DynamicResources" in rig.why("p")[1]


def test_a_gang_gets_no_device_until_all_its_members_do():
    rig = DeviceRig(*gpu_nodes(2), *members("g", 3, d.request(count=8))).settle()
    assert [rig.devices(f"g-{i}") for i in range(3)] == [None] * 3
    rig.put(*gpu_nodes(3))
    assert {rig.settle(1).node_of(f"g-{i}") for i in range(3)} == {"n0", "n1", "n2"}


def test_a_gang_gives_back_all_its_devices_if_one_write_is_refused():
    rig = advance(DeviceRig(*gpu_nodes(3), *members("g", 3, d.request(count=8))), 5)
    rig.refuse()
    rig.settle()
    assert [(rig.node_of(f"g-{i}"), rig.devices(f"g-{i}")) for i in range(3)] == [(None, None)] * 3


def test_a_gang_shares_one_claim():
    pods = gang("g", 2, 2, resourceClaims=[{"name": "c", "resourceClaimName": "c"}])
    rig = DeviceRig(*gpu_nodes(2, 1), d.claim("c"), *pods).settle()
    assert rig.node_of("g-0") == rig.node_of("g-1") is not None
    assert (rig.devices("c"), rig.consumers("c")) == (["gpu-0"], ["g-0", "g-1"])


def test_a_gang_whose_members_each_prefer_the_whole_device_says_that_it_does_not_fit():
    whole = d.request("whole")
    half = d.request("half", f"{d.attribute('profile')} == '3g.20gb'", device_class=d.MIG)
    rig = DeviceRig(*ONE, d.mig_slice("n0"), *members("g", 2, d.first_available("r", whole, half)))
    assert "1 of 2 members fit, so none is placed" in rig.settle().why("g-0")[1]
    assert rig.devices("g-0") is rig.devices("g-1") is None


def test_a_gang_goes_without_a_spare_member_whose_claim_is_missing():
    pods = [merged(each, {"metadata": {"labels": m.member_of("g", 2)}}) for each in members("g", 3)]
    rig = DeviceRig(*gpu_nodes(1), *pods[1:]).settle()
    assert [rig.node_of(f"g-{i}") for i in range(3)] == [None, "n0", "n0"]
