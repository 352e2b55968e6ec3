"""The built-in workloads that stand for the pods of an operator's custom resource.

Where the operator makes Jobs or StatefulSets, they are those. Where it makes pods itself, a Job
stands for the pods of each template, and has the resource's kind at the end of its name.
"""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from hashlib import sha1
from itertools import islice
from typing import Any, TypeVar

from scheduler.manifests.label_keys import REQUIRED
from scheduler.model.conventions.coscheduling import group_label
from scheduler.snapshot.objects import Json, Manifest
from scheduler.snapshot.values import dig, reference_to, stable_letters, stable_uid

_T = TypeVar("_T")
#: The kind, name and spec of each workload.
_Children = Iterator[tuple[str, str, Json]]

_JOB_SET = "jobset.sigs.k8s.io"
_LWS = "leaderworkerset.sigs.k8s.io"
_KUBEFLOW = "training.kubeflow.org"
#: Arbitrary. It bounds the copies that one short document can ask for.
_MAX_WORKLOADS = 10_000
_MAKING_WORKLOADS = ("JobSet", "LeaderWorkerSet")
_LONGEST_NAME = 63
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class _CannotJudgeError(Exception):
    """The resource is malformed, or asks for something that no workload can stand for."""


def workloads_of(document: Json) -> list[Json] | None:
    """Return unchecked workloads for an unchecked custom resource, which controls them.

    Return None if its kind is unknown, or if some of its pods cannot be told from it.
    """
    group = str(document.get("apiVersion")).rpartition("/")[0]
    if not (expand := _KINDS.get((group, str(document.get("kind"))))):
        return None
    try:
        metadata, spec = _field(document, "metadata", dict), _field(document, "spec", dict)
        children = list(islice(expand(metadata, spec), _MAX_WORKLOADS + 1))
        labels, notes = (_field(metadata, key, dict, {}) for key in ("labels", "annotations"))
    except (_CannotJudgeError, RecursionError):
        return None
    if document["kind"] not in _MAKING_WORKLOADS:
        # Or it could be taken for a real workload, or for that of a resource of another kind.
        suffix = f".{document['kind'].lower()}"
        room = _LONGEST_NAME - len(suffix)
        children = [(kind, name[:room].rstrip("-.") + suffix, own) for kind, name, own in children]
    if len({name for _, name, _ in children}) != len(children) or len(children) > _MAX_WORKLOADS:
        return None
    name, namespace = metadata["name"], metadata["namespace"]
    uid = metadata.get("uid") or stable_uid(f"{document['kind']}.{group}", namespace, name)
    owner = reference_to(document | {"metadata": {"name": name, "uid": uid}})
    return [
        {
            "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
            "kind": kind,
            "metadata": {
                "name": child,
                "namespace": namespace,
                # They say what manages the resource, and which findings are accepted.
                "labels": dict(labels),
                "annotations": {key: notes[key] for key in notes if key != LAST_APPLIED},
                "ownerReferences": [dict(owner)],
            },
            "spec": own,
        }
        for kind, child, own in children
    ]


def only_stands_in(workload: Manifest) -> bool:
    """Return whether no such object would exist, since the operator makes the pods itself."""
    above = workload.controller
    return bool(above and workload.name.endswith(f".{above.kind.lower()}"))


def leader_labels(pod: Json, ordinal: int) -> Json:
    """Return the labels that LeaderWorkerSet's webhook adds to a StatefulSet's pod, if any."""
    metadata = pod["metadata"]
    if dig(metadata, "labels", f"{_LWS}/worker-index") != "0":
        return {}
    return _group_labels(metadata["namespace"], metadata["name"], ordinal)


def _job_set(metadata: Json, spec: Json) -> _Children:
    _refuse_if(spec.get("volumeClaimPolicies"))
    in_order = dig(spec, "startupPolicy", "startupPolicyOrder") == "InOrder"
    earlier: list[Json] = []
    for entry in _field(spec, "replicatedJobs", list):
        role, job = _field(entry, "name", str), _field(entry, "template", dict)
        own = _field(job, "spec", dict)
        notes = _annotations(metadata) | _annotations(_field(job, "metadata", dict, {}))
        _refuse_if(notes.get(f"alpha.{_JOB_SET}/node-selector"))
        exclusive = notes.get(f"alpha.{_JOB_SET}/exclusive-topology")
        earlier.append(sample := _template(own))
        if in_order or entry.get("dependsOn"):
            _refuse_deadlock(earlier[:-1], sample)
        if exclusive and _count(own, "parallelism", 1) > 1:
            _refuse_deadlock([sample], sample)
        for index in range(_count(entry, "replicas", 1)):
            name = f"{metadata['name']}-{role}-{index}"
            labels = {
                f"{_JOB_SET}/jobset-name": metadata["name"],
                f"{_JOB_SET}/replicatedjob-name": role,
                f"{_JOB_SET}/job-index": str(index),
                f"{_JOB_SET}/job-key": _hash(metadata["namespace"], name),
            }
            template = _template(own, labels)
            _default(template["spec"], "restartPolicy", "OnFailure")
            if exclusive:
                _keep_exclusive(template, exclusive, f"{_JOB_SET}/job-key", namespaceSelector={})
            child = deepcopy(own) | {"template": template, "suspend": _flag(spec, "suspend")}
            _default(child, "completionMode", "Indexed")
            yield "Job", name, child


