"""Reading files as kubectl, Helm, editors and people write them."""

import io
import json
from pathlib import Path
from random import Random

import pytest
import yaml

from scheduler.manifests import files
from scheduler.manifests.admission import Admission
from scheduler.manifests.controllers import expand
from scheduler.manifests.files import read_cluster, read_manifests
from scheduler.model.errors import UserError
from scheduler.snapshot.objects import Ref
from scheduler.snapshot.view import record_of, records_of
from testkit import manifests as m
from testkit.generate.world import World
from tests.advice.server import essence, written

POD, NODE = m.pod("a", cpu="1"), m.node("one")
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CHART = """\
---
# Source: chart/templates/empty.yaml
---
apiVersion: v1
kind: Secret
metadata: {name: s, labels: {twice: a, twice: b}}
data: {key: !!binary aGk=}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: custom}
spec: {template: {}}
---
apiVersion: v1
kind: Pod
metadata:
  generateName: web-
  creationTimestamp: null
  annotations:
  labels: {app: web, app: web, blank: null}
spec:
  tolerations:
  affinity: {nodeAffinity: null}
  nodeSelector: {}
  containers:
  - name: a
    image: a
    env: [{name: A, value: a, value: b}]
    resources: null
  - name: b
    image: b
    resources:
      requests: {memory: 1e9}
      limits: {cpu: 0.5, nvidia.com/gpu: 1}
status: {}
"""


def listed(*items, kind="List"):
    return {"apiVersion": "v1", "kind": kind, "metadata": {}, "items": list(items)}


def untyped(document):
    return {key: value for key, value in document.items() if key not in ("apiVersion", "kind")}


def saved(folder, text, encoding="utf-8"):
    path = folder / "in.yaml"
    path.write_bytes(text.encode(encoding))
    return path


def loaded(*paths, **options):
    return [manifest.load() for manifest in read_manifests(paths, **options)]


def large(text):
    return text + " " * (1 << 20)


FORMS = {
    "documents": yaml.safe_dump_all([POD, None, NODE]),
    "YAML List": yaml.safe_dump(listed(POD, NODE)),
    "JSON List": json.dumps(listed(POD, NODE), indent=4),
    "large JSON List": large(json.dumps(listed(POD, NODE))),
    "typed Lists": yaml.safe_dump_all(
        [listed(untyped(POD), kind="PodList"), listed(untyped(NODE), kind="NodeList")]
    ),
    "Lists in a List": yaml.safe_dump(listed(listed(POD), listed(), None, NODE)),
    "JSON array": json.dumps([POD, NODE]),
    "the same twice": yaml.safe_dump(listed(POD, NODE, POD)),
    "joined files with marks": f"{yaml.safe_dump(POD)}\ufeff---\n{yaml.safe_dump(NODE)}",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_objects(text, encoding, tmp_path):
    assert loaded(saved(tmp_path, text.replace("\n", "\r\n"), encoding)) == [POD, NODE]


def test_a_rendered_chart_gives_the_pod_that_kubectl_creates_from_it(cluster, tmp_path):
    (pod,) = read_manifests([saved(tmp_path, CHART)])
    assert pod.name.startswith("web-")
    alone = saved(tmp_path, CHART.rpartition("---\n")[2])
    real = json.loads(cluster.kubectl("create", "-f", alone, "--dry-run=server", "-o", "json"))
    assert essence(Admission(read_cluster([])).admit(pod.load())) == essence(real)


@pytest.mark.parametrize("output", ["yaml", "json"])
def test_a_dump_gives_the_records_that_the_cluster_holds(cluster, tmp_path, output):
    kinds = {}
    for change in World(Random(4), size=4).populate():
        metadata = change.manifest["metadata"]
        where = change.kind, metadata["name"], metadata.get("namespace")
        if change.verb == "create" and not cluster.find(*where):
            kinds[change.kind] = cluster.create(change.manifest)
    dump = cluster.kubectl("get", ",".join(kinds), "-A", "--show-managed-fields", "-o", output)
    path = saved(tmp_path, dump)
    real = [m.record(item) for kind in ("Node", "Pod") for item in cluster.list(kind, None)]
    snapshot = read_cluster([path])
    assert len(real) > 10
    assert [m.record(o.load()) for kind in ("Node", "Pod") for o in snapshot.of_kind(kind)] == real
    assert len(read_manifests([path])) == len(list(snapshot))


def test_a_folder_is_read_by_name_and_a_later_file_wins(tmp_path):
    written(tmp_path, m.pod("a", cpu="2"), NODE, name="1.yml")
    written(tmp_path, POD, name="2.json")
    written(tmp_path, "not a manifest", name="README.md")
    (tmp_path / "inner.yaml").mkdir()
    assert loaded(tmp_path) == [POD, NODE]
    with pytest.raises(UserError, match=r"inner\.yaml: has no \.yaml, \.yml or \.json file"):
        loaded(tmp_path / "inner.yaml")


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(POD).encode("utf-16"))))
    assert [str(found) for found in read_manifests([Path("-")])] == [
        "standard input: Pod default/a"
    ]


