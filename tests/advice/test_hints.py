"""What a hint says."""

import re

import pytest

from scheduler.diagnosis.hints import event_note, hint
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig

WEB = {"app": "web"}
GPU_TAINT = m.taint("dedicated", "gpu")
ON_GPUS = {"nodeSelector": {"pool": "gpu"}}
NODES = (
    m.node("control", cpu="64", taints=[m.taint("node-role.kubernetes.io/control-plane")]),
    m.node("plain-1", zone="zone-a", labels={"disk": "nvme"}),
    m.node("plain-2", zone="zone-b"),
    m.node("gpu-1", cpu="32", gpu=4, zone="zone-c", labels={"pool": "gpu"}, taints=[GPU_TAINT]),
    m.node("gpu-2", cpu="32", gpu=4, zone="zone-c", labels={"pool": "gpu"}, taints=[GPU_TAINT]),
)
UNTOLERATED = "the pod does not tolerate the taint dedicated=gpu:NoSchedule found on"
HIDDEN = "the pod does not tolerate a taint found on"
TOLERATIONS = "Check spec.tolerations, or ask an administrator whether the pod may run there."
IF_RIGHT = "; if it is right, ask an administrator for such a node."
SELECTOR, REQUESTS = f"Check spec.nodeSelector{IF_RIGHT}", f"Check resources.requests{IF_RIGHT}"
ROOM = "Check resources.requests, or wait for other pods to end."
PORT = "Check the containers' hostPort, or wait for the port to come free."
LABELS = "Check metadata.labels, or wait for those pods to end."
UNBOUND = "Check the claim's spec and its events."
NO_CLAIM = "Check claimName in spec.volumes, or create the claim."
ARCH = "kubernetes.io/arch"


def hint_for(pod, *cluster, redact=False, config=None):
    pod = m.record(pod)
    return hint(Rig(*cluster, config=config).engine.framework_for(pod), pod, redact=redact)


def on_both(namespace="default", **fields):
    return [m.pod(f"old-{n}", node=f"plain-{n}", namespace=namespace, **fields) for n in (1, 2)]


def with_port(port):
    return {"containers": [m.container(ports=[{"containerPort": port, "hostPort": port}])]}


def case(name, fields, others, full, redacted=None, *, then=""):
    """`then` is the remedy, which only the redacted hint ends with."""
    return pytest.param(fields, others, full, f"{redacted or full} {then}".strip(), id=name)


