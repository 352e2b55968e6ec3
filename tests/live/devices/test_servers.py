"""Dynamic Resource Allocation on API servers that lack it, forbid it, fall silent or are newer."""

import re
import sys
from contextlib import closing
from functools import partial

from scheduler.sandbox.control_plane import ControlPlane
from testkit import devices as d
from testkit import manifests as m
from testkit import volumes as v
from testkit.berth import Berth, bound, pending
from testkit.cluster import Cluster, condition, eventually
from testkit.device_rig import asking
from testkit.proxy import Proxy
from tests.live.devices.claims import attaching_slice, devices, report

GROUP = "/apis/resource.k8s.io/"
#: `berth`, but quick to give up on a watch, and never starting without an answer for each kind.
IMPATIENT = (
    sys.executable,
    "-c",
    """
import runpy
from scheduler.kube.watch import reflector
from scheduler.plugins.dynamic_resources import demand
from scheduler.service import scheduler
reflector.WATCH_SECONDS, reflector.STALE_AFTER, reflector.LOOK_AGAIN = 1, 2.0, 0.2
demand.PATIENCE, scheduler.OPTIONAL_TIMEOUT = 0.2, 3600
runpy.run_module("scheduler", run_name="__main__")
""",
)


def nomination(cluster, pod):
    return cluster.get("Pod", pod)["status"].get("nominatedNodeName")


def test_without_the_api_group_berth_waits_for_nothing_and_says_nothing(cluster, proxy):
    proxy.answer(404, None, GROUP, times=None)
    cluster.add(m.node("n", gpu=1), m.pod("p", gpu=1))
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig, command=IMPATIENT)
    assert bound(cluster, "p") == "n"
    assert not re.search("resource|device|WARNING", berth.log, re.IGNORECASE)
    assert {each.method for each in proxy.requests(None, GROUP)} == {"GET"}


def test_only_pods_with_claims_wait_while_claims_are_forbidden_or_their_watch_is_stale(
    cluster, proxy
):
    cluster.add(*d.nvidia_classes(), m.node("n"), d.gpu_slice("n"), *asking("p"), m.pod("plain"))
    with proxy.answer(403, None, GROUP, times=None):
        berth = Berth(cluster, kubeconfig=proxy.kubeconfig, command=IMPATIENT).ready()
        assert bound(cluster, "plain") == "n"
        assert pending(cluster, "p", reason="SchedulerError").startswith(
            "resourceclaims are not listed (Berth lacks permission to list and watch them)"
        )
    assert bound(cluster, "p") == "n"

    with proxy.silence_watches("/resourceclaims"):
        staleness = partial(berth.metric, "berth_watch_staleness_seconds")
        eventually(lambda: staleness(resource="resourceclaims") > 2)
        cluster.add(*asking("q"), d.pod("sharer", "p"), m.pod("later"))
        assert bound(cluster, "later") == "n"
        for pod in ("q", "sharer"):
            assert "resourceclaims are not listed" in pending(cluster, pod, reason="SchedulerError")
        assert berth.get("/readyz")[0] == 200
    proxy.expire_watches("/resourceclaims")
    assert bound(cluster, "q") == bound(cluster, "sharer") == "n"


def test_on_1_37_taint_rules_are_in_v1_and_a_pod_that_waits_is_nominated(cluster, proxy):
    proxy.pose_as(37)
    proxy.move(f"{GROUP}v1alpha3/devicetaintrules", f"{GROUP}v1/devicetaintrules")
    cluster.add(m.node("n"), m.node("worn"), *d.nvidia_classes(), d.gpu_slice("worn"))
    cluster.add(d.taint_rule("worn", m.taint("worn"), pool="worn"), attaching_slice("n"))
    cluster.add(v.storage_class("csi", v.DRIVER), v.claim("data", "csi"))
    cluster.add(*asking("devices"), v.pod("volumes", "data", nodeSelector={m.HOSTNAME: "n"}))
    Berth(cluster, kubeconfig=proxy.kubeconfig)

    for pod in ("devices", "volumes"):
        assert eventually(lambda pod=pod: nomination(cluster, pod)) == "n"
        assert not condition(cluster.get("Pod", pod), "PodScheduled")
    assert proxy.requests("WATCH", f"{GROUP}v1/devicetaintrules")

    cluster.patch("Node", "n", {"spec": {"unschedulable": True}})
    report(cluster, "devices", "Failed")
    failed = {"metadata": {"annotations": {v.SELECTED_NODE: None}}}
    cluster.patch("PersistentVolumeClaim", "data", failed)
    eventually(lambda: not nomination(cluster, "devices") and not nomination(cluster, "volumes"))

    cluster.patch("Node", "n", {"spec": {"unschedulable": False}})
    eventually(lambda: nomination(cluster, "devices") and devices(cluster, "devices"))
    report(cluster, "devices", "Attached")
    assert bound(cluster, "devices") == "n"


def test_without_its_gate_an_extended_resource_gets_no_binding_and_keeps_no_claim(
    kubernetes_version,
):
    with (
        ControlPlane(version=kubernetes_version, dra_gates=False) as plane,
        closing(Cluster(plane)) as cluster,
        Proxy(plane) as proxy,
    ):
        cluster.add(*d.nvidia_classes(), m.node("n"), d.gpu_slice("n", 1))
        cluster.add(m.pod("p", requests={d.CLASS_RESOURCE + d.DRIVER: 1}))
        Berth(cluster, kubeconfig=proxy.kubeconfig)
        assert "dropped the change" in pending(cluster, "p", reason="SchedulerError")
        eventually(lambda: not cluster.list("ResourceClaim"))
        assert not proxy.requests("POST", "/binding$")

        cluster.add(*asking("named"))
        assert bound(cluster, "named") == "n"
