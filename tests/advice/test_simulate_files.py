"""`simulate -f`: first rollouts, preemption, volumes and updates."""

from functools import partial

import pytest

from scheduler.model.errors import UserError
from scheduler.simulate.report import report
from testkit import manifests as m
from testkit import simulation
from testkit import volumes as v
from testkit.engine import STRICT
from testkit.simulation import daemon_set, messages_of, nodes_of, running, tally, with_spec

ZONED = [m.node(name, zone=f"zone-{name}") for name in "abc"]
HIGH = m.priority_class("high", 100)


@pytest.fixture
def run(tmp_path):
    return partial(simulation.run, tmp_path)


def alone(app):
    return m.pod_anti_affinity({"app": app})


def with_claims(workload, storage_class):
    template = {"metadata": {"name": "data"}, "spec": v.claim("data", storage_class)["spec"]}
    return with_spec(workload, volumeClaimTemplates=[template])


def test_room_goes_by_file_order_and_a_later_pod_has_to_preempt(run):
    pods = [
        m.pod("z", cpu="2"),
        m.pod("a", cpu="2"),
        m.pod("vip", cpu="2", priorityClassName="high"),
    ]
    outcome = run([m.node("n")], [*pods, HIGH])
    assert nodes_of(outcome) == {"z": "n", "vip": "n"}
    assert [(each.pod.name, each.cause) for each in outcome.evictions] == [("a", "preemption")]
    assert "evicted from n" in outcome.workloads[1].message
    assert not outcome.fine


def test_the_later_pods_of_an_ordered_stateful_set_come_after_other_workloads(run):
    outcome = run(
        [m.node("n")], [m.stateful_set("db", 3, cpu="1"), m.deployment("web", 3, cpu="1")]
    )
    assert tally(outcome, "db") == {"n": 1, None: 2}
    assert tally(outcome, "web") == {"n": 3}


def test_every_kind_is_placed_whatever_its_scheduler(run):
    workloads = [
        m.deployment("deployment", 3, scheduler="default-scheduler"),
        m.replica_set("set", 3, scheduler="other"),
        m.job("job", 3),
        daemon_set("agent"),
    ]
    outcome = run([*ZONED, m.node("gpu", taints=[m.taint("gpu")])], workloads)
    for name in ("deployment", "set", "job", "agent"):
        assert tally(outcome, name) == {"a": 1, "b": 1, "c": 1}
    assert outcome.fine


@pytest.mark.parametrize(("policy", "never_created"), [("OrderedReady", 2), ("Parallel", 0)])
def test_a_stateful_set_stops_at_its_first_pending_pod(run, policy, never_created):
    database = with_spec(m.stateful_set("db", 6, affinity=alone("db")), podManagementPolicy=policy)
    outcome = run(ZONED, [database])
    assert tally(outcome, "db") == {"a": 1, "b": 1, "c": 1, None: 3}
    held = "Not created: the StatefulSet waits until db-3 runs."
    assert list(messages_of(outcome).values()).count(held) == never_created


def test_a_pod_waits_for_a_later_one_that_it_must_be_near(run):
    near = m.pod("near", affinity=m.pod_affinity({"app": "cache"}))
    cache = m.pod("cache", labels={"app": "cache"}, nodeSelector={m.HOSTNAME: "b"})
    assert nodes_of(run(ZONED, [near, cache])) == {"near": "b", "cache": "b"}


def test_gates_and_node_names_bypass_the_scheduler(run):
    pods = [
        m.pod("gated", schedulingGates=[{"name": "example.com/quota"}]),
        m.pod("named", node="n", cpu="3"),
        m.pod("too-big", node="n", cpu="3"),
        m.pod("nowhere", node="gone"),
    ]
    outcome = run([m.node("n", taints=[m.taint("ignored")])], pods)
    assert nodes_of(outcome) == {"gated": None, "named": "n", "too-big": None, "nowhere": None}
    messages = messages_of(outcome)
    assert "example.com/quota" in messages["gated"]
    assert "kubelet would reject it: Insufficient cpu" in messages["too-big"]
    assert "does not exist" in messages["nowhere"]


def test_victims_go_and_their_replacements_are_placed_or_wait(run):
    cluster = [m.node("a"), m.node("b", cpu="1"), m.pod("bare", node="a", cpu="2"), HIGH]
    cluster += running(m.deployment("web", 2, cpu="1"), "a", "a")
    outcome = run(cluster, [m.pod("vip", cpu="4", priorityClassName="high")])
    assert tally(outcome, "vip") == {"a": 1}
    assert tally(outcome, "web") == {"b": 1, None: 1}
    victims = {e.pod.name: (e.cause, e.replaced) for e in outcome.evictions}
    replaced = "preemption", True
    assert victims == {"bare": ("preemption", False), "web-0": replaced, "web-1": replaced}
    assert (outcome.before["cpu"], outcome.after["cpu"]) == ((4000, 5000), (5000, 5000))


