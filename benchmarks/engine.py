"""The engine's time per pod, with no API server: queue, filter, score and assume."""

import argparse
import math
import statistics
import time
from random import Random

from benchmarks import workloads
from scheduler.config.load import parse_configuration
from scheduler.engine.engine import Engine
from scheduler.engine.instructions import Bind
from testkit.manifests import record

ROUNDS = 5


def build(workload, nodes, running):
    engine = Engine(parse_configuration(), time.monotonic, Random(0))
    for index in range(nodes):
        engine.update(record(workloads.node(index)))
    for index in range(running):
        engine.update(record(workloads.pod(workload, "old", index, node=f"node-{index % nodes}")))
    return engine


def seconds_per_pod(engine, workload, prefix, count):
    pods = [record(workloads.pod(workload, prefix, index)) for index in range(count)]
    started = time.process_time()
    for pod in pods:
        engine.update(pod)
    decisions = engine.step(math.inf)
    elapsed = time.process_time() - started
    assert sum(isinstance(decision, Bind) for decision in decisions) == count
    return elapsed / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--running", type=int, default=150_000)
    parser.add_argument("--pods", type=int, default=1000, help="decided in each round")
    parser.add_argument("--workload", action="append", choices=workloads.WORKLOADS)
    options = parser.parse_args()
    print(f"{options.nodes} nodes, {options.running} running pods, median of {ROUNDS} rounds")
    for workload in options.workload or workloads.WORKLOADS:
        engine = build(workload, options.nodes, options.running)
        rounds = [seconds_per_pod(engine, workload, f"new{n}", options.pods) for n in range(ROUNDS)]
        each = statistics.median(rounds)
        print(f"{workload:8} {each * 1000:.3f} ms a pod, {1 / each:,.0f} pods/s")


if __name__ == "__main__":
    main()
