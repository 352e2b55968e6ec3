"""Gangs that can never start get a finding, and sound ones get none."""

from datetime import timedelta

import pytest

from testkit import manifests as m
from testkit.conventions import RACK, REQUIRED, TASK, VOLCANO_GROUP, native_group, volcano_group
from testkit.simulation import cron_job
from tests.advice.audit.clusters import NOW, annotated, general, report

NODES = general("ab", gpu=4)
CLOUD = general("ab", gpu=4, labels={"cloud.google.com/gke-nodepool": "gpu"})
LWS = "leaderworkerset.sigs.k8s.io"
RACKS = [m.node(name, gpu=4, labels={RACK: name[0]}) for name in ("a0", "a1", "b0")]
ONE_RACK = {"mode": "hard", "highestTierAllowed": 1}
MINIMUM = {"scheduling.volcano.sh/group-min-member": "2"}
OPERATOR = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "train"}}


def gang_job(name, pods, gang="g", minimum=3, *, suspend=False, **template):
    job = m.job(name, pods, **({"gpu": 1} | template))
    job["spec"]["template"]["metadata"]["labels"] |= m.member_of(gang, minimum)
    job["spec"]["suspend"] = suspend
    return job


def gang_set(name, pods, gang="g", minimum=3, *, policy="Parallel"):
    workload = m.stateful_set(name, pods, gpu=1, labels=m.member_of(gang, minimum))
    workload["spec"]["podManagementPolicy"] = policy
    return workload


def pods_of(owner, count, *, minutes=60, minimum=3, labels=None, first=0, **spec):
    """Members that were created so long ago. They are Pending, unless they are given a node."""
    created = (NOW - timedelta(minutes=minutes)).strftime("%Y-%m-%dT%H:%M:%SZ")
    metadata = m.owned_by(owner) | {"creationTimestamp": created}
    labels = m.member_of("g", minimum) | (labels or {})
    names = (f"{owner['metadata']['name']}-{n}" for n in range(first, first + count))
    return [m.pod(name, labels=labels, metadata=metadata, **({"gpu": 1} | spec)) for name in names]


def live(job, count, **options):
    uid = m.owned_by(job)["ownerReferences"][0]["uid"]
    return [job | {"metadata": job["metadata"] | {"uid": uid}}, *pods_of(job, count, **options)]


def nightly(pods):
    cron = cron_job("nightly")
    cron["spec"] |= {"jobTemplate": {"spec": gang_job("nightly", pods)["spec"]}, "suspend": True}
    return cron


def leader_worker_set(replicas, size, gpu):
    template = {"metadata": {"labels": m.member_of("g", size)}, "spec": m.pod_spec(gpu=gpu)}
    return {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": "serve"},
        "spec": {
            "replicas": replicas,
            "leaderWorkerTemplate": {"size": size, "workerTemplate": template},
        },
    }


def volcano_members(pods, task="worker"):
    return m.job("a", pods, gpu=4, annotations={VOLCANO_GROUP: "g", TASK: task})


def native_members(pods, **spec):
    return m.job("a", pods, gpu=4, schedulingGroup={"podGroupName": "g"}, **spec)


def with_status(objects, **status):
    return [objects[0] | {"status": status}, *objects[1:]]


