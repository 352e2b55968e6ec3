"""explain, simulate, audit, hints and snapshots on clusters of 1.35 and later."""

import json
import re

import kubernetes.client
import pytest

from scheduler.diagnosis.hints import hint
from scheduler.manifests.schema import types
from scheduler.model.unknown_fields import POD_SPEC
from scheduler.snapshot.pruning import prune
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig
from tests.advice.command import advise, berth, saved
from tests.releases.test_rules import (
    ABOVE_900,
    NO_EXEC,
    RESIZES,
    RESTART_ALL,
    SWAP,
    declaring,
    required_driver,
)

SLA_850 = m.node("n0", labels={"pool": "sla"}, taints=[m.taint("sla", "850")])
SLA_950 = m.node("n0", labels={"pool": "sla"}, taints=[m.taint("sla", "950")])
NEEDS_FEATURE = m.pod("p", containers=[m.container(**RESTART_ALL)])
NEEDS_DRIVER = [m.node("n0"), required_driver(), *v.bound_pair("data")]


def version(text):
    note = m.build_manifest("coordination.k8s.io/v1", "Lease", "berth-snapshot", "kube-system")
    note["metadata"]["annotations"] = {"berth/kubernetes-version": text}
    return note


def hints(pod, *cluster):
    pod = m.record(pod)
    framework = Rig(*cluster).engine.framework_for(pod)
    return [hint(framework, pod, redact=redact) for redact in (True, False)]


def test_manifests_may_have_every_field_of_the_newest_client():
    models = {name: getattr(kubernetes.client, f"V1{name}", None) for name in types()}
    known = {name: model for name, model in models.items() if model and "PodGroup" not in name}
    assert len(known) > 150
    missing = {
        n: set(model.attribute_map.values()) - types()[n].keys() for n, model in known.items()
    }
    assert {name: fields for name, fields in missing.items() if fields} == {}


def test_the_known_fields_of_a_pod_are_those_of_manifests():
    def compare(shape, type_):
        fields = types()[type_.removeprefix("[]")]
        assert shape.keys() == fields.keys()
        for name in filter(shape.get, shape):
            compare(shape[name], fields[name])

    compare(POD_SPEC, "PodSpec")


@pytest.mark.parametrize(
    "manifest",
    [
        declaring("A", "B"),
        required_driver(),
        NEEDS_FEATURE,
        m.pod("p", containers=[m.container(**NO_EXEC)]),
        m.pod("p", ephemeralContainers=[{"name": "a"}, NO_EXEC]),
        m.pod("p", hostNetwork=True, hostUsers=False),
        v.pod("p", {"image": {"reference": "model"}}),
        *(m.pod("p", node="n0", **spec) for spec, _, _ in RESIZES.values()),
    ],
)
def test_pruning_keeps_the_newer_fields(manifest):
    pruned = json.loads(prune(manifest["kind"], json.dumps(manifest).encode()))
    assert m.record(pruned) == m.record(manifest)


@pytest.mark.parametrize(("note", "status"), [([], 1), (["1.36"], 1), (["1.37"], 0)])
def test_advice_follows_the_version_that_a_snapshot_keeps(tmp_path, note, status):
    cluster = [m.node("n0", cpu="8"), m.pod("swap", node="n0", **SWAP), *map(version, note)]
    snapshot = berth("snapshot", "--cluster", saved(tmp_path / "by-hand.yaml", cluster)).out
    assert f'"berth/kubernetes-version":"{(note or ["1.34"])[0]}"' in snapshot
    for command in ("explain", "simulate"):
        assert advise(command, tmp_path, [m.pod("p", cpu="3")], cluster=snapshot).status == status


def test_a_version_that_cannot_be_read_is_an_error(tmp_path):
    outcome = advise("explain", tmp_path, [m.pod("p")], cluster=[m.node("n0"), version("new")])
    assert (outcome.status, "berth/kubernetes-version must be" in outcome.err) == (2, True)


def test_a_file_with_the_fields_of_1_37_is_judged(tmp_path):
    responders = [{"name": "example.com/drain", "priority": 1}]
    pod = m.pod("p", evictionResponders=responders, containers=[m.container(**NO_EXEC)])
    outcome = advise("explain", tmp_path, [pod], cluster=[declaring("VolumeBindMountOptions")])
    assert (outcome.status, "arning" in outcome.err) == (0, False)


@pytest.mark.parametrize("command", ["explain", "simulate", "audit"])
def test_a_job_that_asks_for_a_native_gang_gets_one(command, tmp_path):
    def outcome(pods, **terms):
        job = m.job("train", pods, gpu=4)
        job["spec"]["scheduling"] = {"schedulingPolicy": {"gang": {}}, **terms}
        return advise(command, tmp_path, [job])

    assert outcome(2).status == 0
    assert (outcome(3).status, "gang train" in outcome(3).prose) == (1, True)
    claims = outcome(2, resourceClaims=[{"name": "a", "resourceClaimName": "a"}])
    assert (claims.status, "spec.resourceClaims" in claims.prose) == (1, True)