CASES = [
    case("a pod that fits", {}, [], ""),
    case("a field that the message already names", {"workloadRef": {"name": "gang"}}, [], ""),
    case(
        "the selected pool's taint",
        ON_GPUS,
        [],
        f"{UNTOLERATED} every node that it selects.",
        "the pod does not tolerate a taint found on every node that it selects.",
        then=TOLERATIONS,
    ),
    case(
        "the taint of the pool that it needs",
        {"gpu": 1},
        [],
        f"{UNTOLERATED} every node with nvidia.com/gpu.",
        "the pod does not tolerate a taint found on every node with nvidia.com/gpu.",
        then=TOLERATIONS,
    ),
    case(
        "a toleration with the wrong value",
        ON_GPUS | {"tolerations": [m.toleration("dedicated", "GPU")]},
        [],
        f'{UNTOLERATED} every node that it selects (its toleration has value "GPU", not "gpu").',
        f"{HIDDEN} every node that it selects (its toleration for dedicated has another value).",
        then=TOLERATIONS,
    ),
    case(
        "a slip in a toleration outweighs full untainted nodes",
        {"cpu": 2, "tolerations": [m.toleration("dedicatd", "gpu")]},
        on_both(cpu=3),
        f"{UNTOLERATED} the nodes that suit it best "
        '(its toleration has key "dedicatd", not "dedicated").',
        "the pod requests 2 cpu, more than is free on any node that it can use.",
        then=ROOM,
    ),
    case(
        "a toleration for another team's pool does not",
        {"cpu": 2, "tolerations": [m.toleration("dedicated", "batch")]},
        on_both(cpu=3),
        "the pod requests 2 cpu, more than is free on any node that it can use.",
        then=ROOM,
    ),
    case(
        "a typo in a value",
        {"nodeSelector": {"disk": "nmve"}},
        [],
        "no node has the label disk=nmve (did you mean disk=nvme?).",
        "no node has the label disk=nmve (some have that key).",
        then=SELECTOR,
    ),
    case(
        "a typo in a key, and a taint behind it",
        {"affinity": m.node_affinity(m.expression("pol", "In", "gpu"))},
        [],
        "no node has the label pol=gpu (did you mean pool=gpu?); "
        f"{UNTOLERATED} the nodes that suit it best.",
        "no node has the label pol=gpu (none has that key).",
        then=f"Check spec.affinity.nodeAffinity{IF_RIGHT}",
    ),
    case(
        "another zone is no typo",
        {"nodeSelector": {m.ZONE: "zone-d"}},
        [],
        f"no node has the label {m.ZONE}=zone-d (nodes have zone-a, zone-b, zone-c).",
        f"no node has the label {m.ZONE}=zone-d (some have that key).",
        then=SELECTOR,
    ),
    case(
        "labels that no node has together",
        {"nodeSelector": {"disk": "nvme", "pool": "gpu"}},
        [],
        "no node matches both disk=nvme and pool=gpu.",
        then=SELECTOR,
    ),
    case(
        "too large for any node but the reserved ones",
        {"cpu": 6},
        [],
        "the pod requests 6 cpu, 2 more than is allocatable on the nodes that suit it best "
        "(at most 4).",
        "the pod requests 6 cpu, more than is allocatable on the nodes that suit it best.",
        then=REQUESTS,
    ),
    case(
        "a typo in a resource",
        {"requests": {"nvidia.com/gpus": 1}},
        [],
        "the pod requests nvidia.com/gpus, which no node offers (did you mean nvidia.com/gpu?).",
        then=REQUESTS,
    ),
    case(
        "each node short of something else",
        {"cpu": 2, "memory": "8Gi"},
        [m.pod("a", node="plain-1", cpu=3), m.pod("b", node="plain-2", memory="9Gi")],
        "the pod requests 2 cpu, more than is free on some nodes; "
        "the pod requests 8Gi of memory, more than is free on other nodes.",
        then=ROOM,
    ),
    case(
        "a cordon, which its taint only repeats",
        {"nodeSelector": {"old": "yes"}},
        [
            m.node(
                "drained",
                labels={"old": "yes"},
                unschedulable=True,
                taints=[m.taint("node.kubernetes.io/unschedulable")],
            )
        ],
        "a cordon keeps the pod off node drained.",
        "a cordon keeps the pod off every node that it selects.",
        then="Wait for the cordon to be lifted.",
    ),
    case(
        "a host port",
        with_port(80),
        on_both(**with_port(80)),
        "host port 80/TCP is taken on every node that it can use (pod old-1 uses it).",
        then=PORT,
    ),
    case(
        "a host port that another namespace holds",
        with_port(80),
        on_both("other", **with_port(80)),
        "host port 80/TCP is taken on every node that it can use.",
        then=PORT,
    ),
    case(
        "a spread that counts tainted nodes",
        {"labels": WEB, "topologySpreadConstraints": [m.spread(WEB, m.HOSTNAME)]},
        on_both(labels=WEB),
        f"the pod's spread over {m.HOSTNAME} counts tainted nodes that it cannot use, "
        "as nodeTaintsPolicy is not Honor.",
        then="Check spec.topologySpreadConstraints, or wait for room in a domain with fewer such "
        "pods.",
    ),
    case(
        "a typo in a topology key",
        {"topologySpreadConstraints": [m.spread(WEB, "zone")]},
        [],
        "no node has the label zone, the topologyKey of the pod's spread "
        f"(did you mean {m.ZONE}?).",
        then=f"Check spec.topologySpreadConstraints{IF_RIGHT}",
    ),
    case(
        "its own anti-affinity",
        {"affinity": m.pod_anti_affinity(WEB, m.ZONE)},
        on_both(labels=WEB),
        f"the pod's anti-affinity to pods with app=web (such as old-1) in the same {m.ZONE} "
        "rules out every node that it can use.",
        then="Check spec.affinity.podAntiAffinity; if it is right, ask an administrator for more "
        "nodes.",
    ),
    case(
        "a neighbour's anti-affinity",
        {"labels": WEB},
        on_both(affinity=m.pod_anti_affinity(WEB)),
        "other pods' anti-affinity rules out every node that it can use "
        f"(pod old-1 allows no pod with these labels in its {m.HOSTNAME}).",
        then=LABELS,
    ),
    case(
        "another namespace's anti-affinity",
        {"labels": WEB},
        on_both("other", affinity=m.pod_anti_affinity(WEB, namespaces=["default"])),
        "other pods' anti-affinity to the pod's labels rules out every node that it can use.",
        then=LABELS,
    ),
    case(
        "affinity to pods that do not exist",
        {"affinity": m.pod_affinity(WEB)},
        [],
        "the pod's affinity needs pods with app=web, and none is on a node in namespace default.",
        then="Check spec.affinity.podAffinity, and that those pods run.",
    ),
    case(
        "affinity to a pod behind a taint",
        {"affinity": m.pod_affinity(WEB)},
        [m.pod("web", node="gpu-2", labels=WEB)],
        f"{UNTOLERATED} node gpu-2.",
        "the pod does not tolerate a taint found on the nodes that suit it best.",
        then=TOLERATIONS,
    ),
    case(
        "a volume in another zone",
        {"nodeSelector": {"disk": "nvme"}, "volumes": v.mounts("logs", "data")},
        [*v.bound_pair("logs"), *v.bound_pair("data", zone="zone-b")],
        f"the volume of claim data cannot be mounted on node plain-1 (it needs {m.ZONE}=zone-b).",
        "the volume of claim data cannot be mounted on any node that it selects.",
        then="Check the pod's nodeSelector and affinity, or ask an administrator about the volume.",
    ),
    case(
        "a typo in a StorageClass",
        {"volumes": v.mounts("data")},
        [v.storage_class("standard"), v.claim("data", "standrad")],
        "claim data is not bound, and its StorageClass standrad does not exist "
        "(did you mean standard?).",
        "claim data is not bound, and its StorageClass standrad does not exist.",
        then=UNBOUND,
    ),
    case(
        "a typo in a claim",
        {"volumes": v.mounts("dtaa")},
        [v.claim("data"), v.claim("dtab", namespace="other")],
        "namespace default has no claim dtaa (did you mean data?).",
        then=NO_CLAIM,
    ),
    case(
        "a claim for one pod",
        {"volumes": v.mounts("data")},
        [*v.bound_pair("data", modes=["ReadWriteOncePod"]), v.pod("db", "data", node="plain-1")],
        "claim data is ReadWriteOncePod, and pod db uses it.",
        then="Check spec.volumes, or wait for the other pod to end.",
    ),
    case(
        "a toleration for another pool",
        ON_GPUS | {"tolerations": [m.toleration("dedicated", "batch")]},
        [],
        f"{UNTOLERATED} every node that it selects "
        "(its toleration for dedicated has another value).",
        f"{HIDDEN} every node that it selects (its toleration for dedicated has another value).",
        then=TOLERATIONS,
    ),
    case(
        "a neighbour with the toleration",
        ON_GPUS,
        [
            m.pod("theirs", node="gpu-1", namespace="other", tolerations=[m.toleration()]),
            m.pod("train", node="gpu-2", tolerations=[m.toleration("dedicated", "gpu")]),
        ],
        f"{UNTOLERATED} every node that it selects.",
        f"{HIDDEN} every node that it selects (pod train does).",
        then=TOLERATIONS,
    ),
    case(
        "a typo in a well-known taint",
        ON_GPUS | {"tolerations": [m.toleration("nvidia.com/gpus")]},
        [],
        f"{UNTOLERATED} every node that it selects.",
        f"{HIDDEN} every node that it selects "
        "(it tolerates nvidia.com/gpus: did you mean nvidia.com/gpu?).",
        then=TOLERATIONS,
    ),
    case(
        "a neighbour that spells the label right",
        {"nodeSelector": {"disk": "nmve"}},
        [m.pod("db", node="plain-1", nodeSelector={"disk": "nvme"})],
        "no node has the label disk=nmve (did you mean disk=nvme?).",
        "no node has the label disk=nmve (pod db has a node, and spells it differently).",
        then=SELECTOR,
    ),
    case(
        "another namespace's pod that spells the label right",
        {"nodeSelector": {"disk": "nmve"}},
        [m.pod("db", node="plain-1", namespace="other", nodeSelector={"disk": "nvme"})],
        "no node has the label disk=nmve (did you mean disk=nvme?).",
        "no node has the label disk=nmve (some have that key).",
        then=SELECTOR,
    ),
    case(
        "a retired label",
        {"nodeSelector": {"failure-domain.beta.kubernetes.io/zone": "zone-a"}},
        [],
        "no node has the label failure-domain.beta.kubernetes.io/zone=zone-a "
        f"(did you mean {m.ZONE}=zone-a?).",
        then=SELECTOR,
    ),
    case(
        "another name for the same architecture",
        {"nodeSelector": {ARCH: "x86_64"}},
        [m.node("intel", labels={ARCH: "amd64"})],
        f"no node has the label {ARCH}=x86_64 (did you mean {ARCH}=amd64?).",
        then=SELECTOR,
    ),
    case(
        "millicores without their unit",
        {"cpu": 500, "nodeSelector": {"disk": "nvme"}},
        [],
        "the pod requests 500 cpu, 496 more than is allocatable on node plain-1 (at most 4): "
        "that is whole cores, and millicores are written 500m.",
        "the pod requests 500 cpu, more than is allocatable on any node that it selects: "
        "that is whole cores, and millicores are written 500m.",
        then=REQUESTS,
    ),
    case(
        "a large machine's worth of cores",
        {"cpu": 128, "nodeSelector": {"disk": "nvme"}},
        [],
        "the pod requests 128 cpu, 124 more than is allocatable on node plain-1 (at most 4).",
        "the pod requests 128 cpu, more than is allocatable on any node that it selects.",
        then=REQUESTS,
    ),
    case(
        "two obstacles",
        ON_GPUS | {"gpu": 8},
        [],
        f"{UNTOLERATED} every node that it selects; the pod requests 8 nvidia.com/gpu, 4 more "
        "than is allocatable on those nodes (at most 4).",
        f"{HIDDEN} every node that it selects; the pod requests 8 nvidia.com/gpu, more than is "
        "allocatable on those nodes.",
        then=f"{TOLERATIONS} {REQUESTS}",
    ),
    case(
        "a StorageClass that another claim spells right",
        {"volumes": v.mounts("data")},
        [v.storage_class(), v.claim("data", "locla"), *v.bound_pair("logs")],
        "claim data is not bound, and its StorageClass locla does not exist (did you mean local?).",
        then=UNBOUND,
    ),
    case(
        "a claim with no volume to get",
        {"volumes": v.mounts("data")},
        [v.storage_class(), v.claim("data")],
        "claim data (1Gi, StorageClass local) cannot get a volume on the nodes that suit it best.",
        then="Check the claim's spec; if it is right, ask an administrator for a volume.",
    ),
]


