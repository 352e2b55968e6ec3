"""PodGroups on a real API server: with and without their CRD, their status, and their events."""

import copy
import itertools
import json

import pytest

from scheduler.cli.sources import open_cluster
from scheduler.manifests.files import read_cluster
from scheduler.model.groups import FinishedMember, GroupKey, PodGroup
from scheduler.snapshot.view import records_of
from testkit import manifests as m
from testkit import pod_groups
from testkit.berth import QUICK_LEASE, Berth, bound, events, pending
from testkit.cluster import eventually
from testkit.commands import berth as command

WAITING = "WaitingForGang"
STATUS_WRITES = "PATCH", "/podgroups/"


@pytest.fixture
def crd(cluster):
    with pod_groups.installed(cluster):
        yield


def members(group, count, **keywords):
    return [m.pod(f"{group}-{n}", labels=m.member_of(group), **keywords) for n in range(count)]


def status(cluster, name, **expected):
    """Wait until the group's status has these fields, and return all of it."""

    def found():
        stored = cluster.get("PodGroup", name).get("status", {})
        assert expected.items() <= stored.items()
        return stored

    return eventually(found)


def complaints(berth):
    return [line for line in berth.log.splitlines() if "WARNING" in line or "ERROR" in line]


def test_the_crd_may_come_and_go_and_members_may_come_before_it(cluster, proxy):
    cluster.add(m.node("n"), m.pod("plain"), *members("g", 2))
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig).ready()
    assert bound(cluster, "plain") == "n"
    assert "the CRD is not installed" in pending(cluster, "g-0", reason=WAITING)
    assert "podgroups" not in berth.log.replace(pending(cluster, "g-0", reason=WAITING), "")

    with pod_groups.installed(cluster):
        eventually(lambda: "Now reading podgroups" in berth.log)
        for name in ("g-0", "g-1"):
            eventually(lambda name=name: "the CRD" not in pending(cluster, name, reason=WAITING))
        cluster.add(m.pod_group("g", 2), m.pod_group("late", 1))
        assert bound(cluster, "g-0") == bound(cluster, "g-1") == "n"

    eventually(lambda: "Doing without podgroups" in berth.log)
    cluster.add(*members("late", 1))
    pending(cluster, "late-0", reason=WAITING)
    assert berth.get("/readyz")[0] == 200
    assert berth.metric("berth_watch_staleness_seconds", resource="podgroups") < 15
    assert berth.metric("scheduler_schedule_attempts_total", result="error") == 0
    assert complaints(berth) == []


def test_it_schedules_without_the_permissions_and_notices_when_they_come(cluster, crd, proxy):
    reading = proxy.answer(403, "GET", "/podgroups", times=None)
    writing = proxy.answer(403, *STATUS_WRITES, times=None)
    cluster.add(m.node("n"), m.pod("plain"), m.pod_group("g", 2), *members("g", 2))
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig).ready()
    assert bound(cluster, "plain") == "n"
    assert "lacks permission" in pending(cluster, "g-0", reason=WAITING)
    assert complaints(berth) == []

    reading.remove()
    assert bound(cluster, "g-0") == bound(cluster, "g-1") == "n"
    eventually(lambda: len(writing.hits) >= 2)
    writing.remove()
    status(cluster, "g", phase="Scheduling")
    assert len(complaints(berth)) == 1


def test_a_broken_api_of_groups_holds_up_no_other_pod(cluster, proxy):
    proxy.answer(500, "GET", "/podgroups", times=None)
    cluster.add(m.node("n"), m.pod("plain"))
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig)
    assert bound(cluster, "plain") == "n"
    assert "The list of podgroups failed" in berth.log


def test_an_unreadable_group_holds_back_its_own_members_alone(cluster):
    lax = copy.deepcopy(pod_groups.CRD)
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema
    with pod_groups.installed(cluster, lax):
        cluster.add(m.pod_group("odd", 1, resources={"memory": "1GB"}), m.pod_group("fine", 1))
        cluster.add(m.node("n"), *members("odd", 1), *members("fine", 1))
        Berth(cluster)
        assert bound(cluster, "fine-0") == "n"
        assert "'1GB' is not a quantity" in pending(cluster, "odd-0", reason=WAITING)


