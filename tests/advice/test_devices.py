"""Explanations, hints and fixes for pods that need devices."""

import pytest

from scheduler.diagnosis.hints import hint
from testkit import devices as d
from testkit import manifests as m
from testkit.device_rig import DeviceRig, asking, gpu_nodes, merged, running
from testkit.gangs import gang

FROM_TEMPLATE = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpus"}]}
NODES = [*gpu_nodes(2), m.node("plain")]
PRODUCT = d.attribute("productName")
LOW = {"priority": -1}


def gpus(count):
    return [f"gpu-{index}" for index in range(count)]


BUSY = [*running("a", "n0", *gpus(7), **LOW), *running("b", "n1", *gpus(5), **LOW)]
FIRM = [*running("a", "n0", *gpus(7)), *running("b", "n1", *gpus(5))]


def mig(profile, count=1):
    return d.request(
        "gpu", f"{d.attribute('profile')} == '{profile}'", count=count, device_class=d.MIG
    )


def shared_by(name, amount):
    claim, pod = asking(name, d.request(capacity={"memory": amount}), node="n0")
    share = d.result("gpu-0", "n0", shareID="s", consumedCapacity={"memory": amount})
    return d.allocated(claim, "n0", share, pods=[pod]), pod


def hint_of(*cluster, redact):
    rig = DeviceRig(*cluster)
    rig.deliver()
    pod = m.record(rig.get("Pod", "p"))
    return hint(rig.engine.framework_for(pod), pod, redact=redact)


