"""What is particular to the jobs of Kubeflow's training-operator and MPI operator."""

from scheduler.manifests.operators.gangs import GangChoice, add_gang, choose_gang
from scheduler.manifests.operators.resource import Resource
from scheduler.manifests.operators.roles import Wait
from scheduler.model.conventions import volcano
from scheduler.model.words import counted
from scheduler.snapshot.objects import Json

_PREFIX = "training.kubeflow.org"
_POLICY = "runPolicy.schedulingPolicy"
_AFTER_WORKERS = "launcherCreationPolicy: WaitForWorkersReady"


def complete(port_name: str, port: int, resource: Resource) -> None:
    """Complete a job of training-operator, whose pods get this port."""
    _label(resource)
    for role in resource.roles:
        role.add_port(port_name, port)
        if role.name == "worker":
            role.pods = max(role.pods, resource.spec.count("elasticPolicy.minReplicas", 0))
    if choice := _choose(resource):
        _add_gang(resource, choice, "--gang-scheduler-name")


def complete_mpi(resource: Resource) -> None:
    """Complete an MPIJob."""
    _label(resource)
    late = resource.spec.text("launcherCreationPolicy") == "WaitForWorkersReady"
    for role in resource.roles:
        role.labels[f"{_PREFIX}/job-role"] = role.name
        if role.name == "worker":
            role.pods = role.holder.count("replicas", 0)
        elif role.name == "launcher" and late:
            role.wait = Wait(["worker"], _AFTER_WORKERS, every_pod=True)
    if (choice := _choose(resource)) and late and not choice.shown:
        resource.assumed.append(
            "Its pods are judged one by one. With the operator's --gang-scheduling it would never "
            f"start, since that gang counts a launcher which has {_AFTER_WORKERS}."
        )
    elif choice:
        _add_gang(resource, choice, "--gang-scheduling")


def _label(resource: Resource) -> None:
    for role in resource.roles:
        role.labels.update(
            {f"{_PREFIX}/job-name": resource.name, f"{_PREFIX}/replica-type": role.name}
        )
        role.suspended = resource.spec.flag("runPolicy.suspend")


def _choose(resource: Resource) -> GangChoice | None:
    queue = resource.spec.text(f"{_POLICY}.queue")
    return choose_gang(resource, shows_volcano=bool(queue), shows_gang=resource.spec.has(_POLICY))


def _add_gang(resource: Resource, choice: GangChoice, flag: str) -> None:
    policy = resource.spec.at(_POLICY)
    minimum = policy.count("minAvailable", sum(role.pods for role in resource.roles))
    terms: Json = {"minMember": minimum, "minResources": policy.get("minResources", dict, {})}
    if choice.api_version == volcano.API_VERSION:
        terms |= {"queue": policy.text("queue"), "priorityClassName": policy.text("priorityClass")}
    else:
        terms["scheduleTimeoutSeconds"] = policy.count("scheduleTimeoutSeconds", 0)
    add_gang(resource, choice.api_version, resource.name, terms, resource.roles)
    for role in resource.roles:
        role.default("schedulerName", choice.scheduler)
        if choice.api_version == volcano.API_VERSION:
            role.annotations[volcano.TASK] = role.name
    resource.assumed.append(
        f"It is taken to be a gang of {counted(minimum, 'pod')}, as with the operator's "
        f"{flag}={choice.scheduler}."
    )
    if choice.api_version != volcano.API_VERSION:
        resource.assumed += (
            f"Its {_POLICY}.{field} then has no effect: only Volcano's PodGroup has such a field."
            for field in ("queue", "priorityClass")
            if policy.text(field)
        )
