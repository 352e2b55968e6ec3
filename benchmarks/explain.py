"""`berth explain` as a user runs it, from start to exit, on a small and a large snapshot."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from testkit.varied import varied_cluster


def measure(label, snapshot, arguments, rounds):
    command = [sys.executable, "-m", "scheduler", "explain", f"--cluster={snapshot}", *arguments]
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        seconds.append(time.perf_counter() - started)
        assert done.returncode in (0, 1), done.stderr
        assert done.stdout, done.stderr
    lines = len(done.stdout.splitlines())
    print(f"  {label:20} {statistics.median(seconds):6.2f} s {lines:8,} lines", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--running", type=int, default=20_000)
    parser.add_argument("--pending", type=int, default=2000, help="no two of them alike")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        snapshot = Path(directory, "cluster.json")
        for sizes in ((10, 50, 10), (options.nodes, options.running, options.pending)):
            items = varied_cluster(*sizes)
            snapshot.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
            print("{:,} nodes, {:,} running and {:,} more Pending pods".format(*sizes))
            measure("a pod that is stuck", snapshot, ["stuck"], options.rounds)
            measure("the same as JSON", snapshot, ["stuck", "-o", "json"], options.rounds)
            measure("a pod that fits", snapshot, ["fine"], options.rounds)
            measure("every Pending pod", snapshot, [], options.rounds)


if __name__ == "__main__":
    main()
