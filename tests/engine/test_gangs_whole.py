"""A gang is whole or gone, and a pod is not bound without the one that it must be beside."""

import pytest

from scheduler.engine.instructions import Bind
from scheduler.model.groups import FinishedMember
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.gangs import gang, nodes, placed

MARKED = {"conditions": [{"type": "berth/GangEvicted", "status": "True"}]}
OWNED = m.owned_by(m.stateful_set("train"))
PREEMPTED = {"conditions": [{"type": "DisruptionTarget", "reason": "PreemptionByScheduler"}]}
IGNORED = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
FATAL_EXIT = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
DB = {"app": "db"}


def evicted(rig, after):
    return set().union(*(what for _, what in rig.step(after) if isinstance(what, set)))


def member(name, node=None, minimum=3, **spec):
    return m.pod(name, node=node, gpu=8, labels=m.member_of("g", minimum), **spec)


def at(second):
    return f"1970-01-01T00:00:{second:02}Z"


def test_a_new_leader_finishes_a_gangs_eviction_and_keeps_trying():
    rig = Rig(*nodes(3, gpu=8), member("left", "n0", status=MARKED), member("unmarked", "n1"))
    assert evicted(rig, after=2) == {"left", "unmarked"}
    assert not evicted(rig, after=10)
    rig.delete(member("unmarked"))
    rig.engine.eviction_failed("default/left", "denied")
    assert evicted(rig, after=10) == {"left"}
    rig.delete(member("left"))
    assert rig.engine.seconds_until_due() is None


def test_a_marked_gang_that_lost_nobody_stays():
    rig = Rig(*nodes(3, gpu=8), *(member(f"m{n}", f"n{n}", status=MARKED) for n in range(3)))
    assert not evicted(rig, after=60)


def test_a_gangs_bindings_name_each_other():
    binds = Rig(*nodes(2), *gang("g", 2, 2)).engine.step(1)
    assert [bind.together for bind in binds] == 2 * [("default/g-0", "default/g-1")]


def test_a_start_whose_last_binding_is_always_denied_is_undone():
    rig = Rig(*nodes(3, gpu=8), *(member(f"m{n}", metadata=OWNED) for n in range(3)))
    homes = placed(rig)
    rig.update(*(member(name, homes[name], metadata=OWNED) for name in ("m0", "m1")))
    gone = set()
    while not gone and rig.now < 1000:
        rig.engine.bind_failed("default/m2", "denied")
        gone = evicted(rig, after=10)
    assert (gone, rig.now) == ({"m0", "m1"}, 300)


@pytest.mark.parametrize(
    ("owner", "created", "gone"),
    [
        pytest.param(OWNED, 1, {"first"}, id="never whole"),
        pytest.param({}, 1, set(), id="nothing would replace it"),
        pytest.param(OWNED, 30, set(), id="it has run, and awaits a replacement"),
    ],
)
def test_a_gang_whose_rest_no_longer_fit_is_undone_only_if_nothing_is_lost(owner, created, gone):
    first = member("first", "n0", 2, metadata=owner, status={"startTime": at(5)})
    second = member("second", None, 2, metadata=owner | {"creationTimestamp": at(created)})
    rig = Rig(*nodes(1, gpu=8), first, second)
    assert not evicted(rig, after=40) | evicted(rig, after=299)
    assert evicted(rig, after=1) == gone


@pytest.mark.parametrize(
    ("terms", "undone"),
    [
        ({}, False),
        ({"backoffLimit": 7}, True),
        ({"podFailurePolicy": {"rules": [IGNORED, FATAL_EXIT]}}, True),
        ({"podFailurePolicy": {"rules": [FATAL_EXIT, IGNORED]}}, False),
    ],
)
def test_a_jobs_start_is_undone_only_if_the_job_would_survive_it(terms, undone):
    owner = m.job("train", 8)
    owner["metadata"]["uid"] = "train"
    owner["spec"] |= terms
    homes = [*(f"n{n}" for n in range(7)), None]
    members = [member(f"m-{home}", home, 8, metadata=m.owned_by(owner)) for home in homes]
    rig = Rig(*nodes(7, gpu=8), owner, *members)
    rig.step()
    assert len(evicted(rig, after=300)) == 7 * undone


def running_gang(*others):
    members = [
        member(f"m{n}", f"n{n}", metadata=OWNED, status={"startTime": at(5)}) for n in range(3)
    ]
    rig = Rig(*nodes(3, gpu=8), *members, *others)
    assert not placed(rig, after=10)
    return rig, members


def replacement():
    return member("again", metadata=OWNED | {"creationTimestamp": at(30)})


def test_a_running_gangs_missing_member_goes_before_its_equals():
    rig, members = running_gang(m.pod("older", gpu=8, metadata={"creationTimestamp": at(1)}))
    rig.update(m.node("n2", gpu=8, unschedulable=True))
    rig.delete(members[2])
    rig.update(replacement())
    assert not placed(rig) | placed(rig, after=3600)
    rig.update(m.node("n2", gpu=8))
    assert placed(rig, after=20) == {"again": "n2"}


