"""What is particular to Kubeflow Trainer's TrainJob, which is the JobSet of its runtime."""

import shlex
from copy import deepcopy
from typing import NamedTuple

from scheduler.manifests.merging import patched
from scheduler.manifests.operators import job_set
from scheduler.manifests.operators.fields import Fields
from scheduler.manifests.operators.gangs import add_gang
from scheduler.manifests.operators.resource import Resource
from scheduler.manifests.operators.roles import Role
from scheduler.model.conventions import coscheduling, volcano
from scheduler.model.errors import UserError
from scheduler.model.field_path import quoted
from scheduler.model.syntax import is_object_name
from scheduler.snapshot.objects import Json

API = "trainer.kubeflow.org"
_KINDS = ("ClusterTrainingRuntime", "TrainingRuntime")
_STEP = f"{API}/trainjob-ancestor-step"
_NODE = "node"
_GANG_PLUGINS = {"coscheduling", "volcano"}


def apply_runtime(resource: Resource) -> None:
    """Put the runtime's spec, patched, in the TrainJob's under `runtime`. Raises `UserError`."""
    spec = resource.spec
    spec.refuse_set("podSpecOverrides", "Berth reads runtimePatches and podTemplateOverrides")
    runtime = deepcopy(_runtime_of(resource))
    for patch in spec.each("runtimePatches"):
        runtime = patched(runtime, patch.get("trainingRuntimeSpec", dict, {}))
    for override in spec.each("podTemplateOverrides"):
        pod = {key: override.get(key, dict, {}) for key in ("metadata", "spec")}
        jobs = [
            {"name": target.get("name", str), "template": {"spec": {"template": pod}}}
            for target in override.each("targetJobs")
        ]
        runtime = patched(runtime, {"template": {"spec": {"replicatedJobs": jobs}}})
    resource.spec = Fields(spec.values | {"runtime": runtime}, spec.path)


def _runtime_of(resource: Resource) -> Json:
    reference = resource.spec.at("runtimeRef")
    kind, name = reference.text("kind") or _KINDS[0], reference.get("name", str)
    if kind not in _KINDS or reference.text("apiGroup") not in ("", API):
        reference.refuse("kind", f"is neither {' nor '.join(_KINDS)} of {API}")
    if not is_object_name(name):
        reference.refuse("name", f"{quoted(name)} is not a valid name")
    if (found := resource.referents.find(API, kind, resource.namespace, name)) is None:
        scope = ["-n", resource.namespace] * (kind != _KINDS[0])
        command = shlex.join(["kubectl", *scope, "get", kind.lower(), name, "-o", "yaml"])
        raise UserError(
            f"spec.runtimeRef: the {kind} {name}, which describes its pods, is not in the files. "
            f"Give it with another -f; this prints the cluster's: {command}"
        )
    return Fields(found, f"{kind} {name}").get("spec", dict)


class _Sizing(NamedTuple):
    """What a TrainJob sets in one replicated job."""

    pods: int
    is_a_node: bool


def complete(resource: Resource) -> None:
    """Size the trainer's jobs, complete them as a JobSet's, and make the runtime's gang."""
    spec, runtime = resource.spec, resource.spec.at("runtime")
    for role in resource.roles:
        pods, is_a_node = _sizing(spec, role)
        if pods != role.pods or is_a_node:
            role.holder.at("template.spec").values.update(parallelism=pods, completions=pods)
            role.pods = pods
        for container in role.fields.each("containers") if is_a_node else ():
            if container.text("name") == _NODE and spec.has("trainer.resourcesPerNode"):
                wanted = deepcopy(spec.get("trainer.resourcesPerNode", dict))
                container.values["resources"] = patched(container.at("resources").values, wanted)
    own, policy = runtime.at("template.spec"), runtime.at("podGroupPolicy")
    runtime.refuse_scheduling()
    own.refuse_scheduling()
    for plugin in (key for key in policy.values if key not in _GANG_PLUGINS):
        policy.refuse(str(plugin)[:80], f"Berth reads {' and '.join(sorted(_GANG_PLUGINS))}")
    notes = runtime.strings("template.metadata.annotations") | spec.strings("annotations")
    suspended = {"suspend": spec.flag("suspend")}
    resource.annotations, resource.spec = notes, Fields(own.values | suspended, own.path)
    job_set.complete(resource)
    _add_gang(resource, policy)


def _sizing(spec: Fields, role: Role) -> _Sizing:
    policy = spec.at("runtime.mlPolicy")
    nodes = spec.count("trainer.numNodes", policy.count("numNodes", role.pods))
    is_trainer = role.holder.strings("template.metadata.labels").get(_STEP) == "trainer"
    if not policy.has("mpi"):
        return _Sizing(nodes if is_trainer else role.pods, is_trainer)
    launcher_is_a_node = policy.flag("mpi.runLauncherAsNode")
    if role.name == _NODE:
        return _Sizing(max(nodes - 1, 1) if launcher_is_a_node else nodes, is_a_node=True)
    return _Sizing(role.pods, is_trainer and launcher_is_a_node)


def _add_gang(resource: Resource, policy: Fields) -> None:
    terms: Json = {"minMember": sum(role.pods * role.copies for role in resource.roles)}
    if policy.has("coscheduling"):
        terms["scheduleTimeoutSeconds"] = policy.count("coscheduling.scheduleTimeoutSeconds", 60)
        add_gang(resource, coscheduling.API_VERSION, resource.name, terms, resource.roles)
    elif policy.has("volcano"):
        terms["networkTopology"] = policy.get("volcano.networkTopology", dict, {})
        terms["queue"] = resource.annotations.get("scheduling.volcano.sh/queue-name")
        add_gang(resource, volcano.API_VERSION, resource.name, terms, resource.roles)
