"""`berth explain` passes only what would run whole: every replica, within quota."""

import pytest

from testkit import manifests as m
from testkit import simulation as s
from testkit import volumes as v

NODES = [m.node(name, cpu="28", gpu=4, labels={"pool": "general"}) for name in "ab"]


@pytest.mark.parametrize(
    ("workload", "placed", "wanted"),
    [
        (m.job("web", 3, gpu=4), 2, 3),
        (s.cron_job("web", 3, gpu=4), 2, 3),
        (m.deployment("web", 60, cpu="1"), 56, 60),
        (m.stateful_set("web", 60, cpu="1"), 56, 60),
    ],
)
def test_all_replicas_count(explain, workload, placed, wanted):
    outcome, answer = (
        explain(NODES, file=[workload]),
        explain(NODES, "-o json", file=[workload]).json,
    )

    assert (outcome.status, answer["verdict"]) == (1, "DoesNotFit")
    assert (answer["workload"]["placed"], answer["workload"]["wanted"]) == (placed, wanted)
    assert f"Replica {placed + 1} of {wanted}" in outcome.prose
    assert f"{placed} of {wanted} pods of" in outcome.prose
    assert answer["fixes"][0]["summary"].startswith("Add a node like")


def test_a_daemon_set_needs_room_on_every_node_that_it_selects(explain):
    cluster = [*NODES, m.pod("big", node="b", cpu="28")]
    outcome = explain(cluster, file=[s.daemon_set("agent", cpu="1")])

    assert (outcome.status, "1 of 2 pods of DaemonSet" in outcome.prose) == (1, True)


def test_workloads_that_fit_only_one_at_a_time_do_not_pass(explain):
    outcome = explain(NODES, "-o json", file=[m.job(name, 2, gpu=3) for name in "ab"])

    assert outcome.status == 1
    assert [each["verdict"] for each in outcome.json["explanations"]] == ["Fits", "DoesNotFit"]


@pytest.mark.parametrize(("pool", "fixes"), [("amd", 0), ("genral", 1)])
def test_a_daemon_set_that_selects_no_node_gets_no_pod(explain, pool, fixes):
    file = [s.daemon_set("agent", nodeSelector={"pool": pool})]
    outcome, answer = explain(NODES, file=file), explain(NODES, "-o json", file=file).json

    assert (outcome.status, answer["verdict"], len(answer["fixes"])) == (0, "NoPods", fixes)
    assert "DaemonSet default/agent would get no pod" in outcome.prose
    assert "Pending" not in outcome.prose


def test_a_quota_counts_in_a_file_and_for_the_next_pod(explain):
    quota, workload = s.quota("gpus", {f"requests.{m.GPU}": 1}), m.deployment("web", 4, gpu=1)
    for outcome in (
        explain([*NODES, quota], "-o json", file=[workload]),
        explain([*NODES, quota, *s.running(workload, "a")], "deploy/web -o json"),
    ):
        assert (outcome.status, outcome.json["verdict"]) == (1, "OverQuota")
        assert "exceeded quota: gpus" in outcome.json["cause"]


@pytest.mark.parametrize(
    "urgent",
    [
        m.pod("urgent", gpu=4, priorityClassName="top"),
        m.deployment("urgent", 2, gpu=2, priorityClassName="top"),
        m.deployment("urgent", 2, gpu=2, priorityClassName="top", labels=m.member_of("g", 2)),
    ],
    ids=["pod", "replicas", "gang"],
)
def test_a_violated_budget_is_named(explain, urgent):
    guarded = s.running(m.deployment("guarded", 2, gpu=4), "a", "b")
    budget = m.budget("keep-both", {"app": "guarded"}, minAvailable=2)
    cluster = [*NODES, *guarded, budget, m.priority_class("top", 1000)]
    [victim] = explain(cluster, "-o json", file=[urgent]).json["victims"]

    assert victim["violatedBudgets"] == ["keep-both"]
    assert "violates PodDisruptionBudget keep-both" in explain(cluster, file=[urgent]).prose


def test_a_namespace_that_does_not_exist_is_no_pass(explain):
    outcome = explain([*NODES, m.pod("p", namespace="shop", cpu="99")], "-n shpo")

    assert (outcome.status, 'Did you mean "shop"?' in outcome.err) == (2, True)


def test_a_claim_that_a_quota_refuses_is_no_pass(explain):
    cluster = [*NODES, s.quota("disks", {"persistentvolumeclaims": 0})]
    outcome = explain(cluster, "-o json", file=[m.pod("p"), v.claim("data")])

    assert outcome.status == 1
    assert "exceeded quota: disks" in outcome.json["warnings"][-1]


@pytest.mark.parametrize(
    ("kind", "spec", "present", "wanted"),
    [
        ("autoscaling/v2 HorizontalPodAutoscaler", {"minReplicas": 3}, 0, 3),
        ("keda.sh/v1alpha1 ScaledObject", {"minReplicaCount": 3}, 0, 3),
        ("autoscaling/v2 HorizontalPodAutoscaler", {"minReplicas": 3}, 4, 4),
    ],
)
def test_a_workload_has_at_least_its_autoscalers_minimum(explain, kind, spec, present, wanted):
    workload = m.deployment("web", present, gpu=4)
    cluster = [*NODES, *(s.running(workload, "a", "b", None, None) if present else ())]
    unscaled = workload | {"spec": {k: x for k, x in workload["spec"].items() if k != "replicas"}}
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}}
    autoscaler = dict(zip(("apiVersion", "kind"), kind.split(), strict=True))
    autoscaler |= {"metadata": {"name": "web"}, "spec": spec | target}
    outcome = explain(cluster, "-o json", file=[unscaled, autoscaler])

    assert (outcome.status, outcome.json["workload"]["wanted"]) == (1, wanted)


def test_a_workload_may_fit_only_once_another_in_the_files_has_shrunk(explain):
    cluster = [*NODES, *s.running(m.deployment("old", 2, gpu=4), "a", "b")]
    file = [m.deployment("old", 1, gpu=4), m.deployment("new", gpu=4)]
    outcome = explain(cluster, file=file)

    assert outcome.status == 0
    assert "Deployment default/new fits once all the files are applied" in outcome.prose


def test_a_taint_in_the_files_that_costs_a_pod_is_no_pass(explain):
    tainted = m.node("a", taints=[m.taint("repair", effect="NoExecute")])
    outcome = explain([*NODES, m.pod("bare", node="a")], file=[tainted, m.pod("p")])

    assert (outcome.status, "would evict default/bare" in outcome.err) == (1, True)


def test_a_corrected_stateful_set_is_told_to_delete_its_pending_pod(explain):
    old, new = (m.stateful_set("db", nodeSelector={"pool": p}) for p in ("genral", "general"))
    outcome = explain([*NODES, *s.running(old, None)], file=[new])

    assert (outcome.status, "Then delete db-0" in outcome.prose) == (1, True)


def test_keda_starts_a_workload_from_zero_and_the_highest_minimum_counts(explain):
    def scaler(name, least):
        spec = {"scaleTargetRef": {"name": "web"}, "minReplicaCount": least}
        head = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject"}
        return head | {"metadata": {"name": name}, "spec": spec}

    file = [m.deployment("web", 0, gpu=4), scaler("many", 3), scaler("few", 1)]
    assert explain(NODES, "-o json", file=file).json["workload"]["wanted"] == 3
