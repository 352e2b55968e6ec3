"""Gangs whose domain is settled or is theirs alone: followers' room, lost nodes, too few racks."""

from datetime import UTC, datetime, timedelta

import pytest

from testkit import manifests as m
from testkit.conventions import JOB_SET, LWS, RACK, REQUIRED
from tests.advice.command import advise, berth, saved
from tests.advice.gang_files import gpu_racks
from tests.advice.resources import job_set, lws, replicated, volcano

EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
TAKEN = datetime(2025, 3, 1, 12, tzinfo=UTC)


def api_server_lease():
    labels = {"apiserver.kubernetes.io/identity": "kube-apiserver"}
    spec = {"holderIdentity": "a", "leaseDurationSeconds": 3600, "renewTime": TAKEN.isoformat()}
    return m.build_manifest(
        "coordination.k8s.io/v1", "Lease", "a", "kube-system", labels, spec=spec
    )


def exclusive_job(name, minimum, *nodes, seconds_ago=5):
    """A Job of three pods, of which the first few exist. None stands for a Pending pod."""
    labels = m.member_of("js", minimum) | {f"{JOB_SET}/jobset-name": "js"}
    job = m.job(name, 3, gpu=4, annotations=EXCLUSIVE)
    job["metadata"]["uid"], job["spec"]["completionMode"] = name, "Indexed"
    job["spec"]["template"]["metadata"]["labels"] |= labels
    started = {"startTime": (TAKEN - timedelta(seconds=seconds_ago)).isoformat()}
    pods = [
        m.pod(
            f"{name}-{index}",
            gpu=4,
            node=node,
            labels=labels | {"batch.kubernetes.io/job-completion-index": str(index)},
            metadata=m.owned_by(job) | {"annotations": EXCLUSIVE},
            status=started if node else None,
        )
        for index, node in enumerate(nodes)
    ]
    return [job, *pods]


def with_a_bound_leader(*followers, **options):
    job = exclusive_job("w", 3, "a0", *followers, **options)
    return [*gpu_racks(a=3, b=1), api_server_lease(), *job]


def gang_job(size, **fields):
    job = m.job("t", size, gpu=4, **fields)
    job["spec"]["template"]["metadata"]["labels"] |= m.member_of("t", size)
    return job


@pytest.mark.parametrize(("seconds_ago", "placed"), [(5, 0), (3000, 3)])
def test_the_room_of_a_bound_leaders_followers_is_kept(seconds_ago, placed, tmp_path):
    cluster = with_a_bound_leader(seconds_ago=seconds_ago)
    explained, simulated = (
        advise(command, tmp_path, [gang_job(3)], "-o", "json", cluster=cluster).json
        for command in ("explain", "simulate")
    )
    assert sum(bool(pod["node"]) for pod in simulated["pods"]) == placed
    assert explained["verdict"] == ("Fits" if placed else "Reserved")
    for words in (explained["cause"], " ".join(simulated["notes"])):
        assert ("the gang default/js holds a1, a2" in words) == (not placed)


@pytest.mark.parametrize("command", ["explain", "simulate"])
def test_another_scheduler_does_not_see_that_room(command, tmp_path):
    files = [m.job("t", 3, gpu=4, scheduler=None)]
    assert advise(command, tmp_path, files, cluster=with_a_bound_leader()).status == 0


def test_the_followers_may_use_their_own_room(explain, tmp_path):
    cluster = with_a_bound_leader(None, None)
    assert explain(cluster, "w-1 -o json").json["verdict"] == "Fits"
    assert explain(cluster).status == 0
    simulated = advise("simulate", tmp_path, [m.pod("p", gpu=4)], "-o", "json", cluster=cluster)
    assert {pod["name"]: pod["node"] for pod in simulated.json["pods"]}["p"] == "b0"


def test_followers_that_are_on_their_way_are_not_blamed_on_an_order(explain):
    cluster = [*gpu_racks(a=3, b=3), *exclusive_job("v", 6, "a0"), *exclusive_job("w", 6, "b0")]
    cause = explain(cluster, "job/w -o json").json["gang"]["likelyCause"]
    assert cause.startswith("with exclusive-topology")


@pytest.mark.parametrize("other_rack", [2, 3])
def test_a_running_gang_that_lost_a_node_in_its_rack(other_rack, explain):
    job = gang_job(3, annotations={REQUIRED: RACK})
    metadata = m.owned_by(job) | {"annotations": {REQUIRED: RACK}}
    pods = (
        m.pod(f"t-{n}", gpu=4, node=node, labels=m.member_of("t", 3), metadata=metadata)
        for n, node in enumerate(("a0", "a1", None))
    )
    nodes = gpu_racks(a=3, b=other_rack)
    nodes[2]["spec"] = {"unschedulable": True}
    fixes = explain([*nodes, job, *pods], "job/t -o json").json["fixes"]
    words = " ".join(f"{fix['summary']} {fix['yaml']}" for fix in fixes)
    assert "Make room for 1 more member in the rack a" in words
    assert REQUIRED not in words
    restarts = [fix for fix in fixes if "restart the gang" in fix["summary"]]
    assert [fix["compromise"] for fix in restarts] == [True] * (other_rack == 3)
    assert all(f"on b0, b1, b2, all in {RACK}=b" in fix["summary"] for fix in restarts)


def test_more_exclusive_jobs_than_racks(explain, tmp_path):
    nodes = gpu_racks(a=3, b=3, c=3)
    cluster = [*nodes, *(each for n in range(4) for each in exclusive_job(f"w{n}", 12, None))]
    files = [job_set(replicated("w", 3, m.member_of("js", 12), replicas=4), annotations=EXCLUSIVE)]
    audited = berth("audit", "--cluster", saved(tmp_path / "live.yaml", cluster))
    explained = explain(cluster, "job/w0")
    in_files = (advise(each, tmp_path, files, cluster=nodes) for each in ("explain", "audit"))
    for answer in (audited, explained, *in_files):
        assert answer.status == 1
        assert "4 Jobs need a rack each, but its nodes are in 3 racks" in answer.prose
        assert "Add 1 more rack with room for 3 pods" in answer.prose
    assert "too-few-domains" in audited.out
    assert len(explained.out.splitlines()) < 12


def test_racks_that_are_too_small_are_not_called_too_few(explain):
    jobs = (each for n in range(4) for each in exclusive_job(f"w{n}", 6, None))
    answer = explain([*gpu_racks(a=2, b=2, c=2), *jobs], "job/w0")
    assert (answer.status, "rack each" in answer.prose) == (1, False)


@pytest.mark.parametrize(
    ("resource", "remedy"),
    [
        (lws(3, 1, annotations={f"{LWS}/exclusive-topology": RACK}), "Add 2 more racks"),
        (lws(2, 2), "Add two more nodes like a0. The gang x-1 then starts too."),
        (volcano(minAvailable=1), "Add one more node like a0 for the rest of the gang x"),
    ],
)
def test_a_resource_that_does_not_run_in_full_is_told_what_it_lacks(resource, remedy, explain):
    answer = explain(gpu_racks(a=2), file=[resource])
    assert (answer.status, remedy in answer.prose) == (1, True)
    assert "See berth simulate" not in answer.prose
