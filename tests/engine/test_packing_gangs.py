"""The search for an arrangement of a gang's unlike members."""

from collections import Counter
from random import Random

import pytest

from scheduler.engine.gangs.bin_packing import arrange
from scheduler.engine.gangs.layout import Placer, finish
from scheduler.engine.gangs.roles import roles_of
from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import nodes
from testkit.manifests import record


def members(counts, prefix="g", **spec):
    """So many members for each number of GPUs."""
    return [
        m.pod(f"{prefix}{gpu}-{i}", gpu=gpu, **spec) for gpu in counts for i in range(counts[gpu])
    ]


class Case:
    def __init__(self, cluster, manifests):
        self.rig = Rig(*cluster)
        self.pods = {pod.uid: pod for pod in map(record, manifests)}
        self.placer = Placer(self.rig.engine.cluster, self.rig.engine.framework_for, Random(0))
        self.roles = finish(roles_of(self.placer, list(self.pods.values())))

    def work(self, needed=None):
        return arrange(self.placer, self.roles, needed or len(self.pods))

    def placed(self, needed=None):
        """How many members the proposal has. The real filters must agree with all of it."""
        proposal = finish(self.work(needed))
        choose = self.placer.as_in(proposal, self.placer.tightest)
        layout = finish(self.placer.lay_out([self.pods[uid] for uid in proposal], choose))
        assert layout.nodes == proposal
        return len(proposal)


@pytest.mark.parametrize("scale", [1, 3, 40])
def test_unlike_members_fill_every_node_exactly(scale):
    case = Case(nodes(6 * scale, gpu=8), members({4: 3 * scale, 3: 6 * scale, 2: 9 * scale}))
    assert case.placed() == 18 * scale


def test_nothing_is_proposed_where_only_the_sum_fits():
    assert Case(nodes(3, gpu=8), members({5: 3, 4: 1, 2: 2})).placed() == 0


def test_nothing_is_proposed_where_no_node_takes_any_member():
    assert Case(nodes(2), members({1: 1, 2: 1})).placed() == 0


def test_members_past_the_minimum_may_be_left_out():
    case = Case(nodes(6, gpu=8), members({9: 1, 7: 4, 4: 3, 3: 6, 2: 9}))
    assert case.placed(needed=18) >= 18


def test_a_role_keeps_to_the_nodes_that_it_selects():
    cluster = [*nodes(4, gpu=8), *(m.node(f"fast{i}", gpu=8, zone="fast") for i in range(2))]
    picky = members({3: 4}, nodeSelector={m.ZONE: "fast"})
    assert Case(cluster, [*picky, *members({4: 4, 2: 10})]).placed() == 18


APP = {"app": "g"}
ONE_A_NODE = {
    "anti-affinity": {"labels": APP, "affinity": m.pod_anti_affinity(APP)},
    "host port": {
        "initContainers": [m.sidecar(ports=[{"containerPort": 80, "hostPort": 80}])],
    },
}


@pytest.mark.parametrize("rule", ONE_A_NODE)
def test_members_that_cannot_share_a_node_are_kept_apart(rule):
    apart = members({4: 2, 1: 2}, "apart", **ONE_A_NODE[rule])
    assert Case(nodes(4, gpu=8), [*apart, *members({2: 8, 3: 2})]).placed() == 14


def test_room_that_is_kept_for_a_nominated_pod_is_not_proposed():
    case = Case(nodes(7, gpu=8), members({4: 3, 3: 6, 2: 9}))
    case.rig.engine.cluster.nominate(record(m.pod("nominee", gpu=7)), "n3")
    assert case.placed() == 18


def most_that_fit(rooms, needs):
    """By trying every node, and none, for every member."""
    states = {(tuple(rooms), 0)}
    for cpu, gpu in needs:
        states |= {
            (tuple(sorted([*free[:i], (cpus - cpu, gpus - gpu), *free[i + 1 :]])), count + 1)
            for free, count in states
            for i, (cpus, gpus) in enumerate(free)
            if cpu <= cpus and gpu <= gpus
        }
    return max(count for _, count in states)


@pytest.mark.parametrize("seed", range(40))
def test_a_small_gang_is_arranged_whenever_that_is_possible(seed):
    dice = Random(seed)
    rooms = [(dice.randint(6, 12), dice.randint(4, 8)) for _ in range(dice.randint(2, 4))]
    shapes = [(dice.randint(1, 6), dice.randint(0, 5)) for _ in range(dice.randint(2, 5))]
    needs = dice.choices(shapes, k=dice.randint(5, 10))
    case = Case(
        [m.node(f"n{i}", cpu=cpu, gpu=gpu) for i, (cpu, gpu) in enumerate(rooms)],
        [m.pod(f"p{i}", cpu=cpu, gpu=gpu) for i, (cpu, gpu) in enumerate(needs)],
    )
    most = most_that_fit(rooms, needs)
    assert case.placed(needed=most) == most
    assert case.placed(needed=most + 1) == 0


def cut_up(dice, count, size, pieces):
    """The sizes of members that fill `count` nodes of `size` exactly."""
    sizes = Counter()
    while count:
        load = []
        while sum(load) < size:
            load.append(dice.choice(pieces))
        if sum(load) == size:
            sizes.update(load)
            count -= 1
    return sizes


@pytest.mark.parametrize("seed", range(6))
def test_a_large_gang_that_leaves_no_gpu_over_is_arranged(seed):
    sizes = cut_up(Random(seed), 40, 16, [3, 4, 5, 6, 7, 9])
    assert Case(nodes(40, gpu=16), members(sizes)).placed() == sizes.total()


def test_a_search_that_cannot_succeed_ends_after_a_bounded_number_of_steps():
    # Even sizes leave a GPU over on each node, which no sum shows.
    sizes = cut_up(Random(0), 30, 32, [4, 6, 8, 10, 12, 14]) + Counter({2: 1})
    case = Case(nodes(30, gpu=33), members(sizes))
    assert 1000 < sum(1 for _ in case.work()) < 4100 + 16 * sizes.total()


def test_nodes_may_come_and_go_at_any_pause():
    def changed_after(pauses):
        case = Case([m.node("early", gpu=8), *nodes(6, gpu=8)], members({4: 3, 3: 6, 2: 9}))
        work = case.work()
        for _ in range(pauses):
            next(work)
        case.rig.delete(m.node("early"))
        case.rig.update(*(m.node(f"no-gpus-{i}") for i in range(70)))  # One takes the freed row.
        return finish(work)

    for pauses in range(12):
        proposal = changed_after(pauses)
        assert len(proposal) == 18
        assert not any(name.startswith("no-gpus") for name in proposal.values())
