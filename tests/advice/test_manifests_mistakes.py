"""What is said of a mistake. A real API server confirms that each is one."""

import json

import pytest
import yaml

from scheduler.kube.client.errors import ApiError
from scheduler.manifests.catalog import API_VERSIONS, CLUSTER_SCOPED
from scheduler.manifests.custom import Remarks
from scheduler.manifests.files import read_cluster, read_manifests
from scheduler.manifests.schema import TABLE
from scheduler.model.errors import UserError
from testkit import manifests as m
from tests.advice import openapi
from tests.advice.server import dry_run, written

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
POD = "spec.template.spec"
MAIN = f"{POD}.containers.0"
STORED = {"uid": "1", "resourceVersion": "1"}

# Where to put what in a Deployment, and words of the error.
MISSPELT = [
    ("spec.tolerations", "[]", f"spec.tolerations: unknown field. It belongs under {POD}."),
    ("tolerations", "[]", f"It belongs under {POD}."),
    ("spec.toleration", "[]", f'Did you mean "tolerations", under {POD}?'),
    (
        f"{MAIN}.tolerations",
        "[]",
        f"containers[0].tolerations: unknown field. It belongs under {POD}",
    ),
    ("spec.template.nodeSelector", "{}", f"It belongs under {POD}."),
    ("spec.template.metadata.nodeSelector", "{}", f"It belongs under {POD}."),
    ("spec.template.labels", "{}", "It belongs under spec.template.metadata."),
    (f"{POD}.nodeAffinity", "{}", f"It belongs under {POD}.affinity."),
    (f"{POD}.nodeselector", "{}", 'Did you mean "nodeSelector"?'),
    (f"{POD}.securityContext", "{tolerations: []}", f"It belongs under {POD}."),
    (f"{POD}.affinity", "{podAntiaffinity: {}}", 'Did you mean "podAntiAffinity"?'),
    (f"{POD}.affinity", f"{{{REQUIRED}: {{}}}}", f"It belongs under {POD}.affinity.nodeAffinity"),
    (f"{POD}.nodeSelector", "{tolerations: [a]}", f"got a list. It belongs under {POD}."),
    (f"{POD}.nodeSelector", "{gpu: true}", "gpu: expected a string, got a boolean; put it in"),
    (f"{POD}.nodeSelector", "[a=b]", 'expected a mapping, got a list; write "key: value"'),
    (
        f"{POD}.tolerations",
        "{key: a}",
        'expected a list, got a mapping; begin each entry with "- "',
    ),
    (
        f"{POD}.tolerations",
        "[{key: a, operator: Equals}]",
        'Equal, Exists, Gt, Lt. Did you mean "Equal"?',
    ),
    (f"{POD}.tolerations", "[{key: a, effect: noschedule}]", 'Did you mean "NoSchedule"?'),
    (f"{POD}.tolerations", "[{key: a, values: [b]}]", 'Did you mean "value"?'),
    (f"{MAIN}.resources", "{limit: {}}", 'resources.limit: unknown field. Did you mean "limits"?'),
    (f"{MAIN}.requests", "{}", f"It belongs under {POD}.containers[0].resources."),
    (f"{MAIN}.resources", "{limits: {memory: 512MB}}", '1.5Gi. Did you mean "512M"?'),
    (f"{MAIN}.resources", "{limits: {memory: 1 GiB}}", 'Did you mean "1Gi"?'),
    (f"{MAIN}.resources", "{limits: {cpu: '0,5'}}", 'limits.cpu: "0,5" is not a quantity'),
    ("spec.replicas", "'3'", "expected an integer, got a string; remove the quotes"),
    ("spec.replicas", "3000000000", "does not fit in 32 bits"),
    ("metadata.labels", "{version: 1.5}", "labels.version: expected a string, got a number"),
]
AGAINST_THE_RULES = [
    (f"{MAIN}.imagee", "x", 'Did you mean "image"?'),
    (f"{POD}.colour", "x", f"{POD}.colour: unknown field."),
    (f"{POD}.tolerations", "[{key: a, operator: Exists, value: b}]", "Exists takes no value"),
    (f"{POD}.tolerations", "[{key: a=b}]", '[0].key: "a=b" is not a valid key'),
    (f"{POD}.tolerations", "[{key: a, tolerationSeconds: 5}]", "effect: must be NoExecute"),
    (f"{MAIN}.resources", "{requests: {cpu: 2}, limits: {cpu: 1}}", "2 is above the limit of 1"),
    (f"{MAIN}.resources", "{requests: {nvidia.com/gpu: 1}}", "limits.nvidia.com/gpu: is required"),
    (f"{MAIN}.resources", "{limits: {nvidia.com/gpu: 0.5}}", "must be a whole number"),
    (f"{MAIN}.resources", "{limits: {gpu: 1}}", "as nvidia.com/gpu does"),
    (f"{MAIN}.resources", "{requests: {memroy: 1}}", 'Did you mean "memory"?'),
    (f"{MAIN}.resources", "{requests: {cpu: -1}}", "must not be negative"),
    (
        f"{MAIN}.ports",
        "[{containerPort: 1, hostPort: 8}, {containerPort: 2, hostPort: 8}]",
        "taken",
    ),
    (f"{POD}.topologySpreadConstraints", "[{maxSkew: 1}]", "[0].topologyKey: is required"),
    (f"{POD}.schedulingGates", "[{name: a}, {name: a}]", "repeats schedulingGates[0]"),
    (f"{POD}.containers", "[]", "needs at least one container"),
    (f"{POD}.restartPolicy", "Never", "must be Always in a Deployment"),
    ("spec.selector", "{matchLabels: {app: other}}", "does not match the labels of the template"),
    ("spec.selector", "null", "spec.selector: is required"),
    ("spec.template", "null", "spec.template.spec: is required"),
    ("spec.replicas", "-1", "must not be negative"),
    ("metadata.name", "Web_1", '"Web_1" is not a valid name'),
    ("metadata.name", "null", "Deployment: metadata.name: is required"),
    ("kind", "Deploymnet", 'has no kind "Deploymnet". Did you mean "Deployment"?'),
    ("kind", "deployment", 'Did you mean "Deployment"?'),
    ("kind", "Deploy", 'has no kind "Deploy".'),
    ("apiVersion", "extensions/v1beta1", 'a Deployment has "apps/v1"'),
    ("apiVersion", "v1", 'a Deployment has "apps/v1"'),
]
OTHER_KINDS = [
    (m.node("a", taints=[m.taint("k", effect="NoShedule")]), 'Did you mean "NoSchedule"?'),
    (m.node("a", taints=[{"key": "k"}]), "Node a: spec.taints[0].effect: is required"),
    (m.node("a", taints=[m.taint("k"), m.taint("k", "v")]), "has the same key and effect"),
    (m.node("a") | {"taints": []}, "It belongs under spec."),
    (m.node("a", cpu="four"), 'cpu: "four" is not a quantity'),
    (m.budget("b", {}, minAvailable=1, maxUnavailable=1), "cannot both be set"),
    (m.budget("b", {}, minAvailable="1"), "spec.minAvailable: must be a number of pods"),
    (m.budget("a/b", {}, minAvailable=1), '"a/b" is not a valid name'),
    (
        {"apiVersion": "v1", "kind": "LimitRange", "spec": {"limits": [{"type": "container"}]}},
        'Did you mean "Container"?',
    ),
    (m.pod("p", node="a", schedulingGates=[{"name": "a"}]), "while there are schedulingGates"),
    (m.priority_class("high", 2_000_000_000), "value: must be at most 1,000,000,000"),
    (m.priority_class("system-mine", 1), "are reserved"),
    (m.job("j") | {"spec": {"template": {"spec": m.pod_spec()}}}, "must be Never or OnFailure"),
]


