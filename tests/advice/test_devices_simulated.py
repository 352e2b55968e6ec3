"""Devices in simulations, files and snapshots."""

import json
from functools import partial

import pytest

from scheduler.manifests.files import read_cluster
from scheduler.plugins.registry import KINDS
from scheduler.snapshot.pruning import prune
from testkit import devices as d
from testkit import manifests as m
from testkit import simulation
from testkit.device_rig import gpu_nodes, merged, running
from testkit.gangs import gang
from testkit.simulation import messages_of, nodes_of, rows_of, tally
from tests.advice.command import advise, berth, saved

FROM_TEMPLATE = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpus"}]}
FOUR = d.claim_template("gpus", d.request(count=4))
NODES = list(gpu_nodes(2))
either_way = pytest.mark.parametrize(
    "asks", [FROM_TEMPLATE, {"gpu": 4}], ids=["template", "resource"]
)


@pytest.fixture
def run(tmp_path):
    return partial(simulation.run, tmp_path)


@either_way
def test_devices_are_taken_and_reported_and_new_nodes_bring_their_own(asks, run):
    files = [FOUR, m.deployment("t", 5, **asks)]
    outcome = run(NODES, files)
    assert tally(outcome, "t") == {"n0": 2, "n1": 2, None: 1}
    assert (outcome.before[m.GPU], outcome.after[m.GPU]) == ((0, 16), (16, 16))
    assert run(NODES, files, add_nodes=1, like="n0").after[m.GPU] == (20, 24)


@either_way
def test_a_hand_written_pod_holds_devices_and_a_drain_moves_them(asks, run):
    cluster = [*NODES, FOUR, *simulation.running(m.deployment("t", 3, **asks), "n0", "n0", "n1")]
    outcome = run(cluster, drain=["n1"])
    assert (outcome.before[m.GPU], outcome.fine) == ((12, 16), False)
    assert run(cluster, drain=["n1"], add_nodes=1, like="n1").fine


@either_way
def test_victims_and_old_replicas_free_their_devices(asks, run):
    old = simulation.running(m.deployment("t", 4, **asks), "n0", "n0", "n1", "n1")
    cluster = [*NODES, FOUR, m.priority_class("high", 9), *old]
    outcome = run(cluster, [m.pod("p", priorityClassName="high", **asks)])
    assert (rows_of(outcome)["p"], len(outcome.evictions)) == ((1, 1, True), 1)
    assert run(cluster, [m.deployment("t", 4, cpu="1", **asks)]).fine


def test_a_shared_claim_moves_with_its_last_pod_and_binding_conditions_count_as_met(run):
    slices = [d.gpu_slice(name, 1, binding=("Attached", "Failed")) for name in ("n0", "n1")]
    uses = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]}
    cluster = [*NODES, *slices, d.claim("c")]
    assert len(tally(run(cluster, [m.deployment("t", 3, **uses)]), "t")) == 1
    cluster += simulation.running(m.deployment("t", 2, **uses), "n0", "n0")
    assert tally(run(cluster, drain=["n0"]), "t") == {"n1": 2}


def test_an_allocation_that_is_in_the_way_is_given_back(run):
    held = d.allocated(d.claim("c"), "n0", "gpu-0")
    outcome = run([*NODES, held], [d.pod("p", "c", nodeSelector={m.HOSTNAME: "n1"})])
    assert nodes_of(outcome) == {"p": "n1"}


def test_a_terminating_pods_devices_count_as_free(run):
    claim, pod = running("old", "n0", *(f"gpu-{index}" for index in range(8)))
    going = merged(pod, {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
    assert run([*NODES, claim, going], [m.deployment("t", 2, gpu=8)]).fine


def test_a_pod_that_can_get_no_claim_says_why(run):
    pods = m.pod("lost", **FROM_TEMPLATE), d.pod("pinned", "c", node="n0")
    said = messages_of(run(NODES, [d.claim("c"), *pods]))
    assert 'has no ResourceClaimTemplate "gpus"' in said["lost"]
    assert "only a scheduler can allocate devices" in said["pinned"]


@either_way
def test_the_audit_counts_the_devices_of_empty_nodes_for_a_gang(asks, tmp_path):
    cluster = [*NODES, *running("a", "n0", "gpu-0")]
    fits, large = (
        advise("audit", tmp_path, [FOUR, *gang("g", size, size, **asks)], cluster=cluster)
        for size in (4, 5)
    )
    assert fits.status == 0
    assert "needs room for 5 members, but the nodes hold 4" in large.prose


def with_request(**request):
    return d.claim("c", {"name": "gpu", **request})


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (d.claim("c", d.request(cuont=2)), 'Did you mean "count"?'),
        (with_request(deviceClassName="a"), "belongs under spec.devices.requests[0].exactly"),
        (with_request(), "needs exactly one of exactly, firstAvailable"),
        (d.claim("c", d.request(allocationMode="all")), 'Did you mean "All"?'),
        (d.claim("c", constraints=[d.match("numa", "gpus")]), 'Did you mean "gpu"?'),
        (d.claim("c", constraints=[{"matchAttribute": "numa"}]), "needs its domain"),
        (d.resource_slice(None, pool="p"), "needs exactly one of nodeName"),
        (d.resource_slice("n0", d.device("a", {"b": {"strnig": "c"}})), 'Did you mean "string"?'),
        (m.pod("p", resourceClaims=[{"name": "a"}]), "exactly one of resourceClaimName"),
        (FOUR | {"kind": "ResourceClaimTempalte"}, 'Did you mean "ResourceClaimTemplate"?'),
    ],
)
def test_a_mistake_in_a_file_is_refused(document, words, tmp_path):
    outcome = advise("simulate", tmp_path, [document], cluster=NODES)
    assert outcome.status == 2
    assert words in " ".join(outcome.err.split())


