"""Which devices a claim gets, and what is written into it."""

import pytest

from testkit import devices as d
from testkit import manifests as m
from testkit.device_rig import DeviceRig, asking, gpu_nodes, running
from testkit.generate.changes import merged

INDEX = d.attribute("index")
CANNOT = "0/1 nodes are available: 1 cannot allocate all claims."
TAINT = m.taint("broken", effect="NoExecute")


def on_node(*devices, **fields):
    """A class of everything, and a node with these devices."""
    return d.device_class(), m.node("n0"), d.resource_slice("n0", *devices, **fields)


def plain(*names):
    return [d.device(name) for name in names]


def nic(name="nic", bandwidth="10G"):
    return d.device(name, capacity={"bandwidth": bandwidth}, shared=True)


def case(name, cluster, requests, expected, **claim):
    return pytest.param(cluster, requests, claim, expected, id=name)


GPUS = gpu_nodes(1)
HALVES = on_node(
    d.device("whole", {"size": 2}, consumes={"gpu": {"memory": 2}}),
    d.device("left", {"size": 1}, consumes={"gpu": {"memory": 1}}),
    d.device("right", {"size": 1}, consumes={"gpu": {"memory": 1}}),
    counters={"gpu": {"memory": 2}},
)
WHOLE, HALF = (f"{d.attribute('size')} == {size}" for size in (2, 1))
EVERY = d.request(count="All")
CASES = [
    case("a count", GPUS, [d.request(count=2)], ["gpu-0", "gpu-1"]),
    case("a selector", GPUS, [d.request("gpu", f"{INDEX} > 6")], ["gpu-7"]),
    case("too many", GPUS, [d.request(count=9)], None),
    case("16 of 15", gpu_nodes(1, 15), [d.request(count=16)], None),
    case(
        "8 times 2 of 15", gpu_nodes(1, 15), [d.request(f"r{i}", count=2) for i in range(8)], None
    ),
    case("one in use", [*GPUS, *running("r", "n0", "gpu-0")], [d.request()], ["gpu-1"]),
    case(
        "in use with no pod",
        [*GPUS, d.allocated(d.claim("r"), "n0", "gpu-0")],
        [d.request()],
        ["gpu-1"],
    ),
    case(
        "an earlier request gives way",
        GPUS,
        [d.request("any", f"{INDEX} < 2"), d.request("first", f"{INDEX} == 0")],
        ["gpu-1", "gpu-0"],
    ),
    case("all", on_node(*plain("a", "b")), [EVERY], ["a", "b"]),
    case("all of none", on_node(), [EVERY], None),
    case("all but one taken", [*GPUS, *running("r", "n0", "gpu-3")], [EVERY], None),
    case(
        "all but one tainted", on_node(d.device("a"), d.device("b", taints=[TAINT])), [EVERY], None
    ),
    case("all of 33", gpu_nodes(1, 33), [EVERY], None),
    case(
        "all beside an incomplete pool",
        [*on_node(*plain("a")), d.resource_slice("n0", d.device("b"), pool="other", slices=2)],
        [EVERY],
        None,
    ),
    case(
        "all as a later alternative",
        on_node(*plain("a", "b")),
        [d.first_available("r", d.request("many", count=3), d.request("all", count="All"))],
        ["a", "b"],
    ),
    case(
        "an alternative with which the rest succeeds",
        on_node(*plain("a", "b")),
        [d.first_available("r", d.request("two", count=2), d.request("one")), d.request("more")],
        ["a", "b"],
    ),
    case(
        "the smallest group that matches",
        [*GPUS, *running("r", "n0", "gpu-4")],
        [d.request(count=2)],
        ["gpu-5", "gpu-6"],
        constraints=[d.match("numa")],
    ),
    case("no group is enough", GPUS, [d.request(count=5)], None, constraints=[d.match("numa")]),
    case("an attribute that is absent", GPUS, [d.request()], None, constraints=[d.match("numb")]),
    case(
        "equal values of other types",
        on_node(d.device("a", {"x": 1}), d.device("b", {"x": True}), d.device("c", {"x": "1"})),
        [d.request(count=2)],
        None,
        constraints=[d.match("x")],
    ),
    case(
        "distinct", GPUS, [d.request(count=2)], ["gpu-0", "gpu-4"], constraints=[d.distinct("numa")]
    ),
    case("too few distinct", GPUS, [d.request(count=3)], None, constraints=[d.distinct("numa")]),
    case(
        "a constraint on one request",
        GPUS,
        [d.request("a", count=5), d.request("b", count=3)],
        [f"gpu-{i}" for i in range(8)],
        constraints=[d.match("numa", "b")],
    ),
    case(
        "admin access to one in use",
        [*GPUS, *running("r", "n0", "gpu-0")],
        [d.request("gpu", f"{INDEX} == 0", adminAccess=True)],
        ["gpu-0"],
    ),
    case("an incomplete pool", on_node(*plain("a"), slices=2), [d.request()], None),
    case(
        "a pool with a name twice",
        [
            *on_node(*plain("a"), slices=2),
            d.resource_slice("n0", d.device("a"), name="x", slices=2),
        ],
        [d.request()],
        None,
    ),
    case(
        "an invalid pool beside a good one",
        [
            *on_node(*plain("a")),
            d.resource_slice("n0", d.device("b", consumes={"no": {"x": 1}}), pool="bad"),
        ],
        [d.request()],
        ["a"],
    ),
    case(
        "the newest generation",
        [*on_node(*plain("old")), d.resource_slice("n0", d.device("new"), name="x", generation=2)],
        [d.request()],
        ["new"],
    ),
    case("a field of a later release", on_node(d.device("a", fancy=1)), [d.request()], None),
    case("two halves", HALVES, [d.request("gpu", HALF, count=2)], ["left", "right"]),
    case("a half and the whole", HALVES, [d.request("a", HALF), d.request("b", WHOLE)], None),
    case(
        "the whole beside a half",
        [*HALVES, *running("r", "n0", "left")],
        [d.request("a", WHOLE)],
        None,
    ),
    case(
        "counters in another slice",
        [
            *on_node(d.device("a", consumes={"gpu": {"memory": 1}}), slices=2),
            d.resource_slice("n0", name="counters", counters={"gpu": {"memory": 1}}, slices=2),
        ],
        [d.request()],
        ["a"],
    ),
    case("a taint", on_node(d.device("a", taints=[TAINT]), d.device("b")), [d.request()], ["b"]),
    case(
        "a taint with no effect",
        on_node(d.device("a", taints=[m.taint("x", effect="None")])),
        [d.request()],
        ["a"],
    ),
    case(
        "a taint rule",
        [*on_node(*plain("a", "b")), d.taint_rule("r", TAINT, device="a")],
        [d.request()],
        ["b"],
    ),
    case("a rule for all", [*on_node(*plain("a")), d.taint_rule("r", TAINT)], [d.request()], None),
    case(
        "a rule with no selector",
        [
            *on_node(*plain("a")),
            merged(d.taint_rule("r", TAINT), {"spec": {"deviceSelector": None}}),
        ],
        [d.request()],
        ["a"],
    ),
    case(
        "capacity as a filter",
        on_node(*(d.device(f"m{n}", capacity={"memory": f"{n}Gi"}) for n in (16, 80))),
        [d.request(capacity={"memory": "40Gi"})],
        ["m80"],
    ),
    case(
        "two shares of one device",
        on_node(nic()),
        [d.request(name, capacity={"bandwidth": "5G"}) for name in "ab"],
        ["nic", "nic"],
    ),
    case(
        "shares past the capacity",
        on_node(nic()),
        [d.request(name, capacity={"bandwidth": "6G"}) for name in "ab"],
        None,
    ),
    case(
        "shares of a partition consume its counters once",
        on_node(nic() | d.device("nic", consumes={"s": {"c": 1}}), counters={"s": {"c": 1}}),
        [d.request(name, capacity={"bandwidth": "1G"}) for name in "ab"],
        ["nic", "nic"],
    ),
    case(
        "binding conditions last",
        on_node(d.device("a", binding=("Ready", "Failed")), d.device("b")),
        [d.request()],
        ["b"],
    ),
]


