"""What must stay cheap, held by counting work. `benchmarks/heavy.py` has the times."""

import gc
import tracemalloc
from itertools import combinations, product
from unittest.mock import patch

import pytest

from scheduler.model.selectors import Requirement, Selector
from scheduler.plugins.queueing import MANY_RULES
from scheduler.state.label_index import PodQuery
from scheduler.state.lru import Lru
from testkit import heavy
from testkit import manifests as m
from testkit.engine import Rig
from testkit.leftovers import parts
from testkit.oracle import Oracle

WEB = {"app": "web"}


def caches_of(table):
    return [part for part in parts(table).values() if isinstance(part, Lru)]


def kept_counts(cluster):
    keys = (key for cache in caches_of(cluster.pods) for key in cache.entries)
    return [key for key in keys if isinstance(key, PodQuery)]


def nodes(count=3):
    return [m.node(f"n{index}", pods=1000, zone=f"z{index % 3}") for index in range(count)]


def selector_matches_during(action):
    with patch.object(Selector, "matches", autospec=True, side_effect=Selector.matches) as matches:
        action()
    return matches.call_count


@pytest.mark.parametrize(
    "status",
    [
        {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01"}]},
        {"addresses": [{"type": "InternalIP", "address": "192.0.2.9"}]},
        {"nodeInfo": {"kubeletVersion": "v1.34.4"}},
        {"images": [{"names": ["example.com/new:1"], "sizeBytes": 10**9}]},
    ],
    ids=lambda status: next(iter(status)),
)
def test_a_nodes_status_update_empties_no_cache_and_wakes_no_pod(status):
    stuck = [
        m.pod("big", cpu="9", priority=5),
        m.pod("picky", nodeSelector={"disk": "ssd"}),
        m.pod("lonely", affinity=m.pod_affinity(WEB)),
        m.pod("spread", topologySpreadConstraints=[m.spread(WEB)]),
        m.pod("nominee", cpu="4", priority=5),
        m.pod("member", labels=m.member_of("gang")),
    ]
    cordoned = {"unschedulable": True}
    rig = Rig(m.node("n", cpu="4"), m.node("closed") | {"spec": cordoned}, *stuck)
    rig.update(m.pod("low", node="n", cpu="1"), m.pod_group("gang", 1, resources={"cpu": "900"}))
    rig.step()
    rig.step(after=20)
    assert len(rig.engine.queue.unschedulable) == len(stuck)
    cluster = rig.engine.cluster
    caches = [*caches_of(cluster.nodes), *caches_of(cluster.pods)]
    before = [{key: id(value) for key, value in cache.entries.items()} for cache in caches]
    assert all(cache.entries for cache in caches_of(cluster.nodes))
    assert kept_counts(cluster)
    version = cluster.nodes.version
    rig.update(m.node("n", cpu="4", status=status))
    rig.update(m.node("closed", status=status) | {"spec": cordoned})
    assert cluster.nodes.version == version
    assert rig.step(after=30) == []
    assert [{key: id(value) for key, value in cache.entries.items()} for cache in caches] == before


@pytest.mark.parametrize(
    "builder", [heavy.exclusive, heavy.aloof, heavy.lonely, heavy.homeless, heavy.oversized]
)
def test_an_ordinary_pod_costs_no_more_among_more_pods_with_distinct_selectors(builder):
    def cost_among(count):
        rig = Rig(*nodes(300), *map(builder, range(count)))
        rig.step()
        pod = m.pod("web", labels=WEB, affinity=m.pod_anti_affinity(WEB))

        def come_and_go():
            rig.update(pod)
            assert rig.step()[0][1].startswith("n")
            rig.delete(pod)

        return selector_matches_during(come_and_go)

    assert cost_among(200) == cost_among(20)


@pytest.mark.parametrize("builder", [heavy.many_terms, heavy.many_keys])
def test_an_ordinary_pod_costs_no_more_beside_a_pod_with_more_terms(builder):
    def cost_beside(count):
        rig = Rig(*nodes(), builder(0, count, node="n0"), m.pod("web", labels=WEB))
        return selector_matches_during(rig.step)

    assert cost_beside(500) == cost_beside(5)


def test_pods_with_very_many_rules_go_behind_their_equals_only():
    slow = [heavy.many_terms(n, MANY_RULES + 1, priority=n) for n in range(2)]
    rig = Rig(*nodes(), *slow, m.pod("web"))
    assert [name for name, _ in rig.step()] == ["many-1", "web", "many-0"]


def test_a_pod_with_very_many_rules_is_not_overtaken_for_ever():
    def created(minute):
        return {"metadata": {"creationTimestamp": f"2030-01-01T00:0{minute}:00Z"}}

    rig = Rig(*nodes(), m.pod("web", **created(2)), heavy.many_terms(0, 65, **created(0)))
    assert [name for name, _ in rig.step()] == ["many-0", "web"]


def test_pods_that_a_term_with_an_exception_tells_apart_are_woken_apart():
    def tenant(name, node):
        others = heavy.term(m.expression("tenant", "NotIn", name))
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [others]}}
        return m.pod(f"of-{name}", labels={"tenant": name}, node=node, affinity=affinity)

    rig = Rig(m.node("n0"), m.node("n1", taints=[m.taint("only")]), tenant("x", "n0"))
    rig.update(m.pod("a", labels={"tenant": "a"}))
    rig.step()
    rig.update(leaver := tenant("a", "n1"))
    rig.update(m.pod("b", labels={"tenant": "b"}, tolerations=[m.toleration("only")]))
    rig.step()
    rig.delete(leaver)
    assert ("b", "n1") in rig.step(after=60)


