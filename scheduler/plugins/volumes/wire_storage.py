"""The JSON of storage objects, cut down as in `wire`."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from msgspec import field

from scheduler.model import wire
from scheduler.model.wire import Wire

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class Annotations(Wire, frozen=True):
    """The annotations on storage objects that scheduling reads."""

    selected_node: str | None = field(default=None, name=SELECTED_NODE)
    bound_by_controller: str | None = field(default=None, name=BOUND_BY_CONTROLLER)
    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")
    migrated_plugins: str = field(default="", name="storage.alpha.kubernetes.io/migrated-plugins")


class Owner(Wire, frozen=True):
    """A `meta/v1` OwnerReference."""

    uid: str = ""
    controller: bool | None = None


class Metadata(Wire, frozen=True):
    """A `meta/v1` ObjectMeta."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: Annotations = Annotations()
    owner_references: tuple[Owner, ...] = ()


class Object(Wire, frozen=True):
    """Any storage object."""

    metadata: Metadata


class Status(Wire, frozen=True):
    """The `status` of a claim or a volume."""

    phase: str = ""


class ClaimSpec(Wire, frozen=True):
    """A PersistentVolumeClaimSpec."""

    access_modes: frozenset[str] = frozenset()
    resources: wire.ResourceRequirements = wire.ResourceRequirements()
    selector: wire.LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    """A `v1` PersistentVolumeClaim."""

    spec: ClaimSpec = ClaimSpec()
    status: Status = Status()


class ClaimRef(Wire, frozen=True):
    """The `claimRef` of a volume."""

    namespace: str = ""
    name: str = ""
    #: Empty where a user set the volume aside for whichever claim has the name.
    uid: str = ""


class CsiSource(Wire, frozen=True):
    """A CSIPersistentVolumeSource."""

    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(Wire, frozen=True):
    """The `nodeAffinity` of a volume."""

    required: wire.NodeSelector | None = None


class VolumeSpec(wire.CloudDisks, frozen=True):
    """A PersistentVolumeSpec."""

    access_modes: frozenset[str] = frozenset()
    capacity: wire.Quantities = {}
    claim_ref: ClaimRef | None = None
    csi: CsiSource | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"


class PersistentVolume(Object, frozen=True):
    """A `v1` PersistentVolume."""

    spec: VolumeSpec = VolumeSpec()
    status: Status = Status()


class TopologyRequirement(Wire, frozen=True):
    """A TopologySelectorLabelRequirement."""

    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Wire, frozen=True):
    """A TopologySelectorTerm."""

    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True):
    """A `storage/v1` StorageClass."""

    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class Allocatable(Wire, frozen=True):
    """How many volumes a driver can attach to a node."""

    count: int | None = None


class NodeDriver(Wire, frozen=True):
    """A CSINodeDriver."""

    name: str
    allocatable: Allocatable = Allocatable()


class CSINodeSpec(Wire, frozen=True):
    """The `spec` of a CSINode."""

    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(Object, frozen=True):
    """A `storage/v1` CSINode."""

    spec: CSINodeSpec = CSINodeSpec()


class CSIDriverSpec(Wire, frozen=True):
    """The `spec` of a CSIDriver."""

    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(Object, frozen=True):
    """A `storage/v1` CSIDriver."""

    spec: CSIDriverSpec = CSIDriverSpec()


class CSIStorageCapacity(Object, frozen=True):
    """A `storage/v1` CSIStorageCapacity."""

    storage_class_name: str = ""
    node_topology: wire.LabelSelector | None = None
    capacity: str | int | float | None = None
    maximum_volume_size: str | int | float | None = None


class AttachmentSource(Wire, frozen=True):
    """A VolumeAttachmentSource."""

    persistent_volume_name: str = ""


class AttachmentSpec(Wire, frozen=True):
    """A VolumeAttachmentSpec."""

    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Object, frozen=True):
    """A `storage/v1` VolumeAttachment."""

    spec: AttachmentSpec = AttachmentSpec()
