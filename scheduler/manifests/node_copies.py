"""New nodes that are copies of an existing one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice

from scheduler.model.node import HOSTNAME
from scheduler.model.taints import marks_a_condition
from scheduler.model.wire import Taint
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot

#: As many as Kubernetes supports in a cluster.
MOST_NEW_NODES = 5000


def nodes_like(model: str, number: int, snapshot: Snapshot) -> Iterator[Manifest]:
    """Yield healthy, empty copies of the node named `model`, with its CSINode and slices."""
    names = (f"{model}-new-{serial}" for serial in count(1))
    unused = (name for name in names if not snapshot.get(Ref("Node", "", name)))
    originals = [m for kind in ("Node", "CSINode") if (m := snapshot.get(Ref(kind, "", model)))]
    slices = slices_of(model, snapshot)
    for name in islice(unused, number):
        for original in originals:
            document = original.load()
            document["metadata"] |= {"name": name, "uid": f"simulated-{original.kind}-{name}"}
            if original.kind == "Node":
                _make_new(document, model, name)
            yield Manifest.of(document)
        yield from slices_like(slices, name)


def slices_of(node_name: str, snapshot: Snapshot) -> list[Json]:
    """Return the specs of a node's own ResourceSlices, of each pool's newest generation."""
    named = (m for m in snapshot.of_kind("ResourceSlice") if node_name.encode() in m.data)
    specs = [spec for m in named if (spec := m.load()["spec"]).get("nodeName") == node_name]
    specs.sort(key=_generation)
    newest = {_pool(spec): _generation(spec) for spec in specs}
    return [spec for spec in specs if _generation(spec) == newest[_pool(spec)]]


def slices_like(specs: Sequence[Json], node_name: str) -> Iterator[Manifest]:
    """Yield copies of some slices for a new node, in complete pools of its own."""
    sizes = Counter(map(_pool, specs))
    for number, model in enumerate(specs):
        old = model["pool"]["name"]
        name = node_name if old == model["nodeName"] else f"{node_name}/{old}"
        pool = {"name": name, "generation": 1, "resourceSliceCount": sizes[_pool(model)]}
        spec = model | {"nodeName": node_name, "pool": pool}
        header = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
        metadata = {"name": f"{node_name}-{spec['driver']}-{number}"}
        yield Manifest.of(header | {"metadata": metadata, "spec": spec})


def _pool(spec: Json) -> tuple[str, str]:
    return spec["driver"], spec["pool"]["name"]


def _generation(spec: Json) -> int:
    return int(spec["pool"].get("generation", 0))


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
