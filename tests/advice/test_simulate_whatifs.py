"""`simulate --drain`, `--lose`, `--taint` and `--add-nodes`."""

from functools import partial

import pytest

from scheduler.model.errors import UserError
from testkit import manifests as m
from testkit import simulation
from testkit import volumes as v
from testkit.simulation import daemon_set, messages_of, nodes_of, running, tally, with_spec

ZONED = [m.node(name, zone=f"zone-{name}") for name in "abc"]
LOSE_A = [f"{m.ZONE}=zone-a"]


@pytest.fixture
def run(tmp_path):
    return partial(simulation.run, tmp_path)


def evicted(outcome):
    return {each.pod.name: (each.after, each.replaced) for each in outcome.evictions}


def static_pod(node):
    return m.pod(f"proxy-{node}", node=node, cpu="1", metadata=m.owned_by(m.node(node)))


def test_a_drain_moves_replicas_leaves_daemons_and_loses_bare_pods(run):
    cluster = [*ZONED, static_pod("a"), *running(daemon_set("agent"), *"abc")]
    cluster += running(m.deployment("web", 2), "a", "b")
    outcome = run(cluster, drain=["a"])
    assert (nodes_of(outcome), outcome.fine) == ({"web-0": "c"}, True)
    assert outcome.after["cpu"].allocatable == 8000

    outcome = run([*cluster, m.pod("bare", node="a")], drain=["a"])
    assert evicted(outcome) == {"web-0": (0, True), "bare": (0, False)}
    assert nodes_of(outcome) == {"web-0": "c", "bare": None}
    assert "no controller replaces it" in messages_of(outcome)["bare"]
    assert not outcome.fine


def test_a_pod_that_comes_back_to_a_drained_node_is_evicted_once_and_flagged(run):
    stubborn = m.deployment("web", tolerations=[m.toleration()])
    outcome = run([ZONED[0], *running(stubborn, "a")], drain=["a"])
    assert (nodes_of(outcome), len(outcome.evictions)) == ({"web-0": "a"}, 1)
    assert "drained node" in messages_of(outcome)["web-0"]


def test_a_given_pod_that_a_drain_costs_is_listed_once(run):
    outcome = run([*ZONED[:2], m.pod("bare", node="a")], [m.pod("bare")], drain=["a"])
    message = "It is evicted from a, and no controller replaces it."
    assert outcome.as_json()["pods"] == [
        {"namespace": "default", "name": "bare", "node": None, "message": message}
    ]
    assert (outcome.workloads[0].message, outcome.fine) == (message, False)


def test_a_mirror_annotation_or_half_an_owner_is_enough(run):
    mirror = m.pod(
        "proxy", node="a", metadata={"annotations": {"kubernetes.io/config.mirror": "1"}}
    )
    owned = m.pod("p", node="a", metadata={"ownerReferences": [{"kind": "Job", "name": "j"}]})
    assert nodes_of(run([*ZONED[:2], mirror, owned], drain=["a"])) == {"p": "b"}


def test_a_pod_written_with_no_owner_is_replaced_by_the_workload_that_selects_it(run):
    cluster = [*ZONED[:2], m.deployment("web"), m.pod("p", node="a", labels={"app": "web"})]
    assert nodes_of(run(cluster, drain=["a"])) == {"p": "b"}


@pytest.mark.parametrize(
    ("budget", "room", "blocked"),
    [
        ({"maxUnavailable": 1}, "4", 0),
        ({"maxUnavailable": 1}, "1", 1),
        ({"minAvailable": "100%"}, "4", 3),
        ({"minAvailable": 2, "allowed": 0}, "4", 3),  # The status knows of a pod that is not Ready.
        ({"minAvailable": 2, "allowed": 1}, "4", 0),
    ],
)
def test_a_drain_goes_as_far_as_the_budget_lets_it(run, budget, room, blocked):
    cluster = [m.node("a"), m.node("b", cpu=room), m.budget("web", {"app": "web"}, **budget)]
    outcome = run([*cluster, *running(m.deployment("web", 3, cpu="1"), *"aaa")], drain=["a"])
    assert (len(outcome.refusals), len(outcome.evictions)) == (blocked, 3 - blocked)
    assert all("PodDisruptionBudget default/web" in each.message for each in outcome.refusals)
    assert outcome.fine == (not blocked)
    assert sum("cannot be evicted" in text for text in messages_of(outcome).values()) == blocked


