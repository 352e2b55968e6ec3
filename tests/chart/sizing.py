"""The memory of `berth run` as a cluster grows, which the chart's resources are based on."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import workloads
from scheduler.sandbox.control_plane import ControlPlane
from tests.support.berth import Berth
from tests.support.cluster import Cluster, eventually

PODS_PER_NODE = 25
BURST = 500


def node(index):
    """With the 50 images that a kubelet reports, from a stock of 500."""
    images = [
        {"names": [f"example.com/app-{n}:1", f"example.com/app-{n}@sha256:{n:064}"], "sizeBytes": n}
        for n in ((index + step * 7) % 500 + 1 for step in range(50))
    ]
    manifest = workloads.node(index)
    manifest["status"]["images"] = images
    manifest["metadata"]["labels"] |= {f"example.com/label-{n}": f"v{index % 9}" for n in range(20)}
    return manifest


def running_pod(index):
    return workloads.pod("unique", "old", index, node=f"node-{index // PODS_PER_NODE}")


def peak_mib(cluster, prefix):
    """The peak resident memory of a process that starts, and then binds a burst of pods."""
    berth = Berth(cluster).ready()
    cluster.add(*(workloads.pod("plain", prefix, index) for index in range(BURST)))
    attempts = "scheduler_schedule_attempts_total"
    eventually(lambda: berth.metric(attempts, result="scheduled") == BURST, timeout=300, interval=1)
    status = Path(f"/proc/{berth.process.popen.pid}/status").read_text()
    berth.process.stop()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[10, 200, 1000])
    with ControlPlane() as plane, ThreadPoolExecutor(4) as pool:
        cluster, present = Cluster(plane), 0
        for nodes in sorted(parser.parse_args().nodes):
            pods = range(present * PODS_PER_NODE, nodes * PODS_PER_NODE)
            cluster.add(*map(node, range(present, nodes)))
            for _ in pool.map(lambda index: bool(cluster.create(running_pod(index))), pods):
                pass
            present = nodes
            print(f"{nodes} nodes, {pods.stop} pods: {peak_mib(cluster, f'new{nodes}'):.0f} MiB")


if __name__ == "__main__":
    main()
