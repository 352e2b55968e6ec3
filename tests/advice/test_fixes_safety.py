"""When `berth explain` prints no command, and what none of its output may hold."""

import json

import jsonpatch
import pytest

from scheduler.snapshot.pruning import prune
from testkit import manifests as m
from testkit import simulation as s
from testkit import volumes as v
from testkit.commands import SECRET, cron_job, with_secrets
from testkit.generate.changes import merged
from tests.advice.command import advise, berth

NODES = [m.node(name, labels={"pool": "general"}) for name in "ab"]
TYPO = {"nodeSelector": {"pool": "genral"}}


def stuck(workload, *nodes):
    """The cluster with the workload, some pods on these nodes, and a Pending one."""
    return [*NODES, *s.running(m.listed(workload), *nodes, None)]


def first_fix(explain, cluster, target):
    return explain(cluster, f"{target} -o json").json["fixes"][0]


def snapshot_of(objects):
    stored = (merged(each, {"metadata": {"uid": each["metadata"]["name"]}}) for each in objects)
    return [json.loads(prune(o["kind"], json.dumps(m.listed(o)).encode())) for o in stored]


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        (stuck(m.job("web", **TYPO)), "this takes a new Job"),
        ([*NODES, m.listed(m.pod("web", **TYPO))], "this takes a new pod"),
        (stuck(m.stateful_set("web", **TYPO)), "Then delete web-0"),
        (stuck(m.replica_set("web", **TYPO)), "Then delete web-0"),
        (stuck(s.with_spec(m.deployment("web", **TYPO), paused=True)), "is paused"),
        (stuck(m.deployment("web", 8, **TYPO), *"abababa"), "stops pods before it starts any"),
        (
            stuck(s.with_spec(m.deployment("web", 2, **TYPO), strategy={"type": "Recreate"}), "a"),
            "stops pods before it starts any",
        ),
        (
            stuck(m.deployment("web", labels=m.member_of("web", 1), **TYPO)),
            "too few pods at once for a gang",
        ),
        ([*stuck(m.deployment("web", **TYPO)), s.quota("few", {"pods": 1})], "needs quota"),
        (stuck(m.deployment("web", **TYPO))[:2] + s.running(m.deployment("web", **TYPO), None), ""),
    ],
    ids="Job Pod StatefulSet ReplicaSet paused rolling Recreate gang quota unversioned".split(),  # noqa: SIM905
)
def test_there_is_yaml_and_no_command_where_a_patch_is_unsafe_or_not_enough(
    explain, cluster, words
):
    fix = first_fix(explain, cluster, cluster[-1]["metadata"]["name"].replace("few", "web-0"))

    assert fix["command"] is None
    assert words in fix["summary"]
    assert "pool: general" in fix["yaml"]


@pytest.mark.parametrize(
    ("workload", "running", "others", "words"),
    [
        (s.daemon_set("web", **TYPO), "a", [], "stops pods before it starts any"),
        (m.deployment("web", 3, cpu="3", **TYPO), "a", [], "only 2 such replicas would fit"),
        (m.deployment("web", **TYPO), "", [s.quota("q", {"count/replicasets.apps": 1})], "quota"),
        (
            m.deployment("web", 3, labels=m.member_of("web", 1), **TYPO),
            "a",
            [],
            "replaces the 1 running pod too",
        ),
    ],
    ids=["DaemonSet", "no room for all", "no ReplicaSet", "running gang"],
)
def test_no_command_starts_a_rollout_that_could_stall(explain, workload, running, others, words):
    fix = first_fix(explain, [*stuck(workload, *running), *others], f"{workload['kind']}/web")

    assert (fix["command"], words in fix["summary"]) == (None, True)
    assert "Recreate" not in fix["yaml"]


def test_a_snapshot_of_the_first_format_gets_a_warning_and_no_command(explain, tmp_path):
    workload = m.deployment("web", **TYPO)
    path = s.write(tmp_path / "by-hand.json", stuck(workload))
    *objects, note = berth("snapshot", "--cluster", path).json["items"]
    new, old = (explain(each, "deploy/web -o json").json for each in ([*objects, note], objects))

    assert (bool(new["fixes"][0]["command"]), new["warnings"]) == (True, [])
    assert old["fixes"][0] == new["fixes"][0] | {"command": None}
    assert "0.1.0 took this snapshot" in old["warnings"][0]


