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
from scheduler.plugins.quota.report import report_on
from scheduler.plugins.quota.table import QueueTable
from testkit.manifests import GPU, record

ROUNDS = 5
#: GPU pods in 200 namespaces, without Queues and with them.
TEAMS, QUEUES = "teams", "queues"


def build(workload, nodes, running):
    engine = Engine(parse_configuration(), time.monotonic, Random(0))
    for index in range(nodes):
        engine.update(record(workloads.node(index)))
    for index in range(running):
        engine.update(record(workloads.pod(workload, "old", index, node=f"node-{index % nodes}")))
    return engine


def build_for_teams(queues, nodes, running):
    engine = Engine(parse_configuration(), time.monotonic, Random(0))
    for manifest in (*queues, *map(workloads.gpu_node, range(nodes))):
        engine.update(record(manifest))
    for index in range(running):
        where = {"node": f"node-{index % nodes}", "namespace": workloads.team(index)}
        engine.update(record(workloads.pod("plain", "old", index, **where)))
    return engine


def seconds_per_pod(engine, manifests):
    pods, count = list(map(record, manifests)), len(manifests)
    started = time.process_time()
    for pod in pods:
        engine.update(pod)
    decisions = engine.step(math.inf)
    elapsed = time.process_time() - started
    assert sum(isinstance(decision, Bind) for decision in decisions) == count
    return elapsed / count


def time_workload(workload, options):
    """Return the seconds a pod in each round, by the workload's name."""
    engine = build(workload, options.nodes, options.running)
    rounds = (
        [workloads.pod(workload, f"new{n}", index) for index in range(options.pods)]
        for n in range(ROUNDS)
    )
    return {workload: [seconds_per_pod(engine, pods) for pods in rounds]}


def time_teams(options):
    """Return the same for teams' GPU pods without Queues and with them. The two take turns."""
    count = options.pods
    pods = [workloads.gpu_pod("new", i, namespace=workloads.team(i)) for i in range(ROUNDS * count)]
    queues = {TEAMS: (), QUEUES: workloads.queues_for(pods)}
    engines = {n: build_for_teams(q, options.nodes, options.running) for n, q in queues.items()}
    rounds = {name: [] for name in engines}
    for first in range(0, len(pods), count):
        for name, engine in engines.items():
            rounds[name].append(seconds_per_pod(engine, pods[first : first + count]))
    table = engines[QUEUES].cluster.table(QueueTable)
    charged = {name: report_on(team, table).used[0, GPU] for name, team in table.teams.items()}
    assert charged == workloads.gpus_by_team(pods), "the Queues were not in force"
    return rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--running", type=int, default=150_000)
    parser.add_argument("--pods", type=int, default=1000, help="decided in each round")
    parser.add_argument("--workload", action="append", choices=[*workloads.WORKLOADS, QUEUES])
    options = parser.parse_args()
    print(f"{options.nodes} nodes, {options.running} running pods, median of {ROUNDS} rounds")
    for workload in options.workload or [*workloads.WORKLOADS, QUEUES]:
        rounds = time_teams(options) if workload == QUEUES else time_workload(workload, options)
        medians = {name: statistics.median(seconds) for name, seconds in rounds.items()}
        for name, each in medians.items():
            ratio = f", {medians[TEAMS] / each:.0%} of the rate without" if name == QUEUES else ""
            print(f"{name:8} {each * 1000:.3f} ms a pod, {1 / each:,.0f} pods/s{ratio}")


if __name__ == "__main__":
    main()