@pytest.mark.parametrize(("fewest", "placed"), [(1, {"a": 1, None: 1}), (0, {"a": 2})])
def test_a_budget_from_the_files_limits_strict_preemption(run, fewest, placed):
    cluster = [m.node("a"), HIGH, *running(m.deployment("web", 2, cpu="2"), "a", "a")]
    budget = m.budget("web", {"app": "web"}, minAvailable=fewest)
    urgent = m.deployment("vip", 2, cpu="2", priorityClassName="high")
    assert tally(run(cluster, [budget, urgent], config=STRICT), "vip") == placed


def test_a_pod_that_was_pending_goes_first_and_a_hopeless_one_is_no_failure(run):
    cluster = [m.node("n"), m.pod("earlier", cpu="3"), m.pod("hopeless", cpu="9")]
    assert nodes_of(run(cluster, [m.pod("p", cpu="3")])) == {"earlier": "n", "p": None}
    outcome = run(cluster, [m.pod("p", cpu="1")])
    assert outcome.fine
    assert "Pending before, and still are: 1" in outcome.notes[0]


def test_a_node_from_the_files_gets_its_daemons_before_other_pods(run):
    cluster = [m.node("a", cpu="1"), *running(daemon_set("agent", cpu="1"), "a")]
    outcome = run(cluster, [m.deployment("web", 4, cpu="1"), m.node("new")])
    assert tally(outcome, "agent") == {"new": 1}
    assert tally(outcome, "web") == {"new": 3, None: 1}


def test_each_local_volume_serves_one_claim(run):
    disks = [v.volume(f"disk-{name}", node=name) for name in "ab"]
    outcome = run(
        [*ZONED, v.storage_class(), *disks], [with_claims(m.stateful_set("db", 3), "local")]
    )
    assert tally(outcome, "db") == {"a": 1, "b": 1, None: 1}
    assert "didn't find available persistent volumes" in messages_of(outcome)["db-2"]


def test_a_provisioned_volume_is_zonal_and_counts_against_the_limit(run):
    cluster = [*ZONED, v.storage_class("csi", v.DRIVER), *(v.csi_node(name, 1) for name in "abc")]
    sharers = m.deployment("web", 3, volumes=v.mounts("shared"))
    scratch = m.deployment("scratch", 3, volumes=v.mounts(v.ephemeral("csi")))
    outcome = run(cluster, [v.claim("shared", "csi"), sharers, scratch])
    (home,) = tally(outcome, "web")
    assert tally(outcome, "scratch") == dict.fromkeys({"a", "b", "c", None} - {home}, 1)


def test_immediate_claims_are_bound_and_a_bound_claim_survives_being_applied_again(run):
    cluster = [*ZONED, v.storage_class("now", waits=False), v.volume("free", "now", node="c")]
    cluster += [v.storage_class(), *v.bound_pair("old", node="b")]
    claims = [v.claim("old"), v.claim("first", "now"), v.claim("second", "now")]
    pods = [v.pod(name, name) for name in ("old", "first", "second")]
    assert nodes_of(run(cluster, claims + pods)) == {"old": "b", "first": "c", "second": None}


@pytest.mark.parametrize("kind", [m.deployment, m.replica_set, m.stateful_set])
@pytest.mark.parametrize(("replicas", "kept"), [(2, "ab"), (3, "aab"), (4, "aabc")])
def test_a_workload_that_exists_is_scaled(run, kind, replicas, kept):
    cluster = [*ZONED, *running(kind("web", 3, cpu="1"), "a", "b", "a")]
    outcome = run(cluster, [kind("web", replicas, cpu="1")])
    assert "".join(sorted(nodes_of(outcome).values())) == kept


def test_a_manifest_without_replicas_keeps_the_present_scale(run):
    unscaled = m.deployment("web")
    del unscaled["spec"]["replicas"]
    outcome = run([*ZONED, *running(m.deployment("web", 2), "a", "a")], [unscaled])
    assert tally(outcome, "web") == {"a": 2}


