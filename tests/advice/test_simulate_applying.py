"""`-f` means what an apply or an install does: its order, its merging, and what it refuses."""

import json
from copy import deepcopy
from functools import partial

import pytest

from scheduler.manifests.merging import LAST_APPLIED, as_applied
from scheduler.snapshot.objects import Manifest, Snapshot
from testkit import manifests as m
from testkit import simulation
from testkit.simulation import quota, rows_of, running, with_spec
from tests.advice.command import advise, saved
from tests.advice.test_operators import kubeflow

NODE = m.node("a")
ZONED = [m.node(name, zone=name) for name in "ab"]
APART = m.pod_anti_affinity({"app": "web"})
both = pytest.mark.parametrize("command", ["explain", "simulate"])


@pytest.fixture
def run(tmp_path):
    return partial(simulation.run, tmp_path)


def annotated(manifest, annotations):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


def applied(live, last):
    return annotated(live, {LAST_APPLIED: json.dumps(last)})


def hook(manifest, events):
    return annotated(manifest, {"helm.sh/hook": events})


def with_env(workload, **values):
    workload = deepcopy(workload)
    env = [{"name": name, "value": value} for name, value in values.items()]
    workload["spec"]["template"]["spec"]["containers"][0]["env"] = env
    return workload


def test_a_later_pod_that_never_preempts_finds_the_room_taken(run):
    polite = m.priority_class("polite", 500, preemptionPolicy="Never")
    web, db = m.deployment("web", 2, cpu="2"), m.pod("db", cpu="3", priorityClassName="polite")
    assert rows_of(run([NODE, polite], [web, db])) == {"web": (2, 2, True), "db": (0, 1, False)}
    assert rows_of(run([NODE, polite], [db, web])) == {"db": (1, 1, True), "web": (0, 2, False)}


def test_ordered_stateful_sets_take_turns(run):
    sets = [m.stateful_set(name, 3, cpu="1") for name in "ab"]
    assert rows_of(run([NODE], sets)) == {"a": (2, 3, False), "b": (2, 3, False)}


def test_the_later_steps_of_a_rollout_come_after_other_workloads(run):
    cluster = [NODE, *running(m.deployment("web", 2, cpu="1500m"), "a", "a")]
    files = [m.deployment("web", 2, cpu="500m"), m.pod("p", cpu="1")]
    assert rows_of(run(cluster, files)) == {"web": (2, 2, True), "p": (1, 1, True)}
    cluster = [NODE, *running(m.deployment("web", 2, cpu="500m"), "a", "a")]
    files = [m.deployment("web", 2, cpu="1500m"), m.pod("p", cpu="1500m")]
    assert rows_of(run(cluster, files)) == {"web": (1, 2, False), "p": (1, 1, True)}


def test_pods_that_need_a_later_workload_come_before_later_ordinals(run):
    gang = m.member_of("train", 2)
    files = [
        m.stateful_set("db", 2, cpu="1"),
        m.pod("near", cpu="1", affinity=m.pod_affinity({"app": "cache"})),
        m.deployment("master", cpu="500m", labels=gang),
        m.deployment("cache", cpu="1"),
        m.deployment("worker", cpu="500m", labels=gang),
    ]
    others = dict.fromkeys(("near", "master", "cache", "worker"), (1, 1, True))
    assert rows_of(run([NODE], files)) == {"db": (1, 2, False)} | others


@both
def test_a_patched_node_selector_survives_an_apply(tmp_path, command):
    file = m.deployment("web", 2, affinity=APART)
    live = m.deployment("web", 1, affinity=APART, nodeSelector={m.ZONE: "a"})

    def judged(deployment):
        cluster = [*ZONED, m.node("c", zone="c"), *running(deployment, "a")]
        return advise(command, tmp_path, [file], cluster=cluster)

    kept, removed, unknown = map(judged, (applied(live, file), applied(live, live), live))
    assert (kept.status, removed.status, unknown.status) == (1, 0, 0)
    assert f"judged with nodeSelector {m.ZONE}" in " ".join(kept.err.split())
    assert "nodeSelector" not in removed.err
    assert f"judged without nodeSelector {m.ZONE}" in " ".join(unknown.err.split())


