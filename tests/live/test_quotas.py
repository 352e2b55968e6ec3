"""`Quotas`, against the API server's admission plugin and the quota controller."""

import re
import time
from collections import Counter
from datetime import datetime
from random import Random

from scheduler.cli.sources import open_cluster
from scheduler.kube.client.errors import ApiError
from scheduler.manifests.admission import Admission, stored
from scheduler.manifests.quotas import Quotas
from scheduler.model.quantity import parse_milli
from scheduler.snapshot.objects import Manifest
from testkit import manifests as m
from testkit import volumes as v
from testkit.cluster import eventually
from testkit.simulation import cron_job, quota, with_spec

HUGE = "hugepages-2Mi"
COMPUTE = {
    **dict.fromkeys(("cpu", "requests.cpu", "limits.cpu"), ("2", "3500m", "6")),
    **dict.fromkeys(("memory", "requests.memory", "limits.memory"), ("3Gi", "5G")),
    "pods": ("3", "5"),
}
OTHER = {
    **dict.fromkeys(("requests.ephemeral-storage", "limits.ephemeral-storage"), ("2Gi",)),
    **dict.fromkeys((HUGE, f"requests.{HUGE}"), ("4Mi",)),
    **dict.fromkeys((f"requests.{m.GPU}", "persistentvolumeclaims", "count/pods"), ("1", "3")),
    **dict.fromkeys(
        ("requests.storage", "fast.storageclass.storage.k8s.io/requests.storage"), ("2Gi",)
    ),
    **dict.fromkeys(("count/deployments.apps", "count/cronjobs.batch", "services"), ("0", "1")),
}
VM = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "vm"},
    "handler": "vm",
    "overhead": {"podFixed": {"cpu": "250m", "memory": "100Mi"}},
}


def by_class(operator, *values):
    rule = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [rule]}}


SCOPES = [
    *({"scopes": [name]} for name in ("Terminating", "NotTerminating", "BestEffort")),
    *({"scopes": [name]} for name in ("NotBestEffort", "CrossNamespacePodAffinity")),
    *(by_class(operator, "high") for operator in ("In", "NotIn")),
    *(by_class(operator) for operator in ("Exists", "DoesNotExist")),
]


def some_quotas(random, namespace, scope):
    def hard(choices, count):
        return {key: random.choice(choices[key]) for key in random.sample(sorted(choices), count)}

    scoped = {"pods": 1} | ({} if scope == {"scopes": ["BestEffort"]} else hard(COMPUTE, 1))
    plain = hard(OTHER, 5) | hard(COMPUTE, random.randrange(3))
    return quota("scoped", scoped, namespace=namespace, **scope), quota(
        "all", plain, namespace=namespace
    )


def some_container(random, name, sized):
    amounts = {"cpu": random.choice(["300m", "1"]), "memory": random.choice(["256Mi", "1Gi"])}
    extras = {m.GPU: "1", HUGE: "2Mi", "ephemeral-storage": "1Gi"}
    limits = amounts | dict(random.sample(sorted(extras.items()), random.randrange(3)))
    both = {"requests": {"cpu": "200m"}, "limits": limits}
    choices = [both] * 6 + [{"requests": amounts}, {}] if sized else [{}, {"limits": {m.GPU: "1"}}]
    return m.container(name) | {"resources": random.choice(choices)}


def some_object(random, name, namespace):
    if random.random() < 0.3:
        other = random.choice(
            [
                *(v.claim(name, storage_class) for storage_class in ("fast", "fast", "slow")),
                m.deployment(name, 0),
                m.service(name),
                with_spec(cron_job(name), suspend=True),
            ]
        )
        return other | {"metadata": {"name": name, "namespace": namespace}}
    sized = random.random() < 0.75
    main, second, first, side = (some_container(random, each, sized) for each in "mbis")
    options = {
        "containers": [main, second],
        "initContainers": random.sample([first, side | {"restartPolicy": "Always"}], 2),
        "activeDeadlineSeconds": 600,
        "priorityClassName": random.choice(["high", "low"]),
        "runtimeClassName": "vm",
        "affinity": m.pod_anti_affinity({"app": "x"}, weight=1, namespaceSelector={}),
    }
    spec = {"containers": [main]} | {
        k: each for k, each in options.items() if random.random() < 0.4
    }
    if not sized and random.random() < 0.3:
        spec["resources"] = {"limits": {"cpu": "1", "memory": "1Gi"}}
    return m.pod(name, namespace=namespace, **spec)


