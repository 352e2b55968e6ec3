"""Terse builders of manifests, as plain dicts.

Keywords that a builder does not name go into the object's spec under the API's own spelling:
`pod("a", cpu="1", nodeSelector={"disk": "ssd"}, priority=10)`.
"""

import json

from scheduler.plugins.registry import KINDS, kind_key

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"
GROUP = "scheduling.x-k8s.io/pod-group"
IMAGE = "registry.k8s.io/pause:3.10"


def record(manifest):
    """Decode a manifest as the scheduler does, with a UID in place of the API server's."""
    metadata = manifest["metadata"]
    uid = f"{metadata.get('namespace', '')}/{metadata['name']}"
    stored = {**manifest, "metadata": {"uid": uid, **metadata}}
    return KINDS[kind_key(manifest["apiVersion"], manifest["kind"])].decode(
        json.dumps(stored).encode()
    )


def node(
    name, *, cpu="4", memory="16Gi", pods=110, gpu=None, allocatable=None, zone=None, labels=None,
    status=None, **spec,
):  # fmt: skip
    room = _quantities({"cpu": cpu, "memory": memory, "pods": pods, GPU: gpu}, allocatable)
    labels = without_nones({HOSTNAME: name, ZONE: zone, **(labels or {})})
    status = {"capacity": dict(room), "allocatable": room, **(status or {})}
    return build_manifest("v1", "Node", name, None, labels, spec=spec, status=status)


def container(
    name="main", *, cpu=None, memory=None, gpu=None, requests=None, image=IMAGE, **fields
):
    requests = _quantities({"cpu": cpu, "memory": memory, GPU: gpu}, requests)
    # The API server wants a limit equal to the request for what cannot be overcommitted.
    limits = {k: v for k, v in requests.items() if "/" in k or k.startswith("hugepages-")}
    resources = without_nones({"requests": requests or None, "limits": limits or None})
    return {"name": name, "image": image, "resources": resources, **fields}


def sidecar(name="sidecar", **fields):
    return container(name, restartPolicy="Always", **fields)


def pod_spec(
    *, cpu=None, memory=None, gpu=None, requests=None, image=IMAGE, node=None, scheduler="berth",
    **spec,
):  # fmt: skip
    main = container(cpu=cpu, memory=memory, gpu=gpu, requests=requests, image=image)
    return without_nones(
        {"schedulerName": scheduler, "nodeName": node, "containers": [main], **spec}
    )


def pod(name, *, namespace="default", labels=None, metadata=None, status=None, **spec):
    """A pod for Berth; with `node=`, one that is already bound. See `pod_spec`."""
    manifest = build_manifest(
        "v1", "Pod", name, namespace, labels, spec=pod_spec(**spec), status=status
    )
    manifest["metadata"].update(metadata or {})
    return manifest


def deployment(name, replicas=1, **template):
    """Its pods are labelled `app: NAME` unless `labels` is given. Other keywords are `pod`'s."""
    return _workload("Deployment", name, replicas, **template)


def replica_set(name, replicas=1, **template):
    return _workload("ReplicaSet", name, replicas, **template)


def stateful_set(name, replicas=1, **template):
    manifest = _workload("StatefulSet", name, replicas, **template)
    manifest["spec"]["serviceName"] = name  # Older kubectls insist on one.
    return manifest


def replication_controller(name, replicas=1, **template):
    manifest = _workload("ReplicationController", name, replicas, **template)
    manifest["spec"]["selector"] = manifest["spec"]["selector"]["matchLabels"]
    return {**manifest, "apiVersion": "v1"}


def job(name, completions=1, *, namespace="default", annotations=None, **spec):
    template = {
        "metadata": {"labels": {"app": name}, "annotations": annotations or {}},
        "spec": pod_spec(restartPolicy="Never", **spec),
    }
    spec = {"completions": completions, "parallelism": completions, "template": template}
    return build_manifest("batch/v1", "Job", name, namespace, spec=spec)


def service(name, selector=None, *, namespace="default"):
    selector = {"app": name} if selector is None else selector
    spec = {"selector": selector, "clusterIP": "None", "ports": [{"port": 80}]}
    return build_manifest("v1", "Service", name, namespace, spec=spec)


def namespace(name, labels=None):
    return build_manifest("v1", "Namespace", name, None, labels)


def priority_class(name, value, **fields):
    return build_manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def budget(name, labels, allowed=None, *, namespace="default", **spec):
    """A PodDisruptionBudget. `allowed` gives it the status that a controller would."""
    status = None if allowed is None else {"disruptionsAllowed": allowed}
    spec = {"selector": {"matchLabels": labels}, **spec}
    return build_manifest(
        "policy/v1", "PodDisruptionBudget", name, namespace, spec=spec, status=status
    )


