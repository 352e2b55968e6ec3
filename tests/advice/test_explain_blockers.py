"""The particulars that an explanation gives of each kind of blocker."""

import pytest

from scheduler.explain.as_json import explanation_json
from scheduler.explain.as_text import explanation_lines
from scheduler.explain.explainer import Explainer
from scheduler.explain.lookup import look_up
from scheduler.explain.questions import about_pod
from testkit import manifests as m
from testkit import volumes as v
from testkit.subjects import view_of

WEB = {"app": "web"}
GPU_TAINT = m.taint("dedicated", "gpu")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def explain(*manifests):
    view = view_of(*manifests)
    return Explainer(view).explain(about_pod(view.snapshot, look_up(view.snapshot, "p", None)))


def reasons(*manifests):
    return {n["name"]: n["reasons"] for n in explanation_json(explain(*manifests))["nodes"]}


def prose(*manifests):
    return " ".join(" ".join(explanation_lines(explain(*manifests))).split())


def terms(*each):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(each)}}}


def with_port(name, **fields):
    ports = [{"containerPort": 80, "hostPort": 80}]
    return m.pod(name, containers=[m.container(ports=ports)], **fields)


CASES = {
    "a cordon and its taint are one blocker": (
        [m.node("n", unschedulable=True, taints=[m.taint("node.kubernetes.io/unschedulable")])],
        m.pod("p"),
        ["cordoned (unschedulable)"],
    ),
    "every taint is named, with the field that nearly matches": (
        [m.node("n", taints=[GPU_TAINT, m.taint("spot"), m.taint("x", None, "PreferNoSchedule")])],
        m.pod("p", tolerations=[m.toleration("dedicated", "gpu", "NoExecute")]),
        [
            "untolerated taint dedicated=gpu:NoSchedule: "
            'the toleration has effect "NoExecute", not "NoSchedule"',
            "untolerated taint spot:NoSchedule",
        ],
    ),
    "every expression that fails is named, with what the node has": (
        [m.node("n", labels={"diskType": "ssd", "cores": "4", "os": "linux"})],
        m.pod(
            "p",
            nodeSelector={"disktype": "ssd", "os": "linux"},
            affinity=m.node_affinity(m.expression("cores", "Gt", "8")),
        ),
        [
            "nodeSelector wants disktype=ssd: it has no such label, but diskType=ssd",
            "node affinity wants cores>8: it has 4",
        ],
    ),
    "a node is held to the term that it comes nearest to": (
        [m.node("n", labels={"a": "1"})],
        m.pod(
            "p",
            affinity=terms(
                {"matchExpressions": [m.expression("x", "Exists"), m.expression("y", "Exists")]},
                {"matchExpressions": [m.expression("a", "In", "2", "3")]},
            ),
        ),
        ["node affinity term 2 of 2 wants a in (2, 3): it has 1"],
    ),
    "a named node is missing": (
        [m.node("n")],
        m.pod("p", affinity=terms({"matchFields": [m.expression("metadata.name", "In", "x")]})),
        ["node affinity allows only node x, which does not exist"],
    ),
    "each shortfall says whether the node could ever hold the pod": (
        [m.node("n", pods=1), m.pod("old", node="n", cpu="3")],
        m.pod("p", cpu="1500m", memory="32Gi", gpu=1),
        [
            "too many pods: it has a limit of 1",
            "insufficient cpu (needs 1500m): 1 free, 500m short",
            "insufficient memory (needs 32Gi): too small even if empty, it has 16Gi",
            "insufficient nvidia.com/gpu (needs 1): it has none",
        ],
    ),
    "a resource is misspelt": (
        [m.node("n", gpu=1)],
        m.pod("p", requests={"nvidia.com/gpus": 1}),
        ["insufficient nvidia.com/gpus (needs 1): it has none, but nvidia.com/gpu"],
    ),
    "a nominated pod holds room and a port": (
        [m.node("n"), with_port("next", overhead={"cpu": "3"}, status={"nominatedNodeName": "n"})],
        with_port("p", overhead={"cpu": "2"}),
        [
            "insufficient cpu (needs 2): 1 free, 1 short, with room kept for nominated pods",
            "host port 80/TCP is taken: held by default/next (nominated)",
        ],
    ),
    "anti-affinity works both ways, across a zone": (
        [
            m.node("n", zone="a"),
            m.node("other", zone="a"),
            m.pod("db", node="other", labels={"app": "db"}),
            m.pod("shy", node="n", affinity=m.pod_anti_affinity(WEB)),
        ],
        m.pod("p", labels=WEB, affinity=m.pod_anti_affinity({"app": "db"}, m.ZONE)),
        [
            f"pod anti-affinity allows no pod with app=db in the same {m.ZONE}: found default/db",
            "another pod's anti-affinity allows no pod with app=web on the node: "
            "repelled by default/shy",
        ],
    ),
    "a spread's key is missing": (
        [m.node("n")],
        m.pod("p", topologySpreadConstraints=[m.spread(WEB, "rack")]),
        ["topology spread wants a label rack: it has no such label"],
    ),
    "every unusable claim is named once": (
        [m.node("n"), v.storage_class(), v.claim("b", "fast")],
        v.pod("p", "a", "b"),
        [
            "claim a not found in namespace default",
            "claim b is unbound: StorageClass fast does not exist (there is local)",
        ],
    ),
    "a volume is in another zone": (
        [m.node("n", zone="a"), *v.bound_pair("data", zone="b")],
        v.pod("p", "data"),
        [f"volume pv-data of claim data wants {m.ZONE}=b"],
    ),
    "a ReadWriteOncePod claim is in use, and the driver is at its limit": (
        [
            m.node("n"),
            v.csi_node("n", 1),
            *v.bound_pair("own", modes=["ReadWriteOncePod"]),
            *v.bound_pair("more"),
            v.pod("old", "own", node="n"),
        ],
        v.pod("p", "own", "more"),
        [
            "claim own is ReadWriteOncePod, and default/old uses it",
            f"too many volumes of {v.DRIVER} (needs 2): it has room for none",
        ],
    ),
    "a driver reports too little capacity": (
        [m.node("n"), v.storage_class("lvm", v.DRIVER), v.csi_driver(), v.claim("data", "lvm")],
        v.pod("p", "data"),
        [f"{v.DRIVER} reports too little capacity for claim data (1Gi of lvm)"],
    ),
}


