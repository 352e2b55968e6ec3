"""Where preemption and volumes meet."""

from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.gangs import victims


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


def preempting_for_a_volume(*more):
    """`urgent` has evicted `old`, which is still going. The node has a CPU left for others."""
    claims = v.claim("its"), v.claim("other")
    rig = Rig(m.node("a"), v.storage_class(), v.volume("pv", node="a"), *claims, *more)
    rig.update(m.pod("old", node="a", cpu="2"), v.pod("urgent", "its", cpu="3", priority=9))
    assert ("urgent", {"old"}) in rig.step()
    return rig


def test_a_nomination_keeps_the_volume_that_its_victims_die_for():
    rig = preempting_for_a_volume()
    rig.update(v.pod("small", "other"))
    [(_, message)] = rig.step()
    assert "didn't find available persistent volumes" in message
    rig.delete(m.pod("old", node="a"))
    assert ("urgent", ["a", "pv"]) in rig.step(after=10)


def test_another_pod_gets_another_volume_though_the_kept_one_is_smaller():
    rig = preempting_for_a_volume(v.volume("large", node="a", size="9Gi"))
    rig.update(v.pod("small", "other"))
    assert ("small", ["a", "large"]) in rig.step()


def test_a_volume_is_not_kept_from_a_more_important_pod():
    rig = preempting_for_a_volume()
    rig.update(v.pod("vital", "other", priority=10))
    assert ("vital", ["a", "pv"]) in rig.step()


def test_the_end_of_a_nomination_wakes_the_pods_that_wait_for_its_volume():
    rig = preempting_for_a_volume()
    rig.update(v.pod("small", "other"))
    rig.step()
    rig.delete(v.pod("urgent", "its"))
    assert rig.step(after=10) == [("small", ["a", "pv"])]


def test_each_member_of_a_gang_that_preempts_keeps_a_volume_and_gets_one():
    storage = [each for n in "xyz" for each in (v.claim(n), v.volume(f"pv-{n}", node="a"))][:5]
    old = m.pod("old", node="a", cpu="3")
    rig = Rig(m.node("a"), v.storage_class(), *storage, old)
    rig.update(*(v.pod(n, n, cpu="1", priority=9, labels=m.member_of("g", 2)) for n in "xy"))
    assert victims(rig) == {"old"}
    rig.update(v.pod("z", "z"))
    assert "didn't find available persistent volumes" in dict(rig.step())["z"]
    rig.delete(old)
    written = dict(rig.step(after=10))
    assert {written["x"][1], written["y"][1]} == {"pv-x", "pv-y"}
