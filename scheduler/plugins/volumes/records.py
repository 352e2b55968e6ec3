"""Claims, volumes and the other storage objects, as scheduling sees them."""

import math

import msgspec

from scheduler.model import limits, migration, wire
from scheduler.model.kind import Kind
from scheduler.model.migration import Attachable
from scheduler.model.mounts import ClaimKey
from scheduler.model.quantity import parse_milli
from scheduler.model.record import (
    HashedRecord,
    Labels,
    Record,
    shared,
    shared_labels,
    shared_node_name,
)
from scheduler.model.rule_counts import RuleCounts
from scheduler.model.selectors import (
    ANYWHERE,
    EVERYTHING,
    NOTHING,
    Requirement,
    Selector,
    Topology,
    expression_problem,
)
from scheduler.plugins.volumes import wire_storage
from scheduler.plugins.volumes.wire_storage import ClaimRef

# How drivers of local storage end the label that names a node: `topology.topolvm.io/node`.
_NODE_LABELS = ("hostname", "node", "nodeid", "nodename")


class VolumeAttributes(HashedRecord, frozen=True):
    """What a volume offers or a claim asks for, apart from size and topology."""

    storage_class: str
    mode: str
    attributes_class: str
    access_modes: frozenset[str]

    def can_be_bound_to(self, offered: "VolumeAttributes") -> bool:
        """Return whether the class, the volume mode and the attributes class agree."""
        return (self.storage_class, self.mode, self.attributes_class) == (
            offered.storage_class,
            offered.mode,
            offered.attributes_class,
        )

    def is_met_by(self, offered: "VolumeAttributes") -> bool:
        """Return whether a volume agrees in all that, and has the access modes too."""
        return self.can_be_bound_to(offered) and self.access_modes <= offered.access_modes


class Claim(Record, frozen=True):
    """A PersistentVolumeClaim."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    attributes: VolumeAttributes
    #: In bytes, like every size here.
    size: int
    selector: Selector
    volume_name: str
    #: Whether the volume controller has finished with it. A `volume_name` alone is a wish.
    bound: bool
    #: The node for which a volume is being provisioned.
    selected_node: str | None
    lost: bool
    terminating: bool
    controller_uid: str | None
    #: How its selector passes a limit, or "". Such a selector is not kept, and selects nothing.
    excess: str = ""

    @property
    def key(self) -> ClaimKey:
        """Its namespace and name."""
        return self.namespace, self.name

    @property
    def ref(self) -> ClaimRef:
        """The `claimRef` by which a volume names it."""
        return ClaimRef(self.namespace, self.name, self.uid)

    def __str__(self) -> str:
        return f'persistentvolumeclaim "{self.name}"'


class Volume(Record, frozen=True):
    """A PersistentVolume."""

    name: str
    uid: str
    resource_version: str
    labels: Labels
    attributes: VolumeAttributes
    size: int
    topology: Topology
    claim_ref: ClaimRef | None
    #: Whether a controller or scheduler set `claim_ref`, and not a user.
    bound_by_controller: bool
    available: bool
    terminating: bool
    attachable: Attachable | None
    #: For an in-tree disk, its plugin, and its topology on the nodes that have migrated that.
    migrated: tuple[str, Topology] | None

    @property
    def key(self) -> str:
        """Its name."""
        return self.name

    @property
    def claim_key(self) -> ClaimKey | None:
        """The namespace and name of the claim that it names, if any."""
        return (self.claim_ref.namespace, self.claim_ref.name) if self.claim_ref else None

    @property
    def free(self) -> bool:
        """Whether any claim may have it."""
        return self.available and self.claim_ref is None and not self.terminating

    @property
    def node_local(self) -> bool:
        """Whether its node affinity names one node."""
        return len(self.topology) == 1 and any(
            r.operator == "In"
            and len(r.values) == 1
            and r.key.rpartition("/")[2].lower() in _NODE_LABELS
            for r in self.topology[0].requirements
        )

    def suits(self, claim: Claim) -> bool:
        """Return whether it is free and all that the claim asks for, wherever it is."""
        return (
            self.free
            and self.size >= claim.size
            and claim.attributes.is_met_by(self.attributes)
            and claim.selector.matches(self.labels)
        )

    def is_set_aside_for(self, claim: Claim) -> bool:
        """Return whether it names the claim, which then takes it whatever its phase and labels."""
        return (
            self.claim_ref in (claim.ref, ClaimRef(claim.namespace, claim.name))
            and self.size >= claim.size
            and claim.attributes.can_be_bound_to(self.attributes)
            and not self.terminating
        )

    def __str__(self) -> str:
        return f'persistentvolume "{self.name}"'


class StorageClass(Record, frozen=True):
    """A StorageClass."""

    name: str
    provisioner: str
    #: `WaitForFirstConsumer`.
    waits: bool
    #: Where it can provision, which is nowhere without a provisioner.
    topology: Topology

    @property
    def key(self) -> str:
        """Its name."""
        return self.name


class CSINode(Record, frozen=True):
    """What the CSI drivers of one node report."""

    node_name: str
    #: How many volumes each driver can attach. One that is absent has no limit.
    limits: tuple[tuple[str, int], ...]
    migrated_plugins: frozenset[str]
    drivers: frozenset[str]

    @property
    def key(self) -> str:
        """Its node's name."""
        return self.node_name


