"""No scheduler at all: it posts ready-made Bindings as fast as the API server takes them."""

import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import uvloop

from benchmarks.side_by_side.api import EVENTS, PODS, connect, post_all


def _event(pod, node):
    return {
        "metadata": {"name": f"{pod}.scheduled"},
        "regarding": {"kind": "Pod", "namespace": "default", "name": pod},
        "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "reportingController": "ceiling",
        "reportingInstance": "ceiling",
        "type": "Normal",
        "action": "Binding",
        "reason": "Scheduled",
        "note": f"Successfully assigned default/{pod} to {node}",
    }


async def replay(kubeconfig, placements):
    async with connect(kubeconfig) as client:
        bindings = (
            (f"{PODS}/{pod}/binding", {"metadata": {"name": pod}, "target": {"name": node}})
            for pod, node in placements.items()
        )
        await post_all(client, bindings)
        await post_all(client, ((EVENTS, _event(*each)) for each in placements.items()))


if __name__ == "__main__":
    kubeconfig, placements = map(Path, sys.argv[1:])
    uvloop.run(replay(kubeconfig, msgspec.json.decode(placements.read_bytes())))
