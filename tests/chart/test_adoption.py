"""The values and commands of docs/adoption.md, with the real controllers and kube-scheduler."""

import os
import subprocess

import yaml

from scheduler.sandbox import binaries
from tests.chart.helm import examples, install
from tests.chart.processes import kube_scheduler, start, template
from tests.support import manifests as m
from tests.support.berth import Berth, bound, events, pending
from tests.support.cluster import eventually

LINUX = {"kubernetes.io/os": "linux"}
DEFAULT = "default-scheduler"


def values(heading):
    [example] = examples("adoption.md", "yaml", heading)
    return yaml.safe_load(example)


def shell(cluster, script, directory):
    env = {
        "PATH": f"{binaries.kubectl().parent}{os.pathsep}{os.environ['PATH']}",
        "KUBECONFIG": str(cluster.kubeconfig),
        "HOME": str(directory),
    }
    done = subprocess.run(
        ["sh", "-e", "-c", script],
        cwd=directory, env=env, capture_output=True, text=True, timeout=300, check=False,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return done.stdout


def states(cluster, app):
    """The scheduler and phase of each of a workload's pods."""
    pods = cluster.list("Pod", None, labels=f"app={app}")
    return sorted((pod["spec"]["schedulerName"], pod["status"]["phase"]) for pod in pods)


def test_replicas_take_separate_nodes_the_control_plane_among_them(live_cluster):
    cluster = live_cluster
    taints = [m.taint("node-role.kubernetes.io/control-plane")]
    cluster.add(
        m.node("small", cpu="1", memory="1Gi", labels=LINUX, taints=taints),
        m.node("large", cpu="64", memory="256Gi", labels=LINUX),
    )
    kube_scheduler(cluster, DEFAULT)
    install(cluster)
    eventually(lambda: set(cluster.placements("", "kube-system").values()) == {"small", "large"})


def test_a_pool_keeps_berths_pods_in(cluster):
    pool = values("A pool of its own")
    install(cluster, pool)
    cluster.add(
        m.node("ordinary", cpu="64"),
        m.node("pooled", cpu="1", labels={"pool": "berth"}, taints=[m.taint("pool", "berth")]),
        m.pod("small", cpu="1", **pool["test"]),
        m.pod("large", cpu="2", **pool["test"]),
    )
    start(cluster, template(cluster))
    assert bound(cluster, "small") == "pooled"
    assert "scheduler-enforced node affinity" in pending(cluster, "large")


def test_berth_takes_the_whole_cluster_and_starts_without_its_own_help(live_cluster):
    cluster = live_cluster
    cluster.add(m.node("n", labels=LINUX), m.pod("p", scheduler=DEFAULT))
    kube_scheduler(cluster, "kube-scheduler")
    install(cluster, values("The whole cluster"))
    cluster.kubectl("-n", "kube-system", "rollout", "status", "deployment/berth")
    assert cluster.node_of("p") is None

    start(cluster, cluster.list("Pod", "kube-system")[0])
    [event] = eventually(lambda: events(cluster, "p", "Scheduled"))
    assert event["reportingInstance"].startswith(DEFAULT)


def test_the_way_back_with_berth_dead(live_cluster, tmp_path):
    cluster = live_cluster
    nightly = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": m.job("nightly")["spec"]}}
    agent = m.deployment("agent") | {"kind": "DaemonSet"}
    del agent["spec"]["replicas"]
    cluster.add(
        m.node("n"),
        m.namespace("team"),
        m.deployment("web", 2, namespace="team"),
        m.stateful_set("db", 2),
        agent,
        m.deployment("theirs", scheduler="another"),
        m.pod("settled", labels={"app": "settled"}),
        {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "c"}, "spec": nightly},
    )
    berth = Berth(cluster)
    running, waiting = ("berth", "Running"), ("berth", "Pending")
    eventually(lambda: states(cluster, "web") == states(cluster, "db") == [running] * 2)
    eventually(lambda: states(cluster, "settled") == states(cluster, "agent") == [running])
    assert "Successfully assigned" in shell(
        cluster, examples("adoption.md", "sh", "Moving a team over")[0], tmp_path
    )
    berth.process.kill()

    cluster.delete("Pod", "db-0")
    cluster.patch("Deployment", "web", {"spec": {"replicas": 3}}, "team")
    cluster.add(m.pod("bare", labels={"app": "bare"}), m.job("once"))
    eventually(lambda: states(cluster, "db") == [waiting, running])
    eventually(lambda: states(cluster, "web") == [waiting, running, running])
    eventually(lambda: states(cluster, "once") == [waiting])
    kube_scheduler(cluster, DEFAULT)

    change_templates, replace_pods = examples("adoption.md", "sh", "The way back")
    shell(cluster, change_templates, tmp_path)

    def only_the_job_is_left():
        lines = shell(cluster, replace_pods, tmp_path).splitlines()
        return len(lines) == 1 and "belongs to a Job" in lines[0]

    eventually(only_the_job_is_left, timeout=120)
    for app, replicas in {"web": 3, "db": 2, "agent": 1, "bare": 1}.items():
        moved = [(DEFAULT, "Running")] * replicas
        eventually(lambda app=app, moved=moved: states(cluster, app) == moved)
    job = cluster.get("CronJob", "c")["spec"]["jobTemplate"]["spec"]
    assert job["template"]["spec"]["schedulerName"] == DEFAULT
    assert states(cluster, "settled") == [running]
    assert states(cluster, "theirs") == [("another", "Pending")]
    cluster.delete("CronJob", "c")


def test_kube_scheduler_can_answer_to_berths_name(cluster):
    cluster.add(m.node("n"), m.pod("p"))
    kube_scheduler(cluster, DEFAULT, "berth")
    assert bound(cluster, "p") == "n"
