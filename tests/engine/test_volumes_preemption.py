"""Where preemption and volumes meet."""

from tests.support import manifests as m
from tests.support import volumes as v
from tests.support.engine import Rig


def test_a_nomination_ends_with_the_preemptors_claim():
    storage = v.volume("pv", node="a"), v.claim("data")
    rig = Rig(m.node("a"), v.storage_class(), *storage, m.pod("x", node="a", cpu="1"))
    rig.update(v.pod("urgent", "data", cpu="4", priority=9), m.pod("small", cpu="1"))
    assert ("urgent", {"x"}) in rig.step()
    rig.delete(*storage)
    assert ("small", "a") in rig.step()


def test_a_victim_that_waits_for_its_volume_goes_back_to_the_queue_unharmed():
    rig = Rig(m.node("a"), v.storage_class("csi", v.DRIVER), v.claim("data", "csi"))
    rig.update(v.pod("low", "data", cpu="4"))
    assert rig.step() == [("low", ["a", "data"])]
    rig.update(m.pod("urgent", cpu="4", priority=9))
    assert rig.step()[1:] == [("low", "preempted while it waited for its volumes"), ("urgent", "a")]


def test_nodes_where_a_shared_volume_would_stay_attached_do_not_hide_the_one_that_works():
    rig = Rig(v.storage_class(), *v.bound_pair("shared", modes=("ReadWriteMany",)))
    for n in range(40):
        rig.update(m.node(f"n{n}"), v.csi_node(f"n{n}", 1))
        rig.update(*(v.pod(f"p{n}-{p}", "shared", node=f"n{n}", priority=p) for p in (0, 99)))
    rig.update(m.node("good"), v.csi_node("good", 1), *v.bound_pair("old"), *v.bound_pair("new"))
    rig.update(v.pod("victim", "old", node="good", priority=5), v.pod("urgent", "new", priority=9))
    assert rig.step()[-1] == ("urgent", {"victim"})