def test_two_budgets_on_one_pod_block_a_drain(run):
    budgets = [m.budget(name, {"app": "web"}, minAvailable=0) for name in "xy"]
    outcome = run([*ZONED, *budgets, *running(m.deployment("web"), "a")], drain=["a"])
    assert "more than one" in outcome.refusals[0].message


@pytest.mark.parametrize(("policy", "moves"), [("Ignore", False), ("Honor", True)])
def test_a_lost_zone_still_counts_as_a_domain(run, policy, moves):
    rule = m.spread({"app": "web"}, nodeTaintsPolicy=policy)
    web = m.deployment("web", 3, topologySpreadConstraints=[rule])
    outcome = run([*ZONED, *running(web, *"abc")], lose=LOSE_A)
    assert evicted(outcome) == {"web-0": (300, True)}
    assert outcome.fine == moves


def test_a_stateful_set_does_not_replace_a_pod_on_a_lost_node(run):
    database = m.stateful_set("db", volumes=v.mounts("data"))
    cluster = [*ZONED, *v.bound_pair("data", zone="zone-a"), *running(database, "a")]
    message = messages_of(run(cluster, lose=LOSE_A))["db-0"]
    assert "stays Terminating on a" in message
    assert "Even then" in message
    assert "PersistentVolume's node affinity" in message


def test_a_pod_that_tolerates_everything_stays_on_its_lost_node(run):
    stubborn = m.deployment("web", tolerations=[m.toleration()])
    cluster = [*ZONED, *running(stubborn, "a")]
    outcome = run(cluster, lose=LOSE_A)
    assert not outcome.evictions
    assert "Deployment default/web keeps 1" in outcome.notes[0]
    assert "does not run" in messages_of(outcome)["web-0"]
    assert not outcome.fine


def test_a_no_execute_taint_evicts_each_pod_in_its_own_time(run):
    def tolerant(name, *seconds):
        tolerations = [m.toleration("k", "v", "NoExecute", each) for each in seconds]
        return running(m.deployment(name, cpu="1", tolerations=tolerations), "a")

    cluster = [m.node("a"), m.node("b", cpu="1"), *running(daemon_set("agent"), "a")]
    cluster += [*tolerant("late", 60, 5), *tolerant("now"), *tolerant("never", None)]
    outcome = run(cluster, taint=["a=k=v:NoExecute"])
    assert evicted(outcome) == {"agent-0": (0, False), "now-0": (0, True), "late-0": (60, True)}
    assert nodes_of(outcome) == {"now-0": "b", "late-0": "a"}
    assert "only 60 s" in messages_of(outcome)["late-0"]


def test_a_no_schedule_taint_only_keeps_new_pods_away(run):
    cluster = [*ZONED, m.pod("stays", node="a")]
    cluster += running(m.deployment("web", 2), "b", "b")
    outcome = run(cluster, taint=["a=k:NoSchedule"], drain=["b"])
    assert (tally(outcome, "web"), set(evicted(outcome))) == ({"c": 2}, {"web-0", "web-1"})


def test_new_nodes_are_healthy_copies_with_their_own_pods(run):
    taints = [m.taint("pool"), m.taint("node.kubernetes.io/disk-pressure")]
    tolerations = [m.toleration("pool")]
    cluster = [m.node("a", taints=taints, unschedulable=True), static_pod("a")]
    cluster += running(daemon_set("agent", cpu="1", tolerations=tolerations), "a")
    cluster += running(daemon_set("unlisted", cpu="1", tolerations=tolerations), "a")[1:]
    cluster += running(m.deployment("web", 3, cpu="1", tolerations=tolerations), None, None, None)
    outcome = run([*cluster, m.pod("intolerant")], add_nodes=2, like="a")
    each = {"a-new-1": 1, "a-new-2": 1}
    assert tally(outcome, "agent") == tally(outcome, "unlisted") == each
    assert tally(outcome, "web") == each | {None: 1}
    assert "untolerated taint" in messages_of(outcome)["intolerant"]
    assert outcome.nodes["a-new-2"].labels[m.HOSTNAME] == "a-new-2"


