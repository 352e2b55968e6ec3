"""From the choice of a node until the pod's claims are bound, with events in every order."""

import math
from itertools import count

import pytest

from scheduler.engine.instructions import SCHEDULER_ERROR
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig

CLASSES = v.storage_class("local"), v.storage_class("csi", v.DRIVER)
NO_VOLUME = "0/1 nodes are available: 1 node(s) didn't find available persistent volumes to bind."
_versions = count(1)


def newer(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"resourceVersion": str(next(_versions))}}


def given_to(claim, volume="1"):
    ref = {"namespace": "default", "name": claim, "uid": f"default/{claim}"}
    return newer(v.volume(volume, node="a", claimRef=ref))


def static_rig():
    rig = Rig(m.node("a"), *CLASSES, v.volume("1", node="a"), v.claim("d"), v.claim("e"))
    rig.update(v.pod("p", "d", cpu="3"))
    [order] = rig.engine.step(math.inf)
    [rig.patch] = order.patches
    rig.write = rig.patch.edited
    return rig


def provisioning_rig(config=None):
    rig = Rig(m.node("a"), *CLASSES, v.claim("d", "csi"), v.pod("p", "d", cpu="3"), config=config)
    assert rig.step() == [("p", ["a", "d"])]
    rig.update(newer(v.claim("d", "csi", node="a")))
    assert rig.step() == []
    return rig


def test_the_volume_gets_its_claim_first_and_the_pod_binds_once_the_claim_is_bound():
    rig = static_rig()
    assert (rig.write.name, rig.write.claim_ref.uid) == ("1", "default/d")
    assert rig.write.bound_by_controller
    rig.update(given_to("d"))
    assert rig.step() == []
    rig.update(newer(v.claim("d", volume="1")))
    assert rig.engine.seconds_until_due() == 0
    assert rig.step() == [("p", "a")]


def test_the_pod_waits_for_a_provisioned_volume_that_trails_its_claim():
    rig = provisioning_rig()
    rig.update(newer(v.claim("d", "csi", node="a", volume="new")))
    assert rig.step() == []
    rig.update(given_to("d", "new"))
    assert rig.step() == [("p", "a")]


def test_a_waiting_pod_holds_its_room_and_blocks_no_other():
    rig = provisioning_rig()
    rig.update(m.pod("big", cpu="2"), m.pod("small", cpu="1"))
    assert rig.step() == [("big", "0/1 nodes are available: 1 Insufficient cpu."), ("small", "a")]


def test_a_step_down_need_not_wait_for_volumes():
    assert not provisioning_rig().engine.has_unconfirmed_writes


def test_the_smallest_volume_that_will_do_is_chosen():
    volumes = [v.volume(size, size=size) for size in ("9Gi", "1Gi", "3Gi", "4Gi")]
    rig = Rig(m.node("a"), *CLASSES, *volumes, v.claim("d", size="2Gi"), v.pod("p", "d"))
    assert rig.step() == [("p", ["a", "3Gi"])]


def test_two_pods_never_get_the_same_volume():
    rig = static_rig()
    rig.update(v.pod("q", "e"))
    assert rig.step() == [("q", NO_VOLUME)]


@pytest.mark.parametrize("storage_class", ["local", "csi"])
def test_pods_that_share_an_unbound_claim_go_to_one_node_on_one_write(storage_class):
    nodes = [each for name in "abcd" for each in (m.node(name), v.volume(name, node=name))]
    rig = Rig(*nodes, *CLASSES, v.claim("d", storage_class), v.pod("p", "d"), v.pod("q", "d"))
    (_, [node, _]), second = rig.step()
    assert second == ("q", [node])
    rig.update(newer(v.claim("d", storage_class, volume=node)))
    assert rig.step() == [("p", node), ("q", node)]


def test_a_reservation_outlives_its_pod_until_the_write_is_refused():
    rig = static_rig()
    rig.delete(m.pod("p"))
    rig.update(v.pod("q", "e"))
    assert rig.step() == [("q", NO_VOLUME)]
    rig.engine.patch_refused(rig.patch, "forbidden")
    assert rig.step() == [("q", ["a", "1"])]


def test_a_write_that_an_unrelated_update_overtook_is_made_again_before_anyone_else_chooses():
    rig = static_rig()
    relabelled = newer(v.volume("1", node="a", labels={"rack": "7"}))
    rig.update(v.pod("q", "e", priority=0), relabelled)
    order, refusal = rig.engine.step(math.inf)
    assert order.patches[0].resource_version == relabelled["metadata"]["resourceVersion"]
    assert (order.then.pod.name, refusal.message) == ("p", NO_VOLUME)

    rig.engine.patch_refused(rig.patch, "a late answer to the first write")
    assert rig.step() == []