@pytest.mark.parametrize(("fields", "others", "full", "redacted"), CASES)
def test_a_hint_is_about_the_nearest_miss(fields, others, full, redacted):
    pod = m.pod("p", **fields)
    assert hint_for(pod, *NODES, *others) == full
    assert hint_for(pod, *reversed([*NODES, *others])) == full
    assert hint_for(pod, *NODES, *others, redact=True) == redacted


OTHER_THINGS = [
    ("arm64", "amd64"),
    ("a100", "h100"),
    ("l4", "t4"),
    ("m5.large", "c5.large"),
    ("m5.xlarge", "m5.2xlarge"),
    ("cpu", "gpu"),
    ("ssd", "hdd"),
    ("premium-ssd", "premium-hdd"),
    ("nvidia-tesla-a100", "nvidia-tesla-v100"),
]


def asking_for(wanted, offered):
    """Pods that name one thing, each with a cluster that has only the other."""
    for key in (ARCH, "kind"):
        neighbour = m.pod("old", node="n", nodeSelector={key: offered})
        yield {"nodeSelector": {key: wanted}}, [m.node("n", labels={key: offered}), neighbour]
    yield {"nodeSelector": {wanted: "yes"}}, [m.node("n", labels={offered: "yes"})]
    asked, there = {f"x.io/my-{wanted}": 1}, {f"x.io/my-{offered}": 1}
    yield {"requests": asked}, [m.node("n", allocatable=there)]
    for toleration, taint in [((wanted, "x"), (offered, "x")), (("k", wanted), ("k", offered))]:
        yield {"tolerations": [m.toleration(*toleration)]}, [m.node("n", taints=[m.taint(*taint)])]
    claims = v.claim("data", wanted), v.claim("old", offered, volume="pv")
    yield {"volumes": v.mounts("data")}, [m.node("n"), v.storage_class(offered), *claims]