# By name: the id, words that each statement must have, and the cluster with the files, if any.
BROKEN = {
    "a minimum above parallelism": (
        "gang-too-few-members", "needs 3 members, but never has more than 2",
        (NODES, [gang_job("a", 2)])),
    "a PodGroup that outranks the label": (
        "gang-too-few-members", "needs 4", (NODES, [gang_job("a", 3), m.pod_group("g", 4)])),
    "a launcher and too few workers": (
        "gang-too-few-members", "more than 2", (NODES, [gang_job("a", 1), gang_job("b", 1)])),
    "a suspended CronJob": ("gang-too-few-members", "more than 2", (NODES, [nightly(2)])),
    "a StatefulSet that starts in order": (
        "gang-too-few-members", "more than 1", (NODES, [gang_set("a", 3, policy="OrderedReady")])),
    "a lone pod": (
        "gang-too-few-members", "more than 1", (NODES, [m.pod("a", labels=m.member_of("g", 2))])),
    "too few, with no cluster": ("gang-too-few-members", "more than 2", ([], [gang_job("a", 2)])),
    "a Job that is made smaller": (
        "gang-too-few-members", "more than 2",
        (NODES + live(gang_job("a", 3), 3), [gang_job("a", 2)])),
    "a new Job in the cluster": (
        "gang-too-few-members", "more than 2",
        (NODES + live(gang_job("a", 2), 2, minutes=0), None)),
    "a Job whose other pods never come": (
        "gang-too-few-members", "has 2 after a long wait",
        (NODES + live(gang_job("a", 3), 2), None)),
    "an operator whose other pods never come": (
        "gang-too-few-members", "has 2 after a long wait", (NODES + pods_of(OPERATOR, 2), None)),
    "no PodGroup": (
        "gang-without-terms", "no PodGroup", (NODES, [gang_job("a", 2, minimum=None)])),
    "a PodGroup in another namespace": (
        "gang-without-terms", "no PodGroup",
        ([*NODES, m.pod_group("g", 2, namespace="other")], [gang_job("a", 2, minimum=None)])),
    "a minimum that is no number": (
        "gang-without-terms", '"two", not a number', (NODES, [gang_job("a", 2, minimum="two")])),
    "larger than the pool": (
        "gang-too-large", "room for 3 members, but the nodes hold 2",
        (NODES, [gang_job("a", 3, gpu=4)])),
    "members that fit only apart": (
        "gang-too-large", "hold 2", (NODES, [gang_job("a", 1, gpu=2), gang_job("b", 2, gpu=3)])),
    "members that shun each other": (
        "gang-too-large", "hold 2",
        (NODES, [gang_job("a", 3, affinity=m.pod_anti_affinity({"app": "a"}))])),
    "minResources beyond the pool": (
        "gang-too-large", "minResources of 9 nvidia.com/gpu",
        (NODES, [gang_job("a", 1), m.pod_group("g", 1, resources={m.GPU: "9"})])),
    "a LeaderWorkerSet's group": (
        "gang-too-large", "group 0 of serve", (NODES, [leader_worker_set(1, 3, gpu=4)])),
    "a cloud that adds no node": (
        "gang-too-large", "hold 2", (CLOUD + pods_of(OPERATOR, 3, gpu=4), None)),
    "the default scheduler": (
        "gang-ignored", "default-scheduler", (NODES, [gang_job("a", 3, scheduler=None)])),
    "Berth's label for another scheduler": (
        "gang-ignored", "volcano", (NODES, [gang_job("a", 3, scheduler="volcano")])),
    "no PodGroup of Volcano's": (
        "gang-without-terms", "no PodGroup of scheduling.volcano.sh",
        (RACKS, [volcano_members(2), m.pod_group("g", 2)])),
    "a field that cannot be honoured": (
        "gang-without-terms", "spec.subGroupPolicy",
        (RACKS, [volcano_members(2), volcano_group("g", 2, subGroupPolicy=[{"name": "a"}])])),
    "a task with no pod": (
        "gang-too-few-members", "needs 1 of task ps, and it has 0",
        (RACKS, [volcano_members(2), volcano_group("g", 2, minTaskMember={"ps": 1})])),
    "Volcano's tier": (
        "gang-without-domain", "the best rack holds 2 of 3",
        (RACKS, [volcano_members(3), volcano_group("g", 3, networkTopology=ONE_RACK)])),
    "Kubernetes' own constraint": (
        "gang-without-domain", "the best rack holds 2 of 3",
        (RACKS, [native_members(3), native_group("g", 3, topology=RACK)])),
    "a Job with the annotation alone": (
        "gang-without-domain", "the best rack holds 2 of 3",
        (RACKS, [m.job("a", 3, gpu=4, annotations={REQUIRED: RACK})])),
    "a label that no node has": (
        "gang-without-domain", "requires the label example.com/row, which no node has",
        (RACKS, [m.job("a", 2, gpu=4, annotations={REQUIRED: "example.com/row"})])),
    "a minimum that no controller reads": (
        "gang-minimum-ignored", "start one by one",
        (RACKS, [annotated(m.job("a", 2, gpu=4), MINIMUM)])),
    "a queue": (
        "gang-field-ignored", "spec.queue has no effect",
        (RACKS, [volcano_members(2), volcano_group("g", 2, queue="team")])),
}  # fmt: skip

