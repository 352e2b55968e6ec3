"""What the API server takes, Berth reads."""

import json
from random import Random

import pytest
import yaml

from scheduler.kube.client.errors import ApiError
from scheduler.manifests.files import read_cluster, read_manifests
from scheduler.model.errors import UserError
from scheduler.snapshot.view import record_of
from testkit import manifests as m
from testkit import pod_groups, queue_crd
from testkit.work import lines_run
from tests.advice import variations
from tests.advice.command import ADVISERS, NODES, advise, saved
from tests.advice.server import dry_run, written

POD = """
apiVersion: v1
kind: Pod
metadata: {name: p, labels: {%s}}
spec: {containers: [{name: a, image: a, %s}]}
"""
LIMITS = """
apiVersion: v1
kind: LimitRange
metadata: {name: limits}
spec: {limits: [{type: openshift.io/Image, max: {storage: 1Gi}}, {type: Container}]}
"""
# Each has the words of its warning, if it gets one.
TAKEN = {
    "a repeated label": (POD % ("app: a, app: b", ""), "metadata.labels.app (line 4) is given"),
    "a repeated field": (
        POD % ("", "resources: {limits: {nvidia.com/gpu: 9}}, resources: {}"),
        "spec.containers[0].resources (line 5) is given twice",
    ),
    "a repeated key in JSON": (
        json.dumps(m.pod("p")).replace('"image"', '"image": "a", "image"'),
        "spec.containers[0].image is given twice",
    ),
    "a merge after a key": (POD % ("app: a, <<: {app: b}", ""), "metadata.labels.app (line 4)"),
    "two merges": (POD % ("<<: {app: a}, <<: {app: b}", ""), None),
    "unknown tags": (POD % ("app: !Ref 12", "args: !Split [a]"), None),
    "an object twice": (
        yaml.safe_dump_all([m.pod("p", gpu=9), m.pod("p")]),
        "Pod default/p is given twice",
    ),
    "a quantity without its number": (
        POD % ("", "resources: {requests: {memory: Mi}}"),
        'requests.memory: "Mi" has no number. It counts as 0.',
    ),
    "a misspelt phase": (
        yaml.safe_dump(m.pod("p", status={"phase": "Runing"})),
        'Did you mean "Running"? It is left out.',
    ),
    "a node's misspelt resource": (
        yaml.safe_dump(m.node("c", allocatable={"pod": "9"})),
        'status.capacity.pod: unknown resource. Did you mean "pods"?',
    ),
    "a limit for another plugin": (f"{LIMITS}---{POD % ('', '')}", None),
    "a budget's name": (yaml.safe_dump(m.budget("web_PDB:1", {"app": "a"}, minAvailable=1)), None),
}


@pytest.mark.parametrize("command", ADVISERS)
@pytest.mark.parametrize(("text", "warning"), TAKEN.values(), ids=TAKEN)
def test_it_is_answered_with_a_warning_where_that_helps(command, text, warning, tmp_path):
    outcome = advise(command, tmp_path, text, "-o", "json")
    assert outcome.status == 0, outcome
    warnings = outcome.json["warnings"]
    assert warning in warnings[0] if warning else not warnings
    assert all(f"Warning: {each}\n" in outcome.err for each in warnings)


def test_kubectl_takes_each_of_those_with_the_same_labels(cluster, tmp_path):
    for name, (text, _) in TAKEN.items():
        path = saved(tmp_path / "in.yaml", text)
        real = json.loads(cluster.kubectl("apply", "-f", path, "--dry-run=server", "-o", "json"))
        last = real.get("items", [real])[-1]["metadata"]
        own = read_manifests([path])[-1].load()["metadata"]
        assert own.get("labels", {}) == last.get("labels", {}), name


def test_a_warning_about_the_clusters_files_is_in_the_answer_too(tmp_path):
    cluster = [*NODES, m.node("a", cpu="8")]
    outcome = advise("audit", tmp_path, [m.pod("p", cpu="8")], "-o", "json", cluster=cluster)
    assert outcome.status == 0
    assert "cluster.yaml: Node a is given twice" in outcome.json["warnings"][0]


def test_no_check_is_stricter_than_the_api_servers(cluster, tmp_path):
    """Raise the size of the sample to try every change: there are about 100,000."""
    rng, refusals, stricter = Random(13), 0, []
    with pod_groups.installed(cluster), pod_groups.installed(cluster, queue_crd.CRD):
        for sound in variations.sound_objects():
            assert not isinstance(dry_run(cluster, sound), ApiError)
            changes = variations.changes_to(sound)
            names = [each for each in changes if each[0] == ("metadata", "name")]
            for path, value in names + rng.sample(changes, min(len(changes), 100)):
                document = variations.changed(sound, path, value)
                try:
                    read_manifests([written(tmp_path, document)])
                except UserError as error:
                    refusals += 1
                    if not isinstance(dry_run(cluster, document), ApiError):
                        stricter.append(str(error))
    assert stricter == []
    assert refusals > 300


def test_budgets_without_a_status_cost_work_in_step_with_the_cluster(tmp_path):
    def work(apps):
        labels = [{"team": "all", "app": f"app-{i}"} for i in range(apps)]
        budgets = [m.budget(each["app"], each, minAvailable=1) for each in labels]
        pods = [m.pod(f"{e['app']}-{i}", labels=e, node="a") for e in labels for i in range(3)]
        for pod in pods:
            pod["metadata"] |= {"uid": pod["metadata"]["name"], "resourceVersion": "1"}
            pod["status"] = {"phase": "Running"}
        path = written(tmp_path, *NODES, *pods, *budgets)
        count, snapshot = lines_run(read_cluster, [path], most=20_000_000)
        assert {record_of(b).allowed for b in snapshot.of_kind("PodDisruptionBudget")} == {2}
        return count

    work(1)
    assert work(200) < 4.4 * work(50)


@pytest.mark.parametrize("command", ADVISERS)
def test_the_budgets_of_a_chart_read_the_clusters_pods_once(command, tmp_path):
    cluster = [*NODES, *(m.pod(f"p{i}", node="a") for i in range(40))]

    def work(count):
        budgets = [m.budget(f"b{i}", {"app": f"a{i}"}, minAvailable=1) for i in range(count)]
        files, given = json.dumps([m.pod("new"), *budgets]), json.dumps(cluster)
        return lines_run(lambda: advise(command, tmp_path, files, cluster=given))[0]

    work(1)
    few = work(11) - work(1)
    cluster += [m.pod(f"q{i}", node="b") for i in range(80)]
    assert work(11) - work(1) < 1.1 * few
