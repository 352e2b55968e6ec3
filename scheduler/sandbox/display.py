"""The sandbox's nodes and pods, for a terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from scheduler.model.text import printable
from scheduler.sandbox.client import Manifest
from scheduler.sandbox.demo import GPU, ZONE, why_pending


def placements(
    nodes: list[Manifest], pods: list[Manifest], claims: Sequence[Manifest] = ()
) -> RenderableType:
    """Return a table of nodes and their pods, and each Pending pod with the scheduler's reason."""
    table = Table("Node", "Zone", "CPUs", "GPUs", "Taints", box=box.SIMPLE_HEAD)
    table.add_column("Pods", style="green", overflow="fold")
    for node in nodes:
        name, room = node["metadata"]["name"], node["status"]["allocatable"]
        taints = [f"{t['key']}={t.get('value', '')}" for t in node["spec"].get("taints", ())]
        here = [_with_devices(pod, claims) for pod in pods if pod["spec"].get("nodeName") == name]
        zone = node["metadata"]["labels"][ZONE]
        cells = [name], [zone], [room["cpu"]], [room.get(GPU, "")], taints, here
        table.add_row(*(Text("\n".join(map(printable, lines))) for lines in cells))

    parts: list[RenderableType] = [table]
    for pod in pods:
        if reason := why_pending(pod):
            parts.append(Text.assemble((pod["metadata"]["name"], "bold yellow"), " is Pending:"))
            parts.append(Padding(Text(printable(reason)), (0, 0, 1, 2), expand=False))
    return Group(*parts)


def _with_devices(pod: Manifest, claims: Sequence[Manifest]) -> str:
    """Return a pod's name, followed by those of the devices that are reserved for it."""
    name = str(pod["metadata"]["name"])
    devices = [
        result["device"]
        for status in (claim["status"] for claim in claims)
        if any(each["name"] == name for each in status.get("reservedFor", ()))
        for result in status["allocation"]["devices"].get("results", ())
    ]
    return f"{name} ({', '.join(devices)})" if devices else name
