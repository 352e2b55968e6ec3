"""Who is evicted once the cluster is divided between teams."""

import pytest

from testkit import conventions as c
from testkit import manifests as m
from testkit.engine import STRICT
from testkit.queues import EPOCH, Shared, gpu_nodes, queue, quota, timestamp

X, Y = {"pool": "x"}, {"pool": "y"}
POOLS = [*gpu_nodes(1, "x", labels=X), *gpu_nodes(1, "y", labels=Y)]


def on(node_name):
    return {"nodeSelector": {m.HOSTNAME: node_name}}


def claims(shared, number=1, **pod):
    """Return the victims of some pods of the team b."""
    shared.create("b", number, **pod)
    return sorted(shared.settle(3600).victims)


def test_no_gang_is_broken_while_lone_pods_would_do():
    shared = Shared(*gpu_nodes(), queue("a"), queue("b", 8))
    lone = shared.submit("a", gpu=8, priority=9, **on("n0"))
    shared.submit("a", 2, gang=2, gpu=1, **on("n1"))
    assert claims(shared, gpu=8) == lone


def test_the_least_is_evicted():
    shared = Shared(*gpu_nodes(), queue("a"), queue("b", 8))
    small = shared.submit("a", gpu=2, **on("n0"))
    shared.submit("a", gpu=6, **on("n0"))
    shared.submit("a", gpu=8)
    assert claims(shared, gpu=2) == small


@pytest.mark.parametrize("nodes", [("n0", "n1"), ("n0", "n0")])
def test_the_team_with_most_excess_for_its_weight_gives_way(nodes):
    shared = Shared(*gpu_nodes(), queue("a"), queue("b", 8), queue("c", weight=3))
    light = shared.submit("a", 3, **on(nodes[0]))
    shared.submit("c", 5, **on(nodes[1]))
    shared.submit("none", 8)
    assert claims(shared) == light[-1:]


def test_a_victim_is_told_that_it_was_borrowing():
    shared = Shared(*gpu_nodes(1), queue("a", 4), queue("b", 4))
    shared.submit("a", 8)
    claims(shared)
    assert list(shared.orders[0].borrowers.values()) == [
        "it was borrowing: its Queue a used 8 nvidia.com/gpu, with 4 guaranteed"
    ]


@pytest.mark.parametrize(
    "pod",
    [{"gpu": 6}, {"preemptionPolicy": "Never"}, {"gpu": 4, "cpu": "64"}, {"number": 5, "gang": 5}],
    ids=["too large", "may not preempt", "would not fit", "a gang too large"],
)
def test_nobody_is_evicted(pod):
    shared = Shared(*gpu_nodes(1), queue("a", 2), queue("b", 4))
    shared.submit("a", 8, cpu="1")
    assert not claims(shared, priority=1000, **pod)


def test_a_gang_reclaims_for_all_its_members_and_its_launcher_goes_anywhere():
    quotas = [quota({m.GPU: 16, "cpu": 100}, nodes=X)]
    shared = Shared(
        *gpu_nodes(labels=X), m.node("cpu", labels=Y), queue("a"), queue("b", quotas=quotas)
    )
    shared.submit("a", 16)
    member = m.member_of("mpi", 3)
    shared.create("b", gpu=None, cpu="1", nodeSelector=Y, labels=member)
    assert len(claims(shared, 2, gpu=8, cpu="1", labels=member)) == 16
    assert shared.running() == {"b": 3}


def test_a_gang_may_be_entitled_across_two_pools():
    shared = Shared(*POOLS, queue("a"), queue("b", quotas=[quota(2, nodes=X), quota(2, nodes=Y)]))
    shared.submit("a", 16)
    assert len(claims(shared, 4, gang=4)) == 4
    assert shared.running() == {"a": 12, "b": 4}


def test_a_driver_starts_if_its_guarantee_has_its_min_resources():
    shared = Shared(*gpu_nodes(1), queue("a"), queue("b", 4))
    shared.submit("a", 8)
    for name, gpus in (("large", 5), ("small", 4)):
        shared.apply(m.pod_group(name, 1, resources={m.GPU: gpus}, namespace="b"))
        driver = shared.submit("b", gpu=None, labels=m.member_of(name))
        assert shared.nodes_of(driver) == {"n0" if name == "small" else None}
    assert not shared.victims


def test_a_strict_budget_defeats_a_guarantee_until_it_allows_a_disruption():
    shared = Shared(*gpu_nodes(1), queue("a"), queue("b", 4), config=STRICT)
    shared.apply(m.budget("web", {"app": "web"}, 0, namespace="a"))
    shared.submit("a", 8, labels={"app": "web"}, status={"phase": "Running"})
    assert not claims(shared)
    shared.apply(m.budget("web", {"app": "web"}, 1, namespace="a"))
    assert len(shared.settle().victims) == 1


