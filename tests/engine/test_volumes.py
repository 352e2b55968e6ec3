"""Where a pod's volumes let it run, and what it is told where they do not."""

import pytest

from scheduler.framework.runner import Framework
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from testkit.manifests import record

NODES = m.node("a", zone="x"), m.node("b", zone="x"), m.node("c", zone="y")
CLASSES = v.storage_class("local"), v.storage_class("csi", v.DRIVER)
DELETING = {"deletionTimestamp": "2030-01-01T00:00:00Z"}
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
ONCE_POD = ("ReadWriteOncePod",)

NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
NO_ROOM = "node(s) did not have enough free storage"
TOO_MANY = "node(s) exceed max volume count"


def evaluate(pod, *manifests):
    rig = Rig(*NODES, *CLASSES, *manifests)
    return Framework(rig.configuration.profiles[0], rig.engine.cluster).filter(record(pod))


def on(node):
    return {m.HOSTNAME: node}


def terms(*alternatives):
    return {"required": {"nodeSelectorTerms": list(alternatives)}}


def ebs(volume_id):
    return {"awsElasticBlockStore": {"volumeID": volume_id}}


def gce(*, read_only):
    return {"gcePersistentDisk": {"pdName": "disk", "readOnly": read_only}}


def rbd(*monitors):
    return {"rbd": {"monitors": monitors, "image": "image"}}


def ebs_node(name, limit=None, **fields):
    return v.csi_node(name, limit, driver="ebs.csi.aws.com", **fields)


