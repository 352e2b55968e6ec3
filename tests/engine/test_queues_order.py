"""Whose job goes first, and which waiting jobs ask an autoscaler for nodes."""

import pytest

from testkit import manifests as m
from testkit.gangs import holder
from testkit.queues import Shared, gpu_nodes, queue, quota

X, Y = {"pool": "x"}, {"pool": "y"}


def full(*queues, **pod):
    """One node, which pods in no Queue fill, and their names."""
    shared = Shared(*gpu_nodes(1), *queues)
    return shared, shared.submit("none", 8, **{"priority": 5000} | pod)


def takes_the_room(shared, *ending):
    before = set(shared.decide().marks)
    shared.finish(*ending)
    return sorted(before - shared.decide().marks.keys())


def test_an_entitled_job_goes_before_older_and_more_important_borrowers():
    shared, running = full(queue("a", 2), queue("b"))
    shared.submit("b", priority=1000)
    shared.submit("a", gpu=3, priority=9)
    entitled = shared.submit("a")
    assert takes_the_room(shared, *running[:3])[0] == entitled[0]


def test_within_a_team_priority_goes_before_age_and_a_job_that_does_not_fit_is_passed():
    shared, running = full(queue("a"))
    _, _, urgent = (
        shared.submit("a", **pod) for pod in ({"gpu": 8, "priority": 9}, {}, {"priority": 1})
    )
    assert takes_the_room(shared, running[0]) == urgent


def test_backoff_does_not_reorder_woken_jobs():
    shared, running = full(queue("a"))
    old = shared.submit("a")
    for _ in range(5):
        shared.engine.retry_all()
        shared.decide()
    shared.create("a")
    shared.finish(running[0])
    assert shared.decide().nodes_of(old) == {"n0"}


@pytest.mark.parametrize(("priority", "first"), [(1, "none"), (-1, "a")])
def test_a_pod_in_no_queue_meets_teams_by_priority(priority, first):
    shared, running = full(queue("a", 8))
    shared.submit("a", preemptionPolicy="Never")
    shared.submit("none", priority=priority, preemptionPolicy="Never")
    assert [name.split("-")[0] for name in takes_the_room(shared, running[0])] == [first]


def test_a_gangs_spare_members_take_their_turn_with_other_teams():
    shared, running = full(queue("a"), queue("b"))
    shared.submit("a", 8, gang=2)
    shared.submit("b", 8)
    takes_the_room(shared, *running)
    assert shared.running() == {"a": 4, "b": 4}


def test_a_namespace_that_is_held_back_holds_up_no_other_of_its_team():
    shared = Shared(*gpu_nodes(1), queue("a", 8, namespaces=["a", "a2"]), queue("b"))
    shared.engine.hold_back(frozenset(["a"]))
    for namespace in ("a", "a2", "b"):
        shared.submit(namespace)
    assert shared.running() == {"a2": 1, "b": 1}
    shared.engine.hold_back(frozenset())
    assert shared.decide().running()["a"] == 1


def test_a_more_important_job_takes_anothers_place_under_the_limit():
    shared = Shared(queue("a", limit=4))
    first = shared.submit("a", 2, gpu=2)
    urgent = shared.submit("a", gpu=2, priority=9)
    asking = {name for name, mark in shared.marks.items() if mark.reason == "Unschedulable"}
    assert asking == {first[0], *urgent}


def test_a_gang_asks_for_nodes_whole_or_not_at_all():
    shared = Shared(queue("a", limit=8))
    shared.submit("a", 6, gang=6)
    shared.submit("a", 3, gang=3)
    shared.submit("a", 3, gang=1)
    assert shared.reasons() == {"Unschedulable": 8, "WaitingForQuota": 4}


def test_a_limit_on_nodes_that_a_pod_cannot_use_does_not_silence_it():
    nodes = [*gpu_nodes(1, "x", labels=X), m.node("cpu")]
    shared = Shared(*nodes, queue("a", quotas=[quota(limit=16, nodes=X), quota(limit=0)]))
    shared.submit("a", 3, gpu=8)
    assert shared.reasons() == {"Unschedulable": 1, "WaitingForQuota": 1}


