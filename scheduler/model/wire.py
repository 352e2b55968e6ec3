"""The JSON of Kubernetes objects, cut down to the fields that scheduling reads.

Whatever is not declared here is skipped by the decoder and never becomes a Python object.
"""

from datetime import datetime

import msgspec

Quantities = dict[str, str | int | float]


class Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """The base of structs that mirror the API's JSON, whose field names are in camel case."""


class OwnerReference(Wire, frozen=True):
    """A `meta/v1` OwnerReference."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


def _annotation(key: str) -> str:
    return msgspec.field(default="", name=key)


class GangAnnotations(Wire, frozen=True):
    """The annotations that bear on a pod's gang. No others are decoded."""

    volcano: str = _annotation("scheduling.k8s.io/group-name")
    volcano_minimum: str = _annotation("scheduling.volcano.sh/group-min-member")
    task: str = _annotation("volcano.sh/task-spec")
    kai: str = _annotation("pod-group-name")
    group_size: str = _annotation("leaderworkerset.sigs.k8s.io/size")
    exclusive_to_group: str = _annotation("leaderworkerset.sigs.k8s.io/exclusive-topology")
    exclusive_to_job: str = _annotation("alpha.jobset.sigs.k8s.io/exclusive-topology")
    by_node_selector: str | None = msgspec.field(
        default=None, name="alpha.jobset.sigs.k8s.io/node-selector"
    )
    required_topology: str = _annotation("kueue.x-k8s.io/podset-required-topology")
    preferred_topology: str = _annotation("kueue.x-k8s.io/podset-preferred-topology")
    slice_topology: str = _annotation("kueue.x-k8s.io/podset-slice-required-topology")
    pod_set_group: str = _annotation("kueue.x-k8s.io/podset-group-name")
    kueue_workload: str = _annotation("kueue.x-k8s.io/workload")


class ObjectMeta(Wire, frozen=True):
    """A `meta/v1` ObjectMeta."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: GangAnnotations | None = None
    owner_references: tuple[OwnerReference, ...] = ()


class Object(Wire, frozen=True):
    """Any API object, with only its metadata."""

    metadata: ObjectMeta


class Expression(Wire, frozen=True):
    """A LabelSelectorRequirement or a NodeSelectorRequirement."""

    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Wire, frozen=True):
    """A `meta/v1` LabelSelector."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Wire, frozen=True):
    """A `core/v1` NodeSelectorTerm."""

    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire, frozen=True):
    """A `core/v1` NodeSelector."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class PreferredSchedulingTerm(Wire, frozen=True):
    """A `core/v1` PreferredSchedulingTerm."""

    weight: int
    preference: NodeSelectorTerm = NodeSelectorTerm()


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Wire, frozen=True):
    """A `core/v1` NodeAffinity."""

    required: NodeSelector | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredSchedulingTerm, ...] = msgspec.field(default=(), name=_PREFERRED)


class PodAffinityTerm(Wire, frozen=True):
    """A `core/v1` PodAffinityTerm."""

    # matchLabelKeys and mismatchLabelKeys are absent: the API server merges them into the selector.
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class WeightedPodAffinityTerm(Wire, frozen=True):
    """A `core/v1` WeightedPodAffinityTerm."""

    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Wire, frozen=True):
    """A `core/v1` PodAffinity or PodAntiAffinity."""

    required: tuple[PodAffinityTerm, ...] = msgspec.field(default=(), name=_REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = msgspec.field(default=(), name=_PREFERRED)


class Affinity(Wire, frozen=True):
    """A `core/v1` Affinity."""

    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class TopologySpreadConstraint(Wire, frozen=True):
    """A `core/v1` TopologySpreadConstraint."""

    max_skew: int
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: tuple[str, ...] = ()


class Taint(Wire, frozen=True):
    """A `core/v1` Taint."""

    key: str
    effect: str
    value: str = ""


class Toleration(Wire, frozen=True):
    """A `core/v1` Toleration."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class ResourceRequirements(Wire, frozen=True):
    """A `core/v1` ResourceRequirements."""

    requests: Quantities = {}


class ContainerPort(Wire, frozen=True):
    """A `core/v1` ContainerPort."""

    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = ""


class VolumeMount(Wire, frozen=True, omit_defaults=True):
    """A `core/v1` VolumeMount."""

    bind_mount_options: tuple[str, ...] = ()


class RestartRule(Wire, frozen=True):
    """A `core/v1` ContainerRestartRule."""

    action: str = ""


class Mounting(Wire, frozen=True, omit_defaults=True):
    """A container of any kind, with only its mounts."""

    volume_mounts: tuple[VolumeMount, ...] = ()


