"""The fields of Kubernetes' types, and which of them bear on scheduling.

`fields.json` is generated from an API server's OpenAPI document. A field's type is a scalar's
name, another type's name, `[]T` for a list, `{}T` for a map, or `|A|B` for a choice of words.
"""

from functools import cache
from pathlib import Path

import msgspec

from scheduler.manifests.label_keys import PREFERRED, REQUIRED
from scheduler.model.conventions import native, volcano
from scheduler.snapshot.objects import Json

TABLE = Path(__file__).with_name("fields.json")

#: What the OpenAPI document leaves to validation.
_AMENDMENTS = {
    "Container": {"restartPolicy": "|Always|Never|OnFailure"},
    "DeviceSubRequest": {"allocationMode": "|All|ExactCount"},
    "ExactDeviceRequest": {"allocationMode": "|All|ExactCount"},
    "LabelSelectorRequirement": {"operator": "|In|NotIn|Exists|DoesNotExist"},
}

#: What Kubernetes 1.35 to 1.37 add. A part that scheduling does not read is not looked into.
_LATER = {
    "CSIDriverSpec": {
        "preventPodSchedulingIfMissing": "boolean",
        "serviceAccountTokenInSecrets": "boolean",
    },
    "CSINode": {"status": "any"},
    "ClusterTrustBundleProjection": {"user": "int64"},
    "ConfigMapVolumeSource": {"defaultUser": "int64"},
    "Device": {"nodeAllocatableResources": "any"},
    "DeviceAttribute": dict.fromkeys(("bools", "ints", "strings", "versions"), "any"),
    "DeviceCounterConsumption": {"compatibilityGroups": "[]string"},
    "DeviceRequestAllocationResult": {"skipNodeOperations": "[]string"},
    "DeviceSubRequest": {"derivedAttributes": "any"},
    "DeviceTaint": {"effect": "|NoExecute|NoSchedule|None"},
    "DeviceTaintRule": {"status": "any"},
    "DownwardAPIVolumeFile": {"user": "int64"},
    "DownwardAPIVolumeSource": {"defaultUser": "int64"},
    "EmptyDirVolumeSource": {"mode": "int32"},
    "ExactDeviceRequest": {"derivedAttributes": "any"},
    "GRPCAction": {"mode": "string"},
    "HTTPGetAction": {"protocol": "string"},
    "JobSpec": {"scheduling": "JobScheduling"},
    "KeyToPath": {"user": "int64"},
    "NodeSpec": {"podPreemptionPolicy": "any"},
    "NodeStatus": {"declaredFeatures": "[]string"},
    "NodeSystemInfo": {"runningInUserNamespace": "boolean"},
    "PersistentVolumeClaimStatus": {"healthStatus": "any"},
    "PodCertificateProjection": {"user": "int64", "userAnnotations": "{}string"},
    "PodSpec": {
        "evictionResponders": "any",
        "schedulingGroup": "PodSchedulingGroup",
        "workloadRef": "any",
    },
    "PodStatus": {
        "allocatedResources": "{}quantity",
        "nodeAllocatableResourceClaimStatuses": "any",
        "resources": "ResourceRequirements",
        "volumeHealth": "any",
    },
    "ProjectedVolumeSource": {"defaultUser": "int64"},
    "ResourceHealth": {"message": "string"},
    "ResourceSliceSpec": {"partitionTypeAttribute": "string", "skipNodeOperations": "[]string"},
    "SecretVolumeSource": {"defaultUser": "int64"},
    "ServiceAccountTokenProjection": {"user": "int64"},
    "Toleration": {"operator": "|Equal|Exists|Gt|Lt"},
    "VolumeMount": {"bindMountOptions": "[]string"},
    "VolumeMountStatus": {"volumeStatus": "any"},
}

_OBJECT = {"apiVersion": "string", "kind": "string", "metadata": "ObjectMeta", "status": "any"}
#: By API version, the types of the other kinds that are called PodGroup.
_POD_GROUPS = {
    volcano.API_VERSION: "VolcanoPodGroup",
    native.API_VERSION: "NativePodGroup",
    native.OLDER_VERSION: "AlphaPodGroup",
}
_NATIVE_TERMS = {
    "disruptionMode": "DisruptionMode",
    "resourceClaims": "[]PodResourceClaim",
    "schedulingConstraints": "SchedulingConstraints",
    "schedulingPolicy": "SchedulingPolicy",
}
_NATIVE_SPEC = _NATIVE_TERMS | {"priority": "int32", "priorityClassName": "string"}

#: The document lacks custom resources, and Kubernetes' own gangs, which came after 1.34.
_GANG_TYPES: dict[str, dict[str, str]] = {
    **{name: _OBJECT | {"spec": f"{name}Spec"} for name in ("PodGroup", *_POD_GROUPS.values())},
    "PodGroupSpec": {
        "minMember": "int32",
        "minResources": "{}quantity",
        "scheduleTimeoutSeconds": "int32",
    },
    "VolcanoPodGroupSpec": {
        "minMember": "int32",
        "minResources": "{}quantity",
        "minTaskMember": "{}int32",
        "networkTopology": "NetworkTopology",
        "priorityClassName": "string",
        "queue": "string",
        "subGroupPolicy": "any",
    },
    "NetworkTopology": {
        "highestTierAllowed": "int32",
        "highestTierName": "string",
        "mode": "|hard|soft",
    },
    "NativePodGroupSpec": _NATIVE_SPEC
    | {
        "parentCompositePodGroupName": "string",
        "preemptionPolicy": "|Never|PreemptLowerPriority",
        "workloadRef": "any",
    },
    "AlphaPodGroupSpec": _NATIVE_SPEC
    | {"disruptionMode": "|Pod|PodGroup", "podGroupTemplateRef": "any"},
    "JobScheduling": _NATIVE_TERMS,
    "SchedulingPolicy": {"basic": "{}any", "gang": "GangPolicy"},
    "GangPolicy": {"minCount": "int32"},
    "SchedulingConstraints": {"topology": "[]TopologyConstraint"},
    "TopologyConstraint": {"key": "string"},
    "DisruptionMode": {"all": "{}any", "single": "{}any"},
    "PodSchedulingGroup": {"podGroupName": "string"},
}

