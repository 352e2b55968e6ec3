"""What is particular to KubeRay's kinds: their counts, their sidecars and a RayJob's submitter."""

from copy import deepcopy

from scheduler.manifests.operators.fields import CannotJudgeError, Fields
from scheduler.manifests.operators.gangs import add_gang, choose_gang
from scheduler.manifests.operators.resource import Resource
from scheduler.manifests.operators.roles import Role, Wait, template_at
from scheduler.model.conventions import decoding, volcano
from scheduler.model.words import counted
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import stable_letters

_SCHEDULER, _QUEUE = "ray.io/scheduler-name", "volcano.sh/queue-name"
MODE = "volcano.sh/network-topology-mode"
TIER = "volcano.sh/network-topology-highest-tier-allowed"
_AUTOSCALER = {"limits": {"cpu": "500m", "memory": "512Mi"}}
_SUBMITTER = {
    "name": "ray-job-submitter",
    "image": "ray-job-submitter",
    "resources": {
        "requests": {"cpu": "500m", "memory": "200Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    },
}


def complete_cluster(resource: Resource) -> None:
    """Complete a RayCluster."""
    _complete(resource, resource.spec, resource.name, suspended=resource.spec.flag("suspend"))


def complete_service(resource: Resource) -> None:
    """Complete a RayService."""
    cluster = resource.spec.at("rayClusterConfig")
    _complete(resource, cluster, _cluster_name(resource), suspended=cluster.flag("suspend"))


def check_job(resource: Resource) -> None:
    """Give up on a RayJob that has no cluster of its own."""
    resource.spec.refuse_set("clusterSelector", "it runs on a RayCluster that is not its own")


def complete_job(resource: Resource) -> None:
    """Complete a RayJob. Its submitter is no part of the gang that the operator makes."""
    spec, suspended = resource.spec, resource.spec.flag("suspend")
    _complete(resource, spec.at("rayClusterSpec"), _cluster_name(resource), suspended=suspended)
    mode = spec.text("submissionMode")
    if mode == "SidecarMode":
        resource.roles[0].spec["containers"].append(deepcopy(_SUBMITTER))
    elif mode in ("", "K8sJobMode"):
        usual = {"submitterPodTemplate": {"spec": {"containers": [_SUBMITTER]}}}
        holder = spec if spec.has("submitterPodTemplate") else Fields(usual, spec.path)
        names = [role.name for role in resource.roles]
        wait = Wait(names, "submissionMode: K8sJobMode", every_pod=True)
        template = template_at(holder, "submitterPodTemplate")
        resource.roles.append(Role("submitter", spec, template, 1, suspended=suspended, wait=wait))


def _cluster_name(resource: Resource) -> str:
    return f"{resource.name}-{stable_letters(resource.name, 5)}"


def _complete(resource: Resource, cluster: Fields, name: str, *, suspended: bool) -> None:
    head, *workers = resource.roles
    scales, minimum = cluster.flag("enableInTreeAutoscaling"), 1
    _label(head, name, "head", "headgroup")
    head.suspended = suspended
    if scales:
        resources = deepcopy(cluster.get("autoscalerOptions.resources", dict, _AUTOSCALER))
        sidecar = {"name": "autoscaler", "image": "autoscaler", "resources": resources}
        head.spec["containers"].append(sidecar)
    for role in workers:
        group = role.holder
        _label(role, name, "worker", group.get("groupName", str))
        least, hosts = group.count("minReplicas", 0), group.count("numOfHosts", 1)
        wanted = max(role.pods, least)
        role.pods = min(wanted, group.count("maxReplicas", wanted)) * hosts
        role.name, role.suspended = f"{role.name}-worker", suspended or group.flag("suspend")
        if not group.flag("suspend"):
            minimum += least * hosts if scales else role.pods
    _add_gang(resource, minimum)


def _label(role: Role, cluster: str, node_type: str, group: str) -> None:
    own = {"cluster": cluster, "node-type": node_type, "group": group, "is-ray-node": "yes"}
    role.labels.update(role.holder.strings("labels") | {f"ray.io/{k}": v for k, v in own.items()})
    role.add_port("metrics", 8080)


def _add_gang(resource: Resource, minimum: int) -> None:
    labels = resource.labels
    if labels.get(_SCHEDULER, volcano.SCHEDULER_NAME) != volcano.SCHEDULER_NAME:
        resource.assumed.append(
            f"Berth makes no gang for its {_SCHEDULER}, so its pods are judged one by one."
        )
        return
    shown = not labels.keys().isdisjoint(
        (_SCHEDULER, _QUEUE, MODE, "ray.io/gang-scheduling-enabled")
    )
    if not (choice := choose_gang(resource, shows_volcano=shown)):
        return
    terms = {
        "minMember": minimum,
        "queue": labels.get(_QUEUE),
        "networkTopology": _topology(labels),
    }
    add_gang(resource, volcano.API_VERSION, f"ray-{resource.name}-pg", terms, resource.roles)
    for role in resource.roles:
        role.annotations[volcano.TASK] = role.labels["ray.io/group"]
        role.default("schedulerName", choice.scheduler)
        if priority_class := labels.get("ray.io/priority-class-name"):
            role.spec["priorityClassName"] = priority_class
    resource.assumed.append(
        f"It is taken to be a gang of {counted(minimum, 'pod')}, as with KubeRay's "
        "--batch-scheduler=volcano."
    )


def _topology(labels: dict[str, str]) -> Json:
    if MODE not in labels:
        return {}
    if TIER not in labels:
        return {"mode": labels[MODE]}
    if (tier := decoding.number(labels[TIER])) is None:
        raise CannotJudgeError(f"its label {TIER} is not a number")
    return {"mode": labels[MODE], "highestTierAllowed": tier}