@pytest.mark.parametrize("redact", [False, True], ids=["full", "redacted"])
@pytest.mark.parametrize(("one", "other"), OTHER_THINGS)
def test_another_architecture_model_or_size_is_not_offered_as_a_typo(one, other, redact):
    for fields, cluster in (*asking_for(one, other), *asking_for(other, one)):
        text = hint_for(m.pod("p", **fields), *cluster, redact=redact)
        assert re.search("no node (has|offers)|does not (tolerate|exist)", text), text
        assert not re.search('did you mean|spells it|", not "', text), text


@pytest.mark.parametrize("redact", [False, True], ids=["full", "redacted"])
@pytest.mark.parametrize(
    ("wanted", "offered"),
    [
        ("amd.com/gpu", "nvidia.com/gpu"),
        ("nvidia.com/mig-1g.5gb", "nvidia.com/mig-1g.10gb"),
        ("hugepages-1Gi", "hugepages-2Mi"),
    ],
)
def test_another_vendor_or_size_of_a_resource_is_not_offered_as_a_typo(wanted, offered, redact):
    node = m.node("n", allocatable={offered: 8}, labels={offered: "yes"})
    for fields in ({"requests": {wanted: 1}}, {"nodeSelector": {wanted: "yes"}}):
        text = hint_for(m.pod("p", **fields), node, redact=redact)
        assert "no node" in text
        assert "did you mean" not in text