#: The pod's volumes, the rest of the cluster, and the feasible nodes.
FEASIBLE = {
    "a bound volume's affinity": (["d"], v.bound_pair("d", zone="x"), "ab"),
    "two bound volumes": (
        ["d", "e"],
        [*v.bound_pair("d", zone="x"), *v.bound_pair("e", node="b")],
        "b",
    ),
    "matchFields are ignored": (
        ["d"],
        v.bound_pair(
            "d", nodeAffinity=terms({"matchFields": [m.expression("metadata.name", "In", "a")]})
        ),
        "abc",
    ),
    "a zone label": (["d"], v.bound_pair("d", labels={m.ZONE: "y"}), "c"),
    "a label of two zones": (["d"], v.bound_pair("d", labels={m.ZONE: "y__z"}), "c"),
    "a beta label meets a new one": (["d"], v.bound_pair("d", labels={BETA_ZONE: "x"}), "ab"),
    "a node in no zone passes": (
        ["d"],
        [*v.bound_pair("d", labels={m.ZONE: "y"}), m.node("a")],
        "ac",
    ),
    "an in-tree disk takes its driver's zone label where it is migrated": (
        ["d"],
        [
            *v.bound_pair("d", zone="x", source=ebs("vol-1")),
            ebs_node("a", migrated="kubernetes.io/aws-ebs"),
            ebs_node("c", migrated="kubernetes.io/aws-ebs"),
            m.node("c", labels={"topology.ebs.csi.aws.com/zone": "x"}),
        ],
        "bc",
    ),
    "a free volume": (
        ["d"],
        [v.claim("d"), v.volume("1", node="a"), v.volume("2", zone="y")],
        "ac",
    ),
    "only a volume that is all the claim asks for": (
        ["d"],
        [
            v.claim("d", size="2Gi", selector={"matchLabels": {"fast": "yes"}}),
            v.volume("right", size="2Gi", node="a", labels={"fast": "yes"}),
            v.volume("unlabelled", size="2Gi"),
            *(
                v.volume(name, **{"size": "2Gi", "labels": {"fast": "yes"}, **flaw})
                for name, flaw in {
                    "small": {"size": "2G"},
                    "other-class": {"storage_class": "csi"},
                    "block": {"volumeMode": "Block"},
                    "read-only": {"modes": ["ReadOnlyMany"]},
                    "tuned": {"volumeAttributesClassName": "gold"},
                    "released": {"phase": "Released"},
                    "deleting": {"metadata": DELETING},
                    "taken": {"claim": "another"},
                }.items()
            ),
        ],
        "a",
    ),
    "two claims need two volumes": (
        ["d", "e"],
        [v.claim("d"), v.claim("e"), v.volume("1", zone="x"), v.volume("2", node="b")],
        "b",
    ),
    "the smaller claim chooses first, and takes the smallest": (
        ["big", "small"],
        [
            v.claim("big", size="5Gi"),
            v.claim("small"),
            v.volume("1", size="5Gi", node="a"),
            v.volume("2", size="2Gi", node="a"),
        ],
        "a",
    ),
    "a volume set aside is the only one": (
        ["d"],
        [v.claim("d"), v.volume("1", node="a"), v.volume("2", node="b", claim="d")],
        "b",
    ),
    "the beta annotation names the class": (
        ["d"],
        [
            v.claim(
                "d", metadata={"annotations": {"volume.beta.kubernetes.io/storage-class": "csi"}}
            )
        ],
        "abc",
    ),
    "allowed topologies": (
        ["d"],
        [v.claim("d", "y"), v.storage_class("y", v.DRIVER, zones=["y"])],
        "c",
    ),
    "a selected node": (["d"], [v.claim("d", "csi", node="b")], "b"),
    "capacity, where the largest volume counts before the total": (
        ["d"],
        [
            v.claim("d", "csi", size="5Gi"),
            v.csi_driver(),
            v.capacity("a", "csi", "5Gi", on("a")),
            v.capacity("b", "csi", "9Gi", on("b"), maximumVolumeSize="4Gi"),
            v.capacity("c", "other", "9Gi", on("c")),
            v.capacity("nowhere", "csi", "9Gi", None),
        ],
        "a",
    ),
    "a driver that reports no capacity": (
        ["d"],
        [v.claim("d", "csi"), v.csi_driver(reports_capacity=False)],
        "abc",
    ),
    "an existing volume needs no capacity": (
        ["d"],
        [v.claim("d", "csi"), v.csi_driver(), v.volume("1", "csi", node="c")],
        "c",
    ),
    "an ephemeral volume": (
        [v.ephemeral()],
        [
            v.claim("p-v0", metadata=m.owned_by(m.pod("p", metadata={"uid": "default/p"}))),
            v.volume("1", node="b"),
        ],
        "b",
    ),
    "readers share a disk, but not with a writer": (
        [gce(read_only=True)],
        [v.pod("r", gce(read_only=True), node="a"), v.pod("w", gce(read_only=False), node="b")],
        "ac",
    ),
    "an RBD image is the same by any one monitor": (
        [rbd("1", "2")],
        [v.pod("same", rbd("2", "3"), node="a"), v.pod("other", rbd("4"), node="b")],
        "bc",
    ),
    "a limit counts other pods' unbound claims, and attachments": (
        ["d"],
        [
            *v.bound_pair("d"),
            *(v.csi_node(name, 1) for name in "abc"),
            v.claim("unbound", "csi"),
            v.pod("user", "unbound", node="a"),
            v.volume("left"),
            v.attachment("left", "b"),
        ],
        "c",
    ),
    "a volume counts once": (
        ["d"],
        [
            *v.bound_pair("d"),
            *v.bound_pair("e"),
            v.csi_node("a", 2),
            v.pod("one", "e", node="a"),
            v.pod("two", "e", node="a"),
            v.attachment("pv-e", "a"),
        ],
        "abc",
    ),
    "a volume that is there already takes no room": (
        ["d"],
        [*v.bound_pair("d"), v.csi_node("a", 0), v.csi_node("b", 0), v.pod("user", "d", node="a")],
        "ac",
    ),
    "in-tree disks count for their CSI driver": (
        [ebs("vol-1")],
        [
            *(ebs_node(name, 1) for name in "abc"),
            *v.bound_pair("same", source=ebs("aws://x/vol-1")),
            v.pod("same", "same", node="a"),
            v.storage_class("gp2", "kubernetes.io/aws-ebs"),
            v.claim("new", "gp2"),
            v.pod("new", "new", node="b"),
        ],
        "ac",
    ),
}