def test_new_nodes_have_the_models_volume_limit_and_take_what_is_drained(run):
    cluster = [m.node("a"), v.csi_node("a", 1), v.storage_class("csi", v.DRIVER)]
    cluster += running(m.deployment("web"), "a")
    scratch = m.deployment("scratch", 2, volumes=v.mounts(v.ephemeral("csi")))
    outcome = run(cluster, [scratch], add_nodes=1, like="a", drain=["a"])
    assert tally(outcome, "web") == {"a-new-1": 1}
    assert tally(outcome, "scratch") == {"a-new-1": 1, None: 1}


@pytest.mark.parametrize(
    ("what_if", "error"),
    [
        ({"drain": ["wroker"]}, '--drain: there is no node "wroker". Did you mean "worker"?'),
        ({"taint": ["workr=k:NoExecute"]}, 'Did you mean "worker"?'),
        ({"add_nodes": 1, "like": "Worker"}, '--like: there is no node "Worker". Did you mean'),
        ({"lose": ["zone=east"]}, f'Did you mean "{m.ZONE}"?'),
        ({"lose": [f"{m.ZONE}=eastt"]}, 'Did you mean "east"?'),
        ({"lose": [f"{m.ZONE}=x"]}, "Its values are east."),
        ({"lose": ["east"]}, "KEY=VALUE"),
        ({"taint": ["worker=k=v"]}, "NODE=key[=value]:Effect"),
        ({"taint": ["worker=k=v:NoExcute"]}, 'Did you mean "NoExecute"?'),
        ({"add_nodes": 2}, "go together"),
        ({"add_nodes": [1, 2], "like": "worker"}, "in pairs"),
        ({"add_nodes": [4000, 4000], "like": ["worker", "worker"]}, "8000 nodes in all"),
        ({"add_nodes": 0, "like": "worker"}, "between 1 and"),
    ],
)
def test_a_wrong_what_if_is_refused(run, what_if, error):
    with pytest.raises(UserError) as raised:
        run([m.node("worker", zone="east")], **what_if)
    assert error in str(raised.value)


def test_the_files_are_applied_before_a_zone_is_lost(run):
    wish = m.node_affinity(preferred=[(100, m.expression(m.ZONE, "In", "zone-a"))])
    outcome = run(ZONED, [m.stateful_set("db", affinity=wish)], lose=LOSE_A)
    assert (evicted(outcome), outcome.fine) == ({"db-0": (300, True)}, False)
    assert "stays Terminating on a" in outcome.workloads[0].message


def test_a_given_daemon_set_does_not_miss_the_nodes_that_are_taken_from_it(run):
    outcome = run(ZONED, [daemon_set("agent")], lose=LOSE_A, taint=["b=k:NoExecute"])
    assert (set(tally(outcome, "agent")), outcome.fine) == ({"a", "c"}, True)


def test_a_taint_that_moves_none_of_the_given_pods_is_noted(run):
    outcome = run(ZONED[:1], [m.deployment("web", 2)], taint=["a=k:NoSchedule"])
    assert tally(outcome, "web") == {"a": 2}
    assert "a keeps 2 of its pods" in outcome.notes[0]


def test_each_pair_of_add_nodes_and_like_counts(run):
    cluster = [m.node("gpu", gpu=1, cpu="1"), m.node("big", cpu="8"), static_pod("big")]
    files = [m.deployment("train", 2, gpu=1), m.deployment("web", 3, cpu="7")]
    outcome = run(cluster, files, add_nodes=[1, 2], like=["gpu", "big"])
    assert set(tally(outcome, "train")) == {"gpu", "gpu-new-1"}
    assert set(tally(outcome, "web")) == {"big", "big-new-1", "big-new-2"}
    assert outcome.node_usage["gpu-new-1"]["cpu"].requested == 0