#: Berth's own kind, as its CustomResourceDefinition has it.
_QUEUE_TYPES: dict[str, dict[str, str]] = {
    "Queue": _OBJECT | {"spec": "QueueSpec"},
    "QueueSpec": {
        "minRunSeconds": "int64",
        "namespaces": "[]string",
        "quotas": "[]QueueQuota",
        "weight": "int64",
    },
    "QueueQuota": {
        "guaranteed": "{}intOrString",
        "limit": "{}intOrString",
        "nodeSelector": "{}string",
    },
}

#: The fields without which a rule has no meaning.
NEEDED = {
    "CELDeviceSelector": ("expression",),
    "CSINodeDriver": ("name",),
    "Counter": ("value",),
    "CounterSet": ("name",),
    "Device": ("name",),
    "DeviceCapacity": ("value",),
    "DeviceCounterConsumption": ("counterSet",),
    "DeviceRequest": ("name",),
    "DeviceSelector": ("cel",),
    "DeviceSubRequest": ("name", "deviceClassName"),
    "DeviceTaint": ("key", "effect"),
    "DeviceTaintRule": ("spec",),
    "DeviceTaintRuleSpec": ("taint",),
    "ExactDeviceRequest": ("deviceClassName",),
    "LabelSelectorRequirement": ("key", "operator"),
    "LimitRangeItem": ("type",),
    "NodeSelectorRequirement": ("key", "operator"),
    "PersistentVolumeClaimVolumeSource": ("claimName",),
    "Pod": ("spec",),
    "PodAffinityTerm": ("topologyKey",),
    "PodCondition": ("type",),
    "PodResourceClaim": ("name",),
    "PodSchedulingGate": ("name",),
    "PreferredSchedulingTerm": ("weight",),
    "Queue": ("spec",),
    "QueueSpec": ("namespaces",),
    "ResourcePool": ("name",),
    "ResourceSlice": ("spec",),
    "ResourceSliceSpec": ("driver", "pool"),
    "Taint": ("key", "effect"),
    "TopologyConstraint": ("key",),
    "TopologySelectorLabelRequirement": ("key",),
    "TopologySpreadConstraint": ("maxSkew", "topologyKey", "whenUnsatisfiable"),
    "WeightedPodAffinityTerm": ("weight", "podAffinityTerm"),
}

#: Names that can only be meant for the scheduler, wherever they turn up.
PLACEMENT = frozenset(
    {
        *("nodeName", "nodeSelector", "schedulerName", "schedulingGates", "tolerations"),
        *("affinity", "nodeAffinity", "podAffinity", "podAntiAffinity", REQUIRED, PREFERRED),
        *("nodeSelectorTerms", "matchExpressions", "matchFields", "matchLabels", "labelSelector"),
        *("matchLabelKeys", "mismatchLabelKeys", "namespaceSelector", "topologyKey"),
        *("topologySpreadConstraints", "minDomains", "nodeAffinityPolicy", "nodeTaintsPolicy"),
        *("tolerationSeconds", "priorityClassName", "runtimeClassName", "hostNetwork", "hostPort"),
        *("resources", "requests", "limits", "labels", "replicas"),
        *("taints", "unschedulable", "allocatable"),
    }
)

#: Types of which every field counts.
RULES = frozenset(
    {
        *("Toleration", "Taint", "TopologySpreadConstraint", "PodAffinityTerm"),
        *("NodeSelectorRequirement", "LabelSelectorRequirement"),
        *("PreferredSchedulingTerm", "WeightedPodAffinityTerm", "QueueSpec", "QueueQuota"),
    }
)

#: Types that say nothing about placement. What lies in them is checked lightly or not at all.
UNREAD = frozenset(
    {
        *("EnvVar", "EnvFromSource", "Probe", "Lifecycle", "VolumeMount", "VolumeDevice"),
        *("SecurityContext", "PodSecurityContext", "PodDNSConfig", "EphemeralContainer"),
        *("ProjectedVolumeSource", "ConfigMapVolumeSource", "SecretVolumeSource"),
        *("DownwardAPIVolumeSource", "EmptyDirVolumeSource", "HostPathVolumeSource"),
        *("DeploymentStrategy", "DaemonSetUpdateStrategy", "StatefulSetUpdateStrategy"),
        *("PodFailurePolicy", "SuccessPolicy", "ServicePort", "NodeSystemInfo", "NodeCondition"),
    }
)


@cache
def types() -> dict[str, dict[str, str]]:
    """Return the fields of every type, each with its own type."""
    table = msgspec.json.decode(TABLE.read_bytes(), type=dict[str, dict[str, str]])
    for name, fields in (*_AMENDMENTS.items(), *_LATER.items()):
        table[name] |= fields
    return table | _GANG_TYPES | _QUEUE_TYPES


def type_of(document: Json) -> str:
    """Return the name of an object's type, which `types` lacks for a kind that is not checked."""
    kind: str = document["kind"]
    return _POD_GROUPS.get(document.get("apiVersion", ""), kind) if kind == "PodGroup" else kind
