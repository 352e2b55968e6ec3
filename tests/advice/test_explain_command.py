"""`berth explain` on files."""

import pytest

from scheduler.explain.judgement import Judge
from testkit import manifests as m
from testkit import volumes as v
from testkit.commands import cron_job, daemon_set
from testkit.varied import varied_cluster

NODES = [m.node("a", zone="a"), m.node("b", zone="b", cpu="8")]
WEB = {"app": "web"}


def owned(owner, name, **fields):
    return m.pod(name, metadata=m.owned_by(owner), **fields)


def test_json_has_every_node_and_the_fixes(explain):
    cluster = [*NODES, m.pod("p", cpu="6", nodeSelector={"zone": "b"})]
    outcome = explain(cluster, "p -o json")
    answer = outcome.json

    assert (outcome.status, answer["verdict"]) == (1, "DoesNotFit")
    reasons = [f"nodeSelector wants zone=b: it has no such label, but {m.ZONE}=b"]
    nearest = {"name": "b", "feasible": False, "reasons": reasons, "scores": {}, "total": 0}
    assert answer["nodes"][0] == nearest
    assert len(answer["nodes"][1]["reasons"]) == 2
    keys = "summary compromise podPatch podJsonPatch command yaml source"
    assert list(answer["fixes"][0]) == keys.split()
    assert answer["fixes"][0]["podPatch"] == {"spec": {"nodeSelector": {"zone": None, m.ZONE: "b"}}}
    assert answer["configuration"] in outcome.err
    assert " ".join(answer["fixes"][0]["yaml"].split()) in explain(cluster, "p").prose


@pytest.mark.parametrize(("cpu", "feasible"), [("1", ["b", "a"]), ("6", ["b"])])
def test_a_pod_that_fits_gets_scores_even_on_a_sole_node(explain, cpu, feasible):
    outcome = explain([*NODES, m.pod("p", cpu=cpu)], "p -o json")
    nodes = [node for node in outcome.json["nodes"] if node["feasible"]]

    assert (outcome.status, outcome.json["fixes"]) == (0, [])
    assert [node["name"] for node in nodes] == feasible
    assert nodes[0]["scores"]["TaintToleration"] == 300
    assert all(node["total"] == sum(node["scores"].values()) for node in nodes)
    assert "TaintToleration 300" in explain([*NODES, m.pod("p", cpu=cpu)], "p").prose


def test_a_preemptor_names_its_victims_and_its_class_may_be_in_the_file(explain):
    cluster = [*NODES, m.pod("low", node="b", cpu="4")]
    file = [m.pod("p", cpu="6", priorityClassName="high"), m.priority_class("high", 10)]
    outcome = explain(cluster, "-o json", file=file)

    assert (outcome.status, outcome.json["verdict"]) == (0, "Preempts")
    assert outcome.json["victims"] == [
        {"namespace": "default", "name": "low", "node": "b", "violatedBudgets": []}
    ]
    assert "would fit b by preempting 1 pod" in explain(cluster, file=file).out


def test_a_pod_hears_why_preemption_does_not_help(explain):
    pods = m.pod("low", node="b"), m.pod("p", cpu="9", priority=5)
    assert "Preemption: no eviction" in explain([*NODES, *pods], "p").out


def test_a_bound_pod_is_not_in_its_own_way(explain):
    outcome = explain([*NODES, m.pod("p", node="b", cpu="8")], "p")
    assert outcome.status == 0
    assert "is bound to b. Judged afresh, it fits 1 of 2 nodes." in outcome.prose


def test_an_empty_cluster_is_named_as_the_cause(explain):
    outcome = explain([m.pod("p")], "p")
    assert (outcome.status, "the cluster has no nodes" in outcome.prose) == (1, True)