def test_labels_that_make_a_gang_of_a_running_pod_jump_no_queue():
    older = m.pod("older", gpu=8, metadata={"creationTimestamp": at(1)})
    rig = Rig(*nodes(1, gpu=8), m.pod("running", node="n0", gpu=8), older)
    rig.step(after=5)
    rig.update(
        member("running", "n0", 2), member("new", None, 2, metadata={"creationTimestamp": at(9)})
    )
    rig.step(after=5)
    rig.update(m.node("more", gpu=8))
    assert placed(rig, after=20) == {"older": "more"}


def test_a_lost_members_room_is_kept_for_its_replacement():
    rig, members = running_gang(m.pod("small", gpu=1, namespace="other"))
    rig.delete(members[2])
    assert "is kept for another namespace's gang" in dict(rig.step())["small"]
    rig.update(replacement())
    assert placed(rig, after=10) == {"again": "n2"}
    assert not len(rig.engine.cluster.nominations)


@pytest.mark.parametrize("end", ["time", "the gang goes", "it had succeeded"])
def test_that_room_is_given_up(end):
    rig, members = running_gang(m.pod("small", gpu=1))
    rig.delete(members[2])
    assert not placed(rig, after=299)
    if end == "the gang goes":
        rig.update(
            *(member(f"m{n}", f"n{n}", metadata={"deletionTimestamp": at(59)}) for n in (0, 1))
        )
    elif end == "it had succeeded":
        rig.engine.update(FinishedMember("m2", m.record(members[2]).spec.group, True))
    assert placed(rig, after=end == "time") == {"small": "n2"}


def test_a_gang_that_another_scheduler_has_preempted_in_part_goes_if_it_cannot_be_mended():
    rig, members = running_gang()
    going = OWNED | {"deletionTimestamp": at(20)}
    rig.update(member("m2", "n2", metadata=going, status=PREEMPTED))
    rig.delete(members[2])
    rig.update(m.pod("theirs", node="n2", gpu=1, priority=9, scheduler="other"), replacement())
    assert not evicted(rig, after=30) | evicted(rig, after=299)
    assert evicted(rig, after=1) == {"m0", "m1"}


def test_unlike_members_that_only_just_fit_are_placed():
    sizes = 3 * [4] + 6 * [3] + 9 * [2]
    members = [
        m.pod(f"m{i}", gpu=size, labels=m.member_of("g", 18)) for i, size in enumerate(sizes)
    ]
    assert len(placed(Rig(*nodes(6, gpu=8), *members))) == 18


def web(name="web", **spec):
    return m.pod(name, affinity=m.pod_affinity(DB), **spec)


def test_a_pod_is_bound_only_after_the_pod_that_it_must_be_beside():
    rig = Rig(*nodes(1), m.pod("db", labels=DB), web())
    assert rig.step() == [("db", "n0")]
    rig.engine.bound("default/db", "n0")
    assert rig.step() == [("web", "n0")]


@pytest.mark.parametrize("fate", ["denied", "deleted", "bound elsewhere"])
@pytest.mark.parametrize("followers", [[web()], gang("g", 2, 2, affinity=m.pod_affinity(DB))])
def test_it_is_not_bound_alone(fate, followers):
    rig = Rig(*nodes(1), db := m.pod("db", labels=DB), *followers)
    rig.step()
    if fate == "denied":
        rig.engine.bind_failed("default/db", "denied")
    elif fate == "deleted":
        rig.delete(db)
    else:
        rig.update(m.pod("db", labels=DB, node="unknown"))
    assert not placed(rig)
    assert len(rig.engine.cluster.pods) == (fate == "bound elsewhere")


def test_a_long_chain_of_such_pods_is_forgotten_whole():
    chain = [
        m.pod(
            f"p{n}", labels={"n": str(n)}, affinity=m.pod_affinity({"n": str(n - 1)}) if n else {}
        )
        for n in range(1200)
    ]
    rig = Rig(m.node("n0", pods=2000), *chain)
    assert rig.step() == [("p0", "n0")]
    rig.engine.bind_failed("default/p0", "denied")
    assert not len(rig.engine.cluster.pods)


def test_a_pod_whose_affinity_a_bound_pod_meets_waits_for_no_other():
    rig = Rig(*nodes(1), m.pod("old", node="n0", labels=DB), m.pod("db", labels=DB), web())
    assert list(placed(rig)) == ["db", "web"]


def test_replicas_that_need_only_each_other_do_not_wait_in_turn():
    rig = Rig(*nodes(2), *(web(f"db-{n}", labels=DB) for n in range(3)))
    assert [type(each) for each in rig.engine.step(1)] == 3 * [Bind]


def test_a_new_leader_counts_a_pod_whose_volume_is_being_provisioned():
    def replica(name, second):
        rules = {"labels": DB, "affinity": m.pod_anti_affinity(DB)}
        return v.pod(name, name, metadata={"creationTimestamp": at(second)}, **rules)

    ordered = v.claim("first")
    ordered["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": "roomy"}
    cluster = m.node("roomy", cpu="64"), m.node("tight"), m.pod("x", node="tight", cpu="3")
    storage = v.storage_class(provisioner="example.com/local"), ordered, v.claim("second")
    rig = Rig(*cluster, *storage, replica("second", 1), replica("first", 2))
    assert dict(rig.step()) == {"first": ["roomy"], "second": ["tight", "second"]}