@pytest.mark.parametrize(
    ("pod", "cluster", "words"),
    [
        (NEEDS_FEATURE, [m.node("n0")], "RestartAllContainersOnContainerExits"),
        (v.pod("p", "data"), NEEDS_DRIVER, f"the CSI driver {v.DRIVER} is"),
        (m.pod("p", tolerations=ABOVE_900), [SLA_850], "value"),
    ],
)
def test_explain_and_hints_name_what_is_missing(tmp_path, pod, cluster, words):
    outcome = advise("explain", tmp_path, [pod], cluster=cluster)
    assert outcome.status == 1
    for text in (outcome.prose, *hints(pod, *cluster)):
        assert ("values above 900" if words == "value" else words) in text


def test_a_redacted_hint_keeps_the_taints_value_to_itself():
    assert "850" not in hints(m.pod("p", tolerations=ABOVE_900), SLA_850)[0]


def test_new_nodes_have_the_features_and_drivers_of_their_model(tmp_path):
    pod = v.pod("p", "data", cpu="3", containers=[m.container(cpu="3", **RESTART_ALL)])
    node, full = declaring("RestartAllContainersOnContainerExits"), m.pod("x", node="n0", cpu="4")
    cluster = [*NEEDS_DRIVER[1:], node, v.csi_node("n0"), full]
    assert advise("simulate", tmp_path, [pod], cluster=cluster).status == 1
    assert (
        advise("simulate", tmp_path, [pod], "--add-nodes=1", "--like=n0", cluster=cluster).status
        == 0
    )


def test_a_comparison_is_read_with_a_warning_and_its_value_is_checked(tmp_path):
    outcome = advise("explain", tmp_path, [m.pod("p", tolerations=ABOVE_900)], cluster=[SLA_950])
    assert outcome.status == 0
    assert "TaintTolerationComparisonOperators" in outcome.out + outcome.err
    pod = m.pod("p", tolerations=[ABOVE_900[0] | {"value": "high"}])
    assert "tolerations[0].value: operator Gt needs" in advise("explain", tmp_path, [pod]).err


def fixes(tmp_path, node, **toleration):
    pod = m.pod("p", nodeSelector={"pool": "sla"}, tolerations=[ABOVE_900[0] | toleration])
    return advise("explain", tmp_path, [pod], cluster=[node, m.node("other")]).prose


def test_a_fix_corrects_a_comparisons_effect_but_not_its_range(tmp_path):
    assert "correct the toleration's effect" in fixes(tmp_path, SLA_950, effect="NoExecute").lower()
    assert "tolerate the taint sla=850" in fixes(tmp_path, SLA_850).lower()


def test_the_audit_takes_no_range_for_a_typo_and_spells_the_operator(tmp_path):
    def audit(node, **toleration):
        workload = m.deployment("web", tolerations=[ABOVE_900[0] | toleration])
        return advise("audit", tmp_path, [workload], cluster=[node, m.node("other")]).prose

    assert "differs in" not in audit(m.node("n0", taints=[m.taint("sla", "90")]))
    spelt = '{key: sla, operator: Gt, value: "900", effect: NoExecute}, which differs in effect'
    assert spelt in audit(SLA_950, effect="NoExecute")


UNKNOWN = {
    "spec.placement": {"placement": {"rack": "SECRET"}},
    "spec.containers[].numa": {"containers": [m.container(numa="SECRET")]},
    "spec.volumes[].tape": {"volumes": [{"name": "a", "tape": {"id": "SECRET"}}]},
    "spec.tolerations[].weight": {"tolerations": [m.toleration("a") | {"weight": 1}]},
    "spec.affinity.deviceAffinity": {"affinity": {"deviceAffinity": {}}},
}


def stored(manifest):
    return m.listed(manifest | {"metadata": manifest["metadata"] | {"uid": "u"}})


@pytest.mark.parametrize(("path", "spec"), UNKNOWN.items(), ids=UNKNOWN)
def test_an_unknown_field_holds_a_pod_back_after_1_37_even_in_a_snapshot(tmp_path, path, spec):
    def explain(release, *flags):
        dump = [m.node("n0"), stored(m.pod("p", **spec)), version(release)]
        snapshot = berth("snapshot", "--cluster", saved(tmp_path / "dump.yaml", dump)).out
        assert "SECRET" not in snapshot
        return berth("explain", "p", "--cluster", saved(tmp_path / "s.json", snapshot), *flags)

    assert re.search(f"not evaluate {re.escape(path)};.*acceptedPodFields", explain("1.38").prose)
    assert explain("1.37").status == 0
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config = saved(tmp_path / "config.yaml", [header | {"acceptedPodFields": [path]}])
    assert explain("1.38", "--config", config).status == 0
