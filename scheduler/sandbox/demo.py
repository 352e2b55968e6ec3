"""What the sandbox puts on its control plane: nodes, Berth and the examples."""

import sys
from collections.abc import Iterator
from pathlib import Path

import urllib3
import yaml

from scheduler.kube.client.errors import ApiError
from scheduler.sandbox.client import Manifest
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.sandbox.processes import Process, free_port

ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"


def nodes() -> Iterator[Manifest]:
    """Yield two general nodes in each of three zones, and a tainted pool of two GPU nodes."""
    for zone in "abc":
        for number in (1, 2):
            yield _node(f"node-{zone}{number}", zone, "general", {"cpu": "4", "memory": "16Gi"})
    for zone in "ab":
        yield _gpu_node(
            f"gpu-{zone}1", zone, "NVIDIA-L4", {"cpu": "16", "memory": "64Gi", GPU: "4"}
        )


def shared_nodes() -> Iterator[Manifest]:
    """Yield the two nodes that the teams of `examples/teams` share."""
    for zone in "ab":
        room = {"cpu": "64", "memory": "512Gi", GPU: "8"}
        yield _gpu_node(f"h100-{zone}1", zone, "NVIDIA-H100-80GB-HBM3", room)


def examples_directory() -> Path:
    """Return the examples' directory: in this package in a wheel, or at a checkout's root."""
    package = Path(__file__).parent
    packaged = package / "examples"
    return packaged if packaged.is_dir() else package.parent.parent / "examples"


def examples() -> Iterator[Manifest]:
    """Yield the examples' objects, in the order of their files' names."""
    for path in sorted(examples_directory().glob("*.yaml")):
        yield from read(path)


def read(path: Path) -> Iterator[Manifest]:
    """Yield the objects in a file."""
    return filter(None, yaml.safe_load_all(path.read_text()))


def install_queues(plane: ControlPlane) -> None:
    """Create the chart's CRD of Queues, and wait until they are served."""

    def is_served() -> bool:
        try:
            plane.client.list("Queue")
        except ApiError:
            return False
        return True

    for crd in read(examples_directory() / "crds" / "queues.yaml"):
        plane.client.create(crd)
    plane.components["kube-apiserver"].wait_until(is_served, goal="served Queues")


def start_berth(plane: ControlPlane, config: Path | None = None) -> tuple[Process, str]:
    """Run Berth as a user would. Return it, once it is ready, and the URL of its endpoints."""
    address = f"127.0.0.1:{free_port()}"
    options = "--kubeconfig", plane.kubeconfig, "--listen", address
    configured = ("--config", config.resolve()) if config else ()
    berth = plane.spawn("berth", [sys.executable, "-m", "scheduler", "run", *options, *configured])
    berth.wait_until(lambda: _is_ready(f"http://{address}/readyz"))
    return berth, f"http://{address}"


def apply_examples(plane: ControlPlane, berth: Process) -> None:
    """Create the examples, each once the pods of the last are placed or marked unschedulable."""
    expected = 0

    def settled() -> bool:
        plane.check()
        pods = plane.client.list("Pod")
        return len(pods) >= expected and all(map(is_decided, pods))

    for manifest in examples():
        created = plane.client.create(manifest)
        expected += 1 if created["kind"] == "Pod" else created.get("spec", {}).get("replicas", 0)
        berth.wait_until(settled, goal=f"placed {created['metadata']['name']}")


def why_pending(pod: Manifest) -> str:
    """Return what the scheduler says of a pod that it could not place, or else nothing."""
    for condition in pod["status"].get("conditions", ()):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return str(condition.get("message") or condition.get("reason", ""))
    return ""


def is_decided(pod: Manifest) -> bool:
    """Return whether a pod has started, or the scheduler has said why it cannot."""
    return pod["status"]["phase"] != "Pending" or bool(why_pending(pod))


def _is_ready(url: str) -> bool:
    try:
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    except urllib3.exceptions.HTTPError:
        return False


def _gpu_node(name: str, zone: str, model: str, resources: dict[str, str]) -> Manifest:
    node = _node(name, zone, "gpu", resources)
    node["metadata"]["labels"]["nvidia.com/gpu.product"] = model
    return node | {
        "spec": {"taints": [{"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}]}
    }


def _node(name: str, zone: str, pool: str, resources: dict[str, str]) -> Manifest:
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        f"node-role.kubernetes.io/{pool}": "",
        "node.kubernetes.io/instance-type": pool,
        ZONE: f"zone-{zone}",
    }
    room = {**resources, "ephemeral-storage": "100Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": room, "allocatable": room},
    }
