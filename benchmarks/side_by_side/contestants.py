"""Starting each contestant."""

import json
import sys
from pathlib import Path

from scheduler.sandbox import binaries
from scheduler.sandbox.processes import free_port
from tests.support.engine import HEADER

BERTH, KUBE_SCHEDULER, CEILING = "Berth", "kube-scheduler", "ceiling"
_ROOT = Path(__file__).parents[2]


def berth(plane):
    """With its default configuration, Lease included."""
    options = f"--kubeconfig={plane.kubeconfig}", f"--listen=127.0.0.1:{free_port()}"
    return plane.spawn("berth", [sys.executable, "-m", "scheduler", "run", *options])


def kube_scheduler(plane):
    """With its defaults, but for the rate limit, which would hold it to 50 pods a second."""
    configuration = HEADER | {
        "profiles": [{"schedulerName": "berth"}],
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
    }
    path = plane.directory / "kube-scheduler.json"
    path.write_text(json.dumps(configuration))
    command = [binaries.server("kube-scheduler"), f"--config={path}", "--secure-port=0"]
    return plane.spawn("kube-scheduler", command)


def ceiling(plane, placements):
    path = plane.directory / "placements.json"
    path.write_text(json.dumps(placements))
    command = [sys.executable, "-m", "benchmarks.side_by_side.ceiling", plane.kubeconfig, path]
    return plane.spawn("ceiling", command, {"PYTHONPATH": str(_ROOT)})
