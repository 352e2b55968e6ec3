"""What Berth does past a limit, and that many objects within the limits add up to no more."""

import gc
import tracemalloc

import pytest

from scheduler.engine.instructions import Bind
from testkit import heavy
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import STRICT, Rig
from testkit.gangs import nodes
from testkit.work import lines_run

WEB = {"app": "web"}
TENANT = {"namespace": "tenant"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def made_up(count, tag="r"):
    return {f"example.com/{tag}{index}": 1 for index in range(count)}


def labels(count):
    return {f"k{index}": "v" for index in range(count)}


def with_ports(numbers):
    return [m.container(ports=[{"containerPort": n, "hostPort": n} for n in numbers])]


def terms(count, tag="t", **term):
    """No two are alike, and each selects every pod with `app: web`."""
    selecting = (m.expression("app", "In", "web", f"{tag}{index}") for index in range(count))
    return [heavy.term(each) | term for each in selecting]


def forbidding(rules):
    return {"podAntiAffinity": {REQUIRED: rules}}


def avoiding(rules):
    return {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": t} for t in rules]}}


def cost_of_a_pod(rig, name="web", **fields):
    """Lines run for a pod's arrival, placement and deletion. Its labels are new to the engine."""
    pod = m.pod(name, labels=WEB | {"id": name}, **fields)

    def come_and_go():
        rig.update(pod)
        placed = rig.engine.step(0)
        rig.delete(pod)
        return placed

    lines, [bind] = lines_run(come_and_go)
    assert isinstance(bind, Bind)
    assert bind.pod.name == name
    return lines


def bytes_kept_by(action):
    tracemalloc.start()
    try:
        action()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


TOO_LARGE = {
    "501 labels": lambda n: {"labels": labels(n)},
    "501 containers": lambda n: {"containers": [m.container(f"c{i}") for i in range(n)]},
    "65 different resources": lambda n: {"requests": made_up(n)},
    "501 tolerations": lambda n: {"tolerations": [m.toleration(f"k{i}") for i in range(n)]},
    "1,001 host ports": lambda n: {"containers": with_ports(range(1, n + 1))},
    "257 claims": lambda n: {"volumes": v.mounts(*map(str, range(n)))},
    "1,001 affinity terms": lambda n: {"affinity": avoiding([heavy.term()] * n)},
    "4,001 expressions": lambda n: {"nodeSelector": labels(n)},
    "20,001 values": lambda n: {
        "affinity": m.node_affinity(m.expression("k", "NotIn", *map(str, range(n))))
    },
}


@pytest.mark.parametrize("words", TOO_LARGE)
def test_a_pod_past_a_limit_is_told_which(words):
    count, fields = int(words.split()[0].replace(",", "")), TOO_LARGE[words]
    [(_, message)] = Rig(*nodes(1), m.pod("large", **fields(count))).step()
    assert f"This pod has {words}" in message
    assert f"Berth's limit is {count - 1:,}" in message
    assert not m.record(m.pod("within", **fields(count - 1))).spec.refusal


@pytest.mark.parametrize("node", [None, "n0"], ids=["waiting", "running"])
@pytest.mark.parametrize("scheduler", ["berth", "default-scheduler"])
def test_thousands_of_made_up_resources_cost_the_engine_less_than_a_line_each(scheduler, node):
    rig = Rig(*nodes(2, gpu=8))
    pod = m.record(m.pod("wide", requests=made_up(5000), node=node, scheduler=scheduler))
    for action in (rig.engine.update, rig.engine.delete):
        assert lines_run(action, pod)[0] < 5000


@pytest.mark.parametrize("node_first", [True, False])
def test_the_resources_of_a_running_pod_past_the_limit_all_count(node_first):
    wide = m.pod("wide", node="n0", cpu="3", gpu=6, requests=made_up(5000))
    node = m.node("n0", gpu=8, allocatable={"example.com/r4999": 1})
    rig = Rig(*((node, wide) if node_first else (wide, node)), m.pod("small", gpu=1))
    assert rig.step() == [("small", "n0")]
    requests = {"cpu": 2, m.GPU: 2, "example.com/r4999": 1}
    rig.update(*(m.pod(f"p{i}", requests=dict([w])) for i, w in enumerate(requests.items())))
    for (_, message), name in zip(rig.step(), requests, strict=True):
        assert f"Insufficient {name}" in message
    rig.delete(wide)
    assert [outcome for _, outcome in rig.step(after=60)] == ["n0"] * 3


def test_a_pod_past_the_limit_on_resources_is_evicted_for_its_accelerators():
    wide = m.pod("wide", node="n0", gpu=8, requests=made_up(100))
    rig = Rig(*nodes(1, gpu=8), wide, m.pod("urgent", gpu=8, priority=1))
    assert ("urgent", {"wide"}) in rig.step()


def test_made_up_resources_push_no_real_one_out_of_the_cache():
    columns = Rig(*nodes(1, gpu=8), m.pod("user", node="n0", gpu=1)).engine.cluster.pods.columns
    accelerators = columns.requests(m.GPU)
    assert not any(columns.requests(name).any() for name in made_up(500))
    assert columns.requests(m.GPU) is accelerators


def test_a_quantity_of_thousands_of_digits_is_read():
    vast = m.pod("vast", node="n0", requests={"example.com/r": "9" * 5000}, cpu="1")
    rig = Rig(*nodes(1), vast, m.pod("fits", cpu="3"), m.pod("late", cpu="1"))
    assert rig.step() == [("fits", "n0"), ("late", "0/1 nodes are available: 1 Insufficient cpu.")]


def test_the_labels_of_a_running_pod_past_the_limit_all_count():
    rig = Rig(*nodes(2), large := m.pod("large", node="n0", labels=labels(2000) | WEB))
    others = heavy.term(m.expression("k7", "NotIn", "v"))
    rig.update(m.pod("near", affinity=m.pod_affinity({"k1999": "v"}) | forbidding([others])))
    rig.update(m.pod("apart", affinity=m.pod_anti_affinity(WEB), nodeSelector={m.HOSTNAME: "n0"}))
    near, apart = rig.step()
    assert near == ("near", "n0")
    assert "didn't match pod anti-affinity" in apart[1]
    rig.delete(large, m.pod("near"))
    assert rig.step(after=60) == [("apart", "n0")]


def test_many_pods_past_the_limit_on_labels_are_not_tried_one_by_one():
    def cost_among(count):
        large = (m.pod(f"large-{i}", node="n0", labels=labels(501) | WEB) for i in range(count))
        rig = Rig(*nodes(2, pods=1000), *large)
        cost_of_a_pod(rig, "first")
        return cost_of_a_pod(rig, affinity=avoiding(terms(20)))

    cost_among(1)  # The first use of the terms fills pools that outlive a cluster.
    assert cost_among(300) < 1.05 * cost_among(150)


@pytest.mark.parametrize(
    ("large", "competing"),
    [
        ({"containers": with_ports(range(1, 2001))}, {"containers": with_ports([2000])}),
        (
            {"volumes": v.mounts(*({"iscsi": {"iqn": f"d{i}"}} for i in range(300)))},
            {"volumes": v.mounts({"iscsi": {"iqn": "d299"}})},
        ),
    ],
    ids=["ports", "disks"],
)
def test_what_a_running_pod_past_a_limit_holds_is_not_given_out_again(large, competing):
    rig = Rig(*nodes(2), m.pod("large", node="n0", **large), m.pod("first", **competing))
    assert rig.step() == [("first", "n1")]
    rig.update(m.pod("second", **competing))
    assert rig.step()[0][1].startswith("0/2 nodes")
    rig.delete(m.pod("large"))
    assert rig.step(after=60) == [("second", "n0")]


@pytest.mark.parametrize("rules", [avoiding, forbidding])
@pytest.mark.parametrize(("pods", "each"), [(10, 1001), (4, 700), (150, 5)])
def test_other_namespaces_terms_cost_a_pod_little_however_many(rules, pods, each):
    rig = Rig(*nodes(3, pods=1000))
    alone = cost_of_a_pod(rig, "first")
    for serial in range(pods):
        affinity = rules(terms(each, f"p{serial}-", namespaceSelector={}))
        rig.update(m.pod(f"large-{serial}", node="n0", affinity=affinity, **TENANT))
    assert cost_of_a_pod(rig) < 2 * alone


def test_a_pod_with_many_terms_evicts_just_the_pods_that_they_select():
    running = (m.pod(f"p{i}", node="n0", labels={"app": f"t{i}"}) for i in range(0, 60, 10))
    rig = Rig(*nodes(1), *running, m.pod("shy", priority=1, affinity=forbidding(terms(25))))
    assert ("shy", {"p0", "p10", "p20"}) in rig.step()
    rig.delete(*(m.pod(name) for name in ("p0", "p10", "p20")))
    rig.update(m.pod("harmless", node="n0"))
    assert rig.step(after=60) == [("shy", "n0")]


def test_a_namespace_with_too_many_terms_spoils_no_other_namespaces():
    everywhere = {"namespaceSelector": {}}
    rig = Rig(
        *nodes(4),
        m.pod("large", node="n0", affinity=avoiding(terms(700, **everywhere)), **TENANT),
        m.pod("strict", node="n1", affinity=m.pod_anti_affinity(WEB, **everywhere), **TENANT),
        m.pod("fond", node="n2", cpu="1", affinity=m.pod_affinity(WEB, weight=100)),
        m.pod("web", labels=WEB),
        m.pod("pinned", labels=WEB, nodeSelector={m.HOSTNAME: "n1"}),
    )
    web, pinned = rig.step()
    assert web == ("web", "n2")
    assert "didn't satisfy existing pods anti-affinity" in pinned[1]


@pytest.mark.parametrize(
    ("count", "limit"), [(1001, "1,000 terms"), (700, "1,000 selectors and expressions")]
)
def test_anti_affinity_that_is_too_large_to_try_keeps_away_the_pods_that_it_might(count, limit):
    affinity = forbidding(terms(count, namespaceSelector={}))
    rig = Rig(*nodes(1), large := m.pod("large", node="n0", affinity=affinity, **TENANT))
    rig.update(m.pod("web", labels=WEB), m.pod("other", labels={"tier": "db"}))
    web, other = rig.step()
    assert f"required anti-affinity is past Berth's limit of {limit}" in web[1]
    assert other == ("other", "n0")
    rig.update(m.pod("urgent", labels=WEB, priority=1, namespace="third"))
    assert ("urgent", {"large"}) in rig.step()
    rig.delete(large)
    assert sorted(rig.step(after=60)) == [("urgent", "n0"), ("web", "n0")]


def test_anti_affinity_past_a_limit_keeps_to_the_namespaces_that_it_names():
    large = m.pod("large", node="n0", affinity=forbidding(terms(1001)), **TENANT)
    rig = Rig(*nodes(1), large, m.pod("web", labels=WEB), m.pod("own", labels=WEB, **TENANT))
    outcomes = dict(rig.step())
    assert outcomes["web"] == "n0"
    assert "past Berth's limit" in outcomes["own"]


def test_a_pod_is_woken_once_a_namespaces_terms_are_few_enough_to_try():
    def shy(serial):
        # The index tries it on every pod with an `app`, and it selects none of those here.
        never = [m.expression("app", "Exists"), m.expression("app", "NotIn", "web", f"{serial}")]
        rule = heavy.term(*never, *(m.expression(key, "DoesNotExist") for key in "abc"))
        affinity = forbidding([rule | {"namespaceSelector": {}}])
        return m.pod(f"shy-{serial}", node="n0", affinity=affinity, **TENANT)

    rig = Rig(*nodes(1, pods=1000), *map(shy, range(167)), m.pod("web", labels=WEB))
    assert "past Berth's limit" in rig.step()[0][1]
    rig.delete(shy(0))
    assert rig.step(after=60) == [("web", "n0")]


def test_waiting_pods_selectors_cost_another_namespaces_pod_little_however_many():
    def waiting(serial):
        nobody = heavy.term(m.expression("app", "NotIn", "web", f"{serial}"))
        affinity = {"podAffinity": {REQUIRED: [nobody | {"namespaceSelector": {}}]}}
        return m.pod(f"waiting-{serial}", labels=WEB, affinity=affinity, **TENANT)

    def rig_with(count):
        rig = Rig(*nodes(2, pods=2000), *map(waiting, range(count)))
        rig.step()
        cost_of_a_pod(rig, "first")
        return rig

    few, many = rig_with(510), rig_with(1000)
    assert cost_of_a_pod(many) < 1.1 * cost_of_a_pod(few)
    many.update(m.pod("db", node="n1", labels={"app": "db"}))
    assert [outcome for _, outcome in many.step(after=2)] == ["n1"] * 500
    assert [outcome for _, outcome in many.step(after=30)] == ["n1"] * 500


def test_large_unschedulable_pods_past_the_limit_are_retried_by_the_clock():
    def picky(serial):
        places = m.expression("pool", "In", "wanted", *(f"{serial}-{n}" for n in range(5000)))
        return m.pod(f"picky-{serial}", affinity=m.node_affinity(places), **TENANT)

    rig = Rig(*nodes(1), *map(picky, range(14)), m.pod("small", nodeSelector={"pool": "wanted"}))
    rig.step()
    rig.update(m.node("wanted", labels={"pool": "wanted"}))
    assert [outcome for _, outcome in rig.step(after=2)] == ["wanted"] * 11
    assert [outcome for _, outcome in rig.step(after=30)] == ["wanted"] * 4


@pytest.mark.parametrize("gpu", [None, 1])
def test_a_pod_that_thousands_of_services_select_is_decided_quickly(gpu):
    rig = Rig(*nodes(2, gpu=8), *(m.service(f"s{index}", WEB) for index in range(6000)))
    assert cost_of_a_pod(rig, gpu=gpu) < 10_000


def test_the_large_rules_of_pods_that_are_gone_are_let_go(monkeypatch):
    monkeypatch.setattr("scheduler.state.lru.RuleLru.MOST_BYTES", 20_000)
    monkeypatch.setattr("scheduler.model.record.POOL_BYTES", 20_000)
    rig = Rig(*nodes(2, gpu=8))

    def churn():
        for serial in range(20):
            values = m.expression("k", "NotIn", *(f"{serial}-{n}" for n in range(1000)))
            affinity = m.node_affinity(values) | forbidding([heavy.term(values)])
            rig.update(pod := m.pod("large", gpu=1, affinity=affinity))
            assert rig.step()[0][1] in ("n0", "n1")
            rig.delete(pod)

    assert bytes_kept_by(churn) < 1_200_000


def test_budgets_that_select_the_same_pods_take_no_memory_for_each_pair():
    pods = (m.pod(f"p{i}", node=f"n{i % 10}", labels=WEB) for i in range(1000))
    rig = Rig(*nodes(10), *pods)
    budgets = [m.record(m.budget(f"b{i}", WEB, 1000)) for i in range(500)]
    assert bytes_kept_by(lambda: list(map(rig.engine.update, budgets))) < 1_000_000
    assert len(rig.engine.cluster.budgets.coverage(0, strict=False).slots) <= 2000


def victim(name="victim", node="n0", ready=True, **fields):
    condition = {"type": "Ready", "status": str(ready)}
    status = {"phase": "Running", "conditions": [condition]}
    return m.pod(name, node=node, **{"cpu": "4", "labels": WEB, "status": status} | fields)


URGENT = m.pod("urgent", cpu="4", priority=10)


@pytest.mark.parametrize("pod_first", [True, False])
def test_a_pod_with_too_many_budgets_is_protected_until_it_has_few(pod_first):
    budgets = [m.budget(f"b{i}", WEB, 5) for i in range(12)]
    records = [victim(), *budgets]
    rig = Rig(*nodes(1), *(records if pod_first else records[::-1]), URGENT, config=STRICT)
    assert "would not violate a PodDisruptionBudget" in rig.step()[0][1]
    rig.delete(*budgets[1:])
    assert ("urgent", {"victim"}) in rig.step(after=60)


def test_a_budget_whose_selector_is_past_a_limit_protects_its_whole_namespace():
    cluster = [*nodes(2), victim(), victim("elsewhere", "n1", priority=1, **TENANT)]
    rig = Rig(*cluster, m.budget("large", labels(4001), 5), URGENT)
    assert ("urgent", {"elsewhere"}) in rig.step()


@pytest.mark.parametrize(
    ("policy", "healthy", "ready", "budgets", "goes"),
    [
        ("AlwaysAllow", 0, False, 1, True),
        ("AlwaysAllow", 0, True, 1, False),
        ("AlwaysAllow", 0, False, 2, False),
        ("IfHealthyBudget", 2, False, 1, True),
        ("IfHealthyBudget", 1, False, 1, False),
        (None, 2, False, 1, True),
    ],
)
def test_an_unready_victim_goes_when_the_eviction_api_would_let_it(
    policy, healthy, ready, budgets, goes
):
    status = {"status": {"disruptionsAllowed": 0, "currentHealthy": healthy, "desiredHealthy": 2}}
    stored = [
        m.budget(f"b{i}", WEB, unhealthyPodEvictionPolicy=policy) | status for i in range(budgets)
    ]
    rig = Rig(*nodes(1), victim(ready=ready), *stored, URGENT, config=STRICT)
    assert (("urgent", {"victim"}) in rig.step()) == goes


def test_an_unready_victim_leaves_its_budget_to_a_ready_one():
    budget = m.budget("web", WEB, 1, unhealthyPodEvictionPolicy="AlwaysAllow")
    pods = victim("unready", ready=False), victim("ready", "n1", priority=1)
    rig = Rig(*nodes(2), *pods, budget, URGENT, m.pod("next", cpu="4", priority=10), config=STRICT)
    assert [what for _, what in rig.step() if isinstance(what, set)] == [{"unready"}, {"ready"}]


@pytest.mark.parametrize("known", [True, False], ids=["listed", "not seen yet"])
def test_a_namespace_selector_that_only_excludes_matches_the_other_namespaces(known):
    others = {"matchExpressions": [m.expression("team", "NotIn", "red")]}
    rig = Rig(
        *nodes(2),
        m.namespace("red", {"team": "red"}),
        *[m.namespace("blue")] * known,
        m.pod("friend", namespace="red", node="n0", cpu="3", labels=WEB),
        m.pod("repeller", namespace="blue", node="n1", labels=WEB),
        m.pod("shy", affinity=m.pod_anti_affinity(WEB, namespaceSelector=others)),
    )
    assert rig.step() == [("shy", "n0")]


def test_a_node_with_a_pod_that_cannot_be_read_takes_no_more_and_says_why():
    unreadable = m.pod("unreadable", node="n0", cpu="a lot")
    rig = Rig(*nodes(1), unreadable, m.pod("web", priority=5))
    [(_, message)] = rig.step()
    assert message.startswith(
        "0/1 nodes are available: 1 node(s) had a pod whose spec Berth cannot read."
    )
    rig.delete(unreadable)
    assert rig.step(after=60) == [("web", "n0")]
