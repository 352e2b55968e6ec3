import weakref

import pytest

from scheduler.model import record
from scheduler.model.record import shared_labels
from testkit import manifests as m
from testkit import volumes as v

RESIZED = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}


def replica(name, app="web"):
    return m.record(m.pod(name, labels={"app": app}))


def test_replicas_share_labels_however_much_came_between():
    first = replica("first")
    for index in range(20_000):
        shared_labels({"app": f"other-{index}"})
    last = replica("last")
    assert last.labels is first.labels


def test_labels_go_with_the_last_pod_that_has_them():
    pods = [replica("a", "brief"), replica("b", "brief")]
    labels = weakref.ref(pods[0].labels)
    del pods[0]
    assert labels() == {"app": "brief"}
    del pods[0]
    assert labels() is None


def test_different_labels_with_one_hash_stay_different(monkeypatch):
    monkeypatch.setattr(record, "hash", lambda _: 1, raising=False)
    sets = [{"app": "one"}, {"app": "other"}, {"app": "one"}]
    assert [shared_labels(labels) for labels in sets] == sets


def test_replicas_in_a_row_share_a_spec_and_keep_what_is_their_own():
    def running(name, minute):
        token = {"name": f"kube-api-access-{name}", "projected": {}}
        status = {"startTime": f"1970-01-01T00:0{minute}:00Z"}
        return m.record(m.pod(name, cpu="1", node=f"node-{name}", volumes=[token], status=status))

    one, other = running("a", 1), running("b", 2)
    assert one.spec is other.spec
    assert (other.name, other.node_name, other.started) == ("b", "node-b", 120)


@pytest.mark.parametrize(
    "difference",
    [
        {"cpu": "2"},
        {"status": RESIZED},
        {"namespace": "other"},
        {"labels": {"app": "web", "track": "canary"}},
        {"labels": {"app": "web", "track": "stable"} | m.member_of("gang")},
        {"metadata": m.owned_by(m.replica_set("web"))},
        {"volumes": v.mounts("data")},
    ],
    ids=lambda difference: next(iter(difference)),
)
def test_a_near_replica_does_not_get_the_spec_of_the_pod_before_it(difference):
    usual = {
        "cpu": "1",
        "labels": {"app": "web", "track": "stable"},
        "affinity": m.pod_anti_affinity({"app": "web"}),
        "topologySpreadConstraints": [m.spread({"app": "web"}, matchLabelKeys=["track"])],
    }
    before, odd, after = (m.record(m.pod("web", **usual | each)) for each in ({}, difference, {}))
    assert odd.spec != before.spec
    assert after.spec == before.spec


def test_replicas_in_a_row_each_have_their_own_ephemeral_claim():
    pods = [m.record(v.pod(name, v.ephemeral())) for name in ("a", "b")]
    assert [pod.spec.mounts.claims[0].owner for pod in pods] == ["default/a", "default/b"]


def test_the_pods_of_a_node_share_its_name_in_a_cluster_of_5000_nodes():
    names = [f"ip-10-0-{index}.eu-west-1.compute.internal" for index in range(5000)]
    first, second = ([m.record(m.pod("p", node=name)) for name in names] for _ in range(2))
    assert all(one.node_name is other.node_name for one, other in zip(first, second, strict=True))
    assert m.record(v.attachment("data", names[0])).node_name is first[0].node_name
