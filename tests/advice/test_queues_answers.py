"""What `explain`, `simulate` and the hints say under Queues."""

import json
import shlex

import pytest

from scheduler.diagnosis.hints import hint
from scheduler.engine.instructions import HOLDING
from testkit import manifests as m
from testkit import queues as q
from testkit import simulation as s
from testkit.generate.changes import merged
from tests.advice.command import advise

NODES = q.gpu_nodes()
A, B = q.queue("a", 8), merged(q.queue("b", 8, 8), {"metadata": {"resourceVersion": "7"}})
HIGH = m.priority_class("high", 100)


def running(team, number, first=0, **spec):
    """Pods of one GPU, which fill the nodes in turn and are each younger than the last."""
    return [
        m.pod(
            f"{team}-{n}",
            namespace=team,
            gpu=1,
            node=f"n{n // 8}",
            status={"startTime": q.timestamp(1e9 + n)},
            **spec,
        )
        for n in range(first, first + number)
    ]


def of_b(name="p", gpu=2, **spec):
    return m.pod(name, namespace="b", gpu=gpu, **spec)


def gang(size, gpu=4):
    return [of_b(f"g{n}", gpu, labels=m.member_of("g", size)) for n in range(size)]


def summaries(answer):
    return [fix["summary"] for fix in answer.json["fixes"]]


@pytest.mark.parametrize("waiting", [[of_b("g0")], gang(2, 1)], ids=["pod", "gang"])
def test_borrowers_are_not_said_to_have_a_lower_priority(explain, waiting):
    cluster = [*NODES, A, B, *running("a", 16, priority=1000), *waiting]

    text, answer = explain(cluster, "b/g0"), explain(cluster, "b/g0 -o json").json

    assert (text.status, answer["verdict"], answer["queue"]["entitled"]) == (0, "Preempts", True)
    assert {(v["name"], v["queue"], v["reclaimed"]) for v in answer["victims"]} == {
        ("a-14", "a", True),
        ("a-15", "a", True),
    }
    assert "Queue b uses 0 of its guaranteed 8 nvidia.com/gpu" in text.prose
    assert "for Queue b's guarantee:" in text.out
    assert "a borrower of Queue a" in text.out
    assert "priority" not in text.out + answer["cause"]


def test_a_victim_in_its_own_team_goes_for_its_priority(explain):
    cluster = [*NODES, A, B, *running("a", 8), *running("b", 8, 8), of_b(gpu=1, priority=5)]

    assert "b/b-15, priority 0, of its own Queue" in explain(cluster, "b/p").out
    cause = explain(cluster, "b/p -o json").json["cause"]
    assert cause == "fits by preempting pods of lower priority in its own Queue"


@pytest.mark.parametrize("waiting", [[of_b("g0")], gang(2, 1)], ids=["pod", "gang"])
def test_the_command_that_raises_a_limit_is_enough(explain, waiting):
    cluster = [*NODES, A, *running("b", 7), *waiting]

    answer = explain([*cluster, B], "b/g0 -o json")

    assert (answer.status, answer.json["verdict"]) == (1, "WaitingForQuota")
    assert "uses 7 of its limit of 8 nvidia.com/gpu" in answer.json["queue"]["message"]
    assert summaries(answer)[0].startswith("Wait until")
    assert not any("add" in each.lower() for each in summaries(answer))
    *command, patch = shlex.split(answer.json["fixes"][1]["command"])
    assert command == ["kubectl", "patch", "queue.scheduler.berth/b", "--type=merge", "-p"]
    assert json.loads(patch)["metadata"] == {"resourceVersion": "7"}
    assert explain([*cluster, merged(B, json.loads(patch))], "b/g0").status == 0


def test_a_pod_may_ask_for_what_the_limit_leaves(explain):
    answer = explain([*NODES, B, *running("b", 7), of_b()], "b/p -o json")
    assert "request of main from 2 to 1. The pod then fits" in summaries(answer)[-1]


def test_a_limit_gets_no_command_that_is_not_enough_or_would_be_undone(explain):
    by_helm = merged(B, {"metadata": {"annotations": {"meta.helm.sh/release-name": "teams"}}})
    full = [q.queue("a", 16), *running("a", 9, 7)]
    for others, file, words in (
        ([B, *full], None, "not enough"),
        ([by_helm], None, "Helm release teams"),
        ([], [B, of_b("q")], "then fits"),
    ):
        cluster = [*NODES, *running("b", 7), *others, *([] if file else [of_b()])]
        fixes = explain(cluster, "-o json" if file else "b/p -o json", file=file).json["fixes"]
        assert words in fixes[1]["summary"]
        assert not any(fix["command"] or "Add" in fix["summary"] for fix in fixes)


