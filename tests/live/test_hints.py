"""Hints as `berth run` writes them to a real API server."""

import pytest

from testkit import manifests as m
from testkit.berth import Berth, bound, events, pending
from testkit.cluster import eventually

POOL = (
    m.node("control", taints=[m.taint("node-role.kubernetes.io/control-plane")]),
    m.node("plain"),
    m.node("gpu", labels={"pool": "gpu"}, taints=[m.taint("dedicated", "gpu")]),
)
ON_GPUS = {"nodeSelector": {"pool": "gpu"}}
REASONS = (
    "0/3 nodes are available: 1 node(s) didn't match Pod's node affinity/selector, "
    "2 node(s) had untolerated taint(s)."
)
FULL = " Hint: the pod does not tolerate the taint dedicated=gpu:NoSchedule found on node gpu."
REDACTED = (
    " Hint: the pod does not tolerate a taint found on every node that it selects. "
    "Check spec.tolerations, or ask an administrator whether the pod may run there."
)


def notes(cluster, name):
    return eventually(lambda: [e["note"] for e in events(cluster, name, "FailedScheduling")])


@pytest.mark.parametrize(
    ("config", "hint"),
    [({"hints": "full"}, FULL), (None, REDACTED), ({"hints": False}, "")],
    ids=["full", "default", "off"],
)
def test_each_pod_is_written_once_with_the_hint_that_the_setting_allows(
    cluster, proxy, config, hint
):
    names = [f"p{n}" for n in range(5)]
    cluster.add(*POOL, *(m.pod(name, **ON_GPUS) for name in names))
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig, config=config).leading()
    for name in names:
        assert pending(cluster, name) == REASONS + hint
    assert berth.process.stop() == 0
    assert [notes(cluster, name) for name in names] == [[REASONS + hint]] * len(names)
    assert len(proxy.requests("PATCH", "/status$")) == len(names)
    assert REASONS + hint in cluster.kubectl("describe", "pod", "p0")


def test_a_pod_that_probes_for_a_label_is_not_told_its_value(cluster):
    cluster.add(m.node("n", labels={"customer": "private-name"}))
    cluster.add(m.pod("probe", nodeSelector={"customer": "x"}))
    Berth(cluster)
    [note] = notes(cluster, "probe")
    assert note == pending(cluster, "probe")
    assert note.endswith(
        " Hint: no node has the label customer=x (some have that key). "
        "Check spec.nodeSelector; if it is right, ask an administrator for such a node."
    )


def test_a_new_leader_leaves_the_condition_alone_though_free_amounts_have_changed(cluster, proxy):
    cluster.add(m.node("n"), m.pod("old", node="n", cpu=3), m.pod("new", cpu=2))
    first = Berth(cluster, kubeconfig=proxy.kubeconfig)
    message = pending(cluster, "new")
    assert " Hint: the pod requests 2 cpu, more than is free on any node. " in message
    assert first.process.stop() == 0

    cluster.add(m.pod("small", node="n", cpu="500m"))
    second = Berth(cluster, kubeconfig=proxy.kubeconfig)
    eventually(lambda: len(notes(cluster, "new")) == 2)
    assert second.process.stop() == 0
    assert notes(cluster, "new") == [message] * 2
    assert len(proxy.requests("PATCH", "/status$")) == 1


def test_the_hint_follows_a_preemption_tail_and_survives_a_very_long_message(cluster):
    wishes = {f"example.com/{'x' * 50}-{n:02}": 1 for n in range(20)}
    cluster.add(m.node("n"), m.priority_class("high", 10), m.pod("low", node="n"))
    cluster.add(m.pod("huge", cpu=9, priorityClassName="high"), m.pod("wordy", requests=wishes))
    Berth(cluster, config={"hints": "full"})

    reasons, hint = pending(cluster, "huge").split(" Hint: ")
    assert reasons.startswith("0/1 nodes are available: 1 Insufficient cpu. preemption: ")
    assert hint == "the pod requests 9 cpu, 5 more than is allocatable on node n (at most 4)."

    reasons, hint = pending(cluster, "wordy").split(" Hint: ")
    assert all(f"1 Insufficient {name}" in reasons for name in wishes)
    [note] = notes(cluster, "wordy")
    assert note.startswith(reasons[:600])
    assert note.endswith(f" ... Hint: {hint}")


def test_a_hint_comes_while_a_binding_hangs(cluster, proxy):
    cluster.add(*POOL)
    Berth(cluster, kubeconfig=proxy.kubeconfig).leading()
    held = proxy.hold("POST", "/pods/slow/binding$")
    cluster.add(m.pod("slow"))
    eventually(lambda: held.hits)
    cluster.add(m.pod("p", **ON_GPUS))
    assert pending(cluster, "p") == REASONS + REDACTED
    proxy.release(held)
    assert bound(cluster, "slow") == "plain"