def test_the_namespace_is_filled_in_only_where_one_is_missing_and_wanted(tmp_path):
    stray = NODE | {"metadata": {"name": "one", "namespace": "x"}}
    path = written(tmp_path, m.pod("a", namespace=None), m.pod("b", namespace="own"), stray)
    assert [found.namespace for found in read_manifests([path], "given")] == ["given", "own", ""]


def test_objects_with_one_generate_name_stay_apart(tmp_path):
    pod = POD | {"metadata": {"generateName": "a-"}}
    assert len({found.name for found in read_manifests([written(tmp_path, pod, pod)])}) == 2


def deep(levels):
    return '{"apiVersion":"v1","kind":"List","items":[' * levels + "]}" * levels


POD_TEXT = yaml.safe_dump(POD)
STORED = {"uid": "1", "resourceVersion": "1"}
REFUSED = {
    "empty": ("# nothing\n", "holds no objects"),
    "prose": ("Error: no chart", "kind: is required"),
    "a word": (f"{POD_TEXT}---\nword", "document 2: is not a Kubernetes object"),
    "capital": ("apiVersion: v1\nKind: Pod", 'kind: is required; found "Kind"'),
    "no version": (yaml.safe_dump(listed(NODE, {"kind": "Pod"})), "items[1]: apiVersion: is req"),
    "made-up kind": ("{apiVersion: v1, kind: Machine}", '"v1" has no kind "Machine"'),
    "comment in JSON": (f"// mine\n{json.dumps(POD, indent=1)}", '"//" does not begin a comment'),
    "item": ("{apiVersion: v1, kind: List, item: []}", 'unknown field. Did you mean "items"?'),
    "no separator": (POD_TEXT + yaml.safe_dump(NODE), 'is a "---" missing'),
    "no separator, one kind": (POD_TEXT + yaml.safe_dump(m.pod("b")), 'is a "---" missing'),
    "copied pod": (
        yaml.safe_dump_all([m.pod(name, metadata=STORED) for name in "ab"]),
        "default/b: metadata.uid: is also that of Pod default/a",
    ),
    "cut short": (large(json.dumps(listed(POD)))[:90] + large(""), "is not valid JSON"),
    "surrogate": (json.dumps(m.pod("a", image="\ud800")), "half of a surrogate pair"),
    "deep Lists": (large(deep(200)), "nested more than 100"),
    "very deep Lists": (large(deep(50_000)), "nested more than 100"),
    "deep unknown field": (
        large(
            json.dumps(listed(m.pod("a", metadata=STORED, new=json.loads("[" * 200 + "]" * 200))))
        ),
        "spec.new: values are nested more than 100",
    ),
    "long aliases": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "aliases expand to over"),
    "control characters": (json.dumps(m.pod("a\x1b[2J")), "a\\x1b[2J"),
}


@pytest.mark.parametrize(("text", "words"), REFUSED.values(), ids=REFUSED)
def test_a_bad_file_is_refused_with_its_cause(text, words, tmp_path):
    path = saved(tmp_path, text)
    with pytest.raises(UserError) as caught:
        read_cluster([path])
    assert str(caught.value).startswith(f"{path}: ")
    assert words in str(caught.value)


def test_too_many_objects_are_refused_before_any_is_looked_at(tmp_path):
    path = saved(tmp_path, json.dumps(listed(*[0] * (files.MAX_OBJECTS + 1))))
    with pytest.raises(UserError, match="objects to 1,000,001; the limit is 1,000,000"):
        read_cluster([path])


