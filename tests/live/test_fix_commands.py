"""Every form of command that `berth explain` prints, run by a shell under the real controllers."""

import json
import subprocess
from collections import Counter
from typing import NamedTuple

import pytest
import yaml

from scheduler.kube.client.errors import ApiError
from testkit import manifests as m
from testkit import pod_groups
from testkit.berth import COMMAND, Berth
from testkit.cluster import condition, eventually
from testkit.commands import cron_job, daemon_set
from tests.live.test_gang_advice import environment

WEB = {"app": "web"}
TYPO = {"nodeSelector": {"pool": "gup"}}
ENV = [{"name": "A", "value": "it's $HOME"}]


@pytest.fixture
def cluster(live_cluster):
    gpu = m.node("gpu", gpu=2, labels={"pool": "gpu"}, taints=[m.taint("dedicated", "gpu")])
    plain = (m.node(name, zone=f"zone-{name}", labels={"disk": name}) for name in "ab")
    live_cluster.add(gpu, *plain)
    with pod_groups.installed(live_cluster):
        Berth(live_cluster, "--no-leader-elect").leading()
        yield live_cluster


def on(cluster):
    return Counter(cluster.placements().values())


def fixes(cluster, target, running, waiting):
    """Once that many pods run, and that many have been told why they do not."""

    def at_rest():
        pods = cluster.list("Pod", "default")
        assert sum(pod["status"].get("phase") == "Running" for pod in pods) == running
        told = [pod for pod in pods if condition(pod, "PodScheduled").get("status") == "False"]
        return len(told) == waiting == len(pods) - running

    eventually(at_rest)
    command = [*COMMAND, "explain", target, "-o", "json"]
    done = subprocess.run(command, env=environment(cluster), capture_output=True, check=False)
    assert done.returncode == 1, done.stderr
    return json.loads(done.stdout)["fixes"]


def paste(cluster, command):
    shell = ["sh", "-c", command]
    return subprocess.run(shell, env=environment(cluster), capture_output=True, text=True)


class Form(NamedTuple):
    #: Makes the trouble.
    stage: object
    target: str
    #: The kind and name of the object that the command changes.
    changes: tuple[str, str]
    running: int
    waiting: int
    #: How many pods each node has in the end.
    after: dict


def adding(*manifests):
    return lambda cluster: cluster.add(*manifests)


def cordoned(cluster):
    cluster.kubectl("cordon", "a")
    cluster.add(m.pod("web", nodeSelector={"disk": "a"}))


def unlabelled(cluster):
    cluster.add(m.deployment("web", nodeSelector={"disk": "a"}))
    eventually(lambda: on(cluster) == {"a": 1})
    cluster.kubectl("label", "node", "a", "disk-")
    cluster.kubectl("scale", "deployment/web", "--replicas=2")


def members(*groups, **spec):
    return [m.pod(f"w-{n}", labels=m.member_of(group), **spec) for n, group in enumerate(groups)]


SPREAD = [m.spread(WEB, m.HOSTNAME, matchLabelKeys=["pod-template-hash"])]
TOO_LARGE = [m.container(cpu="500", env=ENV)]
DEPLOYMENT, POD = ("Deployment", "web"), ("Pod", "web")
FORMS = {
    "template": Form(
        adding(m.deployment("web", 2, **TYPO)), "deploy/web", DEPLOYMENT, 0, 2, {"gpu": 2}
    ),
    "container": Form(
        adding(m.deployment("web", containers=TOO_LARGE, nodeSelector={"disk": "a"})),
        "deploy/web", DEPLOYMENT, 0, 1, {"a": 1},
    ),
    "beside running replicas": Form(
        adding(m.deployment("web", 6, topologySpreadConstraints=SPREAD)),
        "deploy/web", DEPLOYMENT, 2, 4, {"a": 3, "b": 3},
    ),
    "DaemonSet": Form(
        adding(daemon_set("web", containers=TOO_LARGE)),
        "ds/web", ("DaemonSet", "web"), 0, 2, {"a": 1, "b": 1},
    ),
    "CronJob": Form(adding(cron_job("web", **TYPO)), "cj/web", ("CronJob", "web"), 0, 0, {}),
    "toleration": Form(adding(m.pod("web", gpu=1)), "web", POD, 0, 1, {"gpu": 1}),
    "gate": Form(
        adding(m.pod("web", nodeSelector={"disk": "a"}, schedulingGates=[{"name": "a/b"}])),
        "web", POD, 0, 1, {"a": 1},
    ),
    "uncordon": Form(cordoned, "web", ("Node", "a"), 0, 1, {"a": 1}),
    "node label": Form(unlabelled, "deploy/web", ("Node", "a"), 1, 1, {"a": 2}),
    "minMember": Form(
        adding(m.pod_group("train", 3), *members(*["train"] * 3, cpu="3")),
        "podgroup/train", ("PodGroup", "train"), 0, 3, {"a": 1, "b": 1, None: 1},
    ),
    "gang label": Form(
        adding(m.pod_group("train", 2), *members("train", "trian", cpu="3")),
        "podgroup/train", ("Pod", "w-1"), 0, 2, {"a": 1, "b": 1},
    ),
}  # fmt: skip


