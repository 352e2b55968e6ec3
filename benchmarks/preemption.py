"""The engine's time to choose victims in a full cluster, with no API server."""

import argparse
import math
import statistics
import time
from datetime import UTC, datetime
from random import Random

from benchmarks import workloads
from scheduler.config.load import parse_configuration
from scheduler.engine.engine import Engine
from scheduler.engine.instructions import Bind, Evict
from testkit import manifests as m
from testkit.manifests import record

NODE_MILLICORES = 32_000


def full_cluster(workload, nodes, running, budgets):
    """Every app has one of ten priorities, all below the preemptors', and pods differ in age."""
    engine, random = Engine(parse_configuration(), time.monotonic, Random(0)), Random(0)
    for index in range(nodes):
        engine.update(record(workloads.node(index)))
    apps = [random.randrange(10) for _ in range(running // workloads.APP_SIZE + 1)]
    for index in range(running):
        started = datetime.fromtimestamp(1.7e9 + random.randrange(10**6), UTC).isoformat()
        pod = workloads.pod(
            workload,
            "old",
            index,
            node=f"node-{index % nodes}",
            cpu=f"{NODE_MILLICORES * nodes // running}m",
            priority=apps[index // workloads.APP_SIZE],
            status={"startTime": started},
        )
        engine.update(record(pod))
    for app in range(len(apps) if budgets else 0):
        engine.update(record(m.budget(f"old-{app}", {"app": f"old-{app}"}, random.randrange(3))))
    return engine


def preempt(engine, workload, index):
    """Time one decision, then let its victims go and the preemptor take their place."""
    engine.update(record(workloads.pod(workload, "urgent", index, cpu="8", priority=100)))
    started = time.process_time()
    decisions = engine.step(math.inf)
    elapsed = time.process_time() - started
    [order] = [decision for decision in decisions if isinstance(decision, Evict)]
    for victim in order.victims:
        engine.delete(victim)
    assert any(isinstance(decision, Bind) for decision in engine.step(math.inf))
    return elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--running", type=int, default=50_000)
    parser.add_argument("--pods", type=int, default=200)
    options = parser.parse_args()
    print(f"{options.nodes} nodes, {options.running} running pods, {options.pods} preemptors")
    for workload, budgets in (("plain", False), ("plain", True), ("ha", True)):
        engine = full_cluster(workload, options.nodes, options.running, budgets)
        times = sorted(1000 * preempt(engine, workload, index) for index in range(options.pods))
        name = f"{workload}, a budget an app" if budgets else workload
        print(f"{name:24} median {statistics.median(times):.1f} ms, most {times[-1]:.1f} ms")


if __name__ == "__main__":
    main()