def test_a_limit_is_raised_for_all_the_replicas(explain):
    answer = explain([*NODES, B], "-o json", file=[m.deployment("d", 6, namespace="b", gpu=2)])

    assert answer.json["verdict"] == answer.json["workload"]["reason"] == "WaitingForQuota"
    assert "from 8 to 12. The last replica then fits." in summaries(answer)[0]
    assert "no more than 4 replicas" in summaries(answer)[1]


def test_only_the_replicas_that_fit_the_limit_are_offered_nodes(explain):
    waiting = [of_b(f"p{n}") for n in range(5)]
    cluster = [*NODES, q.queue("a", 16), q.queue("b", None, 4), *running("a", 16), *waiting]

    causes = explain(cluster, "-A -o json").json["explanations"]

    assert [
        (each["verdict"], 1 + len(each["alike"]), "Add a node" in str(each["fixes"]))
        for each in causes
    ] == [("WaitingForQuota", 3, False), ("DoesNotFit", 2, True)]


def test_min_run_seconds_puts_a_reclaim_off(explain, tmp_path):
    young = [merged(pod, {"status": None}) for pod in running("a", 16)]
    cluster = [*NODES, q.queue("a", 8, minRunSeconds=3600), *young]

    waiting = explain([*cluster, B, of_b()], "b/p -o json")
    new = explain([*cluster, B], "-o json", file=[of_b()])
    evictions = s.run(tmp_path, [*cluster, of_b()], [B]).as_json()["evictions"]

    assert (waiting.json["verdict"], new.json["verdict"]) == ("DoesNotFit", "Preempts")
    assert summaries(waiting)[0].startswith("Wait at most 3,600 s")
    assert "after waiting 3,600 s for minRunSeconds" in new.json["cause"]
    assert [(each["cause"], each["afterSeconds"]) for each in evictions] == [("reclaim", 3600)] * 2


def test_a_bound_pod_is_told_whether_it_borrows(explain):
    cluster = [*NODES, A, *running("a", 9)]
    assert "guarantee covers it" in explain(cluster, "a/a-7").prose
    assert "It is borrowing" in explain(cluster, "a/a-8").prose


def test_queues_bind_neither_other_schedulers_nor_kubelets(explain, tmp_path):
    cluster = [*NODES, HIGH, A, q.queue("b", None, 0), *running("a", 8)]
    theirs = {"scheduler": "default-scheduler"}
    on_covered = {"nodeSelector": {m.HOSTNAME: "n0"}, "priorityClassName": "high"}
    for pod in (of_b(**theirs), of_b(**theirs, **on_covered), of_b(node="n1")):
        assert explain(cluster, file=[pod]).status == 0
        assert s.rows_of(s.run(tmp_path, cluster, [pod]))["p"] == (1, 1, True)

    never_reclaimed = [*NODES, A, B, *running("a", 16, **theirs)]
    assert explain(never_reclaimed, file=[of_b()]).status == 1
    assert s.run(tmp_path, never_reclaimed, [of_b()]).evictions == []


def test_a_new_guarantee_evicts_for_the_pods_that_wait(tmp_path):
    web = s.running(m.deployment("web", 16, namespace="a", gpu=1), *["n0", "n1"] * 8)
    web = [merged(each, {"metadata": {"namespace": "a"}}) for each in web]
    cluster = [*NODES, q.queue("a", 16), q.queue("b"), *web, of_b()]

    text = advise("simulate", tmp_path, [A, B], cluster=cluster)
    answer = advise("simulate", tmp_path, [A, B], "-o", "json", cluster=cluster).json

    assert text.status == 1, "the victims' replacements stay Pending"
    assert "2 evicted, 2 by reclaim" in text.out
    assert "reclaim for Queue b" in text.out
    assert "Nobody is evicted" not in text.out
    assert [(e["cause"], e["queue"], e["forQueue"]) for e in answer["evictions"]] == [
        ("reclaim", "a", "b")
    ] * 2
    assert [(len(each["loseCover"]), each["figures"][0]["used"]) for each in answer["queues"]] == [
        (8, "14"),
        (0, "2"),
    ]


