"""`berth explain` and `berth simulate` on gangs, from files."""

import json
from random import Random

import pytest

from scheduler.config.load import parse_configuration
from scheduler.diagnosis.hints import hint
from scheduler.manifests.files import read_cluster
from scheduler.service.webhook.emptiness import why_never
from scheduler.service.webhook.handlers import may_be_routed
from scheduler.simulate.report import report
from scheduler.snapshot.pruning import prune
from scheduler.snapshot.view import ClusterView, Policy
from testkit import manifests as m
from testkit import simulation as s
from tests.advice.audit.clusters import found

RACK = "topology.kubernetes.io/rack"
GROUP = m.listed(m.pod_group("train", 8))
SIX_OF_EIGHT = "6 of 8 fit; two more nodes like gpu-0 would do"
TAINTS = [m.taint("pool", "gpu")]


def nodes(count, gpu=1, prefix="gpu", **fields):
    return [m.node(f"{prefix}-{n}", gpu=gpu, **fields) for n in range(count)]


def job(name="train", size=8, minimum=None, group="train", **spec):
    manifest = m.job(name, size, **spec)
    manifest["spec"]["template"]["metadata"]["labels"] |= m.member_of(group, minimum)
    return manifest


def members(count, minimum=None, group="train", prefix="w", **spec):
    labels = m.member_of(group, minimum)
    return [m.pod(f"{prefix}-{n}", labels=labels, **spec) for n in range(count)]


def summaries(answer):
    return [fix["summary"] for fix in answer["fixes"]]


@pytest.mark.parametrize("target", ["train-0", "train-7", "job/train", "podgroup/train", ""])
def test_a_member_that_would_fit_alone_waits_with_its_gang(explain, target):
    cluster = [*nodes(6), GROUP, *s.running(job(gpu=1), *[None] * 8)]
    text, answer = explain(cluster, target), explain(cluster, f"{target} -o json").json

    assert text.status == 1
    assert SIX_OF_EIGHT in text.out
    assert "insufficient nvidia.com/gpu" in text.out
    (answer,) = answer.get("explanations", [answer])
    assert answer["verdict"] == "DoesNotFit"
    assert not any(node["feasible"] for node in answer["nodes"])
    assert (answer["gang"]["fit"], answer["gang"]["minMember"]) == (6, 8)
    assert answer["gang"]["moreNodes"] == {"count": 2, "like": "gpu-0"}
    more, fewer = answer["fixes"]
    assert (more["podPatch"], fewer["podPatch"]) == (None, None)
    assert fewer["command"].endswith("""Version":"7"},"spec":{"minMember":6}}'""")
    assert (more["compromise"], fewer["compromise"]) == (False, True)


@pytest.mark.parametrize(
    "file",
    [
        [job(gpu=1), GROUP],
        [job(minimum=8, gpu=1)],
        [s.with_spec(job(minimum=8, gpu=1), suspend=True)],
        [job("a", 3, gpu=1), job("b", 5, gpu=1), GROUP],
        members(8, 8, gpu=1),
    ],
    ids=["PodGroup", "labels", "suspended", "two Jobs", "bare pods"],
)
def test_all_the_replicas_in_files_count(explain, file):
    short = explain(nodes(6), file=file)

    assert (short.status, short.out.count(SIX_OF_EIGHT)) == (1, 1)
    assert explain(nodes(8), file=file).status == 0


def test_a_job_in_a_file_takes_the_place_of_its_old_run(explain):
    cluster = [*nodes(6), *s.running(job(minimum=8, gpu=1), *[None] * 8)]

    assert "6 of 6 fit" in explain(cluster, file=[job(size=6, minimum=6, gpu=1)]).out


def test_an_operators_resource_stands_for_its_gang(explain):
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "bert"}}
    cluster = [*nodes(6), GROUP, *members(8, gpu=1, metadata=m.owned_by(owner))]

    assert SIX_OF_EIGHT in explain(cluster, "pytorchjob/bert").out
    unknown = explain(cluster, "podgroup/trian")
    assert (unknown.status, 'Did you mean "train"?' in unknown.err) == (2, True)


def test_a_gang_that_fits_is_told_where(explain):
    racks = [*nodes(2, prefix="a", labels={RACK: "a"}), *nodes(3, prefix="b", labels={RACK: "b"})]
    cluster = [*racks, *members(3, 3, gpu=1)]
    outcome = explain(cluster, "w-1 -o json")

    assert (outcome.status, outcome.json["verdict"]) == (0, "Fits")
    assert sorted(outcome.json["gang"]["placement"].values()) == ["b-0", "b-1", "b-2"]
    assert f"3 of 3 fit, on b-0, b-1, b-2, all in {RACK}=b" in explain(cluster, "w-1").prose