def planted(path, text):
    document = holder = m.deployment("web")
    *steps, last = path.split(".")
    for step in steps:
        holder = holder[int(step) if step.isdigit() else step]
    holder[last] = yaml.safe_load(text)
    return document


def cases(table):
    return [(planted(path, text), words) for path, text, words in table]


ALL = cases(MISSPELT + AGAINST_THE_RULES) + OTHER_KINDS


@pytest.mark.parametrize(("document", "words"), ALL, ids=[words for _, words in ALL])
def test_a_mistake_is_named_with_its_file_object_and_path(document, words, tmp_path):
    path = written(tmp_path, document)
    with pytest.raises(UserError) as caught:
        read_manifests([path])
    assert str(caught.value).startswith(f"{path}: {document['kind']}")
    assert words in str(caught.value)


def test_the_api_server_refuses_every_one_of_those(cluster):
    assert not isinstance(dry_run(cluster, m.deployment("web")), ApiError)
    for document, words in ALL:
        assert isinstance(dry_run(cluster, document), ApiError), words


@pytest.mark.parametrize(("document", "words"), cases(MISSPELT), ids=[w for *_, w in MISSPELT])
def test_a_slip_in_an_edited_dump_is_named_too(document, words, tmp_path):
    path = written(tmp_path, document | {"metadata": document["metadata"] | STORED})
    with pytest.raises(UserError) as caught:
        read_manifests([path])
    assert words in str(caught.value)