def _leader_worker_set(metadata: Json, spec: Json) -> _Children:
    name, group = metadata["name"], _field(spec, "leaderWorkerTemplate", dict)
    size, replicas = _count(group, "size", 1), _count(spec, "replicas", 1)
    notes = _annotations(metadata)
    _refuse_if(not size or notes.get(f"{_LWS}/subgroup-exclusive-topology"))
    exclusive = notes.get(f"{_LWS}/exclusive-topology")

    def stateful_set(field: str, pods: int, identity: Json) -> Json:
        identity = identity | {f"{_LWS}/name": name}
        template = _template(group, identity, field)
        template["metadata"]["annotations"][f"{_LWS}/size"] = str(size)
        if exclusive:
            _keep_exclusive(template, exclusive, f"{_LWS}/group-key")
        return {
            "replicas": pods,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": identity},
            "template": template,
            "volumeClaimTemplates": deepcopy(_field(group, "volumeClaimTemplates", list, [])),
        }

    field = "workerTemplate" if group.get("leaderTemplate") is None else "leaderTemplate"
    leaders = stateful_set(field, replicas, {f"{_LWS}/worker-index": "0"})
    yield "StatefulSet", name, leaders
    for index in range(replicas if size > 1 else 0):
        identity = _group_labels(metadata["namespace"], f"{name}-{index}", index)
        workers = stateful_set("workerTemplate", size - 1, identity)
        if exclusive or spec.get("startupPolicy") == "LeaderReady":
            _refuse_deadlock([leaders["template"]], workers["template"])
        yield "StatefulSet", f"{name}-{index}", workers | {"ordinals": {"start": 1}}


def _group_labels(namespace: str, leader: str, index: int) -> Json:
    return {f"{_LWS}/group-index": str(index), f"{_LWS}/group-key": _hash(namespace, leader)}


def _ray_cluster(metadata: Json, spec: Json, *sidecars: Json) -> _Children:
    name, suspended = metadata["name"], _flag(spec, "suspend")

    def template_of(group: Json, node_type: str, group_name: str) -> Json:
        labels = {"cluster": name, "node-type": node_type, "group": group_name}
        own = {f"ray.io/{key}": value for key, value in (labels | {"is-ray-node": "yes"}).items()}
        template = _template(group, _field(group, "labels", dict, {}) | own)
        _default_port(template, "metrics", 8080)
        return template

    head = template_of(_field(spec, "headGroupSpec", dict), "head", "headgroup")
    if _flag(spec, "enableInTreeAutoscaling"):
        options = _field(spec, "autoscalerOptions", dict, {})
        usual = {"limits": {"cpu": "500m", "memory": "512Mi"}}
        sidecars = *sidecars, _container("autoscaler", _field(options, "resources", dict, usual))
    head["spec"]["containers"] += sidecars
    yield _pods(f"{name}-head", head, 1, suspended)
    for group in _field(spec, "workerGroupSpecs", list, []):
        group_name = _field(group, "groupName", str)
        wanted = max(_count(group, "replicas", 0), _count(group, "minReplicas", 0))
        pods = min(wanted, _count(group, "maxReplicas", wanted)) * _count(group, "numOfHosts", 1)
        template = template_of(group, "worker", group_name)
        idle = suspended or _flag(group, "suspend")
        yield _pods(f"{name}-{group_name}-worker", template, pods, idle)


