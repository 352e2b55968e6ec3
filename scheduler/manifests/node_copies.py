"""New nodes that are copies of an existing one."""

from collections.abc import Iterator
from itertools import count, islice

from scheduler.model.node import HOSTNAME
from scheduler.model.taints import marks_a_condition
from scheduler.model.wire import Taint
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot

#: As many as Kubernetes supports in a cluster.
MOST_NEW_NODES = 5000


def nodes_like(model: str, number: int, snapshot: Snapshot) -> Iterator[Manifest]:
    """Yield healthy, empty copies of the node named `model`, each with its CSINode."""
    names = (f"{model}-new-{serial}" for serial in count(1))
    unused = (name for name in names if not snapshot.get(Ref("Node", "", name)))
    originals = [m for kind in ("Node", "CSINode") if (m := snapshot.get(Ref(kind, "", model)))]
    for name in islice(unused, number):
        for original in originals:
            document = original.load()
            document["metadata"] |= {"name": name, "uid": f"simulated-{original.kind}-{name}"}
            if original.kind == "Node":
                _make_new(document, model, name)
            yield Manifest.of(document)


def _make_new(node: Json, model: str, name: str) -> None:
    labels = node["metadata"].get("labels", {})
    # Drivers of local storage repeat the node's name under labels of their own.
    own = (model, labels.get(HOSTNAME))
    labels = {k: name if v in own and _names_a_node(k) else v for k, v in labels.items()}
    node["metadata"]["labels"] = labels | {HOSTNAME: name}
    taints = node.get("spec", {}).get("taints", ())
    node["spec"] = {
        "taints": [t for t in taints if not marks_a_condition(Taint(t["key"], t["effect"]))]
    }
    status = node.get("status", {})
    node["status"] = {k: status[k] for k in ("allocatable", "declaredFeatures") if k in status}


def _names_a_node(key: str) -> bool:
    return key.lower().endswith(("hostname", "node", "nodeid", "nodename"))