def test_a_long_redacted_hint_still_ends_with_what_to_do():
    text = hint_for(m.pod("p", nodeSelector={"é" * 900: "x"}), *NODES, redact=True)
    assert text.endswith(f" ... {SELECTOR}")
    assert len(text.encode()) <= 400


def test_a_cluster_with_no_nodes_needs_no_hint():
    assert hint_for(m.pod("p")) == ""


def test_a_hint_holds_while_free_amounts_drift():
    pod = m.pod("p", cpu=2)
    assert len({hint_for(pod, *NODES, *on_both(cpu=cpu)) for cpu in ("2100m", 3, 4)}) == 1


def test_a_disabled_filter_is_not_blamed():
    config = {"profiles": [{"plugins": {"filter": {"disabled": [{"name": "TaintToleration"}]}}}]}
    assert hint_for(m.pod("p", gpu=5), *NODES, config=config) == (
        "the pod requests 5 nvidia.com/gpu, 1 more than is allocatable on any node with "
        "nvidia.com/gpu (at most 4)."
    )


def test_a_hint_is_short_and_printable_whatever_the_pod_says():
    text = hint_for(m.pod("p", nodeSelector={"a\x1b[2J\n" + "é" * 900: "x"}), *NODES)
    assert text.startswith(r"no node has the label a\x1b[2J\n")
    assert text.isprintable()
    assert len(text.encode()) <= 400


@pytest.mark.parametrize("length", [10, 900, 960, 1000, 1024, 1025, 5000])
def test_an_event_holds_a_message_that_fits_whole_and_the_hint_if_it_can(length):
    message, advice = "m" * length, "é" * 50
    note = event_note(message, advice)
    assert len(note.encode()) <= 1024
    assert note.startswith(message if length <= 1024 else message[:900])
    assert note.endswith(f" Hint: {advice}") == (length <= 900 or length > 1024)
    assert (" Hint: éé" in note) == (length not in (1000, 1024))
