"""From an operator's resource to the objects that are judged in its place.

Where the operator makes Jobs or StatefulSets, they are those. Where it makes pods itself, a Job
stands for the pods of each template, and has the resource's kind at the end of its name.
"""

from itertools import islice
from typing import NamedTuple
from unicodedata import normalize

from scheduler.manifests.merging import LAST_APPLIED
from scheduler.manifests.operators.deadlocks import find_deadlock
from scheduler.manifests.operators.fields import CannotJudgeError, Fields
from scheduler.manifests.operators.resource import Referents, Resource, Surroundings, Workload
from scheduler.manifests.operators.roles import MAX_WORKLOADS, TOO_MANY, roles_at
from scheduler.manifests.operators.table import OPERATORS, Operator
from scheduler.model.plain import TOO_DEEP
from scheduler.snapshot.objects import Json, Manifest
from scheduler.snapshot.values import annotation, reference_to, stable_letters, stable_uid

_LONGEST_NAME, _HASH = 63, 5
_COMES_LAST = "berth/comes-last"


class StandIns(NamedTuple):
    """What stands for a custom resource."""

    #: Unchecked PodGroups and workloads, which the resource controls.
    objects: list[Json]
    #: A sentence for each thing that is assumed of its operator's flags.
    assumed: list[str]
    #: Why it would never start, if so. The workloads that are never created are left out.
    deadlock: str


def stand_ins(document: Json, surroundings: Surroundings, referents: Referents) -> StandIns | None:
    """Return what stands for an unchecked resource that has a name, or None for an unknown kind.

    Raises `CannotJudgeError` if its pods cannot be told, and `UserError` if a file is missing.
    """
    group, kind = str(document["apiVersion"]).rpartition("/")[0], document["kind"]
    if not (operator := OPERATORS.get((group, kind))):
        for meant in (known for api, known in OPERATORS if api == group):
            if _letters(meant) == _letters(kind):
                raise CannotJudgeError(f'{group} has no such kind, but it has "{meant}"')
        return None
    metadata = Fields(document["metadata"], "metadata")
    name, namespace = metadata.text("name"), metadata.text("namespace")
    labels, notes = metadata.strings("labels"), metadata.strings("annotations")
    spec = Fields(document.get("spec"), "spec")
    resource = Resource(kind, namespace, name, labels, notes, spec, surroundings, referents)
    try:
        workloads, deadlock = _expand(operator, resource)
    except RecursionError:
        raise CannotJudgeError(f"spec: {TOO_DEEP}") from None
    uid = metadata.values.get("uid") or stable_uid(f"{kind}.{group}", namespace, name)
    owner = reference_to(document | {"metadata": {"name": name, "uid": uid}})
    objects = [*resource.pod_groups, *(_object_of(each, kind) for each in workloads)]
    for each in objects:
        each["metadata"] |= {
            "namespace": namespace,
            # They say what manages the resource, and which findings are accepted.
            "labels": dict(labels),
            "annotations": {key: notes[key] for key in notes if key != LAST_APPLIED}
            | each["metadata"].get("annotations", {}),
            "ownerReferences": [dict(owner)],
        }
    if len({(each["kind"], each["metadata"]["name"]) for each in objects}) != len(objects):
        raise CannotJudgeError("two of its roles have one name")
    return StandIns(objects, resource.assumed, deadlock)


def _letters(kind: str) -> str:
    return "".join(filter(str.isalnum, normalize("NFKC", kind))).casefold()


def _expand(operator: Operator, resource: Resource) -> tuple[list[Workload], str]:
    resource.spec.refuse_scheduling()
    if operator.prepare:
        operator.prepare(resource)
    resource.roles = [role for paths in operator.paths for role in roles_at(resource.spec, paths)]
    if not resource.roles:
        resource.spec.refuse(operator.paths[0].holder.rstrip("[].*"), "is required")
    operator.complete(resource)
    if deadlock := find_deadlock(resource):
        never = set(deadlock.roles)
        resource.roles = [role for role in resource.roles if role not in never]
    workloads = list(islice(operator.workloads(resource), MAX_WORKLOADS + 1))
    if len(workloads) > MAX_WORKLOADS:
        raise CannotJudgeError(TOO_MANY)
    return workloads, deadlock.cause if deadlock else ""


def _object_of(workload: Workload, owner_kind: str) -> Json:
    name = workload.name
    if workload.stands_in:
        # Or it could be taken for a real workload, or for that of a resource of another kind.
        suffix = f".{owner_kind.lower()}"
        name = _shortened(name, _LONGEST_NAME - len(suffix)).rstrip("-.") + suffix
    api_version = "batch/v1" if workload.kind == "Job" else "apps/v1"
    header = {"apiVersion": api_version, "kind": workload.kind}
    notes = {_COMES_LAST: "true"} if workload.comes_last else {}
    return header | {"metadata": {"name": name, "annotations": notes}, "spec": workload.spec}


def _shortened(name: str, most: int) -> str:
    """Return the name with a hash for its middle, if it is too long. Its end names the role."""
    if len(name) <= most:
        return name
    kept = (most - _HASH) // 2
    return name[:kept] + stable_letters(name, _HASH) + name[-kept:]


def comes_last(workload: Manifest) -> bool:
    """Return whether its operator creates its pods only once all others of the resource run."""
    return only_stands_in(workload) and bool(annotation(workload, _COMES_LAST))


def only_stands_in(workload: Manifest) -> bool:
    """Return whether no such object would exist, since the operator makes the pods itself."""
    above = workload.controller
    return bool(above and workload.name.endswith(f".{above.kind.lower()}"))
