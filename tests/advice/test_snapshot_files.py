"""Pruning, and the snapshot as a file that people keep."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from scheduler.cli.sources import open_cluster
from scheduler.manifests.files import read_cluster
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.registry import KINDS
from scheduler.snapshot import export
from scheduler.snapshot.kinds import LISTED, PARTLY_READ
from scheduler.snapshot.pruning import prune
from scheduler.snapshot.view import ClusterView, records_of
from testkit import manifests as m
from testkit.berth import COMMAND
from testkit.commands import berth
from testkit.generate import StatefulWorld, World

#: Written by a release of Berth. Never edit one: add another when the format changes.
KEPT = Path(__file__).with_name("snapshots")


def pruned(manifest):
    return json.loads(prune(manifest["kind"], json.dumps(manifest).encode()))


def written(path, *manifests):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))
    return path


@pytest.mark.parametrize("mode", [World, StatefulWorld])
def test_pruning_changes_no_record(mode):
    world = mode(random.Random(1))
    changes = world.populate()
    for _ in range(500):
        changes += world.churn() + world.arrival("berth")

    for change in changes:
        once = prune(change.kind, json.dumps(change.manifest).encode())
        assert prune(change.kind, once) == once
        if change.kind in KINDS:
            assert KINDS[change.kind].decode(once) == change.record()


@pytest.mark.parametrize("kind", LISTED)
def test_every_kind_that_is_listed_is_pruned(kind):
    annotations = {"berth/note": "kept", "example.com/berth": "x", "berth": "x"}
    metadata = {"name": "a", "annotations": annotations, "managedFields": [{}]}
    kept = {"annotations": {"berth/note": "kept"}}

    assert json.loads(prune(kind, json.dumps({"metadata": metadata, "data": "x"}).encode())) == {
        "apiVersion": LISTED[kind].api_version,
        "kind": LISTED[kind].name,
        "metadata": {"name": "a"} | ({} if kind in PARTLY_READ else kept),
    }


def test_what_only_advice_reads_is_kept():
    taint = m.taint("spot", effect="NoExecute") | {"timeAdded": "2020-01-01T00:00:00Z"}
    ready = {"type": "Ready", "status": "False"}
    status = {"conditions": [{"type": "DiskPressure", "status": "False"}, ready | {"message": "x"}]}
    node = m.node("a", taints=[taint], status=status)
    pod = m.pod(
        "p",
        gpu=1,
        tolerations=[m.toleration("spot", seconds=5)],
        affinity=m.pod_affinity({"app": "a"}, matchLabelKeys=["track"]),
        metadata=m.owned_by(m.replica_set("r"))
        | {"annotations": {"kubernetes.io/config.mirror": "1"}},
    )

    assert pruned(node) == node | {"status": node["status"] | {"conditions": [ready]}}
    assert pruned(pod) == pod
    assert pruned(m.deployment("d", 3, gpu=1)) == m.deployment("d", 3, gpu=1)


@pytest.mark.parametrize("form", [export.as_json, export.as_yaml])
def test_a_cluster_written_by_hand_is_the_same_after_a_snapshot(form, tmp_path):
    words = "y", "N", "on", "1e3", "0o7", "0x1F", "1_0", "007", "null", "2020-01-01", "1.", ""
    labels = {f"k{n}": word for n, word in enumerate(words) if word != "1."}
    notes = {"berth/note": "é 🚢 \x1b[2J \x7f \u2028 \x85 two\nlines \n", "berth/n": "1."}
    node = m.node("a", labels=labels)
    node["metadata"]["annotations"] = notes
    pod = m.pod(
        "p",
        labels={"track": "one"},
        priorityClassName="high",
        affinity=m.pod_anti_affinity({"app": "a"}, matchLabelKeys=["track"]),
    )
    before = read_cluster([written(tmp_path / "before", node, pod, m.priority_class("high", 9))])

    (path := tmp_path / "after").write_text("\n".join(form(export.items_of(before))))
    after = read_cluster([path])

    assert list(records_of(after)) == list(records_of(before))
    assert [n.load()["metadata"]["annotations"] for n in after.of_kind("Node")] == [notes]


@pytest.mark.parametrize("path", sorted(KEPT.iterdir()), ids=lambda path: path.name)
def test_a_snapshot_from_an_earlier_release_still_opens(path):
    source = open_cluster([path], None, None, None)
    view = ClusterView(source.snapshot, source.policy)
    [pod] = view.pending

    assert view.decide(pod).node_name == "gpu-1"
    assert (
        NodeResourcesFit.args_in(source.policy.profile_for("packer")).scoring_strategy.type
        == "MostAllocated"
    )
    assert source.schedulers == {"default-scheduler": True, "packer": True}
    assert source.snapshot.unreadable == {"LimitRange": "forbidden"}


def test_a_file_is_answered_without_the_slow_imports():
    command = [sys.executable, "-X", "importtime", "-m", "scheduler", "explain", "-A", "--cluster"]
    done = subprocess.run([*command, KEPT / "0.1.json"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert "Configuration: Pod kube-system/packer-berth-0" in done.stderr
    assert "numpy" in imported
    assert imported.isdisjoint({"aiohttp", "kopf", "kubernetes", "rich", "prometheus_client"})


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    path = written(tmp_path / "big.json", *(m.node(f"node-{n}") for n in range(2000)))
    command = [*COMMAND, "snapshot", "--cluster", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        noise = [line for line in process.stderr if b" objects" not in line]

    assert (process.returncode, noise) == (141, [])


def test_a_full_disk_is_an_error():
    command = [*COMMAND, "snapshot", "--cluster", KEPT / "0.1.json"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)

    assert done.returncode == 2
    assert done.stderr == "berth: cannot write the output: No space left on device\n"


def test_it_prunes_standard_input():
    done = berth("snapshot", "--cluster", "-", input=(KEPT / "0.1.json").read_text())

    assert "gpu-1" in [item["metadata"]["name"] for item in json.loads(done.stdout)["items"]]
