"""The JSON of storage objects, cut down as in `wire`."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from msgspec import field

from scheduler.model import wire
from scheduler.model.wire import Wire

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class Annotations(Wire, frozen=True):
    selected_node: str | None = field(default=None, name=SELECTED_NODE)
    bound_by_controller: str | None = field(default=None, name=BOUND_BY_CONTROLLER)
    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")
    migrated_plugins: str = field(default="", name="storage.alpha.kubernetes.io/migrated-plugins")


class Owner(Wire, frozen=True):
    uid: str = ""
    controller: bool | None = None


class Metadata(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: Annotations = Annotations()
    owner_references: tuple[Owner, ...] = ()


class Object(Wire, frozen=True):
    metadata: Metadata


class Status(Wire, frozen=True):
    phase: str = ""


class ClaimSpec(Wire, frozen=True):
    access_modes: frozenset[str] = frozenset()
    resources: wire.ResourceRequirements = wire.ResourceRequirements()
    selector: wire.LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: Status = Status()


class ClaimRef(Wire, frozen=True):
    namespace: str = ""
    name: str = ""
    #: Empty where a user set the volume aside for whichever claim has the name.
    uid: str = ""


class CsiSource(Wire, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(Wire, frozen=True):
    required: wire.NodeSelector | None = None


class VolumeSpec(wire.CloudDisks, frozen=True):
    access_modes: frozenset[str] = frozenset()
    capacity: wire.Quantities = {}
    claim_ref: ClaimRef | None = None
    csi: CsiSource | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: Status = Status()


class TopologyRequirement(Wire, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Wire, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class Allocatable(Wire, frozen=True):
    count: int | None = None


class NodeDriver(Wire, frozen=True):
    name: str
    allocatable: Allocatable = Allocatable()


class CSINodeSpec(Wire, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(Object, frozen=True):
    spec: CSINodeSpec = CSINodeSpec()


class CSIDriverSpec(Wire, frozen=True):
    storage_capacity: bool = False


class CSIDriver(Object, frozen=True):
    spec: CSIDriverSpec = CSIDriverSpec()


class CSIStorageCapacity(Object, frozen=True):
    storage_class_name: str = ""
    node_topology: wire.LabelSelector | None = None
    capacity: str | int | float | None = None
    maximum_volume_size: str | int | float | None = None


class AttachmentSource(Wire, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Wire, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Object, frozen=True):
    spec: AttachmentSpec = AttachmentSpec()