class CSIDriver(Record, frozen=True):
    """A CSIDriver."""

    name: str
    reports_capacity: bool
    #: `preventPodSchedulingIfMissing`.
    must_be_installed: bool

    @property
    def key(self) -> str:
        """Its name."""
        return self.name


class Capacity(Record, frozen=True):
    """A CSIStorageCapacity: how much of a class can be provisioned in one topology."""

    namespace: str
    name: str
    storage_class: str
    topology: Topology
    #: The largest volume that can be provisioned there; -1 if it does not say.
    size: int
    #: How much can be provisioned there in all; infinite if it does not say.
    total: float

    @property
    def key(self) -> tuple[str, str]:
        """Its namespace and name."""
        return self.namespace, self.name


class Attachment(Record, frozen=True):
    """A VolumeAttachment."""

    name: str
    node_name: str
    driver: str
    volume_name: str

    @property
    def key(self) -> str:
        """Its name."""
        return self.name


StorageObject = Claim | Volume | StorageClass | CSINode | CSIDriver | Capacity | Attachment


def decode_claim(data: bytes | msgspec.Raw) -> Claim:
    """Return the record of a PersistentVolumeClaim's JSON."""
    claim = msgspec.json.decode(data, type=wire_storage.PersistentVolumeClaim)
    metadata, spec = claim.metadata, claim.spec
    selector, excess = EVERYTHING, ""
    if spec.selector:
        excess = _excess(spec.selector)
        selector = NOTHING if excess else shared(Selector.of(spec.selector))
    return Claim(
        namespace=shared(metadata.namespace),
        name=metadata.name,
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        attributes=_attributes(metadata, spec),
        size=_bytes(spec.resources.requests.get("storage", 0)),
        selector=selector,
        volume_name=spec.volume_name,
        bound=bool(spec.volume_name) and metadata.annotations.bind_completed is not None,
        selected_node=metadata.annotations.selected_node,
        lost=claim.status.phase == "Lost",
        terminating=metadata.deletion_timestamp is not None,
        controller_uid=next((o.uid for o in metadata.owner_references if o.controller), None),
        excess=excess,
    )


def _excess(selector: wire.LabelSelector) -> str:
    expressions = selector.match_expressions
    counts = {
        limits.CLAIM_EXPRESSIONS: len(selector.match_labels) + len(expressions),
        limits.CLAIM_VALUES: sum(len(expression.values) for expression in expressions),
    }
    for limit, count in counts.items():
        if count > limit.most:
            return f"has {count:,} {limit.what}, and Berth's limit is {limit.most:,}"
    return ""


def decode_volume(data: bytes | msgspec.Raw) -> Volume:
    """Return the record of a PersistentVolume's JSON."""
    volume = msgspec.json.decode(data, type=wire_storage.PersistentVolume)
    metadata, spec = volume.metadata, volume.spec
    topology, attachable, migrated = ANYWHERE, None, None
    if required := spec.node_affinity.required:
        topology = tuple(map(_volume_term, required.node_selector_terms or ()))
    if spec.csi:
        attachable = Attachable(shared(spec.csi.driver), spec.csi.volume_handle)
    elif translated := migration.translate(spec, metadata.labels):
        plugin, attachable = translated
        migrated = plugin.name, migration.translate_topology(topology, metadata.labels, plugin)
    return Volume(
        name=metadata.name,
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        labels=shared_labels(metadata.labels),
        attributes=_attributes(metadata, spec),
        size=_bytes(spec.capacity.get("storage", 0)),
        topology=shared(topology),
        claim_ref=spec.claim_ref,
        bound_by_controller=metadata.annotations.bound_by_controller is not None,
        available=volume.status.phase == "Available",
        terminating=metadata.deletion_timestamp is not None,
        attachable=attachable,
        migrated=shared(migrated),
    )


def decode_storage_class(data: bytes | msgspec.Raw) -> StorageClass:
    """Return the record of a StorageClass's JSON."""
    stored = msgspec.json.decode(data, type=wire_storage.StorageClass)
    topology = tuple(map(_class_term, stored.allowed_topologies)) or ANYWHERE
    return StorageClass(
        name=stored.metadata.name,
        provisioner=stored.provisioner,
        waits=stored.volume_binding_mode == "WaitForFirstConsumer",
        topology=() if stored.provisioner in ("", "kubernetes.io/no-provisioner") else topology,
    )


