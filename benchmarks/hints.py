"""What a hint costs, and with --live whether hints hold up the pods that fit."""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from benchmarks import workloads
from benchmarks.engine import build
from scheduler.diagnosis.hints import hint
from scheduler.sandbox.control_plane import ControlPlane
from testkit import manifests as m
from testkit.berth import Berth
from testkit.cluster import Cluster, eventually

GPU_NODES = 100
#: What each kind of pod gets wrong. The number makes every pod a different one.
MISTAKES = {
    "taint": lambda n: {"gpu": 1, "tolerations": [m.toleration("dedicated", f"gpu{n}")]},
    "typo": lambda n: {"nodeSelector": {f"topology.kubernetes.io/zon{n % 10}": "zone-1"}},
    "too large": lambda n: {"memory": str(2**40 + n)},
    "full": lambda n: {"cpu": "32", "memory": str(2**27 + n)},
    "repelled": lambda n: {"affinity": m.pod_anti_affinity({"app": f"old-{n}"}, m.ZONE)},
}


def costs(options):
    engine = build("plain", options.nodes - GPU_NODES, options.running)
    for n in range(GPU_NODES):
        engine.update(m.record(m.node(f"gpu-{n}", gpu=8, taints=[m.taint("dedicated", "gpu")])))
    print(f"{options.nodes} nodes, {options.running} running pods, CPU time of a hint")
    for setting, (name, mistake) in product(("redacted", "full"), MISTAKES.items()):
        times = []
        for n in range(200):
            pod = m.record(m.pod(f"p{n}", **mistake(n)))
            started = time.process_time()
            text = hint(engine.framework_for(pod), pod, redact=setting == "redacted")
            times.append(1000 * (time.process_time() - started))
            assert text
        median = statistics.median(times)
        print(f"{setting:8} {name:10} median {median:.2f} ms, longest {max(times):.1f} ms")


def race(options, setting):
    """Every pod exists before Berth starts, and those that fit are last in the queue."""
    with ControlPlane() as plane, ThreadPoolExecutor(4) as pool:
        cluster, mistakes = Cluster(plane), [MISTAKES["typo"], MISTAKES["too large"]]
        cluster.add(m.priority_class("ahead", 1, preemptionPolicy="Never"))
        manifests = [workloads.node(n) for n in range(options.nodes)]
        for n in range(options.stuck):
            fields = {"cpu": f"{n + 1}m", **mistakes[n % 2](n)}
            manifests.append(m.pod(f"stuck-{n}", priorityClassName="ahead", **fields))
        manifests += [workloads.pod("plain", "fits", n) for n in range(options.fitting)]
        list(pool.map(cluster.create, manifests))

        berth = Berth(cluster, "--no-leader-elect", config={"hints": setting}).leading()
        started = time.monotonic()

        def until(count, name, **labels):
            eventually(lambda: berth.metric(name, **labels) >= count, timeout=600, interval=0.1)
            return time.monotonic() - started

        bound = until(options.fitting, "scheduler_schedule_attempts_total", result="scheduled")
        marked = until(options.stuck, "berth_api_writes_total", kind="condition")
        tail = "Cannot schedule" if setting == "off" else "Hint: "
        eventually(lambda: berth.log.count(tail) >= options.stuck, timeout=600, interval=0.5)
        twice = berth.log.count("Cannot schedule") - options.stuck
        berth.process.kill()
        cluster.close()
    print(f"hints {setting:8}: bound in {bound:.1f} s, marked in {marked:.1f} s, {twice} twice")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--running", type=int, default=50_000, help="without --live")
    parser.add_argument("--live", action="store_true", help="run Berth on a real API server")
    parser.add_argument("--stuck", type=int, default=5000, help="distinct pods that do not fit")
    parser.add_argument("--fitting", type=int, default=500, help="pods queued behind them")
    options = parser.parse_args()
    if options.live:
        for setting in ("off", "redacted", "full"):
            race(options, setting)
    else:
        costs(options)


if __name__ == "__main__":
    main()
