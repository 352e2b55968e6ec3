"""Very many volumes, and huge selectors, cost work in proportion to their size at most."""

from random import Random

import pytest

from scheduler.plugins.volumes.free import NO_VOLUME
from scheduler.plugins.volumes.table import VolumeTable
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.gangs import nodes
from testkit.manifests import record
from testkit.work import lines_run

LOCAL = v.storage_class("local")


def lines_of(action, *arguments):
    return lines_run(action, *arguments)[0]


def names(count):
    return [f"c{i}" for i in range(count)]


def a_running_pods_claims_arrive(count):
    rig = Rig(m.node("n"), LOCAL, v.pod("p", *names(count), node="n"))
    return lines_of(rig.update, *(o for name in names(count) for o in v.bound_pair(name)))


def their_class_arrives(count):
    rig = Rig(m.node("n"), *map(v.claim, names(count)), v.pod("p", *names(count), node="n"))
    return lines_of(rig.update, LOCAL)


def pods_on_one_node_share_a_volume(count):
    rig = Rig(m.node("n"), *v.bound_pair("shared"))
    return lines_of(rig.update, *(v.pod(name, "shared", node="n") for name in names(count)))


def claims_choose_among_local_and_shared_volumes(count):
    local = [v.volume(f"local-{name}", node="n0") for name in names(count)]
    shared = [v.volume(f"shared-{name}", size="2Gi") for name in names(count)]
    pod = v.pod("p", *names(count))
    return lines_of(Rig(*nodes(2), LOCAL, *local, *shared, *map(v.claim, names(count)), pod).step)


@pytest.mark.parametrize(
    "work",
    [
        a_running_pods_claims_arrive,
        their_class_arrives,
        pods_on_one_node_share_a_volume,
        claims_choose_among_local_and_shared_volumes,
    ],
)
def test_four_times_as_many_take_about_four_times_the_work(work):
    assert work(240) < 5 * work(60)


def test_a_pod_with_too_many_disks_is_put_to_no_volume_filter():
    def work(count):
        disks = ({"awsElasticBlockStore": {"volumeID": name}} for name in names(count))
        rig, pod = Rig(*nodes(2)), record(v.pod("p", *disks))
        return lines_of(rig.engine.framework_for(pod).filter, pod)

    assert work(3000) == work(300)


def selecting(*expressions):
    return v.claim("data", selector={"matchExpressions": list(expressions)})


@pytest.mark.parametrize(
    ("claim", "excess"),
    [
        (
            selecting(*(m.expression(key, "DoesNotExist") for key in names(5000))),
            "5,000 expressions in its selector, and Berth's limit is 32",
        ),
        (
            selecting(m.expression("disk", "NotIn", *names(5000))),
            "5,000 values in its selector, and Berth's limit is 1,000",
        ),
    ],
    ids=["expressions", "values"],
)
def test_a_claim_with_a_huge_selector_is_refused_by_name(claim, excess):
    ((_, message),) = Rig(*nodes(1), LOCAL, v.volume("disk"), claim, v.pod("p", "data")).step()
    assert f'persistentvolumeclaim "data" has {excess}.' in message


def test_once_bound_such_a_claim_can_be_used():
    claim, volume = v.bound_pair("data")
    claim["spec"]["selector"] = {"matchLabels": dict.fromkeys(names(100), "x")}
    assert Rig(*nodes(1), LOCAL, claim, volume, v.pod("p", "data")).step() == [("p", "n0")]


def test_labels_that_no_volume_has_cost_nothing_for_each_volume():
    def work(volumes):
        claim = selecting(*(m.expression(key, "DoesNotExist") for key in names(30)))
        rig = Rig(*nodes(1), LOCAL, *map(v.volume, names(volumes)), claim)
        pod = record(v.pod("p", "data"))
        return lines_of(rig.engine.framework_for(pod).filter, pod)

    assert work(200) == work(20)


@pytest.mark.parametrize("seed", range(20))
def test_where_places_overlap_each_claim_gets_the_smallest_volume_left_on_each_node(seed):
    dice = Random(seed)
    zones = {f"n{i}": f"z{i % 2}" for i in range(5)}
    places = [{}, *({"zone": z} for z in ("z0", "z1")), *({"node": n} for n in zones)]
    offers = {size: dice.choice(places) for size in dice.sample(range(1, 40), 14)}
    sizes = [dice.randrange(1, 30) for _ in range(8)]
    cluster = Rig(
        *(m.node(name, zone=zone) for name, zone in zones.items()),
        *(v.volume(f"v{size}", size=size, **place) for size, place in offers.items()),
    ).engine.cluster
    free = cluster.table(VolumeTable).free
    dealt = list(free.assign([record(v.claim("c", size=size)) for size in sizes]))
    for name, zone in zones.items():
        left = {s for s, place in offers.items() if place in ({}, {"zone": zone}, {"node": name})}
        for size, slots in zip(sizes, dealt, strict=True):
            expected = min((each for each in left if each >= size), default=None)
            left.discard(expected)
            slot = slots[cluster.nodes.rows[name]]
            assert (None if slot == NO_VOLUME else free.at(slot).size) == expected