def _ray_job(metadata: Json, spec: Json) -> _Children:
    cluster, mode = _field(spec, "rayClusterSpec", dict), _field(spec, "submissionMode", str, "")
    _refuse_if(spec.get("clusterSelector"))
    suspended = _flag(spec, "suspend")
    usual = {
        "requests": {"cpu": "500m", "memory": "200Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    }
    submitter = _container("ray-job-submitter", usual)
    sidecars = [submitter] if mode == "SidecarMode" else []
    children = list(_ray_cluster(_generated(metadata), cluster | {"suspend": suspended}, *sidecars))
    yield from children
    if mode in ("", "K8sJobMode"):
        given = _field(spec, "submitterPodTemplate", dict, {"spec": {"containers": [submitter]}})
        template = _template({"template": given})
        _refuse_deadlock([own["template"] for _, _, own in children], template)
        yield _pods(metadata["name"], template, 1, suspended)


def _ray_service(metadata: Json, spec: Json) -> _Children:
    return _ray_cluster(_generated(metadata), _field(spec, "rayClusterConfig", dict))


def _generated(metadata: Json) -> Json:
    """Return the metadata of the RayCluster that a RayJob or a RayService makes."""
    return metadata | {"name": f"{metadata['name']}-{stable_letters(metadata['name'], 5)}"}


def _kubeflow(field: str, port: tuple[str, int] | None, metadata: Json, spec: Json) -> _Children:
    suspended = _flag(_field(spec, "runPolicy", dict, {}), "suspend")
    templates = {}
    for written, replica in _field(spec, field, dict).items():
        role = str(written).lower()
        labels = {f"{_KUBEFLOW}/job-name": metadata["name"], f"{_KUBEFLOW}/replica-type": role}
        if port:
            _default_port(template := _template(replica, labels), *port)
        else:
            template = _template(replica, labels | {f"{_KUBEFLOW}/job-role": role})
        templates[role] = template
        usual = 0 if (field, role) == ("mpiReplicaSpecs", "worker") else 1
        pods = _count(replica, "replicas", usual)
        if role == "worker":
            pods = max(pods, _count(_field(spec, "elasticPolicy", dict, {}), "minReplicas", 0))
        yield _pods(f"{metadata['name']}-{role}", template, pods, suspended)
    if spec.get("launcherCreationPolicy") == "WaitForWorkersReady" and "launcher" in templates:
        launcher = templates.pop("launcher")
        _refuse_deadlock(list(templates.values()), launcher)


def _volcano_job(metadata: Json, spec: Json) -> _Children:
    name, volumes = metadata["name"], _field(spec, "volumes", list, [])
    # A volume with no claim's name gets a claim that the controller makes.
    claims = dict.fromkeys(_field(volume, "volumeClaimName", str) for volume in volumes)
    earlier: list[Json] = []
    for index, task in enumerate(_field(spec, "tasks", list)):
        role = _field(task, "name", str, f"default{index}")
        template = _template(task, {"volcano.sh/job-name": name, "volcano.sh/task-spec": role})
        template["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = name
        pod = template["spec"]
        _default(pod, "schedulerName", _field(spec, "schedulerName", str, "volcano"))
        _default(pod, "priorityClassName", _field(spec, "priorityClassName", str, ""))
        pod["volumes"] = _field(pod, "volumes", list, []) + [
            {"name": f"volcano-claim-{number}", "persistentVolumeClaim": {"claimName": claim}}
            for number, claim in enumerate(claims)
        ]
        if task.get("dependsOn"):
            _refuse_deadlock(earlier, template)
        earlier.append(template)
        yield _pods(f"{name}-{role}", template, _count(task, "replicas", 0), False)


def _rollout(metadata: Json, spec: Json) -> _Children:
    strategy = _field(spec, "strategy", dict, {})
    canary, blue_green = (_field(strategy, key, dict, {}) for key in ("canary", "blueGreen"))
    apart = REQUIRED in _field(canary | blue_green, "antiAffinity", dict, {})
    _refuse_if(apart or spec.get("workloadRef"))
    # The label takes part in `matchLabelKeys`.
    revision = stable_letters(repr(spec.get("template")), 10)
    own: Json = {
        "selector": deepcopy(_field(spec, "selector", dict)),
        "template": _template(spec, {"rollouts-pod-template-hash": revision}),
    }
    if spec.get("replicas") is not None:
        own["replicas"] = _count(spec, "replicas", 1)
    limits = {key: canary[key] for key in ("maxSurge", "maxUnavailable") if key in canary}
    if "blueGreen" in strategy or canary.get("trafficRouting"):
        limits = {"maxSurge": "100%", "maxUnavailable": 0}
    yield "Deployment", metadata["name"], own | {"strategy": {"rollingUpdate": limits}}


_KINDS: dict[tuple[str, str], Callable[[Json, Json], _Children]] = {
    ("jobset.x-k8s.io", "JobSet"): _job_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _leader_worker_set,
    ("ray.io", "RayCluster"): _ray_cluster,
    ("ray.io", "RayJob"): _ray_job,
    ("ray.io", "RayService"): _ray_service,
    ("batch.volcano.sh", "Job"): _volcano_job,
    ("argoproj.io", "Rollout"): _rollout,
    **{
        ("kubeflow.org", kind): partial(_kubeflow, f"{prefix}ReplicaSpecs", port)
        for kind, prefix, port in (
            ("PyTorchJob", "pytorch", ("pytorchjob-port", 23456)),
            ("TFJob", "tf", ("tfjob-port", 2222)),
            ("XGBoostJob", "xgb", ("xgboostjob-port", 9999)),
            ("PaddleJob", "paddle", ("master", 36543)),
            ("JAXJob", "jax", ("jaxjob-port", 6666)),
            ("MPIJob", "mpi", None),
        )
    },
}


def _pods(name: str, template: Json, count: int, suspended: bool) -> tuple[str, str, Json]:
    """Return a Job that stands for pods which the operator makes itself."""
    if template["spec"].get("restartPolicy") != "OnFailure":
        template["spec"]["restartPolicy"] = "Never"
    spec = {"parallelism": count, "completions": count, "suspend": suspended, "template": template}
    return "Job", re.sub("[^a-z0-9.]", "-", name.lower()), spec


def _template(holder: Any, labels: Json | None = None, field: str = "template") -> Json:
    """Return a copy of a pod template, with the operator's labels."""
    template = deepcopy(_field(holder, field, dict))
    metadata, spec = _field(template, "metadata", dict, {}), _field(template, "spec", dict)
    _refuse_if(not _field(spec, "containers", list))
    own = _field(metadata, "labels", dict, {}) | (labels or {})
    return template | {"metadata": {"labels": own, "annotations": _annotations(metadata)}}


def _container(name: str, resources: Json) -> Json:
    return {"name": name, "image": name, "resources": deepcopy(resources)}


def _default_port(template: Json, name: str, number: int) -> None:
    """Add the operator's port where it is a host port, and so allows one pod a node."""
    containers = template["spec"]["containers"]
    ports = [port for each in containers for port in _field(each, "ports", list, [])]
    given = any(dig(p, "name") == name or dig(p, "containerPort") == number for p in ports)
    if template["spec"].get("hostNetwork") and not given:
        own = _field(containers[0], "ports", list, [])
        containers[0]["ports"] = [*own, {"name": name, "containerPort": number}]


def _keep_exclusive(template: Json, topology_key: str, label: str, **scope: Json) -> None:
    """Keep the pods that share a value of `label` in one domain, and other values out of it."""
    affinity = template["spec"]["affinity"] = _field(template["spec"], "affinity", dict, {})
    for kind, keys in (("podAffinity", "matchLabelKeys"), ("podAntiAffinity", "mismatchLabelKeys")):
        # The API server refuses a key that is in both the selector and the list of keys.
        name = "jobset-name" if label.startswith(_JOB_SET) else "name"
        labelled = {"key": f"{label.partition('/')[0]}/{name}", "operator": "Exists"}
        selector = {"matchExpressions": [labelled]}
        term = {"topologyKey": topology_key, "labelSelector": selector, keys: [label], **scope}
        rules = _field(affinity, kind, dict, {})
        affinity[kind] = rules | {REQUIRED: [*_field(rules, REQUIRED, list, []), term]}


def _refuse_deadlock(first: list[Json], late: Json) -> None:
    """Give up on a gang with members that exist only once others of it run.

    Workloads make all their pods at once, so they would start a gang that the operator never does.
    """

    def gang_of(template: Json) -> object:
        labels = template["metadata"]["labels"]
        return labels.get(group_label(labels))

    _refuse_if((gang := gang_of(late)) and gang in map(gang_of, first))


def _hash(namespace: str, name: str) -> str:
    return sha1(f"{namespace}/{name}".encode(errors="replace"), usedforsecurity=False).hexdigest()


def _annotations(metadata: Json) -> Json:
    return _field(metadata, "annotations", dict, {})


def _default(holder: Json, key: str, value: str) -> None:
    if value and holder.get(key) in (None, ""):
        holder[key] = value


def _field(holder: Any, key: str, kind: type[_T], default: _T | None = None) -> _T:
    """Return a field of this type. With no default, it is required."""
    _refuse_if(type(holder) is not dict)
    value = default if holder.get(key) is None else holder[key]
    if type(value) is not kind:
        raise _CannotJudgeError
    return value


def _count(holder: Json, key: str, default: int) -> int:
    count = _field(holder, key, int, default)
    _refuse_if(not 0 <= count < 2**31)
    return count


def _flag(holder: Json, key: str) -> bool:
    return _field(holder, key, bool, False)


def _refuse_if(condition: object) -> None:
    if condition:
        raise _CannotJudgeError
