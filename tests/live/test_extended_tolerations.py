"""ExtendedResourceToleration is inferred, and the inference is held to real API servers."""

import json

import pytest

from scheduler.manifests.admission import Admission, as_created
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.snapshot.objects import Manifest, Snapshot
from testkit import manifests as m
from testkit.cluster import Cluster
from testkit.commands import berth
from tests.advice.server import dry_run, essence, snapshot_of, written

NODE = m.node("gpu", gpu=4, taints=[m.taint(m.GPU, "present")])
FOR_GPUS = m.toleration(m.GPU, effect="NoSchedule")
NEW = m.pod("new", gpu=1)


@pytest.fixture
def with_plugin(kubernetes_version):
    flags = ["--enable-admission-plugins=ExtendedResourceToleration"]
    with ControlPlane(version=kubernetes_version, api_server_flags=flags) as plane:
        cluster = Cluster(plane)
        yield cluster
        cluster.close()


def tolerates_gpus(snapshot):
    return FOR_GPUS in Admission(snapshot).admit(NEW)["spec"]["tolerations"]


def test_all_three_commands_take_the_plugin_into_account(with_plugin, tmp_path):
    cluster = with_plugin
    cluster.add(NODE)
    assert not tolerates_gpus(snapshot_of(cluster, "Node", "Pod"))

    cluster.add(m.pod("first", gpu=1, node="gpu"))
    for command in ("explain", "simulate", "audit"):
        berth(command, "-f", written(tmp_path, NEW), f"--kubeconfig={cluster.kubeconfig}")

    admission = Admission(snapshot_of(cluster, "Node", "Pod"))
    for pod in (
        NEW,
        m.pod("none"),
        m.pod("own", gpu=1, tolerations=[FOR_GPUS]),
        m.pod("wider", gpu=1, tolerations=[m.toleration(m.GPU)]),
        m.pod("init", initContainers=[m.container("first", gpu=1)]),
    ):
        real = dry_run(cluster, pod)
        assert essence(admission.admit(pod)) == essence(real)
        again = as_created(real)
        assert essence(admission.admit(again)) == essence(dry_run(cluster, again))
        # Where the plugin is not inferred, the pod must still lose nothing.
        assert (FOR_GPUS in again["spec"].get("tolerations", ())) == (pod != m.pod("none"))


def test_a_toleration_that_a_person_gave_shows_no_plugin(cluster, tmp_path):
    cluster.add(NODE, m.pod("written", gpu=1, node="gpu", tolerations=[FOR_GPUS]))
    cluster.add(m.pod("patched", gpu=1))
    patch = [{"op": "add", "path": "/spec/tolerations/-", "value": FOR_GPUS}]
    cluster.kubectl("patch", "pod", "patched", "--type=json", "-p", json.dumps(patch))
    if "generation" not in cluster.list("Pod")[0]["metadata"]:  # Before 1.33.
        cluster.kubectl("delete", "pod", "patched")

    assert FOR_GPUS not in dry_run(cluster, NEW)["spec"]["tolerations"]
    for command in ("explain", "simulate", "audit"):
        berth(command, "-f", written(tmp_path, NEW), f"--kubeconfig={cluster.kubeconfig}", status=1)


@pytest.mark.parametrize(
    ("label", "others", "expected"),
    [
        ("cloud.google.com/gke-nodepool", [], True),
        ("cloud.google.com/gke-nodepool", [m.pod("bare", gpu=1)], False),
        ("karpenter.sh/nodepool", [], False),
    ],
)
def test_a_clouds_nodes_show_the_plugin_unless_a_pod_shows_otherwise(label, others, expected):
    objects = [m.node("a", labels={label: "pool"}), *others]
    assert tolerates_gpus(Snapshot(map(Manifest.of, objects))) == expected