#: Other objects, the pod's claim, and words of the explanation, the full and the redacted hint.
CASES = {
    "in use": (
        FIRM, asking("p", d.request(count=4)),
        "n1 has 3 free devices that match, and 4 are needed; 5 are taken",
        "n1 has 3 free devices that match, and 4 are needed", "too few free devices"),
    "too few": (
        [], asking("p", d.request(count=9)),
        "8 devices that match, and 9 are needed", "n0 has 8 devices", "too few devices"),
    "the second selector": (
        [], asking("p", d.request("gpu", "true", f"{PRODUCT} == 'H100'")),
        "the devices have productName A100", "selector #1 of request gpu", "selector #1"),
    "capacity": (
        [], asking("p", d.request(capacity={"memory": "80Gi"})),
        "the devices have memory 40Gi", "have the capacity", "capacity.requests"),
    "a constraint": (
        [], asking("p", d.request(count=5), constraints=[d.match("type"), d.match("numa")]),
        "numa: they have 4 devices with the same value, and 5", "same gpu.nvidia.com/numa", "numa"),
    "distinct values": (
        [], asking("p", d.request(count=3), constraints=[d.distinct("numa")]),
        "2 devices that differ in it, and 3", "that differ in", "that differ in"),
    "a taint": (
        [d.taint_rule("r", m.taint("secret", "ecc"))], asking("p"),
        "the device taint secret=ecc:NoSchedule", "secret=ecc", "does not tolerate a taint"),
    "a counter": (
        [d.mig_slice("n0")], asking("p", mig("3g.20gb"), mig("7g.40gb") | {"name": "more"}),
        "requests together", "together", "together"),
    "a counter in use": (
        [d.mig_slice("n0"), *running("a", "n0", "gpu-0")], asking("p", mig("1g.5gb")),
        "is left of the shared counter memory-slice-0", "counter memory-slice-0", "too few free"),
    "shares": (
        [d.gpu_slice("n0", 1, shared=True), d.gpu_slice("n1", 0), *shared_by("a", "30Gi")],
        asking("p", d.request(capacity={"memory": "20Gi"})),
        "too little capacity is left", "no free device with enough left", "too few free"),
    "an incomplete pool": (
        [d.resource_slice("n0", d.gpu("n0", 0), slices=2), d.gpu_slice("n1", 0)], asking("p"),
        "gpu.nvidia.com/n0 is incomplete: it has 1", "incomplete or invalid", "too few devices"),
    "no device of the class": (
        [], asking("p", d.request(device_class=d.MIG)),
        "no devices of class mig.nvidia.com", "no device of class", "no device of class"),
    "a resource that a class serves": (
        FIRM, [m.pod("p", gpu=4)],
        "request for class gpu.nvidia.com", "n1 has 3 free", "request for class gpu.nvidia.com"),
    "a misspelt class": (
        [], asking("p", d.request(device_class="gpu.nvida.com")),
        'Did you mean the DeviceClass "gpu.nvidia.com"', *["mean gpu.nvidia.com?"] * 2),
    "a misspelt attribute": (
        [], asking("p", d.request("gpu", f"{d.attribute('prodcutName')} == 'A100'")),
        'Did you mean the attribute "productName"', *["mean productName?"] * 2),
    "a misspelt domain": (
        [], asking("p", d.request("gpu", f"{d.attribute('type', 'gpu.nvida.com')} == 'gpu'")),
        'Did you mean the domain "gpu.nvidia.com"', *["mean gpu.nvidia.com?"] * 2),
    "a misspelt value": (
        [], asking("p", d.request("gpu", f"{PRODUCT} == 'a100'")),
        'Did you mean the value "A100"', "mean A100, not a100?", "selector #0"),
    "a misspelt constraint": (
        [], asking("p", d.request(count=2), constraints=[d.match("nmua")]),
        'Did you mean the attribute "numa"', "mean numa, not nmua?", "same gpu.nvidia.com/nmua"),
    "a misspelt claim": (
        [d.claim("train")], [d.pod("p", "trian")],
        'Did you mean "train"?', *["mean train?"] * 2),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_what_is_in_the_way_is_named_and_a_redacted_hint_keeps_secrets(name, explain):
    others, own, explained, full, redacted = CASES[name]
    cluster = [*NODES, *others, *own]
    outcome = explain(cluster, "p")

    assert outcome.status == 1
    assert explained in outcome.prose
    assert full in hint_of(*cluster, redact=False)
    assert redacted in (said := hint_of(*cluster, redact=True))
    for secret in ("n0", "n1", "A100", "40Gi", "secret", "memory-slice", "claim a", " 8 ", "numa,"):
        assert secret not in said
    if "misspelt" in name:
        assert "Fix: Correct the" in outcome.prose


def test_another_model_is_no_misspelling(explain):
    outcome = explain([*NODES, *CASES["the second selector"][1]], "p")
    assert "Did you mean" not in outcome.out


def test_a_redacted_hint_is_the_same_whether_or_not_a_name_nearly_matches():
    own = asking("p", d.request("gpu", f"{PRODUCT} == 'a100'"))
    other = [d.gpu_slice(name, product="Other") for name in ("n0", "n1")]
    assert hint_of(*NODES, *own, redact=True) == hint_of(*NODES, *other, *own, redact=True)


def test_a_pod_that_fits_shows_the_devices_that_the_engine_gives_it(explain):
    cluster = [*NODES, *FIRM, *asking("p", d.request(count=2))]
    rig = DeviceRig(*cluster).settle()

    shown = explain(cluster, "p -o json").json["devices"]

    assert [(each["node"], each["device"]) for each in shown] == [
        (rig.node_of("p"), name) for name in rig.devices("p")
    ]
    assert "On n1 it would get these devices: - for request gpu" in explain(cluster, "p").prose


@pytest.mark.parametrize("own", [asking("p", d.request(count=4)), [m.pod("p", gpu=8)]])
def test_the_victims_are_the_engines(own, explain):
    cluster = [*NODES, *BUSY, *own]
    answer = explain(cluster, "p -o json").json
    assert answer["verdict"] == "Preempts"
    assert [each["name"] for each in answer["victims"]] == DeviceRig(*cluster).settle().victims


def test_a_claim_that_only_this_pod_could_use_is_judged_without_its_devices(explain):
    claim, pod = asking("p", nodeSelector={m.HOSTNAME: "n1"})
    cluster = [*NODES, d.allocated(claim, "n0", "gpu-0"), pod]
    answer = explain(cluster, "p -o json").json
    assert (answer["verdict"], DeviceRig(*cluster).settle().node_of("p")) == ("Fits", "n1")
    assert "which berth frees first" in answer["notes"][0]

    user = d.pod("user", "p", node="n0")
    shared = explain([*NODES, d.allocated(claim, "n0", "gpu-0", pods=[user]), user, pod], "p")
    assert "claim p has gpu.nvidia.com/n0/gpu-0 already, out of reach" in shared.prose


def test_a_running_pod_is_judged_afresh_without_its_own_devices(explain):
    assert "Judged afresh, it fits 1 of 3" in explain([*NODES, *FIRM], "a").prose


def test_pods_from_templates_are_grouped_by_cause(explain):
    pods = [d.pod(f"p{number}", templates=["gpus"]) for number in range(3)]
    cluster = [*NODES, d.claim_template("gpus", d.request(count=9)), *pods]
    assert "3 pods: too few devices of class gpu.nvidia.com" in explain(cluster).out


def test_a_replica_takes_devices_from_the_next_and_a_new_node_brings_its_own(explain):
    file = d.claim_template("gpus", d.request(count=4)), m.deployment("t", 5, **FROM_TEMPLATE)
    text = explain(NODES, file=file).prose
    assert "Replica 5 of 5" in text
    assert "Add a node like n0. The pod then fits." in text


@pytest.mark.parametrize("asks", [FROM_TEMPLATE, {"gpu": 8}], ids=["template", "resource"])
def test_a_gang_is_told_how_many_nodes_with_devices_it_lacks(asks, explain):
    template, members = d.claim_template("gpus", d.request(count=8)), gang("g", 5, 5, **asks)
    for outcome in (
        explain([*NODES, template, *members], "podgroup/g -o json").json,
        explain(NODES, "-o json", file=[template, *members]).json["explanations"][0],
    ):
        assert (outcome["gang"]["fit"], outcome["gang"]["moreNodes"]) == (
            2,
            {"count": 3, "like": "n0"},
        )


def test_a_gangs_misspelt_template_is_corrected_for_all_members(explain):
    template = d.claim_template("gpus", d.request("gpu", f"{d.attribute('tpye')} == 'gpu'"))
    text = explain([*NODES, template, *gang("g", 3, 3, **FROM_TEMPLATE)], "podgroup/g").prose
    assert "Correct the attribute tpye to type in the template gpus" in text
    assert "The gang then starts" in text


def test_a_misspelt_template_gets_a_patch(explain):
    file = d.claim_template("gpsu"), m.deployment("t", **FROM_TEMPLATE)
    answer = explain(NODES, "-o json", file=file).json
    assert 'has no ResourceClaimTemplate "gpus". Did you mean "gpsu"?' in answer["cause"]
    assert answer["fixes"][0]["podJsonPatch"][-1]["value"] == "gpsu"


@pytest.mark.parametrize("asks", [FROM_TEMPLATE, {"gpu": 1}], ids=["template", "resource"])
def test_other_fixes_hold_for_a_pod_with_devices(asks, explain):
    cluster = [
        *gpu_nodes(1, taints=[m.taint("pool", "gpu")]),
        m.node("plain"),
        d.claim_template("gpus"),
    ]
    fix = explain(cluster, "-o json", file=[pod := m.pod("p", **asks)]).json["fixes"][0]
    assert (fix["compromise"], list(fix["podPatch"]["spec"])) == (False, ["tolerations"])
    assert explain(cluster, file=[merged(pod, fix["podPatch"])]).status == 0

    large = explain(NODES, file=[d.claim_template("gpus"), m.pod("p", cpu="65", **asks)]).prose
    assert "Lower the cpu request" in large
    assert "No node has nvidia.com/gpu" not in large
