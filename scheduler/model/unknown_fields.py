"""Finding the fields of a pod that no release of Kubernetes known to Berth has.

What such a field means cannot be told from its name. So every one counts, in those parts of a spec
where placement rules have been added before. Probes, environment, security contexts and the inside
of a volume's source are not looked into.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from scheduler.model.features import Features

#: By name, an object's fields. For one that is looked into, its own fields, or its items'.
Shape = dict[str, "Shape | None"]

#: How many are named. A message has to stay short.
_MOST = 8


def _shape(names: str, /, **nested: Shape) -> Shape:
    return {**dict.fromkeys(names.split()), **nested}


_EXPRESSION = _shape("key operator values")
_SELECTOR = _shape("matchLabels", matchExpressions=_EXPRESSION)
_NODE_TERM = _shape("", matchExpressions=_EXPRESSION, matchFields=_EXPRESSION)
_POD_TERM = _shape(
    "topologyKey namespaces matchLabelKeys mismatchLabelKeys",
    labelSelector=_SELECTOR,
    namespaceSelector=_SELECTOR,
)
_POD_AFFINITY = _shape(
    "",
    requiredDuringSchedulingIgnoredDuringExecution=_POD_TERM,
    preferredDuringSchedulingIgnoredDuringExecution=_shape("weight", podAffinityTerm=_POD_TERM),
)
_NODE_AFFINITY = _shape(
    "",
    requiredDuringSchedulingIgnoredDuringExecution=_shape("", nodeSelectorTerms=_NODE_TERM),
    preferredDuringSchedulingIgnoredDuringExecution=_shape("weight", preference=_NODE_TERM),
)
_RESOURCES = _shape("limits requests", claims=_shape("name request"))
_CONTAINER = _shape(
    "args command env envFrom image imagePullPolicy lifecycle livenessProbe name readinessProbe "
    "resizePolicy restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce "
    "terminationMessagePath terminationMessagePolicy tty volumeDevices workingDir",
    ports=_shape("containerPort hostIP hostPort name protocol"),
    resources=_RESOURCES,
    volumeMounts=_shape(
        "bindMountOptions mountPath mountPropagation name readOnly recursiveReadOnly subPath "
        "subPathExpr"
    ),
)
#: The fields of a PodSpec, through the newest known release.
POD_SPEC = _shape(
    "activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks "
    "ephemeralContainers evictionResponders hostAliases hostIPC hostNetwork hostPID hostUsers "
    "hostname hostnameOverride imagePullSecrets nodeName nodeSelector os overhead "
    "preemptionPolicy priority priorityClassName readinessGates restartPolicy runtimeClassName "
    "schedulerName schedulingGates schedulingGroup securityContext serviceAccount "
    "serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain "
    "terminationGracePeriodSeconds workloadRef",
    affinity=_shape(
        "", nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY
    ),
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resourceClaims=_shape("name resourceClaimName resourceClaimTemplateName"),
    resources=_RESOURCES,
    tolerations=_shape("effect key operator tolerationSeconds value"),
    topologySpreadConstraints=_shape(
        "matchLabelKeys maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy topologyKey "
        "whenUnsatisfiable",
        labelSelector=_SELECTOR,
    ),
    volumes=_shape(
        "awsElasticBlockStore azureDisk azureFile cephfs cinder configMap csi downwardAPI emptyDir "
        "ephemeral fc flexVolume flocker gcePersistentDisk gitRepo glusterfs hostPath image iscsi "
        "name nfs persistentVolumeClaim photonPersistentDisk portworxVolume projected quobyte rbd "
        "scaleIO secret storageos vsphereVolume"
    ),
)


class _Pod(msgspec.Struct):
    """A pod of which the whole spec is read."""

    spec: dict[str, Any]


_POD = msgspec.json.Decoder(_Pod)


class UnknownFields:
    """The search for unknown fields, which is off until an API server is newer than Berth knows."""

    def __init__(self) -> None:
        self.sought = False
        self._accepted: frozenset[str] = frozenset()

    def follow(self, features: Features) -> None:
        """Turn the search on or off, as a cluster's version demands."""
        self.sought, self._accepted = features.newer_than_known, features.accepted_fields

    def of(self, pod: bytes | msgspec.Raw) -> tuple[str, ...]:
        """Return the paths of a pod's unknown fields, less those that are accepted."""
        return tuple(sorted(unknown_paths(_POD.decode(pod).spec) - self._accepted)[:_MOST])


#: The search of this process. It is not passed around, so that a pod is the same record wherever
#: it is decoded.
UNKNOWN_FIELDS = UnknownFields()


def unknown_paths(spec: object) -> set[str]:
    """Return the paths of a pod spec's unknown fields, such as `spec.tolerations[].weight`."""
    return set(_paths(spec, POD_SPEC, "spec"))


def _paths(value: object, shape: Shape, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, shape, f"{path}[]")
    elif isinstance(value, dict):
        for name, inner in value.items():
            if name not in shape:
                if inner is not None:
                    yield f"{path}.{name}"
            elif nested := shape[name]:
                yield from _paths(inner, nested, f"{path}.{name}")