def test_a_member_past_the_minimum_has_its_own_verdict(explain):
    cluster = [*nodes(2), *members(3, 2, gpu=1)]
    causes = explain(cluster, "-o json").json["explanations"]
    deployment = m.deployment("d", 3, labels=m.member_of("d", 2), gpu=1)

    assert [(c["verdict"], len(c["alike"])) for c in causes] == [("DoesNotFit", 0), ("Fits", 1)]
    assert explain(nodes(2), file=[deployment]).status == 1
    assert "leaves 1 member" in explain(nodes(2), file=[job(size=3, minimum=2, gpu=1)]).prose


def test_a_replacement_is_judged_alone_and_a_partly_bound_gang_by_the_rest(explain):
    cluster = [*nodes(1), *members(2, 3, prefix="old", node="gpu-0"), *members(1, 3, gpu=1)]
    assert explain(cluster, "w-0").status == 0

    cluster = [*nodes(1), *members(2, 4, prefix="old", node="gpu-0"), *members(2, 4, gpu=1)]
    assert "2 placed, and 1 of the other 2 fits; one more node" in explain(cluster, "w-0").prose
    assert "gang train is not whole" in explain(cluster, "old-0").prose


def test_a_gang_that_would_preempt_names_every_victim(explain, tmp_path):
    low = s.running(job("low", 3, 3, "low", gpu=1), "gpu-0", "gpu-1", "gpu-2")
    cluster = [*nodes(3), *low, m.priority_class("high", 10)]
    file = [job(size=2, minimum=2, gpu=1, priorityClassName="high")]
    outcome, simulated = explain(cluster, "-o json", file=file), s.run(tmp_path, cluster, file)

    assert (outcome.status, outcome.json["verdict"]) == (0, "Preempts")
    assert sorted(victim["name"] for victim in outcome.json["victims"]) == [
        "low-0",
        "low-1",
        "low-2",
    ]
    assert len(simulated.evictions) == 3
    assert s.tally(simulated, "low") == {None: 3}
    assert "1 of 3 fits; two more nodes like gpu-0" in s.messages_of(simulated)["low-0"]


@pytest.mark.parametrize(
    ("objects", "words", "fix"),
    [
        ([GROUP, *members(5)], "waits for members: 5 of 8 exist", "Create the 3 members"),
        ([GROUP, *members(8, group="trian")], 'Did you mean "train"?', "from trian to train"),
        (members(2), "waits for its PodGroup", "Create the PodGroup"),
        ([m.pod_group("train", 2, namespace="ml"), *members(2)], "one in ml", "Create the"),
        (
            [GROUP, *members(7), *members(1, group="trian", prefix="z")],
            "trian on z-0 looks like a slip",
            "8 of 8 fit",
        ),
        (
            [*members(1, 2), *members(1, 2, prefix="z", schedulingGates=[{"name": "a/b"}])],
            "schedulingGates (a/b) hold z-0",
            "Wait until the scheduling gate a/b is lifted",
        ),
        (
            [*members(1, 2), *members(1, 2, prefix="z", scheduler="default-scheduler")],
            "the schedulerName of z-0 is default-scheduler",
            "Create the 1 member that the gang lacks, with its label and scheduler",
        ),
    ],
    ids=["members", "slip", "no group", "namespace", "stray", "gate", "scheduler"],
)
def test_a_gang_that_cannot_be_tried_says_why_not_ready(explain, objects, words, fix):
    outcome = explain([*nodes(2), *objects], "w-0 -o json")

    assert (outcome.status, outcome.json["verdict"]) == (1, "WaitingForGang")
    assert words in outcome.json["cause"]
    assert fix in summaries(outcome.json)[0]
    assert outcome.json["fixes"][0]["podPatch"] is None


def test_min_resources_gate_a_driver(explain, tmp_path):
    cluster = [*nodes(2), m.pod_group("train", 1, resources={"cpu": "21"}), *members(1, cpu="1")]
    outcome = explain(cluster, "w-0")

    assert outcome.status == 1
    assert "minResources ask for 21 cpu, and less is free; four more nodes" in outcome.prose
    assert [s.run(tmp_path, cluster, add_nodes=n, like="gpu-0").fine for n in (3, 4)] == [
        False,
        True,
    ]


def test_a_pod_held_back_by_a_reservation_is_told_so(explain):
    said = (
        "0/1 nodes are available: 1 Insufficient cpu. reservation: room that this pod could use "
        "is kept for the gang train, for a limited time."
    )
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"phase": "Pending", "conditions": [condition | {"message": said}]}
    for pods in ([m.pod("w-0", status=status)], members(2, 2, "other", status=status)):
        outcome = explain([*nodes(1), *pods], "w-0 -o json")

        assert (outcome.status, outcome.json["verdict"]) == (1, "Reserved")
        assert "kept for the gang train" in outcome.json["cause"]