def test_status_and_events_follow_a_gang_through_a_failover(cluster, crd, proxy):
    def set_phase(phase, *names):
        for name in names:
            cluster.patch_status("Pod", name, {"phase": phase})

    first = Berth(cluster, kubeconfig=proxy.kubeconfig, config=QUICK_LEASE).leading()
    Berth(cluster, kubeconfig=proxy.kubeconfig, config=QUICK_LEASE).ready()
    cluster.add(m.pod_group("g", 2), m.node("a", cpu="1"))
    assert "scheduleStartTime" not in status(cluster, "g", phase="Pending")

    cluster.add(*members("g", 2, cpu="1", metadata=m.owned_by(m.job("train"))))
    started = status(cluster, "g", phase="Scheduling", occupiedBy="default/train")
    eventually(lambda: any("cpu" in e["note"] for e in events(cluster, "g", "FailedScheduling")))
    assert first.metric("berth_waiting_gangs", namespace="default") == 1

    cluster.add(m.node("b", cpu="1"))
    eventually(lambda: events(cluster, "g", "Scheduled"))
    assert first.metric("berth_waiting_gangs") == 0
    set_phase("Running", "g-0", "g-1")
    status(cluster, "g", phase="Running", running=2)

    first.process.kill()
    set_phase("Succeeded", "g-0")
    status(cluster, "g", phase="Running", running=1, succeeded=1)
    set_phase("Succeeded", "g-1")
    last = status(cluster, "g", phase="Finished", running=0, succeeded=2, failed=0)

    assert last["scheduleStartTime"] == started["scheduleStartTime"]
    [scheduled] = events(cluster, "g", "Scheduled")
    assert (scheduled["regarding"]["kind"], scheduled.get("series")) == ("PodGroup", None)
    written = [r.json["status"] for r in proxy.requests(*STATUS_WRITES) if r.status == 200]
    assert all(one != following for one, following in itertools.pairwise(written))


def test_other_schedulers_groups_and_those_whose_pods_are_gone_are_left_alone(cluster, crd, proxy):
    cluster.add(*(m.pod_group(name, 1) for name in ("theirs", "unknown", "ended", "ours")))
    cluster.patch_status("PodGroup", "unknown", {"phase": "Running", "running": 1})
    cluster.patch_status("PodGroup", "ended", {"phase": "Finished", "succeeded": 1})
    cluster.add(*members("theirs", 1, scheduler="other"))
    cluster.add(*members("ours", 1, node="n"))
    cluster.patch_status("Pod", "ours-0", {"phase": "Failed"})

    berth = Berth(cluster, kubeconfig=proxy.kubeconfig)
    status(cluster, "ours", phase="Failed", failed=1)

    assert berth.process.stop() == 0
    assert {r.path.split("/")[-2] for r in proxy.requests(*STATUS_WRITES)} == {"ours"}


def test_a_dry_run_writes_nothing(cluster, crd, proxy):
    cluster.add(m.node("n"), m.pod_group("g", 2), m.pod_group("h", 9), *members("g", 2))
    berth = Berth(cluster, "--dry-run", kubeconfig=proxy.kubeconfig).ready()
    eventually(lambda: "Would bind default/g-1 to n" in berth.log)
    cluster.add(*members("h", 1))
    eventually(lambda: berth.metric("berth_waiting_gangs") == 2)
    assert berth.process.stop() == 0
    assert {r.method for r in proxy.requests()} == {"GET", "WATCH"}


