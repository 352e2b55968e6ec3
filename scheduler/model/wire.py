"""The JSON of Kubernetes objects, cut down to the fields that scheduling reads.

Whatever is not declared here is skipped by the decoder and never becomes a Python object.
"""

from datetime import datetime

import msgspec

Quantities = dict[str, str | int | float]


class Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """A part of an API object."""


class OwnerReference(Wire, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class GangAnnotations(Wire, frozen=True):
    """The annotations by which other schedulers know a gang's pods. No others are decoded."""

    volcano: str = msgspec.field(default="", name="scheduling.k8s.io/group-name")
    kai: str = msgspec.field(default="", name="pod-group-name")
    group_size: str = msgspec.field(default="", name="leaderworkerset.sigs.k8s.io/size")


class ObjectMeta(Wire, frozen=True):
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
    metadata: ObjectMeta


class Expression(Wire, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Wire, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class PreferredSchedulingTerm(Wire, frozen=True):
    weight: int
    preference: NodeSelectorTerm = NodeSelectorTerm()


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredSchedulingTerm, ...] = msgspec.field(default=(), name=_PREFERRED)


class PodAffinityTerm(Wire, frozen=True):
    # matchLabelKeys and mismatchLabelKeys are absent: the API server merges them into the selector.
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class WeightedPodAffinityTerm(Wire, frozen=True):
    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Wire, frozen=True):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(default=(), name=_REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = msgspec.field(default=(), name=_PREFERRED)


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class TopologySpreadConstraint(Wire, frozen=True):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: tuple[str, ...] = ()


class Taint(Wire, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class ResourceRequirements(Wire, frozen=True):
    requests: Quantities = {}


class ContainerPort(Wire, frozen=True):
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = ""


class Container(Wire, frozen=True):
    name: str = ""
    image: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str | None = None

    @property
    def is_sidecar(self) -> bool:
        """Meaningful for an init container only."""
        return self.restart_policy == "Always"


class Named(Wire, frozen=True):
    name: str = ""


class DiskById(Wire, frozen=True):
    volume_id: str = msgspec.field(default="", name="volumeID")


class AzureDisk(Wire, frozen=True):
    disk_uri: str = msgspec.field(default="", name="diskURI")


class GcePersistentDisk(Wire, frozen=True):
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
    iqn: str = ""
    read_only: bool = False


class Rbd(Wire, frozen=True):
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class ClaimSource(Wire, frozen=True):
    claim_name: str = ""


class Volume(CloudDisks, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    #: Only its presence matters.
    ephemeral: Wire | None = None
    iscsi: Iscsi | None = None
    rbd: Rbd | None = None


class PodSpec(Wire, frozen=True):
    scheduler_name: str = "default-scheduler"
    node_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = 30
    scheduling_gates: tuple[Named, ...] = ()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: Quantities = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    # Gang scheduling in API servers newer than 1.34. Only their presence matters.
    workload_ref: Named | None = None
    scheduling_group: Named | None = None


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: Quantities = {}


class PodCondition(Wire, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int = 0


class PodStatus(Wire, frozen=True):
    phase: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec
    status: PodStatus = PodStatus()


class PodOutlineSpec(Wire, frozen=True):
    scheduler_name: str = "default-scheduler"
    node_name: str = ""


class PodOutline(Object, frozen=True):
    """What is left of a pod whose spec cannot be read: enough to tell its owner so."""

    spec: PodOutlineSpec


class NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class ContainerImage(Wire, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(Wire, frozen=True):
    allocatable: Quantities = {}
    images: tuple[ContainerImage, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class LabelSetSpec(Wire, frozen=True):
    selector: dict[str, str] = {}


class SelectsByLabelSet(Object, frozen=True):
    """A Service or a ReplicationController."""

    spec: LabelSetSpec = LabelSetSpec()


class LabelSelectorSpec(Wire, frozen=True):
    selector: LabelSelector | None = None


class SelectsByLabelSelector(Object, frozen=True):
    """A ReplicaSet or a StatefulSet."""

    spec: LabelSelectorSpec = LabelSelectorSpec()


class BudgetStatus(Wire, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, str | None] = {}


class BudgetSpec(LabelSelectorSpec, frozen=True):
    unhealthy_pod_eviction_policy: str | None = None


class PodDisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
