"""A sound object of each kind that is read, using every rule that Berth checks."""

from testkit import conventions as c
from testkit import devices as d
from testkit import manifests as m
from testkit import queues as q
from testkit import volumes as v
from testkit.commands import cron_job, daemon_set

WEB = {"app": "web"}
_CLAIM = v.claim("data", selector={"matchLabels": WEB})["spec"]


def every_rule():
    """Keywords for a pod or workload."""
    amounts = {"cpu": "1", "memory": "1Gi"}
    ports = [{"containerPort": 80, "hostPort": 80}, {"containerPort": 81, "hostPort": 81}]
    selector = {"matchLabels": WEB, "matchExpressions": [m.expression("tier", "In", "a")]}
    keys = {"matchLabelKeys": ["rev"], "labelSelector": selector}
    term = keys | {
        "mismatchLabelKeys": ["team"],
        "namespaces": ["a"],
        "namespaceSelector": selector,
    }
    zone = m.expression(m.ZONE, "In", "a")
    affinity = m.node_affinity(zone, m.expression("cores", "Gt", "1"), preferred=[(1, zone)])
    terms = affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    terms["nodeSelectorTerms"].append({"matchFields": [m.expression("metadata.name", "In", "a")]})
    main = m.container(gpu=1, requests=amounts | {"hugepages-2Mi": "2Mi"}, ports=ports)
    return {
        "containers": [main, m.container("other")],
        "initContainers": [m.sidecar(cpu="1", ports=ports)],
        "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "4", "hugepages-2Mi": "2Mi"}},
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [m.toleration("a", "b", "NoExecute", 5), m.toleration("c")],
        "affinity": affinity | m.pod_affinity({}, **term) | m.pod_anti_affinity({}, weight=1),
        "topologySpreadConstraints": [m.spread({}, minDomains=2, **keys), m.spread(WEB, "rack")],
        "schedulingGates": [{"name": "a"}, {"name": "b"}],
        "volumes": v.mounts("data", v.ephemeral()),
    }


def workloads(**spec):
    """Each is named after its kind, and wants one pod on one node."""
    return [
        m.pod("pod", **spec),
        m.deployment("deployment", **spec),
        m.replica_set("replicaset", **spec),
        m.replication_controller("replicationcontroller", **spec),
        m.stateful_set("statefulset", **spec),
        daemon_set("daemonset", **spec),
        m.job("job", **spec),
        cron_job("cronjob", **spec),
    ]


def claiming_stateful_set():
    manifest = m.stateful_set("claiming")
    manifest["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": _CLAIM}]
    manifest["spec"]["ordinals"] = {"start": 1}
    return manifest


def others():
    """The kinds that make no pods."""

    def made(version, kind, namespace=None, **fields):
        metadata = {"name": kind.lower()} | ({"namespace": namespace} if namespace else {})
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}

    scheduling = {"nodeSelector": {"disk": "ssd"}, "tolerations": [m.toleration("a", "b")]}
    runtime = {"handler": "runc", "scheduling": scheduling, "overhead": {"podFixed": {"cpu": "1"}}}
    limits = [{"type": "Container", "default": {"cpu": "100m"}}, {"type": "Pod"}]
    return [
        m.node("node", gpu=1, taints=[m.taint("a", "b"), m.taint("c")]),
        m.namespace("namespace", WEB),
        m.service("service"),
        m.budget("budget", WEB, minAvailable="50%"),
        m.pod_group("podgroup", 1, resources={"cpu": "1"}, timeout=5),
        c.volcano_group("volcano", 2, minTaskMember={"a": 1}, networkTopology={"mode": "soft"}),
        c.native_group("native", 2, topology=c.RACK, whole=True),
        q.queue(
            "queue", quotas=[q.quota(1, 2, nodes={m.HOSTNAME: "a"})], weight=2, minRunSeconds=5
        ),
        m.priority_class("priorityclass", 5),
        v.claim("claim", selector={"matchLabels": WEB}),
        v.volume("volume", node="node"),
        v.storage_class(zones=["a"]),
        v.csi_node("node", 4),
        v.csi_driver(),
        v.capacity("capacity", "local", "1Gi", {m.ZONE: "a"}),
        v.attachment("volume", "node"),
        d.device_class(extended=m.GPU),
        d.gpu_slice("node", 1),
        d.taint_rule("rule", m.taint("a", "b"), pool="other"),
        d.claim("resourceclaim"),
        d.claim_template("template"),
        made("node.k8s.io/v1", "RuntimeClass", **runtime),
        made("v1", "LimitRange", "default", spec={"limits": limits}),
        made("v1", "ResourceQuota", "default", spec={"hard": {"pods": "100"}}),
        made("v1", "ServiceAccount", "default"),
        made("autoscaling/v2", "HorizontalPodAutoscaler", "default", spec={"maxReplicas": 2}),
        made("coordination.k8s.io/v1", "Lease", "default", spec={"holderIdentity": "a"}),
    ]