@pytest.mark.parametrize(
    "name", ["deploy/web", "Deployment/web", "deployments.apps/web", "deploy web", "rs/web-1"]
)
def test_a_workload_stands_for_its_pending_pod(explain, name):
    deployment, replicas = m.deployment("web"), m.replica_set("web-1")
    replicas["metadata"] |= m.owned_by(deployment)
    pods = owned(replicas, "web-1-x", node="a"), owned(replicas, "web-1-y", cpu="9")
    answer = explain([*NODES, deployment, replicas, *pods], f"{name} -o json").json
    assert (answer["pod"]["name"], answer["verdict"]) == ("web-1-y", "DoesNotFit")


def test_the_next_replica_of_a_stateful_set_has_the_next_ordinal(explain):
    workload = m.stateful_set("web", 2, affinity=m.pod_anti_affinity(WEB))
    pods = [owned(workload, f"web-{n}", node="ab"[n], labels=WEB) for n in range(2)]
    outcome = explain([*NODES, workload, *pods], "sts/web -o json")
    assert (outcome.status, outcome.json["pod"]["name"]) == (1, "web-2")
    assert explain([*NODES, workload, *pods], file=[workload]).status == 0


def test_the_next_replica_of_a_deployment_counts_with_its_revision(explain):
    spread = [m.spread(WEB, matchLabelKeys=["pod-template-hash"])]
    deployment, labels = m.deployment("web", topologySpreadConstraints=spread), WEB.copy()
    labels["pod-template-hash"] = "1"
    replicas = m.replica_set("web-1", labels=labels, topologySpreadConstraints=spread)
    replicas["metadata"] |= m.owned_by(deployment)
    cluster = [*NODES, deployment, replicas, owned(replicas, "web-1-x", node="a", labels=labels)]
    assert "fits 1 of 2 nodes" in explain(cluster, "deploy/web").out


@pytest.mark.parametrize(
    ("strategy", "status"),
    [
        ({"type": "RollingUpdate"}, 1),
        ({"rollingUpdate": {"maxUnavailable": 1}}, 0),
        ({"type": "Recreate"}, 0),
    ],
)
def test_the_old_pods_of_a_deployment_stay_as_its_strategy_says(explain, strategy, status):
    deployment, update = m.deployment("web", cpu="8"), m.deployment("web", cpu="7")
    update["spec"]["strategy"] = strategy
    cluster = [*NODES, deployment, owned(deployment, "web-x", node="b", cpu="8")]
    outcome = explain(cluster, file=[update])
    assert (outcome.status, "is in the cluster already" in outcome.prose) == (status, True)


def test_a_daemon_sets_pod_is_judged_on_every_node_in_place_of_the_old(explain):
    workload = daemon_set("agent", cpu="4")
    cluster = [*NODES, workload, owned(workload, "agent-x", node="a", cpu="4")]
    assert "fits all 2 nodes" in explain(cluster, "ds/agent").out


def test_a_claim_in_the_file_does_not_unbind_the_clusters(explain):
    cluster = [*NODES, v.storage_class(), *v.bound_pair("data", zone="a")]
    outcome = explain(cluster, "-o json", file=[v.claim("data"), v.pod("p", "data")])
    assert [node["name"] for node in outcome.json["nodes"] if node["feasible"]] == ["a"]


def test_only_a_new_claim_is_taken_to_bind_at_once(explain):
    cluster = [*NODES, v.storage_class("disk", v.DRIVER, waits=False, zones=["b"])]
    claim, pod = v.claim("data", "disk"), v.pod("p", "data")
    assert "fits 1 of 2 nodes" in explain(cluster, file=[claim, pod]).out
    assert f"{v.DRIVER} has made no volume" in explain([*cluster, claim], file=[pod]).prose


def test_several_workloads_are_each_explained(explain):
    file = [m.deployment("small"), m.service("small"), cron_job("big", cpu="9")]
    outcome = explain(NODES, "-o json", file=file)
    assert outcome.status == 1
    assert [each["verdict"] for each in outcome.json["explanations"]] == ["Fits", "DoesNotFit"]
    text = explain(NODES, file=file).out
    assert "Deployment default/small fits all 2 nodes" in text
    assert "CronJob default/big would stay Pending" in text
    assert "requests:\n" in text, "a file's fix comes as YAML"