def test_a_volume_that_a_user_set_aside_is_not_marked_as_the_controllers():
    rig = Rig(m.node("a"), *CLASSES, v.volume("1", claim="d"), v.claim("d"), v.pod("p", "d"))
    [order] = rig.engine.step(math.inf)
    [write] = (patch.edited for patch in order.patches)
    assert (write.claim_ref.uid, write.bound_by_controller) == ("default/d", False)


SETBACKS = {
    'provisioning failed for persistentvolumeclaim "d" on node a': (
        provisioning_rig,
        lambda rig: rig.update(newer(v.claim("d", "csi"))),
    ),
    'persistentvolumeclaim "d" was given to another node': (
        provisioning_rig,
        lambda rig: rig.update(newer(v.claim("d", "csi", node="b"))),
    ),
    'node a cannot reach persistentvolume "pv-d" of persistentvolumeclaim "d"': (
        provisioning_rig,
        lambda rig: rig.update(*v.bound_pair("d", node="b")),
    ),
    'persistentvolumeclaim "d" was deleted': (
        provisioning_rig,
        lambda rig: rig.delete(v.claim("d")),
    ),
    'timed out after 600 s: persistentvolumeclaim "d" is still not bound': (
        provisioning_rig,
        lambda rig: setattr(rig, "now", 600),
    ),
    'persistentvolume "1" is no longer available for persistentvolumeclaim "d"': (
        static_rig,
        lambda rig: rig.update(given_to("e")),
    ),
    'cannot update persistentvolume "1": forbidden': (
        static_rig,
        lambda rig: rig.engine.patch_refused(rig.patch, "forbidden"),
    ),
}


@pytest.mark.parametrize("why", SETBACKS)
def test_a_setback_frees_the_room_and_the_pod_is_tried_again(why):
    make_rig, setback = SETBACKS[why]
    rig = make_rig()
    rig.update(m.pod("next", cpu="3"))
    rig.step()
    setback(rig)
    failure, bind = rig.engine.step(math.inf)
    assert (failure.reason, failure.message) == (SCHEDULER_ERROR, f"binding volumes: {why}")
    assert (bind.pod.name, bind.node_name) == ("next", "a")
    assert [name for name, _ in rig.step(after=1)] == ["p"]


def test_a_deleted_node_ends_the_wait():
    rig = static_rig()
    rig.delete(m.node("a"))
    assert rig.step() == [("p", "binding volumes: node a was deleted")]


def test_a_failure_is_seen_even_if_the_annotation_came_and_went_between_two_steps():
    rig = Rig(m.node("a"), *CLASSES, v.claim("d", "csi"), v.pod("p", "d"))
    rig.step()
    rig.update(newer(v.claim("d", "csi", node="a")), newer(v.claim("d", "csi")))
    [(_, message)] = rig.step()
    assert "provisioning failed" in message


def test_the_timeout_is_the_profiles_and_is_all_that_the_engine_wakes_for():
    args = {"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 30}}
    rig = provisioning_rig({"profiles": [{"pluginConfig": [args]}]})
    assert rig.engine.seconds_until_due() == 30
    assert rig.step(after=29) == []
    [(_, message)] = rig.step(after=1)
    assert "timed out after 30 s" in message


def test_a_lost_lease_drops_the_reservations():
    rig = static_rig()
    rig.engine.forget_assumptions()
    rig.delete(m.pod("p"))
    rig.update(v.pod("q", "e"))
    assert rig.step() == [("q", ["a", "1"])]


def test_a_new_leader_picks_up_half_bound_claims_without_writing_again():
    half_bound = v.claim("d"), given_to("d"), v.claim("e", "csi", node="a")
    rig = Rig(m.node("a"), m.node("b"), v.volume("2"), *CLASSES, *half_bound, v.pod("p", "d", "e"))
    assert rig.step() == [("p", ["a"])]
    rig.update(v.claim("d", volume="1"), *v.bound_pair("e"))
    assert rig.step() == [("p", "a")]


def test_with_volume_binding_disabled_claims_are_left_alone():
    plugins = {"multiPoint": {"disabled": [{"name": "VolumeBinding"}]}}
    config = {"profiles": [{"plugins": plugins}]}
    rig = Rig(m.node("a"), *CLASSES, v.claim("d"), v.pod("p", "d"), config=config)
    assert rig.step() == [("p", "a")]
