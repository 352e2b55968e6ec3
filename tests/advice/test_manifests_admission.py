"""Admission, held to a real API server's dry run."""

import copy
from collections import Counter
from random import Random

import pytest

from scheduler.kube.client.errors import ApiError
from scheduler.manifests.admission import Admission, as_created, stored
from scheduler.manifests.files import read_cluster
from scheduler.model.errors import UserError
from scheduler.snapshot.objects import Manifest, Snapshot
from testkit import manifests as m
from testkit.cluster import eventually
from testkit.generate import pods, workloads
from testkit.generate import vocabulary as v
from testkit.generate.dice import Dice
from tests.advice.server import dry_run, essence, read_one, snapshot_of, written

CONTEXT = ("PriorityClass", "RuntimeClass", "LimitRange")
SANDBOXED = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "walled"},
    "handler": "walled",
    "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}},
    "scheduling": {
        "nodeSelector": {"walls": "yes"},
        "tolerations": [m.toleration("walls", "yes", "NoSchedule"), m.toleration("other")],
    },
}
RANGES = {
    "defaulted": [{"type": "Container", "default": {"cpu": "1"}, "min": {"memory": "10Mi"}}],
    "capped": [{"type": "Container", "max": {"cpu": "2"}, "defaultRequest": {"cpu": "200m"}}],
    "ratio": [{"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}],
    "whole": [{"type": "Pod", "max": {"cpu": "3"}, "min": {"cpu": "500m"}}],
}


def limit_range(namespace, limits):
    metadata = {"name": "limits", "namespace": namespace}
    return {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": metadata,
        "spec": {"limits": limits},
    }


@pytest.fixture
def judge(cluster, tmp_path):
    """Holds one pod to the server's verdict and result, and says whether it was accepted."""
    dice = Dice(Random(0))
    context = [
        *(workloads.namespace(dice, name) for name in v.NAMESPACES),
        *map(m.namespace, RANGES),
        *(limit_range(namespace, limits) for namespace, limits in RANGES.items()),
        *map(workloads.runtime_class, v.RUNTIME_CLASSES),
        SANDBOXED,
        m.priority_class("polite", 500, preemptionPolicy="Never"),
        m.priority_class("usual", 7, globalDefault=True),
    ]
    cluster.add(*context)

    def knows_it_all():
        probe = dry_run(cluster, m.pod("p", namespace="defaulted", runtimeClassName="walled"))
        return not isinstance(probe, ApiError) and probe["spec"]["priority"] == 7

    eventually(knows_it_all)
    # The same objects as a person wrote them, and as the server completed them.
    by_hand = Admission(read_cluster([written(tmp_path, *context)]))
    listed = Admission(snapshot_of(cluster, *CONTEXT))

    def judge(pod):
        real = dry_run(cluster, pod)
        if isinstance(real, ApiError):
            with pytest.raises(UserError):
                print(real, by_hand.admit(read_one(tmp_path, pod).load()))
            return False
        assert essence(by_hand.admit(read_one(tmp_path, pod).load())) == essence(real)
        again = as_created(real)
        recreated = dry_run(cluster, again)
        assert not isinstance(recreated, ApiError), recreated
        for result in (recreated, listed.admit(again)):
            assert unordered(essence(result)) == unordered(essence(real))
        return True

    return judge


def unordered(found):
    return found | {"tolerations": sorted(sorted(t.items()) for t in found["tolerations"])}


def generated(dice, name):
    pod = pods.pod(dice, name, ["node-0", "node-1"], [], placed=False)
    del pod["metadata"]["uid"]
    return pod


def test_generated_pods_are_stored_as_the_api_server_stores_them(judge):
    dice = Dice(Random(1))
    assert all(judge(generated(dice, f"p{n}")) for n in range(120))


def resources(dice):
    amounts = {"cpu": ("100m", 0.5, 1, "2", 4), "memory": ("5Mi", "1Gi", 2e9)}
    sides = {
        side: {name: dice.pick(options) for name, options in amounts.items() if dice.chance(0.45)}
        for side in ("requests", "limits")
    }
    if dice.chance(0.15):
        sides["limits"][dice.pick(("hugepages-2Mi", m.GPU))] = "4Mi"
    return sides


def test_requests_limits_and_limit_ranges_combine_as_in_the_api_server(judge):
    dice = Dice(Random(2))
    verdicts = Counter()
    for _ in range(400):
        pod = m.pod("p", namespace=dice.pick(("default", *RANGES)))
        pod["spec"]["containers"] = [
            m.container(name) | {"resources": resources(dice)} for name in dice.some("ab", 1, 2)
        ]
        pod["spec"]["initContainers"] = [
            dice.pick((m.container, m.sidecar))(name) | {"resources": resources(dice)}
            for name in dice.some("cd", 0, dice.between(0, 2))
        ]
        if dice.chance(0.4):
            pod["spec"]["resources"] = resources(dice)
        verdicts[judge(pod)] += 1
    assert min(verdicts[True], verdicts[False]) > 60


def test_classes_ports_and_tolerations_are_filled_in_as_by_the_api_server(judge):
    not_ready = "node.kubernetes.io/not-ready"
    port = [m.container(ports=[{"containerPort": 80}])]
    keyed = m.spread({"app": "a"}, matchLabelKeys=["rev", "absent"])
    apart = m.pod_anti_affinity({"app": "a"}, matchLabelKeys=["rev"], mismatchLabelKeys=["team"])
    accepted = [
        {"priorityClassName": "polite"},
        {"priorityClassName": "system-node-critical"},
        {"priority": 7},
        {"runtimeClassName": "walled"},
        {"runtimeClassName": "walled", "tolerations": [m.toleration()]},
        {"runtimeClassName": "walled", "tolerations": [m.toleration("other", "x")]},
        {"runtimeClassName": "walled", "overhead": {"cpu": 0.25, "memory": "120Mi"}},
        {"tolerations": [m.toleration(not_ready, effect="NoExecute", seconds=5)]},
        {"tolerations": [m.toleration(not_ready, effect="NoSchedule")]},
        {"hostNetwork": True, "containers": port, "initContainers": [port[0] | {"name": "i"}]},
        {"containers": port},
        {"topologySpreadConstraints": [keyed], "affinity": apart},
        {"schedulerName": ""},
    ]
    refused = [
        {"priorityClassName": "polit"},
        {"priority": 8},
        {"preemptionPolicy": "Never"},
        {"runtimeClassName": "missing"},
        {"overhead": {"cpu": 1}},
        {"runtimeClassName": "walled", "overhead": {"cpu": 1}},
        {"runtimeClassName": "walled", "nodeSelector": {"walls": "no"}},
        {"topologySpreadConstraints": [m.spread({"app": "a"}, matchLabelKeys=["app"])]},
        {"affinity": m.pod_affinity({"app": "a"}, matchLabelKeys=["app"])},
    ]
    for fields in accepted + refused:
        pod = m.pod("p", labels={"app": "a", "rev": "1", "team": "t"})
        pod["spec"] |= fields
        assert judge(pod) == (fields in accepted), fields


WRONG = (None, "", "x y", "Exists", "In", "Gt", "NoExecute", 0, -1, 101, True, [], {}, ["a", "b"])


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_a_damaged_placement_rule_is_refused_exactly_when_the_api_server_refuses_it(judge):
    dice = Dice(Random(3))
    verdicts = Counter()
    while verdicts.total() < 700:
        pod = generated(dice, "p")
        fields = ("affinity", "tolerations", "nodeSelector", "topologySpreadConstraints")
        if spots := [spot for field in fields for spot in places(pod["spec"].get(field, {}))]:
            holder, key = dice.pick(spots)
            if dice.chance(0.2):
                del holder[key]
            else:
                holder[key] = copy.deepcopy(dice.pick(WRONG))
            verdicts[judge(pod)] += 1
    assert min(verdicts[True], verdicts[False]) > 100


def test_a_claim_gets_the_default_storage_class_unless_it_names_one(cluster, tmp_path):
    annotations = {"storageclass.kubernetes.io/is-default-class": "true"}
    for name, marks in (("plain", {}), ("chosen", annotations)):
        metadata = {"name": name, "annotations": marks}
        fields = {"kind": "StorageClass", "metadata": metadata, "provisioner": "example.com/disk"}
        cluster.create({"apiVersion": "storage.k8s.io/v1", **fields})
    snapshot = snapshot_of(cluster, "StorageClass")
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    for named, expected in (({}, "chosen"), ({"storageClassName": ""}, "")):
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": spec | named}
        claim["metadata"] = {"name": "data"}
        real = eventually(
            lambda c=claim: "storageClassName" in (s := dry_run(cluster, c)["spec"]) and s
        )
        own = stored(read_one(tmp_path, claim), snapshot).load()["spec"]
        assert own["storageClassName"] == real["storageClassName"] == expected


def test_classes_that_a_dump_leaves_out_are_read_off_its_pods():
    running = m.pod("a", priorityClassName="gold", priority=900, runtimeClassName="walled")
    running["spec"]["overhead"] = {"cpu": "250m"}
    admitted = Admission(Snapshot([Manifest.of(running)])).admit(as_created(running))
    assert (admitted["spec"]["priority"], admitted["spec"]["overhead"]) == (900, {"cpu": "250m"})


def test_a_pod_of_a_hand_written_cluster_keeps_its_bare_priority(tmp_path):
    snapshot = read_cluster([written(tmp_path, m.pod("a", priority=900))])
    (pod,) = snapshot.of_kind("Pod")
    assert Admission(snapshot).admit(as_created(pod.load()))["spec"]["priority"] == 900
    with pytest.raises(UserError, match=r"Pod default/b: spec\.priority: comes from the Priority"):
        Admission(snapshot).admit(m.pod("b", priority=900))


def test_a_missing_class_is_an_error_only_where_classes_could_be_listed():
    pod = m.pod("a", priorityClassName="gould")
    known = Snapshot([Manifest.of(m.priority_class("gold", 1))])
    with pytest.raises(UserError, match=r'no PriorityClass "gould"\. Did you mean "gold"'):
        Admission(known).admit(pod)
    blind = Snapshot(unreadable={"PriorityClass": "forbidden"})
    assert Admission(blind).admit(pod)["spec"]["priority"] == 0


def test_admission_leaves_its_argument_alone_and_gives_the_same_uid_each_time():
    pod = m.pod("a", labels={"rev": "1"}, affinity=m.pod_affinity({}, matchLabelKeys=["rev"]))
    before = copy.deepcopy(pod)
    first, second = (Admission(Snapshot()).admit(pod) for _ in range(2))
    assert (pod, first) == (before, second)
    assert first["metadata"]["uid"]