def test_a_limit_on_a_pool_that_is_scaled_to_zero_counts():
    shared = Shared(*gpu_nodes(1, "x", labels=X), queue("a", quotas=[quota(limit=0, nodes=Y)]))
    shared.submit("a", gpu=8)
    anywhere, on_x = shared.submit("a"), shared.submit("a", nodeSelector=X)
    reasons = [shared.marks[name].reason for name in (*anywhere, *on_x)]
    assert reasons == ["WaitingForQuota", "Unschedulable"]


@pytest.mark.parametrize("gang", [None, 2])
def test_a_job_past_its_limit_reserves_nothing(gang):
    shared, _ = full(queue("a", limit=1), restartPolicy="Never")
    shared.submit("a", gang or 1, gang=gang, gpu=2)
    assert holder(shared.rig, 400) is None
    shared.apply(queue("a", limit=4))
    assert holder(shared.rig, 20).startswith("a-")


def test_an_entitled_job_takes_the_room_that_a_borrower_has_reserved():
    shared, running = full(queue("a"), queue("b", 1), restartPolicy="Never")
    shared.submit("a", gpu=8, priority=1000)
    assert holder(shared.settle(400).rig).startswith("a-")
    shared.finish(*running[:2])
    shared.submit("b", 2, restartPolicy="Never")
    assert shared.running() == {"none": 6, "b": 1}


@pytest.mark.parametrize(
    ("terms", "pod", "sentence"),
    [
        (
            (4,),
            {},
            "a uses 2 of its guaranteed 4 nvidia.com/gpu, so this pod is within the guarantee.",
        ),
        (
            (4,),
            {"gpu": 3},
            "a uses 2 of its guaranteed 4 nvidia.com/gpu, and this pod needs 3, so it can only "
            "borrow idle room.",
        ),
        (
            (),
            {},
            "a uses 2 nvidia.com/gpu, and no guarantee covers this pod, so it can only borrow idle "
            "room.",
        ),
        ((2, 3), {"gpu": 2}, "a uses 2 of its limit of 3 nvidia.com/gpu, and this pod needs 2."),
    ],
)
def test_a_waiting_pod_says_where_its_team_stands(terms, pod, sentence):
    shared = Shared(*gpu_nodes(1), queue("a", *terms), queue("secret", 6))
    shared.submit("a", 2)
    shared.submit("secret", 6)
    (name,) = shared.submit("a", **pod)
    assert shared.marks[name].message.endswith(f". queue: {sentence}")
    assert "secret" not in shared.marks[name].message


@pytest.mark.parametrize("terms", [(), (8,), (None, 8)], ids=["no quota", "guarantee", "limit"])
def test_room_for_two_pods_does_not_have_a_whole_backlog_tried(terms):
    shared = Shared(*gpu_nodes(1), queue("a", *terms))
    running = shared.submit("a", 8)
    backlog = [name for job in range(50) for name in shared.create("a", labels={"job": str(job)})]
    shared.decide().marks.clear()
    shared.finish(*running[:2])
    assert shared.decide().nodes_of(backlog[:2]) == {"n0"}
    assert len(shared.marks) <= 3


def test_the_team_with_least_excess_is_first_to_reserve():
    shared = Shared(*gpu_nodes(), queue("a"), queue("b"), queue("c"))
    ends = {"restartPolicy": "Never"}
    shared.submit("a", 12, **ends)
    shared.submit("b", 4, **ends)
    first, _, _ = (shared.submit(team, gpu=8, **ends) for team in "cab")
    assert holder(shared.settle(400).rig) == first[0]
    shared.finish(*first)
    assert holder(shared.rig).startswith("b-")


def test_a_gang_wakes_when_its_smaller_members_come_under_the_limit():
    shared = Shared(*gpu_nodes(), queue("a", limit=2))
    running = shared.submit("a", 2)
    for gpus in (4, 1):
        member = shared.submit("a", gpu=gpus, labels=m.member_of("g", 1))
    assert takes_the_room(shared, running[0]) == member


def test_pods_of_one_age_keep_their_order_under_a_limit_that_is_raised():
    shared = Shared(queue("a", limit=1))
    pods = shared.create("a", 4)
    shared.decide().apply(shared.pods[pods[1]] | {"status": {"phase": "Pending"}})
    shared.apply(queue("a", limit=2))
    marks = shared.decide().marks
    assert [name for name in pods if marks[name].reason == "Unschedulable"] == pods[:2]
