"""What is particular to a JobSet: its Jobs, their order, and their exclusive domains."""

from collections.abc import Iterator
from copy import deepcopy

from scheduler.manifests.operators.fields import CannotJudgeError
from scheduler.manifests.operators.resource import Resource, Workload, key_of
from scheduler.manifests.operators.roles import Wait
from scheduler.model.conventions.job_set import EXCLUSIVE, NAME, REPLICATED_JOB
from scheduler.snapshot.objects import Json

_JOB_KEY, _JOB_INDEX = "jobset.sigs.k8s.io/job-key", "jobset.sigs.k8s.io/job-index"
_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


def complete(resource: Resource) -> None:
    """Give each replicated job what all its Jobs have."""
    spec = resource.spec
    spec.refuse_set("volumeClaimPolicies", "the operator makes the claims")
    in_order = spec.text("startupPolicy.startupPolicyOrder") == "InOrder"
    for index, role in enumerate(resource.roles):
        role.holder.get("name", str)
        role.pods = min(role.pods, role.holder.count("template.spec.completions", role.pods))
        role.suspended = spec.flag("suspend")
        role.labels.update({NAME: resource.name, REPLICATED_JOB: role.name})
        role.default("restartPolicy", "OnFailure")
        notes = resource.annotations | role.holder.strings("template.metadata.annotations")
        if notes.get(_NODE_SELECTOR):
            raise CannotJudgeError(f"with {_NODE_SELECTOR}, a script has to label the nodes")
        if topology_key := notes.get(EXCLUSIVE):
            role.annotations[EXCLUSIVE] = topology_key
            role.keep_exclusive(topology_key, _JOB_KEY, NAME, namespaceSelector={})
        if names := [each.text("name") for each in role.holder.each("dependsOn")]:
            role.wait = Wait(names, "dependsOn")
        elif in_order and index:
            role.wait = Wait([resource.roles[index - 1].name], "startupPolicyOrder: InOrder")


def jobs(resource: Resource) -> Iterator[Workload]:
    """Yield the Jobs of each replicated job."""
    for role in resource.roles:
        own = role.holder.get("template.spec", dict)
        for index in range(role.copies):
            name = f"{resource.name}-{role.name}-{index}"
            spec: Json = deepcopy(own | {"template": role.template, "suspend": role.suspended})
            identity = {_JOB_INDEX: str(index), _JOB_KEY: key_of(resource.namespace, name)}
            spec["template"]["metadata"]["labels"] |= identity
            spec["completionMode"] = spec.get("completionMode") or "Indexed"
            yield Workload("Job", name, spec)
