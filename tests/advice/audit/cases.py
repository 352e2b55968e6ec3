"""Clusters with one mistake each, and the nearest healthy ones."""

import json
from datetime import timedelta

from scheduler.audit.findings import Id
from testkit import devices as d
from testkit import manifests as m
from testkit import volumes as v
from testkit.device_rig import gpu_nodes, merged
from testkit.device_rig import running as holding
from testkit.simulation import daemon_set
from tests.advice.audit.clusters import (
    BATCH,
    CONTROL_PLANE,
    FOR_BATCH,
    IN_BATCH,
    NOW,
    annotated,
    batch_pool,
    control_plane,
    general,
    gpu_pool,
    running,
)

WEB = {"app": "web"}
POOLED = general() + batch_pool()
NVIDIA = m.taint(m.GPU, "present")
FOR_NVIDIA = m.toleration(m.GPU, effect="NoSchedule")
BY_DEFAULT = [
    m.toleration(f"node.kubernetes.io/{name}", effect="NoExecute", seconds=300)
    for name in ("not-ready", "unreachable")
]
GKE = {"cloud.google.com/gke-nodepool": "default-pool"}
NOT_READY = [m.taint("node.kubernetes.io/not-ready", effect=e) for e in ("NoSchedule", "NoExecute")]
CORDONED = {"unschedulable": True, "taints": [m.taint("node.kubernetes.io/unschedulable")]}
SPOT = m.taint("kubernetes.azure.com/scalesetpriority", "spot")
CRITICAL = {"priorityClassName": "system-cluster-critical", "namespace": "mesh-system"}
SSD = {"disk": "ssd"}
ABSENT_POOL = {
    "nodeSelector": {"dedicated": "ml"},
    "tolerations": [m.toleration("dedicated", "ml")],
}
URGENT = [m.priority_class("urgent", 1000), m.deployment("pay", priorityClassName="urgent")]
LOW = m.priority_class("low", -10)
LIKES_BATCH = m.node_affinity(preferred=[(50, m.expression("dedicated", "In", "batch"))])
WITH_DEVICES = list(gpu_nodes(2, 4))
HELD = holding("held", "n0", "gpu-0")
TWO_GPUS = d.claim_template("t", d.request(count=2))
FROM_T = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "t"}]}


def web(replicas=2, **template):
    return m.deployment("web", replicas, **template)


def noted(nodes, **note):
    return [annotated(node, {"berth/taints": json.dumps({"dedicated": note})}) for node in nodes]


def on_local_volumes(*nodes):
    owner = m.stateful_set("db", len(nodes))
    objects = [owner]
    for index, node in enumerate(nodes):
        fields = {"node": node, "labels": {"app": "db"}, "metadata": m.owned_by(owner)}
        objects += v.bound_pair(f"data-{index}", node=node)
        objects.append(v.pod(f"db-{index}", f"data-{index}", **fields))
    return objects


def of_an_operator(name, created, **spec):
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "ray"}}
    return m.pod(name, metadata=m.owned_by(owner) | {"creationTimestamp": created}, **spec)


def quota(**hard):
    metadata = {"name": "team", "namespace": "default"}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": metadata,
        "spec": {"hard": hard},
    }


def default_class(value, *others):
    return [m.priority_class("standard", value, globalDefault=True), *others]