def test_too_large_a_file_is_refused_unread(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(UserError, match="is larger than 2,048 MiB"):
        read_cluster([tmp_path / "sparse"])


def test_replicas_are_limited_across_workloads(tmp_path):
    path = written(tmp_path, m.deployment("a", 150_000), m.stateful_set("b", 150_000))
    with pytest.raises(UserError, match="StatefulSet default/b: brings the replicas to 300,000"):
        read_manifests([path])


def test_a_hand_written_cluster_is_settled_as_a_real_one_would_be(tmp_path):
    sized = m.container(resources={"limits": {"cpu": 2}, "requests": {m.GPU: 1}})
    claim = {"metadata": {"name": "c"}, "spec": CLAIM | {"volumeName": "taken"}}
    volumes = [{"metadata": {"name": name}, "spec": {}} for name in ("taken", "free")]
    path = written(
        tmp_path,
        NODE | {"status": {"capacity": {"cpu": 3}}},
        m.budget("b", {"app": "a"}, minAvailable=1, namespace="shop"),
        *(m.pod(name, namespace="shop", labels={"app": "a"}, node="one") for name in "xy"),
        m.pod("sized", containers=[sized], priorityClassName="gold"),
        m.pod("done", node="one", status={"phase": "Succeeded"}),
        m.priority_class("gold", 5),
        listed(claim, kind="PersistentVolumeClaimList"),
        listed(*volumes, kind="PersistentVolumeList"),
    )
    snapshot = read_cluster([path])

    def record(*ref):
        return record_of(snapshot.get(Ref(*ref)))

    spec = record("Pod", "default", "sized").spec
    assert (spec.priority, dict(spec.requests.actual)) == (5, {"cpu": 2000, m.GPU: 1})
    assert len({record_of(pod).uid for pod in snapshot.of_kind("Pod")}) == 3
    assert snapshot.get(Ref("Pod", "default", "done")) is None
    assert record("Node", "", "one").allocatable == (("cpu", 3000), ("pods", 110))
    assert record("PodDisruptionBudget", "shop", "b").allowed == 1
    assert record("Namespace", "", "shop").labels == {"kubernetes.io/metadata.name": "shop"}
    assert record("PersistentVolumeClaim", "default", "c").bound
    assert [record("PersistentVolume", "", n).free for n in ("taken", "free")] == [False, True]


ODD = (None, "", "x", "50%", 0, -1, 2**70, 0.5, True, [], {}, [None], [{}], {"a": None}, {"a": {}})


def spots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from spots(value[key])


@pytest.mark.parametrize("metadata", [{}, STORED], ids=["by hand", "stored"])
def test_a_damaged_file_is_read_or_refused_but_never_crashes(metadata, tmp_path):
    rng = Random(5)
    scratch = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}}
    rules = {
        "cpu": "1",
        "volumes": [scratch],
        "tolerations": [m.toleration("k")],
        "affinity": m.node_affinity(m.expression("a", "DoesNotExist")) | m.pod_anti_affinity({}),
        "topologySpreadConstraints": [m.spread({}, matchLabelKeys=["app"])],
    }
    stateful = m.stateful_set("s", **rules)
    stateful["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "d"}, "spec": CLAIM}]
    sound = [
        m.node("one", taints=[m.taint("k")]),
        m.pod("p", labels={"app": "a"}, node="one", status={"phase": "Running"}, **rules),
        m.budget("b", {"app": "a"}, maxUnavailable="50%"),
        m.priority_class("c", 1, globalDefault=True),
        m.deployment("d", **rules) | {"kind": "DaemonSet"},
        m.replication_controller("r"),
        m.job("j"),
        stateful,
    ]
    del sound[4]["spec"]["replicas"]
    refusals = 0
    for _ in range(400):
        documents = json.loads(json.dumps(sound))
        for document in documents:
            document["metadata"] |= metadata
        holder, key = rng.choice(list(spots(rng.choice(documents))))
        holder[key] = rng.choice(ODD)
        path = written(tmp_path, *documents)
        try:
            snapshot = read_cluster([path])
            list(records_of(snapshot))
            for workload in (*snapshot, *read_manifests([path])):
                for pod in expand(workload, snapshot).pods:
                    Admission(snapshot).admit(pod)
        except UserError:
            refusals += 1
    assert 100 < refusals < 390
