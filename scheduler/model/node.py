"""A node, as scheduling sees it."""

import msgspec

from scheduler.model import resources, wire
from scheduler.model.annotations import NO_ANNOTATIONS, listed_annotations
from scheduler.model.record import FrozenLabels, Labels, Record, shared
from scheduler.model.taints import Taints

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


class Node(Record, frozen=True):
    """A node as scheduling sees it. With no resource version, a heartbeat leaves it equal."""

    name: str
    labels: Labels
    taints: Taints
    unschedulable: bool
    allocatable: resources.Amounts
    #: Bytes, by each of an image's names.
    images: dict[str, int]
    #: Only those that some plugin lists.
    annotations: Labels = NO_ANNOTATIONS
    #: `status.declaredFeatures`: what its kubelet supports.
    declared_features: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Its name."""
        return self.name


_NODE = msgspec.json.Decoder(wire.Node)


def decode_node(data: bytes | msgspec.Raw) -> Node:
    """Read a Node from its JSON."""
    node = _NODE.decode(data)
    return Node(
        name=node.metadata.name,
        labels=FrozenLabels({shared(k): shared(v) for k, v in node.metadata.labels.items()}),
        taints=shared(node.spec.taints),
        unschedulable=node.spec.unschedulable,
        allocatable=shared(resources.amounts(node.status.allocatable)),
        images={
            shared(name): image.size_bytes
            for image in node.status.images
            for name in image.names or ()
        },
        annotations=listed_annotations(data),
        declared_features=shared(node.status.declared_features),
    )
