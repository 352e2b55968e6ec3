"""The fields of Kubernetes' types, and which of them bear on scheduling.

`fields.json` is generated from an API server's OpenAPI document. A field's type is a scalar's
name, another type's name, `[]T` for a list, `{}T` for a map, or `|A|B` for a choice of words.
"""

from functools import cache
from pathlib import Path

import msgspec

from scheduler.manifests.label_keys import PREFERRED, REQUIRED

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
    "JobSpec": {"scheduling": "any"},
    "KeyToPath": {"user": "int64"},
    "NodeSpec": {"podPreemptionPolicy": "any"},
    "NodeStatus": {"declaredFeatures": "[]string"},
    "NodeSystemInfo": {"runningInUserNamespace": "boolean"},
    "PersistentVolumeClaimStatus": {"healthStatus": "any"},
    "PodCertificateProjection": {"user": "int64", "userAnnotations": "{}string"},
    "PodSpec": {"evictionResponders": "any", "schedulingGroup": "any", "workloadRef": "any"},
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

#: A custom resource is not in the document of a server that lacks its CRD.
_CUSTOM_TYPES = {
    "PodGroup": {
        "apiVersion": "string",
        "kind": "string",
        "metadata": "ObjectMeta",
        "spec": "PodGroupSpec",
        "status": "any",
    },
    "PodGroupSpec": {
        "minMember": "int32",
        "minResources": "{}quantity",
        "scheduleTimeoutSeconds": "int32",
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
    "ResourcePool": ("name",),
    "ResourceSlice": ("spec",),
    "ResourceSliceSpec": ("driver", "pool"),
    "Taint": ("key", "effect"),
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
        *("PreferredSchedulingTerm", "WeightedPodAffinityTerm"),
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
    return table | _CUSTOM_TYPES
