"""Devices and what else holds a pod up: quotas, controllers, drivers, taints and leaks."""

import json

import pytest

from scheduler.diagnosis.hints import event_note, with_hint
from scheduler.snapshot.pruning import prune
from testkit import devices as d
from testkit import manifests as m
from testkit import simulation
from testkit.device_rig import asking, merged, running
from testkit.gangs import gang
from testkit.simulation import tally
from tests.advice.command import advise, berth
from tests.advice.test_devices import CASES, FROM_TEMPLATE, NODES, PRODUCT, gpus, hint_of

TWO = d.claim_template("gpus", d.request(count=2))
SHARING = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]}
DEVICES = f"{d.DRIVER}.deviceclass.resource.k8s.io/devices"


def quota(most):
    return simulation.quota("q", {DEVICES: most})


def stored(pod):
    return merged(pod, {"metadata": {"uid": f"uid-{pod['metadata']['name']}"}})


def test_a_quota_refuses_the_claims_of_later_replicas(tmp_path, explain):
    files = [TWO, m.deployment("t", 3, **FROM_TEMPLATE)]
    outcome = simulation.run(tmp_path, [*NODES, quota(5)], files)
    assert (tally(outcome, "t")[None], outcome.workloads[0].over_quota) == (1, True)

    text = explain([*NODES, quota(5)], file=files).prose
    assert "would stay Pending: - its claim cannot be created from template gpus" in text
    assert f"exceeded quota: q, requested: {DEVICES}=2, used: {DEVICES}=4" in text


def test_an_old_replicas_claim_makes_room_in_the_quota(tmp_path):
    old = simulation.running(m.deployment("t", 4, **FROM_TEMPLATE), "n0", "n0", "n1", "n1")
    new = m.deployment("t", 4, cpu="1", **FROM_TEMPLATE)
    assert simulation.run(tmp_path, [*NODES, TWO, quota(8), *old], [new]).fine


@pytest.mark.parametrize(
    ("asked", "charged"),
    [
        (d.request(count="All"), 32),
        (d.first_available("gpu", d.request("a", count=2), d.request("b", count=3)), 3),
    ],
)
def test_a_claim_is_charged_the_most_that_it_could_get(asked, charged, tmp_path):
    outcome = simulation.run(tmp_path, [*NODES, quota(1)], [d.claim("c", asked)])
    assert f"requested: {DEVICES}={charged}," in outcome.over_quota[0][1]


@pytest.mark.parametrize(("most", "words"), [(1, "exceeded quota: q"), (9, "claim controller")])
@pytest.mark.parametrize("in_gang", [False, True])
def test_a_pod_without_its_claim_does_not_wait_for_berth(most, words, in_gang, explain):
    pods = gang("g", 2, 2, **FROM_TEMPLATE) if in_gang else [m.pod("p", **FROM_TEMPLATE)]
    cluster = [*NODES, TWO, quota(most), *map(stored, pods)]
    for outcome in (explain(cluster, pods[-1]["metadata"]["name"]), explain(cluster)):
        assert words in outcome.prose
        assert "Fix: " in outcome.prose
        assert "waiting for berth" not in outcome.prose


def test_the_hint_for_a_claim_that_is_not_made_names_both_causes():
    said = hint_of(*NODES, m.pod("p", **FROM_TEMPLATE), redact=True)
    assert "a ResourceQuota refuses the claim or the template is missing" in said


@pytest.mark.parametrize(
    ("device", "toleration", "after"),
    [
        ("gpu-0", {"key": "other", "effect": "NoExecute"}, [0]),
        ("gpu-0", {}, [0]),
        ("gpu-0", {"effect": "NoExecute", "tolerationSeconds": 30}, [30]),
        ("gpu-0", {"effect": "NoExecute"}, []),
        ("gpu-1", {}, []),
    ],
)
def test_a_device_taint_evicts_by_the_results_tolerations(device, toleration, after, tmp_path):
    claim, pod = asking("a", node="n0")
    result = d.result("gpu-0", "n0", tolerations=[{"operator": "Exists"} | toleration])
    claim = d.allocated(claim, "n0", result, pods=[pod])
    assert b"tolerations" in prune("ResourceClaim", json.dumps(claim).encode())
    rule = d.taint_rule("r", {"key": "xid", "effect": "NoExecute"}, pool="n0", device=device)

    outcome = simulation.run(tmp_path, [*NODES, claim, pod], [rule])

    assert ([each.after for each in outcome.evictions], outcome.fine) == (after, not after)


