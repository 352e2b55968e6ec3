"""`berth snapshot` against a real API server."""

import json
import random

import msgspec
import pytest
import yaml
from typer.testing import CliRunner

from scheduler.cli.main import app
from scheduler.cli.sources import open_cluster
from scheduler.manifests.controllers import expand
from scheduler.manifests.files import read_cluster
from scheduler.model import wire
from scheduler.model.pod import PodSpec
from scheduler.plugins.registry import KINDS
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.snapshot.kinds import LISTED
from scheduler.snapshot.objects import Ref
from scheduler.snapshot.view import record_of, records_of
from testkit import manifests as m
from testkit.commands import SECRET, berth, cron_job, daemon_set, with_secrets
from testkit.generate import StatefulWorld, World
from testkit.sender import Sender


def by_key(records):
    return {(type(record), record.key): record for record in records}


def saved(path, *arguments):
    path.write_text(berth("snapshot", *arguments).stdout)
    return path


def known_to(version, changes):
    """Pod-level resources came with 1.32, and resizing is on by default from 1.33."""
    minor = int(version.split(".")[1])
    for change in changes:
        if change.kind == "Pod" and minor < 32:
            change.manifest["spec"].pop("resources", None)
        if change.subresource != "resize" or minor >= 33:
            yield change


@pytest.mark.parametrize("mode", [World, StatefulWorld])
def test_a_snapshot_decodes_to_the_live_objects_records(mode, tmp_path, kubernetes_version):
    # The stateful world states its pods' priorities, and has no controller to lift finalizers.
    lenient = "--disable-admission-plugins=Priority,StorageObjectInUseProtection"
    with ControlPlane(version=kubernetes_version, api_server_flags=[lenient]) as plane:
        world, sender = mode(random.Random(5)), Sender(plane.client)
        changes = world.populate()
        for _ in range(60):
            changes += world.churn() + world.arrival("berth")
        for change in known_to(kubernetes_version, changes):
            sender.send(change)
        live = by_key(
            kind.decode(json.dumps(item).encode())
            for kind in KINDS.values()
            if not kind.optional
            for item in plane.client.list(kind.name, None, fields=kind.field_selector)
        )
        listed = open_cluster(None, plane.kubeconfig, None, None).snapshot
        as_json = saved(tmp_path / "cluster.json", "--kubeconfig", plane.kubeconfig)
    as_yaml = saved(tmp_path / "cluster.yaml", "--cluster", as_json, "-o", "yaml")

    assert len(live) > 120
    assert by_key(records_of(listed)) == live
    assert by_key(records_of(read_cluster([as_json]))) == live
    assert by_key(records_of(read_cluster([as_yaml]))) == live
    assert yaml.safe_load(as_yaml.read_text()) == json.loads(as_json.read_text())


def workloads():
    claim = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    rules = {
        "cpu": "1",
        "gpu": 1,
        "tolerations": [m.toleration("pool", "gpu", "NoExecute", 30)],
        "affinity": m.pod_anti_affinity({"app": "web"}, matchLabelKeys=["track"]),
        "priorityClassName": "high",
    }
    database = m.stateful_set("db", 2, **rules)
    database["spec"]["volumeClaimTemplates"] = [claim]
    agent = daemon_set("agent", hostNetwork=True)
    agent["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": 9100}]
    others = m.deployment("web", 3, **rules), m.job("batch", 2, **rules)
    return [*map(with_secrets, (database, agent, *others)), cron_job("nightly", **rules)]


@pytest.fixture
def busy(cluster):
    cluster.add(m.node("a"), m.priority_class("high", 100), *workloads())
    cluster.add(with_secrets(m.pod("placed", node="a")), with_secrets(m.pod("waiting")))
    secret = {"metadata": {"name": "s"}, "stringData": {SECRET: SECRET}}
    cluster.add({"apiVersion": "v1", "kind": "Secret", **secret})
    return cluster


