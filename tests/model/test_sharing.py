import weakref

from scheduler.model import record
from scheduler.model.record import shared_labels
from tests.support import manifests as m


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