@pytest.mark.parametrize(("cluster", "requests", "claim", "expected"), CASES)
def test_a_claim_gets(cluster, requests, claim, expected):
    rig = DeviceRig(*cluster, *asking("p", *requests, **claim)).settle()
    assert rig.devices("p") == expected
    assert rig.node_of("p") == (expected and "n0")
    assert expected or rig.why("p") == ("Unschedulable", CANNOT)


def test_the_allocation_names_the_node_and_carries_tolerations_and_config():
    toleration = m.toleration("broken", effect="NoExecute", seconds=30)
    alternatives = d.request("big", count=2), d.request("small", tolerations=[toleration])
    config = [d.opaque({"for": "all"}), d.opaque({"for": "big"}, "r/big"), d.opaque({"n": 1}, "r")]
    rig = DeviceRig(
        *on_node(d.device("a", taints=[TAINT])),
        d.device_class(config=[d.opaque({"from": "class"})]),
        *asking("p", d.first_available("r", *alternatives), config=config),
    ).settle()
    assert rig.allocation("p") == {
        "devices": {
            "results": [d.result("a", "n0", "r/small", tolerations=[toleration])],
            "config": [
                {"source": "FromClass", **d.opaque({"from": "class"}, "r/small")},
                {"source": "FromClaim", **config[0]},
                {"source": "FromClaim", **config[2]},
            ],
        },
        "nodeSelector": d.node_selector(node="n0"),
    }
    assert rig.consumers("p") == ["p"]
    assert rig.get("ResourceClaim", "p")["metadata"]["finalizers"] == [d.FINALIZER]


