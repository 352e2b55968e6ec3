"""Queues in files and in snapshots."""

import json

import pytest

from scheduler.cli.sources import open_cluster
from scheduler.plugins.quota.queues import QUEUES
from scheduler.plugins.quota.table import QueueTable
from scheduler.snapshot.view import ClusterView
from testkit import manifests as m
from testkit import queues as q
from testkit.generate.changes import merged
from tests.advice.command import NODES, advise, berth, saved

SOUND = q.queue("a", 2, 4)


def with_quota(**fields):
    return merged(SOUND, {"spec": {"quotas": [fields]}})


def view_of(path):
    source = open_cluster([path], None, None, None)
    return ClusterView(source.snapshot, source.policy)


REFUSED = {
    "spec: is required": merged(SOUND, {"spec": None}),
    "spec.namespaces: is required": merged(SOUND, {"spec": {"namespaces": None}}),
    "spec.namespaces: must have from 1": merged(SOUND, {"spec": {"namespaces": []}}),
    'spec.namespaces[0]: "team-*" is neither': q.queue("a", namespaces=["team-*"]),
    'spec.namespaces[1]: "a" is already entry 0': q.queue("a", namespaces=["a", "a"]),
    "spec.weight: must be from 1 to 1,000": q.queue("a", weight=0),
    "spec.minRunSeconds: expected an integer": q.queue("a", minRunSeconds="10m"),
    "spec.minRunSeconds: must be from 0 to 86,400": q.queue("a", minRunSeconds=86401),
    "spec.guaranteed: unknown field. It belongs under spec.quotas[0]": merged(
        SOUND, {"spec": {"guaranteed": {"cpu": 1}}}
    ),
    'spec.quotas[0].limits: unknown field. Did you mean "limit"?': with_quota(limits={"cpu": 1}),
    "spec.quotas: must have at most 16": q.queue("a", quotas=[{}] * 17),
    "spec.quotas[0]: expected a mapping": q.queue("a", quotas=[None]),
    'spec.quotas[0].limit.cpu: "-1" is not a quantity': with_quota(limit={"cpu": -1}),
    'spec.quotas[0].limit.memory: "1GB" is not': with_quota(limit={"memory": "1GB"}),
    "spec.quotas[0].limit.cpu: expected an integer or a string": with_quota(limit={"cpu": 0.5}),
    "spec.quotas[0].nodeSelector.gpu: expected a string": with_quota(nodeSelector={"gpu": True}),
    'has no kind "QueueTree"': SOUND | {"kind": "QueueTree"},
    'apiVersion: a Queue has "scheduler.berth/v1alpha1"': SOUND | {"apiVersion": "berth/v1alpha1"},
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_the_api_server_refuses_is_an_error(words, tmp_path):
    as_a_file = advise("simulate", tmp_path, [REFUSED[words]])
    in_the_cluster = advise("simulate", tmp_path, [m.pod("p")], cluster=[REFUSED[words]])

    for answer, name in ((as_a_file, "app.yaml"), (in_the_cluster, "cluster.yaml")):
        assert answer.status == 2
        assert f"{name}: Queue" in answer.err
        assert words in answer.err


def test_a_slip_in_a_queue_that_was_fetched_from_the_cluster_is_an_error(tmp_path):
    stored = {"metadata": {"uid": "u", "resourceVersion": "7"}, "status": {"covered": 1}}
    answer = advise("simulate", tmp_path, [merged(with_quota(guarenteed={"cpu": 1}), stored)])
    assert 'Did you mean "guaranteed"?' in answer.err


def test_a_limit_with_no_value_is_no_limit(tmp_path):
    queue = q.queue("a", quotas=[{"limit": {m.GPU: None}}])
    answer = advise("simulate", tmp_path, [queue, m.pod("p", namespace="a", gpu=1)])
    assert answer.status == 0
    assert "has no value. It is left out." in answer.err


@pytest.mark.parametrize(
    "version", ["scheduling.volcano.sh/v1beta1", "kueue.x-k8s.io/v1alpha1", "scheduling.run.ai/v2"]
)
def test_another_schedulers_queue_is_not_berths(version, tmp_path):
    theirs = q.queue("a", None, 0, reclaimable=True) | {"apiVersion": version}
    files = [theirs, m.pod("p", namespace="a", gpu=1)]

    answer = advise("simulate", tmp_path, files, "-o", "json", cluster=[*NODES, theirs])

    assert answer.status == 0
    assert [each["kind"] for each in answer.json["notJudged"]] == ["Queue"]
    assert "queues" not in answer.json


def test_a_changed_queue_keeps_its_age_and_a_new_one_is_the_youngest(tmp_path):
    cluster = [*NODES, q.queue("z", created=0), q.queue("m", namespaces=["x"], created=5)]

    def owner(queue):
        files = [queue, m.pod("p", namespace="x")]
        return advise("explain", tmp_path, files, "-o", "json", cluster=cluster).json["queue"]

    assert owner(q.queue("z", namespaces=["x"], created=9))["name"] == "z"
    assert owner(q.queue("a", namespaces=["x"], created=-9))["name"] == "m"


def test_a_snapshot_keeps_the_queues_with_their_defaults(tmp_path):
    first = saved(tmp_path / "cluster.yaml", [*NODES, SOUND, q.queue("b", minRunSeconds=5)])
    (second := tmp_path / "snapshot.json").write_text(berth("snapshot", "--cluster", first).out)

    before, after = (view_of(path).cluster.table(QueueTable).queues for path in (first, second))

    assert after == before != {}
    items = json.loads(second.read_text())["items"]
    assert [each["spec"]["weight"] for each in items if each["kind"] == "Queue"] == [1, 1]


def test_a_stored_nomination_is_entitled_if_it_fits_the_guarantee(tmp_path):
    nominees = [
        m.pod(name, namespace="a", gpu=gpu, status={"nominatedNodeName": node})
        for name, gpu, node in (("small", 2, "a"), ("large", 3, "b"))
    ]
    view = view_of(saved(tmp_path / "cluster.yaml", [*NODES, *nominees, q.queue("a", 2)]))
    alone = view_of(saved(tmp_path / "cluster.yaml", [*NODES, nominees[0], SOUND]))

    def standings(cluster):
        return {n.pod.name: n.standing[1:] for n in cluster.nominations.by_uid.values()}

    assert standings(alone.cluster) == {"small": ("a", True)}
    assert standings(view.cluster)["large"] == ("a", False)


@pytest.mark.parametrize(
    ("kind", "words"),
    [(QUEUES.key, "could not list queues.scheduler.berth"), ("PodGroup", "figures of Queues")],
)
def test_no_answer_passes_without_all_that_teams_are_charged(kind, words, tmp_path):
    annotations = {"berth/unreadable": json.dumps({kind: "forbidden"})}
    metadata = {"name": "berth-snapshot", "namespace": "kube-system", "annotations": annotations}
    note = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
    member = m.pod("member", namespace="a", node="a", labels=m.member_of("g", 1))
    cluster = [*NODES, SOUND, member, note]

    for command in ("explain", "simulate"):
        ours = advise(command, tmp_path, [m.pod("p", namespace="a")], cluster=cluster)
        theirs = advise(
            command, tmp_path, [m.pod("p", scheduler="default-scheduler")], cluster=cluster
        )
        assert (ours.status, theirs.status) == (1, 0)
        assert words in ours.err