def test_a_count_that_nobody_reads_is_no_longer_kept():
    rig = Rig(*nodes(), m.pod("shy", affinity=m.pod_anti_affinity(WEB)))
    rig.step()
    assert len(kept_counts(rig.engine.cluster)) == 1
    rig.update(*(m.pod(f"web-{n}", labels=WEB, node=f"n{n % 2}") for n in range(300)))
    assert not kept_counts(rig.engine.cluster)
    rig.update(m.pod("shy-too", affinity=m.pod_anti_affinity(WEB)))
    assert rig.step() == [("shy-too", "n2")]


def test_jobs_that_shun_all_others_are_placed_as_the_oracle_allows():
    cluster = {node["metadata"]["name"]: node for node in nodes(4)}
    rig, oracle = Rig(*cluster.values()), Oracle(cluster)
    placed = 0
    for replica, job in product(range(3), range(6)):
        pod = heavy.exclusive(job)
        pod["metadata"]["name"] += f"-{replica}"
        rig.update(pod)
        [(name, outcome)] = rig.step()
        if feasible := oracle.feasible(pod):
            assert outcome in feasible
            oracle.pods[name] = pod | {"spec": pod["spec"] | {"nodeName": outcome}}
            placed += 1
        else:
            assert outcome.startswith("0/4 nodes are available")
    assert placed == 12


def test_a_selector_equals_its_broad_part_less_its_exceptions():
    requirements = [
        Requirement(key, operator, frozenset(values))
        for key in "ab"
        for operator, values in (
            ("In", "xy"), ("NotIn", "x"), ("NotIn", "xy"), ("Exists", ""), ("DoesNotExist", "")
        )
    ]  # fmt: skip
    every_set_of_labels = [
        {key: value for key, value in zip("ab", values, strict=True) if value}
        for values in product(["", "x", "y", "z"], repeat=2)
    ]
    for chosen in (c for size in range(4) for c in combinations(requirements, size)):
        selector = Selector(frozenset(chosen))
        broad, exceptions = selector.in_parts()
        for labels in every_set_of_labels:
            excepted = sum(exception.matches(labels) for exception in exceptions)
            assert selector.matches(labels) == broad.matches(labels) - excepted


def test_the_rules_of_pods_that_are_gone_are_not_kept_for_ever(monkeypatch):
    monkeypatch.setattr("scheduler.plugins.kubelet_rejections.table.REMEMBERED", 1)
    rig = Rig(*nodes())

    def blocks_after(serials):
        for serial in serials:
            pod = heavy.many_keys(serial, 10)
            rig.update(pod)
            rig.step()
            rig.delete(pod)
        gc.collect()
        return len(tracemalloc.take_snapshot().traces)

    tracemalloc.start()
    try:
        with patch("scheduler.model.record.POOL_BYTES", 1):
            assert blocks_after(range(150)) * 1.05 > blocks_after(range(150, 450))
    finally:
        tracemalloc.stop()


def test_replicas_share_their_rules_however_far_apart_they_come(monkeypatch):
    monkeypatch.setattr("scheduler.model.record.POOL_BYTES", 1)
    first, _, late = (m.record(heavy.lonely(serial)) for serial in (0, 1, 0))
    assert late.spec is first.spec
