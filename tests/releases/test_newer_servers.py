"""A real 1.34 control plane that stands in for later ones, by a proxy or by a feature gate."""

import json
from contextlib import closing

from scheduler.sandbox import binaries
from scheduler.sandbox.control_plane import ADMIN
from testkit import manifests as m
from testkit import volumes as v
from testkit.cluster import condition
from testkit.engine import HEADER, Rig
from testkit.proxy import with_newer_fields
from testkit.reference.log import Log
from tests.advice.command import berth
from tests.kube.harness import scheduling, until
from tests.releases.test_rules import ABOVE_900, RESTART_ALL, SWAP, scores


def message(cluster, name):
    return condition(cluster.get("Pod", name), "PodScheduled").get("message", "")


async def test_newer_fields_count_in_lists_and_in_watches(cluster, proxy):
    proxy.pose_as(36)
    declared = {"declaredFeatures": ["RestartAllContainersOnContainerExits"]}
    required = {"preventPodSchedulingIfMissing": True}
    cluster.add(m.node("old"), with_newer_fields(v.csi_driver(), spec=required))
    cluster.add(*v.bound_pair("data"), v.pod("stateful", "data"))
    cluster.add(with_newer_fields(m.pod("restarts"), spec={"containers": [RESTART_ALL]}))
    async with scheduling(proxy):
        await until(lambda: "required features" in message(cluster, "restarts"))
        await until(lambda: "CSI driver is not installed" in message(cluster, "stateful"))
        cluster.add(with_newer_fields(m.node("new"), status=declared), v.csi_node("new"))
        cluster.add(m.node("sla", taints=[m.taint("sla", "950")]))
        picky = m.pod("picky", nodeSelector={m.HOSTNAME: "sla"})
        cluster.add(with_newer_fields(picky, spec={"tolerations": [*[{}] * 2, *ABOVE_900]}))
        await until(lambda: all(cluster.placements().values()))
    assert cluster.placements() == {"restarts": "new", "stateful": "new", "picky": "sla"}


async def test_a_running_scheduler_follows_upgrades_of_the_control_plane(cluster, proxy):
    def upgrade(minor):
        with proxy.refusing():
            proxy.pose_as(minor)

    proxy.pose_as(36)
    swap = m.pod("swap", node="n0", containers=SWAP["containers"])
    cluster.add(m.node("n0", cpu="8"), with_newer_fields(swap, status=SWAP["status"]))
    cluster.add(m.pod("large", cpu="3"))
    async with scheduling(proxy) as scheduler:
        await until(lambda: "Insufficient cpu" in message(cluster, "large"))
        await until(lambda: scheduler.engine.cluster.features.minor == 36)
        upgrade(37)
        assert await until(lambda: cluster.node_of("large")) == "n0"

        # It is decoded before Berth can know of the next upgrade.
        gated = m.pod("novel", schedulingGates=[{"name": "a"}])
        cluster.add(with_newer_fields(gated, spec={"placement": "near"}))
        await until(lambda: list(scheduler.engine.queue))
        upgrade(38)
        await until(lambda: scheduler.restored.is_set() and not scheduler.outdated)
        assert [pod.spec.unevaluated for pod in scheduler.engine.queue] == [("spec.placement",)]
        scheduler.lead()
        cluster.add(m.pod("plain"), with_newer_fields(m.pod("new"), spec={"placement": "near"}))
        await until(lambda: cluster.node_of("plain"))
        await until(lambda: "does not evaluate spec.placement" in message(cluster, "new"))


def test_a_snapshot_keeps_the_servers_version_or_says_that_it_could_not(cluster, proxy, tmp_path):
    cluster.add(m.node("n0"))
    proxy.pose_as(37)
    assert '-version":"1.37"' in berth("snapshot", "--kubeconfig", proxy.kubeconfig).out
    proxy.answer(403, "GET", "^/version", times=None)
    hidden = berth("snapshot", "--kubeconfig", proxy.kubeconfig)
    assert "the rules of 1.34 apply" in " ".join(hidden.err.split())


def scoring_kube_scheduler(plane, directory):
    settings = {
        "profiles": [{"schedulerName": "berth"}],
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(plane.kubeconfig_for(ADMIN))},
    }
    (directory / "config.json").write_text(json.dumps(HEADER | settings))
    return [
        binaries.server("kube-scheduler"),
        f"--config={directory / 'config.json'}",
        "--secure-port=0",
        "--vmodule=schedule_one=10",
        "--feature-gates=StorageCapacityScoring=true",
    ]


def test_storage_scores_as_in_kube_scheduler_with_its_gate_on(cluster, tmp_path):
    storage = [v.csi_driver(), v.storage_class("silent", "other.example.com")]
    storage += [v.storage_class(name, v.DRIVER) for name in ("fast", "slow")]
    for node, fast, slow in (("a", 20, 30), ("b", 100, 7), ("c", 11, 900), ("d", 33, 64)):
        storage += [m.node(node)]
        for name, size in (("fast", fast), ("slow", slow)):
            storage += [v.capacity(f"{name}-{node}", name, f"{size}Gi", {m.HOSTNAME: node})]
    for name, class_, size, node in (
        ("c1", "fast", 13, "c"), ("d1", "fast", 40, "d"), ("d2", "fast", 5, "d"),
        ("d3", "slow", 9, "d"), ("a1", "silent", 8, "a"),
    ):  # fmt: skip
        storage += [v.volume(name, class_, size=f"{size}Gi", node=node)]
    sizes = {"ten": ("fast", 10), "four": ("fast", 4), "six": ("slow", 6), "two": ("silent", 2)}
    storage += [v.claim(name, class_, size=f"{size}Gi") for name, (class_, size) in sizes.items()]
    cluster.add(*storage)
    for volume in (each for each in storage if each["kind"] == "PersistentVolume"):
        cluster.patch_status(volume["kind"], volume["metadata"]["name"], volume["status"])
    rig = Rig(*storage, minor=37)
    pod = v.pod("p", *sizes)
    process = cluster.spawn("kube-scheduler", scoring_kube_scheduler(cluster.plane, tmp_path))
    cluster.add(pod)
    theirs = {}
    with closing(Log(process)) as log:
        for entry, fields in log.entries():
            if entry == "Plugin scored node for pod" and fields["plugin"] == "VolumeBinding":
                theirs[fields["node"]] = int(fields["score"])
            elif entry == "Calculated node's final score for pod":
                break
    assert len(set(theirs.values())) == 4
    assert scores(rig, pod, "VolumeBinding") == theirs