def test_every_pending_pod_is_grouped_by_cause(explain):
    native = {"workloadRef": {"name": "gang"}}
    cluster = [
        *NODES,
        m.pod("running", node="a"),
        m.pod("pulling", node="a", status={"phase": "Pending"}),
        m.pod("big", cpu="9"),
        m.pod("bigger", cpu="10"),
        m.pod("typo", scheduler="breth"),
        m.pod("gated", schedulingGates=[{"name": "example.com/quota"}]),
        m.pod("native", **native),
        m.pod("upstream", scheduler="default-scheduler", **native),
        m.pod("custom", scheduler="volcano"),
        m.pod("nominee", status={"nominatedNodeName": "a"}),
        m.pod("far", namespace="other"),
    ]
    outcome = explain(cluster, "-o json")
    found = {each["pod"]["name"]: each for each in outcome.json["explanations"]}

    assert outcome.status == 1
    assert {name: each["verdict"] for name, each in found.items()} == {
        "big": "DoesNotFit",
        "typo": "NoScheduler",
        "gated": "Gated",
        "native": "DoesNotFit",
        "upstream": "Fits",
        "custom": "Fits",
        "nominee": "Fits",
        "pulling": "Bound",
    }
    assert found["big"]["alike"] == [{"namespace": "default", "name": "bigger"}]
    assert found["typo"]["fixes"][0]["podPatch"] == {"spec": {"schedulerName": "berth"}}
    assert "Berth does not evaluate spec.workloadRef" in found["native"]["cause"]
    assert "partial" in found["upstream"]["notes"][0]
    assert "nominated" in found["nominee"]["cause"]
    text = explain(cluster).out
    assert "9 Pending pods in namespace default" in text
    assert "Other namespaces have 1 Pending pod: use -A." in text
    assert text.count("Fix: ") == 4
    assert "10 Pending pods in the cluster" in explain(cluster, "-A").out
    assert explain(cluster, "-n other").status == 0
    assert explain(cluster, "other/far").status == 0


def test_nothing_pending_is_fine(explain):
    assert explain(NODES)[:2] == (0, "No pod is Pending in namespace default.\n")


def test_replicas_are_judged_once(explain, monkeypatch):
    judged, judge = [], Judge.judge
    monkeypatch.setattr(Judge, "judge", lambda *a, **k: judged.append(a) or judge(*a, **k))
    outcome = explain([*NODES, *(m.pod(f"web-{n}", cpu="9") for n in range(300))])
    assert "300 pods: needs more cpu" in outcome.out
    assert len(judged) == 2  # To find the cause, and to explain it.


@pytest.mark.parametrize(("arguments", "most"), [("stuck", 60), ("fine", 40), ("", 100)])
def test_a_large_cluster_fits_a_screen_or_two(explain, arguments, most):
    assert 10 < len(explain(varied_cluster(400, 400, 160), arguments).out.splitlines()) <= most


def test_text_from_the_cluster_cannot_reach_the_terminal_raw(explain):
    said = {"type": "PodScheduled", "status": "False", "message": "\x1b[2J\n[bold]x"}
    outcome = explain([*NODES, m.pod("p", status={"conditions": [said]})], "p")
    assert r"\x1b[2J\n[bold]x" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "file", "message"),
    [
        ("wbe-0", None, 'Pod "wbe-0" not found in namespace default. Did you mean "web-0"?'),
        ("api", None, 'Did you mean "deployment/api"?'),
        ("twin", None, "There is one in x, y: use -n."),
        ("twin -A", None, "is in namespaces x, y; choose one with -n"),
        ("deploymnet/api", None, 'Did you mean "deployment"?'),
        ("svc/api", None, '"svc" is not a kind that has pods'),
        ("deploy/", None, "lacks a name"),
        ("pod/web-0 twin", None, "give one pod or workload"),
        ("a b c", None, "give one pod or workload"),
        ("-A -n x", None, "-A cannot be used with -n"),
        ("web-0", [m.pod("p")], "either a name or -f"),
        ("", [m.pod("p", priorityClassName="nope")], "nope"),
    ],
)
def test_bad_input_gets_one_line(explain, arguments, file, message):
    twins = [m.pod("twin", namespace=namespace) for namespace in "xy"]
    outcome = explain([*NODES, m.pod("web-0"), m.deployment("api"), *twins], arguments, file=file)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