def test_a_new_node_is_lost_with_its_zone(run):
    outcome = run(
        [ZONED[0], *running(m.deployment("web"), "a")], add_nodes=1, like="a", lose=LOSE_A
    )
    assert (nodes_of(outcome), outcome.fine) == ({"web-0": None}, False)


def with_readiness(objects, *ready):
    """`ready` is for the last of the objects, which are pods. None stands for a Pending one."""
    for pod, is_ready in zip(objects[-len(ready) :], ready, strict=True):
        if is_ready is not None:
            conditions = [{"type": "Ready", "status": str(is_ready)}]
            started = {"phase": "Running", "startTime": "2020-01-01T00:00:00Z"}
            pod["status"] = started | {"conditions": conditions}
    return objects


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    "rule", [{"minAvailable": 3}, {"minAvailable": "60%"}, {"maxUnavailable": 2}]
)
def test_a_budget_that_is_short_of_pods_first_makes_up_for_them(run, rule, given):
    pods = running(m.replica_set("web", 5, cpu="1"), "a", "b", "b", "b", None)
    cluster = [m.node("a", cpu="1"), m.node("b", cpu="3")]
    cluster += with_readiness(pods, True, True, False, False, None)
    budget = [m.budget("web", {"app": "web"}, **rule)]
    cluster, files = (cluster, budget) if given else (cluster + budget, [])
    outcome = run(cluster, files, add_nodes=1, like="b", drain=["a"])
    assert ([each.pod.name for each in outcome.refusals], outcome.fine) == (["web-0"], False)


@pytest.mark.parametrize(
    ("workload", "rule", "drains"),
    [
        (m.deployment("web", 3), {"minAvailable": 2}, True),
        (m.deployment("web", 3), {"minAvailable": 3}, False),
        (m.deployment("web", 3), {"minAvailable": 3, "allowed": 1}, False),  # A stale status.
        (m.deployment("web", 3), {"maxUnavailable": 1}, True),
        (m.deployment("web", 3), {}, False),
        (m.job("web", 3), {"minAvailable": 2}, True),
        (m.job("web", 3), {"maxUnavailable": 1}, False),  # A Job has no scale.
    ],
)
def test_a_given_budget_guards_given_pods(run, workload, rule, drains):
    outcome = run(ZONED[:2], [workload, m.budget("web", {"app": "web"}, **rule)], drain=["a"])
    assert (not outcome.refusals, outcome.fine) == (drains, drains)


def test_a_budget_expects_the_replicas_that_do_not_exist(run):
    cluster = [*ZONED, *running(m.deployment("web", 3), "a", "b")]
    budget = m.budget("web", {"app": "web"}, maxUnavailable=1)
    assert not run([*cluster, budget], drain=["a"]).fine
    assert run([*cluster, budget], [m.deployment("web", 3)], drain=["a"]).fine
    assert run([*cluster, budget], [m.deployment("web", 2)], drain=["a"]).fine


@pytest.mark.parametrize(("fewest", "drains"), [(1, True), (2, False)])
def test_a_pod_that_is_not_ready_may_go_while_its_budget_is_met(run, fewest, drains):
    pods = with_readiness(running(m.deployment("web", 2), "a", "b"), False, True)
    budget = m.budget("web", {"app": "web"}, minAvailable=fewest)
    assert run([*ZONED, *pods], [budget], drain=["a"]).fine == drains


@pytest.mark.parametrize(("limit", "survives"), [(1, False), (2, True)])
def test_evictions_count_against_a_jobs_backoff_limit(run, limit, survives):
    job = with_spec(m.job("etl", 3, cpu="1"), backoffLimit=limit)
    outcome = run([*ZONED, *running(job, *"aab")], drain=["a"])
    assert (outcome.fine, outcome.after["cpu"].requested) == (survives, 3000 * survives)
    assert [each.replaced for each in outcome.evictions] == [survives] * 2
    assert ("fails its Job" in messages_of(outcome)["etl-1"]) != survives