def test_a_stream_of_young_borrowers_cannot_block_a_claim():
    shared = Shared(*gpu_nodes(1), queue("a", minRunSeconds=600), queue("b", 8))
    shared.create("b", gpu=8, **on("later"))
    shared.settle(590).submit("a", 8)
    shared.apply(m.node("n0", cpu="64", gpu=8, labels={m.HOSTNAME: "later"}))
    assert not shared.settle(1).victims
    assert len(shared.settle(1).victims) == 8


def test_an_old_borrower_is_not_shielded():
    shared = Shared(*gpu_nodes(1), queue("a", minRunSeconds=600), queue("b", 8))
    old = shared.submit("a", gpu=4)
    shared.settle(500).submit("a", gpu=4)
    shared.create("b", gpu=4)
    assert not shared.settle(98).victims
    assert shared.settle(2).victims == old


def test_a_claim_wakes_when_a_covered_pod_comes_to_borrow():
    shared = Shared(*gpu_nodes(), queue("a", 8), queue("b", 8))
    low = shared.submit("a", gpu=8, **on("n0"))
    shared.submit("b", **on("n0"))
    shared.submit("a", priority=9, **on("n1"))
    assert shared.victims == low


def test_a_team_starts_no_borrower_while_it_reclaims():
    shared = Shared(*gpu_nodes(), queue("a"), queue("b", 8))
    shared.submit("a", gpu=8, **on("n0"))
    claimant, borrower = shared.submit("b", gpu=8, **on("n0")), shared.submit("b")
    assert shared.nodes_of(borrower) == {None}
    assert (shared.settle().nodes_of(claimant), shared.nodes_of(borrower)) == ({"n0"}, {"n1"})


def test_editing_a_queue_evicts_nobody_until_a_job_claims_the_room():
    shared = Shared(*gpu_nodes(), queue("a", 16), queue("b"))
    shared.submit("a", 16)
    shared.apply(queue("a", 2, 4), queue("b", 14))
    assert not shared.settle(3600).victims
    assert len(claims(shared, 3)) == 3


@pytest.mark.parametrize(("priority", "victims"), [(1000, 2), (2_000_000_000, 8)])
def test_only_a_system_critical_pod_in_no_queue_evicts_covered_jobs(priority, victims):
    shared = Shared(*gpu_nodes(1), queue("a", 6))
    shared.submit("a", 8)
    shared.create("none", 8, priority=priority)
    assert len(shared.settle().victims) == victims


@pytest.mark.parametrize(("priority", "victims"), [(0, 0), (1, 1)])
def test_a_pod_in_no_queue_goes_only_for_its_priority(priority, victims):
    shared = Shared(*gpu_nodes(1), queue("b", 8))
    shared.submit("none", 8)
    assert len(claims(shared, priority=priority)) == victims


@pytest.mark.parametrize("gang", [None, 2])
def test_a_job_evicts_its_team_on_any_node_to_get_under_the_limit(gang):
    shared = Shared(*gpu_nodes(), queue("b", limit=4))
    low = shared.submit("b", 4, **on("n0"))
    assert claims(shared, 2, gang=gang, priority=9, **on("n1")) == low[2:]
    assert shared.running() == {"b": 4}


@pytest.mark.parametrize("gang", [None, 2])
def test_a_job_evicts_its_team_to_become_entitled(gang):
    shared = Shared(*gpu_nodes(), queue("a"), queue("b", 4))
    low = shared.submit("b", 4, **on("n0"))
    borrowers = shared.submit("a", 8, **on("n1"))
    assert claims(shared, 2, gang=gang, priority=9, **on("n1")) == sorted(low[2:] + borrowers[6:])


def test_victims_that_make_room_spare_those_chosen_for_the_limit():
    shared = Shared(*gpu_nodes(), queue("b", limit=10))
    in_the_way = shared.submit("b", gpu=8, **on("n0"))
    shared.submit("b", 2, **on("n1"))
    assert claims(shared, gpu=2, priority=9, **on("n0")) == in_the_way


def test_nobody_goes_for_a_limit_if_the_job_then_has_no_room():
    shared = Shared(*gpu_nodes(), queue("b", limit=4))
    shared.submit("b", 4, **on("n0"))
    shared.submit("none", gpu=8, priority=9)
    assert not claims(shared, priority=9, **on("n1"))