def test_a_file_is_judged_by_the_first_replica_that_would_wait(explain):
    cluster = [*NODES, m.node("gpu", taints=[m.taint("dedicated", "gpu")])]
    web = m.deployment("web", 6, topologySpreadConstraints=[m.spread(WEB, m.HOSTNAME)])
    outcome = explain(cluster, file=[web])
    assert outcome.status == 1
    assert "Replica 3 of 6 of Deployment default/web would stay Pending" in outcome.prose
    assert "1 in a, 1 in b, 0 in gpu" in outcome.prose
    assert "1. Set nodeTaintsPolicy: Honor" in outcome.prose

    web["spec"]["template"]["spec"]["topologySpreadConstraints"][0]["nodeTaintsPolicy"] = "Honor"
    outcome = explain(cluster, file=[web])
    assert (outcome.status, "6 of 6 pods of Deployment default/web" in outcome.out) == (0, True)


def test_a_fix_for_a_file_changes_the_earlier_replicas_too(explain):
    web = m.deployment("web", 3, affinity=m.pod_anti_affinity(WEB, m.ZONE))
    _, second, *_ = explain(NODES, "-o json", file=[web]).json["fixes"]
    assert "preferred instead of required" in second["summary"]
    assert second["podPatch"]


def test_the_pods_that_a_workload_must_be_near_may_come_in_the_same_file(explain):
    web = m.deployment("web", affinity=m.pod_affinity({"app": "cache"}))
    outcome = explain(NODES, "-o json", file=[web, m.deployment("cache", cpu="6")])
    nodes = outcome.json["explanations"][0]["nodes"]
    assert outcome.status == 0
    assert [node["name"] for node in nodes if node["feasible"]] == ["b"]


def test_yaml_for_a_rollout_includes_its_strategy(explain):
    apart = {"labels": WEB, "affinity": m.pod_anti_affinity(WEB, m.ZONE)}
    web = m.deployment("web", 3, **apart)
    running = [owned(web, f"web-{name}", node=name, **apart) for name in "ab"]
    outcome = explain([*NODES, web, *running], file=[web])
    assert "# In spec, add: strategy: rollingUpdate: maxUnavailable: 2" in outcome.prose


def test_another_teams_taint_is_not_taken_for_a_slip(explain):
    theirs = m.node("theirs", taints=[m.taint("dedicated", "team-18")])
    ours = m.node("ours", taints=[m.taint("dedicated", "team-1")])
    own = [m.toleration("dedicated", "team-1")]
    pods = [m.pod("big", node="ours", cpu="4"), m.pod("p", cpu="1", tolerations=own)]
    assert explain([theirs, ours, *pods], "p -o json").json["cause"] == "insufficient cpu"


@pytest.mark.parametrize(("effect", "status"), [("NoSchedule", 0), ("NoExecute", 1)])
def test_a_pod_that_names_its_node_meets_only_the_kubelets_rules(explain, effect, status):
    node = m.node("a", unschedulable=True, taints=[m.taint("dedicated", "gpu", effect)])
    assert explain([node], file=[m.pod("debug", node="a")]).status == status


def test_an_ephemeral_volume_with_a_misspelt_class_has_a_fix(explain):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    template = {"spec": claim | {"storageClassName": "standrad"}}
    pod = m.pod("p", volumes=[{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}])
    [fix] = explain([*NODES, v.storage_class("standard")], "-o json", file=[pod]).json["fixes"]
    assert "scratch a claim template with storageClassName standard" in fix["summary"]
