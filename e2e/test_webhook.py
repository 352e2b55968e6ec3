"""The admission webhook, reached through its Service with the chart's own certificate."""

import subprocess

import yaml

from e2e.cluster import KUBECONFIG, ORDINARY
from e2e.programs import locate
from e2e.workloads import deployment, pod, running
from testkit.berth import events
from testkit.cluster import eventually
from testkit.webhook import DEFAULT, ROUTE_TO, await_routing, scheduler_of, warnings_in


def warnings(*manifests):
    command = [locate("kubectl"), f"--kubeconfig={KUBECONFIG}", "apply", "--dry-run=server", "-f-"]
    stdin = yaml.safe_dump_all(manifests)
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return warnings_in(done.stderr)


def test_the_webhook_warns_and_routes(cluster, release):
    def label(value):
        cluster.patch("Namespace", "default", {"metadata": {"labels": {ROUTE_TO: value}}})

    release.upgrade(webhook={"enabled": True})
    release.rolled_out()

    workloads = deployment("fits", 1), deployment("untolerated", 1, nodeSelector={"pool": "gpu"})
    found = eventually(lambda: warnings(*workloads))
    assert found.keys() == {"untolerated"}
    assert "taint" in found["untolerated"]
    assert "dedicated" not in found["untolerated"]

    label("berth")
    try:
        await_routing(cluster, "default")
        cluster.add(pod("routed", scheduler=DEFAULT))
        opted_out = pod("opted-out", scheduler=DEFAULT, labels={"berth/route": "false"})
        assert scheduler_of(cluster, opted_out) == DEFAULT
    finally:
        label(None)
    assert running(cluster, "routed") == ORDINARY
    [event] = eventually(lambda: events(cluster, "routed", "Scheduled"))
    assert event["reportingController"] == "berth"
