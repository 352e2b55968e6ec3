"""Packing devices, preempting for them, and holding them for pods that wait."""

from collections import Counter

import pytest

from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from testkit import devices as d
from testkit import manifests as m
from testkit.device_rig import DeviceRig, asking, gpu_nodes, members, running
from testkit.gangs import gang

EIGHT = d.request(count=8)


def gpus(*indexes):
    return [f"gpu-{index}" for index in indexes]


def filled(node, *sizes, priority=0, **fields):
    """Pods NODE-0, NODE-1 and so on, with so many of the node's GPUs each."""
    start = 0
    for number, size in enumerate(sizes):
        devices, start = gpus(*range(start, start + size)), start + size
        yield from running(f"{node}-{number}", node, *devices, priority=priority, **fields)


def mig(profile):
    return d.request("mig", f"{d.attribute('profile')} == '{profile}'", device_class=d.MIG)


def test_small_claims_fill_one_node_before_the_next():
    pods = (each for i in range(12) for each in asking(f"p{i}", d.request(count=1 + i % 2), cpu=1))
    rig = DeviceRig(*gpu_nodes(10), *pods).settle()
    assert len({rig.node_of(f"p{i}") for i in range(12)}) == 3


def test_a_claim_takes_the_gap_that_strands_nothing():
    cluster = *gpu_nodes(3), *filled("n0", 4), *filled("n1", 4, 1), *filled("n2", 4, 4)
    rig = DeviceRig(*cluster, *asking("p", d.request(count=2)))
    assert rig.settle().node_of("p") == "n1"


def test_a_pod_without_devices_keeps_off_the_nodes_that_have_them():
    rig = DeviceRig(*gpu_nodes(3), m.node("small"), *(m.pod(f"p{i}", cpu=1) for i in range(3)))
    assert {rig.settle().node_of(f"p{i}") for i in range(3)} == {"small"}


def test_partitions_fill_one_gpu_before_the_next():
    cluster = *gpu_nodes(3), *(d.mig_slice(f"n{i}", 3) for i in range(3))
    rig = DeviceRig(*cluster, *(each for i in range(8) for each in asking(f"p{i}", mig("1g.5gb"))))
    rig.settle()
    used = Counter((rig.node_of(f"p{i}"), rig.devices(f"p{i}")[0][:5]) for i in range(8))
    assert sorted(used.values()) == [1, 7]
    assert len({node for node, _ in used}) == 1


def test_a_small_partition_goes_where_it_leaves_room_for_large_ones():
    profiles = "1g.5gb", "2g.10gb", "3g.20gb"
    pods = (each for i, profile in enumerate(profiles) for each in asking(f"p{i}", mig(profile)))
    rig = DeviceRig(*gpu_nodes(1), d.mig_slice("n0"), *pods).settle()
    assert all(rig.node_of(f"p{i}") for i in range(3))


def test_the_metrics_count_devices_under_their_extended_resource():
    rig = DeviceRig(*gpu_nodes(3), *filled("n0", 3), m.node("counted", gpu=4)).settle()
    [usage] = next(iter(rig.engine.frameworks)).plugin(AcceleratorPacking).stranding.usage()
    assert (usage.resource, usage.allocatable, usage.free, usage.free_nodes) == (m.GPU, 28, 25, 3)


def test_a_more_important_pod_evicts_as_few_devices_as_it_needs():
    cluster = *gpu_nodes(2), *filled("n0", 8), *filled("n1", 5, 2, 1)
    rig = DeviceRig(*cluster, *asking("p", d.request(count=2), priority=9)).settle()
    assert (rig.victims, rig.node_of("p"), rig.devices("p")) == (["n1-1"], "n1", gpus(5, 6))


def test_the_victims_are_those_that_meet_the_constraint():
    cluster = *gpu_nodes(1), *filled("n0", 3, 1, 1), *running("top", "n0", "gpu-7", priority=99)
    claim = asking("p", d.request(count=4), constraints=[d.match("numa")], priority=9)
    rig = DeviceRig(*cluster, *claim).settle()
    assert (sorted(rig.victims), rig.devices("p")) == (["n0-0", "n0-1"], gpus(0, 1, 2, 3))


def test_all_partitions_go_for_the_whole_gpu():
    small = (each for i in range(3) for each in running(f"s{i}", "n0", f"gpu-0-1g-{i}"))
    rig = DeviceRig(*gpu_nodes(1), d.mig_slice("n0"), *small, *asking("p", priority=9)).settle()
    assert (sorted(rig.victims), rig.devices("p")) == (["s0", "s1", "s2"], ["gpu-0"])


def test_a_shared_claim_needs_all_its_pods_gone():
    def shared_by(*priorities):
        users = [d.pod(f"u{n}", "c", node="n0", priority=n) for n in priorities]
        claim = d.allocated(d.claim("c"), "n0", "gpu-0", pods=users)
        return DeviceRig(*gpu_nodes(1, 1), claim, *users, *asking("p", priority=5)).settle()

    assert sorted(shared_by(1, 2).victims) == ["u1", "u2"]
    assert shared_by(1, 9).victims == []