@pytest.mark.parametrize(
    ("access", "device", "expected"),
    [
        ({"allNodes": True}, {}, None),
        ({"allNodes": True}, {"bindsToNode": True}, d.node_selector(node="in")),
        ({"nodeSelector": (RACK := d.node_selector(m.expression("rack", "In", "a")))}, {}, RACK),
        ({"perDeviceNodeSelection": True}, {"nodeSelector": RACK}, RACK),
        ({"perDeviceNodeSelection": True}, {"nodeName": "in"}, d.node_selector(node="in")),
    ],
)
def test_an_allocation_is_for_the_nodes_that_reach_its_devices(access, device, expected):
    devices = d.resource_slice(None, d.device("a", **device), pool="fabric", **access)
    nodes = (
        m.node("in", labels={"rack": "a"}),
        m.node("out", cpu=64, unschedulable="allNodes" in access),
    )
    rig = DeviceRig(d.device_class(), *nodes, devices, *asking("p")).settle()
    assert (rig.node_of("p"), rig.allocation("p").get("nodeSelector")) == ("in", expected)


@pytest.mark.parametrize(
    ("capacity", "asked", "consumed"),
    [
        ("10Gi", None, "10Gi"),
        ("10Gi", "1500m", "1500m"),
        (d.policy("10Gi", "1Gi", values=["1Gi", "4Gi"]), None, "1Gi"),
        (d.policy("10Gi", "1Gi", values=["1Gi", "4Gi"]), "2Gi", "4Gi"),
        (d.policy("10Gi", "1Gi", values=["1Gi", "4Gi"]), "5Gi", None),
        (d.policy(100, 10, min=10, step=20, max=60), 1, "10"),
        (d.policy(100, 10, min=10, step=20, max=60), 11, "30"),
        (d.policy(100, 10, min=10, step=20, max=60), 51, None),
    ],
)
def test_a_share_is_rounded_by_the_policy(capacity, asked, consumed):
    request = d.request(capacity=asked and {"bandwidth": asked})
    rig = DeviceRig(*on_node(nic(bandwidth=capacity)), *asking("p", request)).settle()
    results = rig.allocation("p")["devices"]["results"] if rig.node_of("p") else []
    assert [r["consumedCapacity"] for r in results] == [{"bandwidth": consumed}] * bool(consumed)


def test_pods_share_a_device_until_it_is_used_up():
    request = d.request(capacity={"bandwidth": "4G"})
    rig = DeviceRig(*on_node(nic()), *(each for name in "abc" for each in asking(name, request)))
    rig.settle()
    assert [rig.node_of(name) for name in "abc"] == ["n0", "n0", None]
    assert len({rig.allocation(name)["devices"]["results"][0]["shareID"] for name in "ab"}) == 2
    rig.delete(rig.get("Pod", "a"))
    assert rig.settle().node_of("c") == "n0"


def test_admin_access_takes_nothing_from_others():
    rig = DeviceRig(*on_node(*plain("a")), *asking("admin", d.request(adminAccess=True))).settle()
    rig.put(*asking("p"))
    assert rig.settle().devices("p") == rig.devices("admin") == ["a"]


def test_two_drivers_counters_are_separate_although_named_alike():
    def offer(driver):
        devices = (d.device(name, consumes={"set": {"units": 1}}) for name in "ab")
        yield d.resource_slice("n0", *devices, driver=driver, counters={"set": {"units": 2}})
        yield d.device_class(driver, f"device.driver == '{driver}'")

    requests = (d.request(name, count="All", device_class=f"{name}.example") for name in "xy")
    rig = DeviceRig(m.node("n0"), *offer("x.example"), *offer("y.example"), *asking("p", *requests))
    assert rig.settle().devices("p") == ["a", "b", "a", "b"]


