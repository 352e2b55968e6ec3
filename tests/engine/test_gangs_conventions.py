"""What is particular to Volcano's PodGroup and to Kubernetes' own, for members and victims."""

import pytest

from scheduler.model.groups import FinishedMember
from testkit import conventions as c
from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import nodes, placed, reasons, victims

URGENT = m.pod("urgent", cpu="4", priority=9)
VERSIONS = pytest.mark.parametrize("version", ["v1alpha2", "v1beta1"])


def task(name, count, first=None, **spec):
    """Members of a Volcano group. With `first` they run, from the node of that number on."""
    where = [None if first is None else f"n{first + index}" for index in range(count)]
    pods = (m.pod(f"{name}-{i}", node=where[i], **{"cpu": "4"} | spec) for i in range(count))
    return [c.in_volcano_group(pod, "g", name) for pod in pods]


def native(count, *, running=False, **spec):
    pods = (
        m.pod(f"g-{i}", cpu="4", node=f"n{i}" if running else None, **spec) for i in range(count)
    )
    return [c.in_native_group(pod, "g") for pod in pods]


@pytest.mark.parametrize(
    ("group", "members"),
    [
        (c.volcano_group("g", 3), task("w", 3)),
        (c.native_group("g", 3, version="v1alpha2"), native(3)),
        (c.native_group("g", 3), native(3)),
    ],
    ids=["Volcano", "1.36", "1.37"],
)
def test_members_wait_for_their_own_pod_group_and_start_together(group, members):
    rig = Rig(*nodes(2), *members, m.pod_group("g", 1))
    api = group["apiVersion"].partition("/")[0]
    assert {why for _, why in rig.step()} == {f"gang g: waiting for its PodGroup in {api}."}
    rig.update(group)
    assert set(reasons(rig, after=11).values()) == {"Unschedulable"}
    rig.update(m.node("third"))
    assert len(placed(rig, after=11)) == 3