def test_nobody_is_evicted_for_devices_that_would_not_come_free():
    claim, pod = running("r", "n0", "gpu-0")
    claim["metadata"]["finalizers"] = []
    assert DeviceRig(*gpu_nodes(1, 1), claim, pod, *asking("p", priority=9)).settle().victims == []


def test_a_preemptor_waits_for_the_claim_controller_and_evicts_no_more():
    rig = DeviceRig(
        *gpu_nodes(2), *filled("n0", 8), *filled("n1", 8), *asking("p", EIGHT, priority=9)
    )
    rig.controller_runs = False
    for _ in range(5):
        rig.settle(60)
    assert (len(rig.victims), rig.devices("p"), rig.node_of("p")) == (1, None, None)
    rig.controller_runs = True
    assert rig.settle().node_of("p") == rig.victims[0][:2]


def test_devices_that_come_free_are_held_for_the_preemptor():
    rig = DeviceRig(*gpu_nodes(1), *filled("n0", 2, 4), *asking("p", EIGHT, priority=9))
    rig.settle(writing=False).land()
    rig.put(*asking("small"))
    assert len(rig.settle(writing=False).writes) == 1, "only the other eviction"
    assert (rig.settle().node_of("p"), rig.node_of("small")) == ("n0", None)


def test_two_preemptors_do_not_count_on_the_same_victims():
    four = d.request(count=4)
    preemptors = *asking("a", four, priority=9), *asking("b", four, priority=9)
    rig = DeviceRig(*gpu_nodes(1), *filled("n0", 4, 4), *preemptors).settle(writing=False)
    assert sorted(rig.victims) == ["n0-0", "n0-1"]
    assert rig.settle().node_of("a") == rig.node_of("b") == "n0"


def test_a_pod_preempts_once_a_more_important_one_has_left():
    top = running("top", "n0", *gpus(4, 5, 6, 7), priority=99)
    rig = DeviceRig(*gpu_nodes(1), *filled("n0", 4), *top, *asking("p", EIGHT, priority=9)).settle()
    rig.controller_runs = False
    rig.delete(top[1])
    assert (rig.settle().victims, rig.node_of("p")) == (["n0-0"], None)
    rig.controller_runs = True
    assert rig.settle().node_of("p") == "n0"


def test_an_extended_resource_preempts_a_claim():
    rig = DeviceRig(*gpu_nodes(1), *filled("n0", 6, 2), m.pod("p", gpu=2, priority=9)).settle()
    assert (rig.victims, rig.node_of("p")) == (["n0-1"], "n0")


def test_a_gang_preempts_for_all_its_members_or_for_none():
    cluster = *gpu_nodes(3), *filled("n0", 4, 4), *filled("n1", 8), *filled("n2", 1, priority=99)
    assert DeviceRig(*cluster, *members("g", 3, EIGHT, priority=9)).settle().victims == []
    rig = DeviceRig(*cluster, *members("g", 2, EIGHT, priority=9)).settle().settle(1)
    assert ({rig.node_of("g-0"), rig.node_of("g-1")}, len(rig.victims)) == ({"n0", "n1"}, 3)


def test_a_gang_that_has_waited_long_keeps_the_devices_that_come_free():
    jobs = [each for n in ("n0", "n1") for each in filled(n, 4, 4, restartPolicy="Never")]
    rig = DeviceRig(*gpu_nodes(2), *jobs, *members("g", 2, EIGHT)).settle().settle(601)
    assert "holding n0, n1" in rig.why("g-0")[1]
    for number, job in enumerate(jobs[1::2]):
        rig.delete(job)
        rig.put(*asking(f"small{number}"))
        rig.settle(31)
    assert {rig.node_of("g-0"), rig.node_of("g-1")} == {"n0", "n1"}


def test_a_gang_takes_the_rack_that_has_the_devices_for_it():
    racks = [m.node(f"n{i}", cpu=64, zone=f"z{i // 2}") for i in range(20)]
    busy = (each for i in range(0, 18, 2) for each in filled(f"n{i}", 1))
    rig = DeviceRig(*gpu_nodes(20), *racks, *busy, *members("g", 2, EIGHT)).settle()
    assert {rig.node_of("g-0"), rig.node_of("g-1")} == {"n18", "n19"}


@pytest.mark.parametrize("in_a_gang", [False, True])
def test_a_replacement_evicts_nobody_while_its_predecessors_claim_is_being_freed(in_a_gang):
    old = running("old", "n0", *gpus(*range(8)), priority=9)
    rig = DeviceRig(*gpu_nodes(2), *old, *filled("n1", 8)).settle()
    rig.controller_runs = False
    rig.delete(old[1])
    four = d.request(count=4)
    new = members("g", 2, four, priority=9) if in_a_gang else asking("g-0", four, priority=9)
    rig.put(*new, *asking("small"))
    assert (rig.settle().settle(60).victims, rig.node_of("g-0")) == ([], None)
    rig.controller_runs = True
    assert (rig.settle().settle(1).victims, rig.node_of("g-0")) == ([], "n0")