def test_a_constraint_holds_between_the_pools_of_a_node():
    def node(name, root):
        yield m.node(name)
        yield d.resource_slice(name, d.device("gpu", {"pci.example/root": "a"}))
        yield d.resource_slice(name, d.device("nic", {"pci.example/root": root}), driver="net")

    claim = asking("p", d.request(count=2), constraints=[d.match("pci.example/root")])
    nodes = (each for i in range(9) for each in node(f"n{i}", "a" if i == 5 else "b"))
    assert DeviceRig(d.device_class(), *nodes, *claim).settle().node_of("p") == "n5"


def test_a_claim_that_is_listed_twice_is_allocated_once():
    pod = m.pod("p", resourceClaims=[{"name": n, "resourceClaimName": "c"} for n in "ab"])
    rig = DeviceRig(*on_node(*plain("a")), d.claim("c"), pod).settle()
    assert (rig.node_of("p"), rig.devices("c"), rig.consumers("c")) == ("n0", ["a"], ["p"])


def test_the_node_with_the_earlier_alternative_wins():
    newer = d.request("new", f"{d.attribute('productName')} == 'H100'")
    request = d.first_available("gpu", newer, d.request("any"))
    cluster = *gpu_nodes(5), d.gpu_slice("n3", product="H100"), *running("r", "n0", "gpu-0")
    assert DeviceRig(*cluster, *asking("p", request)).settle().node_of("p") == "n3"


MISSING = f"{d.attribute('absent')} == 1"


@pytest.mark.parametrize(
    ("more", "request_", "reason", "message"),
    [
        ([], d.request("gpu", "true", MISSING), "SchedulerError",
         "claim default/p: selector #1: CEL runtime error: no such key: absent"),
        ([d.device_class(d.DRIVER, MISSING)], d.request(), "SchedulerError",
         "class gpu.nvidia.com: selector #0: CEL runtime error: no such key: absent"),
        ([], d.request(count=33), "SchedulerError",
         "claim default/p: number of requested devices 33 exceeds the claim limit of 32"),
        ([], d.request(allocationMode="Some"), "SchedulerError",
         "claim default/p: Berth does not evaluate this spec (request gpu has the allocationMode"),
        ([], d.request(fancy=True), "SchedulerError", "unknown field `fancy`"),
        ([], d.request(device_class="nope"), "Unschedulable",
         "0/1 nodes are available: request gpu: device class nope does not exist."),
    ],
)  # fmt: skip
def test_a_claim_that_cannot_be_judged_costs_only_its_own_pod(more, request_, reason, message):
    rig = DeviceRig(*GPUS, *more, *asking("p", request_), m.pod("plain")).settle()
    assert rig.why("p")[0] == reason
    assert message in rig.why("p")[1]
    assert (rig.devices("p"), rig.node_of("plain")) == (None, "n0")


def test_a_selector_that_fails_only_where_the_pod_cannot_go_is_no_error():
    odd = d.resource_slice("n1", d.device("x", {"type": "gpu"}))
    claim = asking("p", d.request("gpu", f"{INDEX} == 0"), nodeSelector={m.HOSTNAME: "n0"})
    assert DeviceRig(*gpu_nodes(2), odd, *claim).settle().node_of("p") == "n0"


def test_a_requests_selector_never_sees_a_device_that_its_class_rejects():
    request = d.request("mig", f"{d.attribute('profile')} == '3g.20gb'", device_class=d.MIG)
    rig = DeviceRig(*GPUS, d.mig_slice("n0"), *asking("p", request)).settle()
    assert rig.devices("p")[0].startswith("gpu-0-3g")


def test_a_search_that_would_not_end_is_cut_short():
    # Thirteen requests, each for another value, of which there are twelve.
    devices = [d.device(f"d{i}", {"slot": i // 2}) for i in range(24)]
    requests = [d.request(f"r{i}") for i in range(13)]
    rig = DeviceRig(*on_node(*devices), *asking("p", *requests, constraints=[d.distinct("slot")]))
    assert "1 timed out trying to allocate devices" in rig.settle().why("p")[1]


def test_a_long_search_takes_turns_with_other_pods_and_keeps_its_work():
    class Slow(DeviceRig):
        """Each look at the clock takes a millisecond."""

        @property
        def now(self):
            self.time += 0.001
            return self.time

        @now.setter
        def now(self, value):
            self.time = value

    pinned = d.request("gpu", f"{d.attribute('uuid')} == 'GPU-n77-3'")
    rig = Slow(*gpu_nodes(80), *asking("p", pinned), m.pod("plain")).settle()
    assert (rig.node_of("plain"), rig.node_of("p")) == (rig.node_of("plain") or "a node", None)
    for _ in range(20):
        rig.settle(0.1)
    assert (rig.node_of("p"), rig.devices("p"), rig.failures) == ("n77", ["gpu-3"], {})