class Container(Mounting, frozen=True):
    """A `core/v1` Container."""

    name: str = ""
    image: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str | None = None
    restart_policy_rules: tuple[RestartRule, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether it keeps running beside the others, given that it is an init container."""
        return self.restart_policy == "Always"


class Named(Wire, frozen=True):
    """Any part of an object of which only the name is read."""

    name: str = ""


class DiskById(Wire, frozen=True):
    """The volume source of an AWS EBS, Cinder or Portworx disk."""

    volume_id: str = msgspec.field(default="", name="volumeID")


class AzureDisk(Wire, frozen=True):
    """A `core/v1` AzureDiskVolumeSource."""

    disk_uri: str = msgspec.field(default="", name="diskURI")


class GcePersistentDisk(Wire, frozen=True):
    """A `core/v1` GCEPersistentDiskVolumeSource."""

    pd_name: str = ""
    read_only: bool = False


class CloudDisks(Wire, frozen=True):
    """The in-tree sources that a pod's volume and a PersistentVolume have in common."""

    aws_elastic_block_store: DiskById | None = None
    azure_disk: AzureDisk | None = None
    cinder: DiskById | None = None
    gce_persistent_disk: GcePersistentDisk | None = None
    portworx_volume: DiskById | None = None


class Iscsi(Wire, frozen=True):
    """A `core/v1` ISCSIVolumeSource."""

    iqn: str = ""
    read_only: bool = False


class Rbd(Wire, frozen=True):
    """A `core/v1` RBDVolumeSource."""

    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class ClaimSource(Wire, frozen=True):
    """A `core/v1` PersistentVolumeClaimVolumeSource."""

    claim_name: str = ""


class ImageSource(Wire, frozen=True):
    """A `core/v1` ImageVolumeSource."""

    reference: str = ""


class Volume(CloudDisks, frozen=True):
    """A `core/v1` Volume."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    #: Only its presence matters.
    ephemeral: Wire | None = None
    iscsi: Iscsi | None = None
    rbd: Rbd | None = None
    image: ImageSource | None = None


class PodResourceClaim(Wire, frozen=True):
    """A `core/v1` PodResourceClaim, or a PodResourceClaimStatus, which has no template."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Wire, frozen=True):
    """A `core/v1` PodSchedulingGroup, from 1.36."""

    pod_group_name: str | None = None


class MemberSpec(Wire, frozen=True):
    """The fields of a PodSpec that bear on its gang."""

    scheduling_group: SchedulingGroup | None = None
    priority: int = 0
    preemption_policy: str = ""


class PodSpec(MemberSpec, frozen=True):
    """A `core/v1` PodSpec."""

    scheduler_name: str = "default-scheduler"
    node_name: str = ""
    priority_class_name: str = ""
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = 30
    scheduling_gates: tuple[Named, ...] = ()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    ephemeral_containers: tuple[Mounting, ...] = ()
    host_network: bool = False
    host_users: bool | None = None
    resources: ResourceRequirements = ResourceRequirements()
    overhead: Quantities = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    #: The gangs of 1.35. Only its presence matters.
    workload_ref: Named | None = None


class ContainerStatus(Wire, frozen=True):
    """A `core/v1` ContainerStatus."""

    name: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: Quantities = {}


class PodCondition(Wire, frozen=True):
    """A `core/v1` PodCondition."""

    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int = 0


class RequestMapping(Wire, frozen=True):
    """A `core/v1` ContainerExtendedResourceRequest."""

    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedClaimStatus(Wire, frozen=True):
    """A `core/v1` PodExtendedResourceClaimStatus."""

    resource_claim_name: str = ""
    request_mappings: tuple[RequestMapping, ...] = ()


class PodStatus(Wire, frozen=True):
    """A `core/v1` PodStatus."""

    phase: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: ResourceRequirements | None = None
    allocated_resources: Quantities = {}
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim_status: ExtendedClaimStatus | None = None


class Pod(Object, frozen=True):
    """A `core/v1` Pod."""

    spec: PodSpec
    status: PodStatus = PodStatus()


class PodOutlineSpec(Wire, frozen=True):
    """The fields of a PodSpec that are read even if the rest cannot be."""

    scheduler_name: str = "default-scheduler"
    node_name: str = ""


class PodOutline(Object, frozen=True):
    """A Pod whose spec cannot be read, with just enough to tell its owner so."""

    spec: PodOutlineSpec


class NodeSpec(Wire, frozen=True):
    """A `core/v1` NodeSpec."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class ContainerImage(Wire, frozen=True):
    """A `core/v1` ContainerImage."""

    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(Wire, frozen=True):
    """A `core/v1` NodeStatus."""

    allocatable: Quantities = {}
    images: tuple[ContainerImage, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(Object, frozen=True):
    """A `core/v1` Node."""

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class LabelSetSpec(Wire, frozen=True):
    """The spec of a Service or a ReplicationController."""

    selector: dict[str, str] = {}


class SelectsByLabelSet(Object, frozen=True):
    """A Service or a ReplicationController."""

    spec: LabelSetSpec = LabelSetSpec()


class LabelSelectorSpec(Wire, frozen=True):
    """The spec of a ReplicaSet or a StatefulSet."""

    selector: LabelSelector | None = None


class SelectsByLabelSelector(Object, frozen=True):
    """A ReplicaSet or a StatefulSet."""

    spec: LabelSelectorSpec = LabelSelectorSpec()


class BudgetStatus(Wire, frozen=True):
    """A `policy/v1` PodDisruptionBudgetStatus."""

    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, str | None] = {}


class BudgetSpec(LabelSelectorSpec, frozen=True):
    """A `policy/v1` PodDisruptionBudgetSpec."""

    unhealthy_pod_eviction_policy: str | None = None


class PodDisruptionBudget(Object, frozen=True):
    """A `policy/v1` PodDisruptionBudget."""

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