@pytest.mark.parametrize(("sources", "manifests", "nodes"), FEASIBLE.values(), ids=FEASIBLE)
def test_feasible_nodes(sources, manifests, nodes):
    assert sorted(evaluate(v.pod("p", *sources), *manifests).feasible_nodes()) == list(nodes)


REASONS = {
    'persistentvolumeclaim "d" not found': (["d"], []),
    'persistentvolumeclaim "d" is being deleted': (["d"], [v.claim("d", metadata=DELETING)]),
    'persistentvolumeclaim "d" bound to non-existent persistentvolume "1"': (
        ["d"],
        [v.claim("d", volume="1", phase="Lost")],
    ),
    'persistentvolume "1" not found': (["d"], [v.claim("d", volume="1")]),
    "pod has unbound immediate PersistentVolumeClaims": (["d"], [v.claim("d", volumeName="1")]),
    'waiting for ephemeral volume controller to create the persistentvolumeclaim "p-v0"': (
        [v.ephemeral()],
        [],
    ),
    "PVC default/p-v0 was not created for pod default/p (pod is not owner)": (
        [v.ephemeral()],
        [v.claim("p-v0")],
    ),
    f"1 {OUT_OF_REACH}, 3 {NO_VOLUME}": (["d", "e"], [*v.bound_pair("d", zone="x"), v.claim("e")]),
    f"1 {NO_VOLUME}, 2 {NO_ROOM}": (
        ["d"],
        [v.claim("d", "x"), v.storage_class("x", v.DRIVER, zones=["x"]), v.csi_driver()],
    ),
    "3 node(s) had no available volume zone": (["d"], v.bound_pair("d", labels={m.ZONE: "z"})),
    f"1 {TOO_MANY}, 2 {OUT_OF_REACH}": (["d"], [*v.bound_pair("d", node="a"), v.csi_node("a", 0)]),
    "3 node(s) had no available disk": (
        [ebs("vol-1")],
        [v.pod(name, ebs("vol-1"), node=name) for name in "abc"],
    ),
    "3 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already "
    "in-use by another pod": (
        ["d"],
        [*v.bound_pair("d", modes=ONCE_POD), v.pod("user", "d", node="a")],
    ),
}


@pytest.mark.parametrize("reasons", REASONS)
def test_the_failure_message(reasons):
    sources, manifests = REASONS[reasons]
    message = evaluate(v.pod("p", *sources), *manifests).failure_message()
    assert message == f"0/3 nodes are available: {reasons}."


FULL = [*v.bound_pair("d"), v.csi_node("a", 1)]
ELSEWHERE = v.bound_pair("d", labels={m.ZONE: "y"})
NO_CAPACITY = [v.claim("d", "csi"), v.csi_driver()]
USER = v.pod("user", "e", node="a")

#: What keeps a pod with the claim `d` off the one node, then what is updated and what is deleted.
CURES = {
    "the claim is created": ([], [v.claim("d", "csi")], []),
    "its class is created": ([v.claim("d", "new")], [v.storage_class("new", v.DRIVER)], []),
    "its volume arrives": (v.bound_pair("d")[:1], v.bound_pair("d")[1:], []),
    "a useless volume set aside for it goes": (
        [v.claim("d"), v.volume("1"), v.volume("far", node="b", claim="d")],
        [],
        [v.volume("far")],
    ),
    "capacity is reported": (NO_CAPACITY, [v.capacity("a", "csi", "1Gi", on("a"))], []),
    "the driver stops reporting capacity": (NO_CAPACITY, [], [v.csi_driver()]),
    "the node changes zone": (ELSEWHERE, [m.node("a", zone="y")], []),
    "the volume loses its zone": (ELSEWHERE, v.bound_pair("d")[1:], []),
    "the limit is raised": ([*FULL, *v.bound_pair("e"), USER], [v.csi_node("a", 2)], []),
    "a node without a limit joins": ([*FULL, *v.bound_pair("e"), USER], [m.node("b")], []),
    "a volume is detached": (
        [*FULL, v.volume("1"), v.attachment("1", "a")],
        [],
        [v.attachment("1", "a")],
    ),
    "another pod's claim turns out to need no place": (
        [*FULL, v.claim("e", "csi"), USER],
        v.bound_pair("e", source={"nfs": {}}),
        [],
    ),
    "another pod brings the same volume": (
        [*v.bound_pair("d"), v.csi_node("a", 0)],
        [v.pod("user", "d", node="a")],
        [],
    ),
}


