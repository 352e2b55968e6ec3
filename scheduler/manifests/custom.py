"""Telling custom resources from built-in kinds, and which of them look as if they make pods."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from scheduler.snapshot.objects import Json, Ref
from scheduler.snapshot.values import dig, generated_name

#: Those of Kubernetes 1.34 with a dot in their name. Every custom resource's group has a dot.
_BUILT_IN_GROUPS = frozenset(
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "authentication"),
        *("authorization", "certificates", "coordination", "discovery", "events"),
        *("flowcontrol.apiserver", "internal.apiserver", "networking", "node"),
        *("rbac.authorization", "resource", "scheduling", "storage", "storagemigration"),
    )
)
#: Their replicas, images and resources are those of something other than pods of their own.
_WITHOUT_PODS = re.compile(
    r"""
    # Policies and schemas, which quote other objects.
    .*\.(kyverno\.io|gatekeeper\.sh|apiextensions\.k8s\.io)
    | \w*AdmissionPolicy\w*\.policies\.kubewarden\.io
    # Machines.
    | .*\.(karpenter\.sh|karpenter\.k8s\.aws|cluster\.x-k8s\.io|machine\.openshift\.io)
    # Copies of data.
    | KafkaTopic\..* | .*\.jetstream\.nats\.io
    # Settings for other pods.
    | (Cluster)?TrainingRuntime\.trainer\.kubeflow\.org
    | (Cluster)?Issuer\.cert-manager\.io | Instrumentation\.opentelemetry\.io
    | .*\.(image\.toolkit\.fluxcd\.io|kueue\.x-k8s\.io|scheduling\.volcano\.sh)
    """,
    re.VERBOSE,
)
#: These make pods even with none of the usual fields, from defaults or from another object.
_WITH_PODS = re.compile(
    r"\w*Job|(Cron)?Workflow|PipelineRun|TaskRun|InferenceService|RabbitmqCluster"
    r"|Prometheus(Agent)?|Alertmanager|ThanosRuler|OpenTelemetryCollector|VirtualMachine\w*"
    r"|\w+Deployment|\w*SparkApplication"
)
_POD_COUNT = re.compile(
    r"\w*([rR]eplicas|[rR]eplicaCount|[iI]nstances)|numNodes|nodeCount|count|members|servers|workers"
    r"|size|clusterSize"
)
_RESOURCES = re.compile(r"resource|\w*[rR]esources\w*")
_POD_TEMPLATE = re.compile(r"\w*[pP]od(Template|Spec)\w*")
#: Arbitrary, and deeper than any operator keeps a pod template.
_DEPTH = 12
_NAMING = ("namespace", "name", "generateName")


class ResourceRef(NamedTuple):
    """The name of an object whose kind Berth does not read, which is mostly a custom resource."""

    api_version: str
    kind: str
    #: Empty if the file gives none. Only the cluster knows whether the kind has namespaces.
    namespace: str
    name: str

    @classmethod
    def of(cls, document: Json, where: str = "") -> Self:
        """Return an object's name. `where` locates it, and tells apart equal `generateName`s."""

        def given(field: str) -> str:
            value = dig(document, "metadata", field)
            return value if type(value) is str else ""

        version, kind, namespace, name, prefix = (
            text[:253].encode(errors="replace").decode()
            for text in (document["apiVersion"], document["kind"], *map(given, _NAMING))
        )
        return cls(version, kind, namespace, name or (prefix and generated_name(prefix, where)))

    @property
    def group(self) -> str:
        """The API group, which is empty for the core one."""
        return self.api_version.rpartition("/")[0]

    @property
    def full_kind(self) -> str:
        """The kind as kubectl takes it: KIND.GROUP."""
        return f"{self.kind}.{self.group}".rstrip(".")

    @property
    def is_custom(self) -> bool:
        """Whether its group is not one of Kubernetes' own."""
        return "." in self.group and self.group not in _BUILT_IN_GROUPS

    def is_of(self, kind: str) -> bool:
        """Return whether `kind`, as KIND or KIND.GROUP in any case, is this object's."""
        return kind.lower() in (self.kind.lower(), self.full_kind.lower())

    def as_json(self) -> Json:
        """Return the keys that name it in `-o json`."""
        version, kind, namespace, name = self
        return {"apiVersion": version, "kind": kind, "namespace": namespace or None, "name": name}

    def __str__(self) -> str:
        kind = kind_in_words(self.api_version, self.kind)
        return f"{kind} {self.namespace}{'/' if self.namespace else ''}{self.name}".rstrip()


def kind_in_words(api_version: str, kind: str) -> str:
    """Return what messages call a kind, so that Volcano's Job is not taken for Kubernetes' own."""
    is_volcanos = kind == "Job" and api_version.startswith("batch.volcano.sh/")
    return "Volcano Job" if is_volcanos else kind


def seems_to_make_pods(document: Json) -> bool:
    """Return whether it has a pod template, an image, replicas, or requests or limits."""
    resource, spec = ResourceRef.of(document), document.get("spec")
    if _WITHOUT_PODS.fullmatch(resource.full_kind):
        return False
    if not resource.is_custom:
        return type(dig(spec, "template", "spec", "containers")) is list
    # An autoscaler's replicas and resources are those of the workload that it points at.
    if dig(spec, "scaleTargetRef") or dig(spec, "targetRef"):
        return bool(dig(spec, "template", "spec", "containers"))
    body = {key: value for key, value in document.items() if key not in ("metadata", "status")}
    return bool(_WITH_PODS.fullmatch(resource.kind)) or _describes_pods(body, _DEPTH)


def _describes_pods(value: Any, depth: int) -> bool:
    if type(value) is dict:
        if any(_is_about_pods(key, item) for key, item in value.items()):
            return True
        value = list(value.values())
    return depth > 0 and type(value) is list and any(_describes_pods(v, depth - 1) for v in value)


def _is_about_pods(field: str, value: Any) -> bool:
    if type(value) is int:
        return bool(_POD_COUNT.fullmatch(field[:80]))
    if type(value) is dict and _RESOURCES.fullmatch(field[:80]):
        sides = (value.get(side) for side in ("requests", "limits"))
        # A volume's claim has requests too.
        stated = any(type(side) is dict and side.keys() - {"storage"} for side in sides)
        return stated or "cpu" in value or "memory" in value
    if type(value) is dict:
        return bool(_POD_TEMPLATE.fullmatch(field[:80])) or (
            field == "image" and "repository" in value
        )
    if field == "containers":
        return type(value) is list and any(type(each) is dict for each in value)
    return field == "image" and type(value) is str


@dataclass
class Remarks:
    """What there is to say about files, besides the objects that were read from them."""

    #: A sentence each, on what was read but may not be what its author meant.
    warnings: list[str] = field(default_factory=list)
    #: The custom resources that were passed over, each with whether it looks as if it makes pods.
    not_judged: dict[ResourceRef, bool] = field(default_factory=dict)
    #: For those of them whose kind Berth can judge, why it could not.
    reasons: dict[ResourceRef, str] = field(default_factory=dict)
    #: The other custom resources, each with the built-in objects that stand for it.
    judged_as: dict[ResourceRef, list[Ref]] = field(default_factory=dict)
    #: For those, a sentence for each thing that was assumed of the operator's flags.
    assumed: dict[ResourceRef, list[str]] = field(default_factory=dict)
    #: For those, why the operator and the scheduler would wait for each other for ever, or "".
    deadlocks: dict[ResourceRef, str] = field(default_factory=dict)
    #: The named objects of kinds that Berth does not read, of which a plugin may watch some.
    others: list[Json] = field(default_factory=list)