def test_a_job_larger_than_its_guarantee_evicts_its_teams_covered_pods():
    shared = Shared(*gpu_nodes(), queue("b", 8))
    low = shared.submit("b", 16)
    assert claims(shared, 2, gang=2, gpu=8, priority=9) == low


def test_a_borrower_leaves_its_teams_covered_pod_alone_if_that_would_stay_entitled():
    """Each victim would reclaim from the other team's borrower, which would then do the same."""
    shared = Shared(*gpu_nodes(3), queue("a", 4), queue("b", 4))
    for team in "ab":
        shared.submit(team, cpu="64")
    for team in "ab":
        shared.submit(team, gpu=None, cpu="64", priority=9)
    assert not shared.settle(3600).victims


def test_a_borrower_leaves_its_teams_covered_pod_alone_while_another_team_would_reclaim():
    shared = Shared(*gpu_nodes(1), queue("a", 6), queue("b", 6))
    covered, rival = shared.submit("a", gpu=6), shared.submit("b", gpu=6)
    large = [name for team in "ab" for name in shared.submit(team, gpu=8, priority=9)]
    assert not shared.settle(100).victims
    shared.finish(*rival, large[1])
    assert shared.settle().victims == covered


@pytest.mark.parametrize(("guaranteed", "cut"), [(4, True), (8, False)])
def test_a_long_grace_period_keeps_room_only_within_the_guarantee(guaranteed, cut):
    shared = Shared(*gpu_nodes(1), queue("a", guaranteed), queue("b", 4))
    tomorrow = {"deletionTimestamp": timestamp(EPOCH + 86_400)}
    slow = shared.create("a", gpu=8, node="n0", metadata=tomorrow)
    assert claims(shared) == slow * cut


def test_nobody_goes_for_a_member_that_a_lesser_one_would_stand_in_for():
    shared = Shared(m.node("n0", gpu=2), queue("b", 4))
    shared.submit("b", gpu=2, priority=5)
    shared.create("b", labels=m.member_of("g", 1))
    assert not claims(shared, gpu=4, priority=10, labels=m.member_of("g", 1))


def test_a_covered_gang_that_goes_whole_takes_no_member_that_would_borrow():
    shared = Shared(*gpu_nodes(1), queue("a", 4), queue("b", 4))
    for team in "ab":
        pods = [c.in_native_group(m.pod(f"{team}{i}", namespace=team, gpu=4), "g") for i in "01"]
        shared.apply(c.native_group("g", 1, namespace=team, whole=True), *pods)
        shared.settle()
    assert (shared.running(), shared.victims) == ({"a": 1, "b": 1}, [])
    assert shared.reasons() == {"WaitingForQuota": 2}


def test_a_leader_reclaims_though_its_followers_size_is_a_guess():
    shared = Shared(*gpu_nodes(2, labels={"rack": "r0"}), queue("a"), queue("b", 16))
    shared.submit("a", 2, gpu=8)
    lws = "leaderworkerset.sigs.k8s.io/"
    marks = {f"{lws}name": "llm", f"{lws}group-index": "0", f"{lws}worker-index": "0"}
    annotations = {f"{lws}exclusive-topology": "rack", f"{lws}size": "2"}
    leader = {"labels": marks | m.member_of("llm", 2), "metadata": {"annotations": annotations}}
    assert len(claims(shared, gpu=8, **leader)) == 1
    assert shared.running() == {"a": 1, "b": 1}


def test_a_gang_with_tasks_starts_with_the_members_that_it_evicted_for():
    shared = Shared(m.node("n0", cpu="8"), m.node("n1", cpu="8", gpu=4), queue("a", 2))
    shared.submit("a", 2, cpu="1", priority=10)
    low = shared.submit("a", cpu="4")
    large = {"cpu": 4, "gpu": 2, "priority": 10}
    members = [("big", "w", large), ("small", "w", {"cpu": 4, "priority": 5}), ("m", "m", large)]
    pods = [
        c.in_volcano_group(m.pod(n, namespace="a", **own), "g", task) for n, task, own in members
    ]
    shared.apply(c.volcano_group("g", 2, namespace="a", minTaskMember={"m": 1, "w": 1}), *pods)
    assert shared.settle(100).victims == low
    assert shared.nodes_of(["small", "m"]) == {"n0", "n1"}


def test_evictions_are_not_wasted_if_the_claimants_queue_is_deleted_meanwhile():
    shared = Shared(*gpu_nodes(1), queue("a"), queue("b", 4))
    shared.submit("a", 10)
    claimants = shared.submit("b", 4)
    shared.delete(queue("b", 4))
    assert shared.settle().nodes_of(claimants) == {"n0"}
    assert len(shared.victims) == 4