def test_a_binding_condition_is_named_with_its_device(explain):
    claim, pod = asking("p")
    result = d.result("gpu-0", "n0", bindingConditions=["Attached"])
    text = explain([*NODES, d.allocated(claim, "n0", result, pods=[pod]), pod], "p").prose
    assert "driver to make gpu.nvidia.com/n0/gpu-0 ready: the binding condition Attached" in text


def test_a_gangs_shared_claim_is_not_said_to_have_devices(explain):
    text = explain([*NODES, d.claim("c"), *gang("g", 2, 2, cpu="40", **SHARING)], "podgroup/g")
    assert "claim c would get its devices where the first of its pods goes" in text.prose


def test_a_claim_whose_pod_has_gone_is_named(tmp_path, explain):
    (left, _), firm = running("a", "n0", *gpus(8)), running("b", "n1", *gpus(8))
    cluster = [*NODES, left, *firm, *asking("p")]
    audit = berth("audit", "--cluster", simulation.write(tmp_path / "all.json", cluster))
    assert "delete the ResourceClaim default/a." in explain(cluster, "p").prose
    assert "for a pod that has finished or does not exist: a" in audit.prose
    assert "does not exist: b" not in audit.prose


def test_too_many_gpus_are_lowered_to_the_most_that_any_node_has(explain):
    text = explain([*NODES, m.node("counted", gpu=4)], file=[m.pod("p", gpu=9)]).prose
    assert "2 nodes (n0, n1), the nearest miss" in text
    assert text.partition("request of main ")[2].startswith("from 9 to 8")


def test_hints_read_well():
    others, own, *_ = CASES["an incomplete pool"]
    assert hint_of(*NODES, *others, *own, redact=True).endswith("the devices' driver.")
    assert with_hint("no such key: a", "b.") == event_note("no such key: a.", "b.")

    full = [*running("a", "n0", *gpus(8)), m.pod("b", node="n1", cpu="64")]
    said = hint_of(*NODES, *full, *asking("p", cpu="1"), redact=True)
    assert said.lower().count("wait for other pods") == 1


@pytest.mark.parametrize("name", ["gpu.nvidia.con", "gpu.nvidia.co", "gpu.nvidia.io", "gpu.nvidia"])
def test_a_class_with_the_wrong_ending_is_corrected(name):
    own = asking("p", d.request(device_class=name))
    assert "did you mean gpu.nvidia.com?" in hint_of(*NODES, *own, redact=True)


@pytest.mark.parametrize(
    ("selector", "meant"),
    [
        (f"{PRODUCT} == 'H100 80GB HMB3'", "H100 80GB HBM3"),
        (f"{PRODUCT}.endsWith('80GB HMB3')", "80GB HBM3"),
        (f"{d.attribute('index')} == '3'", "index == 3"),
        (f"{d.attribute('driverVersion')} >= '570.1'", "compareTo(semver('570.1.0')) >= 0"),
        (f"{d.attribute('profile')} == '1g.5gb'", d.MIG),
    ],
)
def test_a_selector_is_corrected(selector, meant, explain):
    slices = d.gpu_slice("n0", product="H100 80GB HBM3"), d.mig_slice("n1")
    text = explain([*NODES, *slices, *asking("p", d.request("gpu", selector))], "p").prose
    assert f'{meant}", not' in text
    assert "Fix: Correct the" in text


def test_the_audit_points_to_the_class_that_has_an_attribute(tmp_path):
    template = d.claim_template("t", d.request("gpu", f"{d.attribute('profile')} == '1g.5gb'"))
    text = advise("audit", tmp_path, [template], cluster=[*NODES, d.mig_slice("n1")]).prose
    assert 'Did you mean the DeviceClass "mig.nvidia.com"' in text


def test_a_shared_device_says_what_is_left(explain):
    others, own, *_ = CASES["shares"]
    text = explain([*NODES, *others, *own], "p").prose
    assert "gpu-0 has 10Gi of memory left, and 20Gi is wanted" in text