# By name: the id, words that the statement must have, and the cluster.
MISTAKES = {
    "a label that no node has": (
        Id.NO_NODE, "none matches disk=ssd", [general(), web(nodeSelector=SSD)]),
    "a request beyond any node": (Id.NO_NODE, "none has 64 cpu", [general(), web(cpu="64")]),
    "spread over a label that no node has": (
        Id.NO_NODE, "the label rack",
        [general(), web(topologySpreadConstraints=[m.spread(WEB, "rack")])]),
    "every node is tainted": (Id.NO_NODE, "tolerate dedicated=batch", [batch_pool(), web()]),
    "an empty pool that never grows": (
        Id.NO_NODE, "dedicated=ml",
        [POOLED, running("web", [None], created=NOW - timedelta(hours=1), **ABSENT_POOL)]),
    "a misspelt pool is not one at zero": (
        Id.NO_NODE, "defualt-pool",
        [general(labels=GKE), web(nodeSelector=dict.fromkeys(GKE, "defualt-pool"))]),
    "a daemon with a misspelt value": (
        Id.NO_NODE, "gets no pod, since no node matches disk=sdd-fsat",
        [general(labels={"disk": "sdd-fast"}),
         daemon_set("trim", nodeSelector={"disk": "sdd-fsat"})]),
    "a daemon with a misspelt key": (
        Id.NO_NODE, "dsik=ssd",
        [general(labels=SSD), daemon_set("trim", nodeSelector={"dsik": "ssd"})]),
    "a daemon larger than every node": (
        Id.NO_NODE, "none has 64 cpu", [general(), daemon_set("trim", cpu="64")]),
    "a daemon that every node repels": (
        Id.NO_NODE, "tolerate dedicated=batch", [batch_pool(), daemon_set("trim")]),
    "a daemon larger than one node": (
        Id.DAEMONSET_MISSES_NODES, "more cpu than there is on node tiny",
        [general(), m.node("tiny", cpu="1"), daemon_set("trim", cpu="2")]),
    "a volume in another zone": (
        Id.NO_NODE, "can mount its volumes",
        [general("abb"), list(v.bound_pair("data", node="a1")),
         web(1, nodeSelector={m.ZONE: "b"}, volumes=v.mounts("data"))]),
    "an operator's stuck pod behind a newer one": (
        Id.NO_NODE, "RayCluster default/ray",
        [general(), of_an_operator("head", "2027-03-01T10:00:00Z", cpu="64"),
         of_an_operator("worker", "2027-03-01T10:00:01Z", node="a1")]),
    "a class that was deleted under running pods": (
        Id.PODS_REFUSED, 'no PriorityClass "gold"',
        [general(), m.priority_class("silver", 1),
         running("web", ["a1"], priorityClassName="gold", priority=0)]),
    "more replicas than the quota admits": (
        Id.OVER_QUOTA, "gets 1 of the 2 pods", [general(), quota(cpu="1"), web(cpu="1")]),
    "no request, where a quota wants one": (
        Id.OVER_QUOTA, "must specify cpu", [general(), quota(cpu="1"), web()]),
    "a misspelt scheduler": (Id.UNKNOWN_SCHEDULER, "berht", [general(), web(scheduler="berht")]),
    "more replicas than the nodes hold": (
        Id.TOO_MANY_REPLICAS, "wants 7 replicas, but its nodes hold 6",
        [general(), web(7, cpu="1500m")]),
    "more replicas than there are host ports": (
        Id.TOO_MANY_REPLICAS, "hold 3",
        [general(),
         web(4, containers=[m.container(ports=[{"containerPort": 80, "hostPort": 80}])])]),
    "a toleration for another model is no near miss": (
        Id.SELECTOR_WITHOUT_TOLERATION, "does not tolerate model=h100",
        [general(), gpu_pool(taints=[m.taint("model", "h100")]),
         web(gpu=1, tolerations=[m.toleration("model", "a100")])]),
    "a selector alone": (
        Id.SELECTOR_WITHOUT_TOLERATION,
        "selects dedicated=batch, but does not tolerate dedicated=batch:NoSchedule on 2 nodes",
        [POOLED, web(nodeSelector=IN_BATCH)]),
    "a preference alone": (
        Id.SELECTOR_WITHOUT_TOLERATION, "prefers dedicated=batch",
        [POOLED, web(affinity=LIKES_BATCH)]),
    "a GPU where no plugin adds the toleration": (
        Id.SELECTOR_WITHOUT_TOLERATION, "needs nvidia.com/gpu",
        [general(), gpu_pool(taints=[NVIDIA]), web(gpu=1)]),
    "a GPU where other pods' authors wrote the toleration": (
        Id.SELECTOR_WITHOUT_TOLERATION, "needs nvidia.com/gpu",
        [general(), gpu_pool(taints=[NVIDIA]), web(gpu=1),
         m.pod("train", node="gpu1", gpu=1, tolerations=[FOR_NVIDIA])]),
    "a daemon for a pool that it does not tolerate": (
        Id.SELECTOR_WITHOUT_TOLERATION, "DaemonSet",
        [POOLED, daemon_set("agent", nodeSelector=IN_BATCH)]),
    "a misspelt value": (
        Id.TOLERATION_NEAR_MISS, "differs in value",
        [POOLED, web(tolerations=[m.toleration("dedicated", "bacth")])]),
    "a misspelt key": (
        Id.TOLERATION_NEAR_MISS, "differs in key",
        [POOLED, web(tolerations=[m.toleration("dedicted", "batch")])]),
    "another effect": (
        Id.TOLERATION_NEAR_MISS, "differs in effect",
        [POOLED, web(tolerations=[FOR_BATCH | {"effect": "NoExecute"}])]),
    "Equal with no value": (
        Id.TOLERATION_NEAR_MISS, "differs in value",
        [POOLED, web(tolerations=[{"key": "dedicated"}])]),
    "another value, with the pool selected": (
        Id.TOLERATION_NEAR_MISS, 'value: "jobs"',
        [POOLED, web(nodeSelector=IN_BATCH, tolerations=[m.toleration("dedicated", "jobs")])]),
    "four replicas apart in three zones": (
        Id.TOO_FEW_DOMAINS, "wants 4 replicas",
        [general("aabc"), web(4, affinity=m.pod_anti_affinity(WEB, m.ZONE))]),
    "a tainted node is no domain": (
        Id.TOO_FEW_DOMAINS, "3 values", [POOLED, web(4, affinity=m.pod_anti_affinity(WEB))]),
    "a log agent with no tolerations": (
        Id.DAEMONSET_MISSES_NODES, "no pod on 2 nodes (batch1, batch2)",
        [POOLED, control_plane(), daemon_set("logs")]),
    "a device plugin kept off GPU nodes": (
        Id.DAEMONSET_MISSES_NODES, "(gpu1, gpu2)",
        [POOLED, gpu_pool(taints=[NVIDIA]), daemon_set("nvidia-device-plugin")]),
    "critical, and kept off the nodes for critical pods": (
        Id.CRITICAL_MISSES_NODES, "CriticalAddonsOnly",
        [general(), m.node("system", taints=[m.taint("CriticalAddonsOnly", "true")]),
         web(**CRITICAL)]),
    "critical, and left one node by taints": (
        Id.CRITICAL_MISSES_NODES, "leaves it 1 node",
        [general("a"), batch_pool(), web(**CRITICAL)]),
    "a required label was removed": (
        Id.AFFINITY_BROKEN, "1 pod on node x, where disk=ssd no longer holds",
        [general(labels=SSD), m.node("x"), running("web", ["a1", "x"], nodeSelector=SSD)]),
    "the required company left": (
        Id.AFFINITY_BROKEN, "no pod of app=cache",
        [general(), running("cache", ["b1"]),
         running("web", ["a1"], affinity=m.pod_affinity({"app": "cache"}))]),
    "replicas that forbid each other share a zone": (
        Id.AFFINITY_BROKEN, "2 pods on 2 nodes (a1, a2)",
        [general("aabc"),
         running("web", ["a1", "a2", "b1"], affinity=m.pod_anti_affinity(WEB, m.ZONE))]),
    "a hostname": (
        Id.ONE_NODE, "only on node a1", [general(), web(1, nodeSelector={m.HOSTNAME: "a1"})]),
    "a nodeName": (Id.ONE_NODE, "nodeName a1", [general(), web(1, node="a1")]),
    "replicas in a pool of one": (
        Id.ONE_NODE, "batch1",
        [general(), batch_pool(1), web(nodeSelector=IN_BATCH, tolerations=[FOR_BATCH])]),
    "replicas on one node": (
        Id.REPLICAS_ON_ONE_NODE, "all 3 replicas on node a1",
        [general(), running("web", ["a1"] * 3)]),
    "a database's disks on one node": (
        Id.REPLICAS_ON_ONE_NODE, "StatefulSet", [general(), on_local_volumes("a1", "a1")]),
    "replicas in one zone": (
        Id.REPLICAS_IN_ONE_ZONE, "both replicas in zone a, though it could run in 2 others",
        [general("aabc"), running("web", ["a1", "a2"])]),
    "a zone came back empty": (
        Id.SPREAD_DRIFTED, "2 pods in a and 0 in c",
        [general(), running("web", ["a1", "a1", "b1"], topologySpreadConstraints=[m.spread(WEB)])]),
    "a soft spread that is far out": (
        Id.SPREAD_DRIFTED, "4 pods in a and 1 in b",
        [general("ab"), running("web", ["a1"] * 4 + ["b1"],
                                topologySpreadConstraints=[m.spread(WEB, hard=False)])]),
    "bare pods that spread together": (
        Id.SPREAD_DRIFTED, "Pod default/p1 has 3 pods in b and 1 in a",
        [general("ab"), [m.pod(f"p{n}", node=node, labels=WEB,
                               topologySpreadConstraints=[m.spread(WEB)])
                         for n, node in enumerate(["a1", "b1", "b1", "b1"])]]),
    "critical by its author's word, and kept off a pool": (
        Id.CRITICAL_MISSES_NODES, "leaves it 3 nodes",
        [POOLED, annotated(web(priorityClassName="system-cluster-critical"),
                           {"berth/audit-ignore": "system-priority"})]),
    "a low class that nothing outranks yet": (
        Id.PREEMPTIBLE_WITHOUT_BUDGET, "urgent (1,000)",
        [general(), URGENT[0], LOW, web(priorityClassName="low"), m.service("web")]),
    "a class below that of ordinary pods": (
        Id.PREEMPTIBLE_WITHOUT_BUDGET, "pods of no class",
        [general(), LOW, web(priorityClassName="low"), m.service("web")]),
    "a low class, a rival and no Service of its own": (
        Id.PREEMPTIBLE_WITHOUT_BUDGET, "urgent (1,000)",
        [general(), URGENT, LOW, web(priorityClassName="low"), m.service("other")]),
    "a rival, in files that leave Services out": (
        Id.PREEMPTIBLE_WITHOUT_BUDGET, "urgent (1,000)", [general(), URGENT, web()]),
    "a pool with a name of its own": (
        Id.POOL_KEYS_DIFFER, "workload=etl", [general(), batch_pool(labels={"workload": "etl"})]),
    "a label's value as the taint's key": (
        Id.POOL_KEYS_DIFFER, "kind=batch",
        batch_pool(labels={"kind": "batch"}, taints=[m.taint("batch", "true")])),
    "replicas in a dump with no ReplicaSets": (
        Id.REPLICAS_ON_ONE_NODE, "Deployment default/web has",
        [general(), running("web", ["a1"] * 2)[:-1]]),
    "replicas written by hand, with no owner": (
        Id.REPLICAS_ON_ONE_NODE, "Deployment default/web has",
        [general(), web(), [m.pod(name, node="a1", labels=WEB) for name in "pq"]]),
    "a toleration alone": (
        Id.TOLERATION_WITHOUT_SELECTOR, "may as well land on 3 nodes",
        [POOLED, web(tolerations=[FOR_BATCH])]),
    "a toleration and a selector for the zone": (
        Id.TOLERATION_WITHOUT_SELECTOR, "node a1",
        [POOLED, web(tolerations=[FOR_BATCH], nodeSelector={m.ZONE: "a"})]),
    "web servers on untainted GPU nodes": (
        Id.NO_GPU_ON_GPU_NODE, "1 pod on GPU node gpu1",
        [general(), gpu_pool(), running("web", ["gpu1", "b1"])]),
    "a template that selects GPU nodes for nothing": (
        Id.NO_GPU_ON_GPU_NODE, "can run only on 2 GPU nodes",
        [general(), gpu_pool(labels=SSD), web(nodeSelector=SSD)]),
    "a default of a million": (Id.HIGH_DEFAULT_PRIORITY, "1,000,000", default_class(1_000_000)),
    "a default above the class named high": (
        Id.HIGH_DEFAULT_PRIORITY, "no lower than high",
        default_class(500, m.priority_class("high", 100))),
    "a shop at system priority": (
        Id.SYSTEM_PRIORITY, "system-node-critical",
        [general(), web(priorityClassName="system-node-critical")]),
    "a service below another class": (
        Id.PREEMPTIBLE_WITHOUT_BUDGET, "urgent (1,000)",
        [general(), URGENT, web(), m.service("web"), m.budget("other", {"app": "other"})]),
    "yesterday's taint": (
        Id.TAINT_EXPIRED, "expired on 2027-02-28 (owner: data), but is still on batch1, batch2",
        noted(batch_pool(), owner="data", expires="2027-02-28")),
    "a time in another zone": (
        Id.TAINT_EXPIRED, "13:00", noted(batch_pool(), expires="2027-03-01T13:00:00+02:00")),
    "one value under two keys": (
        Id.POOL_KEYS_DIFFER, "workload=batch", batch_pool(labels={"workload": "batch"})),
    "a pool that its pods select by another key": (
        Id.POOL_KEYS_DIFFER, "disk=ssd",
        [general(), batch_pool(labels=SSD), web(nodeSelector=SSD, tolerations=[FOR_BATCH])]),
    "a native gang": (
        Id.NOT_FOR_BERTH, "spec.workloadRef", [general(), web(workloadRef={"name": "gang"})]),
    "a device in two claims": (
        Id.DEVICE_GIVEN_TWICE, "to default/a, default/b",
        [WITH_DEVICES, *holding("a", "n0", "gpu-0"), *holding("b", "n0", "gpu-0")]),
    "an allocation for no pod": (
        Id.LEAKED_DEVICES, "gpu.nvidia.com/n0/gpu-0 for no pod",
        [WITH_DEVICES, d.allocated(d.claim("c"), "n0", "gpu-0")]),
    "an allocation with no finalizer": (
        Id.LEAKED_DEVICES, "without its finalizer",
        [WITH_DEVICES, merged(HELD[0], {"metadata": {"finalizers": []}}), HELD[1]]),
    "a pool that lacks a slice": (
        Id.UNUSABLE_POOL, "it has 1 of 2 slices",
        [WITH_DEVICES, d.resource_slice("n0", d.gpu("n0", 0), slices=2)]),
    "a pool that lacks a counter": (
        Id.UNUSABLE_POOL, "the counter set a does not exist",
        [WITH_DEVICES, d.resource_slice("n0", d.gpu("n0", 0, consumes={"a": {"b": 1}}))]),
    "a misspelt class": (
        Id.UNKNOWN_DEVICE_CLASS, "gpu.nvida.com",
        [WITH_DEVICES, d.claim_template("t", d.request(device_class="gpu.nvida.com")),
         web(**FROM_T)]),
    "a selector that no device passes": (
        Id.NO_MATCHING_DEVICE, "request gpu",
        [WITH_DEVICES, d.claim("c", d.request("gpu", f"{d.attribute('productName')} == 'H100'"))]),
    "a template for more devices than a node has": (
        Id.NO_NODE, "none has the devices that it claims",
        [WITH_DEVICES, d.claim_template("t", d.request(count=5)), web(**FROM_T)]),
    "more replicas than devices": (
        Id.TOO_MANY_REPLICAS, "hold 4 even", [WITH_DEVICES, TWO_GPUS, web(5, **FROM_T)]),
    "more of a class's resource than a node has": (
        Id.NO_NODE, "none has 5 nvidia.com/gpu", [WITH_DEVICES, web(gpu=5)]),
    "a claim without the toleration for its pool": (
        Id.SELECTOR_WITHOUT_TOLERATION, "claims devices",
        [general(), *gpu_nodes(2, 4, taints=[NVIDIA]), TWO_GPUS, web(**FROM_T)]),
    "a misspelt field of a note": (
        Id.BAD_ANNOTATION, 'Did you mean "expires"?', noted(batch_pool(), expire="2020-01-01")),
    "an expiry that is no date": (Id.BAD_ANNOTATION, "soon", noted(batch_pool(), expires="soon")),
    "a note that is no JSON": (
        Id.BAD_ANNOTATION, "JSON", [annotated(m.node("a"), {"berth/taints": "owner: me"})]),
    "a misspelt id": (
        Id.BAD_ANNOTATION, 'Did you mean "one-node"?',
        [annotated(web(), {"berth/audit-ignore": "one-nod"})]),
}  # fmt: skip

