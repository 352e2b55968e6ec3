"""Volcano's PodGroups on a real API server: their status, and whose they are."""

import sys

import pytest

from scheduler.service import running_volcano
from testkit import conventions as c
from testkit import manifests as m
from testkit import pod_groups
from testkit.berth import Berth, bound, events, pending
from testkit.cluster import eventually
from testkit.pod_groups import VOLCANO, VOLCANO_CRD

BOTH_NAMES = {"profiles": [{"schedulerName": "berth"}, {"schedulerName": "volcano"}]}
WRITES = "PATCH", "/podgroups/"
FINISHED_PODS = "/pods.*Unknown"


@pytest.fixture
def crd(cluster):
    with pod_groups.installed(cluster, VOLCANO_CRD):
        yield


def member(name, scheduler="volcano", **spec):
    pod = m.pod(name, scheduler=scheduler, cpu="1", restartPolicy="Never", **spec)
    return c.in_volcano_group(pod, name.rpartition("-")[0])


def status(cluster, name, phase, reason=None, **counts):
    """Wait for the group to have this phase and these counts, and return its one condition."""

    def conditions():
        stored = cluster.get(VOLCANO, name).get("status", {})
        assert ({"phase": phase} | counts).items() <= stored.items()
        assert [each["reason"] for each in stored["conditions"]] == [reason] * bool(reason)
        return stored["conditions"] or [None]

    return eventually(conditions)[0]


def written(proxy):
    return {request.path.rpartition("/")[2] for request in proxy.requests(*WRITES)}


def test_the_status_follows_a_gang_from_before_its_crd_to_after_its_pods(cluster, proxy):
    def set_phase(phase, *names):
        for name in names:
            cluster.patch_status("Pod", name, {"phase": phase})

    cluster.add(m.node("a", cpu="1"), member("early-0"))
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig, config=BOTH_NAMES).ready()
    assert "the CRD is not installed" in pending(cluster, "early-0", reason="WaitingForGang")
    assert proxy.requests(None, FINISHED_PODS) == []

    with pod_groups.installed(cluster, VOLCANO_CRD):
        [created] = cluster.add(c.volcano_group("g", 2) | {"status": {"phase": "Pending"}})
        status(cluster, "g", "Inqueue")
        cluster.add(member("g-0"))
        assert status(cluster, "g", "Inqueue", "NotEnoughTasks")["type"] == "Unschedulable"
        cluster.add(member("g-1"))
        assert "cpu" in status(cluster, "g", "Inqueue", "NotEnoughResources")["message"]
        cluster.add(m.node("b", cpu="1"))
        assert status(cluster, "g", "Running", "Scheduled")["type"] == "Scheduled"
        set_phase("Running", "g-0", "g-1")
        status(cluster, "g", "Running", "Scheduled", running=2)

        set_phase("Failed", "g-1")
        cluster.add(member("g-2", nodeSelector={"no": "such"}))
        status(cluster, "g", "Unknown", "NotEnoughResources", running=1, failed=1)
        cluster.delete("Pod", "g-2")
        # The retry is alone, and starts only because its peer has done its part.
        set_phase("Succeeded", "g-0")
        cluster.add(member("g-3"))
        bound(cluster, "g-3")
        set_phase("Succeeded", "g-3")
        status(cluster, "g", "Completed", "Scheduled", running=0, succeeded=2, failed=1)

        assert cluster.get(VOLCANO, "g")["spec"] == created["spec"]
        assert proxy.requests("WATCH", FINISHED_PODS)
    regarded = {event["regarding"]["apiVersion"] for event in events(cluster, "g", "Scheduled")}
    assert regarded == {"scheduling.volcano.sh/v1beta1"}
    for request in proxy.requests(*WRITES):
        assert (list(request.json), list(request.json["metadata"])) == (
            ["metadata", "status"],
            ["resourceVersion"],
        )
    assert "WARNING" not in berth.log
    assert "ERROR" not in berth.log