@pytest.mark.parametrize(
    ("group", "field"),
    [
        (c.volcano_group("g", 1, subGroupPolicy=[{"name": "a"}]), "spec.subGroupPolicy"),
        (c.volcano_group("g", 1, somethingNew={"a": 1}), "spec.somethingNew"),
        (c.volcano_group("g", "two"), "spec.minMember"),
        (c.volcano_group("g", 10_001), "the limit is 10,000"),
        (c.native_group("g", 1, parentCompositePodGroupName="p"), "parentCompositePodGroupName"),
        (c.native_group("g", 1, resourceClaims=[{"name": "c"}]), "spec.resourceClaims"),
        (c.native_group("g", 1, priority=1000), "the priority 1000, and a member has 0"),
        (c.native_group("g", 1, preemptionPolicy="Never"), "preemptionPolicy"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_named(group, field):
    [member] = task("w", 1) if "volcano" in group["apiVersion"] else native(1)
    [(_, message)] = Rig(*nodes(1), group, member).step()
    assert field in message


def test_a_queue_and_a_priority_class_hold_nobody_up_but_are_noted():
    group = c.volcano_group("g", 1, queue="research", priorityClassName="high")
    assert len(placed(Rig(*nodes(1), group, *task("w", 1)))) == 1
    assert [each.split()[0] for each in m.record(group).notices] == [
        "spec.queue",
        "spec.priorityClassName",
    ]
    assert not m.record(c.volcano_group("g", 1, queue="default")).notices


def test_min_resources_in_the_form_of_a_quota_count_as_requests():
    usage = {"count/pods": "3", "pods": "3", "cpu": "12", "requests.cpu": "12", "limits.cpu": "99"}
    rig = Rig(*nodes(2), c.volcano_group("g", 1, minResources=usage), *task("driver", 1))
    assert "less cpu free than its minResources" in rig.step()[0][1]
    rig.update(m.node("third"))
    assert len(placed(rig, after=11)) == 1


def test_a_minimum_on_the_pods_holds_until_volcanos_controller_has_marked_them():
    owner, note = m.owned_by(m.replica_set("web")), {"scheduling.volcano.sh/group-min-member": "3"}
    pods = [c.annotated(m.pod(f"web-{i}", cpu="4", metadata=owner), note) for i in range(3)]
    assert not placed(Rig(*nodes(2), *pods))
    assert len(placed(Rig(*nodes(3), *pods))) == 3


def test_the_form_of_1_35_is_refused_by_name():
    [(_, message)] = Rig(*nodes(1), m.pod("a", workloadRef={"name": "w"})).step()
    assert "spec.workloadRef" in message


def test_a_basic_group_has_no_minimum():
    assert len(placed(Rig(*nodes(2), c.native_group("g", None), *native(3)))) == 2


TASKS = c.volcano_group("g", 3, minTaskMember={"ps": 1, "w": 1})


def test_a_gang_waits_for_each_of_its_tasks():
    rig = Rig(*nodes(3), TASKS, *task("w", 4))
    assert {why for _, why in rig.step()} == {
        "gang g: waiting until its task ps has 1 member with no gate."
    }
    rig.update(*task("ps", 1))
    assert sorted(name[:2] for name in placed(rig, after=11)) == ["ps", "w-", "w-"]


def test_other_members_do_not_stand_in_for_a_task_that_does_not_fit():
    assert not placed(Rig(*nodes(4), TASKS, *task("w", 4), *task("ps", 1, cpu="9")))


def test_whichever_members_fit_make_up_the_rest_of_the_minimum():
    rig = Rig(*nodes(3), TASKS, *task("big", 2, cpu="9"), *task("w", 2), *task("ps", 1))
    assert set(placed(rig)) == {"ps-0", "w-0", "w-1"}


def test_task_minimums_above_the_gangs_own_do_not_count():
    group = c.volcano_group("g", 2, minTaskMember={"ps": 1, "w": 2})
    assert len(placed(Rig(*nodes(2), group, *task("w", 2)))) == 2


def test_a_task_that_has_done_its_part_is_not_waited_for():
    rig = Rig(*nodes(2), TASKS, *task("w", 2))
    rig.engine.update(FinishedMember("done", m.record(*task("ps", 1)).spec.group, succeeded=True))
    assert len(placed(rig)) == 2


def test_the_victim_is_a_member_that_its_task_can_spare():
    rig = Rig(*nodes(4), TASKS, *task("ps", 1, 0), *task("w", 3, 1, priority=1), URGENT)
    assert [name[0] for name in victims(rig)] == ["w"]


def test_a_gang_goes_whole_with_the_last_member_of_a_task():
    only_there = m.pod("urgent", cpu="4", priority=9, nodeSelector={m.HOSTNAME: "n0"})
    assert len(victims(Rig(*nodes(4), TASKS, *task("ps", 1, 0), *task("w", 3, 1), only_there))) == 4


def test_a_gang_that_volcano_runs_goes_whole():
    members = task("w", 3, 0, scheduler="volcano")
    assert len(victims(Rig(*nodes(3), c.volcano_group("g", 3), *members, URGENT))) == 3


@VERSIONS
@pytest.mark.parametrize("scheduler", ["berth", "default-scheduler"])
@pytest.mark.parametrize(("minimum", "whole", "evicted"), [(1, True, 3), (3, False, 1)])
def test_the_disruption_mode_decides_who_goes(version, scheduler, minimum, whole, evicted):
    group = c.native_group("g", minimum, version=version, whole=whole)
    rig = Rig(*nodes(3), group, *native(3, running=True, scheduler=scheduler), URGENT)
    assert len(victims(rig)) == evicted


def test_a_gang_whose_members_go_one_by_one_runs_on_without_its_victim():
    owner = m.owned_by(m.replica_set("web"))
    members = native(3, running=True, metadata=owner)
    rig = Rig(*nodes(3), c.native_group("g", 3), *members, URGENT)
    [name] = victims(rig)
    rig.delete(members[int(name[-1])])
    rig.update(
        c.in_native_group(
            m.pod("again", cpu="4", metadata=owner | {"creationTimestamp": "2030-01-01T00:00:00Z"}),
            "g",
        )
    )
    for pod in (pod for pod in members if pod["metadata"]["name"] != name):
        rig.update(pod | {"status": {"startTime": "2029-01-01T00:00:00Z"}})
    assert list(placed(rig, after=11)) == ["urgent"]
    assert {name for name, _ in rig.step(301) + rig.step(301)} <= {"again"}


def test_a_victim_has_the_priority_of_its_group():
    group = c.native_group("g", 2, priority=100)
    rig = Rig(*nodes(2), *native(2, running=True, scheduler="default-scheduler"), group, URGENT)
    assert not victims(rig)
    rig.delete(group)
    assert victims(rig, after=11)


def test_a_tasks_minimum_is_made_up_of_members_that_fit():
    pods = [c.in_volcano_group(m.pod(f"g{i}", cpu=n), "g", "worker") for i, n in enumerate("811")]
    rig = Rig(m.node("n"), c.volcano_group("g", 2, minTaskMember={"worker": 2}), *pods)
    assert set(placed(rig)) == {"g1", "g2"}


def test_a_hard_topology_with_no_tier_is_named():
    group = m.record(c.volcano_group("g", 2, networkTopology={"mode": "hard"}))
    assert [notice.partition(":")[0] for notice in group.notices] == [
        "spec.networkTopology has no effect"
    ]


WORKLOADS = pytest.mark.parametrize("make", [m.job, m.replica_set, m.stateful_set])
VOLCANO = {"profiles": [{"schedulerName": "volcano"}]}


def workload_and_pods(make, minimum):
    workload = make("w", 2)
    workload["metadata"]["uid"] = "w"
    pods = [m.pod(f"w{i}", scheduler="volcano", metadata=m.owned_by(workload)) for i in range(2)]
    return c.annotated(workload, {"scheduling.volcano.sh/group-min-member": minimum}), pods


@WORKLOADS
def test_pods_wait_for_volcanos_controller_if_their_workload_has_a_minimum(make):
    workload, pods = workload_and_pods(make, "2")
    rig = Rig(m.node("n"), *pods, config=VOLCANO)
    assert not rig.step()
    rig.update(workload)
    assert not rig.step(1)
    assert "Volcano's controller has not put the pod in a PodGroup" in rig.step(11)[0][1]
    rig.update(c.volcano_group("g", 2), c.in_volcano_group(pods[0], "g"))
    assert not placed(rig, after=11)
    rig.update(c.in_volcano_group(pods[1], "g"))
    assert set(placed(rig, after=11)) == {"w0", "w1"}


@WORKLOADS
def test_they_do_not_wait_for_a_minimum_of_one_or_long_for_an_unknown_workload(make):
    workload, pods = workload_and_pods(make, "1")
    assert len(placed(Rig(m.node("n"), workload, *pods, config=VOLCANO))) == 2
    rig = Rig(m.node("n"), *pods, config=VOLCANO)
    assert len(placed(rig) | placed(rig, after=5)) == 2
