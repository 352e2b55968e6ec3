"""What a hint says."""

import pytest

from scheduler.advice.hints import event_note, hint
from tests.support import manifests as m
from tests.support import volumes as v
from tests.support.engine import Rig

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


def hint_for(pod, *cluster, redact=False, config=None):
    pod = m.record(pod)
    return hint(Rig(*cluster, config=config).engine.framework_for(pod), pod, redact=redact)


def on_both(namespace="default", **fields):
    return [m.pod(f"old-{n}", node=f"plain-{n}", namespace=namespace, **fields) for n in (1, 2)]


def with_port(port):
    return {"containers": [m.container(ports=[{"containerPort": port, "hostPort": port}])]}


def case(name, fields, others, full, redacted=None):
    return pytest.param(fields, others, full, full if redacted is None else redacted, id=name)


CASES = [
    case("a pod that fits", {}, [], ""),
    case("a field that the message already names", {"resourceClaims": [{"name": "x"}]}, [], ""),
    case(
        "the selected pool's taint",
        ON_GPUS,
        [],
        f"{UNTOLERATED} every node that it selects.",
        "the pod does not tolerate a taint found on every node that it selects.",
    ),
    case(
        "the taint of the pool that it needs",
        {"gpu": 1},
        [],
        f"{UNTOLERATED} every node with nvidia.com/gpu.",
        "the pod does not tolerate a taint found on every node with nvidia.com/gpu.",
    ),
    case(
        "a toleration with the wrong value",
        ON_GPUS | {"tolerations": [m.toleration("dedicated", "GPU")]},
        [],
        f'{UNTOLERATED} every node that it selects (its toleration has value "GPU", not "gpu").',
        "the pod does not tolerate a taint found on every node that it selects "
        "(check the value of its toleration for dedicated).",
    ),
    case(
        "a slip in a toleration outweighs full untainted nodes",
        {"cpu": 2, "tolerations": [m.toleration("dedicatd", "gpu")]},
        on_both(cpu=3),
        f"{UNTOLERATED} the nodes that suit it best "
        '(its toleration has key "dedicatd", not "dedicated").',
        "the pod does not tolerate a taint found on the nodes that suit it best "
        "(check the key of its toleration for dedicatd).",
    ),
    case(
        "a toleration for another team's pool does not",
        {"cpu": 2, "tolerations": [m.toleration("dedicated", "batch")]},
        on_both(cpu=3),
        "the pod requests 2 cpu, more than is free on any node that it can use.",
    ),
    case(
        "a typo in a value",
        {"nodeSelector": {"disk": "nmve"}},
        [],
        "no node has the label disk=nmve (did you mean disk=nvme?).",
        "no node has the label disk=nmve.",
    ),
    case(
        "a typo in a key, and a taint behind it",
        {"affinity": m.node_affinity(m.expression("pol", "In", "gpu"))},
        [],
        "no node has the label pol=gpu (did you mean pool=gpu?); "
        f"{UNTOLERATED} the nodes that suit it best.",
        "no node has the label pol=gpu; "
        "the pod does not tolerate a taint found on the nodes that suit it best.",
    ),
    case(
        "another zone is no typo",
        {"nodeSelector": {m.ZONE: "zone-d"}},
        [],
        f"no node has the label {m.ZONE}=zone-d (nodes have zone-a, zone-b, zone-c).",
        f"no node has the label {m.ZONE}=zone-d.",
    ),
    case(
        "labels that no node has together",
        {"nodeSelector": {"disk": "nvme", "pool": "gpu"}},
        [],
        "no node matches both disk=nvme and pool=gpu.",
    ),
    case(
        "too large for any node but the reserved ones",
        {"cpu": 6},
        [],
        "the pod requests 6 cpu, 2 more than is allocatable on the nodes that suit it best "
        "(at most 4).",
        "the pod requests 6 cpu, more than is allocatable on the nodes that suit it best.",
    ),
    case(
        "a typo in a resource",
        {"requests": {"nvidia.com/gpus": 1}},
        [],
        "the pod requests nvidia.com/gpus, which no node offers (did you mean nvidia.com/gpu?).",
        "the pod requests nvidia.com/gpus, which no node offers.",
    ),
    case(
        "each node short of something else",
        {"cpu": 2, "memory": "8Gi"},
        [m.pod("a", node="plain-1", cpu=3), m.pod("b", node="plain-2", memory="9Gi")],
        "the pod requests 2 cpu, more than is free on some nodes; "
        "the pod requests 8Gi of memory, more than is free on other nodes.",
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
    ),
    case(
        "a host port",
        with_port(80),
        on_both(**with_port(80)),
        "host port 80/TCP is taken on every node that it can use (pod old-1 uses it).",
        "host port 80/TCP is taken on every node that it can use.",
    ),
    case(
        "a host port that another namespace holds",
        with_port(80),
        on_both("other", **with_port(80)),
        "host port 80/TCP is taken on every node that it can use.",
    ),
    case(
        "a spread that counts tainted nodes",
        {"labels": WEB, "topologySpreadConstraints": [m.spread(WEB, m.HOSTNAME)]},
        on_both(labels=WEB),
        f"the pod's spread over {m.HOSTNAME} counts tainted nodes that it cannot use: "
        "set nodeTaintsPolicy: Honor.",
    ),
    case(
        "a typo in a topology key",
        {"topologySpreadConstraints": [m.spread(WEB, "zone")]},
        [],
        "no node has the label zone, the topologyKey of the pod's spread "
        f"(did you mean {m.ZONE}?).",
        "no node has the label zone, the topologyKey of the pod's spread.",
    ),
    case(
        "its own anti-affinity",
        {"affinity": m.pod_anti_affinity(WEB, m.ZONE)},
        on_both(labels=WEB),
        f"the pod's anti-affinity to pods with app=web (such as old-1) in the same {m.ZONE} "
        "rules out every node that it can use.",
        f"the pod's anti-affinity to pods with app=web in the same {m.ZONE} "
        "rules out every node that it can use.",
    ),
    case(
        "a neighbour's anti-affinity",
        {"labels": WEB},
        on_both(affinity=m.pod_anti_affinity(WEB)),
        "other pods' anti-affinity rules out every node that it can use "
        f"(pod old-1 allows no pod with these labels in its {m.HOSTNAME}).",
        "other pods' anti-affinity to the pod's labels rules out every node that it can use.",
    ),
    case(
        "another namespace's anti-affinity",
        {"labels": WEB},
        on_both("other", affinity=m.pod_anti_affinity(WEB, namespaces=["default"])),
        "other pods' anti-affinity to the pod's labels rules out every node that it can use.",
    ),
    case(
        "affinity to pods that do not exist",
        {"affinity": m.pod_affinity(WEB)},
        [],
        "the pod's affinity needs pods with app=web, and none is on a node in namespace default.",
    ),
    case(
        "affinity to a pod behind a taint",
        {"affinity": m.pod_affinity(WEB)},
        [m.pod("web", node="gpu-2", labels=WEB)],
        f"{UNTOLERATED} node gpu-2.",
        "the pod does not tolerate a taint found on the nodes that suit it best.",
    ),
    case(
        "a volume in another zone",
        {"nodeSelector": {"disk": "nvme"}, "volumes": v.mounts("logs", "data")},
        [*v.bound_pair("logs"), *v.bound_pair("data", zone="zone-b")],
        f"the volume of claim data cannot be mounted on node plain-1 (it needs {m.ZONE}=zone-b).",
        "the volume of claim data cannot be mounted on any node that it selects.",
    ),
    case(
        "a typo in a StorageClass",
        {"volumes": v.mounts("data")},
        [v.storage_class("standard"), v.claim("data", "standrad")],
        "claim data is not bound, and its StorageClass standrad does not exist "
        "(did you mean standard?).",
        "claim data is not bound.",
    ),
    case(
        "a typo in a claim",
        {"volumes": v.mounts("dtaa")},
        [v.claim("data"), v.claim("dtab", namespace="other")],
        "namespace default has no claim dtaa (did you mean data?).",
        "",
    ),
    case(
        "a claim for one pod",
        {"volumes": v.mounts("data")},
        [*v.bound_pair("data", modes=["ReadWriteOncePod"]), v.pod("db", "data", node="plain-1")],
        "claim data is ReadWriteOncePod, and pod db uses it.",
        "another pod uses claim data, which cannot be shared.",
    ),
]


@pytest.mark.parametrize(("fields", "others", "full", "redacted"), CASES)
def test_a_hint_is_about_the_nearest_miss(fields, others, full, redacted):
    pod = m.pod("p", **fields)
    assert hint_for(pod, *NODES, *others) == full
    assert hint_for(pod, *reversed([*NODES, *others])) == full
    assert hint_for(pod, *NODES, *others, redact=True) == redacted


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