def decode_csi_node(data: bytes | msgspec.Raw) -> CSINode:
    """Return the record of a CSINode's JSON."""
    node = msgspec.json.decode(data, type=wire_storage.CSINode)
    counts = ((driver.name, driver.allocatable.count) for driver in node.spec.drivers or ())
    return CSINode(
        node_name=node.metadata.name,
        limits=shared(tuple(sorted((name, count) for name, count in counts if count is not None))),
        migrated_plugins=shared(frozenset(node.metadata.annotations.migrated_plugins.split(","))),
        drivers=shared(frozenset(driver.name for driver in node.spec.drivers or ())),
    )


def decode_csi_driver(data: bytes | msgspec.Raw) -> CSIDriver:
    """Return the record of a CSIDriver's JSON."""
    driver = msgspec.json.decode(data, type=wire_storage.CSIDriver)
    name, spec = driver.metadata.name, driver.spec
    return CSIDriver(name, spec.storage_capacity, spec.prevent_pod_scheduling_if_missing)


def decode_capacity(data: bytes | msgspec.Raw) -> Capacity:
    """Return the record of a CSIStorageCapacity's JSON."""
    stored = msgspec.json.decode(data, type=wire_storage.CSIStorageCapacity)
    size = stored.capacity if stored.maximum_volume_size is None else stored.maximum_volume_size
    # A topology past the limits reaches no node, so no volume is ordered on its word.
    nodes = (
        None if RuleCounts.of_selectors([stored.node_topology]).refusal else stored.node_topology
    )
    return Capacity(
        namespace=shared(stored.metadata.namespace),
        name=stored.metadata.name,
        storage_class=shared(stored.storage_class_name),
        topology=shared((Selector.of(nodes),)),
        size=-1 if size is None else _bytes(size),
        total=math.inf if stored.capacity is None else _bytes(stored.capacity),
    )


def decode_attachment(data: bytes | msgspec.Raw) -> Attachment:
    """Return the record of a VolumeAttachment's JSON."""
    stored = msgspec.json.decode(data, type=wire_storage.VolumeAttachment)
    spec = stored.spec
    return Attachment(
        name=stored.metadata.name,
        node_name=shared_node_name(spec.node_name),
        driver=shared(spec.attacher),
        volume_name=spec.source.persistent_volume_name,
    )


def _bytes(quantity: str | int | float) -> int:
    return -(-parse_milli(quantity) // 1000)


def _attributes(
    metadata: wire_storage.Metadata, spec: wire_storage.ClaimSpec | wire_storage.VolumeSpec
) -> VolumeAttributes:
    annotated = metadata.annotations.storage_class
    return shared(
        VolumeAttributes(
            storage_class=(spec.storage_class_name or "") if annotated is None else annotated,
            mode=spec.volume_mode,
            attributes_class=spec.volume_attributes_class_name or "",
            access_modes=spec.access_modes,
        )
    )


def _volume_term(term: wire.NodeSelectorTerm) -> Selector:
    """kube-scheduler shows a volume only the node's labels, and `matchFields` then passes."""
    expressions = term.match_expressions
    if not (expressions or term.match_fields) or any(map(expression_problem, expressions)):
        return NOTHING
    return Selector(frozenset(map(Requirement.of, expressions)))


def _class_term(term: wire_storage.TopologyTerm) -> Selector:
    expressions = (wire.Expression(r.key, "In", r.values) for r in term.match_label_expressions)
    return _volume_term(wire.NodeSelectorTerm(tuple(expressions)))


_STORAGE = "storage.k8s.io/v1"

CLAIMS = Kind(
    "v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced=True, decode=decode_claim
)
VOLUMES = Kind("v1", "PersistentVolume", "persistentvolumes", decode=decode_volume)
#: Each kind that the volume plugins watch, by the type of its records.
STORAGE_KINDS: dict[type, Kind[StorageObject]] = {
    Claim: CLAIMS,
    Volume: VOLUMES,
    StorageClass: Kind(_STORAGE, "StorageClass", "storageclasses", decode=decode_storage_class),
    CSINode: Kind(_STORAGE, "CSINode", "csinodes", decode=decode_csi_node),
    CSIDriver: Kind(_STORAGE, "CSIDriver", "csidrivers", decode=decode_csi_driver),
    Capacity: Kind(
        _STORAGE,
        "CSIStorageCapacity",
        "csistoragecapacities",
        namespaced=True,
        decode=decode_capacity,
    ),
    Attachment: Kind(_STORAGE, "VolumeAttachment", "volumeattachments", decode=decode_attachment),
}
