"""Kubernetes' own gangs, on a real API server behind a proxy that poses as 1.36 or 1.37."""

import pytest

from testkit import conventions as c
from testkit import manifests as m
from testkit import native_gangs
from testkit.berth import Berth, bound, events, pending
from testkit.cluster import condition, eventually
from testkit.native_gangs import KIND, storable

CONDITIONS = {"v1alpha2": "PodGroupScheduled", "v1beta1": "PodGroupInitiallyScheduled"}


def member(name, **spec):
    pod = m.pod(name, cpu="1", restartPolicy="Never", **spec)
    return storable(c.in_native_group(pod, name.rpartition("-")[0]))


def await_condition(cluster, name, type_, status, reason):
    def found():
        stored = condition(cluster.get(KIND, name), type_)
        assert (stored.get("status"), stored.get("reason")) == (status, reason)
        return stored

    return eventually(found)


@pytest.mark.parametrize("version", CONDITIONS)
def test_a_groups_conditions_follow_its_gang(cluster, proxy, version):
    def group(name, size, **spec):
        return storable(c.native_group(name, size, version=version, **spec))

    scheduled = CONDITIONS[version]
    native_gangs.serve(proxy, version)
    with native_gangs.installed(cluster):
        cluster.add(m.node("a", cpu="1"), group("g", 2, whole=True), member("g-0"), member("g-1"))
        cluster.add(group("empty", 1), group("theirs", 1))
        cluster.add(member("theirs-0", scheduler="other", nodeSelector={"no": "such"}))
        cluster.add(group("claims", 1, resourceClaims=[{"name": "gpus"}]), member("claims-0"))
        other = {"type": "Other", "status": "True", "reason": "Given", "message": "by another"}
        other["lastTransitionTime"] = "2026-01-01T00:00:00Z"
        cluster.patch_status(KIND, "g", {"conditions": [other]})
        berth = Berth(cluster, kubeconfig=proxy.kubeconfig)

        refused = await_condition(cluster, "claims", scheduled, "False", "SchedulerError")
        assert "spec.resourceClaims" in refused["message"]
        await_condition(cluster, "g", scheduled, "False", "Unschedulable")
        assert not any(cluster.placements().values())
        cluster.add(m.node("b", cpu="1"))
        await_condition(cluster, "g", scheduled, "True", "Scheduled")
        [event] = eventually(lambda: events(cluster, "g", "Scheduled"))
        assert event["regarding"]["apiVersion"] == f"scheduling.k8s.io/{version}"

        cluster.add(m.priority_class("high", 1000))
        cluster.add(m.pod("urgent", cpu="1", priorityClassName="high"))
        await_condition(cluster, "g", "DisruptionTarget", "True", "PreemptionByScheduler")
        eventually(lambda: not {"g-0", "g-1"} & cluster.placements().keys())
        for name in ("g-0", "g-1"):
            cluster.delete("Pod", name, grace=0)
        bound(cluster, "urgent")
        cluster.add(member("g-2"), member("g-3"))
        pending(cluster, "g-3")
        if version == "v1alpha2":
            await_condition(cluster, "g", scheduled, "False", "Unschedulable")
        cluster.delete("Pod", "urgent", grace=0)
        eventually(lambda: not condition(cluster.get(KIND, "g"), "DisruptionTarget"))
        await_condition(cluster, "g", scheduled, "True", "Scheduled")

        # A member that has succeeded still counts.
        cluster.patch_status("Pod", "g-2", {"phase": "Succeeded"})
        cluster.delete("Pod", "g-3", grace=0)
        cluster.add(member("g-4"))
        bound(cluster, "g-4")
        assert condition(cluster.get(KIND, "g"), "Other") == other

    writes = proxy.requests("PATCH", f"/scheduling.k8s.io/{version}/.*/status$")
    assert {request.path.split("/")[-2] for request in writes} == {"g", "claims"}
    states = "".join(
        condition(request.json, scheduled)["status"][0]
        for request in writes
        if "/g/" in request.path and request.status == 200
    )
    assert ("TF" in states) == (version == "v1alpha2")
    assert "ERROR" not in berth.log


def test_a_member_is_told_that_the_api_is_not_served(cluster, proxy):
    proxy.pose_as(37)
    cluster.add(m.node("n"), member("g-0"))
    Berth(cluster, kubeconfig=proxy.kubeconfig)
    message = pending(cluster, "g-0", reason="WaitingForGang")
    assert "serves neither scheduling.k8s.io/v1beta1 nor scheduling.k8s.io/v1alpha2" in message
