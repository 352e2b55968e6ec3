import pytest

from scheduler.plugins.kubelet_rejections.table import KubeletRejection
from testkit import manifests as m
from testkit.engine import Rig

STARTED = {"startTime": "2026-01-01T00:00:00Z"}
LIKES_SICK = m.node_affinity(preferred=[(100, m.expression(m.HOSTNAME, "In", "sick"))])


@pytest.fixture
def rig():
    args = {"threshold": 2, "avoidSeconds": 60}
    config = {"profiles": [{"pluginConfig": [{"name": "KubeletRejections", "args": args}]}]}
    return Rig(m.node("sick"), m.node("well"), config=config)


def reject(rig, times, node="sick"):
    for _ in range(times):
        pod = m.pod("doomed", nodeSelector={m.HOSTNAME: node})
        rig.update(pod)
        rig.step()
        rig.delete(pod)
        rig.engine.update(KubeletRejection("default/doomed", node))


def choice(rig, after=0, **spec):
    pod = m.pod("p", affinity=LIKES_SICK, **spec)
    rig.update(pod)
    [(_, node)] = rig.step(after)
    rig.delete(pod)
    return node


def test_a_node_is_avoided_from_the_threshold_until_the_time_is_up(rig):
    reject(rig, 1)
    assert choice(rig) == "sick"
    reject(rig, 1)
    assert choice(rig, after=59) == "well"
    assert choice(rig, after=2) == "sick"
    reject(rig, 1)
    assert choice(rig) == "well"


def test_an_avoided_node_is_still_used_when_no_other_fits(rig):
    reject(rig, 2)
    assert choice(rig, nodeSelector={m.HOSTNAME: "sick"}) == "sick"


def test_an_admitted_pod_ends_the_streak_but_news_of_an_old_one_does_not(rig):
    rig.update(m.pod("old", node="sick", status=STARTED), m.pod("new"), m.pod("new", node="sick"))
    reject(rig, 2)
    rig.update(m.pod("old", node="sick", status=STARTED, labels={"edited": "yes"}))
    assert choice(rig) == "well"
    rig.update(m.pod("new", node="sick", status=STARTED))
    assert choice(rig) == "sick"


def test_a_replaced_node_starts_afresh(rig):
    reject(rig, 2)
    rig.delete(m.node("sick"))
    reject(rig, 2)
    rig.update(m.node("sick"))
    assert choice(rig) == "sick"


def test_pods_that_named_the_node_themselves_do_not_count(rig):
    for name in "abc":
        rig.update(m.pod(name, node="sick"))
        rig.engine.update(KubeletRejection(f"default/{name}", "sick"))
    assert choice(rig) == "sick"


def test_a_standby_learns_from_the_leaders_pods(rig):
    for name in "ab":
        rig.update(m.pod(name), m.pod(name, node="sick"))
        rig.engine.update(KubeletRejection(f"default/{name}", "sick"))
    assert choice(rig) == "well"


def test_nothing_is_avoided_when_most_nodes_reject(rig):
    rig.update(m.node("third"))
    reject(rig, 2)
    assert choice(rig) != "sick"
    reject(rig, 2, "third")
    assert choice(rig) == "sick"
