"""Packing parts a service's replicas, at the least cost in whole nodes."""

from collections import Counter

import pytest

from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import nodes, placed

APP = {"app": "infer"}
OWNERS = [m.replica_set, m.stateful_set, m.replication_controller]
GOING = {"deletionTimestamp": "2030-01-01T00:00:00Z"}


def replicas(count, owner=None, *, name="infer", labels=APP, gpu=1, **spec):
    metadata = owner and m.owned_by(owner)
    return [
        m.pod(f"{name}-{i}", labels=labels, metadata=metadata, gpu=gpu, **spec)
        for i in range(count)
    ]


def shares(rig):
    return sorted(Counter(placed(rig).values()).values())


@pytest.mark.parametrize("kind", OWNERS)
def test_a_controllers_replicas_get_two_nodes_and_no_more(kind):
    owner = kind("infer")
    assert len(shares(Rig(*nodes(5, gpu=4), owner, *replicas(4, owner)))) == 2


def test_so_do_the_pods_of_a_service():
    assert len(shares(Rig(*nodes(5, gpu=4), m.service("infer"), *replicas(4)))) == 2


def test_a_service_is_parted_though_each_of_its_replica_sets_has_one_pod():
    rig = Rig(*nodes(2, gpu=4), m.service("infer"))
    for track in ("stable", "canary"):
        labels = APP | {"track": track}
        owner = m.replica_set(track, labels=labels)
        rig.update(owner, *replicas(1, owner, name=track, labels=labels))
    assert shares(rig) == [1, 1]


def test_a_replica_set_is_parted_though_its_service_is_on_two_nodes_already():
    labels = APP | {"track": "new"}
    owner = m.replica_set("new", labels=labels)
    old = [m.pod(f"old-{node}", node=node, labels=APP, gpu=1) for node in ("n0", "n1")]
    new = replicas(2, owner, labels=labels)
    assert shares(Rig(*nodes(2, gpu=8), m.service("infer"), *old, owner, *new)) == [1, 1]


def test_the_second_replica_takes_a_node_in_use_though_a_whole_one_would_strand_less():
    rig = Rig(
        m.node("first", gpu=8),
        m.node("used", gpu=8),
        m.node("whole", gpu=3),
        m.pod("pair", node="used", gpu=2),
        m.pod("old", node="first", gpu=1, labels=APP),
        m.service("infer"),
        *replicas(1),
    )
    assert placed(rig) == {"infer-0": "used"}


def test_many_services_share_the_same_two_nodes():
    rig = Rig(*nodes(6, gpu=8))
    for name in "abcd":
        rig.update(m.service(name), *replicas(2, name=name, labels={"app": name}))
    assert shares(rig) == [4, 4]


def test_replicas_share_a_node_if_no_other_fits():
    rig = Rig(m.node("a", gpu=4), m.node("b"), m.service("infer"), *replicas(4))
    assert shares(rig) == [4]


@pytest.mark.parametrize("other", [{"node": "n1", "metadata": GOING}, {"node": "deleted"}])
def test_a_replica_that_is_on_its_way_out_does_not_count(other):
    old = m.pod("old", node="n0", gpu=2, labels=APP), m.pod("going", gpu=1, labels=APP, **other)
    assert placed(Rig(*nodes(2, gpu=4), m.service("infer"), *old, *replicas(1))) == {
        "infer-0": "n1"
    }


def test_a_replica_with_no_gpu_goes_beside_gpus_only_to_leave_the_one_ordinary_node():
    pods = replicas(3, gpu=None, cpu=1)
    rig = Rig(m.node("ordinary"), *nodes(2, gpu=4), m.service("infer"), *pods)
    assert [node == "ordinary" for node in placed(rig).values()] == [True, False, True]


def test_replicas_that_ask_to_be_together_are():
    pods = replicas(4, affinity=m.pod_affinity(APP, weight=1))
    assert shares(Rig(*nodes(2, gpu=4), m.service("infer"), *pods)) == [4]


@pytest.mark.parametrize(
    "fields", [{"restartPolicy": "Never"}, {"labels": APP | m.member_of("g", 4)}]
)
def test_jobs_and_gangs_are_packed_though_a_service_selects_them(fields):
    assert shares(Rig(*nodes(2, gpu=4), m.service("infer"), *replicas(4, **fields))) == [4]
