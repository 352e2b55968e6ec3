"""The nodes on which a DaemonSet wants a pod, and what its controller adds to each."""

from collections.abc import Iterator

import msgspec

from scheduler.manifests.label_keys import REQUIRED
from scheduler.model import wire
from scheduler.model.affinity import NodeAffinity
from scheduler.model.node import Node
from scheduler.model.selectors import Selector
from scheduler.model.taints import repels
from scheduler.snapshot.objects import Json, Snapshot
from scheduler.snapshot.view import record_of

_TOLERATED = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


def add_tolerations(spec: Json) -> None:
    """One that the template has already is replaced, and so loses its `tolerationSeconds`."""
    tolerations = spec["tolerations"] = spec.get("tolerations") or []
    on_host = {"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") else {}
    for name, effect in (_TOLERATED | on_host).items():
        added = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        same = [own for own in tolerations if added.items() <= own.items()]
        for own in same:
            own.pop("tolerationSeconds", None)
        if not same:
            tolerations.append(added)


def eligible_nodes(spec: Json, snapshot: Snapshot) -> Iterator[str]:
    """Room plays no part: a pod is made for a full node too, and waits."""
    rules = msgspec.convert(spec, wire.PodSpec)
    selector = Selector.of_labels(rules.node_selector)
    terms = NodeAffinity.of(rules.affinity.node_affinity).required
    for manifest in snapshot.of_kind("Node"):
        node = record_of(manifest)
        if (
            isinstance(node, Node)
            and rules.node_name in ("", node.name)
            and selector.matches(node.labels)
            and (terms is None or any(term.matches(node.name, node.labels) for term in terms))
            and not repels(node.taints, rules.tolerations)
        ):
            yield node.name


def pin(spec: Json, node: str) -> None:
    """The node's name takes the place of the required node affinity."""
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    affinity[REQUIRED] = {"nodeSelectorTerms": [{"matchFields": [field]}]}