@pytest.mark.parametrize(("before", "updated", "deleted"), CURES.values(), ids=CURES)
def test_an_unschedulable_pod_wakes_when(before, updated, deleted):
    rig = Rig(NODES[0], *CLASSES, *before, v.pod("p", "d"))
    [(_, message)] = rig.step()
    assert message.startswith("0/1 nodes are available")
    rig.update(*updated)
    rig.delete(*deleted)
    [(_, placement)] = rig.step()
    assert placement in ("a", "b") or placement[0] == "a"


def test_other_pods_storage_wakes_nobody():
    rig = Rig(*NODES, *CLASSES, m.pod("low", node="a"), v.claim("d"), v.pod("p", "d", priority=1))
    rig.step()
    rig.update(*v.bound_pair("other"), v.volume("small", size="1Mi"), v.attachment("pv-other", "a"))
    rig.update(v.capacity("room", "csi", "9Gi", on("a")))
    assert rig.step(after=20) == []
    rig.update(v.volume("right", node="c"))
    assert rig.step() == [("p", ["c", "right"])]


@pytest.mark.parametrize(
    ("wanted", "held", "manifests"),
    [
        ("d", "d", v.bound_pair("d", modes=ONCE_POD)),
        (ebs("vol-1"), ebs("vol-1"), []),
        ("d", "e", [*v.bound_pair("d"), *v.bound_pair("e"), v.csi_node("a", 1)]),
    ],
    ids=["a ReadWriteOncePod claim", "a disk", "a place within the limit"],
)
def test_a_pod_preempts_only_the_holder_of(wanted, held, manifests):
    holder = v.pod("holder", held, node="a")
    rig = Rig(m.node("a"), *manifests, holder, m.pod("bystander", node="a", priority=-1))
    rig.update(v.pod("p", wanted, priority=1))
    assert rig.step()[-1] == ("p", {"holder"})
    rig.delete(holder)
    assert rig.step() == [("p", "a")]


def test_a_read_write_once_pod_claim_is_free_once_its_users_node_is_deleted():
    rig = Rig(m.node("a"), m.node("b"), *v.bound_pair("d", modes=ONCE_POD))
    rig.update(v.pod("holder", "d", node="a"), v.pod("p", "d"))
    assert ("p", "b") not in rig.step()
    rig.delete(m.node("a"))
    assert rig.step() == [("p", "b")]


def test_pods_that_share_a_volume_go_together_to_free_its_place():
    rig = Rig(m.node("a"), v.csi_node("a", 1), *v.bound_pair("d"), *v.bound_pair("e"))
    rig.update(
        v.pod("one", "e", node="a"), v.pod("two", "e", node="a"), v.pod("p", "d", priority=1)
    )
    assert rig.step()[-1] == ("p", {"one", "two"})


@pytest.mark.parametrize("local", ["one", "two"])
def test_a_pod_on_a_local_volume_is_evicted_after_one_that_can_move(local):
    pods = [v.pod(name, name, node="a", cpu="2") for name in ("one", "two")]
    rig = Rig(m.node("a", zone="x"), *pods)
    [movable] = {"one", "two"} - {local}
    rig.update(*v.bound_pair(local, node="a"), *v.bound_pair(movable, zone="x"))
    rig.update(m.pod("p", cpu="2", priority=1))
    assert rig.step()[-1] == ("p", {movable})