def test_a_pod_that_holds_a_reservation_claims_a_new_guarantee(tmp_path):
    shared = q.Shared(*NODES, q.queue("a"), q.queue("b"))
    shared.submit("a", 16, restartPolicy="Never")
    (name,) = shared.submit("b", gpu=8)
    shared.settle(shared.rig.configuration.profiles[0].gang_args.reserve_after + 5)
    said = {"type": "PodScheduled", "status": "False", "message": shared.marks[name].message}
    assert HOLDING in said["message"]
    pods = shared.pods | {name: merged(shared.pods[name], {"status": {"conditions": [said]}})}

    outcome = s.run(tmp_path, [*NODES, q.queue("a"), q.queue("b"), *pods.values()], [B])

    assert [each.cause for each in outcome.evictions] == ["reclaim"] * 8


def test_with_no_claimant_nobody_is_evicted(tmp_path):
    cluster = [*NODES, q.queue("all", 16, namespaces=["*"]), *running("a", 10)]

    answer = advise("simulate", tmp_path, [q.queue("a", 8, 9)], cluster=cluster)

    assert answer.status == 0
    assert "From covered to borrowing: 2 running jobs (a/a-8, a/a-9)." in answer.prose
    assert "It uses 10 nvidia.com/gpu, past its limit of 9." in answer.prose
    assert "a higher priority evicts as many of the others as bring it under" in answer.prose
    assert "Nobody is evicted now." in answer.prose


def test_more_nodes_do_not_help_past_a_limit(tmp_path):
    cluster = [*NODES, B, *running("b", 7), *gang(3), of_b()]

    outcome = s.run(tmp_path, cluster, add_nodes=4, like="n0")

    assert not outcome.fine
    assert {(p["node"], p["reason"]) for p in outcome.as_json()["pods"]} == {
        (None, "WaitingForQuota")
    }
    assert [each.remedy for each in outcome.gangs] == [""]
    assert not any("would do" in each.hint for each in outcome.placements)


@pytest.mark.parametrize(
    ("gpu", "words"), [(2, "limit of 4 nvidia.com/gpu leaves"), (5, "alone needs more than")]
)
def test_a_hint_names_the_limit_before_the_full_nodes(gpu, words):
    shared = q.Shared(*NODES, q.queue("a", 16), q.queue("b", None, 4))
    shared.submit("b", 3)
    others = shared.submit("a", 13)
    (name,) = shared.submit("b", gpu=gpu)
    pod = shared.marks[name].pod

    said = hint(shared.engine.framework_for(pod), pod, redact=True)

    assert words in said
    assert "higher limit" in said
    assert not any(each in said for each in (*others, "Queue a", "more nodes", "such a node"))


def marked(pod, reason="Unschedulable", second=0):
    said = {"type": "PodScheduled", "status": "False", "reason": reason, "message": "no room"}
    made = {"creationTimestamp": q.timestamp(1e9 + second)}
    return merged(pod, {"metadata": made, "status": {"conditions": [said]}})


def test_jobs_of_one_second_take_the_limit_in_the_schedulers_order(explain, tmp_path):
    behind = [marked(pod, "WaitingForQuota") for pod in gang(2, 2)]
    ahead = [marked(of_b(f"w{n}", 1)) for n in range(4)]
    cluster = [*NODES, q.queue("a", 16), q.queue("b", 6, 7), *running("a", 16), *behind, *ahead]

    answer = explain(cluster, "b/g0 -o json")
    causes = explain(cluster, "-A -o json").json["explanations"]

    assert answer.json["verdict"] == "WaitingForQuota"
    assert "after the jobs that wait ahead of it" in answer.json["queue"]["message"]
    assert "b/w0, b/w1, b/w2 and 1 more" in summaries(answer)[0]
    assert not any("node" in each for each in summaries(answer))
    assert [(each["verdict"], 1 + len(each["alike"])) for each in causes] == [
        ("DoesNotFit", 4),
        ("WaitingForQuota", 2),
    ]
    pods = s.run(tmp_path, cluster, add_nodes=1, like="n0").as_json()["pods"]
    assert {pod["name"] for pod in pods if pod["node"]} == {"w0", "w1", "w2", "w3"}


