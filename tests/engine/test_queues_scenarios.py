"""Ten scenarios of two teams that share two nodes of 8 GPUs. Pods have 1 GPU unless stated."""

import pytest

from scheduler.engine.instructions import Evict
from testkit import manifests as m
from testkit.generate.changes import merged
from testkit.queues import Shared, gpu_nodes, queue, quota


def two_teams(**a):
    return Shared(*gpu_nodes(), queue("a", 8, **a), queue("b", 8))


@pytest.mark.parametrize("priority", [0, 1000], ids=["Q1", "Q2"])
def test_a_team_takes_back_its_guarantee_from_the_youngest_borrowers(priority):
    shared = two_teams()
    borrowed = shared.submit("a", 16, priority=priority)
    shared.create("b", 4)
    shared.settle(3600)
    assert sorted(shared.victims) == borrowed[-4:]
    assert shared.running() == {"a": 12, "b": 4}
    assert sorted(shared.marks) == [f"{name}r" for name in borrowed[-4:]]


def test_q3_a_gang_past_its_guarantee_goes_whole_and_cannot_reclaim():
    shared = two_teams()
    members = shared.submit("a", 16, gang=16)
    shared.create("b")
    shared.settle(3600)
    assert sorted(shared.victims) == members
    assert shared.running() == {"b": 1}


def test_q4_priority_acts_within_a_team():
    shared = two_teams()
    own = shared.submit("a", 8)
    shared.submit("b", 8, priority=-5)
    urgent = shared.create("a", priority=1000)
    shared.settle(3600)
    assert shared.victims == own[-1:]
    assert None not in shared.nodes_of(urgent)


@pytest.mark.parametrize("pace", [1, 100], ids=["young", "old enough to reserve"])
@pytest.mark.parametrize("first", ["a", "b"])
def test_q5_weights_divide_spare_room_without_evictions(first, pace):
    shared = Shared(*gpu_nodes(), queue("a", weight=3), queue("b"))
    for team, pods in ((first, 16), ("b", 40), ("a", 40)):
        shared.submit(team, pods, restartPolicy="Never")
    for turn in range(40):
        shared.settle(pace)
        placed = (name for name in shared.pods if shared.nodes_of([name]) != {None})
        assert turn < 20 or shared.running() == {"a": 12, "b": 4}
        shared.finish(min(placed, key=lambda name: shared.pods[name]["status"]["startTime"]))
    assert not shared.victims


def test_q6_only_the_jobs_under_a_limit_ask_for_nodes():
    shared = Shared(queue("a", limit=8))
    pods = shared.submit("a", 20)
    assert shared.reasons() == {"Unschedulable": 8, "WaitingForQuota": 12}
    assert {shared.marks[name].reason for name in pods[:8]} == {"Unschedulable"}
    assert shared.marks[pods[-1]].message == (
        "no nodes available to schedule pods. queue: a uses 0 of its limit of 8 nvidia.com/gpu, "
        "and this pod needs 1, after the jobs that wait ahead of it."
    )
    shared.apply(queue("a", limit=15))
    assert shared.decide().reasons() == {"Unschedulable": 15, "WaitingForQuota": 5}
    shared.finish(*pods[:2])
    assert shared.decide().reasons() == {"Unschedulable": 15, "WaitingForQuota": 3}


def test_q7_young_borrowers_are_shielded_until_the_claimant_has_waited():
    shared = two_teams(minRunSeconds=600)
    shared.create("a", 16)
    claimants = shared.decide().create("b", 4)
    shared.settle(599)
    assert not shared.victims
    assert "minRunSeconds shields borrowers until" in shared.marks[claimants[0]].message
    shared.settle(1)
    assert shared.running() == {"a": 12, "b": 4}


def test_q8_a_guarantee_is_for_its_pool_and_its_resources():
    pools = [*gpu_nodes(1, "x", labels={"pool": "x"}), *gpu_nodes(1, "y", labels={"pool": "y"})]
    shared = Shared(*pools, queue("a", quotas=[quota(8, nodes={"pool": "x"})]), queue("b"))
    on_x = shared.submit("b", 8, cpu="8", nodeSelector={"pool": "x"})
    shared.submit("b", 8, cpu="8")
    shared.create("a", cpu="1", gpu=None)
    shared.create("a", nodeSelector={"pool": "y"})
    assert not shared.settle(3600).victims
    shared.create("a", 10, cpu="8")
    shared.settle(3600)
    assert sorted(shared.victims) == on_x


@pytest.mark.parametrize("written", range(2, 9))
def test_q9_a_new_leader_finishes_a_reclaim_with_no_more_victims(written):
    shared = two_teams()
    shared.submit("a", 16)
    shared.create("b", 4)
    instructions = shared.engine.step(1)[:written]
    assert any(isinstance(each, Evict) for each in instructions)
    for instruction in instructions:
        shared.carry_out(instruction)
    shared.restart()
    shared.settle(3600)
    assert len(shared.victims) == 4
    assert shared.running() == {"a": 12, "b": 4}


def test_q10_a_gated_pod_in_no_queue_is_untouched_and_then_placed():
    shared = two_teams()
    gated = m.pod("admitted", namespace="kueue", gpu=1, schedulingGates=[{"name": "kueue/admit"}])
    shared.apply(gated)
    assert not shared.settle(3600).marks
    assert not shared.running()
    shared.apply(merged(gated, {"spec": {"schedulingGates": None}}))
    assert shared.decide().running() == {"kueue": 1}