def listed(cluster):
    return open_cluster(None, cluster.kubeconfig, None, None).snapshot


def real_refusal(cluster, manifest):
    try:
        cluster.create(manifest)
    except ApiError as error:
        return re.search(r'\S+ "[^"]+" is forbidden: .*', str(error))[0]
    return ""


def exact(sentence):
    """With amounts as numbers, since `1Gi` and `1073741824` are one quantity."""
    return re.sub(r"=([^,]+)", lambda amount: f"={parse_milli(amount[1])}", sentence)


def counted(cluster, name, namespace="default"):
    """Wait for a quota's status to cover its spec, and return what is used."""

    def status():
        found = cluster.get("ResourceQuota", name, namespace)
        used = found.get("status", {}).get("used", {})
        return (
            found["status"].get("hard") == found["spec"]["hard"]
            and used.keys() == found["spec"]["hard"].keys()
            and used
        )

    return eventually(status)


def test_the_api_server_refuses_the_same_objects_in_the_same_words(live_cluster):
    cluster, random = live_cluster, Random(1)
    namespaces = [f"team-{index}" for index in range(len(SCOPES))]
    cluster.add(VM, m.priority_class("high", 2), m.priority_class("low", 1))
    cluster.add(*map(m.namespace, namespaces))
    for namespace in namespaces:
        eventually(lambda: cluster.find("ServiceAccount", "default", namespace))  # noqa: B023
    # Half of the namespaces have an object before they have a quota.
    cluster.add(*(some_object(random, "early", namespace) for namespace in namespaces[::2]))
    before = listed(cluster)
    given = [
        each for pair in zip(namespaces, SCOPES, strict=True) for each in some_quotas(random, *pair)
    ]
    for each in cluster.add(*given):
        counted(cluster, each["metadata"]["name"], each["metadata"]["namespace"])
    quotas, admission, seen = Quotas(before, map(Manifest.of, given)), Admission(before), Counter()

    for index in range(400):
        if index == 40:  # From here on, the quotas and their use are the cluster's own.
            quotas = Quotas(listed(cluster))
        manifest = some_object(random, f"o{index}", random.choice(namespaces))
        is_pod = manifest["kind"] == "Pod"
        ours = admission.admit(manifest) if is_pod else stored(Manifest.of(manifest)).load()
        expected, real = quotas.create(ours), real_refusal(cluster, manifest)
        names = [re.findall(r" quota: (\w+)", each) for each in (expected, real)]
        # Where two quotas refuse, the API server names either.
        if not all(names) or names[0] == names[1]:
            assert exact(expected) == exact(real), manifest
            seen[real.partition(": ")[2].partition(" ")[0], is_pod] += 1
    assert len(seen) == 5, seen
    assert min(seen.values()) >= 10, seen


def test_a_pod_that_stays_terminating_counts_until_its_grace_period_is_over(live_cluster):
    cluster = live_cluster
    cluster.add(m.pod("stuck", node="lost"), quota("q", {"pods": 1, "count/pods": 1}))
    counted(cluster, "q")
    cluster.delete("Pod", "stuck", grace=1)
    assert "used: count/pods=1,pods=1" in real_refusal(cluster, m.pod("next"))

    due = cluster.get("Pod", "stuck")["metadata"]["deletionTimestamp"]
    eventually(lambda: time.time() > datetime.fromisoformat(due).timestamp() + 1)
    # The controller counts again every five minutes, and when the spec changes.
    cluster.patch("ResourceQuota", "q", {"spec": {"hard": {"services": "9"}}})
    assert counted(cluster, "q") == {"pods": "0", "count/pods": "1", "services": "1"}
    quotas = Quotas(listed(cluster))
    assert quotas.refusal(m.pod("next")) == real_refusal(cluster, m.pod("next"))