def test_only_the_jobs_that_take_the_limit_first_are_named(explain):
    nowhere = {"nodeSelector": {"pool": "nope"}}
    waiting = of_b("cpu", None, **nowhere), of_b("typo", 7, **nowhere), of_b(), of_b("late", 1)
    waiting = [marked(pod, second=n) for n, pod in enumerate(waiting)]

    answer = explain([*NODES, q.queue("a", 16), B, *running("a", 16), *waiting], "b/p -o json")

    assert "what is left of it: b/typo. One that can never run" in summaries(answer)[0]


def interleaved(**spec):
    """Sixteen pods of a, of which the older half are on both nodes."""
    pods = enumerate(running("a", 16, **spec))
    return [merged(pod, {"spec": {"nodeName": f"n{n % 2}"}}) for n, pod in pods]


def test_causes_are_split_by_queue_and_standing(explain):
    waiting = m.pod("more", namespace="a", gpu=8), of_b("whole", 6), of_b("beyond", 8)
    cluster = [*NODES, A, q.queue("b", 6), *interleaved(), *waiting]

    causes = explain(cluster, "-A -o json").json["explanations"]

    assert {(c["pod"]["name"], c["queue"]["name"], c["queue"]["entitled"]) for c in causes} == {
        ("more", "a", False),
        ("whole", "b", True),
        ("beyond", "b", False),
    }


@pytest.mark.parametrize(
    ("others", "words"),
    [
        ([A, *interleaved()], "pods that another Queue's guarantee covers"),
        (interleaved(), "pods in no Queue"),
        ([A, *interleaved(scheduler="default-scheduler")], "other schedulers' pods"),
    ],
)
def test_a_guarantee_does_not_count_whole_nodes(explain, others, words):
    cluster = [*NODES, B, *others, of_b(gpu=8)]
    for asked in ("b/p", "-A"):
        said = explain(cluster, asked).prose
        assert f"node that would do holds pods that cannot be reclaimed: {words}." in said
        assert "not whole nodes" in said


def test_a_gang_is_told_of_the_pods_that_it_cannot_reclaim(explain):
    cluster = [*NODES, A, q.queue("b", 10), *interleaved(), *gang(2, 5)]
    assert "Too many of the nodes that would do hold" in explain(cluster, "b/g0").prose


def test_covered_pods_are_not_blamed_for_a_selector(explain):
    cluster = [*NODES, A, B, *interleaved(), of_b(gpu=8, nodeSelector={"pool": "nope"})]
    assert "cannot be reclaimed" not in explain(cluster, "b/p").prose


def test_victims_on_several_nodes_are_listed_with_theirs(explain):
    labels = m.member_of("g", 2)
    wide = [m.pod(f"v{n}", namespace="a", gpu=8, node=f"n{n}", labels=labels) for n in range(2)]

    said = explain([*NODES, A, B, *wide, of_b()], "b/p").out

    assert "Victims, for" in said
    assert "a/v0 on n0" in said
    assert "a/v1 on n1" in said


@pytest.mark.parametrize(("guarantee", "blamed"), [(8, False), (1, True)])
def test_a_hint_does_not_blame_requests_within_the_guarantee(guarantee, blamed):
    shared = q.Shared(*NODES, q.queue("a", 16), q.queue("b", guarantee))
    shared.submit("a", 16)
    (name,) = shared.submit("b", gpu=2)
    pod = shared.marks[name].pod

    said = hint(shared.engine.framework_for(pod), pod, redact=True)

    assert ("Check resources.requests" in said, "guarantee" in said) == (blamed, not blamed)


@pytest.mark.parametrize(("guarantee", "warned"), [(8, False), (9, True)])
def test_guarantees_that_exceed_their_nodes_are_told(tmp_path, guarantee, warned):
    said = advise("simulate", tmp_path, [q.queue("b", guarantee)], cluster=[*NODES, A]).prose
    assert ("of a, b add up to 17 nvidia.com/gpu, and their nodes have 16" in said) == warned


@pytest.mark.parametrize("to", [None, "rest"])
def test_running_jobs_that_leave_their_queue_are_told(tmp_path, to):
    cluster = [*NODES, A, *running("a", 2), *([q.queue(to, namespaces=["*"])] if to else [])]
    files = [q.queue("a", 8, namespaces=["aa"])]

    text = advise("simulate", tmp_path, files, cluster=cluster).prose
    answer = advise("simulate", tmp_path, files, "-o", "json", cluster=cluster).json

    assert f"From this Queue to {'Queue rest' if to else 'no Queue'}" in text
    assert answer["queues"][0]["leave"] == [{"to": to, "jobs": ["a/a-0", "a/a-1"]}]