def test_a_snapshot_holds_nothing_private_and_a_pruned_dump_is_the_same(busy, tmp_path):
    dump = tmp_path / "dump.yaml"
    custom = "PodGroup", "Queue"  # This cluster lacks their CRDs.
    plurals = ",".join(kind.plural for kind in LISTED.values() if kind.name not in custom)
    dump.write_text(
        busy.kubectl("get", f"{plurals},secrets", "-A", "-oyaml", "--show-managed-fields")
    )
    assert SECRET in dump.read_text()

    direct = berth("snapshot", "--kubeconfig", busy.kubeconfig).stdout
    pruned = berth("snapshot", "--cluster", dump).stdout

    for text in (direct, pruned):
        assert SECRET not in text
        assert "managedFields" not in text
    # A Lease is renewed all the time.
    one, other = (
        [i for i in json.loads(t)["items"] if i["kind"] != "Lease"] for t in (direct, pruned)
    )
    assert one == other


def test_workloads_in_a_snapshot_make_the_pods_that_the_live_ones_do(busy, tmp_path):
    def outcome(snapshot, ref):
        expansion = expand(snapshot.get(ref), snapshot)
        claims = [record_of(c) for c in expansion.related if c.kind == "PersistentVolumeClaim"]
        return [PodSpec.of(decode(pod)) for pod in expansion.pods], claims

    def decode(pod):
        return msgspec.convert(pod, wire.Pod)

    live = open_cluster(None, busy.kubeconfig, None, None).snapshot
    stored = read_cluster([saved(tmp_path / "cluster.json", "--kubeconfig", busy.kubeconfig)])

    for kind, name in (
        ("StatefulSet", "db"),
        ("DaemonSet", "agent"),
        ("Job", "batch"),
        ("CronJob", "nightly"),
    ):
        ref = Ref(kind, "default", name)
        assert outcome(live, ref)[0]
        assert outcome(stored, ref) == outcome(live, ref)


def test_a_live_read_keeps_whole_only_what_patches_are_made_from(busy):
    snapshot = open_cluster(None, busy.kubeconfig, None, None).snapshot

    for kind, name in (("Pod", "waiting"), ("Deployment", "web")):
        stored = busy.get(kind, name)
        del stored["metadata"]["managedFields"]
        assert snapshot.get(Ref(kind, "default", name)).load() == stored
    assert SECRET.encode() not in snapshot.get(Ref("Pod", "default", "placed")).data


def test_kubectl_reads_a_snapshot(busy, tmp_path):
    for form in ("json", "yaml"):
        path = saved(tmp_path / form, "--kubeconfig", busy.kubeconfig, "-o", form)
        names = busy.kubectl("label", "--local", "-f", path, "seen=yes", "-oname").split()
        assert {"node/a", "pod/placed", "deployment.apps/web"} <= set(names)


def test_each_command_answers_the_same_from_a_snapshot_as_live(busy, tmp_path):
    note = {"berth/audit-ignore": "too-few-domains"}
    busy.add(m.node("b", gpu=2, taints=[m.taint("pool", "gpu", "NoExecute")]))
    busy.add(m.pod("typo", gpu=1, tolerations=[m.toleration("pool", "gup")]))
    busy.add(
        m.pod(
            "guest",
            node="b",
            tolerations=[m.toleration("late", None, "NoExecute", 9), m.toleration("pool")],
        )
    )
    busy.patch("Deployment", "web", {"metadata": {"annotations": note}})
    path = saved(tmp_path / "cluster.json", "--kubeconfig", busy.kubeconfig)

    for question in (
        ["explain", "typo"],
        ["explain", "statefulset/db"],
        ["simulate", "--taint=b=late=yes:NoExecute"],
        ["audit"],
    ):
        live = CliRunner().invoke(app, [*question, "-ojson", f"--kubeconfig={busy.kubeconfig}"])
        # There the kubeconfig only goes into printed commands.
        printed = [f"--kubeconfig={busy.kubeconfig}"] * (question[0] != "simulate")
        stored = CliRunner().invoke(app, [*question, "-ojson", *printed, f"--cluster={path}"])
        assert live.stdout, (question, live.exception, live.stderr)
        answer = json.loads(stored.stdout)
        if printed:
            assert answer["warnings"].pop(0).startswith("With --cluster, no server is contacted")
        assert answer == json.loads(live.stdout)