def test_a_slip_is_corrected_in_every_role_with_the_nodes_that_are_then_lacking(explain):
    wrong = [m.toleration("pool", "gpus")]
    jobs = job("boss", 1, 9, tolerations=wrong), job("work", 8, 9, gpu=1, tolerations=wrong)
    pods = [*s.running(jobs[0], None), *s.running(jobs[1], *[None] * 8)]

    (fix, *_) = explain([*nodes(8, taints=TAINTS), *pods], "work-0 -o json").json["fixes"]
    assert "That is for 9 members. The gang then starts: 9 of 9 fit" in fix["summary"]
    assert fix["podPatch"] is None
    assert "value: gpu\n" in fix["yaml"]

    (summary,) = summaries(explain([*nodes(6, taints=TAINTS), *pods], "work-0 -o json").json)
    assert "pool=gpu:NoSchedule, and add two more nodes like gpu-0" in summary


def test_a_patch_is_offered_only_where_it_alone_starts_the_gang(explain, tmp_path):
    (odd,) = members(1, 3, prefix="z", nodeSelector={"kubernetes.io/hostname": "gup-0"})
    cluster = [*nodes(1), *members(2, 3), odd]
    patch = explain(cluster, "z-0 -o json").json["fixes"][0]["podPatch"]

    assert explain(cluster, "w-0 -o json").json["fixes"][0]["podPatch"] is None
    odd["spec"] |= {key: value for key, value in patch["spec"].items() if value}
    if patch["spec"].get("nodeSelector", {}) is None:
        del odd["spec"]["nodeSelector"]
    assert s.run(tmp_path, nodes(1), cluster[1:]).fine


def test_no_fix_stops_at_one_member_that_fits(explain):
    apart = m.pod_anti_affinity(m.member_of("train"), m.ZONE)
    answer = explain([*nodes(4, zone="a"), *members(3, 3, affinity=apart)], "w-0 -o json").json

    assert answer["gang"]["moreNodes"] is None
    first, *others = summaries(answer)
    assert first.startswith("No change to the cluster was found")
    assert all("The gang then starts" in summary for summary in others)
    assert not any(summary.startswith("Add") for summary in others)


@pytest.mark.parametrize("seed", range(25))
def test_the_number_of_nodes_is_the_least_that_simulate_confirms(explain, tmp_path, seed):
    dice = Random(seed)
    machines = nodes(dice.randint(1, 3), gpu=dice.choice([2, 4, 8]), cpu="8", zone="a")
    agent = s.daemon_set("agent", cpu=dice.choice(["100m", "2", "3"]))
    cluster = [*machines, *s.running(agent, *(node["metadata"]["name"] for node in machines))]
    size, own = dice.randint(25, 40), m.member_of("train")
    rules = dice.choice([{}, m.pod_anti_affinity(own), m.pod_affinity(own, m.ZONE)])
    work = job(
        "work", size, size + 1, gpu=dice.randint(1, 2), cpu=dice.randint(1, 3), affinity=rules
    )
    file = [job("boss", 1, size + 1, cpu="1", affinity=rules), work]
    more = explain(cluster, "-o json", file=file).json["explanations"][0]["gang"]["moreNodes"]

    def simulated(count):
        return s.run(
            tmp_path, cluster, file, add_nodes=count or None, like=(count and more["like"]) or None
        )

    assert simulated(more["count"]).fine
    assert s.tally(simulated(more["count"] - 1), "work") == {None: size}


def test_simulate_leaves_a_gang_pending_whole_and_it_holds_no_room(tmp_path):
    old = {"creationTimestamp": "2020-01-01T00:00:00Z"}
    recent = {"creationTimestamp": "2021-01-01T00:00:00Z"}
    busy = [m.pod(f"busy-{n}", node=f"gpu-{n}", gpu=1, metadata=recent) for n in (6, 7)]
    cluster = [*nodes(8), *busy, *members(8, 8, "old", gpu=1, metadata=old)]
    outcome = s.run(tmp_path, cluster, [job(gpu=1), GROUP])

    assert s.tally(outcome, "train") == {None: 8}
    assert f"    Hint: {SIX_OF_EIGHT}." in list(report(outcome))
    assert s.run(tmp_path, cluster, [m.pod("small", gpu=1)]).fine


def test_simulate_counts_members_that_have_succeeded(tmp_path):
    done = members(2, 3, prefix="done", node="gpu-0", status={"phase": "Succeeded"})

    assert s.run(tmp_path, [*nodes(1), *done], members(1, 3)).fine