def test_a_scarce_model_is_kept_for_the_claims_that_select_it():
    newest = d.request("gpu", f"{d.attribute('productName')} == 'H100'")
    rig = DeviceRig(*gpu_nodes(3), d.gpu_slice("n1", product="H100"), *asking("picky", newest))
    rig.settle().put(*asking("any"))
    assert (rig.settle().node_of("picky"), rig.node_of("any") in ("n0", "n2")) == ("n1", True)


def test_a_running_gang_keeps_a_lost_members_devices_for_its_replacement():
    def member(name):
        pod = d.pod(name, templates=["t"], labels=m.member_of("g", 2))
        return d.generated(pod, d.claim_template("t", EIGHT))

    rig = DeviceRig(*gpu_nodes(2), *member("a"), *member("b")).settle()
    rig.delete(rig.get("Pod", "a"))
    rig.deliver()
    rig.put(*asking("small"))
    assert (rig.settle().settle(30).get("ResourceClaim", "a-t"), rig.node_of("small")) == (
        None,
        None,
    )
    rig.put(*member("c"))
    assert (bool(rig.settle().node_of("c")), rig.node_of("small")) == (True, None)


def test_a_victims_replacement_does_not_keep_its_shared_claim_alive():
    claim, victim = running("shared", "n0", "gpu-0")
    rig = DeviceRig(*gpu_nodes(1, 1), claim, victim, *asking("p", priority=9))
    rig.settle(writing=False).put(d.pod("replacement", "shared"))
    assert len(rig.settle(writing=False).settle(6, writing=False).writes) == 1, "the eviction"
    assert "is giving up its devices" in rig.why("replacement")[1]
    assert (rig.settle().node_of("p"), rig.victims) == ("n0", ["shared"])


def test_only_one_of_the_pods_that_share_a_claim_preempts_for_it():
    full = (each for i in range(5) for each in filled(f"n{i}", 1))
    pods = [d.pod(f"p{i}", "c", priority=9) for i in range(5)]
    rig = DeviceRig(*gpu_nodes(5, 1), *full, d.claim("c"), *pods).settle()
    assert [f"{node}-0" for node in {rig.node_of(f"p{i}") for i in range(5)}] == rig.victims


def test_a_gang_that_shares_a_claim_goes_where_all_of_it_fits():
    pods = gang("g", 2, 2, cpu=16, resourceClaims=[{"name": "c", "resourceClaimName": "c"}])
    rig = DeviceRig(*gpu_nodes(2), *filled("n0", 1, cpu=40), d.claim("c"), *pods).settle()
    assert rig.node_of("g-0") == rig.node_of("g-1") == "n1"


def aged(name, node, device, minute):
    return running(name, node, device, status={"startTime": f"2026-01-01T00:{minute:02}:00Z"})


def test_the_gpu_with_the_fewest_partitions_in_use_is_cleared():
    crowds = (aged(f"{g}-{i}", "n0", f"gpu-{g}-1g-{i}", 9) for g in (0, 2) for i in range(7))
    pods = *aged("oldest", "n0", "gpu-1-1g-0", 0), *(each for pair in crowds for each in pair)
    rig = DeviceRig(*gpu_nodes(1), d.mig_slice("n0", 3), *pods, *asking("p", priority=9)).settle()
    assert (rig.victims, rig.devices("p")) == (["oldest"], ["gpu-1"])


def test_the_group_with_the_fewest_devices_in_use_is_cleared():
    pods = (each for i in (3, 5, 6, 7) for each in aged(f"on-{i}", "n0", f"gpu-{i}", i))
    claim = asking("p", d.request(count=4), constraints=[d.match("numa")], priority=9)
    assert DeviceRig(*gpu_nodes(1), *pods, *claim).settle().victims == ["on-3"]


@pytest.mark.parametrize("minutes", [range(7), range(7, 0, -1)])
def test_a_partition_takes_the_place_with_the_fewest_pods(minutes):
    pods = (e for i, at in enumerate(minutes) for e in aged(f"s{i}", "n0", f"gpu-0-1g-{i}", at))
    rig = DeviceRig(
        *gpu_nodes(1), d.mig_slice("n0"), *pods, *asking("p", mig("3g.20gb"), priority=9)
    )
    assert sorted(rig.settle().victims) == ["s4", "s5", "s6"]


def test_a_gang_with_claims_of_its_own_and_a_shared_one_finds_the_node_for_all():
    def with_shared(each):
        entry = {"name": "shared", "resourceClaimName": "shared"}
        each["spec"].get("resourceClaims", []).append(entry)
        return each

    pods = map(with_shared, members("g", 3, d.request(count=2)))
    rig = DeviceRig(*gpu_nodes(2), *filled("n0", 4), d.claim("shared"), *pods).settle()
    assert {rig.node_of(f"g-{i}") for i in range(3)} == {"n1"}