@both
def test_an_unchanged_file_starts_no_rollout_after_set_env_and_a_restart(tmp_path, command):
    file = with_env(m.deployment("web", 2, affinity=APART), OWN="1")
    live = with_env(file, ADDED="2", OWN="1")
    live["spec"]["template"]["metadata"]["annotations"] = {"kubectl.kubernetes.io/restartedAt": "x"}
    cluster = [*ZONED, *running(applied(live, file), "a", "b")]
    assert advise(command, tmp_path, [file], cluster=cluster).status == 0
    assert advise(command, tmp_path, [with_env(file, OWN="2")], cluster=cluster).status == 1


def test_no_value_of_the_cluster_or_the_last_apply_is_printed(tmp_path):
    last = with_env(m.deployment("web"), OLD="hunter2")
    cluster = [NODE, *running(applied(with_env(last, OLD="hunter2", SET="hunter2"), last), "a")]
    for command in ("explain", "simulate", "audit"):
        for output in ("text", "json"):
            file = m.deployment("web", cpu="9")
            answer = advise(command, tmp_path, [file], "-o", output, cluster=cluster)
            assert (answer.status, "hunter2" in answer.out + answer.err) == (1, False)


@pytest.mark.parametrize("annotation", ["", "{", "[]", '{"spec": {"template": {"spec": 1}}}'])
def test_a_broken_annotation_is_no_error(tmp_path, annotation):
    live = annotated(m.deployment("web"), {LAST_APPLIED: annotation})
    assert advise("simulate", tmp_path, [m.deployment("web")], cluster=[NODE, live]).status == 0


def test_the_merge_is_kubectls(cluster, tmp_path):
    def apply(file):
        cluster.kubectl("apply", "-f", saved(tmp_path / "web.yaml", [file]))

    def get():
        return json.loads(cluster.kubectl("get", "deployment", "web", "-o", "json"))

    first = m.deployment("web", 0, cpu="1", nodeSelector={"old": "1"}, affinity=APART)
    apply(with_env(first, GONE="1", OWN="1"))
    spec = {"nodeSelector": {"patched": "1"}, "tolerations": [m.toleration("patched")]}
    patch = json.dumps({"spec": {"template": {"spec": spec}}})
    cluster.kubectl("patch", "deployment", "web", "-p", patch)
    cluster.kubectl("set", "env", "deployment/web", "SET=1")
    cluster.kubectl("rollout", "restart", "deployment/web")
    for changes in ({"nodeSelector": {"new": "1"}}, {"tolerations": [m.toleration("own")]}):
        file = with_env(m.deployment("web", 0, cpu="2", **changes), OWN="2")
        merged = as_applied(Manifest.of(file), Snapshot([Manifest.of(get())]), [])
        apply(file)
        assert merged.load()["spec"]["template"] == get()["spec"]["template"]


@both
@pytest.mark.parametrize(
    ("events", "status"),
    [
        *((events, 0) for events in ("test", "pre-delete", "pre-install, pre-upgrade")),
        *((events, 1) for events in ("post-install", "pre-install,post-upgrade", "unheard-of")),
    ],
)
def test_a_hook_shares_the_quota_only_if_it_runs_beside_the_rest(tmp_path, command, events, status):
    files = [m.deployment("web", 2), hook(m.job("hook"), events)]
    answer = advise(command, tmp_path, files, cluster=[NODE, quota("q", {"pods": 2})])
    assert answer.status == status
    assert ("Job default/hook is a Helm hook" in answer.prose) == (status == 0)


@both
@pytest.mark.parametrize("events", ["test", "pre-install"])
def test_a_hook_that_cannot_run_alone_fails(tmp_path, command, events):
    files = [m.deployment("web"), hook(m.pod("hook", cpu="9"), events)]
    answer = advise(command, tmp_path, files)
    assert (answer.status, "default/hook" in answer.out) == (1, True)


def test_a_deployment_that_is_a_pre_install_hook_keeps_its_room(run):
    files = [hook(m.deployment("db", cpu="3"), "pre-install"), m.pod("web", cpu="3")]
    assert rows_of(run([NODE], files)) == {"db": (1, 1, True), "web": (0, 1, False)}