def test_advice_reads_groups_and_finished_members_live_and_from_files(cluster, crd, tmp_path):
    def gang_records(snapshot):
        return [r for r in records_of(snapshot) if isinstance(r, PodGroup | FinishedMember)]

    cluster.add(m.pod_group("g", 2, resources={"cpu": 3}, timeout=7))
    done, _, _ = cluster.add(*members("g", 2), m.pod("loner"))
    for name in ("g-0", "loner"):
        cluster.patch_status("Pod", name, {"phase": "Succeeded"})
    snapshot, dump = tmp_path / "snapshot.json", tmp_path / "dump.yaml"
    snapshot.write_text(command("snapshot", "--kubeconfig", cluster.kubeconfig).stdout)
    dump.write_text(cluster.kubectl("get", "pods,podgroups", "-oyaml"))

    live = open_cluster([], cluster.kubeconfig, None, None).snapshot
    group, finished = gang_records(live)

    assert group == PodGroup(
        GroupKey("default", "g", "scheduling.x-k8s.io"), 2, (("cpu", 3000),), 7
    )
    assert (finished.uid, finished.succeeded) == (done["metadata"]["uid"], True)
    assert [pod.name for pod in live.of_kind("Pod")] == ["g-1"]
    for path in (snapshot, dump):
        assert gang_records(read_cluster([path])) == [group, finished]
    assert "loner" not in [i["metadata"]["name"] for i in json.loads(snapshot.read_text())["items"]]


def test_a_groups_status_recovers_once_a_failed_member_is_replaced(cluster, crd):
    first, second, replacement = members("g", 3, node="n", restartPolicy="Never")
    cluster.add(m.pod_group("g", 2), first, second)
    cluster.patch_status("Pod", "g-0", {"phase": "Running"})
    cluster.patch_status("Pod", "g-1", {"phase": "Failed"})
    Berth(cluster)
    status(cluster, "g", phase="Failed", running=1, failed=1)

    cluster.add(replacement)
    cluster.patch_status("Pod", "g-2", {"phase": "Running"})
    status(cluster, "g", phase="Running", running=2, failed=1)


def add_job(cluster, name, size):
    """Return the pods that its controller would make, which need each other and a CPU each."""
    labels = m.member_of("g", size)
    job = m.job(name, size)
    job["spec"]["template"]["metadata"]["labels"] = labels
    spec = {"cpu": "1", "restartPolicy": "Never", "metadata": m.owned_by(*cluster.add(job))}
    return [m.pod(f"{name}-{n}", labels=labels, **spec) for n in range(size)]


def test_jobs_are_gangs_of_their_own_whose_progress_outlasts_their_pods(cluster):
    cluster.add(m.node("n", cpu="4"))
    berth = Berth(cluster).ready()
    cluster.add(*add_job(cluster, "first", 3))
    assert bound(cluster, "first-2") == "n"

    early, retry, _ = add_job(cluster, "second", 3)
    early["spec"]["nodeName"] = "elsewhere"
    cluster.add(early, retry)
    assert "gang g (Job second): waiting until 3" in pending(cluster, "second-1", reason=WAITING)
    eventually(lambda: berth.metric("berth_partly_bound_gangs", namespace="default") == 1)

    cluster.patch_status("Job", "second", {"succeeded": 1})
    assert bound(cluster, "second-1") == "n"
    eventually(lambda: berth.metric("berth_partly_bound_gangs") == 0)


def test_members_with_the_old_labels_count_when_finished_even_if_jobs_cannot_be_read(
    cluster, proxy
):
    proxy.answer(403, "GET", "/jobs", times=None)
    old = "pod-group.scheduling.sigs.k8s.io"
    labels = {f"{old}/name": "g", f"{old}/min-available": "2"}
    cluster.add(m.node("n"), m.pod("last", labels=labels))
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig).ready()
    pending(cluster, "last", reason=WAITING)
    eventually(lambda: berth.metric("berth_waiting_gangs") == 1)

    cluster.add(m.pod("done", labels=labels, restartPolicy="Never", scheduler="other"))
    cluster.patch_status("Pod", "done", {"phase": "Succeeded"})
    assert bound(cluster, "last") == "n"
    assert len(open_cluster([], cluster.kubeconfig, None, None).snapshot.finished_members) == 1
    assert complaints(berth) == []