@pytest.mark.parametrize(
    ("strategy", "finishes"),
    [
        ({}, False),
        ({"rollingUpdate": {"maxUnavailable": 1}}, True),
        ({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "10%"}}, True),
        ({"type": "Recreate"}, True),
    ],
)
def test_an_update_needs_room_for_its_surge(run, strategy, finishes):
    cluster = [*ZONED, *running(m.deployment("web", 3, affinity=alone("web")), *"abc")]
    update = m.deployment("web", 3, affinity=alone("web"), image="web:2")
    outcome = run(cluster, [with_spec(update, strategy=strategy)])
    assert outcome.fine == finishes
    placed = [p.pod for p in outcome.placements if p.pod.node_name]
    assert [pod.spec.images == ("web:2",) for pod in placed] == [finishes] * 3


def test_an_update_mends_a_deployment_that_is_pending(run):
    cluster = [m.node("n"), *running(m.deployment("web", 2, cpu="9"), None, None)]
    assert tally(run(cluster, [m.deployment("web", 2, cpu="1")]), "web") == {"n": 2}


def test_a_stateful_set_updates_from_the_top_and_stalls(run):
    cluster = [*ZONED, *running(m.stateful_set("db", 3, cpu="1"), *"abc")]
    outcome = run(cluster, [m.stateful_set("db", 3, cpu="5")])
    found = [(p.pod.name, p.pod.node_name) for p in outcome.placements]
    assert found == [("db-0", "a"), ("db-1", "b"), ("db-2", "")]
    assert "stalls" in " ".join(outcome.notes)


def test_a_daemon_set_is_updated_in_place(run):
    cluster = [*ZONED, *running(daemon_set("agent", cpu="3"), "a", "b")]
    outcome = run(cluster, [daemon_set("agent", cpu="4")])
    assert tally(outcome, "agent") == {"a": 1, "b": 1, "c": 1}
    assert outcome.after["cpu"] == (12000, 12000)


def test_a_pod_that_exists_stays_unless_it_changes(run):
    cluster = [*ZONED, m.pod("same", node="a", cpu="4"), m.pod("fixed", cpu="9")]
    fixed = m.pod("fixed", cpu="4", nodeSelector={m.HOSTNAME: "c"})
    assert nodes_of(run(cluster, [m.pod("same", cpu="4"), fixed])) == {"same": "a", "fixed": "c"}


def test_a_bad_surge_is_named(run):
    update = with_spec(m.deployment("web", cpu="1"), strategy={"rollingUpdate": {"maxSurge": "x"}})
    with pytest.raises(UserError, match=r"files.json.*web.*maxSurge"):
        run([*ZONED, *running(m.deployment("web"), "a")], [update])


def test_a_job_that_has_finished_is_not_run_again(run):
    done = m.job("migrate") | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    assert nodes_of(run([*ZONED, done], [m.job("migrate")])) == {}
    assert len(nodes_of(run([*ZONED, done], [m.job("migrate", image="migrate:2")]))) == 1


def test_a_controllers_pod_given_again_is_not_a_second_pod(run):
    cluster = [m.node("n"), *running(m.stateful_set("db", cpu="3"), "n")]
    assert nodes_of(run(cluster, [cluster[-1]])) == {"db-0": "n"}


def test_a_violated_budget_is_named(run):
    cluster = [
        m.node("a"),
        m.node("b", cpu="2"),
        HIGH,
        *running(m.deployment("web", 2, cpu="2"), "a", "a"),
    ]
    urgent = m.pod("vip", cpu="2", priorityClassName="high", nodeSelector={m.HOSTNAME: "a"})
    for fewest, names in ((2, ["keep"]), (1, [])):
        outcome = run([*cluster, m.budget("keep", {"app": "web"}, minAvailable=fewest)], [urgent])
        lines = list(report(outcome))
        assert ("  PodDisruptionBudget default/keep" in lines) == bool(names)
        assert ("1 in violation of a budget" in lines[0]) == bool(names)
        assert [each["violatedBudgets"] for each in outcome.as_json()["evictions"]] == [names]
        assert outcome.fine


def test_another_schedulers_pod_is_placed_without_what_berth_does_not_evaluate(run):
    native = {"workloadRef": {"name": "gang"}}
    outcome = run(ZONED, [m.pod("theirs", scheduler="default-scheduler", **native)])
    assert outcome.fine
    assert outcome.notes == [
        "The answer for Pod default/theirs is partial: Berth does not evaluate "
        "spec.workloadRef, which default-scheduler may."
    ]
    assert not run(ZONED, [m.pod("ours", **native)]).fine


