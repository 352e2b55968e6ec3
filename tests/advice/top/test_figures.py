"""The figures of `berth top`, as `-o json` gives them for files."""

import pytest

from scheduler.engine.instructions import HOLDING
from testkit import devices as d
from testkit import manifests as m
from testkit.queues import EPOCH, queue, quota, timestamp
from tests.advice.command import berth
from tests.advice.top.clusters import A100, H100, PRODUCT, node, pods, saved, three_teams, top

NO_WAIT = {"jobs": 0, "longestSeconds": None}


@pytest.fixture
def report(tmp_path):
    return lambda *objects: top(tmp_path, objects, "-o", "json").json


def teams(report):
    return {team["name"]: team for team in report["teams"]}


def figures(team, resource=m.GPU):
    return tuple(team["resources"][resource].values())


def models(report, *fields):
    return {each["model"]: tuple(each[f] for f in fields) for each in report["accelerators"]}


def test_the_whole_answer(report):
    found = report(node("a"), queue("x", 2, 6), *pods("x", 3, node="a"), *pods("x", gpu=8, ago=90))

    held = {"guaranteed": 2, "used": 3, "borrowed": 1, "limit": 6}
    assert found == {
        "time": "2027-01-15T08:00:00Z",
        "stale": None,
        "nodes": {"total": 1, "offline": 0},
        "groupedBy": "queue",
        "teams": [
            {
                "name": "x",
                "resources": {m.GPU: held},
                "pools": [{"resource": m.GPU, "quota": 0, "nodeSelector": {}, **held}],
                "waiting": {"jobs": 1, "longestSeconds": 90},
                "waitingWithinGuarantee": NO_WAIT,
                "problems": [],
            }
        ],
        "accelerators": [
            {"model": H100, "resource": m.GPU, "total": 8, "used": 3, "reserved": 0}
            # 5 are stranded for the 8 GPUs that wait, and none for the 3 that run.
            | {"offline": 0, "free": 5, "stranded": round(5 * 8 / 11, 1), "freeNodes": 0}
        ],
        "warnings": [],
    }


def test_teams_add_up_to_what_the_nodes_have_in_use(report):
    leaving = pods("vision", node="a1", metadata={"deletionTimestamp": timestamp(EPOCH + 30)})
    found = report(*three_teams(), *leaving)

    assert {name: figures(team) for name, team in teams(found).items()} == {
        "vision": (16, 25, 9, 48),
        "speech": (24, 8, 0, None),
        "search": (12, 11, 2, None),
        None: (None, 2, None, None),
    }
    assert models(found, "total", "used", "offline", "free") == {
        H100: (48, 40, 6, 2),
        A100: (16, 6, 0, 10),
    }
    speech, vision, search = map(teams(found).get, ("speech", "vision", "search"))
    assert speech["waitingWithinGuarantee"] == {"jobs": 2, "longestSeconds": 750}
    assert (vision["waiting"]["jobs"], vision["waitingWithinGuarantee"]) == (3, NO_WAIT)
    assert [each["reason"] for each in search["problems"]] == ["NoSuchResource"]
    pools = [(p["nodeSelector"], p["used"]) for p in search["pools"] if p["resource"] == m.GPU]
    assert pools == [({"pool": "a100"}, 5), ({}, 6)]


def test_a_snapshot_of_the_files_gives_the_same_answer(report, tmp_path):
    found = report(*three_teams())
    (path := tmp_path / "taken.json").write_text(
        berth("snapshot", "--cluster", tmp_path / "cluster.json").out
    )
    assert berth("top", "--cluster", path, "-o", "json").json == found


def test_without_queues_it_lists_the_namespaces_that_use_accelerators_or_wait(report):
    found = report(
        node("a"),
        *pods("x", 2, node="a", scheduler="default-scheduler"),
        *pods("web", gpu=None, cpu="1", node="a"),
        *pods("late", gpu=None, cpu="100", ago=5, scheduler="default-scheduler"),
    )
    assert (found["groupedBy"], list(teams(found))) == ("namespace", ["late", "x"])
    assert figures(teams(found)["x"]) == (None, 2, None, None)
    assert teams(found)["late"]["waiting"] == {"jobs": 1, "longestSeconds": 5}


@pytest.mark.parametrize("queues", [[], [queue("x", 8)]], ids=["namespaces", "queues"])
def test_a_gang_is_one_job_that_waits_from_its_last_pod_and_a_gated_pod_is_none(report, queues):
    member = {"labels": m.member_of("g", 3)}
    gang = [*pods("x", 2, ago=500, **member), *pods("x", ago=200, **member)]
    gated = pods("x", schedulingGates=[{"name": "example.com/hold"}])
    found = report(*queues, *gang, *gated)
    assert teams(found)["x"]["waiting"] == {"jobs": 1, "longestSeconds": 200}


def test_quotas_on_cpu_are_in_cores_beside_the_accelerators_in_use(report):
    found = report(node("a"), queue("x", {"cpu": "2"}), *pods("x", 2, cpu="1500m", node="a"))
    assert figures(teams(found)["x"], "cpu") == (2, 3, 1.5, None)
    assert figures(teams(found)["x"]) == (None, 2, 1, None)


def test_a_team_has_a_limit_only_if_every_pool_has(report):
    pool = quota(limit=4, nodes={"pool": "a"})
    found = report(queue("some", quotas=[pool]), queue("all", quotas=[pool, quota(limit=2)]))
    assert [figures(team)[3] for team in found["teams"]] == [6, None]


