"""The fields of Kubernetes' types, and which of them bear on scheduling.

`fields.json` is generated from an API server's OpenAPI document. A field's type is a scalar's
name, another type's name, `[]T` for a list, `{}T` for a map, or `|A|B` for a choice of words.
"""

from functools import cache
from pathlib import Path

import msgspec

from scheduler.manifests.label_keys import PREFERRED, REQUIRED

TABLE = Path(__file__).with_name("fields.json")

#: What the OpenAPI document leaves to validation, and fields of later versions that Berth reads.
_AMENDMENTS = {
    "Container": {"restartPolicy": "|Always|Never|OnFailure"},
    "LabelSelectorRequirement": {"operator": "|In|NotIn|Exists|DoesNotExist"},
    "PodSpec": {"workloadRef": "any", "schedulingGroup": "any"},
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
    "CSINodeDriver": ("name",),
    "LabelSelectorRequirement": ("key", "operator"),
    "LimitRangeItem": ("type",),
    "NodeSelectorRequirement": ("key", "operator"),
    "PersistentVolumeClaimVolumeSource": ("claimName",),
    "Pod": ("spec",),
    "PodAffinityTerm": ("topologyKey",),
    "PodCondition": ("type",),
    "PodSchedulingGate": ("name",),
    "PreferredSchedulingTerm": ("weight",),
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
    for name, fields in _AMENDMENTS.items():
        table[name] |= fields
    return table | _CUSTOM_TYPES