def test_neither_hint_nor_warning_blames_a_member_for_peers_that_wait_too(tmp_path):
    near = m.pod_affinity({"role": "boss"})
    pods = [*members(1, 2, affinity=near), *members(1, 2, prefix="z", gpu=2, affinity=near)]
    path = s.write(tmp_path / "cluster.json", [*nodes(1), *pods, m.pod("lone", affinity=near)])
    view = ClusterView(read_cluster([path]), Policy(parse_configuration(), "a test"))
    by_name = {pod.name: pod for pod in view.pending}
    framework = view.framework_for(by_name["w-0"])
    hints = {name: hint(framework, pod, redact=False) for name, pod in by_name.items()}

    assert (hints["w-0"], "boss" in hints["lone"]) == ("", True)
    assert "nvidia.com/gpu" in hints["z-0"]
    assert why_never(framework.profile, view.cluster, by_name["w-0"]) is None
    assert "nvidia.com/gpu" in why_never(framework.profile, view.cluster, by_name["z-0"])


def test_a_scheduler_that_knows_no_gangs_gets_a_note_and_no_gang_key(explain):
    cluster = [*nodes(1), *members(2, 8, scheduler="default-scheduler")]
    answer = json.loads(explain(cluster, "w-0 -o json").out)

    assert (answer["verdict"], "gang" in answer) == ("Fits", False)
    assert "is taken to know no gangs" in answer["notes"][0]


def marked(**spec):
    return m.job("train", 3, annotations={"pod-group-name": "train"}, **spec)


def with_annotations(workload, *pods):
    for pod in pods:
        pod["metadata"]["annotations"] = workload["spec"]["template"]["metadata"]["annotations"]
    return [workload, *pods]


@pytest.mark.parametrize("applied", [True, False])
def test_a_pod_with_another_schedulers_mark_is_told_the_labels_to_use(explain, applied):
    if applied:
        cluster = [*nodes(3), *with_annotations(*s.running(marked(), None, None, None))]
        answer = explain(cluster, "job/train -o json").json
    else:
        answer = explain(nodes(3), "-o json", file=[marked()]).json
    (answer,) = answer.get("explanations", [answer])

    assert answer["verdict"] == "WaitingForGang"
    [fix] = summaries(answer)
    assert all(words in fix for words in (m.GROUP, "berth/min-member", "3 members"))


@pytest.mark.parametrize("scheduler", ["berth", "kai-scheduler"])
@pytest.mark.parametrize("node", [None, "gpu-0"])
def test_audit_finds_another_schedulers_mark_on_berths_pods_alone(scheduler, node):
    cluster = with_annotations(*s.running(marked(scheduler=scheduler), node))
    marks = [line for line in found(nodes(3), cluster) if "pod-group-name" in line]
    assert len(marks) == (scheduler == "berth")


def test_a_pod_with_another_schedulers_mark_is_not_routed_to_berth():
    plain = m.pod("plain", scheduler="default-scheduler")
    assert may_be_routed(plain)
    assert not may_be_routed(with_annotations(marked(), plain)[1])


def test_a_snapshot_keeps_the_marks_of_gangs():
    [_, pod] = with_annotations(*s.running(marked(), None))
    assert m.record(json.loads(prune("Pod", json.dumps(pod).encode()))).spec.group.foreign


def test_fixes_use_the_old_labels_where_the_pods_do(explain):
    old = "pod-group.scheduling.sigs.k8s.io"
    labels = {f"{old}/name": "train", f"{old}/min-available": "3"}
    cluster = [*nodes(2), *(m.pod(f"w-{n}", gpu=1, labels=labels) for n in range(3))]
    answer = explain(cluster, "podgroup/train -o json").json

    assert (answer["gang"]["fit"], answer["gang"]["minMember"]) == (2, 3)
    assert answer["fixes"][-1]["yaml"].endswith(f'{old}/min-available: "2"\n')


def first_run():
    first = job("first", 3, 3, gpu=1)
    first["metadata"]["uid"] = "first"
    return [*nodes(4), *s.running(first, "gpu-0", "gpu-1", "gpu-2")]


@pytest.mark.parametrize("applied", [True, False])
def test_a_second_job_under_one_name_is_explained_as_a_gang_of_its_own(explain, applied):
    second = job("second", 3, 3, gpu=1)
    if applied:
        cluster = [*first_run(), *s.running(second, None, None, None)]
        answer = explain(cluster, "job/second -o json").json
    else:
        answer = explain(first_run(), "-o json", file=[second]).json
    (answer,) = answer.get("explanations", [answer])

    assert answer["verdict"] == "DoesNotFit"
    assert (answer["gang"]["fit"], answer["gang"]["placed"]) == (1, 0)
    assert not any("label" in (fix["command"] or "") for fix in answer["fixes"])


@pytest.mark.parametrize(("size", "placed"), [(3, {None: 3}), (1, {"gpu-3": 1})])
def test_simulate_starts_a_second_job_whole_and_a_launcher_beside_its_workers(
    tmp_path, size, placed
):
    outcome = s.run(tmp_path, first_run(), [job("second", size, 3, gpu=1)])
    assert s.tally(outcome, "second") == placed
