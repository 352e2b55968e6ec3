"""What is particular to a LeaderWorkerSet: its StatefulSets, and a gang for each group."""

from collections.abc import Iterator
from copy import deepcopy

from scheduler.manifests.operators.fields import CannotJudgeError
from scheduler.manifests.operators.gangs import add_gang, choose_gang
from scheduler.manifests.operators.resource import Resource, Workload, key_of
from scheduler.manifests.operators.roles import MAX_WORKLOADS, TOO_MANY, Role, Wait
from scheduler.model.conventions import volcano
from scheduler.model.conventions.leader_worker_set import EXCLUSIVE, GROUP_INDEX, NAME, WORKER_INDEX
from scheduler.snapshot.objects import Json, Ref
from scheduler.snapshot.values import dig

_PREFIX = NAME.partition("/")[0]
_GROUP_KEY, _SIZE = f"{_PREFIX}/group-key", f"{_PREFIX}/size"
_SUBGROUPS = f"{_PREFIX}/subgroup-exclusive-topology"
#: In the leaders' one template, it stands for each leader's own PodGroup. No object has this name.
_OWN_GROUP = "(the leader's name)"


def complete(resource: Resource) -> None:
    """Make the two roles those of one group, which is the first."""
    leader, worker = resource.roles
    if not (size := worker.pods):
        worker.holder.refuse("size", "must be at least 1")
    if resource.annotations.get(_SUBGROUPS):
        raise CannotJudgeError(f"Berth does not work out the subgroups of {_SUBGROUPS}")
    worker.pods = size - 1
    for role in resource.roles:
        role.labels.update({NAME: resource.name, GROUP_INDEX: "0"})
        role.annotations[_SIZE] = str(size)
        if topology_key := resource.annotations.get(EXCLUSIVE):
            role.annotations[EXCLUSIVE] = topology_key
            role.keep_exclusive(topology_key, _GROUP_KEY, NAME)
    if resource.spec.text("startupPolicy") == "LeaderReady":
        worker.wait = Wait([leader.name], "startupPolicy: LeaderReady")
    _add_gangs(resource, 1 if worker.wait else size)


def _add_gangs(resource: Resource, minimum: int) -> None:
    # An update replaces whole groups, which the StatefulSets alone do not.
    if resource.surroundings.cluster.get(Ref("StatefulSet", resource.namespace, resource.name)):
        return
    if not choose_gang(resource, shows_volcano=False):
        return
    if (replicas := resource.spec.count("replicas", 1)) > MAX_WORKLOADS:
        raise CannotJudgeError(TOO_MANY)
    for index in range(replicas):
        name, members = f"{resource.name}-{index}", () if index else resource.roles
        add_gang(resource, volcano.API_VERSION, name, {"minMember": minimum}, members)
    for role in resource.roles:
        role.default("schedulerName", volcano.SCHEDULER_NAME)
    resource.assumed.append(
        f"Each group is taken to be a gang of {minimum:,}, as with the operator's "
        "schedulerProvider: volcano."
    )


def stateful_sets(resource: Resource) -> Iterator[Workload]:
    """Yield the StatefulSet of the leaders, and one for the workers of each group."""
    leader, *workers = resource.roles
    replicas = resource.spec.count("replicas", 1)
    del leader.labels[GROUP_INDEX]
    spec = _stateful_set(resource, leader, replicas, {WORKER_INDEX: "0"}, _OWN_GROUP)
    yield Workload("StatefulSet", resource.name, spec)
    for worker in (worker for worker in workers if worker.pods):
        for index in range(replicas):
            name = f"{resource.name}-{index}"
            identity = _group_labels(resource.namespace, name, index)
            spec = _stateful_set(resource, worker, worker.pods, identity, name)
            yield Workload("StatefulSet", name, spec | {"ordinals": {"start": 1}})


def _stateful_set(resource: Resource, role: Role, pods: int, identity: Json, gang: str) -> Json:
    identity, template = identity | {NAME: resource.name}, deepcopy(role.template)
    template["metadata"]["labels"] |= identity
    if resource.pod_groups:
        template["metadata"]["annotations"][volcano.GROUP_ANNOTATION] = gang
    return {
        "replicas": pods,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": identity},
        "template": template,
        "volumeClaimTemplates": deepcopy(role.holder.get("volumeClaimTemplates", list, [])),
    }


def admit(pod: Json, ordinal: int) -> None:
    """Add to a StatefulSet's pod what LeaderWorkerSet's webhook would, if it is one of those."""
    metadata = pod["metadata"]
    labels = metadata["labels"]
    if labels.get(WORKER_INDEX) == "0":
        labels |= _group_labels(metadata["namespace"], metadata["name"], ordinal)
        if dig(metadata, "annotations", volcano.GROUP_ANNOTATION) == _OWN_GROUP:
            metadata["annotations"][volcano.GROUP_ANNOTATION] = metadata["name"]
    elif _GROUP_KEY in labels:
        labels[WORKER_INDEX] = str(ordinal)


def _group_labels(namespace: str, leader: str, index: int) -> Json:
    return {GROUP_INDEX: str(index), _GROUP_KEY: key_of(namespace, leader)}
