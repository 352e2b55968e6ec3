"""Claims bound by the real volume controller. The tests play the provisioner."""

import pytest

from scheduler.kube.lease import HANDOVER
from testkit import manifests as m
from testkit import volumes as v
from testkit.berth import Berth, bound, events, pending
from testkit.cluster import eventually
from testkit.proxy import Proxy

VOLUME_PATCH = "PATCH", "/persistentvolumes/"


@pytest.fixture
def cluster(live_cluster):
    live_cluster.add(v.storage_class("local"), v.storage_class("csi", v.DRIVER))
    return live_cluster


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.plane) as proxy:
        yield proxy


def add_local_volumes(cluster, nodes):
    for name in nodes:
        disk = v.volume(f"disk-{name}", node=name, source={"local": {"path": "/mnt/disk"}})
        cluster.add(m.node(name), disk)

    def available():
        return [each["status"]["phase"] for each in cluster.list("PersistentVolume")]

    eventually(lambda: available() == ["Available"] * len(nodes))


def volume_of(cluster, claim):
    return cluster.get("PersistentVolumeClaim", claim)["spec"].get("volumeName")


def selected_node(cluster, claim):
    annotations = cluster.get("PersistentVolumeClaim", claim)["metadata"].get("annotations", {})
    return annotations.get(v.SELECTED_NODE)


def notes(cluster, pod):
    return [event["note"] for event in events(cluster, pod, "FailedScheduling")]


def test_a_stateful_set_on_local_volumes_binds_and_each_pod_returns_to_its_node(cluster):
    add_local_volumes(cluster, "abc")
    cluster.add(m.node("diskless", cpu="64"))
    Berth(cluster).leading()
    database = m.stateful_set("db", 3, cpu="1")
    template = {"metadata": {"name": "data"}, "spec": v.claim("data")["spec"]}
    database["spec"] |= {"volumeClaimTemplates": [template], "podManagementPolicy": "Parallel"}
    cluster.add(database)

    def placements():
        found = cluster.placements()
        return len(found) == 3 and all(found.values()) and found

    first = eventually(placements)
    assert sorted(first.values()) == list("abc")
    for pod, node in first.items():
        assert volume_of(cluster, f"data-{pod}") == f"disk-{node}"

    for pod in first:
        cluster.delete("Pod", pod, grace=0)
    assert eventually(placements) == first


def test_a_claim_gets_its_node_first_even_after_a_failure_and_a_change_of_leader(cluster):
    cluster.add(m.node("a"), v.claim("data", "csi"), v.pod("p", "data"), m.pod("plain"))
    leader = Berth(cluster).leading()
    assert eventually(lambda: selected_node(cluster, "data")) == "a"
    assert bound(cluster, "plain") == "a"

    failed = {"metadata": {"annotations": {v.SELECTED_NODE: None}}}
    cluster.patch("PersistentVolumeClaim", "data", failed)
    why = 'binding volumes: provisioning failed for persistentvolumeclaim "data" on node a'
    eventually(lambda: why in notes(cluster, "p"))
    assert eventually(lambda: selected_node(cluster, "data")) == "a"
    assert leader.metric("berth_pods_waiting_for_volumes") == 1

    assert leader.process.stop() == 0
    assert "WARNING" not in leader.log
    lease = cluster.get("Lease", "berth", "kube-system")
    assert HANDOVER in lease["metadata"]["annotations"]
    cluster.add(m.node("roomier", cpu="64"))
    successor = Berth(cluster).leading()
    eventually(lambda: successor.metric("berth_pods_waiting_for_volumes"))
    assert cluster.node_of("p") is None

    uid = cluster.get("PersistentVolumeClaim", "data")["metadata"]["uid"]
    ref = {"namespace": "default", "name": "data", "uid": uid}
    cluster.add(v.volume("made", "csi", node="a", claimRef=ref))
    assert bound(cluster, "p") == "a"


def test_a_refused_patch_is_reported_and_a_late_one_finds_its_volume_kept(cluster, proxy):
    add_local_volumes(cluster, "a")
    cluster.add(v.claim("first"), v.claim("second"))
    Berth(cluster, kubeconfig=proxy.kubeconfig).leading()
    proxy.answer(403, *VOLUME_PATCH)
    late = proxy.hold(*VOLUME_PATCH, answer=504)
    with proxy.answer(403, *VOLUME_PATCH, times=None) as refusing:
        cluster.add(v.pod("first", "first"))
        why = 'binding volumes: cannot update persistentvolume "disk-a": injected 403'
        eventually(lambda: why in notes(cluster, "first"))
        eventually(lambda: len(refusing.hits) >= 2)
        cluster.add(v.pod("second", "second"))
        assert "didn't find available persistent volumes" in pending(cluster, "second")

        assert proxy.release(late) == [200]

        assert bound(cluster, "first") == "a"
    claims = {r.json["spec"]["claimRef"]["name"] for r in proxy.requests(*VOLUME_PATCH)}
    assert claims == {"first"}


def test_a_patch_never_takes_a_volume_that_another_claim_got_first(cluster, proxy):
    add_local_volumes(cluster, "a")
    cluster.add(v.claim("data"), v.pod("p", "data"))
    slow = proxy.hold(*VOLUME_PATCH)
    Berth(cluster, kubeconfig=proxy.kubeconfig).leading()
    eventually(lambda: slow.hits)
    theirs = {"claimRef": {"namespace": "default", "name": "theirs"}}
    cluster.patch("PersistentVolume", "disk-a", {"spec": theirs})

    assert proxy.release(slow) == [409]
    eventually(lambda: any("is no longer available" in note for note in notes(cluster, "p")))
    assert cluster.node_of("p") is None


def test_a_dry_run_says_what_it_would_ask_for_and_writes_nothing(cluster, proxy):
    add_local_volumes(cluster, "a")
    cluster.add(v.claim("old"), v.claim("new", "csi"), v.pod("p", "old", "new"))
    berth = Berth(cluster, "--dry-run", kubeconfig=proxy.kubeconfig)
    eventually(lambda: "Would bind default/p to a" in berth.log)
    assert berth.process.stop() == 0
    assert 'Would ask for persistentvolume "disk-a" for the claim default/old' in berth.log
    assert 'Would ask for a volume for persistentvolumeclaim "new"' in berth.log
    assert {request.method for request in proxy.requests()} == {"GET", "WATCH"}