def test_a_dump_from_a_later_kubernetes_loads(tmp_path):
    pod = m.pod("a", metadata=STORED, tolerations=[{"key": "k", "operator": "Gt", "value": "1"}])
    pod["spec"] |= {"evictionResponders": [{"name": "x"}], "workloadRef": {"name": "w"}}
    pod["spec"]["containers"][0] |= {"ulimits": [{"name": "nofile"}]}
    pod["status"] = {"phase": "Pending", "resources": {}, "allocatedResources": {"cpu": "1"}}
    node = m.node("n", status={"declaredFeatures": ["A"]})
    node["metadata"] |= STORED
    path = written(tmp_path, pod, node, {"apiVersion": "v1", "kind": "New", "metadata": STORED})
    assert [manifest.load() for manifest in read_manifests([path])] == [pod, node]
    assert [manifest.load() for manifest in read_cluster([path])][:2] == [pod, node]


def test_a_later_field_in_a_part_that_scheduling_does_not_read_is_no_mistake(tmp_path):
    document = planted(f"{MAIN}.securityContext", "{cgroupOptions: {mountMode: Writable}}")
    assert read_manifests([written(tmp_path, document)])[0].load() == document


def test_the_table_of_fields_is_that_of_the_api_server(cluster):
    """To write it anew: python -m tests.advice.openapi"""
    assert json.loads(TABLE.read_text()) == openapi.table(cluster)


def test_no_built_in_kind_is_taken_for_a_misspelling_or_given_the_wrong_scope(cluster, tmp_path):
    groups = [group["preferredVersion"] for group in cluster.request("GET", "/apis")["groups"]]
    others = []
    for version in ("v1", *(group["groupVersion"] for group in groups)):
        root = "/apis" if "/" in version else "/api"
        for resource in cluster.request("GET", f"{root}/{version}")["resources"]:
            kind = resource["kind"]
            if API_VERSIONS.get(kind) == version:
                assert resource["namespaced"] == (kind not in CLUSTER_SCOPED), kind
            elif "/" not in resource["name"]:
                others.append({"apiVersion": version, "kind": kind, "metadata": {"name": "x"}})
    assert len(others) > 30
    remarks = Remarks()
    assert read_manifests([written(tmp_path, *others)], remarks=remarks) == []
    assert remarks == Remarks(others=remarks.others)