def namespace_of(kind):
    return None if kind == "Node" else "default"


def stage(cluster, form):
    """With a Secret that belongs to the object, and would go with it."""
    form.stage(cluster)
    owner = cluster.get(*form.changes, namespace_of(form.changes[0]))
    metadata = {"name": "dependent", "namespace": "default"} | m.owned_by(owner)
    cluster.add({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})


def command_for(cluster, form):
    found = fixes(cluster, form.target, form.running, form.waiting)
    return next(fix["command"] for fix in found if fix["command"])


def run_at_once(cluster, form):
    """A hint or a status that is written late changes the object too, so ask again if one was."""
    eventually(lambda: paste(cluster, command_for(cluster, form)).returncode == 0)


def what_must_stay(cluster, form):
    objects = [cluster.get(*form.changes, namespace_of(form.changes[0]))]
    objects.append(cluster.get("Secret", "dependent"))
    for pod in cluster.list("Pod", "default"):
        if pod["spec"].get("nodeName") or not pod["metadata"].get("ownerReferences"):
            objects.append(pod)
    return {o["metadata"]["uid"] for o in objects if "deletionTimestamp" not in o["metadata"]}


def refuse_new_pods(cluster, refused):
    label = {"pod-security.kubernetes.io/enforce": "restricted" if refused else None}
    cluster.patch("Namespace", "default", {"metadata": {"labels": label}}, None)

    def in_force():
        try:
            cluster.request("POST", f"{cluster.path('Pod')}?dryRun=All", m.pod("probe"))
        except ApiError:
            return refused
        return not refused

    eventually(in_force)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_command_stops_if_its_object_has_changed_and_else_places_the_pod(cluster, form):
    stage(cluster, form)
    stale, namespace = command_for(cluster, form), namespace_of(form.changes[0])
    before = cluster.patch(*form.changes, {"metadata": {"labels": {"seen": "yes"}}}, namespace)

    done = paste(cluster, stale)
    assert (done.returncode, "has been modified" in done.stderr) == (1, True)
    now = cluster.get(*form.changes, namespace)
    assert (now["spec"], now["metadata"]["labels"]) == (
        before["spec"],
        before["metadata"]["labels"],
    )

    run_at_once(cluster, form)
    eventually(lambda: on(cluster) == form.after)
    assert cluster.get(*form.changes, namespace)["metadata"]["uid"] == before["metadata"]["uid"]
    assert cluster.find("Secret", "dependent")
    if form.changes[0] == "CronJob":
        cluster.kubectl("create", "job", "next", "--from=cronjob/web")
        eventually(lambda: on(cluster) == {"gpu": 1})
    if form is FORMS["container"]:
        [main] = cluster.get(*DEPLOYMENT)["spec"]["template"]["spec"]["containers"]
        assert (main["env"], main["resources"]) == (ENV, {"requests": {"cpu": "500m"}})


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_command_loses_nothing_when_new_pods_are_refused(cluster, form):
    stage(cluster, form)
    command_for(cluster, form)
    before = what_must_stay(cluster, form)
    refuse_new_pods(cluster, True)
    try:
        run_at_once(cluster, form)
        if form.changes[0] in ("Deployment", "DaemonSet"):
            eventually(lambda: cluster.list("Event", "default", fields="reason=FailedCreate"))
        assert what_must_stay(cluster, form) >= before
    finally:
        refuse_new_pods(cluster, False)
    eventually(lambda: on(cluster) == form.after)


@pytest.mark.parametrize(
    "strategy", [{"type": "RollingUpdate"}, {"rollingUpdate": {"partition": 1}}]
)
def test_a_stateful_set_gets_no_command_and_its_advice_works(cluster, strategy):
    workload = m.stateful_set("web", 2, **TYPO)
    workload["spec"]["updateStrategy"] = strategy
    cluster.add(workload)
    [fix] = fixes(cluster, "sts/web", running=0, waiting=1)

    assert fix["command"] is None
    assert "Then delete web-0" in fix["summary"]
    changed = yaml.safe_load(fix["yaml"])
    spec = {"updateStrategy": changed.pop("updateStrategy"), "template": {"spec": changed}}
    cluster.patch("StatefulSet", "web", {"spec": spec})
    eventually(lambda: cluster.get("StatefulSet", "web")["status"]["observedGeneration"] == 2)
    cluster.kubectl("delete", "pod", "web-0", "--wait=false")
    eventually(lambda: on(cluster) == {"gpu": 2})


def test_a_rollout_that_its_own_replicas_block_goes_on_with_the_yaml(cluster):
    cluster.add(m.deployment("web", 2, affinity=m.pod_anti_affinity(WEB)))
    cluster.kubectl("rollout", "status", "deployment/web")
    cluster.kubectl("rollout", "restart", "deployment/web")
    first, second = fixes(cluster, "deployment/web", running=2, waiting=1)[:2]

    assert first["summary"].startswith("Add a node like")
    assert (second["command"], second["compromise"]) == (None, True)
    cluster.patch("Deployment", "web", {"spec": yaml.safe_load(second["yaml"])})
    cluster.kubectl("rollout", "status", "deployment/web")
