"""Every workload under `simulate -f` is accounted for, with or without pods."""

import re
from functools import partial

import pytest

from scheduler.simulate.report import report
from testkit import manifests as m
from testkit import simulation
from testkit.simulation import cron_job, daemon_set, rows_of, running, tally, with_spec

NODES = [m.node(name, labels={"pool": "general"}) for name in "ab"]
KINDS = [
    m.deployment,
    m.replica_set,
    m.replication_controller,
    m.stateful_set,
    m.job,
    cron_job,
    lambda name, _, **template: daemon_set(name, **template),
]


@pytest.fixture
def run(tmp_path):
    return partial(simulation.run, tmp_path)


def in_progress(cron, *nodes):
    """A CronJob as a cluster holds it during a run."""
    job = m.job("run") | {"spec": cron["spec"]["jobTemplate"]["spec"]}
    job["metadata"] |= m.owned_by(cron)
    return [cron, *running(job, *nodes)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("exists", [False, True])
def test_each_kind_is_judged(run, kind, exists):
    fits, too_big = kind("w", 2, cpu="3"), kind("w", 2, cpu="5")
    assert rows_of(run(NODES + [fits] * exists, [fits])) == {"w": (2, 2, True)}
    outcome = run(NODES + [fits] * exists, [too_big])
    assert (rows_of(outcome), outcome.fine) == ({"w": (0, 2, False)}, False)
    assert "Insufficient cpu" in outcome.workloads[0].message
    assert "Hint: " in outcome.workloads[0].message


def test_a_cron_job_in_progress_is_judged_by_its_next_run(run):
    cron = cron_job("report", 2, cpu="3")
    cluster = [*NODES, *in_progress(cron, "a", "b")]
    assert rows_of(run(cluster, [cron])) == {"report": (2, 2, True)}
    assert rows_of(run(cluster, [cron_job("report", 2, cpu="4")])) == {"report": (2, 2, True)}
    assert rows_of(run(cluster, [cron_job("report", 2, cpu="5")])) == {"report": (0, 2, False)}
    outcome = run(cluster, [with_spec(cron, suspend=True), m.pod("p", cpu="3")])
    assert rows_of(outcome) == {"report": (2, 2, True), "p": (0, 1, False)}


@pytest.mark.parametrize(
    ("workload", "reason"),
    [
        (daemon_set("w", nodeSelector={"pool": "genral"}), "selects no node, .* Hint: .*general"),
        (with_spec(m.job("w", cpu="64"), suspend=True), "is suspended"),
        (with_spec(cron_job("w"), suspend=True), "is suspended"),
        (with_spec(m.deployment("w"), paused=True), "is paused"),
        (m.stateful_set("w", 0), "wants 0"),
    ],
)
@pytest.mark.parametrize("exists", [False, True])
def test_a_workload_with_no_pod_says_why(run, workload, reason, exists):
    outcome = run(NODES + [workload] * exists, [workload, m.pod("web")])
    first, second = outcome.as_json()["workloads"]
    assert re.search(reason, first.pop("message"))
    assert first == {"kind": workload["kind"], "namespace": "default", "name": "w"} | {
        "wanted": 0,
        "placed": 0,
        "fine": True,
        "overQuota": False,
    }
    assert (second["name"], second["placed"], second["message"]) == ("web", 1, "")
    text = " ".join(" ".join(report(outcome)).split())
    assert f"{workload['kind']} default/w 0/0" in text
    assert re.search(reason, text)
    assert outcome.fine


def test_a_job_needs_only_the_completions_that_are_left(run):
    job = m.job("etl", 5, cpu="3")
    assert rows_of(run([*NODES, job | {"status": {"succeeded": 3}}], [job]))["etl"] == (2, 2, True)
    assert rows_of(run([*NODES, job | {"status": {"succeeded": 2}}], [job]))["etl"] == (2, 3, False)
    (done,) = run([*NODES, job | {"status": {"succeeded": 5}}], [job]).workloads
    assert (done.wanted, done.message) == (0, "It has already finished.")


def test_the_old_pods_of_a_stalled_update_are_not_placed_ones(run):
    cluster = [*NODES, *running(m.deployment("web", 2, cpu="3"), "a", "b")]
    outcome = run(cluster, [m.deployment("web", 2, cpu="2")])
    assert rows_of(outcome) == {"web": (0, 2, False)}
    assert "Insufficient cpu" in outcome.workloads[0].message


def test_what_a_given_controller_made_is_counted_with_it(run):
    objects = running(m.deployment("web", 2, cpu="3"), "a", "b")
    assert rows_of(run([*NODES, *objects], objects)) == {"web": (2, 2, True)}
    assert rows_of(run([*NODES, *objects], objects[2:3])) == {"web-0": (1, 1, True)}


def test_an_operators_deployment_that_is_given_again_keeps_its_pods(run):
    web = m.deployment("web", 2, cpu="3")
    web["metadata"] |= m.owned_by(m.pod("shop") | {"apiVersion": "example.com/v1", "kind": "Shop"})
    assert tally(run([*NODES, *running(web, "a", "b")], [web]), "web") == {"a": 1, "b": 1}


def test_a_pod_is_judged_if_its_given_controller_makes_no_pods(run):
    service = m.service("web")
    pod = m.pod("p", cpu="9", metadata=m.owned_by(service))
    assert rows_of(run(NODES, [service, pod])) == {"p": (0, 1, False)}


def test_a_given_pod_that_is_preempted_for_good_is_no_pass(run):
    low = m.pod("low", node="a", cpu="3")
    urgent = m.pod("urgent", cpu="3", priorityClassName="high")
    outcome = run([NODES[0], low, m.priority_class("high", 9)], [low, urgent])
    assert rows_of(outcome) == {"low": (0, 1, False), "urgent": (1, 1, True)}
    assert not outcome.fine


def test_the_text_has_a_row_for_every_workload(run):
    text = "\n".join(report(run(NODES, [m.deployment(f"w{i}") for i in range(15)])))
    assert text.count("Deployment default/") == 15