def test_v1beta1_is_read_with_a_warning(tmp_path):
    old = {"apiVersion": "resource.k8s.io/v1beta1"}
    template = d.claim_template("gpus", {"name": "gpu", "deviceClassName": d.DRIVER}) | old
    device = {"name": "a", "basic": {"attributes": {"type": {"string": "gpu"}}}}
    cluster = [*d.nvidia_classes(), m.node("a"), d.resource_slice("a", device) | old]
    outcome = advise("explain", tmp_path, [template, m.pod("p", **FROM_TEMPLATE)], cluster=cluster)
    assert outcome.status == 0
    assert "write resource.k8s.io/v1, with each request's" in " ".join(outcome.err.split())


def test_applying_a_claim_again_keeps_its_devices_and_a_changed_spec_is_warned_of(tmp_path):
    held = running("c", "n0", *(f"gpu-{index}" for index in range(8)))
    apply = partial(advise, "simulate", tmp_path, cluster=[*NODES, FOUR, *held])
    assert apply([d.claim("c", d.request(count=8)), m.deployment("t", 2, gpu=8)]).status == 1
    assert "immutable" not in apply([FOUR]).err
    assert "immutable" in apply([d.claim_template("gpus")]).err


def test_pruning_drops_opaque_parameters_and_keeps_what_berth_would_refuse():
    config = [d.opaque({"password": "hunter2"})]
    claim = d.allocated(d.claim("c", config=config), "n0", "gpu-0", pods=[m.pod("p")])
    claim["status"]["allocation"]["devices"]["config"] = config
    claim["status"]["devices"] = [{"device": "gpu-0", "data": config[0]}]
    for each in (claim, d.claim_template("t", config=config), d.device_class(config=config)):
        assert b"hunter2" not in prune(each["kind"], json.dumps(each).encode())

    later = d.claim("c", d.request(later=1)), d.resource_slice("n0", d.device("a", later=1))
    for each in (*later, *NODES, d.mig_slice("n0"), *running("a", "n0", "gpu-0")):
        data, decode = json.dumps(each).encode(), KINDS[each["kind"]].decode
        assert decode(prune(each["kind"], data)) == decode(data)


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({"berth/snapshot-format": "0.2"}, "take it again"),
        ({"berth/kubernetes-version": "1.33"}, "does not serve resource.k8s.io/v1"),
        ({"berth/unreadable": '{"ResourceSlice": "forbidden"}'}, "not listed (forbidden)"),
    ],
)
@pytest.mark.parametrize("command", ["explain", "simulate"])
def test_a_snapshot_without_devices_judges_only_other_pods(annotations, words, command, tmp_path):
    note = m.build_manifest("coordination.k8s.io/v1", "Lease", "berth-snapshot", "kube-system")
    note["metadata"]["annotations"] = {"berth/snapshot-format": "0.3"} | annotations
    path = saved(tmp_path / "old.yaml", [m.node("a"), note])
    again = berth("snapshot", "--cluster", path).out

    assert advise(command, tmp_path, [m.pod("p")], cluster=again).status == 0
    claiming = advise(command, tmp_path, [FOUR, m.pod("p", **FROM_TEMPLATE)], cluster=again)
    assert claiming.status == 1
    assert words in claiming.prose


def test_a_hand_written_cluster_has_the_same_devices_after_a_snapshot(run, tmp_path):
    pods = m.pod("a", node="n0", **FROM_TEMPLATE), m.pod("b", node="n0", gpu=3)
    path = saved(tmp_path / "by-hand.yaml", [*NODES, FOUR, *pods, m.pod("c", node="n0", gpu=2)])
    outcome = berth("snapshot", "--cluster", path)

    assert "Pod default/c is taken to hold no devices" in " ".join(outcome.err.split())
    assert len(read_cluster([path]).of_kind("ResourceClaim")) == 2
    assert run(json.loads(outcome.out)["items"], drain=["n1"]).before[m.GPU] == (7, 16)