def test_a_hook_that_has_run_is_run_again(run):
    job = hook(m.job("migrate"), "pre-upgrade")
    outcome = run([NODE, job | {"status": {"succeeded": 1}}], [job])
    assert rows_of(outcome) == {"migrate": (1, 1, True)}


@both
@pytest.mark.parametrize(
    ("present", "file", "refused"),
    [
        (running(m.job("x", cpu="3"), "a"), m.job("x", cpu="4"), True),
        ([m.job("x", cpu="3") | {"status": {"succeeded": 1}}], m.job("x", cpu="4"), True),
        ([m.pod("x", nodeSelector={"no": "such"})], m.pod("x"), True),
        ([m.pod("x", node="a")], m.pod("x", labels={"new": "label"}), False),
        ([with_spec(m.job("x", nodeSelector={"no": "such"}), suspend=True)], m.job("x"), False),
    ],
)
def test_a_changed_job_or_pod_is_judged_as_created_again(tmp_path, command, present, file, refused):
    answer = advise(command, tmp_path, [file], cluster=[NODE, *present])
    assert answer.status == 0
    assert "The answer is for deleting it and creating it again" in answer.prose
    assert ("an apply would be refused" in answer.prose) == refused
    assert "keep their room" not in answer.prose


def test_a_partition_counts_from_the_first_ordinal(run):
    def db(cpu, partition):
        strategy = {"rollingUpdate": {"partition": partition}}
        written = m.stateful_set("db", 2, cpu=cpu)
        return with_spec(written, ordinals={"start": 2}, updateStrategy=strategy)

    present, _, _, *pods = running(db("1", 0), *"aaaa")
    for partition, updated in ((0, {"db-2", "db-3"}), (1, {"db-3"}), (2, set())):
        outcome = run([NODE, present, *pods], [db("2", partition)])
        assert {each.pod.name for each in outcome.placements if each.is_new} == updated


@both
def test_a_changed_selector_is_bad_input(tmp_path, command):
    file = m.deployment("web", labels={"app": "other"})
    answer = advise(command, tmp_path, [file], cluster=[NODE, m.deployment("web")])
    assert (answer.status, "spec.selector" in answer.err) == (2, True)


@both
def test_a_stateful_sets_name_has_52_characters_at_most(tmp_path, command):
    fits, too_long = (advise(command, tmp_path, [m.stateful_set("s" * n)]) for n in (52, 53))
    assert (fits.status, too_long.status, "over 52" in too_long.err) == (0, 2, True)


@both
def test_files_with_no_workload_do_not_fail_for_an_unrelated_pod(tmp_path, command):
    cluster = [NODE, m.pod("stuck", cpu="9")]
    assert advise(command, tmp_path, [m.service("web")], cluster=cluster).status == 0


def test_resources_and_jobs_of_one_name_are_all_judged(run):
    files = [kubeflow("TFJob", "tf"), kubeflow("PyTorchJob", "pytorch"), m.job("x-worker", gpu=4)]
    for nodes, fine in ((5, True), (4, False)):
        outcome = run([m.node(f"n{i}", gpu=4) for i in range(nodes)], files)
        assert (len(outcome.workloads), outcome.fine) == (5, fine)


def test_a_quota_on_jobs_does_not_count_what_an_operator_makes_no_job_for(run):
    cluster = [m.node("a", gpu=8), quota("q", {"count/jobs.batch": 0})]
    assert run(cluster, [kubeflow("PyTorchJob", "pytorch")]).fine
    assert not run(cluster, [m.job("real")]).fine


def test_an_elastic_job_needs_its_least_number_of_workers(run):
    job = kubeflow("PyTorchJob", "pytorch", elasticPolicy={"minReplicas": 3})
    assert rows_of(run([m.node("a", gpu=12)], [job]))["x-worker.pytorchjob"] == (0, 3, False)
    assert rows_of(run([m.node("a", gpu=16)], [job]))["x-worker.pytorchjob"] == (3, 3, True)