@pytest.mark.parametrize(
    ("name", "schedulers", "words"),
    [
        ("breth", None, 'looks like a slip for "berth"'),
        ("kube-scheduler", {}, 'looks like a slip for "default-scheduler"'),
        ("berth", {"berth": False}, 'scheduler "berth" is not running'),
    ],
)
def test_a_pod_that_no_scheduler_tries_stays_pending(run, name, schedulers, words):
    outcome = run(ZONED, [m.pod("p", scheduler=name)], schedulers=schedulers)
    assert (nodes_of(outcome), outcome.fine) == ({"p": None}, False)
    assert words in messages_of(outcome)["p"]


def test_only_a_new_pod_may_name_a_scheduler_that_is_yet_to_be_installed(run):
    pod, known = m.pod("p", scheduler="volcano"), {"default-scheduler": True}
    outcome = run(ZONED, [pod], schedulers=known)
    assert (outcome.fine, "placed as if it were" in outcome.notes[0]) == (True, True)
    assert not run([*ZONED, pod], [pod], schedulers=known).fine


@pytest.mark.parametrize(
    ("storage", "words"),
    [
        ([], '"data" not found'),
        (v.bound_pair("data", node="b"), "node affinity"),
        ([v.storage_class("csi", v.DRIVER), v.claim("data", "csi")], "waits for a scheduler"),
    ],
)
def test_a_pod_that_names_its_node_needs_its_volumes_there(run, storage, words):
    outcome = run([*ZONED, *storage], [v.pod("p", "data", node="a")])
    assert words in messages_of(outcome)["p"]
    assert not outcome.fine


def test_an_update_that_has_stalled_does_not_pass_for_a_scaling(run):
    cluster = [m.node("n"), *running(m.deployment("web", cpu="3"), "n", None)]
    cluster[-1]["metadata"]["labels"] = {"app": "web", "pod-template-hash": "new"}
    outcome = run(cluster, [m.deployment("web", cpu="3")])
    assert not outcome.fine
    assert "in the midst of an update" in " ".join(outcome.notes)


@pytest.mark.parametrize(
    ("fields", "rolls"),
    [
        ({"args": ["--secret"], "env": [{"name": "A", "value": "other"}]}, True),
        ({"env": [{"name": "A", "value": "secret"}]}, True),
        ({"args": ["--secret"], "env": [{"name": "A", "value": "secret"}], "tty": False}, False),
    ],
)
def test_any_change_of_a_template_needs_room_for_the_surge(run, fields, rolls):
    def web(**fields):
        return m.deployment("web", containers=[m.container(cpu="3", **fields)])

    old = web(args=["--secret"], env=[{"name": "A", "value": "secret"}])
    outcome = run([m.node("n"), *running(old, "n")], [web(**fields)])
    assert outcome.fine != rolls
    assert "secret" not in f"{outcome.as_json()} {list(report(outcome))}"


@pytest.mark.parametrize(("cpu", "finishes"), [("1", True), ("2", False)])
def test_a_daemon_sets_surge_needs_room_beside_the_old_pod(run, cpu, finishes):
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    update = with_spec(daemon_set("agent", cpu=cpu), updateStrategy=strategy)
    outcome = run([*ZONED, *running(daemon_set("agent", cpu="3"), *"abc")], [update])
    assert (outcome.fine, outcome.after["cpu"].requested) == (finishes, 3000 if finishes else 9000)


@pytest.mark.parametrize("strategy", [{"type": "OnDelete"}, {"rollingUpdate": {"partition": 1}}])
def test_a_template_that_reaches_no_pod_says_so(run, strategy):
    update = with_spec(m.stateful_set("db", cpu="9"), updateStrategy=strategy)
    outcome = run([*ZONED, *running(m.stateful_set("db"), "a")], [update])
    assert "leaves its pods as they are" in " ".join(report(outcome))


def test_a_name_stays_taken_while_its_pod_is_terminating_on_an_unreachable_node(run):
    down = m.node("down", taints=[m.taint("node.kubernetes.io/unreachable")])
    cluster = [*ZONED, down, *running(m.stateful_set("db"), "down")]
    cluster[-1]["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    outcome = run(cluster, [m.stateful_set("db")])
    assert "stays Terminating on down" in messages_of(outcome)["db-0"]
    assert not outcome.fine


def test_a_pod_that_lands_on_an_unreachable_node_is_no_pass(run):
    down = m.node("down", taints=[m.taint("node.kubernetes.io/unreachable")])
    assert not run([down], [m.pod("p", tolerations=[m.toleration()])]).fine


def test_a_node_that_gains_a_label_gets_the_daemons_that_select_it(run):
    agent = daemon_set("agent", cpu="5", nodeSelector={"pool": "gpu"})
    outcome = run([*ZONED, agent], [m.node("a", labels={"pool": "gpu"})])
    assert (tally(outcome, "agent"), outcome.fine) == ({None: 1}, False)