def pod_group(name, min_member, *, resources=None, timeout=None, namespace="default"):
    """A PodGroup. Its members are the pods with `labels=member_of(name)`."""
    spec = {
        "minMember": min_member,
        "minResources": _quantities({}, resources) or None,
        "scheduleTimeoutSeconds": timeout,
    }
    version = "scheduling.x-k8s.io/v1alpha1"
    return build_manifest(version, "PodGroup", name, namespace, spec=without_nones(spec))


def member_of(group, min_member=None):
    """A gang member's labels. With `min_member`, it needs no PodGroup."""
    return _quantities({GROUP: group, "berth/min-member": min_member}, None)


def cluster_role(name, *rules):
    """Each rule is (API group, resources, verbs), as in `("", "pods nodes", "list watch")`."""
    rules = [{"apiGroups": [g], "resources": r.split(), "verbs": v.split()} for g, r, v in rules]
    return build_manifest("rbac.authorization.k8s.io/v1", "ClusterRole", name, rules=rules)


def cluster_role_binding(role, user):
    group = "rbac.authorization.k8s.io"
    return build_manifest(
        f"{group}/v1",
        "ClusterRoleBinding",
        f"{user}-{role}",
        roleRef={"apiGroup": group, "kind": "ClusterRole", "name": role},
        subjects=[{"apiGroup": group, "kind": "User", "name": user}],
    )


def listed(manifest, version="7"):
    """With a version, as an API server gives it. Advice prints no command without one."""
    return manifest | {"metadata": manifest["metadata"] | {"resourceVersion": version}}


def owned_by(owner):
    """Metadata that makes `owner` a pod's controller: `pod("a", metadata=owned_by(rs))`."""
    name = owner["metadata"]["name"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name}
    uid = owner["metadata"].get("uid", name)
    return {"ownerReferences": [{**reference, "uid": uid, "controller": True}]}


def taint(key, value=None, effect="NoSchedule"):
    return without_nones({"key": key, "value": value, "effect": effect})


def toleration(key=None, value=None, effect=None, seconds=None):
    """Without a value, it tolerates any."""
    operator = "Exists" if value is None else "Equal"
    fields = {"key": key, "operator": operator, "value": value, "effect": effect}
    return without_nones({**fields, "tolerationSeconds": seconds})


def expression(key, operator, *values):
    return without_nones({"key": key, "operator": operator, "values": list(values) or None})


def node_affinity(*required, preferred=()):
    """An `affinity`: all `required` expressions, and `preferred` (weight, expression) pairs."""
    terms = {"nodeSelectorTerms": [{"matchExpressions": list(required)}]} if required else None
    wishes = [{"weight": w, "preference": {"matchExpressions": [e]}} for w, e in preferred]
    return {"nodeAffinity": _rules(terms, wishes)}


def pod_affinity(labels, topology=HOSTNAME, *, weight=None, **term):
    """An `affinity` of one term: required, or with a weight preferred. Combine them with `|`."""
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": topology, **term}
    if weight is None:
        return {"podAffinity": _rules([term], None)}
    return {"podAffinity": _rules(None, [{"weight": weight, "podAffinityTerm": term}])}


def pod_anti_affinity(labels, topology=HOSTNAME, **term):
    return {"podAntiAffinity": pod_affinity(labels, topology, **term)["podAffinity"]}


def spread(labels, topology=ZONE, *, max_skew=1, hard=True, **fields):
    """One entry of `topologySpreadConstraints`."""
    return {
        "labelSelector": {"matchLabels": labels},
        "topologyKey": topology,
        "maxSkew": max_skew,
        "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
        **fields,
    }


def _workload(kind, name, replicas, *, namespace="default", labels=None, **spec):
    labels = labels or {"app": name}
    template = {"metadata": {"labels": dict(labels)}, "spec": pod_spec(**spec)}
    spec = {"replicas": replicas, "selector": {"matchLabels": dict(labels)}, "template": template}
    return build_manifest("apps/v1", kind, name, namespace, spec=spec)


def build_manifest(api_version, kind, name, namespace=None, labels=None, **fields):
    metadata = without_nones({"name": name, "namespace": namespace, "labels": labels})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **without_nones(fields)}


def _rules(required, preferred):
    return without_nones(
        {
            "requiredDuringSchedulingIgnoredDuringExecution": required,
            "preferredDuringSchedulingIgnoredDuringExecution": preferred or None,
        }
    )


def _quantities(named, others):
    return {key: str(value) for key, value in without_nones({**named, **(others or {})}).items()}


def without_nones(fields):
    return {key: value for key, value in fields.items() if value is not None}