HEALTHY = {
    "devices from a template": [WITH_DEVICES, *HELD, TWO_GPUS, web(4, **FROM_T)],
    "a resource that only a class serves": [general(), WITH_DEVICES, web(2, gpu=4)],
    "an allocation that a pod waits for": [
        WITH_DEVICES, d.allocated(d.claim("c"), "n0", "gpu-0"), d.pod("p", "c")],
    "a template beside none of the cluster's classes": [general(), TWO_GPUS, web(**FROM_T)],
    "kind with one node": [m.node("a1"), running("web", ["a1"] * 3)],
    "kind with two nodes": [
        control_plane(), m.node("a1"), running("web", ["a1"] * 3), daemon_set("logs"),
        m.deployment("dns", 2, tolerations=[m.toleration(CONTROL_PLANE)], **CRITICAL)],
    "nodes with no status": [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}, web(cpu="1")],
    "a full cluster": [general(), running("web", ["a1", "b1", "c1", None], cpu="4")],
    "the other nodes are cordoned or down": [
        general("a"), m.node("b1", zone="b", **CORDONED), m.node("c1", zone="c", taints=NOT_READY),
        running("web", ["a1"] * 3, topologySpreadConstraints=[m.spread(WEB)]), daemon_set("logs"),
        m.deployment("apart", 3, affinity=m.pod_anti_affinity({"app": "apart"}))],
    "all that it selects is down": [
        general(), batch_pool(taints=NOT_READY), web(nodeSelector=IN_BATCH)],
    "a selector and a toleration": [POOLED, web(nodeSelector=IN_BATCH, tolerations=[FOR_BATCH])],
    "a preference and a toleration": [POOLED, web(affinity=LIKES_BATCH, tolerations=[FOR_BATCH])],
    "a toleration, and a selector for elsewhere": [
        general(labels=SSD), batch_pool(), web(nodeSelector=SSD, tolerations=[FOR_BATCH])],
    "a preference that tainted nodes share with others": [
        general(labels=IN_BATCH), batch_pool(), web(affinity=LIKES_BATCH)],
    "a pool that is only discouraged": [
        general(), batch_pool(taints=[BATCH | {"effect": "PreferNoSchedule"}]),
        web(nodeSelector=IN_BATCH), daemon_set("logs")],
    "willing to run on spot nodes": [
        general(), batch_pool(taints=[SPOT]), web(tolerations=[m.toleration(SPOT["key"], "spot")])],
    "a GPU request sends it to the pool": [
        general(), gpu_pool(taints=[NVIDIA]),
        running("web", ["gpu1", "gpu2"], gpu=1, tolerations=[FOR_NVIDIA])],
    "a cloud adds the GPU toleration": [
        general(labels=GKE), gpu_pool(taints=[NVIDIA]), web(gpu=1)],
    "a running pod shows that the GPU toleration is added": [
        general(), gpu_pool(taints=[NVIDIA]), web(gpu=1),
        m.pod("train", node="gpu1", gpu=1, tolerations=[*BY_DEFAULT, FOR_NVIDIA])],
    "Azure's GPU pool": [
        general(), gpu_pool(taints=[m.taint("sku", "gpu")], labels={"agentpool": "gpu"}),
        web(gpu=1, tolerations=[m.toleration("sku", "gpu")])],
    "a device plugin that tolerates only GPU nodes": [
        POOLED, control_plane(), gpu_pool(taints=[NVIDIA]),
        daemon_set("nvidia-device-plugin", tolerations=[FOR_NVIDIA],
                   priorityClassName="system-node-critical")],
    "a daemon on GPU nodes that tolerates everything": [
        POOLED, gpu_pool(taints=[NVIDIA]), daemon_set("logs", tolerations=[m.toleration()]),
        m.pod("logs-x", node="gpu1", metadata=m.owned_by(daemon_set("logs")))],
    "a daemon for some nodes, or for none": [
        general(labels=SSD), batch_pool(), daemon_set("trim", nodeSelector=SSD),
        daemon_set("windows", nodeSelector={"kubernetes.io/os": "windows"})],
    "a daemon that misses Fargate": [
        general(), batch_pool(taints=[m.taint("eks.amazonaws.com/compute-type", "fargate")]),
        daemon_set("logs")],
    "a cluster of GPU nodes alone": [control_plane(), gpu_pool(), running("web", ["gpu1", "gpu2"])],
    "a static pod on a GPU node": [
        general(), gpu_pool(), m.pod("proxy", node="gpu1", metadata=m.owned_by(m.node("gpu1")))],
    "a helper beside a GPU pod": [
        general(), gpu_pool(), m.pod("train", node="gpu1", gpu=1, labels={"app": "train"}),
        running("web", ["gpu1", "gpu1"], affinity=m.pod_affinity({"app": "train"}))],
    "a pool at zero beside one with the same key": [POOLED, web(**ABSENT_POOL)],
    "a pool that is growing from zero": [
        POOLED, running("web", [None], created=NOW - timedelta(minutes=2), **ABSENT_POOL)],
    "a cloud's GPU pool at zero": [general(labels=GKE), web(gpu=1)],
    "a cloud's named pool at zero": [
        general(labels=GKE), web(nodeSelector={"cloud.google.com/gke-nodepool": "big"})],
    "gpu-pool at zero beside cpu-pool": [
        general(labels=dict.fromkeys(GKE, "cpu-pool")),
        web(nodeSelector=dict.fromkeys(GKE, "gpu-pool"))],
    "a larger instance type than any present": [
        general(labels=GKE | {"node.kubernetes.io/instance-type": "m5.xlarge"}),
        web(nodeSelector={"node.kubernetes.io/instance-type": "m5.2xlarge"})],
    "a toleration for a sibling pool at zero": [
        general(), batch_pool(labels=None, taints=[m.taint("team", "team-a")]),
        web(tolerations=[m.toleration("team", "team-b")])],
    "a toleration for cpu beside a pool for gpu": [
        general(), batch_pool(labels=None, taints=[m.taint("type", "gpu")]),
        web(tolerations=[m.toleration("type", "cpu")])],
    "daemons for other hardware": [
        general(labels={"kubernetes.io/arch": "amd64", "model": "h100", "accelerator": "nvidia"}),
        daemon_set("arm", nodeSelector={"kubernetes.io/arch": "arm64"}),
        daemon_set("a100", nodeSelector={"model": "a100"}),
        daemon_set("amd", nodeSelector={"accelerator": "amd"})],
    "a scheduler of another name": [general(), web(scheduler="volcano")],
    "a quota that others use up": [
        general(), quota(cpu="2"), web(cpu="1"), m.pod("other", node="a1", cpu="2")],
    "replicas that just fit": [general(), web(6, cpu="2")],
    "replicas for which a cloud may add nodes": [general(labels=GKE), web(7, cpu="2")],
    "scaled to zero": [general(), web(0, nodeSelector=SSD)],
    "a finished Job": [general(), m.job("once", nodeSelector=SSD)],
    "a Job's pods in one place, taking turns": [
        general(), m.job("web", 9, affinity=m.pod_anti_affinity(WEB)),
        [m.pod(f"j{n}", node="a1", metadata=m.owned_by(m.job("web"))) for n in range(2)]],
    "a debugging pod put on a tainted node": [
        POOLED, m.pod("debug", node="batch1", nodeSelector=IN_BATCH)],
    "one replica in a pool of one": [
        general(), batch_pool(1), web(1, nodeSelector=IN_BATCH, tolerations=[FOR_BATCH])],
    "pinned to its local volume": [
        general(), list(v.bound_pair("data", node="a1")),
        web(1, nodeSelector={m.HOSTNAME: "a1"}, volumes=v.mounts("data"))],
    "a database on local volumes": [general("aab"), on_local_volumes("a1", "a2")],
    "replicas that share a ReadWriteOnce claim": [
        general(), list(v.bound_pair("data")),
        running("web", ["a1", "a1"], volumes=v.mounts("data"))],
    "a single replica": [general(), URGENT, m.service("web"), running("web", ["a1"])],
    "a single zone": [general("aaa"), running("web", ["a1", "a2"])],
    "a chosen zone": [general("aab"), running("web", ["a1", "a2"], nodeSelector={m.ZONE: "a"})],
    "a preferred zone": [
        general("aab"), running("web", ["a1", "a2"], affinity=m.node_affinity(
            preferred=[(1, m.expression(m.ZONE, "In", "a"))]))],
    "a rollout": [
        general(), running("web", ["a1"] * 3, revisions="112",
                           topologySpreadConstraints=[m.spread(WEB)])],
    "a surge beyond the domains": [
        general(), running("web", ["a1", "b1", "c1", None], replicas=3, revisions="1112",
                           affinity=m.pod_anti_affinity(WEB))],
    "anti-affinity to other pods": [general(), web(9, affinity=m.pod_anti_affinity({"app": "db"}))],
    "replicas that keep each other company": [
        general(), running("web", ["a1"], affinity=m.pod_affinity(WEB))],
    "a skew of maxSkew": [
        general(), control_plane(),
        running("web", ["a1", "a1", "b1", "c1"], topologySpreadConstraints=[m.spread(WEB)])],
    "a soft spread": [
        general(), running("web", ["a1", "a1", "b1"],
                           topologySpreadConstraints=[m.spread(WEB, hard=False)])],
    "a critical add-on with nodes to spare": [POOLED, web(**CRITICAL)],
    "a default below the classes that matter": default_class(
        100_000, m.priority_class("high", 200_000)),
    "a modest default above a batch class": default_class(1000, m.priority_class("batch", 10)),
    "a service with a budget": [general(), URGENT, web(), m.service("web"), m.budget("web", WEB)],
    "workers that serve nothing": [general(), URGENT, web(), m.service("other")],
    "pods that hold room for an autoscaler": [
        general(), URGENT, LOW, m.deployment("overprovisioning", 2, priorityClassName="low")],
    "a default class below one that no pod has": [
        general(), default_class(10, URGENT[0]), web(), m.service("web")],
    "a soft spread with no room to even out": [
        general("ab"), m.pod("big", node="b1", cpu="3500m"), running(
            "web", ["a1"] * 4 + ["b1"], cpu="500m",
            topologySpreadConstraints=[m.spread(WEB, hard=False)])],
    "a node under repair, in a pool of one": batch_pool(
        1, labels={"pool": "db"}, taints=[m.taint("repair", "true")]),
    "only system pods rank higher": [
        general(), web(), m.service("web"), m.deployment("dns", **CRITICAL)],
    "the higher class never preempts": [
        general(), m.priority_class("urgent", 1000, preemptionPolicy="Never"), URGENT[1], web(),
        m.service("web")],
    "the higher class has its own pool": [
        POOLED, URGENT[0], web(), m.service("web"), m.deployment(
            "pay", priorityClassName="urgent", nodeSelector=IN_BATCH, tolerations=[FOR_BATCH])],
    "a taint that expires today": noted(batch_pool(), expires="2027-03-01"),
    "a note whose taint is gone": noted(general(), expires="2020-01-01"),
    "a pool that a cloud labelled": batch_pool(labels={"eks.amazonaws.com/nodegroup": "batch"}),
    "a pool with both keys": batch_pool(labels=IN_BATCH | {"workload": "batch"}),
}  # fmt: skip
