"""What `berth simulate` prints, and how it exits."""

import json
import subprocess

import pytest

from scheduler.model.errors import UserError
from scheduler.simulate.report import report
from testkit import manifests as m
from testkit.berth import COMMAND
from testkit.simulation import daemon_set, run, running, write

CLUSTER = [
    m.node("a", zone="east", gpu=2),
    m.node("b", zone="west"),
    *running(m.deployment("web", 1, cpu="500m"), "a"),
]


def berth(folder, *arguments, files=()):
    arguments += ("--cluster", write(folder / "cluster.json", CLUSTER))
    arguments += ("-f", write(folder / "files.json", files)) if files else ()
    command = [*COMMAND, "simulate", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def test_json_lists_pods_and_evictions(tmp_path):
    done = berth(tmp_path, "--drain", "a", "-o", "json")
    pod = {"namespace": "default", "name": "web-0"}
    eviction = {"node": "a", "cause": "drain", "afterSeconds": 0, "replaced": True}
    assert json.loads(done.stdout) == {
        "workloads": [],
        "gangs": [],
        "pods": [pod | {"node": "b", "message": ""}],
        "evictions": [pod | eviction | {"violatedBudgets": []}],
        "blocked": [],
        "overQuota": [],
        "warnings": [],
        "notes": [],
    }
    assert done.returncode == 0


def test_text_shows_placements_use_and_reasons(tmp_path):
    done = berth(tmp_path, files=[m.job("train", 3, gpu=1, cpu="1")])
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[0] == "2 of 3 pods placed, 1 Pending."
    assert "Job default/train 2/3 a (2)" in lines
    assert "a east 2 2.5/4 0/16Gi 2/2" in lines
    assert "west 0 0 of 1" in lines
    assert "nvidia.com/gpu 0/2 (0%) 2/2 (100%)" in lines
    assert "2 Insufficient nvidia.com/gpu" in done.stdout
    assert "Configuration: " in done.stderr
    assert done.returncode == 1


def test_bad_input_is_one_line_and_status_2(tmp_path):
    for arguments in ((), ("--drain", "c")):
        done = berth(tmp_path, *arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_text_stays_short_on_a_large_cluster(tmp_path):
    cluster = [m.node(f"node-{i}", zone=f"zone-{i % 3}") for i in range(300)]
    for i in range(50):
        cluster += running(m.deployment(f"old-{i}", 2, cpu="1"), f"node-{i}", f"node-{i + 50}")
    files = [m.deployment(f"new-{i}", 10, requests={f"example.com/r{i}": 1}) for i in range(30)]
    files.append(m.deployment("wide", 300))
    lines = list(report(run(tmp_path, cluster, files, lose=[f"{m.ZONE}=zone-0"])))
    assert len(lines) - len(files) < 80
    assert max(map(len, lines)) <= 100


def test_a_node_written_by_hand_has_room_for_pods_and_a_missing_hostname_is_noted(tmp_path):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}
    node["status"] = {"allocatable": {"cpu": 4}}
    outcome = run(tmp_path, [node], [m.pod("p")])
    assert (outcome.fine, outcome.notes) == (True, [])
    apart = m.deployment("web", 2, affinity=m.pod_anti_affinity({"app": "web"}))
    assert "lack that label" in run(tmp_path, [node], [apart]).notes[0]


def test_daemons_count_towards_the_limit_on_pods(tmp_path):
    with pytest.raises(UserError, match="DaemonSet default/logs: brings the pods to 200,001"):
        run(tmp_path, CLUSTER, [m.deployment("many", 199_999), daemon_set("logs")])


def test_add_nodes_may_be_repeated(tmp_path):
    pairs = "--add-nodes", "1", "--like", "a", "--add-nodes", "2", "--like", "b"
    done = berth(tmp_path, *pairs, "-o", "json", files=[daemon_set("agent")])
    nodes = {pod["node"] for pod in json.loads(done.stdout)["pods"]}
    assert nodes == {"a", "b", "a-new-1", "b-new-1", "b-new-2"}