def test_yaml_replaces_nothing_of_which_a_snapshot_has_only_a_part(explain):
    port = {"name": "http", "containerPort": 80, "hostPort": 80}
    holders = [m.pod(n, node=n, containers=[m.container(ports=[port])]) for n in "ab"]
    pod = m.pod("web", containers=[m.container(ports=[port])])
    fix = explain(snapshot_of([*NODES, *holders, pod]), "web -o json").json["fixes"][-1]
    assert (
        fix["yaml"] == "# In spec.containers[name=main].ports[containerPort=80], remove hostPort.\n"
    )

    fix = first_fix(
        explain, snapshot_of([*NODES, *v.bound_pair("data"), v.pod("web", "dtaa")]), "web"
    )
    assert fix["yaml"].endswith("].persistentVolumeClaim, replace:\nclaimName: data\n")


@pytest.mark.parametrize(
    "line",
    [f"env: [{{name: A, value: *{SECRET}}}]", f"args: [!!int {SECRET}]", f"echo {SECRET}: 1"],
)
def test_no_error_quotes_a_containers_environment_or_command_line(tmp_path, line):
    text = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n  - name: c\n"
    outcome = advise("explain", tmp_path, f"{text}    {line}\n")

    assert (outcome.status, SECRET in outcome.err) == (2, False)


def test_a_cron_jobs_waiting_pod_gets_no_command(explain):
    owner, job = m.listed(cron_job("web", **TYPO)), m.job("web-1", **TYPO)
    job["metadata"] |= m.owned_by(owner)
    fix = first_fix(explain, [*stuck(job), owner], "cj/web")

    assert (fix["command"], "Only the next Job gets it" in fix["summary"]) == (None, True)


HELM = {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": "prod"}
FLUX = {"name": "apps", "namespace": "flux-system"}


@pytest.mark.parametrize(
    ("labels", "annotations", "source"),
    [
        ({}, HELM, "Helm release prod/shop"),
        ({"app.kubernetes.io/managed-by": "Helm"}, {}, "Helm release"),
        (
            {"app.kubernetes.io/managed-by": "Helm"},
            {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:default/web"},
            "Argo CD application shop",
        ),
        (
            {f"helm.toolkit.fluxcd.io/{key}": value for key, value in FLUX.items()},
            HELM,
            "Flux HelmRelease flux-system/apps",
        ),
        (
            {f"kustomize.toolkit.fluxcd.io/{key}": value for key, value in FLUX.items()},
            {},
            "Flux Kustomization flux-system/apps",
        ),
    ],
)
def test_a_managed_object_is_changed_at_its_source(explain, labels, annotations, source):
    workload = m.deployment("web", **TYPO)
    assert first_fix(explain, snapshot_of(stuck(workload)), "deploy/web")["command"]

    workload["metadata"] |= {"labels": labels, "annotations": annotations}
    fix = first_fix(explain, snapshot_of(stuck(workload)), "deploy/web")
    assert fix["command"] is None
    assert source in fix["source"]
    assert f"Make the change in {fix['source']}." in fix["summary"]


@pytest.mark.parametrize("output", ["text", "json"])
@pytest.mark.parametrize("make", [m.pod, m.deployment, m.job])
def test_no_answer_holds_a_containers_environment_or_command_line(explain, make, output):
    workload = m.listed(with_secrets(make("web", cpu="500")))
    cluster = [*NODES, *([workload] if make is m.pod else s.running(workload, None))]

    for outcome in (
        explain(cluster, f"{workload['kind']}/web -o {output}"),
        explain(cluster, f"-A -o {output}"),
        explain(NODES, f"-o {output}", file=[workload]),
    ):
        assert "500m" in outcome.out
        assert SECRET not in outcome.out + outcome.err


def test_a_patch_from_a_snapshot_loses_nothing_of_the_real_pod(explain):
    pod = with_secrets(m.pod("web", cpu="500"))
    fix = first_fix(explain, snapshot_of([*NODES, pod]), "web")

    assert fix["podPatch"] is None
    meant = with_secrets(m.pod("web", cpu="500m"))
    assert jsonpatch.apply_patch(pod, fix["podJsonPatch"]) == meant


def test_a_merge_patch_stays_where_it_repeats_nothing_private_and_loses_nothing(explain):
    pod = m.pod("web", cpu="500")
    for outcome in explain([*NODES, pod], "web -o json"), explain(NODES, "-o json", file=[pod]):
        assert merged(pod, outcome.json["fixes"][0]["podPatch"]) == m.pod("web", cpu="500m")
