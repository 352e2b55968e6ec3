"""How namespaces share the engine's time."""

from itertools import count
from random import Random

import pytest

from scheduler.engine.engine import Engine
from scheduler.engine.instructions import Bind
from scheduler.engine.queue.fairness import FairHeap, TimeShares
from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import placed


def flood(number, **spec):
    return [m.pod(f"flood-{i}", namespace="noisy", **spec) for i in range(number)]


def seconds_until_bound(name, *manifests):
    """On a clock that moves on by 5 ms whenever the engine looks at it."""
    ticks, rig = count(), Rig()
    rig.engine = Engine(rig.configuration, lambda: next(ticks) * 0.005, Random(0))
    rig.update(*manifests)
    started = next(ticks)
    while not any(isinstance(i, Bind) and i.pod.name == name for i in rig.engine.step(0)):
        pass
    return (next(ticks) - started) * 0.005


def test_a_flood_of_pods_delays_its_equals_in_other_namespaces_only_briefly():
    assert seconds_until_bound("mine", m.node("n", pods=999), *flood(900), m.pod("mine")) < 3


def test_a_flood_of_important_pods_that_never_fit_delays_the_others_only_briefly():
    hopeless = flood(900, cpu="64", priority=100)
    assert seconds_until_bound("mine", m.node("n"), *hopeless, m.pod("mine")) < 5


def test_important_pods_that_get_placed_keep_their_place():
    important = flood(500, priority=100)
    assert seconds_until_bound("mine", m.node("n", pods=999), *important, m.pod("mine")) > 10


def test_a_namespace_that_is_held_back_holds_up_no_other():
    rig = Rig(m.node("n"), *flood(1, priority=100), m.pod("mine"))
    rig.engine.hold_back(frozenset(["noisy"]))
    assert rig.step() == [("mine", "n")]
    assert rig.engine.seconds_until_due() is None
    rig.engine.hold_back(frozenset())
    assert rig.step() == [("flood-0", "n")]


@pytest.mark.parametrize("seed", range(5))
def test_namespaces_within_their_share_keep_the_order_of_one_heap(seed):
    random, shares, ranks = Random(seed), TimeShares(), {}
    heap = FairHeap(shares)
    for serial in range(1000):
        item = random.randrange(40)
        if random.random() < 0.5:
            ranks[item] = random.randrange(3), serial
            heap.push(item, str(item % 5), ranks[item])
        else:
            ranks.pop(item, None)
            heap.discard(item)
        shares.hold_back(held := frozenset(random.sample("01234", random.randrange(3))))
        free = [each for each in ranks if str(each % 5) not in held]
        assert heap.first(0.0) == min(free, key=ranks.get, default=None)
        assert heap.ready == bool(free)


def test_a_namespace_whose_bindings_hang_does_not_hand_the_room_from_pod_to_pod():
    rig = Rig(m.node("n", gpu=8), *flood(5, gpu=8), m.pod("mine", gpu=1))
    [first] = placed(rig)
    rig.now += 10
    rig.engine.bind_failed(f"noisy/{first}", "the webhook timed out")
    assert list(placed(rig)) == ["mine"]