def test_idle_accelerators_are_reserved_offline_or_free(report):
    down = [m.taint("node.kubernetes.io/unreachable")]
    found = report(
        *(node(name) for name in ("part", "promised", "whole")),
        node("cordoned", unschedulable=True),
        node("down", taints=down),
        *pods("x", gpu=2, node="part"),
        *pods("x", gpu=2, node="cordoned"),
        # Only six of its eight are idle yet.
        *pods("x", gpu=8, status={"nominatedNodeName": "part"}),
        *pods("x", gpu=2, status={"nominatedNodeName": "promised"}),
    )
    fields = "total", "used", "reserved", "offline", "free", "freeNodes"
    assert models(found, *fields) == {H100: (40, 4, 8, 14, 14, 1)}
    assert found["nodes"] == {"total": 5, "offline": 2}


def test_the_room_that_the_scheduler_says_it_holds_is_reserved(report):
    said = f"0/1 nodes are available. {HOLDING}a, where 5 accelerators idle for it, until soon."
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    holder = pods("x", gpu=8, status={"conditions": [condition | {"message": said}]})
    found = report(node("a"), *pods("y", gpu=3, node="a", restartPolicy="Never"), *holder)
    assert models(found, "used", "reserved", "free", "stranded") == {H100: (3, 5, 0, 0)}


def test_a_node_that_lost_accelerators_under_its_pods_has_none_free(report):
    found = report(node("a", gpu=2), *pods("x", gpu=4, node="a"))
    assert models(found, "total", "used", "free") == {H100: (2, 2, 0)}


@pytest.mark.parametrize(
    ("resource", "labels", "model"),
    [
        (m.GPU, {"cloud.google.com/gke-accelerator": "nvidia-l4"}, "nvidia-l4"),
        (m.GPU, {"karpenter.k8s.aws/instance-gpu-name": "h100", PRODUCT: H100}, H100),
        ("amd.com/gpu", {"amd.com/gpu.product-name": "MI300X", PRODUCT: H100}, "MI300X"),
        ("google.com/tpu", {"cloud.google.com/gke-tpu-accelerator": "tpu-v5p"}, "tpu-v5p"),
        ("habana.ai/gaudi", {PRODUCT: H100}, None),
    ],
)
def test_the_model_comes_from_the_label_for_that_resource(report, resource, labels, model):
    found = report(m.node("a", allocatable={resource: 4}, labels=labels))
    assert models(found, "resource", "total") == {model: (resource, 4)}


def test_devices_go_by_their_own_product_and_count_once(report):
    broken = d.gpu("a", 3, product="L4", taints=[m.taint("broken")])
    mixed = d.resource_slice("a", d.gpu("a", 0), d.gpu("a", 1), d.gpu("a", 2, product="L4"), broken)
    remote = d.resource_slice(None, d.gpu("net", 0, product="far"), pool="net", allNodes=True)
    whole = d.pod("whole", "one", namespace="x", node="a")
    part = d.pod("part", "two", namespace="x", node="b")
    one = d.claim("one", d.request(), namespace="x")
    two = d.claim("two", d.request(device_class=d.MIG), namespace="x")
    found = report(
        *(m.node("a"), m.node("b"), *d.nvidia_classes(), mixed, remote, d.mig_slice("b", 2)),
        *(whole, d.allocated(one, "a", "gpu-0"), part, d.allocated(two, "b", "gpu-0-3g-4")),
    )
    assert models(found, "total", "used", "offline", "free") == {
        "A100": (4, 2, 0, 2),
        "L4": (2, 0, 1, 1),
        "far": (1, 0, 0, 1),
    }
    used = {name: each["used"] for name, each in teams(found)["x"]["resources"].items()}
    assert used == {m.GPU: 1, f"deviceclass.resource.kubernetes.io/{d.MIG}": 1}


def test_files_that_tell_no_time_get_a_warning_if_a_wait_depends_on_it(tmp_path):
    def run(*objects):
        return berth("top", "--cluster", saved(tmp_path, objects, clock=False), "-o", "json").json

    [warning] = run(*pods("x", ago=EPOCH // 2))["warnings"]
    assert "measured up to now" in warning
    undated = run(m.pod("a"))
    assert undated["warnings"] == []
    assert undated["teams"][0]["waiting"] == {"jobs": 1, "longestSeconds": None}


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--watch", "--cluster", "a"], "-w cannot be used with --cluster: files do not change"),
        (["--watch", "--all"], "-w cannot be used with --all"),
        (["--all", "-o", "json"], "--all cannot be used with -o json"),
        (["--cluster", "a", "--context", "b"], "--cluster cannot be used with --context"),
    ],
)
def test_a_flag_without_effect_is_refused(flags, error):
    outcome = berth("top", *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert error in outcome.err


@pytest.mark.parametrize(("staying", "going", "borrowed"), [(10, 6, 8), (6, 4, 2), (4, 2, 0)])
def test_terminating_pods_borrow_what_is_beyond_the_guarantee(report, staying, going, borrowed):
    leaving = pods("a", going, node="n", metadata={"deletionTimestamp": timestamp(EPOCH + 30)})
    found = report(node("n", gpu=16), queue("a", 8), *pods("a", staying, node="n"), *leaving)

    assert figures(teams(found)["a"]) == (8, staying + going, borrowed, None)