def test_a_field_that_berth_cannot_honour_is_named_once_and_before_any_pod(cluster, crd):
    cluster.add(
        c.volcano_group("nested", 2, subGroupPolicy=[{"name": "a"}]),
        c.volcano_group("queued", 2, queue="research"),
    )
    first = Berth(cluster, config=BOTH_NAMES)
    assert "subGroupPolicy" in status(cluster, "nested", "Inqueue", "UnsupportedSpec")["message"]
    status(cluster, "queued", "Inqueue")
    assert first.process.stop() == 0

    second = Berth(cluster, config=BOTH_NAMES)
    eventually(lambda: second.metric("berth_api_writes_total", kind="event") == 2)
    [refused], [ignored] = cluster.events("nested"), cluster.events("queued")
    assert (refused["type"], refused["reason"]) == ("Warning", "UnsupportedSpec")
    assert (ignored["type"], ignored["reason"]) == ("Warning", "IgnoredField")
    assert "spec.subGroupPolicy" in refused["note"]
    assert "spec.queue" in ignored["note"]


def test_a_tier_that_berth_has_no_label_for_is_such_a_field(cluster, crd):
    cluster.add(c.volcano_group("g", 1, networkTopology={"highestTierAllowed": 3}), member("g-0"))
    Berth(cluster, config=BOTH_NAMES)
    assert "the tier 3" in status(cluster, "g", "Inqueue", "UnsupportedSpec")["message"]


def test_without_the_name_volcano_only_groups_of_berths_pods_are_written(cluster, crd, proxy):
    cluster.add(*(c.volcano_group(name, 1) for name in ("empty", "theirs", "ours")))
    cluster.add(m.node("n"), member("theirs-0"), member("ours-0", "berth"))
    # A gang that has no PodGroup, and could have none.
    unmarked = m.pod("loose", cpu="64", metadata=m.owned_by(m.replica_set("r")))
    cluster.add(c.annotated(unmarked, {c.REQUIRED: c.RACK}))
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig)
    status(cluster, "ours", "Running", "Scheduled")
    eventually(lambda: berth.metric("berth_waiting_gangs") == 1)
    assert berth.process.stop() == 0
    assert written(proxy) == {"ours"}
    assert "ERROR" not in berth.log


def volcano_pod(app, namespace):
    return m.pod(app, namespace=namespace, labels={"app": app}, scheduler="other")


def test_a_running_volcano_keeps_its_groups_and_its_pods_until_it_goes(cluster, crd, proxy):
    cluster.add(
        m.namespace("volcano-system"),
        volcano_pod("volcano-controller", "volcano-system"),
        volcano_pod("volcano-scheduler", "default"),  # A tenant's.
        c.volcano_group("before", 1),
        member("before-0"),
    )
    quick = f"import {running_volcano.__name__} as v, runpy; v.LINGER = 0.1; "
    quick += "runpy.run_module('scheduler', run_name='__main__')"
    command = sys.executable, "-c", quick
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig, config=BOTH_NAMES, command=command)
    status(cluster, "before", "Inqueue", "NotEnoughResources")

    cluster.add(volcano_pod("volcano-scheduler", "volcano-system"))
    eventually(lambda: "Volcano runs as volcano-system/volcano-scheduler" in berth.log)
    writes = len(proxy.requests(*WRITES))
    cluster.add(*(c.volcano_group(name, 1, queue="q") for name in ("empty", "theirs", "ours")))
    cluster.add(m.node("n"), member("theirs-0"), member("ours-0", "berth"))
    assert bound(cluster, "ours-0") == "n"
    # Gangs are reported on in the order in which they changed, so the others' turn is over.
    cluster.add(m.pod("last", labels=m.member_of("last", 2)))
    eventually(lambda: berth.metric("berth_waiting_gangs") == 1)
    assert (cluster.node_of("before-0"), cluster.node_of("theirs-0")) == (None, None)
    assert len(proxy.requests(*WRITES)) == writes
    assert cluster.events("ours") == cluster.events("empty") == []

    cluster.delete("Pod", "volcano-scheduler", "volcano-system")
    assert bound(cluster, "before-0") == bound(cluster, "theirs-0") == "n"
    status(cluster, "empty", "Inqueue")
    status(cluster, "ours", "Running", "Scheduled")
    assert berth.log.count("Volcano runs") == berth.log.count("is not taken for it") == 1
