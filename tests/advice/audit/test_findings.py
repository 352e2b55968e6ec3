"""Each finding fires on its mistake, and nothing does on the nearest healthy case."""

import pytest

from scheduler.audit.findings import Id
from testkit import manifests as m
from tests.advice.audit.cases import (
    ABSENT_POOL,
    HEALTHY,
    MISTAKES,
    POOLED,
    noted,
    quota,
    web,
)
from tests.advice.audit.clusters import (
    CONTROL_PLANE,
    FOR_BATCH,
    IN_BATCH,
    batch_pool,
    control_plane,
    found,
    general,
    report,
    running,
)
from tests.advice.audit.test_gangs import BROKEN, gang_job
from tests.advice.audit.test_queues import MISTAKES as OF_QUEUES


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gives_its_one_finding(name):
    expected, words, cluster = MISTAKES[name]
    lines = found(*cluster, system_too=True)
    assert [line.partition(":")[0] for line in lines] == [expected]
    assert words in lines[0]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_cluster_gives_none(name):
    result = report(*HEALTHY[name], system_too=True)
    assert result.findings == []


def test_every_id_has_a_mistake():
    cases = (*MISTAKES.values(), *BROKEN.values(), *OF_QUEUES.values())
    # `test_queues.py` has a test to itself for that one, which lies in the configuration.
    assert {expected for expected, _, _ in cases} | {Id.RECLAIM_DISABLED} == set(Id)


def test_a_pool_that_is_only_presumed_gets_a_warning():
    (warning,) = report(POOLED, web(**ABSENT_POOL)).warnings
    assert "Deployment default/web suits no present node" in warning


def test_the_advice_is_ready_to_paste():
    def advice(*cluster):
        return report(*cluster).findings[0].advice

    toleration = '{key: dedicated, value: "batch", effect: NoSchedule}'
    assert toleration in advice(POOLED, web(nodeSelector=IN_BATCH))
    assert 'nodeSelector {dedicated: "batch"}' in advice(POOLED, web(tolerations=[FOR_BATCH]))
    assert "remove it: kubectl patch nodes batch1 batch2 --type=json -p '[" in advice(
        noted(batch_pool(), expires="2020-01-01")
    )
    assert advice(noted(batch_pool(50), expires="2020-01-01")).endswith("or remove it.")
    assert advice(general(labels=IN_BATCH), web(nodeSelector={"dedicated": "bacth"})).startswith(
        "Correct bacth to batch"
    )


@pytest.mark.parametrize(
    ("key", "asked", "present"),
    [
        ("kubernetes.io/arch", "arm64", "amd64"),
        ("gpu", "a100", "h100"),
        ("size", "large", "xlarge"),
    ],
)
def test_other_hardware_is_never_offered(key, asked, present):
    selects = web(nodeSelector={key: asked})
    (finding,) = report(general(labels={key: present}), selects).findings
    assert finding.advice.startswith("Add such nodes")
    tolerates = web(tolerations=[m.toleration(key, asked)])
    pool = batch_pool(labels=None, taints=[m.taint(key, present)])
    assert report(general(), pool, tolerates).findings == []


def test_nobody_is_told_to_tolerate_the_control_plane():
    (finding,) = report(general(), control_plane(), web(nodeSelector={CONTROL_PLANE: ""})).findings
    assert finding.id == Id.SELECTOR_WITHOUT_TOLERATION
    assert "toleration" not in finding.advice


def test_replicas_make_one_finding_under_their_topmost_owner():
    pods = running("web", ["a1", "b1", "c1"], revisions="112", tolerations=[FOR_BATCH])
    (finding,) = report(POOLED, pods).findings
    assert str(finding.about) == "Deployment default/web"


def test_an_operators_pods_go_under_its_resource():
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "ray"}}
    pods = [m.pod(name, metadata=m.owned_by(owner), nodeSelector=IN_BATCH) for name in "xy"]
    (finding,) = report(POOLED, pods).findings
    assert str(finding.about) == "RayCluster default/ray"


def test_a_jobs_pods_take_turns_under_a_quota_unless_they_are_a_gang():
    cluster = general(gpu=4), quota(pods="2")
    assert found(*cluster, files=[m.job("turns", 3)]) == []
    (line,) = found(*cluster, files=[gang_job("gang", 3)])
    assert line.startswith("over-quota: Job default/gang gets 2 of the 3 pods")


def test_an_operators_pods_count_together():
    group = {"template": {"spec": m.pod_spec(gpu=4, scheduler=None)}}  # So they are no gang.
    spec = {"headGroupSpec": group, "workerGroupSpecs": [group | {"groupName": "w", "replicas": 2}]}
    ray = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "r"}, "spec": spec}
    assert found(general("abc", gpu=4), files=[ray]) == []
    head, _ = found(general("ab", gpu=4), files=[ray])
    assert head.endswith("ask for 12 nvidia.com/gpu in all, but their nodes have 8")


def test_a_job_to_be_applied_may_have_only_one_node():
    (line,) = found(general(), files=[m.job("once", nodeSelector={m.HOSTNAME: "a1"})])
    assert line.startswith("one-node: Job default/once")