SOUND = {
    "a rack that holds it": (
        RACKS, [volcano_members(2), volcano_group("g", 2, networkTopology=ONE_RACK)]),
    "a rack that is only preferred": (
        RACKS,
        [volcano_members(3), volcano_group("g", 3, networkTopology=ONE_RACK | {"mode": "soft"})]),
    "the default queue": (RACKS, [volcano_members(2), volcano_group("g", 2, queue="default")]),
    "a minimum on the template too": (
        RACKS, [annotated(m.job("a", 2, gpu=4, annotations=MINIMUM), MINIMUM)]),
    "kube-scheduler's own gang": (RACKS, [native_members(2, scheduler=None), native_group("g", 2)]),
    "a Job": (NODES, [gang_job("a", 3)]),
    "a suspended Job": (NODES, [gang_job("a", 3, suspend=True)]),
    "a launcher and its workers": (NODES, [gang_job("a", 1), gang_job("b", 2)]),
    "a launcher with no minimum": (NODES, [gang_job("a", 1, minimum=None), gang_job("b", 2)]),
    "workers whose launcher is in the cluster": (
        NODES + live(gang_job("a", 1), 1), [gang_job("b", 2)]),
    "workers whose launcher is suspended": (
        [*NODES, gang_job("a", 1, suspend=True)], [gang_job("b", 2)]),
    "a PodGroup in the cluster": ([*NODES, m.pod_group("g", 2)], [gang_job("a", 2, minimum=None)]),
    "two runs that take turns": (NODES, [gang_job(name, 2, minimum=2, gpu=4) for name in "ab"]),
    "spare members without room": (NODES, [gang_job("a", 5, minimum=2, gpu=4)]),
    "a parallel StatefulSet": (NODES, [gang_set("a", 3)]),
    "a StatefulSet at zero": (NODES, [gang_set("a", 0)]),
    "a LeaderWorkerSet's groups": (NODES, [leader_worker_set(2, 2, gpu=2)]),
    "a full pool with a cordon": (
        [NODES[0], m.node("b1", gpu=4, unschedulable=True), m.pod("hog", node="a1", gpu=4)],
        [gang_job("a", 2, minimum=2, gpu=4)]),
    "members that need a running pod": (
        [*NODES, m.pod("cache", node="a1", gpu=1, labels={"app": "cache"})],
        [gang_job("a", 3, affinity=m.pod_affinity({"app": "cache"}))]),
    "a cloud that may add nodes": (CLOUD, [gang_job("a", 3, gpu=4)]),
    "a namespace that is routed to Berth": (
        [*NODES, m.namespace("default", {"berth/route-to": "berth"})],
        [gang_job("a", 3, scheduler=None)]),
    "scheduler-plugins' own gang": (
        NODES, [gang_job("a", 3, minimum=None, scheduler="scheduler-plugins-scheduler")]),
    "an operator's PodGroup before its pods": ([*NODES, m.pod_group("g", 3)], None),
    "an operator's first pods": (NODES + pods_of(OPERATOR, 2, minutes=1), None),
    "a driver before its executors": (
        [*NODES, m.pod_group("g", 1, resources={m.GPU: "8"}), *pods_of(OPERATOR, 1)], None),
    "a running gang": (NODES + pods_of(OPERATOR, 3, node="a1"), None),
    "a Job's last wave": (
        NODES + with_status(live(gang_job("a", 3), 1), succeeded=2), None),
    "running groups under one name": (
        NODES + [pod for n in range(2) for pod in pods_of(
            OPERATOR, 3, first=3 * n, node=f"{'ab'[n]}1", labels={f"{LWS}/group-index": str(n)})],
        None),
}  # fmt: skip


@pytest.mark.parametrize("name", BROKEN)
def test_each_workload_of_a_broken_gang_gets_one_finding(name):
    expected, words, (cluster, files) = BROKEN[name]
    result = report(cluster, files=files)
    assert [finding.id for finding in result.findings] == [expected] * result.audited
    assert words in result.findings[0].message


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_gang_gets_none(name):
    cluster, files = SOUND[name]
    assert report(cluster, files=files).findings == []


@pytest.mark.parametrize("name", ["a cloud that may add nodes", "an operator's first pods"])
def test_a_gang_that_is_given_the_benefit_of_the_doubt_gets_a_note(name):
    cluster, files = SOUND[name]
    (row,) = report(cluster, files=files).workloads
    assert [note.partial for note in row.notes] == [True]


def test_only_the_workload_with_another_scheduler_is_told_of_it():
    files = [gang_job("launcher", 1, minimum=None, scheduler="other"), gang_job("workers", 2)]
    (finding,) = report(NODES, files=files).findings
    assert (finding.id, finding.about.name) == ("gang-ignored", "launcher")


def test_a_gangs_finding_can_be_accepted():
    job = annotated(gang_job("a", 2), {"berth/audit-ignore": "gang-too-few-members"})
    assert report(NODES, files=[job]).silenced == 1