@pytest.mark.parametrize(("objects", "pod", "expected"), CASES.values(), ids=CASES)
def test_reasons(objects, pod, expected):
    assert reasons(*objects, pod)["n"] == expected


def test_a_pod_past_a_limit_is_an_error_that_names_it():
    cluster = m.node("n"), m.pod("p", labels={f"k{index}": "v" for index in range(501)})
    assert explanation_json(explain(*cluster))["verdict"] == "Error"
    assert "This pod has 501 labels, and Berth's limit is 500." in prose(*cluster)


def test_a_neighbours_anti_affinity_past_a_limit_is_named():
    affinity = m.pod_anti_affinity({"app": "web"})
    affinity["podAntiAffinity"][REQUIRED] *= 1001
    large = m.pod("large", node="n", affinity=affinity)
    [reason] = reasons(m.node("n"), large, m.pod("p", labels={"app": "web"}))["n"]
    assert "past Berth's limit of 1,000 terms" in reason


@pytest.mark.parametrize(
    ("value", "order"),
    [("GPU", ["e-tainted", "d-full", "c-fuller"]), ("batch", ["d-full", "c-fuller", "e-tainted"])],
    ids=["a typo in a toleration", "a toleration for another pool"],
)
def test_the_nearest_miss_comes_first(value, order):
    pool = {"labels": {"pool": "gpu"}, "gpu": 2}
    found = reasons(
        m.node("a-control", taints=[m.taint("node-role.kubernetes.io/control-plane")], **pool),
        m.node("b-plain"),
        m.node("c-fuller", **pool),
        m.node("d-full", **pool),
        m.node("e-tainted", taints=[GPU_TAINT], **pool),
        m.pod("two", node="c-fuller", gpu=2),
        m.pod("one", node="d-full", gpu=1),
        m.pod(
            "p", gpu=2, nodeSelector={"pool": "gpu"}, tolerations=[m.toleration("dedicated", value)]
        ),
    )
    assert list(found) == [*order, "a-control", "b-plain"]


def test_a_value_in_the_wrong_case_points_to_the_node_that_was_meant():
    nodes = m.node("a", zone="zone-a"), m.node("b", zone="zone-b")
    assert list(reasons(*nodes, m.pod("p", nodeSelector={m.ZONE: "zone-B"}))) == ["b", "a"]


def test_spread_gives_the_counts_and_the_domain_that_holds_them_down():
    text = prose(
        m.node("a", zone="a"),
        m.node("b", zone="b"),
        m.node("c", zone="c", taints=[GPU_TAINT]),
        *(m.pod(f"web-{node}", node=node, labels=WEB) for node in "ab"),
        m.pod("p", labels=WEB, topologySpreadConstraints=[m.spread(WEB)]),
    )
    assert "2 nodes (a, b), the nearest miss: - topology spread" in text
    assert "has maxSkew 1: the skew would be 2" in text
    assert f"app=web by {m.ZONE}: 1 in a, 1 in b, 0 in c. Taints keep the pod out of c" in text


def test_spread_says_when_there_are_too_few_domains():
    spread = [m.spread(WEB, minDomains=3)]
    pods = (
        m.pod("web", node="a", labels=WEB),
        m.pod("p", labels=WEB, topologySpreadConstraints=spread),
    )
    assert "minDomains is 3, and with only 1 domain" in prose(m.node("a", zone="a"), *pods)


def test_affinity_says_when_the_wanted_pods_are_in_another_namespace():
    web = m.pod("web", namespace="shop", node="a", labels=WEB)
    text = prose(m.node("a"), web, m.pod("p", affinity=m.pod_affinity(WEB)))
    assert "No running pod in namespace default has app=web. Such pods run in shop" in text


def test_a_claim_hears_what_is_wrong_with_the_free_volumes():
    storage = v.storage_class(), v.claim("data", size="2Gi"), v.volume("small", node="a")
    assert "The largest, small, has only 1Gi." in prose(m.node("a"), *storage, v.pod("p", "data"))


@pytest.mark.parametrize("nodes", [7, 8, 9])
def test_a_fix_that_adds_a_node_leaves_the_explanation_whole(nodes):
    text = prose(*(m.node(f"n{index}") for index in range(nodes)), m.pod("p", gpu=1))
    assert f"{nodes} nodes (n0, n1, n2 and {nodes - 3} more)" in text
